//! Fencing: a node whose machine is proven off is taken out of service, and comes back after a new boot (F1 to F8).
//!
//! This file chooses the part that applies. The node's pods are deleted by `evict`.

pub mod look;
mod need;
mod outlook;
mod power_off;
mod power_on;
mod recover;
mod taint;
mod turn;

use crate::base::time::Mono;
use crate::nodes::engine::facts::proof::{self, Reading};
use crate::nodes::engine::facts::{Devices, NodeContext};
use crate::nodes::engine::protocol::{
    FenceOrigin, FencePhase, FenceReason, FenceView, FenceWrite, NodePatch, Power, RecordChange, Trust,
};
use crate::nodes::engine::state::DeviceState;

use super::step::Step;

use self::outlook::{Outlook, patch};

/// The next request to the API server.
pub fn next(context: &NodeContext) -> Step {
    Some(outlook(context).step)
        .filter(|step| !matches!(step, Step::ReadPower(_) | Step::Switch(..)))
        .unwrap_or(Step::Idle)
}

/// The next order to switch a device that way.
pub fn next_switch(context: &NodeContext, to: Power) -> Step {
    let is_it = |step: &Step| matches!(step, Step::Switch(_, switch, _) if switch.to() == to);
    Devices::of(context).map(|_| outlook(context).step).filter(is_it).unwrap_or(Step::Idle)
}

/// Which of the node's readings are due, and when time alone next changes that.
pub fn looks(context: &NodeContext) -> look::Schedule {
    Devices::of(context).map(|devices| look::Schedule::of(context, &devices, &outlook(context))).unwrap_or_default()
}

/// Whether a power-off that was `sent` then must not go on.
pub fn calls_off(context: &NodeContext, sent: Mono) -> bool {
    let controls = &context.state.controls;
    context.record.health.heard_at() >= Some(sent)
        || !controls.is_leading()
        || controls.paused_until(&context.node().labels, context.now) > context.now.mono
}

pub fn view(context: &NodeContext) -> Option<FenceView> {
    let devices = Devices::of(context);
    let has_trouble = || devices.is_some_and(|devices| devices.all.iter().any(|it| trouble(&devices, it).is_some()));
    let reason = outlook(context).reason.or_else(|| has_trouble().then_some(FenceReason::DeviceTrouble))?;
    let (phase, devices) = match devices {
        Some(devices) => {
            let (phase, shown) = with_devices(&reason, &devices);
            (phase, shown.into_iter().map(|device| devices.view(device)).collect())
        }
        None => (reason.phase(), Vec::new()),
    };
    let origin = context.node().own_fence().map(FenceOrigin::from);
    Some(FenceView { node: context.record.name().clone(), phase, reason, devices, origin })
}

/// The devices that bear on the reason. One that fails while the fence waits for it decides the phase.
fn with_devices<'a>(reason: &FenceReason, devices: &Devices<'a>) -> (FencePhase, Vec<&'a DeviceState>) {
    let phase = reason.phase();
    if *reason == FenceReason::DeviceTrouble {
        let troubles = || devices.all.iter().filter_map(|device| Some((trouble(devices, device)?, device)));
        let is_failing = troubles().all(|(phase, _)| phase == FencePhase::Failing);
        return (if is_failing { FencePhase::Failing } else { phase }, troubles().map(|(_, device)| device).collect());
    }
    let is_about_devices = matches!(
        phase,
        FencePhase::Untrusted
            | FencePhase::Watching
            | FencePhase::Held
            | FencePhase::PoweringOff
            | FencePhase::PoweringOn
    );
    if !is_about_devices || *reason == FenceReason::AwaitsBoot {
        return (phase, Vec::new());
    }
    let known = devices.known();
    let reads_off = phase != FencePhase::PoweringOn && known.iter().any(|it| it.reads(Power::Off, devices.missed_at));
    let fails = known.iter().any(|device| device.failures() > 0 || devices.view(device).ignored_order.is_some());
    (if fails && !reads_off { FencePhase::Failing } else { phase }, devices.all.iter().collect())
}

/// What is wrong with a device of a node that is heard.
fn trouble(devices: &Devices, device: &DeviceState) -> Option<FencePhase> {
    let is_untrusted = match devices.trust(device) {
        Trust::Known(_) => false,
        // Both pass within moments for a node that has just booted.
        Trust::NeverOn | Trust::Doubted => device.off_run().is_some(),
        // A BMC may yet name the machine, and the node is yet to be heard with its own.
        Trust::Unknown => device.last().is_some_and(|last| last.power.is_ok()) && devices.was_ever_heard(),
        Trust::Mismatch(_) | Trust::NewUuid | Trust::Shared | Trust::Wrong => true,
    };
    if is_untrusted { Some(FencePhase::Untrusted) } else { (device.failures() > 1).then_some(FencePhase::Failing) }
}

fn outlook(context: &NodeContext) -> Outlook {
    let node = context.node();
    if let Some(record) = node.own_fence() {
        return recover::outlook(context, record);
    }
    if let Some(record) = context.state.fencing.lost_record(node).filter(|_| context.settings().fencing) {
        return recover::restore(context, record);
    }
    let devices = Devices::of(context).filter(|_| !node.is_being_emptied());
    let reading = devices.filter(|it| !it.is_heard()).map(|it| (it, proof::by_reading(&it, context.now.mono)));
    match (devices, reading) {
        (_, Some((devices, Reading::Off { devices: off, since }))) => taint::outlook(context, &devices, &off, since),
        _ if node.out_of_service().is_some() => recover::of_anothers_taint(context),
        (_, Some((_, Reading::AwaitsVeto(until)))) => Outlook::new(Step::Wait(until), FenceReason::AwaitsVeto),
        (_, Some((_, Reading::MayBeHibernated))) => Outlook::idle(FenceReason::MayBeHibernated),
        (_, Some((devices, Reading::Nothing))) => {
            lacks_devices(&devices).map_or_else(|| power_off::outlook(context, &devices), Outlook::idle)
        }
        (Some(devices), None) => power_on::restore_feed(context, &devices)
            .unwrap_or_else(|| Outlook { reason: lacks_devices(&devices), ..Outlook::silent(drop_record(context)) }),
        (None, None) => Outlook::silent(drop_record(context)),
    }
}

fn lacks_devices(devices: &Devices) -> Option<FenceReason> {
    let group = || devices.group.name.clone();
    match (&devices.group.fault, devices.member.no_address) {
        (Some(_), _) => Some(FenceReason::GroupIsOff(group())),
        (None, Some(why)) => Some(FenceReason::NoAddress(why)),
        (None, None) => devices.all.is_empty().then(|| FenceReason::NotListed { group: group() }),
    }
}

/// An intent that came to nothing, or the record of a taint that somebody removed.
fn drop_record(context: &NodeContext) -> Step {
    if context.node().fence.is_none() || !context.node().is_ready() || !context.settings().fencing {
        return Step::Idle;
    }
    patch(context, NodePatch { record: Some(RecordChange::Remove), ..NodePatch::default() }, FenceWrite::Forget, None)
}
