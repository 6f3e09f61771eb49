//! What the troubled nodes mean to Services and workloads.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::screen::Tone;
use crate::base::text::{as_people_count, count, some_of};
use crate::base::time::Now;
use crate::nodes::engine::{Hold, Remedy};
use crate::nodes::report::ZoneReport;

use super::gather::{Endpoint, Surroundings, SurveyedPod};
use super::{ClusterStatus, NodeStatus, PodStatus, groups, phrases};

/// Of each kind of harm, so that the first screen has room for all kinds.
const MOST_LINES: usize = 3;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Impact {
    /// Worst first.
    pub services: Vec<HurtService>,
    pub workloads: Vec<HurtWorkload>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HurtService {
    pub namespace: String,
    pub name: String,
    pub endpoints: usize,
    pub ready: usize,
    pub on_silent_nodes: usize,
    /// These get traffic that they may never answer.
    pub ready_on_silent_nodes: usize,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HurtWorkload {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub stuck_pods: usize,
    /// Those, and the ones that will be stuck once they are evicted.
    pub stranded_pods: usize,
    /// For those on the first of these nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    /// The nodes of the stranded pods.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stuck_on: Vec<String>,
    pub held_pods: usize,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub holds: BTreeSet<Hold>,
    /// It is a pod, and is held itself. A pod may also own others.
    #[serde(skip)]
    pub is_held_pod: bool,
}

impl HurtService {
    pub fn new(
        (namespace, name): &(String, String),
        endpoints: &BTreeMap<String, Endpoint>,
        is_silent: impl Fn(&str) -> bool,
    ) -> Self {
        // A pod that has been deleted is missed only by a Service that has nothing in its place.
        let is_served = endpoints.values().any(|endpoint| endpoint.ready);
        let endpoints: Vec<&Endpoint> =
            endpoints.values().filter(|it| it.ready || !it.terminating || !is_served).collect();
        let on_silent_nodes = || endpoints.iter().filter(|endpoint| is_silent(&endpoint.node));
        Self {
            namespace: namespace.clone(),
            name: name.clone(),
            endpoints: endpoints.len(),
            ready: endpoints.iter().filter(|endpoint| endpoint.ready).count(),
            on_silent_nodes: on_silent_nodes().count(),
            ready_on_silent_nodes: on_silent_nodes().filter(|endpoint| endpoint.ready).count(),
        }
    }

    pub fn words(&self) -> String {
        let silent = match (self.ready_on_silent_nodes, self.on_silent_nodes) {
            (0, 0) => String::new(),
            (0, all) => format!(", with {all} on silent nodes"),
            (ready, _) => format!(", but {ready} of those on silent nodes"),
        };
        format!("{} of {} ready{silent}", self.ready, count(self.endpoints, "endpoint"))
    }
}

/// One kind of harm, with a line for each object that has it.
pub struct Harm {
    pub tone: Tone,
    pub word: &'static str,
    pub lines: Vec<String>,
}

impl Impact {
    pub fn is_empty(&self) -> bool {
        self.services.is_empty() && self.workloads.is_empty()
    }

    fn harms(&self, lost_zones: &[&ZoneReport]) -> [Harm; 4] {
        let services = |is_down: bool| {
            let lines = self.services.iter().filter(move |it| (it.ready == 0) == is_down);
            lines.map(|it| format!("service {}/{} has {}", it.namespace, it.name, it.words())).collect()
        };
        let name = |it: &HurtWorkload| format!("{} {}/{}", it.kind, it.namespace, it.name);
        let stuck = self.workloads.iter().filter_map(|it| {
            let node = it.stuck_on.first()?;
            let (pods, way_out) = (count(it.stranded_pods, "pod"), phrases::remedy(it.remedy?, node));
            Some(format!("{} cannot replace {pods} on {}; {way_out}", name(it), some_of(&it.stuck_on, 2)))
        });
        let held = self.workloads.iter().filter(|it| it.held_pods > 0).map(|it| {
            let holds: Vec<String> = it.holds.iter().map(ToString::to_string).collect();
            let is_alone = it.is_held_pod && it.held_pods == 1;
            let verb = if is_alone { "is".to_owned() } else { format!("has {}", count(it.held_pods, "pod")) };
            format!("{} {verb} waiting on {}", name(it), holds.join(" and "))
        });
        let harm = |tone, word, mut lines: Vec<String>| {
            if lines.len() > MOST_LINES + 1 {
                let more = lines.drain(MOST_LINES..).count();
                lines.push(format!("and {more} more, which JSON lists"));
            }
            Harm { tone, word, lines }
        };
        let zones = lost_zones.iter().map(|it| format!("zone {} has 0 of {} nodes Ready", it.name, it.nodes)).collect();
        let mut down = harm(Tone::Alarm, "Down", zones);
        down.lines.extend(harm(Tone::Alarm, "Down", services(true)).lines);
        [
            down,
            harm(Tone::Alarm, "Stuck", stuck.collect()),
            harm(Tone::Caution, "Hurt", services(false)),
            harm(Tone::Caution, "Held", held.collect()),
        ]
    }
}

impl ClusterStatus {
    pub fn harms(&self) -> [Harm; 4] {
        self.impact.harms(&self.lost_zones())
    }

    /// In a mass silence, the nodes of a zone that has none Ready are probably alive.
    pub fn lost_zones(&self) -> Vec<&ZoneReport> {
        let is_silence = self.is_held_by_mass_silence();
        self.zones.iter().filter(|zone| zone.is_lost() && !is_silence).collect()
    }

    pub fn is_held_by_mass_silence(&self) -> bool {
        groups::holds(&self.nodes).contains_key(&Hold::MassSilence)
    }

    /// The nodes whose pods may be hurt, most urgent first.
    pub fn nodes_with_impact(&self) -> Vec<String> {
        let has_impact = |node: &&NodeStatus| {
            node.report.is_troubled() || !node.report.taints.is_empty() || node.is_out_of_service()
        };
        self.nodes.iter().filter(has_impact).map(|node| node.report.name.clone()).collect()
    }

    pub fn add_impact(&mut self, found: &Surroundings, now: Now) {
        let nodes: BTreeMap<&str, &NodeStatus> =
            self.nodes.iter().map(|node| (node.report.name.as_str(), node)).collect();
        let is_silent = |name: &str| nodes.get(name).is_some_and(|node| node.report.is_silent());
        let services = found.services.iter().map(|(name, endpoints)| HurtService::new(name, endpoints, is_silent));
        let mut services: Vec<_> = services.filter(|it| it.ready == 0 || it.on_silent_nodes > 0).collect();
        // One that has no endpoint at all may only be scaled to nothing.
        services.sort_by_key(|it| {
            (
                it.on_silent_nodes == 0,
                it.endpoints == 0,
                (it.ready - it.ready_on_silent_nodes) * 100 / it.endpoints.max(1),
                std::cmp::Reverse(it.on_silent_nodes),
            )
        });

        let mut workloads = BTreeMap::<_, HurtWorkload>::new();
        for SurveyedPod { pod, workload: (kind, name) } in found.pods.values().flatten().chain(&found.stateful_pods) {
            let Some(&node) = nodes.get(&*pod.node) else { continue };
            let node = node.in_charge.as_ref().map_or(node, |(real, _)| real);
            let status = PodStatus::new(pod, Some(node), now);
            // A dry run's holds keep nothing back.
            let hold = status.hold.filter(|_| !node.is_dry_run && !pod.finished);
            let remedy = status.remedy.filter(|way| status.stuck || *way != Remedy::AwaitFence);
            if remedy.is_none() && hold.is_none() {
                continue;
            }
            let new = || HurtWorkload {
                kind: kind.clone(),
                namespace: status.namespace.clone(),
                name: name.clone(),
                ..HurtWorkload::default()
            };
            let workload = workloads.entry((&pod.namespace, kind, name)).or_insert_with(new);
            workload.stuck_pods += usize::from(status.stuck);
            workload.stranded_pods += usize::from(remedy.is_some());
            if workload.stuck_on.iter().all(|other| as_people_count(&status.node, other).is_lt()) {
                workload.remedy = remedy.or(workload.remedy);
            }
            workload.stuck_on.extend(remedy.map(|_| status.node));
            workload.held_pods += usize::from(hold.is_some());
            workload.is_held_pod |= hold.is_some() && kind == "pod" && *name == *pod.name;
            workload.holds.extend(hold);
        }
        let mut workloads: Vec<HurtWorkload> = workloads.into_values().collect();
        for workload in &mut workloads {
            workload.stuck_on.sort_by(|one, other| as_people_count(one, other));
            workload.stuck_on.dedup();
        }
        workloads.sort_by_key(|it| std::cmp::Reverse((it.stuck_pods, it.stranded_pods, it.held_pods)));
        self.impact = Impact { services, workloads };
        self.omissions.extend(found.omissions.iter().cloned());
    }
}
