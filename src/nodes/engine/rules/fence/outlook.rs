//! A fence's next step with its reason, and the steps that several parts of fencing share.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::model::Placement;
use crate::nodes::engine::facts::{Devices, NodeContext, proof};
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, FenceReason, FenceWrite, NodePatch, PatchReason, Power};
use crate::nodes::engine::rules::holds::{self, Disruption};
use crate::nodes::engine::rules::step::{FreshRead, Step};
use crate::nodes::engine::state::{DeviceState, SETTLES_WITHIN};

/// Between two orders to the same device (F6).
const SWITCH_BACKOFF: Backoff = Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(600) };
/// How long a read of the pods' volumes holds.
const VOLUMES_HOLD_FOR: Duration = Duration::from_secs(30);

/// The step and its reason come from one place, so that the two cannot disagree.
pub struct Outlook {
    pub step: Step,
    /// `None` if there is nothing to tell.
    pub reason: Option<FenceReason>,
    /// When something that the step rests on is too old.
    pub expires: Mono,
    /// From when the power of a fenced node matters again.
    pub reads_from: Option<Mono>,
}

impl Outlook {
    pub fn silent(step: Step) -> Self {
        Self { step, reason: None, expires: Mono::NEVER, reads_from: None }
    }

    pub fn new(step: Step, reason: FenceReason) -> Self {
        Self { reason: Some(reason), ..Self::silent(step) }
    }

    pub fn idle(reason: FenceReason) -> Self {
        Self::new(Step::Idle, reason)
    }

    pub fn until(self, expires: Mono) -> Self {
        Self { expires: self.expires.min(expires), ..self }
    }

    /// The step, once these devices have just been read. Their UUIDs are part of that.
    pub fn on_readings(
        context: &NodeContext,
        devices: &Devices,
        read: &[&DeviceState],
        step: Step,
        reason: FenceReason,
    ) -> Self {
        let now = context.now.mono;
        let stale = || read.iter().filter(|device| proof::expires(device) <= now);
        let step = match stale().find(|device| !device.is_busy()) {
            Some(device) => Step::ReadPower(devices.refer_to(device)),
            None if stale().next().is_some() => Step::Wait(Mono::NEVER),
            None => step,
        };
        let expires = read.iter().map(|device| proof::expires(device)).filter(|at| *at > now).min();
        Self::new(step, reason).until(expires.unwrap_or(Mono::NEVER))
    }
}

/// A part of a rule that ends with `Err` has found what the fence waits for.
pub type Check<T = ()> = Result<T, Box<Outlook>>;

pub fn stop<T>(step: Step, reason: FenceReason) -> Check<T> {
    Err(Box::new(Outlook::new(step, reason)))
}

pub fn require(holds: bool, otherwise: impl FnOnce() -> FenceReason) -> Check {
    if holds { Ok(()) } else { stop(Step::Idle, otherwise()) }
}

pub fn not_before(context: &NodeContext, at: Mono, reason: impl FnOnce() -> FenceReason) -> Check {
    if context.now.mono < at { stop(Step::Wait(at), reason()) } else { Ok(()) }
}

pub fn outcome(checked: Check<Outlook>) -> Outlook {
    checked.unwrap_or_else(|waiting| *waiting)
}

/// No halt and no hold keeps back this step.
pub fn unheld(context: &NodeContext, disruption: Disruption) -> Check {
    if let Some(why) = context.state.fencing.stopped() {
        return stop(Step::Idle, FenceReason::Stopped(why));
    }
    let gate = holds::gate(context, disruption);
    gate.hold.map_or(Ok(()), |hold| stop(Step::Wait(gate.hold_ends), FenceReason::Held(holds::held(context, hold))))
}

/// The first of the writes that prepare a step, or else the step. A dry run would never see those land, so it goes
/// straight to the step.
pub fn in_order<const N: usize>(context: &NodeContext, preparations: [Option<Step>; N], last: Step) -> Step {
    preparations.into_iter().flatten().find(|_| !context.settings().dry_run).unwrap_or(last)
}

/// A node has one of these in flight at most.
pub fn write(context: &NodeContext, write: ApiWrite, fresh: Option<FreshRead>) -> Step {
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at { Step::Busy(free_at) } else { Step::Write(write, fresh) }
}

pub fn patch(context: &NodeContext, patch: NodePatch, why: FenceWrite, fresh: Option<FreshRead>) -> Step {
    write(context, ApiWrite::PatchNode { node: context.node().into(), patch, why: PatchReason::Fence(why) }, fresh)
}

/// The step, once the Node, its Lease and the pause have been read live after that moment.
pub fn confirmed(context: &NodeContext, after: Mono, step: impl FnOnce(FreshRead) -> Step) -> Step {
    let fresh = FreshRead::of_taints(context);
    if fresh.confirms(after, context.now.mono) {
        step(fresh)
    } else {
        Step::confirm(context, ApiRead::ConfirmTaints(context.node().into()))
    }
}

/// What a recent read has shown of the pods' volumes, and until when that holds. `waiting` words the wait for one.
pub fn placements<'a>(
    context: &NodeContext<'a>,
    waiting: impl FnOnce(Option<String>) -> FenceReason,
) -> Check<(&'a [Placement], Mono)> {
    let (now, read) = (context.now.mono, Step::Read(ApiRead::ReadVolumes(context.node().into())));
    let Some(last) = context.state.fencing.placements(context.record.name()) else { return stop(read, waiting(None)) };
    let expires = last.tried() + VOLUMES_HOLD_FOR;
    if last.error().is_none() && now < expires && last.sent() != Mono::LONG_AGO {
        return Ok((last.found(), expires));
    }
    stop(if now < last.free_at() { Step::Wait(last.free_at()) } else { read }, waiting(last.error().cloned()))
}

/// The next of these devices to switch, and from when. It has read the other state `since` then, and since its last try.
pub fn next_to_switch<'a>(
    devices: &Devices,
    among: impl Iterator<Item = &'a DeviceState>,
    to: Power,
    since: Mono,
) -> Option<(&'a DeviceState, Mono)> {
    let from = if to == Power::Off { Power::On } else { Power::Off };
    // An order is given time to take effect before another is tried. But one outlet is only a part of one order.
    let settled = |next: &DeviceState| {
        let ends = devices.all.iter().filter_map(|device| {
            let last = device.switched(to)?;
            let is_part = next.is_feed() && device.is_feed() || device.reads(to, last.ended);
            Some(if last.skipped {
                Mono::NEVER
            } else if is_part {
                last.ended
            } else {
                last.ended + SETTLES_WITHIN
            })
        });
        ends.max().unwrap_or(Mono::LONG_AGO)
    };
    let candidates = among.filter_map(|device| {
        let (since, retry_at) = match device.switched(to) {
            None => (since, Mono::LONG_AGO),
            Some(last) => (last.ended, last.ended + SWITCH_BACKOFF.after(last.tries - 1)),
        };
        device.reads(from, since).then(|| (device, retry_at.max(settled(device))))
    });
    candidates.min_by_key(|(_, at)| *at)
}
