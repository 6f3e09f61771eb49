//! A dry run's comparison with the controller that is in charge, called "stock" here.
//!
//! When we go first, stock has three monitor periods to follow. When stock goes first, its write takes
//! our work away, so the question is whether ours would have been due within that time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::base::time::{Mono, Now, brief, signed};
use crate::model::{LifecycleTaint, Name, Node, Pod, Uid, zone_name};

use super::Engine;
use super::holds::Harm;
use super::protocol::{Action, Disagreement, Gate, Notice, PatchReason, Side};
use super::state::NodeRecord;
use super::state::Retry;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Deed {
    Verdict(Name),
    Patch(Name),
    Mark(Name, Uid),
    Evict(Name, Uid),
}

#[derive(Debug)]
struct Open {
    /// When it is looked at next.
    check: Mono,
    last_chance: Mono,
    disagreement: Disagreement,
}

#[derive(Debug, Default)]
pub struct Rehearsal {
    open: BTreeMap<Deed, Open>,
    checks: BTreeSet<(Mono, Deed)>,
    /// For each zone, the last chances of our rate-limited taints that stock has yet to match with any of its own.
    unmatched_taints: BTreeMap<Name, VecDeque<Mono>>,
}

impl Rehearsal {
    pub fn next_wake(&self) -> Mono {
        let taints = self.unmatched_taints.values().filter_map(|waiting| waiting.front().copied());
        taints.chain(self.checks.first().map(|(at, _)| *at)).min().unwrap_or(Mono::NEVER)
    }

    fn open(&mut self, deed: Deed, open: Open) {
        if !self.open.contains_key(&deed) {
            self.checks.insert((open.check, deed.clone()));
            self.open.insert(deed, open);
        }
    }

    fn close(&mut self, deed: &Deed) -> Option<Open> {
        let open = self.open.remove(deed)?;
        self.checks.remove(&(open.check, deed.clone()));
        Some(open)
    }

    /// Stock did it. If we did not, we have until `last_chance`, and expect to at `ours`.
    fn stock_did(&mut self, deed: Deed, ours: Mono, last_chance: Mono, action: &'static str, object: String) {
        if self.close(&deed).is_none() {
            let disagreement = Disagreement { action, object, only: Side::Stock, detail: String::new() };
            self.open(deed, Open { check: ours.min(last_chance), last_chance, disagreement });
        }
    }
}

fn pod_object(pod: &Pod) -> String {
    format!("pod/{}/{}", pod.namespace, pod.name)
}

fn zone_object(key: &str) -> String {
    format!("zone/{}", zone_name(key))
}

impl Engine {
    fn last_chance(&self, now: Mono) -> Mono {
        now + self.state.controls.settings().monitor_period * 3
    }

    /// Notes a write that we would have sent.
    pub(super) fn rehearse(&mut self, action: &Action, now: Mono) {
        let last_chance = self.last_chance(now);
        let Some(rehearsal) = &mut self.dry_run else { return };
        let deed = match action {
            Action::PatchNode { node, why: PatchReason::ZoneQueue(_) | PatchReason::Released, .. } => {
                let Some(record) = self.state.cluster.get_mut(&node.name) else { return };
                return rehearsal
                    .unmatched_taints
                    .entry(record.seat.zone().clone())
                    .or_default()
                    .push_back(last_chance);
            }
            Action::PatchNode { node, .. } => Deed::Patch(node.name.clone()),
            Action::MarkUnknown(verdict) => Deed::Verdict(verdict.node.name.clone()),
            Action::MarkPodNotReady(pod) => Deed::Mark(pod.node.clone(), pod.uid.clone()),
            Action::MarkDisruptionTarget(eviction) | Action::DeletePod(eviction) => {
                Deed::Evict(eviction.pod.node.clone(), eviction.pod.uid.clone())
            }
            _ => return,
        };
        let disagreement = Disagreement {
            action: action.decision(),
            object: action.object(),
            only: Side::Nodepulse,
            detail: action.reason(),
        };
        rehearsal.open(deed, Open { check: last_chance, last_chance, disagreement });
    }

    /// Looks for stock's hand in a new version of a node, before it is stored.
    pub(super) fn compare_node(&mut self, new: &Node, now: Now) {
        if self.dry_run.is_none() || !self.state.controls.settings().lifecycle {
            return;
        }
        let is_older = |record: &&NodeRecord| record.node().uid == new.uid && record.node().version < new.version;
        let Some(record) = self.state.cluster.get(&new.name).filter(is_older) else { return };
        let (last_chance, name, key) =
            (self.last_chance(now.mono), record.node().name.clone(), record.seat.zone().clone());
        let verdict = (new.is_unknown() && !record.node().is_unknown()).then(|| self.unknown_at(record));
        let gave_ours = record.requests.verdict().retry() == Retry::Skipped;
        let taint = new
            .lifecycle_taint()
            .filter(|_| record.node().lifecycle_no_execute().is_none() && new.lifecycle_no_execute().is_some());
        let taint = taint
            .map(|trouble| self.gate(record, Harm::Taint(trouble), now))
            .map(|gate| (gate, self.why_shut(record, gate)));
        let patched = self.wanted_patch(new, false, now).0.is_empty();
        let Some(rehearsal) = &mut self.dry_run else { return };
        if patched {
            rehearsal.close(&Deed::Patch(name.clone()));
        }
        match verdict {
            Some(_) if gave_ours => drop(rehearsal.close(&Deed::Verdict(name))),
            Some(ours) => rehearsal.stock_did(
                Deed::Verdict(name.clone()),
                ours,
                last_chance,
                "mark-unknown",
                format!("node/{name}"),
            ),
            None => {}
        }
        let (Some((gate, why_shut)), Some(zone)) = (taint, self.state.zones.get(&key)) else { return };
        if rehearsal.unmatched_taints.get_mut(&key).and_then(VecDeque::pop_front).is_some() {
            return;
        }
        match gate.opens.max(zone.token_at()) {
            ours if ours <= last_chance => {
                self.state.zones.spend_token(&key, ours.max(now.mono));
                let (object, reason) = (format!("node/{}", new.name), PatchReason::ZoneQueue(key).to_string());
                self.outbox.push(Notice::StockWasFirst { action: "taint", object, reason });
            }
            _ => {
                let detail = format!(
                    "node {}; {}",
                    new.name,
                    why_shut.unwrap_or_else(|| "faster than the zone's rate".to_owned())
                );
                self.outbox.push(Notice::Disagreement(Disagreement {
                    action: "taint",
                    object: zone_object(&key),
                    only: Side::Stock,
                    detail,
                }));
            }
        }
    }

    /// Looks for stock's hand in a new version of a pod, before it is stored.
    pub(super) fn compare_pod(&mut self, new: &Pod, now: Now) {
        if self.dry_run.is_none() {
            return;
        }
        let (Some(record), Some(old)) = (self.state.cluster.get(&new.node), self.state.pods.get(&new.node, &new.uid))
        else {
            return;
        };
        let is_newer = new.version > old.pod().version;
        let marked =
            is_newer && self.state.controls.settings().lifecycle && old.pod().ready && !new.ready && !new.terminating;
        let evicted = is_newer
            && self.state.controls.settings().eviction
            && new.disrupted_by_taint
            && !old.pod().disrupted_by_taint;
        let would_have_marked = old.mark_retry() == Retry::Skipped;
        let would_have_evicted = old.eviction_retry() == Retry::Skipped;
        let (last_chance, goes_at) = (self.last_chance(now.mono), self.pod_goes_at(record, old, now));
        let marks_at = self.marks_at(record, now);
        let gates = self.eviction_gates(record, now);
        let why_kept = gates.into_iter().find_map(|gate| self.why_shut(record, gate));
        let Some(rehearsal) = &mut self.dry_run else { return };
        let (mark, evict) =
            (Deed::Mark(new.node.clone(), new.uid.clone()), Deed::Evict(new.node.clone(), new.uid.clone()));
        if !new.ready && would_have_marked {
            rehearsal.close(&mark);
        } else if marked {
            rehearsal.stock_did(mark, marks_at, last_chance, "mark-not-ready", pod_object(new));
        }
        if evicted && would_have_evicted {
            rehearsal.close(&evict);
        } else if evicted && goes_at <= last_chance {
            self.outbox.push(Notice::StockWasFirst {
                action: "evict",
                object: pod_object(new),
                reason: "it is due".to_owned(),
            });
        } else if evicted {
            let detail = why_kept.unwrap_or_else(|| match goes_at {
                Mono::NEVER => "it has no deadline".to_owned(),
                later => format!("its deadline is {} later", brief(later.since(now.mono))),
            });
            self.outbox.push(Notice::Disagreement(Disagreement {
                action: "evict",
                object: pod_object(new),
                only: Side::Stock,
                detail,
            }));
        }
    }

    pub(super) fn conclude_comparisons(&mut self, now: Now) {
        let Some(mut rehearsal) = self.dry_run.take() else { return };
        while let Some((_, deed)) = rehearsal.checks.first().filter(|(at, _)| *at <= now.mono).cloned() {
            let Some(mut open) = rehearsal.close(&deed) else { break };
            let Some(detail) = self.still_differs(&deed, &open.disagreement, now) else {
                for notice in self.forestalled(&deed, open.disagreement) {
                    self.outbox.push(notice);
                }
                continue;
            };
            if now.mono < open.last_chance {
                open.check = open.last_chance;
                rehearsal.open(deed, open);
            } else {
                self.outbox.push(Notice::Disagreement(Disagreement { detail, ..open.disagreement }));
            }
        }
        rehearsal.unmatched_taints.retain(|key, waiting| {
            while waiting.pop_front_if(|last_chance| *last_chance <= now.mono).is_some() {
                let detail = "one NoExecute taint more than stock".to_owned();
                self.outbox.push(Notice::Disagreement(Disagreement {
                    action: "taint",
                    object: zone_object(key),
                    only: Side::Nodepulse,
                    detail,
                }));
            }
            !waiting.is_empty()
        });
        self.dry_run = Some(rehearsal);
    }

    /// `None` if the other side has followed, or the object is gone.
    fn still_differs(&self, deed: &Deed, open: &Disagreement, now: Now) -> Option<String> {
        let (Deed::Verdict(name) | Deed::Patch(name) | Deed::Mark(name, _) | Deed::Evict(name, _)) = deed;
        let record = self.state.cluster.get(name)?;
        let stands = match (deed, open.only) {
            (Deed::Verdict(_), Side::Stock) => {
                return (self.unknown_at(record) > now.mono).then(|| last_heard(record, now));
            }
            (Deed::Mark(..), Side::Stock) => {
                // On a node that is not Unknown, this was the kubelet.
                let differs = record.node().is_unknown() && self.marks_at(record, now) > now.mono;
                let why = || {
                    self.why_shut(record, self.gate(record, Harm::MarkPods, now))
                        .unwrap_or_else(|| last_heard(record, now))
                };
                return differs.then(why);
            }
            (Deed::Patch(_), _) => !self.wanted_patch(record.node(), false, now).0.is_empty(),
            (Deed::Mark(_, uid) | Deed::Evict(_, uid), _) => !self.state.pods.get(name, uid)?.pod().terminating,
            (Deed::Verdict(_), Side::Nodepulse) => true,
        };
        stands.then(|| open.detail.clone())
    }

    fn forestalled(&self, deed: &Deed, Disagreement { action, object, only, .. }: Disagreement) -> Option<Notice> {
        let reason = match (deed, only) {
            (Deed::Verdict(name), Side::Stock) => {
                format!("silent for {}", brief(self.grace(self.state.cluster.get(name)?)))
            }
            (Deed::Mark(name, _), Side::Stock) if self.state.cluster.get(name)?.node().is_unknown() => {
                format!("node {name} is Unknown and silent")
            }
            _ => return None,
        };
        Some(Notice::StockWasFirst { action, object, reason })
    }

    fn marks_at(&self, record: &NodeRecord, now: Now) -> Mono {
        let silent_at = if record.node().lifecycle_taint() == Some(LifecycleTaint::Unreachable) {
            self.silent_at(record)
        } else {
            self.unknown_at(record)
        };
        silent_at.max(self.gate(record, Harm::MarkPods, now).opens)
    }

    fn why_shut(&self, record: &NodeRecord, gate: Gate) -> Option<String> {
        gate.hold.map(|hold| format!("held: {hold} ({})", self.hold_detail(record, hold)))
    }
}

fn last_heard(record: &NodeRecord, now: Now) -> String {
    let health = &record.health;
    let ago = brief(now.mono.since(health.silent_since()));
    let skew = health.lease_renew_time().zip(now.wall_at(health.silent_since())).map(|(claimed, seen)| claimed - seen);
    match skew {
        _ if health.heard_at().is_none() => format!("first seen only {ago} ago"),
        Some(skew) if skew.num_seconds().abs() >= 2 => format!("Lease renewed {ago} ago, clock {}", signed(skew)),
        _ => format!("heard {ago} ago"),
    }
}
