//! What the witness has found, and why it leaves a node or a pod to the ordinary times.

use std::fmt::{Display, Formatter, Result};

use crate::model::REPLACE_EARLY_ANNOTATION;
use crate::nodes::engine::{Ineligible, NoReplacement, StaysReady, Suspicion};

pub fn suspicion(suspicion: Option<Suspicion>) -> &'static str {
    match suspicion {
        Some(Suspicion::Suspect) => "suspect: its machine does not answer, and its heartbeat is late",
        Some(Suspicion::InMassSilence) => "its machine does not answer, in a mass silence",
        None => "no longer a suspect",
    }
}

/// Why nodes are not covered, by the report's name for that.
pub fn uncovered(name: &str) -> &str {
    match name {
        "not-connected" => "no connection to the kubelet's port, as behind a firewall",
        "no-address" => "no InternalIP",
        "other-port" => "the kubelet's port is not --witness-port",
        "forbidden-address" => "the address is not allowed; see --witness-cidrs",
        "shared-address" => "another node has the same address",
        "other-kind" => "Windows or a virtual kubelet",
        other => other,
    }
}

impl Display for NoReplacement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::NotAlone => f.write_str("other nodes are lost too, so the network may be at fault"),
            Self::WithinTheHour => f.write_str("its pods were replaced early within the hour"),
            Self::Held(held) => write!(f, "held: {held}"),
        }
    }
}

impl Display for Ineligible {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let or_annotate = format!("or annotate its pods {REPLACE_EARLY_ANNOTATION}=true");
        match self {
            Self::OptedOut => write!(f, "its annotation {REPLACE_EARLY_ANNOTATION} is not \"true\""),
            Self::OwnerUnreadable(why) => write!(f, "its owner cannot be read: {why}"),
            Self::NoDeployment => f.write_str("only a Deployment's pods are replaced early"),
            Self::OwnToleration => f.write_str("it has a toleration of its own for an unreachable node"),
            Self::ToleratesTaint => f.write_str("it tolerates the suspect's taint, so a replacement could land there"),
            Self::Protected(annotation) => write!(f, "its annotation {annotation} forbids moving it"),
            Self::DataVolume(name) => write!(f, "its volume {name} may hold data"),
            Self::EmptyDirOnDisk(name) => write!(f, "its emptyDir {name} is on disk: use medium Memory, {or_annotate}"),
            Self::Recreate => f.write_str("its strategy is Recreate, which allows no second copy"),
            Self::NoSurge => write!(f, "its maxSurge is 0: raise that, {or_annotate}"),
            Self::OneReplica => write!(f, "one replica: add one, {or_annotate}"),
            Self::NoSibling => write!(f, "no replica is Ready on another node: spread them, {or_annotate}"),
            Self::LastEndpoint => write!(f, "a Service has no endpoint on another node: spread them, {or_annotate}"),
        }
    }
}

impl Display for StaysReady {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::NoService => "it is no ready endpoint of a Service",
            Self::LocalService => "a Service of it has the traffic policy Local",
            Self::OwnName => "it has a name of its own in a headless Service",
            Self::LastEndpoint => "a Service of it has no endpoint on another node",
        })
    }
}
