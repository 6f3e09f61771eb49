//! Which member to remove or promote, and which hosts to hook or release.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::base::time::{Mono, Wall, brief};

use super::action::{Action, Blocked, Proposal, Step, TransferFor, Wait};
use super::hosts::{Host, Inventory, Place};
use super::members::{Id, Member, Snapshot, names, quorum_of};
use super::settings::Steering;
use super::timers::MemberTimers;

/// The rules, in the order in which they are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    DepartingLearner,
    DeadOrphan,
    DeadDepartingVoter,
    Promotion,
    ReplacedVoter,
}

/// A step that a rule asks for, with what decides its place in line.
struct Change {
    rule: Rule,
    host_deleting_since: Option<Wall>,
    member: Id,
    step: Step,
}

/// All that the rules of membership may see.
pub struct Context<'a> {
    pub snapshot: &'a Snapshot,
    pub inventory: &'a Inventory,
    pub steering: &'a Steering,
    pub timers: &'a MemberTimers,
    pub grace: Duration,
    /// Targets to which leadership has failed to move.
    pub failed_transferees: &'a BTreeSet<Id>,
    pub now: Mono,
}

impl Context<'_> {
    pub fn propose(&self) -> Proposal {
        let hosts = self.inventory.hosts();
        if let Some((host, sign)) = hosts.iter().find_map(|host| Some((host, host.other_owner.as_ref()?))) {
            let text = format!("another controller owns membership: {host} {sign}");
            return self.stand_down(Wait::blocked(Blocked::OtherOwner, text));
        }
        if self.steering.release_hooks {
            return self.stand_down(Wait::new("membership is left alone: releaseHooks is set"));
        }
        if self.inventory.is_all_deleting() {
            return self.stand_down(Wait::new("membership is left alone: every host is deleting"));
        }

        let places: Vec<(&Member, Place)> =
            self.snapshot.all().map(|it| (it, self.inventory.place(it, self.snapshot))).collect();
        let usable = self.inventory.is_usable(self.snapshot);
        let mut proposal = Proposal { steps: hook_changes(&places, hosts, usable), waits: Vec::new() };
        if !usable {
            let lack = if hosts.is_empty() { "is absent or empty" } else { "hosts no majority of the voters" };
            proposal
                .waits
                .push(Wait::blocked(Blocked::NoInventory, format!("nothing is removed: the inventory {lack}")));
        }
        let mut changes = Vec::new();
        for (member, place) in &places {
            match self.judge(member, place, usable) {
                Ok(None) => {}
                Ok(Some((rule, step))) => {
                    let host_deleting_since = place.host().and_then(|host| host.deleting);
                    changes.push(Change { rule, host_deleting_since, member: member.id, step });
                }
                Err(wait) => proposal.waits.push(wait),
            }
        }
        // A later rule gets its chance only while an earlier one's step is failing.
        changes.sort_by_key(|change| (change.rule, change.host_deleting_since, change.member));
        changes.dedup_by_key(|change| change.rule);
        proposal.steps.extend(changes.into_iter().map(|change| change.step));
        proposal
    }

    fn stand_down(&self, wait: Wait) -> Proposal {
        let hooked = self.inventory.hosts().iter().filter(|host| host.hooked);
        Proposal { steps: hooked.map(|host| release(host, &wait.text)).collect(), waits: vec![wait] }
    }

    fn judge(&self, member: &Member, place: &Place, usable: bool) -> Result<Option<(Rule, Step)>, Wait> {
        if place.is_doubtful {
            let text = format!(
                "{member} is left alone: it is unhealthy, and the Node of its name is no control plane; \
                 if that is another machine, run: {}",
                member.removal_command()
            );
            return Err(Wait::blocked(Blocked::Ambiguous, text));
        }
        if place.is_ambiguous() {
            let matches = if place.hosts.len() > 1 { &place.hosts } else { &place.nodes };
            let text = format!("{member} is left alone: it matches {} and {}", matches[0], matches[1]);
            return Err(Wait::blocked(Blocked::Ambiguous, text));
        }
        let deleting = place.host().filter(|host| host.deleting.is_some());
        let (rule, reason) = match deleting {
            None if member.learner && !place.is_orphan() => return self.promotion(member, place).map(Some),
            _ if !usable => return Ok(None),
            None if place.is_orphan() => (Rule::DeadOrphan, self.dead_orphan(member)?),
            None => return Ok(None),
            Some(host) if member.learner => {
                (Rule::DepartingLearner, format!("it is a learner, and {host} is deleting"))
            }
            Some(host) if member.is_healthy() => (Rule::ReplacedVoter, self.replaced(member, host)?),
            Some(host) => (Rule::DeadDepartingVoter, self.dead_and_departing(member, host)?),
        };
        self.removal(member, reason).map(|step| Some((rule, step)))
    }

    fn unchanged_for_the_grace(&self, member: &Member) -> bool {
        self.timers.unchanged_since(member).is_some_and(|since| self.now >= since + self.grace)
    }

    fn dead_orphan(&self, member: &Member) -> Result<String, Wait> {
        if member.is_healthy() {
            return Err(Wait::blocked(
                Blocked::HealthyOrphan,
                format!("{member} stays: it has no host, but is healthy"),
            ));
        }
        let orphaned = self.timers.orphaned_since(member).is_some_and(|since| self.now >= since + self.grace);
        let state = format!("unhealthy and without a host for {}", brief(self.grace));
        if orphaned && self.unchanged_for_the_grace(member) {
            return Ok(format!("it has been {state}"));
        }
        let blocked = (!member.learner).then_some(Blocked::UnhealthyVoter);
        Err(Wait { blocked, text: format!("{member} is removed once it has been {state}") })
    }

    fn dead_and_departing(&self, member: &Member, host: &Host) -> Result<String, Wait> {
        let state = format!("has been unhealthy for {}", brief(self.grace));
        if self.unchanged_for_the_grace(member) {
            return Ok(format!("it {state}, and {host} is deleting"));
        }
        Err(Wait::blocked(Blocked::UnhealthyVoter, format!("{member} on deleting {host} is removed once it {state}")))
    }

    fn replaced(&self, member: &Member, host: &Host) -> Result<String, Wait> {
        let stays = format!("{member} stays on deleting {host}");
        self.every_voter_healthy(&stays)?;
        match (self.snapshot.voters().count(), self.steering.desired_voters) {
            (_, None) => Err(Wait::blocked(Blocked::NoDesiredCount, format!("{stays}: desiredVoters is unset"))),
            (voters, Some(desired)) if voters > desired => {
                Ok(format!("{host} is deleting, and there are {voters} voters where {desired} are desired"))
            }
            _ => Err(Wait::blocked(Blocked::AwaitingReplacement, format!("{stays} until a replacement is a voter"))),
        }
    }

    fn every_voter_healthy(&self, otherwise: &str) -> Result<(), Wait> {
        match names(self.snapshot.unhealthy_voters()) {
            ill if ill.is_empty() => Ok(()),
            ill => {
                Err(Wait::blocked(Blocked::UnhealthyVoter, format!("{otherwise}: not every voter is healthy: {ill}")))
            }
        }
    }

    fn promotion(&self, member: &Member, place: &Place) -> Result<(Rule, Step), Wait> {
        let stays = format!("{member} stays a learner");
        let home = match &self.inventory.machines {
            Some(machines) if machines.is_empty() => place.node().filter(|node| node.deleting.is_none()),
            _ => place.host().filter(|host| host.hooked),
        };
        let home = home.ok_or_else(|| Wait::new(format!("{stays}: it has no host that is sure to stay")))?;
        self.every_voter_healthy(&stays)?;
        let state = format!("has been healthy for {}", brief(self.grace));
        if !member.is_healthy() || !self.unchanged_for_the_grace(member) {
            return Err(Wait::new(format!("{stays} until it {state}")));
        }
        if !self.timers.keeps_up(member) {
            return Err(Wait::new(format!("{stays}: it is not keeping up with the voters")));
        }
        let via = self.snapshot.health_gate().map_err(|why| Wait::new(format!("{stays}: {why}")))?;
        let reason = format!("it {state} on {home}");
        Ok((Rule::Promotion, Step::new(Action::Promote { member: member.id, via }, member, reason)))
    }

    /// The one place that removes. etcd's own checks are weaker than these.
    fn removal(&self, member: &Member, reason: String) -> Result<Step, Wait> {
        let stays = |why: &str| Wait::blocked(Blocked::UnhealthyVoter, format!("{member} stays: {why}"));
        let voters = self.snapshot.voters().count();
        let healthy = self.snapshot.healthy_voters().count();
        let staying = || self.snapshot.healthy_voters().filter(|voter| voter.id != member.id);
        let quorum_after = member.learner || staying().count() >= quorum_of(voters.saturating_sub(1));
        if healthy < quorum_of(voters) || !quorum_after {
            return Err(stays("too few voters are healthy"));
        }
        let leader = self.snapshot.leader().ok_or_else(|| stays("the voters agree on no leader"))?;
        if leader != member.id {
            let via = staying().min_by_key(|voter| voter.id != leader).ok_or_else(|| stays("no voter would stay"))?;
            return Ok(Step::new(Action::Remove { member: member.id, via: via.id }, member, reason));
        }
        // A leader that the other voters follow is alive, even if we cannot reach it.
        if !member.is_healthy() {
            return Err(stays("it does not answer, but it leads"));
        }
        let transferee = staying().min_by_key(|it| {
            (self.failed_transferees.contains(&it.id), is_departing(self.inventory, it, self.snapshot))
        });
        let transferee = transferee.ok_or_else(|| stays("no voter could lead"))?;
        let action = Action::MoveLeader { from: leader, to: transferee.id, purpose: TransferFor::Removal };
        Ok(Step::new(action, member, format!("to {transferee}, before its removal: {reason}")))
    }
}

/// etcd takes no other member while one is stuck in joining. Whether it will still come is for a person to say,
/// so this holds with any inventory, and with none.
pub fn stuck_joiners(snapshot: &Snapshot, timers: &MemberTimers, grace: Duration, now: Mono) -> Vec<Wait> {
    let stuck = snapshot.all().filter(|member| timers.stuck_since(member).is_some_and(|since| now >= since + grace));
    let report = |member: &Member| {
        let reason = if member.learner { Blocked::StuckLearner } else { Blocked::UnhealthyVoter };
        let state = if member.is_started() { "has been down or behind" } else { "has not started" };
        let text = format!(
            "{} {member} {state} for {}, and keeps other members from joining; mend it, or run: {}",
            member.role(),
            brief(grace),
            member.removal_command()
        );
        Wait::blocked(reason, text)
    };
    stuck.map(report).collect()
}

pub fn is_departing(inventory: &Inventory, member: &Member, snapshot: &Snapshot) -> bool {
    inventory.place(member, snapshot).host().is_some_and(|host| host.deleting.is_some())
}

/// Hooks the hosts of members and releases the others. Releases need a usable inventory: in that of another
/// cluster, every host would seem to have no member.
fn hook_changes(places: &[(&Member, Place)], hosts: &[Host], usable: bool) -> Vec<Step> {
    let missing = places.iter().filter_map(|(member, place)| {
        let host = place.host().filter(|host| !host.hooked && host.deleting.is_none())?;
        Some(Step::new(Action::Hook(Box::new(host.clone())), host, format!("it hosts {member}")))
    });
    let is_vacant = |host: &Host| !places.iter().any(|(_, place)| place.hosts.contains(&host));
    let vacant = hosts.iter().filter(|host| usable && host.hooked && is_vacant(host));
    missing.chain(vacant.map(|host| release(host, "it hosts no member"))).collect()
}

fn release(host: &Host, reason: &str) -> Step {
    Step::new(Action::Release(Box::new(host.clone())), host, reason)
}
