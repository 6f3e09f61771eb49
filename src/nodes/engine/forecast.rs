//! When each waiting node will get its NoExecute taint. It works on views, so that no reader needs the engine.

use std::collections::BTreeMap;

use crate::base::time::Mono;
use crate::model::Name;

use super::protocol::{NodeView, Overview};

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
