//! One consistent look at an etcd cluster, and its views.

use std::collections::BTreeMap;
use std::fmt;

use crate::base::text::one_line;
use crate::base::time::Mono;

use super::size::percent;

/// The ID of a member or a cluster. etcd shows both in hex.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(pub u64);

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: Id,
    /// Empty until it has started.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub learner: bool,
    /// Why it is not healthy.
    pub problem: Option<String>,
    pub status: Option<MemberStatus>,
}

/// What a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberStatus {
    /// Where it answered.
    pub url: String,
    pub version: String,
    pub size: i64,
    pub in_use: i64,
    /// From its status, which has it from etcd 3.6.
    pub quota: Option<i64>,
    pub quota_metric: Option<i64>,
    /// 0 if it knows of none.
    pub leader: Id,
    pub revision: i64,
    /// The last entry that it knows to be committed.
    pub raft_index: u64,
}

impl Member {
    pub fn is_healthy(&self) -> bool {
        self.problem.is_none()
    }

    pub fn is_started(&self) -> bool {
        !self.name.is_empty() || !self.client_urls.is_empty()
    }

    /// For a person to run.
    pub fn removal_command(&self) -> String {
        format!("etcdctl member remove {}", self.id)
    }

    pub fn role(&self) -> &'static str {
        if self.learner { "learner" } else { "voter" }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", if self.name.is_empty() { "unstarted".into() } else { one_line(&self.name, 253) }, self.id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum AlarmKind {
    NoSpace,
    Corrupt,
    /// A kind that a later etcd has added.
    #[strum(serialize = "UNKNOWN")]
    Other,
}

impl AlarmKind {
    /// As etcd names it.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    /// The member that raised the alarm, which may have left since.
    pub member: Id,
    pub kind: AlarmKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub cluster: Id,
    pub taken: Mono,
    /// The list came from a voter that had just passed a linearizable read. Otherwise it is for display only.
    pub quorum: bool,
    pub members: BTreeMap<Id, Member>,
    pub alarms: Vec<Alarm>,
}

pub fn quorum_of(voters: usize) -> usize {
    voters / 2 + 1
}

impl Snapshot {
    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.all().filter(|member| !member.learner)
    }

    pub fn learners(&self) -> impl Iterator<Item = &Member> {
        self.all().filter(|member| member.learner)
    }

    pub fn healthy(&self) -> impl Iterator<Item = &Member> {
        self.all().filter(|member| member.is_healthy())
    }

    pub fn unhealthy(&self) -> impl Iterator<Item = &Member> {
        self.all().filter(|member| !member.is_healthy())
    }

    pub fn healthy_voters(&self) -> impl Iterator<Item = &Member> {
        self.healthy().filter(|member| !member.learner)
    }

    pub fn unhealthy_voters(&self) -> impl Iterator<Item = &Member> {
        self.unhealthy().filter(|member| !member.learner)
    }

    /// In percent. A member counts its size in use only when it writes, so on a quiet cluster that stays too high
    /// after a compaction. Members at one revision hold the same data, and the least that one of them needs is true.
    pub fn fragmentation(&self, status: &MemberStatus) -> u32 {
        let alike =
            self.healthy_voters().filter_map(|it| it.status.as_ref()).filter(|it| it.revision == status.revision);
        let in_use = alike.map(|it| it.in_use).fold(status.in_use, i64::min);
        percent(status.size.saturating_sub(in_use), status.size)
    }

    /// The one that every healthy voter names.
    pub fn leader(&self) -> Option<Id> {
        let mut named = self.healthy_voters().filter_map(|member| Some(member.status.as_ref()?.leader));
        named.next().filter(|first| self.members.contains_key(first) && named.all(|other| other == *first))
    }

    pub fn has(&self, kind: AlarmKind) -> bool {
        self.alarms.iter().any(|alarm| alarm.kind == kind)
    }

    /// Returns the leader if every voter is healthy, or else why one must not be blocked now.
    pub fn health_gate(&self) -> Result<Id, String> {
        if self.unhealthy_voters().next().is_some() {
            return Err(format!("not every voter is healthy: {}", names(self.unhealthy_voters())));
        }
        self.leader().filter(|_| self.quorum).ok_or_else(|| "the voters agree on no leader".to_owned())
    }

    pub fn name_of(&self, id: Id) -> String {
        self.members.get(&id).map_or_else(|| format!("a former member ({id})"), Member::to_string)
    }

    /// The members and their roles, as text that does not change with their health.
    pub fn roster(&self) -> String {
        self.all().map(|member| format!("{} {member}", member.role())).collect::<Vec<_>>().join(", ")
    }
}

pub fn names<'a>(members: impl Iterator<Item = &'a Member>) -> String {
    members.map(Member::to_string).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fragmentation_is_zero_for_sizes_that_make_no_sense() {
        let alone = Snapshot { cluster: Id(1), taken: Mono::START, quorum: true, members: [].into(), alarms: vec![] };
        let of = |size, in_use| alone.fragmentation(&MemberStatus { size, in_use, ..MemberStatus::default() });
        assert_eq!([of(200, 110), of(0, 0), of(-5, -10), of(100, 101), of(i64::MAX, 0)], [45, 0, 0, 0, 100]);
    }
}
