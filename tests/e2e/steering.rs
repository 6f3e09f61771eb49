//! `pause` and `release` by selector.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;

const IN_A: &str = "topology.kubernetes.io/zone=sim-a";
const IN_B: &str = "topology.kubernetes.io/zone=sim-b";

#[test]
fn a_pause_for_one_rack_holds_no_other_and_each_ends_by_its_selector() {
    let c = Cluster::with(kubelets(9).zones(3));
    let _controller = c.controller(&[]);
    (0..3).for_each(|index| c.add_pod(&format!("on-{index}"), &format!("sim-{index}"), 0));
    has(&c.cli(&["pause", "-l", IN_A, "--for=2h", "--reason=new <b>switch"]).out, "It holds 3 nodes.");
    let stored = || c.get(&format!("{CONFIG_MAPS}/nodepulse-pause"))["data"].take();
    assert!(stored()["until"].is_string(), "this alone tells release 0.1.0 when to end its pause of every node");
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
    has(&c.cli(&["resume"]).out, &format!("It ended the pauses of nodes with {IN_A}"));
    until("the first rack fails over", || c.evicted("on-0"));
    has(&c.await_output(&["history"], &format!("resumed nodes with {IN_A}")), "by admin: new <b>switch");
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
