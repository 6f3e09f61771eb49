//! Creates a run's nodes and pods, and deletes them again.

use std::collections::BTreeSet;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Method;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::api::client::{Api, Call, Patch};
use crate::api::error::ApiError;
use crate::api::wire::messages::{Meta, Object};
use crate::api::wire::{Resource, message, text};
use crate::api::{informer, paths};
use crate::model::{Name, Node, Pod, Uid};

use super::seen::{SeenNode, SeenPod};
use super::{Error, LABEL, Shared, manifests, pod_status};

const AT_ONCE: usize = 8;

/// Objects by path and UID, so that a namesake is never deleted.
#[derive(Default)]
pub struct Objects {
    nodes: Vec<NodeIdentity>,
    pods: Vec<Deletion>,
    leases: Vec<LeaseIdentity>,
}

struct NodeIdentity {
    name: Name,
    uid: Uid,
}

/// An object to delete.
struct Deletion {
    path: String,
    uid: Uid,
}

impl From<Pod> for Deletion {
    fn from(pod: Pod) -> Self {
        Self { path: paths::pod(&pod.namespace, &pod.name), uid: pod.uid }
    }
}

/// How many objects of each kind were deleted.
pub struct Cleaned {
    pub nodes: usize,
    pub leases: usize,
    pub pods: usize,
}

/// After a failure or a cancellation no more work starts, but all that has started is waited for:
/// a creation that is dropped midway could leave an object that nobody knows of.
async fn for_each<I, T, F>(
    items: impl Iterator<Item = I>,
    cancel: &CancellationToken,
    work: impl Fn(I) -> F,
    mut done: impl FnMut(T) -> Result<(), Error>,
) -> Result<(), Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let stop = cancel.child_token();
    let mut outcome = Ok(());
    let mut results = stream::iter(items.take_while(|_| !stop.is_cancelled())).map(work).buffer_unordered(AT_ONCE);
    while let Some(result) = results.next().await {
        if let Err(error) = result.and_then(&mut done) {
            stop.cancel();
            outcome = outcome.and(Err(error));
        }
    }
    outcome
}

impl Objects {
    pub async fn create_nodes(
        &mut self,
        shared: &Shared,
        cancel: &CancellationToken,
        mut created: impl FnMut(u32, SeenNode),
    ) -> Result<(), Error> {
        let Shared { api, options, addresses, .. } = shared;
        let create = |index| async move {
            let node = manifests::node(options, index, addresses.node(index), chrono::Utc::now());
            let call = Call::write(Method::POST, paths::NODES, &node);
            let node = api
                .object::<SeenNode>(call)
                .await
                .map_err(Error::doing(format!("create node {}", options.node_name(index))))?;
            Ok((index, node))
        };
        let note = |(index, seen): (u32, SeenNode)| {
            self.nodes.push(NodeIdentity { name: seen.node.name.clone(), uid: seen.node.uid.clone() });
            created(index, seen);
            Ok(())
        };
        for_each(0..options.nodes, cancel, create, note).await
    }

    pub async fn create_pods(&mut self, shared: &Shared, cancel: &CancellationToken) -> Result<(), Error> {
        let Shared { api, options, addresses, .. } = shared;
        let namespace = &options.namespace.clone().unwrap_or_else(|| api.default_namespace());
        let create = |number: u32| async move {
            let node = options.node_name(number / options.pods);
            let index = number % options.pods;
            let call =
                Call::write(Method::POST, paths::namespaced(namespace, "pods"), &manifests::pod(options, &node, index));
            let seen: SeenPod =
                api.object(call).await.map_err(Error::doing(format!("create a pod in namespace {namespace}")))?;
            let status =
                pod_status::running(&seen, addresses.node(number / options.pods), addresses, chrono::Utc::now());
            let pod = seen.pod;
            let path = paths::pod(&pod.namespace, &pod.name);
            let started = api.call(Call::patch(Patch::Strategic, format!("{path}/status"), &status)).await;
            Ok((Deletion { path, uid: pod.uid }, started.map_err(Error::doing(format!("start pod {}", pod.name)))))
        };
        let note = |(pod, started)| {
            self.pods.push(pod);
            started
        };
        for_each(0..options.nodes * options.pods, cancel, create, note).await
    }

    pub async fn delete(mut self, api: &Api, run: &str) -> Result<(), Error> {
        if self.nodes.is_empty() {
            return Ok(());
        }
        let ours: BTreeSet<Name> = self.nodes.iter().map(|node| node.name.clone()).collect();
        let leases = labelled::<LeaseIdentity>(api, paths::NODE_LEASES, run).await;
        let found =
            leases.map(|leases| self.leases.extend(leases.into_iter().filter(|lease| ours.contains(&lease.name))));
        let found = found.and(self.add_guests(api).await);
        found.and(self.delete_all(api).await)
    }

    /// Pods that others put on our nodes and that we ran. Without a garbage collector they would look alive for ever.
    async fn add_guests(&mut self, api: &Api) -> Result<(), Error> {
        let others = paths::with_query(paths::PODS, "labelSelector", &format!("!{LABEL}"));
        let others = informer::list::<SeenPod>(api, &others).await.map_err(Error::doing("list pods"))?;
        let ours: BTreeSet<&Name> = self.nodes.iter().map(|node| &node.name).collect();
        let guests =
            others.into_iter().filter(|seen| (seen.invited || !seen.is_pending) && ours.contains(&seen.pod.node));
        self.pods.extend(guests.map(|seen| Deletion::from(seen.pod)));
        Ok(())
    }

    /// One refusal does not stop the rest, but a server that does not answer does.
    async fn delete_all(self, api: &Api) -> Result<(), Error> {
        let leases =
            self.leases.into_iter().map(|lease| Deletion { path: paths::node_lease(&lease.name), uid: lease.uid });
        let nodes = self.nodes.into_iter().map(|node| Deletion { path: paths::node(&node.name), uid: node.uid });
        let all: Vec<_> = self.pods.into_iter().chain(leases).chain(nodes).collect();
        let delete = |Deletion { path, uid }| async move {
            let result = delete_now(api, &path, &uid).await;
            let answered = result.as_ref().map_or_else(|error| error.code().is_some(), |()| true);
            let result = result.map_err(Error::doing(format!("delete {path}")));
            if answered { Ok(result) } else { result.map(Ok) }
        };
        let mut first_refusal = Ok(());
        let note = |result: Result<(), Error>| {
            if first_refusal.is_ok() {
                first_refusal = result;
            }
            Ok(())
        };
        for_each(all.into_iter(), &CancellationToken::new(), delete, note).await.and(first_refusal)
    }
}

/// An object that is gone, or has been replaced, counts as deleted.
pub async fn delete_now(api: &Api, path: &str, uid: &Uid) -> Result<(), ApiError> {
    let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": uid.to_string()}});
    match api.call(Call::write(Method::DELETE, path, &options)).await {
        Err(error) if error.is_not_found() || error.code() == Some(409) => Ok(()),
        other => other,
    }
}

struct LeaseIdentity {
    name: Name,
    uid: Uid,
}

impl Resource for LeaseIdentity {
    const PLURAL: &'static str = "leases";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let meta: Meta = message(message::<Object>(raw)?.metadata)?;
        Ok(Self { name: text(&meta.name).as_ref().into(), uid: text(&meta.uid).as_ref().into() })
    }
}

async fn labelled<T: Resource>(api: &Api, collection: &str, run: &str) -> Result<Vec<T>, Error> {
    let path = paths::with_query(collection, "labelSelector", &format!("{LABEL}={run}"));
    informer::list(api, &path).await.map_err(Error::doing(format!("list {}", T::PLURAL)))
}

/// Deletes by label what a killed run left.
pub async fn clean(api: &Api, run: &str) -> Result<Cleaned, Error> {
    let nodes = labelled::<Node>(api, paths::NODES, run).await?;
    let leases = labelled::<LeaseIdentity>(api, paths::NODE_LEASES, run).await?;
    let pods = labelled::<Pod>(api, paths::PODS, run).await?;
    let mut objects = Objects {
        nodes: nodes.into_iter().map(|node| NodeIdentity { name: node.name, uid: node.uid }).collect(),
        pods: pods.into_iter().map(Deletion::from).collect(),
        leases,
    };
    objects.add_guests(api).await?;
    let counts = Cleaned { nodes: objects.nodes.len(), leases: objects.leases.len(), pods: objects.pods.len() };
    objects.delete_all(api).await.map(|()| counts)
}
