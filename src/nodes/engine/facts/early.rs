//! Which pods may leave their Services, or be replaced, before the grace period ends (W6, R2 to R5).
//!
//! The caller says which other pods serve, so that the commands predict with the rules that decide.

use std::time::Duration;

use crate::model::{DEFAULT_TOLERATION, Name, Pod, Profile, Rollout, Service, Services, Uid};
use crate::nodes::engine::protocol::{Ineligible, StaysReady, Tolerance};
use crate::nodes::engine::state::State;

/// From a suspect's last answer to the replacement of its pods.
pub const REPLACE_AFTER: Duration = Duration::from_secs(20);

/// Whether the pod of this node and UID would take the traffic of one that goes.
pub type Serves<'a> = &'a dyn Fn(&Name, &Uid) -> bool;

/// It is Ready, on a node that is heard, or that answers and is held so that it stays Ready.
pub fn serves(state: &State, node: &Name, pod: &Uid) -> bool {
    let is_alive = state.cluster.get(node).is_some_and(|it| match it.seat.is_quiet() {
        true => it.path.answers() && state.mass_silence.holds(node),
        false => !it.path.is_silent(),
    });
    is_alive && state.pods.get(node, pod).is_some_and(|it| it.pod().ready && !it.pod().terminating)
}

fn is_served(service: &Service, serves: Serves) -> bool {
    service.endpoints.iter().any(|endpoint| serves(&endpoint.node, &endpoint.uid))
}

pub fn stays_ready(pod: &Pod, services: &Services, serves: Serves) -> Option<StaysReady> {
    let own = || services.of(&pod.uid);
    if own().next().is_none() {
        Some(StaysReady::NoService)
    } else if own().any(|(service, _)| service.is_local) {
        Some(StaysReady::LocalService)
    } else if own().any(|(_, endpoint)| endpoint.has_own_name) {
        Some(StaysReady::OwnName)
    } else {
        own().any(|(service, _)| !is_served(service, serves)).then_some(StaysReady::LastEndpoint)
    }
}

/// Only its owner's template tells whether somebody chose that.
pub fn may_have_default_toleration(pod: &Pod) -> bool {
    Tolerance::of_unreachable(pod) == Tolerance::Timed(DEFAULT_TOLERATION)
}

/// Nobody has chosen how long the pod waits for its node (R3), or has asked for that wait to be kept (R5).
pub fn leaves_the_time_to_us(pod: &Pod, profile: &Profile) -> bool {
    let is_unset = profile.owner.as_ref().is_ok_and(|owner| owner.leaves_toleration_unset);
    may_have_default_toleration(pod) && is_unset && profile.replace_early != Some(false)
}

pub fn ineligible(pod: &Pod, profile: &Profile, services: &Services, serves: Serves) -> Option<Ineligible> {
    let deployment = match profile.owner.as_ref().map(|owner| &owner.deployment) {
        _ if profile.replace_early == Some(false) => return Some(Ineligible::OptedOut),
        Err(why) => return Some(Ineligible::OwnerUnreadable(why.clone())),
        Ok(None) => return Some(Ineligible::NoDeployment),
        Ok(Some(deployment)) => deployment,
    };
    let binding = (!leaves_the_time_to_us(pod, profile))
        .then_some(Ineligible::OwnToleration)
        .or(profile.tolerates_suspect_taint.then_some(Ineligible::ToleratesTaint))
        .or(profile.protected_by.map(Ineligible::Protected))
        .or(profile.data_volume.clone().map(Ineligible::DataVolume))
        .or((deployment.rollout == Rollout::Recreate).then_some(Ineligible::Recreate));
    if binding.is_some() || profile.replace_early == Some(true) {
        return binding;
    }
    if deployment.replicas < 2 {
        Some(Ineligible::OneReplica)
    } else if deployment.rollout == Rollout::WithoutSurge {
        Some(Ineligible::NoSurge)
    } else if let Some(volume) = &profile.empty_dir_on_disk {
        Some(Ineligible::EmptyDirOnDisk(volume.clone()))
    } else if !deployment.ready_pods.iter().any(|(node, uid)| serves(node, uid)) {
        Some(Ineligible::NoSibling)
    } else {
        // An evicted pod leaves its Services too.
        services.of(&pod.uid).any(|(service, _)| !is_served(service, serves)).then_some(Ineligible::LastEndpoint)
    }
}
