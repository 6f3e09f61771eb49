//! Mass silence (P3): so many workers are quiet that the likely fault is their path to the API server.

use std::collections::BTreeMap;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Notice, Tally};

use super::outbox::Outbox;
use super::replan::Replan;
use super::zones::{SMALLEST_OUTAGE, Zones, share};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Absent,
    /// The watch says so, and a stalled watch would say the same.
    Suspected { since: Mono },
    /// A live list of Leases, sent at this moment, agrees.
    Confirmed { listed: Mono },
}

#[derive(Debug, Default)]
pub struct MassSilence {
    phase: Phase,
    /// Enough workers were quiet at the last count.
    mostly_quiet: bool,
    /// For each node that a mass silence held and that has not turned Ready since, when that silence ended.
    reprieves: BTreeMap<Name, Mono>,
}

impl MassSilence {
    pub fn is_suspected(&self) -> bool {
        matches!(self.phase, Phase::Suspected { .. })
    }

    pub fn is_confirmed(&self) -> bool {
        matches!(self.phase, Phase::Confirmed { .. })
    }

    /// The node gets one more grace period from then: kubelets come back one by one, and renew before they post.
    pub fn reprieved_at(&self, node: &str) -> Option<Mono> {
        self.reprieves.get(node).copied()
    }

    /// A suspicion is checked at once, and a mass silence again each grace period, in case the watch hides its end.
    pub fn lease_list_due(&self, settings: &Settings) -> Mono {
        match self.phase {
            Phase::Absent => Mono::NEVER,
            Phase::Suspected { since } => since,
            Phase::Confirmed { listed } => listed + settings.monitor_grace,
        }
    }

    /// The node is Ready again, or gone.
    pub fn forget(&mut self, node: &str) {
        self.reprieves.remove(node);
    }

    pub fn recount(&mut self, zones: &Zones, settings: &Settings) {
        self.mostly_quiet = settings.mass_silence_threshold.is_some_and(|threshold| {
            let is_quiet = |tally: Tally| tally.workers == 0 || share(tally.quiet_workers, tally.workers) >= threshold;
            zones.total(|tally| tally.quiet_workers) >= SMALLEST_OUTAGE
                && zones.iter().all(|(_, zone)| is_quiet(zone.tally()))
        });
    }

    /// `listed` is when the newest live list of Leases was sent, and `held` the nodes that are quiet or Unknown.
    pub fn judge<'a>(
        &mut self,
        held: impl Iterator<Item = &'a Name>,
        listed: Mono,
        now: Mono,
        outbox: &mut Outbox,
    ) -> Replan {
        let before = self.phase;
        self.phase = match before {
            _ if !self.mostly_quiet => Phase::Absent,
            Phase::Absent if listed < now => Phase::Suspected { since: now },
            Phase::Suspected { since } if listed < since => before,
            Phase::Absent | Phase::Suspected { .. } | Phase::Confirmed { .. } => Phase::Confirmed { listed },
        };
        if std::mem::discriminant(&before) == std::mem::discriminant(&self.phase) {
            return Replan::Nothing;
        }
        if self.is_confirmed() {
            outbox.push(Notice::MassSilence(true));
        } else if matches!(before, Phase::Confirmed { .. }) {
            outbox.push(Notice::MassSilence(false));
            self.reprieves.extend(held.map(|name| (name.clone(), now)));
        }
        Replan::All
    }
}
