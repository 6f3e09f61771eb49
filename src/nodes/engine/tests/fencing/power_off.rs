//! When power may be cut (F3).

use crate::nodes::engine::protocol::{ApiWrite, DeviceCall};

use super::*;

#[test]
fn by_default_a_power_off_is_the_last_step_of_an_eviction() {
    let mut w = racks("");
    let cut = w.cut("a0");
    w.run(349.0);
    w.assert_fence("a0", "watching", "until the toleration of shop/db runs out");
    w.run(10.0);
    assert_eq!(w.when(cut, "power-off"), [350.2]);
    assert!(!w.server.pods.contains_key("db"));
}

#[test]
fn only_a_pod_that_it_frees_costs_a_machine_its_power() {
    fn plain_pod_with_disk(w: &mut World) -> &mut Placement {
        w.add_pod("other", "a1", &for_seconds(300));
        w.give_disk("other")
    }
    let cases: [(Upset, Option<&str>); 9] = [
        (|w| _ = plain_pod_with_disk(w), None),
        (|w| plain_pod_with_disk(w).has_single_writer = false, Some("no pod needs proof")),
        (|w| w.add_pod("other", "a1", &for_seconds(300)), Some("no pod needs proof")),
        (|w| plain_pod_with_disk(w).has_host_path = true, Some("leave shop/other no other node")),
        (
            |w| {
                w.add_database("other", "a1", 300);
                w.tie_down("other");
            },
            Some("leave shop/other no other node"),
        ),
        (
            |w| {
                w.add_database("other", "a1", 300);
                w.server.edit_pod("other", |pod| pod.has_data_on_host = true);
            },
            Some("leave shop/other no other node"),
        ),
        (
            |w| {
                w.add_pod("other", "a1", &[tolerates(UNREACHABLE, Some(0)), tolerates(OUT_OF_SERVICE, None)]);
                w.give_disk("other");
            },
            Some("no pod needs proof"),
        ),
        (
            |w| {
                w.add_database("other", "a1", 300);
                w.network = Box::new(|action| is_delete(action).then_some(Mishap::Fail(FailureKind::Refusal)));
            },
            Some("until shop/other is evicted"),
        ),
        (
            |w| {
                w.add_database("other", "a1", 300);
                w.network = Box::new(|it| (it.verb() == "read-volumes").then_some(Mishap::Fail(FailureKind::Refusal)));
            },
            Some("volumes of its pods cannot be read"),
        ),
    ];
    for (prepare, left_on) in cases {
        let mut w = racks("");
        prepare(&mut w);
        w.cut("a1");
        w.run(360.0);
        assert_eq!(w.is_on("a1") && !w.is_fenced("a1"), left_on.is_some(), "{left_on:?}");
        w.assert_fence("a1", "", left_on.unwrap_or_default());
    }
}

#[test]
fn a_replica_that_must_keep_apart_is_freed_only_if_a_node_without_a_sibling_is_left() {
    for (replicas, is_left_on) in [(8, true), (7, false)] {
        let mut w = racks("");
        for index in 0..8 {
            w.label(&format!("a{index}"), "host", &index.to_string());
        }
        for index in 0..replicas {
            w.add_database(&format!("pg-{index}"), &format!("a{index}"), 30);
            w.give_disk(&format!("pg-{index}")).apart_by = vec!["host".into()];
        }
        let cut = w.cut("a1");
        w.run(200.0);
        assert_eq!(w.when(cut, "power-off").is_empty(), is_left_on);
    }
}

#[test]
fn a_group_with_after_powers_off_that_long_after_the_verdict_whatever_the_pods() {
    for (options, off) in [(AT_VERDICT, 50.2), ("after: 20s", 70.2)] {
        let mut w = racks(options);
        let cut = w.cut("a1");
        w.run(80.0);
        assert_eq!((w.when(cut, "mark-unknown"), w.when(cut, "power-off")), (vec![50.0], vec![off]));
        assert!(w.when(cut, "fence")[0] < off + 1.0);
    }
}

#[test]
fn a_machine_that_announced_its_reboot_gets_ten_minutes_across_leaders_or_until_its_new_boot() {
    let mut w = racks(AT_VERDICT);
    let began = w.now;
    w.reboot("a0", 900.0);
    w.run(100.0);
    w.start();
    w.run(495.0);
    w.assert_fence("a0", "watching", "booting");
    w.run(10.0);
    assert_eq!(w.when(began, "power-off"), [600.2]);

    let mut w = racks(AT_VERDICT);
    w.reboot("a0", 120.0);
    w.run(130.0);
    let cut = w.cut("a0");
    w.run(60.0);
    assert_eq!(w.when(Mono::START, "power-off").len(), 1);
    assert_eq!(w.when(cut, "power-off"), [50.2]);
}

#[test]
fn a_machine_that_was_off_and_is_on_again_is_left_to_boot_by_a_new_leader() {
    let mut w = racks(AT_VERDICT);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.kill("a0");
    w.machines.get("a0").is_cut = true;
    w.run(1000.0);
    w.power("a0", Power::On);
    w.start();
    w.server.set_pause(None);
    w.run(300.0);
    w.start();
    w.run(295.0);
    w.assert_untouched();
    w.run(10.0);
    assert!(w.is_fenced("a0"));
}

#[test]
fn a_machine_that_was_off_gets_time_to_boot() {
    for restarts in [false, true] {
        let mut w = racks(AT_VERDICT);
        let died = w.kill("a0");
        w.run(200.0);
        w.machines.get("a0").is_cut = true;
        w.power("a0", Power::On);
        w.untaint("a0", OUT_OF_SERVICE);
        if restarts {
            w.start();
        }
        w.run(590.0);
        w.assert_fence("a0", "watching", "booting");
        assert!(w.when(died, "power-off").is_empty());
        w.run(20.0);
        assert!(w.is_fenced("a0"));
    }
}

#[test]
fn no_machine_loses_power_while_its_pods_have_nowhere_to_go() {
    let closings: [fn(&mut World, &str); 3] = [
        |w, name| w.park(name, CONTROL_PLANE),
        |w, name| w.server.edit_node(name, |node| node.unschedulable = true),
        |w, name| w.resume(name, false),
    ];
    for (options, close) in ["", AT_VERDICT].into_iter().flat_map(|options| closings.map(|close| (options, close))) {
        let mut w = World::new(Settings { unhealthy_zone_threshold: 1.0, ..Settings::default() });
        w.set_devices(options, &[BMC]);
        ["a0", "a1", "b0", "c0"].into_iter().for_each(|name| w.add_machine(name));
        w.park("c0", CONTROL_PLANE);
        w.add_database("db", "a0", 30);
        w.add_database("mq", "a1", 30);
        let mut w = started(w);
        close(&mut w, "b0");
        w.cut("a0");
        w.cut("a1");
        w.run(400.0);
        w.assert_untouched();
        w.assert_fence("a0", "held", "no other node that takes pods");
        w.add_machine("d0");
        w.run(40.0);
        assert!(w.is_fenced("a0") && w.is_fenced("a1"));
    }
}

/// Three kubelets crash under a database's three replicas. The lowest ordinal is on the node that sorts last.
fn crashed_replicas(options: &str) -> World {
    let mut w = racks(options);
    for (pod, node) in [("pg-2", "a1"), ("pg-1", "a2"), ("pg-0", "a3")] {
        w.add_database(pod, node, 30);
        w.cut(node);
    }
    w.run(200.0);
    w
}

#[test]
fn the_machines_of_one_statefulset_go_one_by_one_and_lowest_ordinal_first() {
    for options in ["powerOn: false", "powerOn: false, after: 0s"] {
        let mut w = crashed_replicas(options);
        let on = |w: &World| ["a1", "a2", "a3"].map(|node| w.is_on(node));
        w.add_database("pg-0", "a4", 30);
        w.server.edit_pod("pg-0", |pod| pod.ready = false);
        w.kubelet("a4").posts = false;
        w.start();
        w.run(600.0);
        assert_eq!(on(&w), [true, true, false]);
        w.assert_fence("a2", "held", "until shop/pg-0 of the same StatefulSet is Ready");
        w.server.edit_pod("pg-0", |pod| pod.ready = true);
        w.run(100.0);
        assert_eq!(on(&w), [true, false, false]);
        w.release("a1");
        w.run(5.0);
        assert_eq!(on(&w), [false; 3]);
    }
}

#[test]
fn a_replica_that_has_failed_over_and_is_silent_again_waits_its_turn_and_is_not_waited_for() {
    let mut w = racks("powerOn: false");
    w.add_database("pg-0", "a1", 30);
    w.add_database("pg-1", "a2", 30);
    w.cut("a2");
    w.run(200.0);
    w.add_database("pg-1", "a3", 30);
    w.run(7200.0);
    _ = [w.cut("a1"), w.cut("a3")];
    w.run(200.0);
    assert_eq!(["a1", "a2", "a3"].map(|node| w.is_on(node)), [false, false, true]);
}

#[test]
fn two_statefulsets_in_opposite_order_do_not_wait_for_each_other() {
    let mut w = racks("powerOn: false");
    for (pod, node) in [("pg-0", "a1"), ("mq-1", "a1"), ("pg-1", "a2"), ("mq-0", "a2")] {
        w.add_database(pod, node, 30);
        w.cut(node);
    }
    w.run(200.0);
    assert_eq!([w.is_on("a1"), w.is_on("a2")], [false, true]);
}

#[test]
fn a_control_plane_with_workloads_loses_power_only_if_two_others_are_well_with_their_etcd() {
    let cases: [(Upset, bool); 5] = [
        (|_| {}, true),
        (|w| w.server.edit_node("a2", |node| node.labels = Labels::default()), false),
        (|w| w.resume("a2", false), false),
        (|w| w.server.edit_pod("etcd-a2", |pod| pod.ready = false), false),
        (|w| w.server.remove_pod("etcd-a2"), false),
    ];
    for (index, (change, loses_power)) in cases.into_iter().enumerate() {
        let mut w = racks("powerOn: false");
        for node in ["a0", "a1", "a2"] {
            w.label(node, CONTROL_PLANE, "");
            w.add_pod_in("kube-system", &format!("etcd-{node}"), node, &[tolerates("", None)]);
            w.server.edit_pod(&format!("etcd-{node}"), |pod| pod.mirror = true);
        }
        change(&mut w);
        w.kubelet("a2").posts = false;
        w.cut("a0");
        w.run(380.0);
        assert_eq!(!w.is_on("a0"), loses_power, "{index}: {}", w.fence("a0"));
    }
}

#[test]
fn some_nodes_are_never_powered_off_but_are_fenced_once_they_are_off() {
    let cases: [(&str, &str, Upset, &str); 4] = [
        ("powerOff: false", "a0", |_| {}, "powerOff: false"),
        (
            AT_VERDICT,
            "a1",
            |w| (1..4).for_each(|it| w.label(&format!("a{it}"), CONTROL_PLANE, "")),
            "without workloads",
        ),
        (AT_VERDICT, "a0", |w| w.server.edit_node("a0", |node| node.unschedulable = true), "cordoned"),
        (AT_VERDICT, OWN_HOST, |w| w.add_machine(OWN_HOST), "the controller runs on it"),
    ];
    for (options, name, prepare, words) in cases {
        let mut w = racks(options);
        prepare(&mut w);
        w.run(30.0);
        let cut = w.cut(name);
        w.run(400.0);
        w.assert_fence(name, "watching", words);
        assert!(w.when(cut, "power-off").is_empty() && !w.is_fenced(name));
        assert_eq!(w.replicas[0].engine.should_hand_over(), name == OWN_HOST);
        w.power(name, Power::Off);
        w.run(3.0);
        assert!(w.is_fenced(name), "{words}");
    }
}

#[test]
fn an_agent_that_is_still_waiting_is_stopped_when_the_node_is_heard_or_paused() {
    let changes: [Upset; 2] = [
        |w| {
            w.machines.get("a0").is_cut = false;
            w.resume("a0", true);
        },
        |w| w.server.set_pause(Some(Pause::of_all_nodes(None))),
    ];
    for change in changes {
        let mut w = racks(AT_VERDICT);
        w.machines.set_quirk("bmc", "a0", Quirk::Waits(secs(15.0)));
        w.cut("a0");
        w.run(55.0);
        assert!(w.sent.iter().any(|(_, action)| action.verb() == "power-off"));
        change(&mut w);
        w.run(100.0);
        w.assert_untouched();
    }
}

#[test]
fn a_node_that_is_heard_between_two_outlets_gets_its_feed_back_however_late() {
    for pause in [0.0, 3600.0] {
        let mut w = vouched(AT_VERDICT, &[FEED_A, FEED_B]);
        w.machines.set_quirk("b", "a0", Quirk::Waits(secs(15.0)));
        w.cut("a0");
        w.run(55.0);
        assert_eq!(w.machines.all["a0"].feeds, [false, true]);
        w.server.set_pause(Some(Pause::of_all_nodes(Some(w.wall() + secs(pause)))));
        w.machines.get("a0").is_cut = false;
        w.run(pause + 30.0);
        assert_eq!((w.machines.all["a0"].feeds, w.fence("a0")), ([true; 2], String::new()));
        w.feed("a0", 0, Power::Off);
        w.start();
        w.run(100.0);
        assert_eq!(w.machines.all["a0"].feeds, [false, true], "this time it is somebody's work");
    }
}

#[test]
fn an_order_that_came_to_nothing_does_not_make_a_later_off_our_doing() {
    let mut w = racks(AT_VERDICT);
    w.machines.set_quirk("bmc", "a0", Quirk::Waits(secs(15.0)));
    w.cut("a0");
    w.run(55.0);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.run(900.0);
    w.power("a0", Power::Off);
    w.run(60.0);
    w.server.set_pause(None);
    w.run(200.0);
    assert!(w.is_fenced("a0") && !w.is_on("a0"), "a technician switched it off");

    let mut w = vouched(AT_VERDICT, &["{agent: fence_pve, params: {ip: host, plug: '{name}'}}"]);
    w.machines.set_quirk("host", "a0", Quirk::Waits(secs(15.0)));
    w.cut("a0");
    w.run(55.0);
    w.server.set_pause(Some(Pause::of_all_nodes(Some(w.wall() + secs(30.0)))));
    w.run(5.0);
    w.power("a0", Power::Off);
    w.run(200.0);
    w.assert_fence("a0", "", "hibernated");
}

#[test]
fn the_budget_and_the_latch_outlast_a_restart() {
    let mut w = racks("after: 0s, powerOn: false, maxPerHour: 2");
    let began = w.cut("a0");
    w.cut("a1");
    w.cut("a2");
    w.run(100.0);
    w.start();
    w.run(3400.0);
    w.assert_fence("a2", "held", "maxPerHour of 2");
    assert_eq!(w.when(began, "power-off").len(), 2);
    w.run(300.0);
    assert!(w.is_fenced("a2"));

    let mut w = racks("after: 0s, powerOn: true, maxPerHour: 9");
    for _ in 0..3 {
        w.cut("a0");
        w.run(100.0);
        w.machines.get("a0").is_cut = !w.is_fenced("a0");
        w.start();
        w.run(100.0);
    }
    w.assert_fence("a0", "held", "twice in a day");
    w.machines.reset_at = Some(w.now);
    w.edit_ledger(|ledger| ledger.latched.clear());
    w.run(3.0);
    assert_eq!(w.when(Mono::START, "power-off").len(), 3);
}

#[test]
fn a_successor_finishes_from_any_step() {
    let steps = ["store-ledger", "record-fence", "power-off", "fence", "mark-disrupted", "evict", "power-on"];
    for step in steps {
        let mut w = racks("after: 0s, powerOn: true");
        let cut = w.cut("a0");
        w.run(49.9);
        while w.when(cut, step).is_empty() {
            w.step();
        }
        w.start();
        w.run(200.0);
        w.machines.get("a0").is_cut = false;
        w.run(60.0);
        assert!(w.evicted("db") && !w.is_fenced("a0") && *w.machines.boot_id("a0") == *"boot-2", "after {step}");
    }
}

#[test]
fn beside_stock_a_power_off_waits_for_stocks_taint() {
    let mut w = beside_an_idle_stock();
    w.cut("a0");
    w.run(50.0);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Unknown);
    w.run(100.0);
    assert!(w.is_on("a0"));
    w.taint("a0", UNREACHABLE);
    w.run(1.0);
    assert!(w.is_fenced("a0"));
}

#[test]
fn a_dry_run_reads_devices_and_switches_none() {
    let mut w = unstarted("after: 0s, powerOn: true", &[BMC]);
    let settings =
        [Settings { fencing: false, ..Settings::default() }, Settings { dry_run: true, ..Settings::default() }];
    w.replicas = settings.map(|settings| w.replica(settings, true)).into();
    w.run(100.5);
    w.kill("a0");
    w.cut("a1");
    w.run(600.0);
    let told = |verb: &str| w.sent.iter().filter(|(_, action)| action.verb() == verb).count();
    assert_eq!([told("fence"), told("power-off"), told("power-on")], [1, 1, 0]);
    let is_fencing = |action: &Action| {
        action.is_fence_write()
            || matches!(action, Action::Device(_, DeviceCall::Switch(_)) | Action::Write(ApiWrite::StoreLedger(_)))
    };
    assert!(w.times(Mono::START, is_fencing).is_empty() && w.is_on("a1"));
}
