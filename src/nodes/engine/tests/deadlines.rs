//! What a pod's deadline counts from, and which tolerations give it one.

use chrono::TimeDelta;

use crate::model::*;

use super::scenarios::cluster;
use super::server::Kind;
use super::world::*;

#[test]
fn gt_and_lt_compare_the_taints_value_with_the_tolerations_as_plain_integers() {
    let (gt, lt) = (Operator::Greater("900".into()), Operator::Less("900".into()));
    for (operator, value, goes) in [
        (&gt, "950", 30.0),
        (&gt, "1000", 30.0),
        (&gt, "900", 0.0),
        (&gt, "0950", 0.0),
        (&gt, "high", 0.0),
        (&lt, "85", 30.0),
        (&lt, "900", 0.0),
        (&lt, "", 0.0),
    ] {
        let mut w = cluster(&[3]);
        w.add_pod("web", "a0", &[Toleration { key: "sla".into(), operator: operator.clone(), seconds: Some(30) }]);
        let taint = Taint { key: "sla".into(), value: value.into(), effect: Effect::NoExecute, added: None };
        w.server.edit_node("a0", |node| node.taints.push(taint));
        let tainted = w.now;
        w.run(60.0);
        assert_eq!(w.times(tainted, is_delete), [goes], "{operator:?} against {value:?}");
    }
}

/// Stock keeps the timer that is running, and so outstays the second taint's toleration.
#[test]
fn e3_a_second_taint_shortens_a_running_timer() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &[tolerates("first", Some(300)), tolerates("second", Some(20))]);
    w.taint("a0", "first");
    let tainted = w.now;
    w.run(100.0);
    w.taint("a0", "second");
    w.run(300.0);
    assert_eq!(w.times(tainted, is_delete), [120.0]);
}

#[test]
fn e3_a_binding_stamped_by_a_slow_clock_shortens_no_toleration() {
    for restamped in [false, true] {
        let mut w = cluster(&[3]);
        w.taint("a0", "x");
        w.run(7200.0);
        let bound = w.now;
        w.add_pod("web", "a0", &[tolerates("x", Some(10))]);
        if restamped {
            w.run(1.0);
        } else {
            w.server.log[Kind::Pods as usize].clear();
        }
        w.server.edit_pod("web", |pod| pod.bound = pod.bound.map(|at| at - TimeDelta::hours(1)));
        w.run(20.0);
        assert_eq!(w.times(bound, is_delete), [10.0]);
    }
}

#[test]
fn an_eviction_gives_disruption_target_its_own_reason() {
    let mut w = cluster(&[3]);
    w.add_pod("web", "a0", &[]);
    w.server.edit_pod("web", |pod| pod.disruption_target = true);
    w.stall(&["a0"]);
    w.taint("a0", "x");
    w.run(1.0);
    assert!(w.evicted("web") && w.server.pods["web"].disrupted_by_taint);
}
