//! Eviction: a pod is deleted when its toleration of a NoExecute taint runs out, whoever set the taint (E3 to E6).

use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{OUT_OF_SERVICE, Operator, Pod, Toleration};
use crate::nodes::engine::protocol::{Action, Eviction, Gate, RunningTaint, Tolerance};
use crate::nodes::engine::state::PodRecord;
use crate::nodes::safeguard::Safeguard;

use super::context::NodeContext;
use super::fence;
use super::holds::{self, Disruption};
use super::step::{Attempt, Proof, Step, Validity};

impl Tolerance {
    /// The first toleration that matches decides. `cap` concerns `not-ready` and `unreachable` only.
    pub fn of(tolerations: &[Toleration], taint: &RunningTaint, cap: Option<Duration>) -> Self {
        let matching = tolerations.iter().find(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key) && toleration.operator.matches(&taint.value)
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

/// The taints that pods are evicted for. One that we are about to remove from a Ready node is not among them.
pub fn taints<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a RunningTaint> + use<'a> {
    let context = *context;
    let recovered = context.settings().lifecycle && context.node().is_ready();
    let is_ours = move |taint: &&RunningTaint| context.settings().eviction || fence::forces(&context, taint);
    context.record.taints().iter().filter(is_ours).filter(move |taint| !(recovered && taint.lifecycle().is_some()))
}

/// The pods that the `out-of-service` taint drives off, and that still exist.
pub fn must_leave<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a PodRecord> {
    let taint = context.record.taints().iter().find(|taint| *taint.key == *OUT_OF_SERVICE);
    context
        .pods()
        .iter()
        .filter(move |pod| taint.is_some_and(|taint| tolerance(context, pod, taint) != Tolerance::Endless))
}

/// What keeps pods from being deleted for this taint.
pub fn gate(context: &NodeContext, taint: &RunningTaint) -> Gate {
    if is_vouched_for(context, taint) { Gate::OPEN } else { holds::gate(context, Disruption::Evict(taint.lifecycle())) }
}

/// `nodepulse fence confirm` passes every hold, and a pause.
fn is_vouched_for(context: &NodeContext, taint: &RunningTaint) -> bool {
    fence::forces(context, taint) && context.node().own_fence().is_some_and(|record| record.confirmed)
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

/// Whether the pod's workload cannot replace it until its kubelet returns, or its node is fenced.
pub fn is_stuck(pod: &Pod, node_is_silent: bool, node_is_out_of_service: bool) -> bool {
    pod.stateful && pod.terminating && !pod.force_deleted && node_is_silent && !node_is_out_of_service
}

pub fn stuck_pods(context: &NodeContext) -> usize {
    let is_silent = context.node().is_unknown() && context.record.seat.is_quiet();
    let is_out_of_service = context.node().out_of_service().is_some();
    context.pods().iter().filter(|pod| is_stuck(pod.pod(), is_silent, is_out_of_service)).count()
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
        .any(|taint| !pod.is_evicted(fence::forces(context, taint)) && deadline_for(context, pod, taint) != Mono::NEVER)
}

/// For each of the node's pods, when it may go once holds are counted.
pub fn allowed_at<'a>(context: &NodeContext<'a>) -> impl Fn(&PodRecord) -> Mono {
    let gated: Vec<_> = taints(context).map(|taint| (taint, gate(context, taint))).collect();
    move |pod| gated.iter().map(|(taint, gate)| allowed_for(context, pod, taint, *gate)).min().unwrap_or(Mono::NEVER)
}

pub fn next(context: &NodeContext, attempt: Attempt) -> Step {
    let mut first_allowed = Mono::NEVER;
    let candidates = candidates(context, attempt).inspect(|it| first_allowed = first_allowed.min(it.allowed));
    let Some(Candidate { pod, taint, allowed, due }) = candidates.min_by_key(|it| it.due) else { return Step::Idle };
    if context.now.mono < due {
        return Step::not_before(first_allowed, due, context.now.mono);
    }
    // The watches may have missed the taint's removal, a pause or a renewal, so all are read live (E5, E7).
    let (proof, read) = if is_vouched_for(context, taint) {
        let evidence = context.record.requests.evidence();
        (
            Proof { read: evidence.lease.and(evidence.node), validity: Validity::OF_TAINTS },
            Action::ConfirmSilence(context.node().into()),
        )
    } else {
        (Proof::of_taints(context), Action::ConfirmTaints(context.node().into()))
    };
    if !proof.confirms(allowed, context.now.mono) && Safeguard::ReadBeforeDeletion.is_on() {
        return Step::confirm(context, read);
    }
    let forced = fence::forces(context, taint);
    let eviction = Eviction {
        pod: pod.pod().clone(),
        taint: taint.key.clone(),
        tolerance: tolerance(context, pod, taint),
        deadline: deadline_for(context, pod, taint),
        forced,
    };
    let half = if pod.next_eviction_write(forced).deletes() { Action::DeletePod } else { Action::MarkDisruptionTarget };
    Step::Write { action: half(eviction), proof: Some(proof) }
}

/// The gates of the taints that some pod has a deadline for.
pub fn gates(context: &NodeContext) -> Vec<Gate> {
    let threatens = |taint: &&RunningTaint| {
        let forced = fence::forces(context, taint);
        context.pods().iter().any(|pod| !pod.is_evicted(forced) && tolerance(context, pod, taint) != Tolerance::Endless)
    };
    taints(context).filter(threatens).map(|taint| gate(context, taint)).collect()
}

/// A pod, and a taint that it may be evicted for.
struct Candidate<'a> {
    pod: &'a PodRecord,
    taint: &'a RunningTaint,
    /// When its deadline has passed and no hold is left.
    allowed: Mono,
    /// When its backoff is over too.
    due: Mono,
}

fn candidates<'a>(context: &NodeContext<'a>, attempt: Attempt) -> impl Iterator<Item = Candidate<'a>> {
    let pods_for = move |taint: &RunningTaint| {
        let forced = fence::forces(context, taint);
        context.pods().iter().filter(move |pod| {
            !pod.is_evicted(forced) && Attempt::of(context, pod, pod.next_eviction_write(forced)) == attempt
        })
    };
    // A gate costs more than this look at the pods.
    let has_any = move |taint: &&RunningTaint| attempt.is_possible(context) && pods_for(taint).next().is_some();
    taints(context).filter(has_any).flat_map(move |taint| {
        let gate = gate(context, taint);
        pods_for(taint).map(move |pod| {
            let allowed = allowed_for(context, pod, taint, gate);
            Candidate { pod, taint, allowed, due: allowed.max(pod.free_at(pod.eviction_retry())) }
        })
    })
}

fn allowed_for(context: &NodeContext, pod: &PodRecord, taint: &RunningTaint, gate: Gate) -> Mono {
    let deadline = deadline_for(context, pod, taint);
    deadline.max(gate.opens).max(holds::reconnecting_until(context, taint.lifecycle(), deadline))
}

fn tolerance(context: &NodeContext, pod: &PodRecord, taint: &RunningTaint) -> Tolerance {
    Tolerance::of(&pod.pod().tolerations, taint, context.pool().and_then(|pool| pool.max_toleration))
}

fn deadline_for(context: &NodeContext, pod: &PodRecord, taint: &RunningTaint) -> Mono {
    tolerance(context, pod, taint).deadline(taint, pod.bound())
}
