//! Compares each new version of an object with the one that is held, and says what has happened.
//!
//! It only reads the engine's state, and must see a version before that is stored.

use crate::base::text::one_line;
use crate::base::time::{Wall, brief};
use crate::model::{ConditionStatus, FenceState, Name, Node, OUT_OF_SERVICE, Pod};
use crate::nodes::config::pause::{Pause, Scope};

use super::protocol::{NodeHappening, Observation, Tolerance};
use super::rules::{NodeContext, evict};

fn about(context: &NodeContext, what: NodeHappening) -> Observation {
    Observation::Node { node: context.node().into(), zone: context.record.seat.zone().clone(), what }
}

/// A node in the first list. Its state may have changed while no replica was running.
pub fn found_node(node: &Node) -> Option<Observation> {
    let what = readiness(node, None, false)?;
    Some(Observation::Node { node: node.into(), zone: Name::from(node.zone_key()), what })
}

fn readiness(node: &Node, heard: Option<Wall>, rebooted: bool) -> Option<NodeHappening> {
    let ready = node.ready?;
    let (status, since) = (ready.status, ready.transition);
    Some(NodeHappening::Ready { status, since, heard, powered_off: node.powered_off, rebooted })
}

pub fn changed_node(context: &NodeContext, new: &Node) -> Vec<Observation> {
    let old = context.node();
    let mut happenings = Vec::new();
    // A node that has just joined is not Ready yet, which is no outage.
    if old.status() != new.status() && (old.ready.is_some() || new.status() != Some(ConditionStatus::False)) {
        let heard = context.record.health.heard_at().and_then(|heard| context.now.wall_at(heard));
        happenings.extend(readiness(new, heard, context.record.has_rebooted_since_ready(new)));
    }
    if new.is_released() && (!old.is_released() || old.release_note != new.release_note) {
        happenings.push(NodeHappening::Released(new.release_note.as_deref().cloned().unwrap_or_default()));
    }
    happenings.extend(fence_step(old, new).map(NodeHappening::Fence));
    happenings.into_iter().map(|what| about(context, what)).collect()
}

fn fence_step(old: &Node, new: &Node) -> Option<String> {
    let state = |node: &Node| node.fence.as_ref().map(|record| record.state);
    let tainted_at = |node: &Node| node.out_of_service().map(|position| node.taints[position].added);
    Some(match (new.own_fence(), tainted_at(new)) {
        (_, taint) if taint == tainted_at(old) => match state(new).filter(|_| state(new) != state(old))? {
            FenceState::PoweringOff => "its power-off began".to_owned(),
            FenceState::On => "powered on again".to_owned(),
            FenceState::Running => "it posted from its old boot, so it had not been off".to_owned(),
            FenceState::Off => return None,
        },
        (Some(record), _) if record.confirmed => {
            format!("fenced: confirmed off by {}: {}", one_line(&record.by, 100), one_line(&record.reason, 250))
        }
        (Some(record), _) => format!("fenced: {}", one_line(&record.reason, 250)),
        (None, Some(_)) => "somebody set its out-of-service taint".to_owned(),
        (None, None) => "back in service: its out-of-service taint is gone".to_owned(),
    })
}

/// `is_gone` says that `new` is the pod's last version.
pub fn changed_pod(context: &NodeContext, new: &Pod, is_gone: bool) -> Option<Observation> {
    let record = context.state.pods.get(&new.node, &new.uid).filter(|record| record.pod().version < new.version)?;
    if new.disrupted_by_taint && (new.terminating || is_gone) {
        return evicted_pod(context, new);
    }
    let is_marked = record.pod().ready && !new.ready && !new.terminating && context.node().is_unknown();
    is_marked.then(|| about(context, NodeHappening::PodMarked))
}

/// The watch and the reply to our own DELETE both tell of it, in either order. Only the first counts.
pub fn evicted_pod(context: &NodeContext, pod: &Pod) -> Option<Observation> {
    let record = context.state.pods.get(&pod.node, &pod.uid).filter(|record| !record.pod().terminating)?;
    let why = match evict::first_cause(context, record) {
        Some((taint, _)) if *taint.key == *OUT_OF_SERVICE => "the node is out of service".to_owned(),
        Some((_, Tolerance::Timed(span))) => format!("{} toleration ran out", brief(span)),
        Some((_, Tolerance::Capped(span))) => format!("the pool's cap of {} ran out", brief(span)),
        Some((taint, Tolerance::None | Tolerance::Endless)) => format!("no toleration of {}", taint.key),
        None => "for a NoExecute taint".to_owned(),
    };
    let name = format!("{}/{}", pod.namespace, pod.name);
    Some(about(context, NodeHappening::PodEvicted { pod: name, stateful: pod.stateful, why }))
}

/// `found` says that there is no earlier state to compare with.
pub fn changed_pause(old: Option<&Pause>, new: Option<&Pause>, found: bool, now: Wall) -> Vec<Observation> {
    let in_force = |pause: Option<&Pause>| -> Vec<Scope> {
        pause.into_iter().flat_map(Pause::scopes).filter(|scope| scope.holds_at(now)).cloned().collect()
    };
    let (old, new) = (in_force(old), in_force(new));
    let ended = old.iter().filter(|old| new.iter().all(|new| !new.selector.is_same_as(&old.selector)));
    let begun = new.iter().filter(|new| !old.contains(new)).cloned().map(|scope| Observation::Paused { scope, found });
    ended.cloned().map(Observation::Resumed).chain(begun).collect()
}
