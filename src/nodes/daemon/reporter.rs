//! Writes the leader's report, on a task of its own so that it never delays a verdict.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use crate::api::client::Api;
use crate::api::config_map::apply_config_map;
use crate::api::error::ApiError;
use crate::api::events::{Event, NODE_CONTROLLER, Severity, Subject};
use crate::api::paths;
use crate::base::time::Mono;
use crate::nodes::report::{self, Report};
use crate::runtime::logging::LogLimiter;

use super::published::{Audience, Published};
use super::steering;

/// Readers take a report of over 30 s for a dead leader's.
const AT_LEAST_EVERY: Duration = Duration::from_secs(9);
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn keep_reporting(api: Api, published: Arc<Published>, term: watch::Receiver<Mono>) {
    let mut written = Report::default();
    let mut written_at = Mono::LONG_AGO;
    let mut limiter = LogLimiter::default();
    loop {
        let at_most_every = published.settings().monitor_period.min(AT_LEAST_EVERY);
        sleep(LOOK_EVERY.min(at_most_every)).await;
        let now = published.clock.mono();
        let term_ends = *term.borrow();
        if now >= term_ends || now < written_at + at_most_every {
            continue;
        }
        let is_policy_loaded = published.policy.is_loaded();
        let mut report = published.report(Audience::ApiServer);
        // A leader that cannot load the policy must say so, and must not wipe the last good copy of it.
        if !is_policy_loaded {
            if now < Mono::START + AT_LEAST_EVERY {
                continue;
            }
            let Ok(copy) = steering::copy_in_report(&api).await else {
                written_at = now;
                continue;
            };
            report.policy.text = copy;
        }
        let json = report.cut_to_size();
        // A report that differs only in its time and its count of heartbeats is unchanged.
        written.heartbeat_gaps.clone_from(&report.heartbeat_gaps);
        written.generated_at = report.generated_at;
        if report.leading_since.is_none() || (report == written && now < written_at + AT_LEAST_EVERY) {
            continue;
        }
        written_at = now;
        let call = apply_config_map(paths::SYSTEM_NAMESPACE, paths::REPORT, report::KEY, &json);
        let send_by = published.clock.instant(term_ends);
        let result = api.call(call.send_by(send_by)).await;
        let failed_before = published.report_fails.swap(result.is_err(), Relaxed);
        let Err(error) = result else {
            written = report;
            continue;
        };
        if limiter.allow(&error.to_string()) {
            tracing::warn!("cannot create or patch the report, configmaps/{}: {error}", paths::REPORT);
        }
        if failed_before {
            // The commands would otherwise take it that no nodepulse runs. If this fails too, the log has the cause.
            let _ = api
                .call(not_stored(&error).apply(paths::REPORT_NOT_STORED, report.generated_at).send_by(send_by))
                .await;
        }
        sleep(error.retry_after().unwrap_or_default()).await;
    }
}

fn not_stored(error: &ApiError) -> Event {
    Event {
        subject: Subject::config_map(paths::SYSTEM_NAMESPACE, paths::REPORT, "".into()),
        severity: Severity::Warning,
        reason: "ReportNotStored",
        message: error.to_string(),
        source: NODE_CONTROLLER,
    }
}
