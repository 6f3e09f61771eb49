//! A dry run's comparison with the controller that is in charge, called "stock" here.
//!
//! When we go first, stock has three monitor periods to follow. When stock goes first, its write takes
//! our work away, so the question is whether ours would have been due within that time.
//!
//! It only reads the engine's state, and must see each new version of an object before that is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::base::time::{Mono, Now, brief, signed};
use crate::model::{Name, Node, Pod, Uid, zone_name};

use super::protocol::{Action, Disagreement, Gate, Notice, PatchReason, Side, Target};
use super::rules::holds::{self, Disruption};
use super::rules::{NodeContext, evict, mark, taints, verdict};
use super::state::{Outbox, PodRecord, Retry, State};

/// A write that one side has made, and the other may yet match. Each names its node first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ComparedWrite {
    Verdict(Name),
    Patch(Name),
    Mark(Name, Uid),
    Evict(Name, Uid),
}

#[derive(Debug)]
struct Comparison {
    next_check: Mono,
    last_chance: Mono,
    /// What is told if the other side does not follow.
    disagreement: Disagreement,
}

#[derive(Debug, Default)]
pub struct DryRun {
    open: BTreeMap<ComparedWrite, Comparison>,
    checks: BTreeSet<(Mono, ComparedWrite)>,
    /// For each zone, the last chances of our rate-limited taints that stock has yet to match with any of its own.
    /// Stock serves its queue in no fixed order, so these are compared by number and not by node.
    unmatched_taints: BTreeMap<Name, VecDeque<Mono>>,
}

const STOCK_DID_NOT: &str = "stock-did-not";

/// Why the two sides differ: a disagreement's cause and its detail.
struct Why(&'static str, String);

fn last_chance(state: &State, now: Now) -> Mono {
    now.mono + state.controls.settings().monitor_period * 3
}

impl DryRun {
    pub fn next_wake(&self) -> Mono {
        let taints = self.unmatched_taints.values().filter_map(|waiting| waiting.front().copied());
        taints.chain(self.checks.first().map(|(at, _)| *at)).min().unwrap_or(Mono::NEVER)
    }

    /// Notes a write that we would have sent.
    pub fn skipped(&mut self, action: &Action, state: &State, now: Now) {
        let last_chance = last_chance(state, now);
        let write = match action {
            // Stock has nothing to compare with a fence.
            _ if action.is_fence_write() => return,
            Action::PatchNode { node, why: PatchReason::ZoneQueue(_) | PatchReason::Released, .. } => {
                if let Some(record) = state.cluster.get(&node.name) {
                    self.unmatched_taints.entry(record.seat.zone().clone()).or_default().push_back(last_chance);
                }
                return;
            }
            Action::PatchNode { node, .. } => ComparedWrite::Patch(node.name.clone()),
            Action::MarkUnknown(verdict) => ComparedWrite::Verdict(verdict.node.name.clone()),
            Action::MarkPodNotReady(pod) => ComparedWrite::Mark(pod.node.clone(), pod.uid.clone()),
            Action::MarkDisruptionTarget(eviction) | Action::DeletePod(eviction) => {
                ComparedWrite::Evict(eviction.pod.node.clone(), eviction.pod.uid.clone())
            }
            Action::Probe
            | Action::ProbeWrite(_)
            | Action::ReadLease(_)
            | Action::ListLeases
            | Action::ConfirmSilence(_)
            | Action::ConfirmTaints(_)
            | Action::ListEndpoints
            | Action::ReadPower(_)
            | Action::SwitchPower(..)
            | Action::StoreLedger(_)
            | Action::ListAttachments => return,
        };
        let disagreement = Disagreement {
            action: action.decision(),
            object: action.object(),
            only: Side::Nodepulse,
            cause: STOCK_DID_NOT,
            detail: action.reason(),
        };
        self.open(write, Comparison { next_check: last_chance, last_chance, disagreement });
    }

    /// Looks for stock's hand in a new version of a node.
    ///
    /// If stock added a NoExecute taint that we were about to add, returns when we would have spent the zone's token.
    #[must_use]
    pub fn saw_node(&mut self, context: &NodeContext, new: &Node, outbox: &mut Outbox) -> Option<Mono> {
        let old = context.node();
        if !context.settings().lifecycle || old.uid != new.uid || old.version >= new.version {
            return None;
        }
        if taints::is_in_step(context, new) {
            self.close(&ComparedWrite::Patch(old.name.clone()));
        }
        if new.is_unknown() && !old.is_unknown() {
            self.stock_gave_verdict(context);
        }
        let was_tainted = old.lifecycle_no_execute().is_none() && new.lifecycle_no_execute().is_some();
        let taint = new.lifecycle_taint().filter(|_| was_tainted)?;
        self.stock_tainted(context, holds::gate(context, Disruption::Taint(taint)), outbox)
    }

    /// Looks for stock's hand in a new version of a pod.
    pub fn saw_pod(&mut self, context: &NodeContext, new: &Pod, outbox: &mut Outbox) {
        let Some(record) = context.state.pods.get(&new.node, &new.uid) else { return };
        let old = record.pod();
        let is_newer = new.version > old.version;
        let mark = ComparedWrite::Mark(new.node.clone(), new.uid.clone());
        if !new.ready && record.mark_retry() == Retry::Skipped {
            self.close(&mark);
        } else if is_newer && context.settings().lifecycle && old.ready && !new.ready && !new.terminating {
            self.stock_wrote(context, mark, marks_at(context), "mark-not-ready", Target::Pod(new).to_string());
        }
        if is_newer && context.settings().eviction && new.disrupted_by_taint && !old.disrupted_by_taint {
            self.stock_evicted(context, record, outbox);
        }
    }

    /// Closes the comparisons whose time has come.
    pub fn conclude(&mut self, state: &State, now: Now, outbox: &mut Outbox) {
        while let Some((_, write)) = self.checks.first().filter(|(at, _)| *at <= now.mono).cloned() {
            let Some(comparison) = self.close(&write) else { break };
            let (ComparedWrite::Verdict(node)
            | ComparedWrite::Patch(node)
            | ComparedWrite::Mark(node, _)
            | ComparedWrite::Evict(node, _)) = &write;
            if let Some(context) = NodeContext::of(state, node, now) {
                self.check(&context, write, comparison, outbox);
            }
        }
        self.unmatched_taints.retain(|zone, waiting| {
            while waiting.pop_front_if(|last_chance| *last_chance <= now.mono).is_some() {
                outbox.push(taint_disagreement(
                    zone,
                    Side::Nodepulse,
                    Why(STOCK_DID_NOT, "one NoExecute taint more than stock".into()),
                ));
            }
            !waiting.is_empty()
        });
    }

    fn check(&mut self, context: &NodeContext, write: ComparedWrite, comparison: Comparison, outbox: &mut Outbox) {
        let Some(Why(cause, detail)) = still_differs(context, &write, &comparison.disagreement) else {
            if let Some(notice) = stock_was_first(context, &write, comparison.disagreement) {
                outbox.push(notice);
            }
            return;
        };
        if context.now.mono < comparison.last_chance {
            self.open(write, Comparison { next_check: comparison.last_chance, ..comparison });
        } else {
            outbox.push(Notice::Disagreement(Disagreement { cause, detail, ..comparison.disagreement }));
        }
    }

    fn stock_gave_verdict(&mut self, context: &NodeContext) {
        let name = context.record.name();
        let write = ComparedWrite::Verdict(name.clone());
        if context.record.requests.verdict().retry() == Retry::Skipped {
            self.close(&write);
        } else {
            self.stock_wrote(context, write, verdict::deadline(context), "mark-unknown", format!("node/{name}"));
        }
    }

    fn stock_tainted(&mut self, context: &NodeContext, gate: Gate, outbox: &mut Outbox) -> Option<Mono> {
        let name = context.record.name();
        let zone = context.record.seat.zone();
        let matched = self.unmatched_taints.get_mut(zone).and_then(VecDeque::pop_front);
        if matched.is_some() {
            return None;
        }
        let ours = gate.opens.max(context.zone()?.token_at());
        if ours > last_chance(context.state, context.now) {
            let Why(cause, why_not) =
                why_shut(context, gate).unwrap_or_else(|| Why("rate-limit", "faster than the zone's rate".to_owned()));
            outbox.push(taint_disagreement(zone, Side::Stock, Why(cause, format!("node {name}; {why_not}"))));
            return None;
        }
        let reason = PatchReason::ZoneQueue(zone.clone()).to_string();
        outbox.push(Notice::StockWasFirst { action: "taint", object: format!("node/{name}"), reason });
        Some(ours.max(context.now.mono))
    }

    fn stock_evicted(&mut self, context: &NodeContext, record: &PodRecord, outbox: &mut Outbox) {
        let pod = record.pod();
        if record.eviction_retry() == Retry::Skipped {
            self.close(&ComparedWrite::Evict(pod.node.clone(), pod.uid.clone()));
            return;
        }
        let object = Target::Pod(pod).to_string();
        let ours = evict::allowed_at(context)(record);
        if ours <= last_chance(context.state, context.now) {
            outbox.push(Notice::StockWasFirst { action: "evict", object, reason: "it is due".to_owned() });
            return;
        }
        let held = evict::gates(context).into_iter().find_map(|gate| why_shut(context, gate));
        let Why(cause, detail) = held.unwrap_or_else(|| match ours {
            Mono::NEVER => Why("deadline", "it has no deadline".to_owned()),
            later => Why("deadline", format!("its deadline is {} later", brief(later.since(context.now.mono)))),
        });
        outbox.push(Notice::Disagreement(Disagreement { action: "evict", object, only: Side::Stock, cause, detail }));
    }

    /// Matches stock's write with ours. If there is none yet, it is expected at `ours`.
    fn stock_wrote(
        &mut self,
        context: &NodeContext,
        write: ComparedWrite,
        ours: Mono,
        action: &'static str,
        object: String,
    ) {
        let matched = self.close(&write);
        if matched.is_none() {
            let last_chance = last_chance(context.state, context.now);
            let disagreement = Disagreement { action, object, only: Side::Stock, cause: "", detail: String::new() };
            self.open(write, Comparison { next_check: ours.min(last_chance), last_chance, disagreement });
        }
    }

    fn open(&mut self, write: ComparedWrite, comparison: Comparison) {
        if !self.open.contains_key(&write) {
            self.checks.insert((comparison.next_check, write.clone()));
            self.open.insert(write, comparison);
        }
    }

    fn close(&mut self, write: &ComparedWrite) -> Option<Comparison> {
        let comparison = self.open.remove(write)?;
        self.checks.remove(&(comparison.next_check, write.clone()));
        Some(comparison)
    }
}

fn taint_disagreement(zone: &str, only: Side, Why(cause, detail): Why) -> Notice {
    Notice::Disagreement(Disagreement {
        action: "taint",
        object: format!("zone/{}", zone_name(zone)),
        only,
        cause,
        detail,
    })
}

/// Why the two sides still differ. `None` if the other side has followed, or the pod is gone.
fn still_differs(context: &NodeContext, write: &ComparedWrite, disagreement: &Disagreement) -> Option<Why> {
    let now = context.now.mono;
    let as_opened = || Why(disagreement.cause, disagreement.detail.clone());
    match (write, disagreement.only) {
        (ComparedWrite::Verdict(_), Side::Stock) => (verdict::deadline(context) > now).then(|| last_heard(context)),
        (ComparedWrite::Verdict(_), Side::Nodepulse) => Some(as_opened()),
        (ComparedWrite::Mark(..), Side::Stock) => {
            // On a node that is not Unknown, the write was the kubelet's.
            let differs = context.node().is_unknown() && marks_at(context) > now;
            let gate = holds::gate(context, Disruption::MarkPods);
            differs.then(|| why_shut(context, gate).unwrap_or_else(|| last_heard(context)))
        }
        (ComparedWrite::Patch(_), _) => (!taints::is_in_step(context, context.node())).then(as_opened),
        (ComparedWrite::Mark(node, uid) | ComparedWrite::Evict(node, uid), _) => {
            (!context.state.pods.get(node, uid)?.pod().terminating).then(as_opened)
        }
    }
}

/// Tells of a write of stock's that we have caught up with, which the dry run's log would otherwise lack.
fn stock_was_first(context: &NodeContext, write: &ComparedWrite, disagreement: Disagreement) -> Option<Notice> {
    let Disagreement { action, object, only: Side::Stock, .. } = disagreement else { return None };
    let reason = match write {
        ComparedWrite::Verdict(_) => format!("silent for {}", brief(context.grace())),
        ComparedWrite::Mark(node, _) if context.node().is_unknown() => format!("node {node} is Unknown and silent"),
        ComparedWrite::Mark(..) | ComparedWrite::Patch(_) | ComparedWrite::Evict(..) => return None,
    };
    Some(Notice::StockWasFirst { action, object, reason })
}

/// When we would mark the node's pods if it stays silent.
fn marks_at(context: &NodeContext) -> Mono {
    let silent_at = if context.node().is_unknown() { mark::silent_at(context) } else { verdict::deadline(context) };
    silent_at.max(holds::gate(context, Disruption::MarkPods).opens)
}

fn why_shut(context: &NodeContext, gate: Gate) -> Option<Why> {
    gate.hold.map(|hold| Why(hold.into(), format!("held: {hold} ({})", holds::detail(context, hold))))
}

fn last_heard(context: &NodeContext) -> Why {
    let health = &context.record.health;
    let ago = brief(context.now.mono.since(health.silent_since()));
    let Some(heard) = health.heard_at() else { return Why("starting", format!("first seen only {ago} ago")) };
    let skew = health.lease_renew_time().zip(context.now.wall_at(heard)).map(|(claimed, seen)| claimed - seen);
    match skew.filter(|skew| skew.num_seconds().abs() >= 2) {
        Some(skew) => Why("clock", format!("Lease renewed {ago} ago, clock {}", signed(skew))),
        None => Why("heard", format!("heard {ago} ago")),
    }
}
