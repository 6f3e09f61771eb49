//! Carries out the engine's orders. It makes no choices, and `requests` says what each write sends.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{try_join, try_join4};
use http::Method;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::client::{Api, Call, Patch, optional};
use crate::api::config_map::ensure_config_map;
use crate::api::error::ApiError;
use crate::api::informer::{Listing, WatchProgress, list};
use crate::api::{paths, placement, profile, services};
use crate::base::time::Wall;
use crate::model::{ConfigMap, Lease, Node, Pod, Version, VolumeAttachment};
use crate::nodes::agent::{AgentError, Agents};
use crate::nodes::config::pause::Pause;
use crate::nodes::engine::{
    Action, ApiRead, ApiWrite, DeviceCall, Fact, Failure, FailureKind, Found, NodeRef, Order, Outcome, Verdict,
};

use super::requests::{Write, WriteKind, request_for};
use super::sources::{PolicyStatus, Watches};

/// An admission webhook whose failure is ignored can keep a write for 30 s, and then let it through.
const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// A write to a Node is urgent, so it gets this long unless one has just needed more.
const USUAL_NODE_WRITE: Duration = Duration::from_secs(15);

pub struct Executor {
    pub urgent: Api,
    /// Pods and events have their own connection, so they never share flow control with the lock.
    pub bulk: Api,
    pub agents: Agents,
    pub watches: Arc<Watches>,
    pub policy: Arc<PolicyStatus>,
    pub last_slow_node_write: Mutex<Option<Instant>>,
}

impl Executor {
    pub async fn execute(&self, order: &Order, send_by: Instant, probe_timeout: Duration) -> Result<Outcome, ApiError> {
        match &order.action {
            Action::Read(read) => self.read(read, probe_timeout).await.map(Outcome::Done),
            Action::Write(write) => self.write(write, order.stamp, send_by).await,
            Action::Device(device, DeviceCall::ReadPower) => {
                of_agent(self.agents.read(&device.outlet, device.hurry).await.map(|state| vec![Fact::Power(state)]))
            }
            Action::Device(device, DeviceCall::Switch(switch)) => {
                of_agent(self.agents.switch(&device.outlet, *switch, send_by).await.map(|()| Vec::new()))
            }
        }
    }

    async fn read(&self, read: &ApiRead, probe_timeout: Duration) -> Result<Vec<Fact>, ApiError> {
        Ok(match read {
            ApiRead::Probe => {
                optional(self.urgent.call(Call::get(paths::probe()).within(probe_timeout)).await)?;
                Vec::new()
            }
            ApiRead::ReadLease(node) => Vec::from_iter(self.read_lease(node).await?),
            ApiRead::ListLeases => {
                let listing = Listing::<Lease>::new(&self.urgent, paths::NODE_LEASES, &self.watches.leases);
                let (leases, unreadable) = listing.collect().await?;
                self.watches.leases.must_reach(leases.iter().map(|lease| lease.version).max().unwrap_or(0));
                vec![Fact::AllLeases(leases, unreadable)]
            }
            ApiRead::ConfirmSilence(node) => {
                let (node, lease) = try_join(self.read_node(node), self.read_lease(node)).await?;
                [node].into_iter().chain(lease).collect()
            }
            ApiRead::ConfirmTaints(node) => {
                let (node, lease, pause, ()) =
                    try_join4(self.read_node(node), self.read_lease(node), self.read_pause(), self.check_policy())
                        .await?;
                [node].into_iter().chain(lease).chain(pause).collect()
            }
            ApiRead::ListEndpoints => {
                vec![Fact::Found(Found::Endpoints(list(&self.bulk, &paths::from_cache(paths::ENDPOINT_SLICES)).await?))]
            }
            ApiRead::ListAttachments => vec![Fact::Found(Found::Attachments(self.list_attachments().await?))],
            ApiRead::ReadVolumes(NodeRef { name, .. }) => {
                vec![Fact::Found(Found::Placements(name.clone(), placement::on_node(&self.bulk, name).await?))]
            }
            ApiRead::ListServices => vec![Fact::Found(Found::Services(services::all(&self.bulk).await?))],
            ApiRead::ReadOwners(NodeRef { name, .. }) => {
                vec![Fact::Found(Found::Profiles(name.clone(), profile::on_node(&self.bulk, name).await?))]
            }
        })
    }

    async fn write(&self, write: &ApiWrite, stamp: Wall, send_by: Instant) -> Result<Outcome, ApiError> {
        let Some(request) = request_for(write, stamp) else {
            let create = ensure_config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER).send_by(send_by);
            return Ok(Outcome::Stale(vec![self.ledger_fact(&self.urgent.object(create).await?)]));
        };
        let call = Call::from(request).send_by(send_by);
        match write {
            ApiWrite::ProbeWrite(_) => {
                optional(self.urgent.call(call.within(LONGEST_WRITE)).await).map(|_| Outcome::Done(Vec::new()))
            }
            ApiWrite::MarkUnknown(Verdict { node, .. }) | ApiWrite::PatchNode { node, .. } => {
                self.write_node(node, call).await
            }
            ApiWrite::MarkPodNotReady(pod) | ApiWrite::MarkEndpointNotReady(pod) => {
                match self.patch_pod(pod, call).await? {
                    Outcome::Done(facts) if facts.is_empty() => Err(had_no_effect()),
                    outcome => Ok(outcome),
                }
            }
            // The condition only announces the deletion, which goes on if a webhook strips it.
            ApiWrite::MarkDisruptionTarget(eviction) => self.patch_pod(&eviction.pod, call).await,
            ApiWrite::DeletePod(eviction) => self.delete_pod(&eviction.pod, call).await,
            // A disruption budget refuses with 429, which must not slow our other requests.
            ApiWrite::ReplaceEarly(pod) => match self.delete_pod(pod, call).await {
                Err(error) if error.code() == Some(429) => Ok(Outcome::Failed(Failure {
                    kind: FailureKind::Refusal,
                    message: error.to_string(),
                    retry_after: None,
                })),
                result => result,
            },
            ApiWrite::StoreLedger(write) => self.store_ledger(call, write.replaces).await,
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

    /// The watch may have stalled, or have missed a restore of etcd (E5).
    async fn check_policy(&self) -> Result<(), ApiError> {
        let known = self.policy.version();
        let call = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::POLICY));
        if self.urgent.find::<ConfigMap>(call).await?.map(|map| map.version) == known {
            return Ok(());
        }
        self.watches.policy.list_again();
        Err(conflict("the policy has changed, and is being read again"))
    }

    /// One that cannot be decoded may be the node's.
    async fn list_attachments(&self) -> Result<Vec<VolumeAttachment>, ApiError> {
        let progress = WatchProgress::default();
        match Listing::new(&self.bulk, paths::VOLUME_ATTACHMENTS, &progress).collect().await? {
            (_, unreadable) if unreadable.nameless || !unreadable.names.is_empty() => {
                Err(ApiError::Unreadable("a VolumeAttachment cannot be decoded".into()))
            }
            (attachments, _) => Ok(attachments),
        }
    }

    async fn store_ledger(&self, call: Call, replaces: Option<Version>) -> Result<Outcome, ApiError> {
        match self.urgent.object::<ConfigMap>(call).await {
            Ok(written) => Ok(Outcome::Done(vec![self.ledger_fact(&written)])),
            Err(error) if error.may_be_stale() => {
                let read = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER));
                let newer =
                    self.urgent.find::<ConfigMap>(read).await?.filter(|current| Some(current.version) != replaces);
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

    /// A patch that changed nothing shows no fact.
    async fn patch_pod(&self, pod: &Pod, call: Call) -> Result<Outcome, ApiError> {
        match self.bulk.object::<Pod>(call.within(LONGEST_WRITE)).await {
            Ok(written) if written.version == pod.version => Ok(Outcome::Done(Vec::new())),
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
            Some(current) if current.version == pod.version => Err(error),
            Some(current) if current.version < pod.version => {
                self.watches.pods.list_again();
                Err(error)
            }
            Some(current) => Ok(Outcome::Stale(vec![Fact::Pod(current)])),
        }
    }
}

/// An agent's own text stops here.
fn of_agent(result: Result<Vec<Fact>, AgentError>) -> Result<Outcome, ApiError> {
    match result {
        Ok(facts) => Ok(Outcome::Done(facts)),
        Err(AgentError::Unsent) => Err(ApiError::Unsent),
        Err(AgentError::Failed { class, .. }) => Ok(Outcome::Failed(class.into())),
    }
}

impl From<Write> for Call {
    fn from(Write { kind, path, body }: Write) -> Self {
        match kind {
            WriteKind::StrategicPatch => Self::patch(Patch::Strategic, path, &body),
            WriteKind::JsonPatch => Self::patch(Patch::Json, path, &body),
            WriteKind::Create => Self::write(Method::POST, path, &body),
            WriteKind::Delete => Self::write(Method::DELETE, path, &body),
        }
    }
}

fn had_no_effect() -> ApiError {
    conflict("the write changed nothing; an admission webhook may have undone it")
}

fn conflict(message: &str) -> ApiError {
    ApiError::Status { code: 409, reason: String::new(), message: message.to_owned(), retry_after: None }
}
