//! The stock controllers' behaviour, with default flags. Where a guarantee changes the result, the test says so.

use crate::model::*;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, ApiWrite, Event, FailureKind, NodeEvent, StaleCondition};
use crate::nodes::report::ReportedZoneState as ZoneState;

use super::world::*;

pub const UNREACHABLE_BOTH: [&str; 2] = ["unreachable:NoExecute", "unreachable:NoSchedule"];
const NOT_READY_BOTH: [&str; 2] = ["not-ready:NoExecute", "not-ready:NoSchedule"];

pub fn cluster(zone_sizes: &[usize]) -> World {
    World::running(Settings::default(), zone_sizes)
}

fn with_bare_node() -> World {
    let mut w = cluster(&[1]);
    let node = w.bare_node("a-new");
    w.server.put_node(node);
    w
}

fn zone_state(w: &mut World) -> ZoneState {
    w.report().zones[0].state
}

#[test]
fn a_new_node_without_status_is_left_alone_for_the_startup_grace() {
    let mut w = with_bare_node();
    w.run(59.9);
    assert_eq!(w.status("a-new"), None);
}

#[test]
fn after_the_startup_grace_it_gets_four_conditions_that_were_never_posted() {
    let mut w = with_bare_node();
    w.run(60.1);
    let Action::Write(ApiWrite::MarkUnknown(verdict)) = &w.landed[0].1 else { panic!("{:?}", w.landed) };
    assert_eq!(
        verdict.conditions,
        ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"]
            .map(|kind| StaleCondition { kind, ever_posted: false })
    );
}

#[test]
fn at_startup_the_startup_grace_counts_from_creation() {
    let mut w = with_bare_node();
    w.run(40.0);
    w.start();
    let restart = w.now;
    w.run(60.0);
    assert_eq!(w.times(restart, is_verdict), [20.2]);
}

#[test]
fn a_node_with_a_lease_and_no_status_never_times_out_but_counts_as_unhealthy() {
    let mut w = with_bare_node();
    w.add_kubelet("a-new");
    w.kubelet("a-new").posts = false;
    w.run(600.0);
    assert_eq!(w.status("a-new"), None);
    let zone = &w.report().zones[0];
    assert_eq!((zone.ready, zone.nodes), (1, 2));
}

#[test]
fn renewals_alone_keep_a_ready_node_ready() {
    let mut w = cluster(&[2]);
    w.kubelet("a0").posts = false;
    w.run(3600.0);
    assert!(w.sent.is_empty(), "{:?}", w.sent);
}

#[test]
fn status_posts_alone_keep_a_ready_node_ready() {
    let mut w = cluster(&[3]);
    for name in ["a0", "a1"] {
        (w.kubelet(name).renews, w.kubelet(name).chatty) = (false, true);
    }
    w.server.delete_lease("a1");
    w.run(600.0);
    assert!(w.sent.is_empty(), "{:?}", w.sent);
}

#[test]
fn a_silent_node_turns_unknown_is_tainted_and_has_its_pods_marked() {
    let mut w = cluster(&[2]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.stall(&["a0"]);
    w.run(49.9);
    assert_eq!(w.status("a0"), Some(ConditionStatus::True));
    w.run(0.2);
    assert_eq!(w.status("a0"), Some(ConditionStatus::Unknown));
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
    assert!(!w.pod_ready("web"));
}

#[test]
fn an_unchanged_or_deleted_lease_refreshes_nothing() {
    let mut w = cluster(&[3]);
    w.stall(&["a0", "a1"]);
    let stalled = w.now;
    w.run(30.0);
    w.server.put_lease(&"a0".into(), w.server.leases["a0"].renew_time);
    w.server.delete_lease("a1");
    w.run(30.0);
    assert_eq!(w.times(stalled, is_verdict), [50.0, 50.0]);
}

#[test]
fn the_lease_alone_never_ends_unknown() {
    let mut w = cluster(&[2]);
    w.stall(&["a0"]);
    w.run(60.0);
    w.kubelet("a0").renews = true;
    w.run(3600.0);
    assert_eq!(w.status("a0"), Some(ConditionStatus::Unknown));
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
}

#[test]
fn a_status_post_lifts_the_taints_and_cancels_deadlines() {
    let mut w = cluster(&[2]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.stall(&["a0"]);
    w.run(340.0);
    w.resume("a0", true);
    w.run(600.0);
    assert!(w.taints("a0").is_empty() && !w.evicted("web"));
    assert_eq!(w.noticed(|event| matches!(event, Event::EvictionCancelled(_))), 1);
}

#[test]
fn a_new_controller_gives_old_heartbeats_a_whole_grace_period() {
    let mut w = cluster(&[2]);
    w.replicas.clear();
    w.stall(&["a0"]);
    w.run(3600.0);
    w.start();
    let started = w.now;
    w.run(60.0);
    assert_eq!(w.times(started, is_verdict), [50.0]);
}

#[test]
fn a_kubelets_own_false_taints_but_marks_no_pod() {
    let mut w = cluster(&[2]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.resume("a0", false);
    w.run(1.0);
    // Stock would mark this one, though the kubelet is alive.
    w.add_pod("bound-later", "a0", &for_seconds(300));
    w.run(100.0);
    assert_eq!(w.taints("a0"), NOT_READY_BOTH);
    assert!(!w.sent.iter().any(|(_, action)| is_mark(action)));
}

#[test]
fn swaps_need_no_token_and_keep_the_deadline() {
    let mut w = World::running(Settings { eviction_rate: 0.0001, ..Settings::default() }, &[2]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.run(5.0);
    w.resume("a0", false);
    w.stall(&["a0"]);
    let tainted = w.now;
    w.run(50.1);
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
    w.resume("a0", false);
    w.run(0.1);
    assert_eq!(w.taints("a0"), NOT_READY_BOTH);
    w.run(400.0);
    assert_eq!(w.times(tainted, is_delete), [300.0]);
}

#[test]
fn a_queued_node_that_recovers_or_is_deleted_costs_no_token() {
    let mut w = cluster(&[9]);
    w.stall_first('a', 4);
    let stalled = w.now;
    w.run(55.0);
    w.resume("a1", true);
    w.server.delete_node("a2");
    w.run(100.0);
    assert_eq!(w.times(stalled, is_no_execute), [50.0, 60.0]);
    assert_eq!(w.taints("a3"), UNREACHABLE_BOTH);
    assert_eq!(
        w.noticed(|event| matches!(event, Event::Node { node, what: NodeEvent::Deleted, .. } if &*node.name == "a2")),
        1
    );
}

#[test]
fn conditions_and_a_cordon_become_no_schedule_taints() {
    let mut w = cluster(&[2]);
    w.server.edit_node("a0", |node| (node.unschedulable, node.disk_pressure) = (true, Some(ConditionStatus::True)));
    w.run(0.1);
    assert_eq!(w.taints("a0"), ["disk-pressure:NoSchedule", "unschedulable:NoSchedule"]);
    w.server.edit_node("a0", |node| {
        (node.unschedulable, node.disk_pressure) = (false, Some(ConditionStatus::Unknown));
        [node.memory_pressure, node.pid_pressure, node.network_unavailable] = [Some(ConditionStatus::True); 3];
    });
    w.run(0.1);
    assert_eq!(
        w.taints("a0"),
        ["memory-pressure:NoSchedule", "network-unavailable:NoSchedule", "pid-pressure:NoSchedule"]
    );
}

#[test]
fn stable_labels_are_copied_to_beta_ones_and_never_back() {
    let mut w = cluster(&[1]);
    for (key, value) in
        [("kubernetes.io/os", "linux"), ("beta.kubernetes.io/os", "windows"), ("beta.kubernetes.io/arch", "arm64")]
    {
        w.label("a0", key, value);
    }
    w.run(0.1);
    let labels = &w.server.nodes["a0"].labels;
    assert_eq!(["beta.kubernetes.io/os", "kubernetes.io/arch"].map(|key| labels.get(key)), [Some("linux"), None]);
}

#[test]
fn beta_zone_labels_win() {
    let mut w = cluster(&[1]);
    w.label("a0", "failure-domain.beta.kubernetes.io/zone", "old");
    w.label("a0", "topology.kubernetes.io/region", "eu");
    w.run(0.1);
    assert_eq!(w.report().zones.iter().map(|zone| &zone.name).collect::<Vec<_>>(), ["eu/old"]);
}

#[test]
fn a_zone_gets_one_no_execute_taint_every_ten_seconds() {
    let mut w = cluster(&[8]);
    w.stall_first('a', 3);
    let stalled = w.now;
    w.run(200.0);
    assert_eq!(w.times(stalled, is_no_execute), [50.0, 60.0, 70.0]);
}

#[test]
fn two_failures_are_never_a_partial_disruption() {
    let mut w = cluster(&[3]);
    w.stall_first('a', 2);
    w.run(100.0);
    assert_eq!((zone_state(&mut w), w.no_execute_nodes()), (ZoneState::Normal, 2));
}

#[test]
fn the_threshold_itself_is_a_partial_disruption() {
    for (failed, state) in [(10, ZoneState::Normal), (11, ZoneState::PartialDisruption)] {
        let mut w = cluster(&[20]);
        w.stall_first('a', failed);
        w.run(60.0);
        assert_eq!(zone_state(&mut w), state);
    }
}

/// Stock lets one taint slip.
#[test]
fn a_partly_disrupted_small_zone_is_not_tainted() {
    let mut w = cluster(&[50]);
    w.stall_first('a', 28);
    w.run(600.0);
    assert_eq!((zone_state(&mut w), w.no_execute_nodes()), (ZoneState::PartialDisruption, 0));
}

#[test]
fn a_partly_disrupted_large_zone_gets_one_taint_every_hundred_seconds() {
    let mut w = cluster(&[51]);
    w.stall_first('a', 29);
    let stalled = w.now;
    w.run(300.0);
    assert_eq!(zone_state(&mut w), ZoneState::PartialDisruption);
    assert_eq!(w.times(stalled, is_no_execute), [50.0, 150.0, 250.0]);
}

#[test]
fn a_wholly_lost_zone_beside_a_healthy_one_is_tainted_at_the_normal_rate() {
    let mut w = cluster(&[4, 4]);
    w.stall_first('a', 4);
    let stalled = w.now;
    w.run(200.0);
    assert_eq!(zone_state(&mut w), ZoneState::FullDisruption);
    assert_eq!(w.times(stalled, is_no_execute), [50.0, 60.0, 70.0, 80.0]);
}

fn in_full_disruption() -> World {
    let mut w = cluster(&[4]);
    w.label("a3", EXCLUDE_DISRUPTION, "");
    w.resume("a0", false);
    w.run(30.0);
    assert_eq!(w.no_execute_nodes(), 1);
    w.resume("a1", false);
    w.resume("a2", false);
    w.run(100.0);
    w
}

#[test]
fn full_disruption_lifts_no_execute_taints_though_an_excluded_node_is_ready() {
    let mut w = in_full_disruption();
    assert!(w.report().full_disruption);
    assert_eq!(w.no_execute_nodes(), 0);
    assert_eq!(w.taints("a0"), ["not-ready:NoSchedule"]);
}

#[test]
fn after_full_disruption_tainting_resumes_in_ten_seconds_and_graces_restart() {
    let mut w = in_full_disruption();
    w.stall(&["a1"]);
    w.run(20.0);
    w.resume("a2", true);
    let ended = w.now;
    w.run(55.0);
    assert_eq!(w.times(ended, is_no_execute)[..2], [10.0, 20.0]);
    assert_eq!(w.times(ended, is_verdict), [50.0]);
}

#[test]
fn a_failed_mark_is_retried_and_does_not_stop_the_others() {
    let mut w = cluster(&[2]);
    w.add_pod("unlucky", "a0", &for_seconds(300));
    w.add_pod("other", "a0", &for_seconds(300));
    w.network = Box::new(|action| {
        action.pod().filter(|pod| &*pod.name == "unlucky").map(|_| Mishap::Fail(FailureKind::Server))
    });
    w.stall(&["a0"]);
    w.run(52.0);
    assert_eq!((w.pod_ready("unlucky"), w.pod_ready("other")), (true, false));
    w.network = Box::new(|_| None);
    w.run(5.0);
    assert!(!w.pod_ready("unlucky"));
}

#[test]
fn a_ready_pod_that_is_bound_to_an_unknown_node_is_marked() {
    let mut w = cluster(&[2]);
    w.stall(&["a0"]);
    w.run(100.0);
    w.add_pod("late", "a0", &for_seconds(300));
    w.run(0.1);
    assert!(!w.pod_ready("late"));
}

fn with_pod(tolerations: &[Toleration]) -> World {
    let mut w = cluster(&[2]);
    w.add_pod("web", "a0", tolerations);
    w.run(5.0);
    w
}

#[test]
fn a_pod_without_a_toleration_gets_the_condition_and_is_then_deleted() {
    let mut w = with_pod(&[]);
    w.taint("a0", "maintenance");
    w.run(0.1);
    assert_eq!(w.landed.iter().map(|(_, action)| action.verb()).collect::<Vec<_>>(), ["mark-disrupted", "evict"]);
    assert_eq!(w.noticed(|event| matches!(event, Event::EvictionStarted(_))), 1);
}

#[test]
fn the_first_matching_toleration_decides_and_one_without_seconds_lasts() {
    let mut w = with_pod(&[tolerates("maintenance", None), tolerates("", Some(1))]);
    w.taint("a0", "maintenance");
    w.run(3600.0);
    assert!(!w.evicted("web"));
}

#[test]
fn a_toleration_of_another_value_does_not_match() {
    let mut w =
        with_pod(&[Toleration { key: "maintenance".into(), operator: Operator::Equal("os".into()), seconds: None }]);
    w.taint("a0", "maintenance");
    w.run(0.1);
    assert!(w.evicted("web"));
}

#[test]
fn the_shortest_toleration_counts() {
    let mut w = with_pod(&[tolerates("x", Some(9)), tolerates("y", Some(4))]);
    w.taint("a0", "x");
    w.taint("a0", "y");
    let tainted = w.now;
    w.run(20.0);
    assert_eq!(w.times(tainted, is_delete), [4.0]);
}

/// Stock keeps the old deadline.
#[test]
fn an_edited_toleration_moves_the_deadline_either_way() {
    for (seconds, goes) in [(90, 90.0), (20, 20.0), (0, 10.0)] {
        let mut w = with_pod(&[tolerates("x", Some(60))]);
        w.taint("a0", "x");
        let tainted = w.now;
        w.run(10.0);
        w.server.edit_pod("web", |pod| pod.tolerations = [tolerates("x", Some(seconds))].into());
        w.run(100.0);
        assert_eq!(w.times(tainted, is_delete), [goes]);
    }
}

#[test]
fn an_untolerated_taint_cuts_a_running_toleration_short() {
    let mut w = with_pod(&[tolerates("x", Some(60))]);
    w.taint("a0", "x");
    w.run(10.0);
    w.taint("a0", "y");
    w.run(0.1);
    assert!(w.evicted("web"));
}

#[test]
fn removing_the_only_timed_taint_cancels_the_deadline() {
    let mut w = with_pod(&[tolerates("x", None), tolerates("y", Some(60))]);
    w.taint("a0", "x");
    w.taint("a0", "y");
    w.run(10.0);
    w.untaint("a0", "y");
    w.run(600.0);
    assert!(!w.evicted("web"));
    assert_eq!(w.noticed(|event| matches!(event, Event::EvictionCancelled(_))), 1);
}

/// The stored binding has whole seconds, and a pod that is seen at once is known to be no older.
#[test]
fn under_an_old_taint_a_toleration_counts_from_the_binding() {
    let mut w = cluster(&[2]);
    w.taint("a0", "x");
    w.run(600.0);
    w.add_pod("web", "a0", &[tolerates("x", Some(4))]);
    let bound = w.now;
    w.run(10.0);
    assert_eq!(w.times(bound, is_delete), [4.0]);
}

#[test]
fn each_controller_can_run_alone() {
    for (lifecycle, eviction) in [(true, false), (false, true)] {
        let mut w = World::running(Settings { lifecycle, eviction, ..Settings::default() }, &[3]);
        w.add_pod("web", "a1", &[]);
        w.taint("a1", "x");
        w.stall(&["a0"]);
        w.run(100.0);
        assert_eq!((w.status("a0") == Some(ConditionStatus::Unknown), w.evicted("web")), (lifecycle, eviction));
    }
}
