//! The requests about Nodes and Leases that are under way, and what the finished ones proved.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::{Mono, Wall};
use crate::model::Version;
use crate::nodes::config::pause::Pause;
use crate::nodes::engine::protocol::{Action, Fact, Order, PatchReason, Power};

use super::retry::{Ending, Retry};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

/// One request at a time, with backoff.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    in_flight: bool,
    retry: Retry,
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
}

/// A request that was answered. It showed the world as it was at some moment in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LiveRead {
    pub sent: Mono,
    pub answered: Mono,
}

impl LiveRead {
    const NONE: Self = Self { sent: Mono::LONG_AGO, answered: Mono::LONG_AGO };

    /// Two reads together are as old as the older.
    pub fn and(self, other: Self) -> Self {
        Self { sent: self.sent.min(other.sent), answered: self.answered.min(other.answered) }
    }
}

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
    pub power: Option<Power>,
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

/// One node's requests.
#[derive(Debug, Default)]
pub struct Requests {
    verdict: Slot,
    patch: Slot,
    confirmation: Slot,
    fence: Slot,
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

    pub fn evidence(&self) -> Evidence {
        self.evidence
    }

    /// A dry run would have added the node's NoExecute taint, and must not spend another token on it.
    pub fn no_execute_skipped(&self) -> bool {
        self.no_execute_skipped
    }

    pub fn begin(&mut self, action: &Action) {
        if let Some(slot) = self.slot_for(action) {
            slot.begin();
        }
    }

    pub fn finish(&mut self, order: &Order, ending: &Ending, shown: Shown, now: Mono) {
        let action = &order.action;
        // A good read of the Lease must not cancel the backoff of the verdict that keeps failing after it.
        let keeps_backoff = ending.is_done() && matches!(action, Action::ReadLease(_));
        if let Some(slot) = self.slot_for(action) {
            slot.finish(if keeps_backoff { &Ending::Void } else { ending }, now);
        }
        if ending.is_done() {
            self.take_evidence(order, shown, now);
        }
        let adds_no_execute =
            matches!(action, Action::PatchNode { why: PatchReason::ZoneQueue(_) | PatchReason::Released, .. });
        self.no_execute_skipped |= adds_no_execute && matches!(ending, Ending::Skipped);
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

    fn take_evidence(&mut self, order: &Order, shown: Shown, now: Mono) {
        let read = LiveRead { sent: order.sent, answered: now };
        match order.action {
            Action::ReadLease(_) => self.lease_was_read(read),
            Action::ConfirmSilence(_) => {
                self.lease_was_read(read);
                self.node_was_read(read);
            }
            Action::ConfirmTaints(_) => match shown {
                Shown::Paused => {
                    self.evidence.taints = LiveRead::NONE;
                    // The watch may claim that the pause is over, and the read would then be repeated at once.
                    self.confirmation.retry.fail(BACKOFF, now);
                }
                Shown::CurrentNode => self.evidence.taints = read,
                Shown::Other => {}
            },
            Action::MarkUnknown(_) | Action::PatchNode { .. } => self.node_was_read(read),
            Action::Probe
            | Action::ProbeWrite(_)
            | Action::ListLeases
            | Action::MarkPodNotReady(_)
            | Action::MarkDisruptionTarget(_)
            | Action::DeletePod(_)
            | Action::ListEndpoints
            | Action::ReadPower(_)
            | Action::SwitchPower(..)
            | Action::StoreLedger(_)
            | Action::ListAttachments => {}
        }
    }

    /// `None` for an action that is not about one node.
    fn slot_for(&mut self, action: &Action) -> Option<&mut Slot> {
        match action {
            _ if action.is_fence_write() => Some(&mut self.fence),
            Action::ReadLease(_) | Action::MarkUnknown(_) => Some(&mut self.verdict),
            Action::PatchNode { .. } => Some(&mut self.patch),
            Action::ConfirmSilence(_) | Action::ConfirmTaints(_) => Some(&mut self.confirmation),
            Action::Probe
            | Action::ProbeWrite(_)
            | Action::ListLeases
            | Action::MarkPodNotReady(_)
            | Action::MarkDisruptionTarget(_)
            | Action::DeletePod(_)
            | Action::ListEndpoints
            | Action::ReadPower(_)
            | Action::SwitchPower(..)
            | Action::StoreLedger(_)
            | Action::ListAttachments => None,
        }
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
