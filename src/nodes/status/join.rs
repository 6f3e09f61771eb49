//! Joins a report with Nodes and Leases. Where the report is absent or behind, an engine rebuilt
//! from the cluster gives estimates.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::duration;
use crate::base::time::{Now, Wall, brief, elapsed};
use crate::model::names::API_VERSION;
use crate::model::{ConditionStatus, EXCLUDE_DISRUPTION, LifecycleTaint, Node, OUT_OF_SERVICE};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{self, Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{Engine, FencePhase, HeardNode};
use crate::nodes::report::{NodeReport, Report, ReportedFence, ZoneReport};

use super::gather::{Reported, SurveyedCluster, SurveyedNode};
use super::{ClusterStatus, NodeStatus, PoolStatus, View, phrases, warnings};

const STALE_AFTER: Duration = Duration::from_secs(30);

/// Stored times have whole seconds, and the controller hears a renewal a moment after the server.
const SAME_MOMENT: TimeDelta = TimeDelta::seconds(2);

/// The controller's configuration, as far as it is known.
struct KnownConfig {
    settings: Settings,
    policy: Policy,
    policy_is_unreadable: bool,
    pause: Option<Pause>,
}

impl KnownConfig {
    fn stock(grace: Option<Duration>) -> Self {
        let defaults = Settings::default();
        let settings = Settings {
            monitor_grace: grace.unwrap_or(defaults.monitor_grace),
            mass_silence_threshold: None,
            fencing: false,
            ..defaults
        };
        Self { settings, policy: Policy::default(), policy_is_unreadable: false, pause: None }
    }

    fn of(report: &Report) -> Self {
        Self {
            settings: (&report.settings).into(),
            policy: report.policy.text.as_deref().and_then(|text| policy::file::parse(text).ok()).unwrap_or_default(),
            policy_is_unreadable: report.policy.unreadable,
            pause: report.pause.as_ref().map(|pause| Pause { until: pause.until }),
        }
    }

    fn estimate(&self, cluster: &SurveyedCluster, now: Now) -> Report {
        let heard_nodes = cluster.nodes.iter().map(|surveyed| {
            let mut node = surveyed.node.clone();
            // `kubectl taint` stores no time of its own.
            for taint in &mut node.taints {
                taint.added = taint.added.or(surveyed.taints_written);
            }
            HeardNode { node, heard: Heartbeats::of(surveyed, cluster).latest(now.wall) }
        });
        let policy = (!self.policy_is_unreadable).then(|| self.policy.clone());
        let engine = Engine::estimate(self.settings.clone(), policy, self.pause, heard_nodes.collect(), now);
        let views = engine.views(now);
        Report::build(&self.settings, &engine.overview(), &views, now)
    }

    fn pool(&self, node: &NodeReport) -> Option<&Pool> {
        self.policy.pools.iter().find(|pool| node.pool.as_ref() == Some(&pool.name))
    }
}

/// A kubelet's last signs of life, on the API server's clock.
#[derive(Default)]
struct Heartbeats {
    renewal: Option<Wall>,
    status_post: Option<Wall>,
    skew: Option<TimeDelta>,
}

impl Heartbeats {
    fn of(SurveyedNode { node, .. }: &SurveyedNode, cluster: &SurveyedCluster) -> Self {
        let lease = cluster.leases.get(&node.name);
        let claimed = lease.and_then(|lease| lease.lease.renew_time);
        let renewal = lease.and_then(|lease| lease.written).or(claimed);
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

    fn latest(&self, now: Wall) -> Option<Wall> {
        self.renewal.max(self.status_post).map(|latest| latest.min(now))
    }
}

/// The report to go by, if any, and the words for the first line.
fn choose_view(reported: &Reported, stock_grace: Option<Duration>, now: Wall) -> (Option<&Report>, String) {
    let why_not = match reported {
        Reported::Stored(report, _) if elapsed(report.generated_at, now) > STALE_AFTER => {
            format!("the nodepulse report is {} old", brief(elapsed(report.generated_at, now)))
        }
        Reported::Stored(report, _) => {
            let age = elapsed(report.generated_at, now).as_secs();
            return (Some(report), format!("leader {}, report {age}s old", report.host()));
        }
        Reported::Listener(report) => {
            let role = match report.leading_since {
                _ if report.dry_run => "dry run on",
                Some(_) => "leader",
                None => "standby",
            };
            return (Some(report), format!("{role} {}, from its listener", report.host()));
        }
        Reported::Missing => "no nodepulse report".to_owned(),
        Reported::Forbidden => "reading the nodepulse report is forbidden".to_owned(),
        Reported::Unreadable(why) => format!("the nodepulse report cannot be read: {why}"),
    };
    let assumed = stock_grace
        .map_or("stock defaults".to_owned(), |grace| format!("stock rules with a grace of {}", duration::exact(grace)));
    (None, format!("{why_not}; {assumed} assumed"))
}

/// The parts of a status that come from the cluster if it can be read, and otherwise from the report alone.
#[derive(Default)]
struct Joined {
    nodes: Vec<NodeStatus>,
    zones: Vec<ZoneReport>,
    full_disruption: bool,
}

impl ClusterStatus {
    /// Lists every node, and no pod. Without a cluster, a listener's report is shown as it is.
    pub fn join(
        reported: &Reported,
        cluster: Option<&SurveyedCluster>,
        stock_grace: Option<Duration>,
        now: Now,
    ) -> Self {
        let (report, mut view_detail) = choose_view(reported, stock_grace, now.wall);
        let config = report.map_or_else(|| KnownConfig::stock(stock_grace), KnownConfig::of);
        if config.settings.is_beside_stock() {
            view_detail += "; fencing beside stock, whose verdicts and evictions know no blind time, mass silence, pause or policy";
        }
        let Joined { mut nodes, zones, full_disruption } = match (cluster, report) {
            (Some(cluster), _) => {
                let estimate = config.estimate(cluster, now);
                let nodes = join_nodes(estimate.nodes, report, &config, cluster, stock_grace, now);
                let zones = recount_quiet(estimate.zones, &nodes);
                Joined { nodes, zones, full_disruption: estimate.full_disruption }
            }
            (None, Some(report)) => Joined {
                nodes: report.nodes.iter().map(as_reported).collect(),
                zones: report.zones.clone(),
                full_disruption: report.full_disruption,
            },
            (None, None) => Joined::default(),
        };
        for node in &mut nodes {
            let pool = config.pool(&node.report);
            node.toleration_cap = pool.and_then(|pool| pool.max_toleration).filter(|_| config.settings.eviction);
            node.kubelet_alive = !node.report.quiet && node.report.heard_at.is_some();
            node.grace_source = match pool.filter(|pool| pool.grace_period.is_some() && config.settings.lifecycle) {
                _ if node.report.ready.is_none() => "--node-startup-grace-period".to_owned(),
                Some(pool) => format!("pool {}", pool.name),
                None if report.is_none() && stock_grace.is_none() => "stock default, assumed".to_owned(),
                None => "--node-monitor-grace-period".to_owned(),
            };
            node.next = phrases::next_step(node, now.wall);
        }
        nodes.sort_by(|a, b| a.report.by_urgency(&b.report));
        let pools: Vec<PoolStatus> = config.policy.pools.iter().map(|pool| pool_status(pool, &nodes)).collect();
        let mut warnings = match report {
            Some(report) => warnings::with_report(report, cluster, &config.policy, &pools),
            None => warnings::without_report(reported, cluster, now.wall),
        };
        if full_disruption {
            warnings.insert(0, warnings::full_disruption());
        }
        Self {
            api_version: API_VERSION,
            kind: "Status",
            generated_at: now.wall.trunc_subsecs(3),
            view: if report.is_some() { View::Controller } else { View::Api },
            view_detail,
            warnings,
            pause: report
                .and_then(|report| report.pause.clone())
                .filter(|pause| Pause { until: pause.until }.holds_at(now.wall)),
            fencing: report.and_then(|report| report.fencing.clone()),
            pools,
            zones,
            nodes,
            pods: Vec::new(),
            disagreements: report.map(|report| report.disagreements.clone()).unwrap_or_default(),
        }
    }
}

/// The report corrects the estimate of which nodes are quiet, so the zones' counts must follow the joined nodes.
fn recount_quiet(mut zones: Vec<ZoneReport>, nodes: &[NodeStatus]) -> Vec<ZoneReport> {
    let mut quiet = BTreeMap::<&str, u32>::new();
    for node in nodes.iter().filter(|node| node.labels.get(EXCLUDE_DISRUPTION).is_none()) {
        *quiet.entry(&node.report.zone).or_default() += u32::from(node.report.quiet);
    }
    for zone in &mut zones {
        zone.quiet = quiet.get(zone.name.as_str()).copied().unwrap_or(0);
    }
    zones
}

fn as_reported(report: &NodeReport) -> NodeStatus {
    let skew = report.lease_renew_time.zip(report.heard_at).map(|(claimed, seen)| (claimed - seen).num_seconds());
    let all_taints = report.taints.iter().map(|taint| format!("{}:NoExecute", taint.key)).collect();
    NodeStatus { report: report.clone(), clock_skew_seconds: skew, all_taints, ..NodeStatus::default() }
}

fn join_nodes(
    estimates: Vec<NodeReport>,
    report: Option<&Report>,
    config: &KnownConfig,
    cluster: &SurveyedCluster,
    stock_grace: Option<Duration>,
    now: Now,
) -> Vec<NodeStatus> {
    fn by_name(nodes: &[NodeReport]) -> BTreeMap<&str, &NodeReport> {
        nodes.iter().map(|node| (node.name.as_str(), node)).collect()
    }
    let Settings { lifecycle, eviction, .. } = config.settings;
    let stock = if lifecycle && eviction {
        Vec::new()
    } else {
        KnownConfig::stock(stock_grace.or(Some(config.settings.monitor_grace))).estimate(cluster, now).nodes
    };
    let stock = by_name(&stock);
    let reported = by_name(report.map_or(&[], |report| &report.nodes));
    let surveyed: BTreeMap<&str, &SurveyedNode> =
        cluster.nodes.iter().map(|surveyed| (&*surveyed.node.name, surveyed)).collect();
    let joined = estimates.into_iter().filter_map(|estimate| {
        let surveyed = surveyed.get(estimate.name.as_str())?;
        let stock = stock.get(estimate.name.as_str());
        let entry = reported.get(estimate.name.as_str()).copied();
        let current = entry.filter(|entry| is_current(entry, &estimate));
        let estimated = current.is_none();
        let mut node = match (current, report) {
            (Some(entry), _) => NodeReport { heard_at: entry.heard_at.or(estimate.heard_at), ..entry.clone() },
            (None, Some(report)) => amend(estimate, entry, report, &config.settings),
            (None, None) => estimate,
        };
        if estimated && config.settings.fencing {
            node.fence = unreported_fence(&surveyed.node, entry);
        }
        // The half of the work that stock does follows stock's rules.
        if let Some(stock) = stock.filter(|_| !eviction) {
            node.taints.clone_from(&stock.taints);
        }
        if let Some(stock) = stock.filter(|_| !lifecycle) {
            node.unknown_at = stock.unknown_at;
            node.taint_at = stock.taint_at;
            node.grace_seconds = stock.grace_seconds;
        }
        let heartbeats = Heartbeats::of(surveyed, cluster);
        Some(NodeStatus {
            report: node,
            estimated: estimated || !lifecycle,
            evictions_estimated: estimated || !eviction,
            ready_since: surveyed.node.ready.and_then(|ready| ready.transition),
            last_renewal: heartbeats.renewal,
            last_status_post: heartbeats.status_post,
            clock_skew_seconds: heartbeats.skew.map(|skew| skew.num_seconds()),
            all_taints: surveyed.node.taints.iter().map(ToString::to_string).collect(),
            labels: surveyed.node.labels.clone(),
            ..NodeStatus::default()
        })
    });
    joined.collect()
}

/// An estimate knows neither pods nor devices, so it cannot tell how a fence stands.
fn unreported_fence(node: &Node, entry: Option<&NodeReport>) -> Option<ReportedFence> {
    let unknown = || ReportedFence {
        state: FencePhase::Emptying.to_string(),
        detail: "it is out of service, and the controller has yet to report on that".to_owned(),
    };
    let last = || {
        entry?
            .fence
            .clone()
            .filter(|_| entry.is_some_and(|entry| entry.taints.iter().all(|taint| taint.key != OUT_OF_SERVICE)))
    };
    node.out_of_service().map(|_| unknown()).or_else(last)
}

/// A report is up to a monitor period old, and its entry may describe a state that has passed.
fn is_current(entry: &NodeReport, estimate: &NodeReport) -> bool {
    let keys = |node: &NodeReport| {
        node.taints.iter().map(|taint| (taint.key.clone(), taint.value.clone())).collect::<Vec<_>>()
    };
    let heard_since = estimate.heard_at
        > entry.heard_at.or(entry.probe_timestamp).and_then(|heard| heard.checked_add_signed(SAME_MOMENT));
    (entry.ready, entry.released, keys(entry)) == (estimate.ready, estimate.released, keys(estimate))
        && !(entry.quiet && heard_since)
}

/// Improves an estimate with what the controller knows better.
fn amend(mut estimate: NodeReport, entry: Option<&NodeReport>, report: &Report, settings: &Settings) -> NodeReport {
    for taint in &mut estimate.taints {
        let is_ours = |key: &str| LifecycleTaint::of_key(key).is_some();
        let mut known = entry.into_iter().flat_map(|entry| &entry.taints);
        // Our own taints carry their time, which also shows if one went and came back.
        if let Some(known) = known.find(|known| known.key == taint.key && !is_ours(&known.key)) {
            taint.start = known.start;
        }
    }
    // The controller knows its blind time and each node's usual gaps. If it could have found this node quiet and
    // did not, the node is not quiet.
    let overlooked = estimate
        .heard_at
        .is_some_and(|heard| elapsed(heard, report.generated_at) > settings.quiet_after() + Duration::from_secs(2));
    if entry.is_none()
        && report.nodes_omitted == 0
        && report.caches_full
        && overlooked
        && estimate.ready == Some(ConditionStatus::True)
    {
        estimate.quiet = false;
        estimate.taint_at = None;
        estimate.hold = None;
        estimate.hold_detail = None;
        estimate.wait = None;
        estimate.wait_detail = None;
    }
    estimate
}

fn pool_status(pool: &Pool, nodes: &[NodeStatus]) -> PoolStatus {
    let settings = [
        pool.grace_period.map(|grace| format!("gracePeriod={}", duration::exact(grace))),
        (!pool.mark_pods).then(|| "markPods=false".to_owned()),
        (!pool.evict).then(|| "evict=false".to_owned()),
        pool.max_toleration.map(|cap| format!("maxTolerationSeconds={}", cap.as_secs())),
    ];
    PoolStatus {
        name: pool.name.clone(),
        selector: pool.selector.to_string(),
        nodes: nodes.iter().filter(|node| node.report.pool.as_ref() == Some(&pool.name)).count(),
        settings: settings.into_iter().flatten().collect::<Vec<_>>().join(" "),
    }
}
