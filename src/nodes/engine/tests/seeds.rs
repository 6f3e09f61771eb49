//! Plays a simulation on many seeds. `SEEDS=N` sets how many, and `SEED=N` replays one and prints what it did.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::time::Mono;

use super::world::{World, is_delete, is_mark, is_verdict};

/// A run that has ended, with its failure's message if it had one.
pub type Played = (World, Option<String>);

pub fn failure_of(play: impl FnOnce()) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(play)).err()?;
    Some(panic.downcast_ref::<String>().cloned().unwrap_or_default())
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

pub fn play_all(name: &str, usual_seeds: u64, play: fn(u64) -> Played) {
    if let Some(seed) = number_in("SEED") {
        let (mut world, failure) = play(seed);
        for (at, action) in &world.sent {
            println!("{name} {:9.3}s {action}", at.since(Mono::START).as_secs_f64());
        }
        println!("outages: {:?}", world.outages);
        if !world.replicas.is_empty() {
            println!("report: {}", serde_json::to_string(&world.report()).unwrap());
        }
        return assert_eq!(failure, None, "at {:?}", world.now.since(Mono::START));
    }
    let (seeds, threads) =
        (number_in("SEEDS").unwrap_or(usual_seeds), std::thread::available_parallelism().unwrap().get());
    let failures = AtomicU64::new(0);
    let share = |first: usize| {
        (first as u64..seeds).step_by(threads).fold([0; 3], |counts, seed| {
            let (world, failure) = play(seed);
            if let Some(failure) = failure {
                println!("{failure}\nReplay it with: SEED={seed} hack/simulate {name}");
                assert!(failures.fetch_add(1, Relaxed) < 20, "too many seeds fail to go on");
            }
            let landed = [is_verdict, is_mark, is_delete].map(|kind| world.times(Mono::START, kind).len() as u64);
            [0, 1, 2].map(|at| counts[at] + landed[at])
        })
    };
    let shares: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    let [verdicts, marks, deletions] = [0, 1, 2].map(|at| shares.iter().map(|counts| counts[at]).sum::<u64>());
    println!("{name}: {seeds} seeds, {verdicts} verdicts, {marks} marks, {deletions} deletions");
    assert_eq!(failures.into_inner(), 0, "seeds failed");
    assert!(verdicts.min(marks).min(deletions) >= seeds / 2, "the runs are too tame to show anything");
}
