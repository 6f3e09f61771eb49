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
/// With fewer voters than this, blocking one blocks the quorum.
pub const VOTERS_TO_SPARE_ONE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Need {
    Due,
    Urgent,
}

impl Thresholds {
    /// A quota that cannot be read is not guessed, and makes nothing urgent.
    pub fn quota_of(&self, status: &MemberStatus) -> Option<i64> {
        status.quota.or(self.quota).or(status.quota_metric)
    }

    pub fn need(&self, member: &Member, snapshot: &Snapshot) -> Option<Need> {
        let status = member.status.as_ref().filter(|_| !member.learner)?;
        let near_quota = self.quota_of(status).is_some_and(|quota| percent(status.size, quota) >= URGENT_QUOTA_PERCENT);
        // Under NOSPACE the size in use is stale: only a write after the compaction would update it.
        if snapshot.has(AlarmKind::NoSpace) || near_quota && snapshot.fragmentation(status) >= URGENT_FRAGMENTATION {
            return Some(Need::Urgent);
        }
        (status.size > 0 && status.size >= self.min_size && snapshot.fragmentation(status) >= self.percent)
            .then_some(Need::Due)
    }
}

#[derive(Clone, Debug, Default)]
enum State {
    /// No round has begun, or NOSPACE has cut the last one short.
    #[default]
    Fresh,
    /// At least one voter is waiting for its turn.
    UnderWay(Round),
    /// The last round answered NOSPACE. That alarm is now to be disarmed, and must not start another round at once.
    Disarming(Disarming),
    Finished {
        had_failure: bool,
    },
}

#[derive(Clone, Debug, Default)]
struct Round {
    waiting: BTreeSet<Id>,
    done: BTreeSet<Id>,
    /// The leader's turn has begun.
    transfer_tried: bool,
    had_failure: bool,
    /// NOSPACE was set when the round began.
    for_no_space: bool,
}

#[derive(Clone, Debug)]
struct Disarming {
    had_failure: bool,
    /// The members whose alarms have been disarmed since the round.
    disarmed: BTreeSet<Id>,
    /// The size of the largest voter when an alarm was last disarmed.
    size_when_disarmed: Option<i64>,
}

impl From<Round> for State {
    /// A round is over once nobody is waiting.
    fn from(round: Round) -> Self {
        let had_failure = round.had_failure;
        if !round.waiting.is_empty() {
            Self::UnderWay(round)
        } else if round.for_no_space {
            Self::Disarming(Disarming { had_failure, disarmed: BTreeSet::new(), size_when_disarmed: None })
        } else {
            Self::Finished { had_failure }
        }
    }
}

impl State {
    fn keep_waiting(&mut self, keep: impl Fn(&Id) -> bool) {
        if let Self::UnderWay(round) = self {
            round.waiting.retain(keep);
            *self = std::mem::take(round).into();
        }
    }

    fn had_failure(&self) -> bool {
        match self {
            Self::Fresh => false,
            Self::UnderWay(Round { had_failure, .. })
            | Self::Disarming(Disarming { had_failure, .. })
            | Self::Finished { had_failure } => *had_failure,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rounds {
    settings: Settings,
    state: State,
    last_turn: Mono,
    failures_in_a_row: BTreeMap<Id, u32>,
    /// The revision to which this process has compacted the history.
    compacted: Option<i64>,
}

fn largest(snapshot: &Snapshot) -> i64 {
    snapshot.voters().filter_map(|voter| Some(voter.status.as_ref()?.size)).max().unwrap_or(0)
}

impl Rounds {
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self { settings, state: State::Fresh, last_turn: now, failures_in_a_row: BTreeMap::new(), compacted: None }
    }

    /// For a new leader: the last one may have just taken a turn.
    pub fn restart_interval(&mut self, now: Mono) {
        self.last_turn = now;
    }

    /// Those that were still waiting get no turn, and the next round waits for the interval.
    pub fn abandon_round(&mut self) {
        self.state = State::Finished { had_failure: true };
    }

    pub fn next_regular_turn(&self) -> Mono {
        match self.settings.pace {
            DefragPace::Every(interval) => self.last_turn + interval,
            DefragPace::Off | DefragPace::LeftToOpenShift | DefragPace::Manual { .. } => Mono::NEVER,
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
        match &self.state {
            // NOSPACE makes every voter urgent, so a round that it interrupts gives way to one of them all.
            State::UnderWay(round) if !round.for_no_space && snapshot.has(AlarmKind::NoSpace) => {
                self.state = State::Fresh;
            }
            State::UnderWay(_) => self.state.keep_waiting(|id| voter(id).is_some()),
            // An alarm that returns before the database has grown is the old one, and another round would not help.
            State::Disarming(disarming) => {
                let has_grown = |size: i64| largest(snapshot).saturating_sub(size) > size / 20 + MIB;
                if disarming.size_when_disarmed.is_some_and(has_grown) {
                    self.state = State::Finished { had_failure: disarming.had_failure };
                }
            }
            State::Fresh | State::Finished { .. } => {}
        }
    }

    /// The next step of defragmentation, or why it waits. `transferee_rank` is lower for a better next leader.
    pub fn propose(&mut self, snapshot: &Snapshot, transferee_rank: impl Fn(&Member) -> u8, now: Mono) -> Proposal {
        let no_space = snapshot.has(AlarmKind::NoSpace);
        match self.settings.pace {
            DefragPace::Off if no_space => return Wait::new("NOSPACE stays: defragmentation is off").into(),
            DefragPace::Off => return Proposal::default(),
            DefragPace::LeftToOpenShift => {
                return Wait::new("defragmentation is left to OpenShift's etcd operator").into();
            }
            DefragPace::Every(_) | DefragPace::Manual { .. } => {}
        }
        let due = self.due(snapshot);
        self.observe(snapshot, &due);
        let manual = self.is_manual();
        let leader = match snapshot.health_gate() {
            Ok(leader) => leader,
            Err(_) if !manual && due.is_empty() => return Proposal::default(),
            Err(why) => return Wait::new(format!("defragmentation waits: {why}")).into(),
        };
        if self.settings.pace == (DefragPace::Manual { compact: true }) && self.compacted.is_none() {
            return compaction(snapshot, leader).into();
        }

        let urgent = snapshot.voters().any(|voter| self.need(voter, snapshot) == Some(Need::Urgent));
        let interval_over = now >= self.next_regular_turn();
        if let State::UnderWay(round) = &self.state {
            if !(manual || urgent || interval_over || round.transfer_tried) {
                return Wait::new("the round's next turn waits for --defrag-interval").into();
            }
            self.state.keep_waiting(|id| due.contains(id));
        }

        let new_round = Round { waiting: due, ..Round::default() };
        let round = match &self.state {
            State::UnderWay(round) => round,
            State::Disarming(disarming) if no_space => match self.disarm(disarming, snapshot, leader) {
                Ok(step) => return step.into(),
                Err(_) if interval_over => &new_round,
                Err(wait) => return wait.into(),
            },
            // `etcd defrag` runs one round and no more.
            State::Fresh if manual => &new_round,
            State::Disarming(_) | State::Finished { .. } if manual => return Proposal::default(),
            // After a failure even an urgent round waits, or a member that keeps failing would be blocked without end.
            last if interval_over || urgent && !last.had_failure() => &new_round,
            _ if new_round.waiting.is_empty() => return Proposal::default(),
            _ => return Wait::new("a round waits for --defrag-interval").into(),
        };
        self.next_turn(round, snapshot, leader, transferee_rank).map(Proposal::from).unwrap_or_default()
    }

    /// The most fragmented voter goes first. The leader goes last, after its transfer if one is wanted.
    fn next_turn(
        &self,
        round: &Round,
        snapshot: &Snapshot,
        leader: Id,
        transferee_rank: impl Fn(&Member) -> u8,
    ) -> Option<Step> {
        let candidates = snapshot.voters().filter(|voter| round.waiting.contains(&voter.id));
        let (member, status) = candidates
            .filter_map(|voter| Some((voter, voter.status.as_ref()?)))
            .min_by_key(|(voter, status)| (voter.id == leader, Reverse(snapshot.fragmentation(status))))?;
        let urgent = self.need(member, snapshot) == Some(Need::Urgent);
        let reason = self.reason(status, snapshot, urgent);
        let others = snapshot.voters().filter(|voter| voter.id != member.id);
        let best_other = others.min_by_key(|voter| (transferee_rank(voter), !round.done.contains(&voter.id)));
        Some(match best_other.filter(|_| member.id == leader && self.settings.move_leader) {
            Some(transferee) if !round.transfer_tried => {
                let action = Action::MoveLeader { from: member.id, to: transferee.id, purpose: TransferFor::Turn };
                Step::new(action, member, format!("to {transferee}, before its turn"))
            }
            Some(_) if !urgent => Step::new(Action::FailTurn(member.id), member, reason),
            _ => Step::new(Action::Defragment(member.id), member, reason),
        })
    }

    fn reason(&self, status: &MemberStatus, snapshot: &Snapshot, urgent: bool) -> String {
        let size = show(status.size);
        let fragmented = format!("{size} is {}% fragmented", snapshot.fragmentation(status));
        if snapshot.has(AlarmKind::NoSpace) {
            format!("NOSPACE is set, and it takes {size}")
        } else if let Some(quota) = self.settings.thresholds.quota_of(status).filter(|_| urgent) {
            format!("{fragmented}, and {}% of the quota", percent(status.size, quota))
        } else if self.hides_free_space(status) {
            format!("it takes {size}, and what the compaction freed does not show yet")
        } else {
            fragmented
        }
    }

    fn disarm(&self, disarming: &Disarming, snapshot: &Snapshot, via: Id) -> Result<Step, Wait> {
        let thresholds = self.settings.thresholds;
        let answering = snapshot.voters().chain(snapshot.learners()).filter_map(|it| Some((it, it.status.as_ref()?)));
        for (member, status) in answering {
            let is_full = |quota: &i64| percent(status.size, *quota) >= DISARM_BELOW_QUOTA_PERCENT;
            let Some(quota) = thresholds.quota_of(status).filter(is_full) else { continue };
            let source = if status.quota.is_none() && thresholds.quota.is_some() { "--quota" } else { "its quota" };
            let full = format!("{member} takes {DISARM_BELOW_QUOTA_PERCENT}% or more of {source}, {}", show(quota));
            // A full learner would raise the alarm again at the next write.
            return Err(Wait::new(if member.learner {
                let command = member.removal_command();
                format!("NOSPACE stays: learner {full}, and etcd defragments no learner; add it anew after: {command}")
            } else {
                format!("NOSPACE stays: {full}; compact, delete data or raise the quota")
            }));
        }
        let mut alarms = snapshot.alarms.iter().filter(|alarm| alarm.kind == AlarmKind::NoSpace);
        let member = alarms.find(|alarm| !disarming.disarmed.contains(&alarm.member)).map(|alarm| alarm.member);
        let member = member.ok_or_else(|| {
            Wait::new("NOSPACE came back as soon as it was disarmed: is --quota above etcd's --quota-backend-bytes?")
        })?;
        let reason = format!("NOSPACE, as no member is known to take {DISARM_BELOW_QUOTA_PERCENT}% of its quota");
        Ok(Step::new(Action::Disarm { member, via }, snapshot.name_of(member), reason))
    }

    /// `snapshot` is the one that the action was planned from.
    pub fn record(&mut self, action: &Action, worked: bool, snapshot: &Snapshot, now: Mono) {
        match *action {
            Action::MoveLeader { purpose: TransferFor::Turn, .. } => {
                let round = self.take_round(snapshot);
                self.state = Round { transfer_tried: true, ..round }.into();
            }
            Action::Defragment(member) | Action::FailTurn(member) => {
                let mut round = self.take_round(snapshot);
                round.waiting.remove(&member);
                if worked {
                    round.done.insert(member);
                    self.failures_in_a_row.remove(&member);
                } else {
                    round.had_failure = true;
                    *self.failures_in_a_row.entry(member).or_default() += 1;
                }
                self.state = round.into();
                self.last_turn = now;
            }
            Action::Disarm { member, .. } if worked => {
                if let State::Disarming(disarming) = &mut self.state {
                    disarming.disarmed.insert(member);
                    disarming.size_when_disarmed = Some(largest(snapshot));
                }
            }
            Action::Compact { revision, .. } if worked => self.compacted = Some(revision),
            Action::MoveLeader { purpose: TransferFor::Removal, .. }
            | Action::Disarm { .. }
            | Action::Compact { .. }
            | Action::Hook(_)
            | Action::Release(_)
            | Action::Remove { .. }
            | Action::Promote { .. } => {}
        }
    }

    /// The round under way, or a new one.
    /// A round starts with its first action, so one that is only suggested leaves no trace.
    fn take_round(&mut self, snapshot: &Snapshot) -> Round {
        match std::mem::take(&mut self.state) {
            State::UnderWay(round) => round,
            State::Fresh | State::Disarming(_) | State::Finished { .. } => Round {
                waiting: self.due(snapshot),
                for_no_space: snapshot.has(AlarmKind::NoSpace),
                ..Round::default()
            },
        }
    }
}

fn compaction(snapshot: &Snapshot, leader: Id) -> Step {
    let status = snapshot.members.get(&leader).and_then(|member| member.status.as_ref());
    let revision = status.map_or(0, |status| status.revision);
    let reason = format!("to revision {revision}, the current one");
    Step::new(Action::Compact { revision, via: leader }, "the history", reason)
}
