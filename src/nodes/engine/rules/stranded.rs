//! The StatefulSets' pods on a dead node, which Kubernetes never replaces, and what would bring each back.

use crate::base::time::Mono;
use crate::model::Pod;
use crate::nodes::engine::facts::{NodeContext, deadlines};
use crate::nodes::engine::protocol::{ApiRead, FenceView, Remedy, StrandedPod};
use crate::nodes::engine::state::{NodeRecord, PodRecord};

use super::step::Step;

fn pods<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a Pod> {
    let node = context.node();
    let is_dead = node.is_unknown() && context.record.seat.is_quiet() && node.out_of_service().is_none();
    let pods = is_dead.then(|| deadlines::must_leave(context)).into_iter().flatten();
    pods.map(PodRecord::pod).filter(|pod| pod.stateful && !pod.force_deleted)
}

/// The remedy depends on where their volumes are, so those are read once.
pub fn next(context: &NodeContext) -> Step {
    match context.state.fencing.placements(context.record.name()) {
        _ if !pods(context).any(|pod| pod.has_storage) => Step::Idle,
        Some(last) if last.error().is_none() && last.tried() != Mono::LONG_AGO => Step::Idle,
        Some(last) if context.now.mono < last.free_at() => Step::Wait(last.free_at()),
        Some(_) | None => Step::Read(ApiRead::ReadVolumes(context.node().into())),
    }
}

pub fn view(context: &NodeContext, fence: Option<&FenceView>) -> Vec<StrandedPod> {
    let NodeContext { state, record, .. } = *context;
    let placements = state.fencing.placements(record.name()).map_or(&[][..], |read| read.found());
    let others = || state.cluster.nodes().map(NodeRecord::node).filter(|node| node.name != *record.name());
    let is_on_course = !context.settings().dry_run && fence.is_some_and(FenceView::is_on_course);
    let is_tied = |pod: &Pod| placements.iter().find(|it| it.pod == pod.uid).map(|it| it.is_tied(others()));
    let stranded = |pod: &Pod| StrandedPod {
        namespace: pod.namespace.to_string(),
        pod: pod.name.to_string(),
        stateful_set: pod.place_in_set().map_or(&*pod.name, |(set, _)| set).to_owned(),
        remedy: Remedy::of(pod, record.path.answers(), is_tied(pod), is_on_course),
    };
    pods(context).map(stranded).collect()
}
