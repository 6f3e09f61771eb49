//! The ways in which a simulated kubelet can fail.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::base::duration::{self, Signed};
use crate::base::text::one_line;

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
}

const PLAIN: [(&str, Fault); 5] = [
    ("resume", Fault::Resume),
    ("stall", Fault::Stall),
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
            _ if text.trim().is_empty() => Ok(Self::Resume),
            _ => PLAIN.iter().find(|(name, _)| *name == text.trim()).map(|(_, fault)| *fault).ok_or_else(|| {
                "expected stall, lease-only, status-only, not-ready, skew=DURATION, flap=DURATION or resume".to_owned()
            }),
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
            plain => f.write_str(PLAIN.iter().find(|(_, fault)| *fault == plain).map_or("", |(name, _)| name)),
        }
    }
}

impl Fault {
    pub(super) fn renews(self) -> bool {
        !matches!(self, Self::Stall | Self::StatusOnly)
    }

    pub(super) fn posts_status(self) -> bool {
        !matches!(self, Self::Stall | Self::LeaseOnly)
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
        for text in ["stall", "lease-only", "status-only", "not-ready", "skew=-1h", "skew=1m30s", "flap=1.5s", "resume"]
        {
            assert_eq!(text.parse::<Fault>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_fault_is_named() {
        for text in ["stal", "skew", "skew=", "skew=1", "flap=0s", "flap=-1s", "stall=1s", "skew=999999999h"] {
            assert!(text.parse::<Fault>().unwrap_err().to_string().contains(text));
        }
    }
}
