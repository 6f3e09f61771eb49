//! The witness, rule by rule, with the default timings. `simulation` mixes the faults.

mod addresses;
mod replacement;
mod simulation;
mod suspects;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;

use super::steering::pools;
use super::world::*;

const EARLY_WRITES: [&str; 3] = ["suspect", "mark-endpoint", "replace-early"];

impl World {
    /// A Deployment and its Service, with the pod `APP-NODE` on each of these nodes.
    pub fn add_deployment(&mut self, app: &str, nodes: &[&str]) {
        for node in nodes {
            let name = format!("{app}-{node}");
            self.add_pod(&name, node, &for_seconds(300));
            self.server.endpoints.insert((app.into(), name.as_str().into()));
            let deployment =
                Deployment { replicas: nodes.len() as u32, rollout: Rollout::WithSurge, ready_pods: [].into() };
            self.give_owner(&name, Some(deployment));
        }
    }

    /// Its template has no toleration.
    pub fn give_owner(&mut self, pod: &str, deployment: Option<Deployment>) {
        let profile = Profile {
            pod: self.server.pods[pod].uid.clone(),
            replace_early: None,
            protected_by: None,
            data_volume: None,
            empty_dir_on_disk: None,
            tolerates_suspect_taint: false,
            owner: Ok(Owner { leaves_toleration_unset: true, deployment }),
        };
        self.server.profiles.insert(pod.into(), profile);
    }

    /// Nothing comes from these machines any more. Returns the time.
    pub fn unplug(&mut self, names: &[&str]) -> Mono {
        for name in names {
            (self.kubelet(name).renews, self.kubelet(name).posts, self.wire(name).drops) = (false, false, true);
        }
        self.now
    }

    /// Each kubelet is back at its next tick.
    fn plug_in(&mut self, names: &[&str]) {
        for name in names {
            (self.kubelet(name).renews, self.kubelet(name).posts, self.wire(name).drops) = (true, true, false);
        }
    }

    fn is_suspect(&self, name: &str) -> bool {
        self.server.nodes[name].taint_position(SUSPECT_TAINT).is_some()
    }

    /// How many writes of each kind have been sent.
    fn early_writes(&self) -> [usize; 3] {
        EARLY_WRITES.map(|verb| self.sent.iter().filter(|(_, action)| action.verb() == verb).count())
    }

    fn covered(&self) -> usize {
        let views = self.replicas[0].engine.views(self.moment());
        views.iter().filter(|(_, view)| view.contact.is_some_and(|it| ["answers", "lost"].contains(&it.name()))).count()
    }
}

fn names(zone: char, range: std::ops::Range<usize>) -> Vec<&'static str> {
    range.map(|index| &*format!("{zone}{index}").leak()).collect()
}

/// Each node has a pod of `web`. Nothing runs yet.
fn unstarted(settings: Settings, zone_sizes: &[usize]) -> World {
    let mut w = World::new(settings);
    let all: Vec<&str> = ('a'..).zip(zone_sizes).flat_map(|(zone, size)| names(zone, 0..*size)).collect();
    all.iter().for_each(|name| w.add_node(name));
    w.wire_up();
    w.add_deployment("web", &all);
    w
}

/// The last heartbeats were half a second ago.
fn started(mut w: World) -> World {
    w.start();
    w.run(100.5);
    w
}

pub fn fleet(zone_sizes: &[usize]) -> World {
    started(unstarted(Settings::default(), zone_sizes))
}

fn assist() -> Settings {
    Settings { lifecycle: false, eviction: false, ..Settings::default() }
}
