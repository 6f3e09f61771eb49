//! A Pod, with its tolerations.

use std::cmp::Ordering;
use std::sync::Arc;

use crate::base::time::Wall;

use super::{Name, Uid, Version};

pub const TAINT_EVICTION_REASON: &str = "DeletionByTaintManager";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operator {
    Exists,
    Equal(Name),
    /// `Gt`: the taint's value is a greater number than this one.
    Greater(Name),
    /// `Lt`: the taint's value is a smaller number than this one.
    Less(Name),
    /// An operator of a later Kubernetes, whose meaning this release does not know.
    Other,
}

impl Operator {
    /// An operator that is not known matches every value, so that no pod is deleted on a guess.
    pub fn matches(&self, taint_value: &str) -> bool {
        let order = |own: &str| Some(decimal(taint_value)?.cmp(&decimal(own)?));
        match self {
            Self::Exists | Self::Other => true,
            Self::Equal(own) => **own == *taint_value,
            Self::Greater(own) => order(own) == Some(Ordering::Greater),
            Self::Less(own) => order(own) == Some(Ordering::Less),
        }
    }
}

/// Kubernetes compares only integers in their plain form, with no plus sign or leading zero.
fn decimal(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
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
    /// The later of its creation and `PodScheduled`'s transition, which a kubelet's clock may have stamped.
    pub bound: Option<Wall>,
    pub tolerations: Arc<[Toleration]>,
    /// The pod has a Ready condition that is not False.
    pub ready: bool,
    pub disruption_target: bool,
    /// The `DisruptionTarget` condition is a taint eviction's.
    pub disrupted_by_taint: bool,
    pub terminating: bool,
    /// It was deleted with a grace of 0, so only finalizers keep it.
    pub force_deleted: bool,
    /// Its phase is Succeeded or Failed.
    pub finished: bool,
    /// It is a StatefulSet's, which makes no other of its name until this one is gone.
    pub stateful: bool,
}
