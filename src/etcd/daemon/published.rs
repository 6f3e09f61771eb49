//! What `etcd run` publishes, and the listener's routes and metrics over it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use serde::Serialize;
use tokio::sync::watch;

use crate::base::time::Mono;
use crate::etcd::output::ClusterView;
use crate::etcd::plan::action::Action;
use crate::etcd::plan::members::Snapshot;
use crate::etcd::plan::settings::{ASSUMED_QUOTA, Settings, Thresholds};
use crate::runtime::clock::Clock;
use crate::runtime::listener::Page;
use crate::runtime::metrics::{add, encode};

use super::cache::MemberCache;
use super::conditions::{Condition, Conditions, Troubles, Truth};

const ACTIONS: [&str; 7] = ["add-hook", "release-hook", "remove", "promote", "move-leader", "defragment", "disarm"];

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ActionLabels {
    action: &'static str,
    result: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ConditionLabels {
    r#type: String,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct MemberLabels {
    member: String,
    id: String,
}

pub struct Published {
    pub clock: Clock,
    pub term: watch::Receiver<Mono>,
    cache: Mutex<MemberCache>,
    conditions: watch::Sender<Conditions>,
    /// The loop is stuck if it has not moved this on by then.
    alive_until: Mutex<Mono>,
    thresholds: Thresholds,
    actions: Family<ActionLabels, Counter>,
    defrag_duration: Histogram,
}

#[derive(Serialize)]
struct StatusPage {
    #[serde(flatten)]
    cluster: ClusterView,
    conditions: Vec<Condition>,
}

impl Published {
    pub fn new(clock: Clock, settings: Settings, term: watch::Receiver<Mono>) -> Self {
        let published = Self {
            clock,
            cache: Mutex::new(MemberCache::new(settings.refresh_interval)),
            conditions: watch::Sender::default(),
            term,
            alive_until: Mutex::new(Mono::NEVER),
            thresholds: settings.thresholds,
            actions: Family::default(),
            defrag_duration: Histogram::new(exponential_buckets(0.125, 2.0, 13)),
        };
        // A series that starts at 1 shows no increase, so each starts at 0.
        for action in ACTIONS {
            published.tries(action, true).inc_by(0);
            published.tries(action, false).inc_by(0);
        }
        published
    }

    pub fn expect_a_step_by(&self, moment: Mono) {
        *self.alive_until.lock() = moment;
    }

    pub fn last_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.cache.lock().last().cloned()
    }

    /// Returns what changed, for the log.
    pub fn refreshed(&self, snapshot: Arc<Snapshot>) -> Option<String> {
        self.cache.lock().refreshed(snapshot)
    }

    pub fn refresh_failed(&self, error: String) {
        self.cache.lock().failed(error);
    }

    pub fn update_conditions(&self, troubles: Troubles) {
        let cache = self.cache.lock().clone();
        self.conditions.send_modify(|conditions| conditions.update(&cache, troubles, self.clock.now()));
    }

    pub fn conditions(&self) -> watch::Receiver<Conditions> {
        self.conditions.subscribe()
    }

    fn tries(&self, action: &'static str, worked: bool) -> Counter {
        let labels = ActionLabels { action, result: if worked { "success" } else { "failure" } };
        self.actions.get_or_create(&labels).clone()
    }

    pub fn count(&self, action: &Action, worked: bool, took: Duration) {
        self.tries(action.name(), worked).inc();
        if matches!(action, Action::Defragment(_)) {
            self.defrag_duration.observe(took.as_secs_f64());
        }
    }

    pub fn route(&self, path: &str) -> Option<Page> {
        let now = self.clock.mono();
        let cache = self.cache.lock().clone();
        let alive = if now < *self.alive_until.lock() { Ok(()) } else { Err("the main loop is stuck") };
        Some(match path {
            "/healthz" => Page::probe(alive),
            "/readyz" if cache.last().is_none() => Page::probe(Err("the members have not been read yet")),
            "/readyz" => Page::probe(cache.degraded().map_or(alive, Err)),
            "/metrics" => Page::metrics(self.scrape(&cache, now)),
            "/status" => match cache.read(now) {
                Ok(snapshot) => {
                    let conditions = self.conditions.borrow().conditions.clone();
                    Page::json(&StatusPage { cluster: ClusterView::new(snapshot, &self.thresholds), conditions })
                }
                Err(why) => Page::probe(Err(&why)),
            },
            _ => return None,
        })
    }

    /// Gauges are made anew for each scrape, so a removed member's series end with it.
    fn scrape(&self, cache: &MemberCache, now: Mono) -> String {
        let mut registry = Registry::with_prefix("nodepulse_etcd");
        let r = &mut registry;
        add(r, "actions", "Actions that were tried", self.actions.clone());
        add(r, "defrag_duration_seconds", "How long a member's defragmentation took", self.defrag_duration.clone());
        add(r, "lock_held", "1 while this replica holds the lock", Gauge::<i64>::default())
            .set((now < *self.term.borrow()).into());
        let conditions =
            add(r, "condition", "1 while the condition is True", Family::<ConditionLabels, Gauge>::default());
        for condition in &self.conditions.borrow().conditions {
            let labels = ConditionLabels { r#type: condition.kind.clone() };
            conditions.get_or_create(&labels).set((condition.status == Truth::True).into());
        }
        let taken = cache.last().map_or(Mono::START, |snapshot| snapshot.taken);
        add(r, "snapshot_age_seconds", "Time since the members were read", Gauge::<f64, AtomicU64>::default())
            .set(now.since(taken).as_secs_f64());
        if let Ok(snapshot) = cache.read(now) {
            self.add_members(r, snapshot);
        }
        encode(&registry)
    }

    fn add_members(&self, r: &mut Registry, snapshot: &Arc<Snapshot>) {
        let healthy =
            add(r, "member_healthy", "1 while the member is healthy", Family::<MemberLabels, Gauge>::default());
        let size =
            add(r, "db_size_bytes", "The size of the member's database", Family::<MemberLabels, Gauge>::default());
        let in_use =
            add(r, "db_in_use_bytes", "The part of it that is in use", Family::<MemberLabels, Gauge>::default());
        for member in snapshot.all() {
            let labels = MemberLabels { member: member.name.clone(), id: member.id.to_string() };
            healthy.get_or_create(&labels).set(member.is_healthy().into());
            if let Some(status) = &member.status {
                size.get_or_create(&labels).set(status.size);
                in_use.get_or_create(&labels).set(status.in_use);
            }
        }
        let quotas = snapshot.voters().filter_map(|voter| Some(self.thresholds.quota_of(voter.status.as_ref()?)));
        add(r, "quota_bytes", "The smallest quota of any voter", Gauge::<i64>::default())
            .set(quotas.min().or(self.thresholds.quota).unwrap_or(ASSUMED_QUOTA));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(
        labels: impl EncodeLabelSet + Clone + Eq + std::hash::Hash + std::fmt::Debug + Send + Sync + 'static,
    ) -> String {
        let mut registry = Registry::default();
        add(&mut registry, "metric", "", Family::<_, Gauge>::default()).get_or_create(&labels).set(1);
        encode(&registry)
    }

    #[test]
    fn labels_keep_their_names_and_their_order() {
        let action = encoded(ActionLabels { action: "remove", result: "success" });
        assert!(action.contains(r#"{action="remove",result="success"}"#), "{action}");
        let condition = encoded(ConditionLabels { r#type: "Available".into() });
        assert!(condition.contains(r#"{type="Available"}"#), "{condition}");
        let member = encoded(MemberLabels { member: "cp-1".into(), id: "a1".into() });
        assert!(member.contains(r#"{member="cp-1",id="a1"}"#), "{member}");
    }
}
