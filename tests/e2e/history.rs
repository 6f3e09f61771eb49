//! `nodepulse history`.

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::deploy::apply;
use crate::proxy::{Act, Proxy, Seen};

#[test]
fn an_outage_is_told_whole_across_a_change_of_leader_and_a_restart() {
    let c = Cluster::of(4);
    let kubeconfig = apply(&c, "deploy", "nodepulse");
    let mut leader = c.launch(&kubeconfig, &QUICK_ELECTION).ready();
    until("the first leads", || leader.leads());
    let mut standby = c.launch(&kubeconfig, &QUICK_ELECTION).ready();
    // A standby can tell when a node was last heard only if it has itself seen that node renew.
    until("the standby hears every node", || {
        standby.metric(r#"nodepulse_heartbeat_gap_seconds_count{pool=""}"#).is_some_and(|gaps| gaps >= 8.0)
    });
    c.add_pod("web", "sim-0", 4);
    c.await_output(&["history"], "Nothing is recorded");
    c.fault("sim-0", Fault::Stall);
    until("the pod is marked", || !c.pod_ready("web"));
    leader.kill();
    c.await_output(&["history"], "1 pod evicted");
    standby.kill();
    c.fault("sim-0", Fault::Resume);
    until("the pod is gone", || c.find(&pod_path("web")).is_none());
    let last = c.launch(&kubeconfig, &QUICK_ELECTION).ready();

    c.await_output(&["history", "node/sim-0", "--since=1h"], "Ready again");
    let told = c.cli_json(&["history", "pod/web"]);
    let whats: Vec<&str> = items(&told["entries"]).iter().map(|entry| entry["what"].as_str().unwrap()).collect();
    let expected = [
        "last heartbeat",
        "; 1 pod set not ready",
        "1 pod evicted, default/web: 4s toleration ran out",
        "Ready again, after ",
    ];
    assert!(whats.len() == 4 && whats.iter().zip(expected).all(|(what, part)| what.contains(part)), "{whats:?}");
    assert!(items(&told["entries"]).iter().all(|entry| entry["node"] == "sim-0" && entry["at"].is_string()));
    assert!(!last.log().contains("forbidden"));
}

#[test]
fn a_healthy_cluster_writes_no_history_and_gaps_and_flaps_are_counted() {
    let c = Cluster::of(4);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &["--node-monitor-grace-period=12s"]).ready();
    c.await_status("View: controller");
    let is_news = |seen: &Seen| seen.is_write() && seen.path.contains("nodepulse-history");
    // On a busy machine a kubelet may really miss a renewal.
    assert!(proxy.count(is_news) == 0 || c.cli_json(&["history", "--grace=1s"])["nodes"] != json!([]));

    // A gap is judged by the node's usual one, which takes five heartbeats to learn.
    controller.await_work(4.0);
    c.fault("sim-1", Fault::Stall);
    sleep(7.0);
    c.fault("sim-1", Fault::Resume);
    c.await_output(&["history", "--grace=6s"], "would have turned 1 node Unknown");
    assert_eq!(c.cli_json(&["history", "--grace=6s"])["nodes"][0]["name"], "sim-1");
    has(&c.cli(&["history", "--grace=1m"]).out, "would have turned no node Unknown");
    has(&c.cli(&["history", "--grace=200ms"]).out, "it is not safe for nodes in no pool");

    for _ in 0..3 {
        c.fault("sim-2", Fault::NotReady);
        c.fault("sim-2", Fault::Resume);
    }
    c.await_status("flapping: three outages in 15 minutes");
    assert_eq!((c.ready("sim-2"), controller.metric("nodepulse_flapping_nodes")), ("True".into(), Some(1.0)));
}

#[test]
fn a_history_that_cannot_be_read_is_left_alone_until_it_is_deleted_and_stops_nothing() {
    let c = Cluster::of(3);
    let later = r#"{"apiVersion":"nodepulse.io/v2","kind":"History"}"#;
    c.set_config_map("nodepulse-history", "history.json", later);
    let controller = c.controller(&[]);
    c.fault("sim-0", Fault::Stall);
    c.await_output(&["history", &format!("--from=127.0.0.1:{}", controller.port)], "sim-0  Unknown");
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    has(&c.cli(&["history"]).err, "is not a History of nodepulse.io/v1");
    assert_eq!(c.get(&format!("{CONFIG_MAPS}/nodepulse-history"))["data"]["history.json"], later);
    c.await_status(
        "Warning: the history is not being stored: configmap/nodepulse-history cannot be read, so delete it",
    );
    assert_eq!(controller.metric("nodepulse_record_failing{configmap=\"nodepulse-history\"}"), Some(1.0));
    c.delete(&format!("{CONFIG_MAPS}/nodepulse-history"));
    c.await_output(&["history"], "sim-0  Unknown");
}

#[test]
fn a_history_that_is_forbidden_at_first_is_stored_later_and_a_signal_has_it_written() {
    let c = Cluster::of(4);
    let mut earlier: Value = serde_json::from_str(include_str!("../samples/history-v1.json")).unwrap();
    // So large a history is written again only after half a minute.
    earlier["entries"][2]["detail"] = "x".repeat(650_000).into();
    c.set_config_map("nodepulse-history", "history.json", &earlier.to_string());
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.path.contains("nodepulse-history").then_some(Act::Refuse(403)));
    let mut controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    c.await_status("the history is not being stored: refused by the test");
    proxy.heal();
    c.await_output(&["history"], "sim-0  Unknown");
    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    assert_eq!(controller.terminate(), Some(0));
    has(&c.cli(&["history"]).out, "sim-0  Ready again");
    has(&c.cli(&["history", "--since=87000h"]).out, "new switch");
}
