//! Applies the requests that the product really sends. It enforces only the preconditions that they carry.

use serde_json::Value;

use crate::base::time::{Wall, parse_rfc3339};
use crate::model::*;
use crate::nodes::daemon::requests::{Write, WriteKind};

use super::Server;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn time(value: &Value) -> Option<Wall> {
    value.as_str().and_then(parse_rfc3339)
}

fn holds(preconditions: &Value, uid: &Uid, version: Version) -> bool {
    preconditions["uid"].as_str().is_none_or(|wanted| Uid::from(wanted) == *uid)
        && preconditions["resourceVersion"].as_str().is_none_or(|wanted| wanted.parse() == Ok(version))
}

impl Server {
    /// Returns false for a conflict, or an object that is not there.
    pub fn apply(&mut self, write: &Write) -> bool {
        let path: Vec<&str> = write.path.split('?').next().unwrap().split('/').skip(3).collect();
        let body = &write.body;
        match (write.kind, path.as_slice()) {
            (WriteKind::StrategicPatch, ["nodes", name, "status"]) => self.change_node(name, |node| {
                body["status"]["conditions"].as_array().unwrap().iter().for_each(|it| set_node_condition(node, it));
                holds(&body["metadata"], &node.uid, node.version)
            }),
            (WriteKind::JsonPatch, ["nodes", name]) => {
                self.change_node(name, |node| body.as_array().unwrap().iter().all(|it| operate(node, it)))
            }
            (WriteKind::StrategicPatch, ["namespaces", _, "pods", name, "status"]) => self.change_pod(name, |pod| {
                body["status"]["conditions"].as_array().unwrap().iter().for_each(|it| set_pod_condition(pod, it));
                pod.finished |= body["status"]["phase"] == "Failed";
                holds(&body["metadata"], &pod.uid, pod.version)
            }),
            (WriteKind::Delete, ["namespaces", _, "pods", name]) => {
                let deleted = self.change_pod(name, |pod| {
                    pod.terminating = true;
                    pod.force_deleted = body["gracePeriodSeconds"] == 0;
                    holds(&body["preconditions"], &pod.uid, pod.version)
                });
                if deleted && self.pods[*name].force_deleted {
                    self.remove_pod(name);
                }
                deleted
            }
            (WriteKind::Create, ["namespaces", _, "pods", name, "eviction"]) => self.change_pod(name, |pod| {
                (pod.terminating, pod.disruption_target) = (true, true);
                holds(&body["deleteOptions"]["preconditions"], &pod.uid, pod.version)
            }),
            (WriteKind::StrategicPatch, ["namespaces", _, "configmaps", "nodepulse-fencing"]) => {
                let is_current = holds(&body["metadata"], &"".into(), self.ledger.as_ref().unwrap().version);
                let ledger = serde_json::from_str(text(&body["data"]["ledger.json"])).unwrap();
                is_current.then(|| self.set_ledger(ledger)).is_some()
            }
            _ => panic!("the model does not know this request: {write:?}"),
        }
    }

    /// `change` edits a copy, and says whether it is to be stored.
    fn change_node(&mut self, name: &str, change: impl FnOnce(&mut Node) -> bool) -> bool {
        let Some(mut node) = self.nodes.get(name).cloned() else { return false };
        change(&mut node).then(|| self.put_node(node)).is_some()
    }

    fn change_pod(&mut self, name: &str, change: impl FnOnce(&mut Pod) -> bool) -> bool {
        let Some(mut pod) = self.pods.get(name).cloned() else { return false };
        change(&mut pod).then(|| self.put_pod(pod)).is_some()
    }
}

fn set_node_condition(node: &mut Node, condition: &Value) {
    let status = ConditionStatus::from(text(&condition["status"]));
    match text(&condition["type"]) {
        "MemoryPressure" => node.memory_pressure = Some(status),
        "DiskPressure" => node.disk_pressure = Some(status),
        "PIDPressure" => node.pid_pressure = Some(status),
        "Ready" => {
            let heartbeat = time(&condition["lastHeartbeatTime"]).or(node.ready.and_then(|ready| ready.heartbeat));
            node.shutting_down = false;
            node.powered_off = condition["reason"] == POWERED_OFF_REASON;
            node.ready = Some(Ready { status, heartbeat, transition: time(&condition["lastTransitionTime"]) });
        }
        other => panic!("the model does not know the node condition {other}"),
    }
}

fn set_pod_condition(pod: &mut Pod, condition: &Value) {
    let is_true = condition["status"] == "True";
    match text(&condition["type"]) {
        "Ready" => pod.ready = is_true,
        "DisruptionTarget" => {
            pod.disruption_target = is_true;
            pod.disrupted_by_taint = condition["reason"] == TAINT_EVICTION_REASON;
        }
        other => panic!("the model does not know the pod condition {other}"),
    }
}

/// One operation of a JSON patch. Returns false if it does not fit.
fn operate(node: &mut Node, operation: &Value) -> bool {
    let path: Vec<&str> = text(&operation["path"]).split('/').skip(1).collect();
    let value = &operation["value"];
    match (text(&operation["op"]), path.as_slice()) {
        ("replace", ["metadata", "resourceVersion"]) => return text(value).parse() == Ok(node.version),
        ("remove", ["spec", "taints", position]) => {
            let position: usize = position.parse().unwrap();
            return (position < node.taints.len()).then(|| node.taints.remove(position)).is_some();
        }
        ("add", ["spec", "taints"]) => node.taints.clear(),
        ("add", ["spec", "taints", "-"]) => node.taints.push(Taint {
            key: text(&value["key"]).into(),
            value: value["value"].as_str().unwrap_or_default().into(),
            effect: text(&value["effect"]).into(),
            added: time(&value["timeAdded"]),
        }),
        ("add", ["metadata", "labels", key]) => {
            let key = key.replace("~1", "/");
            node.labels = node.labels.iter().filter(|(old, _)| *old != key).chain([(&*key, text(value))]).collect();
        }
        ("add", ["metadata", "annotations"]) => (node.has_annotations, node.fence, node.release) = (true, None, None),
        ("add", ["metadata", "annotations", "nodepulse.io~1fence"]) => {
            node.fence = FenceRecord::parse(text(value)).map(Into::into);
            return node.has_annotations;
        }
        ("remove", ["metadata", "annotations", "nodepulse.io~1fence"]) => return node.fence.take().is_some(),
        _ => panic!("the model does not know this operation: {operation}"),
    }
    true
}
