//! Everything that the engine asks for, as plain data that carries its reason.
//!
//! No variant holds a condition's status: verdicts can only be Unknown and marks only False,
//! so nothing here can express Ready=True.

use std::fmt;
use std::time::Duration;

use crate::base::time::{Mono, Wall, brief};
use crate::model::{ConditionStatus, Name, Node, Pod, Uid, Version};

use super::{DeviceRef, FenceWrite, LedgerWrite, NodePatch, Stage, Switch, Tolerance};

/// Work is pulled lane by lane, so that bulk writes cannot delay urgent ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Probe,
    /// Fence agents that switch power.
    Switches,
    /// Fence agents that read the power of nodes that are unheard.
    Looks,
    /// Fence agents that read the power of nodes that are well.
    Surveys,
    Verdicts,
    Taints,
    Pods,
    /// Pods in namespaces whose writes hang or are refused.
    ObstructedPods,
}

impl Lane {
    pub const BY_URGENCY: [Self; 8] = [
        Self::Probe,
        Self::Switches,
        Self::Looks,
        Self::Surveys,
        Self::Verdicts,
        Self::Taints,
        Self::Pods,
        Self::ObstructedPods,
    ];

    /// Its orders go to the API server, and count under `--kube-api-qps`.
    pub fn is_rate_limited(self) -> bool {
        self as usize >= Self::Verdicts as usize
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
    /// Ask whether the API server is serving.
    Probe,
    /// Ask whether it would take a write of this Node's status. Nothing is stored.
    ProbeWrite(NodeRef),
    ReadLease(NodeRef),
    /// Read every node's Lease at once.
    ListLeases,
    /// Read the Node and its Lease.
    ConfirmSilence(NodeRef),
    /// Read the Node, its Lease and the pause.
    ConfirmTaints(NodeRef),
    MarkUnknown(Verdict),
    PatchNode {
        node: NodeRef,
        patch: NodePatch,
        why: PatchReason,
    },
    MarkPodNotReady(Pod),
    /// The first half of an eviction: the `DisruptionTarget` condition.
    MarkDisruptionTarget(Eviction),
    DeletePod(Eviction),
    /// Read which pods are ready endpoints of a Service.
    ListEndpoints,
    ReadPower(DeviceRef),
    SwitchPower(DeviceRef, Switch),
    StoreLedger(Box<LedgerWrite>),
    ListAttachments,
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
    Fence(FenceWrite, String),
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
    pub fn is_write(&self) -> bool {
        match self {
            Self::Probe
            | Self::ReadLease(_)
            | Self::ListLeases
            | Self::ConfirmSilence(_)
            | Self::ConfirmTaints(_)
            | Self::ListEndpoints
            | Self::ReadPower(_)
            | Self::ListAttachments => false,
            Self::ProbeWrite(_)
            | Self::MarkUnknown(_)
            | Self::PatchNode { .. }
            | Self::MarkPodNotReady(_)
            | Self::MarkDisruptionTarget(_)
            | Self::DeletePod(_)
            | Self::SwitchPower(..)
            | Self::StoreLedger(_) => true,
        }
    }

    /// The action's name in logs and metrics.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::ProbeWrite(_) => "probe-write",
            Self::ReadLease(_) => "read-lease",
            Self::ListLeases => "list-leases",
            Self::ConfirmSilence(_) => "confirm-silence",
            Self::ConfirmTaints(_) => "confirm-taints",
            Self::MarkUnknown(_) => "mark-unknown",
            Self::PatchNode { why: PatchReason::Fence(FenceWrite::Taint, _), .. } => "fence",
            Self::PatchNode { why: PatchReason::Fence(FenceWrite::Lift, _), .. } => "lift-fence",
            Self::PatchNode { why: PatchReason::Fence(FenceWrite::Record, _), .. } => "record-fence",
            Self::PatchNode { patch, .. } if !patch.add.is_empty() => "taint",
            Self::PatchNode { patch, .. } if !patch.remove.is_empty() => "untaint",
            Self::PatchNode { .. } => "label",
            Self::MarkPodNotReady(_) => "mark-not-ready",
            Self::MarkDisruptionTarget(_) => "mark-disrupted",
            Self::DeletePod(_) => "evict",
            Self::ListEndpoints => "list-endpoints",
            Self::ReadPower(_) => "read-power",
            Self::SwitchPower(_, Switch::Off { .. }) => "power-off",
            Self::SwitchPower(_, Switch::On) => "power-on",
            Self::StoreLedger(_) => "store-ledger",
            Self::ListAttachments => "list-attachments",
        }
    }

    /// Like [`Self::verb`], but an eviction's two halves have one name.
    pub fn decision(&self) -> &'static str {
        if matches!(self, Self::MarkDisruptionTarget(_)) { "evict" } else { self.verb() }
    }

    /// Whether it is one of a fence's own writes to a Node.
    pub fn is_fence_write(&self) -> bool {
        matches!(
            self,
            Self::PatchNode { why: PatchReason::Fence(..), .. } | Self::MarkUnknown(Verdict { powered_off: true, .. })
        )
    }

    /// The node whose step this action serves, and the step.
    pub fn stage(&self) -> Option<(&Name, Stage)> {
        match self {
            Self::Probe | Self::ProbeWrite(_) | Self::ListLeases | Self::ListEndpoints | Self::ListAttachments => None,
            Self::ReadPower(_) | Self::SwitchPower(..) => None,
            Self::StoreLedger(write) => Some((write.turn_of.as_ref()?, Stage::Fence)),
            Self::MarkUnknown(Verdict { node, .. }) | Self::PatchNode { node, .. } if self.is_fence_write() => {
                Some((&node.name, Stage::Fence))
            }
            Self::ReadLease(node) | Self::MarkUnknown(Verdict { node, .. }) => Some((&node.name, Stage::Verdict)),
            Self::PatchNode { node, .. } => Some((&node.name, Stage::Taint)),
            Self::ConfirmSilence(node) => Some((&node.name, Stage::Mark)),
            Self::MarkPodNotReady(pod) => Some((&pod.node, Stage::Mark)),
            Self::ConfirmTaints(node) => Some((&node.name, Stage::Eviction)),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => {
                Some((&eviction.pod.node, Stage::Eviction))
            }
        }
    }

    pub fn target(&self) -> Target<'_> {
        match self {
            Self::Probe | Self::ProbeWrite(_) | Self::ListLeases => Target::Server,
            Self::ListEndpoints | Self::StoreLedger(_) | Self::ListAttachments => Target::Server,
            Self::ReadPower(device) | Self::SwitchPower(device, _) => Target::Node(&device.node),
            Self::ReadLease(node) | Self::ConfirmSilence(node) | Self::ConfirmTaints(node) => Target::Node(node),
            Self::MarkUnknown(Verdict { node, .. }) | Self::PatchNode { node, .. } => Target::Node(node),
            Self::MarkPodNotReady(pod) => Target::Pod(pod),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => Target::Pod(&eviction.pod),
        }
    }

    #[cfg(test)]
    pub fn node(&self) -> Option<&NodeRef> {
        if let Target::Node(node) = self.target() { Some(node) } else { None }
    }

    pub fn pod(&self) -> Option<&Pod> {
        if let Target::Pod(pod) = self.target() { Some(pod) } else { None }
    }

    pub fn object(&self) -> String {
        self.target().to_string()
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Probe | Self::ProbeWrite(_) => "grace periods count only while it serves".to_owned(),
            Self::ReadLease(_) | Self::ListLeases | Self::ConfirmSilence(_) => "silence needs a live read".to_owned(),
            Self::ConfirmTaints(_) => "a deletion needs a live read".to_owned(),
            Self::MarkUnknown(Verdict { powered_off: true, .. }) => "its machine is off".to_owned(),
            Self::MarkUnknown(Verdict { was: None, grace, .. }) => {
                format!("no status within the startup grace of {}", brief(*grace))
            }
            Self::MarkUnknown(verdict) => format!("silent for {}", brief(verdict.silent_for)),
            Self::PatchNode { patch, why, .. } if patch.is_empty() => why.to_string(),
            Self::PatchNode { patch, why, .. } => format!("{patch} ({why})"),
            Self::MarkPodNotReady(pod) => format!("node {} is Unknown and silent", pod.node),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => eviction.to_string(),
            Self::ListEndpoints => "marks are queueing, and those of Services go first".to_owned(),
            Self::ReadPower(device) => format!("through {}", device.outlet.agent),
            Self::SwitchPower(device, Switch::Off { .. }) => {
                format!("Unknown and silent; through {}", device.outlet.agent)
            }
            Self::SwitchPower(device, Switch::On) => format!("it is empty; through {}", device.outlet.agent),
            Self::StoreLedger(_) => "any replica must be able to go on".to_owned(),
            Self::ListAttachments => "a fenced node must have no volume left".to_owned(),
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

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}: {}", self.verb(), self.object(), self.reason())
    }
}

impl fmt::Display for PatchReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conditions(Some(status)) => write!(f, "follows the node's state; Ready is {status}"),
            Self::Conditions(None) => f.write_str("follows the node's state; it has no Ready condition"),
            Self::ZoneQueue(_) => f.write_str("not Ready, and next in its zone's queue"),
            Self::Released => f.write_str("not Ready, and released by an operator"),
            Self::FullDisruption => f.write_str("full disruption: no node is Ready"),
            Self::Fence(_, why) => f.write_str(why),
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, taint, .. } = self;
        match self.tolerance {
            _ if self.forced => write!(f, "node {} is out of service, so it is deleted at once", pod.node),
            Tolerance::Timed(span) => {
                write!(f, "its toleration of {} for {taint} on node {} ran out", brief(span), pod.node)
            }
            Tolerance::Capped(span) => {
                write!(f, "the pool's cap of {} for {taint} on node {} ran out", brief(span), pod.node)
            }
            Tolerance::None | Tolerance::Endless => write!(f, "it does not tolerate {taint} on node {}", pod.node),
        }
    }
}
