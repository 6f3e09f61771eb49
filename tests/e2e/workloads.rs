//! Unmodified workloads on simulated kubelets, under the real kube-controller-manager and scheduler.

use std::process::Command;
use std::time::Duration;

use nodepulse::sim::{Fault, Sim};
use serde_json::{Value, json};

use crate::cluster::*;

const APPS: &str = "/apis/apps/v1/namespaces/default";

/// Its pods have the label `app=NAME`. `spec` is merged into theirs.
pub fn template(name: &str, spec: Value) -> Value {
    let mut merged = json!({"containers": [{"name": "app", "image": "app"}]});
    merged.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    json!({"metadata": {"labels": {"app": name}}, "spec": merged})
}

impl Cluster {
    /// `resource` is `deployments` or `statefulsets`.
    pub fn add_workload(&self, resource: &str, name: &str, replicas: u32, spec: Value) {
        let spec =
            json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template(name, spec)});
        self.create(&format!("{APPS}/{resource}"), json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub fn add_service(&self, name: &str) {
        let spec = json!({"selector": {"app": name}, "ports": [{"port": 80}]});
        self.create("/api/v1/namespaces/default/services", json!({"metadata": {"name": name}, "spec": spec}));
    }

    pub fn pods_of(&self, app: &str) -> Vec<Value> {
        items(&self.get(&format!("/api/v1/namespaces/default/pods?labelSelector=app={app}"))["items"]).to_vec()
    }

    /// The node of each ready endpoint, in order.
    pub fn endpoints(&self, service: &str) -> Vec<String> {
        let path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
        let slices = self.get(&format!("{path}?labelSelector=kubernetes.io/service-name={service}"));
        let all = items(&slices["items"]).iter().flat_map(|slice| items(&slice["endpoints"]));
        let ready = all.filter(|endpoint| endpoint["conditions"]["ready"] == true);
        let mut nodes: Vec<String> = ready.map(|endpoint| endpoint["nodeName"].as_str().unwrap().to_owned()).collect();
        nodes.sort();
        nodes
    }
}

#[test]
fn deployments_stateful_sets_services_and_jobs_run_unmodified() {
    let c = Cluster::with(kubelets(3).run_all_pods(true).capacity("cpu", "4").capacity("example.com/gpu", "1"));
    let (_others, _controller) = (c.workload_controllers(), c.controller(&[]));
    let gpu = json!({"name": "app", "image": "app", "resources": {"limits": {"example.com/gpu": 1}}});
    let init =
        json!([{"name": "setup", "image": "setup"}, {"name": "proxy", "image": "proxy", "restartPolicy": "Always"}]);
    c.add_workload("deployments", "web", 3, json!({"containers": [gpu], "initContainers": init}));
    c.add_workload("statefulsets", "db", 2, json!({}));
    c.add_workload("deployments", "gated", 1, json!({"readinessGates": [{"conditionType": "example.com/registered"}]}));
    ["web", "db", "gated"].iter().for_each(|name| c.add_service(name));
    for (name, code) in [("good", "0"), ("bad", "3")] {
        let mut template = template(name, json!({"restartPolicy": "Never"}));
        template["metadata"]["annotations"] = json!({"nodepulse.io/exit-code": code, "nodepulse.io/run-for": "1s"});
        if code == "0" {
            template["metadata"]["annotations"] = Value::Null;
        }
        let job =
            json!({"metadata": {"name": name}, "spec": {"completions": 2, "backoffLimit": 0, "template": template}});
        c.create("/apis/batch/v1/namespaces/default/jobs", job);
    }
    until("each GPU has a pod of web", || c.endpoints("web") == ["sim-0", "sim-1", "sim-2"]);
    until("both members of db serve", || c.endpoints("db").len() == 2);
    for (job, ending) in [("good", "Complete"), ("bad", "Failed")] {
        let job = || c.get(&format!("/apis/batch/v1/namespaces/default/jobs/{job}"));
        until(ending, || condition(&job(), ending)["status"] == "True");
    }
    let web = &c.pods_of("web")[0];
    let node = c.node(web["spec"]["nodeName"].as_str().unwrap());
    assert_eq!(web["status"]["hostIP"], node["status"]["addresses"][0]["address"]);
    let init = &web["status"]["initContainerStatuses"];
    assert!(init[0]["state"]["terminated"]["exitCode"] == 0 && init[1]["state"]["running"].is_object());

    let gated = || c.pods_of("gated").pop().unwrap_or_default();
    until("the gate holds", || condition(&gated(), "Ready")["reason"] == "ReadinessGatesNotReady");
    for (status, endpoints) in [("True", 1), ("False", 0)] {
        let path = pod_path(&format!("{}/status", gated()["metadata"]["name"].as_str().unwrap()));
        c.patch(
            &path,
            STRATEGIC,
            json!({"status": {"conditions": [{"type": "example.com/registered", "status": status}]}}),
        );
        until("the endpoint follows the gate", || c.endpoints("gated").len() == endpoints);
    }

    c.fault("sim-0", Fault::Stall);
    until("the lost node leaves the Service", || c.endpoints("web") == ["sim-1", "sim-2"]);
    c.fault("sim-0", Fault::SlowReturn(Duration::from_secs(3600)));
    until("its pod is back before it is", || c.endpoints("web").len() == 3);
    assert_eq!(c.ready("sim-0"), "Unknown");
    c.fault("sim-0", Fault::SlowReturn(Duration::from_secs(1)));
    c.await_taints("sim-0", &[]);
}

#[test]
fn a_reboot_changes_the_boot_id_and_a_condition_comes_and_goes() {
    let c = Cluster::with(kubelets(1).pods(1));
    let boot = || c.node("sim-0")["status"]["nodeInfo"]["bootID"].clone();
    let pod = || c.get(&pod_path("sim-0-pod-0"))["status"].clone();
    let (first, address) = (boot(), pod()["podIP"].clone());
    c.fault("sim-0", Fault::Reboot(Duration::ZERO));
    let second = boot();
    c.fault("sim-0", Fault::Reboot(Duration::from_secs(3600)));
    assert!(first != second && second == boot(), "it is off, so it has yet to post");
    c.fault("sim-0", Fault::Reboot(Duration::from_secs(1)));
    until("it is back", || {
        boot() != second && pod()["containerStatuses"][0]["restartCount"] == 2 && c.pod_ready("sim-0-pod-0")
    });
    assert_eq!(pod()["podIP"], address);

    let statuses =
        || ["DiskPressure", "KernelDeadlock", "Ready"].map(|kind| condition(&c.node("sim-0"), kind)["status"].clone());
    c.fault("sim-0", Fault::condition("KernelDeadlock").unwrap());
    assert_eq!(statuses(), ["False", "True", "True"]);
    c.fault("sim-0", Fault::condition("DiskPressure").unwrap());
    assert_eq!(statuses(), ["True", "False", "True"]);
    c.fault("sim-0", Fault::Resume);
    assert_eq!(statuses(), ["False", "False", "True"]);
}

#[test]
fn a_pod_that_stays_pending_is_told_why_and_real_nodes_rule_out_running_all_pods() {
    let c = Cluster::of(1);
    let _others = c.workload_controllers();
    c.add_workload("statefulsets", "plain", 1, json!({}));
    c.add_workload("statefulsets", "invited", 1, json!({"tolerations": tolerations(60)}));
    c.add_workload("statefulsets", "bound", 1, json!({"nodeName": "sim-0"}));
    c.await_event("plain-0", "NotSimulated", "does not tolerate nodepulse.io/sim by name");
    c.await_event("bound-0", "NotSimulated", "or use --run-all-pods");
    c.await_event("invited-0", "NotSimulated", "offer no pod slots");

    c.create("/api/v1/nodes", json!({"metadata": {"name": "real"}}));
    let refused = c.runtime.block_on(Sim::start(c.client.clone(), kubelets(1).name("all").run_all_pods(true)));
    has(&refused.unwrap_err().to_string(), "without real nodes, but there is real");
}

#[test]
fn the_example_suite_in_python_passes() {
    let plane = ControlPlane::start(&[]);
    let _controllers =
        (plane.workload_controllers(), plane.stock(&["--node-monitor-grace-period=8s", "--node-monitor-period=1s"]));
    let programs = [program("kubectl"), env!("CARGO_BIN_EXE_nodepulse").into()];
    let inherited = std::env::var_os("PATH").unwrap();
    let path =
        programs.iter().map(|program| program.parent().unwrap().to_owned()).chain(std::env::split_paths(&inherited));
    let mut suite = Command::new("python3");
    suite.arg(repository().join("docs/examples/test_lost_node.py")).env("PATH", std::env::join_paths(path).unwrap());
    let result = output(suite.env("KUBECONFIG", plane.kubeconfig()).env("KUBECACHEDIR", plane.file("cache")));
    assert!(result.code == 0 && result.err.contains("Ran 1 test"), "{result:?}");
}
