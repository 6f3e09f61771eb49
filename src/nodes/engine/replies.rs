//! Takes in what came of each order.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::{Mono, Now};
use crate::model::Pod;

use super::Engine;
use super::observe::Source;
use super::protocol::{Action, Fact, Failure, FailureKind, Order, Outcome, PatchReason};
use super::record::Slot;
use super::state::pod_record::PodWrite;
use super::state::retry::Ending;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };

impl Engine {
    pub(super) fn on_reply(&mut self, order: &Order, outcome: Outcome, now: Now) {
        let Order { action, sent, .. } = order;
        let (ending, facts) = Ending::split(outcome);
        if matches!(ending, Ending::Skipped) {
            self.rehearse(action, now.mono);
        }
        let paused = facts.iter().any(|fact| matches!(fact, Fact::Pause(pause, _) if pause.holds_at(now.wall)));
        let node_version =
            facts.iter().find_map(|fact| if let Fact::Node(node) = fact { Some(node.version) } else { None });
        for fact in facts {
            self.take_fact(fact, *sent, now);
        }
        match (action, &ending) {
            (Action::Probe, _) => self.uptime.finish_probe(*sent, matches!(ending, Ending::Done), now.mono),
            (Action::MarkUnknown(_), Ending::Done) => self.uptime.writes_work(now.mono),
            (Action::MarkUnknown(_), Ending::Failed(Failure { kind: FailureKind::Server, .. })) => {
                self.uptime.saw_write(*sent, false, now.mono)
            }
            (Action::PatchNode { why: PatchReason::ZoneQueue(key), .. }, _) if !ending.may_have_landed() => {
                self.zones.refund_token(key, *sent);
            }
            _ => {}
        }
        if let Some(slot) = self.slot_for(action) {
            slot.in_flight = false;
            // A good Lease read must not cancel the backoff of the verdict that keeps failing after it.
            if !matches!((action, &ending), (Action::ReadLease(_), Ending::Done)) {
                slot.retry.follow(&ending, BACKOFF, now.mono);
            }
        }
        if let Some(pod) = action.pod() {
            return self.finish_pod_write(action, pod, &ending, now.mono);
        }
        let Some(node) = action.node() else { return };
        self.dirty.insert(node.name.clone());
        let Some(record) = self.nodes.get_mut(&node.name).filter(|record| record.node.uid == node.uid) else { return };
        let evidence = &mut record.evidence;
        match (action, ending) {
            (Action::ReadLease(_), Ending::Done) => evidence.lease = evidence.lease.max(*sent),
            (Action::ConfirmSilence(_), Ending::Done) => {
                (evidence.lease, evidence.node) = (evidence.lease.max(*sent), evidence.node.max(*sent));
            }
            (Action::ConfirmTaints(_), Ending::Done) if paused => {
                evidence.taints = Mono::LONG_AGO;
                record.requests.confirmation.retry.fail(BACKOFF, now.mono);
            }
            (Action::ConfirmTaints(_), Ending::Done) if node_version == Some(record.node.version) => {
                evidence.taints = *sent
            }
            (Action::MarkUnknown(_) | Action::PatchNode { .. }, Ending::Done) => {
                evidence.node = evidence.node.max(*sent)
            }
            _ => {}
        }
    }

    /// Replies only update objects that are known: one may outrun the watch, but must not undo a deletion.
    fn take_fact(&mut self, fact: Fact, sent: Mono, now: Now) {
        let source = Source::Request(sent);
        match fact {
            Fact::Node(node) if self.nodes.contains_key(&node.name) => self.store_node(node, source, now),
            Fact::Pod(pod) if self.pods.get_mut(&pod.node, &pod.uid).is_some() => self.store_pod(pod, false, now),
            Fact::Node(_) | Fact::Pod(_) => {}
            Fact::NodeGone(name, uid) => self.remove_node(&name, &uid),
            Fact::PodGone(node, uid) => self.remove_pod(&node, &uid),
            Fact::Lease(lease) => self.store_lease(lease, source, now.mono),
            Fact::Pause(pause, version) => self.store_pause(Some(pause), version, false),
            Fact::AllLeases(leases, unreadable) => {
                for lease in leases {
                    self.store_lease(lease, source, now.mono);
                }
                for record in self.nodes.values_mut().filter(|record| !unreadable.may_include(&record.node.name)) {
                    record.evidence.lease = record.evidence.lease.max(sent);
                }
                self.leases_read_at = sent;
                self.dirty.extend(self.queues.awaiting_lease_read().iter().cloned());
            }
        }
    }

    fn finish_pod_write(&mut self, action: &Action, pod: &Pod, ending: &Ending, now: Mono) {
        self.dirty.insert(pod.node.clone());
        let Some(record) = self.pods.get_mut(&pod.node, &pod.uid) else { return };
        record.finish(pod_write(action), ending, now, &mut self.outbox);
    }

    pub(super) fn slot_for(&mut self, action: &Action) -> Option<&mut Slot> {
        if matches!(action, Action::ListLeases) {
            return Some(&mut self.lease_list);
        }
        let node = action.node()?;
        let requests = &mut self.nodes.get_mut(&node.name).filter(|record| record.node.uid == node.uid)?.requests;
        Some(match action {
            Action::ReadLease(_) | Action::MarkUnknown(_) => &mut requests.verdict,
            Action::PatchNode { .. } => &mut requests.patch,
            _ => &mut requests.confirmation,
        })
    }
}

pub fn pod_write(action: &Action) -> PodWrite {
    match action {
        Action::MarkPodNotReady(_) => PodWrite::Mark,
        Action::MarkDisruptionTarget(_) => PodWrite::DisruptionTarget,
        _ => PodWrite::Delete,
    }
}
