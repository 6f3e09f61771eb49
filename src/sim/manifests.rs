//! The objects and status patches that simulated kubelets write.

use serde_json::{Value, json};

use crate::base::time::{Wall, rfc3339};
use crate::model::{ConditionStatus, Node, Pod, Uid};

use super::seen::Container;
use super::{LABEL, Options};

/// Made-up text of the length of a SHA-256, the same for the same seed.
fn digest(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    format!("{:032x}{:032x}", rng.u128(..), rng.u128(..))
}

pub fn node(options: &Options, index: u32, now: Wall) -> Value {
    let name = options.node_name(index);
    let mut labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "topology.kubernetes.io/zone": options.zone_name(index),
        LABEL: options.name,
    });
    for (key, value) in &options.labels {
        labels[key] = value.as_str().into();
    }
    // A taint alone would let in pods that tolerate everything.
    let slots = if options.schedulable { options.pods + 110 } else { 0 };
    let capacity = json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": slots.to_string()});
    let id = |part: u64| digest(u64::from(index) << 8 | part)[..32].to_owned();
    let images = (0..if options.full_size { 30 } else { 0 }).map(|image: u64| {
        let repository = format!("images.example/shop/service-{image}");
        json!({"names": [format!("{repository}@sha256:{}", digest(image)), format!("{repository}:v1.{image}")], "sizeBytes": 90_000_000 + image})
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": [{"key": LABEL, "value": options.name, "effect": "NoSchedule"}]},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": node_conditions(None, true, now),
            "addresses": [{"type": "Hostname", "address": name}],
            "nodeInfo": {
                "machineID": id(0), "systemUUID": id(1), "bootID": id(2), "operatingSystem": "linux", "architecture": "amd64",
                "kubeletVersion": "v1.34.0-sim", "containerRuntimeVersion": "sim://1", "osImage": "nodepulse sim",
            },
            "images": images.collect::<Vec<_>>(),
        },
    })
}

/// A node condition as the kubelet would post it.
struct PostedCondition {
    kind: &'static str,
    /// Its status on the Node now.
    seen: Option<ConditionStatus>,
    status: ConditionStatus,
    reason: &'static str,
    message: &'static str,
}

fn computed_status(node: Option<&Node>, ready: bool) -> [PostedCondition; 4] {
    let no_pressure = |kind, condition: fn(&Node) -> Option<ConditionStatus>, reason, message| PostedCondition {
        kind,
        seen: node.and_then(condition),
        status: ConditionStatus::False,
        reason,
        message,
    };
    let (status, reason, message) = match ready {
        true => (ConditionStatus::True, "KubeletReady", "kubelet is posting ready status"),
        false => (ConditionStatus::False, "KubeletNotReady", "the simulated fault not-ready is set"),
    };
    [
        no_pressure(
            "MemoryPressure",
            |node| node.memory_pressure,
            "KubeletHasSufficientMemory",
            "memory is sufficient",
        ),
        no_pressure("DiskPressure", |node| node.disk_pressure, "KubeletHasNoDiskPressure", "disk space is sufficient"),
        no_pressure("PIDPressure", |node| node.pid_pressure, "KubeletHasSufficientPID", "process IDs are sufficient"),
        PostedCondition { kind: "Ready", seen: node.and_then(Node::status), status, reason, message },
    ]
}

pub fn status_differs(node: &Node, ready: bool) -> bool {
    computed_status(Some(node), ready).iter().any(|posted| posted.seen != Some(posted.status))
}

pub fn node_conditions(node: Option<&Node>, ready: bool, now: Wall) -> Value {
    let conditions = computed_status(node, ready).map(|PostedCondition { kind, seen, status, reason, message }| {
        let mut condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": rfc3339(now)});
        if seen != Some(status) {
            condition["lastTransitionTime"] = rfc3339(now).into();
        }
        condition
    });
    json!(conditions)
}

/// All but `renewTime`.
pub fn lease(options: &Options, node: &str, uid: &Uid) -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid.to_string()});
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node, "labels": {LABEL: options.name}, "ownerReferences": [owner]},
        "spec": {"holderIdentity": node, "leaseDurationSeconds": 40},
    })
}

/// It passes the `restricted` Pod Security level.
pub fn pod(options: &Options, node: &str, index: u32) -> Value {
    let restricted = json!({
        "runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("{node}-pod-{index}"), "labels": {LABEL: options.name}},
        "spec": {
            "nodeName": node,
            "automountServiceAccountToken": false,
            "tolerations": [{"key": LABEL, "operator": "Exists", "effect": "NoSchedule"}],
            "containers": [{"name": "app", "image": "images.example/shop/app:v1", "securityContext": restricted}],
        },
    });
    if options.full_size {
        fill_out(&mut pod, index.into());
    }
    pod
}

fn fill_out(pod: &mut Value, seed: u64) {
    let app = format!("service-{seed}");
    pod["metadata"]["labels"]["app"] = app.as_str().into();
    pod["metadata"]["labels"]["pod-template-hash"] = digest(seed)[..10].into();
    pod["metadata"]["annotations"] = json!({"prometheus.io/scrape": "true", "checksum/config": digest(seed)});
    pod["spec"]["volumes"] = json!([{"name": "config", "configMap": {"name": app}}]);
    let settings = (0..6).map(|at: u64| json!({"name": format!("OPTION_{at}"), "value": digest(seed << 8 | at)[..16]}));
    let container = &mut pod["spec"]["containers"][0];
    container["env"] = settings.collect();
    container["ports"] = json!([{"containerPort": 8080}]);
    container["resources"] = json!({"requests": {"cpu": "50m", "memory": "64Mi"}});
    container["readinessProbe"] = json!({"httpGet": {"path": "/ready", "port": 8080}});
    container["volumeMounts"] = json!([{"name": "config", "mountPath": "/config"}]);
}

fn pod_condition(kind: &str, now: Wall) -> Value {
    json!({"type": kind, "status": "True", "lastTransitionTime": rfc3339(now), "reason": null, "message": null})
}

pub fn pod_running(pod: &Pod, containers: &[Container], now: Wall) -> Value {
    let statuses = containers.iter().map(|Container { name, image }| {
        json!({
            "name": name, "image": image, "ready": true, "started": true, "restartCount": 0,
            "imageID": format!("sha256:{}", digest(image.len() as u64)),
            "containerID": format!("sim://{}", digest(pod.version)),
            "state": {"running": {"startedAt": rfc3339(now)}},
        })
    });
    let mut conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady"]
        .map(|kind| pod_condition(kind, now))
        .to_vec();
    conditions.push(pod_condition("PodScheduled", pod.bound.unwrap_or(now)));
    let status = json!({"phase": "Running", "startTime": rfc3339(now), "conditions": conditions, "containerStatuses": statuses.collect::<Vec<_>>()});
    json!({"metadata": {"uid": pod.uid.to_string()}, "status": status})
}

pub fn pod_ready(pod: &Pod, now: Wall) -> Value {
    json!({"metadata": {"uid": pod.uid.to_string()}, "status": {"conditions": [pod_condition("Ready", now)]}})
}
