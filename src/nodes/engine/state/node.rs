//! The caches of Nodes and Leases. The Nodes' records are the health map.

mod health;
mod path;
mod record;
mod requests;
mod steps;

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::{Mono, Wall};
use crate::model::{Lease, Name, Uid, Unreadable, Version};

use super::Replan;

pub use self::health::*;
pub use self::path::*;
pub use self::record::*;
pub use self::requests::*;
pub use self::steps::*;

#[derive(Debug)]
struct LeaseRecord {
    renew_time: Option<Wall>,
    version: Version,
    received: Mono,
}

/// The progress of one resource's lists.
#[derive(Debug, Default)]
struct Lists {
    finished_once: bool,
    /// The objects that a running list has yet to show.
    unseen: BTreeSet<Name>,
}

impl Lists {
    /// Returns the objects that are gone. One that could not be decoded is not (C5).
    fn finish(&mut self, unreadable: &Unreadable) -> Vec<Name> {
        self.finished_once = true;
        std::mem::take(&mut self.unseen).into_iter().filter(|name| !unreadable.may_include(name)).collect()
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    nodes: BTreeMap<Name, Box<NodeRecord>>,
    /// Leases are kept apart from nodes, as either may arrive first.
    leases: BTreeMap<Name, LeaseRecord>,
    node_lists: Lists,
    lease_lists: Lists,
    filled_at: Option<Mono>,
}

impl Cluster {
    /// For an estimate: the caches count as having long been full.
    pub fn long_filled() -> Self {
        let listed = || Lists { finished_once: true, unseen: BTreeSet::new() };
        Self { node_lists: listed(), lease_lists: listed(), filled_at: Some(Mono::LONG_AGO), ..Self::default() }
    }

    pub fn get(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.get(name).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut NodeRecord> {
        self.nodes.get_mut(name).map(Box::as_mut)
    }

    /// `None` too if the name is now another node's.
    pub fn get_exactly(&mut self, name: &str, uid: &Uid) -> Option<&mut NodeRecord> {
        self.get_mut(name).filter(|record| record.node().uid == *uid)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeRecord> {
        self.nodes.values().map(Box::as_ref)
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut NodeRecord> {
        self.nodes.values_mut().map(Box::as_mut)
    }

    pub fn renew_time(&self, node: &str) -> Option<Wall> {
        self.leases.get(node)?.renew_time
    }

    pub fn nodes_are_listed(&self) -> bool {
        self.node_lists.finished_once
    }

    pub fn leases_are_listed(&self) -> bool {
        self.lease_lists.finished_once
    }

    /// When Nodes and Leases had both been listed for the first time.
    pub fn filled_at(&self) -> Option<Mono> {
        self.filled_at
    }

    pub fn insert_node(&mut self, record: NodeRecord) -> Replan {
        let name = record.name().clone();
        let replaced = self.nodes.insert(name.clone(), Box::new(record));
        debug_assert!(replaced.is_none(), "{name} was still seated in its zone");
        Replan::Node(name)
    }

    pub fn remove_node(&mut self, name: &str) -> Option<NodeRecord> {
        self.nodes.remove(name).map(|record| *record)
    }

    pub fn start_node_list(&mut self) {
        self.node_lists.unseen = self.nodes.keys().cloned().collect();
    }

    /// The node exists, whether or not a running list shows it.
    pub fn saw_node(&mut self, name: &str) {
        self.node_lists.unseen.remove(name);
    }

    /// Returns the nodes that the list showed to be gone, for the caller to remove.
    pub fn finish_node_list(&mut self, unreadable: &Unreadable) -> Vec<Name> {
        self.node_lists.finish(unreadable)
    }

    /// Returns whether this version is now the one that is held.
    pub fn store_lease(&mut self, lease: &Lease, source: Source, now: Mono) -> bool {
        self.lease_lists.unseen.remove(&lease.name);
        let fresh = LeaseRecord { renew_time: lease.renew_time, version: lease.version, received: now };
        match self.leases.get_mut(&lease.name) {
            Some(held) if !source.supersedes(lease.version, held.version, held.received) => return false,
            Some(held) => *held = fresh,
            None => drop(self.leases.insert(lease.name.clone(), fresh)),
        }
        true
    }

    pub fn remove_lease(&mut self, lease: &Lease) {
        if self.leases.get(&lease.name).is_some_and(|held| held.version <= lease.version) {
            self.leases.remove(&lease.name);
        }
    }

    pub fn start_lease_list(&mut self) {
        self.lease_lists.unseen = self.leases.keys().cloned().collect();
    }

    pub fn finish_lease_list(&mut self, unreadable: &Unreadable) {
        for name in self.lease_lists.finish(unreadable) {
            self.leases.remove(&name);
        }
    }

    /// To be called after each list. Verdicts wait for both first lists.
    pub fn note_if_filled(&mut self, now: Mono) -> Replan {
        let just_filled = self.filled_at.is_none() && self.nodes_are_listed() && self.leases_are_listed();
        if just_filled {
            self.filled_at = Some(now);
        }
        Replan::all_if(just_filled)
    }
}
