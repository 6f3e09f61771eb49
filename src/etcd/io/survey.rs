//! A refresh: probes every member in parallel, and puts the answers together as a snapshot.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::base::text::one_line;
use crate::base::time::Mono;
use crate::etcd::plan::members::{Alarm, AlarmKind, Id, Member, MemberStatus, Snapshot};

use super::client::error::CallError;
use super::client::{Client, messages, quota};

/// Far more than etcd is ever run with.
const MOST_URLS: usize = 256;

#[derive(Clone)]
pub struct Answer {
    pub status: messages::StatusResponse,
    /// Linearizable, unless the status is a learner's.
    pub read: Result<(), CallError>,
}

impl Answer {
    fn header(&self) -> messages::Header {
        self.status.header.unwrap_or_default()
    }
}

/// What each URL answered, or why it did not.
pub type Probes = BTreeMap<String, Result<Answer, CallError>>;

pub struct MembersAndAlarms {
    pub list: messages::MemberList,
    /// `None` without a quorum.
    pub alarms: Option<Vec<messages::Alarm>>,
}

pub async fn survey(client: &mut Client, last: Option<&Snapshot>, now: Mono) -> Result<Snapshot, String> {
    let endpoints = client.connection.endpoints.clone();
    let remembered = last.into_iter().flat_map(Snapshot::all).flat_map(|member| &member.client_urls);
    let known: Vec<String> = endpoints.iter().chain(remembered).cloned().collect();
    client.renew(&known)?;

    let mut probes = Probes::new();
    probe(client, &known, &mut probes).await;
    // A former member's address may have gone to another cluster since.
    let is_ours = |answer: &Answer| last.is_some_and(|last| last.cluster.0 == answer.header().cluster);
    probes.retain(|url, probe| endpoints.contains(url) || probe.as_ref().map_or(true, is_ours));
    check_rights(&probes)?;
    cluster_of(&probes)?;

    let listing = list(client, &probes).await?;
    let listed: Vec<String> = listing.list.members.iter().flat_map(|member| member.client_urls.clone()).collect();
    if listed.len() > MOST_URLS {
        return Err(format!("the member list is malformed: it has over {MOST_URLS} client URLs"));
    }
    probe(client, &listed, &mut probes).await;
    let quotas = metric_quotas(client, &probes).await;
    // A dead member's probe takes seconds, in which another may have died. So good health is the last thing seen.
    let passed = probes.extract_if(.., |_, probe| probe.as_ref().is_ok_and(|answer| answer.read.is_ok()));
    let passed: Vec<String> = passed.map(|(url, _)| url).collect();
    probe(client, &passed, &mut probes).await;
    let mut snapshot = assemble(&listing, &probes, now)?;
    for (id, status) in snapshot.members.iter_mut().filter_map(|(id, it)| Some((id, it.status.as_mut()?))) {
        // One failed read must not hide that a member is nearly full.
        let earlier = || last?.members.get(id)?.status.as_ref()?.quota_metric;
        status.quota_metric = quotas.get(id).copied().or_else(earlier);
    }
    Ok(snapshot)
}

/// For the members whose status has no quota.
async fn metric_quotas(client: &Client, probes: &Probes) -> BTreeMap<Id, i64> {
    let silent = answers(probes).filter(|(_, answer)| answer.status.quota == 0);
    let reads = silent.map(|(url, answer)| async { Some((Id(answer.header().member), client.quota(url).await?)) });
    join_all(reads).await.into_iter().flatten().collect()
}

/// Probes in parallel those of `urls` that `probes` does not hold yet.
async fn probe(client: &Client, urls: &[String], probes: &mut Probes) {
    let new: BTreeSet<&String> = urls.iter().filter(|url| !probes.contains_key(*url)).collect();
    let one = async |url: &str| {
        let status = client.status(url).await?;
        Ok(Answer { read: client.read(url, status.learner).await, status })
    };
    probes.extend(join_all(new.into_iter().map(|url| async { (url.clone(), one(url).await) })).await);
}

fn answers(probes: &Probes) -> impl Iterator<Item = (&String, &Answer)> {
    probes.iter().filter_map(|(url, probe)| Some((url, probe.as_ref().ok()?)))
}

/// A member that refuses us is not ill, and must not be shown so.
fn check_rights(probes: &Probes) -> Result<(), String> {
    let mut reads = probes.values().map(|probe| probe.as_ref().and_then(|answer| answer.read.as_ref()));
    let is_denied = reads.clone().any(|read| matches!(read, Err(CallError::Denied)));
    if is_denied && reads.all(|read| read.is_err()) { Err(CallError::Denied.to_string()) } else { Ok(()) }
}

fn cluster_of(probes: &Probes) -> Result<Id, String> {
    let mut clusters = answers(probes).map(|(url, answer)| (one_line(url, 200), Id(answer.header().cluster)));
    let Some((url, cluster)) = clusters.next() else {
        let failures = probes.iter().filter_map(|(url, probe)| Some(format!("{url}: {}", probe.as_ref().err()?)));
        return Err(one_line(&format!("no etcd member answers: {}", failures.collect::<Vec<_>>().join(" | ")), 1000));
    };
    match clusters.find(|(_, other)| *other != cluster) {
        Some((other_url, other)) => {
            Err(format!("the endpoints are of different clusters: {url} is of {cluster}, and {other_url} of {other}"))
        }
        None => Ok(cluster),
    }
}

async fn list(client: &Client, probes: &Probes) -> Result<MembersAndAlarms, String> {
    let voters = || answers(probes).filter(|(_, answer)| !answer.status.learner);
    for (url, _) in voters().filter(|(_, answer)| answer.read.is_ok()) {
        // A slow member's probe may have ended seconds after this one's, and 3.4 lists from its own state.
        let live = async {
            client.read(url, false).await?;
            Ok(MembersAndAlarms { alarms: Some(client.alarms(url).await?), list: client.members(url, true).await? })
        };
        match live.await {
            Ok(listing) => return Ok(listing),
            Err(denial @ CallError::Denied) => return Err(denial.to_string()),
            Err(_) => {}
        }
    }
    let mut failure = "only a learner answers; give --endpoints a voter".to_owned();
    for (url, _) in voters() {
        match client.members(url, false).await {
            Ok(list) => return Ok(MembersAndAlarms { list, alarms: None }),
            Err(error) => failure = format!("{}: {error}", one_line(url, 200)),
        }
    }
    Err(format!("cannot list the members: {failure}"))
}

pub fn assemble(listing: &MembersAndAlarms, probes: &Probes, taken: Mono) -> Result<Snapshot, String> {
    let cluster = cluster_of(probes)?;
    let listed = &listing.list.members;
    let members: BTreeMap<Id, Member> = listed.iter().map(|it| (Id(it.id), member(it, probes))).collect();
    let flaws = [
        (listing.list.header.is_none_or(|header| header.cluster != cluster.0), "it is of another cluster"),
        (members.values().all(|member| member.learner), "it has no voter"),
        (members.contains_key(&Id(0)), "a member has no ID"),
        (members.len() < listed.len(), "two members have the same ID"),
        (members.values().any(|member| member.peer_urls.is_empty()), "a member has no peer URL"),
    ];
    if let Some((_, flaw)) = flaws.iter().find(|(found, _)| *found) {
        return Err(format!("the member list is malformed: {flaw}"));
    }
    let mut alarms: Vec<Alarm> = match &listing.alarms {
        Some(alarms) => alarms.iter().map(|it| Alarm { member: Id(it.member), kind: alarm_kind(it.kind) }).collect(),
        None => answers(probes).flat_map(|(_, it)| &it.status.errors).filter_map(|text| alarm_in(text)).collect(),
    };
    alarms.sort();
    alarms.dedup();
    let quorum = listing.alarms.is_some() && members.values().any(|member| !member.learner && member.is_healthy());
    Ok(Snapshot { cluster, taken, quorum, members, alarms })
}

fn member(listed: &messages::Member, probes: &Probes) -> Member {
    let own = answers(probes).filter(|(_, answer)| answer.header().member == listed.id);
    let best = own.min_by_key(|(url, answer)| (answer.read.is_err(), !listed.client_urls.contains(url)));
    let mut member = Member {
        id: Id(listed.id),
        name: listed.name.clone(),
        peer_urls: listed.peer_urls.clone(),
        client_urls: listed.client_urls.clone(),
        learner: listed.learner,
        problem: None,
        status: best.map(|(url, answer)| status(url, answer)),
    };
    member.problem = match best {
        _ if !member.is_started() => Some("it has not started".to_owned()),
        Some((_, Answer { read: Err(error), .. })) => Some(format!("a read fails: {error}")),
        Some((_, answer)) if answer.status.learner && !listed.learner => Some("it takes itself for a learner".into()),
        Some(_) => None,
        None => Some(match listed.client_urls.iter().find_map(|url| probes.get_key_value(url)) {
            Some((url, Err(error))) => format!("{url}: {error}"),
            Some((url, Ok(other))) => format!("{url} answers as member {}", Id(other.header().member)),
            None => "it has no client URL".to_owned(),
        }),
    };
    member
}

fn status(url: &str, answer: &Answer) -> MemberStatus {
    let response = &answer.status;
    MemberStatus {
        url: url.to_owned(),
        version: response.version.clone(),
        size: response.size,
        in_use: response.in_use,
        quota: quota::limit(response.quota),
        quota_metric: None,
        leader: Id(response.leader),
        revision: answer.header().revision,
        raft_index: response.raft_index,
    }
}

fn alarm_kind(number: i32) -> AlarmKind {
    match number {
        messages::NO_SPACE => AlarmKind::NoSpace,
        messages::CORRUPT => AlarmKind::Corrupt,
        _ => AlarmKind::Other,
    }
}

/// Without a quorum, and under CORRUPT, alarms show only among a status's errors: `memberID:42 alarm:CORRUPT`.
fn alarm_in(error: &str) -> Option<Alarm> {
    let field = |name: &str| error.split_once(name)?.1.split_whitespace().next();
    let kind = field("alarm:")?.parse().unwrap_or(AlarmKind::Other);
    let member = field("memberID:").and_then(|id| id.parse().ok()).unwrap_or(0);
    Some(Alarm { member: Id(member), kind })
}
