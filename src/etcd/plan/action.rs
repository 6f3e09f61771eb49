//! What the planner asks for. No action can add a member, and each changes one member or one host.

use super::hosts::Host;
use super::members::Id;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    #[strum(serialize = "add-hook")]
    Hook(Box<Host>),
    #[strum(serialize = "release-hook")]
    Release(Box<Host>),
    /// `via` is a healthy voter that stays.
    Remove {
        member: Id,
        via: Id,
    },
    Promote {
        member: Id,
        via: Id,
    },
    MoveLeader {
        from: Id,
        to: Id,
        purpose: TransferFor,
    },
    Defragment(Id),
    /// Sends nothing. The member kept its leadership, so its turn counts as failed.
    #[strum(serialize = "defragment")]
    FailTurn(Id),
    Disarm {
        member: Id,
        via: Id,
    },
    Compact {
        revision: i64,
        via: Id,
    },
}

/// What leadership is moved for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferFor {
    Removal,
    Turn,
}

impl Action {
    /// As logs, metrics and JSON name it.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    pub fn member(&self) -> Option<Id> {
        match *self {
            Self::Remove { member, .. }
            | Self::Promote { member, .. }
            | Self::MoveLeader { from: member, .. }
            | Self::Defragment(member)
            | Self::FailTurn(member)
            | Self::Disarm { member, .. } => Some(member),
            Self::Hook(_) | Self::Release(_) | Self::Compact { .. } => None,
        }
    }

    /// Whether etcd is left alone for the settle time after this action. That holds even if the action fails,
    /// because a call that timed out may still take effect.
    pub fn unsettles(&self) -> bool {
        !matches!(self, Self::Hook(_) | Self::Release(_) | Self::FailTurn(_) | Self::Disarm { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub action: Action,
    /// The member, with its name and ID, or the host.
    pub object: String,
    pub reason: String,
}

impl Step {
    pub fn new(action: Action, object: impl ToString, reason: impl Into<String>) -> Self {
        Self { action, object: object.to_string(), reason: reason.into() }
    }

    pub fn key(&self) -> StepKey {
        StepKey { action: self.action.name(), object: self.object.clone() }
    }
}

/// Why a step did not work.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// The member's disk is full or broken.
    #[error("{0}")]
    Disk(String),
    /// A turn may have begun, and did not end well. The member may be dead, or still at it.
    #[error("{0}")]
    Unfinished(String),
    #[error("{0}")]
    Other(String),
}

/// Equal for two tries at the same step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepKey {
    action: &'static str,
    object: String,
}

/// The reasons of the condition `MembershipBlocked`, the most telling first. Their names are stored as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Blocked {
    OtherOwner,
    NoInventory,
    UnhealthyVoter,
    StuckLearner,
    NoDesiredCount,
    AwaitingReplacement,
    Ambiguous,
    HealthyOrphan,
}

#[derive(Clone, Debug)]
pub struct Blockage {
    pub reason: Blocked,
    pub text: String,
}

/// Work that is wanted and not done. Its text stays the same while it lasts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub blocked: Option<Blocked>,
    pub text: String,
}

impl Wait {
    pub fn new(text: impl Into<String>) -> Self {
        Self { blocked: None, text: text.into() }
    }

    pub fn blocked(reason: Blocked, text: impl Into<String>) -> Self {
        Self { blocked: Some(reason), text: text.into() }
    }
}

/// Steps that are each safe now, the most pressing first. Only one is taken before the next look.
#[derive(Debug, Default)]
pub struct Proposal {
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
}

impl From<Step> for Proposal {
    fn from(step: Step) -> Self {
        Self { steps: vec![step], waits: Vec::new() }
    }
}

impl From<Wait> for Proposal {
    fn from(wait: Wait) -> Self {
        Self { steps: Vec::new(), waits: vec![wait] }
    }
}
