//! A server that is slow, or fails some requests, delays each step and stops none.

use crate::base::time::Mono;
use crate::nodes::engine::protocol::{Action, ApiRead, FailureKind, Input};

use super::scenarios::cluster;
use super::world::*;

#[test]
fn e5_a_slow_read_justifies_a_deletion_just_after_its_answer_but_not_past_ten_seconds() {
    for (delay, deleted) in [(2.5, vec![10.0]), (9.0, vec![36.0]), (10.5, vec![])] {
        let mut w = cluster(&[3]);
        w.add_pod("web", "a0", &[]);
        w.network = Box::new(move |action| {
            (!matches!(action, Action::Read(ApiRead::Probe))).then_some(Mishap::Delay(secs(delay)))
        });
        w.stall(&["a0"]);
        w.taint("a0", "x");
        let tainted = w.now;
        w.run(45.0);
        assert_eq!(w.times(tainted, is_delete), deleted);
    }
}

#[test]
fn v4_renewals_from_other_nodes_let_a_verdict_through_a_server_that_is_slow_for_us() {
    let mut w = cluster(&[4]);
    w.add_pod("web", "a0", &for_seconds(0));
    w.network = Box::new(|_| Some(Mishap::Delay(secs(6.0))));
    w.stall(&["a0"]);
    w.run(75.0);
    assert!(w.server.nodes["a0"].is_unknown());
    let overview = w.replicas[0].engine.overview();
    assert_eq!(overview.blind_since, None);
    assert_eq!(overview.trouble.unwrap().to_string(), "probes of the API server fail: no answer within 5s");
    w.run(60.0);
    assert!(w.evicted("web"));
}

#[test]
fn v4_a_freeze_of_writes_condemns_only_the_dead_whether_or_not_it_spares_the_lock() {
    for lock_error in [Some("denied"), None] {
        let mut w = cluster(&[8]);
        w.stall_first('a', 8);
        w.network = Box::new(|action| action.is_write().then_some(Mishap::Fail(FailureKind::Refusal)));
        for _ in 0..38 {
            let now = w.moment();
            w.replicas[0].engine.handle(Input::LockWrite { sent: now.mono, error: lock_error.map(Into::into) }, now);
            w.run(2.0);
        }
        assert!(w.report().blind_since.is_some());
        w.network = Box::new(|_| None);
        let now = w.moment();
        w.replicas[0].engine.handle(Input::LockWrite { sent: now.mono, error: None }, now);
        w.run(7.0);
        (1..8).for_each(|index| w.resume(&format!("a{index}"), true));
        w.run(60.0);
        assert_eq!(w.times(Mono::START, is_verdict).len(), 1);
        assert!(w.server.nodes["a0"].is_unknown());
    }
}

#[test]
fn v4_one_verdict_that_is_always_refused_stops_no_other() {
    let mut w = cluster(&[8]);
    let is_guarded = |action: &Action| action.is_write() && action.node().is_some_and(|node| &*node.name == "a0");
    w.network = Box::new(move |action| is_guarded(action).then_some(Mishap::Fail(FailureKind::Refusal)));
    w.stall(&["a0"]);
    w.run(100.0);
    w.stall(&["a1"]);
    w.run(55.0);
    assert!(w.server.nodes["a1"].is_unknown());
}

#[test]
fn v4_the_waits_after_blind_time_add_up_to_half_a_grace() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &for_seconds(30));
    w.stall(&["a0"]);
    w.run(60.0);
    for _ in 0..4 {
        w.outage(20.0);
        w.run(35.0);
    }
    assert!(w.evicted("web"));
}

/// How late the webhook's own pod goes, when it shares its dead node with pods whose writes meet this mishap.
fn webhook_is_late_by(guarded: usize, namespaces: usize, is_guarded: fn(&Action) -> bool, mishap: Mishap) -> f64 {
    let mut w = cluster(&[3]);
    w.checks_plans = false;
    for number in 0..guarded {
        w.add_pod_in(&format!("team-{}", number % namespaces), &format!("app-{number}"), "a0", &for_seconds(2));
    }
    w.add_pod_in("policy", "webhook", "a0", &for_seconds(4));
    let is_exempt = |action: &Action| action.pod().is_none_or(|pod| &*pod.namespace == "policy");
    w.network = Box::new(move |action| (is_guarded(action) && !is_exempt(action)).then_some(mishap));
    w.stall(&["a0"]);
    let due = w.now + secs(54.0);
    w.run(100.0);
    w.times(due, |action| is_delete(action) && is_exempt(action))[0]
}

#[test]
fn e8_a_webhook_that_is_down_does_not_delay_the_eviction_of_its_own_pod() {
    let mishaps =
        [Mishap::FailAfter(secs(10.0)), Mishap::Hang, Mishap::Delay(secs(10.0)), Mishap::Fail(FailureKind::Refusal)];
    for mishap in mishaps {
        for is_guarded in [is_delete, Action::is_write] {
            for (pods, namespaces) in [(30, 1), (600, 3), (100, 40)] {
                let late = webhook_is_late_by(pods, namespaces, is_guarded, mishap);
                assert!(late < 4.0, "{late} s late behind {pods} pods in {namespaces} namespaces: {mishap:?}");
            }
        }
    }
}

#[test]
fn e8_a_mark_does_not_wait_for_deletions_that_hang_in_its_own_namespace() {
    let mut w = cluster(&[4]);
    (0..200).for_each(|number| w.add_pod(&format!("app-{number}"), "a0", &[]));
    w.add_pod("web", "a1", &for_seconds(300));
    w.network = Box::new(|action| is_delete(action).then_some(Mishap::FailAfter(secs(10.0))));
    w.stall(&["a1"]);
    let stalled = w.now;
    w.run(45.0);
    w.taint("a0", "x");
    w.run(10.0);
    assert_eq!(w.times(stalled, is_mark), [50.0]);
}

#[test]
fn e8_guarded_pods_go_once_the_webhook_is_back() {
    let mut w = cluster(&[3]);
    (0..200).for_each(|number| w.add_pod(&format!("app-{number}"), "a0", &[]));
    w.network = Box::new(|action| is_delete(action).then_some(Mishap::FailAfter(secs(10.0))));
    w.taint("a0", "x");
    w.run(300.0);
    w.network = Box::new(|_| None);
    w.run(42.0);
    assert_eq!(w.times(Mono::START, is_delete).len(), 200);
}

fn stalls(w: &mut World) -> Vec<String> {
    let nodes = w.report().nodes.into_iter();
    nodes
        .flat_map(|node| node.stalls.into_iter().map(move |it| format!("{} {}: {}", node.name, it.step, it.cause)))
        .collect()
}

#[test]
fn c7_each_step_that_keeps_failing_shows_with_its_cause_until_it_goes_through() {
    type Fails = fn(&Action) -> bool;
    let steps: [(&str, Fails); 6] = [
        ("verdict", is_verdict),
        ("verdict", |action| matches!(action, Action::Read(ApiRead::ReadLease(_)))),
        ("taint", is_no_execute),
        ("mark", is_mark),
        ("eviction", is_delete),
        ("eviction", |action| matches!(action, Action::Read(ApiRead::ConfirmTaints(_)))),
    ];
    for (step, fails) in steps {
        let mut w = cluster(&[4]);
        w.add_pod("web", "a0", &for_seconds(0));
        w.network = Box::new(move |action| fails(action).then_some(Mishap::Fail(FailureKind::Refusal)));
        w.stall(&["a0"]);
        w.run(59.0);
        assert_eq!(stalls(&mut w), [""; 0]);
        for _ in 0..20 {
            w.run(7.0);
            assert_eq!(stalls(&mut w), [format!("a0 {step}: injected")]);
        }
        w.network = Box::new(|_| None);
        w.run(31.0);
        assert!(stalls(&mut w).is_empty() && w.evicted("web"));
    }
}

#[test]
fn c7_a_healthy_node_that_cannot_be_patched_shows_too() {
    let mut w = cluster(&[3]);
    w.network = Box::new(|action| action.is_write().then_some(Mishap::Hang));
    w.server.edit_node("a0", |node| node.unschedulable = true);
    w.run(11.0);
    assert_eq!(stalls(&mut w), ["a0 taint: it waits for its turn, or for the server's answer"]);
}
