//! The pure core of the node controller: inputs and `now` go in, orders with reasons come out.
//!
//! It has no I/O, clock or randomness, so equal inputs give equal orders. All work is derived from present
//! state, so any replica, started at any moment, finishes what another began.

mod dispatch;
mod eviction;
mod holds;
mod plan;
mod protocol;
mod rehearsal;
mod state;
mod steps;
mod taints;
mod view;

#[cfg(test)]
pub mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Change, Lease, Name, Node, Pod, Uid};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;

use self::rehearsal::Rehearsal;
use self::state::{Access, Agenda, Ending, Job, NodeRecord, Outbox, Reading, Replan, Source, State};

pub use self::holds::brake_detail;
pub use self::protocol::*;
pub use self::state::Sighting;
pub use self::taints::no_schedule_causes;

/// Decides what to read and write, and does neither.
///
/// # Call protocol
///
/// `now.mono` must never go back from one call to the next. In each turn of the caller's loop:
///
/// 1. Give every input to [`handle`](Self::handle). It stores the input, and decides nothing.
/// 2. For each lane that has room, [`poll`](Self::poll) until it gives `None` or the lane is full. Send each order at
///    once, or not at all if its `send_by` has passed: work is pulled so that none goes stale in a queue. Every order
///    must get exactly one [`Input::Reply`], or its node waits for ever.
/// 3. Call [`settle`](Self::settle), so that what follows reflects those orders.
/// 4. Take the [notices](Self::take_notices), which pile up otherwise, and whenever they are wanted the
///    [changed views](Self::take_changed) and the [overview](Self::overview).
/// 5. Sleep until [`next_wake`](Self::next_wake), an input, or room in a full lane, whichever comes first.
#[derive(Debug)]
pub struct Engine {
    state: State,
    agenda: Agenda,
    dry_run: Option<Rehearsal>,
    outbox: Outbox,
}

impl Engine {
    /// It starts as a standby, which takes everything in and asks only for reads.
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self::with(State::new(settings, now))
    }

    /// An engine rebuilt from one look at a cluster, so that the command line predicts with the rules that decide.
    pub fn estimate(settings: Settings, policy: Policy, pause: Option<Pause>, nodes: Vec<Sighting>, now: Now) -> Self {
        let mut engine = Self::with(State::estimated(settings, nodes, now));
        engine.handle(Input::Policy(Arc::new(policy)), now);
        engine.handle(Input::Pause { pause, version: 0, listed: true }, now);
        engine.handle(Input::Pod(Change::ListFinished(0, Default::default())), now);
        engine.settle(now);
        engine
    }

    fn with(state: State) -> Self {
        let dry_run = state.controls.settings().dry_run.then(Rehearsal::default);
        Self { state, agenda: Agenda::default(), dry_run, outbox: Outbox::default() }
    }

    /// Stores an input, and notes which nodes it may give other work.
    pub fn handle(&mut self, input: Input, now: Now) {
        self.state.uptime.advance(now.mono);
        let replan = match input {
            Input::Node(change) => self.on_node(change, now),
            Input::Lease(change) => self.on_lease(change, now.mono),
            Input::Pod(change) => self.on_pod(change, now),
            Input::Policy(policy) => self.state.set_policy(policy),
            Input::Pause { pause, version, listed } => self.state.controls.set_pause(pause, version, listed),
            Input::Leading(leading) => self.state.controls.set_leading(leading),
            Input::LockWrite { sent, worked } => {
                self.state.uptime.saw_write(sent, worked, now.mono);
                Replan::Nothing
            }
            Input::Reply(order, outcome) => self.on_reply(&order, outcome, now),
        };
        self.agenda.invalidate(replan);
    }

    /// Takes in the passing of time, and plans again the nodes that inputs have touched. It costs little if there
    /// are none. Zones are judged before any node is planned, so no step is chosen under a brake that is out of date.
    pub fn settle(&mut self, now: Now) {
        self.agenda.invalidate(self.state.uptime.tick(now.mono, &mut self.outbox));
        self.agenda.invalidate(self.state.controls.tick(now));
        if !self.state.cluster.nodes_are_listed() {
            return;
        }
        let mut stale = self.take_stale(now.mono);
        for name in &stale {
            self.state.recount(name, now.mono);
        }
        self.agenda.invalidate(self.state.judge_zones(now.mono, &mut self.outbox));
        self.agenda.invalidate(self.state.judge_mass_silence(now.mono, &mut self.outbox));
        stale.append(&mut self.take_stale(now.mono));
        for name in &stale {
            self.plan(name, now);
        }
        self.conclude_comparisons(now);
    }

    /// The next moment after `now` at which there may be work without a new input.
    pub fn next_wake(&self, now: Mono) -> Mono {
        let state = &self.state;
        let moments = [
            self.agenda.next_timer(),
            state.uptime.next_wake(),
            state.mass_silence.lease_list_due(state.controls.settings()),
            state.lease_list.free_at(),
            self.dry_run.as_ref().map_or(Mono::NEVER, Rehearsal::next_wake),
        ];
        let tokens = state.controls.is_leading().then(|| state.zones.awaited_tokens());
        moments.into_iter().chain(tokens.into_iter().flatten()).filter(|at| *at > now).min().unwrap_or(Mono::NEVER)
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.outbox.take_notices()
    }

    // Inputs

    fn on_node(&mut self, change: Change<Node>, now: Now) -> Replan {
        match change {
            Change::ListStarted => self.state.cluster.start_node_list(),
            Change::Listed(node, sent) => return self.store_node(node, Source::Request(sent), now),
            Change::Updated(node) => return self.store_node(node, Source::Watch, now),
            Change::Deleted(node) => self.remove_node(&node.name, &node.uid),
            Change::ListFinished(_, unreadable) => {
                for name in self.state.cluster.finish_node_list(&unreadable) {
                    self.state.remove_node(&name, &mut self.agenda, &mut self.outbox);
                }
                return self.state.cluster.note_if_filled(now.mono);
            }
        }
        Replan::Nothing
    }

    fn on_lease(&mut self, change: Change<Lease>, now: Mono) -> Replan {
        match change {
            Change::ListStarted => self.state.cluster.start_lease_list(),
            Change::Listed(lease, sent) => return self.state.store_lease(&lease, Source::Request(sent), now),
            Change::Updated(lease) => return self.state.store_lease(&lease, Source::Watch, now),
            Change::Deleted(lease) => self.state.cluster.remove_lease(&lease),
            Change::ListFinished(_, unreadable) => {
                self.state.cluster.finish_lease_list(&unreadable);
                return self.state.cluster.note_if_filled(now);
            }
        }
        Replan::Nothing
    }

    fn on_pod(&mut self, change: Change<Pod>, now: Now) -> Replan {
        match change {
            Change::ListStarted => {
                self.state.pods.start_list();
                Replan::Nothing
            }
            Change::Listed(pod, _) => self.store_pod(pod, true, now),
            Change::Updated(pod) => self.store_pod(pod, false, now),
            Change::Deleted(pod) => self.state.pods.remove(&pod.node, &pod.uid),
            Change::ListFinished(_, unreadable) => self.state.pods.finish_list(&unreadable),
        }
    }

    fn on_reply(&mut self, order: &Order, outcome: Outcome, now: Now) -> Replan {
        let (ending, facts) = Ending::split(outcome);
        if matches!(ending, Ending::Skipped) {
            self.rehearse(&order.action, now.mono);
        }
        let reading = Reading::of(&facts, now.wall);
        for fact in facts {
            let replan = self.on_fact(fact, order.sent, now);
            self.agenda.invalidate(replan);
        }
        self.state.finish(order, &ending, reading, now.mono, &mut self.outbox)
    }

    /// Replies only update objects that are known: one may outrun the watch, but must not undo a deletion.
    fn on_fact(&mut self, fact: Fact, sent: Mono, now: Now) -> Replan {
        let source = Source::Request(sent);
        match fact {
            Fact::Node(node) if self.state.cluster.get(&node.name).is_some() => self.store_node(node, source, now),
            Fact::Pod(pod) if self.state.pods.get(&pod.node, &pod.uid).is_some() => self.store_pod(pod, false, now),
            Fact::Node(_) | Fact::Pod(_) => Replan::Nothing,
            Fact::NodeGone(name, uid) => {
                self.remove_node(&name, &uid);
                Replan::Nothing
            }
            Fact::PodGone(node, uid) => self.state.pods.remove(&node, &uid),
            Fact::Lease(lease) => self.state.store_lease(&lease, source, now.mono),
            Fact::Pause(pause, version) => self.state.controls.set_pause(Some(pause), version, false),
            Fact::AllLeases(leases, unreadable) => {
                for lease in &leases {
                    self.agenda.invalidate(self.state.store_lease(lease, source, now.mono));
                }
                self.state.leases_were_listed(sent, &unreadable);
                Replan::Nodes(self.agenda.queue(Job::Verdict, Access::Read).iter().cloned().collect())
            }
        }
    }

    fn store_node(&mut self, node: Node, source: Source, now: Now) -> Replan {
        self.compare_node(&node, now);
        let held = self.state.cluster.get(&node.name);
        if held.is_some_and(|held| held.node().uid != node.uid && held.is_superseded_by(&node, source)) {
            self.state.remove_node(&node.name, &mut self.agenda, &mut self.outbox);
        }
        self.state.store_node(node, source, now)
    }

    fn remove_node(&mut self, name: &Name, uid: &Uid) {
        if self.state.cluster.get_exactly(name, uid).is_some() {
            self.state.remove_node(name, &mut self.agenda, &mut self.outbox);
        }
    }

    fn store_pod(&mut self, pod: Pod, listed: bool, now: Now) -> Replan {
        self.compare_pod(&pod, now);
        self.state.store_pod(pod, listed, now)
    }

    // Plans

    fn take_stale(&mut self, now: Mono) -> BTreeSet<Name> {
        self.agenda.take_stale(self.state.cluster.nodes().map(NodeRecord::name), now)
    }

    fn pool(&self, record: &NodeRecord) -> Option<&Pool> {
        self.state.controls.pool(record.pool()?)
    }
}
