//! When a NoExecute taint began, and when a pod must leave because of it.

use std::time::Duration;

use super::protocol::{RunningTaint, Tolerance};
use crate::base::time::Mono;
use crate::model::{Operator, Toleration};

impl Tolerance {
    /// The first toleration that matches decides. `cap` concerns `not-ready` and `unreachable` only.
    pub fn of(tolerations: &[Toleration], taint: &RunningTaint, cap: Option<Duration>) -> Self {
        let matching = tolerations.iter().find(|toleration| {
            (toleration.key.is_empty() || toleration.key == taint.key)
                && match &toleration.operator {
                    Operator::Equal(value) => *value == taint.value,
                    Operator::Exists | Operator::Other => true,
                }
        });
        let Some(toleration) = matching else { return Self::None };
        // A pod is never deleted on a guess about what its toleration means.
        let Some(seconds) = toleration.seconds.filter(|_| toleration.operator != Operator::Other) else {
            return Self::Endless;
        };
        let span = Duration::from_secs(u64::try_from(seconds).unwrap_or(0));
        match cap {
            Some(cap) if cap < span && taint.lifecycle().is_some() => Self::Capped(cap),
            _ => Self::Timed(span),
        }
    }

    /// The later of the taint's start and the pod's binding, plus the toleration.
    pub fn deadline(self, taint: &RunningTaint, bound: Mono) -> Mono {
        let from = taint.start.max(bound);
        match self {
            Self::None => from,
            Self::Timed(span) | Self::Capped(span) => from + span,
            Self::Endless => Mono::NEVER,
        }
    }
}
