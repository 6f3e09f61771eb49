//! Why a step that takes pods out of service is kept back, as data. `rules::holds` says when each hold applies.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::{Mono, Wall};
use crate::nodes::config::settings::Settings;

use super::Tally;

/// In order of precedence. The names are part of the metrics, the logs and the stored report.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Hold {
    Starting,
    Paused,
    Policy,
    MassSilence,
    FullDisruption,
    ZoneBrake,
    RateLimit,
    /// The API server is not serving kubelets.
    Blind,
    /// A mass silence is suspected, and its live list of Leases has yet to come.
    Unconfirmed,
    /// The node is Unknown, and heard again.
    Returning,
    /// Blind time has just ended.
    Reconnecting,
}

impl Hold {
    /// Whether a node that meets this hold gets an event. The others pass in moments, or concern all nodes alike.
    pub fn is_announced(self) -> bool {
        !matches!(self, Self::Blind | Self::Unconfirmed | Self::Reconnecting)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Held {
    pub hold: Hold,
    pub cause: HoldCause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldCause {
    NodesNotListed,
    ControlsNotLoaded,
    LearningWhoIsQuiet,
    /// `None` lasts until it is resumed.
    PausedUntil(Option<Wall>),
    Pool(String),
    PolicyUnreadable,
    MassSilence,
    MassSilenceJustEnded,
    NoNodeIsReady,
    RateIsZero,
    Brake {
        tally: Tally,
        limit_percent: u32,
    },
    OneNodeEvery(Duration),
    Blind(Option<ApiTrouble>),
    ListingLeases,
    AwaitsStatusPost,
    ServerJustBack,
}

impl HoldCause {
    pub fn of_brake(tally: Tally, settings: &Settings) -> Self {
        let limit_percent = (settings.unhealthy_zone_threshold * 100.0).round() as u32;
        if settings.eviction_rate <= 0.0 { Self::RateIsZero } else { Self::Brake { tally, limit_percent } }
    }
}

/// The controller's own requests keep failing. It is blind too, unless renewals show that kubelets are served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiTrouble {
    pub since: Mono,
    pub canary: Canary,
    pub error: Setback,
}

/// The requests whose fate tells of the kubelets'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount)]
pub enum Canary {
    Probe,
    Lock,
    Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    Error(String),
    NoAnswerWithin(Duration),
}

/// What stands between a node and a step that takes pods out of service.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The first hold that applies.
    pub hold: Option<Hold>,
    /// When everything that shuts the gate has ended. `NEVER` means that this takes an input, not time.
    pub opens: Mono,
    /// When `hold` ends.
    pub hold_ends: Mono,
}

impl Gate {
    pub const OPEN: Self = Self { hold: None, opens: Mono::LONG_AGO, hold_ends: Mono::NEVER };
}

/// The steps of a failover. The names are part of the metrics and the report.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Verdict,
    /// Any change of the node's taints or labels.
    Taint,
    Mark,
    Eviction,
    /// A request to the API server that fencing a node, or bringing it back, needs.
    Fence,
}
