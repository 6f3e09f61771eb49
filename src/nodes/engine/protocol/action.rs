//! Everything that the engine asks for, as plain data that carries its reason.
//!
//! No variant holds a condition's status: verdicts can only be Unknown and marks only False,
//! so nothing here can express Ready=True.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::model::{ConditionStatus, Name, Node, Pod, Uid, Version};
use crate::nodes::config::fencing::{Digest, Outlet, Reader};
use crate::nodes::config::ledger::Ledger;

use super::{FenceWrite, NodePatch, Switch, Tolerance};

/// Work is pulled lane by lane, so that bulk writes cannot delay urgent ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Probe,
    PowerOffs,
    PowerOns,
    Readings(Reader, Patience),
    Verdicts,
    Taints,
    Pods,
    /// Pods in namespaces whose writes hang or are refused.
    ObstructedPods,
}

/// Whether a reading gets all the time that its device may need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Patient,
    /// These have room of their own, which devices that hang cannot fill for long.
    Hurried,
}

impl Lane {
    pub const BY_URGENCY: [Self; 13] = [
        Self::Probe,
        Self::PowerOffs,
        Self::PowerOns,
        Self::Readings(Reader::Socket, Patience::Patient),
        Self::Readings(Reader::Socket, Patience::Hurried),
        Self::Readings(Reader::Program, Patience::Patient),
        Self::Readings(Reader::Program, Patience::Hurried),
        Self::Readings(Reader::Python, Patience::Patient),
        Self::Readings(Reader::Python, Patience::Hurried),
        Self::Verdicts,
        Self::Taints,
        Self::Pods,
        Self::ObstructedPods,
    ];

    /// Its place in [`Self::BY_URGENCY`].
    pub fn position(self) -> usize {
        Self::BY_URGENCY.iter().take_while(|lane| **lane != self).count()
    }

    /// Its orders go to the API server, and count under `--kube-api-qps`.
    pub fn is_rate_limited(self) -> bool {
        matches!(self, Self::Verdicts | Self::Taints | Self::Pods | Self::ObstructedPods)
    }
}

/// A request about a pod that takes this long is taken to wait for a webhook, and must not keep others waiting.
pub const HANGS_AFTER: Duration = Duration::from_millis(500);

/// An action that is to be sent now.
#[derive(Clone, Debug)]
pub struct Order {
    pub action: Action,
    pub lane: Lane,
    /// When the order was handed out. A read shows the world as it was at some later moment.
    pub sent: Mono,
    /// The same moment on the wall clock, for the times that a write stores.
    pub stamp: Wall,
    /// The read that justifies a write is too old after this, so the write must be dropped if it has not left.
    pub send_by: Mono,
}

/// One version of one Node. Writes carry the version as their precondition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRef {
    pub name: Name,
    pub uid: Uid,
    pub version: Version,
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self { name: node.name.clone(), uid: node.uid.clone(), version: node.version }
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Read(ApiRead),
    Write(ApiWrite),
    Device(DeviceRef, DeviceCall),
}

/// The names are part of the logs and the metrics.
#[derive(Clone, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ApiRead {
    /// Whether the API server is serving.
    Probe,
    ReadLease(NodeRef),
    /// Every node's Lease at once.
    ListLeases,
    /// The Node and its Lease.
    ConfirmSilence(NodeRef),
    /// The Node, its Lease and the pause.
    ConfirmTaints(NodeRef),
    /// Which pods are ready endpoints of a Service.
    ListEndpoints,
    ListAttachments,
    /// The volumes of the node's pods, and where those could run.
    ReadVolumes(NodeRef),
    /// Every Service, with its traffic policies and its ready endpoints.
    ListServices,
    /// What the node's pods and their owners say of an early replacement.
    ReadOwners(NodeRef),
}

#[derive(Clone, Debug)]
pub enum ApiWrite {
    /// Asks whether the server would take a write of this Node's status. Nothing is stored.
    ProbeWrite(NodeRef),
    MarkUnknown(Verdict),
    PatchNode {
        node: NodeRef,
        patch: NodePatch,
        why: PatchReason,
    },
    MarkPodNotReady(Pod),
    /// The same for a suspect's pod, which its Services can do without.
    MarkEndpointNotReady(Pod),
    /// Through the Eviction API, so that a disruption budget can refuse it.
    ReplaceEarly(Pod),
    /// The first half of an eviction: the `DisruptionTarget` condition.
    MarkDisruptionTarget(Eviction),
    DeletePod(Eviction),
    StoreLedger(Box<LedgerWrite>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceCall {
    ReadPower,
    Switch(Switch),
}

/// One device of one node.
#[derive(Clone, Debug)]
pub struct DeviceRef {
    pub node: NodeRef,
    pub outlet: Arc<Outlet>,
    pub key: Digest,
    /// A short limit for a reading, while others hang.
    pub hurry: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct LedgerWrite {
    pub ledger: Ledger,
    /// The version that it replaces. With `None`, an empty ConfigMap is made first.
    pub replaces: Option<Version>,
    /// The node that takes the turn to be powered off, if that is the write's purpose.
    pub turn_of: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub node: NodeRef,
    pub was: Option<ConditionStatus>,
    pub created: Option<Wall>,
    pub conditions: Vec<StaleCondition>,
    pub silent_for: Duration,
    pub grace: Duration,
    /// It rests on a device that reads Off, and not on the grace period.
    pub powered_off: bool,
}

/// A condition that a verdict turns Unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleCondition {
    pub kind: &'static str,
    pub ever_posted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatchReason {
    /// The patch follows the node's conditions. The value is its Ready status.
    Conditions(Option<ConditionStatus>),
    /// The patch adds a NoExecute taint, and spends a token of this zone.
    ZoneQueue(Name),
    Released,
    FullDisruption,
    Fence(FenceWrite),
    Suspect,
    NoLongerSuspect,
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: Pod,
    pub taint: Name,
    pub tolerance: Tolerance,
    pub deadline: Mono,
    /// The machine is off, so the pod is failed and deleted without waiting for its kubelet (F4).
    pub forced: bool,
}

/// The object that an action reads or writes.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    Server,
    Node(&'a NodeRef),
    Pod(&'a Pod),
}

impl Action {
    /// Whether it changes anything, in the cluster or on a machine.
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Device(_, DeviceCall::Switch(_)))
    }

    /// The action's name in logs and metrics.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Read(read) => read.into(),
            Self::Write(write) => write.verb(),
            Self::Device(_, DeviceCall::ReadPower) => "read-power",
            Self::Device(_, DeviceCall::Switch(Switch::Off { .. })) => "power-off",
            Self::Device(_, DeviceCall::Switch(Switch::On)) => "power-on",
        }
    }

    /// Like [`Self::verb`], but an eviction's two halves have one name.
    pub fn decision(&self) -> &'static str {
        if matches!(self, Self::Write(ApiWrite::MarkDisruptionTarget(_))) { "evict" } else { self.verb() }
    }

    /// Whether it is one of a fence's own writes to a Node.
    pub fn is_fence_write(&self) -> bool {
        matches!(
            self,
            Self::Write(
                ApiWrite::PatchNode { why: PatchReason::Fence(..), .. }
                    | ApiWrite::MarkUnknown(Verdict { powered_off: true, .. })
            )
        )
    }

    pub fn target(&self) -> Target<'_> {
        use {ApiRead::*, ApiWrite::*};
        match self {
            Self::Read(Probe | ListLeases | ListEndpoints | ListAttachments | ListServices) => Target::Server,
            Self::Read(
                ReadLease(node) | ConfirmSilence(node) | ConfirmTaints(node) | ReadVolumes(node) | ReadOwners(node),
            ) => Target::Node(node),
            Self::Write(ProbeWrite(_) | StoreLedger(_)) => Target::Server,
            Self::Write(MarkUnknown(Verdict { node, .. }) | PatchNode { node, .. }) => Target::Node(node),
            Self::Write(MarkPodNotReady(pod) | MarkEndpointNotReady(pod) | ReplaceEarly(pod)) => Target::Pod(pod),
            Self::Write(MarkDisruptionTarget(eviction) | DeletePod(eviction)) => Target::Pod(&eviction.pod),
            Self::Device(device, _) => Target::Node(&device.node),
        }
    }

    pub fn pod(&self) -> Option<&Pod> {
        if let Target::Pod(pod) = self.target() { Some(pod) } else { None }
    }
}

impl ApiWrite {
    fn verb(&self) -> &'static str {
        match self {
            Self::ProbeWrite(_) => "probe-write",
            Self::MarkUnknown(_) => "mark-unknown",
            Self::PatchNode { why: PatchReason::Fence(FenceWrite::Taint { .. }), .. } => "fence",
            Self::PatchNode { why: PatchReason::Fence(FenceWrite::Lift), .. } => "lift-fence",
            Self::PatchNode { why: PatchReason::Fence(_), .. } => "record-fence",
            Self::PatchNode { why: PatchReason::Suspect, .. } => "suspect",
            Self::PatchNode { why: PatchReason::NoLongerSuspect, .. } => "lift-suspect",
            Self::PatchNode { patch, .. } if !patch.add.is_empty() => "taint",
            Self::PatchNode { patch, .. } if !patch.remove.is_empty() => "untaint",
            Self::PatchNode { .. } => "label",
            Self::MarkPodNotReady(_) => "mark-not-ready",
            Self::MarkEndpointNotReady(_) => "mark-endpoint",
            Self::ReplaceEarly(_) => "replace-early",
            Self::MarkDisruptionTarget(_) => "mark-disrupted",
            Self::DeletePod(_) => "evict",
            Self::StoreLedger(_) => "store-ledger",
        }
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server => f.write_str("api-server"),
            Self::Node(node) => write!(f, "node/{}", node.name),
            Self::Pod(pod) => write!(f, "pod/{}/{}", pod.namespace, pod.name),
        }
    }
}
