//! The request that each write order becomes. It is pure, so that a simulated server can apply the real bodies.
//!
//! Every write has a precondition, which makes it harmless if it arrives after its object has changed.

use serde_json::{Value, json};

use crate::api::paths;
use crate::base::time::{Wall, rfc3339};
use crate::model::{FENCE_ANNOTATION, POWERED_OFF_REASON, Pod, TAINT_EVICTION_REASON, Version};
use crate::nodes::config::ledger::{self, Ledger};
use crate::nodes::engine::{
    ApiWrite, Eviction, Label, NodePatch, NodeRef, PlacedTaint, RecordChange, StaleCondition, Verdict,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub kind: WriteKind,
    /// May end in a query.
    pub path: String,
    pub body: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    StrategicPatch,
    JsonPatch,
    Delete,
    Create,
}

/// `now` is for the times that the write stores. A ledger without a ConfigMap has no request yet.
pub fn request_for(write: &ApiWrite, now: Wall) -> Option<Write> {
    Some(match write {
        ApiWrite::StoreLedger(write) => store_ledger(&write.ledger, write.replaces?),
        ApiWrite::ProbeWrite(node) => probe_write(node),
        ApiWrite::MarkUnknown(verdict) => mark_unknown(verdict, now),
        ApiWrite::PatchNode { node, patch, .. } => patch_node(node, patch),
        ApiWrite::MarkPodNotReady(pod) | ApiWrite::MarkEndpointNotReady(pod) => mark_not_ready(pod, now),
        ApiWrite::ReplaceEarly(pod) => create_eviction(pod),
        ApiWrite::MarkDisruptionTarget(eviction) => mark_disruption_target(eviction, now),
        ApiWrite::DeletePod(eviction) => delete_pod(eviction),
    })
}

/// It goes through authorization and admission as a verdict does. It changes nothing, and so needs no precondition.
fn probe_write(node: &NodeRef) -> Write {
    let path = format!("{}/status?dryRun=All", paths::node(&node.name));
    Write { kind: WriteKind::StrategicPatch, path, body: json!({"status": {}}) }
}

fn mark_unknown(verdict: &Verdict, now: Wall) -> Write {
    let conditions = verdict.conditions.iter().map(|StaleCondition { kind, ever_posted }| {
        let mut condition = json!({"type": kind, "status": "Unknown", "lastTransitionTime": rfc3339(now)});
        if verdict.powered_off {
            condition["reason"] = POWERED_OFF_REASON.into();
            condition["message"] = "The machine's power device reads Off.".into();
        } else if *ever_posted {
            condition["reason"] = "NodeStatusUnknown".into();
            condition["message"] = "Kubelet stopped posting node status.".into();
        } else {
            condition["reason"] = "NodeStatusNeverUpdated".into();
            condition["message"] = "Kubelet never posted node status.".into();
            condition["lastHeartbeatTime"] = verdict.created.map(rfc3339).into();
        }
        condition
    });
    let body = json!({
        "metadata": {"resourceVersion": verdict.node.version.to_string()},
        "status": {"conditions": conditions.collect::<Vec<_>>()},
    });
    Write { kind: WriteKind::StrategicPatch, path: format!("{}/status", paths::node(&verdict.node.name)), body }
}

/// A JSON patch, because any other kind replaces the whole list of taints, and with it fields that we do not know.
pub fn patch_node(node: &NodeRef, patch: &NodePatch) -> Write {
    let precondition = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": node.version.to_string()});
    let mut operations = vec![precondition];
    // The last taint goes first, so that the positions of the others stay valid.
    for PlacedTaint { position, .. } in patch.remove.iter().rev() {
        operations.push(json!({"op": "remove", "path": format!("/spec/taints/{position}")}));
    }
    if patch.first_taints && !patch.add.is_empty() {
        operations.push(json!({"op": "add", "path": "/spec/taints", "value": []}));
    }
    for taint in &patch.add {
        let mut value =
            json!({"key": taint.key, "effect": taint.effect.to_string(), "timeAdded": taint.added.map(rfc3339)});
        if !taint.value.is_empty() {
            value["value"] = json!(taint.value);
        }
        operations.push(json!({"op": "add", "path": "/spec/taints/-", "value": value}));
    }
    for Label { key, value } in &patch.labels {
        let path = format!("/metadata/labels/{}", key.replace('/', "~1"));
        operations.push(json!({"op": "add", "path": path, "value": value}));
    }
    operations.extend(patch.record.iter().flat_map(change_record));
    Write { kind: WriteKind::JsonPatch, path: paths::node(&node.name), body: operations.into() }
}

fn change_record(change: &RecordChange) -> Vec<Value> {
    let path = format!("/metadata/annotations/{}", FENCE_ANNOTATION.replace('/', "~1"));
    match change {
        RecordChange::Remove => vec![json!({"op": "remove", "path": path})],
        RecordChange::Set { record, first_annotation } => {
            let map = first_annotation.then(|| json!({"op": "add", "path": "/metadata/annotations", "value": {}}));
            map.into_iter().chain([json!({"op": "add", "path": path, "value": json!(record).to_string()})]).collect()
        }
    }
}

pub fn store_ledger(ledger: &Ledger, replaces: Version) -> Write {
    let body = json!({"metadata": {"resourceVersion": replaces.to_string()}, "data": {ledger::KEY: ledger.json()}});
    Write { kind: WriteKind::StrategicPatch, path: paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER), body }
}

fn not_ready(now: Wall) -> Value {
    json!({"type": "Ready", "status": "False", "lastTransitionTime": rfc3339(now)})
}

fn mark_not_ready(pod: &Pod, now: Wall) -> Write {
    patch_pod_status(pod, json!({"conditions": [not_ready(now)]}))
}

fn mark_disruption_target(Eviction { pod, forced, .. }: &Eviction, now: Wall) -> Write {
    let disruption = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": TAINT_EVICTION_REASON,
        "message": "Taint manager: deleting due to NoExecute taint",
        "lastTransitionTime": rfc3339(now),
        "observedGeneration": pod.generation,
    });
    // A Job counts a pod, and lets go of it, only once it has finished.
    let fails = *forced && !pod.finished;
    let conditions: Vec<Value> = [disruption].into_iter().chain((fails && pod.ready).then(|| not_ready(now))).collect();
    let mut status = json!({"conditions": conditions});
    if fails {
        status["phase"] = "Failed".into();
    }
    patch_pod_status(pod, status)
}

fn patch_pod_status(pod: &Pod, status: Value) -> Write {
    // Looking through the whole pod for unknown fields is a twentieth of the server's work, and we send none.
    let path = format!("{}/status?fieldValidation=Ignore", paths::pod(&pod.namespace, &pod.name));
    Write { kind: WriteKind::StrategicPatch, path, body: json!({"metadata": pod_preconditions(pod), "status": status}) }
}

/// The pod's own grace period applies, unless its machine is off.
fn delete_pod(Eviction { pod, forced, .. }: &Eviction) -> Write {
    let mut body = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": pod_preconditions(pod)});
    if *forced {
        body["gracePeriodSeconds"] = 0.into();
    }
    Write { kind: WriteKind::Delete, path: paths::pod(&pod.namespace, &pod.name), body }
}

fn create_eviction(pod: &Pod) -> Write {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": pod_preconditions(pod)},
    });
    Write { kind: WriteKind::Create, path: format!("{}/eviction", paths::pod(&pod.namespace, &pod.name)), body }
}

/// The UID spares a later pod of the same name, and the version spares a pod that has changed.
fn pod_preconditions(pod: &Pod) -> Value {
    json!({"uid": pod.uid.to_string(), "resourceVersion": pod.version.to_string()})
}
