//! Makes the views that metrics and the report are built from, and works out from them when each taint will come.

use std::collections::BTreeMap;

use crate::base::time::Mono;
use crate::model::{LifecycleTaint, Name};
use crate::nodes::engine::facts::{Devices, NodeContext, deadlines};
use crate::nodes::engine::protocol::{
    FenceView, FencingView, GatedTaint, Hold, NodeDetail, NodeView, Overview, PodDeadline, RefusedEviction,
    RunningTaint, SuspectView, ZoneView,
};
use crate::nodes::engine::rules::holds::{self, Disruption};
use crate::nodes::engine::rules::suspect::Suspect;
use crate::nodes::engine::rules::{evict, fence, no_execute, replace, stranded, verdict};
use crate::nodes::engine::state::{EarlyEviction, PodRecord, State};

pub fn overview(state: &State) -> Overview {
    let zones = state.zones.iter().map(|(key, zone)| ZoneView {
        key: key.clone(),
        tally: zone.tally(),
        state: zone.state(),
        rate: zone.rate(),
        tokens: zone.tokens(),
    });
    Overview {
        leading: state.controls.is_leading(),
        caches_full: state.cluster.filled_at().is_some() && state.pods.are_listed() && state.controls.is_loaded(),
        probes_succeed: state.uptime.probes_succeed(),
        trouble: state.uptime.trouble(),
        blind_since: state.uptime.blind().since(),
        blind_total: state.uptime.blind().total(),
        mass_silence: state.mass_silence.is_confirmed(),
        wave: state.mass_silence.count().cloned(),
        full_disruption: state.zones.in_full_disruption(),
        pause: state.controls.pause().cloned(),
        policy: state.controls.policy().cloned().unwrap_or_default(),
        zones: zones.collect(),
        fencing: state.fencing.setup().map(|setup| FencingView {
            groups: setup.file.as_ref().map_or(0, |file| file.groups.len()),
            nodes: state.fencing.members(),
            stopped: state.fencing.stopped(),
            ledger_error: state.fencing.keeper.write_error().cloned(),
            latched: state.fencing.ledger().into_iter().flat_map(|ledger| ledger.latched.iter().cloned()).collect(),
        }),
    }
}

pub fn node(context: &NodeContext) -> NodeView {
    let record = context.record;
    let node = record.node();
    let is_stalled = record.due_steps.stalled(context.now.mono).next().is_some();
    let is_calm = node.is_ready() && !record.seat.is_quiet() && record.taints().is_empty() && !is_stalled;
    let fence = fence::view(context);
    let suspect = Suspect::of(context).ok().map(|it| SuspectView { replace_at: replace::allowed_at(context, it) });
    NodeView {
        zone: record.seat.zone().clone(),
        ready: node.status(),
        probe_timestamp: record.health.probe_timestamp(),
        lease_renew_time: record.health.lease_renew_time(),
        ready_transition_time: record.health.ready_transition_time(),
        heard: record.health.heard_at(),
        quiet: record.seat.is_quiet(),
        grace: context.grace(),
        pool: record.pool(),
        unknown_at: if node.is_unknown() { Mono::NEVER } else { verdict::deadline(context) },
        devices_known_by: Devices::of(context).and_then(|devices| devices.known_by()),
        may_hibernate: Devices::of(context).is_some_and(|devices| devices.may_hibernate()),
        contact: context.settings().witness.then(|| record.path.contact()),
        detail: (!is_calm || fence.is_some() || suspect.is_some()).then(|| Box::new(detail(context, fence, suspect))),
    }
}

fn detail(context: &NodeContext, fence: Option<FenceView>, suspect: Option<SuspectView>) -> NodeDetail {
    let record = context.record;
    let timed = || context.pods().iter().filter(|pod| pod.is_timed());
    let refusal = |record: &PodRecord| {
        let pod = record.pod();
        let (is_early, cause) = match context.record.path.loss().and_then(|loss| loss.evictions().get(&pod.uid)) {
            _ if record.is_timed() && record.refusal().is_some() => (false, record.refusal()?),
            Some(EarlyEviction::Refused(cause)) if !pod.terminating => (true, cause.as_str()),
            Some(_) | None => return None,
        };
        Some(RefusedEviction {
            is_early,
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            cause: cause.to_owned(),
        })
    };
    let allowed_at = evict::allowed_at(context);
    let deadline = |pod| PodDeadline { due: deadlines::deadline(context, pod), allowed: allowed_at(pod) };
    let gated = |taint: &RunningTaint| GatedTaint { taint: taint.clone(), gate: evict::gate(context, taint) };
    // A mass silence shows from its confirmation, before the first verdict, so that its alert is not late.
    let in_mass_silence =
        record.seat.is_quiet() && !holds::honours_release(context) && context.state.mass_silence.holds(record.name());
    let hold = record.announced.hold().into_iter().chain(in_mass_silence.then_some(Hold::MassSilence)).min();
    let shown = |hold| holds::held(context, hold);
    NodeDetail {
        hold: hold.map(shown),
        holds_past_release: holds::past_release(context).map(shown).collect(),
        in_mass_silence,
        released: record.node().is_released(),
        paused_until: context.state.controls.paused_until(&record.node().labels, context.now),
        stuck_pods: deadlines::stuck_pods(context),
        stranded: stranded::view(context, fence.as_ref()),
        taint_from: taint_from(context),
        ticket: context.zone().and_then(|zone| zone.queue().ticket(record.name())),
        taints: deadlines::taints(context).map(gated).collect(),
        pods: timed().map(deadline).collect(),
        refusals: context.pods().iter().filter_map(refusal).collect(),
        stalls: record.due_steps.stalled(context.now.mono).cloned().collect(),
        fence,
        suspect,
    }
}

fn taint_from(context: &NodeContext) -> Option<Mono> {
    if let Some(gate) = no_execute::gate(context) {
        return Some(gate.opens);
    }
    let awaits_verdict =
        context.settings().lifecycle && context.record.seat.is_quiet() && context.node().lifecycle_taint().is_none();
    awaits_verdict.then(|| {
        let gate = holds::gate(context, Disruption::Taint(LifecycleTaint::Unreachable));
        gate.opens.max(verdict::deadline(context))
    })
}

/// A node that waits for its NoExecute taint. The order of the fields is the order of the queue.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct QueuedNode<'a> {
    earliest: Mono,
    ticket: Option<u64>,
    name: &'a Name,
    zone: &'a Name,
    released: bool,
}

/// Serves each zone's queue from a copy of its own bucket.
pub fn taint_times<'a>(overview: &Overview, nodes: &'a [(Name, NodeView)], now: Mono) -> BTreeMap<&'a Name, Mono> {
    let queued = nodes.iter().filter_map(|(name, view)| {
        let detail = view.detail.as_ref()?;
        let earliest = detail.taint_from?.max(now);
        Some(QueuedNode { earliest, ticket: detail.ticket, name, zone: &view.zone, released: detail.released })
    });
    let mut queue: Vec<_> = queued.collect();
    queue.sort_unstable();
    let mut buckets: BTreeMap<_, _> = overview.zones.iter().map(|zone| (&zone.key, zone.tokens)).collect();
    let serve = |node: QueuedNode<'a>| {
        let mut at = node.earliest;
        // A released node needs no token.
        if let Some(tokens) = buckets.get_mut(node.zone).filter(|_| !node.released) {
            at = at.max(tokens.token_at());
            tokens.spend(at);
        }
        (node.name, at)
    };
    queue.into_iter().map(serve).collect()
}
