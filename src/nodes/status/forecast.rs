//! When a pod will go, from its node's entry in a report. The rules are the engine's own.

use std::time::Duration;

use chrono::SubsecRound;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{LifecycleTaint, Pod};
use crate::nodes::engine::{Hold, RunningTaint, Tolerance};
use crate::nodes::report::{NodeReport, TaintReport};

/// A toleration counts from the later of the taint's start and the pod's binding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TolerationStart {
    Tainted(Wall),
    Bound(Wall),
}

#[derive(Clone, Debug, PartialEq)]
pub struct EvictionForecast {
    pub taint: String,
    pub tolerance: Tolerance,
    /// The taint is not there yet, and comes only if the node does not recover.
    pub expected_taint: bool,
    pub counts_from: TolerationStart,
    pub due_at: Wall,
    /// The deadline, or the end of a hold that is known to outlast it.
    pub evict_at: Wall,
    pub hold: Option<Hold>,
}

/// `None` if no taint, present or expected, gives the pod a deadline.
pub fn forecast(node: &NodeReport, pod: &Pod, cap: Option<Duration>, now: Now) -> Option<EvictionForecast> {
    let expected = node.taint_at.map(|start| {
        let key = node.ready.and_then(LifecycleTaint::called_for).unwrap_or(LifecycleTaint::Unreachable).key();
        TaintReport { key: key.to_owned(), start, ..TaintReport::default() }
    });
    let bound = pod.bound.map_or(now.mono, |bound| now.restore(bound));
    let taints = node.taints.iter().map(|taint| (taint, false)).chain(expected.iter().map(|taint| (taint, true)));
    let forecasts = taints.filter_map(|(taint, expected_taint)| {
        let running = RunningTaint {
            key: taint.key.as_str().into(),
            value: taint.value.as_str().into(),
            added: None,
            start: now.mono_at(taint.start),
        };
        let tolerance = Tolerance::of(&pod.tolerations, &running, cap);
        let deadline: Mono = tolerance.deadline(&running, bound);
        let due_at = now.wall_at(deadline)?.round_subsecs(3);
        let counts_from = if bound > running.start {
            TolerationStart::Bound(now.wall_at(bound)?)
        } else {
            TolerationStart::Tainted(now.wall_at(running.start)?)
        };
        Some(EvictionForecast {
            taint: taint.key.clone(),
            tolerance,
            expected_taint,
            counts_from,
            due_at,
            evict_at: taint.not_before.map_or(due_at, |not_before| not_before.max(due_at)),
            hold: taint.hold,
        })
    });
    let held_without_end = |forecast: &EvictionForecast| {
        node.taints
            .iter()
            .any(|taint| taint.key == forecast.taint && taint.hold.is_some() && taint.not_before.is_none())
    };
    forecasts.min_by_key(|forecast| (held_without_end(forecast), forecast.evict_at))
}
