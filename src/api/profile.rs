//! Reads pods' profiles: their annotations and volumes, and what their owners say.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;

use crate::model::{
    Deployment, Effect, Name, Owner, Pod, Profile, REPLACE_EARLY_ANNOTATION, Rollout, SUSPECT_TAINT, UNREACHABLE, Uid,
};

use super::client::{Api, Call};
use super::error::ApiError;
use super::informer::list;
use super::paths;
use super::wire::messages::{Meta, MetaMaps, PodSpec};
use super::wire::workloads::{DeploymentSpec, NamedVolume, PodVolumes, WorkloadSpec};
use super::wire::{self, Resource, message};

const OWNERS_AT_ONCE: usize = 8;

/// Each annotation with the value that forbids moving a pod.
const PROTECTIONS: [(&str, Option<&str>); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", Some("false")),
    // Its value may also be a duration.
    ("karpenter.sh/do-not-disrupt", None),
];

/// An object's controller, if that is one of Kubernetes' own workloads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Controller {
    pub kind: Name,
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
}

impl Controller {
    fn of(meta: &Meta) -> Option<Self> {
        let owner = meta.owners.iter().find(|owner| owner.is_controller && owner.api_version.starts_with(b"apps/"))?;
        Some(Self {
            kind: wire::name(&owner.kind),
            namespace: wire::name(&meta.namespace),
            name: wire::name(&owner.name),
            uid: wire::text(&owner.uid).as_ref().into(),
        })
    }

    fn is(&self, kind: &str) -> bool {
        *self.kind == *kind
    }
}

/// A pod whose profile lacks only its owner.
#[derive(Clone, Debug)]
pub struct OwnedPod {
    pub pod: Pod,
    pub controller: Option<Controller>,
    pub profile: Profile,
}

impl Resource for OwnedPod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw.clone())?;
        let pod = Pod::decode(raw)?;
        let annotations = message::<MetaMaps>(object.metadata)?.annotations;
        let protects = |(key, value): &(&str, Option<&str>)| {
            wire::lookup(&annotations, key).is_some_and(|own| value.map_or(own != "false", |value| own == value))
        };
        let volumes = message::<PodVolumes>(object.spec.clone())?.volumes;
        let first = |is_it: fn(&&NamedVolume) -> bool| volumes.iter().find(is_it).map(|it| wire::name(&it.name));
        let tolerations = message::<PodSpec>(object.spec)?.tolerations;
        let profile = Profile {
            pod: pod.uid.clone(),
            replace_early: wire::lookup(&annotations, REPLACE_EARLY_ANNOTATION).map(|value| value == "true"),
            protected_by: PROTECTIONS.into_iter().find(protects).map(|(key, _)| key),
            data_volume: first(|volume| volume.source.as_ref().is_none_or(|known| known.encoded_len() == 0)),
            empty_dir_on_disk: first(|it| it.source.iter().flat_map(|it| &it.empty_dir).any(|it| it.medium.is_empty())),
            tolerates_suspect_taint: wire::tolerations(&tolerations, Effect::NoSchedule)
                .any(|toleration| toleration.matches(SUSPECT_TAINT, "")),
            owner: Ok(Owner::default()),
        };
        Ok(Self { pod, controller: Controller::of(&meta), profile })
    }
}

/// A ReplicaSet, StatefulSet or Deployment.
#[derive(Clone, Debug)]
pub struct Workload {
    pub uid: Uid,
    pub controller: Option<Controller>,
    replicas: u32,
    /// Its `matchLabels`, which only narrow a list.
    selector: String,
    sets_toleration: bool,
    spec: Bytes,
}

impl Resource for Workload {
    const PLURAL: &'static str = "workloads";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        let spec: WorkloadSpec = message(object.spec.clone())?;
        let labels = spec.selector.iter().flat_map(|selector| &selector.labels);
        let labels: Vec<_> = labels.map(|it| format!("{}={}", wire::text(&it.key), wire::text(&it.value))).collect();
        let tolerations = spec.template.and_then(|template| template.spec).unwrap_or_default().tolerations;
        Ok(Self {
            uid: wire::text(&meta.uid).as_ref().into(),
            controller: Controller::of(&meta),
            replicas: spec.replicas.map_or(1, |replicas| u32::try_from(replicas).unwrap_or(0)),
            selector: labels.join(","),
            sets_toleration: wire::tolerations(&tolerations, Effect::NoExecute).any(|it| it.matches(UNREACHABLE, "")),
            spec: object.spec,
        })
    }
}

impl Workload {
    /// What this controller of `pods` says of them. `deployment` is its own controller.
    pub fn as_owner<'a>(&self, deployment: Option<&Self>, pods: impl Iterator<Item = &'a Pod>) -> Owner {
        let ready = pods.filter(|pod| pod.ready && !pod.terminating).map(|pod| (pod.node.clone(), pod.uid.clone()));
        let deployment = deployment.map(|it| Deployment {
            replicas: it.replicas,
            rollout: it.rollout(),
            ready_pods: ready.collect(),
        });
        Owner { leaves_toleration_unset: !self.sets_toleration, deployment }
    }

    fn rollout(&self) -> Rollout {
        match message::<DeploymentSpec>(self.spec.clone()).ok().and_then(|spec| spec.strategy?.rolling_update) {
            None => Rollout::Recreate,
            Some(update) if update.max_surge.as_ref().is_some_and(|it| it.is_above_zero()) => Rollout::WithSurge,
            Some(_) => Rollout::WithoutSurge,
        }
    }
}

pub async fn on_node(api: &Api, node: &str) -> Result<Vec<Profile>, ApiError> {
    Ok(of_pods(api, list(api, &paths::pods_on(node)).await?).await)
}

/// An owner that cannot be read spoils only the profiles of its own pods.
pub async fn of_pods(api: &Api, pods: Vec<OwnedPod>) -> Vec<Profile> {
    let controllers: BTreeSet<Controller> = pods.iter().filter_map(|it| it.controller.clone()).collect();
    let read = |controller: Controller| async move {
        let owner = owner(api, &controller).await.map_err(|error| error.to_string());
        (controller, owner)
    };
    let owners: BTreeMap<_, _> = stream::iter(controllers).map(read).buffer_unordered(OWNERS_AT_ONCE).collect().await;
    let complete = |OwnedPod { controller, profile, .. }| match controller.and_then(|it| owners.get(&it)) {
        Some(owner) => Profile { owner: owner.clone(), ..profile },
        None => profile,
    };
    pods.into_iter().map(complete).collect()
}

async fn owner(api: &Api, controller: &Controller) -> Result<Owner, ApiError> {
    let has_template = controller.is("ReplicaSet") || controller.is("StatefulSet");
    let Some(set) = workload(api, Some(controller).filter(|_| has_template)).await? else {
        return Ok(Owner::default());
    };
    let Some(deployment) = workload(api, set.controller.as_ref().filter(|it| it.is("Deployment"))).await? else {
        return Ok(set.as_owner(None, std::iter::empty()));
    };
    let path = paths::with_query(&paths::namespaced(&controller.namespace, "pods"), "labelSelector", &set.selector);
    let selected: Vec<OwnedPod> = list(api, &paths::from_cache(&path)).await?;
    let own = selected.iter().filter(|it| it.controller.as_ref() == Some(controller));
    Ok(set.as_owner(Some(&deployment), own.map(|it| &it.pod)))
}

/// `None` too if the name is now another object's.
async fn workload(api: &Api, named: Option<&Controller>) -> Result<Option<Workload>, ApiError> {
    let Some(Controller { kind, namespace, name, uid }) = named else { return Ok(None) };
    let path = format!("{}/{}", paths::apps(namespace, &format!("{}s", kind.to_lowercase())), paths::escape(name));
    Ok(api.find::<Workload>(Call::get(path)).await?.filter(|found| found.uid == *uid))
}
