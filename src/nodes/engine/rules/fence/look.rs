//! When a device is read: often while its node is unheard (F1), and otherwise about hourly (F7).
//!
//! Devices that hang are the normal case, so each reading has an urgency, and only some get all their time (F6).

use std::cmp::Reverse;
use std::time::Duration;

use strum::EnumCount;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::nodes::config::fencing::Reader;
use crate::nodes::engine::facts::{Devices, NodeContext};
use crate::nodes::engine::protocol::{ApiRead, DeviceRef, Patience, Trust};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::state::{DeviceState, Looks, Urgency};

use super::outlook::Outlook;

const LOOK_BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(30) };
/// A node that is unheard for this long is looked at as seldom as a failing device.
const LONG_UNHEARD: Duration = Duration::from_secs(600);

const SURVEY_EVERY: Duration = Duration::from_secs(3600);
const SURVEY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(300) };

/// A hurried reading gets this long, or twice what the device last took.
const HURRY: Duration = Duration::from_secs(3);
/// Devices that have hung this often take turns as equals.
const LONG_DEAD: u32 = 3;

/// One node's readings that are due.
#[derive(Debug)]
pub struct Schedule {
    pub looks: Looks,
    /// When the next falls due, or something that the fence rests on is too old.
    pub wake: Mono,
    /// For each reader, the most urgent device.
    devices: [Option<DeviceRef>; Reader::COUNT],
}

impl Default for Schedule {
    fn default() -> Self {
        Self { looks: Looks::default(), wake: Mono::NEVER, devices: Default::default() }
    }
}

impl Schedule {
    pub(super) fn of(context: &NodeContext, devices: &Devices, outlook: &Outlook) -> Self {
        let now = context.now.mono;
        let mut schedule = Self::default();
        let mut moments = vec![devices.missed_at, outlook.expires];
        for device in devices.all.iter().filter(|device| !device.is_busy() && devices.trust(device) != Trust::Shared) {
            let Some((at, urgency)) = due(context, devices, device, outlook) else { continue };
            let reader = device.outlet().reader() as usize;
            moments.push(at);
            if at <= now && schedule.looks[reader].is_none_or(|other| urgency < other) {
                schedule.looks[reader] = Some(urgency);
                let hurry = Some(HURRY.max(device.usual_time() * 2));
                schedule.devices[reader] = Some(DeviceRef { hurry, ..devices.refer_to(device) });
            }
        }
        schedule.wake = moments.into_iter().filter(|at| *at > now).min().unwrap_or(Mono::NEVER);
        schedule
    }

    pub fn order(mut self, reader: Reader, patience: Patience) -> Option<DeviceRef> {
        let device = self.devices[reader as usize].take()?;
        let hurry = device.hurry.filter(|_| patience == Patience::Hurried);
        Some(DeviceRef { hurry, ..device })
    }
}

fn due(context: &NodeContext, devices: &Devices, device: &DeviceState, outlook: &Outlook) -> Option<(Mono, Urgency)> {
    let is_asked_for = matches!(&outlook.step, Step::ReadPower(wanted) if wanted.key == device.key());
    let from = match outlook.reads_from {
        _ if is_asked_for => device.last().map_or(Mono::LONG_AGO, |last| last.read.answered),
        Some(from) => from.max(last_change(devices, device)),
        None if context.node().is_being_emptied() && !devices.is_heard() => return None,
        None if devices.is_heard() => {
            let at = survey_at(devices, device);
            return Some((at, unless_it_hangs(device, at, Urgency::Survey(at))));
        }
        None => devices.missed_at.max(last_change(devices, device)),
    };
    let lost_at = context.record.health.lost_at(context.node());
    let at = match device.read_since(from) {
        Some(last) if last.read.sent == device.tried_at() && !is_asked_for => {
            let is_long = last.read.answered > from + LONG_UNHEARD;
            let wait =
                if is_long { LOOK_BACKOFF.longest } else { LOOK_BACKOFF.after(device.failures().saturating_sub(1)) };
            last.read.answered + wait
        }
        Some(_) | None => from.max(device.tried_at()),
    };
    // No fence can come of a device that has never read On for this node.
    let urgency = if !context.state.fencing.has_read_on(context.record.name()) {
        unless_it_hangs(device, at, Urgency::Survey(at))
    } else if device.tried_at() < from {
        Urgency::Needed(Reverse(lost_at))
    } else {
        unless_it_hangs(device, at, Urgency::Repeat(at))
    };
    Some((at, urgency))
}

fn unless_it_hangs(device: &DeviceState, at: Mono, urgency: Urgency) -> Urgency {
    if device.hangs() > 0 { Urgency::Hanging(device.hangs().min(LONG_DEAD), at) } else { urgency }
}

/// A switch, or another device's first Off, calls for a new reading at once.
fn last_change(devices: &Devices, device: &DeviceState) -> Mono {
    let others = devices.all.iter().filter(|other| other.key() != device.key());
    others.filter_map(DeviceState::off_run).map(|run| run.since).fold(device.last_switch_ended(), Mono::max)
}

fn survey_at(devices: &Devices, device: &DeviceState) -> Mono {
    // A doubt about one feed rests on the others' readings too.
    let from = devices.all.iter().filter_map(DeviceState::doubted_at).fold(device.last_switch_ended(), Mono::max);
    let Some(last) = device.read_since(from).filter(|last| last.read.sent == device.tried_at()) else {
        return device.tried_at();
    };
    let wait = match devices.trust(device) {
        _ if device.failures() > 0 => SURVEY_BACKOFF.after(device.failures() - 1),
        Trust::NeverOn | Trust::Doubted | Trust::Mismatch(_) => SURVEY_BACKOFF.longest,
        Trust::Known(_) | Trust::Unknown | Trust::Wrong | Trust::NewUuid | Trust::Shared => SURVEY_EVERY,
    };
    last.read.answered + wait
}

/// A heartbeat counts against a device that reads Off only after a live read, as a slow watch may echo an old one.
pub fn next_check(context: &NodeContext) -> Step {
    let Some(devices) = Devices::of(context) else { return Step::Idle };
    let is_unchecked = |device: &DeviceState| {
        device.off_run().is_some_and(|run| !run.checked) && devices.trust(device) != Trust::Wrong
    };
    // A fenced machine may boot, or turn out never to have been off.
    let may_be_heard = devices.is_heard() || context.node().out_of_service().is_some();
    if may_be_heard && devices.all.iter().any(is_unchecked) {
        Step::confirm(context, ApiRead::ConfirmSilence(context.node().into()))
    } else {
        Step::Idle
    }
}
