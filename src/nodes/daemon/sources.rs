//! How the controller's sources stand: its watches, the policy and the fencing file.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::api::informer::WatchProgress;
use crate::model::{ConfigMap, Uid, Version};
use crate::nodes::report::ReportedPolicy;

#[derive(Debug, Default)]
pub struct Watches {
    pub nodes: Arc<WatchProgress>,
    pub leases: Arc<WatchProgress>,
    pub pods: Arc<WatchProgress>,
    pub policy: Arc<WatchProgress>,
    pub pause: Arc<WatchProgress>,
    pub ledger: Arc<WatchProgress>,
    pub report: Arc<WatchProgress>,
}

impl Watches {
    /// Each with its name in the metrics.
    pub fn all(&self) -> [(&'static str, &WatchProgress); 7] {
        [
            ("nodes", &self.nodes),
            ("leases", &self.leases),
            ("pods", &self.pods),
            ("policy", &self.policy),
            ("pause", &self.pause),
            ("ledger", &self.ledger),
            ("report", &self.report),
        ]
    }
}

/// What became of the stored policy, for the report, the metrics and an event. Only `follow_policy` changes it.
#[derive(Debug, Default)]
pub struct PolicyStatus(Mutex<Option<LoadedPolicy>>);

#[derive(Debug)]
struct LoadedPolicy {
    reported: ReportedPolicy,
    /// The UID of the ConfigMap, if there is one.
    uid: Option<Uid>,
    version: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub error: String,
    pub consequence: &'static str,
    /// The UID of the ConfigMap that holds the rejected policy.
    pub uid: Uid,
}

impl PolicyStatus {
    pub fn is_loaded(&self) -> bool {
        self.0.lock().is_some()
    }

    /// `None` until the policy is first loaded.
    pub fn reported(&self) -> Option<ReportedPolicy> {
        self.0.lock().as_ref().map(|loaded| loaded.reported.clone())
    }

    pub fn rejection(&self) -> Option<Rejection> {
        let loaded = self.0.lock();
        let LoadedPolicy { reported, uid, .. } = loaded.as_ref()?;
        Some(Rejection { error: reported.error.clone()?, consequence: reported.consequence(), uid: uid.clone()? })
    }

    /// The version of the ConfigMap that the engine was last told of, if there is one.
    pub fn version(&self) -> Option<Version> {
        self.0.lock().as_ref()?.version
    }

    pub fn set(&self, reported: ReportedPolicy, map: Option<ConfigMap>) {
        let (uid, version) = map.map(|map| (map.uid, map.version)).unzip();
        *self.0.lock() = Some(LoadedPolicy { reported, uid, version });
    }
}

/// What is wrong with the file, and what follows from that. Only `follow_file` changes it.
#[derive(Debug, Default)]
pub struct FileStatus(Mutex<Option<String>>);

impl FileStatus {
    pub fn error(&self) -> Option<String> {
        self.0.lock().clone()
    }

    pub fn set(&self, error: Option<String>) {
        let before = std::mem::replace(&mut *self.0.lock(), error.clone());
        match error {
            _ if error == before => {}
            Some(error) => tracing::warn!("{error}"),
            None => tracing::info!("the fencing file is good again"),
        }
    }
}
