//! The stock controllers' metrics under their own names, and ours after `nodepulse_`. No label names a node.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::api::informer::WatchProgress;
use crate::base::time::Now;
use crate::model::{Name, zone_name};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{FencePhase, Hold, NodeDetail, Overview, Stage, Tally};
use crate::nodes::history::grace::GAP_BOUNDS;
use crate::nodes::report::ReportedPolicy;
use crate::runtime::metrics::{add, add_build_info, encode};

use super::execute::Watches;

const DISAGREEMENT_ACTIONS: [&str; 6] = ["mark-unknown", "taint", "untaint", "label", "mark-not-ready", "evict"];

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct ZoneLabels {
    pub zone: Name,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct ActionLabels {
    pub action: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct RequestLabels {
    pub action: &'static str,
    pub result: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct HoldLabels {
    hold: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct ResourceLabels {
    resource: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct StepLabels {
    step: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct StateLabels {
    state: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
pub struct CauseLabels {
    pub cause: &'static str,
}

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct PoolLabels {
    pool: String,
}

pub struct Metrics {
    registry: Registry,
    pub evictions: Family<ZoneLabels, Counter>,
    pub node_health_duration: Histogram,
    pub all_nodes_health_duration: Histogram,
    pub pod_deletions: Counter,
    pub pod_deletion_duration: Histogram,
    pub disagreements: Family<ActionLabels, Counter>,
    pub events_dropped: Counter,
    pub requests: Family<RequestLabels, Counter>,
    pub fencing_file_valid: Gauge,
    pub disagreement_causes: Family<CauseLabels, Counter>,
    pub flapping_nodes: Gauge,
    pool_nodes: Family<PoolLabels, Gauge>,
    gaps: Family<PoolLabels, Histogram, fn() -> Histogram>,
    gauges: Gauges,
    /// The zones at the last scrape, so that the series of one that has gone can be dropped.
    zones_seen: Mutex<BTreeSet<Name>>,
}

/// The metrics that are set anew at each scrape.
struct Gauges {
    zone_size: Family<ZoneLabels, Gauge>,
    zone_unhealthy: Family<ZoneLabels, Gauge>,
    zone_health: Family<ZoneLabels, Gauge<f64, AtomicU64>>,
    zone_quiet: Family<ZoneLabels, Gauge>,
    leader: Gauge,
    held_nodes: Family<HoldLabels, Gauge>,
    paused: Gauge,
    policy_valid: Gauge,
    overdue_pods: Gauge,
    stalled_nodes: Family<StepLabels, Gauge>,
    policy_unreadable: Gauge,
    caches_full: Gauge,
    watch_failing: Family<ResourceLabels, Gauge>,
    api_trouble: Gauge,
    blind: Gauge,
    blind_seconds: Counter<f64, AtomicU64>,
    unreadable: Family<ResourceLabels, Counter>,
    watch_restarts: Family<ResourceLabels, Counter>,
    lists: Family<ResourceLabels, Counter>,
    fence_nodes: Family<StateLabels, Gauge>,
    fencing_stopped: Gauge,
    latched_nodes: Gauge,
    stuck_pods: Gauge,
    dry_run: Gauge,
    /// These have the zone's plain name.
    named_zone_nodes: Family<ZoneLabels, Gauge>,
    named_zone_ready: Family<ZoneLabels, Gauge>,
    named_zone_quiet: Family<ZoneLabels, Gauge>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::default();
        let r = &mut registry;
        add_build_info(r, "nodepulse_build");
        let gauges = Gauges {
            zone_size: add(r, "node_collector_zone_size", "Counted nodes in the zone", Family::default()),
            zone_unhealthy: add(
                r,
                "node_collector_unhealthy_nodes_in_zone",
                "Counted nodes that are not Ready",
                Family::default(),
            ),
            zone_health: add(
                r,
                "node_collector_zone_health",
                "Percentage of counted nodes that are Ready",
                Family::default(),
            ),
            zone_quiet: add(r, "nodepulse_quiet_nodes", "Counted nodes that are quiet", Family::default()),
            leader: add(r, "nodepulse_leader", "1 while this replica may write", Gauge::default()),
            held_nodes: add(r, "nodepulse_held_nodes", "Nodes whose next step is held back", Family::default()),
            paused: add(r, "nodepulse_paused", "1 while a pause is in force", Gauge::default()),
            policy_valid: add(r, "nodepulse_policy_valid", "0 while the stored policy is rejected", Gauge::default()),
            overdue_pods: add(
                r,
                "nodepulse_overdue_pods",
                "Pods that are due, not held and not deleted",
                Gauge::default(),
            ),
            stalled_nodes: add(r, "nodepulse_stalled_nodes", "Nodes with a step that is long due", Family::default()),
            policy_unreadable: add(r, "nodepulse_policy_unreadable", "1 while no policy is usable", Gauge::default()),
            caches_full: add(r, "nodepulse_caches_full", "1 once everything has been listed", Gauge::default()),
            watch_failing: add(r, "nodepulse_watch_failing", "1 while a list or watch fails", Family::default()),
            api_trouble: add(r, "nodepulse_api_trouble", "1 while probes or urgent writes fail", Gauge::default()),
            blind: add(r, "nodepulse_blind", "1 while grace periods stand still", Gauge::default()),
            blind_seconds: add(r, "nodepulse_blind_seconds", "Blind time that has ended", Counter::default()),
            unreadable: add(r, "nodepulse_unreadable_objects", "Objects skipped as undecodable", Family::default()),
            fence_nodes: add(r, "nodepulse_fence_nodes", "Nodes by the state of their fence", Family::default()),
            fencing_stopped: add(
                r,
                "nodepulse_fencing_stopped",
                "1 during a halt, or while the ledger fails",
                Gauge::default(),
            ),
            latched_nodes: add(r, "nodepulse_latched_nodes", "Nodes that are not powered off again", Gauge::default()),
            stuck_pods: add(
                r,
                "nodepulse_stuck_pods",
                "Deleted pods that their StatefulSets cannot replace",
                Gauge::default(),
            ),
            dry_run: add(r, "nodepulse_dry_run", "1 in a dry run", Gauge::default()),
            named_zone_nodes: add(r, "nodepulse_zone_nodes", "Counted nodes in the zone", Family::default()),
            named_zone_ready: add(r, "nodepulse_zone_ready_nodes", "Counted nodes that are Ready", Family::default()),
            named_zone_quiet: add(r, "nodepulse_zone_quiet_nodes", "Counted nodes that are quiet", Family::default()),
            lists: add(r, "nodepulse_lists", "Lists that were read to their end", Family::default()),
            watch_restarts: add(
                r,
                "nodepulse_watch_restarts",
                "Watches reopened because they stalled",
                Family::default(),
            ),
        };
        let deletion_buckets = [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 180.0, 240.0];
        let metrics = Self {
            evictions: add(
                r,
                "node_collector_evictions",
                "Nodes tainted NoExecute from the zone's queue",
                Family::default(),
            ),
            node_health_duration: add(
                r,
                "node_collector_update_node_health_duration_seconds",
                "Time from a heartbeat's or reply's arrival until the decisions that follow from it",
                Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            ),
            all_nodes_health_duration: add(
                r,
                "node_collector_update_all_nodes_health_duration_seconds",
                "Time spent on all nodes in one monitor period",
                Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            ),
            pod_deletions: add(
                r,
                "taint_eviction_controller_pod_deletions",
                "Pods deleted for a NoExecute taint",
                Counter::default(),
            ),
            pod_deletion_duration: add(
                r,
                "taint_eviction_controller_pod_deletion_duration_seconds",
                "Time from a pod's deadline to its deletion",
                Histogram::new(deletion_buckets),
            ),
            disagreements: add(
                r,
                "nodepulse_disagreements",
                "Actions that only one side took in a dry run",
                Family::default(),
            ),
            events_dropped: add(r, "nodepulse_events_dropped", "Events that were not written", Counter::default()),
            requests: add(
                r,
                "nodepulse_actions",
                "Reads and writes that the engine asked for, by result",
                Family::default(),
            ),
            fencing_file_valid: add(
                r,
                "nodepulse_fencing_file_valid",
                "0 while the fencing file is rejected",
                Gauge::default(),
            ),
            disagreement_causes: add(
                r,
                "nodepulse_disagreement_causes",
                "A dry run's disagreements, by cause",
                Family::default(),
            ),
            flapping_nodes: add(
                r,
                "nodepulse_flapping_nodes",
                "Nodes with three outages in 15 minutes",
                Gauge::default(),
            ),
            pool_nodes: add(r, "nodepulse_pool_nodes", "Nodes in the pool", Family::default()),
            gaps: add(
                r,
                "nodepulse_heartbeat_gap_seconds",
                "Time between a node's renewals, less blind time",
                Family::new_with_constructor(|| Histogram::new(GAP_BOUNDS)),
            ),
            gauges,
            zones_seen: Mutex::default(),
            registry,
        };
        for action in DISAGREEMENT_ACTIONS {
            metrics.disagreements.get_or_create(&ActionLabels { action }).inc_by(0);
        }
        metrics
    }

    pub fn note_gap(&self, pool: &str, gap: Duration) {
        self.gaps.get_or_create(&PoolLabels { pool: pool.to_owned() }).observe(gap.as_secs_f64());
    }

    pub fn set_pool_size(&self, pool: &str, nodes: usize) {
        self.pool_nodes.get_or_create(&PoolLabels { pool: pool.to_owned() }).set(nodes as i64);
    }

    pub fn forget_pool(&self, pool: &str) {
        let labels = PoolLabels { pool: pool.to_owned() };
        self.gaps.remove(&labels);
        self.pool_nodes.remove(&labels);
    }

    /// Sets the gauges to the given state, and encodes every metric.
    pub fn scrape(
        &self,
        settings: &Settings,
        overview: &Overview,
        details: &[&NodeDetail],
        policy: &ReportedPolicy,
        watches: &Watches,
        now: Now,
    ) -> String {
        // The lock is held to the end, so that two scrapes cannot mix their values.
        let mut zones_seen = self.zones_seen.lock();
        let zones: BTreeSet<Name> = overview.zones.iter().map(|zone| zone.key.clone()).collect();
        zones_seen.difference(&zones).for_each(|key| self.forget_zone(key));
        *zones_seen = zones;
        overview.zones.iter().for_each(|zone| self.set_zone(&zone.key, zone.tally));
        let gauges = &self.gauges;
        for &hold in Hold::VARIANTS {
            let held = details.iter().filter(|detail| is_held_by(detail, hold)).count();
            gauges.held_nodes.get_or_create(&HoldLabels { hold: hold.into() }).set(held as i64);
        }
        let overdue = details.iter().flat_map(|detail| &detail.pods).filter(|pod| pod.allowed <= now.mono);
        // A dry run deletes nothing, so nothing is overdue with it.
        gauges.overdue_pods.set(if settings.dry_run { 0 } else { overdue.count() as i64 });
        gauges.leader.set((overview.leading && !settings.dry_run).into());
        gauges.paused.set(overview.pause.as_ref().is_some_and(|pause| pause.holds_at(now.wall)).into());
        gauges.dry_run.set(settings.dry_run.into());
        gauges.stuck_pods.set(details.iter().map(|detail| detail.stuck_pods as i64).sum());
        gauges.policy_valid.set(policy.error.is_none().into());
        gauges.policy_unreadable.set(policy.unreadable.into());
        self.set_troubles(overview, details, watches, now);
        self.set_fencing(overview, details);
        self.set_watch("nodes", &watches.nodes);
        self.set_watch("leases", &watches.leases);
        self.set_watch("pods", &watches.pods);
        encode(&self.registry)
    }

    /// Everything that keeps the controller from its job (C7).
    fn set_troubles(&self, overview: &Overview, details: &[&NodeDetail], watches: &Watches, now: Now) {
        let gauges = &self.gauges;
        gauges.blind.set(overview.blind_since.is_some().into());
        gauges.blind_seconds.inc_by((overview.blind_total.as_secs_f64() - gauges.blind_seconds.get()).max(0.0));
        gauges.api_trouble.set(overview.trouble.is_some().into());
        gauges.caches_full.set(overview.caches_full.into());
        for (resource, watch) in watches.all() {
            let is_failing = watch.lasting_failure(now.mono).is_some();
            gauges.watch_failing.get_or_create(&ResourceLabels { resource }).set(is_failing.into());
        }
        for &stage in Stage::VARIANTS {
            let stalled = details.iter().flat_map(|detail| &detail.stalls).filter(|stall| stall.stage == stage);
            gauges.stalled_nodes.get_or_create(&StepLabels { step: stage.into() }).set(stalled.count() as i64);
        }
    }

    fn set_fencing(&self, overview: &Overview, details: &[&NodeDetail]) {
        let gauges = &self.gauges;
        for &phase in FencePhase::VARIANTS {
            let nodes = details.iter().flat_map(|detail| &detail.fence).filter(|fence| fence.phase == phase);
            gauges.fence_nodes.get_or_create(&StateLabels { state: phase.into() }).set(nodes.count() as i64);
        }
        let fencing = overview.fencing.as_ref();
        gauges.fencing_stopped.set(fencing.is_some_and(|it| it.stopped.is_some() || it.ledger_error.is_some()).into());
        gauges.latched_nodes.set(fencing.map_or(0, |it| it.latched.len()) as i64);
    }

    fn forget_zone(&self, key: &Name) {
        let (gauges, labels, named) = (&self.gauges, ZoneLabels { zone: key.clone() }, plain(key));
        for family in [&gauges.zone_size, &gauges.zone_unhealthy, &gauges.zone_quiet] {
            family.remove(&labels);
        }
        for family in [&gauges.named_zone_nodes, &gauges.named_zone_ready, &gauges.named_zone_quiet] {
            family.remove(&named);
        }
        gauges.zone_health.remove(&labels);
        self.evictions.remove(&labels);
    }

    fn set_zone(&self, key: &Name, tally: Tally) {
        let ready = tally.counted - tally.unhealthy;
        let health = if tally.counted == 0 { 1.0 } else { f64::from(ready) / f64::from(tally.counted) };
        let labels = ZoneLabels { zone: key.clone() };
        self.gauges.zone_size.get_or_create(&labels).set(tally.counted.into());
        self.gauges.zone_unhealthy.get_or_create(&labels).set(tally.unhealthy.into());
        self.gauges.zone_health.get_or_create(&labels).set(100.0 * health);
        self.gauges.zone_quiet.get_or_create(&labels).set(tally.quiet.into());
        let named = plain(key);
        self.gauges.named_zone_nodes.get_or_create(&named).set(tally.counted.into());
        self.gauges.named_zone_ready.get_or_create(&named).set(ready.into());
        self.gauges.named_zone_quiet.get_or_create(&named).set(tally.quiet.into());
        // A series that starts at 1 shows no increase, so each starts at 0.
        self.evictions.get_or_create(&labels).inc_by(0);
    }

    /// The informer keeps these counts, and the counters only mirror them.
    fn set_watch(&self, resource: &'static str, progress: &WatchProgress) {
        let mirror = |family: &Family<ResourceLabels, Counter>, total: &AtomicU64| {
            let counter = family.get_or_create(&ResourceLabels { resource });
            counter.inner().store(total.load(Ordering::Relaxed), Ordering::Relaxed);
        };
        mirror(&self.gauges.unreadable, &progress.unreadable);
        mirror(&self.gauges.watch_restarts, &progress.restarts);
        mirror(&self.gauges.lists, &progress.lists);
    }
}

fn plain(zone_key: &str) -> ZoneLabels {
    ZoneLabels { zone: zone_name(zone_key).into() }
}

/// Mass silence counts even behind another hold, so that a pause does not silence its alert.
fn is_held_by(detail: &NodeDetail, hold: Hold) -> bool {
    let is_first = detail.hold.as_ref().is_some_and(|shown| shown.hold == hold);
    is_first || (hold == Hold::MassSilence && detail.in_mass_silence)
}

#[cfg(test)]
mod tests {
    use crate::base::time::{Mono, Wall};

    use super::*;

    #[test]
    fn labels_keep_their_names_and_their_order() {
        let metrics = Metrics::new();
        metrics.requests.get_or_create(&RequestLabels { action: "evict", result: "done" }).inc();
        metrics.evictions.get_or_create(&ZoneLabels { zone: "eu:\0:a".into() }).inc();
        let now = Now { mono: Mono::START, wall: Wall::default() };
        let text = metrics.scrape(
            &Settings::default(),
            &Overview::default(),
            &[],
            &ReportedPolicy::default(),
            &Watches::default(),
            now,
        );
        for series in [
            r#"nodepulse_actions_total{action="evict",result="done"} 1"#,
            r#"nodepulse_disagreements_total{action="taint"} 0"#,
            r#"nodepulse_held_nodes{hold="zone-brake"} 0"#,
            r#"nodepulse_lists_total{resource="pods"} 0"#,
            "node_collector_evictions_total{zone=\"eu:\0:a\"} 1",
        ] {
            assert!(text.lines().any(|line| line == series), "{series} is not in {text}");
        }
    }
}
