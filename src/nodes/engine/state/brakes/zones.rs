//! Zone states, the rates that follow from them, and each zone's queue for NoExecute taints (E1).

use std::collections::BTreeMap;

use crate::base::time::Mono;
use crate::model::{Name, Node, Version};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Event, Tally, TokenBucket, ZoneState};
use crate::nodes::engine::state::{Outbox, Queue, Replan};

/// Fewer nodes than this are never a partial disruption, and seldom a mass silence.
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
    simulated: bool,
    ready: bool,
    quiet: bool,
}

impl ZoneCount {
    fn of(node: &Node, quiet: bool) -> Self {
        Self { counted: node.counts_in_zone(), simulated: node.is_simulated(), ready: node.is_ready(), quiet }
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
    real_nodes: u32,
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
    /// Of the real nodes, and of the simulated ones.
    totals: [Tally; 2],
    full_disruption: [bool; 2],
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

    /// No counted node anywhere is Ready. Simulated nodes decide that only where there are no others.
    pub fn in_full_disruption(&self) -> bool {
        self.full_disruption[usize::from(self.totals[0].members == 0)]
    }

    /// Among the real nodes, and among the simulated ones.
    pub fn full_disruptions(&self) -> [bool; 2] {
        self.full_disruption
    }

    /// Among the nodes of this one's kind.
    pub fn has_full_disruption_around(&self, seat: &ZoneSeat) -> bool {
        self.full_disruption[usize::from(seat.count.simulated)]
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

    pub fn judge_again(&mut self) {
        self.recounted = true;
    }

    pub fn needs_judging(&self) -> bool {
        self.recounted
    }

    /// Brings states and rates up to date with the tallies.
    pub fn judge(&mut self, settings: &Settings, now: Mono, outbox: &mut Outbox) -> Replan {
        self.recounted = false;
        self.by_key.retain(|_, zone| zone.tally.members > 0);
        let all_are =
            |field: fn(Tally) -> u32| self.totals.map(|total| total.counted > 0 && field(total) == total.counted);
        let (all_unhealthy, all_doubtful) = (all_are(|it| it.unhealthy), all_are(|it| it.unhealthy_or_quiet));
        let mut new_rates = Vec::new();
        for (key, zone) in &mut self.by_key {
            let tally = zone.tally;
            let (old_rate, kind) = (zone.rate(), usize::from(zone.real_nodes == 0));
            let stock_rate = rate_of(tally.unhealthy, tally.counted, all_unhealthy[kind], settings);
            let cautious_rate = rate_of(tally.unhealthy_or_quiet, tally.counted, all_doubtful[kind], settings);
            zone.bucket.set_rates(stock_rate, cautious_rate, now);
            if zone.rate() != old_rate {
                new_rates.push(key);
            }
            let state = state_of(tally.unhealthy, tally.counted, settings);
            if state != zone.state {
                zone.state = state;
                outbox.push(Event::Zone { key: key.clone(), state, tally });
            }
        }
        if self.full_disruption != all_unhealthy {
            let before = self.in_full_disruption();
            self.full_disruption = all_unhealthy;
            if self.in_full_disruption() != before {
                outbox.push(Event::FullDisruption(!before));
            }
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
        self.by_key.entry(zone.clone()).or_default();
        let seat = ZoneSeat { zone, count };
        self.count(&seat, 1);
        seat
    }

    fn leave(&mut self, seat: &ZoneSeat) {
        self.count(seat, -1);
    }

    fn count(&mut self, ZoneSeat { zone, count }: &ZoneSeat, sign: i32) {
        if let Some(zone) = self.by_key.get_mut(zone) {
            count.add_to(&mut zone.tally, sign);
            count.add_to(&mut self.totals[usize::from(count.simulated)], sign);
            zone.real_nodes = zone.real_nodes.saturating_add_signed(if count.simulated { 0 } else { sign });
            self.recounted = true;
        }
    }
}

/// Whether the Node watch has shown all that the last leader wrote. Until then, it may have spent any token.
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
