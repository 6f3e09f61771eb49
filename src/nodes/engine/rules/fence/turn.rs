//! One power-off at a time, within the group's budget, and not three in a day for one node (F3, F7).
//!
//! The turn is an entry in the ledger, so it holds across replicas.

use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::model::Pod;
use crate::nodes::config::ledger::{Ledger, PowerOff};
use crate::nodes::engine::facts::{Devices, NodeContext, neighbours};
use crate::nodes::engine::protocol::{ApiWrite, FenceReason, KnownBy, Trust};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::state::DeviceState;

use super::outlook::{Check, confirmed, not_before, require, stop};

/// An entry in the ledger allows one power-off, which must leave within this.
pub const SEND_WITHIN: Duration = Duration::from_secs(30);
/// So another replica's power-off is over by then, with its agent's usual deadline and the time to settle.
const ANOTHERS_TURN: Duration = Duration::from_secs(120);
const HOUR: Duration = Duration::from_secs(3600);

fn verdict_time(context: &NodeContext) -> Option<Wall> {
    context.node().ready.and_then(|ready| ready.transition)
}

fn own_identity<'a>(context: &NodeContext<'a>) -> &'a str {
    context.state.fencing.setup().map_or("", |setup| &setup.identity)
}

/// The time of the node's entry, if that allows a power-off through this device now.
pub fn own(context: &NodeContext, ledger: &Ledger, device: &DeviceState) -> Option<Wall> {
    let last = ledger.power_offs.last().filter(|last| last.devices.contains(&device.key()))?;
    let is_spent = context.state.fencing.last_off().is_some_and(|off| off.turn == last.at);
    let is_ours = last.is_for(context.record.name(), verdict_time(context)) && last.by == own_identity(context);
    (is_ours && !is_spent && context.now.mono < context.now.mono_at(last.at) + SEND_WITHIN).then_some(last.at)
}

/// Neither a latch nor the budget keeps the node from taking a turn.
pub fn is_allowed(context: &NodeContext, devices: &Devices, ledger: &Ledger) -> Check {
    let group = devices.group;
    let is_own = |entry: &PowerOff| entry.is_for(context.record.name(), verdict_time(context));
    require(!ledger.is_latched(context.node()) || ledger.power_offs.iter().any(is_own), || FenceReason::Latched)?;
    let mut others = ledger.power_offs.iter().rev().filter(|entry| entry.group == group.name && !is_own(entry));
    let has_budget_at = match (group.max_per_hour as usize).checked_sub(1) {
        None => Mono::NEVER,
        // The hour counts from the last moment at which that power-off can have left.
        Some(allowed) => {
            others.nth(allowed).map_or(Mono::LONG_AGO, |it| context.now.mono_at(it.at) + SEND_WITHIN + HOUR)
        }
    };
    not_before(context, has_budget_at, || FenceReason::BudgetSpent {
        group: group.name.clone(),
        max_per_hour: group.max_per_hour,
    })
}

/// No other node's power-off is under way.
pub fn is_free(context: &NodeContext, ledger: &Ledger) -> Check {
    if let Some((of, example)) =
        context.state.fencing.awaited_bystander().filter(|(of, _)| *of != context.record.name())
    {
        return stop(Step::Idle, FenceReason::AwaitsBystanders { of: of.clone(), example: example.clone() });
    }
    let Some(last) = ledger.power_offs.last() else { return Ok(()) };
    not_before(context, ends(context, last), || FenceReason::AwaitsTurn { of: last.node.clone() })
}

fn ends(context: &NodeContext, last: &PowerOff) -> Mono {
    let state = context.state;
    let is_over = |node: &str| {
        *node == **context.record.name() || state.cluster.get(node).is_some_and(|it| it.node().own_fence().is_some())
    };
    let extra_time = || {
        let devices = state.fencing.member(&last.node).into_iter().flat_map(|(_, member)| &member.devices);
        devices.map(|device| device.outlet().extra_time()).max().unwrap_or_default()
    };
    let last_off = state.fencing.last_off();
    let of_entry = match context.now.mono_at(last.at) {
        _ if is_over(&last.node) => Mono::LONG_AGO,
        at if last.by != own_identity(context) => at + ANOTHERS_TURN + extra_time(),
        _ if last_off.is_some_and(|off| off.turn == last.at) => Mono::LONG_AGO,
        at => at + SEND_WITHIN,
    };
    last_off.filter(|off| !is_over(&off.node)).map_or(of_entry, |off| off.over.max(of_entry))
}

/// `due` is when the node had been silent for long enough.
pub fn take(context: &NodeContext, devices: &Devices, device: &DeviceState, ledger: &Ledger, due: Mono) -> Step {
    let (keeper, node) = (&context.state.fencing.keeper, context.node());
    if context.now.mono < keeper.free_at() {
        return Step::Busy(keeper.free_at());
    }
    // A node that only seems silent must not use up the budget, or be latched.
    confirmed(context, due, |_| {
        let entry = PowerOff {
            node: node.name.clone(),
            group: devices.group.name.clone(),
            verdict: verdict_time(context),
            at: context.now.wall,
            by: own_identity(context).to_owned(),
            uid: node.uid.to_string(),
            boot: node.boot_id.clone(),
            devices: [device.key()].into(),
            vouched: devices.trust(device) == Trust::Known(KnownBy::Vouch),
            pods: neighbours::stateful_pods(context.state, &node.name).map(Pod::full_name).collect(),
        };
        let write = keeper.write_of(ledger.with(entry), Some(node.name.clone()));
        Step::Write(ApiWrite::StoreLedger(Box::new(write)), None)
    })
}
