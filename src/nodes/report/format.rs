//! The report as it is stored. Other releases read it, so fields and values are only ever added.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_with::skip_serializing_none;

use crate::base::is_default;
use crate::base::time::{Wall, elapsed};
use crate::model::names::API_VERSION;
use crate::model::{ConditionStatus, Note};
use crate::nodes::engine::{FencePhase, Hold, StrandedPod};

pub const KEY: &str = "report.json";
pub const LIFECYCLE_CONTROLLER: &str = "node-lifecycle-controller";
pub const EVICTION_CONTROLLER: &str = "taint-eviction-controller";
pub const FENCING_CONTROLLER: &str = "fencing-controller";
pub const WITNESS_CONTROLLER: &str = "witness-controller";

/// A leader writes at least every 10 s, so a report this old is a dead one's.
pub const STALE_AFTER: Duration = Duration::from_secs(30);

/// A hold of a later release must not make the rest of its report unreadable.
fn known_hold<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Hold>, D::Error> {
    Ok(serde_json::from_value(Deserialize::deserialize(deserializer)?).ok())
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub api_version: String,
    pub kind: String,
    pub generated_at: Wall,
    /// The replica that wrote the report.
    pub identity: String,
    /// Absent on a standby.
    pub leading_since: Option<Wall>,
    pub dry_run: bool,
    pub settings: ReportedSettings,
    pub caches_full: bool,
    pub blind_since: Option<Wall>,
    /// Requests that keep failing, whether or not that makes the controller blind.
    pub api_trouble: Option<ReportedFailure>,
    /// Lists and watches that keep failing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failing_watches: Vec<ReportedFailure>,
    pub mass_silence: bool,
    /// Absent while fewer than three nodes are quiet.
    pub wave: Option<ReportedWave>,
    pub full_disruption: bool,
    /// Absent unless a pause is in force.
    pub pause: Option<ReportedPause>,
    pub policy: ReportedPolicy,
    /// Absent without `--fencing`.
    pub fencing: Option<ReportedFencing>,
    /// Absent while the witness is off.
    pub witness: Option<ReportedWitness>,
    pub totals: Totals,
    pub zones: Vec<ZoneReport>,
    pub nodes: Vec<NodeReport>,
    /// Troubled nodes, and zones, that did not fit.
    pub nodes_omitted: usize,
    pub zones_omitted: usize,
    /// A dry run's latest disagreements, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disagreements: Vec<ReportedDisagreement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disagreement_causes: Vec<ReportedCause>,
    /// Up to 200 nodes that have had three outages in 15 minutes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flapping: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heartbeat_gaps: Vec<ReportedGaps>,
    /// Why the history is not being stored.
    pub history_error: Option<String>,
}

impl Report {
    pub fn parse(json: &[u8]) -> Result<Self, String> {
        let report: Self = serde_json::from_slice(json).map_err(|error| error.to_string())?;
        match (report.api_version.as_str(), report.kind.as_str()) {
            (API_VERSION, "Report") => Ok(report),
            _ => Err(format!("it is not a Report of {API_VERSION}")),
        }
    }

    pub fn is_stale(&self, now: Wall) -> bool {
        elapsed(self.generated_at, now) > STALE_AFTER
    }

    /// The host, without the suffix that makes an identity unique.
    pub fn host(&self) -> &str {
        self.identity.rsplit_once('_').map_or(&self.identity, |(host, _)| host)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedSettings {
    pub controllers: Vec<String>,
    pub node_monitor_period: String,
    pub node_monitor_grace_period: String,
    pub node_startup_grace_period: String,
    pub node_eviction_rate: f64,
    pub secondary_node_eviction_rate: f64,
    pub large_cluster_size_threshold: u32,
    pub unhealthy_zone_threshold: f64,
    /// `null` is off.
    pub mass_silence_threshold: Option<f64>,
    /// The flags whose values are kube-controller-manager's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedFailure {
    pub since: Wall,
    pub cause: String,
}

/// The workers that went quiet together, of those that were alive just before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedWave {
    pub quiet: u32,
    pub workers: u32,
    /// The zone with the smallest share.
    pub least_zone: String,
    pub quiet_in_least_zone: u32,
    pub workers_in_least_zone: u32,
    pub dead_before: u32,
    pub not_counted: u32,
}

/// A step that has been due for a while, and has not gone through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedStall {
    /// `verdict`, `taint`, `mark`, `eviction` or `fence`.
    pub step: String,
    pub since: Wall,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum ReportedZoneState {
    #[default]
    Initial,
    Normal,
    PartialDisruption,
    FullDisruption,
    /// A state of a later release.
    #[serde(other)]
    Other,
}

impl ReportedZoneState {
    /// A state that this release does not know is worth a look too.
    pub fn needs_attention(self) -> bool {
        match self {
            Self::Initial | Self::Normal => false,
            Self::PartialDisruption | Self::FullDisruption | Self::Other => true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedPause {
    /// `null` lasts until `resume`.
    pub until: Option<Wall>,
    /// Pods whose deadline is before the pause's end, or that have one at all if it has no end.
    pub pods_due_by_end: usize,
    /// Nodes that are not Ready and lack their NoExecute taint, so their pods have no deadline yet.
    #[serde(skip_serializing_if = "is_default")]
    pub nodes_awaiting_taint: usize,
    /// Those in force. `until` is the end of the last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<ReportedScope>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedScope {
    /// Empty for all nodes.
    pub selector: String,
    pub until: Option<Wall>,
    #[serde(flatten)]
    pub note: Note,
}

/// The gaps between the heartbeats of one pool's nodes, since the replica started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedGaps {
    /// Empty for the nodes in no pool.
    pub pool: String,
    /// Each bucket's upper bound in seconds, and how many gaps fell in it. Empty buckets are left out.
    pub buckets: Vec<(f64, u64)>,
}

/// All of a dry run's disagreements of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedCause {
    pub action: String,
    pub only: String,
    pub cause: String,
    pub count: u64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedPolicy {
    /// The last good `policy.yaml`, which a restart falls back on.
    pub text: Option<String>,
    /// Why the newest edit was rejected.
    pub error: Option<String>,
    /// There is no last good policy that this release can read, so NoExecute taints and deletions are held.
    #[serde(skip_serializing_if = "is_default")]
    pub unreadable: bool,
}

impl ReportedPolicy {
    /// What follows from a rejection.
    pub fn consequence(&self) -> &'static str {
        if self.unreadable {
            "there is no last good one, so NoExecute taints and deletions are held"
        } else {
            "the last good one stays"
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedFencing {
    pub groups: usize,
    /// Nodes in a group.
    pub nodes: usize,
    pub halted: bool,
    /// Why no device is acted on.
    pub stopped: Option<String>,
    /// What is wrong with the file, and what follows from that.
    pub file_error: Option<String>,
    /// Why the ledger cannot be written.
    pub ledger_error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latched: Vec<String>,
    /// The nodes all of whose devices name their machine.
    pub known_by_uuid: KnownNodes,
    pub addressed_by_identity: KnownNodes,
    pub vouched_for: KnownNodes,
    /// The nodes whose devices cannot tell a machine that is found off from one that is hibernated.
    #[serde(skip_serializing_if = "is_default")]
    pub may_hibernate: KnownNodes,
}

impl KnownNodes {
    pub fn is_cut(&self) -> bool {
        self.count > self.names.len()
    }

    pub fn may_have(&self, node: &str) -> bool {
        self.is_cut() || self.names.iter().any(|name| name == node)
    }
}

impl ReportedFencing {
    pub fn known(&self) -> [&KnownNodes; 3] {
        [&self.known_by_uuid, &self.addressed_by_identity, &self.vouched_for]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReportedWitness {
    /// Nodes whose machine is known to answer, or known not to.
    pub covered: usize,
    /// The others, by why.
    pub uncovered: BTreeMap<String, KnownNodes>,
}

impl ReportedWitness {
    pub fn nodes(&self) -> usize {
        self.uncovered.values().fold(self.covered, |sum, nodes| sum.saturating_add(nodes.count))
    }

    /// `Err` is why it is not covered, or may not be, as the names are cut short.
    pub fn covers(&self, node: &str) -> Result<(), &str> {
        let is_named = |(_, nodes): &(&String, &KnownNodes)| nodes.names.iter().any(|name| name == node);
        let is_cut = |(_, nodes): &(&String, &KnownNodes)| nodes.is_cut();
        let found = self.uncovered.iter().find(is_named).or_else(|| self.uncovered.iter().find(is_cut));
        found.map_or(Ok(()), |(why, _)| Err(why))
    }
}

/// What the witness knows of a troubled node's machine.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedMachine {
    pub answers: bool,
    /// Absent while it answers.
    pub last_answer: Option<Wall>,
    pub suspect: bool,
    /// From when a suspect's eligible pods are replaced.
    pub replace_at: Option<Wall>,
    /// Why none of them is.
    pub no_replacement: Option<String>,
    /// The early evictions that were refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KnownNodes {
    pub count: usize,
    /// The first 250.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedFence {
    /// One of the states in `docs/fencing.md`.
    pub state: String,
    pub detail: String,
}

impl ReportedFence {
    pub fn is(&self, phase: FencePhase) -> bool {
        self.state == <&str>::from(phase)
    }
}

/// Sums over all nodes, whether the report lists them or not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Totals {
    pub nodes: usize,
    pub due_pods: usize,
    pub overdue_pods: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub released_nodes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ZoneReport {
    pub name: String,
    pub state: ReportedZoneState,
    /// Counted nodes.
    pub nodes: u32,
    pub ready: u32,
    pub quiet: u32,
    /// NoExecute taints a second, with the brakes applied.
    pub rate: f64,
}

impl ZoneReport {
    /// A zone of one node is only that node, and the nodes without a zone are none.
    pub fn is_lost(&self) -> bool {
        self.ready == 0 && self.nodes > 1 && !self.name.is_empty()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeReport {
    pub name: String,
    pub zone: String,
    pub pool: Option<String>,
    #[serialize_always]
    pub ready: Option<ConditionStatus>,
    pub quiet: bool,
    pub grace_seconds: f64,
    pub heard_at: Option<Wall>,
    pub probe_timestamp: Option<Wall>,
    pub lease_renew_time: Option<Wall>,
    pub ready_transition_time: Option<Wall>,
    /// When the node turns Unknown, unless it is heard first.
    pub unknown_at: Option<Wall>,
    /// When the node should get its NoExecute taint, by its place in the zone's queue.
    pub taint_at: Option<Wall>,
    #[serde(alias = "wait", deserialize_with = "known_hold")]
    pub hold: Option<Hold>,
    #[serde(alias = "waitDetail")]
    pub hold_detail: Option<String>,
    /// Every hold on it that a release does not end, each with its cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds_past_release: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub released: bool,
    /// The NoExecute taints that pods are evicted for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<TaintReport>,
    /// Pods that have a deadline and are not yet evicted.
    #[serde(skip_serializing_if = "is_default")]
    pub timed_pods: usize,
    /// The timed pods whose deadline has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub due_pods: usize,
    /// Pods of StatefulSets that are deleted, and cannot be replaced while the node is silent.
    #[serde(skip_serializing_if = "is_default")]
    pub stuck_pods: usize,
    /// Up to 20.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stranded: Vec<StrandedPod>,
    pub next_eviction_at: Option<Wall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stalls: Vec<ReportedStall>,
    pub fence: Option<ReportedFence>,
    /// Absent unless the witness covers the node.
    pub machine: Option<ReportedMachine>,
}

impl NodeReport {
    pub fn is_troubled(&self) -> bool {
        self.is_silent() || self.ready != Some(ConditionStatus::True)
    }

    /// It is late, or a suspect, which it can be sooner.
    pub fn is_silent(&self) -> bool {
        self.quiet || self.machine.as_ref().is_some_and(|machine| machine.suspect)
    }

    /// The next moment at which something happens to the node or to its pods, unless it recovers.
    pub fn next_deadline(&self) -> Option<Wall> {
        [self.unknown_at.filter(|_| self.is_silent() || self.ready.is_none()), self.taint_at, self.next_eviction_at]
            .into_iter()
            .flatten()
            .min()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaintReport {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub start: Wall,
    /// What keeps pods from being deleted for this taint.
    #[serde(alias = "wait", deserialize_with = "known_hold")]
    pub hold: Option<Hold>,
    /// When pods may first be deleted for this taint, if they must wait and the end is known.
    pub not_before: Option<Wall>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Refusal {
    pub namespace: String,
    pub pod: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedDisagreement {
    pub at: Wall,
    pub action: String,
    pub object: String,
    /// `nodepulse` or `stock`.
    pub only: String,
    pub detail: String,
}
