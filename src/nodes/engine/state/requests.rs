//! Requests of any kind: when one may be sent again, and what an answer shows.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::nodes::engine::protocol::{DeviceError, Fact, Failure, FailureKind, Outcome};

/// An outcome without its facts.
#[derive(Debug)]
pub enum Ending {
    Done,
    /// Nothing happened, and nothing is wrong: the step is worked out again.
    Void,
    Failed(Failure),
    Skipped,
}

impl Ending {
    pub fn split(outcome: Outcome) -> (Self, Vec<Fact>) {
        match outcome {
            Outcome::Done(facts) => (Self::Done, facts),
            Outcome::Stale(facts) => (Self::Void, facts),
            Outcome::Failed(Failure { kind: FailureKind::Unsent, .. }) => (Self::Void, Vec::new()),
            Outcome::Failed(failure) => (Self::Failed(failure), Vec::new()),
            Outcome::Skipped => (Self::Skipped, Vec::new()),
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }

    pub fn is_server_fault(&self) -> bool {
        matches!(self, Self::Failed(Failure { kind: FailureKind::Server, .. }))
    }

    /// Being told to slow down is no refusal of this request in particular.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Failed(Failure { kind: FailureKind::Refusal, retry_after: None, .. }))
    }

    pub fn error(&self) -> Option<String> {
        if let Self::Failed(failure) = self { Some(failure.message.clone()) } else { None }
    }

    pub fn device_error(&self) -> Option<DeviceError> {
        if let Self::Failed(Failure { kind: FailureKind::Device(error), .. }) = self { Some(*error) } else { None }
    }

    /// Whether the server took the write, or would not.
    pub fn tells_of_the_server(&self) -> bool {
        matches!(self, Self::Done | Self::Failed(_))
    }

    /// A dry run's write counts as landed, so that the dry run keeps the pace of a real one.
    pub fn may_have_landed(&self) -> bool {
        matches!(self, Self::Done | Self::Skipped) || self.is_server_fault()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retry {
    #[default]
    Free,
    Failed {
        failures: u32,
        not_before: Mono,
    },
    /// A dry run skipped the write, which is not asked for again until its object changes.
    Skipped,
}

impl Retry {
    pub fn not_before(self) -> Mono {
        match self {
            Self::Free => Mono::LONG_AGO,
            Self::Failed { not_before, .. } => not_before,
            Self::Skipped => Mono::NEVER,
        }
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    pub fn fail(&mut self, backoff: Backoff, now: Mono) {
        let earlier = if let Self::Failed { failures, .. } = *self { failures } else { 0 };
        *self = Self::Failed { failures: earlier.saturating_add(1), not_before: now + backoff.after(earlier) };
    }

    pub fn follow(&mut self, ending: &Ending, backoff: Backoff, now: Mono) {
        match ending {
            Ending::Done => *self = Self::Free,
            Ending::Void => {}
            Ending::Failed(_) => self.fail(backoff, now),
            Ending::Skipped => *self = Self::Skipped,
        }
    }

    pub fn object_changed(&mut self) {
        if *self == Self::Skipped {
            *self = Self::Free;
        }
    }
}

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

/// One request at a time, with backoff.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    in_flight: bool,
    pub(super) retry: Retry,
}

impl Slot {
    pub fn is_in_flight(self) -> bool {
        self.in_flight
    }

    pub fn retry(self) -> Retry {
        self.retry
    }

    /// From when the next request may be sent. While one is in flight that takes its reply, not time.
    pub fn free_at(self) -> Mono {
        if self.in_flight { Mono::NEVER } else { self.retry.not_before() }
    }

    pub fn begin(&mut self) {
        self.in_flight = true;
    }

    pub fn finish(&mut self, ending: &Ending, now: Mono) {
        self.in_flight = false;
        self.retry.follow(ending, BACKOFF, now);
    }

    pub fn fail(&mut self, now: Mono) {
        self.retry.fail(BACKOFF, now);
    }
}

/// A request that was answered. It showed the world as it was at some moment in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveRead {
    pub sent: Mono,
    pub answered: Mono,
}

impl LiveRead {
    pub const NONE: Self = Self { sent: Mono::LONG_AGO, answered: Mono::LONG_AGO };

    /// Two reads together are as old as the older.
    pub fn and(self, other: Self) -> Self {
        Self { sent: self.sent.min(other.sent), answered: self.answered.min(other.answered) }
    }
}

/// The live list of all Leases.
#[derive(Debug)]
pub struct LeaseList {
    slot: Slot,
    last_sent: Mono,
}

impl LeaseList {
    /// `last_sent` is `LONG_AGO` if there has been no list.
    pub fn new(last_sent: Mono) -> Self {
        Self { slot: Slot::default(), last_sent }
    }

    pub fn free_at(&self) -> Mono {
        self.slot.free_at()
    }

    /// When the newest list that was answered had been sent.
    pub fn last_sent(&self) -> Mono {
        self.last_sent
    }

    pub fn begin(&mut self) {
        self.slot.begin();
    }

    pub fn finish(&mut self, sent: Mono, ending: &Ending, now: Mono) {
        self.slot.finish(ending, now);
        if ending.is_done() {
            self.last_sent = sent;
        }
    }
}

/// A list that is read only while some step needs it, and is never watched.
#[derive(Debug)]
pub struct OnDemand<T> {
    slot: Slot,
    found: T,
    /// When the list that `found` comes from was sent.
    sent: Mono,
    /// When the last try ended, well or not.
    tried: Mono,
    error: Option<String>,
}

impl<T: Default> Default for OnDemand<T> {
    fn default() -> Self {
        Self { slot: Slot::default(), found: T::default(), sent: Mono::LONG_AGO, tried: Mono::LONG_AGO, error: None }
    }
}

impl<T: Default> OnDemand<T> {
    pub fn found(&self) -> &T {
        &self.found
    }

    pub fn sent(&self) -> Mono {
        self.sent
    }

    pub fn tried(&self) -> Mono {
        self.tried
    }

    pub fn free_at(&self) -> Mono {
        self.slot.free_at()
    }

    pub fn error(&self) -> Option<&String> {
        self.error.as_ref()
    }

    pub fn begin(&mut self) {
        self.slot.begin();
    }

    pub fn store(&mut self, found: T, sent: Mono) {
        self.found = found;
        self.sent = sent;
    }

    pub fn finish(&mut self, ending: &Ending, now: Mono) {
        self.slot.finish(ending, now);
        self.error = ending.error();
        self.tried = now;
    }

    pub fn clear(&mut self) {
        self.store(T::default(), Mono::LONG_AGO);
    }
}
