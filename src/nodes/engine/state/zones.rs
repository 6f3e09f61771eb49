//! Zone states, the rates that follow from them, and each zone's queue for NoExecute taints (E1).

use std::collections::BTreeMap;

use crate::base::time::Mono;
use crate::model::{Name, Node};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Notice, Tally, TokenBucket, ZoneState};

use super::outbox::Outbox;
use super::queue::Queue;
use super::replan::Replan;

/// Fewer nodes than this are never a partial disruption or a mass silence.
pub const SMALLEST_OUTAGE: u32 = 3;

/// A node's place in its zone's tally. Only [`Zones`] makes or changes one, so seats and tallies always agree.
#[derive(Debug)]
pub struct ZoneSeat {
    zone: Name,
    count: ZoneCount,
}

impl ZoneSeat {
    pub fn zone(&self) -> &Name {
        &self.zone
    }

    pub fn is_quiet(&self) -> bool {
        self.count.quiet
    }
}

/// What one node adds to its zone's tally.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ZoneCount {
    counted: bool,
    ready: bool,
    quiet: bool,
}

impl ZoneCount {
    fn of(node: &Node, quiet: bool) -> Self {
        Self { counted: node.counts_in_zone(), ready: node.is_ready(), quiet }
    }

    fn add_to(self, tally: &mut Tally, sign: i32) {
        let add = |field: &mut u32, applies: bool| {
            if applies {
                debug_assert!(field.checked_add_signed(sign).is_some(), "a node left a tally that it was not in");
                *field = field.saturating_add_signed(sign);
            }
        };
        add(&mut tally.members, true);
        if self.counted {
            add(&mut tally.counted, true);
            add(&mut tally.unhealthy, !self.ready);
            add(&mut tally.quiet, self.quiet);
            add(&mut tally.unhealthy_or_quiet, !self.ready || self.quiet);
        }
    }
}

pub fn share(part: u32, whole: u32) -> f64 {
    f64::from(part) / f64::from(whole)
}

fn state_of(unhealthy: u32, counted: u32, settings: &Settings) -> ZoneState {
    if counted > 0 && unhealthy == counted {
        ZoneState::FullDisruption
    } else if unhealthy >= SMALLEST_OUTAGE && share(unhealthy, counted) >= settings.unhealthy_zone_threshold {
        ZoneState::PartialDisruption
    } else {
        ZoneState::Normal
    }
}

fn rate_of(unhealthy: u32, counted: u32, all_zones_down: bool, settings: &Settings) -> f64 {
    if all_zones_down {
        return 0.0;
    }
    match state_of(unhealthy, counted, settings) {
        ZoneState::PartialDisruption if counted > settings.large_cluster_size => settings.secondary_eviction_rate,
        ZoneState::PartialDisruption => 0.0,
        ZoneState::Initial | ZoneState::Normal | ZoneState::FullDisruption => settings.eviction_rate,
    }
}

#[derive(Debug, Default)]
pub struct Zone {
    tally: Tally,
    state: ZoneState,
    queue: Queue,
    bucket: TokenBucket,
}

impl Zone {
    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn state(&self) -> ZoneState {
        self.state
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn rate(&self) -> f64 {
        self.bucket.rate()
    }

    /// When the zone may next taint a node.
    pub fn tokens(&self) -> TokenBucket {
        self.bucket
    }

    pub fn token_at(&self) -> Mono {
        self.bucket.token_at()
    }
}

/// What a node wants of its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneNeed {
    Nothing,
    /// The node may soon want a token, so it must be planned again when the zone's rate changes.
    Rate,
    Token,
}

#[derive(Debug, Default)]
pub struct Zones {
    by_key: BTreeMap<Name, Zone>,
    /// The nodes that need their zone's rate or a token, each with that zone.
    dependants: BTreeMap<Name, Name>,
    full_disruption: bool,
    /// A tally has changed since the zones were last judged.
    recounted: bool,
}

impl Zones {
    pub fn get(&self, key: &str) -> Option<&Zone> {
        self.by_key.get(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Zone)> {
        self.by_key.iter()
    }

    fn total(&self, field: fn(&Tally) -> u32) -> u32 {
        self.by_key.values().map(|zone| field(&zone.tally)).sum()
    }

    /// No counted node anywhere is Ready.
    pub fn in_full_disruption(&self) -> bool {
        self.full_disruption
    }

    /// The first node that `may_go` in the queue of a zone that has a token.
    pub fn next_with_token(&self, may_go: impl Fn(&Name) -> bool, now: Mono) -> Option<&Name> {
        if self.dependants.is_empty() {
            return None;
        }
        let mut with_token = self.by_key.values().filter(|zone| zone.token_at() <= now);
        with_token.find_map(|zone| zone.queue.iter().find(|name| may_go(name)))
    }

    /// When each zone that has a queue gets its next token.
    pub fn awaited_tokens(&self) -> impl Iterator<Item = Mono> {
        self.by_key.values().filter(|zone| zone.queue.len() > 0).map(Zone::token_at)
    }

    pub fn seat(&mut self, node: &Node) -> ZoneSeat {
        self.join(&node.zone_key(), ZoneCount::of(node, false))
    }

    /// Follows a node from one version to the next.
    pub fn reseat(&mut self, seat: &mut ZoneSeat, new: &Node, relabelled: bool) {
        let count = ZoneCount::of(new, seat.count.quiet);
        if count == seat.count && !relabelled {
            return;
        }
        let key = new.zone_key();
        if *seat.zone != key {
            self.set_need(&new.name, seat, ZoneNeed::Nothing);
        }
        self.leave(seat);
        *seat = self.join(&key, count);
    }

    pub fn set_quiet(&mut self, seat: &mut ZoneSeat, quiet: bool) {
        if quiet != seat.count.quiet {
            self.leave(seat);
            *seat = self.join(&seat.zone, ZoneCount { quiet, ..seat.count });
        }
    }

    pub fn unseat(&mut self, name: &Name, seat: ZoneSeat) {
        self.set_need(name, &seat, ZoneNeed::Nothing);
        self.leave(&seat);
    }

    pub fn set_need(&mut self, name: &Name, seat: &ZoneSeat, need: ZoneNeed) {
        if let Some(zone) = self.by_key.get_mut(&seat.zone) {
            zone.queue.set(name, need == ZoneNeed::Token);
        }
        match need {
            ZoneNeed::Nothing => self.dependants.remove(name),
            ZoneNeed::Rate | ZoneNeed::Token => self.dependants.insert(name.clone(), seat.zone.clone()),
        };
    }

    pub fn spend_token(&mut self, key: &str, at: Mono) {
        if let Some(zone) = self.by_key.get_mut(key) {
            zone.bucket.spend(at);
        }
    }

    pub fn refund_token(&mut self, key: &str, spent: Mono) {
        if let Some(zone) = self.by_key.get_mut(key) {
            zone.bucket.refund(spent);
        }
    }

    /// Another replica's taint uses up our token too, so that a change of leader does not beat the rate.
    pub fn count_foreign_taint(&mut self, key: &str, at: Mono) {
        if let Some(zone) = self.by_key.get_mut(key) {
            zone.bucket.spent_elsewhere(at);
        }
    }

    /// `LONG_AGO` ends the doubt.
    pub fn doubt_tokens_until(&mut self, at: Mono) {
        self.by_key.values_mut().for_each(|zone| zone.bucket.set_maybe_spent(at));
    }

    pub fn needs_judging(&self) -> bool {
        self.recounted
    }

    /// Brings states and rates up to date with the tallies.
    pub fn judge(&mut self, settings: &Settings, now: Mono, outbox: &mut Outbox) -> Replan {
        self.recounted = false;
        self.by_key.retain(|_, zone| zone.tally.members > 0);
        let counted = self.total(|tally| tally.counted);
        let all_unhealthy = counted > 0 && self.total(|tally| tally.unhealthy) == counted;
        let all_doubtful = counted > 0 && self.total(|tally| tally.unhealthy_or_quiet) == counted;
        let mut new_rates = Vec::new();
        for (key, zone) in &mut self.by_key {
            let tally = zone.tally;
            let old_rate = zone.rate();
            let stock_rate = rate_of(tally.unhealthy, tally.counted, all_unhealthy, settings);
            let cautious_rate = rate_of(tally.unhealthy_or_quiet, tally.counted, all_doubtful, settings);
            zone.bucket.set_rates(stock_rate, cautious_rate, now);
            if zone.rate() != old_rate {
                new_rates.push(key);
            }
            let state = state_of(tally.unhealthy, tally.counted, settings);
            if state != zone.state {
                zone.state = state;
                outbox.push(Notice::Zone { key: key.clone(), state, tally });
            }
        }
        if self.full_disruption != all_unhealthy {
            self.full_disruption = all_unhealthy;
            outbox.push(Notice::FullDisruption(all_unhealthy));
            return Replan::All;
        }
        if new_rates.is_empty() {
            return Replan::Nothing;
        }
        let affected = self.dependants.iter().filter(|(_, zone)| new_rates.binary_search(zone).is_ok());
        Replan::Nodes(affected.map(|(name, _)| name.clone()).collect())
    }

    fn join(&mut self, key: &str, count: ZoneCount) -> ZoneSeat {
        // The nodes of a zone share one copy of its key.
        let zone = self.by_key.get_key_value(key).map_or_else(|| key.into(), |(shared, _)| shared.clone());
        count.add_to(&mut self.by_key.entry(zone.clone()).or_default().tally, 1);
        self.recounted = true;
        ZoneSeat { zone, count }
    }

    fn leave(&mut self, seat: &ZoneSeat) {
        if let Some(zone) = self.by_key.get_mut(&seat.zone) {
            seat.count.add_to(&mut zone.tally, -1);
            self.recounted = true;
        }
    }
}
