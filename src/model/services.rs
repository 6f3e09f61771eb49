//! Services with their ready endpoints, looked up by pod. They are read on demand, and never watched.

use std::collections::BTreeMap;

use super::{ReadyPod, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    /// A traffic policy is `Local`, so some clients reach only the endpoints on their own node.
    pub is_local: bool,
    pub endpoints: Vec<ReadyPod>,
}

#[derive(Clone, Debug, Default)]
pub struct Services {
    all: Vec<Service>,
    /// The positions of each pod's Services, and of the pod among their endpoints.
    by_pod: BTreeMap<Uid, Vec<(usize, usize)>>,
}

impl Services {
    /// Only the endpoints that are `wanted` can be looked up. A Service without one is dropped.
    pub fn new(mut all: Vec<Service>, wanted: impl Fn(&ReadyPod) -> bool) -> Self {
        all.retain(|service| service.endpoints.iter().any(&wanted));
        let mut by_pod = BTreeMap::<Uid, Vec<_>>::new();
        for (position, service) in all.iter().enumerate() {
            for (place, endpoint) in service.endpoints.iter().enumerate().filter(|(_, endpoint)| wanted(endpoint)) {
                by_pod.entry(endpoint.uid.clone()).or_default().push((position, place));
            }
        }
        Self { all, by_pod }
    }

    /// Each Service of the pod, with the pod's endpoint in it.
    pub fn of(&self, pod: &Uid) -> impl Iterator<Item = (&Service, &ReadyPod)> {
        let places = self.by_pod.get(pod).into_iter().flatten();
        places.map(|(position, place)| (&self.all[*position], &self.all[*position].endpoints[*place]))
    }
}
