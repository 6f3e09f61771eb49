//! A rule's answer for one node.

use std::time::Duration;

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, DeviceRef, Switch};
use crate::nodes::engine::state::{LiveRead, PodRecord, PodWrite};

#[derive(Debug)]
pub enum Step {
    /// There is nothing to do until the state changes.
    Idle,
    /// Ask again then.
    Wait(Mono),
    /// The same, for a step that is due, and waits for a reply or a backoff.
    Busy(Mono),
    Read(ApiRead),
    /// A write without a fresh read relies on its precondition alone.
    Write(ApiWrite, Option<FreshRead>),
    ReadPower(DeviceRef),
    Switch(DeviceRef, Switch, Option<FreshRead>),
    /// The node joins its zone's queue for a NoExecute taint.
    NeedsZoneToken,
}

/// On a slow server a read is old when it arrives, so it also holds for this long after its answer.
const JUST_ANSWERED: Duration = Duration::from_secs(1);

/// How long after its sending a live read justifies a write.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    pub usual: Duration,
    /// For a read that was only just answered.
    pub longest: Duration,
}

impl Validity {
    /// For deletions and fences (E5).
    pub const OF_TAINTS: Self = Self { usual: Duration::from_secs(2), longest: Duration::from_secs(10) };

    /// For verdicts and marks. No read takes longer than `longest`, so no server is too slow for them.
    pub fn of_silence(settings: &Settings) -> Self {
        Self { usual: settings.read_validity(), longest: Duration::from_secs(16) }
    }
}

/// The live read that justifies a write.
#[derive(Clone, Copy, Debug)]
pub struct FreshRead {
    pub read: LiveRead,
    pub validity: Validity,
}

impl FreshRead {
    /// The last read that showed the Node as we hold it, its Lease, and no pause.
    pub fn of_taints(context: &NodeContext) -> Self {
        Self { read: context.record.requests.evidence().taints, validity: Validity::OF_TAINTS }
    }

    /// The last reads of the Node and of its Lease. Both watches may be stalled, so both must have been read live.
    pub fn of_silence(context: &NodeContext) -> Self {
        let evidence = context.record.requests.evidence();
        Self { read: evidence.lease.and(evidence.node), validity: Validity::of_silence(context.settings()) }
    }

    pub fn expires(self) -> Mono {
        let Self { read, validity } = self;
        let usual = read.sent + validity.usual;
        let when_slow = (read.answered + JUST_ANSWERED).min(read.sent + validity.longest);
        usual.max(when_slow)
    }

    /// A read proves nothing about a deadline that came after it was sent.
    pub fn confirms(self, deadline: Mono, now: Mono) -> bool {
        self.read.sent >= deadline && now < self.expires()
    }
}

impl Step {
    /// For a step that is `allowed` from one moment, and may be sent from a later one.
    pub fn not_before(allowed: Mono, may_be_sent: Mono, now: Mono) -> Self {
        if allowed <= now { Self::Busy(may_be_sent) } else { Self::Wait(allowed) }
    }

    /// A wait in the zone's queue is a hold, unless the node is there again because its patch failed.
    pub fn is_due(&self, context: &NodeContext) -> bool {
        match self {
            Self::Idle | Self::Wait(_) => false,
            Self::Busy(_) | Self::Read(_) | Self::Write(..) | Self::ReadPower(_) | Self::Switch(..) => true,
            Self::NeedsZoneToken => context.record.requests.patch().retry().has_failed(),
        }
    }

    /// One of the reads before pod writes. A node has one at a time, and it serves all the node's pods.
    pub fn confirm(context: &NodeContext, read: ApiRead) -> Self {
        let free_at = context.record.requests.confirmation().free_at();
        if context.now.mono < free_at { Self::Busy(free_at) } else { Self::Read(read) }
    }
}

/// Each kind of attempt is a job of its own, so that pods whose writes hang or fail do not starve the others (E8).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    Retry,
    /// Either, in a namespace where such writes hang or are refused.
    Obstructed,
}

impl Attempt {
    pub fn of(context: &NodeContext, pod: &PodRecord, write: PodWrite) -> Self {
        let retry = if write == PodWrite::Mark { pod.mark_retry() } else { pod.eviction_retry() };
        if context.state.obstructions.blocks(pod.pod(), write) {
            Self::Obstructed
        } else if retry.has_failed() {
            Self::Retry
        } else {
            Self::First
        }
    }

    /// Spares a look at every pod, when no namespace is obstructed.
    pub fn is_possible(self, context: &NodeContext) -> bool {
        self != Self::Obstructed || !context.state.obstructions.is_empty()
    }
}
