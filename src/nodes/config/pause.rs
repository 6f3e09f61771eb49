//! The pause, as its ConfigMap stores it.
//!
//! The key `until` is the end of the last scope. Alone, as a person may write it, it holds every node.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::base::time::{Wall, parse_rfc3339, rfc3339};
use crate::model::names::API_VERSION;
use crate::model::selector::Selector;
use crate::model::{ConfigMap, Labels, Note};

const UNTIL: &str = "until";
const SCOPES: &str = "scopes.json";
const RESUMED: &str = "resumed.json";
const KIND: &str = "Pause";

pub const MOST_SCOPES: usize = 50;
pub const LONGEST_SELECTOR: usize = 2000;

/// Operators' orders to stop NoExecute taints and deletions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    scopes: Arc<[Scope]>,
    /// It comes with the edit that ends some scopes.
    pub resumed: Option<Arc<Resumption>>,
}

/// Who ended a pause. The time tells one such edit from the next.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resumption {
    pub at: Wall,
    #[serde(flatten)]
    pub note: Note,
}

/// One such order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub selector: Selector,
    /// `None` lasts until it is resumed.
    pub until: Option<Wall>,
    pub since: Option<Wall>,
    pub note: Note,
}

impl Scope {
    pub fn holds_at(&self, now: Wall) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// Such as `until resumed`.
    pub fn end(&self) -> String {
        format!("until {}", self.until.map_or("resumed".to_owned(), rfc3339))
    }

    /// Such as `nodes with rack=a`.
    pub fn nodes(&self) -> String {
        if self.selector.is_everything() { "all nodes".to_owned() } else { format!("nodes with {}", self.selector) }
    }

    /// One person's pause of the same nodes that lasts at least as long makes the earlier one needless.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.selector.is_same_as(&earlier.selector) && self.note.by == earlier.note.by && self.rank() >= earlier.rank()
    }

    fn rank(&self) -> Wall {
        self.until.unwrap_or(Wall::MAX_UTC)
    }
}

impl FromIterator<Scope> for Pause {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        Self { scopes: scopes.into_iter().collect(), resumed: None }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    api_version: String,
    kind: String,
    scopes: Vec<StoredScope>,
}

#[derive(Serialize, Deserialize)]
struct StoredScope {
    selector: String,
    until: Option<Wall>,
    since: Option<Wall>,
    #[serde(flatten)]
    note: Note,
}

impl Pause {
    pub fn of_all_nodes(until: Option<Wall>) -> Self {
        Self::from_iter([Scope { until, ..Scope::default() }])
    }

    pub fn scopes(&self) -> &[Scope] {
        &self.scopes
    }

    /// Whether it holds any node.
    pub fn holds_at(&self, now: Wall) -> bool {
        self.scopes.iter().any(|scope| scope.holds_at(now))
    }

    /// The scope that holds a node with these labels for longest. It may have run out.
    pub fn scope_for(&self, labels: &Labels) -> Option<&Scope> {
        self.scopes.iter().filter(|scope| scope.selector.matches(labels)).max_by_key(|scope| scope.rank())
    }

    pub fn holds(&self, labels: &Labels, now: Wall) -> bool {
        self.scope_for(labels).is_some_and(|scope| scope.holds_at(now))
    }

    /// When the last scope ends. Without any, that is long ago.
    pub fn until(&self) -> Option<Wall> {
        self.scopes.iter().max_by_key(|scope| scope.rank()).map_or(Some(Wall::UNIX_EPOCH), |last| last.until)
    }

    /// The ConfigMap's `data`.
    pub fn data(&self) -> BTreeMap<&'static str, String> {
        let scopes = self.scopes.iter().cloned().map(|Scope { selector, until, since, note }| StoredScope {
            selector: selector.to_string(),
            until,
            since,
            note,
        });
        let stored = Stored { api_version: API_VERSION.into(), kind: KIND.into(), scopes: scopes.collect() };
        let until = self.until().map(|until| (UNTIL, rfc3339(until)));
        let resumed = self.resumed.as_ref().map(|it| (RESUMED, json!(it).to_string()));
        until.into_iter().chain([(SCOPES, serde_json::to_string(&stored).unwrap_or_default())]).chain(resumed).collect()
    }

    fn parse(json: &[u8]) -> Option<Self> {
        let Stored { api_version, kind, scopes } = serde_json::from_slice(json).ok()?;
        let scope = |StoredScope { selector, until, since, note }| {
            let selector = Some(selector).filter(|text| text.len() <= LONGEST_SELECTOR)?.parse().ok()?;
            Some(Scope { selector, until, since, note: note.cut() })
        };
        let is_known = api_version == API_VERSION && kind == KIND && scopes.len() <= MOST_SCOPES;
        scopes.into_iter().map(scope).collect::<Option<Self>>().filter(|_| is_known)
    }
}

/// In doubt it holds every node: without a valid time, until it is deleted. Scopes that `until` does not agree with
/// have been overruled by hand.
impl From<&ConfigMap> for Pause {
    fn from(map: &ConfigMap) -> Self {
        let until = map.text(UNTIL).and_then(|until| parse_rfc3339(&until));
        let scoped = map.data.get(SCOPES).and_then(|json| Self::parse(json));
        let pause = scoped.filter(|scoped| scoped.until() == until).unwrap_or_else(|| Self::of_all_nodes(until));
        let resumed = map.data.get(RESUMED).and_then(|json| serde_json::from_slice::<Resumption>(json).ok());
        Self { resumed: resumed.map(|it| Arc::new(Resumption { note: it.note.cut(), ..it })), ..pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/samples/pause-scoped-v1.yaml");

    fn data(manifest: &str) -> BTreeMap<String, String> {
        serde_json::from_value(serde_saphyr::from_str::<serde_json::Value>(manifest).unwrap()["data"].take()).unwrap()
    }

    fn open(manifest: &str) -> Pause {
        let data = data(manifest).into_iter().map(|(key, value)| (key, value.into())).collect();
        Pause::from(&ConfigMap { uid: "".into(), version: 1, data })
    }

    #[test]
    fn the_stored_sample_of_v1_opens_whole() {
        let pause = open(SAMPLE);
        assert_eq!(serde_json::json!(pause.data()), serde_json::json!(data(SAMPLE)));
        let now = parse_rfc3339("2099-03-01T03:30:00Z").unwrap();
        let holds = |rack| pause.holds(&[("rack", rack)].into_iter().collect(), now);
        assert_eq!(["a", "b", "c"].map(holds), [true, false, false]);
    }

    #[test]
    fn scopes_that_cannot_be_read_or_were_overruled_hold_every_node() {
        let edits = [
            ("io/v1", "io/v2"),
            ("rack=a", "rack==="),
            ("\"scopes\"", "\"other\""),
            ("until: \"2099", "until: \"2100"),
        ];
        for (old, new) in edits {
            let pause = open(&SAMPLE.replace(old, new));
            assert!(pause.holds(&Labels::default(), Wall::default()), "{new}");
        }
    }
}
