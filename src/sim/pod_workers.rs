//! The part of a simulated kubelet that looks after its pods.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use crate::api::client::{Call, Patch, optional};
use crate::api::error::ApiError;
use crate::api::{informer, paths};
use crate::base::time::Wall;
use crate::model::Uid;

use super::objects::delete_now;
use super::seen::{Chore, SeenPod};
use super::{Shared, pod_status};

/// The exit code of a container that SIGTERM has ended.
const TERMINATED: i32 = 143;

pub struct PodWorkers {
    shared: Arc<Shared>,
    host: Ipv4Addr,
    with_chores: Mutex<BTreeMap<Uid, SeenPod>>,
    /// A chore should not wait for the kubelet's next round.
    pub urgent: Notify,
}

impl PodWorkers {
    pub fn new(shared: Arc<Shared>, host: Ipv4Addr) -> Self {
        Self { shared, host, with_chores: Mutex::default(), urgent: Notify::new() }
    }

    pub fn see(&self, seen: SeenPod, exists: bool) {
        let mut pods = self.with_chores.lock();
        let Some(chore) = seen.chore(&self.shared.options).filter(|_| exists) else {
            pods.remove(&seen.pod.uid);
            return;
        };
        // A real kubelet takes a while to notice that somebody has marked its pod.
        if chore != Chore::SetReadiness || seen.has_gates() {
            self.urgent.notify_one();
        }
        pods.insert(seen.pod.uid.clone(), seen);
    }

    pub fn with_chores(&self) -> Vec<Uid> {
        self.with_chores.lock().keys().cloned().collect()
    }

    /// When the next pod's time is up, after `now`.
    pub fn next_exit(&self, now: Wall) -> Option<Wall> {
        let exit = |seen: &SeenPod| match seen.chore(&self.shared.options) {
            Some(Chore::Exit { at, .. }) if at > now => Some(at),
            _ => None,
        };
        self.with_chores.lock().values().filter_map(exit).min()
    }

    /// `now` is on the kubelet's clock.
    pub async fn do_chore(&self, uid: &Uid, now: Wall) -> Result<(), ApiError> {
        let Some(seen) = self.with_chores.lock().get(uid).cloned() else { return Ok(()) };
        let Shared { api, options, addresses, .. } = &*self.shared;
        match seen.chore(options) {
            None => {}
            Some(Chore::Start) => self.post(&seen, pod_status::running(&seen, self.host, addresses, now)).await?,
            Some(Chore::SetReadiness) => self.post(&seen, pod_status::readiness(&seen, now)).await?,
            Some(Chore::Exit { at, .. }) if now < at => return Ok(()),
            Some(Chore::Exit { code, .. }) => self.post(&seen, pod_status::exited(&seen, code, now)).await?,
            Some(Chore::FinishDeletion) => {
                // The Job controller replaces some pods only once they have a final phase.
                if seen.is_running && seen.is_run(options) && seen.may_exit() {
                    self.post(&seen, pod_status::exited(&seen, TERMINATED, now)).await?;
                }
                delete_now(api, &paths::pod(&seen.pod.namespace, &seen.pod.name), uid).await?;
            }
        }
        self.with_chores.lock().retain(|_, held| held.pod.uid != *uid || held.pod.version > seen.pod.version);
        Ok(())
    }

    /// After a reboot. Each pod then turns Ready again like a new one.
    pub async fn restart_all(&self, node: &str, now: Wall) -> Result<(), ApiError> {
        let path = paths::with_query(paths::PODS, "fieldSelector", &format!("spec.nodeName={node}"));
        for seen in informer::list::<SeenPod>(&self.shared.api, &path).await? {
            if seen.is_running && seen.is_run(&self.shared.options) && !seen.pod.terminating {
                self.post(&seen, pod_status::restarted(&seen, now)).await?;
            }
        }
        Ok(())
    }

    async fn post(&self, seen: &SeenPod, patch: Value) -> Result<(), ApiError> {
        let path = format!("{}/status", paths::pod(&seen.pod.namespace, &seen.pod.name));
        optional(self.shared.api.call(Call::patch(Patch::Strategic, path, &patch)).await).map(drop)
    }
}
