//! What the witness's connections show, how they are paced, and why a node or a pod is left to the ordinary times.

use std::net::SocketAddr;
use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;
use crate::model::Name;

use super::Held;

/// A connection is probed when it has been idle for this long, and again as often.
pub const KEEPALIVE_EVERY: Duration = Duration::from_secs(1);
pub const KEEPALIVE_TRIES: u32 = 3;
/// So it times out this long after the machine's last answer.
pub const TIMES_OUT_AFTER: Duration = KEEPALIVE_EVERY.saturating_mul(KEEPALIVE_TRIES + 1);
pub const DIAL_TIMEOUT: Duration = Duration::from_secs(1);
/// For this long a loss is news: the node is dialled often, can be a suspect, and counts against other losses.
pub const LOSS_COUNTS_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Connected,
    /// The other side ended the connection, so its machine was alive.
    Closed,
    TimedOut,
    Refused,
    /// A dial got no reply in time, or "host unreachable".
    NoReply,
    /// The fault is on this side, and says nothing of the machine.
    LocalError,
}

#[derive(Clone, Debug)]
pub struct LinkNews {
    pub node: Name,
    pub address: SocketAddr,
    pub link: Link,
    pub at: Mono,
}

/// When one address is dialled again. A kubelet logs each connection that ends without TLS, so none is polled (W1).
#[derive(Clone, Copy, Debug)]
pub struct Redial {
    connected_at: Option<Mono>,
    last_answer: Mono,
    tries: u32,
}

impl Redial {
    pub const NEW: Self = Self { connected_at: None, last_answer: Mono::LONG_AGO, tries: 0 };

    const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };
    /// A connection that ends sooner was no success.
    const STOOD: Duration = Duration::from_secs(10);

    /// Returns the wait before the next dial.
    pub fn after(&mut self, link: Link, now: Mono) -> Duration {
        let has_stood = self.connected_at.take().is_some_and(|at| now >= at + Self::STOOD);
        if !matches!(link, Link::NoReply | Link::LocalError) {
            self.last_answer = now;
        }
        match link {
            Link::Connected => {
                self.connected_at = Some(now);
                Duration::ZERO
            }
            _ if has_stood || link == Link::TimedOut => {
                self.tries = 0;
                Duration::ZERO
            }
            Link::NoReply if now < self.last_answer + LOSS_COUNTS_FOR => Self::BACKOFF.first,
            Link::Closed | Link::TimedOut | Link::Refused | Link::NoReply | Link::LocalError => {
                self.tries = self.tries.saturating_add(1);
                Self::BACKOFF.after(self.tries - 1)
            }
        }
    }
}

/// What the witness knows of a node's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    Answers,
    Lost { last_answer: Mono },
    Unknown(Uncovered),
}

impl Contact {
    /// It is part of the metrics and the report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Answers => "answers",
            Self::Lost { .. } => "lost",
            Self::Unknown(why) => why.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Uncovered {
    /// No connection stood at its last heartbeat.
    NotConnected,
    NoAddress,
    OtherPort,
    ForbiddenAddress,
    SharedAddress,
    Simulated,
    /// Windows drops dials to a closed port, and a virtual kubelet's pods run on other machines.
    OtherKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suspicion {
    Suspect,
    /// It is lost in a mass silence, so its pods leave their Services and no more is done (W9).
    InMassSilence,
}

#[derive(Clone, Debug)]
pub struct SuspectView {
    /// From when its eligible pods are replaced.
    pub replace_at: Result<Mono, NoReplacement>,
}

/// Why none of a suspect's pods is replaced early (R1).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoReplacement {
    NotAlone,
    WithinTheHour,
    Held(Held),
}

/// Why one pod is not (R2 to R5).
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Ineligible {
    OptedOut,
    OwnerUnreadable(String),
    NoDeployment,
    OwnToleration,
    ToleratesTaint,
    Protected(&'static str),
    DataVolume(Name),
    EmptyDirOnDisk(Name),
    Recreate,
    NoSurge,
    OneReplica,
    NoSibling,
    LastEndpoint,
}

/// Why a suspect's pod stays ready until the grace period ends (W6).
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum StaysReady {
    NoService,
    LocalService,
    OwnName,
    LastEndpoint,
}
