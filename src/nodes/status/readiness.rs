//! What would happen to each workload if one of its machines died now. Its JSON is a promise, and fields are only ever added.

mod cause;
mod fate;
pub mod gather;
mod machines;
pub mod terminal;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_with::skip_serializing_none;

use crate::base::time::{Now, Wall};
use crate::model::names::API_VERSION;
use crate::model::{Placement, Pod, Profile, Services};
use crate::nodes::config::ledger::Ledger;

use super::gather::{Reported, SurveyedCluster};
use super::{ClusterStatus, View};

use self::cause::{Cause, advice};
use self::fate::Fate;
use self::machines::{Machines, Witness};

/// One pod, with all that decides its fate.
pub struct Member {
    pub pod: Pod,
    /// Such as `deployment` and `web`.
    pub workload: (String, String),
    pub profile: Profile,
    pub placement: Placement,
}

#[derive(Default)]
pub struct Inventory {
    pub members: Vec<Member>,
    pub services: Services,
    /// Read only where the report cannot name every node that has a device.
    pub ledger: Option<Ledger>,
}

/// From the machine's death. Better comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    After { time: Duration, is_rough: bool },
    ByHand,
    Never,
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::After { time, .. } => {
                map.serialize_entry("how", "automatic")?;
                map.serialize_entry("seconds", &time.as_secs())?;
            }
            Self::ByHand => map.serialize_entry("how", "by-hand")?,
            Self::Never => map.serialize_entry("how", "never")?,
        }
        map.end()
    }
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Times {
    pub replaced: When,
    /// Absent for a workload that is in no Service.
    pub leaves_services: Option<When>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Workload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub pods: usize,
    /// The node whose death would be worst for it.
    pub node: String,
    #[serde(flatten)]
    pub times: Times,
    /// While the witness is off: the times if it covered every node.
    pub with_nodepulse: Option<Times>,
    pub cause: Option<&'static str>,
    pub to_do_better: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Readiness {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub generated_at: Wall,
    pub view: View,
    pub view_detail: String,
    pub warnings: Vec<String>,
    pub nodes: usize,
    pub witnessed_nodes: usize,
    pub nodes_with_power_device: usize,
    /// Worst first.
    pub workloads: Vec<Workload>,
}

impl Readiness {
    pub fn new(
        reported: &Reported,
        cluster: &SurveyedCluster,
        inventory: &Inventory,
        grace: Option<Duration>,
        now: Now,
    ) -> Self {
        let status = ClusterStatus::join(reported, Some(cluster), grace, now);
        let machines = Machines::new(&status, reported, cluster, inventory.ledger.as_ref(), grace);
        let mut by_workload = BTreeMap::<_, Vec<&Member>>::new();
        // A DaemonSet's pod and a static one belong to their machine.
        let could_move =
            |it: &&Member| !it.pod.finished && !it.pod.terminating && !it.pod.mirror && it.workload.0 != "daemonset";
        for member in inventory.members.iter().filter(could_move) {
            by_workload.entry((&member.pod.namespace, &member.workload)).or_default().push(member);
        }
        let workload = |members: Vec<&Member>| {
            let worst = |witness| worst(&members, &machines, &inventory.services, witness);
            let (member, as_it_is) = worst(Witness::AsItIs)?;
            let gain = worst(Witness::Everywhere).filter(|_| status.witness.is_none());
            let (advised, Fate { cause, .. }) = gain.clone().unwrap_or((member, as_it_is.clone()));
            Some(Workload {
                kind: member.workload.0.clone(),
                namespace: member.pod.namespace.to_string(),
                name: member.workload.1.clone(),
                pods: members.len(),
                node: member.pod.node.to_string(),
                times: as_it_is.times,
                with_nodepulse: gain.map(|(_, fate)| fate.times),
                cause: cause.as_ref().map(Cause::name),
                to_do_better: cause.map(|cause| advice(&cause, &advised.pod.node)),
            })
        };
        let mut workloads: Vec<Workload> = by_workload.into_values().filter_map(workload).collect();
        workloads.sort_by_key(|it| Reverse((it.times, it.with_nodepulse)));
        let pause = status.pause.iter().map(|_| "a pause is in force, and these times hold only after it".to_owned());
        Self {
            api_version: API_VERSION,
            kind: "Readiness",
            generated_at: status.generated_at,
            view: status.view,
            view_detail: status.view_detail.clone(),
            warnings: status.warnings.iter().cloned().chain(pause).collect(),
            nodes: status.nodes.len(),
            witnessed_nodes: status.witness.as_ref().map_or(0, |it| it.covered),
            nodes_with_power_device: machines.with_device(),
            workloads,
        }
    }

    pub fn needs_attention(&self) -> bool {
        self.workloads.iter().any(|it| it.times.replaced >= When::ByHand)
    }
}

/// Each pod is judged by the death of its own machine. The two times may be those of two pods.
fn worst<'a>(
    members: &[&'a Member],
    machines: &Machines,
    services: &Services,
    witness: Witness,
) -> Option<(&'a Member, Fate)> {
    let fates: Vec<_> =
        members.iter().filter_map(|it| Some((*it, Fate::of(it, members, machines, services, witness)?))).collect();
    let leaves_services = fates.iter().map(|(_, fate)| fate.times.leaves_services).max()?;
    let (member, mut fate) = fates.into_iter().rev().max_by_key(|(_, fate)| fate.times)?;
    fate.times.leaves_services = leaves_services;
    Some((member, fate))
}
