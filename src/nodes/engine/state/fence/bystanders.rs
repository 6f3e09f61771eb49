//! After a power-off through a device that was only vouched for: the other nodes that have yet to show that they live.
//!
//! If the device was another's, that node's heartbeats have stopped, and the machine that was meant still runs (F7).

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::Name;

/// A heartbeat that arrives this soon may have left before the power went.
const IN_FLIGHT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Bystanders {
    /// The node that was powered off.
    of: Name,
    since: Mono,
    unheard: BTreeSet<Name>,
}

impl Bystanders {
    /// `None` if there is nobody to wait for.
    pub fn new(of: Name, unheard: BTreeSet<Name>, now: Mono) -> Option<Self> {
        (!unheard.is_empty()).then_some(Self { of, since: now, unheard })
    }

    pub fn of(&self) -> &Name {
        &self.of
    }

    pub fn unheard(&self) -> &BTreeSet<Name> {
        &self.unheard
    }

    pub fn was_heard(&mut self, node: &str, now: Mono) {
        if now >= self.since + IN_FLIGHT {
            self.excuse(node);
        }
    }

    /// The node's silence would say nothing.
    pub fn excuse(&mut self, node: &str) {
        self.unheard.remove(node);
    }
}
