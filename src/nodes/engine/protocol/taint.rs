//! Changes to a node's taints, and what a NoExecute taint means to a pod.

use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::model::{Effect, FenceRecord, LifecycleTaint, Name, Node, SUSPECT_TAINT, Taint};

/// One guarded write. It names only what changes, so it cannot lose anybody else's taint.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodePatch {
    /// In ascending order of position.
    pub remove: Vec<PlacedTaint>,
    pub add: Vec<Taint>,
    pub labels: Vec<Label>,
    /// The node has no list of taints to append to.
    pub first_taints: bool,
    pub record: Option<RecordChange>,
}

/// A change of the fence's annotation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RecordChange {
    Set { record: Box<FenceRecord>, first_annotation: bool },
    Remove,
}

/// A taint and its place in the node's list, by which a JSON patch removes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedTaint {
    pub position: usize,
    pub taint: Taint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub key: &'static str,
    pub value: String,
}

impl PlacedTaint {
    pub fn of(node: &Node, position: usize) -> Self {
        Self { position, taint: node.taints[position].clone() }
    }
}

impl NodePatch {
    pub fn with_record(node: &Node, record: FenceRecord) -> Self {
        let change = RecordChange::Set { record: Box::new(record), first_annotation: !node.has_annotations };
        Self { record: Some(change), ..Self::default() }
    }

    /// The `out-of-service` taint and its record, which come in one write.
    pub fn fence(node: &Node, record: FenceRecord) -> Self {
        // An earlier fence of ours may have been contradicted, so this one takes its place.
        let earlier = node.own_fence().and_then(|earlier| node.taint_of(earlier));
        Self {
            remove: earlier.map(|position| PlacedTaint::of(node, position)).into_iter().collect(),
            add: vec![record.taint()],
            first_taints: node.taints.is_empty(),
            ..Self::with_record(node, record)
        }
    }

    /// `None` if the node has no suspect's taint.
    pub fn lift_suspect(node: &Node) -> Option<Self> {
        Some(Self { remove: vec![PlacedTaint::of(node, node.taint_position(SUSPECT_TAINT)?)], ..Self::default() })
    }

    pub fn adds_no_execute(&self) -> bool {
        self.add.iter().any(|taint| taint.effect == Effect::NoExecute)
    }

    /// Does what the server would.
    pub fn apply(&self, node: &mut Node) {
        node.taints.retain(|taint| self.remove.iter().all(|placed| placed.taint != *taint));
        node.taints.extend(self.add.iter().cloned());
        let kept = node.labels.iter().filter(|(key, _)| self.labels.iter().all(|label| label.key != *key));
        node.labels = kept.chain(self.labels.iter().map(|label| (label.key, label.value.as_str()))).collect();
        match &self.record {
            Some(RecordChange::Set { record, .. }) => node.fence = Some(record.clone()),
            Some(RecordChange::Remove) => node.fence = None,
            None => {}
        }
    }

    /// Whether it leaves the taints and labels as they are.
    pub fn is_empty(&self) -> bool {
        self.remove.is_empty() && self.add.is_empty() && self.labels.is_empty()
    }
}

/// A NoExecute taint with the moment that its tolerations count from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningTaint {
    pub key: Name,
    pub value: Name,
    pub added: Option<Wall>,
    pub start: Mono,
}

impl RunningTaint {
    pub fn lifecycle(&self) -> Option<LifecycleTaint> {
        LifecycleTaint::of_key(&self.key)
    }
}

/// How long a pod puts up with a taint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    None,
    Timed(Duration),
    /// Timed, and shortened by the node's pool.
    Capped(Duration),
    Endless,
}
