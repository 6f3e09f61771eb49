//! The simulator as a product. That it drives the stock controller is shown in `operating`.

use std::time::Duration;

use nodepulse::sim::{Fault, Sim};
use serde_json::{Value, json};

use crate::cluster::*;

fn count(c: &Cluster, run: &str) -> [usize; 3] {
    ["/api/v1/nodes", LEASES, "/api/v1/pods"]
        .map(|path| items(&c.get(&format!("{path}?labelSelector=nodepulse.io/sim={run}"))["items"]).len())
}

/// Waits for each of the Lease and Ready's heartbeat that should change, and checks that the other does not.
#[track_caller]
fn beats(c: &Cluster, renews: bool, posts: bool) {
    let look = || {
        let renewal = c.get(&format!("{LEASES}/sim-0"))["spec"]["renewTime"].clone();
        (renewal, condition(&c.node("sim-0"), "Ready")["lastHeartbeatTime"].clone())
    };
    let before = look();
    sleep(1.5);
    until("it beats as it should", || {
        let after = look();
        (after.0 != before.0, after.1 != before.1) == (renews, posts)
    });
}

#[test]
fn each_fault_does_what_it_says() {
    let c = Cluster::with(kubelets(1).pods(1));
    let lease = || c.get(&format!("{LEASES}/sim-0"));
    assert_eq!(
        json!([lease()["spec"]["holderIdentity"], lease()["spec"]["leaseDurationSeconds"]]),
        json!(["sim-0", 40])
    );
    assert_eq!(lease()["metadata"]["ownerReferences"][0]["uid"], c.node("sim-0")["metadata"]["uid"]);
    assert_eq!(c.get(&pod_path("sim-0-pod-0"))["status"]["containerStatuses"][0]["ready"], true);
    beats(&c, true, false);
    c.fault("sim-0", Fault::StatusOnly);
    beats(&c, false, true);
    c.fault("sim-0", Fault::NotReady);
    assert_eq!(c.ready("sim-0"), "False");
    beats(&c, true, false);
    c.fault("sim-0", Fault::Stall);
    c.patch(
        &pod_path("sim-0-pod-0/status"),
        STRATEGIC,
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    );
    beats(&c, false, false);
    c.fault("sim-0", Fault::LeaseOnly);
    beats(&c, true, false);
    assert!(!c.pod_ready("sim-0-pod-0"));

    c.fault("sim-0", Fault::ClockAhead(Duration::from_secs(3600)));
    assert_eq!(c.node("sim-0")["metadata"]["annotations"]["nodepulse.io/fault-applied"], "skew=1h");
    assert_eq!(
        (c.ready("sim-0"), (time(&lease()["spec"]["renewTime"]) - chrono::Utc::now()).num_minutes()),
        ("True".into(), 59)
    );
    until("the pod is ready again", || c.pod_ready("sim-0-pod-0"));
    c.fault("sim-0", Fault::Flap(Duration::from_secs(4)));
    let stalled = time(&lease()["spec"]["renewTime"]);
    until("it resumes", || time(&lease()["spec"]["renewTime"]) != stalled);
    assert!(time(&lease()["spec"]["renewTime"]) >= stalled - chrono::TimeDelta::hours(1) + Duration::from_secs(4));

    c.fault("sim-0", Fault::Resume);
    c.delete(&format!("{LEASES}/sim-0"));
    until("the Lease is back", || c.find(&format!("{LEASES}/sim-0")).is_some());
    c.send("DELETE", &pod_path("sim-0-pod-0"), "", &Value::Null);
    until("the deletion is finished", || c.find(&pod_path("sim-0-pod-0")).is_none());
}

#[test]
fn it_touches_only_what_it_created() {
    let c = Cluster::with(kubelets(2).pods(1));
    let error = c.runtime.block_on(Sim::start(c.client.clone(), kubelets(5))).unwrap_err();
    has(&error.to_string(), "node sim-0 already exists");
    let error = c
        .runtime
        .block_on(Sim::start(c.client.clone(), kubelets(2).name("other").pods(1).namespace("absent")))
        .unwrap_err();
    has(&error.to_string(), "namespaces \"absent\" not found");
    assert_eq!((count(&c, "sim"), count(&c, "other")), ([2, 2, 2], [0, 0, 0]));

    assert_eq!(c.node("sim-0")["status"]["allocatable"]["pods"], "0");
    let spec = json!({"nodeName": "sim-0", "tolerations": [{"operator": "Exists"}], "containers": [{"name": "agent", "image": "agent"}]});
    c.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "daemon"}, "spec": spec}));
    c.add_pod("guest", "sim-0", 60);
    c.delete(&node_path("sim-1"));
    let real = c.create(
        "/api/v1/nodes",
        json!({"metadata": {"name": "sim-1", "annotations": {"nodepulse.io/fault": "not-ready"}}}),
    );
    (0..2).for_each(|_| beats(&c, true, false));
    assert!(c.runtime.block_on(c.sim.fault("sim-1", Fault::Stall)).is_err());
    let Cluster { sim, plane } = c;
    plane.runtime.block_on(sim.stop()).unwrap();
    assert_eq!(plane.get("/api/v1/nodes")["items"][0]["metadata"], real["metadata"]);
    assert_eq!(
        items(&plane.get("/api/v1/pods")["items"]).iter().map(|pod| &pod["status"]["phase"]).collect::<Vec<_>>(),
        ["Pending"]
    );
}

#[test]
fn the_command_reports_in_json_lines_and_cleans_up() {
    let c = Cluster::of(1);
    let arguments = [
        "sim",
        "--name=lab",
        "--nodes=4",
        "--zones=2",
        "--pods=2",
        "--label=pool=edge",
        "--schedulable",
        "--full-size",
        "-n",
        "kube-public",
    ];
    let start = |interval: &str| {
        let sim = Process::start(c.command(&arguments).arg(interval), c.file(&format!("sim-{}.log", free_port())));
        sim.await_log("{\"event\":\"ready\",\"nodes\":4,\"pods\":8}\n");
        sim
    };
    let mut sim = start("--renew-interval=1m");
    has(&sim.log(), "{\"event\":\"warning\",\"message\":\"the cluster has 1 other node,");
    let node = c.node("lab-3");
    assert_eq!(
        [
            &node["metadata"]["labels"]["topology.kubernetes.io/zone"],
            &node["metadata"]["labels"]["pool"],
            &node["status"]["capacity"]["pods"]
        ],
        ["lab-b", "edge", "112"]
    );
    c.kubectl(&["annotate", "node", "lab-3", "nodepulse.io/fault=stall"]);
    sim.await_log("{\"event\":\"fault\",\"node\":\"lab-3\",\"fault\":\"stall\",\"lastHeartbeat\":\"20");
    c.kubectl(&["annotate", "node", "lab-3", "--overwrite", "nodepulse.io/fault=explode"]);
    sim.await_log("{\"event\":\"error\",\"node\":\"lab-3\",\"message\":\"bad fault");
    assert_eq!(c.node("lab-3")["metadata"]["annotations"]["nodepulse.io/fault-applied"], "stall");
    assert_eq!((sim.terminate(), count(&c, "lab")), (Some(0), [0, 0, 0]));

    let mut slow = start("--renew-interval=500ms");
    slow.signal(Signal::STOP);
    sleep(1.5);
    slow.signal(Signal::CONT);
    slow.await_log("{\"event\":\"late\"");
    assert_eq!(slow.terminate(), Some(3));

    start("--renew-interval=1m").kill();
    assert_eq!(count(&c, "lab"), [4, 4, 8]);
    assert_eq!(c.cli(&["sim", "clean", "--name", "lab"]).code, 0);
    assert_eq!((count(&c, "lab"), count(&c, "sim")), ([0, 0, 0], [1, 1, 0]));
}
