//! Which nodes cause a mass silence, and which it holds (P3).

use std::time::Duration;

use crate::model::*;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Hold, QuietShare, WaveCount};

use super::guarantees::with_pods;
use super::world::*;

/// No brake interferes, and each node has a pod of its own name.
fn cluster(zone_sizes: &[usize]) -> World {
    with_pods(World::running(Settings { unhealthy_zone_threshold: 1.0, ..Settings::default() }, zone_sizes), 3600)
}

fn marked(w: &World) -> Vec<&str> {
    w.server.pods.values().filter(|pod| !pod.ready).map(|pod| &*pod.name).collect()
}

/// The check must hold under this process, and under a new one that finds every pod Ready.
fn before_and_after_a_restart(mut w: World, expected: &[&str]) {
    assert_eq!(marked(&w), expected);
    w.replicas.clear();
    w.run(1000.0);
    for name in expected {
        w.server.edit_pod(name, |pod| pod.ready = true);
    }
    w.start();
    w.run(200.0);
    assert_eq!(marked(&w), expected, "after a restart");
}

#[test]
fn p3_nodes_that_were_dead_before_do_not_shield_a_new_death() {
    let mut w = cluster(&[4]);
    w.stall(&["a0", "a1"]);
    w.run(600.0);
    w.stall(&["a2"]);
    w.run(51.0);
    let one_of_two = QuietShare { quiet: 1, of: 2 };
    let count = w.replicas[0].engine.overview().wave.unwrap();
    assert_eq!(
        count,
        WaveCount { overall: one_of_two, in_least_zone: one_of_two, dead_before: 2, not_counted: 0, ..count.clone() }
    );
    before_and_after_a_restart(w, &["a0", "a1", "a2"]);
}

#[test]
fn p3_holds_its_wave_and_neither_an_earlier_death_nor_a_later_one() {
    let mut w = cluster(&[11]);
    w.stall(&["a10"]);
    w.run(200.0);
    w.stall_first('a', 8);
    w.run(200.0);
    w.stall(&["a8"]);
    w.run(51.0);
    assert_eq!(w.hold("a0"), Some(Hold::MassSilence));
    before_and_after_a_restart(w, &["a10", "a8"]);
}

#[test]
fn p3_a_new_process_finds_a_wave_whose_verdicts_were_only_half_given() {
    let mut w = cluster(&[7]);
    w.stall_first('a', 3);
    w.run(8.0);
    w.stall(&["a3", "a4", "a5"]);
    w.run(44.0);
    before_and_after_a_restart(w, &[]);
}

#[test]
fn p3_nodes_that_died_a_week_before_any_controller_ran_are_no_part_of_a_wave() {
    let mut w = cluster(&[4]);
    w.replicas.clear();
    w.stall(&["a0", "a1"]);
    w.kubelets.values_mut().for_each(|kubelet| kubelet.interval = secs(3600.0));
    w.run(7.0 * 86400.0);
    w.kubelets.values_mut().for_each(|kubelet| kubelet.interval = secs(10.0));
    w.resume("a3", true);
    w.stall(&["a2"]);
    w.start();
    w.run(51.0);
    before_and_after_a_restart(w, &["a0", "a1", "a2"]);
}

#[test]
fn p3_nodes_whose_silence_is_expected_do_not_shield_a_death() {
    let parkings: [fn(&mut World, &str); 5] = [
        |w, name| w.label(name, "shop", ""),
        |w, name| w.park(name, "node.cloudprovider.kubernetes.io/shutdown"),
        |w, name| w.park(name, "node.kubernetes.io/out-of-service"),
        |w, name| w.park(name, "ToBeDeletedByClusterAutoscaler"),
        |w, name| w.server.edit_node(name, |node| node.shutting_down = true),
    ];
    for park in parkings {
        let mut w = cluster(&[12]);
        w.server.set_policy(shops());
        (0..9).for_each(|index| park(&mut w, &format!("a{index}")));
        w.stall_first('a', 10);
        w.run(51.0);
        assert!(!w.pod_ready("a9"));
    }
}

pub fn shops() -> Policy {
    let pool = Pool {
        name: "shops".into(),
        selector: "shop".parse().unwrap(),
        grace_period: Some(Duration::from_secs(900)),
        mark_pods: false,
        evict: false,
        max_toleration: None,
    };
    Policy { pools: vec![pool] }
}

#[test]
fn p3_nodes_that_never_joined_are_no_wave() {
    let mut w = cluster(&[2]);
    for index in 0..6 {
        let node = w.bare_node(&format!("a-new{index}"));
        w.server.put_node(node);
    }
    w.stall(&["a0"]);
    w.run(70.0);
    before_and_after_a_restart(w, &["a0"]);
}

#[test]
fn p3_nine_tenths_of_all_are_a_mass_silence_though_one_zone_is_spared() {
    for (size, is_held) in [(9, true), (8, false)] {
        let mut w = cluster(&[size, 1]);
        w.stall_first('a', size);
        w.run(200.0);
        assert_eq!(marked(&w).is_empty(), is_held);
    }
}

#[test]
fn p3_control_planes_count_only_where_no_worker_is_alive() {
    for role in ["control-plane", "master", "etcd"] {
        for (has_worker, expected) in [(false, 0), (true, 3)] {
            let mut w = cluster(&[3 + usize::from(has_worker)]);
            (0..3).for_each(|index| w.label(&format!("a{index}"), &format!("node-role.kubernetes.io/{role}"), ""));
            w.stall_first('a', 3);
            w.run(200.0);
            assert_eq!(marked(&w).len(), expected);
        }
    }
}

#[test]
fn p3_a_control_plane_that_goes_with_the_workers_is_held_with_them() {
    let mut w = cluster(&[5]);
    ["a3", "a4"].into_iter().for_each(|name| w.label(name, "node-role.kubernetes.io/control-plane", ""));
    w.stall(&["a3"]);
    w.run(9.0);
    w.stall_first('a', 3);
    w.run(200.0);
    before_and_after_a_restart(w, &[]);
}

#[test]
fn p3_kubelets_that_can_post_but_not_renew_are_held_round_after_round() {
    let mut w = cluster(&[5]);
    for index in 0..5 {
        w.kubelet(&format!("a{index}")).renews = false;
        w.kubelet(&format!("a{index}")).interval = secs(7.0 + f64::from(index));
    }
    let began = w.now;
    w.run(2000.0);
    w.start();
    w.run(2000.0);
    assert!(w.times(began, is_verdict).len() > 100);
    assert_eq!(w.times(began, is_mark), [0.0; 0]);

    w.kubelets.values_mut().for_each(|kubelet| kubelet.renews = true);
    w.run(30.0);
    assert!(!w.report().mass_silence && w.server.nodes.values().all(Node::is_ready));
}

#[test]
fn p3_a_node_that_renews_again_stays_held_while_its_wave_lasts() {
    let mut w = cluster(&[8]);
    w.stall_first('a', 7);
    w.run(100.0);
    w.kubelet("a0").renews = true;
    w.run(200.0);
    assert_eq!((w.hold("a0"), w.no_execute_nodes()), (Some(Hold::MassSilence), 0));
}

#[test]
fn p3_outages_do_not_teach_that_long_gaps_are_usual() {
    let mut w = cluster(&[4]);
    for _ in 0..6 {
        for index in 0..3 {
            w.stall(&[&format!("a{index}")]);
            w.run(3.0);
        }
        w.run(200.0);
        (0..3).for_each(|index| w.resume(&format!("a{index}"), true));
    }
    assert_eq!(w.times(crate::base::time::Mono::START, is_mark), [0.0; 0]);
}

#[test]
fn p3_a_node_that_joins_during_a_mass_silence_does_not_end_it() {
    let mut w = World::running(Settings::default(), &[2, 2, 2]);
    w.add_pod("web", "a0", &for_seconds(0));
    "abc".chars().for_each(|zone| w.stall_first(zone, 2));
    w.run(60.0);
    w.add_node("z0");
    w.run(200.0);
    assert!(w.pod_ready("web") && w.report().mass_silence);
}

#[test]
fn p3_live_workers_count_though_they_are_excluded_from_their_zones_totals() {
    let mut w = World::running(Settings::default(), &[3, 9]);
    (0..9).for_each(|index| w.label(&format!("b{index}"), crate::model::EXCLUDE_DISRUPTION, ""));
    w.add_pod("web", "a0", &for_seconds(0));
    w.stall_first('a', 3);
    w.run(60.0);
    assert!(!w.pod_ready("web"));
}

#[test]
fn p3_two_workers_are_a_mass_silence_when_no_other_node_takes_pods() {
    for (is_tainted, expected) in [(true, &[][..]), (false, &["a0", "a1"])] {
        let mut w = cluster(&[3]);
        w.label("a2", "node-role.kubernetes.io/control-plane", "");
        if is_tainted {
            w.park("a2", "node-role.kubernetes.io/control-plane");
        }
        w.stall(&["a0"]);
        w.run(9.0);
        w.stall(&["a1"]);
        w.run(200.0);
        before_and_after_a_restart(w, expected);
    }
}

fn with_simulated_zone() -> World {
    let mut w = cluster(&[6, 3]);
    (0..3).for_each(|index| w.label(&format!("b{index}"), SIM_LABEL, "sim"));
    w
}

#[test]
fn p3_real_and_simulated_nodes_are_counted_apart() {
    for (zone, size) in [('a', 6), ('b', 3)] {
        let mut w = with_simulated_zone();
        w.stall_first(zone, size);
        w.run(200.0);
        before_and_after_a_restart(w, &[]);
    }
}

#[test]
fn simulated_nodes_that_are_ready_hide_no_full_disruption() {
    let mut w = with_simulated_zone();
    (0..6).for_each(|index| w.resume(&format!("a{index}"), false));
    w.stall(&["b0"]);
    w.run(200.0);
    assert_eq!((w.hold("a0"), w.no_execute_nodes(), w.report().full_disruption), (Some(Hold::FullDisruption), 1, true));
}

/// Three of four workers die. `web` has a pod on each, `db` on two of the dead, and `a2` is in no Service.
fn mass_death() -> World {
    let mut w = cluster(&[4]);
    for (service, nodes) in [("web", &["a0", "a1", "a2", "a3"][..]), ("db", &["a0", "a1"])] {
        for node in nodes {
            let pod = format!("{service}-{node}");
            w.add_pod(&pod, node, &for_seconds(0));
            w.server.endpoints.insert((service.into(), pod.into()));
        }
    }
    w.stall_first('a', 3);
    w
}

#[test]
fn p3_after_six_grace_periods_dead_pods_leave_the_services_that_have_a_live_one() {
    let mut w = mass_death();
    let died = w.now;
    w.run(3600.0);
    assert_eq!((marked(&w), w.times(died, is_mark)), (vec!["web-a0", "web-a1", "web-a2"], vec![300.0; 3]));
    assert_eq!((w.hold("a0"), w.no_execute_nodes()), (Some(Hold::MassSilence), 0));

    w.add_pod("db-a3", "a3", &for_seconds(0));
    w.server.endpoints.insert(("db".into(), "db-a3".into()));
    w.run(61.0);
    assert_eq!(marked(&w), ["db-a0", "db-a1", "web-a0", "web-a1", "web-a2"]);
}

#[test]
fn p3_a_service_keeps_its_endpoints_for_as_long_as_none_is_on_a_node_that_is_heard() {
    let mut w = mass_death();
    w.run(20.0);
    w.stall(&["a3"]);
    w.run(3600.0);
    assert_eq!(marked(&w), [""; 0]);
}
