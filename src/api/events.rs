//! Core v1 events, as the stock controllers word them, and a bounded queue for them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;

use http::Method;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use lru::LruCache;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::base::time::{Wall, rfc3339};
use crate::model::{Name, Pod, Uid};

use super::client::{Api, Call, Patch};
use super::error::ApiError;
use super::paths;

const QUEUE_LENGTH: usize = 1024;

/// How many different events are remembered for folding.
const SERIES_KEPT: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub const NODE_CONTROLLER: &str = "node-controller";
pub const EVICTION_CONTROLLER: &str = "taint-eviction-controller";

#[derive(Clone, Debug)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: Option<Name>,
    pub name: Name,
    pub uid: Uid,
}

/// Unlike stock's eviction events, ours carry the UID: `kubectl describe` finds events by it.
impl From<&Pod> for Subject {
    fn from(pod: &Pod) -> Self {
        Self { kind: "Pod", namespace: Some(pod.namespace.clone()), name: (*pod.name).into(), uid: pod.uid.clone() }
    }
}

impl Subject {
    pub fn config_map(namespace: &str, name: &str, uid: Uid) -> Self {
        Self { kind: "ConfigMap", namespace: Some(namespace.into()), name: name.into(), uid }
    }
}

/// An event's `type`. The variants' names are sent as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub subject: Subject,
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
    pub source: &'static str,
}

impl Event {
    /// Writes the event on its own.
    pub fn create(&self, at: Wall) -> Call {
        self.create_in(Series::new(at))
    }

    /// Writes the event under a name by which it can be found, in place of any earlier one.
    pub fn apply(&self, name: &str, at: Wall) -> Call {
        let path = format!("{}/{name}?fieldManager=nodepulse&force=true", self.collection());
        Call::patch(Patch::Apply, path, &self.object(name.to_owned(), Series::new(at)))
    }

    fn collection(&self) -> String {
        paths::namespaced(self.subject.namespace.as_deref().unwrap_or("default"), "events")
    }

    fn name_in(&self, series: Series) -> String {
        let stem: String = self.subject.name.chars().take(200).collect();
        format!("{}.{:016x}", stem.trim_end_matches(['.', '-']), series.suffix)
    }

    fn create_in(&self, series: Series) -> Call {
        Call::write(Method::POST, self.collection(), &self.object(self.name_in(series), series))
    }

    fn object(&self, own_name: String, series: Series) -> Value {
        let Subject { kind, namespace, name, uid } = &self.subject;
        let time = |at: Wall| Timestamp::from_second(at.timestamp()).ok().map(Time);
        let event = core::Event {
            metadata: ObjectMeta { name: Some(own_name), ..ObjectMeta::default() },
            involved_object: core::ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some((*kind).to_owned()),
                namespace: namespace.as_deref().map(str::to_owned),
                name: Some(name.to_string()),
                uid: Some(uid.to_string()),
                ..core::ObjectReference::default()
            },
            type_: Some(self.severity.to_string()),
            reason: Some(self.reason.to_owned()),
            message: Some(self.message.clone()),
            source: Some(core::EventSource { component: Some(self.source.to_owned()), host: None }),
            reporting_component: Some(self.source.to_owned()),
            first_timestamp: time(series.first),
            last_timestamp: time(series.last),
            count: Some(series.count),
            ..core::Event::default()
        };
        json!(event)
    }

    /// There is one of these for each pod of an outage, or for each node at start-up.
    fn is_routine(&self) -> bool {
        matches!(
            (self.subject.kind, self.reason),
            (_, "RegisteredNode") | ("Pod", "NodeNotReady" | "TaintManagerEviction")
        )
    }
}

/// All occurrences of one event, which share one object on the server.
#[derive(Clone, Copy, Debug)]
struct Series {
    /// The random part of the object's name.
    suffix: u64,
    count: i32,
    first: Wall,
    last: Wall,
}

impl Series {
    fn new(at: Wall) -> Self {
        Self { suffix: fastrand::u64(..), count: 1, first: at, last: at }
    }
}

#[derive(Debug)]
pub struct QueuedEvent {
    event: Event,
    series: Series,
}

impl QueuedEvent {
    pub async fn write(self, api: Api, send_by: Instant) -> Result<(), ApiError> {
        let Self { event, series } = self;
        if series.count > 1 {
            let path = format!("{}/{}", event.collection(), event.name_in(series));
            let body = json!({"count": series.count, "lastTimestamp": rfc3339(series.last)});
            match api.call(Call::patch(Patch::Merge, path, &body).send_by(send_by)).await {
                // It has expired, or was never written.
                Err(error) if error.is_not_found() => {}
                result => return result,
            }
        }
        api.call(event.create_in(series).send_by(send_by)).await
    }
}

/// A flood of routine events never pushes out the few that explain an outage.
#[derive(Debug)]
pub struct EventQueue {
    notable: VecDeque<QueuedEvent>,
    routine: VecDeque<QueuedEvent>,
    /// By a hash of all that makes two events the same.
    series: LruCache<u64, Series>,
    hasher: RandomState,
}

impl Default for EventQueue {
    fn default() -> Self {
        let series = LruCache::sparse(SERIES_KEPT);
        Self { notable: VecDeque::new(), routine: VecDeque::new(), series, hasher: RandomState::new() }
    }
}

impl EventQueue {
    /// Returns false if the event was dropped. One that repeats an event in the queue only raises its count.
    pub fn push(&mut self, event: Event, at: Wall) -> bool {
        let key = self.hasher.hash_one((&event.subject.uid, event.reason, &event.message));
        let repeated = |earlier: &Series| Series { count: earlier.count.saturating_add(1), last: at, ..*earlier };
        let series = self.series.get(&key).map_or_else(|| Series::new(at), repeated);
        self.series.put(key, series);
        let queue = if event.is_routine() { &mut self.routine } else { &mut self.notable };
        if let Some(queued) = queue.iter_mut().find(|queued| queued.series.suffix == series.suffix) {
            queued.series = series;
            return true;
        }
        let fits = queue.len() < QUEUE_LENGTH;
        if fits {
            queue.push_back(QueuedEvent { event, series });
        }
        fits
    }

    pub fn pop(&mut self) -> Option<QueuedEvent> {
        self.notable.pop_front().or_else(|| self.routine.pop_front())
    }

    pub fn len(&self) -> usize {
        self.notable.len() + self.routine.len()
    }
}
