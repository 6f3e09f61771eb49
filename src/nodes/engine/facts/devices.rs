//! One node's devices, and which of them may be believed and switched (F7).

use crate::base::time::Mono;
use crate::nodes::config::fencing::Group;
use crate::nodes::config::fencing::agents::Kind;
use crate::nodes::config::ledger::PowerOff;
use crate::nodes::engine::protocol::{DeviceRef, DeviceView, IgnoredOrder, KnownBy, Power, Trust};
use crate::nodes::engine::state::{DeviceState, Member, SETTLES_WITHIN};

use super::NodeContext;

#[derive(Clone, Copy)]
pub struct Devices<'a> {
    context: NodeContext<'a>,
    pub group: &'a Group,
    pub member: &'a Member,
    /// Empty while the group is off.
    pub all: &'a [DeviceState],
    /// From when the node has missed a renewal.
    pub missed_at: Mono,
}

impl<'a> Devices<'a> {
    /// `None` for a node that is in no group.
    pub fn of(context: &NodeContext<'a>) -> Option<Self> {
        let (group, member) = context.state.fencing.member(context.record.name())?;
        let all = if group.fault.is_some() { &[] } else { member.devices.as_slice() };
        Some(Self { context: *context, group, member, all, missed_at: context.state.missed_at(context.record) })
    }

    pub fn is_heard(&self) -> bool {
        self.context.now.mono < self.missed_at
    }

    pub fn was_ever_heard(&self) -> bool {
        self.context.record.health.heard_at().is_some()
    }

    pub fn trust(&self, device: &DeviceState) -> Trust {
        self.context.state.fencing.trust(self.context.record.name(), self.member, device)
    }

    /// One device that names another machine shows that the file is wrong about this node, so it leaves none.
    pub fn known(&self) -> Vec<&'a DeviceState> {
        let mut known = Vec::new();
        for device in self.all {
            match self.trust(device) {
                Trust::Known(_) => known.push(device),
                Trust::Mismatch(_) | Trust::NewUuid => return Vec::new(),
                Trust::Unknown | Trust::Shared | Trust::NeverOn | Trust::Doubted | Trust::Wrong => {}
            }
        }
        known
    }

    /// The weakest way in which a device is known, if all are.
    pub fn known_by(&self) -> Option<KnownBy> {
        let ways = self.all.iter().map(|it| if let Trust::Known(by) = self.trust(it) { Some(by) } else { None });
        ways.collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    pub fn may_hibernate(&self) -> bool {
        !self.all.is_empty() && self.all.iter().all(|device| device.outlet().kind == Kind::Hibernating)
    }

    /// The outlets, if all of them are known. One alone says nothing of the machine.
    pub fn feeds(&self) -> Vec<&'a DeviceState> {
        let known: Vec<_> = self.known().into_iter().filter(|device| device.is_feed()).collect();
        if known.len() == self.all.iter().filter(|device| device.is_feed()).count() { known } else { Vec::new() }
    }

    /// Our power-off of the node's present boot. If the machine went off much later, that was somebody else's doing.
    pub fn power_off(&self) -> Option<&'a PowerOff> {
        let ledger = self.context.state.fencing.ledger()?;
        let went_off = self.member.down(ledger).filter(|down| down.off);
        let entry = ledger.power_offs.iter().rfind(|entry| entry.has_ended(self.context.node()))?;
        went_off.is_none_or(|down| entry.may_explain(down.at)).then_some(entry)
    }

    pub fn refer_to(&self, device: &DeviceState) -> DeviceRef {
        DeviceRef { node: self.context.node().into(), outlet: device.outlet().clone(), key: device.key(), hurry: None }
    }

    pub fn view(&self, device: &DeviceState) -> DeviceView {
        DeviceView {
            agent: device.outlet().agent.clone(),
            reading: device.last().map(|last| last.power),
            ignored_order: ignored_order(device),
            trust: self.trust(device),
        }
    }
}

fn ignored_order(device: &DeviceState) -> Option<IgnoredOrder> {
    [Power::Off, Power::On].into_iter().find_map(|to| {
        let last = device.switched(to).filter(|last| !last.skipped && !device.reads(to, Mono::LONG_AGO))?;
        let is_overdue =
            last.tries > 1 || last.error.is_some() || device.read_since(last.ended + SETTLES_WITHIN).is_some();
        is_overdue.then_some(IgnoredOrder { error: last.error })
    })
}
