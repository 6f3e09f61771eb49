//! Predictions against what the engine then does, on virtual time.

mod on_call;
mod readiness;

use chrono::SubsecRound;

use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::tests::world::*;
use crate::nodes::report::Report;

use super::gather::{Reported, SurveyedCluster, SurveyedLease, SurveyedNode};
use super::*;

fn survey(w: &World) -> SurveyedCluster {
    let nodes = w.server.nodes.values().map(|node| SurveyedNode {
        node: node.clone(),
        taints_written: None,
        stock_wrote_ready: None,
        stock_wrote_taints: None,
        verdict_by: None,
        true_conditions: Vec::new(),
    });
    let leases = w.server.leases.iter().map(|(name, lease)| {
        let written = lease.renew_time.map(|claimed| (claimed - w.kubelets[name].skew).trunc_subsecs(0));
        (name.clone(), SurveyedLease { lease: lease.clone(), written, created: None })
    });
    SurveyedCluster {
        nodes: nodes.collect(),
        leases: leases.collect(),
        stored_pause: w.server.pause.clone().map(|(pause, _)| pause),
        ..SurveyedCluster::default()
    }
}

fn stored(w: &mut World, policy: Option<&str>) -> Reported {
    let mut report = Report { identity: "cp-1_0".into(), leading_since: w.stamp(), ..w.report() };
    report.nodes.retain(|node| node.is_troubled() || !node.taints.is_empty());
    report.policy.text = policy.map(Into::into);
    Reported::Stored(Box::new(report), 1)
}

fn look(w: &World, reported: &Reported) -> ClusterStatus {
    ClusterStatus::join(reported, Some(&survey(w)), None, w.moment())
}

fn pod_in(status: &ClusterStatus, w: &World, name: &str) -> PodStatus {
    let pod = &w.server.pods[name];
    PodStatus::new(pod, status.nodes.iter().find(|node| *node.report.name == *pod.node), w.moment())
}

fn text(mut status: ClusterStatus) -> String {
    let all = status.nodes.len();
    status.nodes.retain(NodeStatus::is_notable);
    terminal::status(&status, all, terminal::Layout::Brief, false)
}

#[test]
fn both_views_predict_an_eviction_at_every_stage() {
    let mut w = World::running(Settings::default(), &[9]);
    w.add_pod("web", "a2", &for_seconds(120));
    for name in ["a0", "a1", "a2"] {
        w.stall(&[name]);
        w.run(1.5);
    }
    let mut predictions = Vec::new();
    // Quiet, queued behind the zone's rate, and tainted.
    for wait in [30.0, 20.0, 30.0] {
        w.run(wait);
        for reported in [stored(&mut w, None), Reported::Missing] {
            predictions.push(pod_in(&look(&w, &reported), &w, "web"));
        }
    }
    while !w.evicted("web") {
        w.run(0.1);
    }
    for pod in &predictions {
        assert!((pod.evict_at.unwrap() - w.wall()).abs().num_milliseconds() <= 1200, "{pod:?} at {}", w.wall());
    }
    assert_eq!(predictions.iter().map(|pod| pod.estimated).collect::<Vec<_>>(), [true, true, true, true, false, true]);
    assert_eq!(predictions[4].eviction, "03:04:50Z, in 1m46s (tainted 03:02:50Z + 120s toleration)");
}

#[test]
fn a_prediction_knows_the_pools_cap_and_a_pause() {
    let policy =
        "apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: all, selector: '', maxTolerationSeconds: 20}]";
    let mut w = World::running(Settings::default(), &[3]);
    w.server.set_policy(crate::nodes::config::policy::file::parse(policy).unwrap());
    w.add_pod("web", "a0", &for_seconds(300));
    w.add_pod("daemon", "a0", &[tolerates("", None)]);
    w.stall(&["a0"]);
    w.run(55.0);
    w.server.set_pause(Some(Pause::of_all_nodes(w.stamp().map(|now| now + secs(600.0)))));
    w.run(1.0);
    let reported = stored(&mut w, Some(policy));
    let status = look(&w, &reported);
    let expected = "03:12:35Z, in 9m58s (due 03:02:50Z: tainted 03:02:30Z + 20s, the pool's cap); held: paused (until 2026-03-01T03:12:35Z)";
    assert_eq!(pod_in(&status, &w, "web").eviction, expected);
    assert_eq!(pod_in(&status, &w, "daemon").eviction, "none: it tolerates its node's taints for ever");
}

#[test]
fn status_says_why_nothing_is_evicted() {
    let mut w = World::running(Settings::default(), &[4, 4]);
    w.stall_first('b', 3);
    w.run(208.0);
    w.stall(&["a2"]);
    w.run(32.0);
    let expected = "\
View: controller (leader cp-1, report 0s old)
Warning: no mass silence: 1 of 5 workers lost their heartbeats together (0 of 1 in zone b; 3 lost before them), \
and it takes 3, and 75% in every zone or 90% in all
ZONE  READY  LATE  STATE
a     4/4    1     Normal
b     1/4    3     PartialDisruption
NODE  READY    HEARTBEAT  NEXT
a2    True     32s        Unknown in 18s
b0    Unknown  4m         held: zone-brake (3 of 4 unhealthy, limit 55%)
b1    Unknown  4m         held: zone-brake (3 of 4 unhealthy, limit 55%)
b2    Unknown  4m         held: zone-brake (3 of 4 unhealthy, limit 55%)
For zone-brake: bring nodes back; if the others have room, `nodepulse release b0` or `nodepulse release --zone b`.
";
    let reported = stored(&mut w, None);
    assert_eq!(text(look(&w, &reported)), expected);
    let estimated = text(look(&w, &Reported::Missing));
    assert!(
        estimated.starts_with("View: api (no nodepulse report; kube-controller-manager's defaults assumed)\n"),
        "{estimated}"
    );
    assert!(
        estimated.contains("Unknown in ~18s") && estimated.contains("held: zone-brake (3 of 4 unhealthy, limit 55%)"),
        "{estimated}"
    );
}

#[test]
fn a_report_that_is_behind_yields_to_the_cluster_and_a_stale_one_is_a_warning() {
    let mut w = World::running(Settings::default(), &[3]);
    w.stall(&["a0"]);
    w.run(60.0);
    let reported = stored(&mut w, None);
    w.resume("a0", true);
    w.run(3.0);
    assert!(!look(&w, &reported).needs_attention() && !look(&w, &Reported::Missing).needs_attention());
    w.run(30.0);
    let status = look(&w, &reported);
    assert_eq!(
        (status.view, status.view_detail.as_str()),
        (View::Api, "the nodepulse report is 33s old; kube-controller-manager's defaults assumed")
    );
    assert!(status.needs_attention());
}

#[test]
fn a_wrong_node_clock_shows_as_skew_and_not_as_silence_or_life() {
    let mut w = World::running(Settings::default(), &[3]);
    w.kubelet("a0").skew = chrono::TimeDelta::hours(-1);
    w.kubelet("a1").skew = chrono::TimeDelta::hours(1);
    w.run(20.0);
    let skews = |status: &ClusterStatus| {
        status.nodes.iter().map(|node| (node.clock_skew_seconds.unwrap(), node.report.quiet)).collect::<Vec<_>>()
    };
    assert_eq!(skews(&look(&w, &Reported::Missing)), [(-3600, false), (3600, false), (0, false)]);
    w.stall(&["a0", "a1"]);
    w.run(30.0);
    assert_eq!(skews(&look(&w, &Reported::Missing)), [(-3600, true), (3600, true), (0, false)]);
}

#[test]
fn an_empty_pool_and_a_setting_without_its_controller_are_warnings() {
    let mut w = World::running(Settings { eviction: false, ..Settings::default() }, &[3]);
    let reported = stored(
        &mut w,
        Some("apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: db, selector: db, maxTolerationSeconds: 5}]"),
    );
    let expected = [
        "pool db has no nodes",
        "maxTolerationSeconds of pool db needs taint-eviction-controller, which is off in nodepulse",
    ];
    assert_eq!(look(&w, &reported).warnings, expected);
}

#[test]
fn heartbeats_alone_are_no_change_for_a_watch() {
    let mut w = World::running(Settings::default(), &[3]);
    let before = look(&w, &Reported::Missing).fingerprint();
    w.stall(&["a0"]);
    w.run(20.0);
    assert_eq!(look(&w, &Reported::Missing).fingerprint(), before);
    w.run(10.0);
    assert_ne!(look(&w, &Reported::Missing).fingerprint(), before);
}

#[test]
fn text_from_the_cluster_stays_text() {
    let hostile = "<script>\"\x1b[2J\n";
    let mut report = Report::parse(include_bytes!("../../../tests/samples/report-v1.json")).unwrap();
    let (node, zone) = (&mut report.nodes[0], &mut report.zones[0]);
    [node.name, node.zone, zone.name, report.identity] = [hostile; 4].map(String::from);
    (node.hold_detail, report.policy.error) = (Some(hostile.into()), Some(hostile.into()));
    let now = Now { mono: crate::base::time::Mono::START, wall: report.generated_at };
    let status = ClusterStatus::join(&Reported::Listener(Box::new(report)), None, None, now);
    let page = page::render(&status);
    assert!(page.contains("&lt;script&gt;&quot;") && !page.contains("<script"));
    let text = terminal::status(&status, 2, terminal::Layout::Wide, false);
    assert!(text.contains("\\u{1b}[2J\\n") && !text.contains('\x1b'));
}

#[test]
fn the_page_sums_up_a_large_cluster() {
    let mut w = World::running(Settings::default(), &[]);
    (0..5000).for_each(|index| w.add_node(&format!("{}{index}", ['a', 'b'][index % 2])));
    (0..5000).step_by(2).for_each(|index| w.stall(&[&format!("a{index}")]));
    w.run(30.0);
    let page = page::render(&ClusterStatus::join(&Reported::Listener(Box::new(w.report())), None, None, w.moment()));
    assert!(
        page.contains("<h1>2500 of 5000 nodes late or not Ready")
            && page.contains("and 2499 more in a")
            && page.len() < 20_000
    );
}

#[test]
fn c7_status_and_explain_name_a_stalled_step_and_a_wait() {
    use crate::nodes::engine::FailureKind;
    let mut w = World::running(Settings::default(), &[9]);
    w.add_pod("web", "a0", &for_seconds(30));
    w.network = Box::new(|action| is_no_execute(action).then_some(Mishap::Fail(FailureKind::Refusal)));
    w.stall(&["a0"]);
    w.run(70.5);
    let reported = stored(&mut w, None);
    let status = look(&w, &reported);
    assert_eq!(status.warnings, ["tainting is stalled on 1 node; on a0 since 2026-03-01T03:02:30Z: injected"]);
    assert!(status.nodes[0].next.starts_with("tainting stalled for 20s (injected)"), "{}", status.nodes[0].next);
    assert!(pod_in(&status, &w, "web").eviction.ends_with("; tainting stalled for 20s (injected)"));

    w.network = Box::new(|_| None);
    w.run(15.0);
    w.kubelet("a0").renews = true;
    w.run(40.0);
    let reported = stored(&mut w, None);
    let pod = pod_in(&look(&w, &reported), &w, "web");
    assert_eq!(pod.hold, Some(Hold::Returning));
    assert!(pod.eviction.ends_with("held: returning (its kubelet renews again, and has yet to post its status)"));
}
