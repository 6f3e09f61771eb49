//! Seeded runs of repeated outages, restarts and changes of leader. The stored history must tell what the server did.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use fastrand::Rng;

use crate::model::{Change, Name};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Input;
use crate::nodes::engine::tests::seeds;
use crate::nodes::engine::tests::server::Kind as Watched;
use crate::nodes::engine::tests::world::*;
use crate::nodes::history::{History, Keeper, Kind, is_worth_recording};

const GRACE: f64 = 12.0;

#[derive(Debug, Default, PartialEq)]
struct Outage {
    evicted: BTreeSet<String>,
    has_ended: bool,
}

/// The first replica leads.
struct Run {
    world: World,
    rng: Rng,
    keepers: [Keeper; 2],
    is_loaded: bool,
    stored: Option<History>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let settings = Settings {
            monitor_period: secs(2.0),
            monitor_grace: secs(GRACE),
            eviction_rate: 20.0,
            unhealthy_zone_threshold: 1.0,
            ..Settings::default()
        };
        let mut world = World::new(settings);
        (world.renew_interval, world.seen) = (secs(3.0), Some(Vec::new()));
        (world.checks_plans, world.clock_slack) = (false, secs(4.0));
        // Zone b stays well, and zone a is large enough for its nodes to share entries.
        (0..8).for_each(|index| world.add_node(&format!("a{index}")));
        (0..4).for_each(|index| world.add_node(&format!("b{index}")));
        let mut run =
            Self { world, rng: Rng::with_seed(seed), keepers: Default::default(), is_loaded: false, stored: None };
        run.start_both();
        run
    }

    fn start_standby(&mut self) {
        let mut replica = self.world.replica(self.world.settings.clone(), false);
        replica.skew = TimeDelta::milliseconds(self.rng.i64(-900..900));
        let lag = secs(self.rng.f64() * 0.4);
        replica.watches.iter_mut().for_each(|watch| watch.lag = lag);
        self.world.replicas.push(replica);
        self.keepers[1] = Keeper::default();
    }

    /// The leader is gone, with whatever it had not stored.
    fn take_over(&mut self) {
        self.world.replicas.remove(0);
        self.world.replicas[0].leading = true;
        self.keepers.swap(0, 1);
        self.keepers[0].begin_term(self.world.wall());
        self.is_loaded = false;
        self.start_standby();
    }

    fn start_both(&mut self) {
        self.world.replicas.clear();
        self.start_standby();
        self.start_standby();
        self.take_over();
        self.pass(1.0);
    }

    fn pass(&mut self, seconds: f64) {
        self.world.run(seconds);
        for (replica, keeper) in self.world.replicas.iter_mut().zip(&mut self.keepers) {
            let events = replica.seen.drain(..).filter(|(_, event)| is_worth_recording(event, false));
            events.for_each(|(seen, event)| keeper.record(event, seen));
        }
    }

    fn store(&mut self, works: bool) {
        let keeper = &mut self.keepers[0];
        if works && !std::mem::replace(&mut self.is_loaded, true) {
            self.stored.clone().into_iter().for_each(|stored| keeper.load(stored));
        }
        if let Some(json) = self.is_loaded.then(|| keeper.begin_write()).flatten() {
            self.stored = if works { Some(History::parse(json.as_bytes()).unwrap()) } else { self.stored.take() };
            keeper.finish_write(works, self.world.wall());
        }
    }

    fn upset_nodes(&mut self) {
        for _ in 0..self.rng.choice([1, 1, 1, 8]).unwrap() {
            let name = format!("a{}", self.rng.u8(..8));
            if !self.world.kubelet(&name).renews {
                self.world.resume(&name, true);
            } else if self.world.server.nodes[&*name].taints.is_empty() {
                for seconds in [0, self.rng.i64(0..10)] {
                    self.world.add_pod(&format!("web-{}", self.world.server.version), &name, &for_seconds(seconds));
                }
                self.world.stall(&[&name]);
            }
        }
    }

    fn play(&mut self) {
        // A standby covers for the leader only if it has seen all that is not stored.
        let mut is_covered = false;
        for _ in 0..120 {
            match self.rng.u8(..20) {
                0..8 => self.upset_nodes(),
                8..12 => self.store(false),
                12..17 => {
                    self.store(true);
                    is_covered = true;
                }
                17 | 18 if std::mem::take(&mut is_covered) => self.take_over(),
                19 => {
                    // Both stop on a signal, once what is in flight has been seen.
                    self.world.replicas[0].leading = false;
                    self.pass(1.0);
                    self.store(true);
                    self.start_both();
                }
                _ => {}
            }
            let seconds = 0.5 + self.rng.f64() * 4.0;
            self.pass(seconds);
        }
        self.pass(GRACE * 4.0);
        self.store(true);
        assert_eq!(self.told(), self.truth());
    }

    fn truth(&self) -> BTreeMap<Name, Vec<Outage>> {
        let nodes = self.world.server.log[Watched::Nodes as usize].iter();
        let pods = self.world.server.log[Watched::Pods as usize].iter();
        let mut changes: Vec<_> = nodes
            .chain(pods)
            .filter_map(|(_, input)| match input {
                Input::Node(Change::Updated(node)) => Some((node.version, &node.name, node.is_unknown(), None)),
                Input::Pod(Change::Updated(pod)) if pod.terminating => Some((pod.version, &pod.node, true, Some(pod))),
                _ => None,
            })
            .collect();
        changes.sort_by_key(|(version, ..)| *version);
        let mut outages = BTreeMap::<Name, Vec<Outage>>::new();
        for (_, node, is_unknown, evicted) in changes {
            let own = outages.entry(node.clone()).or_default();
            match (own.last_mut(), evicted) {
                // A deletion that was in flight can land just after the node's return.
                (Some(outage), Some(pod)) => drop(outage.evicted.insert(format!("shop/{}", pod.name))),
                (Some(outage), None) if !outage.has_ended => outage.has_ended = !is_unknown,
                _ => own.extend(is_unknown.then(Outage::default)),
            }
        }
        outages.retain(|_, own| !own.is_empty());
        outages
    }

    /// A pod that is already deleted has left its Services, so its mark does not count.
    fn marks(&self) -> usize {
        let landed = self.world.landed.iter().filter(|(_, action)| is_mark(action));
        landed.filter_map(|(_, action)| action.pod()).filter(|pod| !pod.terminating).count()
    }

    fn told(&self) -> BTreeMap<Name, Vec<Outage>> {
        let history = self.stored.as_ref().unwrap();
        let mut outages = BTreeMap::<Name, Vec<Outage>>::new();
        for entry in &history.entries {
            assert!(entry.kind != Kind::Evicted || entry.pod_count == entry.named_pods(), "{entry:?}");
            for node in &entry.nodes {
                let own = outages.entry(node.clone()).or_default();
                match (entry.kind, own.last_mut()) {
                    (Kind::Unknown, None | Some(Outage { has_ended: true, .. })) => own.push(Outage::default()),
                    (Kind::Ready, Some(outage)) if !outage.has_ended => outage.has_ended = true,
                    (Kind::Evicted, Some(outage)) => {
                        assert!(
                            entry.pods[node].iter().all(|pod| outage.evicted.insert(pod.clone())),
                            "twice: {entry:?}"
                        )
                    }
                    _ => panic!("it is out of place for {node}: {entry:?}"),
                }
            }
        }
        assert!(outages.iter().all(|(node, own)| history.nodes[node].outages as usize == own.len()));
        let marks = history.entries.iter().filter(|entry| entry.kind == Kind::Unknown).map(|entry| entry.pod_count);
        assert_eq!(marks.sum::<usize>(), self.marks());
        outages
    }
}

#[test]
fn every_seed_of_history_tells_what_the_server_did() {
    seeds::play_all("history", 200, |seed| {
        let mut run = Run::new(seed);
        let failure = seeds::failure_of(|| run.play());
        (run.world, failure)
    });
}
