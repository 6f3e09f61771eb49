//! Brings tallies, modes, queues and timers up to date for the nodes that changed.

use std::collections::BTreeSet;

use crate::base::time::{Mono, Now};
use crate::model::Name;

use super::Engine;
use super::protocol::{Hold, Notice};
use super::record::NodeRecord;
use super::state::queue::Queue;
use super::state::zones::ZoneNeed;
use super::steps::{Job, Step};

#[derive(Clone, Copy, Debug)]
pub enum Half {
    Reads,
    Writes,
}

/// For each job, the nodes whose next step is a read, and those whose next step is a write.
#[derive(Debug, Default)]
pub struct Queues([[Queue; 2]; Job::ALL.len()]);

impl Queues {
    pub fn of(&mut self, job: Job, half: Half) -> &mut Queue {
        &mut self.0[job as usize][half as usize]
    }

    pub fn awaiting_lease_read(&self) -> &Queue {
        &self.0[Job::Verdict as usize][Half::Reads as usize]
    }

    pub fn forget(&mut self, name: &Name) {
        self.0.iter_mut().flatten().for_each(|queue| queue.set(name, false));
    }
}

impl Engine {
    /// Takes in the passing of time and all inputs so far. Zones are judged before any node is planned,
    /// so no step is ever chosen under a brake that is out of date.
    pub fn settle(&mut self, now: Now) {
        for replan in [self.uptime.tick(now.mono, &mut self.outbox), self.controls.tick(now)] {
            self.invalidate(replan);
        }
        while let Some(name) = self.timers.pop_due(now.mono) {
            self.dirty.insert(name);
        }
        if !self.nodes_listed {
            return;
        }
        let mut dirty = self.take_dirty();
        for name in &dirty {
            self.recount(name, now.mono);
        }
        self.judge_zones(now.mono);
        dirty.append(&mut self.take_dirty());
        for name in dirty {
            self.plan(&name, now);
        }
        self.conclude_comparisons(now);
    }

    fn take_dirty(&mut self) -> BTreeSet<Name> {
        if std::mem::take(&mut self.all_dirty) {
            self.dirty.extend(self.nodes.keys().cloned());
        }
        std::mem::take(&mut self.dirty)
    }

    fn recount(&mut self, name: &str, now: Mono) {
        let Some(record) = self.nodes.get_mut(name) else { return };
        let quiet = now >= record.health.quiet_at(&record.node, self.controls.settings().quiet_after(), &self.uptime);
        self.zones.set_quiet(&mut record.seat, quiet);
    }

    fn judge_zones(&mut self, now: Mono) {
        if self.zones.needs_judging() {
            let was_down = self.zones.in_full_disruption();
            let replan = self.zones.judge(self.controls.settings(), now, &mut self.outbox);
            self.invalidate(replan);
            self.mass_silence.recount(&self.zones, self.controls.settings());
            if was_down && !self.zones.in_full_disruption() {
                self.nodes.values_mut().for_each(|record| record.health.restart_grace(now));
            }
        }
        let held = self.nodes.iter().filter(|(_, record)| record.seat.is_quiet() || record.node.is_unknown());
        let replan = self.mass_silence.judge(held.map(|(name, _)| name), self.leases_read_at, now, &mut self.outbox);
        self.invalidate(replan);
    }

    pub(super) fn plan(&mut self, name: &Name, now: Now) {
        self.track_pod_timers(name);
        let Some(record) = self.nodes.get(name) else { return };
        let steps = Job::ALL.map(|job| self.step(job, record, now));
        let taint_gate = self.taint_gate(record, now);
        let taint_at = taint_gate.map_or(Mono::NEVER, |gate| gate.opens.max(record.requests.patch.free_at()));
        let quiet_at = record.health.quiet_at(&record.node, self.controls.settings().quiet_after(), &self.uptime);
        // A pool that only leaves pods unmarked holds no eviction, and must not hide what does.
        let mark_gate = self.mark_gate(record, now).filter(|_| self.pool(record).is_none_or(|pool| pool.mark_pods));
        let mut gates: Vec<_> = taint_gate.into_iter().chain(mark_gate).collect();
        if !record.taints.is_empty() {
            gates.extend(self.eviction_gates(record, now));
        }
        let moments =
            steps.iter().map(Step::wake).chain([taint_at, quiet_at]).chain(gates.iter().map(|gate| gate.hold_ends));
        let wake = moments.filter(|at| *at > now.mono).min().unwrap_or(Mono::NEVER);

        for (job, step) in Job::ALL.into_iter().zip(&steps) {
            self.queues.of(job, Half::Reads).set(name, self.controls.is_leading() && step.is_read());
            self.queues.of(job, Half::Writes).set(name, self.controls.is_leading() && step.is_write());
        }
        // A node whose NoSchedule patch is in flight keeps its place, and so the zone's order is that of failure.
        let queued = taint_gate.is_some_and(|gate| gate.opens <= now.mono)
            && !record.node.is_released()
            && record.requests.patch.retry.not_before() <= now.mono;
        let mut hold = gates.iter().filter_map(|gate| gate.hold).min();
        let need = match (queued, taint_gate.is_some() || record.seat.is_quiet()) {
            (true, _) => ZoneNeed::Token,
            (false, true) => ZoneNeed::Rate,
            (false, false) => ZoneNeed::Nothing,
        };
        self.zones.set_need(name, &record.seat, need);
        if let Some(zone) = self.zones.get(record.seat.zone()) {
            let is_next = zone.queue().front() == Some(name) && zone.token_at() <= now.mono;
            if queued && !is_next && !record.requests.patch.in_flight {
                hold = hold.or(Some(Hold::RateLimit));
            } else if queued && record.hold == Some(Hold::RateLimit) {
                hold = hold.or(record.hold);
            }
        }
        let announcements = self.announcements(record, hold);
        for notice in announcements {
            self.outbox.push(notice);
        }
        self.outbox.view_changed(name);
        let Some(record) = self.nodes.get_mut(name) else { return };
        record.hold = hold;
        record.registered |= self.controls.is_leading();
        self.timers.set(name, &mut record.timer, wake);
    }

    fn announcements(&self, record: &NodeRecord, hold: Option<Hold>) -> Vec<Notice> {
        let mut notices = Vec::new();
        if self.controls.is_leading() && self.controls.settings().lifecycle && !record.registered {
            notices.push(Notice::Registered((&record.node).into()));
        }
        if let Some(hold) =
            hold.filter(|hold| self.controls.is_leading() && (record.hold != Some(*hold) || !record.registered))
        {
            notices.push(Notice::Held { node: (&record.node).into(), hold, detail: self.hold_detail(record, hold) });
        }
        notices
    }

    /// Notes which pods have a deadline, to tell when one loses it.
    fn track_pod_timers(&mut self, name: &str) {
        let Some(record) = self.nodes.get(name).filter(|record| record.has_timed_pods || !record.taints.is_empty())
        else {
            return;
        };
        let has_deadline = |pod| self.pod_deadline(record, pod) != Mono::NEVER;
        let timed: Vec<bool> = self.pods.on(name).iter().map(|pod| !pod.is_evicted() && has_deadline(pod)).collect();
        for (pod, timed) in self.pods.on_mut(name).iter_mut().zip(&timed) {
            let cancelled = pod.set_timed(*timed);
            if cancelled && self.controls.is_leading() && !pod.pod().terminating {
                self.outbox.push(Notice::EvictionCancelled(pod.pod().clone()));
            }
        }
        if let Some(record) = self.nodes.get_mut(name) {
            record.has_timed_pods = timed.contains(&true);
        }
    }
}
