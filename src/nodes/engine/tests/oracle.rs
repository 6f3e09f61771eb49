//! The invariants. They are judged from the server's truth and from what one replica was told. The engine is never
//! asked.

mod fences;
mod told;
mod witness;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Pool;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{
    Action, ApiRead, ApiWrite, DeviceCall, Eviction, Input, Order, Outcome, PatchReason,
};

use super::server::clock_of;
use super::world::{World, is_mark, is_no_execute, secs};

use self::told::Told;

pub use self::fences::MISWIRED_LABEL;

/// When a live read was sent, and when its answer got to the replica.
#[derive(Clone, Copy)]
struct Trip {
    sent: Mono,
    answered: Mono,
}

impl Trip {
    /// Whether the read is recent enough for a write that leaves then.
    fn is_fresh(self, leaves: Mono, usual: Duration, longest: Duration) -> bool {
        leaves <= self.sent + usual || (leaves <= self.answered + secs(1.0) && leaves <= self.sent + longest)
    }
}

struct LeaseRead {
    trip: Trip,
    /// When the server looked.
    served: Mono,
}

/// What a live request showed of a node, and when each of its taints had really begun.
struct NodeRead {
    trip: Trip,
    node: Node,
    /// `None` unless the request read the pause too.
    pause: Option<Option<Pause>>,
    starts: BTreeMap<Name, Mono>,
}

pub struct Oracle {
    settings: Settings,
    started: Mono,
    told: Told,
    lease_reads: BTreeMap<Name, Vec<LeaseRead>>,
    node_reads: BTreeMap<Name, Vec<NodeRead>>,
}

impl Oracle {
    pub fn new(settings: Settings, started: Mono) -> Self {
        let told = Told::new(settings.clone(), started);
        Self { settings, started, told, lease_reads: BTreeMap::new(), node_reads: BTreeMap::new() }
    }

    pub fn told(&mut self, input: &Input, now: Mono) {
        self.told.take(input, now);
    }

    pub fn answered(&mut self, order: &Order, outcome: &Outcome, now: Mono) {
        self.told.reply(order, outcome, now);
        if outcome.failure().is_some() {
            return;
        }
        let concerns = |name: &Name| match order.action.node() {
            Some(node) => node.name == *name,
            None => matches!(order.action, Action::Read(ApiRead::ListLeases)),
        };
        let leases = self.lease_reads.iter_mut().filter(|(name, _)| concerns(name)).flat_map(|(_, reads)| reads);
        let nodes = self.node_reads.iter_mut().filter(|(name, _)| concerns(name)).flat_map(|(_, reads)| reads);
        let trips = leases.map(|read| &mut read.trip).chain(nodes.map(|read| &mut read.trip));
        trips.filter(|trip| trip.sent == order.sent).for_each(|trip| trip.answered = now);
    }

    pub fn is_leading(&self) -> bool {
        self.told.leading
    }

    fn pool(&self, node: &Node) -> Option<&Pool> {
        self.told.policy.as_ref()?.pools.iter().find(|pool| pool.selector.matches(&node.labels))
    }

    fn grace(&self, node: &Node) -> Duration {
        let usual = self.pool(node).and_then(|pool| pool.grace_period).unwrap_or(self.settings.monitor_grace);
        if node.ready.is_some() { usual } else { self.settings.startup_grace }
    }

    /// The live reads of a node, newest first.
    fn reads_of(&self, node: &str) -> impl Iterator<Item = &NodeRead> {
        self.node_reads.get(node).into_iter().flatten().rev()
    }

    fn is_fresh_for_silence(&self, trip: Trip, leaves: Mono) -> bool {
        trip.is_fresh(leaves, self.settings.read_validity(), secs(16.0))
    }

    /// Checks an order as it is handed out.
    pub fn sending(&mut self, order: &Order, world: &World, now: Now) {
        let action = &order.action;
        self.told.sent(order);
        if !action.is_write() {
            return;
        }
        assert!(self.told.leading, "a standby wrote: {action}");
        let validity = if action.decision() == "evict" { secs(2.0) } else { self.settings.read_validity() };
        assert!(order.send_by <= now.mono + validity, "it may leave too late: {action}");
        // The checks of reads below are for the last moment at which the order may leave.
        let last = order.send_by.max(now.mono);
        match action {
            Action::Write(ApiWrite::PatchNode { node, why: PatchReason::Suspect, .. }) => {
                self.check_suspect(&node.name, order, world, now)
            }
            Action::Write(ApiWrite::MarkEndpointNotReady(pod)) => self.check_early_mark(pod, order, world, now),
            Action::Write(ApiWrite::ReplaceEarly(pod)) => self.check_replacement(pod, order, world, now),
            Action::Write(ApiWrite::MarkUnknown(_)) | Action::Write(ApiWrite::PatchNode { .. })
                if action.is_fence_write() =>
            {
                self.check_fence_write(order, world, now)
            }
            Action::Device(device, DeviceCall::Switch(switch)) => self.check_switch(device, *switch, order, world, now),
            Action::Write(ApiWrite::MarkUnknown(verdict)) => {
                let node = &world.server.node_history[&verdict.node.version];
                self.check_silence(node, self.grace(node), last, world, action);
            }
            Action::Write(ApiWrite::MarkPodNotReady(pod)) => {
                let is_fresh = |read: &&NodeRead| self.is_fresh_for_silence(read.trip, last);
                let read = self.reads_of(&pod.node).filter(is_fresh).find(|read| read.node.is_unknown());
                let node = &read.unwrap_or_else(|| panic!("no live read showed the node Unknown: {action}")).node;
                assert!(self.pool(node).is_none_or(|pool| pool.mark_pods), "its pool forbids it: {action}");
                if !is_or_became(node, world, |node| node.own_fence().is_some()) {
                    self.check_silence(
                        node,
                        self.grace(node).min(self.settings.monitor_grace / 2),
                        last,
                        world,
                        action,
                    );
                    if !self.has_outlasted_a_mass_silence(pod, node, world) {
                        self.check_silence_holds(node, world, action);
                    }
                }
            }
            // A person's word passes a pause and every hold.
            Action::Write(ApiWrite::MarkDisruptionTarget(eviction)) | Action::Write(ApiWrite::DeletePod(eviction))
                if self.is_vouched_for(eviction) => {}
            Action::Write(ApiWrite::MarkDisruptionTarget(eviction)) | Action::Write(ApiWrite::DeletePod(eviction)) => {
                let read = self
                    .reads_of(&eviction.pod.node)
                    .filter(|read| read.trip.is_fresh(last, secs(2.0), secs(10.0)))
                    .find(|read| self.justifies(read, eviction, world, now));
                let node = &read
                    .unwrap_or_else(|| {
                        panic!("no live read showed the taint, no pause and a deadline that had passed: {action}")
                    })
                    .node;
                self.check_steering(node, &eviction.taint, world, now, action);
                if *eviction.taint == *UNREACHABLE {
                    self.check_silence_holds(node, world, action);
                }
            }
            Action::Write(ApiWrite::PatchNode { node, .. }) => {
                let node = &world.server.node_history[&node.version];
                // A swap is no new taint.
                if is_no_execute(action) && node.lifecycle_no_execute().is_none() {
                    self.check_steering(node, UNREACHABLE, world, now, action);
                    if node.is_unknown() {
                        self.check_silence_holds(node, world, action);
                    }
                }
            }
            Action::Read(_)
            | Action::Device(..)
            | Action::Write(ApiWrite::ProbeWrite(_))
            | Action::Write(ApiWrite::StoreLedger(_)) => {}
        }
    }

    fn check_silence(&self, node: &Node, grace: Duration, leaves: Mono, world: &World, action: &Action) {
        let beats = &world.server.heartbeats[&node.name];
        // Probes can miss the start of an outage, and all of a short one.
        let unnoticed = self.settings.monitor_period + self.settings.probe_timeout() * 2;
        let proves_silence = |read: &Mono| {
            let last_beat = beats.iter().rev().find(|beat| *beat <= read).unwrap();
            let overlaps = world.outages.iter().map(|outage| {
                // A watch that lags goes on showing renewals into an outage.
                let noticeable = outage.start.max(self.told.last_renewal_by(outage.end - secs(0.001)));
                outage.end.min(*read).since(noticeable.max(*last_beat))
            });
            let blind: Duration = overlaps.map(|overlap| overlap.saturating_sub(unnoticed)).sum();
            read.since(*last_beat).saturating_sub(blind) >= grace
        };
        let mut recent = self
            .lease_reads
            .get(&node.name)
            .into_iter()
            .flatten()
            .filter(|read| self.is_fresh_for_silence(read.trip, leaves))
            .map(|read| &read.served);
        // A write about an older version of the Node fails its precondition.
        let cannot_land = world.server.nodes.get(&node.name).is_none_or(|stored| stored.version != node.version);
        assert!(recent.any(proves_silence) || cannot_land, "no live read showed a grace period of silence: {action}");
    }

    /// The pod is in a Service, and its node has been silent for six grace periods.
    fn has_outlasted_a_mass_silence(&self, pod: &Pod, node: &Node, world: &World) -> bool {
        let silence = world.now.since(*world.server.heartbeats[&node.name].last().unwrap());
        silence >= self.grace(node) * 6 && world.server.endpoints.iter().any(|(_, member)| **member == *pod.name)
    }

    fn check_steering(&self, node: &Node, taint: &str, world: &World, now: Now, action: &Action) {
        assert!(self.told.policy.is_some(), "the policy was not loaded: {action}");
        let (pause, _) = self.told.pause.as_ref().unwrap_or_else(|| panic!("the pause was not loaded: {action}"));
        assert!(!is_paused(pause.as_ref(), node, now), "paused: {action}");
        if LifecycleTaint::of_key(taint).is_some() {
            assert!(self.pool(node).is_none_or(|pool| pool.evict), "its pool forbids it: {action}");
            assert!(
                is_or_became(node, world, Node::is_released) || !self.knows_of_full_disruption(world),
                "full disruption: {action}"
            );
        }
    }

    fn check_silence_holds(&self, node: &Node, world: &World, action: &Action) {
        assert!(world.now >= self.started + self.settings.monitor_grace / 2, "still starting: {action}");
        assert!(!self.told.is_blind(world.now), "blind: {action}");
        assert!(
            is_or_became(node, world, Node::is_released) || !self.knows_of_mass_silence(node, world),
            "mass silence: {action}"
        );
    }

    /// The nodes, if the replica's watch has shown it all of them as they now stand.
    fn known_roster<'a>(&self, world: &'a World) -> Vec<&'a Node> {
        let is_current = self.told.node_version >= world.server.roster_version;
        world.server.nodes.values().filter(|_| is_current).collect()
    }

    fn knows_of_full_disruption(&self, world: &World) -> bool {
        let nodes: Vec<&Node> = self.known_roster(world).into_iter().filter(|node| node.counts_in_zone()).collect();
        !nodes.is_empty() && nodes.iter().all(|node| !node.is_ready())
    }

    /// Whether the node is beyond doubt part of one. `lasting.rs` judges the finer cases, where it knows the truth.
    fn knows_of_mass_silence(&self, node: &Node, world: &World) -> bool {
        let Some(threshold) = self.settings.mass_silence_threshold else { return false };
        let went_quiet =
            |node: &Node| self.told.last_well(&node.name).filter(|_| self.told.is_surely_quiet(&node.name, world.now));
        let is_counted = |node: &Node| {
            node.is_worker()
                && !node.is_leaving()
                && !world.server.shut_down.contains(&node.uid)
                && self.pool(node).is_none_or(|pool| pool.mark_pods)
        };
        let Some(lapse) = went_quiet(node).filter(|_| is_counted(node)) else { return false };
        let near = lapse - self.settings.monitor_grace / 2..lapse + self.settings.monitor_grace / 2;
        let mut zones = BTreeMap::<String, Vec<bool>>::new();
        for other in self.known_roster(world).into_iter().filter(|other| is_counted(other)) {
            zones.entry(other.zone_key()).or_default().push(went_quiet(other).is_some_and(|at| near.contains(&at)));
        }
        let quiet = |workers: &Vec<bool>| workers.iter().filter(|quiet| **quiet).count() as f64;
        zones.values().map(quiet).sum::<f64>() >= 3.0
            && zones.values().all(|workers| quiet(workers) >= threshold * workers.len() as f64)
    }

    fn justifies(&self, read: &NodeRead, Eviction { pod, taint, .. }: &Eviction, world: &World, now: Now) -> bool {
        let is_it = |shown: &&Taint| shown.key == *taint && shown.effect == Effect::NoExecute;
        let Some(shown) = read.node.taints.iter().find(is_it) else { return false };
        let toleration = pod.tolerations.iter().find(|toleration| {
            (toleration.key.is_empty() || toleration.key == *taint) && toleration.operator.matches(&shown.value)
        });
        let Some(seconds) = toleration.map_or(Some(0), |toleration| toleration.seconds) else { return false };
        let cap = self
            .pool(&read.node)
            .and_then(|pool| pool.max_toleration)
            .filter(|_| LifecycleTaint::of_key(taint).is_some());
        let from = read.starts[&clock_of(taint)].max(world.server.bindings[&pod.uid]);
        let deadline = from + secs(seconds.max(0) as f64).min(cap.unwrap_or(Duration::MAX));
        let unpaused = read.pause.as_ref().is_some_and(|pause| !is_paused(pause.as_ref(), &read.node, now));
        now.mono + world.clock_slack >= deadline && unpaused
    }

    /// Has the server carry out an order, and checks what that did.
    pub fn execute(&mut self, order: &Order, world: &mut World) -> Outcome {
        let (action, now, server) = (&order.action, world.now, &mut world.server);
        let node_before = action.node().and_then(|node| server.nodes.get(&node.name)).cloned();
        let pod_before = action.pod().and_then(|pod| server.pods.get(&*pod.name)).cloned();
        let outcome = server.execute(order);
        if !matches!(outcome, Outcome::Done(_)) {
            return outcome;
        }
        if let Some(before) = node_before.filter(|_| action.is_write()) {
            if is_no_execute(action) {
                server.taints_sent.entry((before.name.clone(), now)).or_insert(order.sent);
            }
            check_node_write(&before, &server.nodes[&before.name], action);
            fences::check_taint_landed(&before, &server.nodes[&before.name], &world.machines, action);
        }
        if let (Some(before), Some(meant)) = (pod_before, action.pod()) {
            assert!(before.uid == meant.uid, "it hit another pod of the same name: {action}");
            assert!(!is_mark(action) || !server.pods[&*before.name].ready, "it wrote Ready=True: {action}");
            if server.pods.get(&*before.name).is_none_or(|after| after.finished && !before.finished) {
                fences::check_force_landed(&before, server, &world.machines, action);
            }
        }
        self.note_reads(order, world);
        outcome
    }

    fn note_reads(&mut self, order: &Order, world: &World) {
        let (action, server) = (&order.action, &world.server);
        let leases =
            if let Action::Read(ApiRead::ReadLease(node)) | Action::Read(ApiRead::ConfirmSilence(node)) = action {
                vec![&node.name]
            } else if matches!(action, Action::Read(ApiRead::ListLeases)) {
                server.heartbeats.keys().collect()
            } else {
                Vec::new()
            };
        let trip = Trip { sent: order.sent, answered: Mono::LONG_AGO };
        for name in leases {
            self.lease_reads.entry(name.clone()).or_default().push(LeaseRead { trip, served: world.now });
        }
        let target = action.node().filter(|_| !matches!(action, Action::Read(ApiRead::ReadLease(_))));
        let Some(node) = target.and_then(|node| server.nodes.get(&node.name)) else { return };
        // A taint that is found at start-up counts from its `timeAdded`, which is when its write was sent.
        let start = |landed: Mono| {
            let sent = server.taints_sent.get(&(node.name.clone(), landed));
            sent.copied().filter(|_| Some(landed) <= self.told.nodes_listed).unwrap_or(landed)
        };
        let own = server.taint_starts.iter().filter(|((of, _), _)| *of == node.name);
        let read = NodeRead {
            trip,
            node: node.clone(),
            pause: matches!(action, Action::Read(ApiRead::ConfirmTaints(_)))
                .then(|| server.pause.clone().map(|(pause, _)| pause)),
            starts: own.map(|((_, clock), at)| (clock.clone(), start(*at))).collect(),
        };
        self.node_reads.entry(node.name.clone()).or_default().push(read);
    }
}

fn is_paused(pause: Option<&Pause>, node: &Node, now: Now) -> bool {
    let mut scopes = pause.into_iter().flat_map(Pause::scopes);
    scopes.any(|scope| scope.selector.matches(&node.labels) && scope.until.is_none_or(|until| now.wall < until))
}

/// In the version that the order rests on, or in a later one, which the replica may have seen since.
fn is_or_became(node: &Node, world: &World, so: fn(&Node) -> bool) -> bool {
    world.server.node_history.range(node.version..).any(|(_, later)| later.uid == node.uid && so(later))
}

fn check_node_write(before: &Node, after: &Node, action: &Action) {
    let seen = action.node().unwrap().version;
    assert!(before.version == seen, "it changed a version of the node that it had not seen: {action}");
    let wrote_ready = after.ready != before.ready;
    assert!(!wrote_ready || !after.is_ready(), "it wrote Ready=True: {action}");
    let foreign = |node: &Node| {
        let is_ours = |key: &str| key.starts_with("node.kubernetes.io/") || key == SUSPECT_TAINT;
        node.taints.iter().filter(|taint| !is_ours(&taint.key)).cloned().collect::<Vec<_>>()
    };
    assert_eq!(foreign(before), foreign(after), "a foreign taint was lost: {action}");
    let has = |effect: Effect| {
        after.taints.iter().any(|taint| taint.effect == effect && LifecycleTaint::of_key(&taint.key).is_some())
    };
    let is_taint_write = matches!(action, Action::Write(ApiWrite::PatchNode { .. }))
        && !action.is_fence_write()
        && after.ready.is_some();
    assert!(
        !is_taint_write || has(Effect::NoSchedule) || !has(Effect::NoExecute),
        "NoExecute without NoSchedule: {action}"
    );
}
