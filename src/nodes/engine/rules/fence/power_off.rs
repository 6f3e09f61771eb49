//! The power-off of a node that is silent and may still run (F3, F6).
//!
//! The order is: a turn in the ledger, the intent on the Node, a live read, then `off`. Only a reading proves anything.

use std::time::Duration;

use chrono::SubsecRound;

use crate::base::time::{Mono, Wall};
use crate::model::{FenceRecord, FenceState, LifecycleTaint};
use crate::nodes::engine::facts::{Devices, NodeContext};
use crate::nodes::engine::protocol::{Exemption, FenceReason, FenceWrite, FencingStop, NodePatch, Power, Switch};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::rules::holds::{self, Disruption};
use crate::nodes::engine::state::DeviceState;

use super::need::Need;
use super::outlook::{
    Check, Outlook, confirmed, in_order, next_to_switch, not_before, outcome, patch, require, stop, unheld,
};
use super::turn;

/// A large server takes minutes to get through its self-test.
const BOOTS_WITHIN: Duration = Duration::from_secs(600);

pub fn outlook(context: &NodeContext, devices: &Devices) -> Outlook {
    outcome(is_due(context, devices).and_then(|due| {
        let need = Need::of(context, devices)?;
        Ok(outcome(switch_off(context, devices, &need, due)).until(need.grows_at))
    }))
}

/// Returns when the node had been silent for long enough.
fn is_due(context: &NodeContext, devices: &Devices) -> Check<Mono> {
    let node = context.node();
    require(!devices.known().is_empty(), || FenceReason::NoKnownDevice)?;
    exemption(context, devices).map_or(Ok(()), |why| stop(Step::Idle, FenceReason::Exempt(why)))?;
    require(node.is_unknown(), || FenceReason::BeforeVerdict)?;
    unheld(context, Disruption::PowerOff)?;
    let after = devices.group.after.unwrap_or_default();
    let due = silent_enough_at(context, after);
    not_before(context, due, || FenceReason::NotSilentLongEnough { after })?;
    not_before(context, booted_by(context, devices), || FenceReason::Booting)?;
    // Beside stock this is stock's taint, so that its brakes count too.
    require(node.lifecycle_no_execute().is_some(), || FenceReason::NotTainted)?;
    Ok(due)
}

fn exemption(context: &NodeContext, devices: &Devices) -> Option<Exemption> {
    let exemptions = [
        (!devices.group.power_off, Exemption::GroupSaysSo),
        (context.state.fencing.is_own_host(context.record.name()), Exemption::OwnHost),
        (context.node().unschedulable, Exemption::Cordoned),
    ];
    exemptions.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// The verdict may be another controller's, or from before a heartbeat, so the silence is measured here too.
fn silent_enough_at(context: &NodeContext, after: Duration) -> Mono {
    let (health, uptime) = (&context.record.health, &context.state.uptime);
    let silent = uptime.deadline(health.silent_since(), context.grace());
    let due = uptime.deadline(silent.max(health.ready_since()), after);
    due.max(holds::reconnecting_until(context, Some(LifecycleTaint::Unreachable), due))
}

/// For a machine that announced its shutdown, or was off. A fence's record without its taint shows the latter too.
fn booted_by(context: &NodeContext, devices: &Devices) -> Mono {
    let was_fenced = |record: &FenceRecord| matches!(record.state, FenceState::Off | FenceState::On);
    match devices.member.down(context.state.fencing.keeper.last_good()) {
        // The next reading of On starts the ten minutes.
        Some(down) if down.off && !devices.member.seems_off() => Mono::NEVER,
        Some(down) if down.off => Mono::LONG_AGO,
        Some(down) => context.now.mono_at(down.at) + BOOTS_WITHIN,
        None if context.node().fence.as_deref().is_some_and(was_fenced) => {
            context.record.health.silent_since() + BOOTS_WITHIN
        }
        None => Mono::LONG_AGO,
    }
}

/// Outlets are switched only if all of them answer, as there would be no proof otherwise.
fn next_device<'a>(context: &NodeContext, devices: &Devices<'a>) -> Check<&'a DeviceState> {
    let answers = |device: &&DeviceState| device.read_since(devices.missed_at).is_some_and(|last| last.power.is_ok());
    let feeds = devices.feeds();
    let has_feeds = !feeds.is_empty() && feeds.iter().all(answers);
    let usable = devices.known().into_iter().filter(|device| has_feeds || !device.is_feed());
    let Some((device, at)) = next_to_switch(devices, usable, Power::Off, devices.missed_at) else {
        let has_begun = devices.all.iter().any(|device| device.switched(Power::Off).is_some());
        return stop(Step::Idle, if has_begun { FenceReason::AwaitsOff } else { FenceReason::NothingToSwitch });
    };
    not_before(context, at, || FenceReason::AwaitsOff).map(|()| device)
}

fn switch_off(context: &NodeContext, devices: &Devices, need: &Need, due: Mono) -> Check<Outlook> {
    let device = next_device(context, devices)?;
    let ledger = context.state.fencing.keeper.last_good();
    turn::is_allowed(context, devices, ledger)?;
    let holds_until = need.can_be_met(context, devices)?;
    let own_turn = turn::own(context, ledger, device);
    let turn_ends = own_turn.map_or(Mono::NEVER, |at| context.now.mono_at(at) + turn::SEND_WITHIN);
    let is_free = if own_turn.is_some() { Ok(()) } else { turn::is_free(context, ledger) };
    let outlook = outcome(is_free.map(|()| {
        let turn = own_turn.unwrap_or(context.now.wall);
        let step = in_order(
            context,
            [
                own_turn.is_none().then(|| turn::take(context, devices, device, ledger, due)),
                intent(context, device, turn),
            ],
            confirmed(context, due, |fresh| Step::Switch(devices.refer_to(device), Switch::Off { turn }, Some(fresh))),
        );
        let reason = match context.state.fencing.keeper.write_error().filter(|_| own_turn.is_none()) {
            Some(error) => FenceReason::Stopped(FencingStop::LedgerUnwritten(error.clone())),
            None => FenceReason::PoweringOff { agent: device.outlet().agent.clone() },
        };
        Outlook::on_readings(context, devices, &[device], step, reason)
    }));
    Ok(outlook.until(holds_until).until(turn_ends))
}

/// `None` once the Node has it.
fn intent(context: &NodeContext, device: &DeviceState, turn: Wall) -> Option<Step> {
    let (node, at) = (context.node(), turn.trunc_subsecs(0));
    if node.fence.as_ref().is_some_and(|intent| intent.state == FenceState::PoweringOff && intent.at == at) {
        return None;
    }
    let why = FenceWrite::Intent { agent: device.outlet().agent.clone() };
    let by = &context.state.fencing.setup()?.identity;
    let intent = FenceRecord::new(FenceState::PoweringOff, node, at, by, why.to_string());
    Some(patch(context, NodePatch::with_record(node, intent), why, None))
}
