//! Carries out the engine's orders. It makes no choices, and every write has a precondition.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::client::{Api, Call, Patch, optional};
use crate::api::error::ApiError;
use crate::api::informer::{Listing, WatchProgress};
use crate::api::paths;
use crate::base::time::{Wall, rfc3339};
use crate::model::{ConfigMap, Lease, Node, Pod, TAINT_EVICTION_REASON};
use crate::nodes::config::pause::Pause;
use crate::nodes::engine::{Action, Fact, NodePatch, NodeRef, Order, Outcome, Verdict};

/// Reading an absent object reaches etcd, and costs the server least.
const PROBE_LEASE: &str = "nodepulse-probe";

/// Admission webhooks may take this long.
const POD_WRITE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Watches {
    pub nodes: Arc<WatchProgress>,
    pub leases: Arc<WatchProgress>,
    pub pods: Arc<WatchProgress>,
    pub policy: Arc<WatchProgress>,
    pub pause: Arc<WatchProgress>,
}

pub struct Executor {
    pub urgent: Api,
    /// Pods and events have their own connection, so they never share flow control with the lock.
    pub bulk: Api,
    pub watches: Arc<Watches>,
    pub probe_timeout: Duration,
}

impl Executor {
    pub async fn execute(&self, order: &Order, send_by: Instant) -> Result<Outcome, ApiError> {
        let done = |facts: &[Option<Fact>]| Ok(Outcome::Done(facts.iter().flatten().cloned().collect()));
        match &order.action {
            Action::Probe => {
                let probe = Call::get(paths::node_lease(PROBE_LEASE)).within(self.probe_timeout);
                optional(self.urgent.call(probe).await).and_then(|_| done(&[]))
            }
            Action::ReadLease(node) => done(&[self.read_lease(node).await?]),
            Action::ListLeases => {
                let listing = Listing::<Lease>::new(&self.urgent, paths::NODE_LEASES, &self.watches.leases);
                let (leases, unreadable) = listing.collect().await?;
                self.watches.leases.must_reach(leases.iter().map(|lease| lease.version).max().unwrap_or(0));
                Ok(Outcome::Done(vec![Fact::AllLeases(leases, unreadable)]))
            }
            Action::ConfirmSilence(node) => {
                let (node, lease) = try_join(self.read_node(node), self.read_lease(node)).await?;
                done(&[Some(node), lease])
            }
            Action::ConfirmTaints(node) => {
                let (node, pause) = try_join(self.read_node(node), self.read_pause()).await?;
                done(&[Some(node), pause])
            }
            Action::MarkUnknown(verdict) => {
                let path = format!("{}/status", paths::node(&verdict.node.name));
                let call = Call::patch(Patch::Strategic, path, &unknown_conditions(verdict, order.stamp));
                self.write_node(&verdict.node, call.send_by(send_by)).await
            }
            Action::PatchNode { node, patch, .. } => {
                let call = Call::patch(Patch::Json, paths::node(&node.name), &node_operations(node, patch));
                self.write_node(node, call.send_by(send_by)).await
            }
            Action::MarkPodNotReady(pod) => {
                let condition = json!({"type": "Ready", "status": "False", "lastTransitionTime": rfc3339(order.stamp)});
                self.set_pod_condition(pod, condition, send_by).await
            }
            Action::MarkDisruptionTarget(eviction) => {
                let condition = json!({
                    "type": "DisruptionTarget",
                    "status": "True",
                    "reason": TAINT_EVICTION_REASON,
                    "message": "Taint manager: deleting due to NoExecute taint",
                    "lastTransitionTime": rfc3339(order.stamp),
                    "observedGeneration": eviction.pod.generation,
                });
                self.set_pod_condition(&eviction.pod, condition, send_by).await
            }
            Action::DeletePod(eviction) => self.delete_pod(&eviction.pod, send_by).await,
        }
    }

    async fn read_lease(&self, node: &NodeRef) -> Result<Option<Fact>, ApiError> {
        let lease = self.urgent.find::<Lease>(Call::get(paths::node_lease(&node.name))).await?;
        Ok(lease.inspect(|lease| self.watches.leases.must_reach(lease.version)).map(Fact::Lease))
    }

    async fn read_node(&self, node: &NodeRef) -> Result<Fact, ApiError> {
        let found = self.urgent.find::<Node>(Call::get(paths::node(&node.name))).await?;
        let found = found.inspect(|node| self.watches.nodes.must_reach(node.version));
        Ok(found.map_or_else(|| Fact::NodeGone(node.name.clone(), node.uid.clone()), Fact::Node))
    }

    async fn read_pause(&self) -> Result<Option<Fact>, ApiError> {
        let map =
            self.urgent.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::PAUSE))).await?;
        Ok(map
            .inspect(|map| self.watches.pause.must_reach(map.version))
            .map(|map| Fact::Pause(Pause::from(&map), map.version)))
    }

    async fn write_node(&self, node: &NodeRef, call: Call) -> Result<Outcome, ApiError> {
        match self.urgent.object::<Node>(call).await {
            Ok(written) if written.version == node.version => Err(had_no_effect()),
            Ok(written) => {
                self.watches.nodes.must_reach(written.version);
                Ok(Outcome::Done(vec![Fact::Node(written)]))
            }
            Err(error) if error.may_be_stale() || error.is_not_found() => match self.read_node(node).await? {
                Fact::Node(current) if current.version == node.version => Err(error),
                fact => Ok(Outcome::Stale(vec![fact])),
            },
            Err(error) => Err(error),
        }
    }

    async fn set_pod_condition(&self, pod: &Pod, condition: Value, send_by: Instant) -> Result<Outcome, ApiError> {
        let body = json!({"metadata": guards(pod), "status": {"conditions": [condition]}});
        // Looking through the whole pod for unknown fields is a twentieth of the server's work, and we send none.
        let path = format!("{}/status?fieldValidation=Ignore", paths::pod(&pod.namespace, &pod.name));
        let call = Call::patch(Patch::Strategic, path, &body);
        match self.bulk.object::<Pod>(call.within(POD_WRITE_TIMEOUT).send_by(send_by)).await {
            Ok(written) if written.version == pod.version => Err(had_no_effect()),
            Ok(written) => {
                self.watches.pods.must_reach(written.version);
                Ok(Outcome::Done(vec![Fact::Pod(written)]))
            }
            Err(error) => self.explain_pod_failure(pod, error).await,
        }
    }

    /// No grace period is given, so the pod's own applies.
    async fn delete_pod(&self, pod: &Pod, send_by: Instant) -> Result<Outcome, ApiError> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": guards(pod)});
        let call = Call::write(Method::DELETE, paths::pod(&pod.namespace, &pod.name), &options);
        match self.bulk.call(call.within(POD_WRITE_TIMEOUT).send_by(send_by)).await {
            Ok(()) => Ok(Outcome::Done(Vec::new())),
            Err(error) => self.explain_pod_failure(pod, error).await,
        }
    }

    /// A conflict is no failure if the pod really changed. If it did not, somebody is refusing the write.
    async fn explain_pod_failure(&self, pod: &Pod, error: ApiError) -> Result<Outcome, ApiError> {
        if !error.may_be_stale() && !error.is_not_found() {
            return Err(error);
        }
        let current = self.bulk.find::<Pod>(Call::get(paths::pod(&pod.namespace, &pod.name))).await?;
        match current
            .inspect(|current| self.watches.pods.must_reach(current.version))
            .filter(|current| current.uid == pod.uid)
        {
            None => Ok(Outcome::Stale(vec![Fact::PodGone(pod.node.clone(), pod.uid.clone())])),
            Some(current) if current.version <= pod.version => Err(error),
            Some(current) => Ok(Outcome::Stale(vec![Fact::Pod(current)])),
        }
    }
}

fn had_no_effect() -> ApiError {
    let message = "the write changed nothing; an admission webhook may have undone it".to_owned();
    ApiError::Status { code: 409, reason: String::new(), message, retry_after: None }
}

fn guards(pod: &Pod) -> Value {
    json!({"uid": pod.uid.to_string(), "resourceVersion": pod.version.to_string()})
}

fn unknown_conditions(verdict: &Verdict, now: Wall) -> Value {
    let conditions = verdict.conditions.iter().map(|(kind, ever_posted)| {
        let mut condition = json!({"type": kind, "status": "Unknown", "lastTransitionTime": rfc3339(now)});
        if *ever_posted {
            condition["reason"] = "NodeStatusUnknown".into();
            condition["message"] = "Kubelet stopped posting node status.".into();
        } else {
            condition["reason"] = "NodeStatusNeverUpdated".into();
            condition["message"] = "Kubelet never posted node status.".into();
            condition["lastHeartbeatTime"] = verdict.created.map(rfc3339).into();
        }
        condition
    });
    json!({"metadata": {"resourceVersion": verdict.node.version.to_string()}, "status": {"conditions": conditions.collect::<Vec<_>>()}})
}

/// A JSON patch, because any other kind replaces the whole list of taints, and with it fields that we do not know.
fn node_operations(node: &NodeRef, patch: &NodePatch) -> Value {
    let mut operations =
        vec![json!({"op": "replace", "path": "/metadata/resourceVersion", "value": node.version.to_string()})];
    operations
        .extend(patch.remove.iter().rev().map(|(at, _)| json!({"op": "remove", "path": format!("/spec/taints/{at}")})));
    if patch.first_taints && !patch.add.is_empty() {
        operations.push(json!({"op": "add", "path": "/spec/taints", "value": []}));
    }
    operations.extend(patch.add.iter().map(|taint| {
        let taint =
            json!({"key": taint.key, "effect": taint.effect.to_string(), "timeAdded": taint.added.map(rfc3339)});
        json!({"op": "add", "path": "/spec/taints/-", "value": taint})
    }));
    operations.extend(patch.labels.iter().map(|(key, value)| {
        json!({"op": "add", "path": format!("/metadata/labels/{}", key.replace('/', "~1")), "value": value})
    }));
    operations.into()
}
