//! Whether a shorter grace period would have been safe. Its JSON is a promise, and fields are only ever added.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::base::duration;
use crate::base::screen::{Screen, Tone};
use crate::base::text::{as_people_count, count};
use crate::base::time::{Wall, brief, elapsed, rfc3339};
use crate::model::Name;
use crate::model::names::API_VERSION;
use crate::nodes::report::ReportedGaps;

use super::format::History;
use super::record::GAPS_KEPT;

/// In seconds. None is a usual interval of renewal, whose gaps would fall on both sides of it.
pub const GAP_BOUNDS: [f64; 14] = [0.75, 1.5, 3.0, 6.0, 9.0, 12.0, 15.0, 22.0, 32.0, 42.0, 52.0, 125.0, 305.0, 3605.0];

/// Every gap between heartbeats, by pool.
#[derive(Debug, Default)]
pub struct GapHistogram(BTreeMap<String, [u64; GAP_BOUNDS.len()]>);

impl GapHistogram {
    pub fn add(&mut self, pool: &str, gap: Duration) {
        let bucket = GAP_BOUNDS.partition_point(|bound| *bound < gap.as_secs_f64()).min(GAP_BOUNDS.len() - 1);
        match self.0.get_mut(pool) {
            Some(counts) => counts[bucket] += 1,
            None => self.0.entry(pool.to_owned()).or_default()[bucket] += 1,
        }
    }

    pub fn retain_pools(&mut self, exists: impl Fn(&str) -> bool) {
        self.0.retain(|pool, _| pool.is_empty() || exists(pool));
    }

    pub fn reported(&self) -> Vec<ReportedGaps> {
        let buckets = |counts: [u64; GAP_BOUNDS.len()]| {
            GAP_BOUNDS.into_iter().zip(counts).filter(|(_, count)| *count > 0).collect()
        };
        self.0.iter().map(|(pool, counts)| ReportedGaps { pool: pool.clone(), buckets: buckets(*counts) }).collect()
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GraceAnswer {
    api_version: &'static str,
    kind: &'static str,
    generated_at: Wall,
    recorded_since: Wall,
    grace: String,
    /// Those that the grace period would have turned Unknown, most often first.
    pub nodes: Vec<Casualty>,
    pub notes: Vec<String>,
    pools: Vec<ReportedGaps>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Casualty {
    pub name: Name,
    pub times: usize,
    /// Every gap that is kept was longer, so there may have been more.
    at_least: bool,
    worst_gap_seconds: f64,
    /// The outages that it really had.
    pub outages: u32,
}

pub fn answer(history: &History, pools: &[ReportedGaps], grace: Duration, now: Wall) -> GraceAnswer {
    let seconds = grace.as_secs_f64();
    let casualties = history.nodes.iter().filter(|(_, record)| record.worst_gap() > seconds).map(|(name, record)| {
        let times = record.gaps.iter().filter(|gap| **gap > seconds).count();
        Casualty {
            name: name.clone(),
            times,
            at_least: times == GAPS_KEPT,
            worst_gap_seconds: record.worst_gap(),
            outages: record.outages,
        }
    });
    let mut nodes: Vec<Casualty> = casualties.collect();
    nodes.sort_by(|one, other| other.times.cmp(&one.times).then_with(|| as_people_count(&one.name, &other.name)));

    let mut notes: Vec<String> = pools.iter().filter_map(|pool| too_near_the_usual_gap(pool, seconds)).collect();
    if history.dropped.gap_seconds > seconds {
        notes.push(format!("nodes with gaps of up to {:.0}s were dropped for room", history.dropped.gap_seconds));
    }
    let down = history.nodes.values().filter(|record| record.down.is_some()).count();
    if down > 0 {
        notes.push(format!("the present outage of {} is not counted until it ends", count(down, "node")));
    }
    let grace = duration::exact(grace);
    GraceAnswer {
        api_version: API_VERSION,
        kind: "GraceAnswer",
        generated_at: now,
        recorded_since: history.since,
        grace,
        nodes,
        notes,
        pools: pools.to_vec(),
    }
}

/// A node's own record has only the gaps that missed a renewal.
fn too_near_the_usual_gap(pool: &ReportedGaps, grace: f64) -> Option<String> {
    let mut left = pool.buckets.iter().map(|(_, count)| count).sum::<u64>() / 2;
    let (usual, _) =
        pool.buckets.iter().find(|(_, count)| left.checked_sub(*count).map(|rest| left = rest).is_none())?;
    let nodes =
        if pool.pool.is_empty() { "nodes in no pool".to_owned() } else { format!("the nodes of pool {}", pool.pool) };
    (grace < usual * 1.25).then(|| format!("it is not safe for {nodes}, whose ordinary gaps are up to {usual}s"))
}

impl GraceAnswer {
    pub fn text(&self) -> String {
        let mut screen = Screen::new(false);
        let span = brief(Duration::from_secs(elapsed(self.recorded_since, self.generated_at).as_secs()));
        let nodes = if self.nodes.is_empty() { "no node".to_owned() } else { count(self.nodes.len(), "node") };
        let headline = format!(
            "In {span} of data, since {}, a grace period of {} would have turned {nodes} Unknown for a missed renewal.",
            rfc3339(self.recorded_since),
            self.grace
        );
        screen.line(Tone::Plain, &headline);
        let rows = self.nodes.iter().map(|node| {
            let times = format!("{}{}", node.times, if node.at_least { "+" } else { "" });
            let worst = brief(Duration::try_from_secs_f64(node.worst_gap_seconds).unwrap_or_default());
            (Tone::Plain, vec![node.name.to_string(), times, worst, node.outages.to_string()])
        });
        screen.table(&["NODE", "TIMES", "WORST GAP", "REAL OUTAGES"], rows);
        self.notes.iter().for_each(|note| screen.line(Tone::Plain, &format!("Note: {note}.")));
        screen.finish()
    }
}
