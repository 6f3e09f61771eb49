//! Whether the Node watch has shown all that the last leader wrote. Until then, it may have spent any token (E1).

use crate::model::Version;

#[derive(Debug, Default)]
pub struct Handover {
    /// The newest version that the watch has delivered.
    watched: Version,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Over,
    Begun,
    /// Our first write has this version, which is later than all of the last leader's.
    Awaits(Version),
}

impl Handover {
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    pub fn begin(&mut self) {
        self.phase = Phase::Begun;
    }

    pub fn wrote(&mut self, version: Version) {
        if self.phase == Phase::Begun {
            self.phase = Phase::Awaits(version);
        }
    }

    pub fn watched(&mut self, version: Version) {
        self.watched = version;
    }

    /// Returns whether the handover has just ended.
    pub fn review(&mut self) -> bool {
        let caught_up = matches!(self.phase, Phase::Awaits(version) if self.watched >= version);
        if caught_up {
            self.phase = Phase::Over;
        }
        caught_up
    }
}
