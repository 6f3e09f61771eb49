//! The cluster under test, and watches that time what happens in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use chrono::{DateTime, TimeDelta, Utc};
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};

use crate::support::control_plane::{ControlPlane, LEASES, MERGE, condition, items};
use crate::support::process::{Process, free_port, sleep, within};
use crate::{Options, progress};

/// When each object was seen to enter a state that it is still in.
pub type Since = BTreeMap<String, DateTime<Utc>>;

#[derive(Default)]
pub struct Observed {
    pub now: Since,
    /// The same, but recoveries do not take an object out.
    pub ever: Since,
    /// When each node last posted its status.
    posted: Since,
    /// The watch has failed or fallen behind, so figures would be too low.
    pub lost_track: bool,
}

pub struct Arena {
    /// Two zones that stay.
    pub kept: Process,
    /// One zone, whose machines die together.
    _lost: Process,
    pub unknown: Arc<Mutex<Observed>>,
    pub marked: Arc<Mutex<Observed>>,
    /// Where the simulated kubelets listen.
    pub kubelet_port: u16,
    pub plane: ControlPlane,
}

fn sim(plane: &ControlPlane, options: &Options, name: &str, flags: &[String]) -> Process {
    let (nodes, zones) = if name == "lost" { (options.nodes / 3, 1) } else { (options.nodes - options.nodes / 3, 2) };
    let mut command = Command::new(&options.binary);
    command
        .args([
            "sim",
            "--full-size",
            &format!("--name={name}"),
            &format!("--nodes={nodes}"),
            &format!("--zones={zones}"),
        ])
        .args(flags);
    let mut sim = Process::start(
        command.arg("--kubeconfig").arg(plane.kubeconfig()),
        plane.file(&format!("{name}-{}.log", flags.len())),
    );
    within(7200.0, "the simulator is ready", || {
        sleep(1.0);
        assert!(sim.is_running(), "the simulator failed");
        sim.log().contains("\"event\":\"ready\"")
    });
    sim
}

impl Observed {
    fn see(&mut self, name: &str, ready: &Value, status: &str) {
        // The stored time has whole seconds.
        if let Some(second) = ready["lastHeartbeatTime"].as_str().and_then(|it| it.parse::<DateTime<Utc>>().ok())
            && self.posted.get(name).is_none_or(|known| *known < second)
        {
            self.posted.insert(name.to_owned(), Utc::now().min(second + TimeDelta::milliseconds(999)));
        }
        if ready["status"] == status {
            self.now.entry(name.to_owned()).or_insert_with(Utc::now);
            self.ever.entry(name.to_owned()).or_insert_with(Utc::now);
        } else {
            self.now.remove(name);
        }
    }
}

fn observe(plane: &ControlPlane, path: &'static str, ready_status: &'static str) -> Arc<Mutex<Observed>> {
    let version = plane.get(&format!("{path}?limit=1"))["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    let (client, observed) = (plane.client.clone(), Arc::<Mutex<Observed>>::default());
    let shared = observed.clone();
    plane.runtime.spawn(async move {
        let mut version = version;
        'watching: while let Ok(stream) = client
            .request_stream(
                http::Request::get(format!("{path}?watch=true&resourceVersion={version}")).body(Vec::new()).unwrap(),
            )
            .await
        {
            let mut lines = std::pin::pin!(stream.lines());
            while let Some(Ok(line)) = lines.next().await {
                let object = serde_json::from_str::<Value>(&line).unwrap_or_default()["object"].take();
                let (Some(name), Some(seen)) =
                    (object["metadata"]["name"].as_str(), object["metadata"]["resourceVersion"].as_str())
                else {
                    break 'watching;
                };
                seen.clone_into(&mut version);
                shared.lock().unwrap().see(name, &condition(&object, "Ready"), ready_status);
            }
        }
        shared.lock().unwrap().lost_track = true;
    });
    observed
}

impl Arena {
    pub fn populate(options: &Options) -> Self {
        // No pod is evicted during a contest, and the first contender has no taints to lift that the others lack.
        let plane = ControlPlane::start(&[
            "--default-unreachable-toleration-seconds=86400",
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        progress(&format!("creating {} pods", options.nodes * options.pods));
        // Renewals would take half the server from this. So idle kubelets make the pods, and new ones adopt them.
        for name in ["lost", "kept"] {
            sim(&plane, options, name, &[format!("--pods={}", options.pods), "--renew-interval=24h".into()]).kill();
        }
        while !items(&plane.get("/api/v1/nodes?limit=1")["items"]).is_empty() {
            plane.call("DELETE", "/api/v1/nodes?limit=500", "", &Value::Null);
        }
        add_endpoints(&plane);
        progress(&format!("starting {} kubelets", options.nodes));
        let kubelet_port = free_port();
        let [lost, kept] = [("lost", 77), ("kept", 78)].map(|(name, net)| {
            let flags = [
                format!("--renew-interval={}", options.renew_interval),
                format!("--kubelet-address=127.{net}.0.1:{kubelet_port}"),
                "--pods=0".into(),
            ];
            sim(&plane, options, name, &flags)
        });
        grant_rights(&plane);
        sleep(f64::from(options.nodes * options.pods) / 4000.0);
        Self {
            kept,
            _lost: lost,
            kubelet_port,
            unknown: observe(&plane, "/api/v1/nodes", "Unknown"),
            marked: observe(&plane, "/api/v1/pods", "False"),
            plane,
        }
    }

    /// Sends these merge patches, many at a time.
    pub fn patch_all(&self, patches: impl Iterator<Item = (String, Value)>) {
        let send = |(path, patch): (String, Value)| {
            let request = http::Request::patch(path).header("content-type", MERGE).body(patch.to_string().into_bytes());
            self.plane.client.request_text(request.unwrap())
        };
        let sent = futures::stream::iter(patches).map(send).buffer_unordered(16);
        self.plane.runtime.block_on(sent.for_each(async |reply| drop(reply.unwrap())));
    }

    pub fn kill(&self, nodes: &[String]) {
        let dead = json!({"metadata": {"annotations": {"nodepulse.io/fault": "dead-machine"}}});
        self.patch_all(nodes.iter().map(|node| (format!("/api/v1/nodes/{node}"), dead.clone())));
    }

    /// Undoes a contest, with no controller running.
    pub fn recover(&mut self, options: &Options) {
        let mut condemned: BTreeSet<String> = self.unknown.lock().unwrap().ever.keys().cloned().collect();
        if !condemned.is_empty() {
            condemned.extend(lost_zone(options));
        }
        for node in &condemned {
            let run = node.split('-').next().unwrap();
            let own_taint = json!({"key": "nodepulse.io/sim", "value": run, "effect": "NoSchedule"});
            let patch =
                json!({"metadata": {"annotations": {"nodepulse.io/fault": null}}, "spec": {"taints": [own_taint]}});
            self.plane.patch(&format!("/api/v1/nodes/{node}"), MERGE, patch);
        }
        within(1800.0, "all nodes and pods are Ready", || {
            [&self.unknown, &self.marked].iter().all(|seen| seen.lock().unwrap().now.is_empty())
        });
        [&self.unknown, &self.marked].iter().for_each(|seen| seen.lock().unwrap().ever.clear());
        for lock in ["nodepulse", "kube-controller-manager"] {
            self.plane.call(
                "DELETE",
                &format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{lock}"),
                "",
                &Value::Null,
            );
        }
    }

    pub fn kubeconfig_of(&self, service_account: &str) -> PathBuf {
        let token = self.plane.kubectl(&["create", "token", service_account, "-n", "kube-system", "--duration=24h"]);
        let admin = std::fs::read_to_string(self.plane.kubeconfig()).unwrap();
        let (cluster, _) = admin.split_once("users:").unwrap();
        let path = self.plane.file(&format!("{service_account}.kubeconfig"));
        std::fs::write(&path, format!("{cluster}users: [{{name: admin, user: {{token: {}}}}}]\n", token.trim()))
            .unwrap();
        path
    }

    /// A post of its status is a heartbeat too, for every contender. A few nodes of a zone make one just before they die.
    pub fn last_heartbeats(&self) -> Since {
        let leases = self.plane.get(LEASES);
        let renewal = |lease: &Value| {
            Some((lease["metadata"]["name"].as_str()?.to_owned(), lease["spec"]["renewTime"].as_str()?.parse().ok()?))
        };
        let posted = &self.unknown.lock().unwrap().posted;
        let latest = |(node, renewed): (String, DateTime<Utc>)| {
            let at = posted.get(&node).map_or(renewed, |posted| renewed.max(*posted));
            (node, at)
        };
        items(&leases["items"]).iter().filter_map(renewal).map(latest).collect()
    }

    /// By the server's own count, which it keeps for each FlowSchema.
    pub fn requests_of(&self, service_account: &str) -> f64 {
        let (metrics, start) = (
            self.plane.get("/metrics"),
            format!("apiserver_flowcontrol_dispatched_requests_total{{flow_schema=\"{service_account}"),
        );
        metrics
            .as_str()
            .unwrap()
            .lines()
            .filter(|line| line.starts_with(&start))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    pub fn assert_watching(&self) {
        let lost_track = [&self.unknown, &self.marked].iter().any(|seen| seen.lock().unwrap().lost_track);
        assert!(!lost_track, "the benchmark's own watch has failed or fallen behind");
    }

    pub fn late_renewals(&self) -> usize {
        self.kept.log().matches("\"event\":\"late\"").count()
    }
}

pub fn lost_zone(options: &Options) -> Vec<String> {
    (0..options.nodes / 3).map(|index| format!("lost-{index}")).collect()
}

/// Every third pod of each node is behind a Service.
pub fn is_endpoint(pod: &str) -> bool {
    pod.rsplit('-').next().and_then(|index| index.parse::<u32>().ok()).is_some_and(|index| index % 3 == 0)
}

/// Their names and UIDs. They are read in pages, as 150,000 whole pods do not fit in memory.
fn endpoint_pods(plane: &ControlPlane) -> Vec<(String, String)> {
    let text = |object: &Value, field: &str| object["metadata"][field].as_str().unwrap_or_default().to_owned();
    let (mut pods, mut token) = (Vec::new(), String::new());
    loop {
        let page = plane.get(&format!("/api/v1/pods?limit=1000&continue={token}"));
        let listed = items(&page["items"]).iter().map(|pod| (text(pod, "name"), text(pod, "uid")));
        pods.extend(listed.filter(|(name, _)| is_endpoint(name)));
        token = text(&page, "continue");
        if token.is_empty() {
            return pods;
        }
    }
}

/// No controller makes EndpointSlices here, as it would take the server's time from the contenders.
fn add_endpoints(plane: &ControlPlane) {
    let pods = endpoint_pods(plane);
    let services = pods.len().div_ceil(100);
    for number in 0..services {
        // Each Service spans the zones.
        let endpoints = pods.iter().skip(number).step_by(services).enumerate().map(|(index, (name, uid))| {
            let target = json!({"kind": "Pod", "namespace": "default", "name": name, "uid": uid});
            json!({"addresses": [format!("10.0.0.{}", index + 1)], "conditions": {"ready": true}, "targetRef": target, "nodeName": name.split("-pod-").next()})
        });
        let name = format!("web-{number}");
        plane.create(
            "/api/v1/namespaces/default/services",
            json!({"metadata": {"name": name}, "spec": {"clusterIP": "None"}}),
        );
        let slice = json!({"metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}}, "addressType": "IPv4", "endpoints": endpoints.collect::<Value>()});
        plane.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice);
    }
}

/// nodepulse gets what `deploy` gives it, and stock the priority level that kube-controller-manager has.
fn grant_rights(plane: &ControlPlane) {
    plane.kubectl(&["apply", "-k", "deploy"]);
    plane.kubectl(&["create", "serviceaccount", "stock", "-n", "kube-system"]);
    plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "stock",
        "--clusterrole=cluster-admin",
        "--serviceaccount=kube-system:stock",
    ]);
    // The lock has a schema of its own only so that its requests are counted.
    let lock = json!({"apiGroups": ["*"], "resources": ["leases"], "verbs": ["*"], "namespaces": ["kube-system"]});
    let all =
        json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "clusterScope": true, "namespaces": ["*"]});
    let stock = json!({"kind": "ServiceAccount", "serviceAccount": {"name": "stock", "namespace": "kube-system"}});
    for (name, precedence, level, rule) in
        [("stock-lock", 90, "leader-election", lock), ("stock", 800, "workload-high", all)]
    {
        let spec = json!({
            "matchingPrecedence": precedence,
            "priorityLevelConfiguration": {"name": level},
            "rules": [{"subjects": [stock], "resourceRules": [rule]}],
        });
        plane.create(
            "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
            json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
}
