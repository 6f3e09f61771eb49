//! A cluster on virtual time, and the ways to set it up. The oracle checks every order in every test.

mod kubelets;
mod looks;
mod replicas;
mod wires;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::SubsecRound;

use crate::base::time::{Mono, Wall, parse_rfc3339};
use crate::model::*;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, Event, Input};

use super::golden::Trace;
use super::machines::Machines;
use super::server::{Kind, Server};

pub use self::kubelets::*;
pub use self::looks::*;
pub use self::replicas::*;
pub use self::wires::*;

pub fn secs(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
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
    /// Empty unless the test is about the witness.
    pub wires: BTreeMap<Name, Wire>,
    pub renew_interval: Duration,
    /// A kubelet that could not get through tries again after this long, and not only at its next tick.
    pub kubelet_retry: Option<Duration>,
    /// No kubelet's write is taken, though the server answers reads.
    pub writes_frozen: bool,
    pub replicas: Vec<Replica>,
    pub network: Network,
    pub sent: Vec<(Mono, Action)>,
    pub landed: Vec<(Mono, Action)>,
    /// All but heartbeats.
    pub events: Vec<Event>,
    /// Every event with its time, if a test has asked for them.
    pub seen: Option<Vec<(Wall, Event)>>,
    /// How far the replicas' wall clocks may have misled them.
    pub clock_slack: Duration,
    /// It plans every node at every turn, which is too slow for thousands of nodes.
    pub checks_plans: bool,
    pub trace: Option<Trace>,
    epoch: Wall,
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
            wires: BTreeMap::new(),
            renew_interval: secs(10.0),
            kubelet_retry: None,
            writes_frozen: false,
            replicas: Vec::new(),
            network: Box::new(|_| None),
            sent: Vec::new(),
            landed: Vec::new(),
            events: Vec::new(),
            seen: None,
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
            system_uuid: None,
            provider_id: None,
            internal_ips: Box::default(),
            kubelet_port: 0,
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
            has_storage: false,
            has_data_on_host: false,
            mirror: false,
        };
        self.server.put_pod(pod);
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
        if self.is_served() {
            self.outages.push(self.now..self.now + secs(seconds));
        }
    }

    pub fn watch(&mut self, kind: Kind) -> &mut Watch {
        &mut self.replicas[0].watches[kind as usize]
    }

    /// Whether the API server is up.
    pub fn is_served(&self) -> bool {
        self.back_at() <= self.now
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
            self.follow_machines();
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
}

pub fn tolerates(key: &str, seconds: Option<i64>) -> Toleration {
    Toleration { key: key.into(), operator: Operator::Exists, seconds }
}

/// Both lifecycle taints, as the API server's default does.
pub fn for_seconds(seconds: i64) -> [Toleration; 2] {
    [tolerates(NOT_READY, Some(seconds)), tolerates(UNREACHABLE, Some(seconds))]
}
