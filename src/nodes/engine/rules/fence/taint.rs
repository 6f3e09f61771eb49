//! On proof, the node turns Unknown at once, and gets the `out-of-service` taint (F2, F4).

use chrono::SubsecRound;

use crate::base::time::Mono;
use crate::model::{FenceRecord, FenceState};
use crate::nodes::engine::facts::{Devices, NodeContext};
use crate::nodes::engine::protocol::{ApiWrite, FenceReason, FenceWrite, NodePatch, Verdict};
use crate::nodes::engine::rules::holds::Disruption;
use crate::nodes::engine::rules::{Step, verdict};
use crate::nodes::engine::state::DeviceState;

use super::outlook::{Check, Outlook, confirmed, in_order, outcome, patch, stop, unheld, write};

/// The devices in `off` have read Off `since` then.
pub fn outlook(context: &NodeContext, devices: &Devices, off: &[&DeviceState], since: Mono) -> Outlook {
    let checked = unheld(context, Disruption::ProvenOff).and_then(|()| hit_nobody_else(context));
    outcome(checked.map(|()| {
        let step = fence(context, devices, off, since);
        Outlook::on_readings(context, devices, off, step, FenceReason::ProvenOff)
    }))
}

/// If our power-off has stopped another node, this one still runs.
fn hit_nobody_else(context: &NodeContext) -> Check {
    let awaited = context.state.fencing.awaited_bystander().filter(|(of, _)| *of == context.record.name());
    awaited.map_or(Ok(()), |(of, example)| {
        stop(Step::Idle, FenceReason::AwaitsBystanders { of: of.clone(), example: example.clone() })
    })
}

fn fence(context: &NodeContext, devices: &Devices, off: &[&DeviceState], since: Mono) -> Step {
    let node = context.node();
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at {
        return Step::Busy(free_at);
    }
    // A heartbeat that the watches have missed would show that the machine runs.
    confirmed(context, since, |fresh| {
        let verdict = ApiWrite::MarkUnknown(Verdict { powered_off: true, ..verdict::of(context) });
        let mut agents: Vec<String> = off.iter().map(|device| device.outlet().agent.clone()).collect();
        agents.dedup();
        let why = FenceWrite::Taint { agents, after_power_off: devices.power_off().is_some() };
        let by = context.state.fencing.setup().map_or("", |setup| &setup.identity);
        let record = FenceRecord::new(FenceState::Off, node, context.now.wall.trunc_subsecs(0), by, why.to_string());
        in_order(
            context,
            [(!node.is_unknown()).then(|| write(context, verdict, Some(fresh)))],
            patch(context, NodePatch::fence(node, record), why, Some(fresh)),
        )
    })
}
