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
