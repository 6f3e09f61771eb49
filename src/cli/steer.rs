//! What `pause`, `resume` and `release` share: each stores a request, then waits for the leader's report to confirm it.

pub mod pause;
pub mod release;

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::client::Api;
use crate::api::{paths, whoami};
use crate::model::{Note, Version};
use crate::nodes::report::Report;
use crate::nodes::status::gather::{self, Reported};

use super::flags;

const CONFIRM_WITHIN: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Args, Debug)]
struct NoteFlags {
    /// Why, for the event and the history
    #[arg(long, value_name = "TEXT", value_parser = flags::reason)]
    reason: Option<String>,
}

impl NoteFlags {
    async fn note(&self, api: &Api) -> Note {
        Note { by: whoami::user_name(api).await, reason: self.reason.clone().unwrap_or_default() }
    }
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
