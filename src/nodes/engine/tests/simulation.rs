//! Seeded runs that mix every fault, and then mend them all. `lasting.rs` has the faults that stay.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use fastrand::Rng;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::FailureKind;

use super::seeds;
use super::server::KINDS;
use super::world::*;

const FAULTY_SECONDS: f64 = 120.0;

/// The longest chain: a retry of 30 s, a verdict, a reprieve, the zone's queue and a toleration.
const CONVERGES_WITHIN: f64 = 110.0;

pub struct Run {
    pub world: World,
    pub rng: Rng,
}

impl Run {
    pub fn seeded(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings {
            monitor_period: secs(2.0),
            monitor_grace: secs(12.0),
            eviction_rate: if rng.bool() { 0.5 } else { 20.0 },
            mass_silence_threshold: (rng.u8(..8) > 0).then_some(0.75),
            ..Settings::default()
        };
        let mut run = Self { world: World::new(settings), rng };
        run.world.renew_interval = secs(3.0);
        for zone in ('a'..).take(run.rng.usize(1..=3)) {
            for index in 0..run.rng.usize(2..=5) {
                let name = format!("{zone}{index}");
                run.add_node(&name);
                (0..run.rng.usize(0..=2)).for_each(|number| run.add_pod(&format!("{name}-{number}"), &name));
                run.world.run(run.rng.f64());
            }
        }
        run.start_replicas();
        run.set_network(0.0);
        run
    }

    /// A leader and a standby.
    pub fn start_replicas(&mut self) {
        let world = &mut self.world;
        world.replicas = [true, false].map(|leading| world.replica(world.settings.clone(), leading)).into();
    }

    fn add_node(&mut self, name: &str) {
        self.world.add_node(name);
        let role = ["pool", "node-role.kubernetes.io/control-plane", EXCLUDE_DISRUPTION].get(self.rng.usize(..12));
        role.into_iter().for_each(|key| self.world.label(name, key, ""));
        let foreign = Taint { key: "dedicated".into(), value: "gpu".into(), effect: Effect::NoSchedule, added: None };
        self.world.server.edit_node(name, |node| node.taints.push(foreign));
    }

    fn tolerations(&mut self) -> Vec<Toleration> {
        match self.rng.u8(..6) {
            0 => Vec::new(),
            1 => vec![tolerates("", None)],
            2 => vec![tolerates("", Some(self.rng.i64(-1..15)))],
            _ => for_seconds(self.rng.i64(0..15)).into(),
        }
    }

    fn add_pod(&mut self, name: &str, node: &str) {
        let tolerations = self.tolerations();
        self.world.add_pod(name, node, &tolerations);
    }

    /// `Refusal` stands for 429, 403 and a conflict that a read does not explain; `Server` for 5xx.
    fn set_network(&mut self, failing_share: f64) {
        let mut rng = self.rng.fork();
        self.world.network = Box::new(move |action| {
            (rng.f64() < failing_share).then(|| match rng.u8(..6) {
                0 => Mishap::Fail(FailureKind::Server),
                1 => Mishap::Fail(FailureKind::Refusal),
                2 => Mishap::LoseReply,
                3 if action.is_write() => Mishap::Fail(FailureKind::Unsent),
                _ => Mishap::Delay(secs(rng.f64() * 4.0)),
            })
        });
    }

    fn upset_a_node(&mut self) {
        let Self { world, rng, .. } = self;
        let name = rng.choice(world.server.nodes.keys()).unwrap().clone();
        match rng.u8(..16) {
            0..4 => world.stall(&[&name]),
            4..6 => world.resume(&name, true),
            6 => world.resume(&name, false),
            7 => (world.kubelet(&name).renews, world.kubelet(&name).posts) = (true, false),
            // Steps of whole seconds could repeat a `renewTime` to the microsecond, which is no heartbeat.
            8 => world.kubelet(&name).skew = TimeDelta::microseconds(rng.i64(-3_600_000_000..3_600_000_000)),
            9 if world.taints(&name).iter().any(|taint| taint.starts_with("maintenance")) => {
                world.untaint(&name, "maintenance")
            }
            9 => world.taint(&name, "maintenance"),
            10 => world.untaint(&name, UNREACHABLE),
            11 => world.server.edit_node(&name, |node| node.unschedulable ^= true),
            12 => world.release(&name),
            13 => {
                world.server.delete_node(&name);
                self.add_node(&name);
            }
            _ => {
                // A zone, or the whole cluster, goes or comes back.
                let (whole, back) = (rng.bool(), rng.u8(..3) == 0);
                let names: Vec<Name> =
                    world.server.nodes.keys().filter(|other| whole || other[..1] == name[..1]).cloned().collect();
                names.iter().for_each(|name| if back { world.resume(name, true) } else { world.stall(&[name]) });
            }
        }
    }

    fn upset_a_pod(&mut self) {
        let node = self.rng.choice(self.world.server.nodes.keys()).unwrap().clone();
        let existing = self.rng.choice(self.world.server.pods.keys()).cloned();
        match (existing, self.rng.u8(..4)) {
            (Some(name), 0) => {
                let tolerations = self.tolerations();
                self.world.server.edit_pod(&name, |pod| pod.tolerations = tolerations.into());
            }
            (Some(name), 1 | 2) => {
                self.world.server.remove_pod(&name);
                self.add_pod(&name, &node);
            }
            _ => self.add_pod(&format!("new-{}", self.world.server.version), &node),
        }
    }

    fn upset_a_replica(&mut self) {
        let Self { world, rng, .. } = self;
        let (which, now) = (rng.usize(..2), world.now);
        let fresh = world.replica(world.settings.clone(), world.replicas[which].leading);
        let replica = &mut world.replicas[which];
        let watch = &mut replica.watches[rng.usize(..KINDS.len())];
        match rng.u8(..12) {
            0..4 => watch.stalled_until = now + secs(rng.f64() * 40.0),
            4 => watch.lag = secs(rng.f64() * 5.0),
            5 | 6 => (watch.cursor, watch.stalled_until) = (None, now + secs(rng.f64() * 10.0)),
            7 => replica.frozen_until = now + secs(rng.f64() * 25.0),
            8 => *replica = fresh,
            9 => {
                replica.skew = TimeDelta::milliseconds(rng.i64(-2000..2000));
                world.clock_slack = world.clock_slack.max(secs(8.0));
            }
            _ => world.replicas[..2].iter_mut().enumerate().for_each(|(at, replica)| replica.leading = at == which),
        }
    }

    fn steer(&mut self) {
        let Self { world, rng, .. } = self;
        let until = rng.bool().then(|| (world.wall() + secs(rng.f64() * 30.0)).trunc_subsecs(0));
        let pool = Pool {
            name: "pool".into(),
            selector: ["pool", "topology.kubernetes.io/zone=a"][rng.usize(..2)].parse().unwrap(),
            grace_period: rng.bool().then(|| Duration::from_secs(rng.u64(8..20))),
            mark_pods: rng.u8(..3) > 0,
            evict: rng.u8(..3) > 0,
            max_toleration: rng.bool().then(|| Duration::from_secs(rng.u64(..8))),
        };
        match rng.u8(..5) {
            0 => {
                // Scopes pile up, until a resume ends them all.
                let selector = rng.choice(["", "", "pool", "topology.kubernetes.io/zone=a"]).unwrap().parse().unwrap();
                let earlier = world.server.pause.iter().flat_map(|(pause, _)| pause.scopes().to_vec());
                let pause: Pause = earlier.chain([Scope { selector, until, ..Scope::default() }]).collect();
                world.server.set_pause(Some(pause));
            }
            1 | 2 => world.server.set_pause(None),
            _ => world.server.set_policy(Policy { pools: vec![pool] }),
        }
    }

    pub fn misbehave(&mut self) {
        while self.world.now < Mono::START + secs(FAULTY_SECONDS) {
            match self.rng.u8(..20) {
                0..7 => self.upset_a_node(),
                7..10 => self.upset_a_pod(),
                10..16 => self.upset_a_replica(),
                16 | 17 => self.steer(),
                18 => {
                    let share = [0.0, 0.1, 0.4][self.rng.usize(..3)];
                    self.set_network(share);
                }
                _ => self.world.outage(self.rng.f64().powi(2) * 30.0),
            }
            self.world.run(self.rng.f64().powi(2) * 6.0);
        }
    }

    /// Dead kubelets stay dead, and everything else is mended.
    pub fn heal(&mut self) {
        self.set_network(0.0);
        self.world.server.set_pause(None);
        let now = self.world.now;
        self.world.outages.iter_mut().for_each(|outage| outage.end = outage.end.min(now));
        for (at, replica) in self.world.replicas.iter_mut().enumerate() {
            (replica.leading, replica.frozen_until) = (at != 1, Mono::LONG_AGO);
            replica.watches.iter_mut().for_each(|watch| (watch.stalled_until, watch.lag) = (now, Duration::ZERO));
        }
        self.world.kubelets.values_mut().for_each(|kubelet| kubelet.posts = kubelet.renews);
    }

    fn play(&mut self) {
        self.misbehave();
        self.heal();
        self.world.run(CONVERGES_WITHIN);
        let settled = self.world.now;
        self.world.run(35.0);
        let late = self.world.sent.iter().find(|(at, action)| *at >= settled && action.is_write());
        assert!(late.is_none(), "it still writes: {late:?}");
        self.world.server.nodes.values().for_each(|node| check_converged(&self.world, node));
    }
}

/// The end state, worked out from the kubelets alone.
fn check_converged(world: &World, node: &Node) {
    let expected = |node: &Node| match world.kubelets[&node.name] {
        Kubelet { renews: false, .. } => ConditionStatus::Unknown,
        Kubelet { ready, .. } => {
            if ready {
                ConditionStatus::True
            } else {
                ConditionStatus::False
            }
        }
    };
    let counted: Vec<&Node> = world.server.nodes.values().filter(|node| node.counts_in_zone()).collect();
    let zone_of =
        |node: &Node| counted.iter().copied().filter(|other| other.name[..1] == node.name[..1]).collect::<Vec<_>>();
    let number = |nodes: &[&Node], test: &dyn Fn(&Node) -> bool| nodes.iter().filter(|node| test(node)).count() as f64;
    let unhealthy = |node: &Node| expected(node) != ConditionStatus::True;
    let dead = |node: &Node| expected(node) == ConditionStatus::Unknown;
    let pool_of = |node: &Node| world.server.policy.pools.iter().find(|pool| pool.selector.matches(&node.labels));
    // A live node that was created again may have joined after the wave.
    let first_uid =
        |node: &Node| world.server.node_history.values().find(|old| old.name == node.name).map(|old| &old.uid);
    let is_voter = |node: &&Node| {
        pool_of(node).is_none_or(|pool| pool.mark_pods) && (dead(node) || first_uid(node) == Some(&node.uid))
    };
    let voters = world.server.nodes.values().filter(is_voter);
    let (workers, control_planes): (Vec<&Node>, Vec<&Node>) = voters.partition(|node| node.is_worker());
    // Every node here is tainted, so two are enough.
    let mostly_dead = |nodes: &[&Node]| number(nodes, &dead) >= (0.75 * nodes.len() as f64).max(2.0);
    // Who went quiet with whom is lost in these runs' chaos, so any of the dead may be held.
    let mass_silence = world.settings.mass_silence_threshold.is_some()
        && (mostly_dead(&workers) || (workers.iter().all(|node| dead(node)) && mostly_dead(&control_planes)));
    let full_disruption = !counted.is_empty() && counted.iter().all(|node| unhealthy(node));
    let (down, size) = (number(&zone_of(node), &unhealthy), zone_of(node).len() as f64);
    let braked = down >= 3.0 && down >= 0.55 * size && down < size;

    let name = &node.name;
    assert_eq!(node.status(), Some(expected(node)), "{name}");
    let pool = pool_of(node);
    let has = |effect: Effect| {
        node.taints.iter().find(|taint| taint.effect == effect && LifecycleTaint::of_key(&taint.key).is_some())
    };
    assert_eq!(
        has(Effect::NoSchedule).and_then(|taint| LifecycleTaint::of_key(&taint.key)),
        node.lifecycle_taint(),
        "{name}"
    );
    let silenced = mass_silence && node.is_unknown() && !node.is_released();
    let evicts = node.lifecycle_taint().is_some()
        && pool.is_none_or(|pool| pool.evict)
        && !silenced
        && (!full_disruption || node.is_released());
    if node.is_ready() || (full_disruption && !node.is_released()) {
        assert!(has(Effect::NoExecute).is_none(), "{name} kept its NoExecute taint");
    } else if evicts && (!braked || node.is_released()) {
        assert_eq!(
            has(Effect::NoExecute).and_then(|taint| LifecycleTaint::of_key(&taint.key)),
            node.lifecycle_taint(),
            "{name}"
        );
    }
    for pod in world.server.pods.values().filter(|pod| pod.node == *name) {
        let marks = node.is_unknown() && !silenced && pool.is_none_or(|pool| pool.mark_pods);
        assert!(!marks || !pod.ready, "{} is still Ready", pod.name);
        let endless = pod.tolerations.first().is_some_and(|toleration| toleration.seconds.is_none());
        let driven_off = (evicts && has(Effect::NoExecute).is_some())
            || node.taints.iter().any(|taint| &*taint.key == "maintenance");
        assert!(!driven_off || endless || pod.terminating, "{} was not evicted", pod.name);
    }
}

/// The failure's message, if any.
fn outcome(run: &mut Run) -> Option<String> {
    seeds::failure_of(|| run.play())
}

#[test]
fn every_seed_of_passing_faults_keeps_the_invariants_and_converges() {
    seeds::play_all("passing", 1000, |seed| {
        let mut run = Run::seeded(seed);
        let failure = outcome(&mut run);
        (run.world, failure)
    });
}

#[test]
fn a_seed_gives_the_same_orders_every_time() {
    let orders = || {
        let mut run = Run::seeded(7);
        run.play();
        format!("{:?}", run.world.sent)
    };
    assert_eq!(orders(), orders());
}

/// Many long gaps at once, as after an outage, must not make a last renewal vouch for longer in the next outage.
#[test]
fn a_wave_of_returns_does_not_teach_a_slow_rhythm() {
    for seed in [44425, 50889, 89627] {
        assert_eq!(outcome(&mut Run::seeded(seed)), None, "seed {seed}");
    }
}

/// The model applies what is really sent, so the oracle sees a request's body that says Ready=True.
#[test]
fn the_oracle_objects_to_a_write_of_ready() {
    let tampers: [fn(String) -> String; 2] =
        [|body| body.replace("\"Unknown\"", "\"True\""), |body| body.replace("\"False\"", "\"True\"")];
    for tamper in tampers {
        let mut w = World::running(Settings::default(), &[3]);
        w.add_pod("web", "a0", &for_seconds(300));
        w.server.tamper = Some(tamper);
        w.stall(&["a0"]);
        assert!(seeds::failure_of(|| w.run(60.0)).unwrap().contains("it wrote Ready=True"));
    }
}
