//! The readiness report as a table.

use crate::base::screen::{Screen, Tone};
use crate::base::text::count;
use crate::base::time::brief;

use super::{Readiness, Times, When, Workload};

/// With more, those that share a fate share a line.
const MOST_LINES: usize = 40;

fn when(when: When) -> String {
    match when {
        When::After { time, is_rough } => format!("{}{}", if is_rough { "~" } else { "" }, brief(time)),
        When::ByHand => "by hand".into(),
        When::Never => "never".into(),
    }
}

fn times(times: Times) -> [String; 2] {
    [times.leaves_services.map_or("-".into(), when), when(times.replaced)]
}

fn row(group: &[&Workload]) -> Option<(Tone, Vec<String>)> {
    let (first, others) = group.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    let mut cells = vec![format!("{} {}/{}{more}", first.kind, first.namespace, first.name)];
    cells.extend(times(first.times));
    cells.extend(
        first.with_nodepulse.map(|gain| if gain == first.times { "the same".into() } else { times(gain).join(", ") }),
    );
    cells.push(first.to_do_better.clone().unwrap_or_default());
    Some((if first.times.replaced >= When::ByHand { Tone::Alarm } else { Tone::Plain }, cells))
}

pub fn text(report: &Readiness, all: bool, colour: bool) -> String {
    let mut screen = Screen::new(colour);
    screen.line(Tone::Plain, &format!("If one machine lost power now ({}):", report.view_detail));
    report.warnings.iter().for_each(|warning| screen.line(Tone::Caution, &format!("Warning: {warning}")));
    screen.line(Tone::Plain, "");

    let is_grouped = !all && report.workloads.len() > MOST_LINES;
    let key = |it: &Workload| (it.times, it.with_nodepulse, it.cause);
    let mut groups: Vec<Vec<&Workload>> = Vec::new();
    for workload in &report.workloads {
        let is_alike = |group: &&mut Vec<&Workload>| key(group[0]) == key(workload) && group[0].kind == workload.kind;
        match is_grouped.then(|| groups.iter_mut().find(is_alike)).flatten() {
            Some(group) => group.push(workload),
            None => groups.push(vec![workload]),
        }
    }
    let shows_gain = report.workloads.iter().any(|it| it.with_nodepulse.is_some());
    let gain: &[&str] = if shows_gain { &["WITH NODEPULSE"] } else { &[] };
    if groups.is_empty() {
        screen.line(Tone::Plain, "No workload has a pod on a node.");
    } else {
        let headings = [&["WORKLOAD", "LEAVES SERVICES", "REPLACED"], gain, &["TO DO BETTER"]].concat();
        screen.table(&headings, groups.iter().filter_map(|group| row(group)));
    }

    let Readiness { nodes, witnessed_nodes, nodes_with_power_device, .. } = report;
    screen.line(Tone::Plain, "");
    let nodes = count(*nodes, "node");
    screen.line(
        Tone::Plain,
        &format!("Of {nodes}, the witness covers {witnessed_nodes}, and fencing {nodes_with_power_device}."),
    );
    if shows_gain {
        screen.line(
            Tone::Plain,
            "WITH NODEPULSE gives both times under its witness, as in the chart's mode assist, with no device.",
        );
    }
    if groups.len() < report.workloads.len() {
        screen.line(Tone::Plain, "A line's advice is for its first workload. --all lists each.");
    }
    screen.finish()
}
