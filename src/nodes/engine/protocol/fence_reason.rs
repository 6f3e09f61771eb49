//! Why a fence stands where it does, as data.

use std::time::Duration;

use crate::model::{MachineId, Name};
use crate::nodes::config::fencing::address::NoAddress;
use crate::nodes::config::ledger::Halt;

use super::Held;

/// The names are part of the metrics and the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FencePhase {
    /// None of the node's devices can be believed, or one reads another machine.
    Untrusted,
    /// A device errs, hangs or does not switch.
    Failing,
    /// The node is unheard, and its power is being read.
    Watching,
    /// A hold, a halt or a limit keeps back the next step.
    Held,
    PoweringOff,
    Emptying,
    Off,
    PoweringOn,
    /// The node has booted, and still has the taint.
    Returning,
    /// The node was fenced, and had not been off.
    Running,
}

/// Why no device is acted on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FencingStop {
    LedgerNotLoaded,
    LedgerUnreadable(String),
    /// It stops only power-offs.
    LedgerUnwritten(String),
    Halted(Halt),
}

/// Whether a device is believed and switched (F7).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Known(KnownBy),
    /// It names no machine, or the node has no identity, and nobody has vouched for it.
    Unknown,
    Mismatch(MachineId),
    /// It is aimed at the UUID that the node had before its last boot.
    NewUuid,
    /// Another node has the same device and plug.
    Shared,
    /// It has yet to read On while the node sends heartbeats.
    NeverOn,
    /// The node was heard after it read Off.
    Doubted,
    /// It keeps reading Off while the node is heard.
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KnownBy {
    Uuid,
    Identity,
    Vouch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    GroupSaysSo,
    OwnHost,
    Cordoned,
}

/// What a fenced node still holds that could write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remains {
    PodsNotListed,
    Pods { count: usize, example: String },
    Attachments(usize),
    AttachmentsNotListed(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FenceReason {
    // Whether the node is heard or not.
    GroupIsOff(String),
    NotListed {
        group: String,
    },
    NoAddress(NoAddress),
    /// The devices' own views say it all.
    DeviceTrouble,
    RestoringFeed,
    Stopped(FencingStop),
    Held(Held),

    // A device reads Off.
    ProvenOff,
    AwaitsVeto,
    AwaitsBystanders {
        of: Name,
        example: Name,
    },
    MayBeHibernated,

    // The machine may still run.
    NoKnownDevice,
    Exempt(Exemption),
    BeforeVerdict,
    NotSilentLongEnough {
        after: Duration,
    },
    Booting,
    NotTainted,
    NoPodNeedsIt,
    Tolerated {
        pod: String,
    },
    NotEvicted {
        pod: String,
    },
    ReadingVolumes,
    VolumesUnreadable(String),
    PodCannotMove {
        pod: String,
    },
    NoOtherNode,
    ControlPlaneIsNeeded,
    ControlPlaneHasNoWorkload,
    AwaitsReplica {
        pod: String,
    },
    Latched,
    BudgetSpent {
        group: String,
        max_per_hour: u32,
    },
    AwaitsTurn {
        of: Name,
    },
    NothingToSwitch,
    AwaitsOff,
    PoweringOff {
        agent: String,
    },

    // The node has the taint.
    NoController {
        has_booted: bool,
    },
    RestoringRecord,
    WasRunning,
    NoBootId,
    Emptying(Remains),
    LeftOff,
    BeforePowerOn(Option<Remains>),
    AwaitsBoot,
    AwaitsReady,
    BeforeLift(Option<Remains>),
    AnothersTaint {
        is_ready: bool,
        remains: Option<Remains>,
    },
}

impl FenceReason {
    pub fn phase(&self) -> FencePhase {
        match self {
            Self::GroupIsOff(_)
            | Self::NotListed { .. }
            | Self::NoAddress(_)
            | Self::DeviceTrouble
            | Self::NoKnownDevice => FencePhase::Untrusted,
            Self::ProvenOff
            | Self::AwaitsVeto
            | Self::AwaitsBystanders { .. }
            | Self::MayBeHibernated
            | Self::Exempt(_)
            | Self::BeforeVerdict
            | Self::NotSilentLongEnough { .. }
            | Self::Booting
            | Self::NotTainted
            | Self::NoPodNeedsIt
            | Self::Tolerated { .. }
            | Self::NotEvicted { .. }
            | Self::ReadingVolumes
            | Self::PodCannotMove { .. }
            | Self::ControlPlaneHasNoWorkload
            | Self::AwaitsTurn { .. }
            | Self::NothingToSwitch => FencePhase::Watching,
            Self::Stopped(_)
            | Self::Held(_)
            | Self::VolumesUnreadable(_)
            | Self::NoOtherNode
            | Self::ControlPlaneIsNeeded
            | Self::AwaitsReplica { .. }
            | Self::Latched
            | Self::BudgetSpent { .. } => FencePhase::Held,
            Self::AwaitsOff | Self::PoweringOff { .. } => FencePhase::PoweringOff,
            Self::AnothersTaint { is_ready: true, .. } | Self::NoBootId | Self::AwaitsReady | Self::BeforeLift(_) => {
                FencePhase::Returning
            }
            Self::AnothersTaint { remains: Some(_), .. } | Self::RestoringRecord | Self::Emptying(_) => {
                FencePhase::Emptying
            }
            Self::NoController { has_booted: true } => FencePhase::Returning,
            Self::AnothersTaint { .. } | Self::NoController { .. } | Self::LeftOff => FencePhase::Off,
            Self::RestoringFeed | Self::BeforePowerOn(_) | Self::AwaitsBoot => FencePhase::PoweringOn,
            Self::WasRunning => FencePhase::Running,
        }
    }
}

/// What a patch does to a node's fence, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FenceWrite {
    Taint { agents: Vec<String>, after_power_off: bool },
    Lift,
    // With the others, the record alone changes.
    Intent { agent: String },
    OnAgain,
    Running,
    Restore,
    Forget,
}
