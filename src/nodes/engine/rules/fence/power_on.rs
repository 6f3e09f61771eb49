//! What we switched off is switched on again. What was found off stays off, unless the group says otherwise (F5).

use crate::base::time::Mono;
use crate::model::{FenceRecord, FenceState};
use crate::nodes::engine::facts::proof::{self, Proof};
use crate::nodes::engine::facts::{Devices, NodeContext};
use crate::nodes::engine::protocol::{FenceReason, FenceWrite, NodePatch, Power, Switch};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::rules::holds::Disruption;
use crate::nodes::engine::state::DeviceState;

use super::outlook::{Check, Outlook, next_to_switch, not_before, outcome, patch, stop, unheld};

/// A machine that a person vouched for, or cordoned, may have hands in it.
pub fn is_wanted(context: &NodeContext, devices: &Devices, record: &FenceRecord) -> bool {
    devices.group.power_on.unwrap_or(devices.power_off().is_some())
        && record.state == FenceState::Off
        && proof::of(context) == Some(Proof::Fenced)
        && !context.node().unschedulable
}

/// For a fenced node without pods. `detached` waits for its volumes.
pub fn outlook(
    context: &NodeContext,
    devices: &Devices,
    record: &FenceRecord,
    detached: impl FnOnce() -> Check<Mono>,
) -> Outlook {
    let since = proof::tainted_at(context);
    Outlook { reads_from: Some(since), ..outcome(switch_on(context, devices, record, since, detached)) }
}

fn switch_on(
    context: &NodeContext,
    devices: &Devices,
    record: &FenceRecord,
    since: Mono,
    detached: impl FnOnce() -> Check<Mono>,
) -> Check<Outlook> {
    let reason = || FenceReason::BeforePowerOn(None);
    let ours = to_switch_on(devices, since);
    if !ours.is_empty() && ours.iter().all(|device| device.reads(Power::On, since)) {
        let change = NodePatch::with_record(context.node(), record.in_state(FenceState::On));
        return Ok(Outlook::new(patch(context, change, FenceWrite::OnAgain, None), reason()));
    }
    unheld(context, Disruption::ProvenOff)?;
    let Some((device, at)) = next_to_switch(devices, ours.into_iter(), Power::On, since) else {
        return stop(Step::Idle, reason());
    };
    not_before(context, at, reason)?;
    let detached_until = detached()?;
    Ok(order(context, devices, device, reason()).until(detached_until))
}

/// An outlet that was off while another fed the machine is somebody's work, and stays off.
fn to_switch_on<'a>(devices: &Devices<'a>, since: Mono) -> Vec<&'a DeviceState> {
    let cut_by_us = |device: &DeviceState| devices.power_off().is_some_and(|it| it.devices.contains(&device.key()));
    let feeds = devices.feeds();
    let all_were_off = !feeds.iter().any(|feed| cut_by_us(feed))
        && feeds.iter().all(|feed| feed.reads(Power::Off, since) || feed.switched(Power::On).is_some());
    let has_only_feeds = devices.all.iter().all(DeviceState::is_feed);
    let is_ours = |device: &&DeviceState| {
        !device.is_feed() || cut_by_us(device) || all_were_off || (has_only_feeds && device.reads(Power::On, since))
    };
    devices.known().into_iter().filter(is_ours).collect()
}

fn order(context: &NodeContext, devices: &Devices, device: &DeviceState, reason: FenceReason) -> Outlook {
    let step = Step::Switch(devices.refer_to(device), Switch::On, None);
    Outlook::on_readings(context, devices, &[device], step, reason)
}

/// A node that is heard between two outlets' switches, or has booted on the first, must not be left on one feed.
pub fn restore_feed(context: &NodeContext, devices: &Devices) -> Option<Outlook> {
    let entry = context.state.fencing.ledger()?.power_offs.iter().rfind(|it| it.node == *context.record.name())?;
    let node = context.node();
    if entry.uid != node.uid.to_string() || node.unschedulable || devices.group.power_on == Some(false) {
        return None;
    }
    let cut = devices.known().into_iter().filter(|it| it.is_feed() && entry.devices.contains(&it.key()));
    let (device, at) = next_to_switch(devices, cut, Power::On, context.now.mono_at(entry.at))?;
    let is_due =
        unheld(context, Disruption::ProvenOff).and_then(|()| not_before(context, at, || FenceReason::RestoringFeed));
    Some(outcome(is_due.map(|()| order(context, devices, device, FenceReason::RestoringFeed))))
}
