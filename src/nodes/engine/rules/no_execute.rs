//! The NoExecute taint: `not-ready` or `unreachable` follows Ready, and is added at the zone's rate (E1).
//!
//! A node's taints change in one write (E2), so `taints` makes the patch from what this rule wants.

use crate::base::time::Wall;
use crate::model::{Effect, LifecycleTaint, Node};
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::Gate;

use super::holds::{self, Disruption};
use super::step::Step;

/// What a patch is to do about the two taints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Keep one that is there in step with Ready, and add none.
    Maintain,
    Add,
    /// Remove both.
    Lift,
}

/// A taint that is ours to decide, and whether the node should have it.
#[derive(Clone, Copy, Debug)]
pub struct WantedTaint {
    pub key: &'static str,
    pub effect: Effect,
    pub present: bool,
    pub added: Wall,
}

/// The taint that the node's Ready condition calls for, if the node lacks it.
pub fn missing(context: &NodeContext) -> Option<LifecycleTaint> {
    let is_ours_to_add = context.settings().lifecycle && !context.record.requests.no_execute_skipped();
    context.node().lifecycle_taint().filter(|_| is_ours_to_add && context.node().lifecycle_no_execute().is_none())
}

/// What keeps back the missing taint, apart from the zone's rate.
pub fn gate(context: &NodeContext) -> Option<Gate> {
    missing(context).map(|taint| holds::gate(context, Disruption::Taint(taint)))
}

pub fn next(context: &NodeContext) -> Step {
    let Some(gate) = gate(context) else { return Step::Idle };
    let patch = context.record.requests.patch();
    // A node whose NoSchedule patch is in flight keeps its place, and so the zone's order is that of failure.
    let may_queue = gate.opens.max(patch.retry().not_before()) <= context.now.mono;
    if may_queue && !context.node().is_released() {
        Step::NeedsZoneToken
    } else {
        Step::not_before(gate.opens, gate.opens.max(patch.free_at()), context.now.mono)
    }
}

pub fn gates(context: &NodeContext) -> Vec<Gate> {
    let Some(taint) = missing(context) else { return Vec::new() };
    let is_queued = matches!(next(context), Step::NeedsZoneToken);
    vec![holds::gate(context, if is_queued { Disruption::TaintFromQueue(taint) } else { Disruption::Taint(taint) })]
}

/// An operator's release adds the taint without a token.
pub fn is_due_by_release(context: &NodeContext) -> bool {
    context.node().is_released() && gate(context).is_some_and(|gate| gate.opens <= context.now.mono)
}

/// As in stock, the taints are lifted when no node at all is Ready: the fault is then unlikely to be theirs.
pub fn is_lifted(node: &Node, full_disruption: bool) -> bool {
    full_disruption && !node.is_released() && node.lifecycle_no_execute().is_some()
}

/// `None` leaves both taints as they are: a node whose Ready is absent or odd has said nothing either way.
pub fn wanted(node: &Node, intent: Intent, now: Wall) -> Option<[WantedTaint; 2]> {
    if intent != Intent::Lift && !node.is_ready() && node.lifecycle_taint().is_none() {
        return None;
    }
    let existing = node.lifecycle_no_execute();
    let tainted = match intent {
        Intent::Maintain => existing.is_some(),
        Intent::Add => true,
        Intent::Lift => false,
    };
    // A swap keeps `timeAdded`, and with it every pod's deadline (E3).
    let added = existing.and_then(|taint| taint.added).unwrap_or(now);
    Some([LifecycleTaint::NotReady, LifecycleTaint::Unreachable].map(|taint| WantedTaint {
        key: taint.key(),
        effect: Effect::NoExecute,
        present: tainted && node.lifecycle_taint() == Some(taint),
        added,
    }))
}
