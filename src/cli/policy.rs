//! `nodepulse policy`. Only `check --diff` needs a cluster.

mod manifest;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueHint};

use crate::api::client::{Api, Call};
use crate::api::kubeconfig::Target;
use crate::api::{informer, paths};
use crate::base::duration;
use crate::base::screen::{Screen, Tone};
use crate::base::text::{as_people_count, count, printable};
use crate::model::{ConfigMap, Node};
use crate::nodes::config::policy::{Policy, file};
use crate::nodes::config::settings::Settings;
use crate::nodes::daemon::steering::{checked_text, copy_in_report};
use crate::runtime::file::read_past;

use super::{FAILED, done, print};

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Check a policy, its ConfigMap, or a stream of manifests that holds it
    #[command(
        after_help = "Examples:\n  nodepulse policy check policy.yaml\n  kubectl kustomize site | nodepulse policy check --strict --diff -"
    )]
    Check(CheckFlags),
    /// Print the policy's JSON Schema, for editors
    #[command(after_help = "Example:\n  nodepulse policy schema > policy.schema.json")]
    Schema,
}

#[derive(Args, Debug)]
pub struct CheckFlags {
    /// The file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Also say which of the cluster's nodes would change pool
    #[arg(long)]
    diff: bool,
    /// The controller's grace period, which decides how short a pool's may safely be
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Duration,
}

pub async fn run(command: Command, target: Target) -> Result<ExitCode> {
    match command {
        Command::Check(flags) => check(flags, target).await,
        Command::Schema => print(&format!("{:#}\n", file::schema())).map(|()| ExitCode::SUCCESS).map_err(Into::into),
    }
}

async fn check(flags: CheckFlags, target: Target) -> Result<ExitCode> {
    let name = flags.file.display().to_string();
    let bytes = read_past(&flags.file, manifest::LARGEST_STREAM).with_context(|| format!("cannot read {name}"))?;
    let complain = |line: &str| writeln!(std::io::stderr(), "{}", printable(line));
    let mut warnings = Vec::new();
    let policy = match manifest::find_policy(&bytes, &mut warnings) {
        Ok(policy) => policy,
        Err(error) => return complain(&error.in_file(&name)).map(|()| ExitCode::from(FAILED)).map_err(Into::into),
    };
    warnings.extend(warnings_about(&policy, flags.node_monitor_grace_period));
    let diff =
        if flags.diff { diff(&Api::connect(&target).await?, &policy, &mut warnings).await? } else { String::new() };
    for warning in &warnings {
        complain(&format!("{name}: warning: {warning}"))?;
    }
    let fails = flags.strict && !warnings.is_empty();
    if fails {
        complain(&format!("{name}: rejected by --strict, for {}", count(warnings.len(), "warning")))?;
    } else {
        done(&format!("{name}: valid, {}", count(policy.pools.len(), "pool")))?;
    }
    print(&diff)?;
    Ok(if fails { ExitCode::from(FAILED) } else { ExitCode::SUCCESS })
}

fn warnings_about(policy: &Policy, monitor_grace: Duration) -> Vec<String> {
    let mut warnings = Vec::new();
    let shortest = Settings { monitor_grace, ..Settings::default() }.shortest_grace_for_mass_silence();
    for pool in &policy.pools {
        let Some(grace) = pool.grace_period.filter(|grace| *grace < shortest) else { continue };
        let (grace, shortest) = (duration::exact(grace), duration::exact(shortest));
        warnings.push(format!(
            "pool {} has a grace of {grace}; under {shortest} it runs out before mass silence can be recognised",
            pool.name
        ));
    }
    if let Some([all, hidden]) = policy.pools.array_windows().find(|[pool, _]| pool.selector.is_everything()) {
        warnings.push(format!("pool {} takes every node, so pool {} after it gets none", all.name, hidden.name));
    }
    warnings
}

/// The stored policy, or the last good one if that is rejected.
async fn in_force(api: &Api) -> Result<Policy> {
    let stored = api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::POLICY))).await;
    let text = match stored.context("cannot get the policy")?.as_ref().map(checked_text).transpose() {
        Ok(text) => text,
        Err(_) => copy_in_report(api).await.context("cannot get the last good policy")?,
    };
    Ok(text.and_then(|text| file::parse(&text).ok()).unwrap_or_default())
}

async fn diff(api: &Api, new: &Policy, warnings: &mut Vec<String>) -> Result<String> {
    let old = in_force(api).await?;
    let mut nodes = informer::list::<Node>(api, paths::NODES).await.context("cannot list nodes")?;
    nodes.sort_by(|one, other| as_people_count(&one.name, &other.name));
    let pool = |policy: &Policy, node: &Node| {
        policy.pool_for(&node.labels).map_or("<none>".to_owned(), |at| policy.pools[at].name.clone())
    };
    for empty in new.pools.iter().filter(|it| nodes.iter().all(|node| pool(new, node) != it.name)) {
        warnings.push(format!("pool {} would have no nodes", empty.name));
    }
    let rows = nodes.iter().map(|node| vec![node.name.to_string(), pool(&old, node), pool(new, node)]);
    let moves: Vec<Vec<String>> = rows.filter(|row| row[1] != row[2]).collect();
    let mut screen = Screen::new(false);
    screen.line(Tone::Plain, &format!("{} of {} would change pool.", moves.len(), count(nodes.len(), "node")));
    screen.table(&["NODE", "FROM", "TO"], moves.into_iter().map(|row| (Tone::Plain, row)));
    Ok(screen.finish())
}
