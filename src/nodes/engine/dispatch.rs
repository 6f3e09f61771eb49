//! Hands out work when the edge has room for it. Each step is worked out again at that moment,
//! so nothing stale waits in line.

use crate::base::time::{Mono, Now};
use crate::model::Name;

use super::Engine;
use super::protocol::{Action, Lane, Order, PatchReason};
use super::state::{Access, Job};
use super::steps::Step;
use super::taints::{self, NoExecute};

/// One list costs the server about as much as reading this many Leases, plus one in every `LIST_SHARE`.
const LIST_FLOOR: usize = 32;
const LIST_SHARE: usize = 16;

impl Engine {
    pub fn poll(&mut self, lane: Lane, now: Now) -> Option<Order> {
        self.settle(now);
        let (action, send_by) = match lane {
            Lane::Probe => self.state.uptime.is_probe_due(now.mono).then_some((Action::Probe, Mono::NEVER)),
            Lane::Verdicts => self
                .next_from(Job::Verdict, Access::Write, now)
                .or_else(|| self.wants_lease_list(now.mono).then_some((Action::ListLeases, Mono::NEVER)))
                .or_else(|| self.next_from(Job::Verdict, Access::Read, now)),
            Lane::Taints => self.next_no_execute(now).or_else(|| self.next_from(Job::Patch, Access::Write, now)),
            Lane::Pods => self.next_for_pods(now),
        }?;
        let order = Order { action, sent: now.mono, stamp: now.wall, send_by };
        self.agenda.invalidate(self.state.begin(&order, &mut self.outbox));
        Some(order)
    }

    fn next_from(&mut self, job: Job, half: Access, now: Now) -> Option<(Action, Mono)> {
        loop {
            let name = self.agenda.queue(job, half).front()?.clone();
            // Evidence may have aged since the node was queued.
            self.plan(&name, now);
            if self.agenda.queue(job, half).front() != Some(&name) {
                continue;
            }
            return match self.step(job, self.state.cluster.get(&name)?, now) {
                Step::Write(_, Some((read, _))) if self.state.uptime.has_older_probe_pending(read) => None,
                Step::Write(action, Some((read, lasts))) => Some((action, read + lasts)),
                Step::Write(action, None) => Some((action, now.mono + self.state.controls.settings().read_validity())),
                Step::Read(action) => Some((action, Mono::NEVER)),
                Step::Wait(_) => None,
            };
        }
    }

    /// First tries go before retries, so that pods whose writes hang or fail cannot starve the others.
    /// Within each, writes go first, while their evidence is fresh.
    fn next_for_pods(&mut self, now: Now) -> Option<(Action, Mono)> {
        let first_tries = self
            .next_from(Job::Evict, Access::Write, now)
            .or_else(|| self.next_from(Job::Mark, Access::Write, now))
            .or_else(|| self.next_from(Job::Mark, Access::Read, now))
            .or_else(|| self.next_from(Job::Evict, Access::Read, now));
        first_tries.or_else(|| self.next_retry(Access::Write, now)).or_else(|| self.next_retry(Access::Read, now))
    }

    /// Retries take turns, by kind and by node.
    fn next_retry(&mut self, half: Access, now: Now) -> Option<(Action, Mono)> {
        let (job, (action, send_by)) =
            self.agenda.retry_order().into_iter().find_map(|job| Some((job, self.next_from(job, half, now)?)))?;
        self.agenda.served_retry(job, half, action.pod().map(|pod| &pod.node));
        Some((action, send_by))
    }

    fn next_no_execute(&mut self, now: Now) -> Option<(Action, Mono)> {
        if !self.state.controls.is_leading() {
            return None;
        }
        let is_free =
            |name: &Name| self.state.cluster.get(name).is_some_and(|record| !record.requests.patch().is_in_flight());
        let record = self.state.cluster.get(self.state.zones.next_with_token(is_free, now.mono)?)?;
        let patch = taints::patch_for(record.node(), NoExecute::Add, now.wall);
        let why = PatchReason::ZoneQueue(record.seat.zone().clone());
        let action = Action::PatchNode { node: record.node().into(), patch, why };
        Some((action, now.mono + self.state.controls.settings().read_validity()))
    }

    fn wants_lease_list(&self, now: Mono) -> bool {
        let many_expired = self.agenda.queue(Job::Verdict, Access::Read).len()
            > LIST_FLOOR + self.state.cluster.nodes().len() / LIST_SHARE;
        now >= self.state.lease_list.free_at()
            && (many_expired || now >= self.state.mass_silence.lease_list_due(self.state.controls.settings()))
    }
}
