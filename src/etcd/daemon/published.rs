//! What `etcd run` publishes, and the listener's routes and metrics over it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Serialize;
use tokio::sync::watch;

use crate::base::time::Mono;
use crate::etcd::output::ClusterView;
use crate::etcd::plan::action::Action;
use crate::etcd::plan::members::Snapshot;
use crate::etcd::plan::settings::{Settings, Thresholds};
use crate::runtime::clock::Clock;
use crate::runtime::listener::Page;
use crate::runtime::metrics::{Labels, Scrape, labels};

use super::cache::MemberCache;
use super::conditions::{Condition, Conditions, Troubles, Truth};

const ACTIONS: [&str; 7] = ["add-hook", "release-hook", "remove", "promote", "move-leader", "defragment", "disarm"];

pub struct Published {
    pub clock: Clock,
    pub term: watch::Receiver<Mono>,
    cache: Mutex<MemberCache>,
    conditions: watch::Sender<Conditions>,
    /// The loop is stuck if it has not moved this on by then.
    alive_until: Mutex<Mono>,
    thresholds: Thresholds,
    actions: Family<Labels, Counter>,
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
        let result = if worked { "success" } else { "failure" };
        self.actions.get_or_create(&labels([("action", action), ("result", result)])).clone()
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

    fn scrape(&self, cache: &MemberCache, now: Mono) -> String {
        let mut scrape = Scrape::with_prefix("nodepulse_etcd");
        scrape.add("actions", "Actions that were tried", &self.actions);
        scrape.add("defrag_duration_seconds", "How long a member's defragmentation took", &self.defrag_duration);
        scrape.gauge("lock_held", "1 while this replica holds the lock", now < *self.term.borrow());
        let is_true = |it: &Condition| (labels([("type", &it.kind)]), it.status == Truth::True);
        scrape.gauges(
            "condition",
            "1 while the condition is True",
            self.conditions.borrow().conditions.iter().map(is_true),
        );
        let age = Gauge::<f64, AtomicU64>::default();
        age.set(now.since(cache.last().map_or(Mono::START, |snapshot| snapshot.taken)).as_secs_f64());
        scrape.add("snapshot_age_seconds", "Time since the members were read", &age);
        if let Ok(snapshot) = cache.read(now) {
            self.add_members(&mut scrape, snapshot);
        }
        scrape.text()
    }

    fn add_members(&self, scrape: &mut Scrape, snapshot: &Snapshot) {
        let members = || snapshot.all().map(|it| (labels([("member", &it.name), ("id", &it.id.to_string())]), it));
        let statuses = || members().filter_map(|(labels, member)| Some((labels, member.status.as_ref()?)));
        let healthy = members().map(|(labels, member)| (labels, member.is_healthy()));
        scrape.gauges("member_healthy", "1 while the member is healthy", healthy);
        let sizes = statuses().map(|(labels, status)| (labels, status.size));
        scrape.gauges("db_size_bytes", "The size of the member's database", sizes);
        let in_use = statuses().map(|(labels, status)| (labels, status.in_use));
        scrape.gauges("db_in_use_bytes", "The part of it that is in use", in_use);
        if let Some(quota) = snapshot.voters().filter_map(|it| self.thresholds.quota_of(it.status.as_ref()?)).min() {
            scrape.gauge("quota_bytes", "The smallest quota of any voter", quota);
        }
    }
}
