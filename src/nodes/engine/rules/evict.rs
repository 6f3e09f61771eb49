//! Eviction: a pod is deleted when its toleration of a NoExecute taint runs out, whoever set the taint (E3 to E6).

use crate::base::time::Mono;
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::facts::deadlines::{deadline_for, taints, tolerance};
use crate::nodes::engine::facts::proof::{self, Proof};
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, Eviction, Gate, RunningTaint, Tolerance};
use crate::nodes::engine::state::PodRecord;

use super::holds::{self, Disruption};
use super::step::{Attempt, FreshRead, Step, Validity};

/// What keeps pods from being deleted for this taint.
pub fn gate(context: &NodeContext, taint: &RunningTaint) -> Gate {
    if is_vouched_for(context, taint) { Gate::OPEN } else { holds::gate(context, Disruption::Evict(taint.lifecycle())) }
}

/// `nodepulse fence confirm` passes every hold, and a pause.
fn is_vouched_for(context: &NodeContext, taint: &RunningTaint) -> bool {
    proof::forces(context, taint) && proof::of(context) == Some(Proof::Confirmed)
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
    let (fresh, read) = if is_vouched_for(context, taint) {
        let evidence = context.record.requests.evidence();
        (
            FreshRead { read: evidence.lease.and(evidence.node), validity: Validity::OF_TAINTS },
            ApiRead::ConfirmSilence(context.node().into()),
        )
    } else {
        (FreshRead::of_taints(context), ApiRead::ConfirmTaints(context.node().into()))
    };
    if !fresh.confirms(allowed, context.now.mono) {
        return Step::confirm(context, read);
    }
    let forced = proof::forces(context, taint);
    let eviction = Eviction {
        pod: pod.pod().clone(),
        taint: taint.key.clone(),
        tolerance: tolerance(context, pod, taint),
        deadline: deadline_for(context, pod, taint),
        forced,
    };
    let half =
        if pod.next_eviction_write(forced).deletes() { ApiWrite::DeletePod } else { ApiWrite::MarkDisruptionTarget };
    Step::Write(half(eviction), Some(fresh))
}

/// The gates of the taints that some pod has a deadline for.
pub fn gates(context: &NodeContext) -> Vec<Gate> {
    let threatens = |taint: &&RunningTaint| {
        let forced = proof::forces(context, taint);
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
        let forced = proof::forces(context, taint);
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
