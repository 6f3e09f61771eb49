//! Whether a power-off would do any good: it is the last step of an eviction, and only for a pod that it frees (F3).

use crate::base::time::Mono;
use crate::model::{Placement, Pod};
use crate::nodes::engine::facts::{Devices, NodeContext, deadlines, neighbours};
use crate::nodes::engine::protocol::FenceReason;
use crate::nodes::engine::rules::Step;

use super::outlook::{Check, Outlook, placements, require, stop};

/// The pods that are evicted, and may be waiting for proof. A group with `after` asks for none.
pub struct Need<'a> {
    evicted: Vec<&'a Pod>,
    /// When the next pod's toleration runs out.
    pub grows_at: Mono,
}

impl<'a> Need<'a> {
    /// What the node's own pods say.
    pub fn of(context: &NodeContext<'a>, devices: &Devices) -> Check<Self> {
        if devices.group.after.is_some() {
            return Ok(Self { evicted: Vec::new(), grows_at: Mono::NEVER });
        }
        let taint = context.record.taints().iter().find(|taint| taint.lifecycle().is_some());
        let may_need_proof = deadlines::must_leave(context).filter(|it| it.pod().stateful || it.pod().has_storage);
        let mut timed: Vec<(Mono, &Pod)> = may_need_proof
            .filter_map(|record| Some((deadlines::deadline_for(context, record, taint?), record.pod())))
            .filter(|(deadline, _)| *deadline != Mono::NEVER)
            .collect();
        timed.sort_by_key(|(deadline, _)| *deadline);
        let (due, later) = timed.split_at(timed.partition_point(|(deadline, _)| *deadline <= context.now.mono));
        let grows_at = later.first().map_or(Mono::NEVER, |(deadline, _)| *deadline);
        let evicted: Vec<&Pod> = due.iter().map(|(_, pod)| *pod).filter(|pod| pod.terminating).collect();
        let reason = match (due.first(), later.first()) {
            _ if !evicted.is_empty() => return Ok(Self { evicted, grows_at }),
            (Some((_, pod)), _) => FenceReason::NotEvicted { pod: pod.full_name() },
            (None, Some((_, pod))) => FenceReason::Tolerated { pod: pod.full_name() },
            (None, None) => FenceReason::NoPodNeedsIt,
        };
        stop(Step::Wait(grows_at), reason)
    }

    /// What their volumes and the other nodes say. Returns until when that holds.
    pub fn can_be_met(&self, context: &NodeContext, devices: &Devices) -> Check<Mono> {
        let expires = if devices.group.after.is_some() {
            // Its own add-ons are no reason to stop a control plane.
            let has_workload = || deadlines::must_leave(context).any(|it| *it.pod().namespace != *"kube-system");
            require(context.node().is_worker() || has_workload(), || FenceReason::ControlPlaneHasNoWorkload)?;
            require(neighbours::another_takes_pods(context), || FenceReason::NoOtherNode)?;
            Mono::NEVER
        } else {
            self.frees_a_pod(context)?
        };
        let can_spare = context.node().is_worker() || neighbours::control_plane_can_spare(context);
        let awaited = || neighbours::awaited_replica(context).filter(|_| !context.node().is_released());
        let reason = if can_spare {
            awaited().map(|pod| FenceReason::AwaitsReplica { pod })
        } else {
            Some(FenceReason::ControlPlaneIsNeeded)
        };
        reason.map_or(Ok(expires), |reason| Err(Box::new(Outlook::idle(reason).until(expires))))
    }

    fn frees_a_pod(&self, context: &NodeContext) -> Check<Mono> {
        let (found, expires) =
            placements(context, |error| error.map_or(FenceReason::ReadingVolumes, FenceReason::VolumesUnreadable))?;
        let placed = self.evicted.iter().filter_map(|pod| Some((*pod, found.iter().find(|it| it.pod == pod.uid)?)));
        let in_need: Vec<(&Pod, &Placement)> =
            placed.filter(|(pod, it)| pod.stateful || it.has_single_writer).collect();
        let reason = match in_need.first() {
            _ if in_need.iter().any(|(_, placement)| neighbours::has_room_for(context, placement)) => {
                return Ok(expires);
            }
            None => FenceReason::NoPodNeedsIt,
            Some(_) if !neighbours::another_takes_pods(context) => FenceReason::NoOtherNode,
            Some((pod, _)) => FenceReason::PodCannotMove { pod: pod.full_name() },
        };
        Err(Box::new(Outlook::idle(reason).until(expires)))
    }
}
