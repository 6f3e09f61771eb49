//! Verdicts and pod marking: V1 to V6 and P1 to P3 of `docs/guarantees.md`.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

#[test]
fn v1_the_whole_story_with_stocks_conditions_events_and_metrics_and_never_ready_true() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &["--log-format=json"]).ready();
    c.add_pod("web", "sim-0", 2);
    c.add_pod("patient", "sim-0", 3600);
    c.await_taints("sim-0", &[]);
    let own_condition = json!({"type": "KernelDeadlock", "status": "False"});
    let before = c.patch("/api/v1/nodes/sim-0/status", STRATEGIC, json!({"status": {"conditions": [own_condition]}}));

    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    let after = c.node("sim-0");
    for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
        let (old, new) = (condition(&before, kind), condition(&after, kind));
        assert_eq!(
            [&new["status"], &new["reason"], &new["message"]],
            ["Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status."]
        );
        assert!(
            new["lastHeartbeatTime"] == old["lastHeartbeatTime"]
                && time(&new["lastTransitionTime"]) > time(&old["lastTransitionTime"])
        );
    }
    assert_eq!(condition(&after, "KernelDeadlock"), condition(&before, "KernelDeadlock"));
    until("the pod is evicted", || c.evicted("web"));
    let pod = c.get(&pod_path("web"));
    let target = condition(&pod, "DisruptionTarget");
    assert_eq!(
        [&target["reason"], &target["message"]],
        ["DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint"]
    );
    assert_eq!([&condition(&pod, "Ready")["status"], &condition(&pod, "ContainersReady")["status"]], ["False", "True"]);
    assert_eq!(pod["metadata"]["deletionGracePeriodSeconds"], 30);
    // A server before 1.34 drops observedGeneration.
    let minor: u32 = c.get("/version")["minor"].as_str().unwrap().parse().unwrap();
    assert_eq!(target["observedGeneration"].as_u64(), (minor >= 34).then_some(1));

    c.fault("sim-0", Fault::LeaseOnly);
    controller.await_work(GRACE);
    assert_eq!((c.ready("sim-0"), c.taints("sim-0").len()), ("Unknown".into(), 2));
    let zone = "{zone=\":\0:sim-a\"}";
    for (series, value) in [
        ("zone_size", 3.0),
        ("unhealthy_nodes_in_zone", 1.0),
        ("evictions_total", 1.0),
        ("zone_health", 100.0 * (2.0 / 3.0)),
    ] {
        assert_eq!(controller.metric(&format!("node_collector_{series}{zone}")), Some(value), "{series}");
    }
    assert_eq!(controller.metric("taint_eviction_controller_pod_deletions_total"), Some(1.0));
    assert_eq!(
        controller.metric("taint_eviction_controller_pod_deletion_duration_seconds_bucket{le=\"240.0\"}"),
        Some(1.0)
    );
    for histogram in ["node", "all_nodes"] {
        assert!(
            controller.metric(&format!("node_collector_update_{histogram}_health_duration_seconds_count")) > Some(0.0)
        );
    }

    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    c.delete(&node_path("sim-2"));
    for (object, kind, source, reason, message) in [
        ("sim-0", "Normal", "node", "RegisteredNode", "Node sim-0 event: Registered Node sim-0 in Controller"),
        ("sim-2", "Normal", "node", "RemovingNode", "Node sim-2 event: Removing Node sim-2 from Controller"),
        ("sim-0", "Normal", "node", "NodeNotReady", "Node sim-0 status is now: NodeNotReady"),
        ("web", "Warning", "node", "NodeNotReady", "Node is not ready"),
        ("web", "Normal", "taint-eviction", "TaintManagerEviction", "Marking for deletion Pod default/web"),
        ("patient", "Normal", "taint-eviction", "TaintManagerEviction", "Cancelling deletion of Pod default/patient"),
    ] {
        let event = c.await_event(object, reason, message);
        assert_eq!(
            [&event["type"], &event["source"]["component"], &event["message"]],
            [kind, &format!("{source}-controller"), message]
        );
    }
    for write in proxy.seen(|seen| seen.is_write() && seen.path.contains("/status")) {
        assert_ne!(condition(&serde_json::from_str(&write.body).unwrap(), "Ready")["status"], "True");
    }
    let lines: Vec<Value> = controller.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let about = |object: &str| {
        lines
            .iter()
            .filter(|line| line["object"] == object && line["reason"].is_string())
            .map(|line| line["action"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(about("node/sim-0"), ["untaint", "mark-unknown", "taint", "untaint"]);
    assert_eq!(about("node/sim-1"), ["untaint"], "a heartbeat is not logged");
    assert_eq!(about("pod/default/web"), ["mark-not-ready", "evict"]);
}

#[test]
fn a_node_that_never_posts_gets_its_labels_and_then_four_conditions() {
    let c = Cluster::of(2);
    let _controller = c.controller(&["--node-startup-grace-period=2s"]);
    let mut labels =
        json!({"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "plan9", "kubernetes.io/arch": "arm64"});
    // As the only real node, it would be a full disruption.
    labels["nodepulse.io/sim"] = "mute".into();
    c.create("/api/v1/nodes", json!({"metadata": {"name": "mute", "labels": labels}}));
    c.await_taints("mute", &UNREACHABLE_BOTH);
    let node = c.node("mute");
    assert_eq!(
        [&node["metadata"]["labels"]["beta.kubernetes.io/os"], &node["metadata"]["labels"]["beta.kubernetes.io/arch"]],
        ["linux", "arm64"]
    );
    assert_eq!(items(&node["status"]["conditions"]).len(), 4);
    for condition in items(&node["status"]["conditions"]) {
        assert_eq!(
            [&condition["reason"], &condition["message"]],
            ["NodeStatusNeverUpdated", "Kubelet never posted node status."]
        );
        assert_eq!(condition["lastHeartbeatTime"], node["metadata"]["creationTimestamp"]);
    }
}

#[test]
fn v2_verdicts_wait_for_no_pod_list_pod_write_or_event() {
    let c = Cluster::with(kubelets(5).pods(12));
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| (seen.path.contains("/pods") || seen.path.contains("/events")).then_some(Act::Delay));
    let _controller = c.launch(&proxy.kubeconfig, &["--node-monitor-period=1h"]);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);

    proxy.rule(|seen| (seen.is_mark() || seen.path.contains("/events")).then_some(Act::Delay));
    until("pod writes fill their lane", || proxy.count(Seen::is_mark) == 8);
    c.fault("sim-1", Fault::Stall);
    c.await_taints("sim-1", &UNREACHABLE_BOTH);
    assert!(c.pod_ready("sim-0-pod-0"));
}

#[test]
fn v3_a_stalled_lease_watch_condemns_only_the_dead_and_is_restarted() {
    let c = Cluster::of(5);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    proxy.rule(|seen| seen.watches("leases").then_some(Act::Stall));
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    controller.await_work(GRACE);
    assert_eq!(condemned(&controller), ["sim-0"]);
    assert!(proxy.count(|seen| seen.watches("leases")) > 1);
    has(&proxy.seen(Seen::is_verdict)[0].body, "resourceVersion");
}

#[test]
fn v4_a_frozen_etcd_and_a_restarted_api_server_condemn_only_the_dead() {
    let mut c = Cluster::of(6);
    let mut controller = c.controller(&["--node-monitor-grace-period=12s"]);
    c.fault("sim-0", Fault::Stall);
    c.etcd.signal(Signal::STOP);
    sleep(14.0);
    assert_eq!((controller.get("/healthz").0, controller.get("/readyz").0), (200, 503));
    c.etcd.signal(Signal::CONT);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);

    c.fault("sim-1", Fault::Stall);
    c.plane.api_server.kill();
    sleep(10.0);
    c.plane.start_api_server();
    c.await_taints("sim-1", &UNREACHABLE_BOTH);
    assert!(controller.is_running());
    assert_eq!(condemned(&controller), ["sim-0", "sim-1"]);
}

#[test]
fn v5_v6_a_clock_that_steps_back_still_beats_and_a_new_node_starts_afresh() {
    let c = Cluster::of(4);
    let controller = c.controller(&["--node-startup-grace-period=1h"]);
    c.fault("sim-0", Fault::ClockBehind(Duration::from_secs(3600)));
    c.fault("sim-1", Fault::StatusOnly);
    c.fault("sim-2", Fault::Stall);
    sleep(GRACE / 2.0);
    c.delete(&node_path("sim-2"));
    let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": condition(&c.node("sim-0"), "Ready")["lastHeartbeatTime"]});
    let created = chrono::Utc::now();
    c.create("/api/v1/nodes", json!({"metadata": {"name": "sim-2"}, "status": {"conditions": [ready]}}));
    until("the new node turns Unknown", || c.ready("sim-2") == "Unknown");
    assert!((chrono::Utc::now() - created).as_seconds_f64() >= GRACE);
    controller.await_work(1.0);
    assert_eq!(condemned(&controller), ["sim-2"]);
}

#[test]
fn p1_pods_are_marked_when_false_turns_unknown_and_by_a_later_process() {
    let c = Cluster::with(kubelets(3).pods(1));
    let proxy = Proxy::start(&c);
    let mut first = c.launch(&proxy.kubeconfig, &[]).ready();
    c.fault("sim-0", Fault::NotReady);
    c.await_taints("sim-0", &["not-ready:NoExecute", "not-ready:NoSchedule"]);
    first.await_work(GRACE);
    assert_eq!(proxy.count(Seen::is_mark), 0);

    proxy.rule(|seen| seen.is_mark().then_some(Act::Refuse(500)));
    c.fault("sim-0", Fault::Stall);
    until("a mark is tried", || proxy.count(Seen::is_mark) > 0);
    first.kill();
    let _second = c.controller(&[]);
    until("the pod is marked", || !c.pod_ready("sim-0-pod-0"));
}

#[test]
fn p2_queued_marks_are_dropped_and_those_in_flight_are_guarded() {
    let c = Cluster::with(kubelets(3).pods(30));
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    proxy.rule(|seen| seen.is_mark().then_some(Act::Delay));
    c.fault("sim-0", Fault::Stall);
    until("pod writes fill their lane", || proxy.count(Seen::is_mark) == 8);
    c.fault("sim-0", Fault::LeaseOnly);
    for mark in proxy.seen(Seen::is_mark) {
        c.patch(&mark.path, MERGE, json!({"status": {"message": "the kubelet was here"}}));
    }
    controller.await_work(1.0);
    proxy.heal();
    until("the marks have failed", || {
        controller.metric("nodepulse_actions_total{action=\"mark-not-ready\",result=\"stale\"}") == Some(8.0)
    });
    controller.await_work(1.0);
    assert_eq!(proxy.count(Seen::is_mark), 8);
    assert!((0..30).all(|index| c.pod_ready(&format!("sim-0-pod-{index}"))));
}

#[test]
fn p3_a_lost_zone_fails_over_but_mass_silence_holds_pods_until_a_release() {
    let c = Cluster::with(kubelets(8).zones(2));
    let controller = c.controller(&[]);
    (0..8).for_each(|index| c.add_pod(&format!("on-{index}"), &format!("sim-{index}"), 0));
    c.fault_all([0, 2, 4, 6], Fault::Stall);
    until("the lost zone fails over", || [0, 2, 4, 6].iter().all(|index| c.evicted(&format!("on-{index}"))));

    // Deaths within two grace periods of each other are one wave.
    sleep(GRACE * 1.5);
    c.fault_all([1, 3, 5], Fault::Stall);
    ["sim-1", "sim-3", "sim-5"].iter().for_each(|node| c.await_taints(node, &["unreachable:NoSchedule"]));
    controller.await_work(GRACE);
    assert!(["on-1", "on-3", "on-5"].iter().all(|pod| c.pod_ready(pod) && !c.evicted(pod)));
    assert_eq!(controller.metric("nodepulse_held_nodes{hold=\"mass-silence\"}"), Some(3.0), "the zone was lost before");
    c.await_event("sim-1", "EvictionHeld", "mass-silence");
    has(&c.cli(&["status"]).out, "Warning: mass silence");

    assert_eq!(c.cli(&["release", "sim-3", "sim-7"]).code, 1, "a Ready node cannot be released, and then none is");
    has(&c.cli(&["release", "sim-1"]).out, "Released sim-1, confirmed by");
    until("the released node fails over", || c.evicted("on-1") && !c.pod_ready("on-1"));
    assert!(c.pod_ready("on-3"));
    assert_eq!(c.cli(&["pause"]).code, 0);
    assert_eq!(controller.metric("nodepulse_held_nodes{hold=\"mass-silence\"}"), Some(2.0), "a pause does not hide it");
    assert_eq!(
        c.node("sim-1")["metadata"]["annotations"]["nodepulse.io/release"],
        condition(&c.node("sim-1"), "Ready")["lastTransitionTime"]
    );
}
