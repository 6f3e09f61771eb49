//! The records of our fences, so that one whose annotation is deleted is still ours, and so that a fenced node that
//! runs is noticed (F5, F7).

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{FenceRecord, FenceState, Name, Node};
use crate::nodes::config::ledger::Ledger;

/// The ledger has room for this many copies, beside those of nodes that run.
const MOST_COPIES: usize = 500;

#[derive(Debug, Default)]
pub struct Records {
    by_node: BTreeMap<Name, FenceRecord>,
    running: BTreeSet<Name>,
}

impl Records {
    /// Takes in a version of a node. Returns whether the nodes that run have changed.
    pub fn follow(&mut self, node: &Node) -> bool {
        let remembered = self.by_node.remove(&node.name).filter(|record| node.taint_of(record).is_some());
        let Some(mut record) = node.own_fence().cloned().or(remembered) else { return self.running.remove(&node.name) };
        if node.contradicts(&record) {
            record.state = FenceState::Running;
        }
        let is_running = record.state == FenceState::Running;
        self.by_node.insert(node.name.clone(), record);
        if is_running { self.running.insert(node.name.clone()) } else { self.running.remove(&node.name) }
    }

    pub fn forget(&mut self, node: &str) {
        self.by_node.remove(node);
        self.running.remove(node);
    }

    /// The record of the node's taint, whether or not its annotation is still there.
    pub fn of<'a>(&'a self, node: &Node, ledger: &'a Ledger) -> Option<&'a FenceRecord> {
        let known = [self.by_node.get(&node.name), ledger.fences.get(&node.name)];
        known.into_iter().flatten().find(|record| node.taint_of(record).is_some())
    }

    /// A fenced node that runs, and of which the ledger does not know.
    pub fn newly_running(&self, ledger: &Ledger) -> Option<(&Name, &FenceRecord)> {
        let running = self.running.iter().filter_map(|name| self.by_node.get_key_value(name));
        running.into_iter().find(|(name, record)| {
            ledger.fences.get(*name).is_none_or(|copy| (copy.state, copy.at) != (FenceState::Running, record.at))
        })
    }

    pub fn copies<'a>(&self, nodes: impl Iterator<Item = &'a Node>, ledger: &Ledger) -> BTreeMap<Name, FenceRecord> {
        let mut copies = BTreeMap::new();
        for node in nodes.filter(|node| node.out_of_service().is_some()) {
            let has_room = |record: &&FenceRecord| copies.len() < MOST_COPIES || record.state == FenceState::Running;
            if let Some(record) = self.of(node, ledger).filter(has_room) {
                copies.insert(node.name.clone(), record.bare());
            }
        }
        copies
    }
}
