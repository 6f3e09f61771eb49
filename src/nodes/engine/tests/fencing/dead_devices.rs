//! Devices that hang, err or lie (F6).

use std::sync::Arc;

use crate::nodes::config::fencing::Installed;

use super::*;

#[test]
fn a_device_that_hangs_errs_or_lies_leaves_the_node_to_the_ordinary_rules() {
    for (quirk, words) in [(Quirk::Hangs, "no answer"), (Quirk::Errs, "refused login"), (Quirk::Lies, "still reads On")]
    {
        let mut w = racks(AT_VERDICT);
        w.machines.set_quirk("bmc", "a0", quirk);
        let cut = w.cut("a0");
        w.run(400.0);
        assert_eq!((w.when(cut, "mark-unknown"), w.when(cut, "evict")), (vec![50.0], vec![350.0]));
        assert!(!w.is_fenced("a0") && w.server.pods["db"].terminating);
        w.assert_fence("a0", "failing", words);
        w.machines.quirks.clear();
        w.run(700.0);
        assert!(!w.server.pods.contains_key("db"), "{words}");
    }
}

#[test]
fn the_outlets_serve_when_the_bmc_fails() {
    for (quirk, within) in [(Quirk::Hangs, 75.0), (Quirk::Errs, 65.0), (Quirk::Lies, 90.0)] {
        let mut w = vouched(AT_VERDICT, &[BMC, FEED_A, FEED_B]);
        w.machines.set_quirk("bmc", "a0", quirk.clone());
        w.cut("a0");
        w.run(within);
        assert!(!w.server.pods.contains_key("db"), "{quirk:?}: {}", w.fence("a0"));
    }
}

/// Eight nodes in the zone `a`, and so many in `b`. The agents are written in Python, which leaves room for the fewest.
fn fleet(devices: &[&str], size: usize) -> (World, Vec<String>) {
    let mut w = unstarted("", devices);
    w.checks_plans = false;
    let file = Arc::make_mut(w.machines.file.as_mut().unwrap());
    let installed = Arc::new(Installed { is_python: true, ..Installed::default() });
    file.groups[0].devices.iter_mut().for_each(|device| device.installed = installed.clone());
    let names: Vec<String> = (0..size).map(|index| format!("b{index}")).collect();
    names.iter().for_each(|name| w.add_machine(name));
    (w, names)
}

fn vouch_for_all(mut w: World) -> World {
    w = started(w);
    w.server.nodes.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| w.vouch(name));
    w
}

fn lose_mains(w: &mut World, names: &[String]) {
    for name in names {
        w.resume(name, true);
        (0..2).for_each(|feed| w.feed(name, feed, Power::Off));
    }
}

/// From the death of `a0` to its taint.
fn failover(w: &mut World) -> f64 {
    let died = w.kill("a0");
    w.run(60.0);
    w.times(died, |action| action.verb() == "fence" && action.target().to_string() == "node/a0")[0]
}

#[test]
fn a_zone_that_is_dark_with_its_bmcs_delays_no_later_failover() {
    for (device, slack) in [(BMC, 0.0), (OLD_BMC, 3.0)] {
        let alone = failover(&mut vouch_for_all(fleet(&[device], 0).0));
        for later in [2.0, 7.0, 30.0, 3600.0] {
            let (w, zone) = fleet(&[device], 100);
            let mut w = vouch_for_all(w);
            lose_mains(&mut w, &zone);
            w.run(later);
            let took = failover(&mut w);
            assert!(took <= alone + slack, "{took} s, {later} s after the zone, through {device}");
        }
    }
}

#[test]
fn nodes_that_have_long_been_dead_delay_no_failover_after_a_restart() {
    let (w, dead) = fleet(&[OLD_BMC], 80);
    let mut w = vouch_for_all(w);
    lose_mains(&mut w, &dead);
    w.run(1000.0);
    w.start();
    w.run(11.0);
    assert!(failover(&mut w) <= 18.3);
}

#[test]
fn when_a_rack_loses_mains_its_outlets_wait_ten_seconds_at_most_for_the_bmcs() {
    let (w, rack) = fleet(&[BMC, FEED_A, FEED_B], 40);
    let mut w = vouch_for_all(w);
    let began = w.now;
    lose_mains(&mut w, &rack);
    w.run(60.0);
    let times = w.when(began, "fence");
    assert!(times.len() == 40 && times[39] <= 15.0 + 10.0 + 4.0, "{times:?}");
}

#[test]
fn at_the_first_start_a_working_bmc_is_read_at_once_among_those_that_hang() {
    let (mut w, others) = fleet(&[BMC], 25);
    others[..24]
        .iter()
        .chain(&["a0".into(), "a1".into()])
        .for_each(|name| w.machines.set_quirk("bmc", name, Quirk::Hangs));
    w.start();
    w.run(0.1);
    assert!(
        w.sent.iter().any(|(_, action)| action.verb() == "read-power" && action.target().to_string() == "node/b24")
    );
}

#[test]
fn a_slow_device_still_gets_its_time_among_those_that_hang() {
    let (w, zone) = fleet(&[OLD_BMC], 30);
    let mut w = vouch_for_all(w);
    lose_mains(&mut w, &zone);
    w.run(1000.0);
    w.machines.set_quirk("a0", "a0", Quirk::Slow(secs(8.0)));
    assert!(failover(&mut w) < 50.0);
}
