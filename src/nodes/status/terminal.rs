//! `status` as text. Colour only repeats what the words say.

mod explain;

use std::cmp::Reverse;
use std::time::Duration;

use chrono::TimeDelta;

use crate::base::screen::{Screen, Tone};
use crate::base::text::{as_people_count, count, some_of};
use crate::base::time::signed;
use crate::model::ConditionStatus;
use crate::nodes::engine::KnownBy;
use crate::nodes::report::{KnownNodes, ReportedFencing, ReportedWitness, ZoneReport};
use crate::nodes::words;

use super::groups::{self, Group};
use super::impact::Harm;
use super::phrases::{self, age, clock};
use super::{ClusterStatus, NodeStatus};

pub use self::explain::*;

const MOST_ZONES: usize = 8;
const MOST_CONDITIONS: usize = 5;
const MOST_DISAGREEMENTS: usize = 10;

fn preamble(screen: &mut Screen, status: &ClusterStatus) {
    screen.line(Tone::Plain, &format!("View: {} ({})", status.view, status.view_detail));
    for warning in &status.warnings {
        screen.line(Tone::Alarm, &format!("Warning: {warning}"));
    }
    if let Some(pause) = &status.pause {
        screen.line(Tone::Caution, &format!("Paused {}", phrases::pause(pause, status.generated_at)));
    }
    for omission in &status.omissions {
        screen.line(Tone::Plain, &format!("Not shown: {omission}"));
    }
}

fn tone(node: &NodeStatus) -> Tone {
    match node.report.ready {
        Some(ConditionStatus::True) if node.report.is_silent() => Tone::Caution,
        Some(ConditionStatus::True) => Tone::Plain,
        _ => Tone::Alarm,
    }
}

fn skew(node: &NodeStatus) -> Option<String> {
    node.clock_skew_seconds.filter(|seconds| *seconds != 0).and_then(TimeDelta::try_seconds).map(signed)
}

fn grace(node: &NodeStatus) -> String {
    crate::base::duration::exact(Duration::try_from_secs_f64(node.report.grace_seconds).unwrap_or_default())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// Nodes that are alike share a line, and only some of many zones are listed.
    Brief,
    Full,
    Wide,
}

/// `selected` is how many nodes matched, listed or not.
pub fn status(status: &ClusterStatus, selected: usize, layout: Layout, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    preamble(&mut screen, status);
    for Harm { tone, word, lines } in status.harms() {
        lines.iter().for_each(|line| screen.line(tone, &format!("{:<7}{line}", format!("{word}:"))));
    }
    zones(&mut screen, status, layout);
    nodes(&mut screen, status, layout);
    match (status.nodes.len(), selected) {
        (0, 0) => screen.line(Tone::Plain, "No nodes."),
        (0, _) => screen.line(Tone::Plain, &format!("{} Ready, none late.", count(selected, "node"))),
        _ => {}
    }
    for (hold, remedy) in groups::holds(&status.nodes) {
        screen.line(Tone::Plain, &format!("For {hold}: {remedy}."));
    }
    status.witness.iter().flat_map(coverage).for_each(|line| screen.line(Tone::Plain, &line));
    status.fencing.iter().flat_map(|it| known_devices(it, layout)).for_each(|line| screen.line(Tone::Plain, &line));
    for condition in status.conditions.iter().take(if layout == Layout::Brief { MOST_CONDITIONS } else { usize::MAX }) {
        screen.line(Tone::Plain, &format!("{} is True on {}.", condition.r#type, some_of(&condition.nodes, 3)));
    }
    let pools = status.pools.iter().map(|pool| {
        (Tone::Plain, vec![pool.name.clone(), pool.nodes.to_string(), pool.selector.clone(), pool.settings.clone()])
    });
    screen.table(&["POOL", "NODES", "SELECTOR", "SETTINGS"], pools);
    disagreements(&mut screen, status, layout);
    screen.finish()
}

fn coverage(witness: &ReportedWitness) -> Vec<String> {
    let gaps = witness
        .uncovered
        .iter()
        .map(|(why, nodes)| format!("Not covered: {} ({}).", some_nodes(nodes, 3), words::uncovered(why)));
    let total = format!("The witness covers {} of {}.", witness.covered, count(witness.nodes(), "node"));
    [total].into_iter().chain(gaps).collect()
}

fn some_nodes(nodes: &KnownNodes, most: usize) -> String {
    let shown = &nodes.names[..nodes.names.len().min(most)];
    let more = Some(nodes.count.saturating_sub(shown.len())).filter(|more| *more > 0);
    format!("{}{}", shown.join(", "), more.map(|more| format!(" and {more} more")).unwrap_or_default())
}

fn known_devices(fencing: &ReportedFencing, layout: Layout) -> Vec<String> {
    let ways = [
        (&fencing.known_by_uuid, KnownBy::Uuid),
        (&fencing.addressed_by_identity, KnownBy::Identity),
        (&fencing.vouched_for, KnownBy::Vouch),
    ];
    let most = if layout == Layout::Brief { 8 } else { usize::MAX };
    let line = |(nodes, way): (&KnownNodes, KnownBy)| format!("Power device {way}: {}.", some_nodes(nodes, most));
    ways.into_iter().filter(|(nodes, _)| nodes.count > 0).map(line).collect()
}

fn zones(screen: &mut Screen, status: &ClusterStatus, layout: Layout) {
    let mut zones: Vec<&ZoneReport> = status.zones.iter().collect();
    zones.sort_by(|one, other| as_people_count(&one.name, &other.name));
    if layout == Layout::Brief && zones.len() > MOST_ZONES {
        zones.sort_by_key(|zone| Reverse(zone.quiet.max(zone.nodes - zone.ready.min(zone.nodes))));
        zones.truncate(MOST_ZONES - 1);
    }
    let rows = zones.iter().map(|zone| {
        let tone = if zone.state.needs_attention() { Tone::Alarm } else { Tone::Plain };
        let ready = format!("{}/{}", zone.ready, zone.nodes);
        (tone, vec![phrases::zone(&zone.name).into(), ready, zone.quiet.to_string(), zone.state.to_string()])
    });
    screen.table(&["ZONE", "READY", "LATE", "STATE"], rows);
    if zones.len() < status.zones.len() {
        screen.line(Tone::Plain, &format!("and {} more zones; --all lists them", status.zones.len() - zones.len()));
    }
}

fn nodes(screen: &mut Screen, status: &ClusterStatus, layout: Layout) {
    let groups = match layout {
        Layout::Brief => groups::group(status.nodes.iter()),
        Layout::Full | Layout::Wide => status.nodes.iter().map(|first| Group { first, others: Vec::new() }).collect(),
    };
    let rows = groups.iter().map(|group| {
        let (node, report) = (group.first, &group.first.report);
        let unheard = if status.omissions.is_empty() && node.estimated { "never" } else { "?" };
        let heard = report.heard_at.map_or(unheard.into(), |heard| age(heard, status.generated_at));
        let mut row = vec![group.name(), phrases::ready(report.ready), heard];
        if layout == Layout::Wide {
            let pool = report.pool.clone().unwrap_or("-".into());
            row.extend([phrases::zone(&report.zone).into(), pool, grace(node), skew(node).unwrap_or("-".into())]);
        }
        row.push(node.next.clone());
        (tone(node), row)
    });
    let headings: &[&str] = match layout {
        Layout::Wide => &["NODE", "READY", "HEARTBEAT", "ZONE", "POOL", "GRACE", "SKEW", "NEXT"],
        Layout::Brief | Layout::Full => &["NODE", "READY", "HEARTBEAT", "NEXT"],
    };
    screen.table(headings, rows);
    if groups.len() < status.nodes.len() {
        screen.line(Tone::Plain, "A group shows the times of its first node; --all lists each.");
    }
}

fn disagreements(screen: &mut Screen, status: &ClusterStatus, layout: Layout) {
    let causes = status.disagreement_causes.iter().map(|it| {
        (
            Tone::Caution,
            vec![it.count.to_string(), it.action.clone(), words::side(&it.only).to_owned(), it.cause.clone()],
        )
    });
    screen.table(&["DISAGREEMENTS", "ACTION", "ONLY", "CAUSE"], causes);
    let older = if layout == Layout::Brief { status.disagreements.len().saturating_sub(MOST_DISAGREEMENTS) } else { 0 };
    let latest = status.disagreements.iter().skip(older).map(|it| {
        let at = clock(it.at, status.generated_at);
        (
            Tone::Caution,
            vec![at, it.action.clone(), it.object.clone(), words::side(&it.only).to_owned(), it.detail.clone()],
        )
    });
    screen.table(&["DISAGREED", "ACTION", "OBJECT", "ONLY", "DETAIL"], latest);
}
