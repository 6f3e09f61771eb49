//! Adds what was seen to the history. A lost zone becomes a few entries.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::text::one_line;
use crate::base::time::{Wall, brief};
use crate::model::{ConditionStatus, Name, zone_name};
use crate::nodes::engine::{FencePhase, Hold, NodeHappening, Notice, Observation};

use super::format::{Entry, History, Kind};

/// So many nodes of a zone get entries of their own before the rest share one.
const SINGLE_ENTRIES: usize = 5;
/// Things that are alike belong together while none comes later than this after the last.
const TOGETHER_WITHIN: TimeDelta = TimeDelta::minutes(2);
/// Beyond this many in one entry, only the pods of StatefulSets are named, up to twice as many.
const NAMED_PODS: usize = 1500;
/// How far back a look for an entry goes, which bounds its cost.
const SEARCHED_ENTRIES: usize = 500;
pub const GAPS_KEPT: usize = 10;

const FLAPS: usize = 3;
const FLAPS_WITHIN: TimeDelta = TimeDelta::minutes(15);

/// Something for the history.
#[derive(Clone, Debug)]
pub enum Happening {
    Seen(Observation),
    /// A leader's conclusion about a node, with that node's zone.
    Concluded {
        kind: Kind,
        node: Name,
        zone: Name,
        detail: String,
    },
    Cluster(String),
}

impl Happening {
    /// `None` for an ordinary heartbeat.
    pub fn of_observation(observation: Observation) -> Option<Self> {
        let is_ordinary = matches!(observation, Observation::Heartbeat { missed_a_renewal: false, .. });
        (!is_ordinary).then_some(Self::Seen(observation))
    }

    pub fn of_notice(notice: &Notice, zone_of: impl Fn(&str) -> Name) -> Option<Self> {
        let about =
            |kind, node: &Name, detail| Self::Concluded { kind, node: node.clone(), zone: zone_of(node), detail };
        let cluster = |words: &str| Self::Cluster(words.to_owned());
        Some(match notice {
            // The brake's numbers differ from node to node, and would keep the entries apart.
            Notice::Held { node, hold: Hold::ZoneBrake, .. } => {
                about(Kind::Held, &node.name, Hold::ZoneBrake.to_string())
            }
            Notice::Held { node, hold, detail } => about(Kind::Held, &node.name, format!("{hold} ({detail})")),
            Notice::Fence(node, view) if matches!(view.phase, FencePhase::Failing | FencePhase::Held) => {
                about(Kind::Fence, &node.name, format!("fence {} ({})", view.phase, view.detail))
            }
            Notice::MassSilence(true) => cluster("a mass silence began"),
            Notice::MassSilence(false) => cluster("the mass silence ended"),
            Notice::FullDisruption(true) => cluster("full disruption began: no node is Ready"),
            Notice::FullDisruption(false) => cluster("full disruption ended"),
            Notice::ServedAgain { after } if *after >= Duration::from_secs(5) => {
                cluster(&format!("the controller was blind for {}", brief(*after)))
            }
            _ => return None,
        })
    }
}

impl History {
    /// Returns whether anything changed.
    pub fn record(&mut self, happening: &Happening, seen: Wall) -> bool {
        let at = seen.trunc_subsecs(0);
        let of_cluster = |kind, at, detail| Entry { at, kind, detail, ..Entry::default() };
        let changed = match happening {
            Happening::Seen(Observation::Node { node, zone, what }) => {
                let entry = Entry { at, nodes: [node.name.clone()].into(), zone: zone_name(zone), ..Entry::default() };
                self.record_of_node(&node.name, entry, what)
            }
            Happening::Seen(Observation::Heartbeat { node, gap, .. }) => self.record_gap(node, *gap),
            Happening::Seen(Observation::Paused { scope, .. }) => {
                let detail = format!("paused {} {}{}", scope.nodes(), scope.end(), scope.note);
                let last = self
                    .entries
                    .iter()
                    .rfind(|it| matches!(it.kind, Kind::Paused | Kind::Resumed) && it.detail.contains(&scope.nodes()));
                let is_known = last.is_some_and(|last| last.detail == detail);
                !is_known
                    && self.insert(of_cluster(Kind::Paused, scope.since.map_or(at, |since| since.min(at)), detail))
            }
            Happening::Seen(Observation::Resumed(scope)) => {
                self.insert(of_cluster(Kind::Resumed, at, format!("resumed {}", scope.nodes())))
            }
            Happening::Concluded { kind, node, zone, detail } => {
                let (detail, nodes) = (one_line(detail, 500), [node.clone()].into());
                // Each new leader tells of a hold again.
                let last = self.recent().find(|it| it.nodes.contains(node) && [*kind, Kind::Ready].contains(&it.kind));
                let is_known = last.is_some_and(|last| last.detail == detail);
                !is_known
                    && self.add(Entry { at, kind: *kind, nodes, zone: zone_name(zone), detail, ..Entry::default() })
            }
            Happening::Cluster(words) => {
                let is_known =
                    self.recent().find(|it| it.kind == Kind::Cluster).is_some_and(|last| last.detail == *words);
                !is_known && self.insert(of_cluster(Kind::Cluster, at, words.clone()))
            }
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

    fn record_of_node(&mut self, node: &Name, entry: Entry, what: &NodeHappening) -> bool {
        match what {
            NodeHappening::Ready { status, since, heard, powered_off, rebooted } => {
                // A kubelet's clock stamps its transitions, so its time serves only for what happened unseen.
                let at = since.filter(|since| heard.is_none() && *since < entry.at).unwrap_or(entry.at);
                let words = |applies: bool, words: &str| if applies { words.to_owned() } else { String::new() };
                let (kind, since, detail) = match status {
                    ConditionStatus::True => (Kind::Ready, None, words(*rebooted, "a reboot")),
                    ConditionStatus::Unknown => (Kind::Unknown, *heard, words(*powered_off, "its machine is off")),
                    ConditionStatus::False | ConditionStatus::Other => (Kind::NotReady, None, String::new()),
                };
                self.record_readiness(
                    node,
                    Entry { at, kind, since: since.map(|it| it.trunc_subsecs(3)), detail, ..entry },
                )
            }
            NodeHappening::PodMarked => {
                let verdict = self.recent_mut().find(|it| it.kind == Kind::Unknown && it.nodes.contains(node));
                verdict.map(|verdict| verdict.pod_count += 1).is_some()
            }
            NodeHappening::PodEvicted { pod, stateful, why } => {
                self.record_eviction(node, Entry { kind: Kind::Evicted, detail: why.clone(), ..entry }, pod, *stateful)
            }
            NodeHappening::Released(note) => {
                self.add(Entry { kind: Kind::Released, detail: format!("released{note}"), ..entry })
            }
            NodeHappening::Fence(words) => self.add(Entry { kind: Kind::Fence, detail: words.clone(), ..entry }),
            // An autoscaler deletes nodes all day. That is news only for a node that is down.
            NodeHappening::Deleted => match self.nodes.remove(node) {
                Some(record) if record.down.is_some() => {
                    self.add(Entry { kind: Kind::Deleted, detail: "deleted".into(), ..entry })
                }
                record => record.is_some(),
            },
        }
    }

    fn record_readiness(&mut self, node: &Name, mut entry: Entry) -> bool {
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
        record.down = down;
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
        let is_its = |old: &Entry| is_alike(old, &new) && old.nodes.contains(node);
        if !self.recent().any(is_its) {
            self.add(new.clone());
        }
        let Some(entry) = self.recent_mut().find(|old| is_its(old)) else { return true };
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
