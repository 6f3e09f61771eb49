//! What the engine saw happen or concluded, for logs, Kubernetes events and the history. Nothing depends on delivery.

use std::time::Duration;

use chrono::TimeDelta;

use crate::base::time::Wall;
use crate::model::{ConditionStatus, Name, Note, Pod, Version};
use crate::nodes::config::pause::Scope;

use super::{ApiTrouble, ApiWrite, FenceOrigin, FenceView, Held, NodeRef, Suspicion, Tally, Tolerance, ZoneState};

#[derive(Clone, Debug)]
pub enum Event {
    /// `zone` is the zone's key.
    Node {
        node: NodeRef,
        zone: Name,
        what: NodeEvent,
    },
    /// The time since the node's last heartbeat, less blind time.
    Heartbeat {
        node: Name,
        pool: Option<usize>,
        gap: Duration,
        missed_a_renewal: bool,
    },
    /// `found` says that it was there when the pause was first loaded.
    Paused {
        scope: Scope,
        found: bool,
    },
    /// `note` is of whoever ended it.
    Resumed {
        scope: Scope,
        note: Note,
    },
    EvictionStarted(Pod),
    EvictionCancelled(Pod),
    /// Given for the first refusal, and again whenever its cause changes.
    EvictionRefused {
        pod: Pod,
        cause: String,
    },
    Zone {
        key: Name,
        state: ZoneState,
        tally: Tally,
    },
    FullDisruption(bool),
    MassSilence(bool),
    Blind(Option<ApiTrouble>),
    ServedAgain {
        after: Duration,
    },
    /// In a dry run: stock went first with something that we were about to do.
    StockWasFirst {
        action: &'static str,
        object: String,
        why: Agreement,
    },
    Disagreement(Disagreement),
}

#[derive(Clone, Debug)]
pub enum NodeEvent {
    // What a leader has concluded.
    Registered,
    Held(Held),
    /// Its fence has entered another phase.
    FencePhase(Box<FenceView>),
    /// It has become a suspect, or with `None` its kubelet or its machine has answered again.
    Suspicion(Option<Suspicion>),

    // What any replica has seen, whoever did it.
    /// Ready has changed, or was found so when this process first listed the nodes.
    Ready {
        status: ConditionStatus,
        since: Option<Wall>,
        heard: Option<Wall>,
        powered_off: bool,
        rebooted: bool,
        /// The Node's version that shows it.
        version: Version,
    },
    /// With the pod's version that shows it.
    PodMarked(Version),
    PodEvicted {
        pod: String,
        stateful: bool,
        why: EvictionCause,
    },
    Released(Note),
    FenceStep(FenceStep),
    Deleted,
}

#[derive(Clone, Debug)]
pub enum EvictionCause {
    Taint(Name, Tolerance),
    /// Through the Eviction API, from a machine that does not answer.
    Early,
    /// The taint has gone since.
    NotKnown,
}

#[derive(Clone, Debug)]
pub enum FenceStep {
    Vouched(Note),
    PowerOffBegan,
    Fenced(FenceOrigin),
    AnothersTaint,
    OnAgain,
    WasRunning,
    Lifted,
}

/// Why we would have done the same as stock.
#[derive(Clone, Debug)]
pub enum Agreement {
    SilentFor(Duration),
    NodeIsSilent(Name),
    NextInQueue,
    Due,
}

/// In a dry run: something that one of the two controllers did, and the other did not.
#[derive(Clone, Debug)]
pub struct Disagreement {
    pub action: &'static str,
    pub object: String,
    /// The node, where the object is its zone.
    pub node: Option<Name>,
    pub why: Difference,
}

#[derive(Clone, Debug)]
pub enum Difference {
    // Only we would have acted.
    NotFollowed(Box<ApiWrite>),
    OneTaintMore,

    // Only stock has. The spans are since the node's last heartbeat, or since it was first seen.
    Held(Held),
    FasterThanRate,
    NoDeadline,
    DeadlineLaterBy(Duration),
    FirstSeen(Duration),
    Heard(Duration),
    HeardWithSkew(Duration, TimeDelta),
}

impl Difference {
    /// The controller that acted. This and the cause are part of the metrics and the report.
    pub fn only(&self) -> &'static str {
        if matches!(self, Self::NotFollowed(_) | Self::OneTaintMore) { "nodepulse" } else { "stock" }
    }

    pub fn cause(&self) -> &'static str {
        match self {
            Self::NotFollowed(_) | Self::OneTaintMore => "stock-did-not",
            Self::Held(held) => held.hold.into(),
            Self::FasterThanRate => "rate-limit",
            Self::NoDeadline | Self::DeadlineLaterBy(_) => "deadline",
            Self::FirstSeen(_) => "starting",
            Self::Heard(_) => "heard",
            Self::HeardWithSkew(..) => "clock",
        }
    }
}
