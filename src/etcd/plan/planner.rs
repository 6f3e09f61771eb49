//! A situation and `now` in, at most one step out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::Mono;

use super::action::{Action, Blockage, Blocked, Failure, Proposal, Step, StepKey, Wait};
use super::defrag::Rounds;
use super::hosts::Inventory;
use super::members::{AlarmKind, Id, Member, Snapshot};
use super::membership::{Context, is_departing, stuck_joiners};
use super::settings::{DEFRAG_STOPPED, STATUS, Settings, Steering};
use super::timers::MemberTimers;

/// In the cause of every stop but a disk error's.
pub const UNFINISHED: &str = "its turn did not finish";

/// What a person must do before turns may go on.
pub fn remedy(cause: &str) -> &'static str {
    if cause.contains(UNFINISHED) {
        "see that that member is well and that no liveness probe, lack of memory or full disk ends its next turn"
    } else {
        "restart that member, see that every member's disk has room for a copy of its data"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Authority {
    Leader,
    /// The lock names this replica, which cannot renew it. Under NOSPACE nobody can, so nobody can take it either.
    StillNamed,
    Standby,
}

#[derive(Clone, Debug)]
pub struct Situation {
    pub snapshot: Arc<Snapshot>,
    /// `None` if membership is not ours to manage.
    pub inventory: Option<Result<Inventory, String>>,
    pub steering: Result<Steering, String>,
    pub authority: Authority,
}

impl Situation {
    /// The situation of `etcd defrag`, which has no inventory, no steering and no lock.
    pub fn of(snapshot: Arc<Snapshot>) -> Self {
        Self { snapshot, inventory: None, steering: Ok(Steering::default()), authority: Authority::Leader }
    }

    pub fn listed(&self) -> Option<&Inventory> {
        self.inventory.as_ref()?.as_ref().ok()
    }

    fn stored_stop(&self) -> Option<&str> {
        self.steering.as_ref().ok()?.defrag_stopped.as_deref()
    }

    /// Letting go of a cluster that is being deleted needs nothing of etcd, which may be half gone by then.
    fn may_let_go(&self) -> bool {
        self.listed().is_some_and(Inventory::is_all_deleting) && self.steering.as_ref().is_ok_and(|it| !it.paused)
    }

    /// Why nothing else may be done.
    fn halt(&self) -> Option<String> {
        match &self.steering {
            _ if self.snapshot.has(AlarmKind::Corrupt) => Some("etcd has a CORRUPT alarm".to_owned()),
            _ if !self.snapshot.quorum => Some("etcd has no quorum".to_owned()),
            Err(_) => Some("it is not known whether a pause is set".to_owned()),
            Ok(steering) => steering.paused.then(|| "paused is set".to_owned()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub step: Option<Step>,
    pub waits: Vec<Wait>,
}

impl Plan {
    pub fn blocked(&self) -> Option<Blockage> {
        let blockages =
            self.waits.iter().filter_map(|it| Some(Blockage { reason: it.blocked?, text: it.text.clone() }));
        blockages.min_by_key(|blockage| blockage.reason)
    }
}

#[derive(Clone, Debug)]
pub struct Planner {
    settings: Settings,
    timers: MemberTimers,
    rounds: Rounds,
    /// No step is taken before this.
    settled_at: Mono,
    /// The last plan was made without the right to act.
    stood_by: bool,
    /// When each step that is still wanted last failed.
    failed: BTreeMap<StepKey, Mono>,
    /// The voters to which leadership has failed to move. Others are tried first.
    failed_transferees: BTreeSet<Id>,
    /// The failure that has stopped defragmentation, until the steering shows that it is stored.
    unstored_stop: Option<String>,
}

impl Planner {
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self {
            settings,
            timers: MemberTimers::default(),
            rounds: Rounds::new(settings, now),
            settled_at: now,
            stood_by: false,
            failed: BTreeMap::new(),
            failed_transferees: BTreeSet::new(),
            unstored_stop: None,
        }
    }

    /// For a process that starts without the lock.
    pub fn stand_by(&mut self) {
        self.stood_by = true;
    }

    /// The next step, and what waits. The caller tells [`Self::record`] of each step that it takes.
    pub fn plan(&mut self, situation: &Situation, now: Mono) -> Plan {
        let snapshot = &*situation.snapshot;
        let inventory = situation.listed();
        let leads = situation.authority == Authority::Leader;
        let may_defragment = leads || situation.authority == Authority::StillNamed && snapshot.has(AlarmKind::NoSpace);
        // A replica that has just taken over waits, because the last leader may have acted a moment ago.
        if self.stood_by && may_defragment {
            self.settled_at = now + self.settings.settle;
            self.rounds.restart_interval(now);
        }
        self.stood_by = !may_defragment;
        self.timers.observe(snapshot, inventory, now);
        if situation.stored_stop().is_some() {
            self.unstored_stop = None;
        }

        let Proposal { mut steps, mut waits } = self.review_membership(situation, now);
        if !steps.iter().any(|step| matches!(step.action, Action::Remove { .. })) {
            waits.extend(stuck_joiners(snapshot, &self.timers, self.settings.member_grace, now));
        }
        steps.retain(|_| leads);
        if let Some(why) = situation.halt() {
            waits.insert(0, Wait::new(format!("nothing is done: {why}")));
            let step = if situation.may_let_go() { self.choose(steps, now) } else { None };
            return Plan { step, waits };
        }
        let transferee_rank = |voter: &Member| {
            2 * u8::from(self.failed_transferees.contains(&voter.id))
                + u8::from(inventory.is_some_and(|it| is_departing(it, voter, snapshot)))
        };
        let turn = match self.stop(situation) {
            Some(stop) => Wait::new(stop).into(),
            None => self.rounds.propose(snapshot, transferee_rank, now),
        };
        steps.extend(turn.steps.into_iter().filter(|_| may_defragment));
        waits.extend(turn.waits);
        Plan { step: self.choose(steps, now).filter(|_| self.is_settled(now)), waits }
    }

    fn review_membership(&self, situation: &Situation, now: Mono) -> Proposal {
        match (&situation.inventory, &situation.steering) {
            (Some(Err(why)), _) => {
                Wait::blocked(Blocked::NoInventory, format!("membership is left alone: {why}")).into()
            }
            (Some(Ok(inventory)), Ok(steering)) => {
                let context = Context {
                    snapshot: &situation.snapshot,
                    inventory,
                    steering,
                    timers: &self.timers,
                    grace: self.settings.member_grace,
                    failed_transferees: &self.failed_transferees,
                    now,
                };
                context.propose()
            }
            _ => Proposal::default(),
        }
    }

    /// A step that failed rests until the next refresh and then goes last, so it cannot starve the others.
    fn choose(&mut self, steps: Vec<Step>, now: Mono) -> Option<Step> {
        self.failed.retain(|key, _| steps.iter().any(|step| step.key() == *key));
        let failed_at = |step: &Step| self.failed.get(&step.key()).copied();
        let rested = |step: &Step| failed_at(step).is_none_or(|at| now >= at + self.settings.refresh_interval);
        steps.into_iter().filter(rested).min_by_key(failed_at)
    }

    /// `snapshot` is the one that the step was planned from.
    pub fn record(&mut self, step: &Step, result: &Result<(), Failure>, snapshot: &Snapshot, now: Mono) {
        let worked = result.is_ok();
        if step.action.unsettles() {
            self.settled_at = now + self.settings.settle;
        }
        if !worked {
            self.failed.insert(step.key(), now);
        }
        if let Action::MoveLeader { to, .. } = step.action {
            // Once every possible transferee has been tried, each gets another chance.
            if worked || self.failed_transferees.contains(&to) {
                self.failed_transferees.clear();
            } else {
                self.failed_transferees.insert(to);
            }
        }
        self.rounds.record(&step.action, worked, snapshot, now);
        // Members are alike, and a second one that fails this way can cost the quorum.
        let cause = match (&step.action, result) {
            (Action::Defragment(_), Err(Failure::Disk(error))) => error.clone(),
            (Action::Defragment(_), Err(Failure::Unfinished(error))) => format!("{UNFINISHED}: {error}"),
            _ => return,
        };
        self.unstored_stop = Some(format!("{}: {cause}", step.object));
        self.rounds.abandon_round();
    }

    pub fn unstored_stop(&self) -> Option<&str> {
        self.unstored_stop.as_deref()
    }

    /// Why no member is defragmented until a person says so, and how they say it.
    pub fn stop(&self, situation: &Situation) -> Option<String> {
        let (cause, resume) = match situation.stored_stop() {
            Some(cause) => (cause, format!("remove the annotation {DEFRAG_STOPPED} from configmaps/{STATUS}")),
            None => (self.unstored_stop()?, "start nodepulse again".to_owned()),
        };
        // The annotation cannot be removed while etcd refuses writes.
        let full = situation.snapshot.has(AlarmKind::NoSpace);
        let by_hand = if full { "end NOSPACE with nodepulse etcd defrag, " } else { "" };
        Some(format!("defragmentation has stopped at {cause}; {}, {by_hand}and {resume}", remedy(cause)))
    }

    /// A refresh failed, so no member is known to have stayed as it was.
    pub fn refresh_failed(&mut self) {
        self.timers = MemberTimers::default();
    }

    pub fn is_settled(&self, now: Mono) -> bool {
        now >= self.settled_at
    }

    /// The first moment after `planned` at which the same situation may give another plan.
    pub fn next_wake(&self, planned: Mono) -> Mono {
        let graces = self.timers.starts().map(|since| since + self.settings.member_grace);
        let retries = self.failed.values().map(|at| *at + self.settings.refresh_interval);
        let moments = graces.chain(retries).chain([self.settled_at, self.rounds.next_regular_turn()]);
        moments.filter(|moment| *moment > planned).min().unwrap_or(Mono::NEVER)
    }

    pub fn failing_turns(&self) -> impl Iterator<Item = Id> {
        self.rounds.degraded()
    }
}
