//! Brings tallies, modes, queues and timers up to date for the nodes that changed.

use strum::VariantArray;

use crate::base::time::{Mono, Now};
use crate::model::Name;

use super::Engine;
use super::protocol::{Hold, Notice};
use super::state::{Access, Job, NodeRecord, ZoneNeed};
use super::steps::Step;

impl Engine {
    pub(super) fn plan(&mut self, name: &Name, now: Now) {
        self.track_pod_timers(name);
        let Some(record) = self.state.cluster.get(name) else { return };
        let steps = std::array::from_fn(|at| self.step(Job::VARIANTS[at], record, now));
        let taint_gate = self.taint_gate(record, now);
        let taint_at = taint_gate.map_or(Mono::NEVER, |gate| gate.opens.max(record.requests.patch().free_at()));
        let quiet_at =
            record.health.quiet_at(record.node(), self.state.controls.settings().quiet_after(), &self.state.uptime);
        // A pool that only leaves pods unmarked holds no eviction, and must not hide what does.
        let mark_gate = self.mark_gate(record, now).filter(|_| self.pool(record).is_none_or(|pool| pool.mark_pods));
        let mut gates: Vec<_> = taint_gate.into_iter().chain(mark_gate).collect();
        if !record.taints().is_empty() {
            gates.extend(self.eviction_gates(record, now));
        }
        let moments =
            steps.iter().map(Step::wake).chain([taint_at, quiet_at]).chain(gates.iter().map(|gate| gate.hold_ends));
        let wake = moments.filter(|at| *at > now.mono).min().unwrap_or(Mono::NEVER);

        let access = |step: &Step| step.is_read().then_some(Access::Read).or(step.is_write().then_some(Access::Write));
        let work = steps.each_ref().map(access).map(|access| access.filter(|_| self.state.controls.is_leading()));
        // A node whose NoSchedule patch is in flight keeps its place, and so the zone's order is that of failure.
        let queued = taint_gate.is_some_and(|gate| gate.opens <= now.mono)
            && !record.node().is_released()
            && record.requests.patch().retry().not_before() <= now.mono;
        let mut hold = gates.iter().filter_map(|gate| gate.hold).min();
        let need = match (queued, taint_gate.is_some() || record.seat.is_quiet()) {
            (true, _) => ZoneNeed::Token,
            (false, true) => ZoneNeed::Rate,
            (false, false) => ZoneNeed::Nothing,
        };
        self.state.zones.set_need(name, &record.seat, need);
        if let Some(zone) = self.state.zones.get(record.seat.zone()) {
            let is_next = zone.queue().front() == Some(name) && zone.token_at() <= now.mono;
            if queued && !is_next && !record.requests.patch().is_in_flight() {
                hold = hold.or(Some(Hold::RateLimit));
            } else if queued && record.announced.hold() == Some(Hold::RateLimit) {
                hold = hold.or(record.announced.hold());
            }
        }
        let announcements = self.announcements(record, hold);
        for notice in announcements {
            self.outbox.push(notice);
        }
        self.outbox.view_changed(name);
        let Some(record) = self.state.cluster.get_mut(name) else { return };
        record.announced.planned(hold, self.state.controls.is_leading());
        self.agenda.set(name, &mut record.timer, work, wake);
    }

    fn announcements(&self, record: &NodeRecord, hold: Option<Hold>) -> Vec<Notice> {
        let mut notices = Vec::new();
        if self.state.controls.is_leading()
            && self.state.controls.settings().lifecycle
            && !record.announced.is_registered()
        {
            notices.push(Notice::Registered(record.node().into()));
        }
        if let Some(hold) = hold.filter(|hold| {
            self.state.controls.is_leading()
                && (record.announced.hold() != Some(*hold) || !record.announced.is_registered())
        }) {
            notices.push(Notice::Held { node: record.node().into(), hold, detail: self.hold_detail(record, hold) });
        }
        notices
    }

    /// Notes which pods have a deadline, to tell when one loses it.
    fn track_pod_timers(&mut self, name: &str) {
        let Some(record) = self
            .state
            .cluster
            .get(name)
            .filter(|record| record.announced.has_timed_pods() || !record.taints().is_empty())
        else {
            return;
        };
        let has_deadline = |pod| self.pod_deadline(record, pod) != Mono::NEVER;
        let timed: Vec<bool> =
            self.state.pods.on(name).iter().map(|pod| !pod.is_evicted() && has_deadline(pod)).collect();
        for (pod, timed) in self.state.pods.on_mut(name).iter_mut().zip(&timed) {
            let cancelled = pod.set_timed(*timed);
            if cancelled && self.state.controls.is_leading() && !pod.pod().terminating {
                self.outbox.push(Notice::EvictionCancelled(pod.pod().clone()));
            }
        }
        if let Some(record) = self.state.cluster.get_mut(name) {
            record.announced.set_has_timed_pods(timed.contains(&true));
        }
    }
}
