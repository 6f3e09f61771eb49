//! The pods on a dead node that Kubernetes never replaces, and what would bring each back. They are a StatefulSet's, or
//! have a volume of one writer.

use crate::base::time::Mono;
use crate::model::Pod;
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::{ApiRead, FenceView, Remedy, StrandedPod, Tolerance};
use crate::nodes::engine::state::{NodeRecord, PodRecord};

use super::step::Step;

fn pods<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a Pod> {
    let pods = context.strands_pods().then(|| context.pods()).into_iter().flatten().map(PodRecord::pod);
    pods.filter(|pod| (pod.stateful || pod.has_storage) && !pod.finished && !pod.force_deleted && !pod.mirror)
}

impl Remedy {
    /// `is_tied` is `None` while the volumes of the pod's node are not read.
    pub fn of(pod: &Pod, machine_answers: bool, is_tied: Option<bool>, fence_is_on_course: bool) -> Self {
        let yields_to_fence = Tolerance::of_out_of_service(pod) != Tolerance::Endless;
        match is_tied {
            _ if machine_answers => Self::RestartKubelet,
            _ if pod.keeps_data_on_host() => Self::BringBack,
            Some(true) => Self::BringBack,
            _ if yields_to_fence && fence_is_on_course => Self::AwaitFence,
            None if pod.has_storage => Self::CheckVolumes,
            _ if yields_to_fence => Self::Confirm,
            Some(false) | None => Self::DeletePod,
        }
    }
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
    let placement = |pod: &Pod| placements.iter().find(|it| it.pod == pod.uid);
    let is_tied = |pod: &Pod| placement(pod).map(|it| it.is_tied(others()));
    let stranded = |pod: &Pod| StrandedPod {
        namespace: pod.namespace.to_string(),
        pod: pod.name.to_string(),
        workload: match pod.place_in_set() {
            Some((set, _)) => format!("statefulset {}/{set}", pod.namespace),
            None => format!("pod {}", pod.full_name()),
        },
        remedy: Remedy::of(pod, record.path.answers(), is_tied(pod), is_on_course),
    };
    pods(context)
        .filter(|pod| pod.stateful || placement(pod).is_some_and(|it| it.has_single_writer))
        .map(stranded)
        .collect()
}
