//! The mark: Ready pods on a node that is Unknown and silent get Ready=False, and so leave their Services (P1, P2).

use std::time::Duration;

use crate::base::time::Mono;
use crate::nodes::engine::facts::{NodeContext, proof};
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, Gate, Stage};
use crate::nodes::engine::state::{Access, Agenda, ENDPOINTS_KEPT, Job, PodRecord, PodWrite, State};

use super::holds::{self, Disruption};
use super::step::{Attempt, FreshRead, Step};

/// Marks are queueing when this many wait, or one has waited this long. Fewer are done before a list could come.
const QUEUE_OF_PODS: usize = 200;
const QUEUE_OF_TIME: Duration = Duration::from_millis(500);

/// Whether to ask which pods are behind Services, so that their marks go first.
pub fn wants_endpoints(state: &State, agenda: &Agenda, now: Mono) -> bool {
    if now < next_list_at(state) {
        return false;
    }
    let queued = [Access::Write, Access::Read].into_iter().flat_map(|access| agenda.queue(Job::Mark, access).iter());
    let mut waiting = 0;
    queued.filter_map(|name| state.cluster.get(name)).any(|record| {
        waiting += state.pods.on(record.name()).iter().filter(|pod| pod.pod().ready).count();
        waiting > QUEUE_OF_PODS
            || (waiting > 1 && record.due_steps.since(Stage::Mark).is_some_and(|since| now >= since + QUEUE_OF_TIME))
    })
}

fn next_list_at(state: &State) -> Mono {
    state.endpoints.free_at().max(state.endpoints.tried() + ENDPOINTS_KEPT)
}

/// From when an Unknown node is silent. One that was heard after its verdict gets a whole grace period again.
/// Otherwise half of one is enough, and guards against a wrong verdict of somebody else's.
pub fn silent_at(context: &NodeContext) -> Mono {
    let health = &context.record.health;
    if proof::is_fenced(context) {
        return health.silent_since();
    }
    let grace = context.grace();
    let span = if health.heard_since_unknown() { grace } else { grace.min(context.settings().quiet_after()) };
    context.state.uptime.deadline(health.silent_since(), span)
}

pub fn next(context: &NodeContext, attempt: Attempt) -> Step {
    next_among(context, attempt, |pod| attempt != Attempt::First || !is_endpoint(context, pod))
}

pub fn next_endpoint(context: &NodeContext) -> Step {
    if context.state.endpoints.found().is_empty() {
        return Step::Idle;
    }
    next_among(context, Attempt::First, |pod| is_endpoint(context, pod))
}

fn is_endpoint(context: &NodeContext, pod: &PodRecord) -> bool {
    context.state.endpoints.found().contains(&pod.pod().uid)
}

fn next_among(context: &NodeContext, attempt: Attempt, is_among: impl Fn(&PodRecord) -> bool) -> Step {
    if !context.node().is_unknown() || !attempt.is_possible(context) {
        return Step::Idle;
    }
    let free_at = |pod: &PodRecord| pod.free_at(pod.mark_retry());
    let is_candidate =
        |pod: &&PodRecord| pod.pod().ready && Attempt::of(context, pod, PodWrite::Mark) == attempt && is_among(pod);
    let candidates = || context.pods().iter().filter(is_candidate);
    let Some(gate) = candidates().next().and_then(|_| gate(context)) else { return Step::Idle };
    let (now, endpoints) = (context.now.mono, &context.state.endpoints);

    // A mass silence lets go sooner of the pods that their Services can do without (P3).
    let if_served = if now < gate.opens { holds::gate(context, Disruption::MarkServedPods).opens } else { gate.opens };
    let only_served = if_served < gate.opens;
    let allowed = if_served.max(silent_at(context));
    let may_go = |pod: &&PodRecord| !only_served || endpoints.found().is_served_elsewhere(&pod.pod().uid);
    let Some(pod) = candidates().filter(may_go).min_by_key(|pod| free_at(pod)) else {
        let list_at = allowed.max(next_list_at(context.state));
        return if now < list_at { Step::Wait(list_at.min(gate.opens)) } else { Step::Read(ApiRead::ListEndpoints) };
    };
    let due = allowed.max(free_at(pod));
    if context.now.mono < due {
        return Step::not_before(allowed, due, context.now.mono);
    }
    let fresh = FreshRead::of_silence(context);
    if !fresh.confirms(allowed.max(context.record.requests.evidence().ready_pod_seen), context.now.mono) {
        return Step::confirm(context, ApiRead::ConfirmSilence(context.node().into()));
    }
    Step::Write(ApiWrite::MarkPodNotReady(pod.pod().clone()), Some(fresh))
}

/// A pool that only leaves pods unmarked holds no eviction, so its gate is left out: it would hide what does.
pub fn gates(context: &NodeContext) -> Vec<Gate> {
    gate(context).filter(|_| context.pool().is_none_or(|pool| pool.mark_pods)).into_iter().collect()
}

/// `None` unless the node is Unknown and has a Ready pod.
fn gate(context: &NodeContext) -> Option<Gate> {
    // Stock marks pods only when it gives the verdict itself.
    let is_ours = context.settings().lifecycle || context.node().powered_off || proof::is_fenced(context);
    let wanted = is_ours && context.node().is_unknown() && context.pods().iter().any(|pod| pod.pod().ready);
    wanted.then(|| holds::gate(context, Disruption::MarkPods))
}
