//! Nodes that share a zone and a next step, so that a large outage takes a few lines.

use std::collections::{BTreeMap, BTreeSet};

use crate::nodes::engine::Hold;

use super::{NodeStatus, phrases};

/// Fewer nodes than this keep a line each.
const SMALLEST_GROUP: usize = 4;
/// With more lines than this, zones are not told apart.
const MOST_LINES: usize = 12;

/// Most urgent first, and never empty.
pub struct Group<'a> {
    pub first: &'a NodeStatus,
    pub others: Vec<&'a NodeStatus>,
}

impl Group<'_> {
    pub fn name(&self) -> String {
        let zones: BTreeSet<&str> = self.others.iter().chain([&self.first]).map(|node| &*node.report.zone).collect();
        let (first, more) = (&self.first.report, self.others.len());
        match zones.len() {
            _ if more == 0 => first.name.clone(),
            1 => format!("{} and {more} more in {}", first.name, phrases::zone(&first.zone)),
            zones => format!("{} and {more} more in {zones} zones", first.name),
        }
    }
}

/// A step without its times, counts and names, all of which have a digit or are the node's own.
fn kind_of_step(node: &NodeStatus) -> String {
    let words = node
        .next
        .split(' ')
        .filter(|word| !word.contains(|c: char| c.is_ascii_digit()) && !word.contains(&node.report.name));
    words
        .filter(|word| !["pod", "pods", "pods,", "the", "first", "is", "are"].contains(word))
        .collect::<Vec<_>>()
        .join(" ")
}

fn group_by<'a>(nodes: &[&'a NodeStatus], by_zone: bool) -> Vec<Group<'a>> {
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (position, node) in nodes.iter().enumerate() {
        let key = (by_zone.then_some(&node.report.zone), phrases::ready(node.report.ready), kind_of_step(node));
        alike.entry(key).or_default().push(position);
    }
    let split = |all: Vec<usize>| {
        if all.len() < SMALLEST_GROUP { all.into_iter().map(|one| vec![one]).collect() } else { vec![all] }
    };
    let mut positions: Vec<Vec<usize>> = alike.into_values().flat_map(split).collect();
    positions.sort_unstable();
    let group = |positions: Vec<usize>| {
        let mut members = positions.into_iter().map(|position| nodes[position]);
        Some(Group { first: members.next()?, others: members.collect() })
    };
    positions.into_iter().filter_map(group).collect()
}

pub fn group<'a>(nodes: impl Iterator<Item = &'a NodeStatus>) -> Vec<Group<'a>> {
    let nodes: Vec<&NodeStatus> = nodes.collect();
    Some(group_by(&nodes, true)).filter(|groups| groups.len() <= MOST_LINES).unwrap_or_else(|| group_by(&nodes, false))
}

/// The holds that really keep one of these nodes back, each with its remedy for the first of them.
pub fn holds(nodes: &[NodeStatus]) -> BTreeMap<Hold, &String> {
    let held = nodes.iter().rev().filter(|node| !node.is_dry_run);
    held.filter_map(|node| node.report.hold.zip(node.remedy.as_ref())).collect()
}
