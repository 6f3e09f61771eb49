//! Core v1 events, as the stock controllers word them, and a bounded queue for them.

use std::collections::VecDeque;

use http::Method;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::base::time::Wall;
use crate::model::{Name, Pod, Uid};

use super::client::Call;
use super::paths;

const QUEUE_LENGTH: usize = 1024;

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
    pub fn create(&self, at: Wall) -> Call {
        let Subject { kind, namespace, name, uid } = &self.subject;
        let home = namespace.as_deref().unwrap_or("default");
        let stem: String = name.chars().take(200).collect();
        let unique_name = format!("{}.{:016x}", stem.trim_end_matches(['.', '-']), fastrand::u64(..));
        let time = Timestamp::from_second(at.timestamp()).ok().map(Time);
        let event = core::Event {
            metadata: ObjectMeta { name: Some(unique_name), ..ObjectMeta::default() },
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
            first_timestamp: time.clone(),
            last_timestamp: time,
            count: Some(1),
            ..core::Event::default()
        };
        Call::write(Method::POST, paths::namespaced(home, "events"), &json!(event))
    }

    /// There is one of these for each pod of an outage, or for each node at start-up.
    fn is_routine(&self) -> bool {
        matches!(
            (self.subject.kind, self.reason),
            (_, "RegisteredNode") | ("Pod", "NodeNotReady" | "TaintManagerEviction")
        )
    }
}

#[derive(Debug)]
pub struct QueuedEvent {
    pub event: Event,
    /// When it happened.
    pub at: Wall,
}

/// A flood of routine events never pushes out the few that explain an outage.
#[derive(Debug, Default)]
pub struct EventQueue {
    notable: VecDeque<QueuedEvent>,
    routine: VecDeque<QueuedEvent>,
}

impl EventQueue {
    /// Returns false if the event was dropped.
    pub fn push(&mut self, event: Event, at: Wall) -> bool {
        let queue = if event.is_routine() { &mut self.routine } else { &mut self.notable };
        let fits = queue.len() < QUEUE_LENGTH;
        if fits {
            queue.push_back(QueuedEvent { event, at });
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
