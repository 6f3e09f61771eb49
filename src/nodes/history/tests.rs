//! The history of outages that the real engine goes through on virtual time.

mod simulation;

use std::time::Duration;

use crate::base::time::Wall;
use crate::model::{Name, Note};
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::tests::server::Kind as Watched;
use crate::nodes::engine::tests::world::*;
use crate::nodes::engine::{Event, NodeEvent, Power};

use super::grace::{self, GapHistogram};
use super::tell::{Subject, tell};
use super::*;

const SAMPLE: &str = include_str!("../../../tests/samples/history-v1.json");

fn observed(zones: &[usize]) -> (World, History) {
    let mut w = World::running(Settings::default(), zones);
    w.seen = Some(Vec::new());
    let history = History::new(w.stamp().unwrap());
    (w, history)
}

/// Returns whether there is something to write.
fn record(w: &mut World, history: &mut History) -> bool {
    let seen = w.seen.replace(Vec::new()).unwrap().into_iter();
    let events = seen.filter(|(_, it)| is_worth_recording(it, false));
    events.filter(|(at, event)| history.record(event, *at)).count() > 0
}

fn told(w: &World, history: &History, subject: &Subject) -> String {
    tell(history, subject, history.since, w.wall()).text(subject)
}

fn pod(name: &str) -> Subject {
    Subject::Pod { namespace: None, name: name.into() }
}

#[test]
fn the_stored_sample_of_v1_opens_whole_and_a_later_kind_is_still_told() {
    let mut history = History::parse(SAMPLE.as_bytes()).unwrap();
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(json(&history.cut_to_size()), json(SAMPLE));
    let later = History::parse(SAMPLE.replace("\"paused\"", "\"frozen\"").as_bytes()).unwrap();
    assert!(
        tell(&later, &Subject::Cluster, Wall::MIN_UTC, later.through).text(&Subject::Cluster).contains("new switch")
    );
    assert!(History::parse(SAMPLE.replace("io/v1", "io/v2").as_bytes()).is_err());
}

#[test]
fn an_outage_is_told_for_its_node_and_for_a_pod_that_is_gone() {
    let (mut w, mut history) = observed(&[4]);
    w.add_machine("a9");
    ["web", "pg-0"].iter().for_each(|name| w.add_pod(name, "a9", &for_seconds(300)));
    w.server.edit_pod("pg-0", |pod| pod.stateful = true);
    w.run(3600.0);
    assert!(!record(&mut w, &mut history), "a healthy cluster writes nothing");
    w.resume("a9", true);
    w.power("a9", Power::Off);
    w.run(671.0);
    w.power("a9", Power::On);
    w.run(60.0);
    record(&mut w, &mut history);
    let expected = "\
04:01:40  last heartbeat
04:02:30  Unknown: silent for 50s; 2 pods set not ready
04:07:30  2 pods evicted, shop/pg-0 among them: 5m toleration ran out
04:13:16  Ready again, after 10m46s and a reboot
";
    assert_eq!(told(&w, &history, &Subject::Node("a9".into())), expected);
    assert!(told(&w, &history, &pod("web")).contains("a9  2 pods evicted, shop/web among them"));
    assert_eq!(told(&w, &history, &pod("other")), "No eviction of this pod is recorded for that time.\n");
}

#[test]
fn an_eviction_is_told_once_whether_its_reply_or_the_watch_comes_first() {
    for lag in [0.0, 1.0] {
        let (mut w, mut history) = observed(&[4]);
        w.add_pod("web", "a0", &for_seconds(30));
        w.watch(Watched::Pods).lag = secs(lag);
        w.stall(&["a0"]);
        w.run(100.0);
        record(&mut w, &mut history);
        assert!(told(&w, &history, &pod("web")).contains("1 pod evicted, shop/web: 30s toleration ran out"), "{lag}");
    }
}

#[test]
fn a_new_process_finds_what_changed_while_none_ran_and_repeats_nothing() {
    let (mut w, mut history) = observed(&[5]);
    let note = Note { by: "ann".into(), reason: "new switch".into() };
    w.server.set_pause(Some(Pause::from_iter([Scope {
        selector: "rack=a".parse().unwrap(),
        note,
        ..Scope::default()
    }])));
    w.stall(&["a0", "a1"]);
    w.run(100.0);
    w.replicas.clear();
    w.resume("a0", true);
    w.run(100.0);
    w.start();
    w.run(1.0);
    record(&mut w, &mut history);
    let expected = "\
03:01:40      paused nodes with rack=a until resumed by ann: new switch
03:02:30  a0  Unknown: silent for 50s
03:02:30  a1  Unknown: silent for 50s
03:03:20  a0  Ready again, after 50s
";
    assert_eq!(told(&w, &history, &Subject::Cluster), expected);
}

#[test]
fn each_eviction_is_under_its_own_outage_even_if_the_return_between_went_unseen() {
    for is_watched in [true, false] {
        let (mut w, mut history) = observed(&[4]);
        w.add_pod("first", "a0", &for_seconds(0));
        w.stall(&["a0"]);
        w.run(55.0);
        record(&mut w, &mut history);
        w.resume("a0", true);
        w.add_pod("second", "a0", &for_seconds(20));
        w.stall(&["a0"]);
        w.run(55.0);
        if !is_watched {
            w.seen = Some(Vec::new());
            w.start();
        }
        w.server.edit_pod("second", |pod| pod.tolerations = for_seconds(0).into());
        w.run(30.0);
        record(&mut w, &mut history);
        let kinds: Vec<Kind> = history.entries.iter().map(|entry| entry.kind).collect();
        assert_eq!(kinds, [Kind::Unknown, Kind::Evicted, Kind::Ready, Kind::Unknown, Kind::Evicted]);
        assert!(!told(&w, &history, &pod("second")).contains("first") && history.nodes["a0"].outages == 2);
    }
}

#[test]
fn a_restart_records_no_pause_again_whose_selector_begins_like_anothers() {
    let (mut w, mut history) = observed(&[3]);
    let scope = |selector: &str| Scope { selector: selector.parse().unwrap(), ..Scope::default() };
    for selectors in [&["row=1"][..], &["row=1", "row=10"], &["row=1", "row=10", "row=11"], &["row=1", "row=10"]] {
        w.server.set_pause(Some(selectors.iter().copied().map(scope).collect()));
        w.run(1.0);
        w.start();
        w.run(1.0);
    }
    record(&mut w, &mut history);
    let kinds: Vec<Kind> = history.entries.iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [Kind::Paused, Kind::Paused, Kind::Paused, Kind::Resumed]);
}

#[test]
fn a_lost_zone_is_summed_up_and_the_oldest_goes_first() {
    let mut w = World::new(Settings { eviction_rate: 50.0, ..Settings::default() });
    w.checks_plans = false;
    let names: Vec<Name> =
        (0..600).map(|index| format!("a-with-a-long-name-as-clouds-give-them-{index}").into()).collect();
    names.iter().for_each(|name| w.add_node(name));
    (0..300).for_each(|index| w.add_node(&format!("b{index}")));
    w.start();
    w.run(30.0);
    w.seen = Some(Vec::new());
    let mut history = History::new(w.stamp().unwrap());
    for (node, index) in names.iter().flat_map(|node| (0..5).map(move |index| (node, index))) {
        let name = format!("{node}-pod-{index}");
        w.add_pod(&name, node, &for_seconds(10));
        w.server.edit_pod(&name, |pod| pod.stateful = index == 4);
    }
    names.iter().for_each(|name| w.stall(&[name]));
    w.run(90.0);
    record(&mut w, &mut history);
    let text = told(&w, &history, &Subject::Cluster);
    assert!(text.lines().count() == 13 && text.contains("(for 595 nodes of zone a within"), "{text}");
    assert!(text.contains("the names of 1180 evicted pods were dropped"), "{text}");
    let last = history.entries.back().unwrap().nodes.last().unwrap().clone();
    assert!(
        told(&w, &history, &pod(&format!("{last}-pod-4"))).contains("Unknown"),
        "a StatefulSet's pod keeps its name"
    );

    let outage = history.entries.clone();
    (0..20).for_each(|_| history.entries.extend(outage.iter().cloned()));
    assert!(history.cut_to_size().len() < 750 << 10 && history.entries.back() == outage.back());
    assert!(told(&w, &history, &Subject::Node("b0".into())).contains("were dropped for room"));
}

#[test]
fn the_names_of_a_large_outage_go_before_earlier_entries_do() {
    let long = |number: usize| format!("{number:n>253}");
    for (nodes, pods_a_node) in [(80, 30), (5000, 0)] {
        let mut history = History::parse(SAMPLE.as_bytes()).unwrap();
        let earlier: Vec<Kind> = history.entries.iter().map(|entry| entry.kind).collect();
        let nodes: Vec<Name> = (0..nodes).map(|number| long(number).into()).collect();
        let pods = || (0..pods_a_node).map(|number| format!("{:s>63}/{}", "", long(number))).collect::<Vec<_>>();
        history.entries.push_back(Entry {
            at: history.through,
            kind: Kind::Evicted,
            pods: nodes.iter().filter(|_| pods_a_node > 0).map(|node| (node.clone(), pods())).collect(),
            pod_count: nodes.len() * pods_a_node,
            nodes: nodes.iter().cloned().collect(),
            ..Entry::default()
        });
        assert!(history.cut_to_size().len() <= 701 << 10);
        assert!(history.entries.iter().map(|entry| entry.kind).eq(earlier.into_iter().chain([Kind::Evicted])));
        let text = tell(&history, &Subject::Cluster, Wall::MIN_UTC, history.through).text(&Subject::Cluster);
        assert!(text.contains(&format!("for {} nodes", nodes.len())) && text.contains("dropped for room"), "{text}");
    }
}

#[test]
fn a_node_of_a_lost_zone_is_told_its_own_time_and_pods_and_each_of_its_outages_in_order() {
    let (mut w, mut history) = observed(&[12, 12, 12]);
    let zone: Vec<Name> = w.server.nodes.keys().filter(|name| name.starts_with('a')).cloned().collect();
    zone.iter().for_each(|node| w.add_pod(&format!("web-{node}"), node, &for_seconds(10)));
    let (start, began) = (w.now, w.wall());
    for seconds in [200.0, 60.0] {
        zone.iter().for_each(|node| w.stall(&[node]));
        w.run(seconds);
        zone.iter().for_each(|node| w.resume(node, true));
        w.run(5.0);
    }
    record(&mut w, &mut history);

    let last_eviction = began + secs(*w.times(start, is_delete).last().unwrap());
    let stories: Vec<String> = zone.iter().map(|node| told(&w, &history, &Subject::Node(node.to_string()))).collect();
    let last = format!("{}  1 pod evicted, shop/web-", last_eviction.format("%H:%M:%S"));
    assert_eq!(stories.iter().filter(|story| story.contains(&last)).count(), 1, "{last}: {stories:#?}");
    for story in &stories {
        let steps = story.lines().filter_map(|line| ["Unknown", "Ready"].into_iter().find(|it| line.contains(it)));
        assert_eq!(steps.collect::<Vec<_>>(), ["Unknown", "Ready", "Unknown", "Ready"], "{story}");
        assert!(!story.contains(" pods "), "{story}");
    }
    assert!(told(&w, &history, &Subject::Cluster).matches("Ready again").count() <= 12);
}

#[test]
fn gaps_say_which_nodes_a_shorter_grace_would_have_condemned() {
    let (mut w, mut history) = observed(&[4]);
    for (node, gap) in [("a0", 25.0), ("a0", 45.0), ("a1", 18.0), ("a0", 22.0)] {
        w.stall(&[node]);
        w.run(gap);
        w.resume(node, true);
        w.run(12.0);
    }
    // Neither an outage of the server nor a watch that lags is a node's gap.
    w.watch(Watched::Leases).stalled_until = w.now + secs(30.0);
    w.run(60.0);
    w.outage(100.0);
    w.run(200.0);
    let mut histogram = GapHistogram::default();
    for (_, event) in w.seen.iter().flatten() {
        if let Event::Heartbeat { gap, .. } = event {
            histogram.add("", *gap);
        }
    }
    record(&mut w, &mut history);
    let ask = |seconds| grace::answer(&history, &histogram.reported(), Duration::from_secs(seconds), w.wall());
    let victims = |seconds| {
        ask(seconds).nodes.iter().map(|it| format!("{} {}", it.name, it.times)).collect::<Vec<_>>().join(", ")
    };
    assert_eq!([21, 30, 50].map(victims), ["a0 3", "a0 1", ""]);
    assert!(victims(17).contains("a1") && ask(20).notes.is_empty() && ask(8).notes[0].starts_with("it is not safe"));
}

#[test]
fn three_outages_in_a_quarter_of_an_hour_are_flapping_until_the_first_is_that_old() {
    let (mut w, mut history) = observed(&[4]);
    let mut flapping = Vec::new();
    for _ in 0..3 {
        w.stall(&["a0"]);
        w.run(60.0);
        w.resume("a0", true);
        w.run(240.0);
        record(&mut w, &mut history);
        flapping.push(history.flapping(w.wall()).count());
    }
    w.run(60.0);
    flapping.push(history.flapping(w.wall()).count());
    assert_eq!((flapping, history.nodes["a0"].outages), (vec![0, 0, 1, 0], 3));
}

#[test]
fn a_node_that_is_deleted_while_it_is_down_and_joins_again_has_no_return_made_up() {
    let (mut w, mut history) = observed(&[4]);
    w.stall(&["a0"]);
    w.run(60.0);
    w.server.delete_node("a0");
    w.run(60.0);
    w.add_node("a0");
    w.run(60.0);
    w.stall(&["a0"]);
    w.run(60.0);
    record(&mut w, &mut history);
    let kinds: Vec<Kind> = history.entries.iter().map(|entry| entry.kind).collect();
    assert_eq!(kinds, [Kind::Unknown, Kind::Deleted, Kind::Unknown]);
}

#[test]
fn an_outage_outlasts_its_marks_while_the_stored_history_cannot_be_read() {
    let (mut w, stored) = observed(&[4]);
    w.add_pod("web", "a0", &for_seconds(300));
    w.stall(&["a0"]);
    w.run(60.0);
    let mut keeper = Keeper::default();
    keeper.begin_term(stored.since);
    let seen = w.seen.take().unwrap().into_iter();
    for (at, event) in seen.filter(|(_, it)| is_worth_recording(it, false)) {
        let is_mark = matches!(event, Event::Node { what: NodeEvent::PodMarked(_), .. });
        (0..if is_mark { 20_000 } else { 1 }).for_each(|_| keeper.record(event.clone(), at));
    }
    keeper.load(stored);
    assert!(keeper.history().unwrap().entries.iter().any(|entry| entry.kind == Kind::Unknown && entry.pod_count > 0));
}
