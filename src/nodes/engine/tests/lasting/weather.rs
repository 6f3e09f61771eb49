//! The faults that last for a whole run, and how late each may make a failover.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::nodes::engine::protocol::{Action, FailureKind};
use crate::nodes::engine::tests::world::{Mishap, World, for_seconds, secs};
use crate::nodes::scheduler::{RateLimit, Scheduler};

use super::site::{GRACE, TOLERATION};

/// A webhook that is down guards the pods of namespaces that start with this.
pub const GUARDED: &str = "guarded";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weather {
    Clear,
    /// Each of our requests takes this many seconds. Kubelets are served at once.
    Slow(f64),
    /// About half of our requests fail, but none three times running.
    Flaky,
    /// The server is away for everybody for half of the time or more. It is back for about this many seconds.
    OnAndOff(f64),
    Webhook(Mishap),
    /// `--kube-api-qps`, with more events than it can carry.
    FewWrites(f64),
}

/// In seconds.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// From a death to its verdict.
    pub verdict: f64,
    /// From when any later step is due until it lands.
    pub step: f64,
}

impl Weather {
    /// Without a live kubelet as a witness, a server that fails us cannot be told from one that fails everybody.
    pub fn choose(has_witness: bool, rng: &mut Rng) -> Self {
        let mishaps = [Mishap::FailAfter(secs(10.0)), Mishap::Hang, Mishap::Fail(FailureKind::Refusal)];
        match rng.u8(..8) {
            0 => Self::Webhook(mishaps[rng.usize(..3)]),
            1 => Self::FewWrites([0.4, 2.0][rng.usize(..2)]),
            2 if has_witness => Self::Slow(0.5 + rng.f64() * 5.0),
            3 if has_witness => Self::Flaky,
            4 => Self::OnAndOff(4.5 + rng.f64() * 8.0),
            _ => Self::Clear,
        }
    }

    /// `doomed` is a node that is about to die.
    pub fn begin(self, world: &mut World, doomed: &str, rng: &mut Rng) {
        match self {
            Self::Clear | Self::OnAndOff(_) => {}
            Self::Slow(delay) => world.network = Box::new(move |_| Some(Mishap::Delay(secs(delay)))),
            Self::Flaky => {
                let (mut rng, mut failures) = (rng.fork(), BTreeMap::<String, u8>::new());
                world.network = Box::new(move |action| {
                    let in_a_row = failures.entry(format!("{} {}", action.verb(), action.target())).or_default();
                    *in_a_row = if *in_a_row < 2 && rng.bool() { *in_a_row + 1 } else { 0 };
                    (*in_a_row > 0).then_some(Mishap::Fail(FailureKind::Server))
                });
            }
            Self::Webhook(mishap) => {
                let namespaces = rng.usize(1..4);
                for number in 0..rng.usize(20..40) {
                    let (namespace, name) = (format!("{GUARDED}-{}", number % namespaces), format!("app-{number}"));
                    world.add_pod_in(&namespace, &name, doomed, &for_seconds(TOLERATION - 1));
                }
                let is_guarded = |action: &Action| action.pod().is_some_and(|pod| pod.namespace.starts_with(GUARDED));
                let only_deletions = rng.bool();
                world.network = Box::new(move |action| {
                    (is_guarded(action) && (!only_deletions || action.verb() == "evict")).then_some(mishap)
                });
            }
            Self::FewWrites(rate) => {
                let replica = &mut world.replicas[0];
                replica.scheduler = Scheduler::new(Some(RateLimit::new(rate, rng.u32(1..6))), false);
                replica.events = 1000;
            }
        }
    }

    /// Returns how long the spell lasts. `None` is for ever.
    pub fn begin_spell(self, is_good: bool, world: &mut World, rng: &mut Rng) -> Option<Duration> {
        let Self::OnAndOff(usual) = self else { return None };
        let spell = usual * if is_good { 0.9 + rng.f64() * 0.1 } else { 1.0 + rng.f64() * 0.5 };
        if !is_good {
            world.outage(spell);
        }
        Some(secs(spell))
    }

    pub fn bounds(self, world: &World) -> Bounds {
        let nodes = world.server.nodes.len() as f64;
        let (stretch, step) = match self {
            Self::Clear => (1.0, 1.0),
            Self::Webhook(_) => (1.0, 5.0),
            // A step is a read and up to two writes, and may have to wait for a round of the other nodes'.
            Self::Slow(delay) => (1.5, delay * (6.0 + nodes)),
            // Each of three tries of a write can follow three of its read. The eight backoffs between take 23 s.
            Self::Flaky => (1.5, 25.0 + nodes * 2.0),
            Self::OnAndOff(_) => (4.0, GRACE * 3.0),
            // A node takes a verdict, two patches, a mark and the two halves of an eviction.
            Self::FewWrites(rate) => (1.0, (nodes * 6.0 + 5.0) / rate),
        };
        Bounds { verdict: GRACE * stretch + step, step }
    }
}
