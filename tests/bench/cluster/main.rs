//! `hack/bench`: each contender in turn on one real control plane, with `nodepulse sim` as the kubelets.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../../support/mod.rs"]
mod support;

mod arena;
mod contest;
mod output;
mod readiness;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Contender {
    Stock,
    /// Stock at 1,000 requests a second
    Tuned,
    Nodepulse,
    /// nodepulse with its witness off
    Unwitnessed,
}

impl Contender {
    fn is_ours(self) -> bool {
        matches!(self, Self::Nodepulse | Self::Unwitnessed)
    }
}

#[derive(Parser)]
#[command(name = "hack/bench")]
struct Options {
    /// A third of them are in the zone that is lost
    #[arg(long, default_value = "1000", value_parser = clap::value_parser!(u32).range(30..))]
    nodes: u32,
    /// On each node
    #[arg(long, default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    pods: u32,
    #[arg(long, value_delimiter = ',', default_value = "stock,tuned,nodepulse")]
    contenders: Vec<Contender>,
    /// Seconds past the last deadline for which a lost zone is watched
    #[arg(long, default_value = "120")]
    patience: f64,
    /// How often the kubelets renew
    #[arg(long, default_value = "10s")]
    renew_interval: String,
    /// Only measure a healthy cluster
    #[arg(long)]
    steady_only: bool,
    /// Afterwards, give the pods owners and time `nodepulse readiness`
    #[arg(long)]
    readiness: bool,
    #[arg(long, env = "NODEPULSE")]
    binary: PathBuf,
    /// The directory for the table and the plot
    #[arg(long, env = "BENCH_OUTPUT")]
    output: PathBuf,
}

fn progress(message: &str) {
    eprintln!("{} {message}", chrono::Utc::now().format("%H:%M:%S"));
}

fn main() {
    let options = Options::parse();
    std::fs::create_dir_all(&options.output).unwrap();
    let file = |extension: &str| options.output.join(format!("{}-nodes.{extension}", options.nodes));
    let (mut arena, mut results) = (arena::Arena::populate(&options), Vec::new());
    for (turn, contender) in options.contenders.iter().enumerate() {
        arena.recover(&options);
        if options.steady_only {
            let (millicores, memory) = contest::steady_only(&arena, *contender, &options);
            println!("{contender:?}: {millicores:.1} millicores, {memory:.0} MiB");
            continue;
        }
        results.push(contest::run(&mut arena, *contender, turn + 1 == options.contenders.len(), &options));
        std::fs::write(file("md"), output::table(&options, &results)).unwrap();
        std::fs::write(file("svg"), output::plot(&options, &results)).unwrap();
    }
    if !options.steady_only {
        println!("{}\nThe plot is {}", output::table(&options, &results), file("svg").display());
    }
    if options.readiness {
        readiness::run(&arena, &options);
    }
}
