//! `nodepulse release`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::api::client::{Api, Call, Patch};
use crate::api::kubeconfig::Target;
use crate::api::{informer, paths};
use crate::base::text::{as_people_count, count, some_of};
use crate::base::time::{Wall, rfc3339};
use crate::cli::{done, flags};
use crate::model::selector::Selector;
use crate::model::{Node, Note, RELEASE_ANNOTATION, RELEASE_NOTE_ANNOTATION, Version, find_zone, zone_name};
use crate::nodes::config::settings::Settings;
use crate::nodes::report::Report;
use crate::nodes::status::gather::{self, Reported};

use super::{NoteFlags, confirmation};

const REQUESTS_AT_ONCE: usize = 16;

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("which").required(true).multiple(true))]
pub struct Flags {
    /// The nodes' names
    #[arg(group = "which", num_args = 1..=5000, value_name = "NODE", value_parser = flags::node_name, conflicts_with_all = ["selector", "zone", "all"])]
    nodes: Vec<String>,
    /// The nodes with these labels that are not Ready
    #[arg(group = "which", short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// The nodes of this zone that are not Ready
    #[arg(group = "which", long, value_name = "NAME")]
    zone: Option<String>,
    /// Every node that is not Ready
    #[arg(group = "which", long, conflicts_with_all = ["selector", "zone"])]
    all: bool,
    /// Only name the nodes
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    note: NoteFlags,
}

struct Releasable {
    node: Node,
    /// The Ready transition that a release of the node must name.
    transition: Wall,
}

fn releasable(node: Node) -> Result<Releasable> {
    let name = &node.name;
    ensure!(
        node.lifecycle_taint().is_some(),
        "node {name} is neither Unknown nor NotReady, so there is nothing to release"
    );
    let transition = node.ready.and_then(|ready| ready.transition);
    let transition = transition.with_context(|| {
        format!("the Ready condition of node {name} has no lastTransitionTime for a release to name")
    })?;
    Ok(Releasable { node, transition })
}

/// Every node is checked before any is annotated, so that one wrong name releases nothing.
async fn named(api: &Api, names: &[String]) -> Result<Vec<Releasable>> {
    let get = async |name: &String| {
        let node = api.find::<Node>(Call::get(paths::node(name))).await.context("cannot get the node")?;
        releasable(node.with_context(|| format!("node {name} not found"))?)
    };
    stream::iter(names).map(get).buffered(REQUESTS_AT_ONCE).try_collect().await
}

/// Returns the nodes, and how many were skipped.
async fn selected(api: &Api, flags: &Flags) -> Result<(Vec<Releasable>, usize)> {
    let mut nodes = informer::list::<Node>(api, paths::NODES).await.context("cannot list nodes")?;
    if let Some(wanted) = &flags.zone {
        let zone =
            find_zone(nodes.iter().map(|node| zone_name(&node.zone_key())), wanted).map_err(anyhow::Error::msg)?;
        nodes.retain(|node| zone_name(&node.zone_key()) == zone);
    }
    nodes.retain(|node| flags.selector.as_ref().is_none_or(|selector| selector.matches(&node.labels)));
    ensure!(!nodes.is_empty(), "no node matches");
    nodes.sort_by(|one, other| as_people_count(&one.name, &other.name));
    let matching = nodes.len();
    let chosen: Vec<Releasable> = nodes.into_iter().filter_map(|node| releasable(node).ok()).collect();
    let skipped = matching - chosen.len();
    Ok((chosen, skipped))
}

async fn annotate(api: &Api, Releasable { node, transition }: &Releasable, note: &Note) -> Result<Version> {
    let annotations =
        json!({RELEASE_ANNOTATION: rfc3339(*transition), RELEASE_NOTE_ANNOTATION: json!(note).to_string()});
    let patch = json!({"metadata": {"uid": node.uid.to_string(), "annotations": annotations}});
    let stored = api.object::<Node>(Call::patch(Patch::Merge, paths::node(&node.name), &patch)).await;
    Ok(stored.with_context(|| format!("cannot annotate node {}", node.name))?.version)
}

/// The report lists released nodes first. If they alone fill it, its count of them must do.
fn shows(report: &Report, names: &[&str]) -> bool {
    let listed = report.nodes.iter().filter(|node| node.released);
    let is_full = report.nodes_omitted > 0 && listed.clone().count() == report.nodes.len();
    let is_listed = |name: &&str| listed.clone().any(|node| node.name == *name);
    (is_full && report.totals.released_nodes >= names.len()) || names.iter().all(is_listed)
}

/// The node's holds that a release does not end.
fn still_held(report: &Report, name: &str) -> Option<String> {
    let holds = &report.nodes.iter().find(|node| node.name == name)?.holds_past_release;
    (!holds.is_empty()).then(|| holds.join(", and "))
}

fn tell_holds(report: &Report, names: &[&str]) -> Result<()> {
    let mut held = BTreeMap::<String, Vec<&str>>::new();
    for (hold, name) in names.iter().filter_map(|name| Some((still_held(report, name)?, name))) {
        held.entry(hold).or_default().push(name);
    }
    for (hold, names) in held {
        done(&format!("Still held by {hold}: {}.", some_of(&names, 5)))?;
    }
    Ok(())
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let (nodes, skipped) =
        if flags.nodes.is_empty() { selected(&api, &flags).await? } else { (named(&api, &flags.nodes).await?, 0) };
    let names: Vec<&str> = nodes.iter().map(|it| &*it.node.name).collect();
    let skipped = if skipped == 0 { String::new() } else { format!(" Skipped {}.", count(skipped, "Ready node")) };
    if names.is_empty() {
        return done(&format!("There is nothing to release.{skipped}"));
    }
    if flags.dry_run {
        done(&format!("Would release {}: {}.{skipped}", count(names.len(), "node"), names.join(", ")))?;
        if let Reported::Stored(report, _) = gather::stored_report(&api).await {
            tell_holds(&report, &names)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let note = flags.note.note(&api).await;
    let writes = stream::iter(&nodes).map(|node| annotate(&api, node, &note)).buffer_unordered(REQUESTS_AT_ONCE);
    let version = writes.try_collect::<Vec<Version>>().await?.into_iter().max().unwrap_or(0);
    let report = confirmation(&api, "the release", version, |report| shows(report, &names)).await?;
    if !Settings::from(&report.settings).lifecycle {
        let stock = "kube-controller-manager does the tainting, and ignores it";
        ensure!(report.fencing.is_some(), "the release is stored but not in force: {stock}");
        let names = some_of(&names, 20);
        return done(&format!("Released {names} for fencing only, which waits for no other replica now: {stock}."));
    }
    let host = report.host();
    if flags.nodes.is_empty() {
        done(&format!(
            "Released {}, confirmed by {host}: {}.{skipped}",
            count(names.len(), "node"),
            some_of(&names, 20)
        ))?;
        tell_holds(&report, &names)?;
    }
    for name in &flags.nodes {
        let outlook = still_held(&report, name)
            .map_or("Its pods go as their tolerations run out.".to_owned(), |hold| {
                format!("It is still held: {hold}.")
            });
        done(&format!("Released {name}, confirmed by {host}. {outlook}"))?;
    }
    Ok(ExitCode::SUCCESS)
}
