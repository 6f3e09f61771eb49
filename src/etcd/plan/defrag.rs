//! Rounds of defragmentation: who is due, whose turn it is, and when NOSPACE may be disarmed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Mono;

use super::action::{Action, Proposal, Step, TransferFor, Wait};
use super::members::{AlarmKind, Id, Member, MemberStatus, Snapshot};
use super::settings::{DefragPace, Settings, Thresholds};
use super::size::{MIB, percent, show};

const URGENT_QUOTA_PERCENT: u32 = 80;
const URGENT_FRAGMENTATION: u32 = 10;
const DISARM_BELOW_QUOTA_PERCENT: u32 = 90;
const FAILURES_TO_DEGRADE: u32 = 3;
/// With fewer, blocking one voter blocks the quorum.
pub const VOTERS_TO_SPARE_ONE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Need {
    Due,
    Urgent,
}

impl Thresholds {
    pub fn quota_of(&self, status: &MemberStatus) -> i64 {
        status.quota.unwrap_or(self.quota)
    }

    pub fn need(&self, member: &Member, snapshot: &Snapshot) -> Option<Need> {
        let status = member.status.as_ref().filter(|_| !member.learner)?;
        let near_quota = percent(status.size, self.quota_of(status)) >= URGENT_QUOTA_PERCENT;
        // Under NOSPACE the size in use is stale: only a write after the compaction would update it.
        if snapshot.has(AlarmKind::NoSpace) || near_quota && status.fragmentation() >= URGENT_FRAGMENTATION {
            return Some(Need::Urgent);
        }
        (status.size > 0 && status.size >= self.min_size && status.fragmentation() >= self.percent).then_some(Need::Due)
    }
}

/// The round under way, or the last one if nobody is waiting.
#[derive(Clone, Debug, Default)]
struct Round {
    waiting: BTreeSet<Id>,
    done: BTreeSet<Id>,
    /// The leader's turn has begun.
    transfer_tried: bool,
    had_failure: bool,
    /// It answers the NOSPACE alarm that is set, or was set last.
    for_no_space: bool,
    disarmed: BTreeSet<Id>,
    size_when_disarmed: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Rounds {
    settings: Settings,
    round: Option<Round>,
    last_turn: Mono,
    failures_in_a_row: BTreeMap<Id, u32>,
    compacted: Option<i64>,
}

fn largest(snapshot: &Snapshot) -> i64 {
    snapshot.voters().filter_map(|voter| Some(voter.status.as_ref()?.size)).max().unwrap_or(0)
}

impl Rounds {
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self { settings, round: None, last_turn: now, failures_in_a_row: BTreeMap::new(), compacted: None }
    }

    /// Another replica may have just taken a turn.
    pub fn restart_interval(&mut self, now: Mono) {
        self.last_turn = now;
    }

    pub fn next_regular_turn(&self) -> Mono {
        match self.settings.pace {
            DefragPace::Every(interval) => self.last_turn + interval,
            DefragPace::Off | DefragPace::Manual { .. } => Mono::NEVER,
        }
    }

    pub fn degraded(&self) -> impl Iterator<Item = Id> {
        self.failures_in_a_row.iter().filter(|(_, count)| **count >= FAILURES_TO_DEGRADE).map(|(id, _)| *id)
    }

    fn is_manual(&self) -> bool {
        matches!(self.settings.pace, DefragPace::Manual { .. })
    }

    fn need(&self, member: &Member, snapshot: &Snapshot) -> Option<Need> {
        match self.settings.thresholds.need(member, snapshot) {
            Some(Need::Due) if !self.is_manual() && snapshot.voters().count() < VOTERS_TO_SPARE_ONE => None,
            None if !member.learner && self.hides_free_space(member.status.as_ref()?) => Some(Need::Due),
            need => need,
        }
    }

    /// No write has followed our compaction, so what it freed does not show yet.
    fn hides_free_space(&self, status: &MemberStatus) -> bool {
        self.compacted == Some(status.revision) && status.size >= self.settings.thresholds.min_size
    }

    fn due(&self, snapshot: &Snapshot) -> BTreeSet<Id> {
        snapshot.voters().filter(|voter| self.need(voter, snapshot).is_some()).map(|voter| voter.id).collect()
    }

    /// Forgets what the snapshot has made moot.
    fn observe(&mut self, snapshot: &Snapshot, due: &BTreeSet<Id>) {
        let voter = |id: &Id| snapshot.members.get(id).filter(|member| !member.learner);
        self.failures_in_a_row.retain(|id, _| voter(id).is_some_and(|it| !it.is_healthy() || due.contains(id)));
        // NOSPACE makes every voter urgent, so a round that it interrupts gives way to one of them all.
        self.round.take_if(|it| !it.waiting.is_empty() && !it.for_no_space && snapshot.has(AlarmKind::NoSpace));
        let Some(round) = &mut self.round else { return };
        round.waiting.retain(|id| voter(id).is_some());
        // An alarm that returns before the database has grown is the old one, and another round would not help.
        if round.size_when_disarmed.is_some_and(|size| largest(snapshot).saturating_sub(size) > size / 20 + MIB) {
            round.for_no_space = false;
        }
    }

    /// `transferee_rank` is lower for a voter that is a better next leader.
    pub fn propose(&mut self, snapshot: &Snapshot, transferee_rank: impl Fn(&Member) -> u8, now: Mono) -> Proposal {
        let (due, no_space) = (self.due(snapshot), snapshot.has(AlarmKind::NoSpace));
        if self.settings.pace == DefragPace::Off {
            return if no_space {
                Wait::new("NOSPACE stays: defragmentation is off").into()
            } else {
                Proposal::default()
            };
        }
        self.observe(snapshot, &due);
        let manual = self.is_manual();
        let leader = match snapshot.health_gate() {
            Ok(leader) => leader,
            Err(_) if !manual && due.is_empty() => return Proposal::default(),
            Err(why) => return Wait::new(format!("defragmentation waits: {why}")).into(),
        };
        if self.settings.pace == (DefragPace::Manual { compact: true }) && self.compacted.is_none() {
            let revision = snapshot.members.get(&leader).and_then(|it| it.status.as_ref()).map_or(0, |it| it.revision);
            let reason = format!("to revision {revision}, the current one");
            return Step::new(Action::Compact { revision, via: leader }, "the history", reason).into();
        }

        let urgent = snapshot.voters().any(|voter| self.need(voter, snapshot) == Some(Need::Urgent));
        let interval_over = now >= self.next_regular_turn();
        if let Some(round) = self.round.as_mut().filter(|round| !round.waiting.is_empty()) {
            if !(manual || urgent || interval_over || round.transfer_tried) {
                return Wait::new("the round's next turn waits for --defrag-interval").into();
            }
            round.waiting.retain(|id| due.contains(id));
        }
        let (waiting, round) = match &self.round {
            Some(round) if !round.waiting.is_empty() => (&round.waiting, Some(round)),
            last => {
                let unsolved = last.as_ref().filter(|last| last.for_no_space && no_space);
                let held_back = unsolved.is_some() || last.as_ref().is_some_and(|last| last.had_failure);
                let may_start = if manual { last.is_none() } else { interval_over || urgent && !held_back };
                match unsolved.map(|last| self.disarming(last, snapshot, leader)) {
                    Some(Ok(step)) => return step.into(),
                    Some(Err(wait)) if !may_start => return wait.into(),
                    _ if may_start || manual || due.is_empty() => {}
                    _ => return Wait::new("a round waits for --defrag-interval").into(),
                }
                if !may_start {
                    return Proposal::default();
                }
                (&due, None)
            }
        };
        let turn = Turn { rounds: self, snapshot, round, leader };
        Proposal { steps: turn.next(waiting, transferee_rank).into_iter().collect(), waits: Vec::new() }
    }

    fn disarming(&self, last: &Round, snapshot: &Snapshot, via: Id) -> Result<Step, Wait> {
        for (voter, status) in snapshot.voters().filter_map(|voter| Some((voter, voter.status.as_ref()?))) {
            let quota = self.settings.thresholds.quota_of(status);
            if percent(status.size, quota) >= DISARM_BELOW_QUOTA_PERCENT {
                let source = if status.quota.is_some() { "its quota" } else { "--quota" };
                return Err(Wait::new(format!(
                    "NOSPACE stays: {voter} takes {DISARM_BELOW_QUOTA_PERCENT}% or more of {source}, {}; compact, delete data or raise the quota",
                    show(quota)
                )));
            }
        }
        let mut alarms = snapshot.alarms.iter().filter(|alarm| alarm.kind == AlarmKind::NoSpace);
        let member = alarms.find(|alarm| !last.disarmed.contains(&alarm.member)).map(|alarm| alarm.member);
        let member = member.ok_or_else(|| {
            Wait::new("NOSPACE came back as soon as it was disarmed: is --quota above etcd's --quota-backend-bytes?")
        })?;
        let reason = format!("NOSPACE, as every voter is under {DISARM_BELOW_QUOTA_PERCENT}% of its quota");
        Ok(Step::new(Action::Disarm { member, via }, snapshot.name_of(member), reason))
    }

    /// `snapshot` is the one that the action was planned from.
    pub fn record(&mut self, action: &Action, worked: bool, snapshot: &Snapshot, now: Mono) {
        match *action {
            Action::MoveLeader { purpose: TransferFor::Turn, .. } => self.under_way(snapshot).transfer_tried = true,
            Action::Defragment(member) | Action::FailTurn(member) => {
                let round = self.under_way(snapshot);
                round.waiting.remove(&member);
                if worked {
                    round.done.insert(member);
                    self.failures_in_a_row.remove(&member);
                } else {
                    round.had_failure = true;
                    *self.failures_in_a_row.entry(member).or_default() += 1;
                }
                self.last_turn = now;
            }
            Action::Disarm { member, .. } if worked => {
                if let Some(round) = &mut self.round {
                    round.disarmed.insert(member);
                    round.size_when_disarmed = Some(largest(snapshot));
                }
            }
            Action::Compact { revision, .. } if worked => self.compacted = Some(revision),
            _ => {}
        }
    }

    /// A round starts with its first action, so one that is only suggested leaves no trace.
    fn under_way(&mut self, snapshot: &Snapshot) -> &mut Round {
        let round = self.round.take().filter(|round| !round.waiting.is_empty()).unwrap_or_else(|| Round {
            waiting: self.due(snapshot),
            for_no_space: snapshot.has(AlarmKind::NoSpace),
            ..Round::default()
        });
        self.round.insert(round)
    }
}

/// Every voter is healthy, and it is time for a turn.
struct Turn<'a> {
    rounds: &'a Rounds,
    snapshot: &'a Snapshot,
    /// `None` if this turn starts one.
    round: Option<&'a Round>,
    leader: Id,
}

impl Turn<'_> {
    fn next(&self, waiting: &BTreeSet<Id>, transferee_rank: impl Fn(&Member) -> u8) -> Option<Step> {
        let candidates = self.snapshot.voters().filter(|voter| waiting.contains(&voter.id));
        let (member, status) = candidates
            .filter_map(|voter| Some((voter, voter.status.as_ref()?)))
            .min_by_key(|(voter, status)| (voter.id == self.leader, Reverse(status.fragmentation())))?;
        let urgent = self.rounds.need(member, self.snapshot) == Some(Need::Urgent);
        let reason = self.reason(status, urgent);
        let is_done = |voter: &Member| self.round.is_some_and(|round| round.done.contains(&voter.id));
        let others = self.snapshot.voters().filter(|voter| voter.id != member.id);
        let transferee =
            others.min_by_key(|voter| (transferee_rank(voter), !is_done(voter))).filter(|_| member.id == self.leader);
        Some(match transferee {
            Some(transferee) if !self.round.is_some_and(|round| round.transfer_tried) => {
                let action = Action::MoveLeader { from: member.id, to: transferee.id, purpose: TransferFor::Turn };
                Step::new(action, member, format!("to {transferee}, before its turn"))
            }
            Some(_) if !urgent => Step::new(Action::FailTurn(member.id), member, reason),
            _ => Step::new(Action::Defragment(member.id), member, reason),
        })
    }

    fn reason(&self, status: &MemberStatus, urgent: bool) -> String {
        let (size, quota) = (show(status.size), self.rounds.settings.thresholds.quota_of(status));
        let fragmented = format!("{size} is {}% fragmented", status.fragmentation());
        if self.snapshot.has(AlarmKind::NoSpace) {
            format!("NOSPACE is set, and it takes {size}")
        } else if urgent {
            format!("{fragmented}, and {}% of the quota", percent(status.size, quota))
        } else if self.rounds.hides_free_space(status) {
            format!("it takes {size}, and what the compaction freed does not show yet")
        } else {
            fragmented
        }
    }
}
