//! Why a step is held, and what to do about it.

use std::fmt::{Display, Formatter, Result};

use crate::base::time::{brief, rfc3339};
use crate::nodes::engine::{ApiTrouble, Canary, Held, Hold, HoldCause, Setback};

impl Hold {
    /// What an operator can do about the hold on this node. A node without a zone has `""`.
    pub fn remedy(self, node: &str, zone: &str) -> String {
        let one = format!("`nodepulse release {node}`");
        let release = if zone.is_empty() { one } else { format!("{one} or `nodepulse release --zone {zone}`") };
        match self {
            Self::Paused => "`nodepulse resume` ends your own pauses, and with `--all` everybody's".into(),
            Self::Policy => "change the pool or mend the policy, in configmap/nodepulse".into(),
            Self::MassSilence | Self::Unconfirmed => {
                format!("mend the path to the API server; for nodes that are really dead, {release}")
            }
            Self::FullDisruption => "bring one node back, or `nodepulse release --all`".into(),
            Self::ZoneBrake => format!("bring nodes back; if the others have room, {release}"),
            Self::RateLimit => format!("wait, or skip the queue with {release}"),
            Self::Blind => "mend the API server, or the controller's way to it".into(),
            Self::Starting | Self::Returning | Self::Reconnecting => "it ends by itself".into(),
        }
    }
}

impl Display for Held {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} ({})", self.hold, self.cause)
    }
}

impl Display for HoldCause {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::NodesNotListed => f.write_str("the Nodes and Leases are not listed yet"),
            Self::ControlsNotLoaded => f.write_str("the policy and the pause are not loaded yet"),
            Self::LearningWhoIsQuiet => f.write_str("still learning which nodes are late"),
            Self::PausedUntil(until) => write!(f, "until {}", until.map_or("resumed".to_owned(), rfc3339)),
            Self::Pool(name) => write!(f, "pool {name}"),
            Self::PolicyUnreadable => f.write_str("the policy cannot be read"),
            Self::MassSilence => f.write_str("most workers lost their heartbeats together"),
            Self::MassSilenceJustEnded => f.write_str("just ended; one more grace period"),
            Self::NoNodeIsReady => f.write_str("no node is Ready"),
            Self::RateIsZero => f.write_str("the eviction rate is 0"),
            Self::Brake { tally, limit_percent } => {
                let or_quiet = if tally.unhealthy_or_quiet > tally.unhealthy { " or late" } else { "" };
                write!(
                    f,
                    "{} of {} unhealthy{or_quiet}, limit {limit_percent}%",
                    tally.unhealthy_or_quiet, tally.counted
                )
            }
            Self::OneNodeEvery(interval) => write!(f, "one node of the zone every {}", brief(*interval)),
            Self::Blind(trouble) => trouble.iter().try_for_each(|trouble| trouble.fmt(f)),
            Self::ListingLeases => f.write_str("a mass silence is suspected, and the Leases are being listed"),
            Self::AwaitsStatusPost => f.write_str("its kubelet renews again, and has yet to post its status"),
            Self::ServerJustBack => {
                f.write_str("the API server has just come back, and kubelets may have yet to report")
            }
        }
    }
}

impl Display for ApiTrouble {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self.canary {
            Canary::Probe => "probes of the API server fail",
            Canary::Lock => "writes of the lock fail",
            Canary::Verdict => "nodes cannot be set Unknown",
        })?;
        match &self.error {
            Setback::Error(error) => write!(f, ": {error}"),
            Setback::NoAnswerWithin(limit) => write!(f, ": no answer within {}", brief(*limit)),
        }
    }
}
