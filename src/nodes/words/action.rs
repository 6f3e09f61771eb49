//! Why each action is taken, for the log.

use std::fmt::{Display, Formatter, Result};

use crate::base::time::brief;
use crate::nodes::engine::{
    Action, ApiWrite, DeviceCall, Eviction, Label, NodePatch, PatchReason, Switch, Tolerance, Verdict,
};

impl Action {
    /// A read needs none.
    pub fn reason(&self) -> String {
        match self {
            Self::Read(_) => String::new(),
            Self::Write(write) => write.to_string(),
            Self::Device(device, call) => match call {
                DeviceCall::ReadPower => format!("through {}", device.outlet.agent),
                DeviceCall::Switch(Switch::Off { .. }) => {
                    format!("Unknown and silent; through {}", device.outlet.agent)
                }
                DeviceCall::Switch(Switch::On) => {
                    format!("nothing on it waits for it to stay off; through {}", device.outlet.agent)
                }
            },
        }
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {}: {}", self.verb(), self.target(), self.reason())
    }
}

impl Display for ApiWrite {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::ProbeWrite(_) => f.write_str("grace periods count only while it serves"),
            Self::MarkUnknown(Verdict { powered_off: true, .. }) => f.write_str("its machine is off"),
            Self::MarkUnknown(Verdict { was: None, grace, .. }) => {
                write!(f, "no status within the startup grace of {}", brief(*grace))
            }
            Self::MarkUnknown(verdict) => write!(f, "silent for {}", brief(verdict.silent_for)),
            Self::PatchNode { patch, why, .. } if patch.is_empty() => why.fmt(f),
            Self::PatchNode { patch, why, .. } => write!(f, "{patch} ({why})"),
            Self::MarkPodNotReady(pod) => write!(f, "node {} is Unknown and silent", pod.node),
            Self::MarkDisruptionTarget(eviction) | Self::DeletePod(eviction) => eviction.fmt(f),
            Self::MarkEndpointNotReady(pod) => {
                write!(f, "node {} does not answer, and its Services have other endpoints", pod.node)
            }
            Self::ReplaceEarly(pod) => {
                write!(f, "node {} does not answer, and its Deployment accepts another copy", pod.node)
            }
            Self::StoreLedger(_) => f.write_str("any replica must be able to go on"),
        }
    }
}

impl Display for NodePatch {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let added = self.add.iter().map(|taint| format!("+{taint}"));
        let removed = self.remove.iter().map(|placed| format!("-{}", placed.taint));
        let labels = self.labels.iter().map(|Label { key, value }| format!("{key}={value}"));
        f.write_str(&added.chain(removed).chain(labels).collect::<Vec<_>>().join(" "))
    }
}

impl Display for PatchReason {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Conditions(Some(status)) => write!(f, "follows the node's state; Ready is {status}"),
            Self::Conditions(None) => f.write_str("follows the node's state; it has no Ready condition"),
            Self::ZoneQueue(_) => f.write_str("not Ready, and next in its zone's queue"),
            Self::Released => f.write_str("not Ready, and released by an operator"),
            Self::FullDisruption => f.write_str("full disruption: no node is Ready"),
            Self::Suspect => f.write_str("its machine does not answer, and its heartbeat is late"),
            Self::NoLongerSuspect => f.write_str("it has a heartbeat or the unreachable taint, or this leader stops"),
            Self::Fence(write) => write.fmt(f),
        }
    }
}

impl Display for Eviction {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self { pod, taint, .. } = self;
        match self.tolerance {
            _ if self.forced => write!(f, "node {} is out of service, so it is deleted at once", pod.node),
            Tolerance::Timed(span) => {
                write!(f, "its toleration of {} for {taint} on node {} ran out", brief(span), pod.node)
            }
            Tolerance::Capped(span) => {
                write!(f, "the pool's cap of {} for {taint} on node {} ran out", brief(span), pod.node)
            }
            Tolerance::None | Tolerance::Endless => write!(f, "it does not tolerate {taint} on node {}", pod.node),
        }
    }
}
