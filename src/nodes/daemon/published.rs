//! What the daemon's tasks publish for the listener and the report. Readers never touch the engine.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use chrono::SubsecRound;
use dashmap::DashMap;
use parking_lot::Mutex;

use crate::api::paths;
use crate::base::text::one_line;
use crate::base::time::{Mono, Wall};
use crate::model::{Name, Note};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{NodeView, Overview};
use crate::nodes::history::grace::GapHistogram;
use crate::nodes::report::{
    EVICTION_CONTROLLER, KnownNodes, LIFECYCLE_CONTROLLER, Report, ReportedCause, ReportedDisagreement,
    ReportedFailure, ReportedWitness,
};
use crate::nodes::status::gather::StockFlags;
use crate::runtime::clock::Clock;
use crate::runtime::metrics::labels;

use super::historian::Historian;
use super::metrics::{self, Metrics};
use super::sources::{FileStatus, PolicyStatus, Watches};

/// The main loop turns at least every second, so this long without a publication means that it is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(15);

/// No running controller takes this long over a verdict.
const UNATTENDED_AFTER: Duration = Duration::from_secs(60);

const DISAGREEMENTS_KEPT: usize = 500;
const MOST_FLAPPING: usize = 200;

/// The public fields are constants, or handles that guard their own state. Each private field has one writer.
pub struct Published {
    pub clock: Clock,
    pub identity: String,
    pub dry_run: bool,
    pub watches: Arc<Watches>,
    pub policy: Arc<PolicyStatus>,
    pub fencing_file: Arc<FileStatus>,
    pub historian: Arc<Historian>,
    pub metrics: Metrics,
    /// Written by the reporter.
    pub report_fails: AtomicBool,
    /// Written by the reader of stock's flags.
    settings: Mutex<Settings>,
    /// Written by the reader of stock's flags.
    stock: Mutex<Vec<StockFlags>>,
    /// Written by the reader of the report: the settings of another nodepulse that is in charge.
    controller: Mutex<Option<Settings>>,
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
pub enum Audience {
    /// It gets every node, and nobody's name or reason.
    Listener,
    /// It gets only the nodes that have a detail.
    ApiServer,
}

impl Published {
    pub fn new(clock: Clock, identity: String, settings: Settings) -> Self {
        Self {
            clock,
            identity,
            dry_run: settings.dry_run,
            settings: Mutex::new(settings),
            stock: Mutex::default(),
            controller: Mutex::default(),
            watches: Arc::default(),
            policy: Arc::default(),
            fencing_file: Arc::default(),
            historian: Arc::default(),
            metrics: Metrics::new(),
            report_fails: AtomicBool::default(),
            nodes: DashMap::new(),
            summary: Mutex::default(),
            disagreements: Mutex::default(),
            causes: Mutex::default(),
            gaps: Mutex::default(),
        }
    }

    pub fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    /// Returns whether the settings have changed.
    pub fn set_stock(&self, pods: Vec<StockFlags>, settings: Settings) -> bool {
        *self.stock.lock() = pods;
        std::mem::replace(&mut *self.settings.lock(), settings.clone()) != settings
    }

    pub fn set_controller(&self, settings: Option<Settings>) {
        *self.controller.lock() = settings;
    }

    /// For each of stock's two controllers, whether nobody does its work.
    fn unattended(&self) -> [(&'static str, bool); 2] {
        let in_charge = if self.dry_run { None } else { Some(self.settings()) };
        let ours: Vec<Settings> = in_charge.into_iter().chain(self.controller.lock().clone()).collect();
        let stock = self.stock.lock().clone();
        let is_off = |runs: fn(&StockFlags) -> bool| !stock.is_empty() && !stock.iter().any(runs);
        let now = self.clock.mono();
        let is_overdue = || self.nodes.iter().any(|view| now > view.unknown_at + UNATTENDED_AFTER);
        [
            (LIFECYCLE_CONTROLLER, !ours.iter().any(|it| it.lifecycle) && (is_off(|it| it.lifecycle) || is_overdue())),
            (EVICTION_CONTROLLER, !ours.iter().any(|it| it.eviction) && is_off(|it| it.eviction)),
        ]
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
            for gone in summary.overview.policy.pools.iter().filter(|old| !exists(&old.name)) {
                self.metrics.gaps.remove(&labels([("pool", &gone.name)]));
            }
        }
        summary.overview = overview;
        summary.published_at = Some(now);
    }

    pub fn set_leading_since(&self, since: Option<Wall>) {
        self.summary.lock().leading_since = since;
    }

    pub fn note_gap(&self, pool: &str, gap: Duration) {
        self.gaps.lock().add(pool, gap);
        self.metrics.gaps.get_or_create(&labels([("pool", pool)])).observe(gap.as_secs_f64());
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

    pub fn report(&self, audience: Audience) -> Report {
        let summary = self.summary.lock().clone();
        let disagreements = self.disagreements.lock().clone();
        let now = self.clock.now();
        let failures = self.watches.all().into_iter().filter_map(|(_, watch)| watch.lasting_failure(now.mono));
        let failures = failures.map(|failure| ReportedFailure {
            since: now.wall_at(failure.since).unwrap_or_default().round_subsecs(0),
            cause: one_line(&failure.cause, 300),
        });
        let mut report = Report::build(&self.settings(), &summary.overview, &self.views(audience), now);
        if let Some(pause) = report.pause.as_mut().filter(|_| audience == Audience::Listener) {
            pause.scopes.iter_mut().for_each(|scope| scope.note = Note::default());
        }
        if let Some(fencing) = &mut report.fencing {
            let may_hibernate = self.nodes.iter().filter(|it| it.may_hibernate);
            fencing.may_hibernate = KnownNodes::of(may_hibernate.map(|it| it.key().clone()).collect());
            fencing.file_error = self.fencing_file.error().map(|error| one_line(&error, 1000));
            fencing
                .set_known(self.nodes.iter().filter_map(|it| Some((it.key().clone(), it.devices_known_by?))).collect());
        }
        let contacts = self.nodes.iter().filter_map(|it| Some((it.key().clone(), it.contact?)));
        Report {
            witness: self.settings().witness.then(|| ReportedWitness::of(contacts)),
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
        let views = self.views(Audience::ApiServer);
        let details: Vec<_> = views.iter().filter_map(|(_, view)| view.detail.as_deref()).collect();
        let (policy, now) = (self.policy.reported().unwrap_or_default(), self.clock.now());
        let mut scrape = self.metrics.scrape(&self.settings(), &overview, &details, &self.watches, now);
        scrape.gauge("nodepulse_policy_valid", "0 while the stored policy is rejected", policy.error.is_none());
        scrape.gauge("nodepulse_policy_unreadable", "1 while no policy is usable", policy.unreadable);
        let is_valid = self.fencing_file.error().is_none();
        scrape.gauge("nodepulse_fencing_file_valid", "0 while the fencing file is rejected", is_valid);
        // Only a leader reads volumes.
        metrics::add_stranded(&mut scrape, views.iter().filter(|_| overview.leading));
        let flapping = self.historian.flapping(now.wall).len();
        scrape.gauge("nodepulse_flapping_nodes", "Nodes with three outages in 15 minutes", flapping);
        let records =
            [(paths::HISTORY, self.historian.error().is_some()), (paths::REPORT, self.report_fails.load(Relaxed))];
        let records = records.map(|(name, fails)| (labels([("configmap", name)]), fails));
        scrape.gauges("nodepulse_record_failing", "1 while the leader cannot store it", records);
        let unattended = self.unattended().map(|(name, is_so)| (labels([("controller", name)]), is_so));
        scrape.gauges("nodepulse_unattended", "1 while nobody does this controller's work", unattended);
        let mut contacts = BTreeMap::from([("answers", 0), ("lost", 0)]);
        self.nodes.iter().filter_map(|it| it.contact).for_each(|it| *contacts.entry(it.name()).or_default() += 1);
        let contacts = contacts.into_iter().map(|(state, nodes): (_, usize)| (labels([("state", state)]), nodes));
        scrape.gauges(
            "nodepulse_witness_nodes",
            "Nodes by what the witness knows, or by why it knows nothing",
            contacts,
        );
        let size = |position| self.nodes.iter().filter(|view| view.pool == Some(position)).count();
        let pools = overview.policy.pools.iter().enumerate().filter(|_| overview.caches_full);
        let pools = pools.map(|(position, pool)| (labels([("pool", &pool.name)]), size(position)));
        scrape.gauges("nodepulse_pool_nodes", "Nodes in the pool", pools);
        let causes =
            self.causes().into_iter().map(|it| (labels([("action", &it.action), ("cause", &it.cause)]), it.count));
        scrape.counters("nodepulse_disagreements", "Actions that only one side took in a dry run", causes);
        scrape.text()
    }

    /// Readers work on a copy, so that the main loop never waits long for a lock.
    fn views(&self, audience: Audience) -> Vec<(Name, NodeView)> {
        let is_listener = audience == Audience::Listener;
        let wanted = self.nodes.iter().filter(|entry| is_listener || entry.detail.is_some());
        let mut views: Vec<_> = wanted.map(|entry| (entry.key().clone(), entry.value().clone())).collect();
        for fence in views.iter_mut().filter_map(|(_, view)| view.detail.as_mut()?.fence.as_mut()) {
            fence.origin.take_if(|origin| is_listener && origin.confirmed_by.is_some());
        }
        views
    }
}
