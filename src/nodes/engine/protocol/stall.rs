//! Steps that are due and do not go through (C7).

use crate::base::time::Mono;

/// The steps of a failover. The names are part of the metrics and the report.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumCount, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Verdict,
    /// Any change of the node's taints or labels.
    Taint,
    Mark,
    Eviction,
    /// A request to the API server that fencing a node, or bringing it back, needs.
    Fence,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub stage: Stage,
    /// From when the step has been due.
    pub since: Mono,
    /// How its last request failed, if one did.
    pub error: Option<String>,
}
