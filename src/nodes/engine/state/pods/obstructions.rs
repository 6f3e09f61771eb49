//! The namespaces in which writes to pods hang or are refused, as behind an admission webhook that is down (E8).
//!
//! Their pods get a lane of their own. Otherwise they would keep out the eviction that repairs the webhook.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{Name, Pod, Uid};
use crate::nodes::engine::protocol::HANGS_AFTER;
use crate::nodes::engine::state::{Ending, PodWrite};

const REFUSALS_IN_A_ROW: u8 = 3;

/// It is longer than a pod's longest backoff, so that retries keep their namespace known.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Each change has all queued pods planned again, so changes are gathered.
const REVIEW_EVERY: Duration = Duration::from_millis(250);

/// Writes that one webhook is likely to treat alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    namespace: Name,
    /// Otherwise they patch the status.
    deletes: bool,
}

impl Group {
    fn of(pod: &Pod, write: PodWrite) -> Self {
        Self { namespace: pod.namespace.clone(), deletes: write.deletes() }
    }
}

#[derive(Debug)]
struct Strikes {
    in_a_row: u8,
    last: Mono,
}

#[derive(Debug)]
pub struct Obstructions {
    /// By when they were sent.
    in_flight: BTreeMap<(Mono, Uid), Group>,
    strikes: BTreeMap<Group, Strikes>,
    strikes_changed: bool,
    /// As of the last review.
    obstructed: BTreeSet<Group>,
    reviewed_at: Mono,
}

impl Default for Obstructions {
    fn default() -> Self {
        Self {
            in_flight: BTreeMap::new(),
            strikes: BTreeMap::new(),
            strikes_changed: false,
            obstructed: BTreeSet::new(),
            reviewed_at: Mono::LONG_AGO,
        }
    }
}

impl Obstructions {
    pub fn is_empty(&self) -> bool {
        self.obstructed.is_empty()
    }

    pub fn blocks(&self, pod: &Pod, write: PodWrite) -> bool {
        !self.is_empty() && self.obstructed.contains(&Group::of(pod, write))
    }

    pub fn begin(&mut self, pod: &Pod, write: PodWrite, sent: Mono) {
        self.in_flight.insert((sent, pod.uid.clone()), Group::of(pod, write));
    }

    pub fn finish(&mut self, pod: &Pod, sent: Mono, ending: &Ending, now: Mono) {
        let Some(group) = self.in_flight.remove(&(sent, pod.uid.clone())) else { return };
        // A write can hang and then go through: so it does behind a webhook whose failures are ignored.
        if now >= sent + HANGS_AFTER {
            self.strike(group, REFUSALS_IN_A_ROW, now);
        } else if ending.is_done() {
            self.strikes_changed |= self.strikes.remove(&group).is_some();
        } else if ending.is_refusal() {
            self.strike(group, 1, now);
        }
    }

    pub fn review_due(&self) -> Mono {
        let hangs = self.in_flight.keys().map(|(sent, _)| *sent + HANGS_AFTER).find(|at| *at > self.reviewed_at);
        let changed = self.strikes_changed.then_some(Mono::LONG_AGO);
        let sweep = (!self.strikes.is_empty()).then(|| self.reviewed_at + FORGET_AFTER);
        [hangs, changed, sweep]
            .into_iter()
            .flatten()
            .min()
            .map_or(Mono::NEVER, |at| at.max(self.reviewed_at + REVIEW_EVERY))
    }

    /// Returns whether any pod may have changed lanes.
    pub fn review(&mut self, now: Mono) -> bool {
        if now < self.review_due() {
            return false;
        }
        self.reviewed_at = now;
        self.strikes_changed = false;
        self.strikes.retain(|_, strikes| now < strikes.last + FORGET_AFTER);
        let hanging =
            self.in_flight.iter().take_while(|((sent, _), _)| now >= *sent + HANGS_AFTER).map(|(_, group)| group);
        let struck = self.strikes.iter().filter(|(_, strikes)| strikes.in_a_row >= REFUSALS_IN_A_ROW);
        let obstructed: BTreeSet<Group> = hanging.chain(struck.map(|(group, _)| group)).cloned().collect();
        let changed = obstructed != self.obstructed;
        self.obstructed = obstructed;
        changed
    }

    fn strike(&mut self, group: Group, weight: u8, now: Mono) {
        let strikes = self.strikes.entry(group).or_insert(Strikes { in_a_row: 0, last: now });
        *strikes = Strikes { in_a_row: strikes.in_a_row.saturating_add(weight), last: now };
        self.strikes_changed = true;
    }
}
