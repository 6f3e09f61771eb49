//! What would happen if a zone died now. The real engine plays it on virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::SubsecRound;
use serde::Serialize;

use crate::base::text::as_people_count;
use crate::base::time::{Mono, Now, Wall};
use crate::model::{Effect, Name, Node, Pod, Uid, zone_name};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::{Future, Hold, Tolerance, blocks_successor};

use super::gather::{Endpoint, Reported, Services, SurveyedCluster};
use super::join::choose_view;
use super::known::KnownConfig;
use super::{ClusterStatus, phrases};

/// Nothing else depends on the monitor period, and a probe every few seconds for a week would take long to play.
const PROBE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WhatIf {
    pub zone: String,
    pub nodes: usize,
    pub pods: usize,
    pub brakes: Vec<Brake>,
    /// `null` while the witness is off.
    pub suspects: Option<Span>,
    pub verdicts: Span,
    pub no_execute_taints: Span,
    pub marks: Span,
    pub evictions: Span,
    /// Pods that a hold would keep on their dead nodes until somebody steps in.
    pub held_pods: usize,
    /// The Services whose ready endpoints are all in the zone. `null` if they cannot be read.
    pub lost_services: Option<Vec<String>>,
    pub stuck_pods: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Brake {
    pub hold: Hold,
    pub nodes: usize,
    /// It would not end by itself.
    pub lasts: bool,
    pub remedy: String,
}

/// How many would come, and when.
#[derive(Clone, Debug, Serialize)]
pub struct Span {
    pub count: usize,
    pub first: Option<Wall>,
    pub last: Option<Wall>,
}

impl Span {
    fn of<'a>(times: impl Iterator<Item = &'a Mono>, now: Now) -> Self {
        let times: Vec<Wall> = times.filter_map(|at| Some(now.wall_at(*at)?.round_subsecs(0))).collect();
        Self { count: times.len(), first: times.iter().min().copied(), last: times.iter().max().copied() }
    }
}

impl WhatIf {
    /// Equal for two looks between which only time has passed.
    pub fn fingerprint(&self) -> String {
        format!("{:?}", (self.nodes, self.pods, &self.brakes, self.held_pods, &self.lost_services, &self.stuck_pods))
    }
}

impl ClusterStatus {
    /// `cluster` must hold the pods of the zone's nodes.
    pub fn play_loss_of(
        &self,
        zone: &str,
        reported: &Reported,
        cluster: &SurveyedCluster,
        services: Option<&Services>,
        stock_grace: Option<Duration>,
        now: Now,
    ) -> WhatIf {
        let report = choose_view(reported, stock_grace, now.wall).0.map(KnownConfig::of);
        let mut config = match report {
            Some(config) if config.settings.lifecycle => config,
            Some(config) => KnownConfig::stock(stock_grace, Some(cluster), &config.settings),
            None => KnownConfig::stock(stock_grace, Some(cluster), &Settings::default()),
        };
        config.settings = Settings {
            eviction: true,
            witness: self.witness.is_some(),
            monitor_period: PROBE_EVERY,
            ..config.settings
        };
        let is_lost = |node: &Node| zone_name(&node.zone_key()) == zone;
        let quiet: BTreeSet<&str> =
            self.nodes.iter().filter(|node| node.report.quiet).map(|node| &*node.report.name).collect();
        let lives_on = |node: &Node| !is_lost(node) && !quiet.contains(&*node.name);
        let stand_ins = StandIns::choose(cluster);
        let is_covered = |node: &Node| {
            (is_lost(node) || lives_on(node)) && self.witness.as_ref().is_some_and(|it| it.covers(&node.name).is_ok())
        };
        let future = config.engine(cluster, stand_ins.played(), lives_on, is_covered, now).run_ahead(now);

        let lost: BTreeSet<&Name> =
            cluster.nodes.iter().map(|it| &it.node).filter(|node| is_lost(node)).map(|node| &node.name).collect();
        let pods: Vec<&Pod> =
            lost.iter().filter_map(|node| cluster.pods.get(*node)).flatten().filter(|pod| !pod.finished).collect();
        let is_evicted = |pod: &Pod| pod.terminating || future.evictions.contains_key(stand_ins.of(pod));
        let stuck =
            pods.iter().filter(|pod| blocks_successor(&Pod { terminating: is_evicted(pod), ..(**pod).clone() }));
        let mut stuck_pods: Vec<String> = stuck.map(|pod| pod.full_name()).collect();
        stuck_pods.sort_by(|one, other| as_people_count(one, other));
        WhatIf {
            zone: zone.to_owned(),
            nodes: lost.len(),
            pods: pods.len(),
            brakes: brakes(&future, &lost, zone),
            suspects: self
                .witness
                .as_ref()
                .map(|_| Span::of(lost.iter().filter_map(|it| future.suspects.get(*it)), now)),
            verdicts: Span::of(lost.iter().filter_map(|node| future.verdicts.get(*node)), now),
            no_execute_taints: Span::of(lost.iter().filter_map(|node| future.no_execute_taints.get(*node)), now),
            marks: Span::of(pods.iter().filter_map(|pod| future.marks.get(stand_ins.of(pod))), now),
            evictions: Span::of(pods.iter().filter_map(|pod| future.evictions.get(stand_ins.of(pod))), now),
            held_pods: pods
                .iter()
                .filter(|pod| !is_evicted(pod) && phrases::tolerance(pod, None) != Tolerance::Endless)
                .count(),
            lost_services: services.map(|services| lost_services(services, &lost, &quiet)),
            stuck_pods,
        }
    }
}

fn brakes(future: &Future, lost: &BTreeSet<&Name>, zone: &str) -> Vec<Brake> {
    let mut nodes = BTreeMap::new();
    for (_, hold) in future.holds.iter().filter(|(node, _)| lost.contains(node)) {
        *nodes.entry(*hold).or_default() += 1;
    }
    let at_the_end = future.nodes.iter().filter(|(node, _)| lost.contains(node));
    let lasting: BTreeSet<_> =
        at_the_end.filter_map(|(_, view)| Some(view.detail.as_ref()?.hold.as_ref()?.hold)).collect();
    let remedy = |hold: Hold| hold.remedy(lost.first().map_or("", |node| node), zone);
    let brake = |(hold, nodes)| Brake { hold, nodes, lasts: lasting.contains(&hold), remedy: remedy(hold) };
    nodes.into_iter().map(brake).collect()
}

fn lost_services(services: &Services, lost: &BTreeSet<&Name>, quiet: &BTreeSet<&str>) -> Vec<String> {
    let doomed = services.iter().filter(|(_, endpoints)| {
        let nodes = || endpoints.values().filter(|endpoint| endpoint.ready).map(|endpoint| &endpoint.node);
        let served_there = |it: &Endpoint| lost.contains(&it.node) && (it.ready || quiet.contains(&*it.node));
        endpoints.values().any(served_there) && nodes().all(|node| lost.contains(node) || quiet.contains(&**node))
    });
    doomed.map(|((namespace, name), _)| format!("{namespace}/{name}")).collect()
}

/// Pods of one node that the rules cannot tell apart share one fate, so only one of them is played.
#[derive(Default)]
pub struct StandIns<'a> {
    played: Vec<&'a Pod>,
    by_pod: BTreeMap<&'a Uid, &'a Uid>,
}

impl<'a> StandIns<'a> {
    pub fn choose(cluster: &'a SurveyedCluster) -> Self {
        let mut stand_ins = Self::default();
        for node in cluster.nodes.iter().map(|surveyed| &surveyed.node) {
            let is_tainted = node.taints.iter().any(|taint| taint.effect == Effect::NoExecute);
            let mut kinds: Vec<(Pod, &Uid)> = Vec::new();
            for pod in cluster.pods.get(&node.name).into_iter().flatten() {
                let kind = as_rules_see(pod, is_tainted);
                if let Some((_, stand_in)) = kinds.iter().find(|(known, _)| *known == kind) {
                    stand_ins.by_pod.insert(&pod.uid, stand_in);
                } else {
                    kinds.push((kind, &pod.uid));
                    stand_ins.played.push(pod);
                }
            }
        }
        stand_ins
    }

    pub fn played(&self) -> impl Iterator<Item = &'a Pod> {
        self.played.iter().copied()
    }

    /// The played pod whose fate this one shares. It may be the pod itself.
    pub fn of(&self, pod: &'a Pod) -> &'a Uid {
        self.by_pod.get(&pod.uid).copied().unwrap_or(&pod.uid)
    }
}

/// Only the fields named here are blanked, so a new field keeps pods apart.
fn as_rules_see(pod: &Pod, node_is_tainted: bool) -> Pod {
    Pod {
        namespace: Name::default(),
        name: Box::default(),
        uid: Uid::Uuid([0; 16]),
        version: 0,
        generation: 0,
        // The engine takes no binding to be later than now, so a taint that is still to come starts after them all.
        bound: pod.bound.filter(|_| node_is_tainted),
        ..pod.clone()
    }
}
