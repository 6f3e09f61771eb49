//! When each pod's toleration of a NoExecute taint runs out (E3).

use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{OUT_OF_SERVICE, Operator, Pod, SHUTDOWN, Toleration, UNREACHABLE};
use crate::nodes::engine::protocol::{RunningTaint, Tolerance};
use crate::nodes::engine::state::PodRecord;

use super::{NodeContext, proof};

impl Tolerance {
    /// The first toleration that matches decides. `cap` concerns `not-ready` and `unreachable` only.
    ///
    /// An operator that is not known may match or not, so the longest of the possible answers applies.
    pub fn of(tolerations: &[Toleration], taint: &RunningTaint, cap: Option<Duration>) -> Self {
        let mut longest = Self::None;
        for toleration in tolerations.iter().filter(|toleration| toleration.matches(&taint.key, &taint.value)) {
            let own = Self::given_by(toleration, taint, cap);
            longest = std::cmp::max_by_key(longest, own, |it| it.deadline(taint, Mono::START));
            if toleration.operator != Operator::Other {
                break;
            }
        }
        longest
    }

    /// Of the taint that a dead machine's node gets.
    pub fn of_unreachable(pod: &Pod) -> Self {
        Self::of_capped(pod, None)
    }

    /// The same, under a pool's `maxToleration`.
    pub fn of_capped(pod: &Pod, cap: Option<Duration>) -> Self {
        let taint = RunningTaint { key: UNREACHABLE.into(), value: "".into(), added: None, start: Mono::START };
        Self::of(&pod.tolerations, &taint, cap)
    }

    /// Of the taint that a fence adds.
    pub fn of_out_of_service(pod: &Pod) -> Self {
        let taint =
            RunningTaint { key: OUT_OF_SERVICE.into(), value: SHUTDOWN.into(), added: None, start: Mono::START };
        Self::of(&pod.tolerations, &taint, None)
    }

    fn given_by(toleration: &Toleration, taint: &RunningTaint, cap: Option<Duration>) -> Self {
        let Some(seconds) = toleration.seconds else { return Self::Endless };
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

/// The taints that pods are evicted for. One that we are about to remove from a Ready node is not among them.
pub fn taints<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a RunningTaint> + use<'a> {
    let context = *context;
    let recovered = context.settings().lifecycle && context.node().is_ready();
    let is_ours = move |taint: &&RunningTaint| context.settings().eviction || proof::forces(&context, taint);
    context.record.taints().iter().filter(is_ours).filter(move |taint| !(recovered && taint.lifecycle().is_some()))
}

/// The pods that the `out-of-service` taint drives off, or would, and that could still write.
pub fn must_leave<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a PodRecord> + use<'a> {
    let value = context.node().out_of_service().map_or(SHUTDOWN.into(), |taint| taint.value.clone());
    let taint = RunningTaint { key: OUT_OF_SERVICE.into(), value, added: None, start: Mono::LONG_AGO };
    let leaves = move |pod: &Pod| Tolerance::of(&pod.tolerations, &taint, None) != Tolerance::Endless;
    context.pods().iter().filter(move |record| !record.pod().mirror && !record.pod().finished && leaves(record.pod()))
}

/// A pod's deadline, whatever holds it.
pub fn deadline(context: &NodeContext, pod: &PodRecord) -> Mono {
    taints(context).map(|taint| deadline_for(context, pod, taint)).min().unwrap_or(Mono::NEVER)
}

/// The taint that gives the pod its first deadline, whichever controller acts on it.
pub fn first_cause<'a>(context: &NodeContext<'a>, pod: &PodRecord) -> Option<(&'a RunningTaint, Tolerance)> {
    let taint = context.record.taints().iter().min_by_key(|taint| deadline_for(context, pod, taint))?;
    Some((taint, tolerance(context, pod, taint))).filter(|(_, tolerance)| *tolerance != Tolerance::Endless)
}

/// Whether the pod's StatefulSet waits for it to go, which it never does from a node that strands pods.
pub fn blocks_successor(pod: &Pod) -> bool {
    pod.stateful && pod.terminating && !pod.force_deleted
}

pub fn stuck_pods(context: &NodeContext) -> usize {
    context.pods().iter().filter(|pod| context.strands_pods() && blocks_successor(pod.pod())).count()
}

/// The earliest deadline among the pods that are still to be evicted for the node's readiness.
pub fn first_deadline(context: &NodeContext) -> Mono {
    let pods = || context.pods().iter().filter(|pod| !pod.is_evicted(false));
    let own = taints(context).filter(|taint| taint.lifecycle().is_some());
    own.flat_map(|taint| pods().map(move |pod| deadline_for(context, pod, taint))).min().unwrap_or(Mono::NEVER)
}

/// Whether the pod is still to be evicted at some time.
pub fn is_timed(context: &NodeContext, pod: &PodRecord) -> bool {
    taints(context)
        .any(|taint| !pod.is_evicted(proof::forces(context, taint)) && deadline_for(context, pod, taint) != Mono::NEVER)
}

pub fn tolerance(context: &NodeContext, pod: &PodRecord, taint: &RunningTaint) -> Tolerance {
    Tolerance::of(&pod.pod().tolerations, taint, context.pool().and_then(|pool| pool.max_toleration))
}

pub fn deadline_for(context: &NodeContext, pod: &PodRecord, taint: &RunningTaint) -> Mono {
    tolerance(context, pod, taint).deadline(taint, pod.bound())
}
