//! Which hold is shown and told, and with what cause.

use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, ApiRead, ApiWrite, Event, FailureKind, Hold, NodeEvent};

use super::scenarios::cluster;
use super::world::*;

fn told(w: &World) -> Vec<String> {
    let line = |event: &Event| {
        let Event::Node { node, what: NodeEvent::Held(held), .. } = event else { return None };
        Some(format!("{}: {held}", node.name))
    };
    w.events.iter().filter_map(line).collect()
}

fn cause(w: &mut World, node: &str) -> Option<String> {
    w.report().nodes.into_iter().find(|entry| entry.name == node).unwrap().hold_detail
}

#[test]
fn only_a_node_that_waits_in_its_zones_queue_is_told_of_the_rate() {
    let mut w = cluster(&[8]);
    w.stall_first('a', 1);
    w.run(1.0);
    w.stall(&["a1"]);
    w.run(100.0);
    assert_eq!(told(&w), ["a1: rate-limit (one node of the zone every 10s)"]);
}

#[test]
fn the_brake_says_whether_quiet_nodes_tipped_it() {
    let mut w = cluster(&[5, 5]);
    w.stall_first('a', 1);
    w.run(5.0);
    w.stall(&["a1", "a2"]);
    w.run(46.0);
    assert_eq!(cause(&mut w, "a0").unwrap(), "3 of 5 unhealthy or late, limit 55%");
    w.run(5.0);
    assert_eq!(cause(&mut w, "a0").unwrap(), "3 of 5 unhealthy, limit 55%");
}

#[test]
fn a_pause_says_when_it_ends() {
    let mut w = cluster(&[3]);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.stall(&["a0"]);
    w.run(51.0);
    assert_eq!(told(&w), ["a0: paused (until resumed)"]);
}

#[test]
fn a_mass_silence_is_told_apart_from_the_grace_after_it() {
    let mut w = cluster(&[4]);
    w.stall_first('a', 3);
    w.run(60.0);
    assert_eq!(cause(&mut w, "a0").unwrap(), "most workers lost their heartbeats together");
    w.resume("a2", true);
    w.run(1.0);
    assert_eq!(cause(&mut w, "a0").unwrap(), "just ended; one more grace period");
}

#[test]
fn a_mark_that_waits_is_a_hold_though_nothing_else_is_left_to_do() {
    let mut w = cluster(&[3]);
    w.stall(&["a0"]);
    w.run(60.0);
    w.add_pod("agent", "a0", &[tolerates("", None)]);
    w.start();
    w.run(1.0);
    assert_eq!(w.hold("a0"), Some(Hold::Starting));
}

#[test]
fn p3_a_suspicion_holds_pods_while_its_list_of_leases_fails() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.network = Box::new(|action| {
        matches!(action, Action::Read(ApiRead::ListLeases)).then_some(Mishap::Fail(FailureKind::Server))
    });
    w.stall_first('a', 3);
    w.run(100.0);
    assert!(w.server.nodes["a0"].is_unknown() && w.pod_ready("web"));
}

#[test]
fn p3_holds_a_not_ready_taint_that_cannot_be_swapped_yet() {
    let mut w = World::running(Settings::default(), &[4]);
    w.add_pod("web", "a0", &for_seconds(100));
    w.resume("a0", false);
    w.run(1.0);
    w.network = Box::new(|action| {
        matches!(action, Action::Write(ApiWrite::PatchNode { .. })).then_some(Mishap::Fail(FailureKind::Refusal))
    });
    w.stall_first('a', 3);
    w.run(200.0);
    assert_eq!(w.taints("a0"), ["not-ready:NoExecute", "not-ready:NoSchedule"]);
    assert!(!w.evicted("web"));
}
