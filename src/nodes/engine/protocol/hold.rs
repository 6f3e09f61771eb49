//! The reasons for which a step that takes pods out of service is kept back. `rules::holds` says when each applies.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::time::Mono;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hold {
    Starting,
    Paused,
    Policy,
    MassSilence,
    FullDisruption,
    ZoneBrake,
    RateLimit,
}

impl Hold {
    pub const ALL: [Self; 7] = [
        Self::Starting,
        Self::Paused,
        Self::Policy,
        Self::MassSilence,
        Self::FullDisruption,
        Self::ZoneBrake,
        Self::RateLimit,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Paused => "paused",
            Self::Policy => "policy",
            Self::MassSilence => "mass-silence",
            Self::FullDisruption => "full-disruption",
            Self::ZoneBrake => "zone-brake",
            Self::RateLimit => "rate-limit",
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// What stands between a node and a step that takes pods out of service.
#[derive(Clone, Copy, Debug)]
pub struct Gate {
    /// The first hold that applies. A gate can be shut without one, while evidence is in doubt.
    pub hold: Option<Hold>,
    /// When everything that shuts the gate has ended. `NEVER` means that this takes an input, not time.
    pub opens: Mono,
    /// When `hold` ends.
    pub hold_ends: Mono,
}
