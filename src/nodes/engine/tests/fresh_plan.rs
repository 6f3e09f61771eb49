//! Checks the agenda, which is kept up to date piecemeal, against plans that are made afresh for every node.
//! A change of state that fails to say what must be planned again shows here.

use strum::VariantArray;

use crate::base::time::Now;
use crate::nodes::engine::facts::{NodeContext, deadlines};
use crate::nodes::engine::lanes::{Supply, supplies};
use crate::nodes::engine::rules::NodePlan;
use crate::nodes::engine::state::{Access, Job, Looks, PodRecord, ZoneNeed};
use crate::nodes::engine::{Engine, Hold, Lane};

/// The engine must have settled at `now`.
pub fn check(engine: &Engine, now: Now) {
    let Engine { state, agenda, .. } = engine;
    if !state.cluster.nodes_are_listed() {
        return;
    }
    for record in state.cluster.nodes() {
        let context = NodeContext { state, record, now };
        let (name, fresh) = (record.name(), NodePlan::of(&context));
        let stale = |what: &str| format!("the plan of {name} is stale in its {what}: {fresh:?}");
        let mut has_work = false;
        for (job, wanted) in Job::VARIANTS.iter().zip(fresh.work) {
            let is_queued = |access: Access| agenda.queue(*job, access).ticket(name).is_some();
            // A queued node is planned again as it is drawn, since its evidence ages: its write may have become
            // a read, or a wait for one. A list of Leases can turn its read into a write.
            assert!(wanted.is_none() || is_queued(Access::Read) || is_queued(Access::Write), "{}", stale("work"));
            assert!(wanted.is_some() || !is_queued(Access::Read), "{}", stale("reads"));
            has_work |= is_queued(Access::Read) || is_queued(Access::Write);
        }
        let is_due = |looks: Looks| looks.map(|urgency| urgency.is_some());
        assert_eq!(is_due(agenda.looks(name)), is_due(fresh.looks), "{}", stale("readings"));
        // The wall clock can step, and the end of a timed pause with it. `Controls::tick` sees to that.
        let pause_is_timed =
            state.controls.pause().is_some_and(|pause| pause.scopes().iter().any(|scope| scope.until.is_some()));
        assert!(
            record.timer.at() == fresh.wake || has_work || pause_is_timed,
            "{}",
            stale(&format!("timer, {:?}", record.timer.at()))
        );
        assert_eq!(record.seat.is_quiet(), now.mono >= context.quiet_at(), "{}", stale("quietness"));
        let in_zone_queue = context.zone().unwrap().queue().ticket(name).is_some();
        assert_eq!(in_zone_queue, fresh.zone_need == ZoneNeed::Token, "{}", stale("zone's queue"));
        // Whether a node must wait in its zone's queue changes with its neighbours, and is only ever shown.
        let firm = |hold: Option<Hold>| hold.filter(|hold| *hold != Hold::RateLimit);
        assert_eq!(firm(record.announced.hold()), firm(fresh.hold), "{}", stale("hold"));
        let is_right = |pod: &PodRecord| deadlines::is_timed(&context, pod) == pod.is_timed();
        assert!(context.pods().iter().all(is_right), "{}", stale("pods' deadlines"));
    }
    for (key, zone) in state.zones.iter() {
        let members = state.cluster.nodes().filter(|record| record.node().zone_key() == **key);
        let unhealthy = members.filter(|record| record.node().counts_in_zone() && !record.node().is_ready());
        assert_eq!(zone.tally().unhealthy as usize, unhealthy.count(), "the tally of zone {key:?} is stale");
    }
}

#[test]
fn every_job_is_served_by_some_lane() {
    let all: Vec<Supply> = Lane::BY_URGENCY.into_iter().flat_map(supplies).collect();
    for job in Job::VARIANTS {
        let needed = if matches!(job, Job::CheckDevice | Job::ReadVolumes) { Access::Read } else { Access::Write };
        let serves = |supply: &Supply| match *supply {
            Supply::Queue(served, access) => served == *job && access == needed,
            Supply::InTurn(served, access) => served.contains(job) && access == Access::Write,
            Supply::ZoneQueues => *job == Job::NoExecute,
            Supply::Probe
            | Supply::ProbeWrite
            | Supply::LeaseList
            | Supply::EndpointList
            | Supply::Findings
            | Supply::Readings(..) => false,
        };
        assert!(all.iter().any(serves), "{job:?}");
    }
}
