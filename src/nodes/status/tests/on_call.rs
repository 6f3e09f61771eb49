//! What is said of workloads, of large outages, and of a zone that has not died yet.

use crate::base::time::{Mono, Now};
use crate::model::{Name, OUT_OF_SERVICE};
use crate::nodes::engine::FailureKind;
use crate::nodes::engine::tests::steering::pools;
use crate::nodes::status::gather::{Endpoint, Surroundings, SurveyedPod};
use crate::nodes::status::what_if::{StandIns, WhatIf};

use super::*;

fn with_pods(w: &World) -> SurveyedCluster {
    let mut cluster = survey(w);
    cluster.pods = w.server.nodes.keys().map(|node| (node.clone(), Vec::new())).collect();
    w.server.pods.values().for_each(|pod| cluster.pods.get_mut(&pod.node).unwrap().push(pod.clone()));
    cluster
}

/// A pod `web-3` belongs to the workload and the Service `web`.
fn surroundings(w: &World) -> Surroundings {
    let mut found = Surroundings::default();
    for pod in w.server.pods.values() {
        let name = pod.name.split('-').next().unwrap().to_owned();
        let endpoint =
            Endpoint { node: pod.node.clone(), ready: pod.ready && !pod.terminating, terminating: pod.terminating };
        found.services.entry(("shop".into(), name.clone())).or_default().insert(pod.name.to_string(), endpoint);
        let kind = if pod.stateful { "statefulset" } else { "deployment" };
        found
            .pods
            .entry(pod.node.clone())
            .or_default()
            .push(SurveyedPod { pod: pod.clone(), workload: (kind.into(), name) });
    }
    found
}

fn whole(w: &World, reported: &Reported) -> ClusterStatus {
    let mut status = ClusterStatus::join(reported, Some(&with_pods(w)), None, w.moment());
    status.add_impact(&surroundings(w), w.moment());
    status
}

fn add_database(w: &mut World, node: &str) {
    w.add_pod("db-0", node, &for_seconds(300));
    w.server.edit_pod("db-0", |pod| pod.stateful = true);
}

#[test]
fn a_statefulsets_pod_is_stuck_until_its_node_is_out_of_service() {
    let mut w = World::running(Settings { fencing: false, ..Settings::default() }, &[4]);
    add_database(&mut w, "a0");
    w.add_pod("web-0", "a0", &for_seconds(300));
    w.stall(&["a0"]);
    w.run(360.0);
    assert_eq!(w.report().nodes[0].stuck_pods, 1);
    for reported in [stored(&mut w, None), Reported::Missing] {
        let shown = text(whole(&w, &reported));
        assert!(shown.contains("Stuck: statefulset shop/db cannot replace 1 pod on a0; if the machine is off, run `nodepulse fence confirm a0 --reason TEXT`"), "{shown}");
        assert!(shown.contains("1 StatefulSet pod is stuck") && !shown.contains("no pod to evict"), "{shown}");
    }
    w.taint("a0", OUT_OF_SERVICE);
    w.run(1.0);
    let status = whole(&w, &Reported::Missing);
    assert!(status.impact.workloads.is_empty() && pod_in(&status, &w, "db-0").eviction.contains("removed shortly"));
    w.resume("a0", true);
    w.run(1.0);
    for reported in [stored(&mut w, None), Reported::Missing] {
        let status = look(&w, &reported);
        assert!(
            status.needs_attention()
                && text(status).contains("somebody else set its out-of-service taint, and must remove it")
        );
    }
}

#[test]
fn under_stock_alone_a_fenced_node_that_has_booted_gets_the_command_that_ends_its_fence() {
    let mut w = World::running(Settings { fencing: false, ..Settings::default() }, &[4]);
    w.add_machine("a9");
    w.power("a9", crate::nodes::engine::Power::Off);
    w.run(60.0);
    w.confirm("a9");
    let command = "run `kubectl taint node a9 node.kubernetes.io/out-of-service-`";
    assert!(text(whole(&w, &Reported::Missing)).contains(&format!("after its next boot {command}")));
    w.power("a9", crate::nodes::engine::Power::On);
    w.run(120.0);
    let shown = text(whole(&w, &Reported::Missing));
    assert!(shown.contains(&format!("it has booted, and no fencing-controller reports, so {command}")), "{shown}");
}

#[test]
fn a_mass_silence_of_sixty_nodes_fits_one_screen_and_opens_with_what_is_hurt() {
    let mut w = World::running(Settings::default(), &[20, 20, 20]);
    let names: Vec<Name> = w.server.nodes.keys().cloned().collect();
    names.iter().for_each(|node| w.add_pod(&format!("web-{node}"), node, &for_seconds(300)));
    names.iter().skip(1).for_each(|node| w.stall(&[node]));
    w.run(90.0);
    let reported = stored(&mut w, None);
    let expected = "\
View: controller (leader cp-1, report 0s old)
Warning: mass silence: most workers lost their heartbeats together, so the likely fault is their path to the API server; \
their pods probably still serve, and are left alone
Hurt:  service shop/web has 60 of 60 endpoints ready, but 59 of those on silent nodes
Held:  deployment shop/web has 59 pods waiting on mass-silence
ZONE  READY  LATE  STATE
a     1/20   19    PartialDisruption
b     0/20   20    FullDisruption
c     0/20   20    FullDisruption
NODE                 READY    HEARTBEAT  NEXT
a1 and 18 more in a  Unknown  1m30s      held: mass-silence (most workers lost their heartbeats together)
b0 and 19 more in b  Unknown  1m30s      held: mass-silence (most workers lost their heartbeats together)
c0 and 19 more in c  Unknown  1m30s      held: mass-silence (most workers lost their heartbeats together)
A group shows the times of its first node; --all lists each.
For mass-silence: mend the path to the API server; for nodes that are really dead, `nodepulse release a1` or `nodepulse release --zone a`.
";
    let status = whole(&w, &reported);
    assert_eq!(status.nodes[..3].iter().map(|node| &node.report.name).collect::<Vec<_>>(), ["a1", "a2", "a3"]);
    assert_eq!(text(status), expected);
}

#[test]
fn a_lost_zone_is_named_first_and_its_what_if_keeps_what_is_down_already() {
    let mut w = World::running(Settings::default(), &[4, 4, 4]);
    add_database(&mut w, "b0");
    w.stall(&["b0", "b1", "b2", "b3"]);
    w.run(90.0);
    let reported = stored(&mut w, None);
    let status = whole(&w, &reported);
    let services = surroundings(&w).services;
    let loss = status.play_loss_of("b", &reported, &with_pods(&w), Some(&services), None, w.moment());
    assert_eq!(loss.lost_services.unwrap(), ["shop/db"]);
    assert!(super::super::page::render(&status).contains("4 of 12 nodes late or not Ready: zone b is down</h1>"));
    let shown = text(status);
    assert_eq!(shown.lines().nth(1), Some("Down:  zone b has 0 of 4 nodes Ready"), "{shown}");
}

#[test]
fn a_service_whose_evicted_pod_has_been_replaced_is_not_hurt() {
    let mut w = World::running(Settings::default(), &[4]);
    w.add_pod("web-0", "a0", &for_seconds(0));
    w.stall(&["a0"]);
    w.run(60.0);
    assert!(text(whole(&w, &Reported::Missing)).contains("Down:  service shop/web has 0 of 1 endpoint ready"));
    w.add_pod("web-1", "a1", &for_seconds(0));
    assert!(whole(&w, &Reported::Missing).impact.is_empty());
}

#[test]
fn a_held_pod_without_an_owner_is_not_said_to_have_pods() {
    let mut w = World::running(Settings::default(), &[4, 4, 4]);
    w.add_pod("debug", "b3", &for_seconds(300));
    w.add_pod("driver-executor", "b3", &for_seconds(300));
    w.stall(&["b0", "b1", "b2", "b3"]);
    w.run(55.0);
    let mut found = surroundings(&w);
    found.pods.values_mut().flatten().for_each(|it| it.workload.0 = "pod".into());
    let mut status = ClusterStatus::join(&stored(&mut w, None), Some(&with_pods(&w)), None, w.moment());
    status.add_impact(&found, w.moment());
    let shown = text(status);
    assert!(shown.contains("Held:  pod shop/debug is waiting on rate-limit\n"), "{shown}");
    assert!(shown.contains("Held:  pod shop/driver has 1 pod waiting on rate-limit\n"), "{shown}");
}

#[test]
fn a_blind_controller_does_not_make_a_dead_kubelet_look_alive() {
    let mut w = World::running(Settings::default(), &[3]);
    w.network = Box::new(|_| Some(Mishap::Fail(FailureKind::Server)));
    w.watch(crate::nodes::engine::tests::server::Kind::Leases).stalled_until = Mono::NEVER;
    w.run(20.0);
    w.stall(&["a0"]);
    w.run(45.0);
    let reported = stored(&mut w, None);
    let status = look(&w, &reported);
    let seen = |name: &str| status.nodes.iter().find(|node| node.report.name == name).unwrap();
    assert_eq!([seen("a0").kubelet_alive, seen("a1").kubelet_alive], [false, true]);
    let shown = text(status);
    assert!(shown.contains("a0    True   44s        not set Unknown during an API outage"), "{shown}");
}

#[test]
fn a_node_that_died_a_week_before_the_controller_started_was_heard_a_week_ago() {
    let mut w = World::running(Settings::default(), &[3]);
    w.stall(&["a0"]);
    w.run(60.0);
    w.replicas.clear();
    w.kubelets.values_mut().for_each(|kubelet| kubelet.interval = secs(86_400.0));
    w.run(7.0 * 86_400.0);
    w.start();
    w.run(10.0);
    let listener = Reported::Listener(Box::new(w.report()));
    let mut restored = survey(&w);
    restored.leases.get_mut("a0").unwrap().written = w.stamp();
    for cluster in [Some(&survey(&w)), Some(&restored), None] {
        let shown = text(ClusterStatus::join(&listener, cluster, None, w.moment()));
        assert!(shown.contains("a0    Unknown  7d "), "{shown}");
    }
}

#[test]
fn with_no_controller_an_overdue_verdict_is_a_warning() {
    let mut w = World::running(Settings::default(), &[3]);
    w.replicas.clear();
    w.stall(&["a0"]);
    w.run(60.0);
    assert!(look(&w, &Reported::Missing).warnings.is_empty());
    w.run(40.0);
    assert!(look(&w, &Reported::Missing).warnings[0].starts_with("nobody acts on dead nodes: a0 is 4"));
}

fn assert_foretold(w: &World, loss: &WhatIf, now: Now) {
    for (span, is_it) in
        [&loss.verdicts, &loss.marks, &loss.evictions].into_iter().zip([is_verdict, is_mark, is_delete])
    {
        let real = w.times(now.mono, is_it);
        assert_eq!(span.count, real.len(), "{loss:?}");
        for (foretold, real) in
            [span.first, span.last].into_iter().flatten().zip([real.first(), real.last()].into_iter().flatten())
        {
            assert!(((foretold - now.wall).as_seconds_f64() - real).abs() < 1.6, "{real}: {loss:?}");
        }
    }
}

#[test]
fn a_what_if_plays_one_of_the_pods_that_are_alike_and_counts_them_all() {
    for (is_tainted, played) in [(false, 4), (true, 5)] {
        let mut w = World::running(Settings::default(), &[1, 4, 4]);
        if is_tainted {
            w.taint("a0", "example.com/drain");
        }
        let add = |w: &mut World, name, seconds| w.add_pod(name, "a0", &[tolerates("", seconds)]);
        ["web-0", "web-1", "sick-0"].into_iter().for_each(|name| add(&mut w, name, Some(300)));
        add(&mut w, "brief-0", Some(200));
        add(&mut w, "agent-0", None);
        w.run(20.0);
        w.add_pod_in("other", "web-2", "a0", &[tolerates("", Some(300))]);
        w.run(3.0);
        w.server.edit_pod("sick-0", |pod| pod.ready = false);
        let (reported, cluster, now) = (stored(&mut w, None), with_pods(&w), w.moment());
        assert_eq!(StandIns::choose(&cluster).played().count(), played);
        let loss = look(&w, &reported).play_loss_of("a", &reported, &cluster, None, None, now);
        assert_eq!((loss.pods, loss.marks.count, loss.evictions.count), (6, 5, 5));

        (w.kubelet("a0").renews, w.kubelet("a0").posts) = (false, false);
        w.run(900.0);
        assert_foretold(&w, &loss, now);
    }
}

#[test]
fn a_what_if_foretells_what_the_engine_then_does() {
    let edge = "[{name: edge, selector: topology.kubernetes.io/zone=b, gracePeriod: 2m, maxTolerationSeconds: 60}]";
    for (zones, lost, policy, brakes) in [
        (&[6, 6, 6][..], 'a', "[]", "rate-limit"),
        (&[6, 6], 'b', edge, "rate-limit"),
        (&[30, 1], 'a', "[]", "mass-silence"),
        (&[2], 'a', "[]", "mass-silence"),
        (&[2], 'a', "[{name: all, selector: '', markPods: false}]", "full-disruption"),
    ] {
        let mut w = World::running(Settings::default(), zones);
        w.server.set_policy(pools(policy));
        let victims: Vec<Name> = w.server.nodes.keys().filter(|name| name.starts_with(lost)).cloned().collect();
        victims.iter().for_each(|node| w.add_pod(&format!("web-{node}"), node, &for_seconds(300)));
        w.add_pod("agent-0", &victims[0], &[tolerates("", None)]);
        add_database(&mut w, &victims[1]);
        w.run(3.0);
        let reported = stored(&mut w, Some(&format!("apiVersion: nodepulse.io/v1\nkind: Policy\npools: {policy}")));
        let (now, services) = (w.moment(), surroundings(&w).services);
        let loss =
            look(&w, &reported).play_loss_of(&lost.to_string(), &reported, &with_pods(&w), Some(&services), None, now);

        victims.iter().for_each(|node| (w.kubelet(node).renews, w.kubelet(node).posts) = (false, false));
        w.run(900.0);
        assert_foretold(&w, &loss, now);
        let is_held = loss.evictions.count == 0;
        assert!(loss.brakes.iter().any(|brake| brake.hold.to_string() == brakes && brake.lasts == is_held), "{loss:?}");
        assert_eq!((loss.held_pods, loss.stuck_pods.len()), if is_held { (victims.len() + 1, 0) } else { (0, 1) });
        assert_eq!(loss.lost_services.unwrap(), ["shop/agent", "shop/db", "shop/web"]);
    }
}
