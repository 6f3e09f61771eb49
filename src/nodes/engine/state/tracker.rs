//! Which part of the state keeps track of an order while it is in flight.

use crate::model::{Name, Pod};
use crate::nodes::engine::protocol::{Action, ApiRead, ApiWrite, DeviceCall, DeviceRef, NodeRef, Stage, Switch};

use super::{NodeRequest, PodWrite};

pub enum Tracker<'a> {
    Probe,
    ProbeWrite,
    LeaseList,
    Node(&'a NodeRef, NodeRequest),
    Pod(&'a Pod, PodWrite),
    Endpoints,
    Attachments,
    Placements(&'a NodeRef),
    Services,
    Profiles(&'a NodeRef),
    EarlyEviction(&'a Pod),
    /// With the node whose turn it stores, if any.
    Ledger(Option<&'a Name>),
    PowerRead(&'a DeviceRef),
    Switch(&'a DeviceRef, Switch),
}

impl<'a> Tracker<'a> {
    pub fn of(action: &'a Action) -> Self {
        match action {
            Action::Read(ApiRead::Probe) => Self::Probe,
            Action::Read(ApiRead::ListLeases) => Self::LeaseList,
            Action::Read(ApiRead::ReadLease(node)) => Self::Node(node, NodeRequest::ReadLease),
            Action::Read(ApiRead::ConfirmSilence(node)) => Self::Node(node, NodeRequest::ConfirmSilence),
            Action::Read(ApiRead::ConfirmTaints(node)) => Self::Node(node, NodeRequest::ConfirmTaints),
            Action::Read(ApiRead::ListEndpoints) => Self::Endpoints,
            Action::Read(ApiRead::ListAttachments) => Self::Attachments,
            Action::Read(ApiRead::ReadVolumes(node)) => Self::Placements(node),
            Action::Read(ApiRead::ListServices) => Self::Services,
            Action::Read(ApiRead::ReadOwners(node)) => Self::Profiles(node),
            Action::Write(write) => Self::of_write(write),
            Action::Device(device, DeviceCall::ReadPower) => Self::PowerRead(device),
            Action::Device(device, DeviceCall::Switch(switch)) => Self::Switch(device, *switch),
        }
    }

    fn of_write(write: &'a ApiWrite) -> Self {
        match write {
            ApiWrite::ProbeWrite(_) => Self::ProbeWrite,
            ApiWrite::MarkUnknown(verdict) if verdict.powered_off => Self::Node(&verdict.node, NodeRequest::Fence),
            ApiWrite::MarkUnknown(verdict) => Self::Node(&verdict.node, NodeRequest::Verdict),
            ApiWrite::PatchNode { node, why, .. } => Self::Node(node, NodeRequest::of_patch(why)),
            ApiWrite::MarkPodNotReady(pod) | ApiWrite::MarkEndpointNotReady(pod) => Self::Pod(pod, PodWrite::Mark),
            ApiWrite::ReplaceEarly(pod) => Self::EarlyEviction(pod),
            ApiWrite::MarkDisruptionTarget(it) if it.forced => Self::Pod(&it.pod, PodWrite::Fail),
            ApiWrite::MarkDisruptionTarget(it) => Self::Pod(&it.pod, PodWrite::DisruptionTarget),
            ApiWrite::DeletePod(it) if it.forced => Self::Pod(&it.pod, PodWrite::ForceDelete),
            ApiWrite::DeletePod(it) => Self::Pod(&it.pod, PodWrite::Delete),
            ApiWrite::StoreLedger(write) => Self::Ledger(write.turn_of.as_ref()),
        }
    }

    /// The node whose step the order serves, and the step.
    pub fn stage(self) -> Option<(&'a Name, Stage)> {
        match self {
            Self::Node(node, request) => Some((&node.name, request.stage())),
            Self::Pod(pod, write) => {
                Some((&pod.node, if write == PodWrite::Mark { Stage::Mark } else { Stage::Eviction }))
            }
            Self::Profiles(node) => Some((&node.name, Stage::Eviction)),
            Self::Services | Self::EarlyEviction(_) => None,
            Self::Ledger(turn_of) => Some((turn_of?, Stage::Fence)),
            Self::Probe | Self::ProbeWrite | Self::LeaseList | Self::Endpoints | Self::Attachments => None,
            Self::Placements(_) | Self::PowerRead(_) | Self::Switch(..) => None,
        }
    }
}
