//! The ledger: halts and latches, and what happens when it is lost (F7, F8).

use std::sync::Arc;

use crate::nodes::config::ledger::Ledger;
use crate::nodes::engine::protocol::{Action, ApiWrite, FailureKind, FencingSetup, Input};

use super::*;

/// A person has confirmed a machine that ran on, and it is heard again.
fn halted() -> World {
    let mut w = vouched(AT_VERDICT, &[OLD_BMC]);
    w.label("a0", super::super::oracle::MISWIRED_LABEL, "");
    w.cut("a0");
    w.run(30.0);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Unknown);
    w.confirm("a0");
    w.run(1.0);
    w.machines.get("a0").is_cut = false;
    w.run(15.0);
    w
}

#[test]
fn a_fenced_node_that_posts_from_its_old_boot_halts_all_fencing_until_a_reset() {
    let mut w = halted();
    w.start();
    w.kill("a1");
    w.run(200.0);
    w.assert_fence("a0", "running", "had not been off");
    w.assert_fence("a1", "held", "halted");
    w.edit_ledger(|ledger| ledger.halt = None);
    w.start();
    w.run(40.0);
    assert!(w.is_fenced("a0") && w.is_fenced("a1") && w.server.ledger().halt.is_none());
}

#[test]
fn the_leader_restores_a_deleted_ledger_whole() {
    let mut w = halted();
    let before = w.server.ledger();
    assert!(before.halt.is_some() && before.vouches.len() == 8);
    w.server.replace_ledger(None);
    w.run(0.1);
    assert_eq!(w.server.ledger(), before);
}

#[test]
fn a_fenced_node_that_runs_is_a_halt_by_itself() {
    let mut w = halted();
    w.server.replace_ledger(None);
    w.start();
    w.run(1.0);
    assert_eq!(w.server.ledger().halt.unwrap().node, "a0".into());
}

#[test]
fn a_corrupt_ledger_stops_only_fencing_and_is_restored_once_it_is_set_aside() {
    let mut w = vouched("", &[OLD_BMC]);
    w.server.replace_ledger(Some(Err("not JSON".into())));
    let died = w.kill("a0");
    w.run(60.0);
    assert_eq!(w.when(died, "mark-unknown"), [50.0]);
    w.assert_fence("a0", "held", "fence reset");
    w.server.replace_ledger(Some(Ok(None)));
    w.run(3.0);
    assert!(w.is_fenced("a0") && w.server.ledger().vouches.len() == 8);
}

#[test]
fn a_latch_ends_with_its_node_whether_or_not_a_leader_sees_it_go() {
    for is_seen in [true, false] {
        let mut w = racks("");
        w.edit_ledger(|ledger| _ = ledger.latched.insert("a1".into()));
        w.run(3.0);
        w.replicas.retain(|_| is_seen);
        w.server.delete_node("a1");
        w.run(3.0);
        w.add_machine("a1");
        w.start();
        w.run(3.0);
        assert!(w.server.ledger().latched.is_empty());
    }
}

#[test]
fn a_group_that_is_off_or_a_file_that_is_rejected_forgets_no_trust() {
    let mut w = vouched("", &[OLD_BMC]);
    let before = w.server.ledger();
    w.set_devices("", &[&OLD_BMC.replace("ip:", "delay: 5, ip:")]);
    w.start();
    w.run(30.0);
    w.assert_fence("a0", "untrusted", "is off");
    let setup = w.machines.setup("me".into()).map(|setup| FencingSetup { file: None, ..setup });
    w.tell(Input::Fencing(setup.unwrap()));
    w.run(30.0);
    assert_eq!(w.server.ledger(), before);
}

#[test]
fn with_a_released_ledger_a_bmc_carries_on_and_an_outlet_waits_for_a_word() {
    for (device, carries_on) in [(BMC, true), (OLD_BMC, false)] {
        let mut w = started(unstarted("", &[device]));
        w.server.set_ledger(Ledger { trusted: Arc::clone(&w.server.ledger().trusted), ..Ledger::default() });
        w.machines.set_quirk("bmc", "a0", Quirk::Errs);
        w.start();
        w.run(30.0);
        w.machines.quirks.clear();
        w.kill("a0");
        w.run(20.0);
        assert_eq!(w.is_fenced("a0"), carries_on);
    }
}

#[test]
fn a_power_off_that_waits_for_the_ledger_says_so() {
    let mut w = vouched(AT_VERDICT, &[OLD_BMC]);
    w.network = Box::new(|action| {
        matches!(action, Action::Write(ApiWrite::StoreLedger(_))).then_some(Mishap::Fail(FailureKind::Refusal))
    });
    w.cut("a0");
    w.run(70.0);
    w.assert_fence("a0", "held", "the fencing ledger cannot be stored, so nothing is powered off: injected");
    w.network = Box::new(|_| None);
    w.run(60.0);
    assert_eq!(w.server.ledger().power_offs.len(), 1);
}
