//! When a NoExecute taint began, and when a pod must leave because of it.

use std::time::Duration;

use super::protocol::{RunningTaint, Tolerance};
use crate::base::time::{Mono, Now};
use crate::model::{Effect, LifecycleTaint, Node, Operator, Toleration};

/// How a version of a node reached the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// In the first list.
    AtStartup,
    /// Straight after the version before it.
    InOrder,
    /// Versions in between may have been missed.
    AfterGap,
}

pub fn running_taints(node: &Node, before: &[RunningTaint], arrival: Arrival, now: Now) -> Vec<RunningTaint> {
    let no_execute = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    let running = no_execute.map(|taint| {
        let lifecycle = LifecycleTaint::of_key(&taint.key).is_some();
        // A different `timeAdded` can mean that the taint went and came back unseen.
        let unbroken = |old: &&RunningTaint| old.added == taint.added || arrival == Arrival::InOrder;
        let same = before.iter().find(|old| old.key == taint.key && old.value == taint.value);
        let swapped = || before.iter().find(|old| lifecycle && old.lifecycle().is_some());
        let start = match (same.or_else(swapped).filter(unbroken), taint.added) {
            (Some(old), _) => old.start,
            // Anybody can write any `timeAdded`, and a copied manifest carries an old one.
            (None, Some(added)) if lifecycle && arrival == Arrival::AtStartup => now.restore(added),
            (None, _) => now.mono,
        };
        RunningTaint { key: taint.key.clone(), value: taint.value.clone(), added: taint.added, start }
    });
    running.collect()
}

impl Tolerance {
    /// The first toleration that matches decides. `cap` concerns `not-ready` and `unreachable` only.
    pub fn of(tolerations: &[Toleration], taint: &RunningTaint, cap: Option<Duration>) -> Self {
        let matching = tolerations.iter().find(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && match &toleration.operator {
                    Operator::Equal(value) => *value == taint.value,
                    Operator::Exists | Operator::Other => true,
                }
        });
        let Some(toleration) = matching else { return Self::None };
        // A pod is never deleted on a guess about what its toleration means.
        let Some(seconds) = toleration.seconds.filter(|_| toleration.operator != Operator::Other) else {
            return Self::Endless;
        };
        let span = Duration::from_secs(u64::try_from(seconds).unwrap_or(0));
        match cap {
            Some(cap) if cap < span && taint.lifecycle().is_some() => Self::Capped(cap),
            _ => Self::Timed(span),
        }
    }

    /// The later of the taint's start and the pod's binding, plus the toleration.
    pub fn deadline(self, taint: &RunningTaint, bound: Mono) -> Mono {
        let from = taint.start.max(bound);
        match self {
            Self::None => from,
            Self::Timed(span) | Self::Capped(span) => from + span,
            Self::Endless => Mono::NEVER,
        }
    }
}
