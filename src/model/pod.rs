//! A Pod, with its tolerations.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Wall;

use super::{Name, Uid, Version};

/// For how long the API server lets a pod tolerate `not-ready` and `unreachable`, unless the pod says.
pub const DEFAULT_TOLERATION: Duration = Duration::from_secs(300);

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
    pub fn new(operator: &str, value: &str) -> Self {
        match operator {
            "Exists" => Self::Exists,
            "" | "Equal" => Self::Equal(value.into()),
            "Gt" => Self::Greater(value.into()),
            "Lt" => Self::Less(value.into()),
            _ => Self::Other,
        }
    }

    /// An operator that is not known may match any value.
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

/// A toleration, without its effect.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    /// Empty matches every key.
    pub key: Name,
    pub operator: Operator,
    pub seconds: Option<i64>,
}

impl Toleration {
    pub fn matches(&self, key: &str, value: &str) -> bool {
        (self.key.is_empty() || *self.key == *key) && self.operator.matches(value)
    }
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
    /// Only those that can match a NoExecute taint.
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
    /// It has a claim, or a disk that is attached to its node.
    pub has_storage: bool,
    /// It has a `hostPath` that may hold its data.
    pub has_data_on_host: bool,
    /// It only shows a static pod, which runs whether or not this object exists.
    pub mirror: bool,
}

impl Pod {
    /// `namespace/name`.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The name of its StatefulSet, and its ordinal.
    pub fn place_in_set(&self) -> Option<(&str, u32)> {
        let (set, ordinal) = self.name.rsplit_once('-').filter(|_| self.stateful)?;
        Some((set, ordinal.parse().unwrap_or(u32::MAX)))
    }

    /// Its successor on another node would start without its data.
    pub fn keeps_data_on_host(&self) -> bool {
        self.stateful && self.has_data_on_host
    }

    /// It is an etcd member, as kubeadm and RKE2 run them.
    pub fn is_etcd(&self) -> bool {
        self.mirror && *self.namespace == *"kube-system" && self.name.starts_with("etcd-")
    }
}
