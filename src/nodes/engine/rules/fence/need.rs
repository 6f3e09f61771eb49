//! Whether a power-off would do any good: it is the last step of an eviction, and only for a pod that it frees (F3).

use crate::base::time::Mono;
use crate::model::{Placement, Pod};
use crate::nodes::engine::facts::{Devices, NodeContext, deadlines, early, neighbours};
use crate::nodes::engine::protocol::{FenceReason, Suspicion};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::rules::suspect::Suspect;

use super::outlook::{Check, Outlook, placements, require, stop};

/// The pods that are evicted, or need not wait for that, and may be waiting for proof. A group with `after` asks for none.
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
        let mut evicted: Vec<&Pod> = due.iter().map(|(_, pod)| *pod).filter(|pod| pod.terminating).collect();
        match brought_forward(context, later.iter().map(|(_, pod)| *pod)) {
            Ok(pods) => evicted.extend(pods),
            Err(read) if evicted.is_empty() => return Err(Box::new(read.until(grows_at))),
            Err(_) => {}
        }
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
            _ if in_need.iter().any(|(pod, placement)| neighbours::has_room_for(context, pod, placement)) => {
                return Ok(expires);
            }
            None => FenceReason::NoPodNeedsIt,
            Some(_) if !neighbours::another_takes_pods(context) => FenceReason::NoOtherNode,
            Some((pod, _)) => FenceReason::PodCannotMove { pod: pod.full_name() },
        };
        Err(Box::new(Outlook::idle(reason).until(expires)))
    }
}

/// After a lone, abrupt loss, a pod does not wait out a toleration that nobody chose (W8).
fn brought_forward<'a>(context: &NodeContext<'a>, pods: impl Iterator<Item = &'a Pod>) -> Check<Vec<&'a Pod>> {
    let mut pods: Vec<&Pod> = pods.filter(|pod| early::may_have_default_toleration(pod)).collect();
    let was_sudden = !context.record.was_late_before_loss(&context.state.controls, &context.state.uptime);
    let is_lone = |it: &Suspect| {
        it.suspicion == Suspicion::Suspect
            && it.loss.is_abrupt
            && was_sudden
            && !it.loss.has_company
            && !it.loss.in_crowd
    };
    let (Some(suspect), Some(first)) = (Suspect::of(context).ok().filter(is_lone), pods.first()) else {
        return Ok(Vec::new());
    };
    let profiles =
        suspect.profiles(context).or_else(|read| stop(*read, FenceReason::Tolerated { pod: first.full_name() }))?;
    // The power-off would take that pod too, whichever pod it is for.
    let has_opted_out = |pod: &Pod| profiles.iter().any(|it| it.pod == pod.uid && it.replace_early == Some(false));
    if deadlines::must_leave(context).any(|record| has_opted_out(record.pod())) {
        return Ok(Vec::new());
    }
    pods.retain(|pod| profiles.iter().any(|it| it.pod == pod.uid && early::leaves_the_time_to_us(pod, it)));
    Ok(pods)
}
