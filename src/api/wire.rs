//! Turns protobuf messages into the model. Objects shrink here, at the door.

pub mod messages;
pub mod placement;
pub mod workloads;

use std::borrow::Cow;
use std::net::IpAddr;

use bytes::Bytes;
use prost::Message;

use crate::base::time::{Wall, parse_rfc3339};
use crate::model::{
    ConditionStatus, ConfigMap, Effect, EndpointSlice, FENCE_ANNOTATION, FenceRecord, Lease, MachineId, Name, Node,
    Note, Operator, POWERED_OFF_REASON, Pod, RELEASE_ANNOTATION, RELEASE_NOTE_ANNOTATION, Ready, ReadyPod,
    SERVICE_LABEL, TAINT_EVICTION_REASON, Taint, Toleration, Version, VolumeAttachment,
};

use self::messages::{Condition, Meta, MetaMaps, Object, Pair, Time};

const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

const HEADLESS_LABEL: &str = "service.kubernetes.io/headless";
const MOST_ADDRESSES: usize = 8;

pub const MAGIC: &[u8] = b"k8s\0";

/// Something that can be read from a protobuf object.
pub trait Resource: Sized + Send + 'static {
    /// As RBAC names it.
    const PLURAL: &'static str;

    fn decode(raw: Bytes) -> Result<Self, String>;
}

pub fn message<M: Message + Default>(raw: Bytes) -> Result<M, String> {
    M::decode(raw).map_err(|error| error.to_string())
}

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

pub fn name(bytes: &[u8]) -> Name {
    text(bytes).as_ref().into()
}

/// An unset time is sent as an empty message.
pub fn time(time: Option<Time>) -> Option<Wall> {
    let Time { seconds, nanos } = time.filter(|time| (time.seconds, time.nanos) != (0, 0))?;
    Wall::from_timestamp(seconds, u32::try_from(nanos).unwrap_or(0))
}

pub fn version(bytes: &[u8]) -> Result<Version, String> {
    text(bytes).parse().map_err(|_| "its resourceVersion is not a number".to_owned())
}

pub fn lookup<'a>(pairs: &'a [Pair], key: &str) -> Option<Cow<'a, str>> {
    pairs.iter().find(|pair| pair.key == key).map(|pair| text(&pair.value))
}

fn envelope(body: Bytes) -> Result<messages::Envelope, String> {
    if body.starts_with(MAGIC) {
        message(body.slice(MAGIC.len()..))
    } else {
        Err("it is not Kubernetes protobuf".to_owned())
    }
}

/// The object inside a reply or a watch event.
pub fn payload(body: Bytes) -> Result<Bytes, String> {
    envelope(body).map(|envelope| envelope.raw)
}

/// What a Kubernetes `Status` says of a request that failed.
pub struct StatusBody {
    pub code: u16,
    pub reason: String,
    pub message: String,
}

/// `None` if the body is not a protobuf `Status`.
pub fn status(body: Bytes) -> Option<StatusBody> {
    let envelope =
        envelope(body).ok().filter(|envelope| envelope.type_meta.as_ref().is_some_and(|meta| meta.kind == "Status"))?;
    let status: messages::Status = message(envelope.raw).ok()?;
    Some(StatusBody {
        code: u16::try_from(status.code).unwrap_or(0),
        reason: text(&status.reason).into(),
        message: text(&status.message).into(),
    })
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: Option<Name>,
    pub version: Option<Version>,
}

/// The name and version of any object, even one whose spec or status cannot be read.
pub fn identify(mut raw: Bytes) -> Identity {
    const METADATA_KEY: u8 = 1 << 3 | 2;
    if raw.first() != Some(&METADATA_KEY) {
        return Identity::default();
    }
    let Ok(meta) = Meta::decode_length_delimited(raw.split_off(1)) else { return Identity::default() };
    Identity { name: (!meta.name.is_empty()).then(|| name(&meta.name)), version: version(&meta.resource_version).ok() }
}

pub fn parts(raw: Bytes) -> Result<(Object, Meta), String> {
    let object: Object = message(raw)?;
    let meta: Meta = message(object.metadata.clone())?;
    if meta.name.is_empty() { Err("it has no name".to_owned()) } else { Ok((object, meta)) }
}

fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

fn condition_status(conditions: &[Condition], kind: &str) -> Option<ConditionStatus> {
    condition(conditions, kind).map(|condition| text(&condition.status).as_ref().into())
}

/// Those that can match a taint of this effect.
pub fn tolerations(all: &[messages::Toleration], effect: Effect) -> impl Iterator<Item = Toleration> {
    let relevant = all.iter().filter(move |it| it.effect.is_empty() || it.effect == <&str>::from(effect));
    relevant.map(toleration)
}

pub fn toleration(it: &messages::Toleration) -> Toleration {
    Toleration {
        key: name(&it.key),
        operator: Operator::new(&text(&it.operator), &text(&it.value)),
        seconds: it.seconds,
    }
}

impl Resource for Node {
    const PLURAL: &'static str = "nodes";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = parts(raw)?;
        let maps: MetaMaps = message(object.metadata)?;
        let spec: messages::NodeSpec = message(object.spec)?;
        let messages::NodeStatus { conditions, addresses, daemons, info } = message(object.status)?;
        let internal = addresses.iter().filter(|address| address.key == "InternalIP");
        let internal_ips = internal.filter_map(|it| text(&it.value).parse().ok()).map(|ip: IpAddr| ip.to_canonical());
        let info = info.unwrap_or_default();
        let taints = spec.taints.iter().map(|taint| Taint {
            key: name(&taint.key),
            value: name(&taint.value),
            effect: text(&taint.effect).as_ref().into(),
            added: time(taint.added),
        });
        Ok(Self {
            name: name(&meta.name),
            uid: text(&meta.uid).as_ref().into(),
            version: version(&meta.resource_version)?,
            created: time(meta.created),
            labels: maps.labels.iter().map(|pair| (text(&pair.key), text(&pair.value))).collect(),
            ready: condition(&conditions, "Ready").map(|ready| Ready {
                status: text(&ready.status).as_ref().into(),
                heartbeat: time(ready.heartbeat),
                transition: time(ready.transition),
            }),
            memory_pressure: condition_status(&conditions, "MemoryPressure"),
            disk_pressure: condition_status(&conditions, "DiskPressure"),
            pid_pressure: condition_status(&conditions, "PIDPressure"),
            network_unavailable: condition_status(&conditions, "NetworkUnavailable"),
            unschedulable: spec.unschedulable,
            // The kubelet lists all that is wrong in one message, under one reason.
            shutting_down: condition(&conditions, "Ready")
                .is_some_and(|ready| text(&ready.message).contains("node is shutting down")),
            powered_off: condition(&conditions, "Ready").is_some_and(|ready| ready.reason == POWERED_OFF_REASON),
            taints: taints.collect(),
            release: lookup(&maps.annotations, RELEASE_ANNOTATION).and_then(|value| parse_rfc3339(&value)),
            release_note: lookup(&maps.annotations, RELEASE_NOTE_ANNOTATION)
                .and_then(|json| Some(Box::new(serde_json::from_str::<Note>(&json).ok()?.cut()))),
            boot_id: name(&info.boot_id),
            system_uuid: MachineId::parse(&text(&info.system_uuid)),
            provider_id: (!spec.provider_id.is_empty()).then(|| name(&spec.provider_id)),
            internal_ips: internal_ips.take(MOST_ADDRESSES).collect(),
            kubelet_port: daemons.and_then(|it| u16::try_from(it.kubelet?.port).ok()).unwrap_or(0),
            fence: lookup(&maps.annotations, FENCE_ANNOTATION).and_then(|json| FenceRecord::parse(&json)).map(Box::new),
            has_annotations: !maps.annotations.is_empty(),
        })
    }
}

/// Pods mount the system's own directories to look at the node, and keep nothing there.
fn may_hold_data(volume: &messages::HostPath) -> bool {
    let system = ["/dev", "/etc", "/lib", "/proc", "/run", "/sys", "/usr", "/var/log", "/var/run"];
    let is_directory = volume.kind.is_empty() || volume.kind.starts_with(b"Directory");
    is_directory && !system.iter().any(|it| std::path::Path::new(&*text(&volume.path)).starts_with(it))
}

impl Resource for Lease {
    const PLURAL: &'static str = "leases";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = parts(raw)?;
        let spec: messages::LeaseSpec = message(object.spec)?;
        Ok(Self {
            name: name(&meta.name),
            version: version(&meta.resource_version)?,
            renew_time: time(spec.renew_time),
        })
    }
}

/// A pod that is not bound has an empty `node`.
impl Resource for Pod {
    const PLURAL: &'static str = "pods";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = parts(raw)?;
        let spec: messages::PodSpec = message(object.spec)?;
        let messages::PodStatus { phase, conditions } = message(object.status)?;
        let disruption = condition(&conditions, "DisruptionTarget").filter(|disruption| disruption.status == "True");
        // The annotations are decoded only for a pod that no workload owns.
        let mirror = meta.owners.iter().all(|owner| owner.kind == "Node")
            && lookup(&message::<MetaMaps>(object.metadata)?.annotations, MIRROR_ANNOTATION).is_some();
        let scheduled = condition(&conditions, "PodScheduled").and_then(|scheduled| time(scheduled.transition));
        Ok(Self {
            namespace: name(&meta.namespace),
            name: text(&meta.name).into(),
            node: name(&spec.node_name),
            uid: text(&meta.uid).as_ref().into(),
            version: version(&meta.resource_version)?,
            generation: meta.generation,
            bound: scheduled.max(time(meta.created)),
            tolerations: tolerations(&spec.tolerations, Effect::NoExecute).collect(),
            ready: condition_status(&conditions, "Ready").is_some_and(|status| status != ConditionStatus::False),
            disruption_target: disruption.is_some(),
            disrupted_by_taint: disruption.is_some_and(|disruption| disruption.reason == TAINT_EVICTION_REASON),
            terminating: meta.deleted.is_some(),
            force_deleted: meta.deletion_grace == Some(0),
            finished: matches!(&*phase, b"Succeeded" | b"Failed"),
            stateful: meta.owners.iter().any(|owner| owner.kind == "StatefulSet"),
            has_storage: spec.volumes.iter().flat_map(|volume| &volume.source).any(messages::VolumeSource::is_storage),
            has_data_on_host: spec
                .volumes
                .iter()
                .filter_map(|it| it.source.as_ref()?.host_path.as_ref())
                .any(may_hold_data),
            mirror,
        })
    }
}

impl Resource for ConfigMap {
    const PLURAL: &'static str = "configmaps";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let map: messages::ConfigMap = message(raw)?;
        let data = map.data.iter().chain(&map.binary_data).map(|pair| (text(&pair.key).into(), pair.value.to_vec()));
        let meta = map.metadata.unwrap_or_default();
        Ok(Self {
            uid: text(&meta.uid).as_ref().into(),
            version: version(&meta.resource_version)?,
            data: data.collect(),
        })
    }
}

impl Resource for VolumeAttachment {
    const PLURAL: &'static str = "volumeattachments";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let spec: messages::VolumeAttachmentSpec = message(message::<Object>(raw)?.spec)?;
        let volume = spec.source.and_then(|source| source.persistent_volume);
        Ok(Self { node: name(&spec.node_name), volume: volume.as_deref().map(name) })
    }
}

impl Resource for EndpointSlice {
    const PLURAL: &'static str = "endpointslices";

    fn decode(raw: Bytes) -> Result<Self, String> {
        let slice: messages::EndpointSlice = message(raw)?;
        let meta: Meta = message(slice.metadata.clone())?;
        let labels = message::<MetaMaps>(slice.metadata)?.labels;
        let service = lookup(&labels, SERVICE_LABEL).unwrap_or_else(|| text(&meta.name));
        let is_headless = lookup(&labels, HEADLESS_LABEL).is_some();
        let ready = slice.endpoints.into_iter().filter(messages::Endpoint::is_ready).filter_map(|endpoint| {
            let uid = text(&endpoint.target?.uid).as_ref().into();
            Some(ReadyPod {
                uid,
                node: name(&endpoint.node_name),
                has_own_name: is_headless && !endpoint.hostname.is_empty(),
            })
        });
        Ok(Self { service: (text(&meta.namespace).as_ref().into(), service.as_ref().into()), ready: ready.collect() })
    }
}
