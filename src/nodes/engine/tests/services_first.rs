//! When marks queue, those of a Service's ready endpoints go first.

use crate::nodes::engine::protocol::{Action, ApiRead, FailureKind};

use super::scenarios::cluster;
use super::world::*;

/// Every third pod is an endpoint, and a write takes 50 ms. Returns whether each mark, in order, was an endpoint's.
fn marks_of_a_lost_zone(pods_a_node: usize, may_list: bool) -> (Vec<bool>, usize) {
    let mut w = cluster(&[20, 20]);
    for (node, index) in (0..20).flat_map(|node| (0..pods_a_node).map(move |index| (node, index))) {
        let name = format!("web-{node}-{index}");
        w.add_pod(&name, &format!("a{node}"), &for_seconds(300));
        w.server.endpoints.extend((index % 3 == 0).then(|| ("web".into(), name.into())));
    }
    w.checks_plans = false;
    w.network = Box::new(move |action| match action.verb() {
        "mark-not-ready" => Some(Mishap::Delay(secs(0.05))),
        "list-endpoints" if !may_list => Some(Mishap::Fail(FailureKind::Refusal)),
        _ => None,
    });
    w.stall_first('a', 20);
    w.run(200.0);
    assert!(w.server.pods.values().all(|pod| !pod.ready));
    let marked = w.landed.iter().filter(|(_, action)| is_mark(action)).filter_map(|(_, action)| action.pod());
    let lists = w.sent.iter().filter(|(_, action)| matches!(action, Action::Read(ApiRead::ListEndpoints))).count();
    (marked.map(|pod| w.server.endpoints.contains(&("web".into(), (*pod.name).into()))).collect(), lists)
}

#[test]
fn the_endpoints_of_a_lost_zone_are_marked_first() {
    let (marks, lists) = marks_of_a_lost_zone(60, true);
    let last = marks.iter().rposition(|is_endpoint| *is_endpoint).unwrap();
    assert!(last < 450 && lists == 1, "the last of 400 endpoints was mark {last} of 1200, after {lists} lists");
}

#[test]
fn without_the_permission_every_pod_is_marked_and_the_list_is_not_tried_again() {
    let (marks, lists) = marks_of_a_lost_zone(60, false);
    assert_eq!((marks.len(), lists), (1200, 1));
}

#[test]
fn a_few_marks_need_no_list() {
    assert_eq!(marks_of_a_lost_zone(1, true).1, 0);
}
