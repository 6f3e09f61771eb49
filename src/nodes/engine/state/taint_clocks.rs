//! When each of a node's NoExecute taints began (E3).

use crate::base::time::Now;
use crate::model::{Effect, LifecycleTaint, Node, OUT_OF_SERVICE, Taint};
use crate::nodes::engine::protocol::RunningTaint;

/// How a version of a node reached the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// In the first list.
    AtStartup,
    /// Straight after the version before it.
    InOrder,
    /// Versions in between may have been missed.
    AfterGap,
    /// In one look at the cluster, from which an estimate is made. Stored times are all that there is.
    Estimated,
}

pub fn running_taints(node: &Node, before: &[RunningTaint], arrival: Arrival, now: Now) -> Vec<RunningTaint> {
    let no_execute = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    let running = no_execute.map(|taint| {
        let stored = taint.added.filter(|_| trusts_time_added(taint, arrival));
        let start = match continued(taint, before, arrival) {
            Some(old) => old.start,
            None => stored.map_or(now.mono, |added| now.restore(added)),
        };
        RunningTaint { key: taint.key.clone(), value: taint.value.clone(), added: taint.added, start }
    });
    running.collect()
}

/// Anybody can write any `timeAdded`, and a copied manifest carries an old one.
fn trusts_time_added(taint: &Taint, arrival: Arrival) -> bool {
    match arrival {
        Arrival::AtStartup => LifecycleTaint::of_key(&taint.key).is_some(),
        Arrival::InOrder | Arrival::AfterGap => false,
        Arrival::Estimated => true,
    }
}

/// The earlier taint whose clock runs on: the same one, or the other of `not-ready` and `unreachable`.
fn continued<'a>(taint: &Taint, before: &'a [RunningTaint], arrival: Arrival) -> Option<&'a RunningTaint> {
    let is_lifecycle = LifecycleTaint::of_key(&taint.key).is_some();
    let same = before.iter().find(|old| old.key == taint.key && old.value == taint.value);
    let swapped = || before.iter().find(|old| is_lifecycle && old.lifecycle().is_some());
    // After a gap, a different `timeAdded` can mean that the taint went and came back unseen.
    // On `out-of-service` it always marks a new fence.
    let may_be_restamped = arrival == Arrival::InOrder && *taint.key != *OUT_OF_SERVICE;
    same.or_else(swapped).filter(|old| old.added == taint.added || may_be_restamped)
}
