//! What becomes of one pod if its machine alone loses power. Which rule applies to it is for the engine's facts to say.

use std::time::Duration;

use crate::model::{Name, Services, Uid};
use crate::nodes::config::settings::USUAL_RENEWAL;
use crate::nodes::engine::{DIAL_TIMEOUT, StaysReady, Tolerance, early, late_after, missed_after};

use super::cause::Cause;
use super::machines::{Machine, Machines, Witness};
use super::{Member, Times, When};

#[derive(Clone, Debug)]
pub struct Fate {
    pub times: Times,
    /// What keeps it from being sooner.
    pub cause: Option<Cause>,
}

fn exactly(time: Duration) -> When {
    When::After { time, is_rough: false }
}

fn about(time: Duration) -> When {
    When::After { time, is_rough: true }
}

impl Fate {
    /// `all` are the pods of its workload. `None` if its node is gone.
    pub fn of(
        member: &Member,
        all: &[&Member],
        machines: &Machines,
        services: &Services,
        witness: Witness,
    ) -> Option<Self> {
        let (Member { pod, profile, placement, .. }, settings) = (member, &machines.settings);
        let machine = machines.by_name.get(&*pod.node)?;
        if !machine.node.is_worker() && machines.others(&pod.node).all(|other| other.node.is_worker()) {
            let leaves_services = services.of(&pod.uid).next().map(|_| When::Never);
            let times = Times { replaced: When::Never, leaves_services };
            return Some(Self { times, cause: Some(Cause::OnlyControlPlane) });
        }
        let serves =
            |node: &Name, _: &Uid| *node != pod.node && machines.by_name.get(&**node).is_some_and(|it| it.is_well);
        let unwitnessed = machine.unwitnessed.clone().filter(|_| witness == Witness::AsItIs);
        let evicted = match Tolerance::of_capped(pod, machine.toleration_cap) {
            _ if !machine.evicts => When::Never,
            Tolerance::Endless => When::Never,
            Tolerance::None => exactly(machine.grace),
            Tolerance::Timed(span) | Tolerance::Capped(span) => exactly(machine.grace.saturating_add(span)),
        };
        let yields_to_fence = Tolerance::of_out_of_service(pod) != Tolerance::Endless;
        let fenced = match machine.unfenced {
            _ if !yields_to_fence => When::Never,
            Some(_) => When::ByHand,
            None => about(missed_after(USUAL_RENEWAL)),
        };

        let stays_ready = early::stays_ready(pod, services, &serves);
        // A machine dies half-way between two heartbeats, on average.
        let suspected = about((late_after(USUAL_RENEWAL, settings) + DIAL_TIMEOUT).saturating_sub(USUAL_RENEWAL / 2));
        let marked = match (&unwitnessed, stays_ready) {
            (None, None) => suspected,
            _ if machine.marks_pods => exactly(machine.grace),
            _ => evicted,
        };

        let needs_proof = pod.stateful || placement.has_single_writer;
        let (freed, cause) = if !yields_to_fence && (needs_proof || evicted == When::Never) {
            (When::Never, Some(Cause::ToleratesEverything))
        } else if needs_proof {
            (fenced, machine.unfenced.clone())
        } else {
            let why_not =
                early::ineligible(pod, profile, services, &serves).map(Cause::Ineligible).or(unwitnessed.clone());
            let why_not = (!machine.evicts).then_some(Cause::PoolDoesNotEvict).or(why_not);
            let early = if why_not.is_none() { about(settings.stretched(early::REPLACE_AFTER)) } else { When::Never };
            (early.min(evicted).min(fenced), why_not.filter(|_| machine.unfenced.is_some()))
        };
        let leaves_services = (stays_ready != Some(StaysReady::NoService)).then(|| marked.min(freed));
        let slow_to_leave = unwitnessed.or(stays_ready.map(Cause::StaysReady));
        let cause = cause.or(slow_to_leave.filter(|_| leaves_services.is_some() && machine.unfenced.is_some()));
        Some(match dead_end(member, all, machines) {
            Some(cause) => Self { times: Times { replaced: When::Never, leaves_services }, cause: Some(cause) },
            None => Self { times: Times { replaced: freed, leaves_services }, cause },
        })
    }
}

/// Why no successor would run, even once the pod is gone.
fn dead_end(Member { pod, placement, workload, .. }: &Member, all: &[&Member], machines: &Machines) -> Option<Cause> {
    let siblings = all.iter().filter(|it| it.pod.uid != pod.uid).filter_map(|it| machines.by_name.get(&*it.pod.node));
    let fits = placement.fits(siblings.map(|it| it.node));
    let has_room = |other: &Machine| other.is_well && !other.node.unschedulable && fits(other.node);
    if workload.0 == "pod" {
        Some(Cause::NoController)
    } else if pod.keeps_data_on_host() {
        Some(Cause::LocalVolume)
    } else if machines.others(&pod.node).any(has_room) {
        None
    } else if placement.is_tied(machines.others(&pod.node).map(|other| other.node)) {
        Some(Cause::LocalVolume)
    } else {
        Some(Cause::NoOtherNode)
    }
}
