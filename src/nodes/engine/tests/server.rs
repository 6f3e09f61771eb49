//! A model of the API server: versioned objects, a log for watches, and a record of the truth.

mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::{Mono, Wall};
use crate::model::*;
use crate::nodes::config::ledger::{Ledger, StoredLedger};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;
use crate::nodes::daemon::requests::{Write, request_for};
use crate::nodes::engine::protocol::{
    Action, ApiRead, ApiWrite, Eviction, Fact, Failure, FailureKind, Found, Input, NodeRef, Order, Outcome, Verdict,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Nodes,
    Leases,
    Pods,
    Pause,
    Policy,
    Ledger,
}

/// What is watched without a fencing file.
pub const KINDS: [Kind; 5] = [Kind::Nodes, Kind::Leases, Kind::Pods, Kind::Pause, Kind::Policy];
pub const ALL_KINDS: [Kind; 6] = [Kind::Nodes, Kind::Leases, Kind::Pods, Kind::Pause, Kind::Policy, Kind::Ledger];

#[derive(Default)]
pub struct Server {
    pub now: Option<Mono>,
    pub version: Version,
    pub nodes: BTreeMap<Name, Node>,
    pub leases: BTreeMap<Name, Lease>,
    pub pods: BTreeMap<Name, Pod>,
    pub pause: Option<(Pause, Version)>,
    pub policy: Arc<Policy>,
    pub ledger: Option<StoredLedger>,
    /// When the ledger's halt was stored.
    pub halted_at: Option<Mono>,
    pub attachments: Vec<VolumeAttachment>,
    pub placements: BTreeMap<Uid, Placement>,
    /// The pods that a finalizer keeps.
    pub finalized: BTreeSet<Name>,
    /// Each Service, with a pod that it selects.
    pub endpoints: BTreeSet<(Name, Name)>,
    pub local_services: BTreeSet<Name>,
    /// The pods that have a name of their own in a headless Service.
    pub named: BTreeSet<Name>,
    /// By pod. A Deployment's pods are those whose names are alike up to the first dash.
    pub profiles: BTreeMap<Name, Profile>,
    /// The pods whose eviction a budget refuses.
    pub budgeted: BTreeSet<Name>,
    /// By kind.
    pub log: [Vec<(Mono, Input)>; 6],
    /// Edits the JSON of each write, to show that the oracle judges what is really sent.
    pub tamper: Option<fn(String) -> String>,
    /// The truth, which no replica sees: each node's heartbeats, and when each NoExecute taint really began.
    pub heartbeats: BTreeMap<Name, Vec<Mono>>,
    pub taint_starts: BTreeMap<(Name, Name), Mono>,
    /// When the write was sent that put a NoExecute taint on that node at that moment.
    pub taints_sent: BTreeMap<(Name, Mono), Mono>,
    pub bindings: BTreeMap<Uid, Mono>,
    /// Nodes whose kubelet has said that it is shutting down.
    pub shut_down: BTreeSet<Uid>,
    pub pod_names: BTreeSet<Box<str>>,
    pub node_history: BTreeMap<Version, Node>,
    /// The last version at which a node came or went, or changed its labels or its Ready status.
    pub roster_version: Version,
}

/// The two lifecycle taints run on one clock.
pub fn clock_of(key: &str) -> Name {
    if LifecycleTaint::of_key(key).is_some() { "lifecycle".into() } else { key.into() }
}

impl Server {
    fn next_version(&mut self) -> Version {
        self.version += 1;
        self.version
    }

    pub fn new_uid(&mut self) -> Uid {
        Uid::Uuid(u128::from(self.next_version()).to_be_bytes())
    }

    fn publish(&mut self, kind: Kind, input: Input) {
        self.log[kind as usize].push((self.now.unwrap(), input));
    }

    pub fn put_node(&mut self, mut node: Node) {
        let (now, name) = (self.now.unwrap(), node.name.clone());
        node.version = self.next_version();
        let posted = |node: &Node| {
            node.ready.filter(|ready| ready.status != ConditionStatus::Unknown).map(|ready| ready.heartbeat)
        };
        self.shut_down.extend(node.shutting_down.then(|| node.uid.clone()));
        let old = self.nodes.insert(name.clone(), node.clone());
        self.node_history.insert(node.version, node.clone());
        if old.as_ref().is_none_or(|old| (&old.labels, old.status()) != (&node.labels, node.status())) {
            self.roster_version = node.version;
        }
        if old.is_none_or(|old| posted(&node).is_some_and(|new| Some(new) != old.ready.map(|ready| ready.heartbeat))) {
            self.heartbeats.entry(name.clone()).or_default().push(now);
        }
        let clocks: Vec<Name> = node
            .taints
            .iter()
            .filter(|taint| taint.effect == Effect::NoExecute)
            .map(|taint| clock_of(&taint.key))
            .collect();
        self.taint_starts.retain(|(of, clock), _| *of != name || clocks.contains(clock));
        for clock in clocks {
            self.taint_starts.entry((name.clone(), clock)).or_insert(now);
        }
        self.publish(Kind::Nodes, Input::Node(Change::Updated(node)));
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Node)) {
        let mut node = self.nodes[name].clone();
        edit(&mut node);
        self.put_node(node);
    }

    pub fn delete_node(&mut self, name: &str) {
        let node = Node { version: self.next_version(), ..self.nodes.remove(name).unwrap() };
        self.roster_version = node.version;
        self.taint_starts.retain(|(of, _), _| **of != *name);
        self.publish(Kind::Nodes, Input::Node(Change::Deleted(node)));
    }

    pub fn put_lease(&mut self, name: &Name, renew_time: Option<Wall>) {
        let lease = Lease { name: name.clone(), version: self.next_version(), renew_time };
        if self.leases.insert(name.clone(), lease.clone()).is_none_or(|old| old.renew_time != renew_time) {
            self.heartbeats.entry(name.clone()).or_default().push(self.now.unwrap());
        }
        self.publish(Kind::Leases, Input::Lease(Change::Updated(lease)));
    }

    pub fn delete_lease(&mut self, name: &str) {
        let lease = Lease { version: self.next_version(), ..self.leases.remove(name).unwrap() };
        self.publish(Kind::Leases, Input::Lease(Change::Deleted(lease)));
    }

    pub fn put_pod(&mut self, mut pod: Pod) {
        pod.version = self.next_version();
        self.pod_names.insert(pod.name.clone());
        self.bindings.entry(pod.uid.clone()).or_insert(self.now.unwrap());
        self.pods.insert((*pod.name).into(), pod.clone());
        self.publish(Kind::Pods, Input::Pod(Change::Updated(pod)));
    }

    pub fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) {
        let mut pod = self.pods[name].clone();
        edit(&mut pod);
        self.put_pod(pod);
    }

    pub fn remove_pod(&mut self, name: &str) {
        if self.finalized.contains(name) {
            return;
        }
        let pod = Pod { version: self.next_version(), ..self.pods.remove(name).unwrap() };
        self.publish(Kind::Pods, Input::Pod(Change::Deleted(pod)));
    }

    pub fn set_pause(&mut self, pause: Option<Pause>) {
        let version = self.next_version();
        self.pause = pause.clone().map(|pause| (pause, version));
        self.publish(Kind::Pause, Input::Pause { pause, version, listed: false });
    }

    pub fn set_policy(&mut self, policy: Policy) {
        self.policy = Arc::new(policy);
        self.publish(Kind::Policy, Input::Policy(self.policy.clone()));
    }

    pub fn set_ledger(&mut self, ledger: Ledger) {
        self.halted_at = ledger.halt.as_ref().and(self.halted_at.or(self.now));
        self.replace_ledger(Some(Ok(Some(ledger))));
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger.clone().and_then(|stored| stored.ledger.unwrap()).unwrap_or_default()
    }

    /// `None` deletes the ConfigMap.
    pub fn replace_ledger(&mut self, content: Option<Result<Option<Ledger>, String>>) {
        let version = self.next_version();
        self.ledger = content.map(|ledger| StoredLedger { ledger, exists: true, version });
        let stored = Box::new(self.ledger.clone().unwrap_or(StoredLedger::absent(version)));
        self.publish(Kind::Ledger, Input::Ledger { stored, listed: false });
    }

    pub fn list(&self, kind: Kind) -> Vec<Input> {
        fn steps<T: Clone>(server: &Server, objects: &BTreeMap<Name, T>, wrap: fn(Change<T>) -> Input) -> Vec<Input> {
            let listed = objects.values().map(|object| Change::Listed(object.clone(), server.now.unwrap()));
            let end = Change::ListFinished(server.version, Unreadable::default());
            std::iter::once(Change::ListStarted).chain(listed).chain([end]).map(wrap).collect()
        }
        match kind {
            Kind::Nodes => steps(self, &self.nodes, Input::Node),
            Kind::Leases => steps(self, &self.leases, Input::Lease),
            Kind::Pods => steps(self, &self.pods, Input::Pod),
            Kind::Pause => {
                vec![Input::Pause {
                    pause: self.pause.clone().map(|(pause, _)| pause),
                    version: self.version,
                    listed: true,
                }]
            }
            Kind::Policy => vec![Input::Policy(self.policy.clone())],
            Kind::Ledger => {
                let stored = self.ledger.clone().unwrap_or(StoredLedger::absent(self.version));
                vec![Input::Ledger { stored: Box::new(stored), listed: true }]
            }
        }
    }

    /// One for each endpoint.
    pub fn endpoint_slices(&self) -> Vec<EndpointSlice> {
        let slice = |(service, pod): &(Name, Name)| {
            let pod = self.pods.get(pod).filter(|pod| pod.ready)?;
            let ready = vec![ReadyPod {
                uid: pod.uid.clone(),
                node: pod.node.clone(),
                has_own_name: self.named.contains(&*pod.name),
            }];
            Some(EndpointSlice { service: (pod.namespace.clone(), service.clone()), ready })
        };
        self.endpoints.iter().filter_map(slice).collect()
    }

    fn services(&self) -> Vec<Service> {
        let mut services = BTreeMap::new();
        for EndpointSlice { service: (_, name), ready } in self.endpoint_slices() {
            let empty = Service { is_local: self.local_services.contains(&name), endpoints: Vec::new() };
            services.entry(name).or_insert(empty).endpoints.extend(ready);
        }
        services.into_values().collect()
    }

    fn profile(&self, pod: &Pod) -> Option<Profile> {
        let mut profile = self.profiles.get(&*pod.name)?.clone();
        let is_alike = |other: &&Pod| other.ready && other.name.split('-').next() == pod.name.split('-').next();
        if let Ok(Owner { deployment: Some(deployment), .. }) = &mut profile.owner {
            deployment.ready_pods =
                self.pods.values().filter(is_alike).map(|it| (it.node.clone(), it.uid.clone())).collect();
        }
        Some(profile)
    }

    fn node_fact(&self, node: &NodeRef) -> Fact {
        self.nodes
            .get(&node.name)
            .cloned()
            .map_or_else(|| Fact::NodeGone { name: node.name.clone(), uid: node.uid.clone() }, Fact::Node)
    }

    pub fn execute(&mut self, order: &Order) -> Outcome {
        let lease = |node: &NodeRef| self.leases.get(&node.name).cloned().map(Fact::Lease);
        match &order.action {
            Action::Read(ApiRead::Probe) | Action::Write(ApiWrite::ProbeWrite(_)) => Outcome::Done(Vec::new()),
            Action::Read(ApiRead::ListEndpoints) => {
                Outcome::Done(vec![Fact::Found(Found::Endpoints(self.endpoint_slices()))])
            }
            Action::Read(ApiRead::ListAttachments) => {
                Outcome::Done(vec![Fact::Found(Found::Attachments(self.attachments.clone()))])
            }
            Action::Read(ApiRead::ReadVolumes(node)) => {
                let plain = |pod: &Pod| Placement::of(pod.uid.clone());
                let pods = self.pods.values().filter(|pod| pod.node == node.name);
                let placements = pods.map(|pod| self.placements.get(&pod.uid).cloned().unwrap_or_else(|| plain(pod)));
                Outcome::Done(vec![Fact::Found(Found::Placements(node.name.clone(), placements.collect()))])
            }
            Action::Read(ApiRead::ListServices) => Outcome::Done(vec![Fact::Found(Found::Services(self.services()))]),
            Action::Read(ApiRead::ReadOwners(node)) => {
                let profiles =
                    self.pods.values().filter(|pod| pod.node == node.name).filter_map(|pod| self.profile(pod));
                Outcome::Done(vec![Fact::Found(Found::Profiles(node.name.clone(), profiles.collect()))])
            }
            Action::Write(ApiWrite::ReplaceEarly(pod)) if self.budgeted.contains(&*pod.name) => {
                Outcome::Failed(Failure { kind: FailureKind::Refusal, message: "its budget".into(), retry_after: None })
            }
            Action::Device(..) => panic!("this is for a device: {}", order.action),
            Action::Write(ApiWrite::StoreLedger(write)) => {
                if self.ledger.is_none() {
                    self.replace_ledger(Some(Ok(None)));
                }
                let written = write.replaces.is_some() && self.apply(&self.request_for(order));
                let facts = vec![Fact::Ledger(Box::new(self.ledger.clone().unwrap()))];
                if written { Outcome::Done(facts) } else { Outcome::Stale(facts) }
            }
            Action::Read(ApiRead::ReadLease(node)) => Outcome::Done(lease(node).into_iter().collect()),
            Action::Read(ApiRead::ListLeases) => {
                Outcome::Done(vec![Fact::AllLeases(self.leases.values().cloned().collect(), Unreadable::default())])
            }
            Action::Read(ApiRead::ConfirmSilence(node)) => {
                Outcome::Done([self.node_fact(node)].into_iter().chain(lease(node)).collect())
            }
            Action::Read(ApiRead::ConfirmTaints(node)) => Outcome::Done(
                [self.node_fact(node)]
                    .into_iter()
                    .chain(lease(node))
                    .chain(self.pause.clone().map(|(pause, version)| Fact::Pause(pause, version)))
                    .collect(),
            ),
            Action::Write(ApiWrite::MarkUnknown(Verdict { node, .. }))
            | Action::Write(ApiWrite::PatchNode { node, .. }) => {
                let written = self.apply(&self.request_for(order));
                let facts = vec![self.node_fact(node)];
                if written { Outcome::Done(facts) } else { Outcome::Stale(facts) }
            }
            Action::Write(
                ApiWrite::MarkPodNotReady(pod) | ApiWrite::MarkEndpointNotReady(pod) | ApiWrite::ReplaceEarly(pod),
            )
            | Action::Write(ApiWrite::MarkDisruptionTarget(Eviction { pod, .. }))
            | Action::Write(ApiWrite::DeletePod(Eviction { pod, .. })) => {
                let written = self.apply(&self.request_for(order));
                match self.pods.get(&*pod.name) {
                    _ if written
                        && matches!(
                            order.action,
                            Action::Write(ApiWrite::DeletePod(_) | ApiWrite::ReplaceEarly(_))
                        ) =>
                    {
                        Outcome::Done(Vec::new())
                    }
                    Some(stored) if written => Outcome::Done(vec![Fact::Pod(stored.clone())]),
                    Some(stored) if stored.uid == pod.uid => Outcome::Stale(vec![Fact::Pod(stored.clone())]),
                    _ => Outcome::Stale(vec![Fact::PodGone { node: pod.node.clone(), uid: pod.uid.clone() }]),
                }
            }
        }
    }

    fn request_for(&self, order: &Order) -> Write {
        let Action::Write(write) = &order.action else { panic!("it is no write: {}", order.action) };
        let mut write = request_for(write, order.stamp).unwrap();
        if let Some(tamper) = self.tamper {
            write.body = serde_json::from_str(&tamper(write.body.to_string())).unwrap();
        }
        write
    }
}
