//! The power-off of a node that is silent and still reads On (F3, F6).
//!
//! The order is: a turn in the ledger, the intent on the Node, a live read, then `off`. `proof` takes it from there.

use std::time::Duration;

use chrono::SubsecRound;

use crate::base::time::{Mono, Wall, brief};
use crate::model::{FenceRecord, FenceState, LifecycleTaint};
use crate::nodes::config::ledger::{Ledger, PowerOff};
use crate::nodes::engine::protocol::{Action, FencePhase, FenceWrite, FencingSetup, NodePatch, Power, Switch};
use crate::nodes::engine::rules::holds::{self, Disruption};
use crate::nodes::engine::rules::step::Proof;
use crate::nodes::engine::rules::{NodeContext, Step};
use crate::nodes::engine::state::DeviceState;
use crate::nodes::safeguard::Safeguard;

use super::devices::Devices;
use super::{Outlook, patch, write};

/// An entry in the ledger allows one power-off, which must leave within this.
const SEND_WITHIN: Duration = Duration::from_secs(30);
/// So another replica's power-off is over by then, with its agent's deadline and the time to settle.
const ANOTHERS_TURN: Duration = Duration::from_secs(120);
/// A large server takes minutes to get through its self-test.
const BOOTS_WITHIN: Duration = Duration::from_secs(600);
const HOUR: Duration = Duration::from_secs(3600);

pub fn outlook(context: &NodeContext, devices: &Devices) -> Outlook {
    let watching = |step, words: &str| Outlook::new(step, FencePhase::Watching, words);
    let fencing = &context.state.fencing;
    let Some(setup) = fencing.setup() else { return Outlook::NOTHING };
    if devices.trusted().next().is_none() {
        let why = if devices.all.is_empty() { devices.lacks_a_device() } else { "the ordinary rules apply".into() };
        return Outlook::new(Step::Idle, FencePhase::Untrusted, why);
    }
    if let Some(why) = exemption(context, devices, setup) {
        return watching(Step::Idle, &format!("it is never powered off, as {why}"));
    }
    if !context.node().is_unknown() {
        return watching(Step::Idle, "it is not powered off before its verdict");
    }
    let due = due(context, devices);
    if let Some(held) = Outlook::if_held(context, Disruption::PowerOff) {
        return held;
    }
    if context.now.mono < due {
        let wait = brief(devices.group.after);
        return watching(
            Step::Wait(due),
            &format!("it is powered off after a grace period of silence, and {wait} past its verdict"),
        );
    }
    let booted_by = boot_began(context, devices) + BOOTS_WITHIN;
    if context.now.mono < booted_by {
        return watching(Step::Wait(booted_by), "it was off and may be booting, so it is left on for ten minutes");
    }
    // Beside stock this is stock's taint, so that its brakes count too.
    if context.node().lifecycle_no_execute().is_none() && Safeguard::HoldPowerOff.is_on() {
        return watching(Step::Idle, "it is powered off once its zone's rate has let it be tainted");
    }
    let Some((device, ready_at)) = devices.next_to_switch(Power::Off, devices.missed_at) else {
        let phase = if devices.settling_until(Power::Off) == Mono::LONG_AGO {
            FencePhase::Watching
        } else {
            FencePhase::PoweringOff
        };
        return Outlook::new(Step::Idle, phase, "only a reading of Off fails it over early");
    };
    if context.now.mono < ready_at {
        return Outlook::new(
            Step::Wait(ready_at),
            FencePhase::PoweringOff,
            "only a reading of Off fails it over early",
        );
    }
    let Some(ledger) = fencing.ledger() else { return Outlook::NOTHING };
    let step = match own_turn(context, ledger, setup) {
        Some(turn) => switch_off(context, devices, device, setup, turn, due),
        None => match limit(context, devices, ledger, setup) {
            Some(held) => return held,
            None if context.settings().dry_run => switch_off(context, devices, device, setup, context.now.wall, due),
            None => take_turn(context, devices, ledger, setup),
        },
    };
    Outlook::new(step, FencePhase::PoweringOff, format!("it is being powered off through {}", device.outlet().agent))
}

fn exemption(context: &NodeContext, devices: &Devices, setup: &FencingSetup) -> Option<&'static str> {
    let node = context.node();
    // One of the two names may have a domain that the other lacks.
    let extends =
        |long: &str, short: &str| long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    let is_own = setup.own_hosts.iter().any(|host| extends(host, &node.name) || extends(&node.name, host));
    let reasons = [
        (!devices.group.power_off, "its group has powerOff: false"),
        (!node.is_worker(), "it is a control plane"),
        (is_own, "the controller runs on it"),
        (node.unschedulable, "it is cordoned"),
    ];
    reasons.into_iter().find(|(applies, _)| *applies && Safeguard::Exemptions.is_on()).map(|(_, why)| why)
}

/// The verdict may be another controller's, or from before a heartbeat, so the silence is measured here too.
fn due(context: &NodeContext, devices: &Devices) -> Mono {
    if !Safeguard::SilenceBeforePowerOff.is_on() {
        return Mono::LONG_AGO;
    }
    let (health, uptime) = (&context.record.health, &context.state.uptime);
    let silent = uptime.deadline(health.silent_since(), context.grace());
    let due = uptime.deadline(silent.max(health.ready_since()), devices.group.after);
    due.max(holds::reconnecting_until(context, Some(LifecycleTaint::Unreachable), due))
}

/// A fence's record without its taint shows a replica that has just started that the machine was off.
fn boot_began(context: &NodeContext, devices: &Devices) -> Mono {
    let was_fenced =
        context.node().fence.as_ref().is_some_and(|it| matches!(it.state, FenceState::Off | FenceState::On));
    let by_record = was_fenced.then(|| context.record.health.silent_since());
    devices.all.iter().filter_map(DeviceState::came_on).chain(by_record).max().unwrap_or(Mono::LONG_AGO)
}

fn verdict_time(context: &NodeContext) -> Option<Wall> {
    context.node().ready.and_then(|ready| ready.transition)
}

/// The time of the node's entry, if that allows a power-off now.
fn own_turn(context: &NodeContext, ledger: &Ledger, setup: &FencingSetup) -> Option<Wall> {
    let last = ledger.power_offs.last()?;
    let is_spent = context.state.fencing.last_off().is_some_and(|off| off.turn == last.at);
    let is_ours = last.is_for(context.record.name(), verdict_time(context)) && last.by == setup.identity;
    (is_ours && !is_spent && context.now.mono < context.now.mono_at(last.at) + SEND_WITHIN).then_some(last.at)
}

/// `Some` if a latch, the budget or another node's turn keeps the node from taking its own.
fn limit(context: &NodeContext, devices: &Devices, ledger: &Ledger, setup: &FencingSetup) -> Option<Outlook> {
    let (name, now, group) = (context.record.name(), context.now, devices.group);
    let held =
        |until: Mono, why: String| (now.mono < until).then(|| Outlook::new(Step::Wait(until), FencePhase::Held, why));
    let is_own = |entry: &PowerOff| entry.is_for(name, verdict_time(context));
    if ledger.latched.contains(name) && !ledger.power_offs.iter().any(is_own) && Safeguard::Latch.is_on() {
        return held(
            Mono::NEVER,
            format!("it is latched, as it was powered off twice in a day; run `nodepulse fence reset {name}`"),
        );
    }
    let others = ledger.power_offs.iter().rev().filter(|entry| entry.group == group.name && !is_own(entry));
    let has_budget_at = match (group.max_per_hour as usize).checked_sub(1) {
        _ if !Safeguard::Budget.is_on() => Mono::LONG_AGO,
        None => Mono::NEVER,
        // The hour counts from the last moment at which that power-off can have left.
        Some(allowed) => {
            others.clone().nth(allowed).map_or(Mono::LONG_AGO, |entry| now.mono_at(entry.at) + SEND_WITHIN + HOUR)
        }
    };
    held(has_budget_at, format!("group {} has used its maxPerHour of {}", group.name, group.max_per_hour)).or_else(
        || {
            let last = ledger.power_offs.last().filter(|_| Safeguard::OneAtATime.is_on())?;
            let ends = turn_ends(context, last, setup);
            let words = format!("it waits for the power-off of {}", last.node);
            (now.mono < ends).then(|| Outlook::new(Step::Wait(ends), FencePhase::Watching, words))
        },
    )
}

fn turn_ends(context: &NodeContext, last: &PowerOff, setup: &FencingSetup) -> Mono {
    let state = context.state;
    let is_fenced = |node: &str| state.cluster.get(node).is_some_and(|record| record.node().own_fence().is_some());
    let last_off = state.fencing.last_off();
    let of_entry = match context.now.mono_at(last.at) {
        _ if last.node == *context.record.name() || is_fenced(&last.node) => Mono::LONG_AGO,
        at if last.by != setup.identity => at + ANOTHERS_TURN,
        _ if last_off.is_some_and(|off| off.turn == last.at) => Mono::LONG_AGO,
        at => at + SEND_WITHIN,
    };
    last_off.filter(|off| !is_fenced(&off.node)).map_or(of_entry, |off| off.over.max(of_entry))
}

fn take_turn(context: &NodeContext, devices: &Devices, ledger: &Ledger, setup: &FencingSetup) -> Step {
    let fencing = &context.state.fencing;
    let free_at = fencing.ledger_write().free_at();
    if context.now.mono < free_at {
        return Step::Busy(free_at);
    }
    // A node that only seems silent must not use up the budget, or be latched.
    let proof = Proof::of_taints(context);
    if !proof.confirms(due(context, devices), context.now.mono) && Safeguard::ReadBeforeFence.is_on() {
        return Step::confirm(context, Action::ConfirmTaints(context.node().into()));
    }
    let node = context.record.name().clone();
    let entry = PowerOff {
        node: node.clone(),
        group: devices.group.name.clone(),
        verdict: verdict_time(context),
        at: context.now.wall,
        by: setup.identity.clone(),
    };
    let write = fencing.write_of(ledger.with(entry), Some(node));
    write.map_or(Step::Idle, |write| Step::Write { action: Action::StoreLedger(Box::new(write)), proof: None })
}

fn switch_off(
    context: &NodeContext,
    devices: &Devices,
    device: &DeviceState,
    setup: &FencingSetup,
    turn: Wall,
    due: Mono,
) -> Step {
    let node = context.node();
    let at = turn.trunc_subsecs(0);
    let has_intent =
        node.fence.as_ref().is_some_and(|intent| intent.state == FenceState::PoweringOff && intent.at == at);
    if !has_intent && !context.settings().dry_run && Safeguard::IntentFirst.is_on() {
        let why = format!("it is silent, and is to be powered off through {}", device.outlet().agent);
        let intent = FenceRecord::new(FenceState::PoweringOff, node, at, &setup.identity, why.clone());
        return write(context, patch(context, NodePatch::with_record(node, intent), FenceWrite::Record, why), None);
    }
    let proof = Proof::of_taints(context);
    if !proof.confirms(due, context.now.mono) && Safeguard::ReadBeforeFence.is_on() {
        return Step::confirm(context, Action::ConfirmTaints(node.into()));
    }
    let proof = Some(proof).filter(|_| Safeguard::ReadBeforeFence.is_on());
    Step::Write { action: Action::SwitchPower(devices.refer_to(device), Switch::Off { turn }), proof }
}
