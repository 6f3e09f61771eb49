//! Suspects: a node that is lost and late gets a NoSchedule taint, and its endpoints leave their Services (W5 to W9).
//!
//! Both are cheap to undo, so neither needs proof.

use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{Effect, LifecycleTaint, Profile, SUSPECT_TAINT, Services, Taint, UNREACHABLE};
use crate::nodes::engine::facts::{NodeContext, early};
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, NodePatch, PatchReason, Suspicion};
use crate::nodes::engine::state::{Break, OnDemand, PodRecord, PodWrite};

use super::holds::{self, Disruption};
use super::step::{FreshRead, Step};

/// How long a read of the Services, or of the pods' owners, is used.
const FOUND_HOLDS_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Suspect<'a> {
    pub suspicion: Suspicion,
    pub loss: &'a Break,
    /// A live read must show the node unheard after this.
    pub since: Mono,
}

impl<'a> Suspect<'a> {
    /// `Err` has the first moment at which time alone may make it one.
    pub fn of(context: &NodeContext<'a>) -> Result<Self, Mono> {
        let NodeContext { state, record, now } = *context;
        let loss = context.loss().filter(|_| !context.node().is_being_emptied()).ok_or(Mono::NEVER)?;
        let two_signs_at = context.two_signs_at();
        if now.mono < two_signs_at {
            return Err(two_signs_at);
        }
        let suspicion =
            if state.mass_silence.includes(record.name()) { Suspicion::InMassSilence } else { Suspicion::Suspect };
        if loss.last_dialled() < state.witness.believed_from(context.node(), suspicion) {
            return Err(Mono::NEVER);
        }
        // After an API outage, kubelets come back one by one.
        let reconnected = holds::reconnecting_until(context, Some(LifecycleTaint::Unreachable), two_signs_at);
        let since = two_signs_at.max(reconnected).max(holds::gate(context, Disruption::Suspect).opens);
        if now.mono < since { Err(since) } else { Ok(Self { suspicion, loss, since }) }
    }

    /// The Services, as a list has shown them since the loss. `Err` is the step that gets one.
    pub fn services(self, context: &NodeContext<'a>) -> Result<&'a Services, Box<Step>> {
        found(context, &context.state.witness.services, self.loss.noticed, ApiRead::ListServices)
    }

    /// The same for what the pods and their owners say. A pod that has changed may have opted out.
    pub fn profiles(self, context: &NodeContext<'a>) -> Result<&'a Vec<Profile>, Box<Step>> {
        let since = self.loss.noticed.max(self.loss.pods_changed);
        found(context, &self.loss.profiles, since, ApiRead::ReadOwners(context.node().into()))
    }
}

fn found<'a, T: Default>(
    context: &NodeContext,
    list: &'a OnDemand<T>,
    since: Mono,
    read: ApiRead,
) -> Result<&'a T, Box<Step>> {
    let now = context.now.mono;
    if list.sent() >= since && now < list.sent() + FOUND_HOLDS_FOR {
        Ok(list.found())
    } else if now < list.free_at() {
        Err(Step::Busy(list.free_at()).into())
    } else {
        Err(Step::Read(read).into())
    }
}

/// The moments at which something that the witness's steps rest on begins or stops to hold.
pub fn wakes(context: &NodeContext) -> impl Iterator<Item = Mono> {
    let of_taint = context.node().taint_position(SUSPECT_TAINT).map(|_| context.late_at());
    let of_loss = context.loss().map(|loss| {
        let [services, profiles] = [context.state.witness.services.sent(), loss.profiles.sent()];
        [context.two_signs_at(), loss.expires(), services + FOUND_HOLDS_FOR, profiles + FOUND_HOLDS_FOR]
    });
    of_taint.into_iter().chain(of_loss.into_iter().flatten())
}

/// Whether replacements are kept off the node.
pub fn is_tainted(context: &NodeContext) -> bool {
    let is_skipped = context.settings().dry_run;
    is_skipped || [SUSPECT_TAINT, UNREACHABLE].iter().any(|key| context.node().taint_position(key).is_some())
}

pub fn next_taint(context: &NodeContext) -> Step {
    let (node, settings) = (context.node(), context.settings());
    let is_unreachable = node.taint_position(UNREACHABLE).is_some();
    if let Some(patch) = NodePatch::lift_suspect(node) {
        // A leader whose witness is off lifts it too.
        let writes_nodes = settings.witness || settings.lifecycle || settings.fencing;
        let is_heard = context.record.health.heard_at().is_some() && context.now.mono < context.late_at();
        let is_due = writes_nodes && (is_heard || is_unreachable);
        return if is_due { write(context, patch, PatchReason::NoLongerSuspect, None) } else { Step::Idle };
    }
    let suspect = match Suspect::of(context) {
        Ok(suspect) if suspect.suspicion == Suspicion::Suspect && !is_unreachable => suspect,
        Ok(_) => return Step::Idle,
        Err(at) => return Step::Wait(at),
    };
    let free_at = context.record.requests.suspect().free_at();
    if context.now.mono < free_at {
        return Step::Busy(free_at);
    }
    let fresh = FreshRead::of_silence(context);
    if !fresh.confirms(suspect.since, context.now.mono) {
        return Step::confirm(context, ApiRead::ConfirmSilence(node.into()));
    }
    let added = Some(context.now.wall);
    let taint = Taint { key: SUSPECT_TAINT.into(), value: "".into(), effect: Effect::NoSchedule, added };
    let patch = NodePatch { add: vec![taint], first_taints: node.taints.is_empty(), ..NodePatch::default() };
    write(context, patch, PatchReason::Suspect, Some(fresh))
}

fn write(context: &NodeContext, patch: NodePatch, why: PatchReason, fresh: Option<FreshRead>) -> Step {
    let free_at = context.record.requests.suspect().free_at();
    if context.now.mono < free_at {
        return Step::Busy(free_at);
    }
    Step::Write(ApiWrite::PatchNode { node: context.node().into(), patch, why }, fresh)
}

pub fn next_mark(context: &NodeContext) -> Step {
    let state = context.state;
    let suspect = match Suspect::of(context) {
        Ok(suspect) => suspect,
        Err(at) => return Step::Wait(at),
    };
    // Writes that hang behind a webhook are left to the ordinary time, which has a lane for them.
    let is_candidate = |record: &&PodRecord| {
        let pod = record.pod();
        pod.ready && !pod.terminating && !state.obstructions.blocks(pod, PodWrite::Mark)
    };
    let candidates = || context.pods().iter().filter(is_candidate);
    if candidates().next().is_none() {
        return Step::Idle;
    }
    let services = match suspect.services(context) {
        Ok(services) => services,
        Err(step) => return *step,
    };
    let serves = |node: &_, pod: &_| early::serves(state, node, pod);
    let free_at = |pod: &PodRecord| pod.free_at(pod.mark_retry());
    let may_go = candidates().filter(|record| early::stays_ready(record.pod(), services, &serves).is_none());
    let Some(pod) = may_go.min_by_key(|pod| free_at(pod)) else { return Step::Idle };
    if context.now.mono < free_at(pod) {
        return Step::Busy(free_at(pod));
    }
    let fresh = FreshRead::of_silence(context);
    if !fresh.confirms(suspect.since.max(context.record.requests.evidence().ready_pod_seen), context.now.mono) {
        return Step::confirm(context, ApiRead::ConfirmSilence(context.node().into()));
    }
    Step::Write(ApiWrite::MarkEndpointNotReady(pod.pod().clone()), Some(fresh))
}
