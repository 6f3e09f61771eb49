//! The requests about one node that are under way, and what the finished ones proved.

use crate::base::time::{Mono, Wall};
use crate::model::Version;
use crate::nodes::config::pause::Pause;
use crate::nodes::engine::protocol::{Fact, PatchReason, PowerState, Stage};
use crate::nodes::engine::state::{Ending, LiveRead, Retry, Slot};

/// The newest live reads of one node.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub lease: LiveRead,
    /// A guarded write that went through proves the Node's state as well as a read does.
    pub node: LiveRead,
    /// A read that showed the version of the Node that we hold, and no pause.
    pub taints: LiveRead,
    /// When a Ready pod last changed. Only a live kubelet readies pods, so older reads do not justify a mark.
    pub ready_pod_seen: Mono,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { lease: LiveRead::NONE, node: LiveRead::NONE, taints: LiveRead::NONE, ready_pod_seen: Mono::LONG_AGO }
    }
}

/// What a reply showed, as far as later steps depend on it.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    paused: bool,
    node_version: Option<Version>,
    pub power: Option<PowerState>,
}

impl Reading {
    pub fn of(facts: &[Fact], now: Wall) -> Self {
        let node = facts.iter().find_map(|fact| if let Fact::Node(node) = fact { Some(node) } else { None });
        let holds = |pause: &Pause| node.map_or(pause.holds_at(now), |node| pause.holds(&node.labels, now));
        Self {
            paused: facts.iter().any(|fact| matches!(fact, Fact::Pause(pause, _) if holds(pause))),
            node_version: node.map(|node| node.version),
            power: facts.iter().find_map(|fact| if let Fact::Power(power) = fact { Some(*power) } else { None }),
        }
    }

    /// `held` is our version of the Node, once the reply's facts have been stored.
    pub fn against(self, held: Version) -> Shown {
        if self.paused {
            Shown::Paused
        } else if self.node_version == Some(held) {
            Shown::CurrentNode
        } else {
            Shown::Other
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Shown {
    Paused,
    /// The version of the Node that we hold, and no pause.
    CurrentNode,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRequest {
    ReadLease,
    ConfirmSilence,
    ConfirmTaints,
    Verdict,
    Patch,
    /// A patch that adds the NoExecute taint.
    NoExecute,
    Fence,
    Suspect,
}

impl NodeRequest {
    pub fn of_patch(why: &PatchReason) -> Self {
        match why {
            PatchReason::Conditions(_) | PatchReason::FullDisruption => Self::Patch,
            PatchReason::ZoneQueue(_) | PatchReason::Released => Self::NoExecute,
            PatchReason::Fence(_) => Self::Fence,
            PatchReason::Suspect | PatchReason::NoLongerSuspect => Self::Suspect,
        }
    }

    pub fn stage(self) -> Stage {
        match self {
            Self::ReadLease | Self::Verdict => Stage::Verdict,
            Self::Patch | Self::NoExecute | Self::Suspect => Stage::Taint,
            Self::ConfirmSilence => Stage::Mark,
            Self::ConfirmTaints => Stage::Eviction,
            Self::Fence => Stage::Fence,
        }
    }
}

/// One node's requests.
#[derive(Debug, Default)]
pub struct Requests {
    verdict: Slot,
    patch: Slot,
    confirmation: Slot,
    fence: Slot,
    suspect: Slot,
    evidence: Evidence,
    no_execute_skipped: bool,
}

impl Requests {
    /// For the read of the Lease and the verdict that follows it.
    pub fn verdict(&self) -> Slot {
        self.verdict
    }

    /// For taints and labels.
    pub fn patch(&self) -> Slot {
        self.patch
    }

    /// For the reads before pod writes.
    pub fn confirmation(&self) -> Slot {
        self.confirmation
    }

    /// For a fence's writes to the Node.
    pub fn fence(&self) -> Slot {
        self.fence
    }

    /// For the suspect's taint.
    pub fn suspect(&self) -> Slot {
        self.suspect
    }

    pub fn evidence(&self) -> Evidence {
        self.evidence
    }

    /// A dry run would have added the node's NoExecute taint, and must not spend another token on it.
    pub fn no_execute_skipped(&self) -> bool {
        self.no_execute_skipped
    }

    pub fn begin(&mut self, request: NodeRequest) {
        self.slot_for(request).begin();
    }

    pub fn finish(&mut self, request: NodeRequest, sent: Mono, ending: &Ending, shown: Shown, now: Mono) {
        // A good read of the Lease must not cancel the backoff of the verdict that keeps failing after it.
        let keeps_backoff = ending.is_done() && request == NodeRequest::ReadLease;
        self.slot_for(request).finish(if keeps_backoff { &Ending::Void } else { ending }, now);
        if ending.is_done() {
            self.take_evidence(request, LiveRead { sent, answered: now }, shown);
        }
        self.no_execute_skipped |= request == NodeRequest::NoExecute && matches!(ending, Ending::Skipped);
    }

    pub fn node_changed(&mut self) {
        self.evidence.taints = LiveRead::NONE;
        self.verdict.retry.object_changed();
        self.patch.retry.object_changed();
    }

    pub fn node_recovered(&mut self) {
        self.no_execute_skipped = false;
        self.fence.retry.object_changed();
    }

    pub fn node_heard(&mut self) {
        self.verdict.retry = Retry::Free;
        self.suspect.retry.object_changed();
    }

    pub fn saw_ready_pod(&mut self, now: Mono) {
        self.evidence.ready_pod_seen = now;
    }

    pub fn lease_was_read(&mut self, read: LiveRead) {
        self.evidence.lease = self.evidence.lease.max(read);
    }

    fn node_was_read(&mut self, read: LiveRead) {
        self.evidence.node = self.evidence.node.max(read);
    }

    fn take_evidence(&mut self, request: NodeRequest, read: LiveRead, shown: Shown) {
        match request {
            NodeRequest::ReadLease => self.lease_was_read(read),
            NodeRequest::ConfirmSilence => {
                self.lease_was_read(read);
                self.node_was_read(read);
            }
            NodeRequest::ConfirmTaints => match shown {
                Shown::Paused => {
                    self.evidence.taints = LiveRead::NONE;
                    // The watch may claim that the pause is over, and the read would then be repeated at once.
                    self.confirmation.fail(read.answered);
                }
                Shown::CurrentNode => self.evidence.taints = read,
                Shown::Other => {}
            },
            NodeRequest::Verdict
            | NodeRequest::Patch
            | NodeRequest::NoExecute
            | NodeRequest::Fence
            | NodeRequest::Suspect => self.node_was_read(read),
        }
    }

    fn slot_for(&mut self, request: NodeRequest) -> &mut Slot {
        match request.stage() {
            Stage::Verdict => &mut self.verdict,
            Stage::Taint if request == NodeRequest::Suspect => &mut self.suspect,
            Stage::Taint => &mut self.patch,
            Stage::Mark | Stage::Eviction => &mut self.confirmation,
            Stage::Fence => &mut self.fence,
        }
    }
}
