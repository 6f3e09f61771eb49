//! `pause` and `release` by selector.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

const IN_A: &str = "topology.kubernetes.io/zone=sim-a";
const IN_B: &str = "topology.kubernetes.io/zone=sim-b";

#[test]
fn a_pause_for_one_rack_holds_no_other_and_each_ends_by_its_selector() {
    let c = Cluster::with(kubelets(9).zones(3));
    let _controller = c.controller(&[]);
    (0..3).for_each(|index| c.add_pod(&format!("on-{index}"), &format!("sim-{index}"), 0));
    has(&c.cli(&["pause", "-l", IN_A, "--for=2h", "--reason=new <b>switch"]).out, "It holds 3 nodes.");
    let stored = || c.get(&format!("{CONFIG_MAPS}/nodepulse-pause"))["data"].take();
    assert!(stored()["until"].is_string());
    has(&c.cli(&["pause", "-l", IN_B]).out, "until resumed, confirmed by");
    assert!(stored()["until"].is_null());
    has(&c.cli(&["pause", "-l", "typo"]).out, "no node matches");
    c.fault_all(0..3, Fault::Stall);
    until("the third rack fails over", || c.evicted("on-2"));
    c.await_output(&["explain", "pod/on-0"], "by admin: new <b>switch");
    c.await_event("nodepulse-pause", "Paused", "by admin: new <b>switch");

    let unknown = c.cli(&["resume", "-l", "rack=z"]);
    assert!(unknown.code == 1 && unknown.err.contains(IN_A), "{unknown:?}");
    has(&c.cli(&["resume", "-l", &IN_B.replace('=', " == ")]).out, &format!("Still paused: nodes with {IN_A}"));
    until("the second rack fails over", || c.evicted("on-1"));
    assert!(!c.evicted("on-0"));
    c.await_output(&["release", "sim-0", "--dry-run"], "Still held by paused");
    has(&c.cli(&["resume"]).out, &format!("Ended: nodes with {IN_A} until "));
    until("the first rack fails over", || c.evicted("on-0"));
    has(&c.await_output(&["history"], &format!("resumed nodes with {IN_A}")), "by admin: new <b>switch");
}

#[test]
fn nobodys_pause_or_resume_ends_anothers_and_the_history_has_who_resumed() {
    let c = Cluster::of(3);
    let _controller = c.controller(&[]);
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    let ann = format!("--kubeconfig={}", c.user_with("ann", "kube-system", rules).display());
    until("ann pauses", || c.cli(&["pause", "--for=4h", "--reason=new switch", &ann]).code == 0);
    for (span, user) in [("1h", &[ann.as_str()][..]), ("1h", &[]), ("2h", &[])] {
        assert_eq!(c.cli(&[&["pause", span], user].concat()).code, 0);
    }
    assert_eq!(items(&c.cli_json(&["status"])["pause"]["scopes"]).len(), 3, "only the admin's first is replaced");

    let resumed = c.cli(&["resume"]).out;
    let (ended, left) = resumed.split_once("Still paused:").unwrap();
    assert!(ended.contains("by admin") && !ended.contains("ann") && left.contains("ann: new switch"), "{resumed}");
    let refused = c.cli(&["resume"]);
    assert!(refused.code == 1 && refused.err.contains("it takes --all"), "{refused:?}");
    has(&c.cli(&["resume", "--all", "--reason=it is in"]).out, "ann: new switch");
    assert!(c.find(&format!("{CONFIG_MAPS}/nodepulse-pause")).is_none());
    c.await_output(&["history"], "resumed all nodes by admin: it is in");
    c.await_event("nodepulse-pause", "Resumed", "by admin: it is in");
}

#[test]
fn a_pause_stays_for_a_leader_that_can_store_neither_its_report_nor_an_event() {
    let c = Cluster::of(1);
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| (seen.is_write() && !seen.path.contains("/leases")).then_some(Act::Refuse(403)));
    let controller = c.launch(&proxy.kubeconfig, &["--leader-elect"]).ready();
    until("it leads", || controller.leads());
    let paused = c.cli(&["pause"]);
    assert!(paused.code == 1 && paused.err.contains("stored, but not confirmed"), "{paused:?}");
    assert!(c.find(&format!("{CONFIG_MAPS}/nodepulse-pause")).is_some());
}

#[test]
fn thirty_pauses_at_once_are_all_stored() {
    let c = Cluster::of(1);
    let _controller = c.controller(&[]);
    // Each write takes long enough for all the others to read the version that it replaces.
    let proxy = Proxy::start(&c);
    let is_young = |seen: &Seen| chrono::Utc::now() < seen.at + chrono::TimeDelta::milliseconds(60);
    proxy.rule(move |seen| (seen.is_write() && is_young(seen)).then_some(Act::Delay));
    let pause = |row| {
        let mut command = c.command(&["pause", "-l", &format!("row={row}"), "--kubeconfig"]);
        Process::start(command.arg(&proxy.kubeconfig), c.file(&format!("pause-{row}.log")))
    };
    for mut process in (0..30).map(pause).collect::<Vec<_>>() {
        assert!(process.wait().success(), "{}", process.log());
    }
    assert_eq!(items(&c.cli_json(&["status"])["pause"]["scopes"]).len(), 30);
}

#[test]
fn a_release_by_zone_or_label_skips_ready_nodes_and_says_who_and_why() {
    let c = Cluster::with(kubelets(10).zones(2));
    let _controller = c.controller(&[]);
    c.fault_all([0, 2, 4, 6], Fault::Stall);
    c.await_status("sim-0 and 3 more in sim-a");
    until("all are Unknown", || [0, 2, 4, 6].iter().all(|index| c.ready(&format!("sim-{index}")) == "Unknown"));
    assert_eq!(
        c.cli(&["release", "--all", "--dry-run"]).out,
        "Would release 4 nodes: sim-0, sim-2, sim-4, sim-6. Skipped 6 Ready nodes.\n"
    );
    assert_eq!(c.cli(&["release", "-l", IN_B]).out, "There is nothing to release. Skipped 5 Ready nodes.\n");
    assert_eq!(
        [&["release"][..], &["release", "sim-0", "--all"], &["release", "--zone=typo"]].map(|it| c.cli(it).code),
        [2, 2, 1]
    );
    assert!(c.node("sim-0")["metadata"]["annotations"]["nodepulse.io/release"].is_null());

    has(&c.cli(&["release", "--zone", "sim-a", "--reason=flooded"]).out, "sim-6. Skipped 1 Ready node.");
    c.await_taints("sim-6", &UNREACHABLE_BOTH);
    c.await_event("sim-6", "Released", "by admin: flooded");
    c.await_output(&["history", "node/sim-6"], "released by admin: flooded");
}

#[test]
fn a_release_of_more_nodes_than_the_report_lists_is_confirmed() {
    let c = Cluster::with(kubelets(2).renew_interval(Duration::from_secs(2)));
    let ready = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-03-01T03:00:00Z"});
    for index in 0..520 {
        c.create(
            "/api/v1/nodes",
            json!({"metadata": {"name": format!("dead-{index}")}, "status": {"conditions": [ready]}}),
        );
    }
    let _controller = c.controller(&["--node-monitor-grace-period=1h"]);
    let released = c.cli(&["release", "--all"]);
    assert!(released.code == 0 && released.out.starts_with("Released 520 nodes, confirmed by"), "{released:?}");
    has(&c.cli(&["release", "dead-99"]).out, "Released dead-99, confirmed by");
}
