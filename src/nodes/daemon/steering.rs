//! Follows the two ConfigMaps that operators steer with: the policy and the pause.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::api::client::{Api, Call};
use crate::api::paths;
use crate::base::text::count;
use crate::base::time::rfc3339;
use crate::model::{Change, ConfigMap, Version};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::file::Fault;
use crate::nodes::config::policy::{self, Policy};
use crate::nodes::engine::Input;
use crate::nodes::report::{self, Report, ReportedPolicy};
use crate::runtime::logging::LogLimiter;

use super::published::Published;

/// The state of one ConfigMap, from a list-and-watch of its name.
pub struct Followed {
    pub map: Option<ConfigMap>,
    pub version: Version,
    pub listed: bool,
}

pub async fn next_state(changes: &mut mpsc::Receiver<Change<ConfigMap>>) -> Option<Followed> {
    let mut in_list = None;
    loop {
        match changes.recv().await? {
            Change::ListStarted => in_list = None,
            Change::Listed(map, _) => in_list = Some(map),
            // One that cannot be read is not absent.
            Change::ListFinished(_, unreadable) if unreadable.nameless || !unreadable.names.is_empty() => {}
            Change::ListFinished(version, _) => return Some(Followed { map: in_list, version, listed: true }),
            Change::Updated(map) => return Some(Followed { version: map.version, map: Some(map), listed: false }),
            Change::Deleted(map) => return Some(Followed { map: None, version: map.version, listed: false }),
        }
    }
}

pub async fn follow_pause(mut changes: mpsc::Receiver<Change<ConfigMap>>, inputs: mpsc::Sender<Input>) {
    let mut last = None;
    while let Some(Followed { map, version, listed }) = next_state(&mut changes).await {
        let pause = map.as_ref().map(Pause::from);
        match (std::mem::replace(&mut last, pause), pause) {
            (old, new) if old == new => {}
            (_, Some(pause)) => tracing::warn!("paused until {}", pause.until.map_or("resumed".to_owned(), rfc3339)),
            (_, None) => tracing::info!("resumed"),
        }
        if inputs.send(Input::Pause { pause, version, listed }).await.is_err() {
            return;
        }
    }
}

pub async fn follow_policy(
    mut changes: mpsc::Receiver<Change<ConfigMap>>,
    inputs: mpsc::Sender<Input>,
    api: Api,
    published: Arc<Published>,
) {
    let mut last: Option<ReportedPolicy> = None;
    while let Some(Followed { map, .. }) = next_state(&mut changes).await {
        let state = match map.as_ref().map(checked_text).transpose() {
            Ok(text) => ReportedPolicy { text, error: None },
            Err(fault) => {
                let text = match &last {
                    Some(last) => last.text.clone(),
                    None => copy_in_report(&api).await,
                };
                ReportedPolicy { text, error: Some(fault.to_string()) }
            }
        };
        published.summary.lock().policy_uid = map.map(|map| map.uid);
        if last.as_ref() == Some(&state) {
            continue;
        }
        let policy = state.text.as_deref().and_then(|text| policy::file::parse(text).ok()).unwrap_or_default();
        log_policy(&state, &policy);
        last = Some(state);
        published.summary.lock().policy.clone_from(&last);
        if inputs.send(Input::Policy(Arc::new(policy))).await.is_err() {
            return;
        }
    }
}

fn log_policy(state: &ReportedPolicy, policy: &Policy) {
    let pools = count(policy.pools.len(), "pool");
    match (&state.error, &state.text) {
        (Some(error), Some(_)) => tracing::warn!("policy rejected, and the last good one stays with {pools}: {error}"),
        (Some(error), None) => tracing::warn!("policy rejected, and the flags apply to every node: {error}"),
        (None, Some(_)) => tracing::info!("policy loaded: {pools}"),
        (None, None) => tracing::info!("no policy: the flags apply to every node"),
    }
}

fn checked_text(map: &ConfigMap) -> Result<String, Fault> {
    let bytes = map.data.get(policy::file::KEY).ok_or_else(|| {
        let keys: Vec<&String> = map.data.keys().take(5).collect();
        Fault::whole(format!("the ConfigMap has no key of this name; it has {keys:?}"))
    })?;
    let text = policy::file::decode(bytes, policy::file::LARGEST)?;
    policy::file::parse(&text).map(|_| text)
}

/// The policy stays unloaded until the server answers, which holds NoExecute taints and deletions.
async fn copy_in_report(api: &Api) -> Option<String> {
    let mut limiter = LogLimiter::default();
    loop {
        match api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::REPORT))).await {
            Ok(map) => return Report::parse(map?.data.get(report::KEY)?).ok()?.policy.text,
            Err(error) if limiter.allow(&error.to_string()) => {
                tracing::warn!("cannot get the last good policy from configmaps/{}: {error}", paths::REPORT);
            }
            Err(_) => {}
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
