//! What happened, for the log and the history.

use std::fmt::{Display, Formatter, Result};

use crate::base::text::one_line;
use crate::base::time::{brief, signed};
use crate::model::OUT_OF_SERVICE;
use crate::nodes::engine::{Agreement, Difference, Disagreement, EvictionCause, FenceOrigin, FenceStep, Tolerance};

impl Display for EvictionCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Taint(key, _) if **key == *OUT_OF_SERVICE => f.write_str("the node is out of service"),
            Self::Taint(_, Tolerance::Timed(span)) => write!(f, "{} toleration ran out", brief(*span)),
            Self::Taint(_, Tolerance::Capped(span)) => write!(f, "the pool's cap of {} ran out", brief(*span)),
            Self::Taint(key, Tolerance::None | Tolerance::Endless) => write!(f, "no toleration of {key}"),
            Self::Early => f.write_str("early, as its machine does not answer"),
            Self::NotKnown => f.write_str("for a NoExecute taint"),
        }
    }
}

impl Display for FenceStep {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Vouched(note) => write!(f, "its power devices were vouched for{note}"),
            Self::PowerOffBegan => f.write_str("its power-off began"),
            Self::Fenced(FenceOrigin { confirmed_by: Some(by), reason }) => {
                write!(f, "fenced: confirmed off by {}: {}", one_line(by, 100), one_line(reason, 250))
            }
            Self::Fenced(FenceOrigin { reason, .. }) => write!(f, "fenced: {}", one_line(reason, 250)),
            Self::AnothersTaint => f.write_str("somebody set its out-of-service taint"),
            Self::OnAgain => f.write_str("powered on again"),
            Self::WasRunning => f.write_str("it posted from its old boot, so it had not been off"),
            Self::Lifted => f.write_str("back in service: its out-of-service taint is gone"),
        }
    }
}

impl Display for Agreement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::SilentFor(span) => write!(f, "silent for {}", brief(*span)),
            Self::NodeIsSilent(node) => write!(f, "node {node} is Unknown and silent"),
            Self::NextInQueue => f.write_str("not Ready, and next in its zone's queue"),
            Self::Due => f.write_str("it is due"),
        }
    }
}

impl Display for Disagreement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.node.iter().try_for_each(|node| write!(f, "node {node}; "))?;
        match &self.why {
            Difference::NotFollowed(write) => write.fmt(f),
            Difference::OneTaintMore => f.write_str("one NoExecute taint more than kube-controller-manager"),
            Difference::Held(held) => write!(f, "held: {held}"),
            Difference::FasterThanRate => f.write_str("faster than the zone's rate"),
            Difference::NoDeadline => f.write_str("it has no deadline"),
            Difference::DeadlineLaterBy(span) => write!(f, "its deadline is {} later", brief(*span)),
            Difference::FirstSeen(ago) => write!(f, "first seen only {} ago", brief(*ago)),
            Difference::Heard(ago) => write!(f, "last heartbeat {} ago", brief(*ago)),
            Difference::HeardWithSkew(ago, skew) => {
                write!(f, "Lease renewed {} ago, clock {}", brief(*ago), signed(*skew))
            }
        }
    }
}
