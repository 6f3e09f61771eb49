//! What the engine keeps for each node.

use crate::base::time::Mono;
use crate::model::Node;

use super::health::Health;
use super::protocol::{Hold, RunningTaint};
use super::state::retry::Retry;
use super::state::zones::ZoneSeat;

/// Dropped whole when the node's UID changes.
#[derive(Debug)]
pub struct NodeRecord {
    pub node: Node,
    /// When this version arrived.
    pub received: Mono,
    /// A relist is running and has not shown it yet.
    pub unlisted: bool,
    pub health: Health,
    pub seat: ZoneSeat,
    /// A position in the policy.
    pub pool: Option<usize>,
    pub taints: Vec<RunningTaint>,
    pub evidence: Evidence,
    pub requests: Requests,
    pub timer: Mono,
    pub registered: bool,
    pub hold: Option<Hold>,
    pub has_timed_pods: bool,
    /// A dry run would have added its NoExecute taint, and must not spend another token on it.
    pub tainted_in_rehearsal: bool,
}

/// When the newest live reads were sent.
#[derive(Debug)]
pub struct Evidence {
    pub lease: Mono,
    /// A guarded write that went through proves the Node's state as well as a read does.
    pub node: Mono,
    /// The read that showed this very version of the Node, and no pause.
    pub taints: Mono,
    /// When a Ready pod last changed. Only a live kubelet readies pods, so older reads do not justify a mark.
    pub ready_pod_seen: Mono,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { lease: Mono::LONG_AGO, node: Mono::LONG_AGO, taints: Mono::LONG_AGO, ready_pod_seen: Mono::LONG_AGO }
    }
}

#[derive(Debug, Default)]
pub struct Requests {
    /// The Lease read and the write that follows it.
    pub verdict: Slot,
    pub patch: Slot,
    /// The reads before pod writes.
    pub confirmation: Slot,
}

/// One request at a time, with backoff.
#[derive(Debug, Default)]
pub struct Slot {
    pub in_flight: bool,
    pub retry: Retry,
}

impl Slot {
    pub fn free_at(&self) -> Mono {
        if self.in_flight { Mono::NEVER } else { self.retry.not_before() }
    }
}
