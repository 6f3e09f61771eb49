//! Queues, timers and backoff. Each holds at most one entry for a node.

use std::collections::BTreeSet;

use crate::base::time::Mono;
use crate::model::Name;

/// The moment at which each node must be looked at again.
#[derive(Debug, Default)]
pub struct Timers(BTreeSet<(Mono, Name)>);

impl Timers {
    /// `slot` is the node's own copy of its timer.
    pub fn set(&mut self, name: &Name, slot: &mut Mono, at: Mono) {
        if *slot != Mono::NEVER {
            self.0.remove(&(*slot, name.clone()));
        }
        if at != Mono::NEVER {
            self.0.insert((at, name.clone()));
        }
        *slot = at;
    }

    pub fn next(&self) -> Mono {
        self.0.first().map_or(Mono::NEVER, |(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Mono) -> Option<Name> {
        if self.next() <= now { self.0.pop_first().map(|(_, name)| name) } else { None }
    }
}
