//! Core v1 events, as the stock controllers word them, and a bounded queue for them.

use std::collections::VecDeque;

use http::Method;
use serde_json::json;

use crate::engine::action::NodeRef;
use crate::model::{Name, Pod, Uid};
use crate::time::{Wall, rfc3339};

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
    pub uid: Option<Uid>,
}

impl From<&NodeRef> for Subject {
    fn from(node: &NodeRef) -> Self {
        Self { kind: "Node", namespace: None, name: node.name.clone(), uid: Some(node.uid.clone()) }
    }
}

/// Unlike stock's eviction events, ours carry the UID: `kubectl describe` finds events by it.
impl From<&Pod> for Subject {
    fn from(pod: &Pod) -> Self {
        Self {
            kind: "Pod",
            namespace: Some(pod.namespace.clone()),
            name: (*pod.name).into(),
            uid: Some(pod.uid.clone()),
        }
    }
}

impl Subject {
    pub fn config_map(namespace: &str, name: &str) -> Self {
        Self { kind: "ConfigMap", namespace: Some(namespace.into()), name: name.into(), uid: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{}.{:016x}", stem.trim_end_matches(['.', '-']), fastrand::u64(..))},
            "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": uid.as_ref().map(Uid::to_string)},
            "type": format!("{:?}", self.severity),
            "reason": self.reason,
            "message": self.message,
            "source": {"component": self.source},
            "reportingComponent": self.source,
            "firstTimestamp": rfc3339(at),
            "lastTimestamp": rfc3339(at),
            "count": 1,
        });
        Call::write(Method::POST, paths::namespaced(home, "events"), &body)
    }

    /// There is one of these for each pod of an outage, or for each node at start-up.
    fn is_routine(&self) -> bool {
        matches!(
            (self.subject.kind, self.reason),
            (_, "RegisteredNode") | ("Pod", "NodeNotReady" | "TaintManagerEviction")
        )
    }
}

/// A flood of routine events never pushes out the few that explain an outage.
#[derive(Debug, Default)]
pub struct EventQueue {
    notable: VecDeque<(Event, Wall)>,
    routine: VecDeque<(Event, Wall)>,
}

impl EventQueue {
    /// Returns false if the event was dropped.
    pub fn push(&mut self, event: Event, at: Wall) -> bool {
        let queue = if event.is_routine() { &mut self.routine } else { &mut self.notable };
        let fits = queue.len() < QUEUE_LENGTH;
        if fits {
            queue.push_back((event, at));
        }
        fits
    }

    pub fn pop(&mut self) -> Option<(Event, Wall)> {
        self.notable.pop_front().or_else(|| self.routine.pop_front())
    }

    pub fn len(&self) -> usize {
        self.notable.len() + self.routine.len()
    }
}
