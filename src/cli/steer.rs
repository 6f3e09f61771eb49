//! What `pause`, `resume` and `release` share: each stores a request, then waits for the leader's report to confirm it.

pub mod pause;
pub mod release;

use std::time::Duration;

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

/// No report has shown a request that is stored. It may be in force all the same, unless `nobody_leads`.
#[derive(Debug, thiserror::Error)]
#[error("{request} is stored, but not confirmed: {why}")]
struct Unconfirmed {
    request: &'static str,
    why: String,
    nobody_leads: bool,
}

/// Only a report that was stored after the request counts. Versions tell that, whatever the clocks say.
async fn confirmation(
    api: &Api,
    request: &'static str,
    stored: Version,
    confirms: impl Fn(&Report) -> bool,
) -> Result<Report, Unconfirmed> {
    let deadline = Instant::now() + CONFIRM_WITHIN;
    let mut last = Reported::Unreadable("the API server does not answer".to_owned());
    let next_look = async || {
        sleep(LOOK_EVERY).await;
        gather::stored_report(api).await
    };
    while let Ok(reported) = timeout_at(deadline, next_look()).await {
        last = match reported {
            Reported::Stored(report, version) if version > stored && confirms(&report) => return Ok(*report),
            other => other,
        };
        if matches!(last, Reported::Forbidden) {
            break;
        }
    }
    let now = gather::now(Some(api)).await.wall;
    let why =
        last.current(now).err().unwrap_or_else(|| format!("no leader did so within {}s", CONFIRM_WITHIN.as_secs()));
    // A leader may be unable to store either its report or the event that says so.
    let is_free = async |lock| gather::is_held(api, lock).await == Some(false);
    let nobody_leads = last.shows_no_leader(now) && is_free(paths::LOCK).await && is_free(paths::FENCING_LOCK).await;
    Err(Unconfirmed { request, why, nobody_leads })
}
