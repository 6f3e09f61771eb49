//! NoSchedule taints and `beta.` labels follow the node at once, in one guarded patch with any NoExecute change (E2).

use crate::base::time::Wall;
use crate::model::{ConditionStatus, Effect, LifecycleTaint, NOT_READY, Node, Taint, UNREACHABLE};
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::{ApiWrite, Label, NodePatch, PatchReason, PlacedTaint};

use super::no_execute::{self, Intent, WantedTaint};
use super::step::Step;

/// Each stable label, and the deprecated one that copies it.
const MIRRORED_LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")];

/// Each NoSchedule key that the controller owns, and whether its cause is present.
pub fn no_schedule_causes(node: &Node) -> [(&'static str, bool); 7] {
    let is_true = |condition: Option<ConditionStatus>| condition == Some(ConditionStatus::True);
    [
        (NOT_READY, node.lifecycle_taint() == Some(LifecycleTaint::NotReady)),
        (UNREACHABLE, node.lifecycle_taint() == Some(LifecycleTaint::Unreachable)),
        ("node.kubernetes.io/memory-pressure", is_true(node.memory_pressure)),
        ("node.kubernetes.io/disk-pressure", is_true(node.disk_pressure)),
        ("node.kubernetes.io/pid-pressure", is_true(node.pid_pressure)),
        ("node.kubernetes.io/network-unavailable", is_true(node.network_unavailable)),
        ("node.kubernetes.io/unschedulable", node.unschedulable),
    ]
}

/// The patch that needs no token.
pub fn next(context: &NodeContext) -> Step {
    if !context.settings().lifecycle {
        return Step::Idle;
    }
    let node = context.node();
    let (intent, why) = if no_execute::is_due_by_release(context) {
        (Intent::Add, PatchReason::Released)
    } else {
        routine_intent(context, node)
    };
    let patch = patch_for(node, intent, context.now.wall);
    let free_at = context.record.requests.patch().free_at();
    if patch.is_empty() {
        Step::Idle
    } else if context.now.mono < free_at {
        Step::Busy(free_at)
    } else {
        Step::Write(ApiWrite::PatchNode { node: node.into(), patch, why }, None)
    }
}

/// The patch for a node that has been given its zone's token.
pub fn with_token(context: &NodeContext) -> Step {
    let patch = patch_for(context.node(), Intent::Add, context.now.wall);
    let why = PatchReason::ZoneQueue(context.record.seat.zone().clone());
    Step::Write(ApiWrite::PatchNode { node: context.node().into(), patch, why }, None)
}

/// Whether `version` of the node needs no patch, a new NoExecute taint apart.
pub fn is_in_step(context: &NodeContext, version: &Node) -> bool {
    let (intent, _) = routine_intent(context, version);
    patch_for(version, intent, context.now.wall).is_empty()
}

fn routine_intent(context: &NodeContext, node: &Node) -> (Intent, PatchReason) {
    if no_execute::is_lifted(node, context.state.zones.has_full_disruption_around(&context.record.seat)) {
        (Intent::Lift, PatchReason::FullDisruption)
    } else {
        (Intent::Maintain, PatchReason::Conditions(node.status()))
    }
}

/// Every taint that the controller owns.
fn wanted(node: &Node, intent: Intent, now: Wall) -> impl Iterator<Item = WantedTaint> {
    let no_schedule = no_schedule_causes(node).into_iter();
    let no_schedule =
        no_schedule.map(move |(key, present)| WantedTaint { key, effect: Effect::NoSchedule, present, added: now });
    no_schedule.chain(no_execute::wanted(node, intent, now).into_iter().flatten())
}

fn patch_for(node: &Node, intent: Intent, now: Wall) -> NodePatch {
    let mut patch = NodePatch { first_taints: node.taints.is_empty(), ..NodePatch::default() };
    for WantedTaint { key, effect, present, added } in wanted(node, intent, now) {
        let mut found =
            node.taints.iter().enumerate().filter(|(_, taint)| *taint.key == *key && taint.effect == effect);
        if !present {
            patch.remove.extend(found.map(|(position, taint)| PlacedTaint { position, taint: taint.clone() }));
        } else if found.next().is_none() {
            patch.add.push(Taint { key: key.into(), value: "".into(), effect, added: Some(added) });
        }
    }
    // `unreachable` takes the place of a suspect's taint in the same write (W7).
    if patch.add.iter().any(|taint| *taint.key == *UNREACHABLE) {
        patch.remove.extend(NodePatch::lift_suspect(node).into_iter().flat_map(|lift| lift.remove));
    }
    patch.remove.sort_by_key(|placed| placed.position);
    for (stable, beta) in MIRRORED_LABELS {
        if let Some(value) = node.labels.get(stable).filter(|value| node.labels.get(beta) != Some(value)) {
            patch.labels.push(Label { key: beta, value: value.to_owned() });
        }
    }
    patch
}
