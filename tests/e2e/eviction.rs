//! Taints and eviction: E1 to E6 of `docs/guarantees.md`.

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

fn is_delete(seen: &Seen) -> bool {
    seen.is("DELETE", "/pods/")
}

fn no_execute_added(c: &Cluster, node: &str) -> Value {
    items(&c.node(node)["spec"]["taints"]).iter().find(|taint| taint["effect"] == "NoExecute").unwrap()["timeAdded"]
        .clone()
}

#[test]
fn e1_no_taint_slips_past_a_brake_and_full_disruption_lifts_them() {
    let c = Cluster::of(5);
    let proxy = Proxy::start(&c);
    let _controller = c.launch(&proxy.kubeconfig, &["--mass-silence-threshold=off"]).ready();
    for node in ["sim-0", "sim-1", "sim-2"] {
        c.fault(node, Fault::Stall);
        sleep(0.4);
    }
    // A hold that begins before the last verdict says "unhealthy or late".
    for node in ["sim-0", "sim-1", "sim-2"] {
        c.await_event(node, "EvictionHeld", "zone-brake (3 of 5 unhealthy");
        c.await_taints(node, &["unreachable:NoSchedule"]);
    }
    assert_eq!(proxy.count(|seen| seen.is("PATCH", "/nodes/") && seen.body.contains("NoExecute")), 0);

    c.fault("sim-2", Fault::Resume);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    c.fault_all(2..5, Fault::NotReady);
    c.await_taints("sim-0", &["unreachable:NoSchedule"]);
}

#[test]
fn e2_a_taint_added_during_our_write_is_kept_and_ours_come_back() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let _controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    c.patch(&node_path("sim-0"), MERGE, json!({"spec": {"taints": null}}));
    c.await_taints("sim-0", &UNREACHABLE_BOTH);

    let is_untaint = |seen: &Seen| seen.is("PATCH", "/nodes/sim-0") && seen.body.matches("remove").count() == 2;
    proxy.rule(move |seen| is_untaint(seen).then_some(Act::Delay));
    c.fault("sim-0", Fault::Resume);
    until("one write removes both taints", || proxy.count(is_untaint) == 1);
    let theirs = json!([{"op": "add", "path": "/spec/taints/0", "value": {"key": "theirs", "effect": "NoSchedule"}}]);
    c.patch(&node_path("sim-0"), "application/json-patch+json", theirs);
    proxy.heal();
    c.await_taints("sim-0", &["theirs:NoSchedule"]);
}

#[test]
fn e3_a_deadline_survives_a_swap_and_a_restart() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let mut first = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 14);
    c.fault("sim-0", Fault::NotReady);
    c.await_taints("sim-0", &["not-ready:NoExecute", "not-ready:NoSchedule"]);
    let added = no_execute_added(&c, "sim-0");
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert_eq!(no_execute_added(&c, "sim-0"), added);
    first.kill();
    let restarted = chrono::Utc::now();
    let _second = c.launch(&proxy.kubeconfig, &[]);
    until("the pod is evicted", || c.evicted("web"));
    let deleted = proxy.seen(is_delete)[0].at;
    assert!((deleted - time(&added)).num_seconds() >= 14, "never early");
    assert!((deleted - restarted).num_seconds() < 14, "the timer did not start again");
}

#[test]
fn e4_an_edited_toleration_moves_the_deadline_and_eviction_can_run_alone() {
    let c = Cluster::of(2);
    let _controller = c.controller(&["--controllers=taint-eviction-controller"]);
    c.add_pod("longer", "sim-0", 4);
    c.add_pod("shorter", "sim-0", 3600);
    c.taint("sim-0", "maintenance");
    for (pod, seconds) in [("longer", 3600), ("shorter", 6)] {
        c.patch(&pod_path(pod), MERGE, json!({"spec": {"tolerations": tolerations(seconds)}}));
    }
    until("the shortened toleration runs out", || c.evicted("shorter"));
    assert!(!c.evicted("longer"));
    assert_eq!(c.taints("sim-1"), ["not-ready:NoSchedule"], "the lifecycle half is off");
}

#[test]
fn e5_a_deletion_needs_the_taint_no_pause_and_the_same_pod_when_it_is_sent() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.await_taints("sim-0", &[]);
    c.add_pod("untainted", "sim-0", 3);
    c.add_pod("paused", "sim-1", 6);
    ["sim-0", "sim-1"].iter().for_each(|node| c.taint(node, "maintenance"));
    until("the taints are seen", || c.cli_json(&["explain", "pod/paused"])["pods"][0]["estimated"] == false);
    proxy.rule(|seen| (seen.watches("nodes") || seen.watches("configmaps")).then_some(Act::Stall));
    c.patch(&node_path("sim-0"), MERGE, json!({"spec": {"taints": null}}));
    until("the first node is read", || proxy.count(|seen| seen.is("GET", "/nodes/sim-0")) > 0);
    c.set_config_map("nodepulse-pause", "until", "not a time");
    until("the second node is read", || proxy.count(|seen| seen.is("GET", "/nodes/sim-1")) > 0);
    controller.await_work(2.0);
    assert_eq!(proxy.count(|seen| seen.is_write() && seen.path.contains("/pods/")), 0);

    proxy.rule(|seen| is_delete(seen).then_some(Act::Delay));
    c.delete(&format!("{CONFIG_MAPS}/nodepulse-pause"));
    until("a deletion is in flight", || proxy.count(is_delete) == 1);
    c.delete(&pod_path("paused"));
    c.add_pod("paused", "sim-2", 3600);
    proxy.heal();
    controller.await_work(2.0);
    assert!(!c.evicted("paused") && !c.evicted("untainted"));
}

#[test]
fn e6_a_refused_eviction_is_shown_and_retried_each_time_after_a_read() {
    let c = Cluster::of(2);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 0);
    proxy.rule(|seen| is_delete(seen).then_some(Act::Refuse(403)));
    c.taint("sim-0", "maintenance");
    c.await_event("web", "EvictionRefused", "refused by the test (HTTP 403)");
    until("explain shows the refusal", || c.cli(&["explain", "pod/web"]).out.contains("refused by the test"));
    assert_eq!(controller.metric("nodepulse_overdue_pods"), Some(1.0));
    until("it has tried five times", || proxy.count(is_delete) == 5);
    proxy.rule(|seen| is_delete(seen).then_some(Act::LoseReply));
    until("the pod is evicted", || c.evicted("web"));

    let (deletes, reads) = (proxy.seen(is_delete), proxy.seen(|seen| seen.is("GET", "/nodes/sim-0")));
    for (pair, wait) in deletes.windows(2).zip([0.5, 1.0, 2.0, 4.0, 8.0]) {
        assert!((pair[1].at - pair[0].at).as_seconds_f64() >= wait);
    }
    for delete in deletes {
        assert!(reads.iter().any(|read| (0.0..2.5).contains(&(delete.at - read.at).as_seconds_f64())));
    }
}
