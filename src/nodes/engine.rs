//! The pure core of the node controller: inputs and `now` go in, orders with reasons come out.
//!
//! It has no I/O, clock or randomness, so equal inputs give equal orders. All work is derived from present
//! state, so any replica, started at any moment, finishes what another began.

// A new action, input or hold must fail to compile until every match handles it.
#![deny(clippy::wildcard_enum_match_arm, unused_must_use)]

mod facts;
mod lanes;
mod protocol;
mod rules;
mod state;
mod views;

#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Change, Lease, Name, Node, Placement, Pod, Uid, Version};

use super::config::fencing::Reader;
use super::config::ledger::StoredLedger;
use super::config::pause::Pause;
use super::config::policy::Policy;
use super::config::settings::Settings;

use self::facts::{NodeContext, deadlines};
use self::lanes::{Sendable, Supply};
use self::rules::suspect::Suspect;
use self::rules::{NodePlan, fence, holds, mark, taints, verdict};
use self::state::{Access, Agenda, Ending, Job, LiveRead, NodeRecord, Outbox, Reading, Replan, Source, State, Urgency};
use self::views::dry_run::DryRun;
use self::views::{describe, observe};

pub use self::facts::deadlines::blocks_successor;
pub use self::facts::early;
pub use self::protocol::*;
pub use self::rules::taints::no_schedule_causes;
pub use self::state::{HeardNode, NEARLY_ALL, late_after, missed_after};
pub use self::views::describe::taint_times;
pub use self::views::run_ahead::*;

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
/// 4. Take the [events](Self::take_events), which pile up otherwise, and whenever they are wanted the
///    [changed views](Self::take_changed) and the [overview](Self::overview). Follow the [dials](Self::take_dials).
/// 5. Sleep until [`next_wake`](Self::next_wake), an input, or room in a full lane, whichever comes first.
#[derive(Debug)]
pub struct Engine {
    state: State,
    agenda: Agenda,
    dry_run: Option<DryRun>,
    outbox: Outbox,
}

impl Engine {
    /// A new engine is a standby, which takes everything in and asks only for reads.
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self::with(State::new(settings, now))
    }

    /// An engine rebuilt from one look at a cluster, so that the command line predicts with the rules that decide.
    /// A `policy` of `None` is one that cannot be read.
    pub fn estimate(
        settings: Settings,
        policy: Option<Policy>,
        pause: Option<Pause>,
        nodes: Vec<HeardNode>,
        pods: impl IntoIterator<Item = Pod>,
        now: Now,
    ) -> Self {
        let mut engine = Self::with(State::estimated(settings, nodes, now));
        engine.handle(policy.map(Arc::new).map_or(Input::UnreadablePolicy, Input::Policy), now);
        engine.handle(Input::Pause { pause, version: 0, listed: true }, now);
        pods.into_iter().for_each(|pod| engine.handle(Input::Pod(Change::Listed(pod, now.mono)), now));
        engine.handle(Input::Pod(Change::ListFinished(0, Default::default())), now);
        engine.settle(now);
        engine
    }

    /// An estimate makes no requests, so it is told.
    pub fn know_volumes(&mut self, node: &Name, placements: Vec<Placement>, now: Now) {
        self.state.fencing.placements_mut(node).store(placements, now.mono);
    }

    fn with(state: State) -> Self {
        let dry_run = state.controls.settings().dry_run.then(DryRun::default);
        Self { state, agenda: Agenda::default(), dry_run, outbox: Outbox::default() }
    }

    /// Stores an input, and notes which nodes it may give other work.
    pub fn handle(&mut self, input: Input, now: Now) {
        self.state.uptime.advance(now.mono);
        let replan = match input {
            Input::Node(change) => self.on_node(change, now),
            Input::Lease(change) => self.on_lease(change, now),
            Input::Pod(change) => self.on_pod(change, now),
            Input::Link(news) => self.state.witness.follow(&news, &mut self.state.cluster),
            Input::Settings(settings) => self.state.set_settings(*settings),
            Input::Policy(policy) => self.state.set_policy(Some(policy)),
            Input::UnreadablePolicy => self.state.set_policy(None),
            Input::Pause { pause, version, listed } => self.set_pause(pause, version, listed, now),
            Input::Fencing(setup) => self.state.set_fencing(setup, now),
            Input::Ledger { stored, listed } => self.store_ledger(*stored, listed),
            Input::Leading(leading) => self.state.set_leading(leading, now.mono),
            Input::LockWrite { sent, error } => {
                self.state.uptime.saw(Canary::Lock, sent, error.map(Setback::Error), now.mono);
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
        self.agenda.invalidate(self.state.review_obstructions(now.mono));
        self.agenda.invalidate(self.state.review_endpoints(now.mono));
        self.state.review_handover();
        if !self.state.cluster.nodes_are_listed() {
            return;
        }
        let mut stale = self.take_stale(now.mono);
        for name in &stale {
            self.state.recount(name, now.mono);
        }
        self.agenda.invalidate(self.state.judge_zones(now.mono, &mut self.outbox));
        self.agenda.invalidate(self.state.judge_mass_silence(now.mono, &mut self.outbox));
        self.agenda.invalidate(self.state.review_neighbours());
        self.agenda.invalidate(self.state.review_witness(now.mono));
        stale.append(&mut self.take_stale(now.mono));
        for name in &stale {
            self.plan(name, now);
        }
        if let Some(dry_run) = &mut self.dry_run {
            dry_run.conclude(&self.state, now, &mut self.outbox);
        }
    }

    /// The lane's most urgent action, worked out from the state at this moment. It counts as in flight from now on.
    pub fn poll(&mut self, lane: Lane, now: Now) -> Option<Order> {
        self.settle(now);
        let Sendable { action, send_by } = lanes::supplies(lane).find_map(|supply| self.draw(supply, now))?;
        let order = Order { action, lane, sent: now.mono, stamp: now.wall, send_by };
        self.agenda.invalidate(self.state.begin(&order, &mut self.outbox));
        Some(order)
    }

    /// The next moment after `now` at which there may be work without a new input.
    pub fn next_wake(&self, now: Mono) -> Mono {
        let state = &self.state;
        let moments = [
            self.agenda.next_timer(),
            state.mass_silence.lease_list_due(state.controls.settings()),
            state.mass_silence.count_due(state.controls.settings()),
            state.obstructions.review_due(),
            state.lease_list.free_at(),
            state.fencing.keeper.comparison_due(),
            self.dry_run.as_ref().map_or(Mono::NEVER, DryRun::next_wake),
        ];
        let tokens = state.controls.is_leading().then(|| state.zones.awaited_tokens());
        let moments = moments
            .into_iter()
            .chain(state.uptime.wakes())
            .chain(state.witness.review_due())
            .chain(tokens.into_iter().flatten());
        moments.filter(|at| *at > now).min().unwrap_or(Mono::NEVER)
    }

    /// Whether an order that is in flight should be stopped. It must still get its reply.
    pub fn has_called_off(&self, order: &Order, now: Now) -> bool {
        let Action::Device(device, DeviceCall::Switch(Switch::Off { .. })) = &order.action else { return false };
        NodeContext::of(&self.state, &device.node.name, now).is_none_or(|it| fence::calls_off(&it, order.sent))
    }

    /// Whether another replica should lead, because this one's own machine may have to be fenced.
    pub fn should_hand_over(&self) -> bool {
        self.state.fencing.own_host_is_silent()
    }

    /// The nodes for which another address, or none, is to be dialled from now on.
    pub fn take_dials(&mut self) -> BTreeMap<Name, Option<SocketAddr>> {
        self.outbox.take_dials()
    }

    /// A leader that stops lifts the suspects' taints, as no other may follow it. One that does sets them again.
    pub fn last_orders(&self, now: Now) -> Vec<Order> {
        let settings = self.state.controls.settings();
        let lift = |record: &NodeRecord| {
            let (node, patch) = (record.node().into(), NodePatch::lift_suspect(record.node())?);
            let write = Action::Write(ApiWrite::PatchNode { node, patch, why: PatchReason::NoLongerSuspect });
            let Sendable { action, send_by } = Sendable::unproved(write, settings, now.mono);
            Some(Order { action, lane: Lane::Taints, sent: now.mono, stamp: now.wall, send_by })
        };
        let writes = self.is_leading() && settings.witness && !settings.dry_run;
        self.state.cluster.nodes().filter(|_| writes).filter_map(lift).collect()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        self.outbox.take_events()
    }

    /// The nodes whose view may differ since the last call. A deleted one has none.
    pub fn take_changed(&mut self, now: Now) -> impl Iterator<Item = (Name, Option<NodeView>)> {
        let state = &self.state;
        self.outbox.take_changed().into_iter().map(move |name| {
            let view = NodeContext::of(state, &name, now).map(|context| describe::node(&context));
            (name, view)
        })
    }

    /// The view of every node.
    pub fn views(&self, now: Now) -> Vec<(Name, NodeView)> {
        let view = |record| describe::node(&NodeContext { state: &self.state, record, now });
        self.state.cluster.nodes().map(|record| (record.name().clone(), view(record))).collect()
    }

    pub fn is_leading(&self) -> bool {
        self.state.controls.is_leading()
    }

    pub fn settings(&self) -> &Settings {
        self.state.controls.settings()
    }

    /// The policy that pools' positions refer to.
    pub fn policy(&self) -> Arc<Policy> {
        self.state.controls.policy().cloned().unwrap_or_default()
    }

    pub fn overview(&self) -> Overview {
        describe::overview(&self.state)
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

    fn on_lease(&mut self, change: Change<Lease>, now: Now) -> Replan {
        match change {
            Change::ListStarted => self.state.cluster.start_lease_list(),
            Change::Listed(lease, sent) => {
                return self.state.store_lease(&lease, Source::Request(sent), now, &mut self.outbox);
            }
            Change::Updated(lease) => return self.state.store_lease(&lease, Source::Watch, now, &mut self.outbox),
            Change::Deleted(lease) => self.state.cluster.remove_lease(&lease),
            Change::ListFinished(_, unreadable) => {
                self.state.cluster.finish_lease_list(&unreadable);
                return self.state.cluster.note_if_filled(now.mono);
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
            Change::Deleted(pod) => {
                self.observe_pod(&pod, true, now);
                self.state.remove_pod(&pod.node, &pod.uid)
            }
            Change::ListFinished(_, unreadable) => self.state.pods.finish_list(&unreadable),
        }
    }

    fn on_reply(&mut self, order: &Order, outcome: Outcome, now: Now) -> Replan {
        let (ending, facts) = Ending::split(outcome);
        if let (Ending::Skipped, Some(dry_run)) = (&ending, &mut self.dry_run) {
            dry_run.skipped(&order.action, &self.state, now);
        }
        if let Action::Write(ApiWrite::DeletePod(Eviction { pod, .. })) = &order.action
            && ending.is_done()
            && let Some(context) = NodeContext::of(&self.state, &pod.node, now)
        {
            self.outbox.extend(observe::evicted_pod(&context, pod));
        }
        let reading = Reading::of(&facts, now.wall);
        for fact in facts {
            let replan = self.on_fact(fact, order.sent, now);
            self.agenda.invalidate(replan);
        }
        self.state.finish(order, &ending, reading, now, &mut self.outbox)
    }

    /// Replies only update objects that are known: one may outrun the watch, but must not undo a deletion.
    fn on_fact(&mut self, fact: Fact, sent: Mono, now: Now) -> Replan {
        let source = Source::Request(sent);
        match fact {
            Fact::Node(node) if self.state.cluster.get(&node.name).is_some() => self.store_node(node, source, now),
            Fact::Pod(pod) if self.state.pods.get(&pod.node, &pod.uid).is_some() => self.store_pod(pod, false, now),
            Fact::Node(_) | Fact::Pod(_) => Replan::Nothing,
            Fact::NodeGone { name, uid } => {
                self.remove_node(&name, &uid);
                Replan::Nothing
            }
            Fact::PodGone { node, uid } => self.state.remove_pod(&node, &uid),
            Fact::Lease(lease) => self.state.store_lease(&lease, source, now, &mut self.outbox),
            Fact::Pause(pause, version) => self.set_pause(Some(pause), version, false, now),
            Fact::Ledger(stored) => self.store_ledger(*stored, false),
            Fact::Found(found) => {
                self.state.store_found(found, sent);
                Replan::Nothing
            }
            // It is taken in with its order, which names the device.
            Fact::Power(_) => Replan::Nothing,
            Fact::AllLeases(leases, unreadable) => {
                for lease in &leases {
                    self.agenda.invalidate(self.state.store_lease(lease, source, now, &mut self.outbox));
                }
                self.state.leases_were_listed(LiveRead { sent, answered: now.mono }, &unreadable, &self.agenda)
            }
        }
    }

    fn store_node(&mut self, node: Node, source: Source, now: Now) -> Replan {
        if let Some(context) = NodeContext::of(&self.state, &node.name, now) {
            let is_successor = context.node().uid != node.uid && context.record.is_superseded_by(&node, source);
            if context.node().uid == node.uid && context.record.is_superseded_by(&node, source) {
                self.outbox.extend(observe::changed_node(&context, &node));
            }
            let token = self.dry_run.as_mut().and_then(|dry_run| dry_run.saw_node(&context, &node, &mut self.outbox));
            if let Some(spent) = token {
                let zone = context.record.seat.zone().clone();
                self.state.zones.spend_token(&zone, spent);
            }
            if is_successor {
                self.state.remove_node(&node.name, &mut self.agenda, &mut self.outbox);
            }
        } else if !self.state.cluster.nodes_are_listed() {
            self.outbox.extend(observe::found_node(&node));
        }
        let state = &mut self.state;
        if state.cluster.get(&node.name).is_none_or(|record| record.is_superseded_by(&node, source)) {
            self.agenda.invalidate(state.witness.claim(&node.name, Some(&node), &mut state.cluster, &mut self.outbox));
        }
        state.store_node(node, source, now, &mut self.outbox)
    }

    fn remove_node(&mut self, name: &Name, uid: &Uid) {
        if self.state.cluster.get_exactly(name, uid).is_some() {
            self.state.remove_node(name, &mut self.agenda, &mut self.outbox);
        }
    }

    fn set_pause(&mut self, pause: Option<Pause>, version: Version, listed: bool, now: Now) -> Replan {
        let controls = &mut self.state.controls;
        let (old, found) = (controls.pause().cloned(), !controls.is_pause_loaded());
        let replan = controls.set_pause(pause, version, listed);
        self.outbox.extend(observe::changed_pause(old.as_ref(), controls.pause(), found, now.wall));
        replan
    }

    fn store_ledger(&mut self, stored: StoredLedger, listed: bool) -> Replan {
        if !self.state.fencing.keeper.is_superseded_by(&stored, listed) {
            return Replan::Nothing;
        }
        self.outbox.extend(observe::changed_ledger(&self.state, &stored));
        self.state.store_ledger(stored)
    }

    fn observe_pod(&mut self, pod: &Pod, is_gone: bool, now: Now) {
        let context = NodeContext::of(&self.state, &pod.node, now).filter(|context| context.record.threatens_pods());
        self.outbox.extend(context.iter().flat_map(|context| observe::changed_pod(context, pod, is_gone)));
    }

    fn store_pod(&mut self, pod: Pod, listed: bool, now: Now) -> Replan {
        self.observe_pod(&pod, false, now);
        if let Some(dry_run) = &mut self.dry_run
            && let Some(context) = NodeContext::of(&self.state, &pod.node, now)
        {
            dry_run.saw_pod(&context, &pod, &mut self.outbox);
        }
        self.state.store_pod(pod, listed, now)
    }

    // Plans

    fn take_stale(&mut self, now: Mono) -> BTreeSet<Name> {
        self.agenda.take_stale(self.state.cluster.nodes().map(NodeRecord::name), now)
    }

    /// Asks the rules about one node, and files their answers.
    fn plan(&mut self, name: &Name, now: Now) {
        self.note_pod_deadlines(name, now);
        let Some(context) = NodeContext::of(&self.state, name, now) else { return };
        let plan = NodePlan::of(&context);
        let leading = self.state.controls.is_leading();
        let announced = context.record.announced;
        if leading && context.settings().lifecycle && !announced.is_registered() {
            self.outbox.push(context.record.event(NodeEvent::Registered));
        }
        if let Some(hold) = plan.hold.filter(|hold| leading && hold.is_announced() && announced.needs_announcing(*hold))
        {
            self.outbox.push(context.record.event(NodeEvent::Held(holds::held(&context, hold))));
        }
        let fence = fence::view(&context).filter(|_| leading);
        let suspicion = Suspect::of(&context).ok().filter(|_| leading).map(|it| it.suspicion);
        // One that only turns Unknown, or is held, has not been cleared.
        let is_news_if_changed = suspicion.is_some() || !context.record.path.is_silent();
        self.outbox.view_changed(name);
        let Some(record) = self.state.cluster.get_mut(name) else { return };
        let is_news = record.announced.set_fence(fence.as_ref().map(|view| view.phase));
        if let Some(view) = fence.filter(|_| is_news) {
            self.outbox.push(record.event(NodeEvent::FencePhase(Box::new(view))));
        }
        if is_news_if_changed && record.announced.set_suspicion(suspicion) {
            self.outbox.push(record.event(NodeEvent::Suspicion(suspicion)));
        }
        record.announced.planned(plan.hold, leading);
        record.due_steps.set(plan.due, now.mono);
        self.state.zones.set_need(name, &record.seat, plan.zone_need);
        self.agenda.set_looks(name, plan.looks);
        self.agenda.set(name, &mut record.timer, plan.work, plan.wake);
    }

    /// Notes which of the node's pods have a deadline, to tell when one loses it.
    fn note_pod_deadlines(&mut self, name: &str, now: Now) {
        let Some(context) = NodeContext::of(&self.state, name, now) else { return };
        if !context.record.announced.has_timed_pods() && context.record.taints().is_empty() {
            return;
        }
        let timed: Vec<bool> = context.pods().iter().map(|pod| deadlines::is_timed(&context, pod)).collect();
        for (pod, timed) in self.state.pods.on_mut(name).iter_mut().zip(&timed) {
            let cancelled = pod.set_timed(*timed);
            if cancelled && self.state.controls.is_leading() && !pod.pod().terminating {
                self.outbox.push(Event::EvictionCancelled(pod.pod().clone()));
            }
        }
        if let Some(record) = self.state.cluster.get_mut(name) {
            record.announced.set_has_timed_pods(timed.contains(&true));
        }
    }

    // Orders

    fn draw(&mut self, supply: Supply, now: Now) -> Option<Sendable> {
        match supply {
            Supply::Probe => {
                self.state.uptime.is_probe_due(now.mono).then(|| Sendable::read(Action::Read(ApiRead::Probe)))
            }
            Supply::ProbeWrite => {
                let node = self.state.uptime.probe_write_due(now.mono).filter(|_| self.state.controls.is_leading())?;
                Some(Sendable::unproved(
                    Action::Write(ApiWrite::ProbeWrite(node.clone())),
                    self.state.controls.settings(),
                    now.mono,
                ))
            }
            Supply::LeaseList => {
                self.wants_lease_list(now.mono).then(|| Sendable::read(Action::Read(ApiRead::ListLeases)))
            }
            Supply::EndpointList => mark::wants_endpoints(&self.state, &self.agenda, now.mono)
                .then(|| Sendable::read(Action::Read(ApiRead::ListEndpoints))),
            Supply::Findings => self.draw_findings(now),
            Supply::Readings(reader, patience) => self.draw_reading(reader, patience, now),
            Supply::ZoneQueues => self.draw_from_zones(now),
            Supply::Queue(job, access) => self.draw_from_queue(job, access, now),
            Supply::InTurn(jobs, access) => self.agenda.in_turn(jobs).into_iter().find_map(|job| {
                let sendable = self.draw_from_queue(job, access, now)?;
                self.agenda.took_turn(job, access, sendable.action.pod().map(|pod| &pod.node));
                Some(sendable)
            }),
        }
    }

    fn draw_from_queue(&mut self, job: Job, access: Access, now: Now) -> Option<Sendable> {
        loop {
            let name = self.agenda.queue(job, access).front()?.clone();
            // The node's evidence may have aged since it was queued, which turns its write back into a read.
            self.plan(&name, now);
            if self.agenda.queue(job, access).front() == Some(&name) {
                let context = NodeContext::of(&self.state, &name, now)?;
                return Sendable::step(&context, (rules::rule(job).next)(&context));
            }
        }
    }

    fn draw_reading(&mut self, reader: Reader, patience: Patience, now: Now) -> Option<Sendable> {
        loop {
            let next = self.agenda.next_reading(reader)?.clone();
            if patience == Patience::Hurried && matches!(next.0, Urgency::Hanging(..)) {
                return None;
            }
            self.plan(&next.1, now);
            if self.agenda.next_reading(reader) == Some(&next) {
                let context = NodeContext::of(&self.state, &next.1, now)?;
                let device = fence::looks(&context).order(reader, patience)?;
                return Some(Sendable::read(Action::Device(device, DeviceCall::ReadPower)));
            }
        }
    }

    fn draw_findings(&mut self, now: Now) -> Option<Sendable> {
        let State { controls, cluster, fencing, .. } = &mut self.state;
        let may_write = controls.is_leading() && !controls.settings().dry_run && cluster.nodes_are_listed();
        if !may_write || fencing.setup().is_none() || now.mono < fencing.keeper.comparison_due() {
            return None;
        }
        let write = Action::Write(ApiWrite::StoreLedger(Box::new(fencing.take_findings(cluster, now)?)));
        Some(Sendable::unproved(write, controls.settings(), now.mono))
    }

    fn draw_from_zones(&self, now: Now) -> Option<Sendable> {
        let state = &self.state;
        if !state.controls.is_leading() {
            return None;
        }
        let is_free = |name: &Name| state.cluster.get(name).is_some_and(|it| !it.requests.patch().is_in_flight());
        let context = NodeContext::of(state, state.zones.next_with_token(is_free, now.mono)?, now)?;
        Sendable::step(&context, taints::with_token(&context))
    }

    fn wants_lease_list(&self, now: Mono) -> bool {
        let state = &self.state;
        let expired = self.agenda.queue(Job::Verdict, Access::Read).len();
        let is_due = now >= state.mass_silence.lease_list_due(state.controls.settings());
        now >= state.lease_list.free_at() && (is_due || verdict::prefers_a_list(state, expired))
    }
}
