//! A dry run's comparison with the controller that is in charge, called "stock" here.
//!
//! When we go first, stock has three monitor periods to follow. When stock goes first, its write takes
//! our work away, so the question is whether ours would have been due within that time.
//!
//! It only reads the engine's state, and must see each new version of an object before that is stored.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::base::time::{Mono, Now};
use crate::model::{Name, Node, Pod, Uid, zone_name};
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::{
    Action, Agreement, ApiWrite, Difference, Disagreement, Event, Gate, PatchReason, Target,
};
use crate::nodes::engine::rules::holds::{self, Disruption};
use crate::nodes::engine::rules::{evict, mark, taints, verdict};
use crate::nodes::engine::state::{Outbox, PodRecord, Retry, State};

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
    action: &'static str,
    object: String,
    /// `None` if it was stock that wrote.
    ours: Option<Box<ApiWrite>>,
}

#[derive(Debug, Default)]
pub struct DryRun {
    open: BTreeMap<ComparedWrite, Comparison>,
    checks: BTreeSet<(Mono, ComparedWrite)>,
    /// For each zone, the last chances of our rate-limited taints that stock has yet to match with any of its own.
    /// Stock serves its queue in no fixed order, so these are compared by number and not by node.
    unmatched_taints: BTreeMap<Name, VecDeque<Mono>>,
}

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
        // Stock has nothing to compare with a fence.
        let (Action::Write(ours), false) = (action, action.is_fence_write()) else { return };
        let write = match ours {
            ApiWrite::PatchNode { node, why: PatchReason::ZoneQueue(_) | PatchReason::Released, .. } => {
                if let Some(record) = state.cluster.get(&node.name) {
                    self.unmatched_taints.entry(record.seat.zone().clone()).or_default().push_back(last_chance);
                }
                return;
            }
            // Nor with the witness's steps. If stock marks a pod that we would have marked early, the two agree.
            ApiWrite::PatchNode { why: PatchReason::Suspect | PatchReason::NoLongerSuspect, .. }
            | ApiWrite::MarkEndpointNotReady(_)
            | ApiWrite::ReplaceEarly(_) => return,
            ApiWrite::PatchNode { node, .. } => ComparedWrite::Patch(node.name.clone()),
            ApiWrite::MarkUnknown(verdict) => ComparedWrite::Verdict(verdict.node.name.clone()),
            ApiWrite::MarkPodNotReady(pod) => ComparedWrite::Mark(pod.node.clone(), pod.uid.clone()),
            ApiWrite::MarkDisruptionTarget(eviction) | ApiWrite::DeletePod(eviction) => {
                ComparedWrite::Evict(eviction.pod.node.clone(), eviction.pod.uid.clone())
            }
            ApiWrite::ProbeWrite(_) | ApiWrite::StoreLedger(_) => return,
        };
        let (object, ours) = (action.target().to_string(), Some(Box::new(ours.clone())));
        self.open(write, Comparison { next_check: last_chance, last_chance, action: action.decision(), object, ours });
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
                outbox.push(taint_disagreement(zone, None, Difference::OneTaintMore));
            }
            !waiting.is_empty()
        });
    }

    fn check(&mut self, context: &NodeContext, write: ComparedWrite, comparison: Comparison, outbox: &mut Outbox) {
        let Some(why) = still_differs(context, &write, &comparison) else {
            return outbox.extend(stock_was_first(context, &write, comparison));
        };
        if context.now.mono < comparison.last_chance {
            self.open(write, Comparison { next_check: comparison.last_chance, ..comparison });
        } else {
            let Comparison { action, object, .. } = comparison;
            outbox.push(Event::Disagreement(Disagreement { action, object, node: None, why }));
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
            let why = why_shut(context, gate).unwrap_or(Difference::FasterThanRate);
            outbox.push(taint_disagreement(zone, Some(name.clone()), why));
            return None;
        }
        outbox.push(Event::StockWasFirst {
            action: "taint",
            object: format!("node/{name}"),
            why: Agreement::NextInQueue,
        });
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
            outbox.push(Event::StockWasFirst { action: "evict", object, why: Agreement::Due });
            return;
        }
        let held = evict::gates(context).into_iter().find_map(|gate| why_shut(context, gate));
        let why = held.unwrap_or(match ours {
            Mono::NEVER => Difference::NoDeadline,
            later => Difference::DeadlineLaterBy(later.since(context.now.mono)),
        });
        outbox.push(Event::Disagreement(Disagreement { action: "evict", object, node: None, why }));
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
            self.open(write, Comparison { next_check: ours.min(last_chance), last_chance, action, object, ours: None });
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

fn taint_disagreement(zone: &str, node: Option<Name>, why: Difference) -> Event {
    Event::Disagreement(Disagreement { action: "taint", object: format!("zone/{}", zone_name(zone)), node, why })
}

/// Why the two sides still differ. `None` if the other side has followed, or the pod is gone.
fn still_differs(context: &NodeContext, write: &ComparedWrite, comparison: &Comparison) -> Option<Difference> {
    let now = context.now.mono;
    let not_followed = || comparison.ours.clone().map(Difference::NotFollowed);
    match (write, &comparison.ours) {
        (ComparedWrite::Verdict(_), None) => (verdict::deadline(context) > now).then(|| last_heard(context)),
        (ComparedWrite::Verdict(_), Some(_)) => not_followed(),
        (ComparedWrite::Mark(..), None) => {
            // On a node that is not Unknown, the write was the kubelet's.
            let differs = context.node().is_unknown() && marks_at(context) > now;
            let gate = holds::gate(context, Disruption::MarkPods);
            differs.then(|| why_shut(context, gate).unwrap_or_else(|| last_heard(context)))
        }
        (ComparedWrite::Patch(_), _) => not_followed().filter(|_| !taints::is_in_step(context, context.node())),
        (ComparedWrite::Mark(node, uid) | ComparedWrite::Evict(node, uid), _) => {
            not_followed().filter(|_| context.state.pods.get(node, uid).is_some_and(|it| !it.pod().terminating))
        }
    }
}

/// Tells of a write of stock's that we have caught up with, which the dry run's log would otherwise lack.
fn stock_was_first(context: &NodeContext, write: &ComparedWrite, comparison: Comparison) -> Option<Event> {
    let Comparison { action, object, ours: None, .. } = comparison else { return None };
    let why = match write {
        ComparedWrite::Verdict(_) => Agreement::SilentFor(context.grace()),
        ComparedWrite::Mark(node, _) if context.node().is_unknown() => Agreement::NodeIsSilent(node.clone()),
        ComparedWrite::Mark(..) | ComparedWrite::Patch(_) | ComparedWrite::Evict(..) => return None,
    };
    Some(Event::StockWasFirst { action, object, why })
}

/// When we would mark the node's pods if it stays silent.
fn marks_at(context: &NodeContext) -> Mono {
    let silent_at = if context.node().is_unknown() { mark::silent_at(context) } else { verdict::deadline(context) };
    silent_at.max(holds::gate(context, Disruption::MarkPods).opens)
}

fn why_shut(context: &NodeContext, gate: Gate) -> Option<Difference> {
    gate.hold.map(|hold| Difference::Held(holds::held(context, hold)))
}

fn last_heard(context: &NodeContext) -> Difference {
    let health = &context.record.health;
    let ago = context.now.mono.since(health.silent_since());
    let Some(heard) = health.heard_at() else { return Difference::FirstSeen(ago) };
    let skew = health.lease_renew_time().zip(context.now.wall_at(heard)).map(|(claimed, seen)| claimed - seen);
    let skew = skew.filter(|skew| skew.num_seconds().abs() >= 2);
    skew.map_or(Difference::Heard(ago), |skew| Difference::HeardWithSkew(ago, skew))
}
