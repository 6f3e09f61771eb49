//! A cluster from `hack/cluster`, with the release's image on every node.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use chrono::{DateTime, Utc};

use crate::process::{repository, sleep, tool, within};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Values for every install, in the shared directory.
pub const VALUES: &str = "values.json";
/// A kubelet's 10 s, and half of its jitter.
pub const RENEWAL: f64 = 10.2;
const STOCK_OFF: &str = "tokencleaner,-node-lifecycle-controller,-taint-eviction-controller";

pub struct Site {
    began: Instant,
    control_planes: u8,
    /// Where commands in the cluster find the files that were shared with it.
    pub shared: PathBuf,
}

pub fn given(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set; run hack/test-cluster")).into()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

pub fn attempt(arguments: &[&str]) -> Result<String, String> {
    let output = Command::new(repository().join("hack/cluster")).args(arguments).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(format!("hack/cluster {arguments:?}: {out}{err}")) }
}

#[track_caller]
pub fn cluster(arguments: &[&str]) -> String {
    attempt(arguments).unwrap_or_else(|error| panic!("{error}"))
}

/// The limit only ends a story that has failed.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    within(300.0, what, || {
        holds() || {
            sleep(0.5);
            false
        }
    });
}

impl Site {
    pub fn up(control_planes: u8, workers: u8) -> Self {
        let mut site = Self { began: Instant::now(), control_planes, shared: PathBuf::new() };
        cluster(&["down"]);
        cluster(&["up", &control_planes.to_string(), &workers.to_string()]);
        let dist = given("DIST");
        site.load("image.tar");
        for file in [dist.join("nodepulse"), dist.join(format!("nodepulse-{VERSION}.tgz")), tool("helm")] {
            site.shared = site.share(&file);
        }
        std::fs::write(site.shared.join(VALUES), "{}").unwrap();
        site
    }

    /// Imports the release's image whose file name ends so.
    pub fn load(&self, ending: &str) {
        cluster(&["load", given("DIST").join(format!("nodepulse-{VERSION}-linux-amd64.{ending}")).to_str().unwrap()]);
    }

    pub fn share(&self, file: &Path) -> PathBuf {
        cluster(&["share", file.to_str().unwrap()]).trim().into()
    }

    pub fn step(&self, words: &str) {
        println!("[{:4}s] {words}", self.began.elapsed().as_secs());
    }

    /// It is tried again for a while, as the API server stalls whenever etcd loses its leader.
    #[track_caller]
    pub fn kubectl(&self, command: &str) -> String {
        let arguments: Vec<&str> = ["kubectl", "--request-timeout=20s"].into_iter().chain(command.split(' ')).collect();
        let mut tries = (0..5).filter_map(|_| attempt(&arguments).map_err(|_| sleep(2.0)).ok());
        match tries.next() {
            Some(output) => output,
            None => cluster(&arguments),
        }
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    pub fn apply(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        std::fs::write(self.shared.join("objects.json"), list.to_string()).unwrap();
        self.kubectl("apply -f objects.json");
    }

    /// Installs or upgrades the packaged chart.
    #[track_caller]
    pub fn install(&self, values: &str) {
        let chart = format!("nodepulse-{VERSION}.tgz");
        self.helm(&format!("upgrade --install nodepulse {chart} -f {VALUES} --set {values}"));
    }

    #[track_caller]
    pub fn helm(&self, command: &str) {
        cluster(&["run", "./helm", "-n", "kube-system"].into_iter().chain(command.split(' ')).collect::<Vec<_>>());
    }

    pub fn uninstall(&self) {
        self.helm("uninstall nodepulse --wait");
        until("its pods are gone", || self.replicas().is_empty());
    }

    /// Its output, whatever its exit code.
    pub fn nodepulse(&self, command: &str) -> String {
        let arguments: Vec<&str> = ["run", "./nodepulse"].into_iter().chain(command.split(' ')).collect();
        attempt(&arguments).unwrap_or_else(|output| output)
    }

    pub fn await_status(&self, words: &str) {
        until(&format!("status says {words:?}"), || self.nodepulse("status").contains(words));
    }

    /// As the manual has it for kubeadm.
    pub fn turn_stock(&self, on: bool) {
        let edit = if on { format!("s/{STOCK_OFF}/tokencleaner/") } else { format!("s/tokencleaner/{STOCK_OFF}/") };
        for number in 1..=self.control_planes {
            let manifest = "/etc/kubernetes/manifests/kube-controller-manager.yaml";
            cluster(&[
                "on",
                &format!("cp{number}"),
                "sh",
                "-c",
                &format!("sed '{edit}' {manifest} >/etc/edited; mv /etc/edited {manifest}"),
            ]);
        }
        until("every kube-controller-manager has its new flags", || {
            let pods = self.get("pods -n kube-system -l component=kube-controller-manager");
            let is_new = |pod: &&Value| {
                pod["spec"].to_string().contains(STOCK_OFF) != on && condition(pod, "Ready")["status"] == "True"
            };
            items(&pods["items"]).iter().filter(is_new).count() == usize::from(self.control_planes)
        });
    }

    pub fn replicas(&self) -> Vec<Value> {
        items(&self.get("pods -n kube-system -l app.kubernetes.io/name=nodepulse")["items"]).to_vec()
    }

    /// The node of the replica that holds the lock.
    pub fn leader(&self) -> String {
        let lock = self.get("lease nodepulse -n kube-system");
        lock["spec"]["holderIdentity"].as_str().unwrap_or_default().split('_').next().unwrap().to_owned()
    }

    pub fn ready(&self, node: &str) -> Value {
        condition(&self.get(&format!("node {node}")), "Ready").clone()
    }

    /// Those under `node.kubernetes.io/`, without that prefix.
    pub fn taints(&self, node: &str) -> Vec<String> {
        let node = self.get(&format!("node {node}"));
        let own = items(&node["spec"]["taints"]).iter().filter_map(|taint| {
            Some(format!(
                "{}:{}",
                taint["key"].as_str()?.strip_prefix("node.kubernetes.io/")?,
                taint["effect"].as_str()?
            ))
        });
        own.collect()
    }

    pub fn await_back_in_service(&self, node: &str) {
        until(&format!("{node} is back"), || self.ready(node)["status"] == "True" && self.taints(node).is_empty());
    }

    /// A workload of one pod that prefers this node, behind a Service.
    pub fn add_workload(&self, kind: &str, name: &str, node: &str, toleration_seconds: u32) {
        let toleration = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "operator": "Exists", "tolerationSeconds": toleration_seconds});
        self.add_workload_with(kind, name, node, json!({"tolerations": [toleration]}));
    }

    /// `pod` has the other fields of the pod's spec.
    pub fn add_workload_with(&self, kind: &str, name: &str, node: &str, mut pod: Value) {
        let on_node =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        pod["affinity"] = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node}]}});
        self.add_with_service(kind, name, 1, pod);
        until(&format!("{name} serves on {node}"), || self.endpoints(name) == [node]);
    }

    /// A Deployment with one pod on each of the three workers, behind a Service.
    pub fn add_spread(&self, name: &str) {
        let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": name}}});
        self.add_with_service("Deployment", name, 3, json!({"topologySpreadConstraints": [spread]}));
        until(&format!("{name} serves"), || self.endpoints(name) == ["w1", "w2", "w3"]);
    }

    fn add_with_service(&self, kind: &str, name: &str, replicas: u32, mut pod: Value) {
        pod["terminationGracePeriodSeconds"] = json!(1);
        pod["containers"] = json!([{"name": "app", "image": "local/busybox:1", "command": ["httpd", "-f"]}]);
        let (metadata, labels) = (json!({"name": name}), json!({"app": name}));
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
        self.apply(&[
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80}]}}),
        ]);
    }

    pub fn await_coverage(&self) {
        self.await_status("The witness covers 4 of 4 nodes.");
    }

    /// Returns this long after a renewal of the node.
    pub fn await_phase(&self, node: &str, seconds: f64) {
        let lease = self.get(&format!("lease {node} -n kube-node-lease"));
        let renewed: DateTime<Utc> = lease["spec"]["renewTime"].as_str().unwrap().parse().unwrap();
        sleep((seconds - (Utc::now() - renewed).as_seconds_f64()).rem_euclid(RENEWAL));
    }

    /// The node of each ready endpoint.
    pub fn endpoints(&self, service: &str) -> Vec<String> {
        let slices = self.get(&format!("endpointslices -l kubernetes.io/service-name={service}"));
        let all = items(&slices["items"]).iter().flat_map(|slice| items(&slice["endpoints"]));
        let ready = all.filter(|it| it["conditions"]["ready"] == true);
        let mut nodes: Vec<String> = ready.map(|it| it["nodeName"].as_str().unwrap().into()).collect();
        nodes.sort();
        nodes
    }

    pub fn await_failover(&self, service: &str, from: &str) {
        until(&format!("{service} serves elsewhere"), || matches!(&*self.endpoints(service), [node] if node != from));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = [
                "kubectl",
                "logs",
                "-n",
                "kube-system",
                "-l",
                "app.kubernetes.io/name in (nodepulse, nodepulse-assist, nodepulse-etcd)",
                "--tail=30",
                "--prefix",
            ];
            for arguments in
                [&["kubectl", "get", "nodes,pods", "-A", "-o", "wide"][..], &logs, &["run", "./nodepulse", "status"]]
            {
                eprintln!("{}", attempt(arguments).unwrap_or_else(|error| error));
            }
        }
        if std::env::var_os("KEEP_CLUSTER").is_none() {
            cluster(&["down"]);
        }
    }
}
