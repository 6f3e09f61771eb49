//! What a pod's deadline counts from, and which tolerations give it one.

use crate::base::time::Mono;
use crate::model::*;

use super::scenarios::cluster;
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
