//! States and forecasts in a few words. Estimates carry `~`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::text::{count, some_of};
use crate::base::time::{Mono, Wall, brief, elapsed, rfc3339};
use crate::model::{ConditionStatus, DEFAULT_TOLERATION, LifecycleTaint, Pod};
use crate::nodes::engine::{Remedy, RunningTaint, Stage, Tolerance};
use crate::nodes::report::{NodeReport, ReportedPause, ReportedScope, ReportedStall};
use crate::nodes::words;

use super::forecast::{EvictionForecast, TolerationStart};
use super::{NodeStatus, PodStatus};

/// Stock looks every 5 s, and may need a few rounds on a busy server.
const OVERDUE_AFTER: Duration = Duration::from_secs(20);

const NOTHING: &str = "nothing";

/// The time of day, if that is unambiguous.
pub fn clock(at: Wall, now: Wall) -> String {
    if (at - now).abs().num_hours() < 12 { at.format("%H:%M:%SZ").to_string() } else { rfc3339(at) }
}

pub fn age(since: Wall, now: Wall) -> String {
    brief(Duration::from_secs(elapsed(since, now).as_secs()))
}

pub fn ago(since: Wall, now: Wall) -> String {
    format!("{} ({} ago)", clock(since, now), age(since, now))
}

fn tilde(estimated: bool) -> &'static str {
    if estimated { "~" } else { "" }
}

/// `in 18s`, `now`, or `due 4m ago`.
fn when(at: Wall, estimated: bool, now: Wall) -> String {
    match (elapsed(now, at).as_secs_f64().round() as u64, elapsed(at, now).as_secs()) {
        (0, 0..5) => "now".to_owned(),
        (0, past) => format!("due {}{} ago", tilde(estimated), brief(Duration::from_secs(past))),
        (ahead, _) => format!("in {}{}", tilde(estimated), brief(Duration::from_secs(ahead))),
    }
}

pub fn ready(status: Option<ConditionStatus>) -> String {
    status.map_or("none".to_owned(), |status| status.to_string())
}

pub fn zone(name: &str) -> &str {
    if name.is_empty() { "<none>" } else { name }
}

/// `1 pod falls` or `2 pods fall`.
pub fn subject(number: usize, noun: &str, [one, many]: [&str; 2]) -> String {
    format!("{} {}", count(number, noun), if number == 1 { one } else { many })
}

pub fn end(until: Option<Wall>, now: Wall) -> String {
    until.map_or("until resumed".to_owned(), |until| format!("until {}", clock(until, now)))
}

/// A further sentence, if the pause keeps nodes from being tainted: their pods are in no count yet.
pub fn awaiting_taint(pause: &ReportedPause) -> String {
    match pause.nodes_awaiting_taint {
        0 => String::new(),
        nodes => format!(
            " {} for a NoExecute taint, which starts more deadlines.",
            subject(nodes, "node", ["waits", "wait"])
        ),
    }
}

/// Whole sentences on what the pause holds back.
pub fn pause_backlog(pause: &ReportedPause) -> String {
    let pods = match pause.until {
        Some(_) => format!("{} due by then.", subject(pause.pods_due_by_end, "pod", ["falls", "fall"])),
        None => format!("{} a deadline.", subject(pause.pods_due_by_end, "pod", ["has", "have"])),
    };
    pods + &awaiting_taint(pause)
}

/// It follows the word "Paused".
pub fn scope(scope: &ReportedScope, now: Wall) -> String {
    let nodes = if scope.selector.is_empty() { String::new() } else { format!("nodes with {} ", scope.selector) };
    format!("{nodes}{}{}", end(scope.until, now), scope.note)
}

/// It follows the word "Paused".
pub fn pause(pause: &ReportedPause, now: Wall) -> String {
    let scopes: Vec<String> = pause.scopes.iter().map(|it| scope(it, now)).collect();
    format!("{}. {}", scopes.join("; and "), pause_backlog(pause))
}

/// `real` is what the controller in charge does, and its name.
pub fn in_a_dry_run(real: Option<(String, &str)>, ours: &str) -> String {
    match real {
        Some((real, _)) if real.replace('~', "") == ours.replace('~', "") => real,
        Some((real, who)) => format!("{who}: {real}; nodepulse would: {ours}"),
        None if ours == NOTHING => ours.to_owned(),
        None => format!("nodepulse would: {ours}"),
    }
}

pub fn remedy(remedy: Remedy, node: &str) -> String {
    match remedy {
        Remedy::RestartKubelet => format!("the machine answers, so restart the kubelet of {node}"),
        Remedy::BringBack => format!("its volume is on {node}, so bring that machine back, or restore from a backup"),
        Remedy::AwaitFence => format!("fencing frees it once {node} is off"),
        Remedy::Confirm => format!("if the machine is off, run `nodepulse fence confirm {node} --reason TEXT`"),
        Remedy::DeletePod => {
            "it tolerates a fence, so once the machine is off, run `kubectl delete pod --force` on it".to_owned()
        }
        Remedy::CheckVolumes => {
            format!("its volumes are not read, and may be on {node}: check that they can move before you fence it")
        }
    }
}

/// What Kubernetes will not replace, with the remedy.
fn stranded(report: &NodeReport) -> Vec<String> {
    let mut sets = BTreeMap::<Remedy, BTreeSet<&str>>::new();
    for pod in report.stranded.iter().filter(|pod| pod.remedy != Remedy::AwaitFence) {
        sets.entry(pod.remedy).or_default().insert(&pod.workload);
    }
    let words = |(way, sets): (Remedy, BTreeSet<&str>)| {
        format!("{} will not heal by itself: {}", some_of(&Vec::from_iter(sets), 2), remedy(way, &report.name))
    };
    sets.into_iter().map(words).collect()
}

fn held(node: &NodeStatus) -> Option<String> {
    let of_taints = || node.report.taints.iter().filter_map(|taint| taint.hold).min();
    match (node.report.hold, &node.report.hold_detail) {
        (Some(hold), Some(detail)) => Some(format!("held: {hold} ({detail})")),
        (Some(hold), None) => Some(format!("held: {hold}")),
        (None, _) => of_taints().filter(|_| node.evictions_estimated).map(|hold| format!("held: {hold}")),
    }
}

fn stalled(stall: &ReportedStall, now: Wall) -> String {
    format!("{} stalled for {} ({})", words::step(&stall.step), age(stall.since, now), stall.cause)
}

/// How long an estimated verdict is overdue, if that is longer than any running controller takes.
pub fn overdue_verdict(node: &NodeStatus, now: Wall) -> Option<Duration> {
    let late = elapsed(node.report.unknown_at.filter(|_| node.estimated)?, now);
    (late > OVERDUE_AFTER).then(|| Duration::from_secs(late.as_secs()))
}

pub fn next_step(node: &NodeStatus, now: Wall) -> String {
    let ours = steps(node, now);
    if !node.is_dry_run {
        return ours;
    }
    in_a_dry_run(node.in_charge.as_ref().map(|(real, who)| (real.next.clone(), *who)), &ours)
}

fn steps(node: &NodeStatus, now: Wall) -> String {
    let NodeStatus { report, estimated, .. } = node;
    let unknown = report.ready == Some(ConditionStatus::Unknown);
    let verdict = (!unknown && (report.is_silent() || report.ready.is_none())).then(|| match report.unknown_at {
        Some(at) => match overdue_verdict(node, now) {
            Some(late) => format!("nobody has turned it Unknown, ~{} past its deadline", brief(late)),
            None => format!("Unknown {}", when(at, *estimated, now)),
        },
        None => "not set Unknown during an API outage".to_owned(),
    });
    let failed = matches!(report.ready, Some(ConditionStatus::False | ConditionStatus::Unknown));
    let taint = report.taint_at.filter(|_| failed).map(|at| format!("NoExecute {}", when(at, true, now)));
    let eviction = next_eviction(node, now);
    let recovery = (unknown && node.kubelet_alive).then(|| "Ready when the kubelet posts its status".to_owned());
    let fence = report.fence.as_ref().map(|fence| format!("{} ({})", words::fence_state(&fence.state), fence.detail));
    // A fence that waits for the node's hold has named it.
    let is_named = |hold| fence.as_ref().is_some_and(|fence| fence.contains(&format!("held: {hold}")));
    let hold = held(node).filter(|_| !report.hold.is_some_and(is_named));
    let stuck = (report.stuck_pods > 0)
        .then(|| format!("{} stuck Terminating", subject(report.stuck_pods, "StatefulSet pod", ["is", "are"])));
    let flapping = node.flapping.then(|| "flapping: three outages in 15 minutes".to_owned());
    let stalls = report.stalls.iter().map(|stall| stalled(stall, now));
    let steps: Vec<String> = stalls
        .chain(stuck)
        .chain(stranded(report))
        .chain([machine(node, now), fence, verdict, hold, taint, eviction, recovery, flapping].into_iter().flatten())
        .collect();
    match steps.is_empty() {
        true if failed && (report.timed_pods > 0 || (report.taints.is_empty() && report.quiet)) => {
            "nothing until the API server confirms the silence".to_owned()
        }
        true if failed && !report.taints.is_empty() => "no pod to evict".to_owned(),
        true => NOTHING.to_owned(),
        false => steps.join("; "),
    }
}

/// What the witness adds to a missing heartbeat.
fn machine(node: &NodeStatus, now: Wall) -> Option<String> {
    let machine = node.report.machine.as_ref().filter(|_| node.report.is_silent() && !node.is_out_of_service())?;
    if machine.answers {
        return Some("its machine answers, so only its kubelet is silent, and its pods probably serve".to_owned());
    }
    let replacement = match (machine.replace_at.filter(|at| *at > now), &machine.no_replacement) {
        (Some(at), _) => format!("; stateless pods are replaced {}", when(at, false, now)),
        (None, Some(why)) if node.report.taints.is_empty() => format!("; no early replacement ({why})"),
        (None, _) => String::new(),
    };
    Some(format!("its machine is gone, or cut off{replacement}"))
}

fn next_eviction(node: &NodeStatus, now: Wall) -> Option<String> {
    let report = &node.report;
    if !report.refusals.is_empty() {
        return Some(format!("eviction of {} refused", count(report.refusals.len(), "pod")));
    }
    if let Some(at) = report.next_eviction_at {
        let first = when(at, node.evictions_estimated, now);
        return Some(match report.timed_pods {
            1 => format!("evict 1 pod {first}"),
            pods => format!("evict {pods} pods, the first {first}"),
        });
    }
    if report.due_pods > 0 {
        return Some(format!("{} due", count(report.due_pods, "pod")));
    }
    // An estimate that knows no pods speaks of those that have the default toleration.
    let taint = report.taints.iter().find(|taint| LifecycleTaint::of_key(&taint.key).is_some())?;
    if !node.evictions_estimated || node.pods_are_read || taint.hold.is_some() {
        return None;
    }
    let toleration = node.toleration_cap.map_or(DEFAULT_TOLERATION, |cap| cap.min(DEFAULT_TOLERATION));
    let ends = taint.start.checked_add_signed(chrono::TimeDelta::seconds(toleration.as_secs() as i64));
    Some(match ends.filter(|ends| *ends > now) {
        Some(ends) => format!("evict pods with the default toleration {}", when(ends, true, now)),
        None => format!("tainted {} ago; the default toleration has run out", age(taint.start, now)),
    })
}

/// Whether the taint that the node's state calls for would give the pod a deadline.
pub fn would_evict(node: &NodeStatus, pod: &Pod) -> bool {
    node.report.is_troubled() && tolerance(pod, node.report.ready) != Tolerance::Endless
}

/// Of the taint that this status calls for. A node that is still Ready is taken to turn Unknown.
pub fn tolerance(pod: &Pod, ready: Option<ConditionStatus>) -> Tolerance {
    let called_for = ready.and_then(LifecycleTaint::called_for).unwrap_or(LifecycleTaint::Unreachable);
    let taint = RunningTaint { key: called_for.key().into(), value: "".into(), added: None, start: Mono::START };
    Tolerance::of(&pod.tolerations, &taint, None)
}

/// All that the pod itself tells.
pub fn eviction_unseen(pod: &Pod) -> String {
    let rule = match tolerance(pod, None) {
        _ if pod.node.is_empty() => return "none: it is not bound to a node".to_owned(),
        _ if pod.terminating && pod.disrupted_by_taint => {
            return "evicted for a taint of its node; it stays until its kubelet or a fence finishes that".to_owned();
        }
        _ if pod.terminating => return "deleted; the kubelet has yet to finish".to_owned(),
        Tolerance::Endless => "it tolerates an unreachable node for ever".to_owned(),
        Tolerance::None => "it goes as soon as its node is tainted unreachable".to_owned(),
        Tolerance::Timed(span) | Tolerance::Capped(span) => {
            format!("it goes {} after its node is tainted unreachable", brief(span))
        }
    };
    format!("unknown, as its node cannot be read; {rule}")
}

pub fn eviction(
    pod: &PodStatus,
    node: Option<&NodeStatus>,
    forecast: Option<&EvictionForecast>,
    way_out: Remedy,
    now: Wall,
) -> String {
    let Some(node) = node else {
        return if pod.node.is_empty() { "none: it is not bound to a node" } else { "none: its node is gone" }
            .to_owned();
    };
    let is_the_nodes = |hold| node.report.hold == Some(hold);
    let named = |hold| held(node).filter(|_| is_the_nodes(hold)).unwrap_or_else(|| format!("held: {hold}"));
    let hold = pod.hold.map(named);
    let stall = node.report.stalls.iter().find(|stall| stall.step != <&str>::from(Stage::Mark));
    match (forecast, &pod.refusal) {
        _ if pod.terminating && node.is_out_of_service() && node.report.ready != Some(ConditionStatus::True) => {
            "deleted, and will be removed shortly, as its node is out of service".to_owned()
        }
        _ if pod.terminating && node.report.quiet => {
            let workload = if pod.stuck { ", so its StatefulSet cannot replace it" } else { "" };
            format!(
                "deleted, but stuck until the kubelet returns or the node is deleted{workload}; {}",
                remedy(way_out, &pod.node)
            )
        }
        _ if pod.terminating => "deleted; the kubelet has yet to finish".to_owned(),
        (_, Some(refusal)) => format!("refused, and tried again: {refusal}"),
        (Some(forecast), _) => {
            let at = format!(
                "{}{}, {}",
                tilde(pod.estimated),
                clock(forecast.evict_at, now),
                when(forecast.evict_at, false, now)
            );
            let postponed = forecast.evict_at > forecast.due_at;
            let due = if postponed { format!("due {}: ", clock(forecast.due_at, now)) } else { String::new() };
            let needs_help = pod.remedy.filter(|way| *way != Remedy::AwaitFence);
            let stranded = needs_help.map(|way| format!("that will not replace it: {}", remedy(way, &pod.node)));
            [
                Some(format!("{at} ({due}{})", basis(forecast, now))),
                stranded,
                hold,
                stall.map(|stall| stalled(stall, now)),
            ]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ")
        }
        (None, _) => hold.unwrap_or_else(|| match node.report.taints.is_empty() && !node.report.is_troubled() {
            true => "none: its node has no NoExecute taint".to_owned(),
            false if would_be_timed(node) => "none yet: its node has no NoExecute taint".to_owned(),
            false => "none: it tolerates its node's taints for ever".to_owned(),
        }),
    }
}

fn would_be_timed(node: &NodeStatus) -> bool {
    node.report.taints.is_empty() && node.report.taint_at.is_none()
}

fn basis(forecast: &EvictionForecast, now: Wall) -> String {
    let start = match forecast.counts_from {
        TolerationStart::Bound(at) => format!("bound {}", clock(at, now)),
        TolerationStart::Tainted(at) if forecast.expected_taint => {
            format!("unless the node recovers: tainted ~{}", clock(at, now))
        }
        TolerationStart::Tainted(at) => format!("tainted {}", clock(at, now)),
    };
    let foreign = if LifecycleTaint::of_key(&forecast.taint).is_some() {
        String::new()
    } else {
        format!(" of {}", forecast.taint)
    };
    match forecast.tolerance {
        Tolerance::Timed(span) => format!("{start} + {}s toleration{foreign}", span.as_secs()),
        Tolerance::Capped(span) => format!("{start} + {}s, the pool's cap", span.as_secs()),
        Tolerance::None | Tolerance::Endless => format!("{start}, no toleration of {}", forecast.taint),
    }
}
