//! What the engine shows of itself, for metrics and the report.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::{Mono, Wall};
use crate::model::{ConditionStatus, FenceRecord, Name};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;

use super::{
    ApiTrouble, Contact, DeviceError, FencePhase, FenceReason, FencingStop, Gate, Held, KnownBy, Power, RunningTaint,
    Stage, SuspectView, Tally, TokenBucket, Trust, ZoneState,
};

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
    /// How the least known of its devices is known to be its own, if all are.
    pub devices_known_by: Option<KnownBy>,
    /// All its devices read Off for a hibernated machine too.
    pub may_hibernate: bool,
    /// Absent while the witness is off.
    pub contact: Option<Contact>,
    /// Absent for a node that is Ready, not quiet, and free of NoExecute taints, stalls and news of its fence.
    pub detail: Option<Box<NodeDetail>>,
}

#[derive(Clone, Debug)]
pub struct NodeDetail {
    pub hold: Option<Held>,
    pub holds_past_release: Vec<Held>,
    /// A mass silence holds the node, whichever hold is shown: a pause must not silence the alert.
    pub in_mass_silence: bool,
    pub released: bool,
    pub paused_until: Mono,
    /// Pods that are deleted, and that their workloads cannot replace.
    pub stuck_pods: usize,
    pub stranded: Vec<StrandedPod>,
    /// From when only the zone's rate keeps back the node's NoExecute taint. A quiet node is taken to stay silent.
    pub taint_from: Option<Mono>,
    /// The node's place in the zone's queue; lower goes first.
    pub ticket: Option<u64>,
    /// The taints that pods are evicted for.
    pub taints: Vec<GatedTaint>,
    /// The pods that have a deadline and are not yet evicted.
    pub pods: Vec<PodDeadline>,
    pub refusals: Vec<RefusedEviction>,
    pub stalls: Vec<Stall>,
    pub fence: Option<FenceView>,
    pub suspect: Option<SuspectView>,
}

/// A pod on a node that is Unknown, whose successor must wait for proof.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StrandedPod {
    pub namespace: String,
    pub pod: String,
    /// Its StatefulSet, or else the pod, as `kind namespace/name`.
    pub workload: String,
    pub remedy: Remedy,
}

/// The names are part of the metrics and the report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Remedy {
    /// The machine answers.
    RestartKubelet,
    /// The pod's volume is on the machine.
    BringBack,
    /// A power device will free the pod.
    AwaitFence,
    Confirm,
    /// It tolerates a fence.
    DeletePod,
    /// Its volumes are not read.
    #[default]
    #[serde(other)]
    CheckVolumes,
}

#[derive(Clone, Debug)]
pub struct GatedTaint {
    pub taint: RunningTaint,
    /// What keeps pods from being deleted for the taint.
    pub gate: Gate,
}

#[derive(Clone, Copy, Debug)]
pub struct PodDeadline {
    /// When the pod's toleration runs out.
    pub due: Mono,
    /// When the pod may go, once holds are counted.
    pub allowed: Mono,
}

#[derive(Clone, Debug)]
pub struct RefusedEviction {
    /// It was an early replacement, which is not tried again.
    pub is_early: bool,
    pub namespace: Name,
    pub pod: Box<str>,
    pub cause: String,
}

#[derive(Clone, Debug)]
pub struct ZoneView {
    pub key: Name,
    pub tally: Tally,
    pub state: ZoneState,
    pub rate: f64,
    pub tokens: TokenBucket,
}

/// The numbers by which a mass silence is judged: those of the wave that is one, or else of the newest wave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WaveCount {
    pub overall: QuietShare,
    /// The zone with the smallest share.
    pub least_zone: Name,
    pub in_least_zone: QuietShare,
    /// Workers that went quiet before the wave.
    pub dead_before: u32,
    /// Quiet nodes that are not counted: control planes, and those whose silence is expected.
    pub not_counted: u32,
}

/// How many of the workers that were alive just before a wave are in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QuietShare {
    pub quiet: u32,
    pub of: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Overview {
    pub leading: bool,
    pub caches_full: bool,
    pub probes_succeed: bool,
    pub trouble: Option<ApiTrouble>,
    pub blind_since: Option<Mono>,
    /// All blind time that has ended.
    pub blind_total: Duration,
    pub mass_silence: bool,
    /// Absent while fewer than three nodes are quiet, and if mass silence is switched off.
    pub wave: Option<WaveCount>,
    pub full_disruption: bool,
    pub pause: Option<Pause>,
    pub policy: Arc<Policy>,
    pub zones: Vec<ZoneView>,
    /// Absent without a fencing file.
    pub fencing: Option<FencingView>,
}

/// A step that is due and does not go through (C7).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stall {
    pub stage: Stage,
    /// From when the step has been due.
    pub since: Mono,
    /// How its last request failed, if one did.
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FenceView {
    pub node: Name,
    pub phase: FencePhase,
    pub reason: FenceReason,
    /// Those that bear on the reason.
    pub devices: Vec<DeviceView>,
    /// How the node came by our taint, if it has it.
    pub origin: Option<FenceOrigin>,
}

impl FenceView {
    /// Whether it comes to proof with nobody's help.
    pub fn is_on_course(&self) -> bool {
        use FenceReason::*;
        let needs_a_person = matches!(
            self.reason,
            MayBeHibernated
                | Exempt(_)
                | NoPodNeedsIt
                | PodCannotMove { .. }
                | ControlPlaneHasNoWorkload
                | NothingToSwitch
        );
        matches!(self.phase, FencePhase::Watching | FencePhase::PoweringOff) && !needs_a_person
    }
}

/// From the fence's record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FenceOrigin {
    pub confirmed_by: Option<String>,
    pub reason: String,
}

impl From<&FenceRecord> for FenceOrigin {
    fn from(record: &FenceRecord) -> Self {
        Self { confirmed_by: record.confirmed.then(|| record.by.clone()), reason: record.reason.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceView {
    pub agent: String,
    pub reading: Option<Result<Power, DeviceError>>,
    pub ignored_order: Option<IgnoredOrder>,
    pub trust: Trust,
}

/// The device was told to switch, and has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IgnoredOrder {
    pub error: Option<DeviceError>,
}

/// How automatic fencing stands as a whole.
#[derive(Clone, Debug, Default)]
pub struct FencingView {
    pub groups: usize,
    /// Nodes in a group.
    pub nodes: usize,
    pub stopped: Option<FencingStop>,
    /// Why the last write of the ledger failed.
    pub ledger_error: Option<String>,
    pub latched: Vec<Name>,
}
