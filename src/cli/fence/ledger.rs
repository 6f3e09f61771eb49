//! `nodepulse fence trust` and `nodepulse fence reset`, which edit the ledger.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::api::client::{Api, Call, Patch};
use crate::api::kubeconfig::Target;
use crate::api::{paths, whoami};
use crate::base::text::some_of;
use crate::cli::{done, flags, give_way};
use crate::model::{ConfigMap, Name, Node, Note};
use crate::nodes::config::ledger::{KEY, Ledger, StoredLedger};
use crate::nodes::daemon::requests::store_ledger;
use crate::nodes::engine::FencingStop;
use crate::nodes::status::gather;

use super::TRIES;

/// A leader that has just started needs a moment to store what it has found.
const LISTED_WITHIN: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// The most of a corrupt ledger that is kept beside the new one, which needs the rest of the ConfigMap.
const LARGEST_COPY: usize = 64 << 10;

#[derive(Args, Debug)]
pub struct TrustFlags {
    /// The nodes' names
    #[arg(required = true, num_args = 1..=5000, value_name = "NODE", value_parser = flags::node_name)]
    nodes: Vec<String>,
    /// How you know that the devices are theirs
    #[arg(long, value_name = "TEXT", value_parser = flags::reason)]
    reason: String,
}

fn path() -> String {
    paths::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER)
}

async fn config_map(api: &Api) -> Result<Option<ConfigMap>> {
    api.find::<ConfigMap>(Call::get(path())).await.context("cannot get the fencing ledger")
}

pub async fn read(api: &Api) -> Result<StoredLedger> {
    Ok(config_map(api).await?.as_ref().map_or_else(|| StoredLedger::absent(0), StoredLedger::from))
}

/// Returns false if somebody else wrote first.
async fn store(api: &Api, call: Call) -> Result<bool> {
    match api.call(call).await {
        Err(error) if error.may_be_stale() => Ok(false),
        result => result.map(|()| true).context("cannot store the fencing ledger"),
    }
}

pub async fn trust(flags: TrustFlags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let names: Vec<Name> = flags.nodes.iter().map(|name| name.as_str().into()).collect();
    let note = Note { by: whoami::user_name(&api).await, reason: flags.reason };
    let (at, deadline) = (gather::now(Some(&api)).await.wall, Instant::now() + LISTED_WITHIN);
    loop {
        let stored = read(&api).await?;
        let ledger = stored.ledger.map_err(|why| anyhow!("{}", FencingStop::LedgerUnreadable(why)))?;
        let mut ledger = ledger.unwrap_or_default();
        let why_not = match ledger.vouch(&names, note.clone(), at) {
            Ok(()) if store(&api, store_ledger(&ledger, stored.version).into()).await? => {
                return done(&format!("Vouched for the power devices of {}.", some_of(&names, 20)));
            }
            Ok(()) => "the fencing ledger keeps changing".to_owned(),
            Err(name) => {
                let node = api.find::<Node>(Call::get(paths::node(&name))).await.context("cannot get the node")?;
                ensure!(node.is_some(), "node {name} not found, so nothing is vouched for");
                format!(
                    "no leader has stored devices for {name}; it must run with --fencing, and a group must match the node"
                )
            }
        };
        ensure!(Instant::now() < deadline, "nothing is vouched for: {why_not}");
        sleep(LOOK_EVERY.mul_f64(0.5 + fastrand::f64())).await;
    }
}

pub async fn reset(node: Option<&str>, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    for conflicts in 0..TRIES {
        let map = config_map(&api).await?;
        let (words, write) = match map.as_ref().map(|map| (map, StoredLedger::from(map).ledger)) {
            Some((map, Err(why))) => {
                let words = "A running leader writes back what it knew, and a halt in that takes another reset.";
                (format!("Mended the ledger, which could not be read ({why}). {words}"), Some(set_aside(map)))
            }
            found => {
                let version = map.as_ref().map_or(0, |map| map.version);
                let before = found.and_then(|(_, ledger)| ledger.ok()?).unwrap_or_default();
                let mut ledger = before.clone();
                let words = match node {
                    Some(node) => reset_node(&mut ledger, node),
                    None => end_halt(&mut ledger),
                };
                (words, (ledger != before).then(|| store_ledger(&ledger, version).into()))
            }
        };
        if let Some(write) = write
            && !store(&api, write).await?
        {
            give_way(conflicts).await;
            continue;
        }
        return done(&words);
    }
    bail!("cannot store the fencing ledger: it keeps changing")
}

/// To a leader, a ledger that is missing is one to restore. An empty one would make it forget.
fn set_aside(map: &ConfigMap) -> Call {
    let copy = map.text(KEY).filter(|text| text.len() <= LARGEST_COPY);
    let metadata = json!({"resourceVersion": map.version.to_string()});
    let body = json!({"metadata": metadata, "data": {KEY: null, "unreadable": copy}, "binaryData": {KEY: null}});
    Call::patch(Patch::Merge, path(), &body)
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
    ledger.latched_uids.remove(node);
    let ended = match (ledger.latched.remove(node), ledger.distrusted.remove(node).is_some()) {
        (false, false) => format!("Node {node} has no latch and no distrusted device."),
        (true, false) => format!("Ended the latch of {node}."),
        (false, true) => format!("The devices of {node} will be read afresh."),
        (true, true) => format!("Ended the latch of {node}, and its devices will be read afresh."),
    };
    let ended =
        if ledger.unpin(node) { format!("{ended} Its UUID is stored anew at its next heartbeat.") } else { ended };
    if ledger.halt.is_some() {
        format!("{ended} Fencing is still halted: leave out the node to end that.")
    } else {
        ended
    }
}
