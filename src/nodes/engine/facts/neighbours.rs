//! What the other nodes and their pods mean for the power-off of this one (F3).

use std::time::Duration;

use crate::model::{Node, Placement, Pod, Taint};
use crate::nodes::config::ledger::PowerOff;
use crate::nodes::engine::state::{NodeRecord, PodRecord, State};

use super::NodeContext;

/// A pod that has not come back within this is not waited for. Its StatefulSet may be gone.
const REPLICA_AWAITED_FOR: Duration = Duration::from_secs(24 * 3600);

fn others<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a NodeRecord> {
    let name = context.record.name();
    context.state.cluster.nodes().filter(move |record| record.name() != name)
}

fn is_well(record: &NodeRecord) -> bool {
    record.node().is_ready() && !record.seat.is_quiet()
}

fn open_nodes<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a Node> {
    others(context).filter(|record| is_well(record) && !record.node().unschedulable).map(NodeRecord::node)
}

/// Whether a node is Ready and heard that keeps away no pod which this one took.
pub fn another_takes_pods(context: &NodeContext) -> bool {
    let own = || context.node().repelling_taints().filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
    let is_shared = |taint: &Taint| own().any(|own| own.key == taint.key && own.value == taint.value);
    open_nodes(context).any(|node| node.repelling_taints().all(is_shared))
}

pub fn has_room_for(context: &NodeContext, pod: &Pod, placement: &Placement) -> bool {
    let State { pods, cluster, .. } = context.state;
    let siblings = pods.all().filter(|other| is_in_same_set(pod, other) && other.uid != pod.uid && !other.finished);
    let fits = placement.fits(siblings.filter_map(|it| cluster.get(&it.node)).map(NodeRecord::node));
    !pod.keeps_data_on_host() && open_nodes(context).any(fits)
}

/// Whether the control plane keeps its quorum without this member. Its etcd may be well though its kubelet is not.
pub fn control_plane_can_spare(context: &NodeContext) -> bool {
    let peers: Vec<&NodeRecord> = others(context).filter(|record| !record.node().is_worker()).collect();
    let etcd_on = |record: &NodeRecord| {
        context.state.pods.on(record.name()).iter().map(PodRecord::pod).filter(|pod| pod.is_etcd())
    };
    let members: Vec<&Pod> = peers.iter().flat_map(|record| etcd_on(record)).collect();
    peers.len() >= 2
        && peers.iter().all(|record| is_well(record))
        && members.iter().all(|pod| pod.ready)
        && (members.len() >= 2 || etcd_on(context.record).next().is_none())
}

pub fn stateful_pods<'a>(state: &'a State, node: &str) -> impl Iterator<Item = &'a Pod> + use<'a> {
    state.pods.on(node).iter().map(PodRecord::pod).filter(|pod| pod.stateful && !pod.finished)
}

/// A pod of one of the node's StatefulSets that must be Ready again before this machine loses power.
pub fn awaited_replica(context: &NodeContext) -> Option<String> {
    unreplaced_replica(context).or_else(|| lower_replica(context))
}

/// It was on a machine that we have powered off.
fn unreplaced_replica(context: &NodeContext) -> Option<String> {
    let NodeContext { state, record, now } = *context;
    let own = || stateful_pods(state, record.name());
    let is_sibling = |name: &str| {
        let set = name.split_once('/').and_then(|(namespace, pod)| Some((namespace, pod.rsplit_once('-')?.0)));
        let is_in_set = |pod: &Pod| pod.place_in_set().is_some_and(|(own, _)| Some((&*pod.namespace, own)) == set);
        own().any(is_in_set) && own().all(|pod| pod.full_name() != name)
    };
    let is_settled = |entry: &PowerOff, name: &str| {
        let is_it = |pod: &&Pod| pod.stateful && name.split_once('/') == Some((&pod.namespace, &pod.name));
        let serves = |pod: &Pod| pod.ready && !pod.terminating && state.cluster.get(&pod.node).is_some_and(is_well);
        // Its successor has lost a node too, and may be waiting for this one. The ordinals then decide.
        let is_silent_again =
            |pod: &Pod| pod.node != entry.node && state.cluster.get(&pod.node).is_some_and(|it| it.seat.is_quiet());
        state.pods.all().filter(is_it).any(|pod| serves(pod) || is_silent_again(pod))
    };
    let entries = state.fencing.ledger()?.power_offs.iter().filter(|entry| entry.node != *record.name());
    let recent = entries.filter(|entry| now.mono < now.mono_at(entry.at) + REPLICA_AWAITED_FOR);
    let mut pods = recent.flat_map(|entry| entry.pods.iter().map(move |name| (entry, name)));
    pods.find(|(entry, name)| is_sibling(name) && !is_settled(entry, name)).map(|(_, name)| name.clone())
}

/// It is on another silent machine. A StatefulSet makes its pods in order, so that one must come first.
fn lower_replica(context: &NodeContext) -> Option<String> {
    let state = context.state;
    let silent: Vec<&NodeRecord> = state.cluster.nodes().filter(|record| record.seat.is_quiet()).collect();
    let below = |record: &NodeRecord| -> Vec<&Pod> {
        let own: Vec<&Pod> = stateful_pods(state, record.name()).collect();
        let theirs = silent.iter().filter(|other| !own.is_empty() && other.name() != record.name());
        let theirs = theirs.flat_map(|other| stateful_pods(state, other.name()));
        theirs.filter(|pod| own.iter().any(|own| comes_before(pod, own))).collect()
    };
    // Two sets can be in opposite order on two machines. Then the names decide, so that one of them goes on.
    let goes_first = |pod: &&Pod| {
        pod.node < *context.record.name() || state.cluster.get(&pod.node).is_some_and(|other| below(other).is_empty())
    };
    below(context.record).into_iter().find(goes_first).map(Pod::full_name)
}

fn is_in_same_set(one: &Pod, other: &Pod) -> bool {
    let places = one.place_in_set().zip(other.place_in_set());
    one.namespace == other.namespace && places.is_some_and(|((set, _), (other_set, _))| set == other_set)
}

fn comes_before(one: &Pod, other: &Pod) -> bool {
    is_in_same_set(one, other) && one.place_in_set() < other.place_in_set()
}
