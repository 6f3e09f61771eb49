//! What is dialled (W2).

use super::*;

fn is_dialled(settings: Settings, upset: impl Fn(&mut World)) -> bool {
    let mut w = unstarted(settings, &[3]);
    upset(&mut w);
    started(w).replicas[0].sockets.diallers.contains_key("a0")
}

#[test]
fn a_forbidden_address_is_never_dialled_and_ranges_replace_the_default() {
    let named = Settings {
        witness_cidrs: vec!["127.0.0.0/8".parse().unwrap(), "224.0.0.0/4".parse().unwrap()],
        ..Settings::default()
    };
    for (ip, by_default, if_named) in [
        ("192.0.2.7", true, false),
        ("fd00::7", true, false),
        ("127.0.0.1", false, true),
        ("::1", false, false),
        ("169.254.169.254", false, false),
        ("fe80::1", false, false),
        ("224.0.0.1", false, false),
        ("255.255.255.255", false, false),
        ("0.0.0.0", false, false),
    ] {
        let dialled = [Settings::default(), named.clone()].map(|it| is_dialled(it, |w| w.set_address("a0", ip)));
        assert_eq!(dialled, [by_default, if_named], "{ip}");
    }
}

#[test]
fn a_shared_address_another_port_and_other_kinds_of_node_are_never_dialled() {
    let upsets: [fn(&mut World); 6] = [
        |w| w.set_address("a1", "10.0.0.1"),
        |w| w.server.edit_node("a0", |node| node.kubelet_port = 22),
        |w| w.server.edit_node("a0", |node| node.internal_ips = [].into()),
        |w| w.label("a0", SIM_LABEL, "sim"),
        |w| w.label("a0", "kubernetes.io/os", "windows"),
        |w| w.label("a0", "type", "virtual-kubelet"),
    ];
    let named = Settings { witness_cidrs: vec!["10.0.0.0/8".parse().unwrap()], ..Settings::default() };
    assert!(upsets.iter().all(|upset| !is_dialled(named.clone(), upset)));
    let plays_its_port = |w: &mut World| [SIM_LABEL, SIM_PORT_LABEL].iter().for_each(|key| w.label("a0", key, "true"));
    assert_eq!([Settings::default(), named].map(|it| is_dialled(it, plays_its_port)), [false, true]);
}

#[test]
fn an_address_changes_only_at_a_heartbeat_and_is_dropped_with_its_node() {
    let mut w = fleet(&[3]);
    let dialled = |w: &World| w.replicas[0].sockets.diallers.get("a0").map(|it| it.address.to_string());
    w.stall(&["a0"]);
    w.run(1.0);
    w.set_address("a0", "10.9.9.9");
    w.run(30.0);
    assert_eq!(dialled(&w).unwrap(), "10.0.0.1:10250");
    w.resume("a0", true);
    w.run(1.0);
    assert_eq!(dialled(&w).unwrap(), "10.9.9.9:10250");
    w.server.delete_node("a0");
    w.run(1.0);
    assert_eq!(dialled(&w), None);
}

#[test]
fn a_dead_node_whose_address_is_reused_keeps_the_ordinary_times() {
    let reuses: [fn(&mut World); 2] = [|w| w.wire("a0").drops = false, |w| w.set_address("a1", "10.0.0.1")];
    for reuse in reuses {
        let mut w = fleet(&[4]);
        let died = w.unplug(&["a0"]);
        w.run(6.0);
        reuse(&mut w);
        w.run(400.0);
        assert_eq!(
            (w.early_writes(), w.times(died, is_mark), w.times(died, is_delete)),
            ([0; 3], vec![49.5], vec![349.5])
        );
    }
}

#[test]
fn what_answers_in_place_of_a_lost_machine_does_not_keep_it_in_its_services() {
    let mut w = fleet(&[10]);
    w.stall_first('a', 9);
    w.unplug(&["a0"]);
    w.run(60.0);
    w.wire("a0").drops = false;
    w.run(300.0);
    assert_eq!([w.pod_ready("web-a0"), w.pod_ready("web-a1")], [false, true]);
}
