//! Clusters of uneven shape, and the truth about each of their nodes.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use fastrand::Rng;

use crate::model::*;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::tests::world::{World, for_seconds, secs};

/// In seconds, and in about the proportion of the defaults.
pub const GRACE: f64 = 20.0;
pub const RENEWAL: f64 = 4.0;
pub const TOLERATION: i64 = 6;
pub const TOKEN_INTERVAL: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Worker,
    /// A worker without a zone, such as a virtual kubelet.
    Zoneless,
    ControlPlane,
    /// Its cloud will shut it down.
    Parked,
    /// Its pool expects outages.
    Edge,
    Dead,
}

impl Kind {
    pub fn is_alive(self) -> bool {
        self != Self::Dead
    }
}

pub struct Site {
    pub kinds: BTreeMap<Name, Kind>,
}

impl Site {
    /// A node's zone is the first letter of its name.
    pub fn build(rng: &mut Rng) -> (World, Self) {
        let settings = Settings {
            monitor_period: secs(2.0),
            monitor_grace: secs(GRACE),
            eviction_rate: 1.0 / TOKEN_INTERVAL,
            ..Settings::default()
        };
        let (mut world, mut site) = (World::new(settings), Self { kinds: BTreeMap::new() });
        world.renew_interval = secs(RENEWAL);
        world.kubelet_retry = Some(secs(0.5 + rng.f64() * 2.0));
        let selector = "site=edge".parse().unwrap();
        let edge = Pool {
            name: "edge".into(),
            selector,
            grace_period: None,
            mark_pods: false,
            evict: false,
            max_toleration: None,
        };
        world.server.set_policy(Policy { pools: vec![edge] });

        let mut groups = Vec::new();
        if rng.u8(..8) == 0 {
            groups.push(('a', Kind::ControlPlane, rng.usize(3..=5)));
        } else {
            groups.extend(('a'..).take(rng.usize(1..=3)).map(|zone| (zone, Kind::Worker, rng.usize(1..=5))));
            groups.push(('a', Kind::ControlPlane, rng.usize(..=1)));
            groups.push(('z', Kind::Zoneless, usize::from(rng.u8(..3) == 0)));
        }
        for kind in [Kind::Dead, Kind::Parked, Kind::Edge] {
            groups.push((
                if rng.bool() { 'a' } else { 'x' },
                kind,
                if rng.u8(..4) == 0 { rng.usize(1..=6) } else { 0 },
            ));
        }
        for (zone, kind, size) in groups {
            for _ in 0..size {
                site.add(&mut world, &format!("{zone}{}", site.kinds.len()), kind);
                world.run(rng.f64() * RENEWAL);
            }
        }
        (world, site)
    }

    fn add(&mut self, world: &mut World, name: &str, kind: Kind) {
        self.kinds.insert(name.into(), kind);
        world.add_node(name);
        match kind {
            Kind::Worker | Kind::Parked => {}
            Kind::Zoneless => world.server.edit_node(name, |node| node.labels = Labels::default()),
            Kind::ControlPlane => world.label(name, "node-role.kubernetes.io/control-plane", ""),
            Kind::Edge => world.label(name, "site", "edge"),
            Kind::Dead => {
                let last_week = world.stamp().map(|now| now - TimeDelta::days(7));
                let ready = Ready { status: ConditionStatus::Unknown, heartbeat: last_week, transition: last_week };
                world.stall(&[name]);
                world.server.edit_node(name, |node| node.ready = Some(ready));
                return world.server.put_lease(&name.into(), last_week);
            }
        }
        world.add_pod(&format!("{name}-web"), name, &for_seconds(TOLERATION));
    }

    pub fn named(&self, is_it: impl Fn(Kind) -> bool) -> Vec<Name> {
        self.kinds.iter().filter(|(_, kind)| is_it(**kind)).map(|(name, _)| name.clone()).collect()
    }

    /// The live nodes that a mass silence is counted in: the workers, or without any, the control planes.
    pub fn voters(&self) -> Vec<Name> {
        let workers = self.named(|kind| matches!(kind, Kind::Worker | Kind::Zoneless));
        if workers.is_empty() { self.named(|kind| kind == Kind::ControlPlane) } else { workers }
    }

    /// P3, word for word, for nodes that are about to go quiet together.
    pub fn is_mass_silence(&self, wave: &[Name]) -> bool {
        let voters = self.voters();
        let share =
            |among: &[&Name]| among.iter().filter(|name| wave.contains(name)).count() as f64 / among.len() as f64;
        let zone_of = |node: &Name| voters.iter().filter(|other| other[..1] == node[..1]).collect::<Vec<_>>();
        // Every live node here takes pods, unless it is parked.
        let is_spared = |name: &Name| !wave.contains(name) && !matches!(self.kinds[name], Kind::Parked);
        let smallest = if self.named(Kind::is_alive).iter().any(is_spared) { 3 } else { 2 };
        voters.iter().filter(|name| wave.contains(name)).count() >= smallest
            && (voters.iter().all(|node| share(&zone_of(node)) >= 0.75)
                || share(&voters.iter().collect::<Vec<_>>()) >= 0.9)
    }

    /// Stock's brake for a small zone.
    pub fn is_braked(&self, node: &str) -> bool {
        let zone: Vec<Kind> =
            self.kinds.iter().filter(|(name, _)| name[..1] == node[..1]).map(|(_, kind)| *kind).collect();
        let dead = zone.iter().filter(|kind| !kind.is_alive()).count();
        dead >= 3 && dead < zone.len() && dead as f64 >= 0.55 * zone.len() as f64
    }
}
