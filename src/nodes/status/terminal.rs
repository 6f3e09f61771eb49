//! `status` and `explain` as text. Colour only repeats what the words say.

use std::time::Duration;

use chrono::TimeDelta;

use crate::base::screen::{Screen, Tone};
use crate::base::text::count;
use crate::base::time::{Wall, signed};
use crate::model::ConditionStatus;

use super::phrases::{self, age, ago, clock};
use super::{ClusterStatus, NodeStatus, PodStatus};

fn field(screen: &mut Screen, tone: Tone, name: &str, value: &str) {
    screen.line(tone, &format!("{:<10}{value}", format!("{name}:")));
}

fn preamble(screen: &mut Screen, status: &ClusterStatus) {
    screen.line(Tone::Plain, &format!("View: {} ({})", status.view, status.view_detail));
    for warning in &status.warnings {
        screen.line(Tone::Alarm, &format!("Warning: {warning}"));
    }
    if let Some(pause) = &status.pause {
        screen.line(Tone::Caution, &format!("Paused {}", phrases::pause(pause, status.generated_at)));
    }
}

fn tone(node: &NodeStatus) -> Tone {
    match node.report.ready {
        Some(ConditionStatus::True) if node.report.quiet => Tone::Caution,
        Some(ConditionStatus::True) => Tone::Plain,
        _ => Tone::Alarm,
    }
}

fn skew(node: &NodeStatus) -> Option<String> {
    node.clock_skew_seconds.filter(|seconds| *seconds != 0).and_then(TimeDelta::try_seconds).map(signed)
}

fn grace(node: &NodeStatus) -> String {
    crate::base::duration::exact(Duration::try_from_secs_f64(node.report.grace_seconds).unwrap_or_default())
}

/// `selected` is how many nodes matched, listed or not.
pub fn status(status: &ClusterStatus, selected: usize, wide: bool, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    preamble(&mut screen, status);
    let pools = status.pools.iter().map(|pool| {
        (Tone::Plain, vec![pool.name.clone(), pool.nodes.to_string(), pool.selector.clone(), pool.settings.clone()])
    });
    screen.table(&["POOL", "NODES", "SELECTOR", "SETTINGS"], pools);
    let zones = status.zones.iter().map(|zone| {
        let tone = if zone.state.needs_attention() { Tone::Alarm } else { Tone::Plain };
        (
            tone,
            vec![
                phrases::zone(&zone.name).into(),
                format!("{}/{}", zone.ready, zone.nodes),
                zone.quiet.to_string(),
                zone.state.to_string(),
            ],
        )
    });
    screen.table(&["ZONE", "READY", "QUIET", "STATE"], zones);
    let nodes = status.nodes.iter().map(|node| {
        let report = &node.report;
        let mut row = vec![
            report.name.clone(),
            phrases::ready(report.ready),
            report.heard_at.map_or("never".into(), |heard| age(heard, now)),
        ];
        if wide {
            let pool = report.pool.clone().unwrap_or("-".into());
            row.extend([phrases::zone(&report.zone).into(), pool, grace(node), skew(node).unwrap_or("-".into())]);
        }
        row.push(node.next.clone());
        (tone(node), row)
    });
    let headings: &[&str] = if wide {
        &["NODE", "READY", "HEARD", "ZONE", "POOL", "GRACE", "SKEW", "NEXT"]
    } else {
        &["NODE", "READY", "HEARD", "NEXT"]
    };
    screen.table(headings, nodes);
    match (status.nodes.len(), selected) {
        (0, 0) => screen.line(Tone::Plain, "No nodes."),
        (0, _) => screen.line(Tone::Plain, &format!("{} Ready, none quiet.", count(selected, "node"))),
        _ => {}
    }
    let disagreements = status.disagreements.iter().map(|it| {
        (
            Tone::Caution,
            vec![clock(it.at, now), it.action.clone(), it.object.clone(), it.only.clone(), it.detail.clone()],
        )
    });
    screen.table(&["DISAGREED", "ACTION", "OBJECT", "ONLY", "DETAIL"], disagreements);
    screen.finish()
}

fn ready_since(node: &NodeStatus, now: Wall) -> String {
    let since = node.ready_since.map(|since| format!(" since {}", clock(since, now))).unwrap_or_default();
    node.report.ready.map_or("no Ready condition yet".to_owned(), |ready| format!("{ready}{since}"))
}

fn kubelet(node: &NodeStatus, now: Wall) -> String {
    match node.report.heard_at {
        None => "never heard".to_owned(),
        Some(heard) if node.kubelet_alive => format!("alive, heard {} ago", age(heard, now)),
        Some(heard) => format!("silent since {}", clock(heard, now)),
    }
}

pub fn explain_node(status: &ClusterStatus, node: &NodeStatus, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    let report = &node.report;
    let pool = report.pool.as_ref().map(|pool| format!(", pool {pool}")).unwrap_or_default();
    let released = if report.released { ", released" } else { "" };
    let identity = format!("{}, zone {}{pool}{released}", report.name, phrases::zone(&report.zone));
    let clock_off = skew(node).map(|skew| format!(", clock {skew}")).unwrap_or_default();
    let lease = node.last_renewal.map_or("none".into(), |at| format!("renewed {}{clock_off}", ago(at, now)));
    let posted = node.last_status_post.map_or("never posted".into(), |at| format!("posted {}", ago(at, now)));
    let taints = if node.all_taints.is_empty() { "none".into() } else { node.all_taints.join(", ") };

    preamble(&mut screen, status);
    field(&mut screen, Tone::Plain, "Node", &identity);
    field(&mut screen, tone(node), "Ready", &ready_since(node, now));
    field(&mut screen, Tone::Plain, "Kubelet", &kubelet(node, now));
    field(&mut screen, Tone::Plain, "Lease", &lease);
    field(&mut screen, Tone::Plain, "Status", &posted);
    field(&mut screen, Tone::Plain, "Grace", &format!("{} ({})", grace(node), node.grace_source));
    field(&mut screen, Tone::Plain, "Taints", &taints);
    field(&mut screen, Tone::Plain, "Next", &node.next);
    let pods = status.pods.iter().map(|pod| {
        (pod_tone(pod), vec![format!("{}/{}", pod.namespace, pod.name), pod.ready.to_string(), pod.eviction.clone()])
    });
    screen.table(&["POD", "READY", "EVICTION"], pods);
    screen.finish()
}

pub fn explain_pod(status: &ClusterStatus, pod: &PodStatus, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    preamble(&mut screen, status);
    if let Some(node) = status.nodes.first() {
        let state = ready_since(node, now).replacen("True", "Ready", 1).replacen("False", "NotReady", 1);
        field(
            &mut screen,
            tone(node),
            "Node",
            &format!("{}, {state}; kubelet {}", node.report.name, kubelet(node, now)),
        );
    }
    field(&mut screen, pod_tone(pod), "Eviction", &pod.eviction);
    screen.finish()
}

fn pod_tone(pod: &PodStatus) -> Tone {
    match (&pod.refusal, pod.evict_at) {
        (Some(_), _) => Tone::Alarm,
        (None, Some(_)) => Tone::Caution,
        (None, None) => Tone::Plain,
    }
}
