//! Plays an estimated engine forward on virtual time, against a server that answers everything at once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::{Change, ConditionStatus, Name, Node, Pod, Ready, Uid, Unreadable, Version};

use super::{Action, Engine, Fact, Hold, Input, Lane, NodeRef, NodeView, Order, Outcome};

/// What is not done by then is taken never to be.
const HORIZON: Duration = Duration::from_secs(7 * 86_400);

/// What would happen if no kubelet that is silent came back, and nobody stepped in.
#[derive(Debug, Default)]
pub struct Future {
    pub verdicts: BTreeMap<Name, Mono>,
    pub no_execute_taints: BTreeMap<Name, Mono>,
    pub marks: BTreeMap<Uid, Mono>,
    pub evictions: BTreeMap<Uid, Mono>,
    /// Each hold that would keep back a step of a node for a while.
    pub holds: BTreeSet<(Name, Hold)>,
    /// How things would stand in the end.
    pub nodes: Vec<(Name, NodeView)>,
}

struct Run {
    engine: Engine,
    now: Now,
    version: Version,
    future: Future,
}

impl Engine {
    pub fn run_ahead(self, start: Now) -> Future {
        // Later than any version that a real server has given.
        let mut run = Run { engine: self, now: start, version: Version::MAX / 2, future: Future::default() };
        run.engine.handle(Input::Leading(true), start);
        while run.now.mono < start.mono + HORIZON {
            run.send_all();
            run.note_holds();
            let mono = run.engine.next_wake(run.now.mono).min(start.mono + HORIZON);
            run.now = Now { mono, wall: start.wall_at(mono).unwrap_or(start.wall) };
        }
        Future { nodes: run.engine.views(run.now), ..run.future }
    }
}

impl Run {
    /// Orders that are due together are in flight together, as they would be.
    fn send_all(&mut self) {
        loop {
            let next = || Lane::BY_URGENCY.into_iter().find_map(|lane| self.engine.poll(lane, self.now));
            let orders: Vec<Order> = std::iter::from_fn(next).collect();
            if orders.is_empty() {
                return;
            }
            for order in orders {
                let facts = self.answer(&order);
                self.engine.handle(Input::Reply(Box::new(order), Outcome::Done(facts)), self.now);
            }
        }
    }

    fn note_holds(&mut self) {
        self.engine.take_notices();
        self.engine.take_observations();
        for name in self.engine.outbox.take_changed() {
            if let Some(hold) = self.engine.state.cluster.get(&name).and_then(|record| record.announced.hold()) {
                self.future.holds.insert((name, hold));
            }
        }
    }

    fn node(&self, node: &NodeRef) -> Option<Node> {
        self.engine.state.cluster.get(&node.name).map(|record| record.node().clone())
    }

    fn answer(&mut self, order: &Order) -> Vec<Fact> {
        let now = self.now.mono;
        match &order.action {
            Action::ConfirmSilence(node) | Action::ConfirmTaints(node) => {
                self.node(node).map(Fact::Node).into_iter().collect()
            }
            Action::ListLeases => vec![Fact::AllLeases(Vec::new(), Unreadable::default())],
            Action::MarkUnknown(verdict) => {
                self.future.verdicts.insert(verdict.node.name.clone(), now);
                self.change_node(&verdict.node, |node| {
                    let heartbeat = node.ready.map_or(node.created, |ready| ready.heartbeat);
                    node.ready =
                        Some(Ready { status: ConditionStatus::Unknown, heartbeat, transition: Some(order.stamp) });
                })
            }
            Action::PatchNode { node, patch, .. } => {
                if patch.adds_no_execute() {
                    self.future.no_execute_taints.entry(node.name.clone()).or_insert(now);
                }
                self.change_node(node, |node| patch.apply(node))
            }
            Action::MarkPodNotReady(pod) => {
                self.future.marks.insert(pod.uid.clone(), now);
                self.change_pod(Pod { ready: false, ..pod.clone() })
            }
            Action::MarkDisruptionTarget(eviction) => {
                let finished = eviction.pod.finished || eviction.forced;
                self.change_pod(Pod {
                    disruption_target: true,
                    disrupted_by_taint: true,
                    finished,
                    ..eviction.pod.clone()
                })
            }
            Action::DeletePod(eviction) => {
                self.future.evictions.insert(eviction.pod.uid.clone(), now);
                self.change_pod(Pod { terminating: true, force_deleted: eviction.forced, ..eviction.pod.clone() })
            }
            // An estimate has no devices, and the order of marks takes no time here.
            Action::Probe
            | Action::ProbeWrite(_)
            | Action::ReadLease(_)
            | Action::ListEndpoints
            | Action::ListAttachments
            | Action::ReadPower(_)
            | Action::SwitchPower(..)
            | Action::StoreLedger(_) => Vec::new(),
        }
    }

    fn change_node(&mut self, node: &NodeRef, change: impl FnOnce(&mut Node)) -> Vec<Fact> {
        let Some(mut node) = self.node(node) else { return Vec::new() };
        change(&mut node);
        self.version += 1;
        node.version = self.version;
        self.engine.handle(Input::Node(Change::Updated(node.clone())), self.now);
        vec![Fact::Node(node)]
    }

    fn change_pod(&mut self, pod: Pod) -> Vec<Fact> {
        self.version += 1;
        vec![Fact::Pod(Pod { version: self.version, ..pod })]
    }
}
