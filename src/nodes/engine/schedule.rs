//! Queues, timers and backoff. Each holds at most one entry for a node.

use std::collections::BTreeSet;
use std::time::Duration;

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

/// When a failed request may be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    pub failures: u32,
    pub not_before: Mono,
}

/// The first wait, which doubles, and the longest.
#[derive(Clone, Copy)]
pub struct Pace(Duration, Duration);

impl Pace {
    pub const NODE: Self = Self(Duration::from_millis(100), Duration::from_secs(10));
    pub const POD: Self = Self(Duration::from_millis(500), Duration::from_secs(30));
}

impl Default for Backoff {
    fn default() -> Self {
        Self { failures: 0, not_before: Mono::LONG_AGO }
    }
}

impl Backoff {
    pub fn fail(&mut self, Pace(first, longest): Pace, now: Mono) {
        self.not_before = now + first.saturating_mul(2u32.saturating_pow(self.failures)).min(longest);
        self.failures = self.failures.saturating_add(1);
    }

    /// A dry run's answer: the request is not made again until [`Self::object_changed`].
    pub fn silence(&mut self) {
        self.not_before = Mono::NEVER;
    }

    pub fn is_silenced(self) -> bool {
        self.not_before == Mono::NEVER
    }

    pub fn object_changed(&mut self) {
        if self.is_silenced() {
            *self = Self::default();
        }
    }
}
