//! Follows the two ConfigMaps that operators steer with: the policy and the pause.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api::client::{Api, Call};
use crate::api::error::ApiError;
use crate::api::paths;
use crate::base::text::{count, printable};
use crate::model::{Change, ConfigMap, Version};
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::config::policy::{self, Policy};
use crate::nodes::config::settings::Settings;
use crate::nodes::config::yaml::{self, FileError};
use crate::nodes::engine::Input;
use crate::nodes::report::{self, Report, ReportedPolicy};
use crate::runtime::logging::LogLimiter;

use super::published::Published;

/// It outlasts an informer's wait between two tries.
const STOCK_LISTED_WITHIN: Duration = Duration::from_secs(5);

/// The state of one ConfigMap, from a list-and-watch of its name.
pub struct ConfigMapState {
    pub map: Option<ConfigMap>,
    pub version: Version,
    /// The state comes from a list, not from a watch event.
    pub listed: bool,
}

pub async fn next_state(changes: &mut mpsc::Receiver<Change<ConfigMap>>) -> Option<ConfigMapState> {
    let mut in_list = None;
    loop {
        match changes.recv().await? {
            Change::ListStarted => in_list = None,
            Change::Listed(map, _) => in_list = Some(map),
            // A ConfigMap that cannot be decoded is not absent, so its last state stays.
            Change::ListFinished(_, unreadable) if unreadable.nameless || !unreadable.names.is_empty() => {}
            Change::ListFinished(version, _) => return Some(ConfigMapState { map: in_list, version, listed: true }),
            Change::Updated(map) => {
                return Some(ConfigMapState { version: map.version, map: Some(map), listed: false });
            }
            Change::Deleted(map) => return Some(ConfigMapState { map: None, version: map.version, listed: false }),
        }
    }
}

pub async fn follow_pause(mut changes: mpsc::Receiver<Change<ConfigMap>>, inputs: mpsc::Sender<Input>) {
    let mut last = Vec::new();
    while let Some(ConfigMapState { map, version, listed }) = next_state(&mut changes).await {
        let pause = map.as_ref().map(Pause::from);
        let scopes = pause.as_ref().map(|pause| pause.scopes().to_vec()).unwrap_or_default();
        if scopes != last {
            log_pause(&scopes);
            last = scopes;
        }
        let Ok(()) = inputs.send(Input::Pause { pause, version, listed }).await else { return };
    }
}

fn log_pause(scopes: &[Scope]) {
    for scope in scopes {
        tracing::warn!("paused {}, for {}{}", scope.end(), printable(&scope.nodes()), scope.note);
    }
    if scopes.is_empty() {
        tracing::info!("resumed");
    }
}

pub async fn follow_policy(
    mut changes: mpsc::Receiver<Change<ConfigMap>>,
    inputs: mpsc::Sender<Input>,
    api: Api,
    published: Arc<Published>,
    stock_is_listed: CancellationToken,
) {
    let status = &published.policy;
    while let Some(ConfigMapState { map, .. }) = next_state(&mut changes).await {
        // No pod is harmed before the policy is loaded, so that waits for stock's flags, which may forbid it too.
        if !status.is_loaded() {
            let _ = timeout(STOCK_LISTED_WITHIN, stock_is_listed.cancelled()).await;
        }
        let last = status.reported();
        let state = match map.as_ref().map(checked_text).transpose() {
            Ok(text) => ReportedPolicy { text, ..ReportedPolicy::default() },
            Err(error) => {
                let text = match &last {
                    Some(last) => last.text.clone(),
                    None => await_copy_in_report(&api).await,
                };
                // A later release may have stored the copy.
                let unreadable = text.as_deref().is_none_or(|text| policy::file::parse(text).is_err());
                ReportedPolicy { text, error: Some(error.in_file(policy::file::KEY)), unreadable }
            }
        };
        if last.as_ref() != Some(&state) {
            let policy = state.text.as_deref().and_then(|text| policy::file::parse(text).ok()).unwrap_or_default();
            log_policy(&state, &policy, &published.settings());
            let input = if state.unreadable { Input::UnreadablePolicy } else { Input::Policy(Arc::new(policy)) };
            let Ok(()) = inputs.send(input).await else { return };
        }
        status.set(state, map);
    }
}

fn log_policy(state: &ReportedPolicy, policy: &Policy, settings: &Settings) {
    match (&state.error, &state.text) {
        (Some(error), _) => tracing::warn!("policy rejected, and {}: {error}", state.consequence()),
        (None, Some(_)) => tracing::info!("policy loaded: {}", count(policy.pools.len(), "pool")),
        (None, None) => tracing::info!("no policy: the flags apply to every node"),
    }
    for pool in policy.pools.iter().filter(|pool| pool.mark_pods) {
        if let Some(warning) = pool.grace_period.and_then(|grace| settings.too_short_for_mass_silence(grace)) {
            tracing::warn!("pool {}: {warning}", pool.name);
        }
    }
}

pub fn checked_text(map: &ConfigMap) -> Result<String, FileError> {
    let bytes = map.data.get(policy::file::KEY).ok_or_else(|| {
        let keys: Vec<&String> = map.data.keys().take(5).collect();
        FileError::whole(format!("the ConfigMap has no key of this name; it has {keys:?}"))
    })?;
    let text = yaml::decode(bytes, yaml::LARGEST)?;
    policy::file::parse(&text).map(|_| text)
}

/// The last good policy, as the stored report has it.
pub async fn copy_in_report(api: &Api) -> Result<Option<String>, ApiError> {
    let map = api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::REPORT))).await?;
    Ok(map.and_then(|map| Report::parse(map.data.get(report::KEY)?).ok()?.policy.text))
}

/// The policy stays unloaded until the server answers, which holds NoExecute taints and deletions.
async fn await_copy_in_report(api: &Api) -> Option<String> {
    let mut limiter = LogLimiter::default();
    loop {
        match copy_in_report(api).await {
            Ok(copy) => return copy,
            Err(error) => {
                let should_log = limiter.allow(&error.to_string());
                if should_log {
                    tracing::warn!("cannot get the last good policy from configmaps/{}: {error}", paths::REPORT);
                }
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
