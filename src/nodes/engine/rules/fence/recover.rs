//! A fenced node: its power-on once it is empty, the lift of its taint after a new boot, or a halt (F5, F7).

use std::time::Duration;

use crate::base::text::{count, one_line};
use crate::model::{FenceRecord, FenceState};
use crate::nodes::engine::protocol::{
    Action, FencePhase, FenceWrite, NodePatch, PlacedTaint, Power, RecordChange, Switch,
};
use crate::nodes::engine::rules::holds::Disruption;
use crate::nodes::engine::rules::{NodeContext, Step, evict};
use crate::nodes::safeguard::Safeguard;

use super::devices::Devices;
use super::{Outlook, is_proven_off, patch, tainted_at, write};

/// How often the VolumeAttachments are listed while a node waits for them to go, and how long a list holds.
const LIST_EVERY: Duration = Duration::from_secs(3);

pub fn outlook(context: &NodeContext, record: &FenceRecord) -> Outlook {
    let node = context.node();
    let cause = match record.confirmed {
        true => format!("confirmed by {}: {}", one_line(&record.by, 80), one_line(&record.reason, 200)),
        false => one_line(&record.reason, 200),
    };
    let idle = |phase, words: &str| Outlook::new(Step::Idle, phase, format!("{words} ({cause})"));
    if !context.settings().fencing {
        return idle(FencePhase::Off, "no fencing-controller runs, so remove its taint by hand after its next boot");
    }
    if node.has_booted_since(record) || (node.is_ready() && !Safeguard::NewBootBeforeLift.is_on()) {
        return lift(context);
    }
    if record.state == FenceState::Running || node.contradicts(record) {
        let words = "it was fenced, and has posted from the same boot, so it had not been off; reboot it, or remove its taint by hand";
        return Outlook { step: record_contradiction(context, record), ..idle(FencePhase::Running, words) };
    }
    if node.is_ready() {
        return idle(
            FencePhase::Returning,
            "it reports no bootID, so remove its taint by hand once it has been rebooted",
        );
    }
    if let Some(left) = pods_left(context) {
        return idle(FencePhase::Emptying, &left);
    }
    match Devices::of(context).filter(|devices| awaits_power_on(context, devices)) {
        Some(devices) => {
            let outlook = power_on(context, &devices, record);
            Outlook { view: outlook.view.map(|view| devices.with_readings(view)), ..outlook }
        }
        None if record.state == FenceState::On => {
            idle(FencePhase::PoweringOn, "it is on again, and has yet to post a new bootID")
        }
        None => idle(FencePhase::Off, "it is empty, and returns to service when it is Ready after a new boot"),
    }
}

pub fn of_anothers_taint(context: &NodeContext) -> Outlook {
    let (phase, words) = match pods_left(context) {
        _ if context.node().is_ready() => (FencePhase::Returning, "it is Ready".to_owned()),
        Some(left) => (FencePhase::Emptying, left),
        None => (FencePhase::Off, "it is empty".to_owned()),
    };
    Outlook::new(Step::Idle, phase, format!("{words}; somebody else set its out-of-service taint, and must remove it"))
}

/// A machine that a person vouched for, or cordoned, may have hands in it.
pub fn awaits_power_on(context: &NodeContext, devices: &Devices) -> bool {
    let node = context.node();
    let is_ours = node.own_fence().is_some_and(|record| record.state == FenceState::Off && !record.confirmed);
    devices.group.power_on && is_ours && !node.unschedulable && is_proven_off(context) && pods_left(context).is_none()
}

fn pods_left(context: &NodeContext) -> Option<String> {
    if !Safeguard::EmptyBeforeReturn.is_on() {
        return None;
    }
    if !context.state.pods.are_listed() {
        return Some("the pods are not listed yet".to_owned());
    }
    let mut left = evict::must_leave(context);
    let first = left.next()?.pod();
    Some(format!("{} left, such as {}/{}", count(1 + left.count(), "pod"), first.namespace, first.name))
}

/// `Some` unless a fresh list shows that the node has no VolumeAttachment.
fn await_detachment(context: &NodeContext, phase: FencePhase) -> Option<Outlook> {
    let (list, now) = (&context.state.attachments, context.now.mono);
    let is_known = list.sent() >= tainted_at(context) && list.error().is_none();
    let left = list.found().iter().filter(|attachment| attachment.node == *context.record.name()).count();
    let stale_at = list.tried() + LIST_EVERY;
    if (is_known && left == 0 && now < stale_at && list.free_at() <= now) || !Safeguard::EmptyBeforeReturn.is_on() {
        return None;
    }
    let due = if is_known { stale_at.max(list.free_at()) } else { list.free_at() };
    let words = match list.error() {
        Some(error) => format!("its VolumeAttachments cannot be listed: {error}"),
        None if is_known && left > 0 => format!("{} left", count(left, "VolumeAttachment")),
        None => "its VolumeAttachments are being listed".to_owned(),
    };
    Some(Outlook::new(if now < due { Step::Wait(due) } else { Step::Read(Action::ListAttachments) }, phase, words))
}

fn power_on(context: &NodeContext, devices: &Devices, record: &FenceRecord) -> Outlook {
    let powering_on = |step| Outlook::new(step, FencePhase::PoweringOn, "it is empty, and is to be powered on");
    let since = tainted_at(context);
    let all_read_on = devices.trusted().map(|device| device.reads(Power::On, since)).min() == Some(true);
    if all_read_on {
        let change = NodePatch::with_record(context.node(), record.in_state(FenceState::On));
        return powering_on(write(
            context,
            patch(context, change, FenceWrite::Record, "it reads On again".into()),
            None,
        ));
    }
    if let Some(held) = Outlook::if_held(context, Disruption::ProvenOff) {
        return held;
    }
    match devices.next_to_switch(Power::On, since) {
        None => powering_on(Step::Idle),
        Some((_, at)) if context.now.mono < at => powering_on(Step::Wait(at)),
        Some((device, _)) => await_detachment(context, FencePhase::PoweringOn).unwrap_or_else(|| {
            powering_on(Step::Write { action: Action::SwitchPower(devices.refer_to(device), Switch::On), proof: None })
        }),
    }
}

fn lift(context: &NodeContext) -> Outlook {
    let node = context.node();
    let returning = |step, words: &str| Outlook::new(step, FencePhase::Returning, words);
    if let Some(left) = pods_left(context) {
        return returning(Step::Idle, &left);
    }
    let Some(position) = node.out_of_service().filter(|_| node.is_ready()) else {
        return returning(Step::Idle, "it has booted, and is not Ready yet");
    };
    let why = "it is Ready after a new boot, and empty";
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at {
        return returning(Step::Busy(free_at), why);
    }
    await_detachment(context, FencePhase::Returning).unwrap_or_else(|| {
        let remove = vec![PlacedTaint { position, taint: node.taints[position].clone() }];
        let change = NodePatch { remove, record: Some(RecordChange::Remove), ..NodePatch::default() };
        returning(write(context, patch(context, change, FenceWrite::Lift, why.into()), None), why)
    })
}

/// The record says so once the halt is stored. The same post then cannot undo a reset.
fn record_contradiction(context: &NodeContext, record: &FenceRecord) -> Step {
    let fencing = &context.state.fencing;
    let awaits_halt = fencing.setup().is_some() && fencing.ledger().is_none_or(|ledger| ledger.halt.is_none());
    if record.state == FenceState::Running || awaits_halt {
        return Step::Idle;
    }
    let change = NodePatch::with_record(context.node(), record.in_state(FenceState::Running));
    write(context, patch(context, change, FenceWrite::Record, "it has posted from its old boot".into()), None)
}
