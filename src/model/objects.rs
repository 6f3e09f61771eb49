//! The objects of which only a few fields are kept.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::base::time::Wall;

use super::{Name, Uid, Version};

/// Operators steer in these, and the controllers report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigMap {
    pub uid: Uid,
    pub version: Version,
    /// `binaryData` too: kubectl puts a file there when it is not UTF-8.
    pub data: BTreeMap<String, Vec<u8>>,
}

impl ConfigMap {
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.data.get(key).map(|bytes| String::from_utf8_lossy(bytes))
    }
}

/// A node's, which its kubelet renews as a heartbeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub name: Name,
    pub version: Version,
    pub renew_time: Option<Wall>,
}

pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// It says which pods a Service sends traffic to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSlice {
    /// The namespace and the name of its Service.
    pub service: (Name, Name),
    pub ready: Vec<ReadyPod>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadyPod {
    pub uid: Uid,
    pub node: Name,
    /// A headless Service gives it a name of its own, by which clients ask for this very pod.
    pub has_own_name: bool,
}

/// It keeps a volume from being used elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeAttachment {
    pub node: Name,
    /// The PersistentVolume. `None` for a disk that a pod's own spec names.
    pub volume: Option<Name>,
}
