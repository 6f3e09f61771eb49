//! Golden traces: a digest of everything that the engine gives out in seeded runs.
//!
//! They pin behaviour through a refactoring, and judge nothing. After an intended change, `UPDATE_GOLDEN=1` records
//! them again. `TRACES=DIRECTORY` writes each seed's trace out, so that two commits can be compared with `diff -r`.

use std::hash::Hasher;
use std::ops::Range;
use std::path::Path;

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Engine;
use crate::nodes::engine::protocol::{Event, NodeEvent, Order};

use super::simulation::Run;

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/traces.txt");
const SEEDS_A_DIGEST: u64 = 100;

/// What the replicas gave out, one line each, in a form that no renaming changes.
#[derive(Default)]
pub struct Trace(String);

impl Trace {
    pub fn line(&mut self, at: Mono, line: &str) {
        self.0 += &format!("{} {line}\n", at.since(Mono::START).as_micros());
    }

    pub fn order(&mut self, order: &Order) {
        self.line(order.sent, &format!("{}, by {:?}", order.action, order.send_by));
    }

    pub fn event(&mut self, at: Mono, event: &Event, engine: &Engine) {
        let line = match event {
            Event::Node { node, what: NodeEvent::Registered, .. } => format!("registered {}", node.name),
            Event::Node { node, what: NodeEvent::Deleted, .. }
                if engine.is_leading() && engine.settings().lifecycle =>
            {
                format!("removed {}", node.name)
            }
            Event::Node { node, what: NodeEvent::Held(held), .. } => format!("held {}: {held}", node.name),
            Event::Node { node, what: NodeEvent::FencePhase(view), .. } => {
                format!("fence {}: {} ({view})", node.name, view.phase)
            }
            Event::Node { node, what: NodeEvent::Suspicion(it), .. } => format!("witness {}: {it:?}", node.name),
            // These only repeat the inputs.
            Event::Node { .. } | Event::Heartbeat { .. } | Event::Paused { .. } | Event::Resumed { .. } => return,
            Event::EvictionStarted(pod) => format!("evicting {}", pod.name),
            Event::EvictionCancelled(pod) => format!("no longer evicting {}", pod.name),
            Event::EvictionRefused { pod, cause } => format!("refused {}: {cause}", pod.name),
            Event::Zone { key, state, tally } => {
                format!("zone {key:?} {state:?} {}/{}", tally.unhealthy, tally.counted)
            }
            Event::FullDisruption(began) => format!("full disruption {began}"),
            Event::MassSilence(began) => format!("mass silence {began}"),
            Event::Blind(_) => "blind".to_owned(),
            Event::ServedAgain { after } => format!("served again after {after:?}"),
            Event::StockWasFirst { action, object, why } => format!("stock was first: {action} {object}: {why}"),
            Event::Disagreement(it) => format!("only {}: {} {}: {it}", it.why.only(), it.action, it.object),
        };
        self.line(at, &line);
    }
}

type Arrange = fn(&mut Run);

/// Each way to run the controller, as a change to a seeded run.
const ARRANGEMENTS: [(&str, Range<u64>, Arrange); 4] = [
    ("in-charge", 0..1000, |_| {}),
    ("dry-run", 0..200, add_dry_run),
    ("lifecycle-only", 0..100, |run| restart_with(run, |settings| settings.eviction = false)),
    ("eviction-only", 0..100, |run| restart_with(run, |settings| settings.lifecycle = false)),
];

/// It has a longer grace and a lower rate than the replicas in charge, so that the two sides disagree at times.
fn add_dry_run(run: &mut Run) {
    let theirs = &run.world.settings;
    let settings = Settings {
        dry_run: true,
        monitor_grace: theirs.monitor_grace + theirs.monitor_period * run.rng.u32(..5),
        eviction_rate: if run.rng.bool() { theirs.eviction_rate } else { 0.05 },
        ..theirs.clone()
    };
    let replica = run.world.replica(settings, true);
    run.world.replicas.push(replica);
}

fn restart_with(run: &mut Run, change: fn(&mut Settings)) {
    change(&mut run.world.settings);
    run.start_replicas();
}

fn trace_of(seed: u64, arrange: fn(&mut Run)) -> String {
    let mut run = Run::seeded(seed);
    arrange(&mut run);
    run.world.checks_plans = false;
    run.world.trace = Some(Trace::default());
    run.misbehave();
    run.heal();
    run.world.run(60.0);
    run.world.trace.take().unwrap().0
}

fn digest(name: &str, seeds: Range<u64>, arrange: fn(&mut Run)) -> String {
    let mut hasher = fnv::FnvHasher::default();
    for seed in seeds.clone() {
        let trace = trace_of(seed, arrange);
        if let Some(directory) = std::env::var_os("TRACES") {
            std::fs::create_dir_all(&directory).unwrap();
            std::fs::write(Path::new(&directory).join(format!("{name}-{seed}")), &trace).unwrap();
        }
        hasher.write(trace.as_bytes());
    }
    format!("{name} {seeds:?} {:016x}\n", hasher.finish())
}

#[test]
fn the_traces_are_as_recorded() {
    let mut digests = String::new();
    for (name, seeds, arrange) in ARRANGEMENTS {
        for first in seeds.step_by(SEEDS_A_DIGEST as usize) {
            digests += &digest(name, first..first + SEEDS_A_DIGEST, arrange);
        }
    }
    if std::env::var_os("UPDATE_GOLDEN").is_some() {
        std::fs::write(RECORDED, &digests).unwrap();
    }
    let recorded = std::fs::read_to_string(RECORDED).unwrap();
    assert!(digests == recorded, "the engine behaves differently; see docs/architecture.md\n{digests}\n{recorded}");
}
