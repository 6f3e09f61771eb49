//! `nodepulse pause` and `nodepulse resume`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::SubsecRound;
use clap::Args;
use http::Method;
use serde_json::json;

use crate::api::client::{Api, Call};
use crate::api::error::ApiError;
use crate::api::informer;
use crate::api::kubeconfig::Target;
use crate::api::paths::{self, PAUSE, SYSTEM_NAMESPACE};
use crate::base::duration;
use crate::base::text::count;
use crate::base::time::Wall;
use crate::cli::{BadUsage, TRIES, done, give_way};
use crate::model::selector::Selector;
use crate::model::{ConfigMap, Node, Version};
use crate::nodes::config::pause::{LONGEST_SELECTOR, MOST_SCOPES, Pause, Resumption, Scope};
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
    /// End only the pauses with this selector
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// End other people's pauses too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    note: NoteFlags,
}

struct Edited {
    /// The scopes that were in force before.
    before: Vec<Scope>,
    /// A report that is newer than this can have seen the edit.
    version: Version,
}

/// Stores what `change` makes of the scopes in force. Two people may be steering at once, so the write is guarded.
async fn edit(api: &Api, now: Wall, change: impl Fn(&[Scope]) -> Result<Pause>) -> Result<Edited> {
    let path = paths::config_map(SYSTEM_NAMESPACE, PAUSE);
    for conflicts in 0..TRIES {
        let stored = api.find::<ConfigMap>(Call::get(&path)).await.context("cannot get the pause")?;
        let mut before = stored.as_ref().map(|map| Pause::from(map).scopes().to_vec()).unwrap_or_default();
        before.retain(|scope| scope.holds_at(now));
        match store(api, &change(&before)?, stored.map(|map| map.version)).await {
            Err(error) if error.code() == Some(409) || error.is_not_found() => give_way(conflicts).await,
            written => return Ok(Edited { before, version: written.context("cannot store the pause")? }),
        }
    }
    bail!("cannot store the pause: it keeps changing")
}

/// A pause without scopes is written before it is deleted, so that the leader sees who ended it.
async fn store(api: &Api, pause: &Pause, replaces: Option<Version>) -> Result<Version, ApiError> {
    let path = paths::config_map(SYSTEM_NAMESPACE, PAUSE);
    let metadata = json!({"name": PAUSE, "resourceVersion": replaces.map(|it| it.to_string())});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": pause.data()});
    let write = match replaces {
        None if pause.scopes().is_empty() => return Ok(0),
        None => Call::write(Method::POST, paths::namespaced(SYSTEM_NAMESPACE, "configmaps"), &map),
        Some(_) => Call::write(Method::PUT, &path, &map),
    };
    let version = api.object::<ConfigMap>(write).await?.version;
    if pause.scopes().is_empty() {
        let preconditions = json!({"resourceVersion": version.to_string()});
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
        // If this fails, what is left either holds nothing, or is somebody's new pause.
        let _ = api.call(Call::write(Method::DELETE, path, &options)).await;
    }
    Ok(version)
}

/// Such as `nodes with rack=a until 03:50:00Z by ann: new switch`, for each.
fn describe<'a>(scopes: impl IntoIterator<Item = &'a Scope>, now: Wall) -> String {
    let each = scopes.into_iter().map(|it| format!("{} {}{}", it.nodes(), phrases::end(it.until, now), it.note));
    each.collect::<Vec<_>>().join("; ")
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
    let note = flags.note.note(&api).await.cut();
    let now = gather::now(Some(&api)).await.wall;
    let until = flags.span.or(flags.bare_span).map(|span| (now + span).round_subsecs(0));
    let scope = Scope { selector, until, since: Some(now.trunc_subsecs(0)), note };
    let add = |scopes: &[Scope]| {
        let pause: Pause = scopes.iter().filter(|other| !scope.replaces(other)).chain([&scope]).cloned().collect();
        ensure!(pause.scopes().len() <= MOST_SCOPES, "{MOST_SCOPES} pauses stand already; resume one first");
        Ok(pause)
    };
    let Edited { before, version } = edit(&api, now, add).await?;

    let is_it =
        |other: &Scope| other.until == until && other.note == scope.note && other.selector.is_same_as(&scope.selector);
    let is_over = |report: &Report| until.is_some_and(|until| report.generated_at >= until);
    let confirms = |report: &Report| scopes_in(report).iter().any(is_it) || is_over(report);
    let report = match confirmation(&api, "the pause", version, confirms).await {
        // It would hold nothing now, and surprise whoever installs nodepulse later.
        Err(unconfirmed) if unconfirmed.nobody_leads => {
            let replaced = || before.iter().filter(|other| scope.replaces(other));
            let others = |scopes: &[Scope]| scopes.iter().filter(|it| !is_it(it)).cloned().collect::<Vec<_>>();
            edit(&api, now, |scopes| Ok(others(scopes).into_iter().chain(replaced().cloned()).collect())).await?;
            bail!("nothing is paused, as no nodepulse leads here ({}); the pause is taken back", unconfirmed.why)
        }
        confirmed => confirmed?,
    };
    let Some(pause) = report.pause.as_ref().filter(|_| !is_over(&report)) else {
        bail!("the pause ended before a report could confirm it")
    };

    let (nodes, reach) = match scope.selector.is_everything() {
        true => (String::new(), String::new()),
        false => (format!("{} ", scope.nodes()), selected_nodes(&api, &scope.selector).await),
    };
    let confirmed = format!("{nodes}{}, confirmed by {}.{reach}", phrases::end(until, now), report.host());
    let settings = Settings::from(&report.settings);
    if settings.is_beside_stock() {
        return done(&format!(
            "Paused fencing: {confirmed} It cannot hold kube-controller-manager, which goes on tainting and evicting."
        ));
    }
    ensure!(
        settings.eviction,
        "the pause is stored but not in force for evictions: kube-controller-manager does those, and ignores it"
    );
    if let Some(warning) = gather::stock_flags(&api).await.iter().find_map(|stock| stock.doubles(&settings)) {
        bail!("the pause is stored, and holds only nodepulse: {warning}");
    }
    done(&format!("Paused {confirmed} {}", pause_backlog(pause)))
}

pub async fn resume(flags: ResumeFlags, target: Target) -> Result<ExitCode> {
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
    let note = flags.note.note(&api).await.cut();
    let is_named = |scope: &Scope| flags.selector.as_ref().is_none_or(|selector| selector.is_same_as(&scope.selector));
    // A pause that was written by hand has no author.
    let ends = |scope: &Scope| is_named(scope) && (flags.all || scope.note.by.is_empty() || scope.note.by == note.by);
    let remove = |scopes: &[Scope]| {
        let why = if scopes.iter().any(is_named) {
            "that pause is not yours, so it takes --all"
        } else {
            "no pause has that selector"
        };
        ensure!(scopes.is_empty() || scopes.iter().any(ends), "{why}; these are paused: {}", describe(scopes, now));
        let mut left: Pause = scopes.iter().filter(|scope| !ends(scope)).cloned().collect();
        left.resumed = Some(Arc::new(Resumption { at: now, note: note.clone() }));
        Ok(left)
    };
    let Edited { before, version } = edit(&api, now, remove).await?;
    if before.is_empty() {
        return done(if version == 0 { "Not paused." } else { "Not paused: the last pause had run out." });
    }
    let is_ended = |report: &Report| !scopes_in(report).iter().any(ends);
    let report = confirmation(&api, "the end of the pause", version.max(reported_at), is_ended).await?;
    let ended = describe(before.iter().filter(|scope| ends(scope)), now);
    match scopes_in(&report).as_slice() {
        [] => done(&format!("Resumed, confirmed by {}.{backlog} Ended: {ended}.", report.host())),
        left => done(&format!(
            "Resumed, confirmed by {}. Ended: {ended}. Still paused: {}.",
            report.host(),
            describe(left, now)
        )),
    }
}
