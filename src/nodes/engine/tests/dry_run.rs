//! A dry run beside a controller that writes.

use chrono::TimeDelta;

use crate::model::*;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::Event;

use super::server::Kind;
use super::world::*;

/// The one in charge is a second engine with `theirs` for settings, or there is none.
fn beside(theirs: Option<Settings>) -> World {
    let mut w = World::running(Settings { dry_run: true, ..Settings::default() }, &[8]);
    w.replicas.extend(theirs.map(|settings| w.replica(settings, true)));
    (0..3).for_each(|index| w.add_pod(&format!("web-{index}"), &format!("a{index}"), &for_seconds(30)));
    w.run(30.0);
    w
}

fn disagreements(w: &World) -> Vec<String> {
    let all = w.events.iter().filter_map(|event| if let Event::Disagreement(it) = event { Some(it) } else { None });
    all.map(|it| format!("{} {}: only {}; {it}", it.action, it.object, it.why.only())).collect()
}

#[test]
fn an_ordinary_outage_gives_no_disagreement_whoever_is_quicker() {
    for (their_grace, our_lag) in [(50.0, 0.0), (54.0, 0.0), (50.0, 3.0), (46.0, 0.0)] {
        let mut w = beside(Some(Settings { monitor_grace: secs(their_grace), ..Settings::default() }));
        [Kind::Nodes, Kind::Pods, Kind::Leases].into_iter().for_each(|kind| w.watch(kind).lag = secs(our_lag));
        w.stall_first('a', 3);
        w.run(200.0);
        assert!(w.evicted("web-2"));
        (0..3).for_each(|index| w.resume(&format!("a{index}"), true));
        w.run(100.0);
        let forestalled = w.noticed(|event| matches!(event, Event::StockWasFirst { action: "mark-unknown", .. }));
        assert!(their_grace >= 50.0 || forestalled == 3, "what stock did first is still told");
        assert_eq!(disagreements(&w), [""; 0], "their grace {their_grace}, our lag {our_lag}");
    }
}

#[test]
fn alone_it_tells_each_action_once_and_disagrees_after_three_periods() {
    let mut w = beside(None);
    w.stall(&["a0"]);
    w.run(64.9);
    assert_eq!(disagreements(&w), [""; 0]);
    w.run(600.0);
    assert_eq!(disagreements(&w), ["mark-unknown node/a0: only nodepulse; silent for 50s"]);
    assert_eq!((w.sent.iter().filter(|(_, action)| action.is_write()).count(), w.landed.len()), (1, 0));
}

#[test]
fn a_verdict_on_a_node_whose_clock_stepped_back_is_only_stocks() {
    let mut w = beside(None);
    w.kubelet("a0").skew = TimeDelta::hours(-1);
    w.run(50.0);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Unknown);
    w.server.edit_pod("web-0", |pod| pod.ready = false);
    w.run(30.0);
    assert_eq!(disagreements(&w)[0], "mark-unknown node/a0: only stock; Lease renewed 5s ago, clock -1h");
}

#[test]
fn what_stock_does_in_a_mass_silence_is_told_with_our_hold() {
    let mut w =
        beside(Some(Settings { mass_silence_threshold: None, unhealthy_zone_threshold: 1.0, ..Settings::default() }));
    w.stall_first('a', 6);
    w.run(300.0);
    let all = disagreements(&w);
    let number =
        |start: &str| all.iter().filter(|line| line.starts_with(start) && line.contains("held: mass-silence")).count();
    assert_eq!(["mark-not-ready pod/", "taint zone/a", "evict pod/"].map(number), [3, 6, 3], "{all:#?}");
    assert_eq!(all.len(), 12);
}

#[test]
fn a_slower_rate_shows_as_a_count() {
    let mut w = beside(Some(Settings { eviction_rate: 0.001, ..Settings::default() }));
    w.stall_first('a', 3);
    w.run(200.0);
    assert_eq!(
        disagreements(&w),
        ["taint zone/a: only nodepulse; one NoExecute taint more than kube-controller-manager"; 2]
    );
}
