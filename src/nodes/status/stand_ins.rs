//! Pods of one node that the rules cannot tell apart share one fate, so a what-if plays only one of them.

use std::collections::BTreeMap;

use crate::model::{Effect, Name, Pod, Uid};

use super::gather::SurveyedCluster;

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
