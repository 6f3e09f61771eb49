//! Pods by node. Names and toleration lists are shared, as there may be a million records.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Name, Pod, Toleration, Uid};

use super::schedule::Backoff;

#[derive(Debug)]
pub struct PodRecord {
    pub pod: Pod,
    pub bound: Mono,
    /// It has an eviction deadline, whose end would be worth an event.
    pub timed: bool,
    /// Present only while a write is in flight or has failed.
    pub attempt: Option<Box<Attempt>>,
    /// A relist is running and has not shown it yet.
    unlisted: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    pub in_flight: bool,
    pub mark: Backoff,
    pub evict: Backoff,
    pub eviction_announced: bool,
    pub refusal: Option<String>,
}

impl Attempt {
    pub fn forget_eviction(&mut self) {
        *self = Self { in_flight: self.in_flight, mark: self.mark, ..Self::default() };
    }
}

impl PodRecord {
    pub fn is_evicted(&self) -> bool {
        self.pod.terminating && self.pod.disruption_target
    }

    pub fn has_failed(&self, backoff: fn(&Attempt) -> Backoff) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| backoff(attempt).failures > 0)
    }

    /// The moment from which a write with this backoff may be sent.
    pub fn free_at(&self, backoff: fn(&Attempt) -> Backoff) -> Mono {
        match &self.attempt {
            None => Mono::LONG_AGO,
            Some(attempt) if attempt.in_flight => Mono::NEVER,
            Some(attempt) => backoff(attempt).not_before,
        }
    }

    pub fn update_attempt<T>(&mut self, update: impl FnOnce(&mut Attempt) -> T) -> T {
        let mut attempt = self.attempt.take().unwrap_or_default();
        let result = update(&mut attempt);
        self.attempt = Some(attempt).filter(|attempt| **attempt != Attempt::default());
        result
    }
}

/// Shared copies of values. Unused ones are dropped whenever the set has doubled.
#[derive(Debug)]
struct Shared<T: ?Sized> {
    values: BTreeSet<Arc<T>>,
    tidy_at: usize,
}

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self { values: BTreeSet::new(), tidy_at: 64 }
    }
}

impl<T: Ord + ?Sized> Shared<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        if let Some(shared) = self.values.get(value) {
            *value = shared.clone();
            return;
        }
        if self.values.len() >= self.tidy_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.tidy_at = self.values.len() * 2 + 64;
        }
        self.values.insert(value.clone());
    }
}

#[derive(Debug, Default)]
pub struct Pods {
    /// Each list is sorted by UID.
    by_node: BTreeMap<Name, Vec<PodRecord>>,
    names: Shared<str>,
    tolerations: Shared<[Toleration]>,
}

fn position(records: &[PodRecord], uid: &Uid) -> Result<usize, usize> {
    records.binary_search_by(|record| record.pod.uid.cmp(uid))
}

impl Pods {
    pub fn on(&self, node: &str) -> &[PodRecord] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn on_mut(&mut self, node: &str) -> &mut [PodRecord] {
        self.by_node.get_mut(node).map_or(&mut [], Vec::as_mut_slice)
    }

    pub fn get(&self, node: &str, uid: &Uid) -> Option<&PodRecord> {
        let records = self.on(node);
        position(records, uid).ok().map(|at| &records[at])
    }

    pub fn get_mut(&mut self, node: &str, uid: &Uid) -> Option<&mut PodRecord> {
        let records = self.on_mut(node);
        position(records, uid).ok().map(|at| &mut records[at])
    }

    /// Returns whether anything changed. A list overrules versions, which go back when etcd is restored.
    pub fn store(&mut self, mut pod: Pod, listed: bool, now: Now) -> bool {
        self.names.share(&mut pod.namespace);
        self.names.share(&mut pod.node);
        self.tolerations.share(&mut pod.tolerations);
        let bound = pod.bound.map_or(now.mono, |bound| now.restore(bound));
        let records = self.by_node.entry(pod.node.clone()).or_default();
        match position(records, &pod.uid) {
            Ok(at) => {
                let record = &mut records[at];
                record.unlisted = false;
                if record.pod == pod || (!listed && pod.version <= record.pod.version) {
                    return false;
                }
                if record.pod.bound != pod.bound {
                    record.bound = bound;
                }
                record.pod = pod;
                if let Some(attempt) = &mut record.attempt {
                    attempt.mark.object_changed();
                }
            }
            Err(at) => {
                // Doubling would waste a third of the largest structure in the process.
                if records.len() == records.capacity() {
                    records.reserve_exact(4 + records.len() / 8);
                }
                records.insert(at, PodRecord { pod, bound, timed: false, attempt: None, unlisted: false });
            }
        }
        true
    }

    pub fn remove(&mut self, node: &str, uid: &Uid) {
        let Some(records) = self.by_node.get_mut(node) else { return };
        if let Ok(at) = position(records, uid) {
            records.remove(at);
        }
        if records.is_empty() {
            self.by_node.remove(node);
        }
    }

    pub fn start_list(&mut self) {
        self.by_node.values_mut().flatten().for_each(|record| record.unlisted = true);
    }

    /// Drops the pods that the list did not show, but for those that `spared` names.
    pub fn finish_list(&mut self, spared: impl Fn(&str) -> bool) {
        self.by_node.retain(|_, records| {
            records.retain(|record| !record.unlisted || spared(&record.pod.name));
            !records.is_empty()
        });
    }
}
