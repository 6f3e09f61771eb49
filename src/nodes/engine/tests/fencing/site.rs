//! What the tests of fencing do to machines, and what they look at.

use std::sync::Arc;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::fencing::{check, file};
use crate::nodes::config::ledger::Ledger;
use crate::nodes::config::settings::Settings;
use crate::nodes::daemon::requests::patch_node;
use crate::nodes::engine::protocol::{NodePatch, Power};
use crate::nodes::engine::tests::machines::uuid_of;
use crate::nodes::engine::tests::world::*;

/// It names its machine.
pub const BMC: &str = "{agent: fence_redfish, params: {ip: bmc, plug: '{name}', systems_uri: '/{name}'}}";
/// It speaks for the whole machine, and does not name it.
pub const OLD_BMC: &str = "{agent: fence_ilo2, params: {ip: '{name}', plug: '{name}'}}";
pub const FEED_A: &str = "{agent: fence_apc, params: {ip: a, plug: '{name}'}}";
pub const FEED_B: &str = "{agent: fence_apc, params: {ip: b, plug: '{name}'}}";
/// It reads Off for a machine that is suspended.
pub const HYPERVISOR: &str = "{agent: fence_virsh, params: {ip: host, plug: '{name}'}}";

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub type Upset = fn(&mut World);

impl World {
    /// It takes effect at the next start.
    pub fn set_fencing(&mut self, groups: &str) {
        let text = format!("apiVersion: nodepulse.io/v1\nkind: Fencing\ngroups: {groups}");
        let mut fencing = file::parse(&text).unwrap();
        fencing.groups.iter_mut().for_each(|group| group.fault = check::group(group, |_| None).err());
        self.machines.file = Some(Arc::new(fencing));
    }

    pub fn set_devices(&mut self, options: &str, devices: &[&str]) {
        self.set_fencing(&format!("[{{name: all, selector: '', devices: [{}], {options}}}]", devices.join(", ")));
    }

    pub fn add_machine(&mut self, name: &str) {
        self.machines.add(name);
        self.add_node(name);
        self.server.edit_node(name, |node| node.system_uuid = uuid_of(name));
    }

    /// A StatefulSet's pod with a disk of the same name, which can follow it to any node.
    pub fn add_database(&mut self, name: &str, node: &str, toleration: i64) {
        self.add_pod(name, node, &for_seconds(toleration));
        self.server.edit_pod(name, |pod| pod.stateful = true);
        self.give_disk(name);
        self.give_owner(name, None);
    }

    pub fn give_disk(&mut self, pod: &str) -> &mut Placement {
        self.server.edit_pod(pod, |pod| pod.has_storage = true);
        let uid = self.server.pods[pod].uid.clone();
        let placement =
            Placement { volumes: vec![Some(pod.into())], has_single_writer: true, ..Placement::of(uid.clone()) };
        self.server.placements.entry(uid).or_insert(placement)
    }

    /// Its disk becomes a local one.
    pub fn tie_down(&mut self, pod: &str) {
        let fields = format!("metadata.name={}", self.server.pods[pod].node).parse().unwrap();
        self.give_disk(pod).volume_affinities = vec![vec![NodeTerm { fields, ..NodeTerm::default() }]];
    }

    pub fn attach(&mut self, volume: &str, node: &str) {
        self.server.attachments.push(VolumeAttachment { node: node.into(), volume: Some(volume.into()) });
    }

    pub fn power(&mut self, name: &str, to: Power) {
        self.machines.switch(name, None, to, self.now);
    }

    pub fn feed(&mut self, name: &str, feed: usize, to: Power) {
        self.machines.switch(name, Some(feed), to, self.now);
    }

    /// Its kubelet says so first.
    pub fn reboot(&mut self, name: &str, seconds: f64) {
        let stamp = self.stamp();
        self.server.edit_node(name, |node| {
            node.shutting_down = true;
            node.ready = Some(Ready { status: ConditionStatus::False, heartbeat: stamp, transition: stamp });
        });
        let boot = self.machines.boot_id(name);
        self.machines.announced.insert(name.into(), (self.now, boot));
        self.machines.reboot(name, self.now + secs(seconds));
    }

    /// Just after a heartbeat. Returns the time.
    pub fn kill(&mut self, name: &str) -> Mono {
        self.resume(name, true);
        self.power(name, Power::Off);
        self.now
    }

    pub fn cut(&mut self, name: &str) -> Mono {
        self.resume(name, true);
        self.machines.get(name).is_cut = true;
        self.now
    }

    pub fn edit_ledger(&mut self, edit: impl FnOnce(&mut Ledger)) {
        let mut ledger = self.server.ledger();
        edit(&mut ledger);
        self.server.set_ledger(ledger);
    }

    /// As `nodepulse fence trust` does.
    pub fn vouch(&mut self, name: &str) {
        let (note, at) = (Note { by: "ann".into(), reason: "tested".into() }, self.wall());
        self.edit_ledger(|ledger| ledger.vouch(&[name.into()], note, at).unwrap());
    }

    /// As `nodepulse fence confirm` does.
    pub fn confirm(&mut self, name: &str) {
        let node = &self.server.nodes[name];
        let mut record = FenceRecord::new(FenceState::Off, node, self.stamp().unwrap(), "admin", "unplugged".into());
        record.confirmed = true;
        assert!(self.server.apply(&patch_node(&node.into(), &NodePatch::fence(node, record))));
    }

    pub fn is_fenced(&self, name: &str) -> bool {
        self.server.nodes[name].out_of_service().is_some()
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.machines.all[name].is_on
    }

    pub fn when(&self, since: Mono, verb: &str) -> Vec<f64> {
        self.times(since, |action| action.verb() == verb)
    }

    pub fn fence(&mut self, name: &str) -> String {
        let entry = self.report().nodes.into_iter().find(|entry| entry.name == name).unwrap();
        entry.fence.map(|fence| format!("{}: {}", fence.state, fence.detail)).unwrap_or_default()
    }

    #[track_caller]
    pub fn assert_fence(&mut self, name: &str, state: &str, words: &str) {
        let shown = self.fence(name);
        assert!(shown.starts_with(state) && shown.contains(words), "{shown}");
    }

    /// No node was fenced and no device switched.
    #[track_caller]
    pub fn assert_untouched(&self) {
        assert_eq!([self.when(Mono::START, "fence"), self.when(Mono::START, "power-off")], [[0.0; 0]; 2]);
    }
}

/// Eight workers, of which `a0` has a database and a DaemonSet's pod. Nothing runs yet.
pub fn unstarted(options: &str, devices: &[&str]) -> World {
    let mut w = World::new(Settings::default());
    w.set_devices(options, devices);
    (0..8).for_each(|index| w.add_machine(&format!("a{index}")));
    w.add_database("db", "a0", 300);
    w.add_pod("agent", "a0", &[tolerates("", None)]);
    w
}

pub fn started(mut w: World) -> World {
    w.start();
    w.run(100.5);
    w
}

/// Each machine has a BMC.
pub fn racks(options: &str) -> World {
    started(unstarted(options, &[BMC]))
}

/// A person has vouched for the devices of every node.
pub fn vouched(options: &str, devices: &[&str]) -> World {
    let mut w = started(unstarted(options, devices));
    (0..8).for_each(|index| w.vouch(&format!("a{index}")));
    w.run(10.0);
    w
}

pub fn beside_an_idle_stock() -> World {
    let mut w = unstarted("after: 0s", &[BMC]);
    w.settings = Settings { lifecycle: false, eviction: false, ..Settings::default() };
    started(w)
}
