//! How a fenced node comes back (F5).

use super::*;

#[test]
fn a_node_comes_back_only_when_it_is_empty_and_has_booted() {
    let mut w = racks("powerOn: true");
    w.attach("db", "a0");
    let died = w.kill("a0");
    w.run(200.0);
    w.assert_fence("a0", "powering-on", "1 VolumeAttachment left");
    assert!(w.when(died, "power-on").is_empty());
    w.server.attachments.clear();
    w.run(BOOT - 1.0);
    assert!(w.is_on("a0") && w.is_fenced("a0"));
    w.run(10.0);
    assert_eq!((w.taints("a0"), w.fence("a0")), (vec![], String::new()));
    assert!(w.server.nodes["a0"].fence.is_none() && w.server.ledger().distrusted.is_empty());
    w.run(60.0);
    w.kill("a0");
    w.run(16.0);
    assert!(w.is_fenced("a0"), "its device is still trusted");
}

#[test]
fn a_lift_that_is_stuck_is_shown_and_not_forced() {
    let mut w = racks("");
    w.attach("db", "a0");
    w.kill("a0");
    w.run(30.0);
    w.power("a0", Power::On);
    w.run(3600.0);
    w.assert_fence("a0", "returning", "1 VolumeAttachment left");
    w.server.attachments.clear();
    w.run(4.0);
    assert!(!w.is_fenced("a0"));
}

#[test]
fn a_machine_is_switched_on_again_only_if_we_switched_it_off_unless_its_group_says() {
    for (power_on, ours, found) in [("", true, false), ("powerOn: true", true, true), ("powerOn: false", false, false)]
    {
        let mut w = racks(&format!("after: 0s, {power_on}"));
        w.cut("a1");
        w.kill("a2");
        w.machines.get("a2").is_cut = true;
        w.run(200.0);
        assert!(w.is_fenced("a1") && w.is_fenced("a2"));
        assert_eq!([w.is_on("a1"), w.is_on("a2")], [ours, found], "{power_on}");
    }
}

#[test]
fn the_outlets_that_we_switched_come_on_again_and_one_that_was_off_for_work_does_not() {
    for in_work in [false, true] {
        let mut w = vouched(AT_VERDICT, &[FEED_A, FEED_B]);
        w.feed("a0", 1, if in_work { Power::Off } else { Power::On });
        w.cut("a0");
        w.run(200.0);
        assert_eq!(w.machines.all["a0"].feeds, [true, !in_work]);
        w.assert_fence("a0", "powering-on", "it is on again");
    }
}

#[test]
fn an_outlet_that_fails_while_its_machine_boots_on_the_other_is_switched_on_later() {
    for is_cordoned in [false, true] {
        let mut w = vouched(AT_VERDICT, &[FEED_A, FEED_B]);
        w.attach("db", "a0");
        w.cut("a0");
        w.run(100.0);
        w.machines.set_quirk("b", "a0", Quirk::Errs);
        w.machines.get("a0").is_cut = false;
        w.server.attachments.clear();
        w.run(300.0);
        assert_eq!((w.machines.all["a0"].feeds, w.is_fenced("a0")), ([true, false], false));
        w.server.edit_node("a0", |node| node.unschedulable = is_cordoned);
        w.machines.quirks.clear();
        w.run(400.0);
        assert_eq!(w.machines.all["a0"].feeds, [true, !is_cordoned]);
    }
}

#[test]
fn a_failed_reading_does_not_cancel_a_power_on() {
    let mut w = vouched("powerOn: true", &[BMC, FEED_A]);
    w.attach("db", "a0");
    w.kill("a0");
    w.run(20.0);
    w.machines.set_quirk("bmc", "a0", Quirk::Errs);
    w.run(10.0);
    w.machines.quirks.clear();
    w.server.attachments.clear();
    w.run(40.0);
    assert!(w.is_on("a0"));
}

#[test]
fn what_cannot_write_keeps_no_node_out_of_service() {
    let remains: [Upset; 3] = [
        |w| {
            w.add_pod("apiserver", "a0", &[]);
            w.server.edit_pod("apiserver", |pod| pod.mirror = true);
            w.network = Box::new(|action| is_delete(action).then_some(Mishap::Fail(FailureKind::Refusal)));
        },
        |w| {
            w.add_pod("job", "a0", &[]);
            w.server.edit_pod("job", |pod| (pod.finished, pod.terminating, pod.force_deleted) = (true, true, true));
            w.server.finalized.insert("job".into());
        },
        |w| {
            w.give_disk("agent");
            w.attach("agent", "a0");
        },
    ];
    for (index, remain) in remains.into_iter().enumerate() {
        let mut w = racks("");
        w.attach("db", "a0");
        w.kill("a0");
        w.run(30.0);
        remain(&mut w);
        w.power("a0", Power::On);
        w.run(100.0);
        w.assert_fence("a0", "returning", "");
        w.server.attachments.remove(0);
        w.run(4.0);
        assert!(!w.is_fenced("a0"), "{index}: {}", w.fence("a0"));
    }
}

#[test]
fn a_deleted_annotation_is_restored_from_memory_or_from_the_ledger() {
    for (has_file, restarts) in [(true, false), (true, true), (false, false)] {
        let mut w = unstarted("", &[BMC]);
        w.machines.file.take_if(|_| !has_file);
        let mut w = started(w);
        w.kill("a0");
        w.run(60.0);
        if !has_file {
            w.confirm("a0");
            w.run(1.0);
        }
        if restarts {
            w.replicas.clear();
        }
        w.server.edit_node("a0", |node| node.fence = None);
        w.power("a0", Power::On);
        w.run(BOOT + 1.0);
        if restarts {
            w.start();
        }
        w.run(5.0);
        assert!(!w.is_fenced("a0"), "{has_file} {restarts}");
    }
}
