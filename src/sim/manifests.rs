//! The objects that the simulator creates, and the status of its nodes.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::base::time::{Wall, rfc3339};
use crate::model::{ConditionStatus, Node, SIM_PORT_LABEL, Uid};

use super::{ConditionType, Fault, LABEL, Options};

/// Made-up text of the length of a SHA-256, the same for the same seed.
pub fn digest(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    format!("{:032x}{:032x}", rng.u128(..), rng.u128(..))
}

pub fn new_boot_id() -> String {
    Uid::Uuid(fastrand::u128(..).to_be_bytes()).to_string()
}

pub fn node(options: &Options, index: u32, address: Ipv4Addr, now: Wall) -> Value {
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
    if options.kubelet_address.is_some() {
        labels[SIM_PORT_LABEL] = "true".into();
    }
    // A taint alone would let in pods that tolerate everything.
    let slots = if options.schedulable || options.run_all_pods { options.pods + 110 } else { 0 };
    let mut capacity = json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": slots.to_string()});
    for (resource, quantity) in &options.capacity {
        capacity[resource] = quantity.as_str().into();
    }
    let taint = (!options.run_all_pods).then(|| json!({"key": LABEL, "value": options.name, "effect": "NoSchedule"}));
    let id = |part: u64| digest(u64::from(index) << 8 | part)[..32].to_owned();
    let images = (0..if options.full_size { 30 } else { 0 }).map(|image: u64| {
        let repository = format!("images.example/shop/service-{image}");
        json!({"names": [format!("{repository}@sha256:{}", digest(image)), format!("{repository}:v1.{image}")], "sizeBytes": 90_000_000 + image})
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"taints": Vec::from_iter(taint)},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": node_conditions(None, Fault::Resume, None, now),
            "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": options.kubelet_address.map_or(0, |it| it.port())}},
            "nodeInfo": {
                "machineID": id(0), "systemUUID": id(1), "bootID": new_boot_id(), "operatingSystem": "linux", "architecture": "amd64",
                "kubeletVersion": "v1.34.0-sim", "containerRuntimeVersion": "sim://1", "osImage": "nodepulse sim",
            },
            "images": images.collect::<Vec<_>>(),
        },
    })
}

/// A node condition as the kubelet would post it.
struct PostedCondition {
    kind: String,
    is_changed: bool,
    status: ConditionStatus,
    reason: &'static str,
    message: &'static str,
}

/// `raised` is the condition that the kubelet's last post raised.
fn computed_status(node: Option<&Node>, fault: Fault, raised: Option<ConditionType>) -> Vec<PostedCondition> {
    use ConditionStatus::{False, True};
    let wanted = fault.raised_condition();
    let condition = |kind: &str, seen: Option<ConditionStatus>, calm_reason, calm_message| {
        let (status, reason, message) = match wanted.is_some_and(|wanted| wanted.as_str() == kind) {
            true => (True, "SimulatedFault", "a simulated fault raises this condition"),
            false => (False, calm_reason, calm_message),
        };
        PostedCondition { kind: kind.to_owned(), is_changed: seen != Some(status), status, reason, message }
    };
    let seen = |field: fn(&Node) -> Option<ConditionStatus>| node.and_then(field);
    let (status, reason, message) = match fault == Fault::NotReady {
        false => (True, "KubeletReady", "kubelet is posting ready status"),
        true => (False, "KubeletNotReady", "the simulated fault not-ready is set"),
    };
    let mut conditions = vec![
        condition(
            "MemoryPressure",
            seen(|it| it.memory_pressure),
            "KubeletHasSufficientMemory",
            "memory is sufficient",
        ),
        condition("DiskPressure", seen(|it| it.disk_pressure), "KubeletHasNoDiskPressure", "disk space is sufficient"),
        condition("PIDPressure", seen(|it| it.pid_pressure), "KubeletHasSufficientPID", "process IDs are sufficient"),
        PostedCondition {
            kind: "Ready".into(),
            is_changed: seen(Node::status) != Some(status),
            status,
            reason,
            message,
        },
    ];
    for custom in raised.into_iter().chain(wanted) {
        if conditions.iter().all(|posted| posted.kind != custom.as_str()) {
            let seen = (raised == Some(custom)).then_some(True);
            conditions.push(condition(custom.as_str(), seen, "SimulatedFaultEnded", "the simulated fault has ended"));
        }
    }
    conditions
}

pub fn status_differs(node: &Node, fault: Fault, raised: Option<ConditionType>) -> bool {
    computed_status(Some(node), fault, raised).iter().any(|posted| posted.is_changed)
}

pub fn node_conditions(node: Option<&Node>, fault: Fault, raised: Option<ConditionType>, now: Wall) -> Value {
    let posted = |PostedCondition { kind, is_changed, status, reason, message }| {
        let mut condition = json!({"type": kind, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": rfc3339(now)});
        if is_changed {
            condition["lastTransitionTime"] = rfc3339(now).into();
        }
        condition
    };
    computed_status(node, fault, raised).into_iter().map(posted).collect()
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
