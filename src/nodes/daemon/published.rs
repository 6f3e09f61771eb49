//! What the loop publishes for the listener and the report. Readers never touch the engine.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;

use crate::base::time::{Mono, Wall};
use crate::model::{Name, Uid};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{NodeView, Overview};
use crate::nodes::report::{Report, ReportedDisagreement, ReportedPolicy};
use crate::runtime::clock::Clock;

use super::execute::Watches;
use super::metrics::Metrics;

/// The loop turns at least every second.
const STUCK_AFTER: Duration = Duration::from_secs(15);

const DISAGREEMENTS_KEPT: usize = 500;

pub struct Published {
    pub clock: Clock,
    pub identity: String,
    pub settings: Settings,
    pub watches: Arc<Watches>,
    pub metrics: Metrics,
    pub nodes: DashMap<Name, NodeView>,
    pub summary: Mutex<Summary>,
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub overview: Overview,
    pub published: Option<Mono>,
    pub leading_since: Option<Wall>,
    /// `None` until the policy is first loaded.
    pub policy: Option<ReportedPolicy>,
    pub policy_uid: Option<Uid>,
    pub disagreements: VecDeque<ReportedDisagreement>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nodes {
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
            metrics: Metrics::new(),
            nodes: DashMap::new(),
            summary: Mutex::default(),
        }
    }

    pub fn note_disagreement(&self, disagreement: ReportedDisagreement) {
        let disagreements = &mut self.summary.lock().disagreements;
        if disagreements.len() == DISAGREEMENTS_KEPT {
            disagreements.pop_front();
        }
        disagreements.push_back(disagreement);
    }

    pub fn liveness(&self) -> Result<(), &'static str> {
        let published = self.summary.lock().published.unwrap_or(Mono::START);
        if self.clock.mono() < published + STUCK_AFTER { Ok(()) } else { Err("the main loop is stuck") }
    }

    pub fn readiness(&self) -> Result<(), &'static str> {
        self.liveness()?;
        let overview = &self.summary.lock().overview;
        match (overview.probes_succeed, overview.caches_full) {
            (false, _) => Err("probes of the API server are not succeeding"),
            (_, false) => Err("the caches are not full"),
            _ => Ok(()),
        }
    }

    /// Copies first and works afterwards, so that the loop never waits long for a lock.
    pub fn views(&self, which: Nodes) -> Vec<(Name, NodeView)> {
        let wanted = self.nodes.iter().filter(|entry| which == Nodes::All || entry.detail.is_some());
        wanted.map(|entry| (entry.key().clone(), entry.value().clone())).collect()
    }

    pub fn report(&self, which: Nodes) -> Report {
        let summary = self.summary.lock().clone();
        Report {
            identity: self.identity.clone(),
            leading_since: summary.leading_since,
            policy: summary.policy.unwrap_or_default(),
            disagreements: summary.disagreements.into(),
            ..Report::build(&self.settings, &summary.overview, &self.views(which), self.clock.now())
        }
    }
}
