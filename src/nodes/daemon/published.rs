//! What the daemon's tasks publish for the listener and the report. Readers never touch the engine.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use chrono::SubsecRound;
use dashmap::DashMap;
use parking_lot::Mutex;

use crate::base::text::one_line;
use crate::base::time::{Mono, Wall};
use crate::model::Name;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{NodeView, Overview};
use crate::nodes::history::grace::GapHistogram;
use crate::nodes::report::{Report, ReportedCause, ReportedDisagreement, ReportedFailure};
use crate::runtime::clock::Clock;

use super::execute::Watches;
use super::fencing::FileStatus;
use super::historian::Historian;
use super::metrics::Metrics;
use super::steering::PolicyStatus;

/// The main loop turns at least every second, so this long without a publication means that it is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(15);

const DISAGREEMENTS_KEPT: usize = 500;
const MOST_FLAPPING: usize = 200;

/// The public fields are constants, or handles that guard their own state. Each private field has one writer.
pub struct Published {
    pub clock: Clock,
    pub identity: String,
    pub settings: Settings,
    pub watches: Arc<Watches>,
    pub policy: Arc<PolicyStatus>,
    pub fencing_file: Arc<FileStatus>,
    pub historian: Arc<Historian>,
    pub metrics: Metrics,
    /// Written by the main loop.
    nodes: DashMap<Name, NodeView>,
    /// Written by the main loop.
    summary: Mutex<Summary>,
    /// Written by the recorder, oldest first.
    disagreements: Mutex<VecDeque<ReportedDisagreement>>,
    /// Written by the recorder: how many there were of each action, side and cause.
    causes: Mutex<BTreeMap<[&'static str; 3], u64>>,
    /// Written by the recorder.
    gaps: Mutex<GapHistogram>,
}

#[derive(Clone, Debug, Default)]
struct Summary {
    overview: Overview,
    published_at: Option<Mono>,
    leading_since: Option<Wall>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeFilter {
    All,
    WithDetail,
}

impl Published {
    pub fn new(clock: Clock, identity: String, settings: Settings) -> Self {
        Self {
            clock,
            identity,
            settings,
            watches: Arc::default(),
            policy: Arc::default(),
            fencing_file: Arc::default(),
            historian: Arc::default(),
            metrics: Metrics::new(),
            nodes: DashMap::new(),
            summary: Mutex::default(),
            disagreements: Mutex::default(),
            causes: Mutex::default(),
            gaps: Mutex::default(),
        }
    }

    /// A node without a view is gone.
    pub fn update_nodes(&self, changed: impl Iterator<Item = (Name, Option<NodeView>)>) {
        for (name, view) in changed {
            if let Some(view) = view {
                self.nodes.insert(name, view);
            } else {
                self.nodes.remove(&name);
            }
        }
    }

    /// Each call also shows that the main loop is alive.
    pub fn set_overview(&self, overview: Overview, now: Mono) {
        let mut summary = self.summary.lock();
        if summary.overview.policy != overview.policy {
            let exists = |name: &str| overview.policy.pools.iter().any(|pool| pool.name == name);
            self.gaps.lock().retain_pools(exists);
            summary
                .overview
                .policy
                .pools
                .iter()
                .filter(|old| !exists(&old.name))
                .for_each(|old| self.metrics.forget_pool(&old.name));
        }
        summary.overview = overview;
        summary.published_at = Some(now);
    }

    pub fn set_leading_since(&self, since: Option<Wall>) {
        self.summary.lock().leading_since = since;
    }

    pub fn zone_of(&self, node: &str) -> Name {
        self.nodes.get(node).map(|view| view.zone.clone()).unwrap_or_default()
    }

    pub fn note_gap(&self, pool: &str, gap: Duration) {
        self.gaps.lock().add(pool, gap);
        self.metrics.note_gap(pool, gap);
    }

    pub fn causes(&self) -> Vec<ReportedCause> {
        let causes = self.causes.lock().clone().into_iter().map(|(key, count)| {
            let [action, only, cause] = key.map(String::from);
            ReportedCause { action, only, cause, count }
        });
        causes.collect()
    }

    pub fn note_disagreement(&self, kind: [&'static str; 3], disagreement: ReportedDisagreement) {
        *self.causes.lock().entry(kind).or_default() += 1;
        let mut disagreements = self.disagreements.lock();
        if disagreements.len() == DISAGREEMENTS_KEPT {
            disagreements.pop_front();
        }
        disagreements.push_back(disagreement);
    }

    pub fn liveness(&self) -> Result<(), &'static str> {
        let published_at = self.summary.lock().published_at.unwrap_or(Mono::START);
        if self.clock.mono() < published_at + STUCK_AFTER { Ok(()) } else { Err("the main loop is stuck") }
    }

    pub fn readiness(&self) -> Result<(), &'static str> {
        self.liveness()?;
        let overview = &self.summary.lock().overview;
        if !overview.probes_succeed {
            return Err("probes of the API server are not succeeding");
        }
        if !overview.caches_full {
            return Err("the caches are not full");
        }
        Ok(())
    }

    pub fn report(&self, filter: NodeFilter) -> Report {
        let summary = self.summary.lock().clone();
        let disagreements = self.disagreements.lock().clone();
        let now = self.clock.now();
        let failures = self.watches.all().into_iter().filter_map(|(_, watch)| watch.lasting_failure(now.mono));
        let failures = failures.map(|failure| ReportedFailure {
            since: now.wall_at(failure.since).unwrap_or_default().round_subsecs(0),
            cause: one_line(&failure.cause, 300),
        });
        let mut report = Report::build(&self.settings, &summary.overview, &self.views(filter), now);
        if let Some(fencing) = &mut report.fencing {
            fencing.file_error = self.fencing_file.error();
        }
        Report {
            failing_watches: failures.collect(),
            identity: self.identity.clone(),
            leading_since: summary.leading_since,
            policy: self.policy.reported().unwrap_or_default(),
            disagreements: disagreements.into(),
            disagreement_causes: self.causes(),
            flapping: self.historian.flapping(now.wall).iter().take(MOST_FLAPPING).map(ToString::to_string).collect(),
            heartbeat_gaps: self.gaps.lock().reported(),
            history_error: self.historian.error(),
            ..report
        }
    }

    /// The text of `/metrics`.
    pub fn scrape(&self) -> String {
        let overview = self.summary.lock().overview.clone();
        let views = self.views(NodeFilter::WithDetail);
        let details: Vec<_> = views.iter().filter_map(|(_, view)| view.detail.as_deref()).collect();
        let policy = self.policy.reported().unwrap_or_default();
        self.metrics.fencing_file_valid.set(self.fencing_file.error().is_none().into());
        self.metrics.flapping_nodes.set(self.historian.flapping(self.clock.now().wall).len() as i64);
        for (position, pool) in overview.policy.pools.iter().enumerate().filter(|_| overview.caches_full) {
            self.metrics
                .set_pool_size(&pool.name, self.nodes.iter().filter(|view| view.pool == Some(position)).count());
        }
        self.metrics.scrape(&self.settings, &overview, &details, &policy, &self.watches, self.clock.now())
    }

    /// Readers work on a copy, so that the main loop never waits long for a lock.
    fn views(&self, filter: NodeFilter) -> Vec<(Name, NodeView)> {
        let wanted = self.nodes.iter().filter(|entry| filter == NodeFilter::All || entry.detail.is_some());
        wanted.map(|entry| (entry.key().clone(), entry.value().clone())).collect()
    }
}
