//! A control plane with simulated kubelets, and the ways to run nodepulse against it.

use std::io::{Read, Write};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use chrono::{DateTime, Utc};
use nodepulse::sim::{Fault, Options, Sim};
use serde_json::{Value, json};

pub use crate::support::control_plane::*;
pub use crate::support::process::*;

pub const GRACE: f64 = 5.0;
const PERIOD: f64 = 0.5;
pub const TIMINGS: [&str; 3] =
    ["--node-monitor-grace-period=5s", "--node-monitor-period=500ms", "--node-eviction-rate=100"];
pub const QUICK_ELECTION: [&str; 4] = [
    "--leader-elect",
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];
pub const UNREACHABLE_BOTH: [&str; 2] = ["unreachable:NoExecute", "unreachable:NoSchedule"];
pub const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
pub const LOCK: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/nodepulse";

/// It can reach no cluster but the one that it is given.
pub fn binary() -> Command {
    isolated(Path::new(env!("CARGO_BIN_EXE_nodepulse")))
}

pub fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", "/nonexistent");
    command
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn output(command: &mut Command) -> Output {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Output { code: output.status.code().unwrap_or(-1), out, err }
}

#[track_caller]
pub fn has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a time")).parse().unwrap()
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}

/// The status is 0 if nothing listens.
pub fn http(port: u16, request: &str) -> (u16, String) {
    let mut reply = String::new();
    let exchange = std::net::TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| {
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream
            .write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes())
            .and_then(|()| stream.read_to_string(&mut reply))
    });
    let parsed =
        exchange.ok().and_then(|_| Some((reply.get(9..12)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned())));
    parsed.unwrap_or_default()
}

pub struct Controller {
    pub process: Process,
    pub port: u16,
}

impl Controller {
    pub fn get(&self, path: &str) -> (u16, String) {
        http(self.port, &format!("GET {path}"))
    }

    /// The value of the series that is written exactly so.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn leads(&self) -> bool {
        self.metric("nodepulse_leader") == Some(1.0)
    }

    /// Returns once it has been at work for that long by its own probes, one a monitor period. A test that asserts
    /// absence calls this, as a starved controller would pass any sleep.
    #[track_caller]
    pub fn await_work(&self, seconds: f64) {
        let probes = || self.metric("nodepulse_actions_total{action=\"probe\",result=\"done\"}").unwrap_or(0.0);
        let enough = probes() + (seconds / PERIOD).ceil() + 1.0;
        until("it has had its chance", || probes() >= enough);
    }

    /// The same for etcd care, which reads the members twice a second.
    #[track_caller]
    pub fn await_refreshes(&self, refreshes: u32) {
        let mut last = 0.0;
        for _ in 0..=refreshes {
            until("it reads the members", || {
                let age = self.metric("nodepulse_etcd_snapshot_age_seconds").unwrap_or(0.0);
                age < std::mem::replace(&mut last, age)
            });
        }
    }

    #[track_caller]
    pub fn ready(self) -> Self {
        until("the controller is ready", || self.get("/readyz").0 == 200);
        self
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Controller {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub struct Cluster {
    pub sim: Sim,
    pub plane: ControlPlane,
}

impl Deref for Cluster {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.plane
    }
}

pub fn kubelets(nodes: u32) -> Options {
    Options::default().nodes(nodes).renew_interval(Duration::from_millis(500))
}

impl Cluster {
    /// Nodes `sim-0` and so on, in one zone and without pods.
    pub fn of(nodes: u32) -> Self {
        Self::with(kubelets(nodes))
    }

    pub fn with(options: Options) -> Self {
        let plane = ControlPlane::start(&[]);
        Self { sim: plane.runtime.block_on(Sim::start(plane.client.clone(), options)).unwrap(), plane }
    }

    /// Ready, and without leader election unless the flags say otherwise.
    pub fn controller(&self, flags: &[&str]) -> Controller {
        self.launch(&self.kubeconfig(), flags).ready()
    }

    pub fn launch(&self, kubeconfig: &Path, flags: &[&str]) -> Controller {
        self.launch_as(&mut binary(), kubeconfig, flags)
    }

    /// `command` is the binary, or something that runs it.
    pub fn launch_as(&self, command: &mut Command, kubeconfig: &Path, flags: &[&str]) -> Controller {
        let port = free_port();
        command.args(["run", "--leader-elect=false", &format!("--listen=127.0.0.1:{port}")]).args(TIMINGS).args(flags);
        Controller {
            process: Process::start(
                command.arg("--kubeconfig").arg(kubeconfig),
                self.file(&format!("nodepulse-{port}.log")),
            ),
            port,
        }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = binary();
        // Nothing listens there, and loopback must not be sent through it.
        command.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port()));
        command.env("KUBECONFIG", self.kubeconfig()).args(arguments);
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Output {
        output(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn cli_json(&self, arguments: &[&str]) -> Value {
        let output = output(self.command(arguments).args(["-o", "json"]));
        serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{output:?}"))
    }

    /// The real server with its CA, unless `cluster` says otherwise.
    pub fn write_kubeconfig(&self, cluster: Value, user: Value) -> PathBuf {
        let mut merged = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.file("certs/apiserver.crt")});
        merged.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": merged}],
            "users": [{"name": "test", "user": user}],
        });
        let path = self.file(&format!("kubeconfig-{}", free_port()));
        std::fs::write(&path, config.to_string()).unwrap();
        path
    }

    pub fn token_of(&self, service_account: &str) -> String {
        self.kubectl(&["create", "token", service_account, "-n", "kube-system"]).trim().to_owned()
    }

    pub fn fault(&self, node: &str, fault: Fault) {
        self.runtime.block_on(self.sim.fault(node, fault)).unwrap();
    }

    pub fn fault_all(&self, indices: impl IntoIterator<Item = u32>, fault: Fault) {
        let names: Vec<String> = indices.into_iter().map(|index| format!("sim-{index}")).collect();
        self.runtime
            .block_on(futures::future::try_join_all(names.iter().map(|name| self.sim.fault(name, fault))))
            .unwrap();
    }

    /// A pod that tolerates every NoExecute taint for that long. Its node's kubelet must be healthy, to run it.
    pub fn add_pod(&self, name: &str, node: &str, seconds: i64) {
        self.add_pod_with(name, node, tolerations(seconds));
    }

    pub fn add_pod_with(&self, name: &str, node: &str, tolerations: Value) {
        let spec =
            json!({"nodeName": node, "tolerations": tolerations, "containers": [{"name": "app", "image": "app"}]});
        self.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": name}, "spec": spec}));
        until("the pod runs", || self.pod_ready(name));
    }

    pub fn taint(&self, node: &str, key: &str) {
        let add = json!([{"op": "add", "path": "/spec/taints/-", "value": {"key": key, "effect": "NoExecute"}}]);
        self.patch(&node_path(node), "application/json-patch+json", add);
    }

    pub fn set_config_map(&self, name: &str, key: &str, value: &str) {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {key: value}});
        self.patch(&format!("{CONFIG_MAPS}/{name}?fieldManager=test&force=true"), "application/apply-patch+yaml", map);
    }

    pub fn node(&self, name: &str) -> Value {
        self.get(&node_path(name))
    }

    pub fn ready(&self, node: &str) -> String {
        condition(&self.node(node), "Ready")["status"].as_str().unwrap_or_default().to_owned()
    }

    /// Sorted, without the simulator's own and without the prefix `node.kubernetes.io/`.
    pub fn taints(&self, node: &str) -> Vec<String> {
        let node = self.node(node);
        let others = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != "nodepulse.io/sim");
        let mut taints: Vec<String> = others
            .map(|taint| {
                format!("{}:{}", taint["key"], taint["effect"]).replace('"', "").replace("node.kubernetes.io/", "")
            })
            .collect();
        taints.sort();
        taints
    }

    #[track_caller]
    pub fn await_taints(&self, node: &str, taints: &[&str]) {
        until(&format!("{node} has the taints {taints:?}"), || self.taints(node) == taints);
    }

    /// Runs the command until its output has these words, and returns that output.
    #[track_caller]
    pub fn await_output(&self, arguments: &[&str], words: &str) -> String {
        let mut last = None;
        let has_them = || last.insert(self.cli(arguments)).out.contains(words);
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| until("it says so", has_them)));
        assert!(waited.is_ok(), "{words:?} is not in {last:#?}");
        last.unwrap().out
    }

    #[track_caller]
    pub fn await_status(&self, words: &str) -> String {
        self.await_output(&["status"], words)
    }

    /// A user with only these rules in one namespace, or with an empty one in the whole cluster.
    pub fn user_with(&self, name: &str, namespace: &str, rules: Value) -> PathBuf {
        let (kind, place) = if namespace.is_empty() {
            ("ClusterRole", String::new())
        } else {
            ("Role", format!("/namespaces/{namespace}"))
        };
        let collection = format!("/apis/rbac.authorization.k8s.io/v1{place}/{}", kind.to_lowercase());
        self.create(&format!("{collection}s"), json!({"metadata": {"name": name}, "rules": rules}));
        self.kubectl(&["create", "serviceaccount", name, "-n", "kube-system"]);
        let subject = json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"});
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name});
        self.create(
            &format!("{collection}bindings"),
            json!({"metadata": {"name": name}, "subjects": [subject], "roleRef": role}),
        );
        self.write_kubeconfig(json!({}), json!({"token": self.token_of(name)}))
    }

    pub fn pod_ready(&self, name: &str) -> bool {
        condition(&self.get(&pod_path(name)), "Ready")["status"] == "True"
    }

    pub fn evicted(&self, name: &str) -> bool {
        self.find(&pod_path(name)).is_none_or(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    }

    #[track_caller]
    pub fn await_event(&self, object: &str, reason: &str, words: &str) -> Value {
        let mut found = None;
        until(&format!("{object} has the event {reason}: {words}"), || {
            let events =
                self.get(&format!("/api/v1/events?fieldSelector=involvedObject.name={object},reason={reason}"));
            found = items(&events["items"])
                .iter()
                .find(|event| event["message"].as_str().unwrap().contains(words))
                .cloned();
            found.is_some()
        });
        found.unwrap()
    }
}

pub fn tolerations(seconds: i64) -> Value {
    json!([{"key": "nodepulse.io/sim", "operator": "Exists", "effect": "NoSchedule"}, {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}])
}

/// The nodes that the controller says it turned Unknown. A live kubelet undoes a wrong verdict too quickly to poll for it.
pub fn condemned(controller: &Controller) -> Vec<String> {
    let log = controller.log();
    let mut names: Vec<String> = log
        .lines()
        .filter_map(|line| Some(line.split_once("INFO mark-unknown node/")?.1.split_once(':')?.0.to_owned()))
        .collect();
    names.sort();
    names
}
