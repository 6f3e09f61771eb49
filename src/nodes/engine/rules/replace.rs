//! Early replacement: after a lone loss, a suspect's interchangeable pods are evicted through the Eviction API (R1).

use std::time::Duration;

use crate::base::time::{Mono, token_interval};
use crate::model::{LifecycleTaint, Pod};
use crate::nodes::engine::facts::{NodeContext, early};
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, Hold, NoReplacement, Suspicion};
use crate::nodes::engine::state::{EarlyEviction, PodRecord, Retry, Zone};

use super::holds::{self, Disruption};
use super::step::{FreshRead, Step};
use super::suspect::{self, Suspect};

/// Evictions that hang behind a webhook must not fill the lane.
const MOST_IN_FLIGHT: usize = 4;
/// The Eviction API lets a pod that is not ready go while its budget seems met, so the budget must first have counted it.
const BUDGETS_COUNT_WITHIN: Duration = Duration::from_secs(5);

/// From when the suspect's eligible pods may go.
pub fn allowed_at(context: &NodeContext, Suspect { suspicion, loss, since }: Suspect) -> Result<Mono, NoReplacement> {
    let NodeContext { state, record, .. } = *context;
    if loss.in_crowd || suspicion == Suspicion::InMassSilence {
        return Err(NoReplacement::NotAlone);
    }
    let has_begun = record.path.replaced_at() >= loss.noticed;
    if record.was_emptied_lately() {
        return Err(NoReplacement::WithinTheHour);
    }
    let gate = holds::gate(context, Disruption::ReplaceEarly);
    if gate.opens == Mono::NEVER {
        return Err(NoReplacement::Held(holds::held(context, gate.hold.unwrap_or(Hold::Starting))));
    }
    let due = since.max(state.uptime.deadline(loss.last_answer, context.settings().stretched(early::REPLACE_AFTER)));
    let its_turn = if has_begun {
        Mono::LONG_AGO
    } else {
        state.witness.replaced_at(record.seat.zone()) + token_interval(context.zone().map_or(0.0, Zone::rate))
    };
    let reconnected = holds::reconnecting_until(context, Some(LifecycleTaint::Unreachable), due);
    Ok(due.max(its_turn).max(gate.opens).max(reconnected).max(loss.pods_changed + BUDGETS_COUNT_WITHIN))
}

pub fn next(context: &NodeContext) -> Step {
    let Ok(suspect) = Suspect::of(context) else { return Step::Idle };
    let Ok(allowed) = allowed_at(context, suspect) else { return Step::Idle };
    if context.now.mono < allowed || !suspect::is_tainted(context) {
        return Step::Wait(allowed);
    }
    let pod = match next_pod(context, suspect) {
        Ok(pod) => pod,
        Err(step) => return *step,
    };
    let fresh = FreshRead::of_taints(context);
    if !fresh.confirms(allowed, context.now.mono) {
        return Step::confirm(context, ApiRead::ConfirmTaints(context.node().into()));
    }
    Step::Write(ApiWrite::ReplaceEarly(pod.clone()), Some(fresh))
}

fn next_pod<'a>(context: &NodeContext<'a>, suspect: Suspect<'a>) -> Result<&'a Pod, Box<Step>> {
    let tried = suspect.loss.evictions();
    let is_free = |record: &&PodRecord| record.free_at(Retry::Free) != Mono::NEVER;
    let may_be_eligible = |pod: &&Pod| {
        let is_out = pod.terminating || pod.finished || pod.stateful || tried.contains_key(&pod.uid);
        !is_out && early::may_have_default_toleration(pod)
    };
    let mut candidates = context.pods().iter().filter(is_free).map(PodRecord::pod).filter(may_be_eligible).peekable();
    candidates.peek().ok_or(Step::Idle)?;
    if tried.values().filter(|it| **it == EarlyEviction::InFlight).count() >= MOST_IN_FLIGHT {
        return Err(Step::Busy(Mono::NEVER).into());
    }
    let (profiles, services) = (suspect.profiles(context)?, suspect.services(context)?);
    let serves = |node: &_, pod: &_| early::serves(context.state, node, pod);
    let is_eligible = |pod: &&Pod| {
        let profile = profiles.iter().find(|profile| profile.pod == pod.uid);
        profile.is_some_and(|profile| early::ineligible(pod, profile, services, &serves).is_none())
    };
    candidates.find(is_eligible).ok_or_else(|| Step::Idle.into())
}
