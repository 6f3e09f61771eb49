//! Taints, and the two that follow the Ready condition.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use crate::base::time::Wall;

use super::Name;

pub const NOT_READY: &str = "node.kubernetes.io/not-ready";
pub const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
/// Under any other prefix, Cluster Autoscaler would copy it from a Ready node into its group's template.
pub const SUSPECT_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodepulse-suspect";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, VariantArray)]
pub enum Effect {
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
    Other,
}

impl From<&str> for Effect {
    fn from(text: &str) -> Self {
        Self::VARIANTS.iter().copied().find(|known| <&str>::from(known) == text).unwrap_or(Self::Other)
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
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, IntoStaticStr, VariantArray)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
    /// The API server does not validate a node's conditions.
    #[serde(other)]
    Other,
}

impl From<&str> for ConditionStatus {
    fn from(text: &str) -> Self {
        Self::VARIANTS.iter().copied().find(|known| <&str>::from(known) == text).unwrap_or(Self::Other)
    }
}

/// The two ways in which a node is not Ready, each with its own taint key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifecycleTaint {
    NotReady,
    Unreachable,
}

impl LifecycleTaint {
    pub fn called_for(ready: ConditionStatus) -> Option<Self> {
        match ready {
            ConditionStatus::False => Some(Self::NotReady),
            ConditionStatus::Unknown => Some(Self::Unreachable),
            ConditionStatus::True | ConditionStatus::Other => None,
        }
    }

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
