//! When a request may be sent again.

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::nodes::engine::protocol::{Fact, Failure, FailureKind, Outcome};
use crate::nodes::safeguard::Safeguard;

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

    /// Whether the server took the write, or would not.
    pub fn tells_of_the_server(&self) -> bool {
        let said_no = matches!(self, Self::Failed(_)) && Safeguard::RefusalsBlind.is_on();
        self.is_done() || self.is_server_fault() || said_no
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
