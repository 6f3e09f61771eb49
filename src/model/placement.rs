//! A pod's volumes, and the nodes on which its successor could run. They are read on demand, and never cached.

use std::collections::BTreeSet;

use super::selector::Selector;
use super::{Effect, Labels, Name, Node, Taint, Toleration, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub pod: Uid,
    /// The PersistentVolumes. `None` is a disk that the pod's own spec names.
    pub volumes: Vec<Option<Name>>,
    /// One of them can be written by only one node, so no successor starts while it is attached.
    pub has_single_writer: bool,
    /// One of them is a directory on the node.
    pub has_host_path: bool,
    /// What the pod, and the zones of its volumes, ask of a node. One term of each must match.
    pub affinities: Vec<Vec<NodeTerm>>,
    /// The same for the volumes that are on certain nodes.
    pub volume_affinities: Vec<Vec<NodeTerm>>,
    /// The topology keys of its required anti-affinity to the other pods of its workload.
    pub apart_by: Vec<Name>,
    /// Each with its effect. `None` stands for every effect.
    pub tolerations: Vec<(Toleration, Option<Effect>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeTerm {
    pub labels: Selector,
    pub fields: Selector,
}

impl NodeTerm {
    fn matches(&self, node: &Node) -> bool {
        let fields = || Labels::from_iter([("metadata.name", &*node.name)]);
        self.labels.matches(&node.labels) && (self.fields.is_everything() || self.fields.matches(&fields()))
    }
}

fn allows(affinities: &[Vec<NodeTerm>], node: &Node) -> bool {
    affinities.iter().all(|terms| terms.iter().any(|term| term.matches(node)))
}

impl Placement {
    /// A pod with no volume, which asks nothing of a node.
    pub fn of(pod: Uid) -> Self {
        Self {
            pod,
            volumes: Vec::new(),
            has_single_writer: false,
            has_host_path: false,
            affinities: Vec::new(),
            volume_affinities: Vec::new(),
            apart_by: Vec::new(),
            tolerations: Vec::new(),
        }
    }

    /// Whether the scheduler's rules for volumes, affinity and taints let a successor onto another node. `siblings` are
    /// the nodes of its workload's other pods.
    pub fn fits<'a>(&'a self, siblings: impl Iterator<Item = &'a Node>) -> impl Fn(&Node) -> bool {
        let siblings = siblings.take(if self.apart_by.is_empty() { 0 } else { usize::MAX });
        let taken: BTreeSet<_> = siblings.flat_map(|node| self.domains(node)).collect();
        move |node| {
            self.is_reached_from(node)
                && allows(&self.affinities, node)
                && node.repelling_taints().all(|taint| self.tolerates(taint))
                && self.domains(node).all(|domain| !taken.contains(&domain))
        }
    }

    /// Whether it has a volume that none of these other nodes can use.
    pub fn is_tied<'a>(&self, mut others: impl Iterator<Item = &'a Node>) -> bool {
        (self.has_host_path || !self.volume_affinities.is_empty()) && !others.any(|node| self.is_reached_from(node))
    }

    fn domains<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.apart_by.iter().filter_map(|key| Some((&**key, node.labels.get(key)?)))
    }

    fn is_reached_from(&self, other: &Node) -> bool {
        !self.has_host_path && allows(&self.volume_affinities, other)
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|(toleration, effect)| {
            effect.is_none_or(|effect| effect == taint.effect) && toleration.matches(&taint.key, &taint.value)
        })
    }
}
