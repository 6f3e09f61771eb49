//! `nodepulse fence`: its commands.

mod check;
mod confirm;
mod ledger;

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::api::kubeconfig::Target;

use super::{TRIES, flags};

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Vouch that these machines are off, so that their pods and volumes move at once
    #[command(after_help = "A machine that still runs will corrupt the data that it shares with its successor.\n\n\
                            Example:\n  nodepulse fence confirm db-1 --reason \"pulled its plug\"")]
    Confirm(confirm::Flags),
    /// Vouch that these nodes' power devices are theirs, where a device cannot name its machine
    #[command(
        after_help = "Test each first: switch all its devices off, and see that this machine, and no other, goes down.\n\
                            The word lapses when the devices' options or the node's UUID change.\n\n\
                            Example:\n  nodepulse fence trust db-1 db-2 --reason \"switched each off on 3 May\""
    )]
    Trust(ledger::TrustFlags),
    /// Check a fencing file or the chart's values, with the agents and the secrets
    #[command(
        after_help = "Examples:\n  nodepulse fence check fencing.yaml\n  nodepulse fence check fencing.yaml --power"
    )]
    Check(check::Flags),
    /// End a halt, or a node's latch and the distrust of its devices; mend a ledger that cannot be read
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
        Command::Trust(flags) => ledger::trust(flags, target).await,
        Command::Reset { node } => ledger::reset(node.as_deref(), target).await,
    }
}
