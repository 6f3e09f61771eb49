//! The protobuf fields that say where a pod can run, in the manner of `messages`.

use bytes::Bytes;
use prost::Message;

use super::messages::{Pair, Toleration, Unread, VolumeSource};

#[derive(Message)]
pub struct PodSpec {
    #[prost(message, repeated, tag = "1")]
    pub volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "7")]
    pub node_selector: Vec<Pair>,
    #[prost(message, optional, tag = "18")]
    pub affinity: Option<Affinity>,
    #[prost(message, repeated, tag = "22")]
    pub tolerations: Vec<Toleration>,
}

#[derive(Message)]
pub struct Volume {
    #[prost(string, tag = "1")]
    pub name: String,
    /// Both a `ClaimSource` and a `VolumeSource`.
    #[prost(bytes = "bytes", tag = "2")]
    pub source: Bytes,
}

impl Volume {
    pub fn is_storage(&self) -> bool {
        VolumeSource::decode(self.source.clone()).is_ok_and(|source| source.is_storage())
    }
}

#[derive(Message)]
pub struct ClaimSource {
    #[prost(message, optional, tag = "10")]
    pub claim: Option<ClaimReference>,
    #[prost(message, optional, tag = "29")]
    pub ephemeral: Option<Unread>,
}

#[derive(Message)]
pub struct ClaimReference {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Message)]
pub struct Affinity {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeAffinity>,
    #[prost(message, optional, tag = "3")]
    pub apart: Option<PodAntiAffinity>,
}

#[derive(Message)]
pub struct PodAntiAffinity {
    #[prost(message, repeated, tag = "1")]
    pub required: Vec<PodTerm>,
}

#[derive(Message)]
pub struct PodTerm {
    #[prost(message, optional, tag = "1")]
    pub selector: Option<LabelSelector>,
    #[prost(string, repeated, tag = "2")]
    pub namespaces: Vec<String>,
    #[prost(string, tag = "3")]
    pub topology_key: String,
    /// An empty one stands for all namespaces.
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub namespace_selector: Option<Bytes>,
}

#[derive(Message)]
pub struct LabelSelector {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    pub expressions: Vec<Requirement>,
}

/// A pod's and a volume's are numbered alike.
#[derive(Clone, Message)]
pub struct NodeAffinity {
    #[prost(message, optional, tag = "1")]
    pub required: Option<NodeSelector>,
}

#[derive(Clone, Message)]
pub struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    pub terms: Vec<Term>,
}

#[derive(Clone, Message)]
pub struct Term {
    #[prost(message, repeated, tag = "1")]
    pub expressions: Vec<Requirement>,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<Requirement>,
}

#[derive(Clone, Message)]
pub struct Requirement {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub operator: String,
    #[prost(string, repeated, tag = "3")]
    pub values: Vec<String>,
}

#[derive(Message)]
pub struct ClaimSpec {
    #[prost(string, repeated, tag = "1")]
    pub access_modes: Vec<String>,
    #[prost(string, tag = "3")]
    pub volume_name: String,
}

#[derive(Message)]
pub struct PersistentVolumeSpec {
    #[prost(message, optional, tag = "2")]
    pub source: Option<PersistentVolumeSource>,
    #[prost(string, repeated, tag = "3")]
    pub access_modes: Vec<String>,
    #[prost(message, optional, tag = "9")]
    pub affinity: Option<NodeAffinity>,
}

#[derive(Message)]
pub struct PersistentVolumeSource {
    #[prost(message, optional, tag = "3")]
    pub host_path: Option<Unread>,
}
