//! When a device is read: often while its node is unheard (F1), and otherwise about hourly (F7).

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::nodes::engine::protocol::{Action, Power};
use crate::nodes::engine::rules::{NodeContext, Step};
use crate::nodes::engine::state::{DeviceState, Trust};

use super::devices::Devices;
use super::{recover, tainted_at};

const LOOK_BACKOFF: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(30) };
/// A node that is unheard for this long is looked at as seldom as a failing device.
const LONG_UNHEARD: Duration = Duration::from_secs(600);

const SURVEY_EVERY: Duration = Duration::from_secs(3600);
const SURVEY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(300) };

pub fn next(context: &NodeContext) -> Step {
    let Some(devices) = Devices::of(context) else { return Step::Idle };
    let Some(from) = watched_from(context, &devices) else { return Step::Idle };
    first_due(context, &devices, |device| {
        let switches = [Power::Off, Power::On].into_iter().filter_map(|to| device.switched(to));
        let from = switches.map(|switched| switched.ended).fold(from, Mono::max);
        let Some(last) = device.read_since(from) else { return from };
        let is_long = last.read.answered > from + LONG_UNHEARD;
        last.read.answered
            + if is_long { LOOK_BACKOFF.longest } else { LOOK_BACKOFF.after(device.failures().saturating_sub(1)) }
    })
}

pub fn next_survey(context: &NodeContext) -> Step {
    let Some(devices) = Devices::of(context) else { return Step::Idle };
    let is_fenced = context.node().out_of_service().is_some();
    let is_unchecked = |device: &DeviceState| {
        device.off_run().is_some_and(|run| !run.checked) && devices.trust(device) != Trust::Wrong
    };
    if context.now.mono >= devices.missed_at {
        // The machine may boot, or turn out never to have been off. Either shows only after a live read.
        return if is_fenced && devices.all.iter().any(is_unchecked) { check(context) } else { Step::Idle };
    }
    if devices.all.iter().any(is_unchecked) {
        return check(context);
    }
    first_due(context, &devices, |device| {
        let Some(last) = device.last() else { return Mono::LONG_AGO };
        let wait = match devices.trust(device) {
            _ if device.failures() > 0 => SURVEY_BACKOFF.after(device.failures() - 1),
            Trust::Doubted if device.off_run().is_none() => Duration::ZERO,
            Trust::Unproven | Trust::Doubted => SURVEY_BACKOFF.longest,
            Trust::Trusted | Trust::Wrong | Trust::Shared => SURVEY_EVERY,
        };
        last.read.answered + wait
    })
}

fn check(context: &NodeContext) -> Step {
    Step::confirm(context, Action::ConfirmSilence(context.node().into()))
}

/// From when the node's power matters. That of a fenced node matters only if we are to turn it on.
fn watched_from(context: &NodeContext, devices: &Devices) -> Option<Mono> {
    match context.node().out_of_service() {
        None => Some(devices.missed_at),
        Some(_) => recover::awaits_power_on(context, devices).then(|| tainted_at(context)),
    }
}

fn first_due(context: &NodeContext, devices: &Devices, due: impl Fn(&DeviceState) -> Mono) -> Step {
    let free = devices.all.iter().filter(|device| !device.is_busy() && devices.trust(device) != Trust::Shared);
    match free.map(|device| (device, due(device))).min_by_key(|(_, at)| *at) {
        None => Step::Wait(devices.missed_at),
        // A missed renewal ends the surveys, and starts the looks.
        Some((_, at)) if context.now.mono < at.min(devices.missed_at) => Step::Wait(at.min(devices.missed_at)),
        Some((_, at)) if context.now.mono < at => Step::Wait(at),
        Some((device, _)) => Step::Read(Action::ReadPower(devices.refer_to(device))),
    }
}
