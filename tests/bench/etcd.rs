//! `hack/bench etcd`: how long writes stall during a round, beside `etcdctl defrag --cluster`.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::Parser;

use support::etcd::Etcd;
use support::etcd_client::Write;
use support::process::sleep;

/// A member needs a moment after its turn to apply what it has missed.
const CATCH_UP: Duration = Duration::from_millis(250);
/// etcd gives up on a proposal after 7 s.
const LAST_REPLY_SECONDS: f64 = 8.0;

#[derive(Parser)]
#[command(name = "hack/bench etcd")]
struct Options {
    /// MiB of live data. As much again, and a fifth, is free space.
    #[arg(long, default_value = "200")]
    live: u64,
    /// Rounds of each contender
    #[arg(long, default_value = "3")]
    rounds: usize,
    #[arg(long, env = "NODEPULSE")]
    binary: std::path::PathBuf,
}

#[derive(Clone, Copy)]
enum Contender {
    Etcdctl,
    Nodepulse { move_leader: bool },
}

struct Figures {
    stall: f64,
    failed: f64,
    turn: f64,
}

/// Each member's turn, by when the tool says that it began and ended.
fn turns(etcd: &Etcd, mut command: Command) -> Vec<(u8, Range<Instant>)> {
    let (mut began, mut turns) = (Instant::now(), Vec::new());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap) {
        for (number, member) in &etcd.members {
            let ours = line.starts_with(&format!("defragment etcd-{number} ")) && line.contains("done in");
            if ours || line.starts_with("Finished") && line.contains(&member.url) {
                turns.push((*number, began..Instant::now()));
            }
        }
        began = Instant::now();
    }
    assert!(child.wait().unwrap().success() && turns.len() == etcd.members.len());
    turns
}

/// The stretches between one acknowledgement and the next.
fn gaps(writes: &[Write]) -> Vec<Range<Instant>> {
    let acknowledged: Vec<Instant> =
        writes.iter().filter(|write| write.acknowledged).map(|write| write.ended).collect();
    acknowledged.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

fn seconds(from: Instant, to: Instant) -> f64 {
    to.saturating_duration_since(from).as_secs_f64()
}

fn longest(spans: impl Iterator<Item = f64>) -> f64 {
    spans.fold(0.0, f64::max)
}

fn measure(etcd: &Etcd, contender: Contender, options: &Options) -> Figures {
    let writers = etcd.writers();
    sleep(2.0);
    let began = Instant::now();
    let turns = match contender {
        Contender::Etcdctl => {
            let mut command = etcd.etcdctl(1);
            command.args(["defrag", "--cluster", "--command-timeout=5m"]);
            turns(etcd, command)
        }
        Contender::Nodepulse { move_leader } => {
            let mut command = Command::new(&options.binary);
            command.args(["etcd", "defrag", &format!("--move-leader={move_leader}")]).args(etcd.flags_for(1));
            turns(etcd, command)
        }
    };
    sleep(2.0);
    writers.iter().for_each(|writer| writer.stop());
    sleep(LAST_REPLY_SECONDS);
    etcd.assert_nothing_lost(&writers, &[1, 2, 3]);

    let turn = longest(turns.iter().map(|(_, turn)| seconds(turn.start, turn.end)));
    let mut figures = Figures { stall: 0.0, failed: 0.0, turn };
    for (number, writer) in etcd.members.keys().zip(&writers) {
        let own = turns.iter().find(|(member, _)| member == number).map(|(_, turn)| turn.start..turn.end + CATCH_UP);
        let (own, writes) = (own.unwrap_or(began..began), writer.writes.lock().unwrap());
        let gaps: Vec<Range<Instant>> = gaps(&writes).into_iter().filter(|gap| gap.end > began).collect();
        let outside = |gap: &Range<Instant>| {
            seconds(gap.start, gap.end.min(own.start)).max(seconds(gap.start.max(own.end), gap.end))
        };
        figures.stall = figures.stall.max(longest(gaps.iter().map(outside)));
        figures.failed += writes.iter().filter(|it| !it.acknowledged && !own.contains(&it.sent)).count() as f64;
    }
    figures
}

fn main() {
    let options = Options::parse();
    let contenders =
        [Contender::Etcdctl, Contender::Nodepulse { move_leader: false }, Contender::Nodepulse { move_leader: true }];
    let etcd = Etcd::start(3, false, &[]);
    (0..options.live * 16).for_each(|number| etcd.put(&format!("live/{number}"), 60 << 10).unwrap());
    let mut results: [Vec<Figures>; 3] = Default::default();
    for round in 0..options.rounds {
        for (contender, results) in contenders.iter().zip(&mut results) {
            etcd.fragment(options.live * 6 / 5);
            // etcdctl goes by the members' IDs, so the leader's turn is in another place each round.
            etcd.lead_from(round as u8 % 3 + 1);
            results.push(measure(&etcd, *contender, &options));
        }
    }
    println!(
        "| Median (and worst) of {} rounds | etcdctl | nodepulse | with `--move-leader` |\n|---|---|---|---|",
        options.rounds
    );
    let row = |title: &str, decimals: usize, figure: fn(&Figures) -> f64| {
        let cells = results.each_ref().map(|rounds| {
            let mut values: Vec<f64> = rounds.iter().map(figure).collect();
            values.sort_by(f64::total_cmp);
            format!("{:.decimals$} ({:.decimals$})", values[values.len() / 2], values[values.len() - 1])
        });
        println!("| {title} | {} |", cells.join(" | "));
    };
    row("Longest stall outside the member's own turn, s", 2, |it| it.stall);
    row("Writes that failed outside the member's own turn", 0, |it| it.failed);
    row("Longest turn, s", 1, |it| it.turn);
}
