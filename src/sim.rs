//! Simulated kubelets, for e2e suites that stall them. They need nothing but an API server.
//!
//! ```no_run
//! use nodepulse::sim::{Fault, Options, Sim};
//!
//! # async fn suite(client: kube::Client) -> Result<(), nodepulse::sim::Error> {
//! let sim = Sim::start(client, Options::default().nodes(6).zones(3).pods(2)).await?;
//! sim.fault("sim-3", Fault::Stall).await?;
//! // Check here how your system takes the loss of sim-3.
//! assert_eq!(sim.late_renewals(), 0, "the machine was too slow for this test");
//! sim.stop().await
//! # }
//! ```

mod addresses;
mod fault;
mod kubelet;
mod manifests;
mod objects;
mod options;
mod pending;
mod pod_status;
mod pod_workers;
mod port;
pub(crate) mod seen;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api::client::{Api, Call, Patch};
use crate::api::error::ApiError;
use crate::api::informer::{self, Informer};
use crate::api::paths;
use crate::api::wire::Resource;
use crate::base::text::count;
use crate::model::{Change, Name, Node};
use crate::runtime::clock::Clock;
use crate::runtime::open_files;

use self::addresses::Addresses;
use self::kubelet::Kubelet;
use self::objects::Objects;
use self::pending::PendingPods;
use self::port::Port;
use self::seen::{SeenNode, SeenPod};

pub use self::fault::{ConditionType, Fault};
pub(crate) use self::objects::{Cleaned, clean};
pub use self::options::Options;

const LABEL: &str = crate::model::SIM_LABEL;
const FAULT_ANNOTATION: &str = "nodepulse.io/fault";
const APPLIED_ANNOTATION: &str = "nodepulse.io/fault-applied";

const APPLY_TIMEOUT: Duration = Duration::from_secs(60);

/// Why the simulator could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn doing(what: impl std::fmt::Display) -> impl FnOnce(ApiError) -> Self {
        move |error| Self(format!("cannot {what}: {error}"))
    }
}

/// One line of `nodepulse sim`'s output.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "lowercase", rename_all_fields = "camelCase")]
pub(crate) enum Event {
    Ready { nodes: u32, pods: u64 },
    Fault { node: Name, fault: String, last_heartbeat: String },
    Late { node: Name, late_seconds: f64 },
    Pending { pod: String, message: String },
    Warning { message: String },
    Error { node: Name, message: String },
}

/// What all kubelets of one run share.
struct Shared {
    api: Api,
    options: Options,
    addresses: Addresses,
    late_renewals: AtomicU64,
    tell: Box<dyn Fn(Event) + Send + Sync>,
}

type Kubelets = BTreeMap<Name, Arc<Kubelet>>;

/// Running kubelets. Dropping this stops them, and only [`Sim::stop`] also deletes their objects.
pub struct Sim {
    shared: Arc<Shared>,
    kubelets: Arc<Kubelets>,
    objects: Objects,
    tasks: JoinSet<()>,
}

impl std::fmt::Debug for Sim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sim").field("options", &self.shared.options).finish_non_exhaustive()
    }
}

impl Sim {
    /// Creates the nodes and their pods, and returns once all are Ready. It needs a tokio runtime.
    ///
    /// # Errors
    /// If an option is invalid, a name is taken, or the API server refuses. What was created is deleted again.
    pub async fn start(client: kube::Client, options: Options) -> Result<Self, Error> {
        let tell = |event| match event {
            Event::Ready { .. } | Event::Fault { .. } => tracing::debug!("{}", json!(event)),
            _ => tracing::warn!("{}", json!(event)),
        };
        Self::launch(client.into(), options, Box::new(tell), &CancellationToken::new()).await
    }

    /// A cancelled launch stops creating, and returns what it has.
    pub(crate) async fn launch(
        api: Api,
        options: Options,
        tell: Box<dyn Fn(Event) + Send + Sync>,
        cancel: &CancellationToken,
    ) -> Result<Self, Error> {
        options.check().map_err(Error)?;
        let addresses = Addresses::of_run(&options.name, options.kubelet_address.map(|it| *it.ip()));
        let shared = Arc::new(Shared { api, options, addresses, late_renewals: AtomicU64::new(0), tell });
        let mut sim = Self { shared, kubelets: Arc::default(), objects: Objects::default(), tasks: JoinSet::new() };
        let Err(error) = sim.populate(cancel).await else { return Ok(sim) };
        Err(match sim.stop().await {
            Ok(()) => error,
            Err(also) => Error(format!("{error}; then {also}")),
        })
    }

    async fn populate(&mut self, cancel: &CancellationToken) -> Result<(), Error> {
        let shared = self.shared.clone();
        let Shared { api, options, tell, .. } = &*shared;
        let existing = informer::list::<Node>(api, paths::NODES).await.map_err(Error::doing("list nodes"))?;
        let names: BTreeSet<String> = (0..options.nodes).map(|index| options.node_name(index)).collect();
        if let Some(taken) = existing.iter().find(|node| names.contains(&*node.name)) {
            let advice = format!(
                "choose another --name, or run `nodepulse sim clean --name {}` after a killed run",
                options.name
            );
            return Err(Error(format!("node {} already exists: {advice}", taken.name)));
        }
        if let Some(real) = existing.iter().find(|node| options.run_all_pods && node.labels.get(LABEL).is_none()) {
            let risk = "real pods would land on simulated nodes, and look as if they ran";
            return Err(Error(format!(
                "--run-all-pods is for a cluster without real nodes, but there is {}: {risk}",
                real.name
            )));
        }
        if !existing.is_empty() {
            let others = count(existing.len(), "other node");
            tell(Event::Warning {
                message: format!(
                    "the cluster has {others}, and kube-controller-manager counts simulated zones with real ones"
                ),
            });
        }
        let mut ports = BTreeMap::new();
        if let Some(first) = options.kubelet_address {
            open_files::raise();
            for index in 0..options.nodes {
                let address = (shared.addresses.node(index), first.port()).into();
                let opened = ports.entry(index).or_insert(Port::new(address)).behave(Fault::Resume).await;
                opened.map_err(|error| Error(format!("cannot listen on {address}: {error}")))?;
            }
        }
        let mut kubelets = BTreeMap::new();
        let register = |index: u32, node: SeenNode| {
            let kubelet =
                Arc::new(Kubelet::new(shared.clone(), node, shared.addresses.node(index), ports.remove(&index)));
            self.tasks.spawn(kubelet.clone().run(f64::from(index) / f64::from(options.nodes)));
            kubelets.insert(kubelet.name.clone(), kubelet);
        };
        self.objects.create_nodes(&shared, cancel, register).await?;
        self.kubelets = Arc::new(kubelets);
        for kubelet in self.kubelets.values() {
            kubelet.first_renewal().await?;
        }
        self.objects.create_pods(&shared, cancel).await?;
        self.start_watching(PendingPods::new(shared.clone(), existing.is_empty()));
        if !cancel.is_cancelled() {
            tell(Event::Ready { nodes: options.nodes, pods: u64::from(options.nodes) * u64::from(options.pods) });
        }
        Ok(())
    }

    fn start_watching(&mut self, pending: PendingPods) {
        let nodes = self.inform(paths::NODES);
        let pods = self.inform(paths::PODS);
        self.tasks.spawn(follow_nodes(nodes, self.kubelets.clone()));
        self.tasks.spawn(follow_pods(pods, self.kubelets.clone(), pending));
    }

    fn inform<T: Resource>(&mut self, path: &str) -> mpsc::Receiver<Change<T>> {
        let (output, changes) = mpsc::channel(256);
        let informer = Informer {
            api: self.shared.api.clone(),
            path: path.to_owned(),
            is_small: false,
            progress: Arc::default(),
            clock: Clock::start(),
            output,
            wrap: Some,
        };
        self.tasks.spawn(informer.run());
        changes
    }

    /// Sets a node's fault, and returns once it holds and no earlier write of that kubelet is in flight.
    ///
    /// # Errors
    /// If the node is not one of this run's, the API server refuses, or the fault is not applied within a minute.
    pub async fn fault(&self, node: &str, fault: Fault) -> Result<(), Error> {
        let kubelet =
            self.kubelets.get(node).ok_or_else(|| Error(format!("{node:?} is not a node of this simulator")))?;
        let value = fault.to_string();
        value.parse::<Fault>()?;
        let patch = json!({"metadata": {"uid": kubelet.uid.to_string(), "annotations": {FAULT_ANNOTATION: value}}});
        let written = self.shared.api.object::<SeenNode>(Call::patch(Patch::Merge, paths::node(node), &patch)).await;
        let written = written.map_err(Error::doing(format!("annotate node {node}")))?;
        let version = written.node.version;
        kubelet.see_node(written);
        match timeout(APPLY_TIMEOUT, kubelet.fault_applied_after(version)).await {
            Ok(applied) if applied.as_ref() == Some(&value) => Ok(()),
            Ok(_) => Err(Error(format!("somebody else changed the fault of node {node} before {value} was applied"))),
            Err(_) => Err(Error(format!("{value} was not applied to node {node} within a minute"))),
        }
    }

    /// Renewals that came over half an interval late. Any means that a node's silence may have been the machine's doing.
    pub fn late_renewals(&self) -> u64 {
        self.shared.late_renewals.load(Ordering::Relaxed)
    }

    /// Stops the kubelets, and deletes their pods, Leases and nodes.
    ///
    /// # Errors
    /// If the API server refuses a deletion. `nodepulse sim clean` removes what is left.
    pub async fn stop(mut self) -> Result<(), Error> {
        // A renewal that is still in flight would bring its Lease back.
        let quiet = futures::future::join_all(self.kubelets.values().map(|kubelet| kubelet.silence()));
        let _ = timeout(Duration::from_secs(5), quiet).await;
        self.tasks.shutdown().await;
        self.objects.delete(&self.shared.api, &self.shared.options.name).await
    }
}

/// Shows each kubelet its node, and retires those whose node has gone.
async fn follow_nodes(mut changes: mpsc::Receiver<Change<SeenNode>>, kubelets: Arc<Kubelets>) {
    let mut unlisted = Kubelets::new();
    while let Some(change) = changes.recv().await {
        match change {
            Change::ListStarted => unlisted = (*kubelets).clone(),
            Change::Listed(seen, _) | Change::Updated(seen) => {
                unlisted.remove(&seen.node.name);
                if let Some(kubelet) = kubelets.get(&seen.node.name) {
                    kubelet.see_node(seen);
                }
            }
            Change::Deleted(seen) => {
                if let Some(kubelet) = kubelets.get(&seen.node.name) {
                    kubelet.retire();
                }
            }
            Change::ListFinished(_, unreadable) => {
                for kubelet in unlisted.values().filter(|kubelet| !unreadable.may_include(&kubelet.name)) {
                    kubelet.retire();
                }
            }
        }
    }
}

/// Shows each kubelet the pods of its node.
async fn follow_pods(mut changes: mpsc::Receiver<Change<SeenPod>>, kubelets: Arc<Kubelets>, mut pending: PendingPods) {
    while let Some(change) = changes.recv().await {
        let exists = !matches!(change, Change::Deleted(_));
        let (Change::Listed(seen, _) | Change::Updated(seen) | Change::Deleted(seen)) = change else { continue };
        let kubelet = kubelets.get(&seen.pod.node);
        if exists {
            pending.see(&seen, kubelet.is_some())
        } else {
            pending.forget(&seen)
        }
        if let Some(kubelet) = kubelet {
            kubelet.pods.see(seen, exists);
        }
    }
}
