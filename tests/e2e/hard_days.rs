//! Faults that last: the controller must act in spite of them, or say why it cannot.

use chrono::{TimeDelta, Utc};
use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::deploy::apply;
use crate::proxy::{Act, Proxy, Seen};

fn await_status(c: &Cluster, words: &str) {
    until(&format!("status says {words:?}"), || c.cli(&["status"]).out.contains(words));
}

fn slow(seen: &Seen, milliseconds: i64) -> Option<Act> {
    (Utc::now() < seen.at + TimeDelta::milliseconds(milliseconds)).then_some(Act::Delay)
}

/// A webhook that accepts connections and never answers, for these operations in the namespace `default`.
fn hanging_webhook(c: &Cluster, operations: &[&str]) -> std::net::TcpListener {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let webhook = json!({
        "name": "guard.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "timeoutSeconds": 20,
        "clientConfig": {"url": format!("https://{}", listener.local_addr().unwrap())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": operations, "resources": ["pods"]}],
    });
    let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    c.create(path, json!({"metadata": {"name": "guard"}, "webhooks": [webhook]}));
    listener
}

#[test]
fn p3_nodes_that_are_long_dead_or_shutting_down_do_not_shield_a_new_death() {
    let c = Cluster::of(5);
    let last_week = (Utc::now() - TimeDelta::days(7)).to_rfc3339();
    for name in ["gone-0", "gone-1", "gone-2", "gone-3"] {
        let ready = json!({"type": "Ready", "status": "Unknown", "lastHeartbeatTime": last_week, "lastTransitionTime": last_week});
        let metadata = json!({"name": name, "labels": {"nodepulse.io/sim": "earlier"}});
        c.create("/api/v1/nodes", json!({"metadata": metadata, "status": {"conditions": [ready]}}));
    }
    let _controller = c.controller(&[]);
    c.add_pod("web", "sim-0", 3600);
    c.fault_all(0..4, Fault::Stall);
    for node in ["sim-1", "sim-2", "sim-3"] {
        let ready = json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"});
        c.patch(&format!("{}/status", node_path(node)), STRATEGIC, json!({"status": {"conditions": [ready]}}));
    }
    until("the pod is marked", || !c.pod_ready("web"));
    await_status(&c, "no mass silence: 1 of 2 workers lost their heartbeats together");
}

#[test]
fn v4_a_freeze_of_writes_is_blind_time_and_its_end_is_found_by_a_dry_run() {
    let c = Cluster::of(4);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.await_taints("sim-3", &[]);
    proxy.rule(|seen| seen.is("PATCH", "/nodes/").then_some(Act::Refuse(403)));
    c.fault_all(0..4, Fault::Stall);
    await_status(&c, "grace periods stand still: nodes cannot be set Unknown: refused by the test (HTTP 403)");
    assert_eq!(controller.metric("nodepulse_blind"), Some(1.0));
    proxy.heal();
    controller.await_log("the API server serves again");
    c.fault_all(1..4, Fault::Resume);
    until("the dead node turns Unknown", || c.ready("sim-0") == "Unknown");
    assert_eq!(condemned(&controller), ["sim-0"]);
    assert!(controller.metric("nodepulse_blind_seconds_total") > Some(GRACE / 2.0));
    assert!(controller.metric("nodepulse_actions_total{action=\"probe-write\",result=\"done\"}") >= Some(1.0));
}

#[test]
fn c4_a_slow_server_delays_each_step_and_stops_none() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 0);
    // The watch of Nodes stalls, and each new one is slow to open.
    let began = Utc::now();
    proxy.rule(move |seen| match seen.at < began {
        true => seen.watches("nodes").then_some(Act::Stall),
        false => slow(seen, 2500),
    });
    c.fault("sim-0", Fault::Stall);
    until("the pod is evicted", || c.evicted("web"));
    c.patch(&node_path("sim-1"), MERGE, json!({"spec": {"unschedulable": true}}));
    c.await_taints("sim-1", &["unschedulable:NoSchedule"]);
    await_status(&c, "kubelets are served, but the controller is slowed");
    assert_eq!(controller.metric("nodepulse_api_trouble"), Some(1.0));
}

#[test]
fn c4_versions_that_go_back_lead_to_a_list() {
    let mut c = Cluster::of(2);
    let _controller = c.controller(&[]);
    c.plane.api_server.kill();
    c.plane.etcd.kill();
    std::fs::remove_dir_all(c.file("etcd")).unwrap();
    c.plane.start_etcd();
    c.plane.start_api_server();
    c.create("/api/v1/nodes", json!({"metadata": {"name": "new"}, "spec": {"unschedulable": true}}));
    until("the new node is seen", || c.taints("new").contains(&"unschedulable:NoSchedule".to_owned()));
}

#[test]
fn c4_an_outage_leads_to_a_list_though_versions_have_not_gone_back() {
    let mut c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    let lists = |resource: &str| controller.metric(&format!("nodepulse_lists_total{{resource=\"{resource}\"}}"));
    proxy.rule(|_| Some(Act::Refuse(503)));
    c.plane.api_server.kill();
    c.plane.start_api_server();
    // A restored server takes a watch from the old version, and has no 410 to give.
    proxy.rule(|seen| seen.path.contains("watch=true").then_some(Act::Stall));
    until("everything is listed again", || ["nodes", "leases", "pods"].iter().all(|it| lists(it) > Some(1.0)));
}

#[test]
fn e5_a_policy_that_the_watch_missed_is_read_before_a_deletion() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let _controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 0);
    proxy.rule(|seen| seen.watches("configmaps").then_some(Act::Stall));
    let policy = "apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: all, selector: '', evict: false}]";
    c.set_config_map("nodepulse", "policy.yaml", policy);
    c.fault("sim-0", Fault::Stall);
    c.await_event("sim-0", "EvictionHeld", "policy (pool all)");
    assert!(!c.evicted("web"));
}

#[test]
fn e8_deletions_that_hang_in_a_webhook_do_not_delay_its_own_pod_and_show_as_stalled() {
    let c = Cluster::of(3);
    let controller = c.controller(&[]);
    let spec = |seconds| json!({"nodeName": "sim-0", "tolerations": tolerations(seconds), "containers": [{"name": "app", "image": "app"}]});
    for number in 0..30 {
        c.create(
            "/api/v1/namespaces/default/pods",
            json!({"metadata": {"name": format!("app-{number}")}, "spec": spec(0)}),
        );
    }
    c.create("/api/v1/namespaces/kube-public/pods", json!({"metadata": {"name": "webhook"}, "spec": spec(1)}));
    let _webhook = hanging_webhook(&c, &["DELETE"]);
    c.fault("sim-0", Fault::Stall);
    controller.await_log("evict pod/kube-public/webhook");
    assert!(!controller.log().contains("evict pod/default"), "it waited until a guarded deletion had failed");
    await_status(&c, "eviction is stalled on 1 node; on sim-0 since");
    assert_eq!(controller.metric("nodepulse_stalled_nodes{step=\"eviction\"}"), Some(1.0));
}

#[test]
fn e6_a_pod_is_evicted_though_its_condition_is_not_stored() {
    let c = Cluster::of(2);
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.body.contains("DisruptionTarget").then_some(Act::Replace(r#"{"status":{}}"#)));
    let _controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 0);
    c.fault("sim-0", Fault::LeaseOnly);
    c.taint("sim-0", "maintenance");
    c.await_output(&["history"], "1 pod evicted, default/web");
    assert!(c.evicted("web") && proxy.count(|seen| seen.is_write() && seen.path.contains("/pods/")) == 2);
}

#[test]
fn e7_a_node_that_renews_again_keeps_its_pods_for_two_grace_periods() {
    let c = Cluster::of(3);
    let _controller = c.controller(&[]);
    c.add_pod("web", "sim-0", 4);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    let returned = Utc::now();
    c.fault("sim-0", Fault::LeaseOnly);
    c.await_event("sim-0", "EvictionHeld", "returning");
    until("explain names the wait", || c.cli_json(&["explain", "pod/web"])["pods"][0]["hold"] == "returning");
    has(&c.cli(&["release", "sim-0"]).out, "It is still held: returning (");
    until("the pod is evicted after all", || c.evicted("web"));
    assert!((Utc::now() - returned).as_seconds_f64() >= GRACE * 2.0);
}

#[test]
fn e3_a_binding_that_a_slow_clock_stamped_does_not_shorten_a_toleration() {
    let c = Cluster::of(2);
    let _controller = c.controller(&[]);
    c.taint("sim-0", "maintenance");
    c.add_pod("first", "sim-1", 0);
    sleep(4.0);
    let bound = Utc::now();
    c.add_pod("web", "sim-0", 4);
    let scheduled = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": (bound - TimeDelta::hours(1)).to_rfc3339()});
    let theirs = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    c.patch(&pod_path("web/status"), STRATEGIC, json!({"status": {"conditions": [scheduled, theirs]}}));
    c.fault("sim-0", Fault::LeaseOnly);
    until("the pod is evicted", || c.evicted("web"));
    assert!((Utc::now() - bound).as_seconds_f64() >= 4.0);
    assert_eq!(condition(&c.get(&pod_path("web")), "DisruptionTarget")["reason"], "DeletionByTaintManager");
}

#[test]
fn c7_a_leader_that_cannot_list_says_so_and_keeps_the_last_good_policy_in_its_report() {
    let c = Cluster::of(2);
    let policy = "apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: all, selector: '', evict: false}]";
    c.set_config_map("nodepulse", "policy.yaml", policy);
    let mut first = c.controller(&[]);
    await_status(&c, "evict=false");
    first.kill();
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| (seen.is("GET", "/pods?") || seen.is("GET", "/configmaps?")).then_some(Act::Refuse(403)));
    let second = c.launch(&proxy.kubeconfig, &[]);
    await_status(&c, "the controller cannot list pods: refused by the test (HTTP 403)");
    has(&c.cli(&["status"]).out, "evict=false");
    assert_eq!(second.metric("nodepulse_watch_failing{resource=\"policy\"}"), Some(1.0));
    assert_eq!(second.metric("nodepulse_caches_full"), Some(0.0));
    proxy.heal();
    until("all is well", || c.cli(&["status", "--check"]).code == 0);
}

#[test]
fn c7_a_leader_that_cannot_store_its_report_is_not_taken_for_absent() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.is("PATCH", "/configmaps/nodepulse-").then_some(Act::Refuse(403)));
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    let cause = "cannot store its report: refused by the test (HTTP 403)";
    has(&c.await_status(cause), "Warning: the leader cannot store its report");
    has(&c.cli(&["history"]).err, cause);
    assert_eq!(controller.metric("nodepulse_record_failing{configmap=\"nodepulse-status\"}"), Some(1.0));
    for command in ["pause", "resume"] {
        let result = c.cli(&[command]);
        assert!(result.code == 1 && result.err.contains("is stored, but not confirmed"), "{result:?}");
        has(&result.err, cause);
    }
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    has(&c.cli(&["fence", "confirm", "sim-0", "--yes", "--reason=unplugged", TIMINGS[0]]).out, cause);
    assert!(!c.cli(&["status"]).out.contains("no fencing-controller"));
    proxy.heal();
    c.await_status("View: controller");
}

#[test]
fn c8_a_policy_that_cannot_be_read_holds_taints_and_deletions() {
    let c = Cluster::of(3);
    c.set_config_map("nodepulse", "policy.yaml", "apiVersion: nodepulse.io/v9\nkind: Policy");
    let controller = c.controller(&[]);
    c.add_pod("web", "sim-0", 0);
    c.fault("sim-0", Fault::Stall);
    c.await_event("sim-0", "EvictionHeld", "policy (the policy cannot be read)");
    until("the pod is marked", || !c.pod_ready("web"));
    await_status(&c, "there is no last good one, so NoExecute taints and deletions are held");
    assert_eq!((c.evicted("web"), controller.metric("nodepulse_policy_unreadable")), (false, Some(1.0)));
    has(&controller.log(), "a grace period of 5s is too short to recognise a mass silence");
    c.delete(&format!("{CONFIG_MAPS}/nodepulse"));
    until("the pod is evicted", || c.evicted("web"));
}

#[test]
fn a_repeated_event_is_folded() {
    let c = Cluster::of(3);
    let _controller = c.launch(&apply(&c, "deploy", "nodepulse"), &[]).ready();
    let counts = || -> Vec<Value> {
        let events = c.get("/api/v1/events?fieldSelector=involvedObject.name=sim-0,reason=NodeNotReady");
        items(&events["items"]).iter().map(|event| event["count"].clone()).collect()
    };
    let flap = |expected: &[u32]| {
        c.fault("sim-0", Fault::Stall);
        until(&format!("the counts are {expected:?}"), || counts() == expected);
        c.fault("sim-0", Fault::Resume);
        c.await_taints("sim-0", &[]);
    };
    flap(&[1]);
    flap(&[2]);
}
