//! What fencing must remember where no kubelet can write: the halt, power-offs, latches and trust (F8).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::time::Wall;
use crate::model::names::API_VERSION;
use crate::model::{ConfigMap, Name, Version};

use super::fencing::Digest;

pub const KEY: &str = "ledger.json";
const KIND: &str = "FencingLedger";

/// A second power-off within this latches a node (F7).
const LATCH_WITHIN: TimeDelta = TimeDelta::days(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub halt: Option<Halt>,
    /// Of the last day, oldest first. The last has the turn.
    pub power_offs: Vec<PowerOff>,
    pub latched: BTreeSet<Name>,
    pub trusted: Arc<BTreeSet<Digest>>,
    /// The devices that read Off while their node was heard.
    pub distrusted: BTreeMap<Name, BTreeSet<Digest>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    /// The fenced node that turned out to be running.
    pub node: Name,
    pub at: Wall,
}

/// It is entered before the power-off is sent, so a crash can only make the count too high.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerOff {
    pub node: Name,
    pub group: String,
    /// When the node turned Unknown. All tries after one verdict count as one power-off.
    pub verdict: Option<Wall>,
    pub at: Wall,
    pub by: String,
}

impl PowerOff {
    pub fn is_for(&self, node: &str, verdict: Option<Wall>) -> bool {
        *self.node == *node && self.verdict == verdict
    }
}

/// The ledger's ConfigMap, as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredLedger {
    pub ledger: Result<Ledger, String>,
    pub exists: bool,
    /// Of the ConfigMap, of its deletion, or of the list that lacked it.
    pub version: Version,
}

impl StoredLedger {
    pub fn absent(version: Version) -> Self {
        Self { ledger: Ok(Ledger::default()), exists: false, version }
    }
}

impl From<&ConfigMap> for StoredLedger {
    fn from(map: &ConfigMap) -> Self {
        let ledger = map.data.get(KEY).map_or_else(|| Ok(Ledger::default()), |json| Ledger::parse(json));
        Self { ledger, exists: true, version: map.version }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned {
    api_version: String,
    kind: String,
    #[serde(flatten)]
    ledger: Ledger,
}

impl Ledger {
    fn parse(json: &[u8]) -> Result<Self, String> {
        let stored: Versioned = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        match (stored.api_version.as_str(), stored.kind.as_str()) {
            (API_VERSION, KIND) => Ok(stored.ledger),
            _ => Err(format!("it is not a {KIND} of {API_VERSION}")),
        }
    }

    pub fn json(&self) -> String {
        let stored = Versioned { api_version: API_VERSION.into(), kind: KIND.into(), ledger: self.clone() };
        serde_json::to_string(&stored).unwrap_or_default()
    }

    /// The ledger in which this power-off has the turn.
    pub fn with(&self, new: PowerOff) -> Self {
        let mut next = self.clone();
        let is_retry = self.power_offs.iter().any(|old| old.is_for(&new.node, new.verdict));
        next.power_offs.retain(|old| new.at - old.at < LATCH_WITHIN && !old.is_for(&new.node, new.verdict));
        if !is_retry && next.power_offs.iter().any(|old| old.node == new.node) {
            next.latched.insert(new.node.clone());
        }
        next.power_offs.push(new);
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/samples/fencing-ledger-v1.json");

    #[test]
    fn the_stored_sample_of_v1_opens_whole_and_another_version_is_refused() {
        assert_eq!(Ledger::parse(SAMPLE.as_bytes()).unwrap().json(), SAMPLE.trim());
        assert!(Ledger::parse(SAMPLE.replace("io/v1", "io/v2").as_bytes()).is_err());
    }

    #[test]
    fn a_second_power_off_within_a_day_latches_but_a_retry_does_not() {
        let hour = |number: i64| Wall::default() + TimeDelta::hours(number);
        let off = |verdict, at| PowerOff {
            node: "a".into(),
            group: "g".into(),
            verdict: Some(hour(verdict)),
            at: hour(at),
            by: "me".into(),
        };
        let once = Ledger::default().with(off(0, 0));
        let latches = |next| !once.with(next).latched.is_empty();
        assert_eq!([off(0, 1), off(23, 23), off(24, 24)].map(latches), [false, true, false]);
    }
}
