//! Hands out work when the edge has room for it. Each step is worked out again at that moment,
//! so nothing stale waits in line.

use crate::base::time::{Mono, Now};
use crate::model::Name;

use super::Engine;
use super::plan::Half;
use super::protocol::{Action, Lane, Order, PatchReason};
use super::steps::{Job, Step};
use super::taints::{self, NoExecute};

/// One list costs the server about as much as reading this many Leases, plus one in every `LIST_SHARE`.
const LIST_FLOOR: usize = 32;
const LIST_SHARE: usize = 16;

impl Engine {
    pub fn poll(&mut self, lane: Lane, now: Now) -> Option<Order> {
        self.settle(now);
        let (action, send_by) = match lane {
            Lane::Probe => self.uptime.is_probe_due(now.mono).then(|| {
                self.uptime.start_probe(now.mono);
                (Action::Probe, Mono::NEVER)
            }),
            Lane::Verdicts => self
                .next_from(Job::Verdict, Half::Writes, now)
                .or_else(|| self.wants_lease_list(now.mono).then_some((Action::ListLeases, Mono::NEVER)))
                .or_else(|| self.next_from(Job::Verdict, Half::Reads, now)),
            Lane::Taints => self.next_no_execute(now).or_else(|| self.next_from(Job::Patch, Half::Writes, now)),
            Lane::Pods => self.next_for_pods(now),
        }?;
        self.note_in_flight(&action);
        Some(Order { action, sent: now.mono, stamp: now.wall, send_by })
    }

    /// The next moment after `now` at which there may be work without a new input.
    pub fn next_wake(&self, now: Mono) -> Mono {
        let tokens = self.zones.awaited_tokens().filter(|_| self.controls.is_leading());
        let comparison = self.rehearsal.as_ref().map_or(Mono::NEVER, |rehearsal| rehearsal.next_wake());
        let moments = [
            self.timers.next(),
            self.uptime.next_wake(),
            self.mass_silence.lease_list_due(self.controls.settings()),
            self.lease_list.free_at(),
            comparison,
        ];
        moments.into_iter().chain(tokens).filter(|at| *at > now).min().unwrap_or(Mono::NEVER)
    }

    fn next_from(&mut self, job: Job, half: Half, now: Now) -> Option<(Action, Mono)> {
        loop {
            let name = self.queues.of(job, half).front()?.clone();
            // Evidence may have aged since the node was queued.
            self.plan(&name, now);
            if self.queues.of(job, half).front() != Some(&name) {
                continue;
            }
            return match self.step(job, self.nodes.get(&name)?, now) {
                Step::Write(_, Some((read, _))) if self.uptime.has_older_probe_pending(read) => None,
                Step::Write(action, Some((read, lasts))) => Some((action, read + lasts)),
                Step::Write(action, None) => Some((action, now.mono + self.controls.settings().read_validity())),
                Step::Read(action) => Some((action, Mono::NEVER)),
                Step::Wait(_) => None,
            };
        }
    }

    /// First tries go before retries, so that pods whose writes hang or fail cannot starve the others.
    /// Within each, writes go first, while their evidence is fresh.
    fn next_for_pods(&mut self, now: Now) -> Option<(Action, Mono)> {
        let first_tries = self
            .next_from(Job::Evict, Half::Writes, now)
            .or_else(|| self.next_from(Job::Mark, Half::Writes, now))
            .or_else(|| self.next_from(Job::Mark, Half::Reads, now))
            .or_else(|| self.next_from(Job::Evict, Half::Reads, now));
        first_tries.or_else(|| self.next_retry(Half::Writes, now)).or_else(|| self.next_retry(Half::Reads, now))
    }

    /// Retries take turns, by kind and by node.
    fn next_retry(&mut self, half: Half, now: Now) -> Option<(Action, Mono)> {
        let (job, (action, send_by)) =
            self.retry_order.into_iter().find_map(|job| Some((job, self.next_from(job, half, now)?)))?;
        if job == self.retry_order[0] {
            self.retry_order.reverse();
        }
        if let Some(pod) = action.pod() {
            self.queues.of(job, half).set(&pod.node, false);
        }
        Some((action, send_by))
    }

    fn next_no_execute(&mut self, now: Now) -> Option<(Action, Mono)> {
        if !self.controls.is_leading() {
            return None;
        }
        let is_free = |name: &Name| self.nodes.get(name).is_some_and(|record| !record.requests.patch.in_flight);
        let record = self.nodes.get(self.zones.next_with_token(is_free, now.mono)?)?;
        self.zones.spend_token(record.seat.zone(), now.mono);
        let patch = taints::patch_for(&record.node, NoExecute::Add, now.wall);
        let why = PatchReason::ZoneQueue(record.seat.zone().clone());
        let action = Action::PatchNode { node: (&record.node).into(), patch, why };
        Some((action, now.mono + self.controls.settings().read_validity()))
    }

    fn wants_lease_list(&self, now: Mono) -> bool {
        let many_expired = self.queues.awaiting_lease_read().len() > LIST_FLOOR + self.nodes.len() / LIST_SHARE;
        now >= self.lease_list.free_at()
            && (many_expired || now >= self.mass_silence.lease_list_due(self.controls.settings()))
    }

    fn note_in_flight(&mut self, action: &Action) {
        if let Some(slot) = self.slot_for(action) {
            slot.in_flight = true;
        }
        if let Some(node) = action.node() {
            self.dirty.insert(node.name.clone());
        }
        let Some(pod) = action.pod() else { return };
        self.dirty.insert(pod.node.clone());
        let Some(record) = self.pods.get_mut(&pod.node, &pod.uid) else { return };
        record.begin(super::replies::pod_write(action), &mut self.outbox);
    }
}
