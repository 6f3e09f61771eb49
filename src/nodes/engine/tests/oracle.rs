//! The invariants, judged from the server's truth and from what one replica was told, not from the engine's records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Engine;
use crate::nodes::engine::protocol::{Action, Eviction, Fact, Input, Order, Outcome};

use super::server::clock_of;
use super::world::{World, is_no_execute, secs};

/// What a read before a deletion showed, and when each taint had really begun.
struct TaintRead {
    sent: Mono,
    node: Node,
    pause: Option<Pause>,
    starts: BTreeMap<Name, Mono>,
}

pub struct Oracle {
    settings: Settings,
    started: Mono,
    nodes_listed: Option<Mono>,
    pub leading: bool,
    policy: Option<Arc<Policy>>,
    pause: Option<(Option<Pause>, Version)>,
    /// When the server answered each read of a node's Lease.
    lease_reads: BTreeMap<Name, Vec<Mono>>,
    taint_reads: BTreeMap<Name, Vec<TaintRead>>,
}

impl Oracle {
    pub fn new(settings: Settings, started: Mono) -> Self {
        Self {
            settings,
            started,
            nodes_listed: None,
            leading: false,
            policy: None,
            pause: None,
            lease_reads: BTreeMap::new(),
            taint_reads: BTreeMap::new(),
        }
    }

    pub fn told(&mut self, input: &Input, now: Mono) {
        let mut learn = |pause: Option<Pause>, version: Version| {
            if self.pause.is_none_or(|(_, known)| version >= known) {
                self.pause = Some((pause, version));
            }
        };
        match input {
            Input::Leading(leading) => self.leading = *leading,
            Input::Node(Change::ListFinished(..)) => self.nodes_listed = self.nodes_listed.or(Some(now)),
            Input::Policy(policy) => self.policy = Some(policy.clone()),
            Input::Pause { pause, version, .. } => learn(*pause, *version),
            Input::Reply(_, Outcome::Done(facts)) => {
                facts.iter().for_each(|fact| {
                    if let Fact::Pause(pause, version) = fact {
                        learn(Some(*pause), *version)
                    }
                });
            }
            _ => {}
        }
    }

    fn pool(&self, node: &Node) -> Option<&Pool> {
        self.policy.as_ref()?.pools.iter().find(|pool| pool.selector.matches(&node.labels))
    }

    fn grace(&self, node: &Node) -> Duration {
        let usual = self.pool(node).and_then(|pool| pool.grace_period).unwrap_or(self.settings.monitor_grace);
        if node.ready.is_some() { usual } else { self.settings.startup_grace }
    }

    /// Checks an order against all that its replica knew.
    pub fn sending(&self, order: &Order, engine: &Engine, world: &World, now: Now) {
        let action = &order.action;
        assert!(self.leading || !action.is_write(), "a standby wrote: {action}");
        let name = action.node().map(|node| &node.name).or(action.pod().map(|pod| &pod.node));
        let Some(node) = name.and_then(|name| engine.state.cluster.get(name)).map(|record| record.node()) else {
            return;
        };
        match action {
            Action::MarkUnknown(_) => self.check_silence(node, self.grace(node), world, action),
            Action::MarkPodNotReady(_) => {
                assert!(node.is_unknown() && self.pool(node).is_none_or(|pool| pool.mark_pods), "{action}");
                self.check_silence(node, self.grace(node).min(self.settings.monitor_grace / 2), world, action);
                self.check_silence_holds(node, engine, now, action);
            }
            Action::DeletePod(eviction) => {
                self.check_deletion(eviction, world, now, action);
                self.check_steering(node, &eviction.taint, now, action);
                if *eviction.taint == *UNREACHABLE {
                    self.check_silence_holds(node, engine, now, action);
                }
            }
            // A swap is no new taint.
            _ if is_no_execute(action) && node.lifecycle_no_execute().is_none() => {
                self.check_steering(node, UNREACHABLE, now, action);
                if node.is_unknown() {
                    self.check_silence_holds(node, engine, now, action);
                }
            }
            _ => {}
        }
    }

    fn check_silence(&self, node: &Node, grace: Duration, world: &World, action: &Action) {
        let beats = &world.server.heartbeats[&node.name];
        // Probes can miss the start of an outage, and all of a short one.
        let unnoticed = self.settings.monitor_period + self.settings.probe_timeout() * 2;
        let proves_silence = |read: &Mono| {
            let last_beat = beats.iter().rev().find(|beat| *beat <= read).unwrap();
            let overlaps = world.outages.iter().map(|outage| outage.end.min(*read).since(outage.start.max(*last_beat)));
            let blind: Duration = overlaps.map(|overlap| overlap.saturating_sub(unnoticed)).sum();
            read.since(*last_beat).saturating_sub(blind) >= grace
        };
        let mut recent = self
            .lease_reads
            .get(&node.name)
            .into_iter()
            .flatten()
            .filter(|read| world.now <= **read + self.settings.read_validity());
        // A write about an older version of the Node fails its precondition.
        let cannot_land = world.server.nodes.get(&node.name).is_none_or(|stored| stored.version != node.version);
        assert!(recent.any(proves_silence) || cannot_land, "no live read showed a grace period of silence: {action}");
    }

    fn check_steering(&self, node: &Node, taint: &str, now: Now, action: &Action) {
        assert!(self.policy.is_some(), "the policy was not loaded: {action}");
        assert!(
            self.pause.is_some_and(|(pause, _)| pause.is_none_or(|pause| !pause.holds_at(now.wall))),
            "paused: {action}"
        );
        assert!(
            LifecycleTaint::of_key(taint).is_none() || self.pool(node).is_none_or(|pool| pool.evict),
            "its pool forbids it: {action}"
        );
    }

    fn check_silence_holds(&self, node: &Node, engine: &Engine, now: Now, action: &Action) {
        assert!(now.mono >= self.started + self.settings.monitor_grace / 2, "still starting: {action}");
        let overview = engine.overview();
        assert!(overview.blind_since.is_none(), "blind: {action}");
        assert!(node.is_released() || !overview.mass_silence, "mass silence: {action}");
        assert!(
            node.is_released() || !overview.full_disruption || action.verb() == "mark-not-ready",
            "full disruption: {action}"
        );
    }

    fn check_deletion(&self, Eviction { pod, taint, .. }: &Eviction, world: &World, now: Now, action: &Action) {
        let justifies = |read: &TaintRead| {
            let shown = read.node.taints.iter().any(|shown| shown.key == *taint && shown.effect == Effect::NoExecute);
            let toleration = pod.tolerations.iter().find(|toleration| {
                (toleration.key.is_empty() || toleration.key == *taint)
                    && !matches!(&toleration.operator, Operator::Equal(value) if !value.is_empty())
            });
            let Some(seconds) = toleration.map_or(Some(0), |toleration| toleration.seconds).filter(|_| shown) else {
                return false;
            };
            let cap = self
                .pool(&read.node)
                .and_then(|pool| pool.max_toleration)
                .filter(|_| LifecycleTaint::of_key(taint).is_some());
            let from = read.starts[&clock_of(taint)].max(world.server.bindings[&pod.uid]);
            let deadline = from + secs(seconds.max(0) as f64).min(cap.unwrap_or(Duration::MAX));
            now.mono + world.clock_slack >= deadline && read.pause.is_none_or(|pause| !pause.holds_at(now.wall))
        };
        let mut recent =
            self.taint_reads.get(&pod.node).into_iter().flatten().filter(|read| now.mono <= read.sent + secs(2.0));
        assert!(
            recent.any(justifies),
            "no live read showed the taint, no pause and a deadline that had passed: {action}"
        );
    }

    /// Has the server carry out an order, and checks what that did.
    pub fn execute(&mut self, order: &Order, world: &mut World) -> Outcome {
        let (action, now, server) = (&order.action, world.now, &mut world.server);
        let node_before = action.node().and_then(|node| server.nodes.get(&node.name)).cloned();
        let pod_before = action.pod().and_then(|pod| server.pods.get(&*pod.name)).cloned();
        let outcome = server.execute(order);
        match (action, node_before) {
            (Action::ListLeases, _) => {
                server.heartbeats.keys().for_each(|name| self.lease_reads.entry(name.clone()).or_default().push(now))
            }
            (Action::ReadLease(node) | Action::ConfirmSilence(node), _) => {
                self.lease_reads.entry(node.name.clone()).or_default().push(now)
            }
            (Action::ConfirmTaints(_), Some(node)) => {
                // A taint that is found at start-up counts from its `timeAdded`, which is when its write was sent.
                let start = |landed: Mono| {
                    let sent = server.taints_sent.get(&(node.name.clone(), landed));
                    sent.copied().filter(|_| Some(landed) <= self.nodes_listed).unwrap_or(landed)
                };
                let starts = server
                    .taint_starts
                    .iter()
                    .filter(|((of, _), _)| *of == node.name)
                    .map(|((_, clock), at)| (clock.clone(), start(*at)));
                let (pause, starts) = (server.pause.map(|(pause, _)| pause), starts.collect());
                self.taint_reads.entry(node.name.clone()).or_default().push(TaintRead {
                    sent: order.sent,
                    node,
                    pause,
                    starts,
                });
            }
            (_, Some(before)) if matches!(outcome, Outcome::Done(_)) => {
                if is_no_execute(action) {
                    server.taints_sent.entry((before.name.clone(), now)).or_insert(order.sent);
                }
                check_node_write(&before, &server.nodes[&before.name], action)
            }
            _ => {}
        }
        if let (Some(before), Some(meant), Outcome::Done(_)) = (pod_before, action.pod(), &outcome) {
            assert!(before.uid == meant.uid, "it hit another pod of the same name: {action}");
            assert!(before.ready || !server.pods[&*before.name].ready, "it made a pod Ready: {action}");
        }
        outcome
    }
}

fn check_node_write(before: &Node, after: &Node, action: &Action) {
    assert!(before.is_ready() || !after.is_ready(), "it wrote Ready=True: {action}");
    let foreign = |node: &Node| {
        node.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/")).cloned().collect::<Vec<_>>()
    };
    assert_eq!(foreign(before), foreign(after), "a foreign taint was lost: {action}");
    let has = |effect: Effect| {
        after.taints.iter().any(|taint| taint.effect == effect && LifecycleTaint::of_key(&taint.key).is_some())
    };
    let is_taint_write = matches!(action, Action::PatchNode { .. }) && after.ready.is_some();
    assert!(
        !is_taint_write || has(Effect::NoSchedule) || !has(Effect::NoExecute),
        "NoExecute without NoSchedule: {action}"
    );
}
