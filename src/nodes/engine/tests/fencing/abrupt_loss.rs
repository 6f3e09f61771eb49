//! A lone, abrupt loss brings a power-off forward (W8).

use super::*;

/// The database on `a0` has the toleration that the API server gave it.
fn witnessed() -> World {
    let mut w = unstarted("", &[BMC]);
    w.wire_up();
    started(w)
}

#[test]
fn a_database_that_is_cut_off_alone_moves_when_its_node_turns_unknown() {
    let mut w = witnessed();
    let cut = w.cut("a0");
    w.run(55.0);
    assert_eq!(w.when(cut, "power-off"), [50.2]);
    assert!(w.evicted("db") && !w.server.pods.contains_key("db"));
}

#[test]
fn anything_less_than_a_lone_abrupt_loss_keeps_the_later_time() {
    let upsets: [Upset; 7] = [
        |w| w.stall(&["a0"]),
        |w| {
            w.wire("a0").refuses = true;
            w.run(2.0);
            w.unplug(&["a0"]);
        },
        |w| _ = [w.cut("a0"), w.cut("a1")],
        |w| {
            w.label("a1", "topology.kubernetes.io/zone", "b");
            _ = [w.cut("a0"), w.cut("a1")];
            w.run(8.0);
            w.machines.get("a1").is_cut = false;
        },
        |w| {
            w.unplug(&["a0"]);
            w.run(30.0);
            w.wire("a0").drops = false;
        },
        |w| {
            w.server.profiles.get_mut("db").unwrap().owner = Ok(Owner::default());
            w.cut("a0");
        },
        |w| {
            w.server.profiles.get_mut("db").unwrap().replace_early = Some(false);
            w.cut("a0");
        },
    ];
    for (position, upset) in upsets.into_iter().enumerate() {
        let mut w = witnessed();
        let began = w.now;
        upset(&mut w);
        w.run(400.0);
        assert!(w.when(began, "power-off")[0] > 349.0, "upset {position}");
    }
}

#[test]
fn a_suspects_power_is_read_at_once() {
    let mut w = witnessed();
    let died = w.kill("a0");
    w.run(20.0);
    assert_eq!(w.when(died, "fence"), [12.2]);
}

#[test]
fn a_blackout_on_a_machine_whose_kubelet_froze_before_cuts_no_power() {
    let mut w = witnessed();
    w.stall(&["a0"]);
    w.run(100.0);
    w.wire("a0").drops = true;
    w.run(60.0);
    assert!(w.is_on("a0") && !w.is_fenced("a0"));
}

#[test]
fn any_pod_may_opt_its_machine_out_until_the_last_moment() {
    for (pod, after) in [("web-a0", 0.0), ("db", 45.0)] {
        let mut w = witnessed();
        w.add_deployment("web", &["a0"]);
        let cut = w.cut("a0");
        w.run(after);
        w.server.profiles.get_mut(pod).unwrap().replace_early = Some(false);
        w.server.edit_pod(pod, |_| {});
        w.run(400.0);
        assert!(w.when(cut, "power-off")[0] > 349.0, "{pod}");
    }
}
