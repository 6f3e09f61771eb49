//! Follows the fencing file and the ledger. Neither is looked at without `--fencing`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::base::text::count;
use crate::model::{Change, ConfigMap};
use crate::nodes::agent::{Agents, setup};
use crate::nodes::config::fencing::Fencing;
use crate::nodes::config::ledger::StoredLedger;
use crate::nodes::engine::{FencingSetup, Input};

use super::steering::{ConfigMapState, next_state};

/// A mounted ConfigMap or Secret changes by a swap of links, which only polling sees everywhere.
const READ_EVERY: Duration = Duration::from_secs(2);

pub struct FencingOptions {
    pub path: PathBuf,
    /// The file as it was at the start.
    pub file: Fencing,
    /// The names under which this machine may be a node.
    pub own_hosts: Vec<String>,
}

/// Why the newest edit of the file is rejected. Only `follow_file` can change it.
#[derive(Debug, Default)]
pub struct FileStatus(Mutex<Option<String>>);

impl FileStatus {
    pub fn error(&self) -> Option<String> {
        self.0.lock().clone()
    }

    fn set(&self, error: Option<String>) {
        let before = std::mem::replace(&mut *self.0.lock(), error.clone());
        match error {
            _ if error == before => {}
            Some(error) => tracing::warn!("fencing file rejected, and the last good one stays: {error}"),
            None => tracing::info!("the fencing file is good again"),
        }
    }
}

pub async fn follow_file(
    FencingOptions { path, file, own_hosts }: FencingOptions,
    agents: Agents,
    identity: String,
    status: Arc<FileStatus>,
    inputs: mpsc::Sender<Input>,
) {
    let mut file = Arc::new(file);
    loop {
        tracing::info!("fencing file loaded: {}", count(file.groups.len(), "group"));
        let setup = FencingSetup { file: file.clone(), identity: identity.clone(), own_hosts: own_hosts.clone() };
        let Ok(()) = inputs.send(Input::Fencing(setup)).await else { return };
        file = loop {
            sleep(READ_EVERY).await;
            let (path, agents) = (path.clone(), agents.clone());
            let Ok(loaded) = spawn_blocking(move || setup::load(&path, &agents)).await else { return };
            status.set(loaded.as_ref().err().cloned());
            if let Some(new) = loaded.ok().filter(|new| *new != *file) {
                break Arc::new(new);
            }
        };
    }
}

pub async fn follow_ledger(mut changes: mpsc::Receiver<Change<ConfigMap>>, inputs: mpsc::Sender<Input>) {
    while let Some(ConfigMapState { map, version, listed }) = next_state(&mut changes).await {
        let stored = Box::new(map.as_ref().map_or_else(|| StoredLedger::absent(version), StoredLedger::from));
        let Ok(()) = inputs.send(Input::Ledger { stored, listed }).await else { return };
    }
}
