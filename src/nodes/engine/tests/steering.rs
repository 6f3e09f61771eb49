//! The policy, the pause and releases.

use crate::model::*;
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::config::policy::{self, Policy};
use crate::nodes::engine::protocol::{Event, Held, Hold, NodeEvent};

use super::scenarios::{UNREACHABLE_BOTH, cluster};
use super::server::Kind;
use super::world::*;

pub fn pools(yaml: &str) -> Policy {
    policy::file::parse(&format!("apiVersion: nodepulse.io/v1\nkind: Policy\npools: {yaml}")).unwrap()
}

fn with_pool(settings: &str) -> World {
    let mut w = cluster(&[4]);
    w.label("a0", "pool", "edge");
    w.server.set_policy(pools(&format!(
        "[{{name: edge, selector: pool=edge, {settings}}}, {{name: shadowed, selector: pool, gracePeriod: 1h}}]"
    )));
    w.add_pod("web", "a0", &for_seconds(300));
    w.run(2.0);
    w
}

#[test]
fn the_first_matching_pool_gives_the_grace_and_the_flags_the_rest() {
    let mut w = with_pool("gracePeriod: 10m");
    w.stall(&["a0", "a1"]);
    let stalled = w.now;
    w.run(700.0);
    assert_eq!(w.times(stalled, is_verdict), [50.0, 600.0]);
}

#[test]
fn an_edit_or_a_new_label_moves_a_running_deadline_at_once() {
    let mut w = with_pool("gracePeriod: 10m");
    w.label("a1", "pool", "edge");
    w.stall(&["a0", "a1"]);
    let stalled = w.now;
    w.run(70.0);
    w.server.edit_node("a1", |node| node.labels = [("topology.kubernetes.io/zone", "a")].into_iter().collect());
    w.run(10.0);
    w.server.set_policy(pools("[{name: edge, selector: pool=edge, gracePeriod: 90s}]"));
    w.run(100.0);
    assert_eq!(w.times(stalled, is_verdict), [70.0, 90.0]);
}

#[test]
fn a_pool_can_keep_pods_ready_and_in_place_but_not_against_a_foreign_taint() {
    let mut w = with_pool("markPods: false, evict: false");
    w.stall(&["a0"]);
    w.run(3600.0);
    assert_eq!(w.taints("a0"), ["unreachable:NoSchedule"]);
    assert!(w.pod_ready("web") && !w.evicted("web"));
    w.release("a0");
    w.run(1.0);
    assert_eq!(w.hold("a0"), Some(Hold::Policy));
    w.taint("a0", "maintenance");
    w.run(1.0);
    assert!(w.evicted("web"));
}

#[test]
fn the_cap_shortens_timed_lifecycle_tolerations_only() {
    let mut w = with_pool("maxTolerationSeconds: 20");
    w.server.edit_pod("web", |pod| pod.tolerations = [tolerates("", Some(300))].into());
    w.add_pod("daemon", "a0", &[tolerates("", None)]);
    w.taint("a0", "x");
    w.stall(&["a0"]);
    let stalled = w.now;
    w.run(600.0);
    assert_eq!(w.times(stalled, is_delete), [70.0]);
}

#[test]
fn a_pause_stops_taints_and_every_deletion_but_not_verdicts_or_marks() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.add_pod("drained", "a1", &[]);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.stall(&["a0"]);
    w.taint("a1", "maintenance");
    w.run(600.0);
    assert_eq!(w.taints("a0"), ["unreachable:NoSchedule"]);
    assert!(!w.pod_ready("web") && !w.evicted("drained"));
    assert_eq!(
        w.noticed(|event| matches!(event, Event::Node { what: NodeEvent::Held(Held { hold: Hold::Paused, .. }), .. })),
        2
    );
    w.start();
    w.run(600.0);
    assert_eq!((w.hold("a1"), w.report().totals.due_pods), (Some(Hold::Paused), 1));
    w.server.set_pause(None);
    w.run(0.1);
    assert!(w.evicted("web") && w.evicted("drained"));
}

#[test]
fn a_timed_pause_ends_by_itself_and_moves_no_deadline() {
    let mut w = cluster(&[4]);
    w.add_pod("within", "a0", &[tolerates("x", Some(30))]);
    w.add_pod("after", "a0", &[tolerates("x", Some(90))]);
    w.run(2.0);
    w.server.set_pause(Some(Pause::of_all_nodes(Some(w.wall() + secs(60.0)))));
    w.taint("a0", "x");
    let tainted = w.now;
    w.run(1.0);
    assert_eq!(w.report().pause.unwrap().pods_due_by_end, 1);
    w.run(100.0);
    assert_eq!(w.times(tainted, is_delete), [60.0, 90.0]);
}

#[test]
fn a_clock_that_steps_back_into_a_timed_pause_stops_a_taint_that_was_already_queued() {
    let mut w = cluster(&[8]);
    w.server.set_pause(Some(Pause::of_all_nodes(Some(w.wall() + secs(40.0)))));
    w.stall_first('a', 2);
    let stalled = w.now;
    w.run(55.0);
    w.replicas[0].skew = chrono::TimeDelta::seconds(-30);
    w.run(30.0);
    assert_eq!(w.times(stalled, is_no_execute), [50.0, 70.0]);
}

#[test]
fn a_pause_that_the_watch_missed_still_stops_a_deletion() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &[]);
    w.watch(Kind::Pause).stalled_until = w.now + secs(100.0);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.taint("a0", "x");
    w.run(200.0);
    assert_eq!(w.sent.len(), 1, "one read, and no write");
}

#[test]
fn a_release_passes_mass_silence_and_full_disruption_and_lapses_when_ready_changes() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &for_seconds(30));
    w.add_pod("other", "a1", &for_seconds(0));
    w.stall_first('a', 4);
    w.run(100.0);
    w.release("a0");
    let released = w.now;
    w.run(100.0);
    assert_eq!(w.taints("a0"), UNREACHABLE_BOTH);
    assert_eq!((w.times(released, is_mark), w.times(released, is_delete)), (vec![0.0], vec![30.0]));

    w.resume("a0", false);
    w.run(1.0);
    assert_eq!(w.taints("a0"), ["not-ready:NoSchedule"]);
}

#[test]
fn a_release_passes_the_rate_but_not_a_pause() {
    let mut w = cluster(&[9]);
    w.stall_first('a', 3);
    w.run(51.0);
    assert_eq!(w.hold("a2"), Some(Hold::RateLimit));
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.release("a2");
    w.run(1.0);
    assert_eq!((w.hold("a2"), w.no_execute_nodes()), (Some(Hold::Paused), 1));
    w.server.set_pause(None);
    w.run(1.0);
    assert_eq!((w.taints("a2").len(), w.no_execute_nodes()), (2, 2));
}

#[test]
fn a_pool_that_only_leaves_pods_unmarked_is_no_hold() {
    let mut w = with_pool("markPods: false");
    w.stall(&["a0"]);
    w.run(60.0);
    assert_eq!((w.hold("a0"), w.pod_ready("web"), w.no_execute_nodes()), (None, true, 1));
}

#[test]
fn a_release_does_nothing_while_stock_does_the_tainting() {
    let mut w =
        World::running(crate::nodes::config::settings::Settings { lifecycle: false, ..Default::default() }, &[4]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.stall_first('a', 3);
    w.run(60.0);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Unknown);
    w.taint("a0", UNREACHABLE);
    w.release("a0");
    w.run(60.0);
    assert_eq!((w.hold("a0"), w.evicted("web")), (Some(Hold::MassSilence), false));
}

#[test]
fn c8_a_policy_that_cannot_be_read_holds_every_taint_and_deletion_but_no_verdict_or_mark() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.add_pod("drained", "a1", &[]);
    w.tell(crate::nodes::engine::Input::UnreadablePolicy);
    w.stall(&["a0"]);
    w.taint("a1", "maintenance");
    w.run(200.0);
    assert_eq!((w.taints("a0"), w.pod_ready("web")), (vec!["unreachable:NoSchedule".to_owned()], false));
    assert!(!w.evicted("drained"));
    assert_eq!(w.report().nodes[0].hold_detail.as_deref(), Some("the policy cannot be read"));
    w.server.set_policy(Default::default());
    w.run(1.0);
    assert!(w.evicted("web") && w.evicted("drained"));
}

#[test]
fn a_scoped_pause_holds_only_its_nodes_and_each_scope_ends_by_itself() {
    let mut w = cluster(&[4, 4, 4]);
    let scope = |zone: &str, seconds: f64| Scope {
        selector: format!("topology.kubernetes.io/zone={zone}").parse().unwrap(),
        until: Some(w.wall() + secs(seconds)),
        ..Scope::default()
    };
    let pause = Pause::from_iter([scope("a", 100.0), scope("b", 200.0), scope("a", 70.0)]);
    w.server.set_pause(Some(pause));
    ["a0", "b0", "c0"].iter().for_each(|node| w.add_pod(node, node, &for_seconds(0)));
    w.stall(&["a0", "b0", "c0"]);
    let stalled = w.now;
    w.run(60.0);
    assert_eq!(w.report().pause.unwrap().nodes_awaiting_taint, 2);
    w.run(200.0);
    assert_eq!(w.times(stalled, is_delete), [50.0, 100.0, 200.0]);
}
