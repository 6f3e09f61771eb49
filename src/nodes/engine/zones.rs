//! Zone states, the brakes that follow from them, and each zone's queue for NoExecute taints.

use std::collections::BTreeMap;

use crate::base::time::{Mono, token_interval};
use crate::model::{Name, Node};
use crate::nodes::config::settings::Settings;

use super::protocol::{Tally, ZoneState};
use super::schedule::Queue;

/// Fewer nodes than this are never a partial disruption or a mass silence.
const SMALLEST_OUTAGE: u32 = 3;

/// What one node adds to its zone's tally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub counted: bool,
    pub worker: bool,
    pub ready: bool,
    pub quiet: bool,
}

impl Standing {
    pub fn of(node: &Node, quiet: bool) -> Self {
        Self { counted: node.counts_in_zone(), worker: node.is_worker(), ready: node.is_ready(), quiet }
    }
}

impl Tally {
    fn shift(&mut self, Standing { counted, worker, ready, quiet }: Standing, by: i32) {
        self.members = self.members.saturating_add_signed(by);
        let fields = [
            (&mut self.counted, true),
            (&mut self.unhealthy, !ready),
            (&mut self.quiet, quiet),
            (&mut self.unhealthy_or_quiet, !ready || quiet),
            (&mut self.workers, worker),
            (&mut self.quiet_workers, worker && quiet),
        ];
        for (field, _) in fields.into_iter().filter(|(_, applies)| counted && *applies) {
            *field = field.saturating_add_signed(by);
        }
    }

    fn state(&self, unhealthy: u32, settings: &Settings) -> ZoneState {
        if self.counted > 0 && unhealthy == self.counted {
            ZoneState::FullDisruption
        } else if unhealthy >= SMALLEST_OUTAGE && share(unhealthy, self.counted) >= settings.unhealthy_zone_threshold {
            ZoneState::PartialDisruption
        } else {
            ZoneState::Normal
        }
    }

    fn rate(&self, unhealthy: u32, all_zones_down: bool, settings: &Settings) -> f64 {
        match self.state(unhealthy, settings) {
            _ if all_zones_down => 0.0,
            ZoneState::PartialDisruption if self.counted > settings.large_cluster_size => {
                settings.secondary_eviction_rate
            }
            ZoneState::PartialDisruption => 0.0,
            _ => settings.eviction_rate,
        }
    }
}

fn share(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole)
}

#[derive(Debug)]
pub struct Zone {
    pub tally: Tally,
    pub state: ZoneState,
    pub queue: Queue,
    /// The rate that the zone's state gives, as the stock controller counts it.
    refill_rate: f64,
    /// The rate that it would have if its quiet nodes were unhealthy.
    cautious_rate: f64,
    /// The bucket holds one token from this moment on.
    full_at: Mono,
    last_spent: Mono,
    spent_before: Mono,
}

impl Default for Zone {
    fn default() -> Self {
        Self {
            tally: Tally::default(),
            state: ZoneState::Initial,
            queue: Queue::default(),
            refill_rate: 0.0,
            cautious_rate: 0.0,
            full_at: Mono::LONG_AGO,
            last_spent: Mono::LONG_AGO,
            spent_before: Mono::LONG_AGO,
        }
    }
}

impl Zone {
    pub fn rate(&self) -> f64 {
        self.refill_rate.min(self.cautious_rate)
    }

    pub fn token_at(&self) -> Mono {
        self.full_at.max(self.last_spent + token_interval(self.rate()))
    }

    pub fn spend(&mut self, now: Mono) {
        self.spent_before = self.last_spent;
        self.last_spent = now;
        self.full_at = now + token_interval(self.refill_rate);
    }

    /// Takes back the token of a write that certainly did not land, unless another was spent since.
    pub fn refund(&mut self, spent: Mono) {
        if self.last_spent == spent && self.refill_rate > 0.0 {
            self.last_spent = self.spent_before;
            self.full_at = spent;
        }
    }

    /// Another replica's taint uses up our token too, so that a change of leader does not beat the rate.
    pub fn note_foreign_taint(&mut self, at: Mono) {
        self.last_spent = self.last_spent.max(at);
    }

    fn set_refill_rate(&mut self, rate: f64, now: Mono) {
        let keeps_its_bucket = rate > 0.0 && (rate == self.refill_rate || self.full_at <= now);
        if !keeps_its_bucket {
            self.full_at = now + token_interval(rate);
        }
        self.refill_rate = rate;
    }
}

/// What [`Zones::judge`] found to be different.
#[derive(Debug, Default)]
pub struct Changes {
    pub states: Vec<(Name, ZoneState, Tally)>,
    pub rates: Vec<Name>,
}

#[derive(Debug, Default)]
pub struct Zones {
    pub by_key: BTreeMap<Name, Zone>,
    /// No counted node anywhere is Ready.
    pub full_disruption: bool,
    /// Enough workers are quiet in every zone for a mass silence.
    pub mostly_quiet: bool,
    recounted: bool,
}

impl Zones {
    /// Returns the shared copy of the key.
    pub fn join(&mut self, key: &str, standing: Standing) -> Name {
        let key = self.by_key.get_key_value(key).map_or_else(|| key.into(), |(shared, _)| shared.clone());
        self.by_key.entry(key.clone()).or_default().tally.shift(standing, 1);
        self.recounted = true;
        key
    }

    pub fn leave(&mut self, key: &str, standing: Standing) {
        if let Some(zone) = self.by_key.get_mut(key) {
            zone.tally.shift(standing, -1);
            self.recounted = true;
        }
    }

    /// Brings states and rates up to date with the tallies.
    pub fn judge(&mut self, settings: &Settings, now: Mono) -> Changes {
        let mut changes = Changes::default();
        if !std::mem::take(&mut self.recounted) {
            return changes;
        }
        self.by_key.retain(|_, zone| zone.tally.members > 0);
        let tallies = || self.by_key.values().map(|zone| &zone.tally);
        let total = |field: fn(&Tally) -> u32| tallies().map(field).sum::<u32>();
        let all_are = |field: fn(&Tally) -> u32| total(field) > 0 && total(field) == total(|tally| tally.counted);
        let (all_unhealthy, all_doubtful) =
            (all_are(|tally| tally.unhealthy), all_are(|tally| tally.unhealthy_or_quiet));
        self.mostly_quiet = settings.mass_silence_threshold.is_some_and(|threshold| {
            total(|tally| tally.quiet_workers) >= SMALLEST_OUTAGE
                && tallies().all(|tally| tally.workers == 0 || share(tally.quiet_workers, tally.workers) >= threshold)
        });
        self.full_disruption = all_unhealthy;
        for (key, zone) in &mut self.by_key {
            let (tally, old_rate) = (zone.tally, zone.rate());
            zone.set_refill_rate(tally.rate(tally.unhealthy, all_unhealthy, settings), now);
            zone.cautious_rate = tally.rate(tally.unhealthy_or_quiet, all_doubtful, settings);
            if zone.rate() != old_rate {
                changes.rates.push(key.clone());
            }
            let state = tally.state(tally.unhealthy, settings);
            if std::mem::replace(&mut zone.state, state) != state {
                changes.states.push((key.clone(), state, tally));
            }
        }
        changes
    }
}
