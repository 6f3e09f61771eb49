//! The controller's configuration and the kubelets' heartbeats as far as they are known, and the engine that is rebuilt
//! from them.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::{Now, Wall};
use crate::model::{Node, Pod};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{self, Policy, Pool};
use crate::nodes::config::settings::{LifecycleFlags, Settings};
use crate::nodes::engine::{Engine, HeardNode};
use crate::nodes::report::{NodeReport, Report};

use super::gather::{StockFlags, SurveyedCluster, SurveyedLease, SurveyedNode};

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

/// Stored times have whole seconds, and the controller hears a renewal a moment after the server.
pub const SAME_MOMENT: TimeDelta = TimeDelta::seconds(2);

/// A kubelet's last signs of life, on the API server's clock.
#[derive(Default)]
pub struct Heartbeats {
    pub renewal: Option<Wall>,
    pub status_post: Option<Wall>,
    pub skew: Option<TimeDelta>,
}

impl Heartbeats {
    pub fn of(SurveyedNode { node, .. }: &SurveyedNode, cluster: &SurveyedCluster) -> Self {
        let lease = cluster.leases.get(&node.name);
        let claimed = lease.and_then(|lease| lease.lease.renew_time);
        let renewal = lease.filter(|lease| !is_copy(lease, node)).and_then(|lease| lease.written).or(claimed);
        let skew = claimed.zip(renewal).map(|(claimed, seen)| claimed.trunc_subsecs(0) - seen.trunc_subsecs(0));
        let skew = skew.map(|skew| if skew.abs() < SAME_MOMENT { TimeDelta::zero() } else { skew });
        let never_posted = |posted: &Wall| node.is_unknown() && node.created == Some(*posted) && renewal.is_none();
        let posted = node.ready.and_then(|ready| ready.heartbeat).filter(|posted| !never_posted(posted));
        // The post may be from before the clock stepped. Of the two readings, the earlier cannot invent a heartbeat.
        let status_post = posted.map(|posted| {
            posted.checked_sub_signed(skew.unwrap_or_default()).map_or(posted, |corrected| corrected.min(posted))
        });
        Self { renewal, status_post, skew }
    }

    pub fn latest(&self, now: Wall) -> Option<Wall> {
        self.renewal.max(self.status_post).map(|latest| latest.min(now))
    }
}

/// A restore from a backup writes a dead node's Lease anew, which is no heartbeat. Such a Lease has never been renewed,
/// or still has the renewal that led to a verdict long before.
fn is_copy(lease: &SurveyedLease, node: &Node) -> bool {
    let verdict = node.ready.filter(|_| node.is_unknown()).and_then(|ready| ready.transition);
    let (Some(verdict), Some(claimed), Some(written)) = (verdict, lease.lease.renew_time, lease.written) else {
        return false;
    };
    let led_to_verdict = verdict - claimed < TimeDelta::minutes(15) && written - verdict > TimeDelta::minutes(1);
    claimed <= verdict && claimed < written && (lease.created == Some(written) || led_to_verdict)
}
