//! What a pod and its owners say of replacing it early. It is read on demand, and never watched.

use super::{Name, Uid};

pub const REPLACE_EARLY_ANNOTATION: &str = "nodepulse.io/replace-early";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub pod: Uid,
    /// Its annotation. Any value but `true` counts as `false`.
    pub replace_early: Option<bool>,
    /// An autoscaler's annotation that forbids moving it.
    pub protected_by: Option<&'static str>,
    /// A volume that may hold data, other than an `emptyDir`.
    pub data_volume: Option<Name>,
    pub empty_dir_on_disk: Option<Name>,
    pub tolerates_suspect_taint: bool,
    /// `Err` says why its owners cannot be read.
    pub owner: Result<Owner, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    /// It is a ReplicaSet or StatefulSet whose template has no toleration of `unreachable`.
    pub leaves_toleration_unset: bool,
    pub deployment: Option<Deployment>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployment {
    pub replicas: u32,
    pub rollout: Rollout,
    /// The Ready pods of the same ReplicaSet, each with its node.
    pub ready_pods: std::sync::Arc<[(Name, Uid)]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    Recreate,
    WithoutSurge,
    WithSurge,
}
