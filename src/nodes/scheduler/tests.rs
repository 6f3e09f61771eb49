use crate::nodes::config::settings::Settings;
use crate::nodes::engine::FailureKind;
use crate::nodes::engine::tests::world::{World, secs};

use super::*;

/// A leader with this many nodes whose NoSchedule taints are due, and a fresh scheduler's first turn.
fn first_turn(scheduler: &mut Scheduler, nodes: usize, term_ends: Mono) -> (Engine, Orders, Now) {
    let mut w = World::running(Settings::default(), &[nodes]);
    let now = w.moment();
    let mut engine = w.replicas.remove(0).engine;
    for node in w.server.nodes.values() {
        let cordoned = crate::model::Node { unschedulable: true, version: u64::MAX, ..node.clone() };
        engine.handle(Input::Node(crate::model::Change::Updated(cordoned)), now);
    }
    let orders = scheduler.turn(&mut engine, term_ends, now);
    (engine, orders, now)
}

#[test]
fn a_lane_is_filled_to_its_width_and_no_order_outlives_the_term() {
    let term_ends = Mono::START + secs(101.0);
    let (_, orders, _) = first_turn(&mut Scheduler::new(None, false), 20, term_ends);
    assert_eq!(orders.to_send.iter().map(|order| order.send_by).collect::<Vec<_>>(), [term_ends; 8]);
}

#[test]
fn a_fixed_limit_caps_a_turn_at_its_burst_and_wakes_for_the_next_token() {
    let mut scheduler = Scheduler::new(Some(RateLimit::new(2.0, 3)), false);
    let (engine, orders, now) = first_turn(&mut scheduler, 20, Mono::NEVER);
    assert_eq!((orders.to_send.len(), scheduler.next_wake(&engine, now.mono)), (3, now.mono + secs(0.5)));
}

#[test]
fn a_dry_run_sends_no_write_and_fills_no_lane() {
    let (_, orders, _) = first_turn(&mut Scheduler::new(None, true), 20, Mono::NEVER);
    assert_eq!((orders.to_send.len(), orders.skipped.len()), (0, 20));
}

#[test]
fn events_go_one_at_a_time_and_trickle_while_a_lane_is_busy() {
    let mut scheduler = Scheduler::new(None, false);
    let (mut engine, mut orders, now) = first_turn(&mut scheduler, 1, Mono::NEVER);
    scheduler.begin_event(now.mono);
    assert_eq!(scheduler.event_may_leave_at(now.mono), Mono::NEVER);
    scheduler.finish_event(None, now.mono);
    assert_eq!(scheduler.event_may_leave_at(now.mono), now.mono + EVENT_TRICKLE);
    scheduler.finish(&mut engine, orders.to_send.remove(0), Outcome::Done(Vec::new()), now);
    assert!(scheduler.event_may_leave_at(now.mono) <= now.mono);

    scheduler.begin_event(now.mono);
    let throttled = Failure { kind: FailureKind::Refusal, message: String::new(), retry_after: Some(secs(3.0)) };
    scheduler.finish_event(Some(&throttled), now.mono);
    assert_eq!(scheduler.event_may_leave_at(now.mono), now.mono + secs(3.0));
}

#[test]
fn c2_under_a_fixed_limit_an_event_takes_only_a_token_that_would_overflow() {
    let mut scheduler = Scheduler::new(Some(RateLimit::new(0.1, 3)), false);
    let (mut engine, mut orders, now) = first_turn(&mut scheduler, 1, Mono::NEVER);
    scheduler.finish(&mut engine, orders.to_send.remove(0), Outcome::Done(Vec::new()), now);
    assert_eq!(scheduler.event_may_leave_at(now.mono), now.mono + secs(10.0));
}
