//! The rules of `docs/guarantees.md`, under their names there.

use chrono::TimeDelta;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, ApiRead, Event, FailureKind, Hold, Input};

use super::scenarios::{UNREACHABLE_BOTH, cluster};
use super::server::Kind;
use super::world::*;

fn unknown(w: &World) -> Vec<&str> {
    w.server.nodes.values().filter(|node| node.is_unknown()).map(|node| &*node.name).collect()
}

fn is_harm(action: &Action) -> bool {
    is_mark(action) || is_no_execute(action) || is_delete(action)
}

/// One pod on each node, under the node's name.
pub fn with_pods(mut w: World, toleration: i64) -> World {
    for name in w.server.nodes.keys().cloned().collect::<Vec<_>>() {
        w.add_pod(&name, &name, &for_seconds(toleration));
    }
    w.run(2.0);
    w
}

#[test]
fn v2_verdicts_wait_neither_for_pod_writes_nor_for_the_pod_list() {
    let mut w = cluster(&[9]);
    (0..100).for_each(|number| w.add_pod(&format!("web-{number}"), "a0", &for_seconds(300)));
    w.network = Box::new(|action| action.pod().map(|_| Mishap::Delay(secs(10.0))));
    let start = w.now;
    w.stall(&["a0"]);
    w.run(1.5);
    w.stall(&["a1"]);
    w.run(60.0);
    assert_eq!(w.times(start, is_verdict), [50.0, 51.5]);

    w.stall(&["a2"]);
    w.start();
    w.watch(Kind::Pods).stalled_until = Mono::NEVER;
    w.run(50.1);
    assert_eq!(unknown(&w), ["a0", "a1", "a2"]);
}

#[test]
fn v3_a_stalled_lease_watch_condemns_only_the_dead() {
    let mut w = with_pods(cluster(&[5]), 0);
    w.stall(&["a0"]);
    w.run(1.0);
    w.watch(Kind::Leases).stalled_until = Mono::NEVER;
    w.run(600.0);
    assert_eq!(unknown(&w), ["a0"]);
    assert!(w.evicted("a0"));
}

#[test]
fn v3_a_status_post_that_the_watch_missed_defeats_the_verdict() {
    let mut w = cluster(&[3]);
    (w.kubelet("a0").renews, w.kubelet("a0").chatty) = (false, true);
    w.watch(Kind::Nodes).stalled_until = Mono::NEVER;
    w.run(600.0);
    assert!(unknown(&w).is_empty());
}

#[test]
fn v3_many_expiries_share_one_list() {
    let mut w = cluster(&[100, 100]);
    w.stall_first('a', 100);
    w.run(51.0);
    assert_eq!(unknown(&w).len(), 100);
    let reads = w.sent.iter().filter(|(_, action)| {
        matches!(action, Action::Read(ApiRead::ReadLease(_)) | Action::Read(ApiRead::ListLeases))
    });
    assert_eq!(reads.count(), 32, "the list, and the single reads that fill the lane while it is in flight");
}

#[test]
fn v4_blind_time_is_added_to_every_deadline() {
    let mut w = cluster(&[4]);
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(19.4);
    w.outage(300.0);
    w.run(400.0);
    assert_eq!(unknown(&w), ["a0"]);
    assert_eq!(w.times(stalled, is_verdict), [349.9]);
    assert_eq!(w.noticed(|event| matches!(event, Event::MassSilence(_))), 0, "blind time makes no node quiet");
}

#[test]
fn v4_a_flaky_server_cannot_hide_a_dead_node_for_ever() {
    let mut w = cluster(&[4]);
    w.stall(&["a0"]);
    for _ in 0..5 {
        w.outage(20.0);
        w.run(35.0);
    }
    assert_eq!(unknown(&w), ["a0"]);
}

#[test]
fn v4_no_verdict_is_given_while_an_older_probe_is_unanswered() {
    let mut w = cluster(&[2]);
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(49.0);
    w.network = Box::new(|action| matches!(action, Action::Read(ApiRead::Probe)).then_some(Mishap::Delay(secs(3.0))));
    w.run(10.0);
    assert_eq!(w.times(stalled, is_verdict), [52.5]);
}

#[test]
fn v4_a_server_that_only_reads_condemns_nobody() {
    for has_lock in [true, false] {
        let mut w = cluster(&[4]);
        w.stall_first('a', 4);
        w.network = Box::new(|action| action.is_write().then_some(Mishap::Fail(FailureKind::Server)));
        for _ in 0..60 {
            let now = w.moment();
            if has_lock {
                w.replicas[0].engine.handle(Input::LockWrite { sent: now.mono, error: Some("read-only".into()) }, now);
            }
            w.run(2.0);
        }
        w.network = Box::new(|_| None);
        w.run(9.0);
        (1..4).for_each(|index| w.resume(&format!("a{index}"), true));
        w.run(60.0);
        assert_eq!(w.times(Mono::START, is_verdict).len(), 1);
        assert_eq!(unknown(&w), ["a0"]);
    }
}

#[test]
fn v4_a_frozen_controller_does_not_count_the_time_it_missed() {
    let mut w = cluster(&[4]);
    w.replicas[0].frozen_until = w.now + secs(200.0);
    w.outage(199.0);
    w.run(400.0);
    assert!(w.landed.is_empty(), "{:?}", w.landed);
}

#[test]
fn v5_a_renewal_counts_whichever_way_the_clock_moved() {
    let mut w = cluster(&[3]);
    w.kubelet("a0").skew = TimeDelta::hours(-1);
    w.server.put_lease(&"a1".into(), None);
    w.replicas[0].skew = TimeDelta::hours(5);
    w.run(600.0);
    assert!(w.sent.is_empty(), "{:?}", w.sent);
}

#[test]
fn v6_a_node_created_again_starts_afresh_even_if_the_deletion_was_missed() {
    for watch_expires in [false, true] {
        let mut w = cluster(&[2]);
        w.stall(&["a0"]);
        w.run(45.0);
        let again = Node { uid: w.server.new_uid(), ..w.server.nodes["a0"].clone() };
        w.server.delete_node("a0");
        w.server.put_node(again);
        if watch_expires {
            w.watch(Kind::Nodes).cursor = None;
        }
        let created = w.now;
        w.run(60.0);
        assert_eq!(w.times(created, is_verdict), [50.0]);
    }
}

#[test]
fn p1_pods_are_marked_after_false_after_a_restart_and_when_they_turn_ready_again() {
    let mut w = with_pods(cluster(&[3]), 3600);
    w.resume("a0", false);
    w.stall(&["a0"]);
    w.run(50.1);
    assert!(!w.pod_ready("a0"));

    w.server.edit_pod("a0", |pod| pod.ready = true);
    w.run(0.1);
    assert!(!w.pod_ready("a0"));

    w.server.edit_pod("a0", |pod| pod.ready = true);
    w.start();
    let restart = w.now;
    w.run(30.0);
    assert_eq!(w.times(restart, is_mark), [25.0]);
}

#[test]
fn p1_an_unknown_node_that_was_heard_gets_a_whole_grace_before_its_pods_are_marked() {
    let mut w = cluster(&[3]);
    w.stall(&["a0"]);
    w.run(60.0);
    w.kubelet("a0").renews = true;
    w.run(20.0);
    w.add_pod("web", "a0", &for_seconds(3600));
    w.run(100.0);
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(60.0);
    assert_eq!(w.times(Mono::START, is_mark).len(), 1);
    assert_eq!(w.times(stalled, is_mark), [50.0]);
}

#[test]
fn p2_queued_marks_are_dropped_when_the_node_is_heard() {
    let mut w = cluster(&[3]);
    (0..100).for_each(|number| w.add_pod(&format!("web-{number}"), "a0", &for_seconds(3600)));
    w.network = Box::new(|action| action.pod().map(|_| Mishap::Delay(secs(1.0))));
    w.stall(&["a0"]);
    w.run(50.5);
    w.server.put_lease(&"a0".into(), Some(w.wall()));
    w.run(30.0);
    assert_eq!(w.times(Mono::START, is_mark).len(), 8, "only those in flight");
}

#[test]
fn p2_a_pod_that_its_kubelet_made_ready_is_not_marked_from_stalled_watches() {
    let mut w = with_pods(cluster(&[3]), 3600);
    w.stall(&["a0"]);
    w.run(51.0);
    w.watch(Kind::Nodes).stalled_until = Mono::NEVER;
    w.watch(Kind::Leases).stalled_until = Mono::NEVER;
    w.resume("a0", true);
    w.run(20.0);
    assert_eq!(w.times(Mono::START, is_mark).len(), 1);
    assert!(w.taints("a0").is_empty());
}

/// All but one node of each zone stall, spread over a renewal interval.
fn in_mass_silence(settings: Settings) -> World {
    let mut w = with_pods(World::running(settings, &[4, 4]), 0);
    for name in ["a0", "b0", "a1", "b1", "a2", "b2"] {
        w.stall(&[name]);
        w.run(1.5);
    }
    w.run(300.0);
    w
}

#[test]
fn p3_mass_silence_gives_verdicts_and_no_schedule_but_harms_no_pod() {
    let mut w = in_mass_silence(Settings { unhealthy_zone_threshold: 1.0, ..Settings::default() });
    assert_eq!(unknown(&w).len(), 6);
    assert_eq!(w.taints("a0"), ["unreachable:NoSchedule"]);
    assert_eq!(w.times(Mono::START, is_harm), [0.0; 0]);
    assert_eq!(w.hold("a0"), Some(Hold::MassSilence));
}

#[test]
fn p3_can_be_switched_off() {
    let w = in_mass_silence(Settings { mass_silence_threshold: None, ..Settings::default() });
    assert_eq!(w.times(Mono::START, is_mark).len(), 6);
}

#[test]
fn p3_its_end_gives_one_more_grace_even_to_a_node_whose_lease_resumes() {
    let mut w = in_mass_silence(Settings { eviction_rate: 100.0, ..Settings::default() });
    ["a0", "b0", "b1", "b2"].into_iter().for_each(|name| w.resume(name, true));
    w.kubelet("a1").renews = true;
    let ended = w.now;
    w.run(60.0);
    assert_eq!(w.times(ended, is_no_execute), [50.0, 50.0]);
    assert_eq!(w.times(ended, is_mark), [50.0], "only the node that is still silent");
}

#[test]
fn p3_keeps_a_taint_that_came_before_but_stops_its_evictions() {
    let mut w = with_pods(cluster(&[4]), 100);
    w.stall(&["a0"]);
    w.run(60.0);
    w.stall(&["a1", "a2"]);
    w.run(600.0);
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
    assert!(!w.evicted("a0"));
}

#[test]
fn p3_one_lost_zone_fails_over_but_a_zone_without_workers_does_not_count() {
    for (other_zone_has_workers, marks) in [(true, 3), (false, 0)] {
        let mut w = with_pods(cluster(&[3, 1]), 300);
        if !other_zone_has_workers {
            w.label("b0", "node-role.kubernetes.io/control-plane", "");
        }
        w.stall_first('a', 3);
        w.run(100.0);
        assert_eq!(w.times(Mono::START, is_mark).len(), marks);
    }
}

#[test]
fn p3_a_node_that_always_renews_slowly_is_not_quiet_between_renewals() {
    let mut w = cluster(&[4]);
    (0..4).for_each(|index| w.kubelet(&format!("a{index}")).interval = secs(40.0));
    w.run(300.0);
    w.events.clear();
    w.sent.clear();
    w.run(600.0);
    assert!(w.sent.is_empty() && w.events.is_empty(), "{:?} {:?}", w.sent, w.events);
}

#[test]
fn e1_the_first_deadline_of_an_outage_knows_the_outages_size() {
    let mut w = cluster(&[5, 5]);
    for name in ["a0", "a1", "a2"] {
        w.stall(&[name]);
        w.run(4.0);
    }
    w.run(39.0);
    assert_eq!(unknown(&w), ["a0"]);
    assert_eq!(w.hold("a0"), Some(Hold::ZoneBrake));
    assert_eq!(
        w.report().zones[0].state,
        crate::nodes::report::ReportedZoneState::Normal,
        "states count as stock does"
    );
    w.run(600.0);
    assert_eq!(w.no_execute_nodes(), 0);
}

#[test]
fn e1_a_rate_of_zero_taints_nothing() {
    let mut w = World::running(Settings { eviction_rate: 0.0, ..Settings::default() }, &[4]);
    w.stall(&["a0"]);
    w.run(3600.0);
    assert_eq!(w.taints("a0"), ["unreachable:NoSchedule"]);
}

#[test]
fn e1_a_zone_of_excluded_nodes_keeps_the_rate_and_stops_in_full_disruption() {
    let mut w = cluster(&[1, 3]);
    (0..3).for_each(|index| w.label(&format!("b{index}"), EXCLUDE_DISRUPTION, "true"));
    w.stall_first('b', 3);
    let stalled = w.now;
    w.run(65.0);
    w.resume("a0", false);
    w.run(100.0);
    assert_eq!((w.times(stalled, is_no_execute), w.no_execute_nodes()), (vec![50.0, 60.0], 0));
}

fn full_disruption_with_a_failing_lift() -> World {
    let mut w = with_pods(cluster(&[2]), 30);
    w.resume("a0", false);
    w.run(5.0);
    w.network =
        Box::new(|action| action.node().filter(|_| action.is_write()).map(|_| Mishap::Fail(FailureKind::Refusal)));
    w.resume("a1", false);
    w.run(100.0);
    w
}

#[test]
fn e1_full_disruption_holds_evictions_even_while_the_taint_cannot_be_lifted() {
    let mut w = full_disruption_with_a_failing_lift();
    assert_eq!((w.no_execute_nodes(), w.evicted("a0"), w.hold("a0")), (1, false, Some(Hold::FullDisruption)));
}

#[test]
fn e1_a_change_of_leader_does_not_beat_the_rate() {
    assert_eq!(taints_across_a_handover(0.0), [50.0, 62.0]);
    assert_eq!(taints_across_a_handover(4.0), [50.0, 62.0]);
}

/// Two nodes die. The leader taints one and ends, and the standby's watch of Nodes runs this far behind.
fn taints_across_a_handover(lag: f64) -> Vec<f64> {
    let mut w = cluster(&[8]);
    w.replicas.push(w.replica(Settings::default(), false));
    w.replicas[1].watches[Kind::Nodes as usize].lag = secs(lag);
    w.stall_first('a', 2);
    let stalled = w.now;
    w.run(52.0);
    w.replicas.remove(0);
    w.replicas[0].leading = true;
    w.run(30.0);
    w.times(stalled, is_no_execute)
}

#[test]
fn e1_a_new_leader_whose_watch_is_current_taints_at_once() {
    let mut w = cluster(&[8]);
    w.replicas.push(w.replica(Settings::default(), false));
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(49.0);
    w.replicas.remove(0);
    w.replicas[0].leading = true;
    w.run(30.0);
    assert_eq!(w.times(stalled, is_no_execute), [50.0]);
}

#[test]
fn e2_our_taints_come_back_and_go_in_one_write() {
    let mut w = cluster(&[3]);
    w.stall(&["a0"]);
    w.run(70.0);
    w.untaint("a0", UNREACHABLE);
    w.taint("a0", "theirs");
    w.run(0.1);
    assert_eq!(w.taints("a0"), ["theirs:NoExecute", "unreachable:NoExecute", "unreachable:NoSchedule"]);
    let before = w.landed.len();
    w.resume("a0", true);
    w.run(1.0);
    assert_eq!((w.taints("a0"), w.landed.len()), (vec!["theirs:NoExecute".to_owned()], before + 1));
}

#[test]
fn e2_a_lifecycle_taint_on_a_ready_node_is_removed_and_evicts_nobody() {
    let mut w = with_pods(cluster(&[3]), 0);
    w.taint("a0", UNREACHABLE);
    w.run(10.0);
    assert!(w.taints("a0").is_empty() && !w.evicted("a0"));
}

#[test]
fn e3_a_deadline_survives_a_restart_and_is_never_early() {
    let mut w = with_pods(cluster(&[3]), 300);
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(200.0);
    w.start();
    w.run(300.0);
    assert_eq!(w.times(stalled, is_delete), [350.2]);
}

#[test]
fn e3_a_taint_that_landed_late_counts_from_its_time_added_only_after_a_restart() {
    for (restarts, goes) in [(false, 158.0), (true, 150.2)] {
        let mut w = with_pods(cluster(&[3]), 100);
        w.network = Box::new(|action| is_no_execute(action).then_some(Mishap::Delay(secs(8.0))));
        w.stall(&["a0"]);
        let stalled = w.now;
        w.run(70.0);
        assert_eq!(w.times(stalled, is_no_execute), [58.0]);
        if restarts {
            w.start();
        }
        w.run(100.0);
        assert_eq!(w.times(stalled, is_delete), [goes]);
    }
}

#[test]
fn e3_a_foreign_taints_own_time_is_not_trusted() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &[tolerates("x", Some(300))]);
    w.taint("a0", "x");
    w.run(200.0);
    w.start();
    let restart = w.now;
    w.run(400.0);
    assert_eq!(w.times(restart, is_delete), [300.0]);
}

#[test]
fn e3_after_blind_time_kubelets_get_as_long_again_up_to_half_a_grace() {
    for (outage, goes) in [(10.0, 114.4), (100.0, 219.4)] {
        let mut w = with_pods(cluster(&[3]), 50);
        w.run(3.0);
        w.stall(&["a0"]);
        let stalled = w.now;
        w.run(94.4);
        w.outage(outage);
        w.run(300.0);
        assert!((w.times(stalled, is_delete)[0] - goes).abs() < 0.15, "{:?}", w.times(stalled, is_delete));
    }
}

#[test]
fn e5_a_taint_that_went_unseen_evicts_nobody() {
    let mut w = with_pods(cluster(&[3]), 60);
    w.stall(&["a0"]);
    w.run(55.0);
    w.watch(Kind::Nodes).stalled_until = Mono::NEVER;
    w.resume("a0", true);
    w.run(600.0);
    assert!(!w.evicted("a0") && w.taints("a0").is_empty());
}

#[test]
fn e5_one_read_serves_all_pods_of_a_node() {
    let mut w = cluster(&[3]);
    (0..50).for_each(|number| w.add_pod(&format!("web-{number}"), "a0", &[]));
    w.taint("a0", "x");
    w.run(1.0);
    assert_eq!(w.times(Mono::START, is_delete).len(), 50);
    assert_eq!(w.sent.iter().filter(|(_, action)| !action.is_write()).count(), 1);
}

#[test]
fn e5_a_pod_of_the_same_name_and_a_toleration_edited_unseen_are_safe() {
    let mut w = cluster(&[3]);
    w.add_pod("replaced", "a0", &[tolerates("x", Some(10))]);
    w.add_pod("edited", "a0", &[tolerates("x", Some(10))]);
    w.taint("a0", "x");
    w.run(1.0);
    w.watch(Kind::Pods).stalled_until = Mono::NEVER;
    w.server.remove_pod("replaced");
    w.add_pod("replaced", "a1", &[]);
    w.server.edit_pod("edited", |pod| pod.tolerations = [tolerates("x", None)].into());
    w.run(60.0);
    assert!(w.landed.is_empty(), "{:?}", w.landed);
}

#[test]
fn e6_a_refused_eviction_is_retried_for_ever_with_backoff_and_told_once() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &[]);
    w.network = Box::new(|action| is_delete(action).then_some(Mishap::Fail(FailureKind::Refusal)));
    w.taint("a0", "x");
    w.run(100.0);
    let tries: Vec<Mono> = w.sent.iter().filter(|(_, action)| is_delete(action)).map(|(at, _)| *at).collect();
    let waits: Vec<f64> =
        tries.windows(2).map(|pair| (pair[1].since(pair[0]).as_secs_f64() * 10.0).round() / 10.0).collect();
    assert_eq!(waits, [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0]);
    assert_eq!(w.noticed(|event| matches!(event, Event::EvictionRefused { .. })), 1);
    assert_eq!(w.report().nodes[0].refusals[0].pod, "web");
    w.network = Box::new(|_| None);
    w.run(30.0);
    assert!(w.evicted("web"));
}

#[test]
fn e6_retries_of_writes_that_hang_go_after_every_first_try() {
    let mut w = cluster(&[9]);
    for number in 0..10 {
        w.add_pod(&format!("stuck-mark-{number}"), "a0", &[tolerates("", None)]);
        w.add_pod(&format!("stuck-eviction-{number}"), "a1", &[]);
    }
    w.add_pod("beside-them", "a1", &[]);
    w.add_pod("drained", "a2", &[]);
    w.add_pod("marked", "a3", &[tolerates("", None)]);
    w.network = Box::new(|action| action.pod().filter(|pod| pod.name.starts_with("stuck")).map(|_| Mishap::Hang));
    w.stall(&["a0"]);
    w.taint("a1", "x");
    w.run(2.0);
    assert!(w.evicted("beside-them"));
    w.run(500.0);
    w.taint("a2", "x");
    w.stall(&["a3"]);
    w.run(2.0);
    assert!(w.evicted("drained"));
    w.run(50.0);
    assert!(!w.pod_ready("marked"));
}

#[test]
fn c1_a_warm_standby_takes_over_without_a_new_grace_or_wait() {
    let mut w = with_pods(cluster(&[3]), 0);
    w.replicas.push(w.replica(Settings::default(), false));
    w.run(30.0);
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(45.0);
    w.replicas.remove(0);
    w.replicas[0].leading = true;
    w.run(10.0);
    assert_eq!((w.times(stalled, is_verdict), w.times(stalled, is_delete)), (vec![50.0], vec![50.0]));
}

#[test]
fn e6_a_pod_is_deleted_once_though_a_webhook_strips_its_condition_and_its_phase() {
    for taint in ["maintenance", OUT_OF_SERVICE] {
        let mut w = cluster(&[3]);
        w.add_pod("web", "a0", &for_seconds(300));
        w.stall(&["a0"]);
        w.run(60.0);
        w.server.tamper = Some(|body| {
            body.replace(r#""True""#, r#""False""#).replace(TAINT_EVICTION_REASON, "").replace("Failed", "Running")
        });
        w.taint("a0", taint);
        let tainted = w.now;
        w.run(1.0);
        assert_eq!(w.times(tainted, |action| action.pod().is_some()), [0.0, 0.0], "{taint}");
        assert!(w.evicted("web"));
    }
}

#[test]
fn e6_a_condition_that_is_reset_while_the_deletion_is_refused_is_written_again() {
    let mut w = cluster(&[3]);
    w.add_pod("job", "a0", &for_seconds(0));
    w.network = Box::new(|action| is_delete(action).then_some(Mishap::Fail(FailureKind::Refusal)));
    w.stall(&["a0"]);
    w.run(180.0);
    w.server.edit_pod("job", |pod| (pod.disruption_target, pod.disrupted_by_taint) = (false, false));
    w.network = Box::new(|_| None);
    w.run(31.0);
    assert!(w.evicted("job") && w.server.pods["job"].disrupted_by_taint);
}

#[test]
fn e2_a_patch_that_arrives_after_another_writers_loses_none_of_its_taints() {
    let mut w = cluster(&[3]);
    w.resume("a0", false);
    w.run(1.0);
    w.network = Box::new(|action| action.is_write().then_some(Mishap::Delay(secs(2.0))));
    w.resume("a0", true);
    w.run(1.0);
    let foreign = Taint { key: "gpu".into(), value: "".into(), effect: Effect::NoSchedule, added: None };
    w.server.edit_node("a0", |node| node.taints.insert(0, foreign));
    w.run(5.0);
    assert_eq!(w.taints("a0"), ["gpu:NoSchedule"]);
}

#[test]
fn c5_an_odd_ready_status_times_out() {
    let mut w = cluster(&[3]);
    w.add_pod("patient", "a0", &for_seconds(i64::MAX));
    w.stall(&["a0"]);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Other);
    w.run(100.0);
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
    assert!(!w.evicted("patient"));
}

#[test]
fn c5_an_unknown_operator_gives_the_later_of_the_deadlines_for_a_match_and_for_none() {
    let unknown = |seconds| Toleration { key: "".into(), operator: Operator::Other, seconds };
    for (tolerations, expected) in [
        (vec![unknown(Some(2))], &[52.0][..]),
        (vec![unknown(Some(2)), tolerates("", Some(30)), tolerates("", Some(60))], &[80.0]),
        (vec![unknown(Some(40)), tolerates("", Some(30))], &[90.0]),
        (vec![tolerates("", Some(30)), unknown(None)], &[80.0]),
        (vec![unknown(None)], &[]),
        (vec![unknown(Some(2)), tolerates("", None)], &[]),
    ] {
        let mut w = cluster(&[3]);
        w.add_pod("web", "a0", &tolerations);
        w.stall(&["a0"]);
        let stalled = w.now;
        w.run(200.0);
        assert_eq!(w.times(stalled, is_delete), expected, "{tolerations:?}");
    }
}

#[test]
fn c5_a_node_that_a_list_could_not_decode_is_not_taken_for_deleted() {
    let named = Unreadable { names: vec!["a0".into()], nameless: false };
    for (unreadable, left) in
        [(Unreadable::default(), 0), (named, 1), (Unreadable { names: vec![], nameless: true }, 3)]
    {
        let mut w = cluster(&[3]);
        let now = w.moment();
        for change in [Change::ListStarted, Change::ListFinished(0, unreadable)] {
            w.replicas[0].engine.handle(Input::Node(change), now);
        }
        assert_eq!(w.report().nodes.len(), left);
    }
}

#[test]
fn c6_a_new_process_learns_who_is_quiet_before_it_harms_a_pod() {
    let mut w = with_pods(cluster(&[4]), 20);
    w.stall(&["a0"]);
    w.run(55.0);
    w.replicas.clear();
    w.stall(&["a1", "a2"]);
    w.run(100.0);
    w.start();
    w.run(1.0);
    assert_eq!(w.hold("a0"), Some(Hold::Starting));
    w.run(600.0);
    assert!(!w.evicted("a0"), "it was due, but this is a mass silence");
}

#[test]
fn c6_nothing_is_tainted_or_deleted_before_the_policy_and_the_pause_are_loaded() {
    for (kind, marked) in [(Kind::Policy, 200.0), (Kind::Pause, 50.0)] {
        let mut w = with_pods(cluster(&[3]), 0);
        w.start();
        w.watch(kind).stalled_until = w.now + secs(200.0);
        w.stall(&["a0"]);
        w.taint("a1", "x");
        let restart = w.now;
        w.run(300.0);
        assert_eq!(w.times(restart, is_mark), [marked]);
        assert_eq!(w.times(restart, is_delete), [200.0, 200.0]);
    }
}
