//! Nodes, Leases and Pods, cut down to what decisions need.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::time::Wall;

pub type Name = Arc<str>;

/// A `resourceVersion`. The API server issues them as increasing integers.
pub type Version = u64;

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
pub const TAINT_EVICTION_REASON: &str = "DeletionByTaintManager";
pub const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
pub const RELEASE_ANNOTATION: &str = "nodepulse.io/release";

/// The API server issues UUIDs, which fit in 16 bytes. Any other text is kept as it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uid {
    Uuid([u8; 16]),
    Text(Name),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let canonical = text.len() == 36
            && text.bytes().enumerate().all(|(at, byte)| match at {
                8 | 13 | 18 | 23 => byte == b'-',
                _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
            });
        if !canonical {
            return Self::Text(text.into());
        }
        let number =
            text.chars().filter_map(|c| c.to_digit(16)).fold(0, |sum: u128, digit| sum << 4 | u128::from(digit));
        Self::Uuid(number.to_be_bytes())
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Uuid(bytes) => {
                let hex = format!("{:032x}", u128::from_be_bytes(*bytes));
                write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
        }
    }
}

/// A node's labels in one allocation: keys and values in turn, each ended by a NUL.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(candidate, _)| *candidate == key).map(|(_, value)| value)
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut packed = String::new();
        for (key, value) in pairs {
            let (key, value) = (key.as_ref(), value.as_ref());
            if !key.contains('\0') && !value.contains('\0') {
                packed.extend([key, "\0", value, "\0"]);
            }
        }
        Self(packed.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Status {
    True,
    False,
    Unknown,
    /// The API server does not validate a node's conditions.
    #[serde(other)]
    Other,
}

impl From<&str> for Status {
    fn from(text: &str) -> Self {
        match text {
            "True" => Self::True,
            "False" => Self::False,
            "Unknown" => Self::Unknown,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready {
    pub status: Status,
    pub heartbeat: Option<Wall>,
    pub transition: Option<Wall>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    NoSchedule,
    NoExecute,
    Other,
}

impl From<&str> for Effect {
    fn from(text: &str) -> Self {
        match text {
            "NoSchedule" => Self::NoSchedule,
            "NoExecute" => Self::NoExecute,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
    pub added: Option<Wall>,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

/// The two ways in which a node is not Ready, each with its own taint key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    NotReady,
    Unreachable,
}

impl Trouble {
    pub fn of_key(key: &str) -> Option<Self> {
        match key {
            NOT_READY => Some(Self::NotReady),
            UNREACHABLE => Some(Self::Unreachable),
            _ => None,
        }
    }

    pub fn key(self) -> &'static str {
        match self {
            Self::NotReady => NOT_READY,
            Self::Unreachable => UNREACHABLE,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    pub version: Version,
    pub created: Option<Wall>,
    pub labels: Labels,
    pub ready: Option<Ready>,
    pub memory_pressure: Option<Status>,
    pub disk_pressure: Option<Status>,
    pub pid_pressure: Option<Status>,
    pub network_unavailable: Option<Status>,
    pub unschedulable: bool,
    /// All of them, in the server's order: patches remove by position.
    pub taints: Vec<Taint>,
    /// The time in the release annotation.
    pub release: Option<Wall>,
}

impl Node {
    pub fn status(&self) -> Option<Status> {
        self.ready.map(|ready| ready.status)
    }

    pub fn is_ready(&self) -> bool {
        self.status() == Some(Status::True)
    }

    pub fn is_unknown(&self) -> bool {
        self.status() == Some(Status::Unknown)
    }

    pub fn trouble(&self) -> Option<Trouble> {
        match self.status()? {
            Status::False => Some(Trouble::NotReady),
            Status::Unknown => Some(Trouble::Unreachable),
            Status::True | Status::Other => None,
        }
    }

    /// A release names the Ready transition that it was given for, so it lapses with the next one.
    pub fn is_released(&self) -> bool {
        self.trouble().is_some()
            && self.release.is_some()
            && self.release == self.ready.and_then(|ready| ready.transition)
    }

    /// The stock controller's zone key, which is also the `zone` label of its metrics.
    pub fn zone_key(&self) -> String {
        let label = |beta: &str, stable: &str| self.labels.get(beta).or_else(|| self.labels.get(stable)).unwrap_or("");
        let region = label("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region");
        let zone = label("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone");
        if region.is_empty() && zone.is_empty() { String::new() } else { format!("{region}{ZONE_SEPARATOR}{zone}") }
    }

    pub fn counts_in_zone(&self) -> bool {
        self.labels.get(EXCLUDE_DISRUPTION).is_none()
    }

    pub fn is_worker(&self) -> bool {
        self.labels.get("node-role.kubernetes.io/control-plane").is_none()
    }
}

const ZONE_SEPARATOR: &str = ":\0:";

/// A zone key for people: `region/zone`, or the zone alone. Nodes without either label give `""`.
pub fn zone_name(key: &str) -> String {
    key.strip_prefix(ZONE_SEPARATOR).unwrap_or(key).replace(ZONE_SEPARATOR, "/")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub name: Name,
    pub version: Version,
    pub renew_time: Option<Wall>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    Exists,
    Equal(Name),
    /// An operator of a later Kubernetes, whose meaning this release does not know.
    Other,
}

/// A toleration that can match a NoExecute taint. Those for other effects are not kept.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Name,
    pub operator: Operator,
    pub seconds: Option<i64>,
}

/// A pod that is bound to a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    pub namespace: Name,
    pub name: Box<str>,
    pub node: Name,
    pub uid: Uid,
    pub version: Version,
    pub generation: i64,
    /// `PodScheduled`'s transition time, else the creation time.
    pub bound: Option<Wall>,
    pub tolerations: Arc<[Toleration]>,
    /// It has a Ready condition that is not False.
    pub ready: bool,
    pub disruption_target: bool,
    /// The `DisruptionTarget` condition is a taint eviction's.
    pub disrupted_by_taint: bool,
    pub terminating: bool,
}

/// An operator's order to stop NoExecute taints and deletions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// `None` lasts until the pause is deleted.
    pub until: Option<Wall>,
}

impl Pause {
    pub fn holds_at(self, now: Wall) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn every_uid_reads_back(text in "[0-9a-f]{8}(-[0-9a-fA]{4}){3}-[0-9a-f]{12}|.{0,40}") {
            assert_eq!(Uid::from(text.as_str()).to_string(), text);
        }
    }

    #[test]
    fn a_label_with_an_empty_value_is_present() {
        let labels: Labels = [("a", ""), ("b", "a"), ("c", "")].into_iter().collect();
        assert_eq!(["a", "b", "c", "d"].map(|key| labels.get(key)), [Some(""), Some("a"), Some(""), None]);
    }

    #[test]
    fn zone_names_have_no_nul() {
        assert_eq!(["", ":\0:a", "eu:\0:a", "eu:\0:"].map(zone_name), ["", "a", "eu/a", "eu/"]);
    }
}
