//! What the engine keeps for each pod: the pod, and how its writes have fared.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::{Mono, Now};
use crate::model::Pod;
use crate::nodes::engine::protocol::Event;
use crate::nodes::engine::state::{Ending, Outbox, Retry};

/// A refused eviction is tried again for as long as it is due (E6).
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodWrite {
    Mark,
    /// The first half of an eviction.
    DisruptionTarget,
    /// The same for a forced one, which also ends the pod.
    Fail,
    Delete,
    ForceDelete,
}

impl PodWrite {
    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::ForceDelete)
    }
}

#[derive(Debug)]
pub struct PodRecord {
    pod: Pod,
    bound: Mono,
    timed: bool,
    /// The first half of its eviction, once the server has taken it. A webhook may have stripped it from the pod.
    accepted: Option<PodWrite>,
    /// Present only while a write is in flight or has failed, as there may be a million records.
    writes: Option<Box<Writes>>,
    /// A relist is running and has not shown the pod yet.
    unlisted: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Writes {
    in_flight: bool,
    mark: Retry,
    eviction: Retry,
    eviction_announced: bool,
    refusal: Option<String>,
}

/// Whether the new version shows a deletion through the Eviction API, which sets a condition of its own.
pub fn is_early_eviction(old: &Pod, new: &Pod) -> bool {
    !old.terminating && new.terminating && new.disruption_target && !new.disrupted_by_taint
}

fn bound_at(pod: &Pod, now: Now) -> Mono {
    pod.bound.map_or(now.mono, |bound| now.restore(bound))
}

impl PodRecord {
    /// A pod that arrives on the watch has just been bound, whatever a kubelet's clock has stamped on it (E3).
    pub fn new(pod: Pod, listed: bool, now: Now) -> Self {
        let bound = if listed { bound_at(&pod, now) } else { now.mono };
        Self { bound, pod, timed: false, accepted: None, writes: None, unlisted: false }
    }

    pub fn pod(&self) -> &Pod {
        &self.pod
    }

    /// When the pod was bound to its node.
    pub fn bound(&self) -> Mono {
        self.bound
    }

    /// The pod had an eviction deadline at its node's last plan.
    pub fn is_timed(&self) -> bool {
        self.timed
    }

    /// A pod that is merely terminating is not done with, if its machine is off and the eviction is `forced`.
    pub fn is_evicted(&self, forced: bool) -> bool {
        let is_announced = self.pod.disruption_target || self.accepted.is_some();
        if forced { self.pod.force_deleted } else { self.pod.terminating && is_announced }
    }

    /// Whether the first half of an eviction for a taint is done, by us or by anybody.
    pub fn is_disrupted_by_taint(&self) -> bool {
        self.pod.disrupted_by_taint || self.accepted.is_some()
    }

    /// The half of its eviction that comes next.
    pub fn next_eviction_write(&self, forced: bool) -> PodWrite {
        match (self.is_disrupted_by_taint(), forced) {
            (false, false) => PodWrite::DisruptionTarget,
            (true, false) => PodWrite::Delete,
            (true, true) if self.pod.finished || self.accepted == Some(PodWrite::Fail) => PodWrite::ForceDelete,
            (_, true) => PodWrite::Fail,
        }
    }

    pub fn is_unlisted(&self) -> bool {
        self.unlisted
    }

    pub fn mark_retry(&self) -> Retry {
        self.writes.as_ref().map_or(Retry::Free, |writes| writes.mark)
    }

    pub fn eviction_retry(&self) -> Retry {
        self.writes.as_ref().map_or(Retry::Free, |writes| writes.eviction)
    }

    /// From when a write that stands at `retry` may be sent. A pod has one write in flight at most.
    pub fn free_at(&self, retry: Retry) -> Mono {
        if self.writes.as_ref().is_some_and(|writes| writes.in_flight) { Mono::NEVER } else { retry.not_before() }
    }

    /// Why the pod's eviction last failed.
    pub fn refusal(&self) -> Option<&str> {
        self.writes.as_ref()?.refusal.as_deref()
    }

    pub fn start_list(&mut self) {
        self.unlisted = true;
    }

    /// Returns whether anything changed. A list overrules versions, which go back when etcd is restored.
    pub fn update(&mut self, pod: Pod, listed: bool, now: Now) -> bool {
        self.unlisted = false;
        if self.pod == pod || (!listed && pod.version <= self.pod.version) {
            return false;
        }
        if self.pod.bound < pod.bound {
            self.bound = self.bound.max(bound_at(&pod, now));
        }
        // kube-controller-manager resets a condition that no deletion has followed for two minutes.
        self.accepted.take_if(|_| self.pod.disrupted_by_taint && !pod.disrupted_by_taint && !pod.terminating);
        self.pod = pod;
        if let Some(writes) = &mut self.writes {
            writes.mark.object_changed();
        }
        true
    }

    /// Returns whether the pod has just lost its deadline. An eviction that comes later then starts afresh.
    pub fn set_timed(&mut self, timed: bool) -> bool {
        let lost_deadline = self.timed && !timed;
        self.timed = timed;
        if lost_deadline {
            self.forget_eviction();
        }
        lost_deadline
    }

    pub fn forget_eviction(&mut self) {
        self.timed = false;
        self.accepted.take_if(|_| !self.pod.terminating);
        self.edit_writes(|writes| {
            *writes = Writes { in_flight: writes.in_flight, mark: writes.mark, ..Writes::default() };
        });
    }

    pub fn begin(&mut self, write: PodWrite, outbox: &mut Outbox) {
        let writes = self.writes.get_or_insert_default();
        writes.in_flight = true;
        if write != PodWrite::Mark && !writes.eviction_announced {
            writes.eviction_announced = true;
            outbox.push(Event::EvictionStarted(self.pod.clone()));
        }
    }

    pub fn finish(&mut self, write: PodWrite, ending: &Ending, now: Mono, outbox: &mut Outbox) {
        self.pod.terminating |= write.deletes() && ending.is_done();
        self.pod.force_deleted |= write == PodWrite::ForceDelete && ending.is_done();
        if matches!(write, PodWrite::DisruptionTarget | PodWrite::Fail) && ending.is_done() {
            self.accepted = Some(write);
        }
        self.edit_writes(|writes| {
            writes.in_flight = false;
            match write {
                PodWrite::Mark => writes.mark.follow(ending, BACKOFF, now),
                // The condition going through must not cancel the backoff of a DELETE that keeps failing.
                PodWrite::DisruptionTarget | PodWrite::Fail if ending.is_done() => {}
                PodWrite::DisruptionTarget | PodWrite::Fail | PodWrite::Delete | PodWrite::ForceDelete => {
                    writes.eviction.follow(ending, BACKOFF, now)
                }
            }
        });
        if let Ending::Failed(failure) = ending
            && write != PodWrite::Mark
            && self.refusal() != Some(&failure.message)
        {
            self.edit_writes(|writes| writes.refusal = Some(failure.message.clone()));
            outbox.push(Event::EvictionRefused { pod: self.pod.clone(), cause: failure.message.clone() });
        }
    }

    fn edit_writes(&mut self, edit: impl FnOnce(&mut Writes)) {
        edit(self.writes.get_or_insert_default());
        self.writes.take_if(|writes| **writes == Writes::default());
    }
}
