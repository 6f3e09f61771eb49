//! What the engine shows of itself, for metrics and the report.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::model::{ConditionStatus, Name};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;

use super::{Gate, Hold, RunningTaint, Tally, ZoneState};

#[derive(Clone, Debug)]
pub struct NodeView {
    pub zone: Name,
    pub ready: Option<ConditionStatus>,
    pub probe_timestamp: Mono,
    pub lease_renew_time: Option<Wall>,
    pub ready_transition_time: Mono,
    pub heard: Option<Mono>,
    pub quiet: bool,
    pub grace: Duration,
    /// A position in the policy.
    pub pool: Option<usize>,
    /// `NEVER` for a node that is Unknown, and while the controller is blind.
    pub unknown_at: Mono,
    /// Absent for a node that is Ready, not quiet and free of NoExecute taints.
    pub detail: Option<Box<NodeDetail>>,
}

#[derive(Clone, Debug)]
pub struct NodeDetail {
    pub hold: Option<(Hold, String)>,
    /// Whatever its first hold is: a pause must not silence the alert.
    pub in_mass_silence: bool,
    pub released: bool,
    /// From when only the zone's rate keeps back its NoExecute taint. A quiet node is taken to stay silent.
    pub taint_from: Option<Mono>,
    /// Its place in the zone's queue; lower goes first.
    pub ticket: Option<u64>,
    /// Each with what keeps pods from being deleted for it.
    pub taints: Vec<(RunningTaint, Gate)>,
    /// The deadlines of the pods that have one and are not yet evicted, each with the moment at which it may go.
    pub pods: Vec<(Mono, Mono)>,
    /// Namespace, name and cause.
    pub refusals: Vec<(Name, Box<str>, String)>,
}

#[derive(Clone, Debug)]
pub struct ZoneView {
    pub key: Name,
    pub tally: Tally,
    pub state: ZoneState,
    pub rate: f64,
    pub token_at: Mono,
}

#[derive(Clone, Debug, Default)]
pub struct Overview {
    pub leading: bool,
    pub caches_full: bool,
    pub probes_succeed: bool,
    pub blind_since: Option<Mono>,
    pub mass_silence: bool,
    pub full_disruption: bool,
    pub pause: Option<Pause>,
    pub policy: Arc<Policy>,
    pub zones: Vec<ZoneView>,
}
