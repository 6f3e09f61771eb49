//! Mass silence (P3): so many workers lost their heartbeats together that the likely fault is their path to the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Event, QuietShare, WaveCount};
use crate::nodes::engine::state::{
    Cluster, Lapse, NodeRecord, Outbox, Replan, Role, SMALLEST_OUTAGE, SMALLEST_WAVE, WaveNode, WaveRule, WaveSeat,
};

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

#[derive(Debug, Default)]
struct Totals {
    workers: QuietShare,
    /// Of any role.
    quiet_nodes: u32,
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
    /// Of the real nodes, and of the simulated ones.
    totals: [Totals; 2],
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
        let has_waves = self.quiet_nodes() >= SMALLEST_WAVE;
        let was_idle = self.count.is_none() && self.members.is_empty();
        match rule(settings).filter(|_| self.changed && (has_waves || !was_idle)) {
            None => Mono::NEVER,
            Some(rule) if self.may_have_a_wave(rule) || !self.members.is_empty() => Mono::LONG_AGO,
            Some(_) => self.counted_at.map_or(Mono::LONG_AGO, |at| at + SHOWN_EVERY),
        }
    }

    fn may_have_a_wave(&self, rule: WaveRule) -> bool {
        self.totals.iter().any(|totals| totals.quiet_nodes > 0 && rule.may_apply(totals.workers))
    }

    fn quiet_nodes(&self) -> u32 {
        self.totals.iter().map(|totals| totals.quiet_nodes).sum()
    }

    pub fn reseat(&mut self, seat: &mut WaveSeat, new: WaveSeat) {
        if new != *seat {
            self.add(*seat, -1);
            self.add(new, 1);
            *seat = new;
            self.changed = true;
        }
    }

    pub fn unseat(&mut self, node: &str, mut seat: WaveSeat) {
        self.reseat(&mut seat, WaveSeat::EMPTY);
        self.reprieves.remove(node);
        self.newcomers.remove(node);
        self.changed = true;
    }

    pub fn node_added(&mut self, node: &Name) {
        if self.is_confirmed() {
            self.newcomers.insert(node.clone());
        }
    }

    /// For a change that no seat shows, as of a node's zone.
    pub fn count_again(&mut self) {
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
        outbox.push(Event::MassSilence(self.is_confirmed()));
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
        let timelines = timelines.into_iter().take(if differ { 2 } else { 1 });
        for (time_of, simulated) in timelines.flat_map(|time_of| [(time_of, false), (time_of, true)]) {
            let nodes = || cluster.nodes().filter(|record| record.wave.simulated == simulated);
            let all: Vec<WaveNode> = nodes().map(|record| self.wave_node(record, time_of)).collect();
            let waves = rule.find(&all);
            let covered = nodes().zip(all).filter(|(_, node)| rule.covers(&waves, *node));
            let was_empty = members.is_empty();
            members.extend(covered.map(|(record, _)| record.name().clone()));
            if self.count.is_none() || (was_empty && !members.is_empty()) {
                self.count = waves.count.filter(|_| self.quiet_nodes() >= SMALLEST_OUTAGE || !members.is_empty());
            }
        }
        let lasts = !members.is_empty();
        let leavers: Vec<&NodeRecord> =
            self.members.difference(&members).filter_map(|name| cluster.get(name)).collect();
        for record in leavers {
            let WaveSeat { role, lapse, .. } = record.wave;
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

    fn wave_node<'a>(&self, record: &'a NodeRecord, time_of: fn(Lapse) -> Mono) -> WaveNode<'a> {
        let WaveSeat { role, takes_pods, lapse, .. } = record.wave;
        let role = if lapse.is_none() && self.newcomers.contains(record.name()) { Role::Absent } else { role };
        WaveNode { zone: record.seat.zone(), role, takes_pods, lapse: lapse.map(time_of) }
    }

    fn add(&mut self, seat: WaveSeat, sign: i32) {
        let add = |field: &mut u32, applies: bool| *field = field.saturating_add_signed(if applies { sign } else { 0 });
        let Totals { workers, quiet_nodes } = &mut self.totals[usize::from(seat.simulated)];
        add(quiet_nodes, seat.lapse.is_some());
        add(&mut workers.of, seat.role == Role::Worker);
        add(&mut workers.quiet, seat.role == Role::Worker && seat.lapse.is_some());
    }
}

fn rule(settings: &Settings) -> Option<WaveRule> {
    Some(WaveRule { threshold: settings.mass_silence_threshold?, grace: settings.monitor_grace })
}
