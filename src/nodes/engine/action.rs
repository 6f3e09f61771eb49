//! Everything that the engine asks for, as plain data that carries its reason.
//!
//! No variant holds a condition's status: verdicts can only be Unknown and marks only False,
//! so nothing here can express Ready=True.

use std::fmt;
use std::time::Duration;

use crate::base::time::{Mono, Wall, brief};
use crate::model::{ConditionStatus, Name, Node, Pod, Uid, Version};

use super::eviction::Tolerance;
use super::taints::NodePatch;

/// Work is pulled lane by lane, so that bulk writes cannot delay urgent ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Probe,
    Verdicts,
    Taints,
    Pods,
}

impl Lane {
    pub const BY_URGENCY: [Self; 4] = [Self::Probe, Self::Verdicts, Self::Taints, Self::Pods];
}

#[derive(Clone, Debug)]
pub struct Order {
    pub action: Action,
    /// When it was handed out. A read shows the world as it was at some later moment.
    pub sent: Mono,
    /// The same moment, for the times that a write stores.
    pub stamp: Wall,
    /// Its evidence is stale after this, and it must not be sent.
    pub send_by: Mono,
}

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
    Probe,
    ReadLease(NodeRef),
    ListLeases,
    /// Read the Node and its Lease.
    ConfirmSilence(NodeRef),
    /// Read the Node and the pause.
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
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub node: NodeRef,
    pub was: Option<ConditionStatus>,
    pub created: Option<Wall>,
    /// The conditions to turn Unknown, each with whether the kubelet ever posted it.
    pub conditions: Vec<(&'static str, bool)>,
    pub silent_for: Duration,
    pub grace: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatchReason {
    Conditions(Option<ConditionStatus>),
    /// It spends a token of this zone.
    ZoneQueue(Name),
    Released,
    FullDisruption,
}

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: Pod,
    pub taint: Name,
    pub tolerance: Tolerance,
    pub deadline: Mono,
}

impl Action {
    pub fn is_write(&self) -> bool {
        !matches!(
            self,
            Self::Probe | Self::ReadLease(_) | Self::ListLeases | Self::ConfirmSilence(_) | Self::ConfirmTaints(_)
        )
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Probe => "probe",
            Self::ReadLease(_) => "read-lease",
            Self::ListLeases => "list-leases",
            Self::ConfirmSilence(_) => "confirm-silence",
            Self::ConfirmTaints(_) => "confirm-taints",
            Self::MarkUnknown(_) => "mark-unknown",
            Self::PatchNode { patch, .. } if !patch.add.is_empty() => "taint",
            Self::PatchNode { patch, .. } if !patch.remove.is_empty() => "untaint",
            Self::PatchNode { .. } => "label",
            Self::MarkPodNotReady(_) => "mark-not-ready",
            Self::MarkDisruptionTarget(_) => "mark-disrupted",
            Self::DeletePod(_) => "evict",
        }
    }

    /// Like [`Self::verb`], but an eviction's two halves have one name.
    pub fn decision(&self) -> &'static str {
        if matches!(self, Self::MarkDisruptionTarget(_)) { "evict" } else { self.verb() }
    }

    pub fn node(&self) -> Option<&NodeRef> {
        match self {
            Self::ReadLease(node) | Self::ConfirmSilence(node) | Self::ConfirmTaints(node) => Some(node),
            Self::MarkUnknown(Verdict { node, .. }) | Self::PatchNode { node, .. } => Some(node),
            _ => None,
        }
    }

    pub fn pod(&self) -> Option<&Pod> {
        match self {
            Self::MarkPodNotReady(pod) => Some(pod),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => Some(&eviction.pod),
            _ => None,
        }
    }

    pub fn object(&self) -> String {
        match (self.node(), self.pod()) {
            (Some(node), _) => format!("node/{}", node.name),
            (_, Some(pod)) => format!("pod/{}/{}", pod.namespace, pod.name),
            _ => "api-server".to_owned(),
        }
    }

    pub fn reason(&self) -> String {
        match self {
            Self::Probe => "grace periods count only while it serves".to_owned(),
            Self::ReadLease(_) | Self::ListLeases | Self::ConfirmSilence(_) => "silence needs a live read".to_owned(),
            Self::ConfirmTaints(_) => "a deletion needs a live read".to_owned(),
            Self::MarkUnknown(Verdict { was: None, grace, .. }) => {
                format!("no status within the startup grace of {}", brief(*grace))
            }
            Self::MarkUnknown(verdict) => format!("silent for {}", brief(verdict.silent_for)),
            Self::PatchNode { patch, why, .. } => format!("{patch} ({why})"),
            Self::MarkPodNotReady(pod) => format!("node {} is Unknown and silent", pod.node),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => eviction.to_string(),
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
            Self::Conditions(Some(status)) => write!(f, "follows the node's state; Ready is {status:?}"),
            Self::Conditions(None) => f.write_str("follows the node's state; it has no Ready condition"),
            Self::ZoneQueue(_) => f.write_str("not Ready, and next in its zone's queue"),
            Self::Released => f.write_str("not Ready, and released by an operator"),
            Self::FullDisruption => f.write_str("full disruption: no node is Ready"),
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, taint, .. } = self;
        match self.tolerance {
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
