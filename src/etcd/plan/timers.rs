//! Since when each member has been as it is.

use std::collections::BTreeMap;

use crate::base::time::Mono;

use super::hosts::Inventory;
use super::members::{Id, Member, Snapshot};

/// A timer starts again whenever its member's state could not be seen.
#[derive(Clone, Debug, Default)]
pub struct MemberTimers {
    health: BTreeMap<Id, Health>,
    orphaned: BTreeMap<Id, Mono>,
    /// Members that were added and are getting no nearer to voting.
    stuck: BTreeMap<Id, Mono>,
    last_index: Option<RaftIndex>,
    /// The highest raft index of the snapshot before the last. A learner that keeps up has reached it.
    earlier_index: u64,
}

#[derive(Clone, Copy, Debug)]
struct Health {
    healthy: bool,
    since: Mono,
}

/// The highest raft index among the voters of one snapshot.
#[derive(Clone, Copy, Debug)]
struct RaftIndex {
    index: u64,
    taken: Mono,
}

impl MemberTimers {
    pub fn observe(&mut self, snapshot: &Snapshot, inventory: Option<&Inventory>, now: Mono) {
        // Without a quorum every voter looks ill, and that says nothing about any one of them.
        let seen = || snapshot.all().filter(|_| snapshot.quorum);
        let health = seen().map(|member| {
            let unchanged = self.health.get(&member.id).filter(|health| health.healthy == member.is_healthy());
            (member.id, unchanged.copied().unwrap_or(Health { healthy: member.is_healthy(), since: now }))
        });
        self.health = health.collect();
        let usable = inventory.filter(|inventory| inventory.is_usable(snapshot));
        let orphans =
            seen().filter(|member| usable.is_some_and(|inventory| inventory.place(member, snapshot).is_orphan()));
        let orphaned = orphans.map(|member| (member.id, self.orphaned.get(&member.id).copied().unwrap_or(now)));
        self.orphaned = orphaned.collect();

        let index = snapshot.voters().filter_map(|voter| Some(voter.status.as_ref()?.raft_index)).max().unwrap_or(0);
        if let Some(last) = self.last_index.filter(|last| last.taken != snapshot.taken) {
            self.earlier_index = last.index;
        }
        self.last_index = Some(RaftIndex { index, taken: snapshot.taken });

        let is_stuck = |it: &&Member| !it.is_started() || it.learner && !(it.is_healthy() && self.keeps_up(it));
        self.stuck = seen().filter(is_stuck).map(|it| (it.id, self.stuck_since(it).unwrap_or(now))).collect();
    }

    /// Since when it has been healthy, or unhealthy.
    pub fn unchanged_since(&self, member: &Member) -> Option<Mono> {
        self.health.get(&member.id).map(|health| health.since)
    }

    pub fn orphaned_since(&self, member: &Member) -> Option<Mono> {
        self.orphaned.get(&member.id).copied()
    }

    pub fn stuck_since(&self, member: &Member) -> Option<Mono> {
        self.stuck.get(&member.id).copied()
    }

    /// A learner that is cut off from its peers passes its probe. Each refresh adds to the log, so it falls behind.
    pub fn keeps_up(&self, member: &Member) -> bool {
        member.status.as_ref().is_some_and(|status| status.raft_index >= self.earlier_index)
    }

    pub fn starts(&self) -> impl Iterator<Item = Mono> {
        self.health
            .values()
            .map(|health| health.since)
            .chain(self.orphaned.values().chain(self.stuck.values()).copied())
    }
}
