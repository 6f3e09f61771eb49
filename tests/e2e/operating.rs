//! `status`, `explain`, the dry run, the policy and the pause.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

/// Stock acts once a period, and is given three.
const STOCK_TIMINGS: [&str; 3] =
    ["--node-monitor-grace-period=5s", "--node-monitor-period=1s", "--node-eviction-rate=100"];

#[track_caller]
fn check_prediction(c: &Cluster, explained: &Value, pod: &str) {
    until("the pod is evicted", || c.evicted(pod));
    let error = chrono::Utc::now() - time(&explained["pods"][0]["evictAt"]);
    assert!(error.abs().as_seconds_f64() < 2.0, "off by {error}: {explained}");
}

#[test]
fn status_and_explain_in_the_controllers_view_and_every_form() {
    let c = Cluster::with(kubelets(4).zones(2));
    let controller = c.controller(&[]);
    c.add_pod("web", "sim-1", 10);
    until("there is a report", || c.cli(&["status"]).out.starts_with("View: controller (leader "));
    assert_eq!(c.cli(&["status", "--check"]).code, 0);
    let watch = Process::start(&mut c.command(&["status", "--watch", "-o", "json"]), c.file("watch.log"));

    c.fault("sim-1", Fault::Stall);
    until("the node is quiet", || c.cli_json(&["status"])["nodes"][0]["unknownAt"].is_string());
    c.await_taints("sim-1", &UNREACHABLE_BOTH);
    until("the report has the taint", || c.cli_json(&["explain", "pod/web"])["pods"][0]["estimated"] == false);
    let explained = c.cli_json(&["explain", "pod", "web", "-n", "default"]);
    assert_eq!(
        [&explained["apiVersion"], &explained["view"], &explained["nodes"][0]["name"]],
        ["nodepulse.io/v1", "controller", "sim-1"]
    );
    let status = c.cli(&["status", "--check"]);
    assert!(status.code == 3 && !status.out.contains('\x1b'));
    has(&status.out, "sim-b  1/2    1     Normal");
    has(&status.out, "evict 1 pod in ");
    let node = c.cli(&["explain", "node/sim-1"]).out;
    [
        "Ready:    Unknown since",
        "Kubelet:  silent since",
        "Grace:    5s (--node-monitor-grace-period)",
        "+ 10s toleration",
    ]
    .iter()
    .for_each(|part| has(&node, part));
    check_prediction(&c, &explained, "web");

    until("explain shows the stuck deletion", || {
        c.cli(&["explain", "pod/web"]).out.contains("stuck until the kubelet returns")
    });
    assert_eq!(c.cli(&["status", "-o", "wide"]).out.matches("5s  ").count().min(4), 4);
    let selected = c.cli_json(&["status", "--all", "-l", "topology.kubernetes.io/zone in (sim-a)"]);
    assert_eq!([items(&selected["nodes"]).len(), items(&selected["zones"]).len()], [2, 2]);
    let yaml: Value = serde_saphyr::from_str(&c.cli(&["status", "-o", "yaml"]).out).unwrap();
    assert_eq!([&yaml["nodes"][0]["ready"], &yaml["zones"][0]["state"]], ["Unknown", "Normal"]);
    let without_cluster = output(binary().args(["status", "--from", &format!("http://127.0.0.1:{}", controller.port)]));
    has(&without_cluster.out, "sim-1  Unknown");
    for absent in ["node/absent", "pod/absent"] {
        let result = c.cli(&["explain", absent]);
        assert!(result.code == 1 && result.err.ends_with("absent not found\n"), "{result:?}");
    }
    let changes: Vec<Value> = watch.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!((3..10).contains(&changes.len()) && changes[0]["nodes"] == json!([]), "{}", watch.log());
}

#[test]
fn beside_stock_explain_predicts_and_a_dry_run_only_reads_and_disagrees_when_stock_is_wrong() {
    let c = Cluster::of(4);
    let _stock = c.stock(&STOCK_TIMINGS);
    c.await_taints("sim-3", &[]);
    let proxy = Proxy::start(&c);
    let mut dry_run = c.launch(&proxy.kubeconfig, &["--dry-run", "--leader-elect", STOCK_TIMINGS[1]]).ready();
    c.add_pod("web", "sim-0", 6);
    assert_eq!(c.cli(&["status", "--check"]).code, 0);

    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    let text = c.cli(&["explain", "pod/web"]).out;
    assert!(
        text.starts_with("View: api (no nodepulse report; kube-controller-manager's defaults assumed)\n")
            && text.contains("Eviction: ~"),
        "{text}"
    );
    check_prediction(&c, &c.cli_json(&["explain", "pod/web"]), "web");
    // Pods and Leases have separate watches, and a renewal that overtook the eviction would be a reason to hold it.
    dry_run.await_log("would evict pod/default/web");
    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    dry_run.await_log("would mark-unknown node/sim-0: silent for 5s");
    // Stock has three periods to follow, after which a disagreement would be told.
    dry_run.await_work(4.0);
    assert!(!dry_run.log().contains("disagree"));

    c.fault("sim-1", Fault::ClockBehind(Duration::from_secs(3600)));
    dry_run.await_log("disagree mark-unknown node/sim-1: only kube-controller-manager; Lease renewed ");
    has(&dry_run.log(), "clock -1h");
    assert!(dry_run.metric("nodepulse_disagreements_total{action=\"mark-unknown\",cause=\"clock\"}") >= Some(1.0));
    let listed = c.cli(&["status", "-o", "wide", "--from", &format!("127.0.0.1:{}", dry_run.port)]).out;
    ["View: controller (dry run on ", "DISAGREED", " -1h "].iter().for_each(|part| has(&listed, part));
    assert_eq!(dry_run.terminate(), Some(0));
    has(&dry_run.log(), "dry run totals: actions ");
    assert_eq!(proxy.count(Seen::is_write), 0);
}

#[test]
fn status_warns_when_stock_still_writes_and_steering_fails_for_stocks_half() {
    let c = Cluster::of(4);
    let proxy = Proxy::start(&c);
    proxy.rule(|seen| seen.is("PATCH", "/nodes/").then_some(Act::Refuse(403)));
    let mut controller = c.launch(&proxy.kubeconfig, &["--controllers=node-lifecycle-controller"]).ready();
    let _stock = c.stock(&STOCK_TIMINGS);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    has(&c.cli(&["status"]).out, "Warning: kube-controller-manager also writes Ready or our taints, as on node sim-0");
    let pause = c.cli(&["pause"]);
    assert!(pause.code == 1 && pause.err.contains("stored but not in force"), "{pause:?}");

    controller.kill();
    let mut controller = c.controller(&["--controllers=taint-eviction-controller"]);
    let release = c.cli(&["release", "sim-0"]);
    assert!(release.code == 1 && release.err.contains("stored but not in force"), "{release:?}");

    assert_eq!(c.cli(&["resume"]).code, 0);
    controller.kill();
    c.delete(&format!("{CONFIG_MAPS}/nodepulse-status"));
    let pause = c.cli(&["pause", "--for", "1h"]);
    assert_eq!(
        (pause.code, pause.err.as_str()),
        (1, "error: nothing is paused, as no nodepulse leads here (no nodepulse report); the pause is taken back\n")
    );
    assert!(c.find(&format!("{CONFIG_MAPS}/nodepulse-pause")).is_none());
    c.kubectl(&["create", "-f", "tests/samples/pause-v1.yaml"]);
    has(&c.cli(&["status"]).out, "Warning: a pause is stored, but no running nodepulse confirms it");
    let nobody = c.write_kubeconfig(json!({}), json!({"token": "wrong"}));
    has(
        &c.cli(&["status", "--kubeconfig", nobody.to_str().unwrap()]).err,
        "cannot list nodes: Unauthorized (HTTP 401)",
    );
}

#[test]
fn a_pause_holds_across_a_restart_and_resume_counts_the_pods() {
    let c = Cluster::of(3);
    let mut first = c.controller(&[]);
    c.add_pod("web", "sim-0", 0);
    c.add_pod("drained", "sim-1", 4);
    c.taint("sim-1", "maintenance");
    let paused = c.cli(&["pause", "--for", "1h"]);
    assert!(
        paused.out.starts_with("Paused until ") && paused.out.ends_with(". 1 pod falls due by then.\n"),
        "{paused:?}"
    );
    c.fault("sim-0", Fault::Stall);
    until("the pod is marked", || !c.pod_ready("web"));
    first.kill();

    c.kubectl(&["replace", "-f", "tests/samples/pause-v1.yaml"]);
    let second = c.controller(&[]);
    second.await_work(GRACE + 1.0);
    assert!(!c.evicted("web") && !c.evicted("drained") && c.taints("sim-0") == ["unreachable:NoSchedule"]);
    assert_eq!(second.metric("nodepulse_paused"), Some(1.0));
    has(&c.cli(&["status"]).out, "Paused until 2099-03-01T04:00:00Z");
    assert_eq!(items(&c.cli_json(&["explain", "node/sim-1"])["pods"])[0]["hold"], "paused");

    has(&c.cli(&["resume"]).out, ". 1 pod is due. 1 node waits for a NoExecute taint");
    until("both pods go", || c.evicted("web") && c.evicted("drained"));
    assert_eq!(c.cli(&["resume"]).out, "Not paused.\n");
}

#[test]
fn the_last_good_policy_stays_across_a_restart_until_the_config_map_is_deleted() {
    let c = Cluster::of(3);
    c.patch(&node_path("sim-0"), MERGE, json!({"metadata": {"labels": {"pool": "edge"}}}));
    let good = "\u{feff}---\r\napiVersion: nodepulse.io/v1\r\nkind: Policy\r\npools:\r\n- name: edge\r\n  selector: pool=edge\r\n  gracePeriod: \"1h\"\r\n";
    c.set_config_map("nodepulse", "policy.yaml", good);
    let mut first = c.controller(&[]);
    c.fault("sim-0", Fault::Stall);
    c.set_config_map("nodepulse", "policy.yaml", &good.replace("gracePeriod", "grace"));
    let cause = "policy.yaml:7: unknown field \"grace\"; did you mean \"gracePeriod\"?";
    c.await_event("nodepulse", "PolicyRejected", cause);
    until("status shows the error", || c.cli(&["status"]).out.contains(cause));
    first.kill();

    let second = c.controller(&[]);
    second.await_work(GRACE + 2.0);
    assert_eq!((c.ready("sim-0"), second.metric("nodepulse_policy_valid")), ("True".into(), Some(0.0)));
    has(&c.cli(&["status"]).out, "edge  1      pool=edge  gracePeriod=1h");
    has(&c.cli(&["explain", "node/sim-0"]).out, "Grace:    1h (pool edge)");
    c.delete(&format!("{CONFIG_MAPS}/nodepulse"));
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert_eq!(second.metric("nodepulse_policy_valid"), Some(1.0));
}
