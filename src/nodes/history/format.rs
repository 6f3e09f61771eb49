//! The history as it is stored. Other releases read it, so fields and kinds are only ever added.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::base::is_default;
use crate::base::time::Wall;
use crate::model::names::API_VERSION;
use crate::model::{Name, Version};

pub const KEY: &str = "history.json";
const KIND: &str = "History";

/// A ConfigMap holds 1 MiB.
const LARGEST_JSON: usize = 700 << 10;
/// The nodes' records may take this much of that.
const LARGEST_NODES: usize = 350 << 10;

/// Names go before entries, down to this much of pods' and of nodes', so that a full history still names the latest.
const POD_NAMES_KEPT: usize = 128 << 10;
const NODE_NAMES_KEPT: usize = 200 << 10;
/// An entry keeps this many of its nodes for as long as it stays.
const NODES_ALWAYS_NAMED: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    api_version: String,
    kind: String,
    /// When recording began.
    pub since: Wall,
    /// When the last thing in it was seen. A new leader adds what it has seen since.
    pub through: Wall,
    /// The newest version of a pod whose mark is counted.
    #[serde(skip_serializing_if = "is_default")]
    pub marked_through: Version,
    pub dropped: Dropped,
    /// Oldest first.
    pub entries: VecDeque<Entry>,
    /// Only the nodes that have had an outage or missed a renewal.
    pub nodes: BTreeMap<Name, NodeRecord>,
}

/// What did not fit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Dropped {
    pub entries: u64,
    /// The time of the newest of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Wall>,
    /// The longest gap of a node whose record was dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub gap_seconds: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Unknown,
    NotReady,
    Ready,
    /// What the witness has found.
    Suspect,
    Held,
    Evicted,
    Fence,
    Released,
    Deleted,
    Paused,
    Resumed,
    /// A mass silence, a full disruption or blind time.
    Cluster,
    /// A kind of a later release, whose `detail` says it all.
    #[default]
    #[serde(other)]
    Other,
}

impl Kind {
    pub fn is_readiness(self) -> bool {
        matches!(self, Self::Unknown | Self::NotReady | Self::Ready)
    }
}

/// One thing that happened to one node, to many of a zone in short succession, or to the cluster.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub at: Wall,
    /// When the last of its nodes or pods joined it.
    pub until: Option<Wall>,
    pub kind: Kind,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<Name>,
    /// How many more nodes it had.
    #[serde(skip_serializing_if = "is_default")]
    pub unnamed_nodes: usize,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// When its one node was last heard before an outage, when the outage that ends here began, or when the pause did.
    pub since: Option<Wall>,
    /// How many pods were marked or evicted.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_count: usize,
    /// Evicted pods as `namespace/name`, by node, as far as they fit. Those of StatefulSets come first.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pods: BTreeMap<Name, Vec<String>>,
    /// For the nodes in `pods` whose evictions began later than `at`, by how many seconds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub delays: BTreeMap<Name, u32>,
}

impl Entry {
    pub fn last(&self) -> Wall {
        self.until.unwrap_or(self.at)
    }

    pub fn named_pods(&self) -> usize {
        self.pods.values().map(Vec::len).sum()
    }

    /// Drops the last pod of each node, so that those of StatefulSets stay longest. Returns the bytes that it freed.
    fn drop_pod_names(&mut self) -> usize {
        let freed = self.pods.values_mut().filter_map(Vec::pop).map(|name| size(&name)).sum();
        self.pods.retain(|_, pods| !pods.is_empty());
        self.delays.retain(|node, _| self.pods.contains_key(node));
        freed
    }

    fn drop_node_name(&mut self) -> usize {
        let Some(name) = (self.nodes.len() > NODES_ALWAYS_NAMED).then(|| self.nodes.pop_last()).flatten() else {
            return 0;
        };
        self.unnamed_nodes += 1;
        self.pods.remove(&name);
        self.delays.remove(&name);
        size(&name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeRecord {
    /// Its longest gaps that missed a renewal, in seconds, longest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub outages: u32,
    /// When its last few outages began, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub began: Vec<Wall>,
    /// `unknown` or `not-ready`, while the last outage lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub down: Option<Kind>,
    /// The version of the Node that showed its last change of Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Version,
}

impl NodeRecord {
    pub fn worst_gap(&self) -> f64 {
        self.gaps.first().copied().unwrap_or_default()
    }
}

fn size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len() + 1)
}

impl History {
    pub fn new(since: Wall) -> Self {
        Self { api_version: API_VERSION.into(), kind: KIND.into(), since, ..Self::default() }
    }

    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let history: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        match (history.api_version.as_str(), history.kind.as_str()) {
            (API_VERSION, KIND) => Ok(history),
            _ => Err(format!("it is not a {KIND} of {API_VERSION}")),
        }
    }

    /// Without people's names and reasons, which always end a detail.
    pub fn without_notes(mut self) -> Self {
        let written_by_us = [Kind::Suspect, Kind::Unknown, Kind::NotReady, Kind::Ready, Kind::Evicted, Kind::Cluster];
        for Entry { detail, .. } in self.entries.iter_mut().filter(|entry| !written_by_us.contains(&entry.kind)) {
            if let Some(note) = [" by ", ": "].into_iter().filter_map(|lead| detail.find(lead)).min() {
                detail.replace_range(note.., " ...");
            }
        }
        self
    }

    /// Drops what does not fit a ConfigMap, and returns the JSON.
    pub fn cut_to_size(&mut self) -> String {
        self.cut_nodes();
        self.cut_names(POD_NAMES_KEPT, |entry| entry.pods.values().flatten().map(size).sum(), Entry::drop_pod_names);
        self.cut_names(NODE_NAMES_KEPT, |entry| entry.nodes.iter().map(size).sum(), Entry::drop_node_name);
        let mut excess = size(self).saturating_sub(LARGEST_JSON);
        while excess > 0
            && let Some(oldest) = self.entries.pop_front()
        {
            excess = excess.saturating_sub(size(&oldest));
            self.dropped.entries += 1;
            self.dropped.until = self.dropped.until.max(Some(oldest.last()));
        }
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Those of the oldest entries go first.
    fn cut_names(&mut self, kept: usize, size_in: fn(&Entry) -> usize, drop_some: fn(&mut Entry) -> usize) {
        let spare = self.entries.iter().map(size_in).sum::<usize>().saturating_sub(kept);
        let mut excess = if spare == 0 { 0 } else { size(self).saturating_sub(LARGEST_JSON).min(spare) };
        for entry in &mut self.entries {
            while excess > 0
                && let freed @ 1.. = drop_some(entry)
            {
                excess = excess.saturating_sub(freed);
            }
        }
    }

    /// The nodes with the least to tell go first, and those that are down last.
    fn cut_nodes(&mut self) {
        let mut excess = size(&self.nodes).saturating_sub(LARGEST_NODES);
        if excess == 0 {
            return;
        }
        let mut order: Vec<_> =
            self.nodes.iter().map(|(name, it)| (it.down.is_some(), it.worst_gap(), name.clone())).collect();
        order.sort_by(|one, other| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        for (_, gap, name) in order {
            excess = excess.saturating_sub(size(&self.nodes.remove(&name)) + size(&name));
            self.dropped.gap_seconds = self.dropped.gap_seconds.max(gap);
            if excess == 0 {
                return;
            }
        }
    }
}
