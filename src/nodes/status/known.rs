//! The controller's configuration as far as it is known, and the engine that is rebuilt from it.

use std::time::Duration;

use crate::base::time::Now;
use crate::model::{Node, Pod};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{self, Policy, Pool};
use crate::nodes::config::settings::{LifecycleFlags, Settings};
use crate::nodes::engine::{Engine, HeardNode};
use crate::nodes::report::{NodeReport, Report};

use super::gather::{StockFlags, SurveyedCluster};
use super::heartbeats::Heartbeats;

#[derive(Clone)]
pub struct KnownConfig {
    pub settings: Settings,
    pub policy: Policy,
    policy_is_unreadable: bool,
    pause: Option<Pause>,
}

impl KnownConfig {
    /// A `grace` that the user gives comes first, then the flags of stock's pods, and then `rest`.
    pub fn stock(grace: Option<Duration>, cluster: Option<&SurveyedCluster>, rest: &Settings) -> Self {
        let given = LifecycleFlags { monitor_grace: grace, ..LifecycleFlags::default() };
        let shown = StockFlags::lifecycle_flags(cluster.map_or(&[], |cluster| &cluster.stock));
        let rest = Settings {
            monitor_grace: rest.monitor_grace,
            mass_silence_threshold: None,
            fencing: false,
            witness: false,
            ..Settings::default()
        };
        let settings = given.settings(shown, &rest);
        Self { settings, policy: Policy::default(), policy_is_unreadable: false, pause: None }
    }

    /// Without a report, stock is taken to be in charge.
    pub fn in_force(report: Option<&Report>, grace: Option<Duration>, cluster: Option<&SurveyedCluster>) -> Self {
        report.map_or_else(|| Self::stock(grace, cluster, &Settings::default()), Self::of)
    }

    pub fn of(report: &Report) -> Self {
        Self {
            settings: (&report.settings).into(),
            policy: report.policy.text.as_deref().and_then(|text| policy::file::parse(text).ok()).unwrap_or_default(),
            policy_is_unreadable: report.policy.unreadable,
            pause: report.pause.as_ref().map(Pause::from),
        }
    }

    /// `lives_on` names the nodes that are taken never to miss a heartbeat.
    pub fn engine<'a>(
        &self,
        cluster: &SurveyedCluster,
        pods: impl Iterator<Item = &'a Pod>,
        lives_on: impl Fn(&Node) -> bool,
        is_covered: impl Fn(&Node) -> bool,
        now: Now,
    ) -> Engine {
        let heard_nodes = cluster.nodes.iter().map(|surveyed| {
            let mut node = surveyed.node.clone();
            // `kubectl taint` stores no time of its own.
            for taint in &mut node.taints {
                taint.added = taint.added.or(surveyed.taints_written);
            }
            // Without Leases, only a verdict shows silence.
            let is_assumed_alive = cluster.leases_are_forbidden && !node.is_unknown();
            let heard =
                if is_assumed_alive { Some(now.wall) } else { Heartbeats::of(surveyed, cluster).latest(now.wall) };
            HeardNode { lives_on: lives_on(&node), is_covered: is_covered(&node), node, heard }
        });
        let policy = (!self.policy_is_unreadable).then(|| self.policy.clone());
        Engine::estimate(self.settings.clone(), policy, self.pause.clone(), heard_nodes.collect(), pods.cloned(), now)
    }

    pub fn estimate(&self, cluster: &SurveyedCluster, now: Now) -> Report {
        let mut engine = self.engine(cluster, cluster.pods.values().flatten(), |_| false, |_| false, now);
        cluster.placements.iter().for_each(|(node, found)| engine.know_volumes(node, found.clone(), now));
        let mut report = Report::build(&self.settings, &engine.overview(), &engine.views(now), now);
        report.nodes.iter_mut().filter(|_| cluster.leases_are_forbidden).for_each(|node| node.heard_at = None);
        report
    }

    pub fn pool(&self, node: &NodeReport) -> Option<&Pool> {
        self.policy.pools.iter().find(|pool| node.pool.as_ref() == Some(&pool.name))
    }
}
