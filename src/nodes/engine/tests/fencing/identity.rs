//! Devices that are aimed by `{instance}` and `{uuid}`.

use super::*;

const CLOUD: &str = "{agent: fence_gce, params: {ip: cloud, plug: '{instance}'}}";
const HOST: &str = "{agent: fence_openstack, params: {ip: host, plug: '{uuid}'}}";

fn set_id(w: &mut World, node: &str, id: &str) {
    w.server.edit_node(node, |node| node.provider_id = Some(id.into()));
}

/// `id` is that of a0.
fn cloud(options: &str, id: Option<&str>) -> World {
    let mut w = unstarted(&format!("providerPrefix: 'gce://shop/', after: 0s, {options}"), &[CLOUD]);
    ["a1", "a2", "a3"].iter().for_each(|node| set_id(&mut w, node, &format!("gce://shop/z/{node}")));
    id.iter().for_each(|id| set_id(&mut w, "a0", id));
    w.machines.add("spare");
    started(w)
}

fn host() -> World {
    let mut w = unstarted("after: 0s, powerOff: true", &[HOST]);
    w.machines.add("spare");
    for machine in w.server.nodes.keys().cloned().chain(["spare".into()]) {
        w.machines.set_quirk("host", &uuid_of(&machine).unwrap().to_string(), Quirk::Miswired(machine));
    }
    started(w)
}

fn is_fenced(w: &World) -> bool {
    w.server.nodes["a0"].out_of_service().is_some()
}

#[test]
fn an_instance_needs_nobodys_word_and_is_only_read_unless_its_group_says_otherwise() {
    let mut w = cloud("", Some("gce://shop/z/a0"));
    w.cut("a0");
    w.run(400.0);
    w.assert_untouched();
    w.assert_fence("a0", "watching", "powerOff: false");
    let mut w = cloud("", Some("gce://shop/z/a0"));
    w.kill("a0");
    w.run(20.0);
    assert!(is_fenced(&w));
    let mut w = cloud("powerOff: true", Some("gce://shop/z/a0"));
    w.cut("a0");
    w.run(56.0);
    assert!(is_fenced(&w));
}

#[test]
fn an_odd_or_shared_provider_id_is_named_and_powers_nothing_off() {
    for (id, cause) in [
        (None, "has no providerID"),
        (Some("gce://other/z/spare"), "does not start with"),
        (Some("gce://shop/z/a0,spare"), "no plain identifier for {instance}"),
        (Some("gce://shop/z/a1"), "another node has the same"),
    ] {
        let mut w = cloud("powerOff: true", id);
        w.assert_fence("a0", "untrusted", cause);
        w.cut("a0");
        w.run(400.0);
        w.assert_untouched();
    }
}

#[test]
fn a_provider_id_counts_only_once_the_node_was_heard_with_it() {
    let mut w = cloud("powerOff: true", None);
    w.cut("a0");
    w.run(20.0);
    set_id(&mut w, "a0", "gce://shop/z/spare");
    w.run(400.0);
    w.assert_untouched();

    let mut w = cloud("", None);
    set_id(&mut w, "a0", "gce://shop/z/a0");
    w.run(30.0);
    w.kill("a0");
    w.run(20.0);
    assert!(is_fenced(&w));
}

#[test]
fn the_uuid_follows_no_edit_across_boots_and_restarts_until_a_person_resets_it() {
    let mut w = host();
    w.server.edit_node("a0", |node| node.system_uuid = uuid_of("spare"));
    w.run(30.0);
    w.kill("a0");
    w.run(20.0);
    assert!(is_fenced(&w), "it is still aimed at its own machine");

    let mut w = host();
    w.server.edit_node("a0", |node| (node.system_uuid, node.boot_id) = (uuid_of("spare"), "forged".into()));
    w.start();
    w.run(30.0);
    w.assert_fence("a0", "untrusted", "booted with another UUID");
    w.cut("a0");
    w.run(400.0);
    w.assert_untouched();

    let mut w = host();
    w.reboot("a0", 5.0);
    w.server.edit_node("a0", |node| node.system_uuid = uuid_of("spare"));
    w.run(90.0);
    w.assert_fence("a0", "untrusted", "booted with another UUID");
    w.edit_ledger(|ledger| assert!(ledger.unpin("a0")));
    w.run(30.0);
    assert_eq!(w.server.ledger().machines["a0"].pinned.map(|it| it.uuid), uuid_of("spare"));
}

#[test]
fn a_part_of_the_provider_id_needs_the_prefix() {
    let w = unstarted("", &[CLOUD]);
    let fault = w.machines.file.unwrap().groups[0].fault.clone().unwrap();
    assert!(fault.cause.contains("providerPrefix"), "{fault:?}");
}
