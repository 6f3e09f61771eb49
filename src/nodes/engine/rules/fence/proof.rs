//! Off is proof: the node turns Unknown at once, and gets the `out-of-service` taint (F2, F4).

use std::time::Duration;

use chrono::SubsecRound;

use crate::base::time::Mono;
use crate::model::{FenceRecord, FenceState};
use crate::nodes::engine::protocol::{Action, FencePhase, FenceWrite, NodePatch, Power, Verdict};
use crate::nodes::engine::rules::holds::Disruption;
use crate::nodes::engine::rules::step::Proof;
use crate::nodes::engine::rules::{NodeContext, Step, verdict};
use crate::nodes::engine::state::DeviceState;
use crate::nodes::safeguard::Safeguard;

use super::devices::Devices;
use super::{Outlook, patch, write};

/// No machine boots and starts pods within this of reading Off.
const OFF_HOLDS_FOR: Duration = Duration::from_secs(6);

/// `None` unless a trusted device has read Off since the node missed a renewal.
pub fn outlook(context: &NodeContext, devices: &Devices) -> Option<Outlook> {
    let answered = |device: &DeviceState| device.last().map_or(Mono::LONG_AGO, |last| last.read.answered);
    let was_told = |device: &DeviceState| {
        device.switched(Power::Off).is_some_and(|it| it.ended != Mono::NEVER && it.error.is_none())
    };
    let is_off = |device: &&DeviceState| {
        device.reads(Power::Off, devices.missed_at) || (!Safeguard::ReadBack.is_on() && was_told(device))
    };
    let device = devices.trusted().filter(is_off).max_by_key(|device| answered(device))?;
    if let Some(held) = Outlook::if_held(context, Disruption::ProvenOff) {
        return Some(held);
    }
    let is_stale = context.now.mono >= answered(device) + OFF_HOLDS_FOR && Safeguard::FreshPowerProof.is_on();
    let step = if is_stale { Step::Busy(Mono::NEVER) } else { fence(context, devices, device) };
    Some(Outlook::new(step, FencePhase::Watching, "it is to be taken out of service"))
}

fn fence(context: &NodeContext, devices: &Devices, device: &DeviceState) -> Step {
    let node = context.node();
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at {
        return Step::Busy(free_at);
    }
    // A heartbeat that the watches have missed would show that the device reads another machine.
    let proof = Proof::of_taints(context);
    let off_since = device.off_run().map_or(devices.missed_at, |run| run.since.max(devices.missed_at));
    if !proof.confirms(off_since, context.now.mono) && Safeguard::ReadBeforeFence.is_on() {
        return Step::confirm(context, Action::ConfirmTaints(node.into()));
    }
    let proof = Some(proof).filter(|_| Safeguard::ReadBeforeFence.is_on());
    if !node.is_unknown() && !context.settings().dry_run {
        return write(context, Action::MarkUnknown(Verdict { powered_off: true, ..verdict::of(context) }), proof);
    }
    let was_ours = node.fence.as_ref().is_some_and(|intent| intent.state == FenceState::PoweringOff);
    let reason = format!("{} read Off{}", device.outlet().agent, if was_ours { " after a power-off" } else { "" });
    let by = context.state.fencing.setup().map_or("", |setup| &setup.identity);
    let record = FenceRecord::new(FenceState::Off, node, context.now.wall.trunc_subsecs(0), by, reason.clone());
    write(context, patch(context, NodePatch::fence(node, record), FenceWrite::Taint, reason), proof)
}
