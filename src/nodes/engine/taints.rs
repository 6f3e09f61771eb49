//! The taints and labels that a node should have.

use super::protocol::NodePatch;
use crate::base::time::Wall;
use crate::model::{ConditionStatus, Effect, LifecycleTaint, NOT_READY, Node, Taint, UNREACHABLE};

const MIRRORED_LABELS: [(&str, &str); 2] =
    [("kubernetes.io/os", "beta.kubernetes.io/os"), ("kubernetes.io/arch", "beta.kubernetes.io/arch")];

/// What to do about `not-ready` and `unreachable` with the NoExecute effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoExecute {
    /// Keep one that is there in step with Ready, and add none.
    Maintain,
    Add,
    /// Full disruption: remove both.
    Lift,
}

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

pub fn patch_for(node: &Node, no_execute: NoExecute, now: Wall) -> NodePatch {
    let mut patch = NodePatch { first_taints: node.taints.is_empty(), ..NodePatch::default() };
    let mut ensure = |key: &str, effect: Effect, wanted: bool, added: Wall| {
        let mut present =
            node.taints.iter().enumerate().filter(|(_, taint)| *taint.key == *key && taint.effect == effect);
        if !wanted {
            patch.remove.extend(present.map(|(position, taint)| (position, taint.clone())));
        } else if present.next().is_none() {
            patch.add.push(Taint { key: key.into(), value: "".into(), effect, added: Some(added) });
        }
    };
    for (key, wanted) in no_schedule_causes(node) {
        ensure(key, Effect::NoSchedule, wanted, now);
    }
    if no_execute == NoExecute::Lift || node.is_ready() || node.lifecycle_taint().is_some() {
        let existing = node.lifecycle_no_execute();
        let tainted = no_execute == NoExecute::Add || (no_execute == NoExecute::Maintain && existing.is_some());
        // A swap keeps the time, and with it every pod's deadline.
        let added = existing.and_then(|taint| taint.added).unwrap_or(now);
        for trouble in [LifecycleTaint::NotReady, LifecycleTaint::Unreachable] {
            ensure(trouble.key(), Effect::NoExecute, tainted && node.lifecycle_taint() == Some(trouble), added);
        }
    }
    patch.remove.sort_by_key(|(position, _)| *position);
    for (stable, beta) in MIRRORED_LABELS {
        if let Some(value) = node.labels.get(stable).filter(|value| node.labels.get(beta) != Some(value)) {
            patch.labels.push((beta, value.to_owned()));
        }
    }
    patch
}
