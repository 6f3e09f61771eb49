//! `nodepulse fence`: its commands, and `reset`.

mod check;
mod confirm;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use clap::Subcommand;

use crate::api::client::{Api, Call};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::model::ConfigMap;
use crate::nodes::config::ledger::{Ledger, StoredLedger};
use crate::nodes::daemon::requests::store_ledger;

use super::{TRIES, done, flags};

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Vouch that these machines are off, so that their pods and volumes move at once
    #[command(after_help = "A machine that still runs will corrupt the data that it shares with its successor.\n\n\
                            Example:\n  nodepulse fence confirm db-1 --reason \"pulled its plug\"")]
    Confirm(confirm::Flags),
    /// Check a fencing file, its agents and its secrets
    #[command(
        after_help = "Examples:\n  nodepulse fence check fencing.yaml\n  nodepulse fence check fencing.yaml --power"
    )]
    Check(check::Flags),
    /// End a halt, or a node's latch and the distrust of its devices
    #[command(after_help = "Examples:\n  nodepulse fence reset\n  nodepulse fence reset db-1")]
    Reset {
        /// The node [default: none, which ends a halt]
        #[arg(value_parser = flags::node_name)]
        node: Option<String>,
    },
}

pub async fn run(command: Command, target: Target) -> Result<ExitCode> {
    match command {
        Command::Confirm(flags) => confirm::run(flags, target).await,
        Command::Check(flags) => check::run(flags, target).await,
        Command::Reset { node } => reset(node.as_deref(), target).await,
    }
}

async fn reset(node: Option<&str>, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    for _ in 0..TRIES {
        let read = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER));
        let map = api.find::<ConfigMap>(read).await.context("cannot get the fencing ledger")?;
        let stored = map.as_ref().map_or_else(|| StoredLedger::absent(0), StoredLedger::from);
        let before = stored.ledger.map_err(|why| anyhow!("configmap/{} cannot be read: {why}", paths::LEDGER))?;
        let mut ledger = before.clone();
        let words = match node {
            Some(node) => reset_node(&mut ledger, node),
            None => end_halt(&mut ledger),
        };
        if ledger == before {
            return done(&words);
        }
        match api.call(store_ledger(&ledger, stored.version).into()).await {
            Err(error) if error.may_be_stale() => {}
            result => return result.context("cannot store the fencing ledger").and_then(|()| done(&words)),
        }
    }
    bail!("cannot store the fencing ledger: it keeps changing")
}

fn end_halt(ledger: &mut Ledger) -> String {
    let halt = match ledger.halt.take() {
        Some(halt) => format!("Ended the halt that {} caused.", halt.node),
        None => "Fencing is not halted.".to_owned(),
    };
    match ledger.latched.first().or(ledger.distrusted.keys().next()) {
        Some(node) => format!("{halt} A latch or a distrusted device is left, as on {node}: name the node to end it."),
        None => halt,
    }
}

fn reset_node(ledger: &mut Ledger, node: &str) -> String {
    let ended = match (ledger.latched.remove(node), ledger.distrusted.remove(node).is_some()) {
        (false, false) => format!("Node {node} has no latch and no distrusted device."),
        (true, false) => format!("Ended the latch of {node}."),
        (false, true) => format!("The devices of {node} will be read afresh."),
        (true, true) => format!("Ended the latch of {node}, and its devices will be read afresh."),
    };
    if ledger.halt.is_some() {
        format!("{ended} Fencing is still halted: leave out the node to end that.")
    } else {
        ended
    }
}
