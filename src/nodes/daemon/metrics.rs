//! The stock controllers' metrics under their own names, and ours after `nodepulse_`. The two that name nodes are bounded.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use strum::VariantArray;

use crate::api::informer::WatchProgress;
use crate::base::time::{Mono, Now};
use crate::model::{Name, zone_name};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{
    FencePhase, FenceReason, FenceView, Hold, NodeDetail, NodeView, Overview, Remedy, Stage, Tally,
};
use crate::nodes::history::grace::GAP_BOUNDS;
use crate::runtime::metrics::{Labels, Scrape, labels};

use super::sources::Watches;

/// This bounds the series that have a node's name.
const MOST_NAMED_NODES: usize = 100;
const DELETION_BUCKETS: [f64; 12] = [0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 120.0, 180.0, 240.0];

/// What is counted between scrapes.
pub struct Metrics {
    /// By the zone's key.
    pub evictions: Mutex<BTreeMap<Name, u64>>,
    pub node_health_duration: Histogram,
    pub all_nodes_health_duration: Histogram,
    pub pod_deletions: Counter,
    pub pod_deletion_duration: Histogram,
    pub events_dropped: Counter,
    pub requests: Family<[(&'static str, &'static str); 2], Counter>,
    pub gaps: Family<Labels, Histogram, fn() -> Histogram>,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            evictions: Mutex::default(),
            node_health_duration: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            all_nodes_health_duration: Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            pod_deletions: Counter::default(),
            pod_deletion_duration: Histogram::new(DELETION_BUCKETS),
            events_dropped: Counter::default(),
            requests: Family::default(),
            gaps: Family::new_with_constructor(|| Histogram::new(GAP_BOUNDS)),
        }
    }

    /// Adds these counts, and all that the engine's views and the watches show.
    pub fn scrape(
        &self,
        settings: &Settings,
        overview: &Overview,
        details: &[&NodeDetail],
        watches: &Watches,
        now: Now,
    ) -> Scrape {
        let mut scrape = Scrape::default();
        // A gauge, because Prometheus' older text format has no type for information.
        let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
        scrape.gauges("nodepulse_build_info", "Always 1, with the release in a label", [(version, 1)]);
        scrape.gauge("nodepulse_leader", "1 while this replica may write", overview.leading && !settings.dry_run);
        scrape.gauge("nodepulse_dry_run", "1 in a dry run", settings.dry_run);
        let is_paused = overview.pause.as_ref().is_some_and(|pause| pause.holds_at(now.wall));
        scrape.gauge("nodepulse_paused", "1 while a pause is in force", is_paused);
        self.add_counts(&mut scrape);
        self.add_zones(&mut scrape, overview);
        add_nodes(&mut scrape, settings, details, now.mono);
        add_troubles(&mut scrape, overview, watches, now.mono);
        add_fencing(&mut scrape, overview, details);
        scrape
    }

    fn add_counts(&self, scrape: &mut Scrape) {
        scrape.add(
            "node_collector_update_node_health_duration_seconds",
            "Time from a heartbeat's or reply's arrival until the decisions that follow from it",
            &self.node_health_duration,
        );
        scrape.add(
            "node_collector_update_all_nodes_health_duration_seconds",
            "Time spent on all nodes in one monitor period",
            &self.all_nodes_health_duration,
        );
        scrape.add(
            "taint_eviction_controller_pod_deletions",
            "Pods deleted for a NoExecute taint",
            &self.pod_deletions,
        );
        scrape.add(
            "taint_eviction_controller_pod_deletion_duration_seconds",
            "Time from a pod's deadline to its deletion",
            &self.pod_deletion_duration,
        );
        scrape.add("nodepulse_events_dropped", "Events that were not written", &self.events_dropped);
        scrape.add("nodepulse_actions", "Reads and writes that the engine asked for, by result", &self.requests);
        scrape.add("nodepulse_heartbeat_gap_seconds", "Time between a node's renewals, less API outages", &self.gaps);
    }

    fn add_zones(&self, scrape: &mut Scrape, overview: &Overview) {
        let by_key = || overview.zones.iter().map(|zone| (labels([("zone", &zone.key)]), zone.tally));
        let by_name = || overview.zones.iter().map(|zone| (labels([("zone", &zone_name(&zone.key))]), zone.tally));
        let ready = |tally: Tally| tally.counted - tally.unhealthy;
        let health =
            |it: Tally| if it.counted == 0 { 100.0 } else { 100.0 * (f64::from(ready(it)) / f64::from(it.counted)) };
        let size = by_key().map(|(zone, tally)| (zone, tally.counted));
        scrape.gauges("node_collector_zone_size", "Counted nodes in the zone", size);
        let unhealthy = by_key().map(|(zone, tally)| (zone, tally.unhealthy));
        scrape.gauges("node_collector_unhealthy_nodes_in_zone", "Counted nodes that are not Ready", unhealthy);
        let healths = by_key().map(|(zone, tally)| (zone, health(tally)));
        scrape.float_gauges("node_collector_zone_health", "Percentage of counted nodes that are Ready", healths);
        let nodes = by_name().map(|(zone, tally)| (zone, tally.counted));
        scrape.gauges("nodepulse_zone_nodes", "Counted nodes in the zone", nodes);
        let ready = by_name().map(|(zone, tally)| (zone, ready(tally)));
        scrape.gauges("nodepulse_zone_ready_nodes", "Counted nodes that are Ready", ready);
        let quiet = by_name().map(|(zone, tally)| (zone, tally.quiet));
        scrape.gauges("nodepulse_zone_quiet_nodes", "Counted nodes whose heartbeat is late", quiet);

        let mut evictions = self.evictions.lock();
        // A series that starts at 1 shows no increase, so each zone has one from the start.
        let total = |key: &Name| (key.clone(), evictions.get(key).copied().unwrap_or(0));
        *evictions = overview.zones.iter().map(|zone| total(&zone.key)).collect();
        let totals = evictions.iter().map(|(zone, total)| (labels([("zone", zone)]), *total));
        scrape.counters("node_collector_evictions", "Nodes tainted NoExecute from the zone's queue", totals);
    }
}

fn add_nodes(scrape: &mut Scrape, settings: &Settings, details: &[&NodeDetail], now: Mono) {
    let held_by = |hold: Hold| details.iter().filter(|detail| is_held_by(detail, hold)).count();
    let held = Hold::VARIANTS.iter().map(|hold| (labels([("hold", hold.into())]), held_by(*hold)));
    scrape.gauges("nodepulse_held_nodes", "Nodes whose next step is held back", held);
    let stalled_at = |stage: Stage| details.iter().flat_map(|it| &it.stalls).filter(|it| it.stage == stage).count();
    let stalled = Stage::VARIANTS.iter().map(|stage| (labels([("step", stage.into())]), stalled_at(*stage)));
    scrape.gauges("nodepulse_stalled_nodes", "Nodes with a step that is long due", stalled);
    // A dry run deletes nothing, so nothing is overdue with it.
    let overdue = details.iter().flat_map(|detail| &detail.pods).filter(|pod| pod.allowed <= now && !settings.dry_run);
    scrape.gauge("nodepulse_overdue_pods", "Pods that are due, not held and not deleted", overdue.count());
    let suspects = details.iter().filter(|detail| detail.suspect.is_some()).count();
    scrape.gauge(
        "nodepulse_suspect_nodes",
        "Nodes whose machine does not answer, and whose heartbeat is late",
        suspects,
    );
    let stuck: usize = details.iter().map(|detail| detail.stuck_pods).sum();
    scrape.gauge("nodepulse_stuck_pods", "Deleted pods that their StatefulSets cannot replace", stuck);
}

/// A mass silence has an alert of its own, and its pods probably run.
pub fn add_stranded<'a>(scrape: &mut Scrape, nodes: impl Iterator<Item = &'a (Name, NodeView)>) {
    let details = nodes.filter_map(|(node, view)| Some((node, view.detail.as_ref().filter(|it| !it.in_mass_silence)?)));
    let pods = details.flat_map(|(node, detail)| detail.stranded.iter().map(move |pod| (node, pod)));
    let pods = pods.filter(|(_, pod)| pod.remedy != Remedy::AwaitFence);
    let named: BTreeSet<_> = pods.map(|(node, it)| (node, &it.workload, it.remedy)).collect();
    let named = named.into_iter().take(MOST_NAMED_NODES).map(|(node, workload, remedy)| {
        (labels([("node", node), ("workload", workload), ("remedy", remedy.into())]), 1)
    });
    scrape.gauges("nodepulse_stranded_workload", "1 for a workload that needs a person, with its dead node", named);
}

/// Mass silence counts even behind another hold, so that a pause does not silence its alert.
fn is_held_by(detail: &NodeDetail, hold: Hold) -> bool {
    let is_first = detail.hold.as_ref().is_some_and(|shown| shown.hold == hold);
    is_first || (hold == Hold::MassSilence && detail.in_mass_silence)
}

/// Everything that keeps the controller from its job (C7).
fn add_troubles(scrape: &mut Scrape, overview: &Overview, watches: &Watches, now: Mono) {
    scrape.gauge("nodepulse_blind", "1 while grace periods stand still", overview.blind_since.is_some());
    let blind_seconds = Counter::<f64, AtomicU64>::default();
    blind_seconds.inc_by(overview.blind_total.as_secs_f64());
    scrape.add("nodepulse_blind_seconds", "The length of all API outages that have ended", &blind_seconds);
    scrape.gauge("nodepulse_api_trouble", "1 while probes or urgent writes fail", overview.trouble.is_some());
    scrape.gauge("nodepulse_caches_full", "1 once everything has been listed", overview.caches_full);
    let failing = watches.all().map(|(name, it)| (labels([("resource", name)]), it.lasting_failure(now).is_some()));
    scrape.gauges("nodepulse_watch_failing", "1 while a list or watch fails", failing);
    let totals = |of: fn(&WatchProgress) -> &AtomicU64| {
        let large = [("nodes", &watches.nodes), ("leases", &watches.leases), ("pods", &watches.pods)];
        large.map(|(name, watch)| (labels([("resource", name)]), of(watch).load(Ordering::Relaxed)))
    };
    scrape.counters("nodepulse_unreadable_objects", "Objects skipped as undecodable", totals(|it| &it.unreadable));
    scrape.counters("nodepulse_watch_restarts", "Watches reopened because they stalled", totals(|it| &it.restarts));
    scrape.counters("nodepulse_lists", "Lists that were read to their end", totals(|it| &it.lists));
}

fn add_fencing(scrape: &mut Scrape, overview: &Overview, details: &[&NodeDetail]) {
    let fences = || details.iter().flat_map(|detail| &detail.fence);
    let nodes_in = |phase: FencePhase| fences().filter(|fence| fence.phase == phase).count();
    let nodes = FencePhase::VARIANTS.iter().map(|phase| (labels([("state", phase.into())]), nodes_in(*phase)));
    scrape.gauges("nodepulse_fence_nodes", "Nodes by the state of their fence", nodes);
    let named: BTreeSet<_> = fences().filter_map(|fence| Some((attention(fence)?, &fence.node))).collect();
    let named =
        named.into_iter().take(MOST_NAMED_NODES).map(|(cause, node)| (labels([("cause", cause), ("node", node)]), 1));
    scrape.gauges("nodepulse_fence_attention", "1 for a node whose fence may need a person", named);
    let fencing = overview.fencing.as_ref();
    let is_stopped = fencing.is_some_and(|it| it.stopped.is_some() || it.ledger_error.is_some());
    scrape.gauge("nodepulse_fencing_stopped", "1 during a halt, or while the ledger fails", is_stopped);
    let latched = fencing.map_or(0, |it| it.latched.len());
    scrape.gauge("nodepulse_latched_nodes", "Nodes that are not powered off again", latched);
}

/// A person who has confirmed a machine off knows that it is.
fn attention(fence: &FenceView) -> Option<&'static str> {
    match fence.reason {
        FenceReason::AwaitsReplica { .. } => Some("awaits-replica"),
        FenceReason::LeftOff if fence.origin.as_ref().is_some_and(|it| it.confirmed_by.is_none()) => Some("left-off"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::nodes::engine::tests::world::World;

    use super::*;

    #[test]
    fn labels_keep_their_names_and_their_order() {
        let metrics = Metrics::new();
        metrics.requests.get_or_create(&[("action", "evict"), ("result", "done")]).inc();
        metrics.evictions.lock().extend([(":\0:a".into(), 1), ("gone".into(), 1)]);
        let w = World::running(Settings::default(), &[1]);
        let overview = w.replicas[0].engine.overview();
        let text = metrics.scrape(&w.settings, &overview, &[], &Watches::default(), w.moment()).text();
        for series in [
            r#"nodepulse_actions_total{action="evict",result="done"} 1"#,
            r#"nodepulse_held_nodes{hold="zone-brake"} 0"#,
            r#"nodepulse_lists_total{resource="pods"} 0"#,
            "node_collector_evictions_total{zone=\":\0:a\"} 1",
        ] {
            assert!(text.lines().any(|line| line == series), "{series} is not in {text}");
        }
        assert!(!text.contains("gone"), "{text}");
    }
}
