//! The patches with which a simulated kubelet takes a pod through its life.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::base::time::{Wall, rfc3339};

use super::addresses::Addresses;
use super::manifests::digest;
use super::seen::{Container, SeenPod};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ContainerState {
    Running,
    /// Running again after a reboot, and not yet ready.
    Restarted,
    Exited(i32),
}

/// Init containers have completed by then, and sidecars run on.
pub fn running(seen: &SeenPod, host: Ipv4Addr, addresses: &Addresses, now: Wall) -> Value {
    let new_ip = || if seen.spec.host_network { host } else { addresses.next_pod() }.to_string();
    let ip = seen.ip.clone().unwrap_or_else(new_ip);
    let passed = ["PodReadyToStartContainers", "Initialized", "ContainersReady"].map(|kind| condition(kind, None, now));
    let others = [ready(seen, now), condition("PodScheduled", None, seen.pod.bound.unwrap_or(now))];
    let status = json!({
        "phase": "Running", "startTime": rfc3339(seen.started.unwrap_or(now)),
        "conditions": passed.into_iter().chain(others).collect::<Value>(),
        "podIP": ip, "podIPs": [{"ip": ip}], "hostIP": host, "hostIPs": [{"ip": host}],
    });
    patch(seen, with_containers(status, seen, ContainerState::Running, now))
}

pub fn readiness(seen: &SeenPod, now: Wall) -> Value {
    patch(seen, json!({"conditions": [ready(seen, now)]}))
}

pub fn restarted(seen: &SeenPod, now: Wall) -> Value {
    let status = json!({"conditions": unready("ContainersNotReady", now)});
    patch(seen, with_containers(status, seen, ContainerState::Restarted, now))
}

pub fn exited(seen: &SeenPod, code: i32, now: Wall) -> Value {
    let (phase, reason) = if code == 0 { ("Succeeded", "PodCompleted") } else { ("Failed", "PodFailed") };
    let status = json!({"phase": phase, "conditions": unready(reason, now)});
    patch(seen, with_containers(status, seen, ContainerState::Exited(code), now))
}

fn patch(seen: &SeenPod, status: Value) -> Value {
    json!({"metadata": {"uid": seen.pod.uid.to_string()}, "status": status})
}

/// It is True unless there is a reason why not.
fn condition(kind: &str, why_not: Option<&str>, now: Wall) -> Value {
    let status = if why_not.is_some() { "False" } else { "True" };
    json!({"type": kind, "status": status, "lastTransitionTime": rfc3339(now), "reason": why_not, "message": null})
}

fn ready(seen: &SeenPod, now: Wall) -> Value {
    condition("Ready", (!seen.gates_are_open).then_some("ReadinessGatesNotReady"), now)
}

fn unready(reason: &str, now: Wall) -> [Value; 2] {
    ["Ready", "ContainersReady"].map(|kind| condition(kind, Some(reason), now))
}

fn with_containers(mut status: Value, seen: &SeenPod, state: ContainerState, now: Wall) -> Value {
    status["containerStatuses"] = seen.spec.containers.iter().map(|it| container(it, seen, state, now)).collect();
    let init = |it: &Container| {
        let runs_on = it.restart_policy == "Always" && !matches!(state, ContainerState::Exited(_));
        let mut status = container(it, seen, if runs_on { state } else { ContainerState::Exited(0) }, now);
        if it.restart_policy != "Always" {
            status["ready"] = true.into();
        }
        status
    };
    if !seen.spec.init_containers.is_empty() {
        status["initContainerStatuses"] = seen.spec.init_containers.iter().map(init).collect();
    }
    status
}

fn container(Container { name, image, .. }: &Container, seen: &SeenPod, state: ContainerState, now: Wall) -> Value {
    let details = match state {
        ContainerState::Running | ContainerState::Restarted => json!({"running": {"startedAt": rfc3339(now)}}),
        ContainerState::Exited(code) => json!({"terminated": {
            "exitCode": code, "reason": if code == 0 { "Completed" } else { "Error" },
            "startedAt": rfc3339(seen.started.unwrap_or(now)), "finishedAt": rfc3339(now),
        }}),
    };
    json!({
        "name": name, "image": image, "state": details,
        "ready": state == ContainerState::Running,
        "started": !matches!(state, ContainerState::Exited(_)),
        "restartCount": seen.restarts.saturating_add((state == ContainerState::Restarted).into()),
        "imageID": format!("sha256:{}", digest(image.len() as u64)),
        "containerID": format!("sim://{}", digest(seen.pod.version)),
    })
}
