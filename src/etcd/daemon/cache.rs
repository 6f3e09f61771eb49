//! The last good snapshot, and how refreshes have gone since.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, brief};
use crate::etcd::plan::members::Snapshot;

/// A snapshot may be shown for two refresh intervals, and for this long at least.
const USABLE_AT_LEAST: Duration = Duration::from_secs(60);
const FAILURES_TO_DEGRADE: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct MemberCache {
    refresh_interval: Duration,
    snapshot: Option<Arc<Snapshot>>,
    failures_in_a_row: u32,
    last_error: Option<String>,
}

impl MemberCache {
    pub fn new(refresh_interval: Duration) -> Self {
        Self { refresh_interval, ..Self::default() }
    }

    /// Returns a line for the log if the list of members has changed.
    pub fn refreshed(&mut self, snapshot: Arc<Snapshot>) -> Option<String> {
        let old = self.snapshot.as_deref().map(Snapshot::roster);
        let new = snapshot.roster();
        *self = Self { snapshot: Some(snapshot), ..Self::new(self.refresh_interval) };
        match old {
            None => Some(format!("the members are [{new}]")),
            Some(old) => (old != new).then(|| format!("the members changed from [{old}] to [{new}]")),
        }
    }

    pub fn failed(&mut self, error: String) {
        self.failures_in_a_row = self.failures_in_a_row.saturating_add(1);
        self.last_error = Some(error);
    }

    /// The cause, once enough refreshes in a row have failed.
    pub fn degraded(&self) -> Option<&str> {
        self.last_error.as_deref().filter(|_| self.failures_in_a_row >= FAILURES_TO_DEGRADE)
    }

    /// However old it is: for finding the members again, and for telling its age.
    pub fn last(&self) -> Option<&Arc<Snapshot>> {
        self.snapshot.as_ref()
    }

    pub fn read(&self, now: Mono) -> Result<&Arc<Snapshot>, String> {
        let cause = self.last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let usable_for = self.refresh_interval.saturating_mul(2).max(USABLE_AT_LEAST);
        match &self.snapshot {
            Some(snapshot) if now.since(snapshot.taken) <= usable_for => Ok(snapshot),
            Some(_) => Err(format!("the members were last read over {} ago{cause}", brief(usable_for))),
            None => Err(format!("the members have not been read yet{cause}")),
        }
    }
}
