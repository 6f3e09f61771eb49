//! Reads pods' placements: their claims and volumes, and what they ask of a node.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};

use crate::model::selector::Selector;
use crate::model::{Labels, Name, NodeTerm, Placement, Pod};

use super::client::{Api, Call};
use super::error::ApiError;
use super::informer::list;
use super::paths;
use super::wire::messages::{MetaMaps, Pair};
use super::wire::placement::{
    Affinity, ClaimSource, ClaimSpec, LabelSelector, NodeAffinity, PersistentVolumeSpec, PodSpec, PodTerm, Requirement,
};
use super::wire::{self, Resource, message};

const READS_AT_ONCE: usize = 4;

/// A namespace and a name.
type Key = (Name, Name);

/// A pod whose placement lacks only its claims.
pub struct ClaimingPod {
    placement: Placement,
    claims: Vec<Key>,
    /// A successor gets volumes of its own for these, so they neither tie it nor keep it waiting.
    ephemeral_claims: Vec<Key>,
}

impl Resource for ClaimingPod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        let spec: PodSpec = message(object.spec)?;
        let node_selector = NodeTerm { labels: selector(&spec.node_selector, Vec::new()), ..NodeTerm::default() };
        let Affinity { node, apart } = spec.affinity.unwrap_or_default();
        let labels = message::<MetaMaps>(object.metadata)?.labels;
        let apart = apart.into_iter().flat_map(|it| it.required);
        let effect = |it: &Bytes| (!it.is_empty()).then(|| wire::text(it).as_ref().into());
        let placement = Placement {
            affinities: [vec![node_selector]].into_iter().chain(terms(node)).collect(),
            apart_by: apart
                .filter_map(|term| key_against_its_like(term, &wire::text(&meta.namespace), &labels))
                .collect(),
            tolerations: spec.tolerations.iter().map(|it| (wire::toleration(it), effect(&it.effect))).collect(),
            ..Placement::of(wire::text(&meta.uid).as_ref().into())
        };
        let mut pod = Self { placement, claims: Vec::new(), ephemeral_claims: Vec::new() };
        let key = |name: String| (wire::name(&meta.namespace), name.into());
        for volume in spec.volumes {
            let ClaimSource { claim, ephemeral } = message(volume.source.clone())?;
            if let Some(claim) = claim {
                pod.claims.push(key(claim.name));
            } else if ephemeral.is_some() {
                pod.ephemeral_claims.push(key(format!("{}-{}", wire::text(&meta.name), volume.name)));
            } else if volume.is_storage() {
                pod.placement.volumes.push(None);
                pod.placement.has_single_writer = true;
            }
        }
        Ok(pod)
    }
}

struct Claim(Key, ClaimSpec);

impl Resource for Claim {
    const PLURAL: &'static str = "persistentvolumeclaims";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        Ok(Self((wire::name(&meta.namespace), wire::name(&meta.name)), message(object.spec)?))
    }
}

struct Volume(Name, PersistentVolumeSpec);

impl Resource for Volume {
    const PLURAL: &'static str = "persistentvolumes";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        Ok(Self(wire::name(&meta.name), message(object.spec)?))
    }
}

/// Claims, and the volumes that they are bound to.
#[derive(Default)]
pub struct Storage {
    claims: BTreeMap<Key, ClaimSpec>,
    volumes: BTreeMap<Name, PersistentVolumeSpec>,
}

impl Storage {
    /// `claims` is a collection of those.
    pub async fn list(api: &Api, claims: &str) -> Result<Self, ApiError> {
        let [claims, volumes] = [claims, paths::PERSISTENT_VOLUMES].map(paths::from_cache);
        let (claims, volumes) = try_join(list(api, &claims), list(api, &volumes)).await?;
        Ok(Self::new(claims, volumes))
    }

    async fn of(api: &Api, pods: &[ClaimingPod]) -> Result<Self, ApiError> {
        let keys = pods.iter().flat_map(|pod| pod.claims.iter().chain(&pod.ephemeral_claims));
        let claim = |(namespace, name): &Key| {
            format!("{}/{}", paths::namespaced(namespace, Claim::PLURAL), paths::escape(name))
        };
        let claims: Vec<Claim> = find_each(api, keys.map(claim).collect()).await?;
        let bound = claims.iter().map(|Claim(_, spec)| &spec.volume_name).filter(|name| !name.is_empty());
        let volumes = bound.map(|name| format!("{}/{}", paths::PERSISTENT_VOLUMES, paths::escape(name))).collect();
        Ok(Self::new(claims, find_each(api, volumes).await?))
    }

    fn new(claims: Vec<Claim>, volumes: Vec<Volume>) -> Self {
        Self {
            claims: claims.into_iter().map(|Claim(key, spec)| (key, spec)).collect(),
            volumes: volumes.into_iter().map(|Volume(name, spec)| (name, spec)).collect(),
        }
    }

    pub fn place(&self, ClaimingPod { mut placement, claims, ephemeral_claims }: ClaimingPod) -> Placement {
        for claim in claims.iter().filter_map(|key| self.claims.get(key)) {
            let volume = self.volumes.get(claim.volume_name.as_str());
            // ReadWriteOncePod binds the scheduler through the claim. Otherwise the volume's own modes decide.
            let is_for_one_pod = claim.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
            let modes = volume.filter(|_| !is_for_one_pod).map_or(&claim.access_modes, |it| &it.access_modes);
            placement.has_single_writer |= !modes.iter().any(|mode| mode.ends_with("Many"));
            placement.has_host_path |= volume.is_some_and(|it| it.source.iter().any(|it| it.host_path.is_some()));
            let affinity = volume.and_then(|it| it.affinity.clone());
            let is_zonal = affinity.as_ref().is_some_and(is_zonal);
            if is_zonal { &mut placement.affinities } else { &mut placement.volume_affinities }.extend(terms(affinity));
        }
        let names = claims.iter().chain(&ephemeral_claims).filter_map(|key| Some(&*self.claims.get(key)?.volume_name));
        placement.volumes.extend(names.filter(|name| !name.is_empty()).map(|name| Some(name.into())));
        placement
    }
}

async fn find_each<T: Resource>(api: &Api, paths: Vec<String>) -> Result<Vec<T>, ApiError> {
    let found = stream::iter(paths).map(|path| api.find::<T>(Call::get(path))).buffered(READS_AT_ONCE);
    Ok(found.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

pub async fn on_node(api: &Api, node: &str) -> Result<Vec<Placement>, ApiError> {
    let pods: Vec<ClaimingPod> = list(api, &paths::pods_on(node)).await?;
    let storage = Storage::of(api, &pods).await?;
    Ok(pods.into_iter().map(|pod| storage.place(pod)).collect())
}

/// A cloud's disk outlives its machine, even if its zone has no other node today.
fn is_zonal(affinity: &NodeAffinity) -> bool {
    let mut terms = affinity.required.iter().flat_map(|it| &it.terms);
    let is_place = |it: &Requirement| it.key.ends_with("zone") || it.key.ends_with("region");
    terms.all(|term| term.fields.is_empty() && term.expressions.iter().all(is_place))
}

/// The term's topology key, if it selects the pod itself, and so the other pods of its workload.
fn key_against_its_like(term: PodTerm, namespace: &str, labels: &[Pair]) -> Option<Name> {
    let covers_namespace = term.namespaces.iter().any(|it| it == namespace)
        || term.namespace_selector.map_or(term.namespaces.is_empty(), |selector| selector.is_empty());
    let LabelSelector { labels: equal, expressions } = term.selector?;
    let labels: Labels = labels.iter().map(|pair| (wire::text(&pair.key), wire::text(&pair.value))).collect();
    (covers_namespace && selector(&equal, expressions).matches(&labels)).then(|| term.topology_key.into())
}

fn selector(equal: &[Pair], requirements: Vec<Requirement>) -> Selector {
    let equal =
        equal.iter().map(|it| (wire::text(&it.key).into(), "In".to_owned(), vec![wire::text(&it.value).into()]));
    Selector::of_requirements(equal.chain(requirements.into_iter().map(|it| (it.key, it.operator, it.values))))
}

fn terms(affinity: Option<NodeAffinity>) -> Option<Vec<NodeTerm>> {
    // An empty term matches no node.
    let terms = affinity?.required?.terms.into_iter().filter(|it| !it.expressions.is_empty() || !it.fields.is_empty());
    Some(terms.map(|it| NodeTerm { labels: selector(&[], it.expressions), fields: selector(&[], it.fields) }).collect())
}
