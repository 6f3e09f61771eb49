//! `nodepulse history`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;

use crate::api::client::{Api, Call};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::base::time::Wall;
use crate::model::ConfigMap;
use crate::nodes::history::tell::{Subject, tell};
use crate::nodes::history::{self, History, grace};
use crate::nodes::report::Report;
use crate::nodes::status::gather;

use super::inspect::listener_url;
use super::object::{self, Kind, Object};
use super::output::{Output, show};
use super::{BadUsage, flags};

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
    /// The leader's, or why there is none.
    report: Result<Report, String>,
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
    let caveat = match &report {
        Ok(report) => report.history_error.as_ref().map(|why| format!("the history is not being stored: {why}")),
        Err(why) => Some(format!("it may be behind: {why}")),
    };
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
    Ok(Record { history, now: report.generated_at, report: Ok(report) })
}

async fn stored(api: &Api) -> Result<Record> {
    let read = api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY)));
    let (map, reported) = tokio::join!(read, gather::stored_report(api));
    let now = gather::now(Some(api)).await.wall;
    let report = reported.current(now).cloned();
    let history = match map.context("cannot get the history")?.and_then(|mut map| map.data.remove(history::KEY)) {
        Some(json) => {
            History::parse(&json).map_err(|why| anyhow!("configmap/{} cannot be read: {why}", paths::HISTORY))?
        }
        None => match &report {
            // Nothing has happened since this leader began.
            Ok(report) => History::new(report.leading_since.unwrap_or(now)),
            Err(why) => bail!("no history is stored ({why}); one that is only in memory can be read with --from"),
        },
    };
    Ok(Record { history, report, now })
}
