//! The conditions that `etcd run` stores. The format is a promise, and fields are only ever added.

use serde::{Deserialize, Serialize};

use crate::base::time::{Now, Wall};
use crate::etcd::plan::action::Blockage;
use crate::etcd::plan::members::{AlarmKind, Id, Snapshot, names};
use crate::etcd::plan::planner::UNFINISHED;
use crate::model::names::API_VERSION;

use super::cache::MemberCache;

pub const KEY: &str = "status.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Wall,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Conditions {
    pub api_version: String,
    pub kind: String,
    pub conditions: Vec<Condition>,
}

impl Default for Conditions {
    fn default() -> Self {
        Self { api_version: API_VERSION.to_owned(), kind: "EtcdStatus".to_owned(), conditions: Vec::new() }
    }
}

/// What the planner has found.
pub struct Troubles<'a> {
    /// The members whose turns keep failing.
    pub failing: &'a [Id],
    pub stop: Option<&'a str>,
    pub blocked: Option<&'a Blockage>,
}

/// What a condition says, without its type and time.
struct Finding {
    status: Truth,
    reason: String,
    message: String,
}

fn finding(status: Truth, reason: &str, message: impl Into<String>) -> Finding {
    Finding { status, reason: reason.to_owned(), message: message.into() }
}

/// For a condition that is True while something is wrong.
fn problem(reason: &str, message: Option<impl Into<String>>) -> Finding {
    match message {
        Some(message) => finding(Truth::True, reason, message),
        None => no_problem(),
    }
}

fn no_problem() -> Finding {
    finding(Truth::False, "AsExpected", "")
}

fn available(snapshot: &Snapshot) -> Finding {
    let voters = snapshot.voters().count();
    let healthy = snapshot.healthy_voters().count();
    let (status, reason) = if snapshot.quorum { (Truth::True, "Quorum") } else { (Truth::False, "NoQuorum") };
    let reason = if snapshot.has(AlarmKind::Corrupt) { "Corrupt" } else { reason };
    finding(status, reason, format!("{healthy} of {voters} voters are healthy"))
}

fn members_healthy(snapshot: &Snapshot) -> Finding {
    match names(snapshot.unhealthy()) {
        ill if ill.is_empty() => finding(Truth::True, "AsExpected", ""),
        ill => finding(Truth::False, "Unhealthy", ill),
    }
}

fn no_space(snapshot: &Snapshot) -> Finding {
    problem("Alarm", snapshot.has(AlarmKind::NoSpace).then_some("etcd refuses writes"))
}

fn defrag_degraded(failing: &[String], stop: Option<&str>) -> Finding {
    match stop {
        Some(stop) if stop.contains(UNFINISHED) => finding(Truth::True, "TurnUnfinished", stop),
        Some(stop) => finding(Truth::True, "DiskError", stop),
        None => problem("TurnsFail", (!failing.is_empty()).then(|| failing.join(", "))),
    }
}

fn membership_blocked(blocked: Option<&Blockage>) -> Finding {
    blocked.map_or_else(no_problem, |Blockage { reason, text }| finding(Truth::True, &reason.to_string(), text))
}

impl Conditions {
    pub fn update(&mut self, cache: &MemberCache, troubles: Troubles, now: Now) {
        let Troubles { failing, stop, blocked } = troubles;
        let seen = |judge: &dyn Fn(&Snapshot) -> Finding| match cache.read(now.mono) {
            Ok(snapshot) => judge(snapshot),
            Err(why) => finding(Truth::Unknown, "NoSnapshot", why),
        };
        let failing: Vec<String> = failing.iter().filter_map(|id| Some(cache.last()?.name_of(*id))).collect();
        let findings = [
            ("Available", seen(&available)),
            ("MembersHealthy", seen(&members_healthy)),
            ("MembersDegraded", problem("RefreshesFail", cache.degraded())),
            ("DefragDegraded", defrag_degraded(&failing, stop)),
            ("NoSpace", seen(&no_space)),
            ("MembershipBlocked", seen(&|_| membership_blocked(blocked))),
        ];
        let updated = findings.map(|(kind, Finding { status, reason, message })| {
            let unchanged = self.conditions.iter().find(|old| old.kind == kind && old.status == status);
            let last_transition_time = unchanged.map_or(now.wall, |old| old.last_transition_time);
            Condition { kind: kind.to_owned(), status, reason, message, last_transition_time }
        });
        self.conditions = updated.into();
    }
}
