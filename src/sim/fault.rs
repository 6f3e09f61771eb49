//! The ways in which a simulated kubelet can fail.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use arrayvec::ArrayString;

use crate::base::duration::{self, Signed};
use crate::base::text::one_line;
use crate::model::names::label_key;

use super::Error;

/// Its text form is the value of the annotation `nodepulse.io/fault`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// `resume`: healthy again at once.
    #[default]
    Resume,
    /// `stall`: writes nothing.
    Stall,
    /// `dead-kubelet`: writes nothing, and its port is closed.
    DeadKubelet,
    /// `dead-machine`: writes nothing, and its port drops every packet.
    DeadMachine,
    /// `lease-only`: renews, but posts no node or pod status.
    LeaseOnly,
    /// `status-only`: posts status every interval, but never renews.
    StatusOnly,
    /// `not-ready`: renews, and posts Ready=False.
    NotReady,
    /// `skew=1h`: runs with its clock this far ahead.
    ClockAhead(Duration),
    /// `skew=-1h`: runs with its clock this far behind.
    ClockBehind(Duration),
    /// `flap=60s`: stalls and resumes in turn, each for this long.
    Flap(Duration),
    /// `reboot` or `reboot=60s`: is off for this long, and comes back with a new boot ID and restarted containers.
    Reboot(Duration),
    /// `slow-return=30s`: renews and readies its pods at once, but posts the node's status only after this long.
    SlowReturn(Duration),
    /// `condition=KernelDeadlock`: is healthy, and posts this condition as True. See [`Fault::condition`].
    Condition(ConditionType),
}

/// The `type` of a node condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConditionType(ArrayString<LONGEST_CONDITION>);

const LONGEST_CONDITION: usize = 127;

impl fmt::Display for ConditionType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl ConditionType {
    fn parse(kind: &str) -> Result<Self, String> {
        if kind == "Ready" {
            return Err("use not-ready or stall for the condition Ready".to_owned());
        }
        let kind = label_key(kind).ok().and_then(|kind| ArrayString::from(&kind).ok());
        kind.map(Self).ok_or_else(|| "expected a condition's type, such as DiskPressure".to_owned())
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }
}

const EXPECTED: &str = "expected stall, dead-kubelet, dead-machine, lease-only, status-only, not-ready, skew=DURATION, flap=DURATION, \
                        reboot[=DURATION], slow-return=DURATION, condition=TYPE or resume";

const PLAIN: [(&str, Fault); 8] = [
    ("reboot", Fault::Reboot(Duration::ZERO)),
    ("resume", Fault::Resume),
    ("stall", Fault::Stall),
    ("dead-kubelet", Fault::DeadKubelet),
    ("dead-machine", Fault::DeadMachine),
    ("lease-only", Fault::LeaseOnly),
    ("status-only", Fault::StatusOnly),
    ("not-ready", Fault::NotReady),
];

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parsed = match text.trim().split_once('=') {
            Some(("skew", span)) => duration::parse_signed(span).map(|skew| match skew {
                Signed::Positive(span) => Self::ClockAhead(span),
                Signed::Negative(span) => Self::ClockBehind(span),
            }),
            Some(("flap", span)) => duration::parse_positive(span).map(Self::Flap),
            Some(("reboot", span)) => duration::parse_positive(span).map(Self::Reboot),
            Some(("slow-return", span)) => duration::parse_positive(span).map(Self::SlowReturn),
            Some(("condition", kind)) => ConditionType::parse(kind).map(Self::Condition),
            _ if text.trim().is_empty() => Ok(Self::Resume),
            _ => {
                let plain = PLAIN.iter().find(|(name, _)| *name == text.trim());
                plain.map(|(_, fault)| *fault).ok_or_else(|| EXPECTED.to_owned())
            }
        };
        parsed.map_err(|why| Error(format!("bad fault {:?}: {why}", one_line(text, 80))))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ClockAhead(span) => write!(f, "skew={}", duration::exact(span)),
            Self::ClockBehind(span) => write!(f, "skew=-{}", duration::exact(span)),
            Self::Flap(span) => write!(f, "flap={}", duration::exact(span)),
            Self::Reboot(span) if !span.is_zero() => write!(f, "reboot={}", duration::exact(span)),
            Self::SlowReturn(span) => write!(f, "slow-return={}", duration::exact(span)),
            Self::Condition(kind) => write!(f, "condition={kind}"),
            plain => f.write_str(PLAIN.iter().find(|(_, fault)| *fault == plain).map_or("", |(name, _)| name)),
        }
    }
}

impl Fault {
    /// A pressure, such as `DiskPressure`, or any other condition but Ready.
    ///
    /// # Errors
    /// If `kind` cannot be a condition's type.
    pub fn condition(kind: &str) -> Result<Self, Error> {
        format!("condition={kind}").parse()
    }

    pub(super) fn renews(self) -> bool {
        !matches!(self, Self::Stall | Self::DeadKubelet | Self::DeadMachine | Self::StatusOnly)
    }

    pub(super) fn posts_node(self) -> bool {
        self.posts_pods() && !matches!(self, Self::SlowReturn(_))
    }

    pub(super) fn posts_pods(self) -> bool {
        !matches!(self, Self::Stall | Self::DeadKubelet | Self::DeadMachine | Self::LeaseOnly)
    }

    pub(super) fn raised_condition(self) -> Option<ConditionType> {
        if let Self::Condition(kind) = self { Some(kind) } else { None }
    }

    pub(super) fn clock(self) -> crate::base::time::Wall {
        let now = chrono::Utc::now();
        match self {
            Self::ClockAhead(span) => now + span,
            Self::ClockBehind(span) => now - span,
            _ => now,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_reads_back_as_written() {
        for text in [
            "stall",
            "dead-kubelet",
            "dead-machine",
            "lease-only",
            "status-only",
            "not-ready",
            "skew=-1h",
            "skew=1m30s",
            "flap=1.5s",
            "resume",
            "reboot",
            "reboot=1m",
            "slow-return=30s",
            "condition=example.com/Broken",
        ] {
            assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_fault_is_named() {
        for text in [
            "stal",
            "skew",
            "skew=",
            "skew=1",
            "flap=0s",
            "flap=-1s",
            "stall=1s",
            "skew=999999999h",
            "condition=",
            "condition=Ready",
            "condition=a b",
            "slow-return",
        ] {
            assert!(text.parse::<Fault>().unwrap_err().to_string().contains(text));
        }
    }
}
