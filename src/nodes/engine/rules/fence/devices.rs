//! One node's devices, as the rules of fencing ask about them.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::nodes::config::fencing::Group;
use crate::nodes::engine::protocol::{DeviceRef, FencePhase, FenceView, Power};
use crate::nodes::engine::rules::NodeContext;
use crate::nodes::engine::state::{DeviceState, SETTLES_WITHIN, Trust};

/// Between two orders to the same device (F6).
const SWITCH_BACKOFF: Backoff = Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(600) };

pub struct Devices<'a> {
    context: NodeContext<'a>,
    pub group: &'a Group,
    pub all: &'a [DeviceState],
    /// From when the node has missed a renewal.
    pub missed_at: Mono,
}

impl<'a> Devices<'a> {
    /// `None` for a node that is in no group.
    pub fn of(context: &NodeContext<'a>) -> Option<Self> {
        let (group, all) = context.state.fencing.member(context.record.name())?;
        Some(Self { context: *context, group, all, missed_at: context.state.missed_at(context.record) })
    }

    pub fn trust(&self, device: &DeviceState) -> Trust {
        self.context.state.fencing.trust(self.context.record.name(), device)
    }

    pub fn trusted(&self) -> impl Iterator<Item = &'a DeviceState> {
        self.all.iter().filter(|device| self.trust(device) == Trust::Trusted)
    }

    pub fn refer_to(&self, device: &DeviceState) -> DeviceRef {
        DeviceRef { node: self.context.node().into(), outlet: device.outlet().clone(), key: device.key() }
    }

    /// Until when an order that was sent may yet take effect.
    pub fn settling_until(&self, to: Power) -> Mono {
        let ends = self.all.iter().filter_map(|device| device.switched(to)).map(|it| it.ended + SETTLES_WITHIN);
        ends.max().unwrap_or(Mono::LONG_AGO)
    }

    /// The next device to switch, and from when. It has read the other state `since` then, and since its last try.
    pub fn next_to_switch(&self, to: Power, since: Mono) -> Option<(&'a DeviceState, Mono)> {
        let from = if to == Power::Off { Power::On } else { Power::Off };
        let dry_run = self.context.settings().dry_run;
        let candidates = self.trusted().filter_map(|device| match device.switched(to) {
            None => device.reads(from, since).then_some((device, Mono::LONG_AGO)),
            Some(last) => {
                device.reads(from, last.ended).then(|| (device, last.ended + SWITCH_BACKOFF.after(last.tries - 1)))
            }
        });
        let (device, at) = candidates.min_by_key(|(_, at)| *at)?;
        let settled = self.settling_until(to);
        // A dry run tells of one order, and has no effect to wait for.
        Some((device, if dry_run && settled != Mono::LONG_AGO { Mono::NEVER } else { at.max(settled) }))
    }

    /// What is wrong with the devices of a node that is heard.
    pub fn trouble(&self) -> Option<FenceView> {
        if self.all.is_empty() {
            return Some(FenceView { phase: FencePhase::Untrusted, detail: self.lacks_a_device() });
        }
        self.all.iter().find_map(|device| {
            let is_untrusted = match self.trust(device) {
                Trust::Trusted => false,
                // Both pass within moments for a node that has just booted.
                Trust::Unproven | Trust::Doubted => device.off_run().is_some(),
                Trust::Wrong | Trust::Shared => true,
            };
            let phase = if is_untrusted { FencePhase::Untrusted } else { FencePhase::Failing };
            (is_untrusted || device.failures() > 1).then(|| FenceView { phase, detail: self.words(device) })
        })
    }

    /// Puts what each device says before the view's own words.
    pub fn with_readings(&self, view: FenceView) -> FenceView {
        let is_waiting = matches!(
            view.phase,
            FencePhase::Watching | FencePhase::Held | FencePhase::PoweringOff | FencePhase::PoweringOn
        );
        let has_proof = view.phase != FencePhase::PoweringOn
            && self.trusted().any(|device| device.reads(Power::Off, self.missed_at));
        let fails = is_waiting
            && !has_proof
            && self.trusted().any(|device| device.failures() > 0 || self.ignored_order(device).is_some());
        let readings = self.all.iter().map(|device| self.words(device));
        let detail = readings.chain([view.detail]).collect::<Vec<_>>().join("; ");
        FenceView { phase: if fails { FencePhase::Failing } else { view.phase }, detail }
    }

    pub fn lacks_a_device(&self) -> String {
        format!("no device of group {} lists it", self.group.name)
    }

    /// The state that the device was told to reach, and has not.
    fn ignored_order(&self, device: &DeviceState) -> Option<Power> {
        [Power::Off, Power::On].into_iter().filter(|_| !self.context.settings().dry_run).find(|to| {
            let is_overdue = device.switched(*to).is_some_and(|last| {
                last.tries > 1 || last.error.is_some() || device.read_since(last.ended + SETTLES_WITHIN).is_some()
            });
            is_overdue && !device.reads(*to, Mono::LONG_AGO)
        })
    }

    fn words(&self, device: &DeviceState) -> String {
        let order = self.ignored_order(device).and_then(|to| device.switched(to));
        let state = match (device.last().map(|last| &last.power), order) {
            (None, _) => "is not read yet".to_owned(),
            (Some(Err(why)), _) => format!("fails ({why})"),
            (Some(Ok(power)), Some(order)) => {
                let error = order.error.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
                format!("still reads {power} after the order to switch{error}")
            }
            (Some(Ok(power)), None) => format!("reads {power}"),
        };
        match self.trust(device) {
            Trust::Trusted => format!("{} {state}", device.outlet().agent),
            trust @ (Trust::Unproven | Trust::Doubted | Trust::Wrong | Trust::Shared) => {
                format!("{} {state}, and {trust}", device.outlet().agent)
            }
        }
    }
}
