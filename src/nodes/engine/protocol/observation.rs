//! What the engine saw happen in the cluster, whoever did it. The history is made of these.

use std::time::Duration;

use crate::base::time::Wall;
use crate::model::{ConditionStatus, Name, Note};
use crate::nodes::config::pause::Scope;

use super::NodeRef;

#[derive(Clone, Debug)]
pub enum Observation {
    /// `zone` is the zone's key.
    Node {
        node: NodeRef,
        zone: Name,
        what: NodeHappening,
    },
    /// The time since the node's last heartbeat, less blind time.
    Heartbeat {
        node: Name,
        pool: Option<usize>,
        gap: Duration,
        missed_a_renewal: bool,
    },
    /// `found` says that it was there when the pause was first loaded.
    Paused {
        scope: Scope,
        found: bool,
    },
    Resumed(Scope),
}

#[derive(Clone, Debug)]
pub enum NodeHappening {
    /// Ready has changed, or was found so when this process first listed the nodes.
    Ready {
        status: ConditionStatus,
        since: Option<Wall>,
        heard: Option<Wall>,
        powered_off: bool,
        rebooted: bool,
    },
    PodMarked,
    PodEvicted {
        pod: String,
        stateful: bool,
        why: String,
    },
    Released(Note),
    /// A step of its fence, in words.
    Fence(String),
    Deleted,
}
