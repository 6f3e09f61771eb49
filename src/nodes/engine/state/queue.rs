//! A queue that holds each node at most once.

use std::collections::BTreeMap;

use crate::model::Name;

/// Nodes in order of arrival.
#[derive(Debug, Default)]
pub struct Queue {
    by_ticket: BTreeMap<u64, Name>,
    by_name: BTreeMap<Name, u64>,
    next_ticket: u64,
}

impl Queue {
    /// A node that is already queued keeps its place.
    pub fn set(&mut self, name: &Name, queued: bool) {
        if !queued {
            if let Some(ticket) = self.by_name.remove(name) {
                self.by_ticket.remove(&ticket);
            }
        } else if !self.by_name.contains_key(name) {
            self.by_name.insert(name.clone(), self.next_ticket);
            self.by_ticket.insert(self.next_ticket, name.clone());
            self.next_ticket += 1;
        }
    }

    pub fn front(&self) -> Option<&Name> {
        self.by_ticket.values().next()
    }

    /// Lower tickets are served first.
    pub fn ticket(&self, name: &str) -> Option<u64> {
        self.by_name.get(name).copied()
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.by_ticket.values()
    }
}
