//! A node's Lease, which its kubelet renews as a heartbeat.

use crate::base::time::Wall;

use super::{Name, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    pub name: Name,
    pub version: Version,
    pub renew_time: Option<Wall>,
}
