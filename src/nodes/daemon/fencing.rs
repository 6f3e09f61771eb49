//! Follows the fencing file and the ledger. Neither is looked at without `--fencing`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::base::text::{count, some_of};
use crate::model::{Change, ConfigMap};
use crate::nodes::agent::{Agents, setup};
use crate::nodes::config::ledger::StoredLedger;
use crate::nodes::engine::{FencingSetup, Input};

use super::sources::FileStatus;
use super::steering::{ConfigMapState, next_state};

/// A mounted ConfigMap or Secret changes by a swap of links, which only polling sees everywhere.
const READ_EVERY: Duration = Duration::from_secs(2);

pub struct FencingOptions {
    pub path: PathBuf,
    /// The names under which this machine may be a node.
    pub own_hosts: Vec<String>,
}

/// Nothing that is wrong with the file keeps the rest of the controller from running.
pub async fn follow_file(
    FencingOptions { path, own_hosts }: FencingOptions,
    agents: Agents,
    identity: String,
    status: Arc<FileStatus>,
    inputs: mpsc::Sender<Input>,
) {
    let mut setup = FencingSetup { file: None, identity, own_hosts };
    let mut is_told = false;
    loop {
        match setup::load(&path, &agents).await.map(|loaded| loaded.fencing) {
            Ok(file) => {
                let faults = setup::faults(&file, &path);
                status.set(
                    (!faults.is_empty()).then(|| format!("the fencing file has an error: {}", some_of(&faults, 3))),
                );
                if setup.file.as_deref() != Some(&file) {
                    tracing::info!("fencing file loaded: {}", count(file.groups.len(), "group"));
                    (setup.file, is_told) = (Some(Arc::new(file)), false);
                }
            }
            Err(error) => {
                let outcome = if setup.file.is_some() { "the last good one stays" } else { "no device is used" };
                status.set(Some(format!(
                    "the fencing file is rejected, and {outcome}: {}",
                    setup::in_file(&error, &path)
                )));
            }
        }
        if !std::mem::replace(&mut is_told, true) && inputs.send(Input::Fencing(setup.clone())).await.is_err() {
            return;
        }
        sleep(READ_EVERY).await;
    }
}

pub async fn follow_ledger(mut changes: mpsc::Receiver<Change<ConfigMap>>, inputs: mpsc::Sender<Input>) {
    while let Some(ConfigMapState { map, version, listed }) = next_state(&mut changes).await {
        let stored = Box::new(map.as_ref().map_or_else(|| StoredLedger::absent(version), StoredLedger::from));
        let Ok(()) = inputs.send(Input::Ledger { stored, listed }).await else { return };
    }
}
