//! `nodepulse pause`, `resume` and `release`. Each stores a request, then waits for the leader's report to confirm it.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::SubsecRound;
use clap::Args;
use futures::future::try_join_all;
use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::client::{Api, Call, Patch, optional};
use crate::api::kubeconfig::Target;
use crate::api::paths::{self, PAUSE, SYSTEM_NAMESPACE};
use crate::base::duration;
use crate::base::time::{Wall, rfc3339};
use crate::model::{ConfigMap, Node, RELEASE_ANNOTATION, Version};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::report::Report;
use crate::nodes::status::gather::{self, Reported};
use crate::nodes::status::phrases::{awaiting_taint, pause_backlog, pause_end, subject};

use super::{done, flags};

const CONFIRM_WITHIN: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Args, Debug)]
pub struct PauseFlags {
    /// How long [default: until resumed]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse_positive, allow_hyphen_values = true)]
    span: Option<Duration>,
    /// `pause 1h` is what people type first.
    #[arg(hide = true, conflicts_with = "span", value_name = "DURATION", value_parser = duration::parse_positive)]
    bare_span: Option<Duration>,
}

#[derive(Args, Debug)]
pub struct ReleaseFlags {
    /// The nodes' names
    #[arg(required = true, num_args = 1..=100, value_name = "NODE", value_parser = flags::node_name)]
    nodes: Vec<String>,
}

/// Only a report that was stored after the request counts. Versions tell that, whatever the clocks say.
async fn confirmation(api: &Api, request: &str, stored: Version, confirms: impl Fn(&Report) -> bool) -> Result<Report> {
    let deadline = Instant::now() + CONFIRM_WITHIN;
    let mut why_not = "the API server does not answer".to_owned();
    let next_look = async || {
        sleep(LOOK_EVERY).await;
        gather::stored_report(api).await
    };
    while let Ok(reported) = timeout_at(deadline, next_look()).await {
        why_not = match reported {
            Reported::Stored(report, version) if version > stored && confirms(&report) => return Ok(*report),
            Reported::Missing => "no nodepulse reports in this cluster".to_owned(),
            Reported::Forbidden => {
                bail!("{request} is stored, but not confirmed: reading configmap/{} is forbidden", paths::REPORT)
            }
            Reported::Unreadable(why) => format!("the report cannot be read: {why}"),
            _ => format!("no leader confirmed it within {}s", CONFIRM_WITHIN.as_secs()),
        };
    }
    bail!("{request} is stored but not in force: {why_not}")
}

pub async fn pause(flags: PauseFlags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let now = gather::now(Some(&api)).await.wall;
    let until = flags.span.or(flags.bare_span).map(|span| (now + span).round_subsecs(0));
    let data = until.map_or(json!({}), |until| json!({"until": rfc3339(until)}));
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": PAUSE}, "data": data});
    let replace = Call::write(Method::PUT, paths::config_map(SYSTEM_NAMESPACE, PAUSE), &map);
    let create = Call::write(Method::POST, paths::namespaced(SYSTEM_NAMESPACE, "configmaps"), &map);
    let stored = match api.find::<ConfigMap>(replace).await {
        Ok(None) => api.object(create).await.map(Some),
        replaced => replaced,
    };
    let version = stored.context("cannot store the pause")?.map_or(0, |map| map.version);
    let shows_it = |report: &Report| report.pause.as_ref().is_some_and(|pause| pause.until == until);
    let is_over = |report: &Report| until.is_some_and(|until| report.generated_at >= until);
    let report = confirmation(&api, "the pause", version, |report| shows_it(report) || is_over(report)).await?;
    let Some(pause) = &report.pause else { bail!("the pause ended before a report could confirm it") };
    let settings = Settings::from(&report.settings);
    if settings.is_beside_stock() {
        let end = pause_end(pause, now);
        return done(&format!(
            "Fencing is paused {end}, confirmed by {}. Stock goes on tainting and evicting.",
            report.host()
        ));
    }
    ensure!(
        settings.eviction,
        "the pause is stored but not in force for evictions: the stock controller does those, and ignores it"
    );
    done(&format!("Paused {}, confirmed by {}. {}", pause_end(pause, now), report.host(), pause_backlog(pause)))
}

pub async fn resume(target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let path = paths::config_map(SYSTEM_NAMESPACE, PAUSE);
    let Some(pause) = api.find::<ConfigMap>(Call::get(&path)).await.context("cannot get the pause")? else {
        return done("Not paused.");
    };
    // The report is read first, because once the pause is deleted the due pods go, and cannot be counted.
    let (backlog, version) = match gather::stored_report(&api).await {
        Reported::Stored(report, version) => {
            let nodes = report.pause.as_ref().map(awaiting_taint).unwrap_or_default();
            (format!(" {} due.{nodes}", subject(report.totals.due_pods, "pod", ["is", "are"])), version)
        }
        _ => (String::new(), 0),
    };
    let delete = Call::write(Method::DELETE, path, &json!({"apiVersion": "v1", "kind": "DeleteOptions"}));
    optional(api.call(delete).await).context("cannot delete the pause")?;
    if !Pause::from(&pause).holds_at(gather::now(Some(&api)).await.wall) {
        return done("Not paused: the last pause had run out.");
    }
    let report =
        confirmation(&api, "the end of the pause", version.max(pause.version), |report| report.pause.is_none()).await?;
    done(&format!("Resumed, confirmed by {}.{backlog}", report.host()))
}

struct Releasable {
    node: Node,
    /// The Ready transition that a release of the node must name.
    transition: Wall,
}

async fn releasable(api: &Api, name: &str) -> Result<Releasable> {
    let node = api.find::<Node>(Call::get(paths::node(name))).await.context("cannot get the node")?;
    let node = node.with_context(|| format!("node {name} not found"))?;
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

pub async fn release(ReleaseFlags { nodes: names }: ReleaseFlags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let mut version = 0;
    // Every node is checked before any is annotated, so that one wrong name releases nothing.
    for Releasable { node, transition } in try_join_all(names.iter().map(|name| releasable(&api, name))).await? {
        let patch = json!({"metadata": {"uid": node.uid.to_string(), "annotations": {RELEASE_ANNOTATION: rfc3339(transition)}}});
        let stored = api.object::<Node>(Call::patch(Patch::Merge, paths::node(&node.name), &patch)).await;
        version = stored.with_context(|| format!("cannot annotate node {}", node.name))?.version.max(version);
    }
    let entry =
        |report: &Report, name: &str| report.nodes.iter().find(|node| node.name == name && node.released).cloned();
    let report =
        confirmation(&api, "the release", version, |report| names.iter().all(|name| entry(report, name).is_some()))
            .await?;
    ensure!(
        Settings::from(&report.settings).lifecycle,
        "the release is stored but not in force: the stock controller does the tainting, and ignores it"
    );
    for name in &names {
        let hold = entry(&report, name).and_then(|node| node.hold.zip(node.hold_detail));
        let outlook = match hold.filter(|(hold, _)| hold.outlasts_release()) {
            Some((hold, detail)) => format!("It is still held: {hold} ({detail})."),
            None => "Its pods go as their tolerations run out.".to_owned(),
        };
        done(&format!("Released {name}, confirmed by {}. {outlook}", report.host()))?;
    }
    Ok(ExitCode::SUCCESS)
}
