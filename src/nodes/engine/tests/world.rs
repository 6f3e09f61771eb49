//! Virtual time: replicas of the real engine and scheduler, the network between them and the server, and kubelets.
//! The oracle checks every order in every test.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::{Mono, Now, Wall, parse_rfc3339};
use crate::model::*;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Engine;
use crate::nodes::engine::protocol::{
    Action, Failure, FailureKind, FencingSetup, Hold, Input, Notice, Observation, Order, Outcome,
};
use crate::nodes::report::Report;
use crate::nodes::scheduler::Scheduler;

use super::fresh_plan;
use super::golden::Trace;
use super::machines::Machines;
use super::oracle::Oracle;
use super::server::{ALL_KINDS, KINDS, Kind, Server};

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

#[derive(Clone, Copy, Debug)]
pub struct Kubelet {
    pub renews: bool,
    pub posts: bool,
    /// It posts at every tick, not only on a difference.
    pub chatty: bool,
    pub ready: bool,
    pub skew: TimeDelta,
    pub interval: Duration,
    pub next_tick: Mono,
}

/// What the network does to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Fail(FailureKind),
    LoseReply,
    /// It never arrives, and times out.
    Hang,
    Delay(Duration),
    /// It waits this long for a webhook, and is then refused.
    FailAfter(Duration),
}

type Network = Box<dyn FnMut(&Action) -> Option<Mishap>>;

struct Flight {
    order: Order,
    at: Mono,
    /// `None` on the way out.
    outcome: Option<Outcome>,
    loses_reply: bool,
}

#[derive(Clone, Copy)]
pub struct Watch {
    /// `None` until the next list.
    pub cursor: Option<usize>,
    pub stalled_until: Mono,
    pub lag: Duration,
}

pub struct Replica {
    pub engine: Engine,
    pub scheduler: Scheduler,
    pub settings: Settings,
    pub leading: bool,
    pub frozen_until: Mono,
    pub skew: TimeDelta,
    pub watches: [Watch; 6],
    /// Events that wait to be written. They matter only for the room that they take.
    pub events: usize,
    flights: Vec<Flight>,
    /// The fencing file, until the first turn has handed it over.
    setup: Option<FencingSetup>,
    wake: Mono,
    pub oracle: Oracle,
}

impl Replica {
    /// Returns when the next may leave.
    fn send_events(&mut self, now: Mono) -> Mono {
        while self.events > 0 {
            let may_leave_at = self.scheduler.event_may_leave_at(now);
            if now < may_leave_at {
                return may_leave_at;
            }
            self.scheduler.begin_event(now);
            self.scheduler.finish_event(None, now);
            self.events -= 1;
        }
        Mono::NEVER
    }
}

pub struct World {
    pub settings: Settings,
    pub now: Mono,
    pub server: Server,
    /// Requests hang, and no kubelet gets through, in the last of these.
    pub outages: Vec<std::ops::Range<Mono>>,
    pub kubelets: BTreeMap<Name, Kubelet>,
    /// Empty unless the test is about power.
    pub machines: Machines,
    pub renew_interval: Duration,
    /// A kubelet that could not get through tries again after this long, and not only at its next tick.
    pub kubelet_retry: Option<Duration>,
    /// No kubelet's write is taken, though the server answers reads.
    pub writes_frozen: bool,
    pub replicas: Vec<Replica>,
    pub network: Network,
    pub sent: Vec<(Mono, Action)>,
    pub landed: Vec<(Mono, Action)>,
    pub notices: Vec<Notice>,
    /// With the time of each, if a test has asked for them.
    pub observations: Option<Vec<(Wall, Observation)>>,
    /// How far the replicas' wall clocks may have misled them.
    pub clock_slack: Duration,
    /// It plans every node at every turn, which is too slow for thousands of nodes.
    pub checks_plans: bool,
    pub trace: Option<Trace>,
    epoch: Wall,
}

const LATENCY: Duration = Duration::from_millis(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

fn failure(kind: FailureKind) -> Outcome {
    Outcome::Failed(Failure { kind, message: "injected".into(), retry_after: None })
}

impl World {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            now: Mono::START,
            server: Server { now: Some(Mono::START), ..Server::default() },
            outages: Vec::new(),
            kubelets: BTreeMap::new(),
            machines: Machines::default(),
            renew_interval: secs(10.0),
            kubelet_retry: None,
            writes_frozen: false,
            replicas: Vec::new(),
            network: Box::new(|_| None),
            sent: Vec::new(),
            landed: Vec::new(),
            notices: Vec::new(),
            observations: None,
            clock_slack: Duration::ZERO,
            checks_plans: true,
            trace: None,
            epoch: parse_rfc3339("2026-03-01T03:00:00.300Z").unwrap(),
        }
    }

    /// Zones named `a`, `b` and so on, of nodes `a0`, `a1` and so on, under a leader that has long been running.
    pub fn running(settings: Settings, zone_sizes: &[usize]) -> Self {
        let mut world = Self::new(settings);
        for (zone, size) in ('a'..).zip(zone_sizes) {
            (0..*size).for_each(|index| world.add_node(&format!("{zone}{index}")));
        }
        world.start();
        world.run(100.5);
        world
    }

    pub fn wall(&self) -> Wall {
        self.epoch + self.now.since(Mono::START)
    }

    pub fn stamp(&self) -> Option<Wall> {
        Some(self.wall().trunc_subsecs(0))
    }

    /// Its zone is the first letter of its name.
    pub fn bare_node(&mut self, name: &str) -> Node {
        Node {
            name: name.into(),
            uid: self.server.new_uid(),
            version: 0,
            created: self.stamp(),
            labels: [("topology.kubernetes.io/zone", &name[..1])].into_iter().collect(),
            ready: None,
            memory_pressure: None,
            disk_pressure: None,
            pid_pressure: None,
            network_unavailable: None,
            unschedulable: false,
            shutting_down: false,
            powered_off: false,
            taints: Vec::new(),
            release: None,
            release_note: None,
            boot_id: "".into(),
            fence: None,
            has_annotations: false,
        }
    }

    pub fn add_node(&mut self, name: &str) {
        let node = self.bare_node(name);
        self.server.put_node(node);
        self.add_kubelet(name);
        self.tick(&name.into());
    }

    pub fn add_kubelet(&mut self, name: &str) {
        let interval = self.renew_interval;
        let kubelet = Kubelet {
            renews: true,
            posts: true,
            chatty: false,
            ready: true,
            skew: TimeDelta::zero(),
            interval,
            next_tick: self.now,
        };
        self.kubelets.insert(name.into(), kubelet);
    }

    pub fn add_pod(&mut self, name: &str, node: &str, tolerations: &[Toleration]) {
        self.add_pod_in("shop", name, node, tolerations);
    }

    pub fn add_pod_in(&mut self, namespace: &str, name: &str, node: &str, tolerations: &[Toleration]) {
        let pod = Pod {
            namespace: namespace.into(),
            name: name.into(),
            node: node.into(),
            uid: self.server.new_uid(),
            version: 0,
            generation: 1,
            bound: self.stamp(),
            tolerations: tolerations.into(),
            ready: true,
            disruption_target: false,
            disrupted_by_taint: false,
            terminating: false,
            force_deleted: false,
            finished: false,
            stateful: false,
        };
        self.server.put_pod(pod);
    }

    pub fn replica(&self, settings: Settings, leading: bool) -> Replica {
        let setup =
            self.machines.setup(format!("replica-{}", self.machines.next_replica())).filter(|_| settings.fencing);
        Replica {
            engine: Engine::new(settings.clone(), self.now),
            scheduler: Scheduler::new(None, settings.dry_run),
            oracle: Oracle::new(settings.clone(), self.now),
            settings,
            leading,
            frozen_until: Mono::LONG_AGO,
            skew: TimeDelta::zero(),
            watches: [Watch { cursor: None, stalled_until: Mono::LONG_AGO, lag: Duration::ZERO }; 6],
            events: 0,
            flights: Vec::new(),
            setup,
            wake: self.now,
        }
    }

    /// Starts the only replica, or kills it and starts it again.
    pub fn start(&mut self) {
        self.replicas = vec![self.replica(self.settings.clone(), true)];
    }

    /// Gives the first replica an input that no watch carries.
    pub fn tell(&mut self, input: Input) {
        let now = self.moment();
        let replica = &mut self.replicas[0];
        replica.oracle.told(&input, now.mono);
        replica.engine.handle(input, now);
        replica.wake = now.mono;
    }

    pub fn kubelet(&mut self, name: &str) -> &mut Kubelet {
        self.kubelets.get_mut(name).unwrap()
    }

    /// Each sends a last heartbeat now, so that its deadline is one grace period away.
    pub fn stall(&mut self, names: &[&str]) {
        for name in names {
            self.tick(&(*name).into());
            (self.kubelet(name).renews, self.kubelet(name).posts) = (false, false);
        }
    }

    pub fn stall_first(&mut self, zone: char, how_many: usize) {
        (0..how_many).for_each(|index| self.stall(&[&format!("{zone}{index}")]));
    }

    pub fn resume(&mut self, name: &str, ready: bool) {
        let kubelet = self.kubelet(name);
        (kubelet.renews, kubelet.posts, kubelet.ready) = (true, true, ready);
        self.tick(&name.into());
    }

    pub fn label(&mut self, name: &str, key: &str, value: &str) {
        self.server.edit_node(name, |node| {
            node.labels = node.labels.iter().filter(|(old, _)| *old != key).chain([(key, value)]).collect()
        });
    }

    pub fn taint(&mut self, name: &str, key: &str) {
        let taint = Taint { key: key.into(), value: "".into(), effect: Effect::NoExecute, added: self.stamp() };
        self.server.edit_node(name, |node| node.taints.push(taint));
    }

    /// With a NoSchedule taint that says that the machine is going.
    pub fn park(&mut self, name: &str, key: &str) {
        let taint = Taint { key: key.into(), value: "".into(), effect: Effect::NoSchedule, added: None };
        self.server.edit_node(name, |node| node.taints.push(taint));
    }

    pub fn untaint(&mut self, name: &str, key: &str) {
        self.server.edit_node(name, |node| node.taints.retain(|taint| *taint.key != *key));
    }

    pub fn release(&mut self, name: &str) {
        self.server.edit_node(name, |node| {
            (node.has_annotations, node.release) = (true, node.ready.and_then(|ready| ready.transition))
        });
    }

    pub fn outage(&mut self, seconds: f64) {
        if self.back_at() <= self.now {
            self.outages.push(self.now..self.now + secs(seconds));
        }
    }

    pub fn watch(&mut self, kind: Kind) -> &mut Watch {
        &mut self.replicas[0].watches[kind as usize]
    }

    fn back_at(&self) -> Mono {
        self.outages.last().map_or(Mono::LONG_AGO, |outage| outage.end)
    }

    pub fn run(&mut self, seconds: f64) {
        let end = self.now + secs(seconds);
        loop {
            for booted in self.machines.advance(self.now) {
                self.kubelets.entry(booted).and_modify(|kubelet| kubelet.next_tick = self.now);
            }
            let due: Vec<Name> = self
                .kubelets
                .iter()
                .filter(|(_, kubelet)| kubelet.next_tick <= self.now)
                .map(|(name, _)| name.clone())
                .collect();
            due.iter().for_each(|name| self.tick(name));
            let mut replicas = std::mem::take(&mut self.replicas);
            replicas.iter_mut().for_each(|replica| self.turn(replica));
            let ticks = self.kubelets.values().map(|kubelet| kubelet.next_tick);
            let next = replicas
                .iter()
                .map(|replica| self.next_event(replica))
                .chain(ticks)
                .fold(self.machines.next_change(), Mono::min);
            self.replicas = replicas;
            if self.now == end && next > end {
                return self.trace_report();
            }
            self.now = next.clamp(self.now, end);
            self.server.now = Some(self.now);
        }
    }

    /// Runs to the next moment at which a replica has something to do.
    pub fn step(&mut self) {
        let next = self.replicas.iter().map(|replica| self.next_event(replica)).min().unwrap();
        self.run(next.since(self.now).as_secs_f64().clamp(0.001, 1.0));
    }

    fn trace_report(&mut self) {
        if let Some(mut trace) = self.trace.take() {
            trace.line(self.now, &serde_json::to_string(&self.report()).unwrap());
            self.trace = Some(trace);
        }
    }

    fn tick(&mut self, name: &Name) {
        let kubelet = self.kubelets[name];
        let gets_through = self.back_at() <= self.now && !self.writes_frozen && self.machines.is_reachable(name);
        let retry = self.kubelet_retry.filter(|_| !gets_through && kubelet.renews);
        self.kubelet(name).next_tick = self.now + retry.unwrap_or(kubelet.interval);
        let clock = self.wall() + kubelet.skew;
        let Some(node) = self.server.nodes.get(name).filter(|_| gets_through) else { return };
        let (status, stamp) =
            (if kubelet.ready { ConditionStatus::True } else { ConditionStatus::False }, Some(clock.trunc_subsecs(0)));
        let unchanged = node.ready.filter(|ready| ready.status == status);
        let boot_id = self.machines.boot_id(name);
        let has_booted = node.boot_id != boot_id;
        if kubelet.renews {
            self.server.put_lease(name, Some(clock));
        }
        if !kubelet.posts {
            return;
        }
        if unchanged.is_none() || kubelet.chatty || has_booted {
            self.server.edit_node(name, |node| {
                node.boot_id = boot_id;
                node.powered_off = false;
                node.ready = Some(Ready {
                    status,
                    heartbeat: stamp,
                    transition: unchanged.map_or(stamp, |ready| ready.transition),
                });
                [node.memory_pressure, node.disk_pressure, node.pid_pressure] = [Some(ConditionStatus::False); 3];
            });
        }
        let chores = self.server.pods.iter().filter(|(_, pod)| pod.node == *name && (pod.terminating || !pod.ready));
        for (pod, terminating) in chores.map(|(name, pod)| (name.clone(), pod.terminating)).collect::<Vec<_>>() {
            if terminating { self.server.remove_pod(&pod) } else { self.server.edit_pod(&pod, |pod| pod.ready = true) }
        }
    }

    fn next_delivery(&self, kind: Kind, watch: Watch) -> Mono {
        let next = match watch.cursor {
            None => self.back_at(),
            Some(cursor) => self.server.log[kind as usize].get(cursor).map_or(Mono::NEVER, |(at, _)| *at + watch.lag),
        };
        next.max(watch.stalled_until)
    }

    fn kinds(&self) -> &'static [Kind] {
        if self.machines.file.is_some() { &ALL_KINDS } else { &KINDS }
    }

    fn next_event(&self, replica: &Replica) -> Mono {
        let deliveries = self.kinds().iter().map(|kind| self.next_delivery(*kind, replica.watches[*kind as usize]));
        let arrivals = replica.flights.iter().filter(|flight| flight.outcome.is_none()).map(|flight| flight.at);
        let replies = replica.flights.iter().filter(|flight| flight.outcome.is_some()).map(|flight| flight.at);
        let own = deliveries.chain(replies).fold(replica.wake, Mono::min);
        arrivals.fold(own.max(replica.frozen_until), Mono::min)
    }

    fn turn(&mut self, replica: &mut Replica) {
        // What a frozen process has already sent still arrives.
        for flight in replica.flights.iter_mut().filter(|flight| flight.outcome.is_none()) {
            if flight.at <= self.now {
                self.arrive(flight, &mut replica.oracle);
            }
        }
        if replica.frozen_until > self.now
            || (self.next_event(replica) > self.now && replica.leading == replica.oracle.is_leading())
        {
            return;
        }
        let now = Now { mono: self.now, wall: self.wall() + replica.skew };
        let mut inputs = vec![Input::Leading(replica.leading)];
        inputs.extend(replica.setup.take().map(Input::Fencing));
        for (&kind, watch) in self.kinds().iter().zip(&mut replica.watches) {
            while self.next_delivery(kind, *watch) <= self.now {
                let log = &self.server.log[kind as usize];
                inputs
                    .extend(watch.cursor.map_or_else(|| self.server.list(kind), |cursor| vec![log[cursor].1.clone()]));
                watch.cursor = Some(watch.cursor.map_or(log.len(), |cursor| cursor + 1));
            }
        }
        for input in inputs {
            replica.oracle.told(&input, now.mono);
            replica.engine.handle(input, now);
        }
        for flight in replica.flights.extract_if(.., |flight| flight.at <= now.mono && flight.outcome.is_some()) {
            let outcome = flight.outcome.unwrap();
            replica.oracle.answered(&flight.order, &outcome, now.mono);
            replica.scheduler.finish(&mut replica.engine, flight.order, outcome, now);
        }
        let orders = replica.scheduler.turn(&mut replica.engine, Mono::NEVER, now);
        for order in orders.skipped.iter().chain(&orders.to_send) {
            replica.oracle.sending(order, self, now);
            if !matches!(order.action, Action::Probe) {
                self.sent.push((self.now, order.action.clone()));
            }
            if let Some(trace) = &mut self.trace {
                trace.order(order);
            }
        }
        replica.flights.extend(orders.to_send.into_iter().map(|order| self.depart(order)));
        if self.checks_plans {
            fresh_plan::check(&replica.engine, now);
        }
        let notices = replica.engine.take_notices();
        let next_event = replica.send_events(now.mono);
        replica.wake = replica.scheduler.next_wake(&replica.engine, now.mono).min(next_event);
        if let Some(trace) = &mut self.trace {
            notices.iter().for_each(|notice| trace.notice(now.mono, notice));
            trace.line(now.mono, &format!("wake at {:?}", replica.wake));
        }
        self.notices.extend(notices);
        let observations = replica.engine.take_observations();
        if let Some(all) = &mut self.observations {
            all.extend(observations.into_iter().map(|it| (now.wall, it)));
        }
    }

    fn depart(&mut self, order: Order) -> Flight {
        if let Some((delay, outcome)) = self.machines.take(&order) {
            return Flight { order, at: self.now + delay, outcome, loses_reply: false };
        }
        let mishap = (self.network)(&order.action);
        let (delay, outcome) = match mishap {
            Some(Mishap::Fail(kind)) => (LATENCY, Some(failure(kind))),
            Some(Mishap::Hang) => (REQUEST_TIMEOUT, Some(failure(FailureKind::Server))),
            Some(Mishap::FailAfter(delay)) => (delay, Some(failure(FailureKind::Refusal))),
            Some(Mishap::Delay(delay)) => (delay, None),
            Some(Mishap::LoseReply) | None => (LATENCY, None),
        };
        Flight { order, at: self.now + delay, outcome, loses_reply: mishap == Some(Mishap::LoseReply) }
    }

    fn arrive(&mut self, flight: &mut Flight, oracle: &mut Oracle) {
        if let Some((delay, outcome)) = self.machines.execute(&flight.order, self.now) {
            self.landed.extend(flight.order.action.is_write().then(|| (self.now, flight.order.action.clone())));
            (flight.at, flight.outcome) = (self.now + delay, Some(outcome));
            return;
        }
        let is_probe = matches!(flight.order.action, Action::Probe);
        let gives_up = flight.order.sent + if is_probe { self.settings.probe_timeout() } else { REQUEST_TIMEOUT };
        if self.back_at() > self.now {
            flight.at = self.back_at().min(gives_up).max(self.now);
            flight.outcome = (gives_up < self.back_at()).then(|| failure(FailureKind::Server));
            return;
        }
        let outcome = oracle.execute(&flight.order, self);
        if flight.order.action.is_write() && matches!(outcome, Outcome::Done(_)) {
            self.landed.push((self.now, flight.order.action.clone()));
        }
        (flight.at, flight.outcome) = match flight.loses_reply {
            true => (gives_up.max(self.now), Some(failure(FailureKind::Server))),
            false => (self.now + LATENCY, Some(outcome)),
        };
    }
}

/// What a test looks at.
impl World {
    pub fn status(&self, node: &str) -> Option<ConditionStatus> {
        self.server.nodes[node].status()
    }

    /// Sorted, and without the prefix `node.kubernetes.io/`.
    pub fn taints(&self, node: &str) -> Vec<String> {
        let mut taints: Vec<_> = self.server.nodes[node]
            .taints
            .iter()
            .map(|taint| taint.to_string().replace("node.kubernetes.io/", ""))
            .collect();
        taints.sort();
        taints
    }

    pub fn no_execute_nodes(&self) -> usize {
        self.server.nodes.values().filter(|node| node.lifecycle_no_execute().is_some()).count()
    }

    pub fn pod_ready(&self, pod: &str) -> bool {
        self.server.pods[pod].ready
    }

    pub fn evicted(&self, pod: &str) -> bool {
        assert!(self.server.pod_names.contains(pod), "there never was a pod {pod}");
        self.server.pods.get(pod).is_none_or(|pod| pod.terminating)
    }

    /// Seconds from `since` at which such writes landed, to the nearest tenth.
    pub fn times(&self, since: Mono, is_it: impl Fn(&Action) -> bool) -> Vec<f64> {
        let matching = self.landed.iter().filter(|(at, action)| *at >= since && is_it(action));
        matching.map(|(at, _)| (at.since(since).as_secs_f64() * 10.0).round() / 10.0).collect()
    }

    pub fn noticed(&self, is_it: impl Fn(&Notice) -> bool) -> usize {
        self.notices.iter().filter(|notice| is_it(notice)).count()
    }

    pub fn moment(&self) -> Now {
        Now { mono: self.now, wall: self.wall() }
    }

    pub fn report(&mut self) -> Report {
        let now = self.moment();
        let Replica { engine, settings, .. } = &mut self.replicas[0];
        let views = engine.views(now);
        Report::build(settings, &engine.overview(), &views, now)
    }

    pub fn hold(&mut self, node: &str) -> Option<Hold> {
        let entry = self.report().nodes.into_iter().find(|entry| entry.name == node).unwrap();
        entry.hold.or(entry.wait)?.in_engine()
    }
}

pub fn tolerates(key: &str, seconds: Option<i64>) -> Toleration {
    Toleration { key: key.into(), operator: Operator::Exists, seconds }
}

/// Both lifecycle taints, as the API server's default does.
pub fn for_seconds(seconds: i64) -> [Toleration; 2] {
    [tolerates(NOT_READY, Some(seconds)), tolerates(UNREACHABLE, Some(seconds))]
}

pub fn is_no_execute(action: &Action) -> bool {
    matches!(action, Action::PatchNode { patch, .. } if patch.add.iter().any(|taint| taint.effect == Effect::NoExecute))
        && !action.is_fence_write()
}

pub fn is_delete(action: &Action) -> bool {
    matches!(action, Action::DeletePod(_))
}

pub fn is_verdict(action: &Action) -> bool {
    matches!(action, Action::MarkUnknown(_))
}

pub fn is_mark(action: &Action) -> bool {
    matches!(action, Action::MarkPodNotReady(_))
}
