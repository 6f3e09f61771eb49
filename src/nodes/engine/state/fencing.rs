//! The fencing file applied to the nodes, the ledger, and whose turn it is to be powered off.
//!
//! Without a fencing file all of it stays empty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::model::{FenceState, Name, Node};
use crate::nodes::config::fencing::{Digest, Group};
use crate::nodes::config::ledger::{Halt, Ledger, StoredLedger};
use crate::nodes::engine::protocol::{DeviceRef, FencingSetup, LedgerWrite, Power, Switch};
use crate::nodes::safeguard::Safeguard;

use super::device::{DeviceState, Finding};
use super::requests::{LiveRead, Slot};
use super::retry::Ending;

/// A device may take this long to read Off after its agent has returned.
pub const SETTLES_WITHIN: Duration = Duration::from_secs(15);

/// A survey finds thousands of devices one by one, so its findings are stored together.
const FINDINGS_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Trust {
    #[strum(to_string = "is trusted")]
    Trusted,
    #[strum(to_string = "is not trusted: it has yet to read On while the node is heard")]
    Unproven,
    #[strum(to_string = "is not trusted: the node was heard after it read Off")]
    Doubted,
    #[strum(
        to_string = "is not trusted: it reads Off while the node is heard; mend the file, or run `nodepulse fence reset NODE`"
    )]
    Wrong,
    #[strum(to_string = "is not trusted: another node has the same device and plug")]
    Shared,
}

#[derive(Debug)]
struct Member {
    /// A position in the file.
    group: usize,
    devices: Vec<DeviceState>,
}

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
    /// The nodes on each outlet.
    users: BTreeMap<Digest, BTreeSet<Name>>,
    stored: Option<StoredLedger>,
    write: Slot,
    write_error: Option<String>,
    written_at: Option<Mono>,
    /// The nodes with a device whose finding the ledger lacks.
    with_findings: BTreeSet<Name>,
    /// Fenced nodes that were seen running, and whose record does not say so yet.
    contradicting: BTreeSet<Name>,
    last_off: Option<LastOff>,
}

impl Fencing {
    pub fn setup(&self) -> Option<&FencingSetup> {
        self.setup.as_ref()
    }

    pub fn members(&self) -> usize {
        self.members.len()
    }

    pub fn member(&self, node: &str) -> Option<(&Group, &[DeviceState])> {
        let member = self.members.get(node)?;
        Some((self.setup.as_ref()?.file.groups.get(member.group)?, &member.devices))
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.stored.as_ref()?.ledger.as_ref().ok()
    }

    pub fn ledger_write(&self) -> Slot {
        self.write
    }

    pub fn ledger_error(&self) -> Option<&String> {
        self.write_error.as_ref()
    }

    pub fn last_off(&self) -> Option<&LastOff> {
        self.last_off.as_ref()
    }

    /// The node that caused the halt, if there is one.
    pub fn halted_by(&self) -> Option<&Name> {
        let stored = self.ledger().and_then(|ledger| ledger.halt.as_ref()).map(|halt| &halt.node);
        stored.or(self.contradicting.first()).filter(|_| self.setup.is_some() && Safeguard::Halt.is_on())
    }

    /// Why no device may be acted on.
    pub fn stopped(&self) -> Option<String> {
        match self.stored.as_ref().map(|stored| &stored.ledger) {
            None => Some("the fencing ledger is not loaded yet".to_owned()),
            Some(Err(why)) => Some(format!("the fencing ledger cannot be read: {why}")),
            Some(Ok(_)) => self.halted_by().map(|node| {
                format!("fencing is halted, as {node} was fenced and had not been off; mend the cause, then run `nodepulse fence reset`")
            }),
        }
    }

    pub fn trust(&self, node: &str, device: &DeviceState) -> Trust {
        let (trusted, distrusted) = standing(self.ledger(), node, device);
        let is_shared = self.users.get(&device.address()).is_some_and(|users| users.len() > 1);
        match device.finding() {
            _ if is_shared && Safeguard::OneNodeAnOutlet.is_on() => Trust::Shared,
            _ if !Safeguard::TrustedDevices.is_on() => Trust::Trusted,
            finding if distrusted || finding == Some(Finding::Wrong) => Trust::Wrong,
            _ if device.is_doubted() => Trust::Doubted,
            finding if trusted || finding == Some(Finding::Trusted) => Trust::Trusted,
            Some(_) | None => Trust::Unproven,
        }
    }

    /// When a halt or a finding is to be stored.
    pub fn findings_due(&self) -> Mono {
        let Some(ledger) = self.ledger() else { return Mono::NEVER };
        if ledger.halt.is_none() && !self.contradicting.is_empty() {
            self.write.free_at()
        } else if self.with_findings.is_empty() {
            Mono::NEVER
        } else {
            self.write.free_at().max(self.written_at.map_or(Mono::LONG_AGO, |at| at + FINDINGS_EVERY))
        }
    }

    /// The ledger with all that this replica has found. Devices that are gone drop out of it.
    pub fn findings(&self, now: Wall) -> Option<LedgerWrite> {
        let mut next = self.ledger()?.clone();
        let mut trusted = BTreeSet::new();
        for (node, member) in &self.members {
            for device in &member.devices {
                match (device.finding(), standing(self.ledger(), node, device)) {
                    (Some(Finding::Wrong), _) => {
                        _ = next.distrusted.entry(node.clone()).or_default().insert(device.key())
                    }
                    (Some(Finding::Trusted), _) | (None, (true, _)) => _ = trusted.insert(device.key()),
                    (None, (false, _)) => {}
                }
            }
        }
        next.trusted = Arc::new(trusted);
        next.halt = next.halt.or(self.contradicting.first().map(|node| Halt { node: node.clone(), at: now }));
        self.write_of(next, None)
    }

    pub fn write_of(&self, ledger: Ledger, turn_of: Option<Name>) -> Option<LedgerWrite> {
        let stored = self.stored.as_ref()?;
        Some(LedgerWrite { ledger, replaces: stored.exists.then_some(stored.version), turn_of })
    }

    pub fn configure<'a>(&mut self, setup: FencingSetup, nodes: impl Iterator<Item = &'a Node>) {
        self.setup = Some(setup);
        for node in nodes {
            _ = self.follow(node, true);
        }
    }

    /// Takes in a version of a node. Returns whether other nodes may be affected.
    #[must_use]
    pub fn follow(&mut self, node: &Node, may_regroup: bool) -> bool {
        let Some(file) = self.setup.as_ref().map(|setup| setup.file.clone()) else { return false };
        let fence = node.own_fence().filter(|record| record.state != FenceState::Running);
        let mut affects_others = match fence.is_some_and(|record| node.contradicts(record)) {
            true => self.contradicting.insert(node.name.clone()),
            false => self.contradicting.remove(&node.name),
        };
        if may_regroup {
            affects_others |= self.shares_an_outlet(&node.name);
            let mut earlier = self.leave(&node.name);
            if let Some(group) = file.group_for(&node.labels) {
                let outlets = file.groups[group].outlets(&node.name);
                let devices: Vec<_> = outlets.map(|outlet| DeviceState::new(outlet, &node.uid, &mut earlier)).collect();
                for device in &devices {
                    self.users.entry(device.address()).or_default().insert(node.name.clone());
                }
                self.members.insert(node.name.clone(), Member { group, devices });
                self.review_findings(&node.name);
            }
            affects_others |= self.shares_an_outlet(&node.name);
        }
        affects_others
    }

    pub fn forget(&mut self, node: &str) {
        self.leave(node);
        self.contradicting.remove(node);
    }

    /// Live reads race with the watch, so versions decide. A list overrules them.
    pub fn store_ledger(&mut self, stored: StoredLedger, listed: bool) {
        if !listed && self.stored.as_ref().is_none_or(|held| held.version >= stored.version) {
            return;
        }
        let before = self.stored.replace(stored).and_then(|stored| stored.ledger.ok());
        for node in self.members.keys().cloned().collect::<Vec<_>>() {
            let now = self.stored.as_ref().and_then(|stored| stored.ledger.as_ref().ok());
            for device in self.members.get_mut(&node).into_iter().flat_map(|member| &mut member.devices) {
                if standing(before.as_ref(), &node, device).1 && !standing(now, &node, device).1 {
                    device.start_afresh();
                }
            }
            self.review_findings(&node);
        }
    }

    pub fn begin_ledger_write(&mut self) {
        self.write.begin();
    }

    pub fn finish_ledger_write(&mut self, ending: &Ending, now: Mono) {
        self.write.finish(ending, now);
        self.write_error = ending.error();
        if ending.is_done() {
            self.written_at = Some(now);
        }
    }

    pub fn node_was_heard(&mut self, node: &Name, now: Mono) {
        self.edit_devices(node, None, |device| device.node_was_heard(now));
    }

    pub fn node_was_read(&mut self, node: &Name, sent: Mono) {
        self.edit_devices(node, None, |device| device.node_was_read(sent));
    }

    pub fn begin_read(&mut self, device: &DeviceRef) {
        self.edit_devices(&device.node.name, Some(device.key), DeviceState::begin_read);
    }

    pub fn finish_read(
        &mut self,
        device: &DeviceRef,
        read: LiveRead,
        power: Option<Result<Power, String>>,
        was_heard: bool,
    ) {
        self.edit_devices(&device.node.name, Some(device.key), |it| it.finish_read(read, power.clone(), was_heard));
    }

    pub fn begin_switch(&mut self, device: &DeviceRef, switch: Switch) {
        let to = match switch {
            Switch::On => Power::On,
            Switch::Off { turn } => {
                self.last_off = Some(LastOff { node: device.node.name.clone(), turn, over: Mono::NEVER });
                Power::Off
            }
        };
        self.edit_devices(&device.node.name, Some(device.key), |it| it.begin_switch(to));
    }

    pub fn finish_switch(&mut self, device: &DeviceRef, switch: Switch, ending: &Ending, now: Mono) {
        if let Some(last) = self.last_off.as_mut().filter(|last| switch == Switch::Off { turn: last.turn }) {
            // An agent that fails may still have got its order through.
            let has_run = matches!(ending, Ending::Done | Ending::Failed(_));
            last.over = if has_run { now + SETTLES_WITHIN } else { now };
        }
        self.edit_devices(&device.node.name, Some(device.key), |it| it.finish_switch(ending, now));
    }

    fn edit_devices(&mut self, node: &Name, only: Option<Digest>, edit: impl FnMut(&mut DeviceState)) {
        let Some(member) = self.members.get_mut(node) else { return };
        member.devices.iter_mut().filter(|device| only.is_none_or(|key| key == device.key())).for_each(edit);
        self.review_findings(node);
    }

    fn review_findings(&mut self, node: &Name) {
        let ledger = self.stored.as_ref().and_then(|stored| stored.ledger.as_ref().ok());
        let Some(member) = self.members.get_mut(node) else { return };
        for device in &mut member.devices {
            let (trusted, distrusted) = standing(ledger, node, device);
            device.compare_with_ledger(trusted, distrusted);
        }
        if member.devices.iter().any(|device| device.finding().is_some()) {
            self.with_findings.insert(node.clone());
        } else {
            self.with_findings.remove(node);
        }
    }

    /// A third node on an outlet changes nothing for the first two.
    fn shares_an_outlet(&self, node: &str) -> bool {
        let mut devices = self.members.get(node).into_iter().flat_map(|member| &member.devices);
        devices.any(|device| self.users.get(&device.address()).is_some_and(|users| users.len() == 2))
    }

    fn leave(&mut self, node: &str) -> Vec<DeviceState> {
        self.with_findings.remove(node);
        let devices = self.members.remove(node).map(|member| member.devices).unwrap_or_default();
        for address in devices.iter().map(DeviceState::address) {
            if self.users.get_mut(&address).is_some_and(|users| users.remove(node) && users.is_empty()) {
                self.users.remove(&address);
            }
        }
        devices
    }
}

/// Whether the ledger trusts the device, and whether it distrusts it.
fn standing(ledger: Option<&Ledger>, node: &str, device: &DeviceState) -> (bool, bool) {
    let Some(ledger) = ledger else { return (false, false) };
    let distrusted = ledger.distrusted.get(node).is_some_and(|keys| keys.contains(&device.key()));
    (ledger.trusted.contains(&device.key()), distrusted)
}
