//! Reads pods, and the Services that send traffic to them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};

use crate::api::client::Api;
use crate::api::error::ApiError;
use crate::api::wire::messages::{self, MetaMaps};
use crate::api::wire::{self, Resource, message};
use crate::api::{informer, paths, placement};
use crate::base::text::count;
use crate::model::{EndpointSlice, Name, Placement, Pod, SERVICE_LABEL};

/// `status` reads the pods of this many troubled nodes. Of the others it reads only those of StatefulSets.
const MOST_NODES_READ: usize = 100;
const LISTS_AT_ONCE: usize = 16;
const STATEFUL_LABEL: &str = "statefulset.kubernetes.io/pod-name";

#[derive(Clone, Debug)]
pub struct SurveyedPod {
    pub pod: Pod,
    /// Such as `deployment` and `web`. A pod without an owner is its own workload.
    pub workload: (String, String),
}

impl Resource for SurveyedPod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw.clone())?;
        let pod = Pod::decode(raw)?;
        let Some(owner) = meta.owners.first() else {
            return Ok(Self { workload: ("pod".into(), pod.name.to_string()), pod });
        };
        let labels = message::<MetaMaps>(object.metadata)?.labels;
        let (kind, name) = (wire::text(&owner.kind).to_lowercase(), wire::text(&owner.name));
        // A Deployment names its ReplicaSets after itself and this label.
        let hash = wire::lookup(&labels, "pod-template-hash").filter(|_| kind == "replicaset");
        let deployment = hash.and_then(|hash| Some(name.strip_suffix(&format!("-{hash}"))?.to_owned()));
        Ok(Self { pod, workload: deployment.map_or((kind, name.to_string()), |name| ("deployment".into(), name)) })
    }
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    pub node: Name,
    pub ready: bool,
    pub terminating: bool,
}

/// Each Service's endpoints by pod, under its namespace and name. Dual-stack slices list a pod twice.
pub type Services = BTreeMap<(String, String), BTreeMap<String, Endpoint>>;

struct ServiceSlice {
    service: Option<(String, String)>,
    endpoints: Vec<(String, Endpoint)>,
}

impl Resource for ServiceSlice {
    const PLURAL: &'static str = EndpointSlice::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let slice: messages::EndpointSlice = message(raw)?;
        let meta: messages::Meta = message(slice.metadata.clone())?;
        let labels = message::<MetaMaps>(slice.metadata)?.labels;
        let endpoint = |(position, endpoint): (usize, &messages::Endpoint)| {
            let unnamed = || format!("{}/{position}", wire::text(&meta.name));
            let pod = endpoint.target.as_ref().map_or_else(unnamed, |target| wire::text(&target.name).into());
            let terminating = endpoint.conditions.is_some_and(|it| it.terminating);
            (
                pod,
                Endpoint {
                    node: wire::text(&endpoint.node_name).as_ref().into(),
                    ready: endpoint.is_ready(),
                    terminating,
                },
            )
        };
        Ok(Self {
            service: wire::lookup(&labels, SERVICE_LABEL).map(|name| (wire::text(&meta.namespace).into(), name.into())),
            endpoints: slice.endpoints.iter().enumerate().map(endpoint).collect(),
        })
    }
}

/// `path` is a collection of EndpointSlices.
pub async fn services(api: &Api, path: &str) -> Result<Services, ApiError> {
    let mut services = Services::new();
    for slice in informer::list::<ServiceSlice>(api, &paths::from_cache(path)).await? {
        if let Some(service) = slice.service {
            services.entry(service).or_default().extend(slice.endpoints);
        }
    }
    Ok(services)
}

pub async fn pods_on(api: &Api, node: &str) -> Result<Vec<SurveyedPod>> {
    informer::list(api, &paths::pods_on(node)).await.context("cannot list pods")
}

pub async fn pods_on_each(api: &Api, nodes: Vec<String>) -> Result<BTreeMap<Name, Vec<SurveyedPod>>> {
    let list = |node: String| async move { Ok((node.as_str().into(), pods_on(api, &node).await?)) };
    stream::iter(nodes).map(list).buffer_unordered(LISTS_AT_ONCE).try_collect().await
}

/// A node whose volumes cannot be read is left out, and its pods' remedy says so.
pub async fn placements(api: &Api, nodes: Vec<Name>) -> BTreeMap<Name, Vec<Placement>> {
    let read = |node: Name| async move { placement::on_node(api, &node).await.ok().map(|found| (node, found)) };
    stream::iter(nodes).map(read).buffer_unordered(LISTS_AT_ONCE).filter_map(std::future::ready).collect().await
}

/// `path` is a collection of pods.
pub async fn pods_with<T: Resource>(api: &Api, path: &str, selector: &str) -> Result<Vec<T>> {
    let path = paths::with_query(&paths::from_cache(path), "labelSelector", selector);
    informer::list(api, &path).await.context("cannot list pods")
}

/// What depends on the nodes that are in trouble.
#[derive(Debug, Default)]
pub struct Surroundings {
    pub services: Services,
    /// Of the nodes whose pods were all read.
    pub pods: BTreeMap<Name, Vec<SurveyedPod>>,
    /// StatefulSets' pods on other nodes.
    pub stateful_pods: Vec<SurveyedPod>,
    /// What could not be read, and why.
    pub omissions: Vec<String>,
}

/// Reads nothing if no node is in trouble.
pub async fn surroundings(api: &Api, troubled: &[String]) -> Surroundings {
    let mut found = Surroundings::default();
    if troubled.is_empty() {
        return found;
    }
    let (read, unread) = troubled.split_at(troubled.len().min(MOST_NODES_READ));
    let stateful =
        async { if unread.is_empty() { Ok(Vec::new()) } else { pods_with(api, paths::PODS, STATEFUL_LABEL).await } };
    let (services, pods) = tokio::join!(
        services(api, paths::ENDPOINT_SLICES),
        futures::future::try_join(pods_on_each(api, read.to_vec()), stateful)
    );
    match services {
        Ok(services) => found.services = services,
        Err(error) => found.omissions.push(format!("Services, as {}", why_unread(&error.into(), "EndpointSlices"))),
    }
    match pods {
        Ok((pods, mut stateful)) => {
            stateful.retain(|it: &SurveyedPod| !pods.contains_key(&it.pod.node));
            (found.pods, found.stateful_pods) = (pods, stateful);
            let others = count(unread.len(), "more troubled node");
            found
                .omissions
                .extend((!unread.is_empty()).then(|| format!("workloads other than StatefulSets on {others}")));
        }
        Err(error) => found.omissions.push(format!("workloads, as {}", why_unread(&error, "pods"))),
    }
    found
}

pub fn why_unread(error: &anyhow::Error, plural: &str) -> String {
    if super::is_forbidden(error) {
        format!("listing {plural} is forbidden")
    } else {
        format!("{plural} cannot be listed: {}", error.root_cause())
    }
}
