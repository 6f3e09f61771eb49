//! The history in words, for a node, a pod or the cluster. Its JSON is a promise, and fields are only ever added.

use std::time::Duration;

use chrono::TimeDelta;
use serde::Serialize;

use crate::base::screen::{Screen, Tone};
use crate::base::text::{as_people_count, count, some_of};
use crate::base::time::{Wall, brief, elapsed, rfc3339};
use crate::model::Name;
use crate::model::names::API_VERSION;

use super::format::{Entry, History, Kind};

pub enum Subject {
    Cluster,
    Node(String),
    /// Without a namespace, a pod of that name in any.
    Pod {
        namespace: Option<String>,
        name: String,
    },
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Told {
    api_version: &'static str,
    kind: &'static str,
    generated_at: Wall,
    recorded_since: Wall,
    /// What the history lacks.
    pub notes: Vec<String>,
    pub entries: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub struct Line {
    at: Wall,
    /// `null` for the cluster, and for several nodes.
    node: Option<Name>,
    pub what: String,
    kind: Kind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<String>,
}

/// A node's entries within a span of time, and the pod that is asked for.
struct Focus<'a> {
    node: &'a str,
    from: Wall,
    to: Wall,
    pod: Option<&'a String>,
}

pub fn tell(history: &History, subject: &Subject, since: Wall, now: Wall) -> Told {
    let foci = match subject {
        Subject::Cluster => Vec::new(),
        Subject::Node(node) => vec![Focus { node, from: Wall::MIN_UTC, to: Wall::MAX_UTC, pod: None }],
        Subject::Pod { namespace, name } => outages_of_pod(history, namespace.as_deref(), name),
    };
    let entries = || history.entries.iter().filter(|entry| entry.last() >= since);
    let mut lines = Vec::new();
    for entry in entries() {
        let focus = foci.iter().find(|it| entry.nodes.contains(it.node) && (it.from..=it.to).contains(&entry.at));
        if focus.is_some() || matches!(subject, Subject::Cluster) {
            lines.extend(lines_of(entry, focus));
        }
    }
    lines.sort_by_key(|line| line.at);

    let mut notes = Vec::new();
    if let Some(until) = history.dropped.until.filter(|until| *until >= since) {
        notes.push(format!("{} entries up to {} were dropped for room", history.dropped.entries, rfc3339(until)));
    } else if history.since > since {
        notes.push(format!("recording began at {}", rfc3339(history.since)));
    }
    let unnamed: usize =
        entries().filter(|it| it.kind == Kind::Evicted).map(|it| it.pod_count.saturating_sub(it.named_pods())).sum();
    if unnamed > 0 {
        notes.push(format!("the names of {} were dropped for room", count(unnamed, "evicted pod")));
    }
    if let Some(most) = entries().map(|it| it.unnamed_nodes).max().filter(|most| *most > 0) {
        notes.push(format!("the names of up to {} an entry were dropped for room", count(most, "node")));
    }
    Told {
        api_version: API_VERSION,
        kind: "HistoryList",
        generated_at: now,
        recorded_since: history.since,
        notes,
        entries: lines,
    }
}

/// For each eviction of the pod, the outage of its node that led to it.
fn outages_of_pod<'a>(history: &'a History, namespace: Option<&str>, name: &str) -> Vec<Focus<'a>> {
    let is_it =
        |pod: &&String| pod.split_once('/').is_some_and(|pod| pod.1 == name && namespace.is_none_or(|it| it == pod.0));
    let mut foci = Vec::new();
    for (place, eviction) in history.entries.iter().enumerate() {
        for (node, pod) in eviction.pods.iter().filter_map(|(node, pods)| Some((node, pods.iter().find(is_it)?))) {
            let is_its = |entry: &&Entry| entry.nodes.contains(node);
            let earlier = history.entries.range(..=place).rev().filter(is_its).take_while(|it| it.kind != Kind::Ready);
            let end = history.entries.range(place..).filter(is_its).find(|it| it.kind == Kind::Ready);
            let from = earlier.last().map_or(eviction.at, |first| first.at);
            foci.push(Focus { node, from, to: end.map_or(Wall::MAX_UTC, |end| end.at), pod: Some(pod) });
        }
    }
    foci
}

fn lines_of(entry: &Entry, focus: Option<&Focus>) -> Vec<Line> {
    let is_shared = entry.nodes.len() > 1;
    let node = entry.nodes.iter().find(|node| focus.map_or(!is_shared, |focus| ***node == *focus.node)).cloned();
    let own_pods = entry.pods.iter().filter(|(of, _)| node.as_ref().is_none_or(|node| node == *of));
    let pods: Vec<String> = own_pods.flat_map(|(_, pods)| pods.clone()).collect();
    let example = focus.and_then(|focus| focus.pod).filter(|pod| pods.contains(pod)).or(pods.first());
    let mut nodes: Vec<Name> = entry.nodes.iter().filter(|_| is_shared).cloned().collect();
    nodes.sort_by(|one, other| as_people_count(one, other));
    let (at, what) = match &node {
        _ if !is_shared => (entry.at, words(entry, entry.pod_count, example)),
        Some(node) => share_of(entry, node, example),
        None => {
            let what = words(entry, entry.pod_count, example);
            (entry.at, format!("{what} (for {} within {})", crowd(entry), length(entry)))
        }
    };
    let heard = entry.since.filter(|_| entry.kind == Kind::Unknown && focus.is_some()).map(|at| Line {
        at,
        node: node.clone(),
        what: "last heartbeat".to_owned(),
        kind: entry.kind,
        nodes: Vec::new(),
        pods: Vec::new(),
    });
    heard.into_iter().chain([Line { at, node, what, kind: entry.kind, nodes, pods }]).collect()
}

fn crowd(entry: &Entry) -> String {
    let zone = if entry.zone.is_empty() { String::new() } else { format!(" of zone {}", entry.zone) };
    format!("{} nodes{zone}", entry.nodes.len() + entry.unnamed_nodes)
}

fn length(entry: &Entry) -> String {
    brief(elapsed(entry.at, entry.last()) + Duration::from_secs(1))
}

/// One node's time and words in an entry of many. Its own time and count are known only with its pods' names.
fn share_of(entry: &Entry, node: &Name, example: Option<&String>) -> (Wall, String) {
    let Some(pods) = entry.pods.get(node) else {
        let what = words(entry, 0, None);
        return (entry.at, format!("{what} (one of {}, up to {} after this time)", crowd(entry), length(entry)));
    };
    let delay = TimeDelta::seconds(entry.delays.get(node).copied().unwrap_or_default().into());
    let pod_count = if entry.named_pods() == entry.pod_count { pods.len() } else { 0 };
    let at = entry.at.checked_add_signed(delay).unwrap_or(entry.at);
    (at, format!("{} (one of {})", words(entry, pod_count, example), crowd(entry)))
}

/// A `pod_count` of 0 is none, or unknown.
fn words(entry: &Entry, pod_count: usize, example: Option<&String>) -> String {
    let detail = &entry.detail;
    // `at` has lost its fraction of a second.
    let span =
        entry.since.map(|since| brief(Duration::from_secs(elapsed(since, entry.at).as_secs_f64().ceil() as u64)));
    let pods = if pod_count == 0 { "pods".to_owned() } else { count(pod_count, "pod") };
    let join =
        |parts: [Option<String>; 2], separator: &str| parts.into_iter().flatten().collect::<Vec<_>>().join(separator);
    let after = |head: &str, separator: &str, tail: String| {
        if tail.is_empty() { head.to_owned() } else { format!("{head}{separator}{tail}") }
    };
    let detail_if_any = Some(detail.clone()).filter(|detail| !detail.is_empty());
    match entry.kind {
        Kind::Unknown => {
            let why = detail_if_any.or(span.map(|span| format!("silent for {span}")));
            after("Unknown", ": ", join([why, (pod_count > 0).then(|| format!("{pods} set not ready"))], "; "))
        }
        Kind::NotReady => "not Ready, by its kubelet's own word".to_owned(),
        Kind::Ready => after("Ready again", ", after ", join([span, detail_if_any], " and ")),
        Kind::Suspect => join([detail_if_any, (pod_count > 0).then(|| format!("{pods} set not ready"))], "; "),
        Kind::Held => format!("held: {detail}"),
        Kind::Evicted => match example {
            Some(pod) if pod_count == 1 => format!("{pods} evicted, {pod}: {detail}"),
            Some(pod) => format!("{pods} evicted, {pod} among them: {detail}"),
            None => format!("{pods} evicted: {detail}"),
        },
        Kind::Fence | Kind::Released | Kind::Deleted | Kind::Paused | Kind::Resumed | Kind::Cluster | Kind::Other => {
            detail.clone()
        }
    }
}

impl Told {
    /// Times are UTC. A line with the date comes before each day but today.
    pub fn text(&self, subject: &Subject) -> String {
        let mut screen = Screen::new(false);
        let who = |line: &Line| line.node.as_ref().map_or_else(|| some_of(&line.nodes, 1), ToString::to_string);
        let width = self.entries.iter().map(|line| who(line).chars().count() + 2).max().unwrap_or(0);
        let mut day = self.generated_at.date_naive();
        for line in &self.entries {
            if std::mem::replace(&mut day, line.at.date_naive()) != day {
                screen.line(Tone::Plain, &day.to_string());
            }
            let who = if matches!(subject, Subject::Node(_)) { String::new() } else { format!("{:width$}", who(line)) };
            screen.line(Tone::Plain, &format!("{}  {who}{}", line.at.format("%H:%M:%S"), line.what));
        }
        if self.entries.is_empty() {
            let what = if matches!(subject, Subject::Pod { .. }) { "No eviction of this pod" } else { "Nothing" };
            screen.line(Tone::Plain, &format!("{what} is recorded for that time."));
        }
        self.notes.iter().for_each(|note| screen.line(Tone::Plain, &format!("Note: {note}.")));
        screen.finish()
    }
}
