//! What a run of the simulator creates.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use crate::model::names::{is_dns_label, label_key, label_value};

use super::LABEL;

const MOST_NODES: u32 = 50_000;
const MOST_PODS_A_NODE: u32 = 1000;
const LONGEST_NAME: usize = 50;
const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_secs(86_400);

/// The default is three nodes, `sim-0` to `sim-2`, in one zone and without pods.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) name: String,
    pub(super) nodes: u32,
    pub(super) zones: u32,
    pub(super) pods: u32,
    pub(super) renew_interval: Duration,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) namespace: Option<String>,
    pub(super) schedulable: bool,
    pub(super) full_size: bool,
    pub(super) run_all_pods: bool,
    pub(super) capacity: BTreeMap<String, String>,
    pub(super) kubelet_address: Option<SocketAddrV4>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: "sim".to_owned(),
            nodes: 3,
            zones: 1,
            pods: 0,
            renew_interval: Duration::from_secs(10),
            labels: BTreeMap::new(),
            namespace: None,
            schedulable: false,
            full_size: false,
            run_all_pods: false,
            capacity: BTreeMap::new(),
            kubelet_address: None,
        }
    }
}

impl Options {
    /// The prefix of nodes and zones, so that runs can share a cluster.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How many nodes: `NAME-0`, `NAME-1` and so on.
    pub fn nodes(self, nodes: u32) -> Self {
        Self { nodes, ..self }
    }

    /// How many zones, `NAME-a`, `NAME-b` and so on, the nodes are dealt to in turn.
    pub fn zones(self, zones: u32) -> Self {
        Self { zones, ..self }
    }

    /// How many pods each node gets: `NODE-pod-0` and so on.
    pub fn pods(self, pods: u32) -> Self {
        Self { pods, ..self }
    }

    /// How often a kubelet renews its Lease and checks its status. A real one takes 10 s, as is the default.
    pub fn renew_interval(self, renew_interval: Duration) -> Self {
        Self { renew_interval, ..self }
    }

    /// One more label for every node.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Where the pods go. The default is the client's namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Whether nodes offer pod slots to a scheduler.
    pub fn schedulable(self, schedulable: bool) -> Self {
        Self { schedulable, ..self }
    }

    /// Whether nodes and pods are as large as real ones, with images, environment and probes.
    pub fn full_size(self, full_size: bool) -> Self {
        Self { full_size, ..self }
    }

    /// Whether nodes go untainted, offer pod slots and run any pod. The cluster must then have no real node.
    pub fn run_all_pods(self, run_all_pods: bool) -> Self {
        Self { run_all_pods, ..self }
    }

    /// How much of a resource every node has, such as `cpu` and `4`, or `nvidia.com/gpu` and `8`.
    pub fn capacity(mut self, resource: impl Into<String>, quantity: impl Into<String>) -> Self {
        self.capacity.insert(resource.into(), quantity.into());
        self
    }

    /// Where the first kubelet listens, such as `127.77.0.1:10250`. The others take the next addresses, which must all
    /// be this machine's. A witness dials them only if its `--witness-cidrs` names them.
    pub fn kubelet_address(self, first: SocketAddrV4) -> Self {
        Self { kubelet_address: Some(first), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let require = |holds: bool, otherwise: String| if holds { Ok(()) } else { Err(otherwise) };
        let name_fits = is_dns_label(&self.name) && self.name.len() <= LONGEST_NAME;
        require(
            name_fits,
            format!("the name {:?} must be up to {LONGEST_NAME} lower-case letters, digits and '-'", self.name),
        )?;
        require((1..=MOST_NODES).contains(&self.nodes), format!("there must be 1 to {MOST_NODES} nodes"))?;
        require(
            (1..=self.nodes).contains(&self.zones),
            "there must be at least one zone, and no more zones than nodes".into(),
        )?;
        require(self.pods <= MOST_PODS_A_NODE, format!("a node can have at most {MOST_PODS_A_NODE} pods"))?;
        require(INTERVALS.contains(&self.renew_interval), "the renew interval must be from 10ms to 24h".into())?;
        require(!self.labels.contains_key(LABEL), format!("the label {LABEL} is the simulator's own"))?;
        let is_definite = self.kubelet_address.is_none_or(|it| !it.ip().is_unspecified() && it.port() != 0);
        require(is_definite, "the kubelets need an address and a port of their own, such as 127.77.0.1:10250".into())?;
        for (resource, quantity) in &self.capacity {
            label_key(resource)?;
            let is_number = quantity.starts_with(|first: char| first.is_ascii_digit());
            require(is_number, format!("the capacity of {resource} must be a quantity, such as 4 or 16Gi"))?;
        }
        self.labels.iter().try_for_each(|(key, value)| label_key(key).and(label_value(value)).map(drop))
    }

    pub(super) fn node_name(&self, index: u32) -> String {
        format!("{}-{index}", self.name)
    }

    pub(super) fn zone_name(&self, node_index: u32) -> String {
        let zone = node_index % self.zones;
        match ('a'..='z').nth(zone as usize) {
            Some(letter) => format!("{}-{letter}", self.name),
            None => format!("{}-z{zone}", self.name),
        }
    }
}
