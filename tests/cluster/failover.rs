//! `hack/bench failover`: from a machine's failure until its workloads serve elsewhere, with default timings.

use std::time::Instant;

use serde_json::json;

use crate::fencing::{await_known, is_on, prepare};
use crate::process::sleep;
use crate::site::*;

const ROUNDS: usize = 3;
/// Stock's Deployment takes about 350 s, and its StatefulSet never moves.
const PATIENCE: f64 = 420.0;
/// The second machine fails this much later, so that its taint does not wait for the zone's rate.
const STAGGER: f64 = 12.0;
const FAULTS: [(&str, &str); 2] = [("cut", "w1"), ("kill", "w2")];
const KINDS: [&str; 2] = ["Deployment", "StatefulSet"];

/// Seconds, by fault and kind.
type Round = [[Option<f64>; 2]; 2];

fn name(fault: &str, kind: &str) -> String {
    format!("{fault}-{}", kind.to_lowercase())
}

fn round(site: &Site) -> Round {
    for (fault, node) in FAULTS {
        KINDS.iter().for_each(|kind| site.add_workload(kind, &name(fault, kind), node, 300));
    }
    // Their successors must not land on the other victim. A cordon would exempt that from a power-off.
    site.kubectl("taint nodes w1 w2 victim=yes:NoSchedule");
    sleep(30.0 + fastrand::f64() * 10.0);
    let began = Instant::now();
    let (mut failed_at, mut round) = ([None; 2], Round::default());
    while round.as_flattened().contains(&None) && began.elapsed().as_secs_f64() < PATIENCE + STAGGER {
        let pods = site.get("pods");
        for (index, (fault, node)) in FAULTS.into_iter().enumerate() {
            if failed_at[index].is_none() && began.elapsed().as_secs_f64() >= STAGGER * index as f64 {
                failed_at[index] = Some(Instant::now());
                cluster(&[fault, node]);
            }
            for (kind, seconds) in KINDS.into_iter().zip(&mut round[index]).filter(|(_, seconds)| seconds.is_none()) {
                let is_successor = |pod: &&serde_json::Value| {
                    pod["metadata"]["labels"]["app"] == name(fault, kind) && pod["spec"]["nodeName"] != node
                };
                let Some(successor) = items(&pods["items"]).iter().find(is_successor) else { continue };
                assert!(kind == "Deployment" || !is_on(node), "there are two copies of a StatefulSet's pod");
                if condition(successor, "Ready")["status"] == "True" {
                    *seconds = failed_at[index].map(|at| at.elapsed().as_secs_f64());
                }
            }
        }
        sleep(0.3);
    }
    restore(site);
    round
}

fn restore(site: &Site) {
    for (_, node) in FAULTS {
        cluster(&[if is_on(node) { "mend" } else { "boot" }, node]);
    }
    FAULTS.iter().for_each(|(_, node)| site.await_back_in_service(node));
    site.nodepulse("fence reset w1");
    site.kubectl("taint nodes w1 w2 victim-");
    site.kubectl("delete deployments,statefulsets --all");
    until("the pods are gone", || items(&site.get("pods")["items"]).is_empty());
}

/// The median, and the range if there are several rounds.
fn cell(rounds: &[Round], fault: usize, kind: usize) -> String {
    let Some(mut all) = rounds.iter().map(|round| round[fault][kind]).collect::<Option<Vec<f64>>>() else {
        return format!("not in {PATIENCE} s");
    };
    all.sort_by(f64::total_cmp);
    match all[..] {
        [least, .., most] => format!("{:.0} s ({least:.0} to {most:.0})", all[all.len() / 2]),
        _ => format!("{:.0} s", all[0]),
    }
}

pub fn story(site: &Site) {
    let _bmc = prepare(site, json!({"after": "0s", "powerOn": false, "maxPerHour": 9}));
    site.step("stock");
    let stock = vec![round(site)];
    site.step("nodepulse beside stock");
    site.install("mode=fencing,nodeSelector.kubernetes\\.io/hostname=w3");
    await_known(site);
    let beside = (0..ROUNDS).map(|_| round(site)).collect();
    site.step("nodepulse in place of stock");
    site.turn_stock(false);
    site.install("mode=controller,minReadySeconds=0");
    site.await_status("View: controller (leader cp1");
    let contenders = [stock, (0..ROUNDS).map(|_| round(site)).collect(), beside];
    println!("| Ready elsewhere after | Stock | nodepulse | nodepulse beside stock |\n|---|---|---|---|");
    for (fault, words) in [(1, "loses power"), (0, "is cut off, with `after: 0s`")] {
        for (kind, noun) in KINDS.iter().enumerate() {
            let cells = contenders.each_ref().map(|rounds| cell(rounds, fault, kind));
            println!("| A {noun}'s pod, when its machine {words} | {} |", cells.join(" | "));
        }
    }
}
