//! A Node, with its conditions, its zone and its fence.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::base::text::{one_line, some_of};
use crate::base::time::Wall;

use super::names::API_VERSION;
use super::{
    ConditionStatus, Effect, FenceRecord, FenceState, Labels, LifecycleTaint, MachineId, Name, Note, OUT_OF_SERVICE,
    Taint, Uid, Version,
};

pub const EXCLUDE_DISRUPTION: &str = "node.kubernetes.io/exclude-disruption";
/// On the nodes of `nodepulse sim`, with the name of its run.
pub const SIM_LABEL: &str = "nodepulse.io/sim";
/// On those of them whose kubelet's port is really played.
pub const SIM_PORT_LABEL: &str = "nodepulse.io/sim-port";
pub const RELEASE_ANNOTATION: &str = "nodepulse.io/release";

/// `controlplane` is RKE's spelling.
pub const CONTROL_PLANE_ROLES: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/controlplane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
];

const LEAVING_TAINTS: [&str; 5] = [
    "node.cloudprovider.kubernetes.io/shutdown",
    OUT_OF_SERVICE,
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready {
    pub status: ConditionStatus,
    pub heartbeat: Option<Wall>,
    pub transition: Option<Wall>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: Name,
    pub uid: Uid,
    pub version: Version,
    pub created: Option<Wall>,
    pub labels: Labels,
    pub ready: Option<Ready>,
    pub memory_pressure: Option<ConditionStatus>,
    pub disk_pressure: Option<ConditionStatus>,
    pub pid_pressure: Option<ConditionStatus>,
    pub network_unavailable: Option<ConditionStatus>,
    pub unschedulable: bool,
    /// The Ready condition is the kubelet's word that the machine is shutting down.
    pub shutting_down: bool,
    /// The Ready condition is our verdict on a machine that read Off.
    pub powered_off: bool,
    /// Every taint, in the server's order: patches remove by position.
    pub taints: Vec<Taint>,
    /// The time in the release annotation.
    pub release: Option<Wall>,
    pub release_note: Option<Box<Note>>,
    /// Empty if the kubelet has posted none.
    pub boot_id: Name,
    /// `None` if the kubelet has posted none, or a placeholder.
    pub system_uuid: Option<MachineId>,
    /// The API server lets it be set once, and never changed.
    pub provider_id: Option<Name>,
    /// Those that are literal. Its kubelet writes them, so they may be anything.
    pub internal_ips: Box<[IpAddr]>,
    /// 0 if the kubelet has posted none.
    pub kubelet_port: u16,
    pub fence: Option<Box<FenceRecord>>,
    /// A JSON patch must otherwise make the map first.
    pub has_annotations: bool,
}

impl Node {
    pub fn status(&self) -> Option<ConditionStatus> {
        self.ready.map(|ready| ready.status)
    }

    pub fn is_ready(&self) -> bool {
        self.status() == Some(ConditionStatus::True)
    }

    pub fn is_unknown(&self) -> bool {
        self.status() == Some(ConditionStatus::Unknown)
    }

    /// The taint that the node's Ready condition calls for.
    pub fn lifecycle_taint(&self) -> Option<LifecycleTaint> {
        LifecycleTaint::called_for(self.status()?)
    }

    /// The node's `not-ready` or `unreachable` NoExecute taint.
    pub fn lifecycle_no_execute(&self) -> Option<&Taint> {
        self.taints
            .iter()
            .find(|taint| taint.effect == Effect::NoExecute && LifecycleTaint::of_key(&taint.key).is_some())
    }

    /// A release names the Ready transition that it was given for, so it lapses with the next one.
    pub fn is_released(&self) -> bool {
        self.lifecycle_taint().is_some()
            && self.release.is_some()
            && self.release == self.ready.and_then(|ready| ready.transition)
    }

    /// The stock controller's zone key, which is also the `zone` label of its metrics.
    pub fn zone_key(&self) -> String {
        let label = |beta: &str, stable: &str| self.labels.get(beta).or_else(|| self.labels.get(stable)).unwrap_or("");
        let region = label("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region");
        let zone = label("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone");
        if region.is_empty() && zone.is_empty() { String::new() } else { format!("{region}{ZONE_SEPARATOR}{zone}") }
    }

    pub fn counts_in_zone(&self) -> bool {
        self.labels.get(EXCLUDE_DISRUPTION).is_none()
    }

    /// Simulated and real nodes are counted apart, as neither kind says anything of the other's way to the API server.
    pub fn is_simulated(&self) -> bool {
        self.labels.get(SIM_LABEL).is_some()
    }

    pub fn is_worker(&self) -> bool {
        CONTROL_PLANE_ROLES.iter().all(|label| self.labels.get(label).is_none())
    }

    /// The taints that keep new pods away.
    pub fn repelling_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| matches!(taint.effect, Effect::NoSchedule | Effect::NoExecute))
    }

    /// The place of the first taint that has this key.
    pub fn taint_position(&self, key: &str) -> Option<usize> {
        self.taints.iter().position(|taint| *taint.key == *key)
    }

    /// A cloud, an operator or an autoscaler says that the machine is off, or about to be.
    pub fn is_leaving(&self) -> bool {
        self.taints.iter().any(|taint| LEAVING_TAINTS.contains(&&*taint.key))
    }

    /// The node has no Ready condition but the one that a verdict gives to a kubelet that never posted.
    pub fn never_posted(&self) -> bool {
        self.ready.is_none_or(|ready| self.is_unknown() && ready.heartbeat == self.created)
    }
}

const ZONE_SEPARATOR: &str = ":\0:";

/// A zone key for people: `region/zone`, or the zone alone. Nodes without either label give `""`.
pub fn zone_name(key: &str) -> String {
    key.strip_prefix(ZONE_SEPARATOR).unwrap_or(key).replace(ZONE_SEPARATOR, "/")
}

/// The one of these zone names that a person means. The region may be left out, if that leaves no doubt.
pub fn find_zone(names: impl Iterator<Item = String>, wanted: &str) -> Result<String, String> {
    let names: BTreeSet<String> = names.collect();
    let exact = names.get(if wanted == "<none>" { "" } else { wanted });
    let mut short = names.iter().filter(|name| name.rsplit('/').next() == Some(wanted));
    let found = exact.or(short.next().filter(|_| short.next().is_none()));
    let known: Vec<&str> = names.iter().map(|name| if name.is_empty() { "<none>" } else { name }).collect();
    found
        .cloned()
        .ok_or_else(|| format!("zone {} not found; the zones are {}", one_line(wanted, 80), some_of(&known, 10)))
}

/// Its fence.
impl Node {
    /// An `out-of-service` taint, whoever set it. Kubernetes looks only for the key, whatever the effect.
    pub fn out_of_service(&self) -> Option<&Taint> {
        let all = self.taints.iter().filter(|taint| *taint.key == *OUT_OF_SERVICE);
        all.max_by_key(|taint| taint.effect == Effect::NoExecute)
    }

    /// Whether an `out-of-service` taint drives its pods off. With another effect it only frees those that are deleted.
    pub fn is_being_emptied(&self) -> bool {
        self.out_of_service().is_some_and(|taint| taint.effect == Effect::NoExecute)
    }

    /// The place of the taint that was written with this record.
    pub fn taint_of(&self, record: &FenceRecord) -> Option<usize> {
        let is_it = |taint: &Taint| *taint.key == *OUT_OF_SERVICE && taint.added == Some(record.at);
        self.taints.iter().position(is_it).filter(|_| record.state != FenceState::PoweringOff)
    }

    /// The record, if the node has the taint that was written with it.
    pub fn own_fence(&self) -> Option<&FenceRecord> {
        self.fence.as_deref().filter(|record| self.taint_of(record).is_some())
    }

    pub fn has_booted_since(&self, record: &FenceRecord) -> bool {
        !self.boot_id.is_empty() && self.boot_id != record.boot_id
    }

    /// The kubelet has posted since the fence, from the very boot that was taken to be over (F7).
    pub fn contradicts(&self, record: &FenceRecord) -> bool {
        let has_posted = self.ready.and_then(|ready| ready.heartbeat) != record.heartbeat;
        has_posted && !self.boot_id.is_empty() && self.boot_id == record.boot_id
    }
}

impl FenceRecord {
    /// `at` must be whole seconds, as the taint's time is.
    pub fn new(state: FenceState, node: &Node, at: Wall, by: &str, reason: String) -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            state,
            boot_id: node.boot_id.clone(),
            heartbeat: node.ready.and_then(|ready| ready.heartbeat),
            at,
            by: by.to_owned(),
            reason,
            confirmed: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zone_names_have_no_nul() {
        assert_eq!(["", ":\0:a", "eu:\0:a", "eu:\0:"].map(zone_name), ["", "a", "eu/a", "eu/"]);
    }
}
