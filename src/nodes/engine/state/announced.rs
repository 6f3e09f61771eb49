//! What has been told of one node, so that each thing is told once.

use crate::nodes::engine::protocol::{FencePhase, Hold};

#[derive(Clone, Copy, Debug, Default)]
pub struct Announced {
    /// This replica has planned the node as the leader.
    registered: bool,
    hold: Option<Hold>,
    has_timed_pods: bool,
    fence: Option<FencePhase>,
}

impl Announced {
    pub fn is_registered(self) -> bool {
        self.registered
    }

    /// The node's hold at its last plan.
    pub fn hold(self) -> Option<Hold> {
        self.hold
    }

    /// A new leader tells of every hold, as nobody knows how far the last one got.
    pub fn needs_announcing(self, hold: Hold) -> bool {
        self.hold != Some(hold) || !self.registered
    }

    /// One of the node's pods had an eviction deadline at its last plan.
    pub fn has_timed_pods(self) -> bool {
        self.has_timed_pods
    }

    /// Returns whether the phase is news.
    pub fn set_fence(&mut self, phase: Option<FencePhase>) -> bool {
        std::mem::replace(&mut self.fence, phase) != phase
    }

    pub fn planned(&mut self, hold: Option<Hold>, leading: bool) {
        self.hold = hold;
        self.registered |= leading;
    }

    pub fn set_has_timed_pods(&mut self, any: bool) {
        self.has_timed_pods = any;
    }
}
