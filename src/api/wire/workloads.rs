//! The protobuf fields of Services and workloads that are read on demand, in the manner of `messages`.

use bytes::Bytes;
use prost::Message;

use super::messages::{PodSpec, Unread};
use super::placement::LabelSelector;

#[derive(Message)]
pub struct ServiceSpec {
    #[prost(bytes = "bytes", tag = "11")]
    pub external_traffic_policy: Bytes,
    #[prost(bytes = "bytes", tag = "22")]
    pub internal_traffic_policy: Bytes,
}

/// ReplicaSets, StatefulSets and Deployments number these alike.
#[derive(Message)]
pub struct WorkloadSpec {
    #[prost(int32, optional, tag = "1")]
    pub replicas: Option<i32>,
    #[prost(message, optional, tag = "2")]
    pub selector: Option<LabelSelector>,
    #[prost(message, optional, tag = "3")]
    pub template: Option<Template>,
}

#[derive(Message)]
pub struct Template {
    #[prost(message, optional, tag = "2")]
    pub spec: Option<PodSpec>,
}

/// A second reading of a Deployment's spec.
#[derive(Message)]
pub struct DeploymentSpec {
    #[prost(message, optional, tag = "4")]
    pub strategy: Option<Strategy>,
}

#[derive(Message)]
pub struct Strategy {
    /// Absent for `Recreate`.
    #[prost(message, optional, tag = "2")]
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Message)]
pub struct RollingUpdate {
    #[prost(message, optional, tag = "2")]
    pub max_surge: Option<NumberOrPercent>,
}

#[derive(Message)]
pub struct NumberOrPercent {
    #[prost(int32, tag = "2")]
    number: i32,
    #[prost(bytes = "bytes", tag = "3")]
    percent: Bytes,
}

impl NumberOrPercent {
    pub fn is_above_zero(&self) -> bool {
        self.number > 0 || self.percent.iter().any(|digit| (b'1'..=b'9').contains(digit))
    }
}

/// A second reading of a pod's spec, for the volumes that hold no data.
#[derive(Message)]
pub struct PodVolumes {
    #[prost(message, repeated, tag = "1")]
    pub volumes: Vec<NamedVolume>,
}

#[derive(Message)]
pub struct NamedVolume {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(message, optional, tag = "2")]
    pub source: Option<DatalessSource>,
}

#[derive(Message)]
pub struct DatalessSource {
    #[prost(message, optional, tag = "2")]
    pub empty_dir: Option<EmptyDir>,
    #[prost(message, optional, tag = "6")]
    secret: Option<Unread>,
    #[prost(message, optional, tag = "16")]
    downward_api: Option<Unread>,
    #[prost(message, optional, tag = "19")]
    config_map: Option<Unread>,
    #[prost(message, optional, tag = "26")]
    projected: Option<Unread>,
    #[prost(message, optional, tag = "30")]
    image: Option<Unread>,
}

#[derive(Message)]
pub struct EmptyDir {
    /// Empty for the disk.
    #[prost(bytes = "bytes", tag = "1")]
    pub medium: Bytes,
}
