//! What `status` and `explain` say of workloads, under the real kube-controller-manager and scheduler.

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::proxy::{Act, Proxy};
use crate::workloads::template;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

fn in_zone(zone: &str, toleration: i64) -> Value {
    let unreachable = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": toleration});
    json!({"nodeSelector": {"topology.kubernetes.io/zone": zone}, "tolerations": [unreachable]})
}

fn serve(c: &Cluster, resource: &str, name: &str, replicas: u32, spec: Value) {
    c.add_workload(resource, name, replicas, spec);
    c.add_service(name);
    until("it serves", || c.endpoints(name).len() == replicas as usize);
}

#[test]
fn a_database_on_a_dead_node_is_stuck_until_the_node_is_out_of_service() {
    let c = Cluster::with(kubelets(4).zones(4).run_all_pods(true));
    let (_others, controller) = (c.workload_controllers(), c.controller(&[]));
    serve(&c, "statefulsets", "db", 1, in_zone("sim-a", 1));
    c.patch(&pod_path("db-0"), MERGE, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    c.fault("sim-0", Fault::Stall);
    c.await_status("Stuck: statefulset default/db cannot replace 1 pod on sim-0; if the machine is off");
    c.await_status("1 StatefulSet pod is stuck Terminating");
    let status = c.await_status("Down:  service default/db has 0 of 1 endpoint ready");
    assert!(status.find("Down:") < status.find("ZONE") && !status.contains("no pod to evict"), "{status}");
    assert_eq!(c.cli_json(&["status"])["nodes"][0]["stuckPods"], 1);
    until("the metric has it", || controller.metric("nodepulse_stuck_pods") == Some(1.0));
    until("the page has it", || controller.get("/").1.contains("1 StatefulSet pod is stuck"));
    has(&c.cli(&["explain", "sts/db"]).out, "StatefulSet default/db: 0 of 1 pod ready; 1 on silent nodes; 1 stuck");
    has(&c.cli(&["explain", "service/db"]).out, "so its StatefulSet cannot replace it");

    let pods_only =
        c.user_with("tenant", "default", json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]));
    let tenant = c.cli(&["explain", "pod/db-0", "--kubeconfig", pods_only.to_str().unwrap()]);
    ["listing nodes is forbidden", "sim-0", "evicted for a taint of its node"]
        .iter()
        .for_each(|it| has(&tenant.out, it));
    let nodes_only = c.user_with("viewer", "", json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]));
    let viewer = c.cli(&["status", "--kubeconfig", nodes_only.to_str().unwrap()]).out;
    ["heartbeats, as listing Leases is", "Services, as", "workloads, as", "sim-0  Unknown", "sim-b  1/1    0"]
        .iter()
        .for_each(|it| has(&viewer, it));

    c.kubectl(&[
        "taint",
        "node",
        "sim-0",
        &format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute"),
        "soft=yes:PreferNoSchedule",
    ]);
    has(&c.await_output(&["explain", "node/sim-0"], "will be removed shortly"), "soft=yes:PreferNoSchedule");
    until("it is stuck no longer", || controller.metric("nodepulse_stuck_pods") == Some(0.0));
    c.fault("sim-0", Fault::Resume);
    c.fault("sim-1", Fault::condition("KernelDeadlock").unwrap());
    let status = c.await_status("(it is Ready; somebody else set its out-of-service taint, and must remove it)");
    has(&status, "KernelDeadlock is True on sim-1.");
    assert!(c.cli(&["status", "--check"]).code == 3 && c.taints("sim-1").is_empty());
}

#[test]
fn a_dry_run_in_a_mass_silence_says_what_stock_does_first() {
    let c = Cluster::with(kubelets(11).run_all_pods(true));
    let (_others, _stock) = (c.workload_controllers(), c.stock(&TIMINGS));
    let dry_run = c.controller(&["--dry-run"]);
    c.kubectl(&["cordon", "sim-10"]);
    serve(&c, "deployments", "web", 6, json!({}));
    c.fault_all(0..10, Fault::Stall);
    let from = format!("--from=127.0.0.1:{}", dry_run.port);
    c.await_output(&["status", &from], "Down:  service default/web has 0 of 6 endpoints ready");
    c.await_output(&["status", &from], "1/11");
    // A node is tainted, held or empty, so at least four of the ten are alike.
    let status = c.await_output(&["status", &from], " more in sim-a");
    [
        "kube-controller-manager takes each node's pods out",
        "kube-controller-manager: held: zone-brake",
        "; nodepulse would: held: mass-silence",
    ]
    .iter()
    .for_each(|it| has(&status, it));
    // Stock's own brake does hold pods.
    assert!(!status.contains("pods are left alone") && !status.contains("waiting on mass-silence"), "{status}");
    let causes = || c.cli_json(&["status", &from])["disagreementCauses"].to_string();
    until("the disagreements are summed up", || causes().contains("mass-silence"));
    c.await_output(&["history", "node/sim-3", &from], "Unknown");
}

#[test]
fn after_a_mass_death_a_service_is_left_with_its_live_endpoint() {
    let c = Cluster::with(kubelets(4).zones(4).run_all_pods(true));
    let (_others, _controller) = (c.workload_controllers(), c.controller(&[]));
    for (index, zone) in ["sim-a", "sim-b", "sim-c", "sim-d"].into_iter().enumerate() {
        let mut pod = template("web", in_zone(zone, 0));
        pod["metadata"]["name"] = json!(format!("web-{index}"));
        c.create("/api/v1/namespaces/default/pods", pod);
    }
    c.add_service("web");
    until("it serves", || c.endpoints("web").len() == 4);
    let one_zone = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "all"}}});
    (0..4).for_each(|index| drop(c.patch(&node_path(&format!("sim-{index}")), MERGE, one_zone.clone())));
    c.fault_all(0..3, Fault::Stall);
    c.await_status("held: mass-silence");
    until("only the live endpoint is left", || c.endpoints("web") == ["sim-3"]);
    assert!(!c.evicted("web-0"));
}

pub const STOCK_OFF: &str = "--controllers=*,-node-lifecycle-controller,-taint-eviction-controller";

pub fn add_stocks_pod(c: &Cluster, flags: &[&str]) {
    let command = [&["kube-controller-manager"], flags].concat();
    let container = json!({"name": "kcm", "image": "kcm", "command": command});
    let metadata = json!({"name": "kube-controller-manager-cp", "labels": {"component": "kube-controller-manager"}});
    c.call("DELETE", "/api/v1/namespaces/kube-system/pods/kube-controller-manager-cp", "", &Value::Null);
    c.create("/api/v1/namespaces/kube-system/pods", json!({"metadata": metadata, "spec": {"containers": [container]}}));
}

#[test]
fn status_warns_when_nobody_acts_and_when_two_do() {
    let c = Cluster::of(4);
    let _others = c.workload_controllers();
    c.fault("sim-0", Fault::Stall);
    c.await_output(&["status", TIMINGS[0]], "Warning: nobody acts on dead nodes: sim-0 is");
    c.fault("sim-0", Fault::Resume);
    add_stocks_pod(&c, &[STOCK_OFF]);
    let check = c.cli(&["status", "--check"]);
    assert!(
        check.code == 3 && check.out.contains("nobody acts on dead nodes: node-lifecycle-controller is off"),
        "{check:?}"
    );

    let _controller = c.controller(&["--node-monitor-grace-period=1h"]);
    until("all is well", || c.cli(&["status", "--check"]).code == 0);
    add_stocks_pod(&c, &["--controllers=*,-taint-eviction-controller"]);
    c.await_status("by the flags of pod kube-controller-manager-cp: turn off its node-lifecycle-controller,");
    let pause = c.cli(&["pause"]);
    assert!(pause.code == 1 && pause.err.contains("kube-controller-manager is still on"), "{pause:?}");
    c.delete("/api/v1/namespaces/kube-system/pods/kube-controller-manager-cp");

    // A client's name for itself is that of its program.
    std::os::unix::fs::symlink(program("kube-controller-manager"), c.file("k3s")).unwrap();
    let mut k3s = isolated(&c.file("k3s"));
    k3s.args(["--secure-port=0", "--leader-elect=false", "--controllers=node-lifecycle-controller"]).args(TIMINGS);
    let _k3s = Process::start(k3s.arg("--kubeconfig").arg(c.kubeconfig()), c.file("k3s.log"));
    c.fault("sim-1", Fault::Stall);
    c.await_status("Warning: k3s also writes Ready or our taints, as on node sim-1");
}

#[test]
fn heartbeat_ages_are_real_for_a_long_dead_node_and_under_a_blind_controller() {
    let c = Cluster::of(3);
    let _others = c.workload_controllers();
    let ago = |seconds: i64| chrono::Utc::now() - chrono::TimeDelta::days(7) - chrono::TimeDelta::seconds(seconds);
    let ready =
        json!({"type": "Ready", "status": "Unknown", "lastHeartbeatTime": ago(90), "lastTransitionTime": ago(0)});
    c.create("/api/v1/nodes", json!({"metadata": {"name": "old"}, "status": {"conditions": [ready]}}));
    let renewed = ago(50).to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    c.create(LEASES, json!({"metadata": {"name": "old"}, "spec": {"renewTime": renewed}}));
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    has(&c.await_status("View: controller"), "old   Unknown  7d ");
    has(&controller.get("/").1, "<span>7d</span>");

    proxy.rule(|seen| {
        seen.path.contains("kube-node-lease").then_some(if seen.watches("leases") {
            Act::Stall
        } else {
            Act::Refuse(500)
        })
    });
    c.await_status("Warning: API outage since");
    c.fault("sim-0", Fault::Stall);
    has(&c.await_output(&["explain", "node/sim-0"], "Kubelet:  silent since"), "not set Unknown during an API outage");
    has(&c.cli(&["explain", "node/sim-1"]).out, "Kubelet:  alive");
}

/// Asks, loses the zone, and compares.
fn lose_a_zone(c: &Cluster, flags: &[&str], slack: f64) -> Value {
    serve(c, "deployments", "web", 6, in_zone("sim-a", 3));
    serve(c, "statefulsets", "db", 1, in_zone("sim-a", 3));
    serve(c, "deployments", "elsewhere", 1, in_zone("sim-b", 3));
    let doomed: Vec<Value> = ["web", "db"].iter().flat_map(|app| c.pods_of(app)).collect();
    assert_eq!(c.cli(&["explain", "zone/typo"]).err, "error: zone typo not found; the zones are sim-a, sim-b\n");
    let ask = [&["explain", "zone/sim-a"], flags].concat();
    has(&c.cli(&ask).out, "default/db, default/web would have no live endpoint");
    let loss = c.cli_json(&ask)["whatIf"].take();
    c.fault_all([0, 2, 4], Fault::Stall);

    let names: Vec<&str> = doomed.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect();
    within(120.0, "all are evicted", || names.iter().all(|name| c.evicted(name)));
    let evicted_at = |name: &&str| time(&condition(&c.get(&pod_path(name)), "DisruptionTarget")["lastTransitionTime"]);
    let times: Vec<_> = names.iter().map(evicted_at).collect();
    for (foretold, real) in [("first", times.iter().min()), ("last", times.iter().max())] {
        let error = (time(&loss["evictions"][foretold]) - *real.unwrap()).as_seconds_f64();
        println!("the {foretold} eviction was foretold {error} s off");
        assert!(error.abs() <= slack, "{foretold}: {times:?} {loss}");
    }
    assert_eq!([&loss["evictions"]["count"], &loss["stuckPods"]], [&json!(7), &json!(["default/db-0"])]);
    loss
}

#[test]
fn the_what_if_matches_a_zone_that_is_then_lost() {
    let c = Cluster::with(kubelets(6).zones(2).run_all_pods(true));
    let (_others, _controller) = (c.workload_controllers(), c.controller(&["--node-eviction-rate=0.2"]));
    c.await_status("View: controller");
    assert!(lose_a_zone(&c, &[], 4.0)["brakes"].to_string().contains("rate-limit"));
    has(&c.cli(&["explain", "deploy/web"]).out, "Deployment default/web: 0 of 6 pods ready; 6 on silent nodes");
}

#[test]
fn the_what_if_works_where_only_stock_runs() {
    let c = Cluster::with(kubelets(6).zones(2).run_all_pods(true));
    let (_others, _stock) = (c.workload_controllers(), c.stock(&TIMINGS[..2]));
    // Stock's bucket starts anew if the zone passes through its brake, which costs up to one interval of 10 s.
    lose_a_zone(&c, &[TIMINGS[0]], 13.0);
}
