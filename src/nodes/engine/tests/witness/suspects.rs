//! Who becomes a suspect, and what leaves its Services (W3 to W7, W9).

use crate::nodes::engine::tests::server::Kind;

use super::*;

#[test]
fn one_of_two_workers_dies_and_is_out_of_its_service_in_under_nine_seconds_on_average() {
    for settings in [Settings::default(), assist()] {
        let times = [0.0, 2.0, 4.0, 6.0, 8.0].map(|phase| {
            let mut w = started(unstarted(settings.clone(), &[2]));
            w.run(phase + 0.5);
            let died = w.unplug(&["a0"]);
            w.run(15.0);
            assert_eq!(w.taints("a0"), [format!("{SUSPECT_TAINT}:NoSchedule")]);
            assert_eq!((w.status("a0"), w.pod_ready("web-a1")), (Some(ConditionStatus::True), true));
            w.when(died, "mark-endpoint")[0]
        });
        assert_eq!(times, [11.0, 9.0, 7.0, 6.0, 6.0]);
    }
}

#[test]
fn a_healthy_cluster_gets_one_dial_a_node_and_no_request() {
    let mut w = fleet(&[5]);
    w.sent.clear();
    w.run(3600.0);
    assert_eq!((w.replicas[0].sockets.dialled.len(), w.sent.len(), w.covered()), (5, 0, 5));
}

#[test]
fn the_unreachable_taint_takes_the_place_of_the_suspects_at_its_usual_time() {
    let mut w = fleet(&[3]);
    let died = w.unplug(&["a0"]);
    w.run(60.0);
    assert_eq!([w.times(died, is_verdict), w.times(died, is_no_execute)], [[49.5], [49.5]]);
    assert_eq!(w.taints("a0"), ["unreachable:NoExecute", "unreachable:NoSchedule"]);
    assert_eq!(w.early_writes(), [1, 1, 1]);
    assert_eq!(w.when(died, "lift-suspect"), [0.0; 0], "it takes no write of its own");
}

#[test]
fn a_kubelet_that_is_killed_frozen_or_restarted_loses_nothing_early() {
    let upsets: [fn(&mut Wire); 3] = [|wire| wire.refuses = true, |_| {}, |wire| wire.restarts += 1];
    for upset in upsets {
        let mut w = fleet(&[3]);
        w.stall(&["a0"]);
        upset(w.wire("a0"));
        w.run(49.0);
        assert!(w.pod_ready("web-a0") && w.report().nodes[0].machine.as_ref().unwrap().answers);
        w.run(100.0);
        assert_eq!((w.early_writes(), w.pod_ready("web-a0")), ([0; 3], false));
        assert!(w.replicas[0].sockets.dialled.len() < 3 + 12, "a closed port is polled");
    }
}

#[test]
fn lost_packets_while_a_kubelet_restarts_make_no_suspect() {
    let mut w = fleet(&[3]);
    w.stall(&["a0"]);
    w.run(12.0);
    w.wire("a0").restarts += 1;
    w.run(0.5);
    w.wire("a0").drops = true;
    w.run(4.0);
    w.wire("a0").drops = false;
    w.run(20.0);
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn a_machine_that_goes_after_its_kubelet_has_closed_is_a_suspect_too() {
    let mut w = fleet(&[3]);
    w.wire("a0").refuses = true;
    w.run(2.0);
    w.unplug(&["a0"]);
    w.run(15.0);
    assert!(w.is_suspect("a0") && !w.pod_ready("web-a0"));
}

#[test]
fn a_firewall_on_one_node_or_all_only_lowers_the_coverage() {
    let firewalls: [fn(&mut Wire); 2] = [|wire| wire.drops = true, |wire| wire.refuses = true];
    for (firewall, behind) in firewalls.into_iter().flat_map(|it| [(it, 1), (it, 4)]) {
        let mut w = fleet(&[4]);
        names('a', 0..behind).into_iter().for_each(|name| firewall(w.wire(name)));
        w.run(30.0);
        assert_eq!(w.covered(), 4 - behind);
        w.stall(&["a0"]);
        w.run(100.0);
        assert_eq!(w.early_writes(), [0; 3]);
    }
}

#[test]
fn an_api_outage_makes_no_suspect() {
    let mut w = fleet(&[4]);
    w.outage(120.0);
    w.wire("a0").drops = true;
    w.run(200.0);
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn when_every_certificate_expires_the_nodes_that_answer_stay_held_for_good() {
    let mut w = fleet(&[10]);
    w.stall_first('a', 9);
    w.run(3600.0);
    assert_eq!((w.early_writes(), w.no_execute_nodes()), ([0; 3], 0));
    assert!(w.server.pods.values().all(|pod| pod.ready));
}

#[test]
fn kubelets_that_crash_again_and_again_in_a_mass_silence_keep_their_pods_in_service() {
    let mut w = fleet(&[10]);
    w.stall_first('a', 9);
    for _ in 0..200 {
        w.wire("a0").restarts += 1;
        w.run(3.0);
    }
    assert!(w.pod_ready("web-a0"));
}

#[test]
fn a_cut_off_from_all_workers_marks_nothing_as_it_comes_or_as_it_goes() {
    for (workers, lasts) in [(2, 20.0), (10, 20.0), (10, 200.0)] {
        let mut w = unstarted(Settings::default(), &[workers, 3]);
        names('b', 0..3).into_iter().for_each(|name| w.label(name, CONTROL_PLANE_ROLES[0], ""));
        let (mut w, all) = (started(w), names('a', 0..workers));
        w.run(8.0);
        for step in [
            |w: &mut World, name| _ = w.unplug(&[name]),
            |w: &mut World, name| {
                w.plug_in(&[name]);
                w.resume(name, true);
            },
        ] {
            for name in &all {
                step(&mut w, name);
                w.run(1.8 / workers as f64);
            }
            w.run(lasts);
        }
        assert_eq!(w.early_writes(), [0; 3], "{workers} workers for {lasts} s");
    }
}

#[test]
fn the_last_path_to_come_back_after_a_cut_off_is_no_lone_loss() {
    let mut w = fleet(&[6]);
    w.unplug(&names('a', 0..6));
    w.run(19.0);
    // The rest connect again, and are heard ten seconds later.
    w.plug_in(&names('a', 1..6));
    w.run(2.0);
    w.resume("a1", true);
    w.run(1.0);
    w.plug_in(&["a0"]);
    w.run(30.0);
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn eight_of_ten_workers_that_die_leave_their_services_and_no_more() {
    for settings in [Settings::default(), assist()] {
        let mut w = unstarted(settings, &[10]);
        w.add_deployment("lost", &["a0", "a1"]);
        let mut w = started(w);
        let died = w.unplug(&names('a', 0..8));
        w.run(30.0);
        assert_eq!(w.when(died, "mark-endpoint").len(), 8);
        w.run(1200.0);
        assert_eq!((w.early_writes(), w.no_execute_nodes(), w.times(died, is_delete).len()), ([0, 8, 0], 0, 0));
        assert!(w.pod_ready("lost-a0") && w.pod_ready("lost-a1"));
    }
}

#[test]
fn a_mass_silence_that_leaves_one_worker_marks_nothing_early() {
    let mut w = fleet(&[10]);
    w.unplug(&names('a', 0..9));
    w.run(200.0);
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn more_than_half_of_the_workers_are_no_suspects() {
    for (dead, suspects) in [(5, 5), (6, 0)] {
        let mut w = fleet(&[10]);
        w.unplug(&names('a', 0..dead));
        w.run(40.0);
        assert_eq!(w.early_writes(), [suspects, suspects, 0]);
    }
}

#[test]
fn old_losses_do_not_count_against_a_new_one() {
    let mut w = fleet(&[4]);
    w.unplug(&["a0", "a1"]);
    w.run(700.0);
    let died = w.unplug(&["a2"]);
    w.run(30.0);
    assert_eq!([w.when(died, "mark-endpoint").len(), w.when(died, "replace-early").len()], [1, 1]);
}

#[test]
fn a_cluster_of_control_planes_alone_has_suspects() {
    let mut w = unstarted(Settings::default(), &[3]);
    names('a', 0..3).into_iter().for_each(|name| w.label(name, CONTROL_PLANE_ROLES[0], ""));
    let mut w = started(w);
    w.unplug(&["a0"]);
    w.run(15.0);
    assert!(w.is_suspect("a0"));
}

#[test]
fn a_lost_zone_is_marked_at_once_and_evicted_at_the_ordinary_times() {
    let mut w = fleet(&[4, 4, 4]);
    let died = w.unplug(&names('a', 0..4));
    w.run(400.0);
    assert_eq!(w.when(died, "mark-endpoint"), [11.5; 4]);
    assert_eq!((w.early_writes()[2], w.times(died, is_delete)[0]), (0, 349.5));
}

#[test]
fn a_blackout_of_two_seconds_does_nothing_and_one_of_fifteen_is_undone() {
    for (seconds, writes) in [(2.0, [0; 3]), (15.0, [1, 1, 0])] {
        let mut w = fleet(&[3]);
        w.run(8.5);
        w.unplug(&["a0"]);
        w.run(seconds);
        w.plug_in(&["a0"]);
        w.run(15.0);
        assert!(w.pod_ready("web-a0") && w.taints("a0").is_empty());
        w.run(100.0);
        assert_eq!((w.early_writes(), w.covered()), (writes, 3));
    }
}

#[test]
fn a_leader_that_freezes_or_has_no_descriptors_makes_no_suspect() {
    let mut w = fleet(&[3]);
    w.replicas[0].frozen_until = w.now + secs(40.0);
    w.run(100.0);
    w.replicas[0].sockets.has_no_descriptors = true;
    w.wire("a0").restarts += 1;
    w.stall(&["a0"]);
    w.run(100.0);
    assert_eq!((w.early_writes(), w.covered()), ([0; 3], 2));
}

#[test]
fn a_stalled_watch_and_a_firewall_together_make_no_suspect() {
    let mut w = fleet(&[3]);
    w.kubelet("a1").chatty = true;
    w.run(20.0);
    w.watch(Kind::Leases).stalled_until = w.now + secs(40.0);
    w.wire("a0").drops = true;
    w.run(60.0);
    assert!(w.sent.iter().any(|(_, action)| action.verb() == "confirm-silence"));
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn a_standby_finishes_what_the_leader_began() {
    let mut w = unstarted(Settings::default(), &[3]);
    w.replicas = [true, false].map(|leading| w.replica(w.settings.clone(), leading)).into();
    w.run(100.5);
    let died = w.unplug(&["a0"]);
    w.run(14.0);
    w.replicas.remove(0);
    w.replicas[0].leading = true;
    w.run(10.0);
    assert_eq!((w.early_writes(), w.when(died, "replace-early")), ([1; 3], vec![19.5]));
}

#[test]
fn a_new_process_lifts_the_taint_once_the_node_is_heard_even_with_its_witness_off() {
    for witness in [true, false] {
        let mut w = fleet(&[3]);
        w.unplug(&["a0"]);
        w.run(14.0);
        w.settings.witness = witness;
        w.start();
        w.run(20.0);
        assert!(w.is_suspect("a0"));
        w.plug_in(&["a0"]);
        w.run(10.0);
        assert_eq!((w.is_suspect("a0"), w.early_writes()), (false, [1, 1, 0]));
    }
}

#[test]
fn only_a_leader_that_writes_has_last_orders() {
    let mut w = fleet(&[3]);
    w.unplug(&["a0"]);
    let dry_run = Settings { dry_run: true, ..Settings::default() };
    w.replicas.extend([w.replica(Settings::default(), false), w.replica(dry_run, true)]);
    w.run(14.0);
    let verbs =
        w.replicas.iter().map(|it| it.engine.last_orders(w.moment()).iter().map(|it| it.action.verb()).collect());
    assert_eq!(verbs.collect::<Vec<Vec<_>>>(), [vec!["lift-suspect"], vec![], vec![]]);
}

#[test]
fn a_pause_a_patient_pool_a_cold_start_and_the_switch_each_mean_no_suspect() {
    let upsets: [fn(&mut World); 5] = [
        |w| w.server.set_pause(Some(Pause::of_all_nodes(None))),
        |w| w.server.set_policy(pools("[{name: p, selector: '', gracePeriod: 51s}]")),
        |w| w.server.set_policy(pools("[{name: p, selector: '', markPods: false}]")),
        World::start,
        |w| {
            w.settings.witness = false;
            w.start();
            w.run(60.0);
            assert!(w.replicas[0].sockets.dialled.is_empty());
        },
    ];
    for upset in upsets {
        let mut w = fleet(&[3]);
        upset(&mut w);
        w.unplug(&["a0"]);
        w.run(45.0);
        assert_eq!(w.early_writes(), [0; 3]);
    }
}

#[test]
fn a_longer_grace_period_stretches_the_times() {
    let mut w = started(unstarted(Settings { monitor_grace: secs(150.0), ..Settings::default() }, &[3]));
    let died = w.unplug(&["a0"]);
    w.run(100.0);
    assert_eq!([w.when(died, "mark-endpoint"), w.when(died, "replace-early")], [[35.5], [59.5]]);
}

#[test]
fn some_pods_keep_the_ordinary_time() {
    let mut w = unstarted(Settings::default(), &[4]);
    ["local", "named", "both"].iter().for_each(|app| w.add_deployment(app, &["a0", "a2"]));
    w.add_deployment("last", &["a0", "a1"]);
    w.add_pod("serviceless", "a0", &for_seconds(300));
    w.server.local_services.insert("local".into());
    w.server.named.insert("named-a0".into());
    w.server.endpoints.insert(("alone".into(), "both-a0".into()));
    let mut w = started(w);
    w.unplug(&["a0", "a1"]);
    w.run(45.0);
    let unready: Vec<&str> = w.server.pods.values().filter(|pod| !pod.ready).map(|pod| &*pod.name).collect();
    assert_eq!(unready, ["web-a0", "web-a1"]);
}

#[test]
fn a_services_last_endpoint_goes_once_another_is_ready() {
    let mut w = unstarted(Settings::default(), &[3]);
    w.add_deployment("one", &["a0"]);
    let mut w = started(w);
    w.unplug(&["a0"]);
    w.run(14.0);
    assert!(w.pod_ready("one-a0"));
    w.add_deployment("one", &["a1"]);
    w.run(30.0);
    assert_eq!((w.pod_ready("one-a0"), w.status("a0")), (false, Some(ConditionStatus::True)));
}

#[test]
fn a_dry_run_connects_and_tells_each_step_once() {
    let mut w = started(unstarted(Settings { dry_run: true, ..Settings::default() }, &[3]));
    w.unplug(&["a0"]);
    w.run(45.0);
    assert_eq!((w.early_writes(), w.landed.len()), ([1; 3], 0));
}

#[test]
fn a_short_blackout_is_no_second_sign_for_machines_whose_kubelets_were_silent_before() {
    let mut w = fleet(&[10]);
    let silent = names('a', 0..8);
    w.add_deployment("api", &["a0", "a9"]);
    w.stall(&silent);
    w.run(100.0);
    w.wire("a0").drops = true;
    w.run(15.0);
    w.wire("a0").drops = false;
    w.run(60.0);
    assert_eq!(w.early_writes(), [0; 3]);
}

#[test]
fn a_pod_whose_kubelet_is_long_silent_is_not_counted_on_to_serve() {
    let mut w = fleet(&[6]);
    w.add_deployment("pair", &["a4", "a5"]);
    w.stall(&["a5"]);
    w.run(26.0);
    w.unplug(&["a4"]);
    w.run(20.0);
    assert!(w.is_suspect("a4") && w.server.pods["pair-a4"].ready);
}
