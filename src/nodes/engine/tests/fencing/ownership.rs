//! Whose device it is (F7).

use crate::nodes::engine::protocol::{Event, FenceStep, NodeEvent};

use super::*;

fn miswire(w: &mut World, ip: &str, wiring: &[(&str, &str)]) {
    wiring.iter().for_each(|(plug, machine)| w.machines.set_quirk(ip, plug, Quirk::Miswired((*machine).into())));
}

#[test]
fn swapped_or_shifted_addresses_harm_no_machine() {
    for wiring in [&[("a0", "a1"), ("a1", "a0")][..], &[("a0", "a1"), ("a1", "a2"), ("a2", "a3"), ("a3", "a0")]] {
        let mut w = unstarted(AT_VERDICT, &[BMC]);
        miswire(&mut w, "bmc", wiring);
        let mut w = started(w);
        w.assert_fence("a0", "untrusted", &format!("names another machine, {}", uuid_of("a1").unwrap()));
        w.vouch("a0");
        w.cut("a0");
        w.run(400.0);
        w.assert_untouched();
    }
}

#[test]
fn the_uuid_is_read_again_before_a_taint_and_before_a_power_off() {
    for spare in [Power::Off, Power::On] {
        let mut w = racks("after: 700s");
        w.machines.add("spare");
        w.power("spare", spare);
        w.cut("a0");
        // By then it is read only every 30 s.
        w.run(if spare == Power::On { 743.0 } else { 1.0 });
        miswire(&mut w, "bmc", &[("a0", "spare")]);
        w.run(100.0);
        w.assert_untouched();
    }
}

#[test]
fn a_label_that_moves_a_node_to_another_sites_group_switches_nothing_there() {
    for device in [BMC, FEED_A] {
        let mut w = unstarted("", &[device]);
        let there = device.replace("{name}", "far-{name}");
        w.set_fencing(&format!(
            "[{{name: far, selector: site=far, after: 0s, devices: [{there}]}}, {{name: all, selector: '', devices: [{device}]}}]"
        ));
        w.machines.add("far-a0");
        let mut w = started(w);
        w.vouch("a0");
        w.label("a0", "site", "far");
        w.run(30.0);
        w.cut("a0");
        w.run(400.0);
        w.assert_untouched();
    }
}

#[test]
fn an_outlet_needs_a_persons_word_which_goes_into_the_history() {
    let mut w = started(unstarted("", &[FEED_A, FEED_B]));
    w.assert_fence("a0", "untrusted", "nodepulse fence trust a0");
    (0..2).for_each(|feed| w.feed("a0", feed, Power::Off));
    w.run(100.0);
    w.assert_untouched();
    w.vouch("a0");
    w.run(3.0);
    assert!(w.is_fenced("a0"));
    let is_it = |step: &FenceStep| step.to_string() == "its power devices were vouched for by ann: tested";
    assert_eq!(
        w.noticed(|event| matches!(event, Event::Node { what: NodeEvent::FenceStep(step), .. } if is_it(step))),
        1
    );
}

#[test]
fn the_word_lapses_with_the_options_or_the_identity_but_not_with_a_password_or_a_boot() {
    let changes: [(Upset, bool); 5] = [
        (|w| w.set_devices("", &[&FEED_A.replace("ip:", "password: new, ip:"), FEED_B]), true),
        (|w| w.reboot("a0", 5.0), true),
        (|w| w.set_devices("", &[&FEED_A.replace("ip:", "switch: 2, ip:"), FEED_B]), false),
        (|w| w.set_devices("", &[FEED_A]), false),
        (
            |w| {
                w.reboot("a0", 5.0);
                w.server.edit_node("a0", |node| (node.system_uuid, node.boot_id) = (uuid_of("other"), "boot-2".into()));
            },
            false,
        ),
    ];
    for (index, (change, lasts)) in changes.into_iter().enumerate() {
        let mut w = vouched("", &[FEED_A, FEED_B]);
        change(&mut w);
        w.start();
        w.run(60.0);
        assert_eq!(w.fence("a0").is_empty(), lasts, "{index}: {}", w.fence("a0"));
    }
}

#[test]
fn a_new_identity_needs_a_new_boot_even_for_a_new_leader() {
    let mut w = racks(AT_VERDICT);
    w.machines.add("victim");
    miswire(&mut w, "bmc", &[("a0", "victim")]);
    w.server.edit_node("a0", |node| node.system_uuid = uuid_of("victim"));
    w.start();
    w.run(60.0);
    w.cut("a0");
    w.run(100.0);
    w.assert_untouched();
}

#[test]
fn an_identity_that_two_nodes_report_or_a_placeholder_is_none() {
    for uuid in [uuid_of("a1"), None] {
        let mut w = unstarted(AT_VERDICT, &[BMC]);
        w.server.edit_node("a0", |node| node.system_uuid = uuid);
        miswire(&mut w, "bmc", &[("a0", "a1")]);
        let mut w = started(w);
        w.assert_fence("a0", "untrusted", "");
        w.cut("a0");
        w.run(100.0);
        w.assert_untouched();
    }
}

#[test]
fn a_device_must_also_have_read_on_while_its_node_was_heard() {
    let mut w = unstarted("", &[BMC]);
    w.power("a0", Power::Off);
    started(w).assert_untouched();

    let mut w = unstarted("", &[FEED_A]);
    w.machines.add("spare");
    w.feed("spare", 0, Power::Off);
    miswire(&mut w, "a", &[("a0", "spare")]);
    let mut w = started(w);
    w.vouch("a0");
    w.assert_fence("a0", "untrusted", "reads Off while the node sends heartbeats");
    let cut = w.cut("a0");
    w.run(200.0);
    assert!(!w.is_fenced("a0") && w.when(cut, "mark-unknown") == [50.0]);
}

#[test]
fn overlapping_plugs_are_nobodys() {
    let mut w =
        unstarted("", &["{agent: fence_apc, params: {ip: a}, nodes: {a0: {plug: 'a0,a1'}, a1: {plug: 'a1,a2'}}}"]);
    w.start();
    w.run(20.0);
    ["a0", "a1"].into_iter().for_each(|node| w.assert_fence(node, "untrusted", "same device and plug"));
}

#[test]
fn a_power_off_that_stops_another_node_halts_fencing_and_frees_no_pod() {
    let upsets: [Upset; 4] = [
        |_| {},
        |w| w.start(),
        // The next leader finds the other node Unknown already.
        |w| {
            ["a", "b"].into_iter().for_each(|feed| w.machines.set_quirk(feed, "a0", Quirk::Hangs));
            w.start();
            w.run(60.0);
            w.start();
            ["a", "b"].into_iter().for_each(|feed| miswire(w, feed, &[("a0", "a1")]));
        },
        // A hypervisor's stop lets the kubelet announce it.
        |w| w.server.edit_node("a1", |node| node.shutting_down = true),
    ];
    for (index, upset) in upsets.into_iter().enumerate() {
        let mut w = unstarted(AT_VERDICT, &[FEED_A, FEED_B]);
        for feed in ["a", "b"] {
            miswire(&mut w, feed, &[("a0", "a1"), ("a1", "a0")]);
        }
        w.label("a0", super::super::oracle::MISWIRED_LABEL, "");
        let mut w = started(w);
        ["a0", "a1"].into_iter().for_each(|node| w.vouch(node));
        let cut = w.cut("a0");
        w.run(52.0);
        upset(&mut w);
        w.run(400.0);
        assert!(!w.is_on("a1") && w.is_on("a0") && w.when(cut, "fence").is_empty(), "{index}");
        assert!(w.report().fencing.unwrap().stopped.unwrap().contains("a1 fell silent at the power-off of a0"));
        w.edit_ledger(|ledger| ledger.halt = None);
        w.start();
        w.run(100.0);
        w.assert_fence("a0", "untrusted", "fence trust a0");
        assert!(w.server.ledger().halt.is_none() && w.when(cut, "fence").is_empty());
    }
}

#[test]
fn a_node_that_dies_while_a_slow_agent_is_at_work_halts_fencing_too() {
    let mut w = unstarted(AT_VERDICT, &[OLD_BMC]);
    w.label("a0", super::super::oracle::MISWIRED_LABEL, "");
    let mut w = started(w);
    w.vouch("a0");
    w.machines.set_quirk("a0", "a0", Quirk::Waits(secs(58.0)));
    let cut = w.cut("a0");
    w.run(52.0);
    w.kill("a1");
    w.run(200.0);
    assert!(w.when(cut, "fence").is_empty() && w.server.ledger().halt.is_some());
}

#[test]
fn a_mismatch_withdraws_the_word_so_that_it_outlasts_a_restart_and_a_silent_bmc() {
    let mut w = vouched(AT_VERDICT, &[BMC, FEED_A, FEED_B]);
    w.machines.add("spare");
    miswire(&mut w, "bmc", &[("a0", "spare")]);
    w.run(3700.0);
    w.machines.set_quirk("bmc", "a0", Quirk::Errs);
    w.start();
    w.run(30.0);
    w.cut("a0");
    w.run(200.0);
    w.assert_untouched();
}
