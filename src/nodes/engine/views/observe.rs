//! Compares each new version of an object with the one that is held, and says what has happened.
//!
//! It only reads the engine's state, and must see a version before that is stored.

use crate::base::time::Wall;
use crate::model::{ConditionStatus, FenceState, Name, Node, Note, Pod};
use crate::nodes::config::ledger::StoredLedger;
use crate::nodes::config::pause::{Pause, Scope};
use crate::nodes::engine::facts::{NodeContext, deadlines};
use crate::nodes::engine::protocol::{Event, EvictionCause, FenceStep, NodeEvent};
use crate::nodes::engine::state::{State, is_early_eviction};

/// A node in the first list. Its state may have changed while no replica was running.
pub fn found_node(node: &Node) -> Option<Event> {
    let what = readiness(node, None, false)?;
    Some(Event::Node { node: node.into(), zone: Name::from(node.zone_key()), what })
}

fn readiness(node: &Node, heard: Option<Wall>, rebooted: bool) -> Option<NodeEvent> {
    let ready = node.ready?;
    let (status, since) = (ready.status, ready.transition);
    Some(NodeEvent::Ready { status, since, heard, powered_off: node.powered_off, rebooted, version: node.version })
}

pub fn changed_node(context: &NodeContext, new: &Node) -> Vec<Event> {
    let old = context.node();
    let mut events = Vec::new();
    // A node that has just joined is not Ready yet, which is no outage.
    if old.status() != new.status() && (old.ready.is_some() || new.status() != Some(ConditionStatus::False)) {
        let heard = context.record.health.heard_at().and_then(|heard| context.now.wall_at(heard));
        events.extend(readiness(new, heard, context.record.has_rebooted_since_ready(new)));
    }
    if new.is_released() && (!old.is_released() || old.release_note != new.release_note) {
        events.push(NodeEvent::Released(new.release_note.as_deref().cloned().unwrap_or_default()));
    }
    events.extend(fence_step(old, new).map(NodeEvent::FenceStep));
    events.into_iter().map(|what| context.record.event(what)).collect()
}

fn fence_step(old: &Node, new: &Node) -> Option<FenceStep> {
    let state = |node: &Node| node.fence.as_ref().map(|record| record.state);
    let tainted_at = |node: &Node| node.out_of_service().map(|taint| taint.added);
    Some(match (new.own_fence(), tainted_at(new)) {
        (_, taint) if taint == tainted_at(old) => match state(new).filter(|_| state(new) != state(old))? {
            FenceState::PoweringOff => FenceStep::PowerOffBegan,
            FenceState::On => FenceStep::OnAgain,
            FenceState::Running => FenceStep::WasRunning,
            FenceState::Off => return None,
        },
        (Some(record), _) => FenceStep::Fenced(record.into()),
        (None, Some(_)) => FenceStep::AnothersTaint,
        (None, None) => FenceStep::Lifted,
    })
}

/// The vouches that the ledger has gained.
pub fn changed_ledger(state: &State, new: &StoredLedger) -> Vec<Event> {
    let (Some(old), Ok(Some(new))) = (state.fencing.ledger(), &new.ledger) else { return Vec::new() };
    let gained = new.vouches.iter().filter(|vouch| old.vouches.iter().all(|old| old.at != vouch.at));
    let nodes = gained.flat_map(|vouch| vouch.nodes.keys().map(move |name| (name, &vouch.note)));
    let step = |note: &Note| NodeEvent::FenceStep(FenceStep::Vouched(note.cut()));
    nodes.filter_map(|(name, note)| Some(state.cluster.get(name)?.event(step(note)))).collect()
}

/// `is_gone` says that `new` is the pod's last version. A reply can skip versions, and so show a mark with an eviction.
pub fn changed_pod(context: &NodeContext, new: &Pod, is_gone: bool) -> Vec<Event> {
    let record = context.state.pods.get(&new.node, &new.uid).filter(|record| record.pod().version < new.version);
    let Some(record) = record else { return Vec::new() };
    let is_lost = context.record.path.loss().is_some();
    if is_lost && is_early_eviction(record.pod(), new) {
        let evicted = NodeEvent::PodEvicted { pod: new.full_name(), stateful: new.stateful, why: EvictionCause::Early };
        return vec![context.record.event(evicted)];
    }
    let is_silent = context.node().is_unknown() || is_lost;
    let is_marked = record.pod().ready && !record.pod().terminating && !new.ready && is_silent;
    let is_evicted = (new.disrupted_by_taint || record.is_disrupted_by_taint()) && (new.terminating || is_gone);
    let marked = is_marked.then(|| context.record.event(NodeEvent::PodMarked(new.version)));
    marked.into_iter().chain(is_evicted.then(|| evicted_pod(context, new)).flatten()).collect()
}

/// The watch and the reply to our own DELETE both tell of it, in either order. Only the first counts.
pub fn evicted_pod(context: &NodeContext, pod: &Pod) -> Option<Event> {
    let record = context.state.pods.get(&pod.node, &pod.uid).filter(|record| !record.pod().terminating)?;
    let cause = deadlines::first_cause(context, record);
    let why =
        cause.map_or(EvictionCause::NotKnown, |(taint, tolerance)| EvictionCause::Taint(taint.key.clone(), tolerance));
    let name = pod.full_name();
    Some(context.record.event(NodeEvent::PodEvicted { pod: name, stateful: pod.stateful, why }))
}

/// `found` says that there is no earlier state to compare with.
pub fn changed_pause(old: Option<&Pause>, new: Option<&Pause>, found: bool, now: Wall) -> Vec<Event> {
    let in_force = |pause: Option<&Pause>| -> Vec<Scope> {
        pause.into_iter().flat_map(Pause::scopes).filter(|scope| scope.holds_at(now)).cloned().collect()
    };
    let resumed = |pause: Option<&Pause>| pause.and_then(|pause| pause.resumed.clone());
    let note = resumed(new).filter(|_| resumed(new) != resumed(old)).map(|it| it.note.clone()).unwrap_or_default();
    let (old, new) = (in_force(old), in_force(new));
    let ended = old.iter().filter(|old| !new.iter().any(|new| new.replaces(old)));
    let begun = new.iter().filter(|new| !old.contains(new)).cloned().map(|scope| Event::Paused { scope, found });
    ended.cloned().map(|scope| Event::Resumed { scope, note: note.clone() }).chain(begun).collect()
}
