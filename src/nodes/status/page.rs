//! The listener's page. It runs no script, and each state has its own sign and word as well as a colour.

use std::collections::BTreeMap;

use strum::VariantArray;

use crate::base::screen::Tone;
use crate::base::text::{as_people_count, count, printable, some_of};
use crate::base::time::{Wall, elapsed};
use crate::model::ConditionStatus;
use crate::nodes::report::ZoneReport;
use crate::nodes::words;

use super::impact::Harm;
use super::phrases::{self, age, clock};
use super::{ClusterStatus, NodeStatus, groups};

const REFRESH_SECONDS: u32 = 3;
const MOST_ROWS: usize = 8;
const MOST_ZONES: usize = 60;

/// A larger zone is summed up, and only its oldest heartbeats are listed.
const MOST_NODES_A_ZONE: usize = 12;
const OLDEST_SHOWN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
enum NodeState {
    Unknown,
    NotReady,
    Quiet,
    Well,
}

/// How the page shows a state.
struct Looks {
    /// A class in `page.css`.
    class: &'static str,
    sign: char,
    word: &'static str,
}

impl NodeState {
    fn of(node: &NodeStatus) -> Self {
        match node.report.ready {
            Some(ConditionStatus::Unknown) => Self::Unknown,
            Some(ConditionStatus::True) if node.report.quiet => Self::Quiet,
            Some(ConditionStatus::True) => Self::Well,
            _ => Self::NotReady,
        }
    }

    fn looks(self) -> Looks {
        match self {
            Self::Unknown => Looks { class: "unknown", sign: '?', word: "Unknown" },
            Self::NotReady => Looks { class: "notready", sign: '✕', word: "not Ready" },
            Self::Quiet => Looks { class: "quiet", sign: '!', word: "late" },
            Self::Well => Looks { class: "well", sign: '✓', word: "Ready" },
        }
    }
}

fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// It ends the headline.
fn cause(status: &ClusterStatus) -> String {
    match status.lost_zones().as_slice() {
        [] if status.is_held_by_mass_silence() => ": a mass silence".to_owned(),
        [] => String::new(),
        [zone] => format!(": zone {} is down", zone.name),
        zones => format!(": {} zones are down", zones.len()),
    }
}

pub fn render(status: &ClusterStatus) -> String {
    let now = status.generated_at;
    let troubled = status.nodes.iter().filter(|node| node.report.is_troubled()).count();
    let headline = match (troubled, status.nodes.len()) {
        (_, 0) => "No nodes seen".to_owned(),
        (0, all) => format!("{} Ready, none late", count(all, "node")),
        (some, all) => format!("{some} of {} late or not Ready{}", count(all, "node"), escape(&cause(status))),
    };
    let warnings =
        status.warnings.iter().map(|warning| format!("<p class=banner><b>Warning:</b> {}</p>", escape(warning)));
    let pause = status
        .pause
        .iter()
        .map(|pause| format!("<p class='banner pause'><b>Paused</b> {}</p>", escape(&phrases::pause(pause, now))));
    let harms = status.harms().into_iter().filter(|harm| !harm.lines.is_empty()).map(|Harm { tone, word, lines }| {
        let class = if tone == Tone::Alarm { "banner" } else { "banner pause" };
        let lines: Vec<String> = lines.iter().map(|line| escape(line)).collect();
        format!("<p class='harm {class}'><b>{word}:</b><span>{}</span></p>", lines.join("<br>"))
    });
    let banners: String = harms.chain(warnings).chain(pause).collect();
    let legend = NodeState::VARIANTS.iter().map(|state| {
        let Looks { class, sign, word } = state.looks();
        format!("<b class={class}>{sign}</b> {word}")
    });
    let legend = legend.collect::<Vec<_>>().join(" &nbsp; ");
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width,initial-scale=1'>\
         <meta http-equiv=refresh content={REFRESH_SECONDS}><link rel=icon href='data:,'><title>nodepulse: {headline}</title>\
         <style>{style}</style><p class=faint>nodepulse · {source} · {time}</p><h1>{headline}</h1>{banners}{holds}{fences}{coming}{disagreements}\
         <h2>Zones, and nodes by heartbeat age</h2>{zones}<footer class=faint>{legend} &nbsp; A node's bar fills over its grace period. \
         Every node is in <a href=status>/status</a>.</footer></html>",
        style = include_str!("page.css"),
        source = escape(&status.view_detail),
        time = clock(now, now),
        holds = holds(status),
        fences = fences(status),
        coming = coming(status),
        disagreements = disagreements(status),
        zones = zones(status),
    )
}

/// Cells are text. An empty table is left out.
fn table(title: &str, headings: &[&str], rows: &[Vec<String>]) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let head: String = headings.iter().map(|heading| format!("<th>{heading}")).collect();
    let cells = |row: &Vec<String>| row.iter().map(|cell| format!("<td>{}", escape(cell))).collect::<String>();
    let body: String = rows.iter().take(MOST_ROWS).map(|row| format!("<tr>{}", cells(row))).collect();
    let more = match rows.len().saturating_sub(MOST_ROWS) {
        0 => String::new(),
        more => format!("<tr><td class=faint colspan={}>and {more} more", headings.len()),
    };
    format!("<h2>{title}</h2><table><tr>{head}{body}{more}</table>")
}

fn holds(status: &ClusterStatus) -> String {
    let mut held = BTreeMap::<_, Vec<&NodeStatus>>::new();
    for node in &status.nodes {
        if let Some(hold) = node.report.hold {
            held.entry((hold, node.report.hold_detail.as_deref().unwrap_or_default())).or_default().push(node);
        }
    }
    let rows = held.into_iter().map(|((hold, detail), mut nodes)| {
        nodes.sort_by(|one, other| as_people_count(&one.report.name, &other.report.name));
        let names: Vec<&String> = nodes.iter().map(|node| &node.report.name).collect();
        let remedy = nodes.iter().find_map(|node| node.remedy.clone());
        vec![hold.to_string(), detail.to_owned(), some_of(&names, 3), remedy.unwrap_or_default()]
    });
    let is_dry_run = status.nodes.iter().any(|node| node.is_dry_run);
    let title = if is_dry_run { "Holds that nodepulse would apply" } else { "Holds" };
    table(title, &["Hold", "Why", "Nodes", "Remedy"], &rows.collect::<Vec<_>>())
}

fn fences(status: &ClusterStatus) -> String {
    let rows = status.nodes.iter().filter_map(|NodeStatus { report, .. }| {
        let fence = report.fence.clone()?;
        Some(vec![report.name.clone(), words::fence_state(&fence.state).to_owned(), fence.detail])
    });
    table("Fences", &["Node", "State", "Detail"], &rows.collect::<Vec<_>>())
}

fn coming(status: &ClusterStatus) -> String {
    let is_coming =
        |node: &&NodeStatus| node.report.next_deadline().is_some() || node.report.stuck_pods > 0 || node.flapping;
    let groups = groups::group(status.nodes.iter().filter(|node| node.is_notable()).filter(is_coming));
    let rows = groups.iter().map(|group| {
        let node = group.first;
        vec![
            group.name(),
            phrases::zone(&node.report.zone).into(),
            NodeState::of(node).looks().word.into(),
            node.next.clone(),
        ]
    });
    table("Coming next", &["Node", "Zone", "State", "Next"], &rows.collect::<Vec<_>>())
}

fn disagreements(status: &ClusterStatus) -> String {
    let newest_first = status.disagreements.iter().rev();
    let rows = newest_first.map(|it| {
        vec![
            clock(it.at, status.generated_at),
            format!("{} {}", it.action, it.object),
            words::side(&it.only).to_owned(),
            it.detail.clone(),
        ]
    });
    let causes = status
        .disagreement_causes
        .iter()
        .map(|it| vec![it.count.to_string(), it.action.clone(), words::side(&it.only).to_owned(), it.cause.clone()]);
    table("Disagreements by cause", &["Times", "Action", "Only", "Cause"], &causes.collect::<Vec<_>>())
        + &table("Disagreements", &["When", "Action", "Only", "Detail"], &rows.collect::<Vec<_>>())
}

fn zones(status: &ClusterStatus) -> String {
    let mut members = BTreeMap::<&str, Vec<&NodeStatus>>::new();
    for node in &status.nodes {
        members.entry(&node.report.zone).or_default().push(node);
    }
    let mut zones: Vec<&ZoneReport> = status.zones.iter().collect();
    zones.sort_by(|one, other| as_people_count(&one.name, &other.name));
    if zones.len() > MOST_ROWS {
        zones.sort_by_key(|zone| (zone.ready == zone.nodes, zone.quiet == 0));
    }
    let card = |zone: &&ZoneReport| {
        zone_card(zone, members.remove(zone.name.as_str()).unwrap_or_default(), status.generated_at)
    };
    let cards: String = zones.iter().take(MOST_ZONES).map(card).collect();
    let more = zones
        .len()
        .checked_sub(MOST_ZONES)
        .filter(|more| *more > 0)
        .map(|more| format!("<p class=faint>and {}</p>", count(more, "more zone")));
    format!("<div class=zones>{cards}</div>{}", more.unwrap_or_default())
}

fn zone_card(zone: &ZoneReport, mut nodes: Vec<&NodeStatus>, now: Wall) -> String {
    let silent_since = |node: &NodeStatus| node.report.heard_at.or(node.report.probe_timestamp).unwrap_or(now);
    nodes.sort_by_key(|node| (NodeState::of(node) == NodeState::Well, silent_since(node)));
    let mut rows = String::new();
    if nodes.len() > MOST_NODES_A_ZONE {
        for &state in NodeState::VARIANTS {
            let number = nodes.iter().filter(|node| NodeState::of(node) == state).count();
            if number > 0 {
                rows += &row(state, state.looks().word, number as f64 / nodes.len() as f64, &number.to_string());
            }
        }
        rows += "<p class=faint>Longest silent</p>";
        nodes.truncate(OLDEST_SHOWN);
    }
    for node in nodes {
        let since = silent_since(node);
        let heard = format!("{}{}", if node.report.heard_at.is_some() { "" } else { "≥" }, age(since, now));
        rows += &row(
            NodeState::of(node),
            &node.report.name,
            elapsed(since, now).as_secs_f64() / node.report.grace_seconds,
            &heard,
        );
    }
    let class = if zone.state.needs_attention() { "unknown" } else { "faint" };
    let name = escape(phrases::zone(&zone.name));
    format!(
        "<section class=zone><h3>{name}<span class={class}>{}/{} Ready · {}</span></h3>{rows}</section>",
        zone.ready, zone.nodes, zone.state
    )
}

fn row(state: NodeState, name: &str, share: f64, figure: &str) -> String {
    let Looks { class, sign, word } = state.looks();
    let name = escape(name);
    let percent = (share * 100.0).min(100.0);
    format!(
        "<div class='row {class}' title=\"{name}: {word}\"><b role=img aria-label='{word}'>{sign}</b><span class=name>{name}</span>\
         <div class=track><div class=bar style='width:{percent:.0}%'></div></div><span>{figure}</span></div>"
    )
}
