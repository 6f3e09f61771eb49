//! Reads hosts and steering from the API server, and writes hooks.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::client::{Api, Call, Patch, optional};
use crate::api::config_map::annotate_config_map;
use crate::api::error::ApiError;
use crate::api::informer::{Listing, WatchProgress};
use crate::api::paths;
use crate::api::wire::{self, Resource, messages};
use crate::base::text::one_line;
use crate::base::time::{Wall, parse_rfc3339};
use crate::etcd::plan::hosts::{Host, Inventory};
use crate::etcd::plan::settings::{DEFRAG_STOPPED, NAME, STATUS, Steering};
use crate::model::{CONTROL_PLANE_ROLES, ConfigMap};

const FINALIZER: &str = "nodepulse.io/etcd-member";
const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/";
const OWNER: &str = "nodepulse";
const PRE_DRAIN_HOOK: &str = "NodepulseEtcd";
/// The hooks of other controllers that manage etcd's members. Most wait until theirs is the last.
const RIVAL_HOOKS: [&str; 4] = ["kcp-cleanup", "rke2-cleanup", "rke-bootstrap-cleanup", "EtcdQuorumOperator"];
/// Cluster API's control-plane providers use this group for their kinds, and put this label on their Machines.
const PROVIDER_GROUP: &str = "controlplane.cluster.x-k8s.io/";
const PROVIDER_LABEL: &str = "cluster.x-k8s.io/control-plane-name";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum InventoryKind {
    /// Change no membership
    None,
    /// Nodes, held by a finalizer
    Nodes,
    /// Cluster API's control-plane Machines, held by a pre-terminate hook
    ClusterApi,
    /// OpenShift's master Machines, held by a pre-drain hook; never defragments
    Openshift,
}

struct MachineApi {
    group: &'static str,
    control_plane: &'static str,
    cluster_label: &'static str,
}

impl InventoryKind {
    fn is_hooked(self, host: &Value) -> bool {
        match self {
            Self::None | Self::Nodes => items(&host["metadata"]["finalizers"]).iter().any(|it| it == FINALIZER),
            Self::ClusterApi => has_pre_terminate(host, OWNER),
            Self::Openshift => has_pre_drain(host, PRE_DRAIN_HOOK),
        }
    }

    fn machine_api(self) -> Option<MachineApi> {
        match self {
            Self::None | Self::Nodes => None,
            Self::ClusterApi => Some(MachineApi {
                group: "cluster.x-k8s.io",
                control_plane: "cluster.x-k8s.io/control-plane",
                cluster_label: "cluster.x-k8s.io/cluster-name",
            }),
            Self::Openshift => Some(MachineApi {
                group: "machine.openshift.io",
                control_plane: "machine.openshift.io/cluster-api-machine-role=master",
                cluster_label: "machine.openshift.io/cluster-api-cluster",
            }),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// The API server's cache will do for the Nodes, of which there may be thousands.
    Routine,
    Live,
}

pub struct Kubernetes {
    pub api: Api,
    pub namespace: String,
    pub kind: InventoryKind,
    /// The same as `api`, unless another cluster holds the Machines.
    pub machines: Api,
    pub machine_namespace: Option<String>,
    pub machine_selector: Option<String>,
}

impl Kubernetes {
    pub async fn steering(&self) -> Result<Steering, String> {
        let map = self.api.find::<ConfigMap>(Call::get(paths::config_map(&self.namespace, NAME)));
        let (map, stop) = tokio::join!(map, self.stored_stop());
        let map = map.map_err(|error| format!("cannot get configmaps/{NAME}: {error}"))?;
        let mut steering = map.map(|map| Steering::parse(&map.data)).unwrap_or_default();
        steering.defrag_stopped = stop.map_err(|error| format!("cannot get configmaps/{STATUS}: {error}"))?;
        Ok(steering)
    }

    async fn stored_stop(&self) -> Result<Option<String>, ApiError> {
        let map = optional(self.api.json(Call::get(paths::config_map(&self.namespace, STATUS))).await)?;
        Ok(map.as_ref().and_then(stop_in))
    }

    pub async fn store_stop(&self, cause: Option<&str>) -> Result<(), ApiError> {
        self.api.json(annotate_config_map(&self.namespace, STATUS, DEFRAG_STOPPED, cause)).await.map(drop)
    }

    pub async fn inventory(&self, freshness: Freshness) -> Option<Result<Inventory, String>> {
        if self.kind == InventoryKind::None {
            return None;
        }
        let (nodes, machines) = tokio::join!(self.nodes(freshness), self.list_machines());
        let nodes = nodes.map_err(|error| format!("cannot list nodes: {error}"));
        Some(nodes.and_then(|nodes| Ok(Inventory { nodes, machines: machines? })))
    }

    async fn nodes(&self, freshness: Freshness) -> Result<Vec<Host>, ApiError> {
        let path = if freshness == Freshness::Live { paths::NODES.to_owned() } else { paths::from_cache(paths::NODES) };
        let (nodes, unreadable) =
            Listing::<NodeHost>::new(&self.api, &path, &WatchProgress::default()).collect().await?;
        // The member on a Node that was skipped would look like an orphan.
        if unreadable.nameless || !unreadable.names.is_empty() {
            return Err(ApiError::Unreadable("a Node cannot be decoded".into()));
        }
        Ok(nodes.into_iter().map(|node| node.0).collect())
    }

    async fn list_machines(&self) -> Result<Option<Vec<Host>>, String> {
        let Some(api) = self.kind.machine_api() else { return Ok(None) };
        let listed = self.machine_objects(&api).await;
        let (root, machines) = listed.map_err(|error| format!("cannot list machines.{}: {error}", api.group))?;
        // Another cluster's Machines would seem to host no member, and lose their hooks.
        if count_clusters(&machines, &api) > 1 {
            return Err(
                "the Machines are of several clusters; set --machine-namespace or --machine-selector".to_owned()
            );
        }
        Ok(Some(machines.iter().map(|machine| machine_host(machine, &root, self.kind)).collect()))
    }

    /// The root of the Machines' paths, and the Machines. There are none if the API is absent.
    async fn machine_objects(&self, api: &MachineApi) -> Result<(String, Vec<Value>), ApiError> {
        let array = |reply: &Value, field: &str| {
            reply[field].as_array().cloned().ok_or_else(|| ApiError::Unreadable(format!("it has no {field}")))
        };
        let groups = array(&self.machines.json(Call::get("/apis")).await?, "groups")?;
        let versions = groups.iter().filter(|group| group["name"] == api.group).flat_map(|it| items(&it["versions"]));
        let scope = self.machine_namespace.as_ref().map(|it| format!("/namespaces/{}", paths::escape(it)));
        let selectors = [Some(api.control_plane), self.machine_selector.as_deref().filter(|it| !it.is_empty())];
        let selector = selectors.into_iter().flatten().collect::<Vec<_>>().join(",");
        for version in versions {
            let root = format!("/apis/{}/{}", api.group, paths::escape(&text(&version["version"])));
            let path = format!("{root}{}/machines", scope.as_deref().unwrap_or_default());
            match self.machines.json(Call::get(paths::with_query(&path, "labelSelector", &selector))).await {
                // This version of the group has other kinds only.
                Err(error) if error.code() == Some(404) => {}
                reply => return Ok((root, array(&reply?, "items")?)),
            }
        }
        Ok(Default::default())
    }

    pub async fn set_hook(&self, host: &Host, wanted: bool, send_by: Instant) -> Result<(), String> {
        let with =
            |ours: Value| -> Vec<Value> { host.other_hooks.iter().cloned().chain(wanted.then_some(ours)).collect() };
        let mut patch = match self.kind {
            InventoryKind::None | InventoryKind::Nodes => json!({"metadata": {"finalizers": with(FINALIZER.into())}}),
            InventoryKind::ClusterApi => {
                json!({"metadata": {"annotations": {format!("{PRE_TERMINATE}{OWNER}"): wanted.then_some(OWNER)}}})
            }
            InventoryKind::Openshift => {
                let hooks = with(json!({"name": PRE_DRAIN_HOOK, "owner": OWNER}));
                json!({"metadata": {}, "spec": {"lifecycleHooks": {"preDrain": hooks}}})
            }
        };
        patch["metadata"]["resourceVersion"] = host.version.as_str().into();
        let api = if host.namespace.is_some() { &self.machines } else { &self.api };
        let reply = api.json(Call::patch(Patch::Merge, &host.path, &patch).send_by(send_by)).await;
        match optional(reply).map_err(|error| error.to_string())? {
            None if wanted => Err("it has gone".to_owned()),
            Some(stored) if self.kind.is_hooked(&stored) != wanted => {
                Err("the API server took the patch and dropped it; does a webhook or the schema forbid it?".to_owned())
            }
            _ => Ok(()),
        }
    }
}

pub fn stop_in(status: &Value) -> Option<String> {
    status["metadata"]["annotations"][DEFRAG_STOPPED].as_str().map(|cause| one_line(cause, 600))
}

/// A cluster is a namespace and a name. A Machine without the name's label counts as one of its namespace's cluster.
fn count_clusters(machines: &[Value], api: &MachineApi) -> usize {
    let mut names_by_namespace: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for machine in machines {
        let names = names_by_namespace.entry(text(&machine["metadata"]["namespace"])).or_default();
        let name = text(&machine["metadata"]["labels"][api.cluster_label]);
        if !name.is_empty() {
            names.insert(name);
        }
    }
    names_by_namespace.values().map(|names| names.len().max(1)).sum()
}

pub struct NodeHost(pub Host);

impl Resource for NodeHost {
    const PLURAL: &'static str = "nodes";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        let labels = wire::message::<messages::MetaMaps>(object.metadata.clone())?.labels;
        let finalizers = wire::message::<messages::MetaFinalizers>(object.metadata)?.finalizers;
        let addresses = wire::message::<messages::NodeStatus>(object.status)?.addresses;
        let name = wire::text(&meta.name).into_owned();
        Ok(Self(Host {
            namespace: None,
            uid: wire::text(&meta.uid).as_ref().into(),
            version: wire::text(&meta.resource_version).into(),
            path: paths::node(&name),
            addresses: addresses.iter().map(|address| wire::text(&address.value).into()).collect(),
            node: None,
            control_plane: labels.iter().any(|label| CONTROL_PLANE_ROLES.iter().any(|role| label.key == role)),
            deleting: wire::time(meta.deleted),
            hooked: finalizers.iter().any(|finalizer| finalizer == FINALIZER),
            other_hooks: finalizers.iter().filter(|it| *it != FINALIZER).map(|it| wire::text(it).into()).collect(),
            other_owner: None,
            name,
        }))
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn pre_drain(machine: &Value) -> &[Value] {
    items(&machine["spec"]["lifecycleHooks"]["preDrain"])
}

fn has_pre_drain(machine: &Value, hook: &str) -> bool {
    pre_drain(machine).iter().any(|entry| entry["name"] == hook)
}

fn has_pre_terminate(machine: &Value, hook: &str) -> bool {
    machine["metadata"]["annotations"].get(format!("{PRE_TERMINATE}{hook}")).is_some()
}

/// A control-plane provider removes its Machines' members itself, with or without a hook.
fn other_owner(machine: &Value) -> Option<String> {
    let metadata = &machine["metadata"];
    let has = |hook: &&str| has_pre_terminate(machine, hook) || has_pre_drain(machine, hook);
    let is_provider = |owner: &&Value| {
        text(&owner["apiVersion"]).starts_with(PROVIDER_GROUP) || text(&owner["kind"]).ends_with("ControlPlane")
    };
    if let Some(hook) = RIVAL_HOOKS.into_iter().find(has) {
        Some(format!("has the hook {hook}"))
    } else if let Some(owner) = items(&metadata["ownerReferences"]).iter().find(is_provider) {
        Some(format!("belongs to a {}", one_line(&text(&owner["kind"]), 63)))
    } else {
        metadata["labels"].get(PROVIDER_LABEL).map(|_| format!("has the label {PROVIDER_LABEL}"))
    }
}

fn machine_host(machine: &Value, root: &str, kind: InventoryKind) -> Host {
    let metadata = &machine["metadata"];
    let name = text(&metadata["name"]);
    let namespace = text(&metadata["namespace"]);
    Host {
        uid: text(&metadata["uid"]).as_str().into(),
        version: text(&metadata["resourceVersion"]),
        path: format!("{root}/namespaces/{}/machines/{}", paths::escape(&namespace), paths::escape(&name)),
        addresses: items(&machine["status"]["addresses"]).iter().map(|entry| text(&entry["address"])).collect(),
        node: Some(text(&machine["status"]["nodeRef"]["name"])).filter(|node| !node.is_empty()),
        control_plane: true,
        deleting: metadata["deletionTimestamp"].as_str().map(|time| parse_rfc3339(time).unwrap_or(Wall::MAX_UTC)),
        hooked: kind.is_hooked(machine),
        other_hooks: pre_drain(machine).iter().filter(|entry| entry["name"] != PRE_DRAIN_HOOK).cloned().collect(),
        other_owner: other_owner(machine),
        name,
        namespace: Some(namespace),
    }
}
