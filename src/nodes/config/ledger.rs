//! What fencing must remember where no kubelet can write: whose machine is whose, power-offs, and halts (F8).

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use crate::base::time::Wall;
use crate::model::names::API_VERSION;
use crate::model::{ConfigMap, FenceRecord, MachineId, Name, Node, Note, Version};

use super::fencing::{Digest, Outlet};

pub const KEY: &str = "ledger.json";
const KIND: &str = "FencingLedger";

/// A second power-off within this latches a node (F7).
const LATCH_WITHIN: TimeDelta = TimeDelta::days(1);
const TAKES_EFFECT_WITHIN: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    pub halt: Option<Halt>,
    /// Of the last day, oldest first. The last has the turn.
    pub power_offs: Vec<PowerOff>,
    pub latched: BTreeSet<Name>,
    /// The devices that have read On while their node was heard.
    pub trusted: Arc<BTreeSet<Digest>>,
    /// The devices that read Off while their node was heard.
    pub distrusted: BTreeMap<Name, BTreeSet<Digest>>,
    /// The UID of each latched Node, so that a later one of its name is not latched.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub latched_uids: BTreeMap<Name, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub machines: Arc<BTreeMap<Name, Machine>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vouches: Arc<Vec<Vouch>>,
    /// The machines that are off or booting.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub down: BTreeMap<Name, Down>,
    /// Copies of the Nodes' records. One that is `Running` here has caused its halt already.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fences: BTreeMap<Name, FenceRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    /// The fenced node that turned out to be running, or the node whose power-off hit the bystander.
    pub node: Name,
    pub at: Wall,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bystander: Option<Name>,
}

/// It is entered before the power-off is sent, so a crash can only make the count too high.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerOff {
    pub node: Name,
    pub group: String,
    /// When the node turned Unknown. All tries after one verdict count as one power-off.
    pub verdict: Option<Wall>,
    pub at: Wall,
    pub by: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub boot: Name,
    /// Those that were switched, and so are ours to switch on again. One drops out when it feeds a Ready node.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub devices: BTreeSet<Digest>,
    /// One of them has only a person's word for it, and so may have hit another machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vouched: bool,
    /// The pods of StatefulSets that were on the node, as `namespace/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<String>,
}

impl PowerOff {
    pub fn is_for(&self, node: &str, verdict: Option<Wall>) -> bool {
        *self.node == *node && self.verdict == verdict
    }

    /// Whether it is why the node's present boot has ended. A last heartbeat may have brought another verdict.
    pub fn has_ended(&self, node: &Node) -> bool {
        let changed = node.ready.and_then(|ready| ready.transition).unwrap_or(self.at);
        self.node == node.name && self.boot == node.boot_id && self.may_explain(changed)
    }

    /// Whether what was seen then can be its effect.
    pub fn may_explain(&self, seen: Wall) -> bool {
        seen - self.at < TAKES_EFFECT_WITHIN
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    #[serde(flatten)]
    pub identity: Option<Identity>,
    /// What a vouch for the node would be about: its identity, and the options of all its devices.
    pub wiring: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Pinned>,
}

/// What `{uuid}` stands for: the first identity of this Node, whatever it reports later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pinned {
    pub uuid: MachineId,
    /// Of the Node's UID.
    pub node: Digest,
}

/// A node's UUID, as it was reported while the node was heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: MachineId,
    pub boot: Digest,
}

/// One `nodepulse fence trust`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vouch {
    #[serde(flatten)]
    pub note: Note,
    pub at: Wall,
    /// Each with its wiring at the time.
    pub nodes: BTreeMap<Name, Digest>,
}

/// It ends with its boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Down {
    pub boot: Digest,
    pub at: Wall,
    /// Otherwise it has been booting since then.
    pub off: bool,
}

/// Tells one boot of one Node from every other.
pub fn boot_of(node: &Node) -> Digest {
    Digest::of([node.uid.to_string().as_str(), &node.boot_id])
}

/// `keys` are those of the node's devices.
pub fn wiring(uuid: Option<MachineId>, keys: impl Iterator<Item = Digest>) -> Digest {
    // A sum does not depend on the order of the devices.
    let devices = keys.fold(0, |sum: u64, key| sum.wrapping_add(u64::from_be_bytes(key.bytes())));
    Digest::of([&uuid.map(MachineId::bytes).unwrap_or_default()[..], &devices.to_be_bytes()])
}

/// Whose machine a device reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It names the node's own UUID.
    Named,
    /// It is aimed by the node's identity.
    Addressed,
    Vouched,
    Unknown,
    /// It names this other machine.
    Mismatch(MachineId),
}

impl Ownership {
    /// `is_anothers` says that only other nodes report the UUID that the device names.
    pub fn of(named: Option<MachineId>, node: Option<MachineId>, is_anothers: bool, otherwise: Self) -> Self {
        match (named, node) {
            (Some(named), Some(node)) if named == node => Self::Named,
            (Some(named), _) if node.is_some() || is_anothers => Self::Mismatch(named),
            _ => otherwise,
        }
    }

    /// Of a device that names no machine.
    pub fn without_name(outlet: &Outlet, is_vouched: impl FnOnce() -> bool) -> Self {
        if outlet.is_by_identity {
            Self::Addressed
        } else if is_vouched() {
            Self::Vouched
        } else {
            Self::Unknown
        }
    }
}

/// The ledger's ConfigMap, as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredLedger {
    /// `None` if the ConfigMap, or its key, is not there.
    pub ledger: Result<Option<Ledger>, String>,
    pub exists: bool,
    /// Of the ConfigMap, of its deletion, or of the list that lacked it.
    pub version: Version,
}

impl StoredLedger {
    pub fn absent(version: Version) -> Self {
        Self { ledger: Ok(None), exists: false, version }
    }
}

impl From<&ConfigMap> for StoredLedger {
    fn from(map: &ConfigMap) -> Self {
        let ledger = map.data.get(KEY).map(|json| Ledger::parse(json)).transpose();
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
    pub fn with(&self, mut new: PowerOff) -> Self {
        let mut next = self.clone();
        let earlier_try = self.power_offs.iter().find(|old| old.is_for(&new.node, new.verdict));
        if let Some(old) = earlier_try {
            new.devices.extend(&old.devices);
            new.vouched |= old.vouched;
        }
        next.power_offs.retain(|old| new.at - old.at < LATCH_WITHIN && !old.is_for(&new.node, new.verdict));
        let is_same_node = |old: &PowerOff| old.node == new.node && (old.uid.is_empty() || old.uid == new.uid);
        if earlier_try.is_none() && next.power_offs.iter().any(is_same_node) {
            next.latched.insert(new.node.clone());
            next.latched_uids.insert(new.node.clone(), new.uid.clone());
        }
        next.power_offs.push(new);
        next
    }

    pub fn is_latched(&self, node: &Node) -> bool {
        self.latched.contains(&node.name)
            && self.latched_uids.get(&node.name).is_none_or(|uid| *uid == node.uid.to_string())
    }

    /// Vouches for the nodes' devices as the leader has stored them. The error is a node that it has not.
    pub fn vouch(&mut self, names: &[Name], note: Note, at: Wall) -> Result<(), Name> {
        let wiring = |name: &Name| self.machines.get(name).map(|it| (name.clone(), it.wiring)).ok_or(name.clone());
        let nodes: BTreeMap<Name, Digest> = names.iter().map(wiring).collect::<Result<_, _>>()?;
        self.keep_vouches(|name| !nodes.contains_key(name));
        Arc::make_mut(&mut self.vouches).push(Vouch { note, at, nodes });
        Ok(())
    }

    /// Returns whether the node had a pinned UUID.
    pub fn unpin(&mut self, node: &str) -> bool {
        Arc::make_mut(&mut self.machines).get_mut(node).and_then(|machine| machine.pinned.take()).is_some()
    }

    pub fn keep_vouches(&mut self, keeps: impl Fn(&str) -> bool) {
        let vouches = Arc::make_mut(&mut self.vouches);
        vouches.iter_mut().for_each(|vouch| vouch.nodes.retain(|name, _| keeps(name)));
        vouches.retain(|vouch| !vouch.nodes.is_empty());
    }

    /// The wirings that have a person's word.
    pub fn vouched(&self) -> BTreeSet<Digest> {
        self.vouches.iter().flat_map(|vouch| vouch.nodes.values().copied()).collect()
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
            ..PowerOff::default()
        };
        let once = Ledger::default().with(off(0, 0));
        let latches = |next| !once.with(next).latched.is_empty();
        assert_eq!([off(0, 1), off(23, 23), off(24, 24)].map(latches), [false, true, false]);
    }
}
