//! Pods of one node that the rules cannot tell apart share one fate, so a what-if plays only one of them.

use std::collections::BTreeMap;

use crate::model::{Effect, Node, Pod, Uid};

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
            let first_of_node = stand_ins.played.len();
            for pod in cluster.pods.get(&node.name).into_iter().flatten() {
                let twin = stand_ins.played[first_of_node..].iter().find(|played| are_alike(played, pod, node));
                match twin {
                    Some(twin) => stand_ins.by_pod.extend([(&pod.uid, &twin.uid)]),
                    None => stand_ins.played.push(pod),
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

/// The fields that may differ are named, so that one which a later rule brings keeps pods apart.
fn are_alike(one: &Pod, other: &Pod, node: &Node) -> bool {
    // A taint that is still to come starts after every binding.
    let is_tainted = node.taints.iter().any(|taint| taint.effect == Effect::NoExecute);
    let bound = if is_tainted { other.bound } else { one.bound };
    let Pod { namespace, name, uid, version, generation, .. } = one.clone();
    *one == Pod { namespace, name, uid, version, generation, bound, ..other.clone() }
}
