//! `nodepulse pause` and `nodepulse resume`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::SubsecRound;
use clap::Args;
use http::Method;
use serde_json::json;

use crate::api::client::{Api, Call};
use crate::api::informer;
use crate::api::kubeconfig::Target;
use crate::api::paths::{self, PAUSE, SYSTEM_NAMESPACE};
use crate::base::duration;
use crate::base::text::{count, some_of};
use crate::base::time::Wall;
use crate::cli::{BadUsage, TRIES, done};
use crate::model::selector::Selector;
use crate::model::{ConfigMap, Node, Version};
use crate::nodes::config::pause::{LONGEST_SELECTOR, MOST_SCOPES, Pause, Scope};
use crate::nodes::config::settings::Settings;
use crate::nodes::report::Report;
use crate::nodes::status::gather::{self, Reported};
use crate::nodes::status::phrases::{self, awaiting_taint, pause_backlog, subject};

use super::{NoteFlags, confirmation};

#[derive(Args, Debug)]
pub struct PauseFlags {
    /// Hold only the nodes with these labels [default: all]
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// How long [default: until resumed]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse_positive, allow_hyphen_values = true)]
    span: Option<Duration>,
    /// `pause 1h` is what people type first.
    #[arg(hide = true, conflicts_with = "span", value_name = "DURATION", value_parser = duration::parse_positive)]
    bare_span: Option<Duration>,
    #[command(flatten)]
    note: NoteFlags,
}

#[derive(Args, Debug)]
pub struct ResumeFlags {
    /// End only the pause with this selector [default: all]
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
}

struct Edited {
    /// The scopes that were in force before.
    before: Vec<Scope>,
    /// A report that is newer than this can have seen the edit.
    version: Version,
}

/// Stores what `change` makes of the scopes in force. Two people may be steering at once, so the write is guarded.
async fn edit(api: &Api, now: Wall, change: impl Fn(&[Scope]) -> Result<Vec<Scope>>) -> Result<Edited> {
    let path = paths::config_map(SYSTEM_NAMESPACE, PAUSE);
    for _ in 0..TRIES {
        let stored = api.find::<ConfigMap>(Call::get(&path)).await.context("cannot get the pause")?;
        let mut before = stored.as_ref().map(|map| Pause::from(map).scopes().to_vec()).unwrap_or_default();
        before.retain(|scope| scope.holds_at(now));
        let after = Pause::from_iter(change(&before)?);
        let version = stored.map(|map| map.version);
        let metadata = json!({"name": PAUSE, "resourceVersion": version.map(|it| it.to_string())});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": after.data()});
        let store =
            async |method, path| api.object::<ConfigMap>(Call::write(method, path, &map)).await.map(|map| map.version);
        let written = match (version, after.scopes()) {
            (None, []) => Ok(0),
            (None, _) => store(Method::POST, paths::namespaced(SYSTEM_NAMESPACE, "configmaps")).await,
            (Some(version), []) => {
                let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"resourceVersion": version.to_string()}});
                api.call(Call::write(Method::DELETE, &path, &options)).await.map(|()| version)
            }
            (Some(_), _) => store(Method::PUT, path.clone()).await,
        };
        match written {
            Err(error) if error.code() == Some(409) || error.is_not_found() => {}
            written => return Ok(Edited { before, version: written.context("cannot store the pause")? }),
        }
    }
    bail!("cannot store the pause: it keeps changing")
}

fn scopes_in(report: &Report) -> Vec<Scope> {
    report.pause.as_ref().map(|pause| Pause::from(pause).scopes().to_vec()).unwrap_or_default()
}

/// A mistyped selector would hold nothing, while its author thinks that it does.
async fn selected_nodes(api: &Api, selector: &Selector) -> String {
    let Ok(nodes) = informer::list::<Node>(api, &paths::from_cache(paths::NODES)).await else { return String::new() };
    match nodes.iter().filter(|node| selector.matches(&node.labels)).count() {
        0 => " Warning: no node matches it.".to_owned(),
        nodes => format!(" It holds {}.", count(nodes, "node")),
    }
}

pub async fn pause(flags: PauseFlags, target: Target) -> Result<ExitCode> {
    let selector = flags.selector.unwrap_or_default();
    ensure!(
        selector.to_string().len() <= LONGEST_SELECTOR,
        BadUsage(format!("the selector is over {LONGEST_SELECTOR} bytes"))
    );
    let api = Api::connect(&target).await?;
    let note = flags.note.note(&api).await;
    let now = gather::now(Some(&api)).await.wall;
    let until = flags.span.or(flags.bare_span).map(|span| (now + span).round_subsecs(0));
    let scope = Scope { selector, until, since: Some(now.trunc_subsecs(0)), note };
    let add = |scopes: &[Scope]| {
        let others = scopes.iter().filter(|other| !other.selector.is_same_as(&scope.selector));
        let scopes: Vec<Scope> = others.chain([&scope]).cloned().collect();
        ensure!(scopes.len() <= MOST_SCOPES, "{MOST_SCOPES} pauses stand already; resume one first");
        Ok(scopes)
    };
    let Edited { version, .. } = edit(&api, now, add).await?;

    let is_it = |shown: &Scope| shown.until == until && shown.selector.is_same_as(&scope.selector);
    // Release 0.1.0 reports one pause of every node, which lasts as long as the longest scope.
    let covers_it = |report: &Report| {
        report.pause.as_ref().is_some_and(|it| {
            it.scopes.is_empty() && it.until.is_none_or(|end| until.is_some_and(|until| end >= until))
        })
    };
    let is_over = |report: &Report| until.is_some_and(|until| report.generated_at >= until);
    let confirms = |report: &Report| scopes_in(report).iter().any(is_it) || covers_it(report) || is_over(report);
    let report = confirmation(&api, "the pause", version, confirms).await?;
    let Some(pause) = report.pause.as_ref().filter(|_| !is_over(&report)) else {
        bail!("the pause ended before a report could confirm it")
    };

    let (nodes, reach) = match scope.selector.is_everything() {
        true => (String::new(), String::new()),
        false if pause.scopes.is_empty() => (String::new(), " That release holds every node.".to_owned()),
        false => (format!("{} ", scope.nodes()), selected_nodes(&api, &scope.selector).await),
    };
    let confirmed = format!("{nodes}{}, confirmed by {}.{reach}", phrases::end(until, now), report.host());
    let settings = Settings::from(&report.settings);
    if settings.is_beside_stock() {
        return done(&format!("Paused fencing: {confirmed} Stock goes on tainting and evicting."));
    }
    ensure!(
        settings.eviction,
        "the pause is stored but not in force for evictions: the stock controller does those, and ignores it"
    );
    done(&format!("Paused {confirmed} {}", pause_backlog(pause)))
}

pub async fn resume(ResumeFlags { selector }: ResumeFlags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    // The report is read first, because once the pause is gone the due pods go, and cannot be counted.
    let (backlog, reported_at) = match gather::stored_report(&api).await {
        Reported::Stored(report, version) => {
            let nodes = report.pause.as_ref().map(awaiting_taint).unwrap_or_default();
            (format!(" {} due.{nodes}", subject(report.totals.due_pods, "pod", ["is", "are"])), version)
        }
        _ => (String::new(), 0),
    };
    let now = gather::now(Some(&api)).await.wall;
    let ends = |scope: &Scope| selector.as_ref().is_none_or(|selector| selector.is_same_as(&scope.selector));
    let names = |scopes: &[Scope]| some_of(&scopes.iter().map(Scope::nodes).collect::<Vec<_>>(), 5);
    let remove = |scopes: &[Scope]| {
        ensure!(
            scopes.is_empty() || scopes.iter().any(ends),
            "no pause has that selector; these are paused: {}",
            names(scopes)
        );
        Ok(scopes.iter().filter(|scope| !ends(scope)).cloned().collect())
    };
    let Edited { before, version } = edit(&api, now, remove).await?;
    if before.is_empty() {
        return done(if version == 0 { "Not paused." } else { "Not paused: the last pause had run out." });
    }
    let is_ended = |report: &Report| !scopes_in(report).iter().any(ends);
    let report = confirmation(&api, "the end of the pause", version.max(reported_at), is_ended).await?;
    match scopes_in(&report).as_slice() {
        [] if before.len() > 1 => done(&format!(
            "Resumed, confirmed by {}.{backlog} It ended the pauses of {}.",
            report.host(),
            names(&before)
        )),
        [] => done(&format!("Resumed, confirmed by {}.{backlog}", report.host())),
        left => done(&format!("Resumed, confirmed by {}. Still paused: {}.", report.host(), names(left))),
    }
}
