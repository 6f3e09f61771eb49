//! The controller itself: C1 to C6 of `docs/guarantees.md`.

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

#[test]
fn c1_a_frozen_leader_writes_nothing_on_waking_and_sigterm_frees_the_lock() {
    let c = Cluster::of(4);
    let proxy = Proxy::start(&c);
    let first = c.launch(&proxy.kubeconfig, &QUICK_ELECTION).ready();
    until("the first leads", || first.leads());
    let mut second = c.controller(&QUICK_ELECTION);
    assert!(!second.leads());
    c.await_taints("sim-1", &[]);

    first.signal(Signal::STOP);
    c.fault("sim-0", Fault::Stall);
    c.patch(&node_path("sim-1"), MERGE, json!({"spec": {"unschedulable": true}}));
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    let writes = proxy.count(Seen::is_write);
    first.signal(Signal::CONT);
    first.await_log("standing by: ");
    first.await_work(2.0);
    assert_eq!(proxy.count(Seen::is_write), writes);

    proxy.rule(|seen| seen.is("GET", LOCK).then_some(Act::Delay));
    sleep(1.0);
    assert_eq!(second.terminate(), Some(0));
    assert_eq!(c.get(LOCK)["spec"]["holderIdentity"], "");
    proxy.heal();
    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    assert!(c.find(&LOCK.replace("nodepulse", "kube-controller-manager")).is_none());
}

#[test]
fn c2_a_request_that_hangs_is_given_up_and_events_that_fail_are_counted() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| {
        if seen.is_verdict() { Some(Act::Delay) } else { seen.is("POST", "/events").then_some(Act::Refuse(500)) }
    });
    let controller = c.launch(&proxy.kubeconfig, &QUICK_ELECTION).ready();
    c.fault("sim-0", Fault::Stall);
    until("the verdict is sent again", || proxy.count(Seen::is_verdict) == 2);
    assert!(controller.leads());
    assert_eq!(controller.metric("nodepulse_events_dropped_total"), Some(3.0));
    has(&controller.log(), "mark-unknown node/sim-0 failed, and will be tried again: no answer within 15s");

    // The second try outlasts a webhook that lets it through after a long wait.
    let second = proxy.seen(Seen::is_verdict)[1].at;
    let is_kept = move |seen: &Seen| seen.at < second || chrono::Utc::now() < second + chrono::TimeDelta::seconds(16);
    proxy.rule(move |seen| (seen.is_verdict() && is_kept(seen)).then_some(Act::Delay));
    controller.await_log("INFO mark-unknown node/sim-0");
    assert_eq!(proxy.count(Seen::is_verdict), 2);
}

#[test]
fn c3_writes_wait_out_retry_after_and_keep_to_a_fixed_limit_if_given() {
    let c = Cluster::with(kubelets(3).pods(20));
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.is_mark().then_some(Act::Refuse(429)));
    let mut controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.fault("sim-0", Fault::Stall);
    until("it has tried after the first wave", || proxy.count(Seen::is_mark) >= 11);
    controller.kill();
    let tries = proxy.seen(Seen::is_mark);
    assert!(tries[7..].windows(2).all(|pair| (pair[1].at - pair[0].at).as_seconds_f64() > 0.9), "{tries:#?}");

    proxy.heal();
    let _limited = c.launch(&proxy.kubeconfig, &["--kube-api-qps=5", "--kube-api-burst=1"]);
    until("all pods are marked", || proxy.count(Seen::is_mark) == tries.len() + 20);
    let marks = &proxy.seen(Seen::is_mark)[tries.len()..];
    assert!((marks[19].at - marks[0].at).as_seconds_f64() > 3.5);
}

#[test]
fn c4_error_pages_throttling_and_410_are_waited_for() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    proxy.rule(|_| Some(Act::Page(502)));
    let controller = c.launch(&proxy.kubeconfig, &QUICK_ELECTION);
    controller.await_log("cannot list nodes, and will keep trying: The gateway is tired (HTTP 502)");
    assert_eq!((controller.get("/healthz").0, controller.get("/readyz").0), (200, 503));
    for (act, words) in [
        (Act::Page(200), "The gateway is tired (HTTP 200)"),
        (Act::Page(404), "(HTTP 404)"),
        (Act::Refuse(429), "(HTTP 429)"),
    ] {
        proxy.rule(move |_| Some(act));
        controller.await_log(words);
        assert_eq!(controller.get("/readyz").0, 503);
    }
    proxy.rule(|seen| seen.watches("nodes").then_some(Act::Refuse(410)));
    let lists = || proxy.count(|seen| seen.is("GET", "/nodes?limit"));
    let before = lists();
    until("it lists again and again", || lists() > before + 3);
    proxy.heal();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert_eq!(condemned(&controller), ["sim-0"]);
}

/// Gives the spec of sim-1's Lease, and the label `broken`, a wire type that does not exist.
fn garble(bytes: &mut [u8]) {
    for pattern in [&b"\x0a\x05sim-1\x10\x28"[..], b"\x0a\x06broken\x12"] {
        while let Some(at) = bytes.windows(pattern.len()).position(|window| window == pattern) {
            bytes[at] = 0x0f;
        }
    }
}

#[test]
fn c5_an_undecodable_object_is_neither_deleted_nor_silent_and_odd_ones_stop_nothing() {
    let c = Cluster::of(8);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    let odd = json!([{"type": "Ready", "status": "Perhaps", "lastHeartbeatTime": "9999-12-31T23:59:59Z"}, {"type": "", "status": ""}]);
    c.create("/api/v1/nodes", json!({"metadata": {"name": "odd", "labels": {"nodepulse.io/sim": "odd"}, "annotations": {"nodepulse.io/release": "\u{1b}"}}, "status": {"conditions": odd}}));
    c.create(LEASES, json!({"metadata": {"name": "odd"}}));
    c.create(LEASES, json!({"metadata": {"name": "of-no-node"}, "spec": {"renewTime": "0001-01-01T00:00:01.000000Z"}}));

    proxy.rule(|_| Some(Act::Rewrite(garble)));
    c.patch(&node_path("sim-2"), MERGE, json!({"metadata": {"labels": {"broken": "yes"}}}));
    controller.await_log("skipping leases/sim-1");
    controller.await_log("skipping nodes/sim-2");
    // The verdict below shows that the stalled watch is behind, and the new watch is told to list again.
    let stalled = chrono::Utc::now();
    proxy.rule(move |seen| match seen.watches("nodes") {
        true if seen.at < stalled => Some(Act::Stall),
        true => Some(Act::Refuse(410)),
        false => Some(Act::Rewrite(garble)),
    });
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    c.await_taints("odd", &UNREACHABLE_BOTH);
    until("nodes are listed again", || proxy.count(|seen| seen.is("GET", "/nodes?limit")) > 2);
    assert_eq!(condemned(&controller), ["odd", "sim-0"]);
    assert!(!controller.log().contains("forget node/"));
    assert!(controller.metric("nodepulse_unreadable_objects_total{resource=\"leases\"}") > Some(1.0));
}

#[test]
fn c6_a_new_process_waits_for_half_a_grace_and_for_the_pause() {
    let c = Cluster::of(3);
    let mut first = c.controller(&[]);
    c.add_pod("web", "sim-0", 3600);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    until("the pod is marked", || !c.pod_ready("web"));
    first.kill();
    c.patch(&pod_path("web"), MERGE, json!({"spec": {"tolerations": tolerations(0)}}));
    c.patch(
        &pod_path("web/status"),
        STRATEGIC,
        json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}),
    );

    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.path.contains("nodepulse-pause").then_some(Act::Delay));
    let started = chrono::Utc::now();
    let second = c.launch(&proxy.kubeconfig, &[]);
    until("the pod is marked", || !c.pod_ready("web"));
    assert!((proxy.seen(Seen::is_mark)[0].at - started).as_seconds_f64() >= GRACE / 2.0);
    second.await_work(2.0);
    assert!(!c.evicted("web") && second.metric("nodepulse_held_nodes{hold=\"starting\"}") == Some(1.0));
    proxy.heal();
    until("the pod is evicted", || c.evicted("web"));
}
