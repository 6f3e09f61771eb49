//! Writes the conditions and events, on a task of its own: a write that fails or hangs never blocks work.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::api::client::{Api, Call};
use crate::api::config_map::apply_config_map;
use crate::api::error::ApiError;
use crate::api::events::{Event, Severity, Subject};
use crate::base::time::Wall;
use crate::etcd::plan::settings::{NAME, STATUS};
use crate::model::{ConfigMap, Uid};
use crate::runtime::logging::LogLimiter;

use super::conditions::{self, Conditions};
use super::published::Published;

pub const BACKLOG: usize = 256;
const LOOK_EVERY: Duration = Duration::from_millis(200);
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct Note {
    /// The event's subject. Without a node, that is the status ConfigMap.
    pub node: Option<Subject>,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    pub at: Wall,
}

pub struct Reporter {
    api: Api,
    namespace: String,
    published: Arc<Published>,
    notes: mpsc::Receiver<Note>,
    written: Option<Conditions>,
    config_map: Uid,
    /// An event that could not be sent. It is kept through an outage of the server, so that the events of a
    /// recovery from NOSPACE arrive after it.
    unsent: Option<Call>,
}

impl Reporter {
    pub fn new(api: Api, namespace: String, published: Arc<Published>, notes: mpsc::Receiver<Note>) -> Self {
        Self { api, namespace, published, notes, written: None, config_map: "".into(), unsent: None }
    }

    pub async fn run(mut self) {
        let mut limiter = [LogLimiter::default(), LogLimiter::default()];
        loop {
            let conditions = self.write_conditions().await;
            let events = self.send_events().await;
            let results = [("patch the conditions' ConfigMap", conditions), ("create events", events)];
            let mut pause = LOOK_EVERY;
            for ((what, result), limiter) in results.into_iter().zip(&mut limiter) {
                let Err(error) = result else { continue };
                pause = error.retry_after().unwrap_or_default().max(RETRY_AFTER);
                if limiter.allow(&error.to_string()) {
                    tracing::warn!("cannot {what}: {error}");
                }
            }
            sleep(pause).await;
        }
    }

    async fn write_conditions(&mut self) -> Result<(), ApiError> {
        let current = self.published.conditions().borrow().clone();
        let term_ends = *self.published.term.borrow();
        if self.published.clock.mono() >= term_ends {
            // Another leader will write its own.
            self.written = None;
        } else if !current.conditions.is_empty() && self.written.as_ref() != Some(&current) {
            let json = serde_json::to_string_pretty(&current).unwrap_or_default();
            let call = apply_config_map(&self.namespace, STATUS, conditions::KEY, &json);
            // A write whose reply is lost may have landed.
            self.written = None;
            self.config_map =
                self.api.object::<ConfigMap>(call.send_by(self.published.clock.instant(term_ends))).await?.uid;
            self.written = Some(current);
        }
        Ok(())
    }

    async fn send_events(&mut self) -> Result<(), ApiError> {
        while let Some(call) = self.unsent.take().or_else(|| self.next_event()) {
            match self.api.call(call.clone()).await {
                // A conflict means that an earlier try landed.
                Err(error) if error.code() != Some(409) => {
                    self.unsent = (error.is_server_fault() || error.code() == Some(429)).then_some(call);
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn next_event(&mut self) -> Option<Call> {
        let Note { node, severity, reason, message, at } = self.notes.try_recv().ok()?;
        let own = || Subject::config_map(&self.namespace, STATUS, self.config_map.clone());
        Some(Event { subject: node.unwrap_or_else(own), severity, reason, message, source: NAME }.create(at))
    }
}
