//! The cache of pods, by node. Names and toleration lists are shared, as there may be a million records.

mod endpoints;
mod obstructions;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::Now;
use crate::model::{Name, Pod, Toleration, Uid, Unreadable};

use super::Replan;

pub use self::endpoints::*;
pub use self::obstructions::*;
pub use self::record::*;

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
    listed: bool,
    /// A pod has changed that a power-off of another node may wait for.
    peers_changed: bool,
}

fn position(records: &[PodRecord], uid: &Uid) -> Result<usize, usize> {
    records.binary_search_by(|record| record.pod().uid.cmp(uid))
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

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.by_node.values().flatten().map(PodRecord::pod)
    }

    pub fn take_peers_changed(&mut self) -> bool {
        std::mem::take(&mut self.peers_changed)
    }

    pub fn are_listed(&self) -> bool {
        self.listed
    }

    /// Returns whether anything changed.
    pub fn store(&mut self, mut pod: Pod, listed: bool, now: Now) -> bool {
        self.peers_changed |= pod.stateful || pod.mirror;
        self.names.share(&mut pod.namespace);
        self.names.share(&mut pod.node);
        self.tolerations.share(&mut pod.tolerations);
        let records = self.by_node.entry(pod.node.clone()).or_default();
        match position(records, &pod.uid) {
            Ok(at) => records[at].update(pod, listed, now),
            Err(at) => {
                // Doubling would waste a third of the largest structure in the process.
                if records.len() == records.capacity() {
                    records.reserve_exact(4 + records.len() / 8);
                }
                records.insert(at, PodRecord::new(pod, listed, now));
                true
            }
        }
    }

    pub fn remove(&mut self, node: &Name, uid: &Uid) -> Replan {
        if let Some(records) = self.by_node.get_mut(node) {
            if let Ok(at) = position(records, uid) {
                let gone = records.remove(at);
                self.peers_changed |= gone.pod().stateful || gone.pod().mirror;
            }
            if records.is_empty() {
                self.by_node.remove(node);
            }
        }
        Replan::Node(node.clone())
    }

    pub fn start_list(&mut self) {
        self.by_node.values_mut().flatten().for_each(PodRecord::start_list);
    }

    /// Drops the pods that the list did not show, unless it may have failed to decode them (C5).
    pub fn finish_list(&mut self, unreadable: &Unreadable) -> Replan {
        self.by_node.retain(|_, records| {
            records.retain(|record| !record.is_unlisted() || unreadable.may_include(&record.pod().name));
            !records.is_empty()
        });
        self.listed = true;
        Replan::All
    }
}
