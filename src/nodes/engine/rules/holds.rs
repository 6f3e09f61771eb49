//! Every reason to keep back a step that takes pods out of service, as one table.

use strum::VariantArray;

use crate::base::time::{Mono, token_interval};
use crate::model::LifecycleTaint;
use crate::nodes::engine::facts::{NodeContext, deadlines, proof};
use crate::nodes::engine::protocol::{Contact, Gate, Held, Hold, HoldCause};
use crate::nodes::engine::state::Zone;

/// A mass silence keeps a pod in a Service that can do without it for this many of its node's grace periods.
const GRACES_IN_SERVICE: u32 = 6;

/// A step that takes pods out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    MarkPods,
    /// The same, for pods whose Service has a ready endpoint on a node that is heard.
    MarkServedPods,
    /// Adding a NoExecute taint.
    Taint(LifecycleTaint),
    /// The same, for a node that already stands in its zone's queue.
    TaintFromQueue(LifecycleTaint),
    /// Deleting pods for one of our taints, or with `None` for somebody else's.
    Evict(Option<LifecycleTaint>),
    /// Fencing a node whose machine reads Off, or turning it on again.
    ProvenOff,
    PowerOff,
    /// Marking a suspect's endpoints, and its taint. The witness has its own rule for a mass silence.
    Suspect,
    ReplaceEarly,
}

/// A disruption, in the terms that holds ask about.
#[derive(Clone, Copy)]
struct Case {
    disruption: Disruption,
    marks: bool,
    evicts: bool,
    /// The step follows from the node's Ready condition, and not from somebody else's taint.
    for_readiness: bool,
    /// The step rests on the node's silence, and not on anything that its kubelet said.
    for_silence: bool,
}

impl Case {
    fn of(context: &NodeContext, disruption: Disruption) -> Self {
        let taint = match disruption {
            Disruption::MarkPods
            | Disruption::MarkServedPods
            | Disruption::ProvenOff
            | Disruption::PowerOff
            | Disruption::Suspect
            | Disruption::ReplaceEarly => Some(LifecycleTaint::Unreachable),
            Disruption::Taint(taint) | Disruption::TaintFromQueue(taint) => Some(taint),
            Disruption::Evict(taint) => taint,
        };
        // A `not-ready` taint on an Unknown node is about to be swapped, and must not slip through first.
        let is_silent = taint.is_some_and(|taint| taint == LifecycleTaint::Unreachable || context.node().is_unknown());
        let marks = matches!(disruption, Disruption::MarkPods | Disruption::MarkServedPods);
        let has_proof = disruption == Disruption::ProvenOff || (marks && proof::is_fenced(context));
        let for_silence = is_silent && !has_proof;
        let evicts = matches!(disruption, Disruption::Evict(_) | Disruption::ReplaceEarly);
        Self { disruption, marks, evicts, for_readiness: taint.is_some(), for_silence }
    }

    /// A deletion that the kubelet would call off by posting Ready, if it could get through.
    fn awaits_kubelet(self) -> bool {
        self.evicts && self.for_readiness
    }
}

struct Row {
    applies_to: fn(Case) -> bool,
    /// `nodepulse release` lifts the hold for one node.
    passed_by_release: bool,
    /// When the hold ends. `NEVER` means that this takes an input, and a past moment that it is not in force.
    until: fn(&NodeContext, Case) -> Mono,
    cause: fn(&NodeContext) -> HoldCause,
}

fn row(hold: Hold) -> Row {
    match hold {
        Hold::Starting => {
            Row { applies_to: |_| true, passed_by_release: false, until: starting_until, cause: starting_cause }
        }
        Hold::Paused => Row {
            applies_to: |case| !case.marks,
            passed_by_release: false,
            until: |context, _| context.state.controls.paused_until(&context.node().labels, context.now),
            cause: pause_cause,
        },
        Hold::Policy => {
            Row { applies_to: |_| true, passed_by_release: false, until: policy_until, cause: policy_cause }
        }
        Hold::MassSilence => Row {
            applies_to: |case| case.for_silence && case.disruption != Disruption::Suspect,
            passed_by_release: true,
            until: mass_silence_until,
            cause: mass_silence_cause,
        },
        Hold::FullDisruption => Row {
            applies_to: |case| case.for_readiness && !case.marks && case.disruption != Disruption::ProvenOff,
            passed_by_release: true,
            until: |context, _| while_true(context.state.zones.has_full_disruption_around(&context.record.seat)),
            cause: |_| HoldCause::NoNodeIsReady,
        },
        Hold::ZoneBrake => Row {
            applies_to: |case| {
                matches!(case.disruption, Disruption::Taint(_) | Disruption::PowerOff | Disruption::ReplaceEarly)
            },
            passed_by_release: true,
            until: |context, _| while_true(zone_rate(context) <= 0.0),
            cause: |context| {
                HoldCause::of_brake(context.zone().map(Zone::tally).unwrap_or_default(), context.settings())
            },
        },
        Hold::RateLimit => Row {
            applies_to: |case| matches!(case.disruption, Disruption::TaintFromQueue(_)),
            passed_by_release: true,
            until: rate_limit_until,
            cause: |context| HoldCause::OneNodeEvery(token_interval(zone_rate(context))),
        },
        Hold::Blind => Row {
            applies_to: |case| case.for_silence || case.awaits_kubelet(),
            passed_by_release: false,
            until: |context, _| while_true(context.is_blind()),
            cause: |context| HoldCause::Blind(context.state.uptime.trouble()),
        },
        Hold::Unconfirmed => Row {
            applies_to: |case| case.for_silence,
            passed_by_release: true,
            until: |context, _| while_true(context.state.mass_silence.suspects(context.record.name())),
            cause: |_| HoldCause::ListingLeases,
        },
        Hold::Returning => Row {
            applies_to: |case| case.evicts && case.for_silence,
            passed_by_release: false,
            until: |context, _| returning_until(context),
            cause: |_| HoldCause::AwaitsStatusPost,
        },
        Hold::Reconnecting => Row {
            applies_to: Case::awaits_kubelet,
            passed_by_release: false,
            until: |context, _| first_reconnection(context),
            cause: |_| HoldCause::ServerJustBack,
        },
    }
}

pub fn gate(context: &NodeContext, disruption: Disruption) -> Gate {
    let case = Case::of(context, disruption);
    let released = honours_release(context);
    let mut gate = Gate::OPEN;
    for &hold in Hold::VARIANTS {
        let row = row(hold);
        if !(row.applies_to)(case) || (released && row.passed_by_release) {
            continue;
        }
        let until = (row.until)(context, case);
        gate.opens = gate.opens.max(until);
        if until > context.now.mono && gate.hold.is_none() {
            gate.hold = Some(hold);
            gate.hold_ends = until;
        }
    }
    gate
}

/// The hold, with its present cause.
pub fn held(context: &NodeContext, hold: Hold) -> Held {
    Held { hold, cause: (row(hold).cause)(context) }
}

/// Every hold that would keep pods on a node that is not Ready, even if it were released.
pub fn past_release(context: &NodeContext) -> impl Iterator<Item = Hold> {
    let case = context.node().lifecycle_taint().map(|taint| Case::of(context, Disruption::Evict(Some(taint))));
    Hold::VARIANTS.iter().copied().filter(move |hold| {
        let row = row(*hold);
        let applies = |case| (row.applies_to)(case) && (row.until)(context, case) > context.now.mono;
        !row.passed_by_release && case.is_some_and(applies)
    })
}

/// While stock does the tainting, `nodepulse release` says that it is not in force, so it must not be.
pub fn honours_release(context: &NodeContext) -> bool {
    context.settings().lifecycle && context.node().is_released()
}

fn while_true(applies: bool) -> Mono {
    if applies { Mono::NEVER } else { Mono::LONG_AGO }
}

/// Until when a pod that is `due` for this taint waits after blind time (E3). The gate knows this of the node's
/// first pod only.
pub fn reconnecting_until(context: &NodeContext, taint: Option<LifecycleTaint>, due: Mono) -> Mono {
    let blind = context.state.uptime.blind();
    let waits = blind.recovered_at() > due && Case::of(context, Disruption::Evict(taint)).awaits_kubelet();
    if waits { blind.recovered_for(due) } else { Mono::LONG_AGO }
}

fn first_reconnection(context: &NodeContext) -> Mono {
    let blind = context.state.uptime.blind();
    if blind.recovered_at() <= context.now.mono {
        return Mono::LONG_AGO;
    }
    let due = deadlines::first_deadline(context);
    Some(blind.recovered_for(due)).filter(|until| *until > due).unwrap_or(Mono::LONG_AGO)
}

/// A kubelet renews within seconds of its return, and may post Ready only a minute later (E7).
fn returning_until(context: &NodeContext) -> Mono {
    let until = context.record.health.returning_until(context.grace(), &context.state.uptime);
    // On most returns no pod is due so soon, and there is nothing to tell.
    if until > context.now.mono && until <= deadlines::first_deadline(context) { Mono::LONG_AGO } else { until }
}

/// A new process must load its controls, and needs half a grace period to learn who is quiet (C6).
fn starting_until(context: &NodeContext, case: Case) -> Mono {
    let state = context.state;
    // The pause does not concern marks, but a pool may forbid them.
    let loaded = if case.marks { state.controls.policy().is_some() } else { state.controls.is_loaded() };
    // The process may have started with the API server's return, before the node's kubelet could say that it is well.
    let may_have_healed = |filled: Mono| case.awaits_kubelet() && context.record.health.ready_since() <= filled;
    match state.cluster.filled_at().filter(|_| loaded) {
        None => Mono::NEVER,
        Some(filled) if case.for_silence || may_have_healed(filled) => {
            state.uptime.deadline(filled, context.settings().quiet_after())
        }
        Some(_) => Mono::LONG_AGO,
    }
}

fn starting_cause(context: &NodeContext) -> HoldCause {
    if context.state.cluster.filled_at().is_none() {
        HoldCause::NodesNotListed
    } else if context.state.controls.is_loaded() {
        HoldCause::LearningWhoIsQuiet
    } else {
        HoldCause::ControlsNotLoaded
    }
}

fn pause_cause(context: &NodeContext) -> HoldCause {
    let scope = context.state.controls.pause().and_then(|pause| pause.scope_for(&context.node().labels));
    HoldCause::PausedUntil(scope.and_then(|scope| scope.until))
}

/// A policy that cannot be read may have been meant to forbid any taint or deletion (C8).
fn policy_until(context: &NodeContext, case: Case) -> Mono {
    let pool_forbids = context.pool().is_some_and(|pool| {
        if case.disruption == Disruption::Suspect {
            pool.rules_out_suspects(context.settings())
        } else if case.marks {
            !pool.mark_pods
        } else {
            !pool.evict
        }
    });
    while_true((case.for_readiness && pool_forbids) || (!case.marks && context.state.controls.policy_is_unreadable()))
}

fn policy_cause(context: &NodeContext) -> HoldCause {
    context.pool().map_or(HoldCause::PolicyUnreadable, |pool| HoldCause::Pool(pool.name.clone()))
}

fn mass_silence_until(context: &NodeContext, case: Case) -> Mono {
    let state = context.state;
    let ends = match state.mass_silence.reprieved_at(context.record.name()) {
        _ if state.mass_silence.holds(context.record.name()) => Mono::NEVER,
        Some(ended) => state.uptime.deadline(ended, context.grace()),
        None => Mono::LONG_AGO,
    };
    // The pods of a machine that answers probably serve, also while its kubelet restarts (W3, W9).
    if case.disruption != Disruption::MarkServedPods || context.record.path.contact() == Contact::Answers {
        return ends;
    }
    let patience = context.grace().saturating_mul(GRACES_IN_SERVICE);
    ends.min(state.uptime.deadline(context.record.health.silent_since(), patience))
}

fn mass_silence_cause(context: &NodeContext) -> HoldCause {
    if context.state.mass_silence.includes(context.record.name()) {
        HoldCause::MassSilence
    } else {
        HoldCause::MassSilenceJustEnded
    }
}

fn zone_rate(context: &NodeContext) -> f64 {
    context.zone().map_or(0.0, Zone::rate)
}

/// A node that goes straight through its zone's queue was never held. One that had to wait is held until it is out.
fn rate_limit_until(context: &NodeContext, _: Case) -> Mono {
    let record = context.record;
    let is_next = context.zone().is_some_and(|zone| {
        zone.token_at() <= context.now.mono && zone.queue().front().is_none_or(|front| front == record.name())
    });
    let must_wait = !is_next && !record.requests.patch().is_in_flight();
    while_true(must_wait || record.announced.hold() == Some(Hold::RateLimit))
}
