//! The few protobuf fields that nodepulse reads, under Kubernetes' field numbers. All others are skipped.
//!
//! Strings are declared as bytes: that borrows from the frame, and one bad character cannot spoil an object.
//! A wrong number fails silently, so each field is tested against a real server's JSON.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct Envelope {
    #[prost(message, optional, tag = "1")]
    pub type_meta: Option<TypeMeta>,
    #[prost(bytes = "bytes", tag = "2")]
    pub raw: Bytes,
}

#[derive(Message)]
pub struct TypeMeta {
    #[prost(bytes = "bytes", tag = "2")]
    pub kind: Bytes,
}

#[derive(Message)]
pub struct WatchEvent {
    #[prost(bytes = "bytes", tag = "1")]
    pub kind: Bytes,
    #[prost(message, optional, tag = "2")]
    pub object: Option<Raw>,
}

#[derive(Message)]
pub struct Raw {
    #[prost(bytes = "bytes", tag = "1")]
    pub raw: Bytes,
}

#[derive(Message)]
pub struct Status {
    #[prost(bytes = "bytes", tag = "3")]
    pub message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub reason: Bytes,
    #[prost(int32, tag = "6")]
    pub code: i32,
}

#[derive(Message)]
pub struct ListMeta {
    #[prost(bytes = "bytes", tag = "2")]
    pub resource_version: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub continue_token: Bytes,
}

#[derive(Clone, Copy, Message)]
pub struct Time {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// One entry of a map of strings.
#[derive(Message)]
pub struct Pair {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

/// What every object has.
#[derive(Message)]
pub struct Meta {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub resource_version: Bytes,
    #[prost(int64, tag = "7")]
    pub generation: i64,
    #[prost(message, optional, tag = "8")]
    pub created: Option<Time>,
    #[prost(message, optional, tag = "9")]
    pub deleted: Option<Time>,
    #[prost(int64, optional, tag = "10")]
    pub deletion_grace: Option<i64>,
    #[prost(message, repeated, tag = "13")]
    pub owners: Vec<Owner>,
}

/// A second reading of the same metadata, for the kinds whose maps matter.
#[derive(Message)]
pub struct MetaMaps {
    #[prost(message, repeated, tag = "11")]
    pub labels: Vec<Pair>,
    #[prost(message, repeated, tag = "12")]
    pub annotations: Vec<Pair>,
}

/// A third reading, for who wrote what and when.
#[derive(Message)]
pub struct MetaManagers {
    #[prost(message, repeated, tag = "17")]
    pub managed_fields: Vec<ManagedFields>,
}

/// A fourth reading, for the hosts of etcd's members.
#[derive(Message)]
pub struct MetaFinalizers {
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub finalizers: Vec<Bytes>,
}

#[derive(Message)]
pub struct Owner {
    #[prost(bytes = "bytes", tag = "1")]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub api_version: Bytes,
    #[prost(bool, tag = "6")]
    pub is_controller: bool,
}

#[derive(Message)]
pub struct ManagedFields {
    #[prost(bytes = "bytes", tag = "1")]
    pub manager: Bytes,
    #[prost(message, optional, tag = "4")]
    pub time: Option<Time>,
    #[prost(message, optional, tag = "7")]
    pub fields: Option<Raw>,
}

/// Any object, split into its three parts and not yet decoded further.
#[derive(Message)]
pub struct Object {
    #[prost(bytes = "bytes", tag = "1")]
    pub metadata: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub spec: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub status: Bytes,
}

#[derive(Message)]
pub struct ConfigMap {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Meta>,
    #[prost(message, repeated, tag = "2")]
    pub data: Vec<Pair>,
    #[prost(message, repeated, tag = "3")]
    pub binary_data: Vec<Pair>,
}

#[derive(Message)]
pub struct NodeSpec {
    #[prost(bytes = "bytes", tag = "3")]
    pub provider_id: Bytes,
    #[prost(bool, tag = "4")]
    pub unschedulable: bool,
    #[prost(message, repeated, tag = "5")]
    pub taints: Vec<Taint>,
}

#[derive(Message)]
pub struct Taint {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub effect: Bytes,
    #[prost(message, optional, tag = "4")]
    pub added: Option<Time>,
}

#[derive(Message)]
pub struct NodeStatus {
    #[prost(message, repeated, tag = "4")]
    pub conditions: Vec<Condition>,
    /// Each pair is an address's type and the address.
    #[prost(message, repeated, tag = "5")]
    pub addresses: Vec<Pair>,
    #[prost(message, optional, tag = "6")]
    pub daemons: Option<DaemonEndpoints>,
    #[prost(message, optional, tag = "7")]
    pub info: Option<NodeInfo>,
}

#[derive(Clone, Copy, Message)]
pub struct DaemonEndpoints {
    #[prost(message, optional, tag = "1")]
    pub kubelet: Option<DaemonEndpoint>,
}

#[derive(Clone, Copy, Message)]
pub struct DaemonEndpoint {
    #[prost(int32, tag = "1")]
    pub port: i32,
}

#[derive(Message)]
pub struct NodeInfo {
    #[prost(bytes = "bytes", tag = "2")]
    pub system_uuid: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub boot_id: Bytes,
}

/// Nodes and pods number their conditions' fields alike.
#[derive(Message)]
pub struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub status: Bytes,
    #[prost(message, optional, tag = "3")]
    pub heartbeat: Option<Time>,
    #[prost(message, optional, tag = "4")]
    pub transition: Option<Time>,
    #[prost(bytes = "bytes", tag = "5")]
    pub reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub message: Bytes,
}

#[derive(Message)]
pub struct LeaseSpec {
    #[prost(message, optional, tag = "4")]
    pub renew_time: Option<Time>,
}

#[derive(Message)]
pub struct PodSpec {
    #[prost(message, repeated, tag = "1")]
    pub volumes: Vec<Volume>,
    #[prost(bytes = "bytes", tag = "10")]
    pub node_name: Bytes,
    #[prost(message, repeated, tag = "22")]
    pub tolerations: Vec<Toleration>,
}

#[derive(Message)]
pub struct Volume {
    #[prost(message, optional, tag = "2")]
    pub source: Option<VolumeSource>,
}

#[derive(Message)]
pub struct Unread {}

#[derive(Message)]
pub struct HostPath {
    #[prost(bytes = "bytes", tag = "1")]
    pub path: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub kind: Bytes,
}

/// The sources that are a claim, a disk or a part of the node.
#[derive(Message)]
pub struct VolumeSource {
    #[prost(message, optional, tag = "1")]
    pub host_path: Option<HostPath>,
    #[prost(message, optional, tag = "3")]
    gce: Option<Unread>,
    #[prost(message, optional, tag = "4")]
    aws: Option<Unread>,
    #[prost(message, optional, tag = "8")]
    iscsi: Option<Unread>,
    #[prost(message, optional, tag = "10")]
    claim: Option<Unread>,
    #[prost(message, optional, tag = "11")]
    rbd: Option<Unread>,
    #[prost(message, optional, tag = "13")]
    cinder: Option<Unread>,
    #[prost(message, optional, tag = "17")]
    fibre_channel: Option<Unread>,
    #[prost(message, optional, tag = "20")]
    vsphere: Option<Unread>,
    #[prost(message, optional, tag = "22")]
    azure: Option<Unread>,
    #[prost(message, optional, tag = "24")]
    portworx: Option<Unread>,
    #[prost(message, optional, tag = "29")]
    ephemeral: Option<Unread>,
}

impl VolumeSource {
    pub fn is_storage(&self) -> bool {
        self.host_path.is_none() && self.encoded_len() > 0
    }
}

/// A second reading of a pod's spec, for the flags of kube-controller-manager.
#[derive(Message)]
pub struct PodContainers {
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub command: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub args: Vec<Bytes>,
}

#[derive(Message)]
pub struct Toleration {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub operator: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub value: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub effect: Bytes,
    #[prost(int64, optional, tag = "5")]
    pub seconds: Option<i64>,
}

#[derive(Message)]
pub struct PodStatus {
    #[prost(bytes = "bytes", tag = "1")]
    pub phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub conditions: Vec<Condition>,
}

#[derive(Message)]
pub struct AttachmentSource {
    #[prost(bytes = "bytes", optional, tag = "1")]
    pub persistent_volume: Option<Bytes>,
}

#[derive(Message)]
pub struct VolumeAttachmentSpec {
    #[prost(message, optional, tag = "2")]
    pub source: Option<AttachmentSource>,
    #[prost(bytes = "bytes", tag = "3")]
    pub node_name: Bytes,
}

#[derive(Message)]
pub struct EndpointSlice {
    #[prost(bytes = "bytes", tag = "1")]
    pub metadata: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub endpoints: Vec<Endpoint>,
}

#[derive(Message)]
pub struct Endpoint {
    #[prost(message, optional, tag = "2")]
    pub conditions: Option<EndpointConditions>,
    #[prost(bytes = "bytes", tag = "3")]
    pub hostname: Bytes,
    #[prost(message, optional, tag = "4")]
    pub target: Option<ObjectReference>,
    #[prost(bytes = "bytes", tag = "6")]
    pub node_name: Bytes,
}

impl Endpoint {
    /// An endpoint that does not say counts as ready.
    pub fn is_ready(&self) -> bool {
        self.conditions.and_then(|it| it.ready) != Some(false)
    }
}

#[derive(Clone, Copy, Message)]
pub struct EndpointConditions {
    #[prost(bool, optional, tag = "1")]
    pub ready: Option<bool>,
    #[prost(bool, tag = "3")]
    pub terminating: bool,
}

#[derive(Message)]
pub struct ObjectReference {
    #[prost(bytes = "bytes", tag = "3")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub uid: Bytes,
}
