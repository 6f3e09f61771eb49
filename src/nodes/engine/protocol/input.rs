//! Everything that the engine is told.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{
    Change, EndpointSlice, Lease, Name, Node, Placement, Pod, Profile, Service, Uid, Unreadable, Version,
    VolumeAttachment,
};
use crate::nodes::config::ledger::StoredLedger;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::settings::Settings;

use super::{DeviceError, FencingSetup, LinkNews, Order, PowerState};

#[derive(Clone, Debug)]
pub enum Input {
    Node(Change<Node>),
    Lease(Change<Lease>),
    Pod(Change<Pod>),
    Link(LinkNews),
    /// Only the periods, rates and thresholds may differ from before.
    Settings(Box<Settings>),
    Policy(Arc<Policy>),
    /// The stored policy cannot be read, and there is no last good one.
    UnreadablePolicy,
    /// The version is that of the ConfigMap, of its deletion, or of the list that lacked it.
    Pause {
        pause: Option<Pause>,
        version: Version,
        listed: bool,
    },
    /// Without this, no device is ever used.
    Fencing(FencingSetup),
    Ledger {
        stored: Box<StoredLedger>,
        listed: bool,
    },
    /// Whether this replica may write.
    Leading(bool),
    /// A write of the leader lock went through, or failed for any cause but another replica's write.
    LockWrite {
        sent: Mono,
        error: Option<String>,
    },
    /// Every order gets exactly one reply.
    Reply(Box<Order>, Outcome),
}

/// What came of an order.
#[derive(Clone, Debug)]
pub enum Outcome {
    Done(Vec<Fact>),
    /// A write's precondition failed. The facts are what a live read found instead.
    Stale(Vec<Fact>),
    Failed(Failure),
    /// A dry run's answer to every write.
    Skipped,
}

impl Outcome {
    pub fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}

/// Something that a reply showed.
#[derive(Clone, Debug)]
pub enum Fact {
    Node(Node),
    NodeGone { name: Name, uid: Uid },
    Lease(Lease),
    AllLeases(Vec<Lease>, Unreadable),
    Pod(Pod),
    PodGone { node: Name, uid: Uid },
    Pause(Pause, Version),
    Power(PowerState),
    Ledger(Box<StoredLedger>),
    Found(Found),
}

/// What is read only when a step needs it, and is never watched.
#[derive(Clone, Debug)]
pub enum Found {
    Endpoints(Vec<EndpointSlice>),
    Attachments(Vec<VolumeAttachment>),
    Placements(Name, Vec<Placement>),
    Services(Vec<Service>),
    Profiles(Name, Vec<Profile>),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// How long the server asked us to wait.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A 5xx, a timeout or a broken connection: a write may have landed.
    Server,
    /// The server answered and said no, or that an admission webhook had failed. It is not overloaded.
    Refusal,
    /// The request did not leave in time, and was dropped.
    Unsent,
    /// It says nothing of the API server.
    Device(DeviceError),
}

impl From<DeviceError> for Failure {
    fn from(error: DeviceError) -> Self {
        Self { kind: FailureKind::Device(error), message: error.to_string(), retry_after: None }
    }
}
