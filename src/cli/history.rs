//! `nodepulse history`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, ValueEnum};
use serde::Serialize;

use crate::api::client::{Api, Call};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::base::time::{Wall, rfc3339};
use crate::model::ConfigMap;
use crate::nodes::history::tell::{Subject, tell};
use crate::nodes::history::{self, History, grace};
use crate::nodes::report::Report;
use crate::nodes::status::gather::{self, Reported};

use super::inspect::listener_url;
use super::object::{self, Kind, Object};
use super::{BadUsage, flags, print};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Output {
    Json,
    Yaml,
}

#[derive(Args, Debug)]
pub struct Flags {
    /// node/NAME or pod/NAME [default: the whole cluster]
    #[arg(num_args = 0..=2, value_name = "OBJECT")]
    object: Vec<String>,
    /// The pod's namespace [default: any]
    #[arg(short, long, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// How far back to go
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration::parse_positive)]
    since: Duration,
    /// Say instead which nodes this grace period would have turned Unknown, in all the time that is recorded
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive, conflicts_with = "since")]
    grace: Option<Duration>,
    /// The output's form
    #[arg(short, long, value_enum, value_name = "FORM")]
    output: Option<Output>,
    /// Read a controller's listener, such as a dry run's, in place of the stored history
    #[arg(long, value_name = "URL", value_parser = listener_url)]
    from: Option<http::Uri>,
}

struct Record {
    history: History,
    report: Option<Report>,
    now: Wall,
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let parse = |words| object::parse(words, &[Kind::Node, Kind::Pod], "node/NAME or pod/NAME");
    let subject = match (!flags.object.is_empty()).then(|| parse(&flags.object)).transpose()? {
        None => Subject::Cluster,
        Some(Object { kind: Kind::Node, name, .. }) => Subject::Node(name),
        Some(_) if flags.grace.is_some() => bail!(BadUsage("--grace is about nodes, and not about a pod".into())),
        Some(Object { namespace, name, .. }) => Subject::Pod { namespace: namespace.or(flags.namespace), name },
    };
    let Record { mut history, report, now } = match &flags.from {
        Some(url) => from_listener(url).await?,
        None => stored(&Api::connect(&target).await?).await?,
    };
    let caveat = caveat(report.as_ref().filter(|_| flags.from.is_none()), flags.from.is_some(), now);
    if let Some(grace) = flags.grace {
        history.nodes.retain(|name, _| !matches!(&subject, Subject::Node(wanted) if **wanted != **name));
        let mut answer = grace::answer(&history, report.as_ref().map_or(&[], |it| &it.heartbeat_gaps), grace, now);
        answer.notes.extend(caveat);
        return show(&answer, &answer.text(), flags.output);
    }
    let mut told = tell(&history, &subject, now - flags.since, now);
    told.notes.extend(caveat);
    show(&told, &told.text(&subject), flags.output)
}

async fn from_listener(url: &http::Uri) -> Result<Record> {
    let (history, report) = tokio::try_join!(
        gather::from_listener(url, "/history", History::parse),
        gather::from_listener(url, "/status", Report::parse)
    )?;
    Ok(Record { history, now: report.generated_at, report: Some(report) })
}

async fn stored(api: &Api) -> Result<Record> {
    let read = api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY)));
    let (map, reported) = tokio::join!(read, gather::stored_report(api));
    let report = if let Reported::Stored(report, _) = reported { Some(*report) } else { None };
    let history = match map.context("cannot get the history")?.and_then(|mut map| map.data.remove(history::KEY)) {
        Some(json) => {
            History::parse(&json).map_err(|why| anyhow!("configmap/{} cannot be read: {why}", paths::HISTORY))?
        }
        // Nothing has happened since this leader began.
        None => History::new(report.as_ref().and_then(|report| report.leading_since).context(
            "there is no history, as no nodepulse has been in charge here; a dry run's can be read with --from",
        )?),
    };
    Ok(Record { history, report, now: gather::now(Some(api)).await.wall })
}

/// Why the stored history may be behind.
fn caveat(report: Option<&Report>, is_live: bool, now: Wall) -> Option<String> {
    match report {
        _ if is_live => None,
        None => Some("no nodepulse reports, so nothing is being recorded".to_owned()),
        Some(report) if report.is_stale(now) => {
            Some(format!("nothing is recorded since {}", rfc3339(report.generated_at)))
        }
        Some(report) => report.history_error.as_ref().map(|why| format!("the leader cannot store the history: {why}")),
    }
}

fn show(data: &impl Serialize, text: &str, output: Option<Output>) -> Result<ExitCode> {
    print(&match output {
        None => text.to_owned(),
        Some(Output::Json) => serde_json::to_string_pretty(data)? + "\n",
        Some(Output::Yaml) => serde_saphyr::to_string(data)?,
    })?;
    Ok(ExitCode::SUCCESS)
}
