//! Fencing: a node whose machine is proven off is taken out of service, and comes back after a new boot (F1 to F8).
//!
//! This file chooses the part that applies. The node's pods are deleted by `evict`.

mod devices;
pub mod look;
mod power_off;
mod proof;
mod recover;

use crate::base::time::Mono;
use crate::model::{FenceState, OUT_OF_SERVICE};
use crate::nodes::engine::protocol::{
    Action, FencePhase, FenceView, FenceWrite, NodePatch, PatchReason, RecordChange, RunningTaint,
};
use crate::nodes::safeguard::Safeguard;

use super::context::NodeContext;
use super::holds::{self, Disruption};
use super::step::{Proof, Step};

use self::devices::Devices;

/// A fence's next step, with the words for it, so that the two cannot disagree.
struct Outlook {
    step: Step,
    view: Option<FenceView>,
}

impl Outlook {
    const NOTHING: Self = Self { step: Step::Idle, view: None };

    fn new(step: Step, phase: FencePhase, detail: impl Into<String>) -> Self {
        Self { step, view: Some(FenceView { phase, detail: detail.into() }) }
    }

    /// `Some` if a halt or a hold keeps back this step.
    fn if_held(context: &NodeContext, disruption: Disruption) -> Option<Self> {
        if let Some(why) = context.state.fencing.stopped() {
            return Some(Self::new(Step::Idle, FencePhase::Held, why));
        }
        let gate = holds::gate(context, disruption);
        let hold = gate.hold?;
        let detail = format!("held: {hold} ({})", holds::detail(context, hold));
        Some(Self::new(Step::Wait(gate.hold_ends), FencePhase::Held, detail))
    }
}

/// The next request to the API server.
pub fn next(context: &NodeContext) -> Step {
    Some(outlook(context).step).filter(|step| !is_switch(step)).unwrap_or(Step::Idle)
}

/// The next order to switch a device.
pub fn next_switch(context: &NodeContext) -> Step {
    let step = Devices::of(context).map(|_| outlook(context).step);
    step.filter(is_switch).unwrap_or(Step::Idle)
}

pub fn view(context: &NodeContext) -> Option<FenceView> {
    outlook(context).view
}

/// Whether we have fenced the node, and nothing has come from it since.
pub fn is_proven_off(context: &NodeContext) -> bool {
    let node = context.node();
    let Some(record) = node.own_fence().filter(|_| context.settings().fencing) else { return false };
    let was_heard = context.record.health.heard_at() >= Some(tainted_at(context));
    let has_posted = node.ready.and_then(|ready| ready.heartbeat) != record.heartbeat;
    !node.is_ready() && !was_heard && !has_posted && record.state != FenceState::Running
}

/// Whether pods go for this taint without waiting for their kubelet (F4).
pub fn forces(context: &NodeContext, taint: &RunningTaint) -> bool {
    let node = context.node();
    if !Safeguard::ForceOnlyWhenOff.is_on() {
        return !node.is_ready();
    }
    if *taint.key != *OUT_OF_SERVICE || !context.settings().fencing {
        return false;
    }
    match node.own_fence() {
        Some(record) => is_proven_off(context) && (record.confirmed || context.state.fencing.halted_by().is_none()),
        None => !node.is_ready(),
    }
}

fn is_switch(step: &Step) -> bool {
    matches!(step, Step::Write { action: Action::SwitchPower(..), .. })
}

fn outlook(context: &NodeContext) -> Outlook {
    let node = context.node();
    if let Some(record) = node.own_fence() {
        return recover::outlook(context, record);
    }
    if node.out_of_service().is_some() {
        return recover::of_anothers_taint(context);
    }
    if !context.settings().fencing {
        return Outlook::NOTHING;
    }
    match Devices::of(context) {
        None => Outlook { step: drop_record(context), view: None },
        Some(devices) if context.now.mono < devices.missed_at => {
            Outlook { step: drop_record(context), view: devices.trouble() }
        }
        Some(devices) => {
            let outlook = proof::outlook(context, &devices).unwrap_or_else(|| power_off::outlook(context, &devices));
            Outlook { view: outlook.view.map(|view| devices.with_readings(view)), ..outlook }
        }
    }
}

/// When the `out-of-service` taint began.
fn tainted_at(context: &NodeContext) -> Mono {
    let taint = context.record.taints().iter().find(|taint| *taint.key == *OUT_OF_SERVICE);
    taint.map_or(Mono::NEVER, |taint| taint.start)
}

/// An intent that came to nothing, or the record of a taint that somebody removed.
fn drop_record(context: &NodeContext) -> Step {
    if context.node().fence.is_none() || !context.node().is_ready() {
        return Step::Idle;
    }
    let change = NodePatch { record: Some(RecordChange::Remove), ..NodePatch::default() };
    write(context, patch(context, change, FenceWrite::Record, "it is Ready, and has no fence".into()), None)
}

fn patch(context: &NodeContext, patch: NodePatch, kind: FenceWrite, why: String) -> Action {
    Action::PatchNode { node: context.node().into(), patch, why: PatchReason::Fence(kind, why) }
}

/// A node has one of these in flight at most.
fn write(context: &NodeContext, action: Action, proof: Option<Proof>) -> Step {
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at { Step::Busy(free_at) } else { Step::Write { action, proof } }
}
