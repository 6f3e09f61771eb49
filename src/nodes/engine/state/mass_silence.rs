//! Mass silence (P3): so many workers went quiet together that the likely fault is their path to the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Notice, QuietShare, WaveCount};
use crate::nodes::safeguard::Safeguard;

use super::cluster::Cluster;
use super::lapse::Lapse;
use super::outbox::Outbox;
use super::record::NodeRecord;
use super::replan::Replan;
use super::wave::{Role, WaveRule, Witness};
use super::zones::SMALLEST_OUTAGE;

/// A count takes a pass over all nodes. While it is only for show, it is made no more often than this.
const SHOWN_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Absent,
    /// The watch says so, and a stalled watch would say the same.
    Suspected { since: Mono },
    /// A live list of Leases, sent at this moment, agrees.
    Confirmed { listed: Mono },
}

/// A node's place in the totals. Only [`MassSilence`] changes one, so seats and totals always agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaveSeat {
    role: Role,
    lapse: Option<Lapse>,
}

impl WaveSeat {
    pub const EMPTY: Self = Self { role: Role::Absent, lapse: None };
}

#[derive(Debug, Default)]
pub struct MassSilence {
    phase: Phase,
    /// The nodes that it holds, or would hold if it were confirmed.
    members: BTreeSet<Name>,
    /// For each node that has left a mass silence and has not turned Ready since, when it left.
    reprieves: BTreeMap<Name, Mono>,
    /// Nodes that have joined the cluster during it. They were not alive before its wave, so they do not dilute it.
    newcomers: BTreeSet<Name>,
    workers: QuietShare,
    /// Of any role.
    quiet_nodes: u32,
    count: Option<WaveCount>,
    counted_at: Option<Mono>,
    /// A node has changed since the last count.
    changed: bool,
}

impl MassSilence {
    pub fn is_confirmed(&self) -> bool {
        matches!(self.phase, Phase::Confirmed { .. })
    }

    pub fn includes(&self, node: &str) -> bool {
        self.members.contains(node)
    }

    pub fn holds(&self, node: &str) -> bool {
        self.is_confirmed() && self.includes(node)
    }

    pub fn suspects(&self, node: &str) -> bool {
        !self.is_confirmed() && self.includes(node)
    }

    pub fn count(&self) -> Option<&WaveCount> {
        self.count.as_ref()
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

    /// When the waves must be counted again.
    pub fn count_due(&self, settings: &Settings) -> Mono {
        let has_waves = self.quiet_nodes >= SMALLEST_OUTAGE;
        let was_idle = self.count.is_none() && self.members.is_empty();
        match rule(settings).filter(|_| self.changed && (has_waves || !was_idle)) {
            None => Mono::NEVER,
            Some(rule) if rule.may_apply(self.workers) || !self.members.is_empty() => Mono::LONG_AGO,
            Some(_) => self.counted_at.map_or(Mono::LONG_AGO, |at| at + SHOWN_EVERY),
        }
    }

    pub fn reseat(&mut self, seat: &mut WaveSeat, role: Role, lapse: Option<Lapse>) {
        let new = WaveSeat { role, lapse };
        if new != *seat {
            self.add(*seat, -1);
            self.add(new, 1);
            *seat = new;
            self.changed = true;
        }
    }

    pub fn unseat(&mut self, node: &str, mut seat: WaveSeat) {
        self.reseat(&mut seat, Role::Absent, None);
        self.reprieves.remove(node);
        self.newcomers.remove(node);
        self.changed = true;
    }

    pub fn node_added(&mut self, node: &Name) {
        if self.is_confirmed() {
            self.newcomers.insert(node.clone());
        }
    }

    /// A node has changed its labels, and so perhaps its zone.
    pub fn node_relabelled(&mut self) {
        self.changed = true;
    }

    pub fn node_recovered(&mut self, node: &str) {
        self.reprieves.remove(node);
        self.changed |= self.includes(node);
    }

    /// `listed` is when the newest live list of Leases was sent.
    pub fn judge(
        &mut self,
        cluster: &Cluster,
        settings: &Settings,
        listed: Mono,
        now: Mono,
        outbox: &mut Outbox,
    ) -> Replan {
        let mut replan = Replan::Nothing;
        if let Some(rule) = rule(settings).filter(|_| now >= self.count_due(settings)) {
            replan = self.recount(cluster, rule, now);
        }
        let before = self.phase;
        self.phase = match before {
            _ if self.members.is_empty() => Phase::Absent,
            Phase::Absent if listed < now => Phase::Suspected { since: now },
            Phase::Suspected { since } if listed < since => before,
            Phase::Absent | Phase::Suspected { .. } | Phase::Confirmed { .. } => Phase::Confirmed { listed },
        };
        if self.is_confirmed() == matches!(before, Phase::Confirmed { .. }) {
            return replan;
        }
        self.changed |= !std::mem::take(&mut self.newcomers).is_empty();
        outbox.push(Notice::MassSilence(self.is_confirmed()));
        Replan::All
    }

    fn recount(&mut self, cluster: &Cluster, rule: WaveRule, now: Mono) -> Replan {
        self.changed = false;
        self.counted_at = Some(now);
        let mut members = BTreeSet::new();
        self.count = None;
        // Neither kind of time is always right, so a wave by either one is held.
        let differ = cluster.nodes().filter_map(|record| record.wave.lapse).any(|it| it.observed != it.claimed);
        let timelines: [fn(Lapse) -> Mono; 2] = [|lapse| lapse.observed, |lapse| lapse.claimed];
        for time_of in timelines.into_iter().take(if differ { 2 } else { 1 }) {
            let witnesses: Vec<Witness> = cluster.nodes().map(|record| self.witness(record, time_of)).collect();
            let waves = rule.find(&witnesses);
            let covered = cluster.nodes().zip(witnesses).filter(|(_, witness)| rule.covers(&waves, *witness));
            let was_empty = members.is_empty();
            members.extend(covered.map(|(record, _)| record.name().clone()));
            if self.count.is_none() || (was_empty && !members.is_empty()) {
                self.count = waves.count.filter(|_| self.quiet_nodes >= SMALLEST_OUTAGE);
            }
        }
        let lasts = !members.is_empty();
        let leavers: Vec<&NodeRecord> =
            self.members.difference(&members).filter_map(|name| cluster.get(name)).collect();
        for record in leavers {
            let WaveSeat { role, lapse } = record.wave;
            let is_back = lapse.is_none() && !record.node().is_unknown();
            if is_back || role == Role::Absent {
                continue;
            }
            // A member that renews again, and has yet to post, stays for as long as the others do.
            if lasts && lapse.is_none() {
                members.insert(record.name().clone());
            } else if self.is_confirmed() {
                self.reprieves.insert(record.name().clone(), now);
            }
        }
        let moved = self.members.symmetric_difference(&members).cloned().collect();
        self.members = members;
        Replan::Nodes(moved)
    }

    fn witness<'a>(&self, record: &'a NodeRecord, time_of: fn(Lapse) -> Mono) -> Witness<'a> {
        let time_of = if Safeguard::OnlyTheWave.is_on() { time_of } else { |_| Mono::START };
        let WaveSeat { role, lapse } = record.wave;
        let role = if lapse.is_none() && self.newcomers.contains(record.name()) { Role::Absent } else { role };
        Witness { zone: record.seat.zone(), role, lapse: lapse.map(time_of) }
    }

    fn add(&mut self, seat: WaveSeat, sign: i32) {
        let add = |field: &mut u32, applies: bool| *field = field.saturating_add_signed(if applies { sign } else { 0 });
        add(&mut self.quiet_nodes, seat.lapse.is_some());
        add(&mut self.workers.of, seat.role == Role::Worker);
        add(&mut self.workers.quiet, seat.role == Role::Worker && seat.lapse.is_some());
    }
}

fn rule(settings: &Settings) -> Option<WaveRule> {
    Some(WaveRule { threshold: settings.mass_silence_threshold?, grace: settings.monitor_grace })
}
