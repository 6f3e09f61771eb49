//! The command line: parses, dispatches, and sets the exit code.

mod etcd;
mod fence;
mod flags;
mod history;
mod inspect;
mod object;
mod output;
mod policy;
mod readiness;
mod run;
mod sim;
mod steer;
mod untaint;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::base::backoff::Backoff;
use crate::base::text::{causes, one_line, printable};
use crate::nodes::agent::shim;
use crate::runtime::nap;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const NEEDS_ATTENTION: u8 = 3;

/// How often a write is tried while others keep changing its object.
const TRIES: u32 = 30;
const BETWEEN_TRIES: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(1) };

/// The wait is random, so that commands which have collided do not do so again.
async fn give_way(conflicts: u32) {
    tokio::time::sleep(BETWEEN_TRIES.after(conflicts).mul_f64(fastrand::f64())).await;
}

/// Flags that are each valid, but not together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadUsage(String);

/// A node lifecycle health controller for Kubernetes
#[derive(Parser, Debug)]
#[command(
    name = "nodepulse",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  nodepulse readiness
  nodepulse status
  nodepulse run --dry-run

Exit codes: 0 done, 1 failed or not found, 2 bad usage, 3 needs attention."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: flags::ClusterFlags,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Say what would happen to each workload if its machine died now, and what to change
    #[command(after_help = "Examples:\n  nodepulse readiness\n  nodepulse readiness -n shop --check")]
    Readiness(readiness::Flags),
    /// Show zones, troubled nodes and what happens to them next
    #[command(after_help = "Examples:\n  nodepulse status\n  nodepulse status -l pool=edge -o wide --watch")]
    Status(inspect::StatusFlags),
    /// Say why a node or a workload is in its state, or what would happen if a zone died
    #[command(
        after_help = "Examples:\n  nodepulse explain node/b2\n  nodepulse explain statefulset/pg -n shop\n  nodepulse explain zone/b"
    )]
    Explain(inspect::explain::Flags),
    /// Tell past outages, holds, evictions, fences and steering
    #[command(after_help = "Examples:\n  nodepulse history node/db-1 --since 12h\n  nodepulse history --grace 20s")]
    History(history::Flags),
    /// Stop new NoExecute taints and all evictions, on some nodes or on all
    #[command(
        after_help = "Examples:\n  nodepulse pause --for 1h\n  nodepulse pause -l rack=a --for 2h --reason \"new switch\""
    )]
    Pause(steer::pause::PauseFlags),
    /// End your pauses; pods that fell due meanwhile go at once
    #[command(alias = "unpause", after_help = "Examples:\n  nodepulse resume\n  nodepulse resume -l rack=a --all")]
    Resume(steer::pause::ResumeFlags),
    /// Let nodes that are not Ready past mass silence and the zone brakes
    #[command(
        after_help = "Examples:\n  nodepulse release b2\n  nodepulse release --zone b --reason \"the hall is flooded\""
    )]
    Release(steer::release::Flags),
    /// Fail over the pods of machines that are off, and look after automatic fencing
    #[command(subcommand, after_help = "Example:\n  nodepulse fence confirm db-1 --reason \"pulled its plug\"")]
    Fence(fence::Command),
    /// Remove the witness's taint from every node, as after an uninstall
    #[command(after_help = "Example:\n  nodepulse untaint")]
    Untaint,
    /// Work with policy files
    #[command(subcommand, after_help = "Example:\n  nodepulse policy check policy.yaml")]
    Policy(policy::Command),
    /// Run the controller
    #[command(after_help = "Examples:\n  nodepulse run --dry-run\n  nodepulse run --node-monitor-grace-period=40s")]
    Run(run::Flags),
    /// Look after the etcd members on control-plane nodes
    #[command(subcommand, after_help = "Example:\n  nodepulse etcd status --endpoints=127.0.0.1:2379")]
    Etcd(etcd::Command),
    /// Run simulated kubelets, for e2e suites
    #[command(after_help = sim::HELP)]
    Sim(sim::Flags),
    /// Print a shell's completion script
    #[command(
        alias = "completion",
        after_help = "Example:\n  nodepulse completions bash > /etc/bash_completion.d/nodepulse"
    )]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

/// The binary's entry point. It is no part of the library's interface.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    if let Some(error) = shim::become_tool(&arguments) {
        return fail(&format!("cannot run the agent's tool: {error}"), FAILED);
    }
    let matches = command(arguments.first()).try_get_matches_from(&arguments);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            error.exit()
        }
        Err(error) => return fail(&usage_error(&error), BAD_USAGE),
    };
    let result = nap::runtime().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(dispatch(cli));
        // A credential plugin that hangs must not keep the process alive.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| match error.downcast_ref::<std::io::Error>() {
        // The reader has what it wanted, as with `| head`.
        Some(error) if error.kind() == std::io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        _ => fail(&causes(error.as_ref()), if error.is::<BadUsage>() { BAD_USAGE } else { FAILED }),
    })
}

/// Boxed, so that the controller does not carry the largest command's frames on its stack for good.
fn dispatch(cli: Cli) -> LocalBoxFuture<'static, Result<ExitCode>> {
    let target = cli.cluster.into();
    match cli.command {
        Command::Readiness(flags) => readiness::run(flags, target).boxed_local(),
        Command::Status(flags) => inspect::status(flags, target).boxed_local(),
        Command::Explain(flags) => inspect::explain::run(flags, target).boxed_local(),
        Command::History(flags) => history::run(flags, target).boxed_local(),
        Command::Pause(flags) => steer::pause::pause(flags, target).boxed_local(),
        Command::Resume(flags) => steer::pause::resume(flags, target).boxed_local(),
        Command::Release(flags) => steer::release::run(flags, target).boxed_local(),
        Command::Fence(command) => fence::run(command, target).boxed_local(),
        Command::Untaint => untaint::run(target).boxed_local(),
        Command::Policy(command) => policy::run(command, target).boxed_local(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodepulse", &mut script);
            let printed = print(&String::from_utf8_lossy(&script));
            ready(printed.map(|()| ExitCode::SUCCESS).map_err(Into::into)).boxed_local()
        }
        Command::Run(flags) => run::run(flags, target).boxed_local(),
        Command::Etcd(command) => etcd::run(command, target).boxed_local(),
        Command::Sim(flags) => sim::run(flags, target).boxed_local(),
    }
}

/// Linked as `kubectl-nodepulse`, the binary calls itself `kubectl nodepulse`, in its examples too.
fn command(program: Option<&OsString>) -> clap::Command {
    fn as_plugin(command: clap::Command) -> clap::Command {
        let examples =
            command.get_after_help().map(|help| help.to_string().replace("  nodepulse ", "  kubectl nodepulse "));
        command.after_help(examples.unwrap_or_default()).mut_subcommands(as_plugin)
    }
    match program.and_then(|program| Path::new(program).file_stem()) {
        Some(name) if name == "kubectl-nodepulse" => as_plugin(Cli::command()).bin_name("kubectl nodepulse"),
        _ => Cli::command(),
    }
}

/// clap's complaint and tips, without its usage text.
fn usage_error(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraphs =
        text.split("\n\n").take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"));
    one_line(paragraphs.map(str::trim).collect::<Vec<_>>().join("; ").trim_start_matches("error: "), 400)
}

fn complain(message: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "error: {message}");
}

fn fail(message: &str, code: u8) -> ExitCode {
    complain(message);
    ExitCode::from(code)
}

/// Unlike `print!`, this does not panic on a closed pipe.
fn print(text: &str) -> std::io::Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush())
}

/// Prints one line of success.
fn done(message: &str) -> Result<ExitCode> {
    print(&format!("{}\n", printable(message)))?;
    Ok(ExitCode::SUCCESS)
}

/// Cancelled by the first SIGINT or SIGTERM. A second one ends the process at once.
fn on_termination() -> Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let trigger = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if trigger.is_cancelled() {
                std::process::exit(FAILED.into());
            }
            trigger.cancel();
        }
    });
    Ok(token)
}
