//! Reads one node's pods with their claims and volumes. That is rare, so it is done in JSON.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::model::selector::Selector;
use crate::model::{Effect, NodeTerm, Operator, Placement, Toleration};

use super::client::{Api, Call, optional};
use super::error::ApiError;
use super::paths;

const PODS_AT_ONCE: usize = 4;

/// The sources with which a pod's spec names a disk itself.
const INLINE_DISKS: [&str; 9] = [
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
];

#[derive(Deserialize)]
struct PodList {
    items: Vec<Object<PodSpec>>,
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    volumes: Vec<Volume>,
    node_selector: BTreeMap<String, String>,
    affinity: Affinity,
    tolerations: Vec<TolerationSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimReference>,
    #[serde(flatten)]
    sources: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimReference {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Default, Deserialize)]
struct NodeAffinity {
    #[serde(alias = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TolerationSpec {
    key: String,
    operator: String,
    value: String,
    effect: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: Vec<String>,
    volume_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    access_modes: Vec<String>,
    node_affinity: NodeAffinity,
    host_path: Option<IgnoredAny>,
}

pub async fn on_node(api: &Api, node: &str) -> Result<Vec<Placement>, ApiError> {
    let pods = find::<PodList>(api, paths::pods_on(node)).await?.map(|list| list.items);
    stream::iter(pods.unwrap_or_default()).map(|pod| of_pod(api, pod)).buffered(PODS_AT_ONCE).try_collect().await
}

async fn find<T: DeserializeOwned>(api: &Api, path: String) -> Result<Option<T>, ApiError> {
    let found = optional(api.json(Call::get(path)).await)?;
    found.map(serde_json::from_value).transpose().map_err(|error| ApiError::Unreadable(error.to_string()))
}

async fn of_pod(api: &Api, Object { metadata, spec }: Object<PodSpec>) -> Result<Placement, ApiError> {
    let wanted_labels = spec.node_selector.into_iter().map(|(key, value)| (key, "In".to_owned(), vec![value]));
    let node_selector = NodeTerm { labels: Selector::of_requirements(wanted_labels), ..NodeTerm::default() };
    let mut placement = Placement {
        pod: metadata.uid.as_str().into(),
        volumes: Vec::new(),
        has_single_writer: false,
        has_host_path: false,
        affinities: [vec![node_selector]].into_iter().chain(terms(spec.affinity.node_affinity)).collect(),
        tolerations: spec.tolerations.into_iter().map(toleration).collect(),
    };
    let claims = paths::namespaced(&metadata.namespace, "persistentvolumeclaims");
    let claim = async |name: &str| find::<Object<ClaimSpec>>(api, format!("{claims}/{}", paths::escape(name))).await;
    for Volume { name, persistent_volume_claim, sources } in spec.volumes {
        if let Some(reference) = persistent_volume_claim {
            let Some(claim) = claim(&reference.claim_name).await? else { continue };
            add_claim(api, claim.spec, &mut placement).await?;
        } else if sources.contains_key("ephemeral") {
            // A successor gets a volume of its own, so this one neither ties it nor keeps it waiting.
            let volume = claim(&format!("{}-{name}", metadata.name)).await?.and_then(|claim| claim.spec.volume_name);
            placement.volumes.extend(volume.map(|name| Some(name.into())));
        } else if INLINE_DISKS.iter().any(|disk| sources.contains_key(*disk)) {
            placement.volumes.push(None);
            placement.has_single_writer = true;
        }
    }
    Ok(placement)
}

async fn add_claim(api: &Api, claim: ClaimSpec, placement: &mut Placement) -> Result<(), ApiError> {
    let mut modes = claim.access_modes;
    if let Some(name) = claim.volume_name {
        let path = format!("{}/{}", paths::PERSISTENT_VOLUMES, paths::escape(&name));
        if let Some(Object { spec, .. }) = find::<Object<VolumeSpec>>(api, path).await? {
            // ReadWriteOncePod binds the scheduler through the claim. Otherwise the volume's own modes decide.
            modes.retain(|mode| mode == "ReadWriteOncePod");
            modes = if modes.is_empty() { spec.access_modes } else { modes };
            placement.has_host_path |= spec.host_path.is_some();
            placement.affinities.extend(terms(spec.node_affinity));
        }
        placement.volumes.push(Some(name.into()));
    }
    placement.has_single_writer |= !modes.iter().any(|mode| mode.ends_with("Many"));
    Ok(())
}

fn terms(affinity: NodeAffinity) -> Option<Vec<NodeTerm>> {
    let selector = |requirements: Vec<Requirement>| {
        Selector::of_requirements(requirements.into_iter().map(|it| (it.key, it.operator, it.values)))
    };
    let terms = affinity.required?.node_selector_terms.into_iter();
    // An empty term matches no node.
    let terms = terms.filter(|term| !term.match_expressions.is_empty() || !term.match_fields.is_empty());
    Some(
        terms
            .map(|it| NodeTerm { labels: selector(it.match_expressions), fields: selector(it.match_fields) })
            .collect(),
    )
}

fn toleration(spec: TolerationSpec) -> (Toleration, Option<Effect>) {
    let operator = Operator::new(&spec.operator, &spec.value);
    (Toleration { key: spec.key.into(), operator, seconds: None }, spec.effect.as_deref().map(Into::into))
}
