//! Adds what was seen to the history. A lost zone becomes a few entries.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::text::one_line;
use crate::base::time::{Wall, brief};
use crate::model::{ConditionStatus, Name, Version, zone_name};
use crate::nodes::engine::{Event, FencePhase, Held, Hold, NodeEvent};
use crate::nodes::words;

use super::format::{Entry, History, Kind};

/// So many nodes of a zone get entries of their own before the rest share one.
const SINGLE_ENTRIES: usize = 5;
/// Things that are alike belong together while none comes later than this after the last.
const TOGETHER_WITHIN: TimeDelta = TimeDelta::minutes(2);
/// Beyond this many in one entry, only the pods of StatefulSets are named, up to twice as many.
const NAMED_PODS: usize = 1500;
/// How far back a look for an entry goes, which bounds its cost.
const SEARCHED_ENTRIES: usize = 500;
/// How far apart two replicas can have seen the same thing, by their clocks and their watches.
pub(super) const CLOCKS_DIFFER_BY: TimeDelta = TimeDelta::seconds(10);
pub const GAPS_KEPT: usize = 10;

const FLAPS: usize = 3;
const FLAPS_WITHIN: TimeDelta = TimeDelta::minutes(15);

/// A dry run's history is of what the controller in charge did, so it is made without our `conclusions`.
pub fn is_worth_recording(event: &Event, conclusions: bool) -> bool {
    match event {
        Event::Heartbeat { missed_a_renewal, .. } => *missed_a_renewal,
        Event::Node { what: NodeEvent::Registered, .. } => false,
        Event::Node { what: NodeEvent::FencePhase(view), .. } => {
            conclusions && matches!(view.phase, FencePhase::Failing | FencePhase::Held)
        }
        Event::Node { what: NodeEvent::Held(_) | NodeEvent::Suspicion(_), .. }
        | Event::MassSilence(_)
        | Event::FullDisruption(_) => conclusions,
        Event::ServedAgain { after } => conclusions && *after >= Duration::from_secs(5),
        Event::Node { .. } | Event::Paused { .. } | Event::Resumed { .. } => true,
        _ => false,
    }
}

impl History {
    /// Returns whether anything changed.
    pub fn record(&mut self, event: &Event, seen: Wall) -> bool {
        let at = seen.trunc_subsecs(0);
        let of_cluster = |kind, at, detail| Entry { at, kind, detail, ..Entry::default() };
        let changed = match event {
            Event::Node { node, zone, what } => {
                let entry = Entry { at, nodes: [node.name.clone()].into(), zone: zone_name(zone), ..Entry::default() };
                self.record_of_node(&node.name, entry, what)
            }
            Event::Heartbeat { node, gap, .. } => self.record_gap(node, *gap),
            Event::Paused { scope, .. } => {
                let detail = format!("paused {} {}{}", scope.nodes(), scope.end(), scope.note);
                let entry = Entry {
                    since: scope.since,
                    ..of_cluster(Kind::Paused, scope.since.map_or(at, |since| since.min(at)), detail)
                };
                !self.has_pause(&entry, &scope.nodes()) && self.insert(entry)
            }
            Event::Resumed { scope, note } => {
                self.insert(of_cluster(Kind::Resumed, at, format!("resumed {}{note}", scope.nodes())))
            }
            Event::MassSilence(true) => self.record_of_cluster(at, "a mass silence began"),
            Event::MassSilence(false) => self.record_of_cluster(at, "the mass silence ended"),
            Event::FullDisruption(true) => self.record_of_cluster(at, "full disruption began: no node is Ready"),
            Event::FullDisruption(false) => self.record_of_cluster(at, "full disruption ended"),
            Event::ServedAgain { after } => {
                self.record_of_cluster(at, &format!("an API outage stopped grace periods for {}", brief(*after)))
            }
            _ => false,
        };
        if changed {
            self.through = self.through.max(seen);
        }
        changed
    }

    /// The nodes that have had three outages in the last 15 minutes.
    pub fn flapping(&self, now: Wall) -> impl Iterator<Item = &Name> {
        let is_recent = move |began: &&Wall| now - **began < FLAPS_WITHIN;
        self.nodes
            .iter()
            .filter(move |(_, it)| it.began.iter().filter(is_recent).count() >= FLAPS)
            .map(|(name, _)| name)
    }

    /// Each new process finds the pauses that stand. One that was written by hand has no time of its own to be known by.
    fn has_pause(&self, pause: &Entry, nodes: &str) -> bool {
        let is_alike = |old: &Entry| old.kind == Kind::Paused && old.detail == pause.detail;
        let is_its_end = |old: &Entry| {
            let note = old.detail.strip_prefix("resumed ").and_then(|rest| rest.strip_prefix(nodes));
            note.is_some_and(|note| note.is_empty() || note.starts_with(" by ") || note.starts_with(": "))
        };
        let is_it = |old: &Entry| is_alike(old) && old.since.is_some() && old.since == pause.since;
        self.entries.iter().any(is_it)
            || self.entries.iter().rfind(|old| is_alike(old) || is_its_end(old)).is_some_and(is_alike)
    }

    fn record_of_cluster(&mut self, at: Wall, words: &str) -> bool {
        let is_known = self.recent().find(|it| it.kind == Kind::Cluster).is_some_and(|last| last.detail == words);
        !is_known && self.insert(Entry { at, kind: Kind::Cluster, detail: words.to_owned(), ..Entry::default() })
    }

    /// Each new leader tells of a hold again.
    fn record_hold(&mut self, node: &Name, kind: Kind, words: String, entry: Entry) -> bool {
        let detail = one_line(&words, 500);
        let last = self.recent().find(|it| it.nodes.contains(node) && [kind, Kind::Ready].contains(&it.kind));
        last.is_none_or(|last| last.detail != detail) && self.add(Entry { kind, detail, ..entry })
    }

    fn record_of_node(&mut self, node: &Name, entry: Entry, what: &NodeEvent) -> bool {
        match what {
            NodeEvent::Registered => false,
            // The brake's numbers differ from node to node, and would keep the entries apart.
            NodeEvent::Held(Held { hold: hold @ Hold::ZoneBrake, .. }) => {
                self.record_hold(node, Kind::Held, hold.to_string(), entry)
            }
            NodeEvent::Held(held) => self.record_hold(node, Kind::Held, held.to_string(), entry),
            NodeEvent::Suspicion(it) => self.record_hold(node, Kind::Suspect, words::suspicion(*it).into(), entry),
            NodeEvent::FencePhase(view) => self.record_hold(
                node,
                Kind::Fence,
                format!("{} ({view})", words::fence_state(view.phase.into())),
                entry,
            ),
            NodeEvent::Ready { status, since, heard, powered_off, rebooted, version } => {
                // A kubelet's clock stamps its transitions, so its time serves only for what happened unseen.
                let at = since.filter(|since| heard.is_none() && *since < entry.at).unwrap_or(entry.at);
                let words = |applies: bool, words: &str| if applies { words.to_owned() } else { String::new() };
                let (kind, since, detail) = match status {
                    ConditionStatus::True => (Kind::Ready, None, words(*rebooted, "a reboot")),
                    ConditionStatus::Unknown => (Kind::Unknown, *heard, words(*powered_off, "its machine is off")),
                    ConditionStatus::False | ConditionStatus::Other => (Kind::NotReady, None, String::new()),
                };
                if kind == Kind::Unknown && self.has_missed_a_return(node, at) {
                    let detail = "a time of which nothing is recorded".to_owned();
                    self.nodes.entry(node.clone()).and_modify(|record| record.down = None);
                    self.insert(Entry { at, kind: Kind::Ready, detail, ..entry.clone() });
                }
                self.record_readiness(
                    node,
                    *version,
                    Entry { at, kind, since: since.map(|it| it.trunc_subsecs(3)), detail, ..entry },
                )
            }
            NodeEvent::PodMarked(version) => {
                self.marked_through = self.marked_through.max(*version);
                let is_cause =
                    |it: &&mut Entry| matches!(it.kind, Kind::Unknown | Kind::Suspect) && it.nodes.contains(node);
                self.recent_mut().find(is_cause).map(|cause| cause.pod_count += 1).is_some()
            }
            NodeEvent::PodEvicted { pod, stateful, why } => self.record_eviction(
                node,
                Entry { kind: Kind::Evicted, detail: why.to_string(), ..entry },
                pod,
                *stateful,
            ),
            NodeEvent::Released(note) => {
                self.add(Entry { kind: Kind::Released, detail: format!("released{note}"), ..entry })
            }
            NodeEvent::FenceStep(step) => self.add(Entry { kind: Kind::Fence, detail: step.to_string(), ..entry }),
            // An autoscaler deletes nodes all day. That is news only for a node that is down.
            NodeEvent::Deleted => match self.nodes.remove(node) {
                Some(record) if record.down.is_some() => {
                    self.add(Entry { kind: Kind::Deleted, detail: "deleted".into(), ..entry })
                }
                record => record.is_some(),
            },
        }
    }

    /// A node that is recorded as Unknown, and has turned so again since, was back while no replica ran.
    fn has_missed_a_return(&self, node: &Name, verdict: Wall) -> bool {
        let ends_or_begins = |old: &Entry| old.kind.is_readiness() || old.kind == Kind::Deleted;
        let last = self.entries.iter().rfind(|old| ends_or_begins(old) && old.nodes.contains(node));
        last.is_some_and(|last| last.kind == Kind::Unknown && verdict > last.last() + CLOCKS_DIFFER_BY)
    }

    fn record_readiness(&mut self, node: &Name, version: Version, mut entry: Entry) -> bool {
        let down = Some(entry.kind).filter(|kind| *kind != Kind::Ready);
        if self.nodes.get(node).and_then(|record| record.down) == down {
            return false;
        }
        let record = self.nodes.entry(node.clone()).or_default();
        if down.is_none() {
            entry.since = record.began.last().copied();
            entry.at = entry.at.max(entry.since.unwrap_or_default());
        } else if record.down.is_none() {
            record.outages += 1;
            record.began.retain(|began| entry.at - *began < FLAPS_WITHIN);
            record.began.drain(..record.began.len().saturating_sub(FLAPS - 1));
            record.began.push(entry.at);
        }
        (record.down, record.version) = (down, version);
        self.add(entry)
    }

    fn record_gap(&mut self, node: &Name, gap: Duration) -> bool {
        let gaps = &mut self.nodes.entry(node.clone()).or_default().gaps;
        let seconds = (gap.as_secs_f64() * 10.0).round() / 10.0;
        let place = gaps.partition_point(|longer| *longer >= seconds);
        gaps.insert(place, seconds);
        gaps.truncate(GAPS_KEPT);
        place < GAPS_KEPT
    }

    fn record_eviction(&mut self, node: &Name, new: Entry, pod: &str, stateful: bool) -> bool {
        if self.place_in_outage(node, &new).is_none() {
            self.add(new.clone());
        }
        let Some(entry) = self.place_in_outage(node, &new).and_then(|at| self.entries.get_mut(at)) else { return true };
        entry.until = Some(new.at).filter(|at| *at > entry.at).max(entry.until);
        entry.pod_count += 1;
        if entry.pod_count <= NAMED_PODS || (stateful && entry.named_pods() < 2 * NAMED_PODS) {
            let delay = u32::try_from((new.at - entry.at).num_seconds()).unwrap_or_default();
            if delay > 0 && !entry.pods.contains_key(node) {
                entry.delays.insert(node.clone(), delay);
            }
            let pods = entry.pods.entry(node.clone()).or_default();
            pods.insert(if stateful { 0 } else { pods.len() }, pod.to_owned());
        }
        true
    }

    /// The position of the node's entry that is alike, unless its Ready has changed since.
    fn place_in_outage(&self, node: &Name, new: &Entry) -> Option<usize> {
        let recent = self.entries.iter().enumerate().rev().take(SEARCHED_ENTRIES);
        let own = recent.filter(|(_, old)| old.at <= new.at && old.nodes.contains(node));
        let begins_an_outage = |old: &Entry| old.kind.is_readiness() || old.kind == Kind::Suspect;
        own.take_while(|(_, old)| !begins_an_outage(old)).find(|(_, old)| is_alike(old, new)).map(|(at, _)| at)
    }

    fn recent(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().rev().take(SEARCHED_ENTRIES)
    }

    fn recent_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.iter_mut().rev().take(SEARCHED_ENTRIES)
    }

    /// The entry of one node. It joins the last of its zone that is alike, once that has enough before it.
    fn add(&mut self, new: Entry) -> bool {
        // An entry before the node's own last one would tell its story out of order.
        let last = self.recent().take_while(|old| old.nodes.is_disjoint(&new.nodes)).find(|old| is_alike(old, &new));
        let last = last.filter(|last| last.at <= new.at);
        let is_crowded = |last: &Entry| {
            last.nodes.len() > 1 || self.recent().filter(|old| is_alike(old, &new)).count() > SINGLE_ENTRIES
        };
        if !last.is_some_and(is_crowded) {
            return self.insert(new);
        }
        let Some(shared) = self.recent_mut().find(|old| is_alike(old, &new)) else { return false };
        shared.nodes.extend(new.nodes);
        shared.until = Some(new.at).filter(|at| *at > shared.at).max(shared.until);
        shared.since = None;
        true
    }

    fn insert(&mut self, new: Entry) -> bool {
        self.entries.insert(self.entries.partition_point(|old| old.at <= new.at), new);
        true
    }
}

fn is_alike(old: &Entry, new: &Entry) -> bool {
    let is_near = old.at <= new.at + TOGETHER_WITHIN && new.at <= old.last() + TOGETHER_WITHIN;
    is_near && (old.kind, &old.zone, &old.detail) == (new.kind, &new.zone, &new.detail)
}
