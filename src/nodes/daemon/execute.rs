//! Carries out the engine's orders. It makes no choices, and `requests` says what each write sends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{try_join, try_join3};
use http::Method;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::client::{Api, Call, Patch, optional};
use crate::api::config_map::ensure_config_map;
use crate::api::error::ApiError;
use crate::api::informer::{Listing, WatchProgress, list};
use crate::api::paths;
use crate::model::{ConfigMap, EndpointSlice, Lease, Node, Pod, Version};
use crate::nodes::agent::{AgentError, Agents};
use crate::nodes::config::pause::Pause;
use crate::nodes::engine::{Action, Eviction, Fact, Failure, FailureKind, NodeRef, Order, Outcome, Verdict};

use super::requests::{Write, WriteKind, write_for};

/// An admission webhook whose failure is ignored can keep a write for 30 s, and then let it through.
const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// A write to a Node is urgent, so it gets this long unless one has just needed more.
const USUAL_NODE_WRITE: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub struct Watches {
    pub nodes: Arc<WatchProgress>,
    pub leases: Arc<WatchProgress>,
    pub pods: Arc<WatchProgress>,
    pub policy: Arc<WatchProgress>,
    pub pause: Arc<WatchProgress>,
    pub ledger: Arc<WatchProgress>,
}

impl Watches {
    /// Each with its name in the metrics.
    pub fn all(&self) -> [(&'static str, &WatchProgress); 6] {
        [
            ("nodes", &self.nodes),
            ("leases", &self.leases),
            ("pods", &self.pods),
            ("policy", &self.policy),
            ("pause", &self.pause),
            ("ledger", &self.ledger),
        ]
    }
}

pub struct Executor {
    pub urgent: Api,
    /// Pods and events have their own connection, so they never share flow control with the lock.
    pub bulk: Api,
    pub agents: Agents,
    pub watches: Arc<Watches>,
    pub probe_timeout: Duration,
    pub last_slow_node_write: Mutex<Option<Instant>>,
}

impl Executor {
    pub async fn execute(&self, order: &Order, send_by: Instant) -> Result<Outcome, ApiError> {
        let done = |facts: &[Option<Fact>]| Ok(Outcome::Done(facts.iter().flatten().cloned().collect()));
        match &order.action {
            Action::Probe => {
                let probe = Call::get(paths::probe()).within(self.probe_timeout);
                optional(self.urgent.call(probe).await)?;
                done(&[])
            }
            Action::ProbeWrite(_) => {
                optional(self.urgent.call(write_call(order, send_by)?.within(LONGEST_WRITE)).await)?;
                done(&[])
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
                let (node, lease, pause) =
                    try_join3(self.read_node(node), self.read_lease(node), self.read_pause()).await?;
                done(&[Some(node), lease, pause])
            }
            Action::MarkUnknown(Verdict { node, .. }) | Action::PatchNode { node, .. } => {
                self.write_node(node, write_call(order, send_by)?).await
            }
            Action::MarkPodNotReady(pod) | Action::MarkDisruptionTarget(Eviction { pod, .. }) => {
                self.patch_pod(pod, write_call(order, send_by)?).await
            }
            Action::DeletePod(eviction) => self.delete_pod(&eviction.pod, write_call(order, send_by)?).await,
            Action::ListEndpoints => {
                let slices = list::<EndpointSlice>(&self.bulk, &paths::from_cache(paths::ENDPOINT_SLICES)).await?;
                done(&[Some(Fact::Endpoints(slices.into_iter().flat_map(|slice| slice.ready_pods).collect()))])
            }
            Action::ListAttachments => self.list_attachments().await,
            Action::ReadPower(device) => {
                of_agent(self.agents.read(&device.outlet).await.map(|power| vec![Fact::Power(power)]))
            }
            Action::SwitchPower(device, switch) => {
                of_agent(self.agents.switch(&device.outlet, *switch, send_by).await.map(|()| Vec::new()))
            }
            Action::StoreLedger(write) => match write.replaces {
                Some(replaces) => self.store_ledger(write_call(order, send_by)?, replaces).await,
                None => {
                    let create = ensure_config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER).send_by(send_by);
                    Ok(Outcome::Stale(vec![self.ledger_fact(&self.urgent.object(create).await?)]))
                }
            },
        }
    }

    async fn read_lease(&self, node: &NodeRef) -> Result<Option<Fact>, ApiError> {
        let call = Call::get(paths::node_lease(&node.name));
        let Some(lease) = self.urgent.find::<Lease>(call).await? else { return Ok(None) };
        self.watches.leases.must_reach(lease.version);
        Ok(Some(Fact::Lease(lease)))
    }

    async fn read_node(&self, node: &NodeRef) -> Result<Fact, ApiError> {
        let Some(found) = self.urgent.find::<Node>(Call::get(paths::node(&node.name))).await? else {
            return Ok(Fact::NodeGone { name: node.name.clone(), uid: node.uid.clone() });
        };
        self.watches.nodes.must_reach(found.version);
        Ok(Fact::Node(found))
    }

    async fn read_pause(&self) -> Result<Option<Fact>, ApiError> {
        let call = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::PAUSE));
        let Some(map) = self.urgent.find::<ConfigMap>(call).await? else { return Ok(None) };
        self.watches.pause.must_reach(map.version);
        Ok(Some(Fact::Pause(Pause::from(&map), map.version)))
    }

    /// One that cannot be decoded may be the node's.
    async fn list_attachments(&self) -> Result<Outcome, ApiError> {
        let progress = WatchProgress::default();
        match Listing::new(&self.bulk, paths::VOLUME_ATTACHMENTS, &progress).collect().await? {
            (_, unreadable) if unreadable.nameless || !unreadable.names.is_empty() => {
                Err(ApiError::Unreadable("a VolumeAttachment cannot be decoded".into()))
            }
            (attachments, _) => Ok(Outcome::Done(vec![Fact::Attachments(attachments)])),
        }
    }

    async fn store_ledger(&self, call: Call, replaces: Version) -> Result<Outcome, ApiError> {
        match self.urgent.object::<ConfigMap>(call).await {
            Ok(written) => Ok(Outcome::Done(vec![self.ledger_fact(&written)])),
            Err(error) if error.may_be_stale() => {
                let read = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER));
                let newer = self.urgent.find::<ConfigMap>(read).await?.filter(|current| current.version != replaces);
                Ok(Outcome::Stale(vec![self.ledger_fact(&newer.ok_or(error)?)]))
            }
            Err(error) => Err(error),
        }
    }

    fn ledger_fact(&self, map: &ConfigMap) -> Fact {
        self.watches.ledger.must_reach(map.version);
        Fact::Ledger(Box::new(map.into()))
    }

    async fn write_node(&self, node: &NodeRef, call: Call) -> Result<Outcome, ApiError> {
        let was_slow = self.last_slow_node_write.lock().is_some_and(|at| at.elapsed() < LONGEST_WRITE * 2);
        let limit = if was_slow { LONGEST_WRITE } else { USUAL_NODE_WRITE };
        let sent = Instant::now();
        let result = self.urgent.object::<Node>(call.within(limit)).await;
        if sent.elapsed() >= USUAL_NODE_WRITE {
            *self.last_slow_node_write.lock() = Some(Instant::now());
        }
        match result {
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

    async fn patch_pod(&self, pod: &Pod, call: Call) -> Result<Outcome, ApiError> {
        match self.bulk.object::<Pod>(call.within(LONGEST_WRITE)).await {
            Ok(written) if written.version == pod.version => Err(had_no_effect()),
            Ok(written) => {
                self.watches.pods.must_reach(written.version);
                Ok(Outcome::Done(vec![Fact::Pod(written)]))
            }
            Err(error) => self.explain_pod_failure(pod, error).await,
        }
    }

    async fn delete_pod(&self, pod: &Pod, call: Call) -> Result<Outcome, ApiError> {
        match self.bulk.call(call.within(LONGEST_WRITE)).await {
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
        if let Some(current) = &current {
            self.watches.pods.must_reach(current.version);
        }
        match current.filter(|current| current.uid == pod.uid) {
            None => Ok(Outcome::Stale(vec![Fact::PodGone { node: pod.node.clone(), uid: pod.uid.clone() }])),
            Some(current) if current.version <= pod.version => Err(error),
            Some(current) => Ok(Outcome::Stale(vec![Fact::Pod(current)])),
        }
    }
}

/// A device's failure says nothing of the API server.
fn of_agent(result: Result<Vec<Fact>, AgentError>) -> Result<Outcome, ApiError> {
    match result {
        Ok(facts) => Ok(Outcome::Done(facts)),
        Err(AgentError::Unsent) => Err(ApiError::Unsent),
        Err(AgentError::Failed(message)) => {
            Ok(Outcome::Failed(Failure { kind: FailureKind::Refusal, message, retry_after: None }))
        }
    }
}

/// The call that sends the order's write. An order that only reads has none to send.
fn write_call(order: &Order, send_by: Instant) -> Result<Call, ApiError> {
    Ok(Call::from(write_for(order).ok_or(ApiError::Unsent)?).send_by(send_by))
}

impl From<Write> for Call {
    fn from(Write { kind, path, body }: Write) -> Self {
        match kind {
            WriteKind::StrategicPatch => Self::patch(Patch::Strategic, path, &body),
            WriteKind::JsonPatch => Self::patch(Patch::Json, path, &body),
            WriteKind::Delete => Self::write(Method::DELETE, path, &body),
        }
    }
}

fn had_no_effect() -> ApiError {
    let message = "the write changed nothing; an admission webhook may have undone it".to_owned();
    ApiError::Status { code: 409, reason: String::new(), message, retry_after: None }
}
