//! The fencing file applied to the nodes, whose device is whose, and whose turn it is to be powered off.
//!
//! Without a fencing file, only the records of fences and the reads of volumes are kept.

mod bystanders;
mod device;
mod keeper;
mod member;
mod records;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{FenceRecord, Name, Node, Placement};
use crate::nodes::config::fencing::Group;
use crate::nodes::config::ledger::{Halt, Ledger, Ownership, StoredLedger};
use crate::nodes::engine::protocol::{DeviceRef, FencingSetup, FencingStop, KnownBy, Switch, Trust};

use super::{Ending, LiveRead, OnDemand};

use self::bystanders::Bystanders;
use self::device::Finding;
use self::keeper::{Keeper, News};
use self::member::Wiring;
use self::records::Records;

pub use self::device::{Answer, DeviceState};
pub use self::member::Member;

/// A device may take this long to read Off after its agent has returned.
pub const SETTLES_WITHIN: Duration = Duration::from_secs(15);

/// The last power-off that this replica sent.
#[derive(Clone, Debug)]
pub struct LastOff {
    pub node: Name,
    pub turn: Wall,
    /// When it can no longer be expected to take effect. `NEVER` while the agent runs.
    pub over: Mono,
}

#[derive(Debug, Default)]
pub struct Fencing {
    setup: Option<FencingSetup>,
    members: BTreeMap<Name, Member>,
    wiring: Wiring,
    /// The nodes that may be this replica's machine, and whether each is Unknown and unfenced.
    own_nodes: BTreeMap<Name, bool>,
    pub keeper: Keeper,
    records: Records,
    bystanders: Option<Bystanders>,
    /// A bystander has died, and the ledger does not say so yet.
    hit: Option<Halt>,
    last_off: Option<LastOff>,
    placements: BTreeMap<Name, OnDemand<Vec<Placement>>>,
}

/// What the ledger says of one device.
struct Standing {
    has_read_on: bool,
    is_distrusted: bool,
}

fn standing(ledger: &Ledger, node: &str, device: &DeviceState) -> Standing {
    let is_distrusted = ledger.distrusted.get(node).is_some_and(|keys| keys.contains(&device.key()));
    Standing { has_read_on: ledger.trusted.contains(&device.key()), is_distrusted }
}

impl Fencing {
    pub fn setup(&self) -> Option<&FencingSetup> {
        self.setup.as_ref()
    }

    pub fn members(&self) -> usize {
        self.members.len()
    }

    pub fn member(&self, node: &str) -> Option<(&Group, &Member)> {
        let member = self.members.get(node)?;
        Some((self.setup.as_ref()?.file.as_ref()?.groups.get(member.group)?, member))
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.keeper.ledger()
    }

    pub fn last_off(&self) -> Option<&LastOff> {
        self.last_off.as_ref()
    }

    pub fn is_own_host(&self, node: &str) -> bool {
        self.own_nodes.contains_key(node)
    }

    /// Whether this replica's machine may have to be fenced, which only another replica can do.
    pub fn own_host_is_silent(&self) -> bool {
        self.own_nodes.iter().any(|(name, is_silent)| *is_silent && self.members.contains_key(name))
    }

    /// The node whose power-off may have hit another, and one that has not been heard since.
    pub fn awaited_bystander(&self) -> Option<(&Name, &Name)> {
        self.bystanders.as_ref().and_then(|it| Some((it.of(), it.unheard().first()?)))
    }

    /// The record of our taint on a node whose annotation is gone.
    pub fn lost_record(&self, node: &Node) -> Option<&FenceRecord> {
        let is_lost = node.out_of_service().is_some() && node.own_fence().is_none();
        is_lost.then(|| self.records.of(node, self.keeper.last_good()))?
    }

    pub fn placements(&self, node: &str) -> Option<&OnDemand<Vec<Placement>>> {
        self.placements.get(node)
    }

    pub fn halt(&self) -> Option<Halt> {
        self.setup.as_ref()?;
        let ledger = self.keeper.last_good();
        let running = self.records.newly_running(ledger);
        let running = running.map(|(node, record)| Halt { node: node.clone(), at: record.at, bystander: None });
        ledger.halt.clone().or(self.hit.clone()).or(running)
    }

    pub fn stopped(&self) -> Option<FencingStop> {
        self.keeper.trouble().or(self.halt().map(FencingStop::Halted))
    }

    pub fn trust(&self, node: &str, member: &Member, device: &DeviceState) -> Trust {
        let ledger = self.keeper.last_good();
        let stored = standing(ledger, node, device);
        let known_by = match self.ownership(node, member, device) {
            _ if device.places().iter().any(|it| self.wiring.places.is_claimed_by_another(node, *it)) => {
                return Trust::Shared;
            }
            _ if member.has_another_uuid(ledger) => return Trust::NewUuid,
            Ownership::Mismatch(other) => return Trust::Mismatch(other),
            Ownership::Addressed => Some(KnownBy::Identity),
            Ownership::Unknown => None,
            Ownership::Named => Some(KnownBy::Uuid),
            Ownership::Vouched => Some(KnownBy::Vouch),
        };
        match (device.finding(), known_by) {
            (finding, _) if stored.is_distrusted || finding == Some(Finding::Wrong) => Trust::Wrong,
            _ if device.doubted_at().is_some() => Trust::Doubted,
            (_, None) => Trust::Unknown,
            (None, _) if !stored.has_read_on => Trust::NeverOn,
            (_, Some(by)) => Trust::Known(by),
        }
    }

    /// Whether any of the node's devices has read On while the node was heard.
    pub fn has_read_on(&self, node: &str) -> bool {
        let mut devices = self.members.get(node).into_iter().flat_map(|member| &member.devices);
        devices
            .any(|it| it.finding() == Some(Finding::Trusted) || standing(self.keeper.last_good(), node, it).has_read_on)
    }

    fn has_mismatch(&self, node: &str) -> bool {
        let Some(member) = self.members.get(node) else { return false };
        member.devices.iter().any(|device| matches!(self.ownership(node, member, device), Ownership::Mismatch(_)))
    }

    fn ownership(&self, node: &str, member: &Member, device: &DeviceState) -> Ownership {
        let (ledger, uuids) = (self.keeper.last_good(), &self.wiring.uuids);
        let identity = member.identity(ledger).map(|it| it.uuid).filter(|it| !uuids.is_claimed_by_another(node, *it));
        let is_anothers = |named| uuids.is_claimed_by_another(node, named) && !uuids.is_claimed_by(node, named);
        let is_anothers = identity.is_none() && device.named().is_some_and(is_anothers);
        let is_vouched = || !ledger.vouches.is_empty() && self.keeper.is_vouched(member.wiring(ledger));
        Ownership::of(device.named(), identity, is_anothers, Ownership::without_name(device.outlet(), is_vouched))
    }

    pub fn configure<'a>(&mut self, setup: FencingSetup, nodes: impl Iterator<Item = &'a Node>, now: Now) {
        self.setup = Some(setup);
        for node in nodes {
            _ = self.follow(node, true, now);
        }
    }

    /// Takes in a version of a node. Returns whether other nodes may be affected.
    #[must_use]
    pub fn follow(&mut self, node: &Node, may_regroup: bool, now: Now) -> bool {
        let mut affects_others = self.records.follow(node);
        if node.is_ready() && node.out_of_service().is_none() {
            self.placements.remove(&node.name);
        }
        let Some(setup) = &self.setup else { return affects_others };
        self.keeper.note(if affects_others || node.shutting_down { News::Urgent } else { News::Routine });
        // One of the two names may have a domain that the other lacks.
        let extends = |long: &str, short: &str| {
            long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        if setup.own_hosts.iter().any(|host| extends(host, &node.name) || extends(&node.name, host)) {
            self.own_nodes.insert(node.name.clone(), node.is_unknown() && node.own_fence().is_none());
        }
        if may_regroup {
            affects_others |= self.regroup(node);
        }
        affects_others |= self.wiring.uuids.set(&node.name, node.system_uuid.into_iter().collect());
        if let Some(member) = self.members.get_mut(&node.name) {
            member.follow(node, self.keeper.last_good(), now.wall);
        }
        affects_others | self.aim_again(&node.name) | self.follow_bystander(node, now.wall)
    }

    fn regroup(&mut self, node: &Node) -> bool {
        let earlier = self.members.remove(&node.name);
        let file = self.setup.as_ref().and_then(|setup| setup.file.as_ref());
        let group = file.and_then(|file| file.group_for(&node.labels).map(|at| (at, &file.groups[at])));
        let member = group.map(|(at, group)| Member::new(node, at, group, earlier, self.keeper.last_good()));
        self.members.extend(member.map(|member| (node.name.clone(), member)));
        self.claim_places(&node.name)
    }

    /// Follows the value of `{uuid}`. Returns whether other nodes may be affected.
    fn aim_again(&mut self, node: &Name) -> bool {
        let ledger = self.keeper.last_good();
        let member = self.members.get_mut(node).filter(|member| member.needs_aiming(ledger));
        let file = self.setup.as_ref().and_then(|setup| setup.file.as_ref());
        let Some((group, member)) = member.and_then(|it| Some((file?.groups.get(it.group)?, it))) else { return false };
        member.aim(group, ledger);
        self.claim_places(node)
    }

    fn claim_places(&mut self, node: &Name) -> bool {
        let devices = self.members.get(node).into_iter().flat_map(|member| &member.devices);
        self.wiring.places.set(node, devices.flat_map(|device| device.places().iter().copied()).collect())
    }

    fn follow_bystander(&mut self, node: &Node, now: Wall) -> bool {
        let Some(bystanders) = self.bystanders.as_mut().filter(|it| it.unheard().contains(&node.name)) else {
            return false;
        };
        if node.is_unknown() {
            self.hit = Some(Halt { node: bystanders.of().clone(), at: now, bystander: Some(node.name.clone()) });
            self.keeper.note(News::Urgent);
            self.bystanders = None;
        }
        true
    }

    pub fn forget(&mut self, node: &Name) {
        self.members.remove(node);
        self.own_nodes.remove(node);
        self.placements.remove(node);
        self.records.forget(node);
        self.wiring.places.set(node, Vec::new());
        self.wiring.uuids.set(node, Vec::new());
        self.bystanders.iter_mut().for_each(|it| it.excuse(node));
        self.keeper.note(News::Routine);
    }

    pub fn store_ledger(&mut self, stored: StoredLedger) {
        let distrusted_before = self.keeper.last_good().distrusted.clone();
        self.keeper.store(stored);
        let stale = self.members.iter().filter(|(_, member)| member.needs_aiming(self.keeper.last_good()));
        for node in stale.map(|(node, _)| node.clone()).collect::<Vec<_>>() {
            self.aim_again(&node);
        }
        let ledger = self.keeper.last_good();
        self.hit.take_if(|hit| !ledger.power_offs.iter().any(|entry| entry.node == hit.node && entry.vouched));
        for (node, member) in &mut self.members {
            member.leave_pin_to(ledger);
            for device in &mut member.devices {
                let now = standing(ledger, node, device);
                if !now.is_distrusted && distrusted_before.get(node).is_some_and(|keys| keys.contains(&device.key())) {
                    device.start_afresh();
                }
                device.compare_with_ledger(now.has_read_on, now.is_distrusted);
            }
        }
    }

    /// Returns whether other nodes may be affected, as when it was the last bystander.
    #[must_use]
    pub fn node_was_heard(&mut self, node: &Name, now: Now) -> bool {
        self.edit(node, |member, ledger| member.was_heard(ledger, now));
        self.bystanders.iter_mut().for_each(|it| it.was_heard(node, now.mono));
        self.aim_again(node) | self.bystanders.take_if(|it| it.unheard().is_empty()).is_some()
    }

    pub fn node_was_read(&mut self, node: &Name, sent: Mono) {
        self.edit(node, |member, _| member.devices.iter_mut().for_each(|device| device.node_was_read(sent)));
    }

    pub fn begin_read(&mut self, device: &DeviceRef) {
        self.edit_device(device, DeviceState::begin_read);
    }

    /// Returns whether the device has begun to read Off.
    pub fn finish_read(
        &mut self,
        device: &DeviceRef,
        read: LiveRead,
        answer: Answer,
        was_heard: bool,
        now: Now,
    ) -> bool {
        let mut has_gone_off = false;
        self.edit_device(device, |it| {
            it.finish_read(read, answer, was_heard);
            has_gone_off = it.off_run().is_some_and(|run| run.since == read.answered);
        });
        if let (Answer::Given(state), false) = (answer, was_heard) {
            self.edit(&device.node.name, |member, ledger| member.was_read(state.power, ledger, now.wall));
        }
        let was_switched = self.keeper.last_good().power_offs.iter().any(|entry| entry.devices.contains(&device.key));
        if was_switched || self.has_mismatch(&device.node.name) {
            self.keeper.note(News::Routine);
        }
        has_gone_off
    }

    pub fn begin_switch(&mut self, device: &DeviceRef, switch: Switch) {
        if let Switch::Off { turn } = switch {
            self.last_off = Some(LastOff { node: device.node.name.clone(), turn, over: Mono::NEVER });
        }
        self.edit_device(device, |it| it.begin_switch(switch.to()));
    }

    /// Returns whether power may have been cut.
    pub fn finish_switch(&mut self, device: &DeviceRef, switch: Switch, ending: &Ending, now: Mono) -> bool {
        // An agent that fails may still have got its order through.
        let has_run = matches!(ending, Ending::Done | Ending::Failed(_));
        if let Some(last) = self.last_off.as_mut().filter(|last| switch == Switch::Off { turn: last.turn }) {
            last.over = if has_run { now + SETTLES_WITHIN } else { now };
        }
        self.edit_device(device, |it| it.finish_switch(ending, now));
        has_run && switch != Switch::On
    }

    /// These nodes were well when the node's power was cut, and must be heard again.
    pub fn await_bystanders(&mut self, of: &Name, nodes: &[&Node], now: Now) {
        let mut well: BTreeSet<Name> = nodes.iter().map(|node| node.name.clone()).collect();
        well.extend(self.bystanders.iter().flat_map(|earlier| earlier.unheard().iter().cloned()));
        well.remove(of);
        self.bystanders = Bystanders::new(of.clone(), well, now.mono);
        for node in nodes {
            self.follow_bystander(node, now.wall);
        }
    }

    pub fn placements_mut(&mut self, node: &Name) -> &mut OnDemand<Vec<Placement>> {
        self.placements.entry(node.clone()).or_default()
    }

    fn edit_device(&mut self, device: &DeviceRef, mut edit: impl FnMut(&mut DeviceState)) {
        self.edit(&device.node.name, |member, _| {
            member.devices.iter_mut().filter(|it| it.key() == device.key).for_each(&mut edit)
        });
    }

    /// Notes whether the change leaves the ledger behind.
    fn edit(&mut self, node: &Name, edit: impl FnOnce(&mut Member, &Ledger)) {
        let Some(member) = self.members.get_mut(node) else { return };
        let ledger = self.keeper.last_good();
        edit(member, ledger);
        for device in &mut member.devices {
            let stored = standing(ledger, node, device);
            device.compare_with_ledger(stored.has_read_on, stored.is_distrusted);
        }
        let is_news = member.devices.iter().any(|device| device.finding().is_some())
            || ledger.machines.get(node) != Some(&member.entry(ledger))
            || ledger.down.get(node).copied() != member.down(ledger);
        if is_news {
            self.keeper.note(News::Routine);
        }
    }
}
