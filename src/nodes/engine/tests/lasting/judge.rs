//! What must become of nodes that die together, worked out from the truth alone.

use crate::base::time::Mono;
use crate::model::{Name, Pod};
use crate::nodes::engine::protocol::{Action, Hold};
use crate::nodes::engine::tests::world::*;

use super::site::{Kind, Site, TOKEN_INTERVAL, TOLERATION};
use super::weather::{Bounds, GUARDED};

pub struct Loss {
    at: Mono,
    /// Each node, with the hold that the truth calls for.
    nodes: Vec<(Name, Option<Hold>)>,
    /// The longest that a node can stand in its zone's queue, in seconds.
    queue: f64,
}

impl Loss {
    /// Counts the nodes as dead from now on.
    pub fn begin(site: &mut Site, world: &World, lost: &[Name]) -> Self {
        let mass_silence = site.is_mass_silence(lost);
        let kinds: Vec<Kind> = lost.iter().map(|name| site.kinds.insert(name.clone(), Kind::Dead).unwrap()).collect();
        let hold = |name: &Name, kind: Kind| match kind {
            Kind::Edge => Some(Hold::Policy),
            _ if mass_silence && kind != Kind::Parked => Some(Hold::MassSilence),
            _ if site.named(Kind::is_alive).is_empty() => Some(Hold::FullDisruption),
            Kind::Worker | Kind::Zoneless | Kind::ControlPlane | Kind::Parked | Kind::Dead => {
                site.is_braked(name).then_some(Hold::ZoneBrake)
            }
        };
        let nodes = lost.iter().zip(kinds).map(|(name, kind)| (name.clone(), hold(name, kind))).collect();
        Self { at: world.now, nodes, queue: TOKEN_INTERVAL * (site.kinds.len() + 1) as f64 }
    }

    /// From the death to the last deletion. A zone's brake may apply until the last of its verdicts.
    pub fn bound(&self, bounds: Bounds) -> f64 {
        bounds.verdict + self.queue + bounds.step * 2.0 + TOLERATION as f64
    }

    pub fn is_through(&self, world: &World) -> bool {
        self.nodes.iter().all(|(name, hold)| {
            let is_done = |pod: &Pod| match hold {
                None => pod.terminating && !pod.ready,
                Some(hold) => !pod.ready || !allows_marks(Some(*hold)),
            };
            world.server.nodes[name].is_unknown() && unguarded(world, name).iter().all(is_done)
        })
    }

    pub fn judge(&self, world: &mut World, bounds: Bounds) {
        for (name, hold) in &self.nodes {
            let to_node = |action: &Action| action.node().is_some_and(|node| node.name == *name);
            let verdict = self.within(world, bounds.verdict, |action| is_verdict(action) && to_node(action));
            let verdict = verdict.unwrap_or_else(|| panic!("a dead node got no verdict in time: {name}"));
            if !allows_marks(*hold) {
                keeps_its_pods(world, name, &format!("a node under {}", hold.unwrap()));
            }
            let taint =
                self.within(world, bounds.verdict + self.queue + bounds.step, |it| is_no_execute(it) && to_node(it));
            assert!(taint.is_some() || hold.is_some(), "a dead node was not failed over: {name} got no taint in time");
            for pod in unguarded(world, name) {
                let to_pod = |action: &Action| action.pod().is_some_and(|it| it.uid == pod.uid);
                let mark = self.within(world, verdict + bounds.step, |action| is_mark(action) && to_pod(action));
                assert!(
                    mark.is_some() || !allows_marks(*hold),
                    "a dead node was not failed over: {} is not marked in time",
                    pod.name
                );
                if let Some(taint) = taint.filter(|_| hold.is_none()) {
                    let bound = taint + TOLERATION as f64 + bounds.step;
                    let deletion = self.within(world, bound, |action| is_delete(action) && to_pod(action));
                    assert!(deletion.is_some(), "a dead node was not failed over: {} is not evicted in time", pod.name);
                }
            }
            check_that_the_wait_is_named(world, name, *hold);
        }
    }

    /// When such a write first landed, in seconds from the death, if it did by `bound`.
    fn within(&self, world: &World, bound: f64, is_it: impl Fn(&Action) -> bool) -> Option<f64> {
        world.times(self.at, is_it).first().copied().filter(|at| *at <= bound)
    }
}

fn allows_marks(hold: Option<Hold>) -> bool {
    !matches!(hold, Some(Hold::MassSilence | Hold::Policy))
}

pub fn pods_on(world: &World, node: &str) -> Vec<Pod> {
    world.server.pods.values().filter(|pod| *pod.node == *node).cloned().collect()
}

fn unguarded(world: &World, node: &str) -> Vec<Pod> {
    pods_on(world, node).into_iter().filter(|pod| !pod.namespace.starts_with(GUARDED)).collect()
}

/// C7: pods that stay on a dead node have a hold or a stall to show for it.
fn check_that_the_wait_is_named(world: &mut World, name: &str, hold: Option<Hold>) {
    if pods_on(world, name).iter().all(|pod| pod.terminating) {
        return;
    }
    let entry = world.report().nodes.into_iter().find(|entry| entry.name == name).unwrap();
    match hold {
        // A taint can get through before its zone's brake applies, and its pods then go as usual.
        Some(Hold::ZoneBrake) if !entry.taints.is_empty() => {}
        Some(_) => assert_eq!(world.hold(name), hold, "the hold of {name} is not named"),
        None => assert!(!entry.stalls.is_empty() || !entry.refusals.is_empty(), "{name} stalls in silence"),
    }
}

pub fn keeps_its_pods(world: &World, node: &str, what: &str) {
    let harms = |action: &Action| action.pod().is_some_and(|pod| *pod.node == *node);
    assert!(world.times(Mono::START, harms).is_empty(), "it harmed the pods of {what}: {node}");
}

pub fn spares_the_living(world: &World, site: &Site) {
    for name in site.named(Kind::is_alive) {
        let condemns = |action: &Action| is_verdict(action) && action.node().is_some_and(|node| node.name == name);
        assert!(world.times(Mono::START, condemns).is_empty(), "it condemned a live node: {name}");
        keeps_its_pods(world, &name, "a live node");
    }
}
