//! What `status`, `explain` and the page show: a report joined with the cluster as it is now.
//! Its JSON is a promise, and fields are only ever added.

pub mod early;
mod forecast;
pub mod gather;
mod groups;
mod heartbeats;
mod impact;
mod join;
mod known;
pub mod page;
pub mod phrases;
pub mod readiness;
pub mod terminal;
mod warnings;
pub mod what_if;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::base::time::{Now, Wall};
use crate::model::{ConditionStatus, Labels, OUT_OF_SERVICE, Pod, Uid};

use super::engine::{Hold, Remedy, blocks_successor};
use super::report::{
    NodeReport, ReportedCause, ReportedDisagreement, ReportedFencing, ReportedPause, ReportedWitness, ZoneReport,
};

use self::early::Early;
use self::forecast::forecast;
use self::impact::Impact;
use self::what_if::WhatIf;

pub use self::impact::HurtService;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum View {
    Controller,
    Api,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub generated_at: Wall,
    pub view: View,
    pub view_detail: String,
    pub warnings: Vec<String>,
    /// What could not be read, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omissions: Vec<String>,
    #[serde(skip_serializing_if = "Impact::is_empty")]
    pub impact: Impact,
    /// The workload or Service that is explained.
    pub subject: Option<Subject>,
    pub what_if: Option<WhatIf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<TrueCondition>,
    pub pause: Option<ReportedPause>,
    pub fencing: Option<ReportedFencing>,
    pub witness: Option<ReportedWitness>,
    pub pools: Vec<PoolStatus>,
    pub zones: Vec<ZoneReport>,
    /// Soonest deadline first.
    pub nodes: Vec<NodeStatus>,
    pub pods: Vec<PodStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disagreements: Vec<ReportedDisagreement>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disagreement_causes: Vec<ReportedCause>,
}

/// A node condition that is True. It changes nothing that nodepulse does, unless stock has a taint for it.
#[derive(Clone, Debug, Serialize)]
pub struct TrueCondition {
    pub r#type: String,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub summary: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolStatus {
    pub name: String,
    pub selector: String,
    pub nodes: usize,
    pub settings: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    #[serde(flatten)]
    pub report: NodeReport,
    /// The node's times come from the API alone, not from the controller.
    pub estimated: bool,
    pub next: String,
    pub kubelet_alive: bool,
    pub grace_source: String,
    pub ready_since: Option<Wall>,
    /// This and `last_status_post` are on the API server's clock.
    pub last_renewal: Option<Wall>,
    pub last_status_post: Option<Wall>,
    pub clock_skew_seconds: Option<i64>,
    /// Every taint, whatever its effect.
    pub all_taints: Vec<String>,
    /// The types of its other conditions that are True.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub flapping: bool,
    /// What can be done about its hold.
    pub remedy: Option<String>,
    #[serde(skip)]
    pub pods_are_read: bool,
    /// Those whose volumes no other node can use, if its volumes are read.
    #[serde(skip)]
    pub tied_pods: Option<Vec<Uid>>,
    /// Its holds and times are only what nodepulse would do.
    #[serde(skip)]
    pub is_dry_run: bool,
    /// For a dry run's node, the same node under the controller in charge, and that controller's name.
    #[serde(skip)]
    pub in_charge: Option<(Box<NodeStatus>, &'static str)>,
    #[serde(skip)]
    pub labels: Labels,
    #[serde(skip)]
    pub toleration_cap: Option<Duration>,
    #[serde(skip)]
    pub pool_rules_out_suspects: bool,
    /// The times of evictions are estimates, as the controller that evicts did not report them.
    #[serde(skip)]
    pub evictions_estimated: bool,
}

impl NodeStatus {
    /// Whether the node is worth a line in `status`.
    pub fn is_notable(&self) -> bool {
        let report = &self.report;
        report.is_troubled()
            || report.timed_pods > 0
            || !report.stalls.is_empty()
            || report.fence.is_some()
            || self.flapping
    }

    /// As the engine's fact of this name, but from a report.
    fn strands_pods(&self) -> bool {
        self.report.quiet && self.report.ready == Some(ConditionStatus::Unknown) && !self.is_out_of_service()
    }

    /// What would free the pod, and whether its workload needs that.
    fn way_out(&self, pod: &Pod) -> (Remedy, bool) {
        let report = &self.report;
        let listed = report.stranded.iter().find(|it| *it.namespace == *pod.namespace && *it.pod == *pod.name);
        let answers = report.machine.as_ref().is_some_and(|machine| machine.answers);
        let unlisted = Remedy::of(pod, answers, self.tied_pods.as_ref().map(|tied| tied.contains(&pod.uid)), false);
        let remedy = listed.map(|it| it.remedy).filter(|it| *it != Remedy::CheckVolumes).unwrap_or(unlisted);
        (remedy, self.strands_pods() && (pod.stateful || listed.is_some()) && !pod.finished && !pod.force_deleted)
    }

    pub fn is_out_of_service(&self) -> bool {
        self.all_taints.iter().any(|taint| taint.starts_with(OUT_OF_SERVICE) && taint.ends_with(":NoExecute"))
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub ready: bool,
    pub terminating: bool,
    /// It is deleted, and its StatefulSet cannot replace it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stuck: bool,
    /// For a pod on a node that is Unknown, if no successor can start without it.
    pub remedy: Option<Remedy>,
    pub taint: Option<String>,
    /// When the pod's toleration runs out.
    pub due_at: Option<Wall>,
    /// `due_at`, or the end of a hold that is known to outlast it. Under any other hold this is the earliest time.
    pub evict_at: Option<Wall>,
    pub estimated: bool,
    pub hold: Option<Hold>,
    pub refusal: Option<String>,
    pub eviction: String,
    /// What the witness does, or would do, before the ordinary time.
    pub early: Option<Early>,
}

impl PodStatus {
    /// `node` is absent for a pod that is not bound, or whose node is gone.
    pub fn new(pod: &Pod, node: Option<&NodeStatus>, now: Now) -> Self {
        let live = node.filter(|_| !pod.terminating);
        let forecast = live.and_then(|node| forecast(&node.report, pod, node.toleration_cap, now));
        let mut refusals = live.into_iter().flat_map(|node| &node.report.refusals);
        let refusal = refusals.find(|refusal| *refusal.namespace == *pod.namespace && *refusal.pod == *pod.name);
        // A hold on the taint is a hold on the pod, unless the pod would tolerate that taint for ever.
        let before_taint = live.filter(|node| phrases::would_evict(node, pod)).and_then(|node| node.report.hold);
        let of_present_taint = forecast.as_ref().filter(|forecast| !forecast.expected_taint);
        let hold = of_present_taint.map_or(before_taint, |forecast| forecast.hold);
        let (way_out, is_needed) = node.map(|node| node.way_out(pod)).unwrap_or_default();
        let mut status = Self {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            node: pod.node.to_string(),
            ready: pod.ready,
            terminating: pod.terminating,
            stuck: node.is_some_and(NodeStatus::strands_pods) && blocks_successor(pod),
            remedy: is_needed.then_some(way_out),
            taint: forecast.as_ref().map(|forecast| forecast.taint.clone()),
            due_at: forecast.as_ref().map(|forecast| forecast.due_at),
            evict_at: forecast.as_ref().map(|forecast| forecast.evict_at),
            estimated: forecast
                .as_ref()
                .is_some_and(|forecast| forecast.expected_taint || live.is_some_and(|node| node.evictions_estimated)),
            hold,
            refusal: refusal.map(|refusal| refusal.cause.clone()),
            eviction: String::new(),
            early: None,
        };
        status.eviction = phrases::eviction(&status, node, forecast.as_ref(), way_out, now.wall);
        if let Some(node) = node.filter(|node| node.is_dry_run && !pod.terminating) {
            let real = node.in_charge.as_ref().map(|(real, who)| (Self::new(pod, Some(real), now).eviction, *who));
            status.eviction = phrases::in_a_dry_run(real, &status.eviction);
        }
        status
    }

    /// For a reader who may not see its node.
    pub fn alone(pod: &Pod, now: Now) -> Self {
        Self { eviction: phrases::eviction_unseen(pod), ..Self::new(pod, None, now) }
    }
}

impl ClusterStatus {
    /// Puts what the controller in charge does before what a dry run would do.
    pub fn set_beside(&mut self, in_charge: Self) {
        let who = if in_charge.view == View::Api { "kube-controller-manager" } else { "the leader" };
        let mut real: BTreeMap<String, NodeStatus> =
            in_charge.nodes.into_iter().map(|node| (node.report.name.clone(), node)).collect();
        for node in &mut self.nodes {
            node.in_charge = real.remove(&node.report.name).map(|real| (Box::new(real), who));
            node.next = phrases::next_step(node, self.generated_at);
        }
        let news: Vec<String> =
            in_charge.warnings.into_iter().filter(|warning| !self.warnings.contains(warning)).collect();
        self.warnings.extend(news);
    }

    pub fn needs_attention(&self) -> bool {
        !self.warnings.is_empty()
            || self.pause.is_some()
            || self.nodes.iter().any(|node| node.report.is_troubled() || node.is_out_of_service())
    }

    /// Equal for two looks between which only time and heartbeats have passed.
    pub fn fingerprint(&self) -> String {
        let nodes = self.nodes.iter().map(|NodeStatus { report, all_taints, kubelet_alive, .. }| {
            let pods = (
                report.timed_pods,
                report.stuck_pods,
                &report.stranded,
                report.due_pods,
                report.next_eviction_at.map(|at| at.timestamp()),
                &report.refusals,
            );
            format!(
                "{:?}",
                (
                    &report.name,
                    report.ready,
                    report.quiet,
                    report.hold,
                    &report.pool,
                    report.grace_seconds,
                    all_taints,
                    kubelet_alive,
                    (&report.fence, &report.machine),
                    pods
                )
            )
        });
        let pods = self.pods.iter().map(|pod| {
            let evict_at = pod.evict_at.filter(|_| !pod.estimated).map(|at| at.timestamp());
            format!(
                "{:?}",
                (
                    &pod.namespace,
                    &pod.name,
                    pod.ready,
                    pod.terminating,
                    &pod.taint,
                    evict_at,
                    pod.hold,
                    &pod.refusal,
                    &pod.early
                )
            )
        });
        let mut objects: Vec<String> = nodes.chain(pods).collect();
        objects.sort_unstable();
        format!(
            "{:?}",
            (
                self.view,
                &self.warnings,
                &self.pause,
                &self.pools,
                &self.zones,
                objects,
                self.disagreements.last(),
                &self.impact,
                &self.conditions,
                &self.subject,
                self.what_if.as_ref().map(WhatIf::fingerprint)
            )
        )
    }
}
