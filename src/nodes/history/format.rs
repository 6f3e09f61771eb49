//! The history as it is stored. Other releases read it, so fields and kinds are only ever added.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::base::time::Wall;
use crate::model::Name;
use crate::model::names::API_VERSION;

pub const KEY: &str = "history.json";
const KIND: &str = "History";

/// A ConfigMap holds 1 MiB.
const LARGEST_JSON: usize = 700 << 10;
/// The nodes' records may take this much of that.
const LARGEST_NODES: usize = 350 << 10;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    api_version: String,
    kind: String,
    /// When recording began.
    pub since: Wall,
    /// When the last thing in it was seen. A new leader adds what it has seen since.
    pub through: Wall,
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

/// One thing that happened to one node, to many of a zone in short succession, or to the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub at: Wall,
    /// When the last of its nodes or pods joined it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Wall>,
    pub kind: Kind,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<Name>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub zone: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// When its one node was last heard before an outage, or when the outage that ends here began.
    #[serde(skip_serializing_if = "Option::is_none")]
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

    /// Drops what does not fit a ConfigMap, and returns the JSON.
    pub fn cut_to_size(&mut self) -> String {
        self.cut_nodes();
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
