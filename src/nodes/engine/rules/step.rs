//! A rule's answer for one node.

use std::time::Duration;

use crate::base::time::Mono;
use crate::nodes::engine::protocol::Action;
use crate::nodes::engine::state::Retry;

use super::context::NodeContext;

#[derive(Debug)]
pub enum Step {
    /// There is nothing to do until the state changes.
    Idle,
    /// Ask again then.
    Wait(Mono),
    Read(Action),
    /// A write without a proof relies on its precondition alone.
    Write {
        action: Action,
        proof: Option<Proof>,
    },
    /// The node joins its zone's queue for a NoExecute taint.
    NeedsZoneToken,
}

/// The live read that justifies a write.
#[derive(Clone, Copy, Debug)]
pub struct Proof {
    pub read_sent: Mono,
    pub valid_for: Duration,
}

impl Proof {
    pub fn expires(self) -> Mono {
        self.read_sent + self.valid_for
    }

    /// A read proves nothing about a deadline that came after it was sent.
    pub fn confirms(self, deadline: Mono, now: Mono) -> bool {
        self.read_sent >= deadline && now < self.expires()
    }
}

impl Step {
    /// One of the reads before pod writes. A node has one at a time, and it serves all the node's pods.
    pub fn confirm(context: &NodeContext, read: Action) -> Self {
        let free_at = context.record.requests.confirmation().free_at();
        if context.now.mono < free_at { Self::Wait(free_at) } else { Self::Read(read) }
    }
}

/// First tries and retries are separate jobs, so that pods whose writes hang or fail do not starve the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    Retry,
}

impl Attempt {
    pub fn of(retry: Retry) -> Self {
        if retry.has_failed() { Self::Retry } else { Self::First }
    }
}
