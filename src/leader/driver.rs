//! Reads and writes the lock, and publishes the term.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::api::client::{Api, Call, optional, within};
use crate::api::error::ApiError;
use crate::api::paths;
use crate::base::text::printable;
use crate::base::time::{Mono, rfc3339_micros};
use crate::runtime::clock::Clock;
use crate::runtime::logging::LogLimiter;

use super::elector::{Elector, Lock, Timings};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Election {
    pub namespace: String,
    pub name: String,
    pub timings: Timings,
}

/// A write of the lock that went through, or failed for any cause but another replica's write.
#[derive(Clone, Debug)]
pub struct LockWrite {
    pub sent: Mono,
    pub error: Option<String>,
}

/// The host's name, and a suffix that tells two processes on it apart.
pub fn identity() -> String {
    format!("{}_{:08x}", gethostname::gethostname().to_string_lossy(), fastrand::u32(..))
}

pub(super) struct Driver {
    api: Api,
    election: Election,
    identity: String,
    clock: Clock,
    elector: Elector,
    /// The lock as we last wrote it. It saves a read before each renewal.
    ours: Option<Value>,
    holder: String,
    term: watch::Sender<Mono>,
    named: watch::Sender<Mono>,
    /// Another replica should lead, if there is one.
    unfit: watch::Sender<bool>,
    writes: mpsc::Sender<LockWrite>,
}

impl Driver {
    /// `writes` is told what became of each write of the lock.
    pub fn new(api: Api, election: Election, identity: String, clock: Clock, writes: mpsc::Sender<LockWrite>) -> Self {
        Self {
            elector: Elector::new(identity.clone(), election.timings),
            api,
            election,
            identity,
            clock,
            ours: None,
            holder: String::new(),
            term: watch::Sender::new(Mono::LONG_AGO),
            named: watch::Sender::new(Mono::LONG_AGO),
            unfit: watch::Sender::new(false),
            writes,
        }
    }

    /// The end of our term as leader.
    pub fn term(&self) -> watch::Receiver<Mono> {
        self.term.subscribe()
    }

    /// Until when the last read of the lock, if it showed our name, counts as recent.
    pub fn named_until(&self) -> watch::Receiver<Mono> {
        self.named.subscribe()
    }

    /// While this is true, another replica is let lead.
    pub fn hand_over(&self) -> watch::Sender<bool> {
        self.unfit.clone()
    }

    /// Competes for the lock until `resign`, then frees it.
    pub async fn run(mut self, resign: CancellationToken) {
        resign.run_until_cancelled(self.compete()).await;
        self.term.send_replace(Mono::LONG_AGO);
        match within(RELEASE_TIMEOUT, self.release()).await {
            Ok(true) => tracing::info!("freed the lock"),
            Err(error) if self.holder == self.identity => {
                tracing::warn!("cannot free the lock, which will expire instead: {error}")
            }
            _ => {}
        }
    }

    async fn compete(&mut self) {
        let mut limiter = LogLimiter::default();
        loop {
            let regular = self.clock.mono() + self.election.timings.retry_period;
            let next = self.attempt().await.unwrap_or_else(|error| {
                if limiter.allow(&error.to_string()) {
                    tracing::warn!(
                        "cannot get, create or update the lock {}/{}: {error}",
                        self.election.namespace,
                        self.election.name
                    );
                }
                Mono::NEVER
            });
            sleep_until(self.clock.instant(next.min(regular))).await;
        }
    }

    /// Returns a moment at which to try again sooner than usual.
    async fn attempt(&mut self) -> Result<Mono, ApiError> {
        let unfit = *self.unfit.borrow();
        if self.elector.hands_over(unfit, self.clock.mono()) {
            tracing::warn!("handing the lock over, as this replica's own node is Unknown");
            self.term.send_replace(Mono::LONG_AGO);
            // What was sent as the leader lands before the next one begins.
            sleep(self.election.timings.retry_period).await;
            self.release().await?;
        }
        // Once our term has run out, as after a freeze, the lock may be another leader's, so it is read again.
        let renewable = self.ours.take().filter(|_| self.clock.mono() < self.elector.term_ends());
        if renewable.is_some() {
            let renewed = self.claim(renewable).await?;
            if renewed {
                return Ok(Mono::NEVER);
            }
        }
        let sent = self.clock.mono();
        let current = self.read().await?;
        let lock = current.as_ref().map(lock_in);
        let names_us = lock.as_ref().is_some_and(|lock| lock.holder == self.identity);
        self.named.send_replace(if names_us { sent + self.election.timings.renew_deadline } else { Mono::LONG_AGO });
        let free_at = self.elector.observe(lock.as_ref(), self.clock.mono());
        let free_at = if unfit { free_at.max(self.elector.others_have_tried_at()) } else { free_at };
        self.publish(lock.map(|lock| lock.holder).unwrap_or_default());
        if free_at > self.clock.mono() {
            return Ok(free_at);
        }
        self.claim(current).await.map(|_| Mono::NEVER)
    }

    async fn read(&self) -> Result<Option<Value>, ApiError> {
        let lease = optional(self.api.json(Call::get(self.path()).within(self.timeout())).await)?;
        lease.map(checked).transpose()
    }

    /// Returns false if somebody else wrote first. A PUT creates an absent Lease, so RBAC can limit it by name.
    async fn claim(&mut self, current: Option<Value>) -> Result<bool, ApiError> {
        let now = self.clock.now();
        let existed = current.is_some();
        let stamp = rfc3339_micros(now.wall);
        let metadata = json!({"namespace": self.election.namespace, "name": self.election.name});
        let mut lease = current.unwrap_or_else(
            || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {}}),
        );
        let spec = &mut lease["spec"];
        if spec["holderIdentity"] != *self.identity {
            spec["leaseTransitions"] =
                (spec["leaseTransitions"].as_i64().unwrap_or(0) + i64::from(existed)).min(i32::MAX.into()).into();
            spec["acquireTime"] = stamp.clone().into();
            spec["holderIdentity"] = self.identity.clone().into();
        }
        spec["renewTime"] = stamp.into();
        spec["leaseDurationSeconds"] = (self.election.timings.lease_duration.as_millis().div_ceil(1000) as u64).into();

        let result =
            self.api.json(Call::write(Method::PUT, self.path(), &lease).within(self.timeout())).await.and_then(checked);
        let error = result.as_ref().err();
        if error.is_none_or(|error| error.code() != Some(409)) {
            // A full channel means that the loop has earlier news of the same kind.
            let _ = self.writes.try_send(LockWrite { sent: now.mono, error: error.map(ApiError::to_string) });
        }
        match result {
            Ok(written) => {
                self.ours = Some(written);
                self.elector.wrote(now.mono);
                self.publish(self.identity.clone());
                Ok(true)
            }
            Err(error) if error.code() == Some(409) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Returns whether the lock was ours to free. It is read again, as a write that was cut off may have landed.
    async fn release(&mut self) -> Result<bool, ApiError> {
        let Some(mut lease) = self.read().await?.filter(|lease| lock_in(lease).holder == self.identity) else {
            return Ok(false);
        };
        lease["spec"]["holderIdentity"] = "".into();
        lease["spec"]["leaseDurationSeconds"] = 1.into();
        self.api.json(Call::write(Method::PUT, self.path(), &lease)).await.map(|_| true)
    }

    fn publish(&mut self, holder: String) {
        self.term.send_replace(self.elector.term_ends());
        if holder != self.holder && holder != self.identity && !holder.is_empty() {
            tracing::info!("standing by: {} holds the lock", printable(&holder));
        }
        self.holder = holder;
    }

    fn path(&self) -> String {
        paths::lease(&self.election.namespace, &self.election.name)
    }

    /// One request that hangs must leave time for another within the term.
    fn timeout(&self) -> Duration {
        self.election.timings.renew_deadline / 2
    }
}

fn checked(lease: Value) -> Result<Value, ApiError> {
    if lease["spec"].is_object() { Ok(lease) } else { Err(ApiError::Unreadable("it is not a Lease".into())) }
}

fn lock_in(lease: &Value) -> Lock {
    Lock {
        holder: lease["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned(),
        duration: lease["spec"]["leaseDurationSeconds"].as_u64().map(Duration::from_secs),
        version: lease["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned(),
    }
}
