//! A node that is in a group: its devices, its machine's identity, and whether that machine is off or booting.
//!
//! What this replica has seen is kept here, and is weighed against the ledger, which has what others saw.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{MachineId, Name, Node, Uid};
use crate::nodes::config::fencing::address::{Address, NoAddress, UUID};
use crate::nodes::config::fencing::{Digest, Group};
use crate::nodes::config::ledger::{self, Down, Identity, Ledger, Machine, Pinned};
use crate::nodes::engine::protocol::Power;

use super::device::DeviceState;

#[derive(Debug)]
pub struct Member {
    name: Name,
    /// A position in the file.
    pub group: usize,
    pub devices: Vec<DeviceState>,
    /// Why it has no devices.
    pub no_address: Option<NoAddress>,
    uid: Uid,
    provider_id: Option<Name>,
    /// What its devices have for `{uuid}`, if they use it.
    aimed_at: Option<Option<MachineId>>,
    /// Until the ledger has one.
    pinned: Option<Pinned>,
    boot: Digest,
    /// What the Node says now.
    reported: Option<MachineId>,
    identity: Option<Identity>,
    down: Option<Down>,
    was_shutting_down: bool,
}

impl Member {
    /// `earlier` is the same node before its labels or the file changed.
    pub fn new(node: &Node, at: usize, group: &Group, earlier: Option<Self>, ledger: &Ledger) -> Self {
        let member = earlier.unwrap_or_else(|| Self {
            name: node.name.clone(),
            group: at,
            devices: Vec::new(),
            no_address: None,
            uid: node.uid.clone(),
            provider_id: None,
            aimed_at: None,
            pinned: None,
            boot: ledger::boot_of(node),
            reported: node.system_uuid,
            identity: None,
            down: None,
            was_shutting_down: false,
        });
        let mut member = Self { group: at, provider_id: node.provider_id.clone(), ..member };
        member.aim(group, ledger);
        member
    }

    pub fn aim(&mut self, group: &Group, ledger: &Ledger) {
        let uuid = self.address_uuid(ledger);
        let outlets = group.outlets(Address { name: &self.name, uuid, provider_id: self.provider_id.as_deref() });
        (self.aimed_at, self.no_address) = (group.uses(UUID).then_some(uuid), outlets.as_ref().err().copied());
        let outlets = outlets.into_iter().flatten();
        self.devices = outlets.map(|outlet| DeviceState::new(outlet, &self.uid, &mut self.devices)).collect();
    }

    pub fn needs_aiming(&self, ledger: &Ledger) -> bool {
        self.aimed_at.is_some_and(|uuid| uuid != self.address_uuid(ledger))
    }

    fn address_uuid(&self, ledger: &Ledger) -> Option<MachineId> {
        self.pinned(ledger).map(|it| it.uuid).or(self.identity(ledger).map(|it| it.uuid)).or(self.reported)
    }

    fn node_digest(&self) -> Digest {
        Digest::of([self.uid.to_string()])
    }

    fn stored_pin(&self, ledger: &Ledger) -> Option<Pinned> {
        ledger.machines.get(&self.name)?.pinned.filter(|it| it.node == self.node_digest())
    }

    fn pinned(&self, ledger: &Ledger) -> Option<Pinned> {
        self.stored_pin(ledger).or(self.pinned)
    }

    /// Once it is stored, a person can remove it there.
    pub fn leave_pin_to(&mut self, ledger: &Ledger) {
        self.pinned = self.pinned.filter(|_| self.stored_pin(ledger).is_none());
    }

    /// Whether it has booted as another machine than the one that its devices are aimed at.
    pub fn has_another_uuid(&self, ledger: &Ledger) -> bool {
        self.aimed_at.is_some_and(|uuid| uuid != self.identity(ledger).map(|it| it.uuid).or(self.reported))
    }

    /// The UUID that the node reported while it was heard. Another one takes a new boot.
    pub fn identity(&self, ledger: &Ledger) -> Option<Identity> {
        let stored = ledger.machines.get(&self.name).and_then(|machine| machine.identity);
        let known = || stored.into_iter().chain(self.identity);
        known().find(|it| it.boot == self.boot).or_else(|| known().find(|it| Some(it.uuid) == self.reported))
    }

    pub fn wiring(&self, ledger: &Ledger) -> Digest {
        let uuid = self.identity(ledger).map(|it| it.uuid).or(self.reported);
        ledger::wiring(uuid, self.devices.iter().map(DeviceState::key))
    }

    pub fn entry(&self, ledger: &Ledger) -> Machine {
        Machine { identity: self.identity(ledger), wiring: self.wiring(ledger), pinned: self.pinned(ledger) }
    }

    /// The latest news of the present boot's end.
    pub fn down(&self, ledger: &Ledger) -> Option<Down> {
        let stored = ledger.down.get(&self.name).copied();
        stored.into_iter().chain(self.down).filter(|down| down.boot == self.boot).max_by_key(|down| down.at)
    }

    /// By the last readings, whether or not they are proof.
    pub fn seems_off(&self) -> bool {
        let reads = |device: &DeviceState, power| device.reads(power, Mono::LONG_AGO);
        let mut feeds = self.devices.iter().filter(|device| device.is_feed()).peekable();
        let wholes = || self.devices.iter().filter(|device| !device.is_feed());
        let has_no_feed = feeds.peek().is_some() && feeds.all(|feed| reads(feed, Power::Off));
        wholes().any(|it| reads(it, Power::Off)) || (has_no_feed && !wholes().any(|it| reads(it, Power::On)))
    }

    /// Takes in a version of the Node.
    pub fn follow(&mut self, node: &Node, ledger: &Ledger, now: Wall) {
        (self.boot, self.reported) = (ledger::boot_of(node), node.system_uuid);
        if !std::mem::replace(&mut self.was_shutting_down, node.shutting_down) && node.shutting_down {
            self.set_down(false, ledger, now);
        }
    }

    pub fn was_heard(&mut self, ledger: &Ledger, now: Now) {
        if self.identity(ledger).is_none_or(|it| it.boot != self.boot) {
            self.identity = self.reported.map(|uuid| Identity { uuid, boot: self.boot });
        }
        if self.aimed_at.is_some() && self.pinned(ledger).is_none() {
            self.pinned = self.identity(ledger).map(|it| Pinned { uuid: it.uuid, node: self.node_digest() });
        }
        self.came_on(ledger, now.wall);
        let is_live = |device: &DeviceState| device.is_feed() && !device.reads(Power::Off, Mono::LONG_AGO);
        let has_a_live_feed = self.devices.iter().any(is_live);
        for device in &mut self.devices {
            device.node_was_heard(
                device.is_feed() && has_a_live_feed && device.reads(Power::Off, Mono::LONG_AGO),
                now.mono,
            );
        }
    }

    /// A device has answered while the node is unheard.
    pub fn was_read(&mut self, power: Power, ledger: &Ledger, now: Wall) {
        if !self.seems_off() {
            if power == Power::On {
                self.came_on(ledger, now);
            }
        } else if self.down(ledger).is_none_or(|down| !down.off) {
            self.set_down(true, ledger, now);
        }
    }

    fn came_on(&mut self, ledger: &Ledger, now: Wall) {
        if self.down(ledger).is_some_and(|down| down.off) {
            self.set_down(false, ledger, now);
        }
    }

    fn set_down(&mut self, off: bool, ledger: &Ledger, now: Wall) {
        // It must be the latest, though the last leader's clock was ahead.
        let after_last = self.down(ledger).and_then(|last| last.at.checked_add_signed(TimeDelta::milliseconds(1)));
        self.down = Some(Down { boot: self.boot, at: after_last.map_or(now, |after| after.max(now)), off });
    }
}

/// The keys that each node claims, and how many nodes claim each key.
#[derive(Debug)]
pub struct Claims<K> {
    by_node: BTreeMap<Name, Vec<K>>,
    counts: BTreeMap<K, u32>,
}

impl<K> Default for Claims<K> {
    fn default() -> Self {
        Self { by_node: BTreeMap::new(), counts: BTreeMap::new() }
    }
}

impl<K: Ord + Copy> Claims<K> {
    /// Replaces the node's claims. Returns whether any has changed.
    pub fn set(&mut self, node: &Name, mut keys: Vec<K>) -> bool {
        keys.sort();
        keys.dedup();
        if self.by_node.get(node).map_or(keys.is_empty(), |old| *old == keys) {
            return false;
        }
        for old in self.by_node.remove(node).unwrap_or_default() {
            if let Some(count @ 2..) = self.counts.remove(&old) {
                self.counts.insert(old, count - 1);
            }
        }
        keys.iter().for_each(|key| *self.counts.entry(*key).or_default() += 1);
        self.by_node.extend((!keys.is_empty()).then(|| (node.clone(), keys)));
        true
    }

    pub fn is_claimed_by(&self, node: &str, key: K) -> bool {
        self.by_node.get(node).is_some_and(|keys| keys.contains(&key))
    }

    pub fn is_claimed_by_another(&self, node: &str, key: K) -> bool {
        self.counts.get(&key).copied().unwrap_or(0) > u32::from(self.is_claimed_by(node, key))
    }
}

/// A plug or UUID that two nodes claim is neither's (F7).
#[derive(Debug, Default)]
pub struct Wiring {
    pub places: Claims<Digest>,
    pub uuids: Claims<MachineId>,
}
