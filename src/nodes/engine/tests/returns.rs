//! A node that is coming back keeps its pods, for a bounded time.

use crate::nodes::config::pause::Pause;
use crate::nodes::engine::protocol::{Event, Hold, NodeEvent};

use super::scenarios::{UNREACHABLE_BOTH, cluster};
use super::server::Kind;
use super::world::*;

/// The pod of a dead node is due in 10 s.
fn nearly_due() -> World {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &for_seconds(100));
    w.stall(&["a0"]);
    w.run(140.0);
    w
}

fn renew_only(w: &mut World) {
    w.kubelet("a0").renews = true;
    w.kubelet("a0").next_tick = w.now;
}

#[test]
fn e7_a_kubelet_that_posts_a_minute_after_it_renews_keeps_its_pods() {
    let mut w = nearly_due();
    renew_only(&mut w);
    w.run(58.0);
    assert_eq!((w.hold("a0"), w.taints("a0")), (Some(Hold::Returning), UNREACHABLE_BOTH.map(String::from).into()));
    w.resume("a0", true);
    w.run(600.0);
    assert!(!w.evicted("web"));
}

#[test]
fn e7_one_that_never_posts_loses_them_two_grace_periods_after_it_was_first_heard() {
    let mut w = nearly_due();
    renew_only(&mut w);
    let heard = w.now;
    w.run(300.0);
    assert_eq!(w.times(heard, is_delete), [100.0]);
}

#[test]
fn e7_a_return_that_the_watch_missed_is_found_by_the_read_before_the_deletion() {
    let mut w = nearly_due();
    w.watch(Kind::Leases).stalled_until = w.now + secs(20.0);
    renew_only(&mut w);
    w.run(60.0);
    assert!(!w.evicted("web"));
}

#[test]
fn e7_an_ordinary_return_is_no_hold() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.stall(&["a0"]);
    w.run(60.0);
    renew_only(&mut w);
    w.run(30.0);
    assert_eq!(
        (w.hold("a0"), w.noticed(|event| matches!(event, Event::Node { what: NodeEvent::Held(_), .. }))),
        (None, 0)
    );
}

#[test]
fn e3_a_not_ready_node_gets_time_to_say_that_it_healed_during_an_outage() {
    for restarts in [false, true] {
        for heals in [true, false] {
            let mut w = cluster(&[3]);
            w.add_pod("web", "a0", &for_seconds(30));
            w.resume("a0", false);
            w.run(5.0);
            w.outage(60.0);
            w.kubelet("a0").posts = false;
            w.run(60.0);
            if restarts {
                w.start();
            }
            w.run(20.0);
            assert_eq!(w.hold("a0"), Some(if restarts { Hold::Starting } else { Hold::Reconnecting }));
            w.resume("a0", heals);
            w.run(6.0);
            assert_eq!(w.evicted("web"), !heals);
        }
    }
}

#[test]
fn c6_a_node_that_turns_not_ready_under_a_new_process_does_not_wait() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.start();
    w.run(1.0);
    w.resume("a0", false);
    w.run(1.0);
    assert!(w.evicted("web"));
}

#[test]
fn e7_a_second_return_is_spared_too_but_a_kubelet_that_comes_and_goes_is_not_for_ever() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &for_seconds(30));
    w.stall(&["a0"]);
    w.run(60.0);
    let first_return = w.now;
    for _ in 0..4 {
        w.kubelet("a0").renews = true;
        w.stall(&["a0"]);
        w.run(90.0);
    }
    assert_eq!(w.times(first_return, is_delete), [190.0]);
}

#[test]
fn the_report_names_every_hold_that_a_release_does_not_end() {
    let mut w = nearly_due();
    let remaining = |w: &mut World| -> Vec<String> {
        w.report().nodes[0].holds_past_release.iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect()
    };
    assert_eq!(remaining(&mut w), [""; 0]);
    renew_only(&mut w);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.run(1.0);
    w.outage(100.0);
    w.run(60.0);
    assert_eq!(remaining(&mut w), ["paused", "blind", "returning"]);
}
