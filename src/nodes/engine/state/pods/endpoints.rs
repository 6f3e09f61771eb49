//! Which pods were ready endpoints of a Service, when those were last listed.

use std::collections::BTreeSet;

use crate::model::{EndpointSlice, ReadyPod, Uid};
use crate::nodes::engine::state::Cluster;

#[derive(Debug, Default)]
pub struct Endpoints {
    ready: BTreeSet<Uid>,
    /// Those of a Service that had a ready endpoint on a node that was heard.
    served_elsewhere: BTreeSet<Uid>,
}

impl Endpoints {
    pub fn of(slices: &[EndpointSlice], cluster: &Cluster) -> Self {
        let is_heard = |pod: &ReadyPod| {
            cluster.get(&pod.node).is_some_and(|record| !record.seat.is_quiet() && !record.node().is_unknown())
        };
        let served: BTreeSet<_> =
            slices.iter().filter(|it| it.ready.iter().any(is_heard)).map(|it| &it.service).collect();
        let pods = |slice: &EndpointSlice| slice.ready.iter().map(|pod| pod.uid.clone()).collect::<Vec<_>>();
        Self {
            ready: slices.iter().flat_map(pods).collect(),
            served_elsewhere: slices.iter().filter(|it| served.contains(&it.service)).flat_map(pods).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub fn contains(&self, pod: &Uid) -> bool {
        self.ready.contains(pod)
    }

    pub fn is_served_elsewhere(&self, pod: &Uid) -> bool {
        self.served_elsewhere.contains(pod)
    }
}
