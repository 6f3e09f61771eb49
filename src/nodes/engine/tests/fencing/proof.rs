//! What counts as proof that a machine is off, and what follows from it (F1, F2, F4).

use super::*;

#[test]
fn a_machine_that_is_off_is_emptied_at_its_first_missed_renewal() {
    let mut w = racks("");
    let died = w.kill("a0");
    w.run(16.0);
    assert_eq!([w.when(died, "mark-unknown"), w.when(died, "fence"), w.when(died, "evict")], [[15.2]; 3]);
    assert!(!w.server.pods.contains_key("db") && !w.evicted("agent") && !w.pod_ready("agent"));
    w.run(3600.0);
    w.assert_fence("a0", "off", "its pods are gone");
    assert!(w.when(died, "power-off").is_empty() && w.when(died, "power-on").is_empty());
}

#[test]
fn a_healthy_cluster_has_each_device_read_hourly_and_its_ledger_left_alone() {
    let mut w = racks("");
    let settled = w.now;
    w.run(7200.0);
    let since: Vec<_> = w.sent.iter().filter(|(at, _)| *at >= settled).map(|(_, action)| action.verb()).collect();
    assert_eq!(since, ["read-power"; 16]);
}

#[test]
fn proof_passes_a_mass_silence_and_silence_powers_nothing_off() {
    let mut w = racks("");
    let began = w.kill("a0");
    (1..8).for_each(|index| _ = w.cut(&format!("a{index}")));
    w.run(600.0);
    w.assert_fence("a1", "held", "mass-silence");
    w.add_pod("late", "a2", &for_seconds(300));
    w.power("a2", Power::Off);
    w.run(3.0);
    assert!(w.when(began, "power-off").is_empty() && w.evicted("db") && w.evicted("late"));
}

#[test]
fn a_record_that_a_kubelet_wrote_proves_nothing() {
    let mut w = racks("powerOff: false");
    let mut record = FenceRecord::new(FenceState::Off, &w.server.nodes["a0"], w.stamp().unwrap(), "me", String::new());
    record.confirmed = true;
    w.cut("a0");
    w.run(51.0);
    w.server.edit_node("a0", |node| (node.has_annotations, node.fence) = (true, Some(record.into())));
    w.start();
    w.run(200.0);
    assert!(!w.is_fenced("a0") && !w.evicted("db"));
}

fn without_a_file() -> World {
    let mut w = unstarted("", &[BMC]);
    w.machines.file = None;
    let mut w = started(w);
    w.kill("a0");
    w.run(60.0);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w
}

#[test]
fn a_persons_word_needs_no_device_and_passes_a_pause() {
    let mut w = without_a_file();
    assert!(!w.is_fenced("a0"));
    w.confirm("a0");
    w.run(0.1);
    assert!(!w.server.pods.contains_key("db"));
    w.assert_fence("a0", "off", "confirmed by admin: unplugged");
    w.power("a0", Power::On);
    w.run(BOOT + 1.0);
    assert!(!w.is_fenced("a0"));
}

#[test]
fn a_second_confirmation_counts_as_the_first_did() {
    let mut w = without_a_file();
    w.confirm("a0");
    w.add_pod("held", "a0", &[tolerates("", Some(90))]);
    w.power("a0", Power::On);
    w.run(BOOT + 1.0);
    w.kill("a0");
    w.add_pod("late", "a0", &[]);
    w.run(60.0);
    w.confirm("a0");
    w.run(0.1);
    assert!(!w.server.pods.contains_key("late"));
}

#[test]
fn somebody_elses_taint_is_finished_unless_paused_and_never_lifted() {
    let mut w = without_a_file();
    w.taint("a0", OUT_OF_SERVICE);
    w.run(60.0);
    assert!(!w.evicted("db"));
    w.server.set_pause(None);
    w.run(0.1);
    assert!(!w.server.pods.contains_key("db"));
    w.power("a0", Power::On);
    w.run(600.0);
    w.assert_fence("a0", "returning", "somebody else");
}

#[test]
fn beside_stock_it_writes_only_to_a_node_that_is_off_and_marks_its_pods() {
    let mut w = unstarted("powerOff: false", &[BMC]);
    w.settings = Settings { lifecycle: false, eviction: false, ..Settings::default() };
    w.add_pod("web", "a1", &[]);
    let mut w = started(w);
    let began = w.kill("a0");
    w.cut("a1");
    w.taint("a1", "maintenance");
    w.run(400.0);
    let writes = w.landed.iter().filter(|(at, _)| *at >= began).map(|(_, it)| format!("{} {}", it.verb(), it.target()));
    let mut writes: Vec<String> =
        writes.filter(|write| write != "mark-not-ready pod/shop/db" && !write.starts_with("store-ledger")).collect();
    writes.sort();
    let expected = [
        "evict pod/shop/db",
        "fence node/a0",
        "mark-disrupted pod/shop/db",
        "mark-not-ready pod/shop/agent",
        "mark-unknown node/a0",
    ];
    assert_eq!(writes, expected);
    assert_eq!(w.taints("a0"), ["out-of-service=nodeshutdown:NoExecute"]);
}

#[test]
fn beside_stock_our_verdict_is_followed_by_marks_though_the_taint_is_refused() {
    let mut w = beside_an_idle_stock();
    w.network = Box::new(|action| (action.verb() == "fence").then_some(Mishap::Fail(FailureKind::Refusal)));
    w.kill("a0");
    w.run(26.0);
    assert!(!w.is_fenced("a0") && !w.pod_ready("db"));
}

#[test]
fn a_pause_and_a_pool_that_keeps_its_pods_hold_even_proof() {
    let holds: [(Upset, &str); 2] = [
        (|w| w.server.set_pause(Some(Pause::of_all_nodes(None))), "paused"),
        (|w| w.server.set_policy(pools("[{name: kept, selector: '', evict: false}]")), "policy"),
    ];
    for (hold, words) in holds {
        let mut w = racks(AT_VERDICT);
        hold(&mut w);
        let began = w.kill("a0");
        w.cut("a1");
        w.run(400.0);
        assert!(!w.is_fenced("a0") && !w.evicted("db") && w.when(began, "power-off").is_empty());
        w.assert_fence("a0", "held", words);
        w.server.set_pause(None);
        w.server.set_policy(Default::default());
        w.run(30.0);
        assert!(w.is_fenced("a0") && w.is_fenced("a1") && w.evicted("db"));
    }
}

#[test]
fn with_two_feeds_both_are_switched_and_both_must_read_off() {
    let mut w = vouched(AT_VERDICT, &[FEED_A, FEED_B]);
    let cut = w.cut("a0");
    w.run(80.0);
    assert_eq!(w.when(cut, "power-off").len(), 2);
    assert!(!w.server.pods.contains_key("db"), "{}", w.fence("a0"));

    let mut w = vouched("powerOff: false", &[FEED_A, FEED_B]);
    w.feed("a0", 0, Power::Off);
    w.cut("a0");
    w.run(400.0);
    w.assert_untouched();
    w.feed("a0", 1, Power::Off);
    w.run(4.0);
    assert!(w.is_fenced("a0"));
}

#[test]
fn a_silent_outlet_is_not_off_and_its_fellow_is_not_switched_in_vain() {
    for quirk in [Quirk::Errs, Quirk::Hangs] {
        let mut w = vouched(AT_VERDICT, &[FEED_A, FEED_B]);
        w.machines.set_quirk("b", "a0", quirk);
        w.cut("a0");
        w.run(200.0);
        w.feed("a0", 0, Power::Off);
        w.run(200.0);
        w.assert_untouched();
        w.assert_fence("a0", "", "no device can switch the whole machine");
    }
}

#[test]
fn outlets_that_are_off_one_after_the_other_prove_nothing() {
    let mut w = vouched("powerOff: false", &[FEED_A, FEED_B]);
    w.machines.set_quirk("a", "a0", Quirk::Slow(secs(2.5)));
    w.cut("a0");
    w.run(60.0);
    for round in 0..40 {
        w.feed("a0", round % 2, Power::On);
        w.feed("a0", 1 - round % 2, Power::Off);
        w.run(7.3);
    }
    w.assert_untouched();
}

#[test]
fn an_on_from_the_bmc_vetoes_an_outlet_though_the_bmc_then_fails() {
    let mut w = vouched("powerOff: false", &[BMC, FEED_A]);
    w.cut("a0");
    w.run(20.0);
    w.feed("a0", 0, Power::Off);
    w.run(100.0);
    w.machines.set_quirk("bmc", "a0", Quirk::Errs);
    w.run(100.0);
    w.assert_untouched();
}

#[test]
fn an_outlets_on_vetoes_a_device_that_was_only_vouched_for_but_not_one_that_names_the_machine() {
    for (bmc, is_proof) in [(BMC, true), (OLD_BMC, false)] {
        let mut w = vouched("powerOff: false", &[bmc, FEED_A, FEED_B]);
        w.kill("a0");
        w.run(30.0);
        assert_eq!(w.is_fenced("a0"), is_proof);
    }
}

#[test]
fn a_feed_that_is_off_for_work_stays_trusted() {
    let mut w = vouched("", &[FEED_A, FEED_B]);
    w.feed("a0", 0, Power::Off);
    w.run(7300.0);
    assert_eq!(w.fence("a0"), "");
    w.resume("a0", true);
    w.feed("a0", 1, Power::Off);
    w.run(17.0);
    assert!(w.is_fenced("a0"));
}

#[test]
fn a_suspended_or_hibernated_machine_is_not_off() {
    let mut w = vouched(AT_VERDICT, &[HYPERVISOR]);
    w.machines.get("a0").is_suspended = true;
    w.run(400.0);
    w.assert_untouched();
    w.assert_fence("a0", "untrusted", "its group all is off");

    let mut w = vouched(AT_VERDICT, &["{agent: fence_pve, params: {ip: host, plug: '{name}'}}"]);
    w.kill("a0");
    w.cut("a1");
    w.run(100.0);
    w.assert_fence("a0", "watching", "hibernated");
    assert!(!w.is_fenced("a0") && w.is_fenced("a1"), "only what we stopped ourselves is known to be stopped");
}

#[test]
fn out_of_service_counts_whatever_its_effect() {
    let mut w = racks(AT_VERDICT);
    w.park("a0", OUT_OF_SERVICE);
    w.cut("a0");
    w.run(400.0);
    w.assert_untouched();
    w.assert_fence("a0", "emptying", "somebody else");
    assert_eq!(w.report().nodes[0].stuck_pods, 0, "the pod collector deletes it");
    w.power("a0", Power::Off);
    w.run(4.0);
    assert!(!w.server.pods.contains_key("db"));
    w.server.edit_node("a0", |node| node.taints.iter_mut().for_each(|taint| taint.effect = Effect::PreferNoSchedule));
    w.machines.get("a0").is_cut = false;
    w.power("a0", Power::On);
    w.run(BOOT + 5.0);
    let left: Vec<_> = w.taints("a0").into_iter().filter(|taint| taint.starts_with("out-of")).collect();
    assert_eq!(left, ["out-of-service:PreferNoSchedule"], "ours is lifted, and theirs is not");
}
