//! The reasons for which a step that takes pods out of service is kept back. `rules::holds` says when each applies.

use crate::base::time::Mono;

/// In order of precedence. The names are part of the metrics and the logs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::IntoStaticStr, strum::VariantArray,
)]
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
