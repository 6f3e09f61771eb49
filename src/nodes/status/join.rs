//! Joins a report with Nodes and Leases. Where the report is absent or behind, an engine rebuilt
//! from the cluster gives estimates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::SubsecRound;

use crate::base::duration;
use crate::base::text::as_people_count;
use crate::base::time::{Now, Wall, elapsed};
use crate::model::names::API_VERSION;
use crate::model::{ConditionStatus, EXCLUDE_DISRUPTION, LifecycleTaint, Node, OUT_OF_SERVICE};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Pool;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{FencePhase, Remedy};
use crate::nodes::report::{NodeReport, Report, ReportedFence, ZoneReport};

use super::gather::{Reported, SurveyedCluster, SurveyedNode};
use super::heartbeats::{Heartbeats, SAME_MOMENT};
use super::known::KnownConfig;
use super::{ClusterStatus, NodeStatus, PoolStatus, TrueCondition, View, phrases, warnings};

/// The report to go by, if any, and the words for the first line.
pub(super) fn choose_view(reported: &Reported, stock_grace: Option<Duration>, now: Wall) -> (Option<&Report>, String) {
    let report = match reported.current(now) {
        Ok(report) => report,
        Err(why_not) => {
            let with_grace =
                |grace| format!("kube-controller-manager with a grace period of {}", duration::exact(grace));
            return (
                None,
                format!(
                    "{why_not}; {} assumed",
                    stock_grace.map_or("kube-controller-manager's defaults".to_owned(), with_grace)
                ),
            );
        }
    };
    let role = match report.leading_since {
        _ if report.dry_run => "dry run on",
        Some(_) => "leader",
        None => "standby",
    };
    let words = match reported {
        Reported::Listener(_) => format!("{role} {}, from its listener", report.host()),
        _ => format!("leader {}, report {}s old", report.host(), elapsed(report.generated_at, now).as_secs()),
    };
    (Some(report), words)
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
        let mut config = KnownConfig::in_force(report, stock_grace, cluster);
        config.settings.fencing |= matches!(reported, Reported::Unwritten(_));
        if !config.settings.inherited.is_empty() {
            view_detail += &format!("; with kube-controller-manager's {}", config.settings.inherited.join(" "));
        }
        if config.settings.is_beside_stock() {
            let part = if config.settings.witness { "assists" } else { "only fences" };
            view_detail += &format!("; kube-controller-manager is in charge, and nodepulse {part}");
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
        let flapping: BTreeSet<&String> = report.iter().flat_map(|report| &report.flapping).collect();
        for node in &mut nodes {
            let pool = config.pool(&node.report);
            node.toleration_cap = pool.and_then(|pool| pool.max_toleration).filter(|_| config.settings.eviction);
            node.pool_rules_out_suspects = pool.is_some_and(|pool| pool.rules_out_suspects(&config.settings));
            // A controller that is or was blind does not call a node quiet, however old its Lease is.
            let is_recent = |heard| elapsed(heard, now.wall) <= config.settings.quiet_after() + Duration::from_secs(2);
            node.kubelet_alive = !node.report.is_silent() && node.report.heard_at.is_some_and(is_recent);
            node.flapping = flapping.contains(&node.report.name);
            node.is_dry_run = report.is_some_and(|report| report.dry_run);
            node.remedy = node.report.hold.map(|hold| hold.remedy(&node.report.name, &node.report.zone));
            node.grace_source = match pool.filter(|pool| pool.grace_period.is_some() && config.settings.lifecycle) {
                _ if node.report.ready.is_none() => "--node-startup-grace-period".to_owned(),
                Some(pool) => format!("pool {}", pool.name),
                None if report.is_none()
                    && stock_grace.is_none()
                    && config.settings.monitor_grace == Settings::default().monitor_grace =>
                {
                    "kube-controller-manager's default, assumed".to_owned()
                }
                None => "--node-monitor-grace-period".to_owned(),
            };
            node.next = phrases::next_step(node, now.wall);
        }
        nodes.sort_by(|a, b| a.report.by_urgency(&b.report));
        let pools: Vec<PoolStatus> = config.policy.pools.iter().map(|pool| pool_status(pool, &nodes)).collect();
        let mut warnings = match report {
            Some(report) => warnings::with_report(report, cluster, &config.policy, &pools),
            None => warnings::without_report(reported, cluster, &nodes, now.wall),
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
            pause: report.and_then(|report| report.pause.clone()).filter(|pause| Pause::from(pause).holds_at(now.wall)),
            fencing: report.and_then(|report| report.fencing.clone()),
            witness: report.and_then(|report| report.witness.clone()),
            pools,
            zones,
            nodes,
            pods: Vec::new(),
            subject: None,
            what_if: None,
            impact: Default::default(),
            conditions: true_conditions(cluster),
            omissions: cluster
                .filter(|it| it.leases_are_forbidden)
                .map(|_| "heartbeats, as listing Leases is forbidden".into())
                .into_iter()
                .collect(),
            disagreement_causes: report.map(|report| report.disagreement_causes.clone()).unwrap_or_default(),
            disagreements: report.map(|report| report.disagreements.clone()).unwrap_or_default(),
        }
    }
}

fn true_conditions(cluster: Option<&SurveyedCluster>) -> Vec<TrueCondition> {
    let mut by_type = BTreeMap::<&String, Vec<String>>::new();
    for surveyed in cluster.iter().flat_map(|cluster| &cluster.nodes) {
        for kind in &surveyed.true_conditions {
            by_type.entry(kind).or_default().push(surveyed.node.name.to_string());
        }
    }
    let conditions = by_type.into_iter().map(|(kind, mut nodes)| {
        nodes.sort_by(|one, other| as_people_count(one, other));
        TrueCondition { r#type: kind.clone(), nodes }
    });
    // One that is True everywhere, such as k3s's EtcdIsVoter, is the least likely to be news.
    let mut conditions: Vec<_> = conditions.collect();
    conditions.sort_by_key(|condition| condition.nodes.len());
    conditions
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
    // A replica that started after a node's death has only the Lease's own word for when that was.
    let last_renewal =
        report.lease_renew_time.min(report.probe_timestamp).filter(|_| report.ready == Some(ConditionStatus::Unknown));
    let report = NodeReport { heard_at: report.heard_at.or(last_renewal), ..report.clone() };
    NodeStatus { report, clock_skew_seconds: skew, all_taints, ..NodeStatus::default() }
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
        KnownConfig::stock(stock_grace, Some(cluster), &config.settings).estimate(cluster, now).nodes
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
        let pods_are_read = cluster.pods.contains_key(&surveyed.node.name);
        let (heard_at, quiet, stuck_pods) = (estimate.heard_at, estimate.quiet, estimate.stuck_pods);
        let stranded = estimate.stranded.clone();
        let mut node = match (current, report) {
            (Some(entry), _) => NodeReport { heard_at: entry.heard_at.or(heard_at), ..entry.clone() },
            (None, Some(report)) => amend(estimate, entry, report, &config.settings),
            (None, None) => estimate,
        };
        if pods_are_read {
            node.stuck_pods = stuck_pods;
        }
        // The controller knows its devices and what answers, but may not have read the volumes yet.
        for pod in stranded {
            match node.stranded.iter_mut().find(|it| (&it.namespace, &it.pod) == (&pod.namespace, &pod.pod)) {
                Some(known) if known.remedy == Remedy::CheckVolumes => *known = pod,
                Some(_) => {}
                None => node.stranded.push(pod),
            }
        }
        if estimated && (surveyed.node.out_of_service().is_none() || !pods_are_read) {
            node.fence = unreported_fence(&surveyed.node, entry);
        }
        // A blind controller has not seen the Leases as they are, and gives no verdict.
        if report.is_some_and(|report| report.blind_since.is_some()) && !cluster.leases_are_forbidden {
            node = NodeReport { heard_at, quiet, unknown_at: None, taint_at: None, ..node };
        }
        // The half of the work that stock does follows stock's rules.
        if let Some(stock) = stock.filter(|_| !eviction) {
            node.taints.clone_from(&stock.taints);
            (node.timed_pods, node.due_pods, node.next_eviction_at) =
                (stock.timed_pods, stock.due_pods, stock.next_eviction_at);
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
            pods_are_read,
            tied_pods: cluster.placements.get(&surveyed.node.name).map(|placements| {
                let others = || cluster.nodes.iter().map(|it| &it.node).filter(|it| it.name != surveyed.node.name);
                placements.iter().filter(|it| it.is_tied(others())).map(|it| it.pod.clone()).collect()
            }),
            conditions: surveyed.true_conditions.clone(),
            ..NodeStatus::default()
        })
    });
    joined.collect()
}

/// An estimate knows no devices, and not always the pods, so it cannot always tell how a fence stands.
fn unreported_fence(node: &Node, entry: Option<&NodeReport>) -> Option<ReportedFence> {
    let unknown = || ReportedFence {
        state: if node.is_ready() { FencePhase::Returning } else { FencePhase::Emptying }.to_string(),
        detail: match node.own_fence() {
            Some(_) => "it is out of service, until a fencing-controller sees it Ready after a new boot".to_owned(),
            None => "somebody else set its out-of-service taint, and must remove it".to_owned(),
        },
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
    (entry.ready, entry.released, keys(entry)) == (estimate.ready, estimate.released, keys(estimate))
        && !(entry.is_silent() && was_heard_since(entry, estimate))
}

fn was_heard_since(entry: &NodeReport, estimate: &NodeReport) -> bool {
    estimate.heard_at > entry.heard_at.or(entry.probe_timestamp).and_then(|heard| heard.checked_add_signed(SAME_MOMENT))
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
    estimate.machine = entry.filter(|entry| !was_heard_since(entry, &estimate)).and_then(|it| it.machine.clone());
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
