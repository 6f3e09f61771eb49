//! Plays an estimated engine forward on virtual time, against a server that answers everything at once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{Change, ConditionStatus, Name, Node, Pod, Ready, SUSPECT_TAINT, Uid, Unreadable, Version};
use crate::nodes::engine::Engine;
use crate::nodes::engine::protocol::{
    Action, ApiRead, ApiWrite, DIAL_TIMEOUT, Eviction, Fact, Hold, Input, Lane, Link, LinkNews, NodeRef, NodeView,
    Order, Outcome, PatchReason, TIMES_OUT_AFTER,
};
use crate::nodes::engine::state::NodeRecord;

/// What is not done by then is taken never to be.
const HORIZON: Duration = Duration::from_secs(7 * 86_400);

/// What would happen if no kubelet that is silent came back, and nobody stepped in.
#[derive(Debug, Default)]
pub struct Future {
    pub suspects: BTreeMap<Name, Mono>,
    pub verdicts: BTreeMap<Name, Mono>,
    pub no_execute_taints: BTreeMap<Name, Mono>,
    pub marks: BTreeMap<Uid, Mono>,
    pub evictions: BTreeMap<Uid, Mono>,
    /// Each hold that would keep back a step of a node for a while.
    pub holds: BTreeSet<(Name, Hold)>,
    /// How things would stand in the end.
    pub nodes: Vec<(Name, NodeView)>,
}

/// A server that grants every request at once, from the engine's own copy of the cluster.
#[derive(Default)]
pub struct WillingServer {
    writes: Version,
    pub future: Future,
}

impl Engine {
    pub fn run_ahead(mut self, start: Now) -> Future {
        let (mut server, mut now) = (WillingServer::default(), start);
        self.handle(Input::Leading(true), start);
        let (mut link, mut dial_at) = (Link::TimedOut, start.mono + TIMES_OUT_AFTER);
        while now.mono < start.mono + HORIZON {
            if now.mono >= dial_at {
                let has_more = self.tell_of_dead_machines(link, now);
                (link, dial_at) = (Link::NoReply, if has_more { now.mono + DIAL_TIMEOUT * 2 } else { Mono::NEVER });
            }
            server.answer_all(&mut self, now);
            self.take_events();
            for name in self.outbox.take_changed() {
                let hold = self.state.cluster.get(&name).and_then(|record| record.announced.hold());
                server.future.holds.extend(hold.map(|hold| (name, hold)));
            }
            let mono = self.next_wake(now.mono).min(dial_at).min(start.mono + HORIZON);
            now = Now { mono, wall: start.wall_at(mono).unwrap_or(start.wall) };
        }
        Future { nodes: self.views(now), ..server.future }
    }

    /// Returns whether any of them may yet become a suspect.
    fn tell_of_dead_machines(&mut self, link: Link, now: Now) -> bool {
        let is_dead = |record: &&NodeRecord| record.path.is_covered() && record.health.silent_since() != Mono::NEVER;
        let dead: Vec<&NodeRecord> = self.state.cluster.nodes().filter(is_dead).collect();
        let has_more =
            dead.iter().any(|it| !it.node().is_unknown() && it.node().taint_position(SUSPECT_TAINT).is_none());
        let news = |it: &&NodeRecord| {
            Some(LinkNews { node: it.name().clone(), address: it.path.address()?, link, at: now.mono })
        };
        let news: Vec<LinkNews> = dead.iter().filter_map(news).collect();
        news.into_iter().for_each(|news| self.handle(Input::Link(news), now));
        has_more
    }
}

fn node_in(engine: &Engine, node: &NodeRef) -> Option<Node> {
    engine.state.cluster.get(&node.name).map(|record| record.node().clone())
}

impl WillingServer {
    /// Orders that are due together are in flight together, as they would be.
    pub fn answer_all(&mut self, engine: &mut Engine, now: Now) {
        loop {
            let next = || Lane::BY_URGENCY.into_iter().find_map(|lane| engine.poll(lane, now));
            let orders: Vec<Order> = std::iter::from_fn(next).collect();
            if orders.is_empty() {
                return;
            }
            for order in orders {
                let fact = match &order.action {
                    // Services and owners are not played. Left without an answer, they are not asked for again.
                    Action::Read(ApiRead::ListEndpoints | ApiRead::ListServices | ApiRead::ReadOwners(_)) => continue,
                    Action::Read(ApiRead::ListLeases) => Some(Fact::AllLeases(Vec::new(), Unreadable::default())),
                    Action::Read(ApiRead::ConfirmSilence(node) | ApiRead::ConfirmTaints(node)) => {
                        node_in(engine, node).map(Fact::Node)
                    }
                    Action::Write(write) => self.write(engine, write, order.stamp, now.mono),
                    // An estimate has no devices.
                    Action::Read(_) | Action::Device(..) => None,
                };
                if let (Action::Write(_), Some(Fact::Node(node))) = (&order.action, &fact) {
                    engine.handle(Input::Node(Change::Updated(node.clone())), now);
                }
                engine.handle(Input::Reply(Box::new(order), Outcome::Done(Vec::from_iter(fact))), now);
            }
        }
    }

    fn write(&mut self, engine: &Engine, write: &ApiWrite, stamp: Wall, now: Mono) -> Option<Fact> {
        self.writes += 1;
        // Later than any version that a real server has given.
        let version = Version::MAX / 2 + self.writes;
        Some(match write {
            ApiWrite::MarkUnknown(verdict) => {
                self.future.verdicts.insert(verdict.node.name.clone(), now);
                let node = node_in(engine, &verdict.node)?;
                let heartbeat = node.ready.map_or(node.created, |ready| ready.heartbeat);
                let ready = Some(Ready { status: ConditionStatus::Unknown, heartbeat, transition: Some(stamp) });
                Fact::Node(Node { version, ready, ..node })
            }
            ApiWrite::PatchNode { node, patch, why } => {
                if *why == PatchReason::Suspect {
                    self.future.suspects.insert(node.name.clone(), now);
                }
                if patch.adds_no_execute() {
                    self.future.no_execute_taints.entry(node.name.clone()).or_insert(now);
                }
                let mut node = node_in(engine, node)?;
                patch.apply(&mut node);
                Fact::Node(Node { version, ..node })
            }
            ApiWrite::MarkPodNotReady(pod) | ApiWrite::MarkEndpointNotReady(pod) => {
                self.future.marks.insert(pod.uid.clone(), now);
                Fact::Pod(Pod { version, ready: false, ..pod.clone() })
            }
            ApiWrite::MarkDisruptionTarget(Eviction { pod, forced, .. }) => {
                let finished = pod.finished || *forced;
                Fact::Pod(Pod { version, disruption_target: true, disrupted_by_taint: true, finished, ..pod.clone() })
            }
            ApiWrite::DeletePod(Eviction { pod, forced, .. }) => {
                self.future.evictions.insert(pod.uid.clone(), now);
                Fact::Pod(Pod { version, terminating: true, force_deleted: *forced, ..pod.clone() })
            }
            ApiWrite::ProbeWrite(_) | ApiWrite::StoreLedger(_) | ApiWrite::ReplaceEarly(_) => return None,
        })
    }
}
