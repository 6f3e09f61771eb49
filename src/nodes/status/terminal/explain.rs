//! `explain` as text.

use crate::base::screen::{Screen, Tone};
use crate::base::text::{count, some_of};
use crate::base::time::{Wall, brief, elapsed};
use crate::nodes::status::phrases::{self, age, ago, clock};
use crate::nodes::status::what_if::{Span, WhatIf};
use crate::nodes::status::{ClusterStatus, NodeStatus, PodStatus, Subject, groups};

use super::{grace, preamble, skew, tone};

fn field(screen: &mut Screen, tone: Tone, name: &str, value: &str) {
    screen.line(tone, &format!("{:<10}{value}", format!("{name}:")));
}

fn remedies(screen: &mut Screen, status: &ClusterStatus) {
    for (hold, remedy) in groups::holds(&status.nodes) {
        field(screen, Tone::Plain, "Remedy", &format!("for {hold}, {remedy}"));
    }
}

fn ready_since(node: &NodeStatus, now: Wall) -> String {
    let since = node.ready_since.map(|since| format!(" since {}", clock(since, now))).unwrap_or_default();
    node.report.ready.map_or("no Ready condition yet".to_owned(), |ready| format!("{ready}{since}"))
}

fn kubelet(node: &NodeStatus, now: Wall) -> String {
    match node.report.heard_at {
        None if node.estimated && node.report.quiet => "no heartbeat yet".to_owned(),
        None => "its heartbeats are not known".to_owned(),
        Some(heard) if node.kubelet_alive => format!("alive, last heartbeat {} ago", age(heard, now)),
        Some(heard) => format!("silent since {}", clock(heard, now)),
    }
}

pub fn explain_node(status: &ClusterStatus, node: &NodeStatus, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    let report = &node.report;
    let pool = report.pool.as_ref().map(|pool| format!(", pool {pool}")).unwrap_or_default();
    let released = if report.released { ", released" } else { "" };
    let identity = format!("{}, zone {}{pool}{released}", report.name, phrases::zone(&report.zone));
    let clock_off = skew(node).map(|skew| format!(", clock {skew}")).unwrap_or_default();
    let lease = node.last_renewal.map_or("none".into(), |at| format!("renewed {}{clock_off}", ago(at, now)));
    let posted = node.last_status_post.map_or("never posted".into(), |at| format!("posted {}", ago(at, now)));
    let taints = if node.all_taints.is_empty() { "none".into() } else { node.all_taints.join(", ") };

    preamble(&mut screen, status);
    field(&mut screen, Tone::Plain, "Node", &identity);
    field(&mut screen, tone(node), "Ready", &ready_since(node, now));
    field(&mut screen, Tone::Plain, "Kubelet", &kubelet(node, now));
    field(&mut screen, Tone::Plain, "Lease", &lease);
    field(&mut screen, Tone::Plain, "Status", &posted);
    field(&mut screen, Tone::Plain, "Grace", &format!("{} ({})", grace(node), node.grace_source));
    field(&mut screen, Tone::Plain, "Taints", &taints);
    if !node.conditions.is_empty() {
        field(&mut screen, Tone::Plain, "Also", &format!("{} True", node.conditions.join(", ")));
    }
    field(&mut screen, Tone::Plain, "Next", &node.next);
    remedies(&mut screen, status);
    let pods = status.pods.iter().map(|pod| {
        (pod_tone(pod), vec![format!("{}/{}", pod.namespace, pod.name), pod.ready.to_string(), pod.eviction.clone()])
    });
    screen.table(&["POD", "READY", "EVICTION"], pods);
    screen.finish()
}

pub fn explain_pod(status: &ClusterStatus, pod: &PodStatus, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    preamble(&mut screen, status);
    if let Some(node) = status.nodes.first() {
        let state = ready_since(node, now).replacen("True", "Ready", 1).replacen("False", "NotReady", 1);
        field(
            &mut screen,
            tone(node),
            "Node",
            &format!("{}, {state}; kubelet {}", node.report.name, kubelet(node, now)),
        );
    } else if !pod.node.is_empty() {
        field(
            &mut screen,
            Tone::Plain,
            "Node",
            &format!("{}; the pod is {}ready", pod.node, if pod.ready { "" } else { "not " }),
        );
    }
    field(&mut screen, pod_tone(pod), "Eviction", &pod.eviction);
    if let Some(early) = &pod.early {
        field(&mut screen, Tone::Plain, "Early", &format!("out of its Services: {}", early.leaves_services));
        field(&mut screen, Tone::Plain, "Early", &format!("replaced: {}", early.replaced));
    }
    remedies(&mut screen, status);
    screen.finish()
}

fn pod_tone(pod: &PodStatus) -> Tone {
    match (&pod.refusal, pod.evict_at) {
        _ if pod.stuck => Tone::Alarm,
        (Some(_), _) => Tone::Alarm,
        (None, Some(_)) => Tone::Caution,
        (None, None) => Tone::Plain,
    }
}

pub fn explain_subject(status: &ClusterStatus, subject: &Subject, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    preamble(&mut screen, status);
    let Subject { kind, namespace, name, summary } = subject;
    screen.line(Tone::Plain, &format!("{kind} {namespace}/{name}: {summary}"));
    let pods = status.pods.iter().map(|pod| {
        (pod_tone(pod), vec![pod.name.clone(), pod.node.clone(), pod.ready.to_string(), pod.eviction.clone()])
    });
    screen.table(&["POD", "NODE", "READY", "EVICTION"], pods);
    remedies(&mut screen, status);
    screen.finish()
}

/// Such as `6 nodes, the first in 41s and the last in 50s`.
fn span(span: &Span, noun: &str, now: Wall) -> String {
    let from_now = |at: Wall| brief(std::time::Duration::from_secs(elapsed(now, at).as_secs_f64().round() as u64));
    let things = count(span.count, noun);
    match span.first.zip(span.last) {
        None => format!("no {noun}"),
        Some((first, last)) if first == last => format!("{things} in {}", from_now(first)),
        Some((first, last)) => format!("{things}, the first in {} and the last in {}", from_now(first), from_now(last)),
    }
}

pub fn explain_zone(status: &ClusterStatus, loss: &WhatIf, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    let now = status.generated_at;
    preamble(&mut screen, status);
    let (nodes, pods) = (count(loss.nodes, "node"), count(loss.pods, "pod"));
    if status.zones.iter().any(|zone| zone.name == loss.zone && zone.ready == 0 && zone.nodes > 0) {
        screen.line(Tone::Alarm, "No node of this zone is Ready. The times below are for what is still to come.");
    }
    screen.line(Tone::Heading, &format!("If zone {} died now, with {nodes} and {pods}:", phrases::zone(&loss.zone)));
    let mut list = |name: &str, names: &[String], what: &str| match names {
        [] => field(&mut screen, Tone::Plain, name, "none"),
        _ => field(&mut screen, Tone::Alarm, name, &format!("{} {what}", some_of(names, 8))),
    };
    if let Some(services) = &loss.lost_services {
        list("Down", services, "would have no live endpoint");
    }
    list("Stuck", &loss.stuck_pods, "would not be replaced until their nodes are fenced");
    let brakes = loss.brakes.iter().map(|brake| {
        let end = if brake.lasts { "until somebody steps in" } else { "for a while" };
        format!("{} on {}, {end}", brake.hold, count(brake.nodes, "node"))
    });
    let brakes = Some(brakes.collect::<Vec<_>>().join("; ")).filter(|words| !words.is_empty());
    field(&mut screen, Tone::Plain, "Holds", brakes.as_deref().unwrap_or("none"));
    if let Some(suspects) = &loss.suspects {
        let effect = if suspects.count > 0 { "; their pods leave the Services that have other endpoints" } else { "" };
        field(&mut screen, Tone::Plain, "Suspect", &format!("{}{effect}", span(suspects, "node", now)));
    }
    field(&mut screen, Tone::Plain, "Unknown", &span(&loss.verdicts, "node", now));
    field(&mut screen, Tone::Plain, "Unready", &span(&loss.marks, "pod", now));
    field(&mut screen, Tone::Plain, "Tainted", &span(&loss.no_execute_taints, "node", now));
    field(&mut screen, Tone::Plain, "Evicted", &span(&loss.evictions, "pod", now));
    if loss.held_pods > 0 {
        field(
            &mut screen,
            Tone::Caution,
            "Held",
            &format!("{} would stay on dead nodes", count(loss.held_pods, "pod")),
        );
    }
    for brake in loss.brakes.iter().filter(|brake| brake.lasts) {
        field(&mut screen, Tone::Plain, "Remedy", &format!("for {}, {}", brake.hold, brake.remedy));
    }
    let devices = if status.fencing.is_some() { ", and the power devices" } else { "" };
    let early = if loss.suspects.is_some() { ", any early replacement" } else { "" };
    screen.line(
        Tone::Plain,
        &format!("This leaves out the time that the API server takes for the writes{early}{devices}."),
    );
    screen.finish()
}
