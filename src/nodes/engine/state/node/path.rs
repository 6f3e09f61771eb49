//! The witness's path to one kubelet: whether it answers, and whether that can be trusted (W3, W4).

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{Profile, Uid};
use crate::nodes::engine::protocol::{Contact, DIAL_TIMEOUT, LOSS_COUNTS_FOR, Link, TIMES_OUT_AFTER, Uncovered};
use crate::nodes::engine::state::{Ending, OnDemand};

/// Without a timeout before them, so many dials must fail. One lost packet fails one.
const MISSES_AFTER_AN_ANSWER: u8 = 3;
/// A lost machine is dialled every two seconds, so an older failure shows that this process has stalled.
const MISS_HOLDS_FOR: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Path {
    /// What is dialled, or why nothing is.
    address: Result<SocketAddr, Uncovered>,
    /// A connection stood at the node's last heartbeat, and what answers is still that machine.
    is_trusted: bool,
    phase: Phase,
    /// When a pod was last evicted early from this node.
    replaced_at: Mono,
}

#[derive(Debug)]
enum Phase {
    Unknown,
    Connected,
    Refused,
    Broken(Box<Break>),
    /// It has been lost for too long to be news.
    Gone {
        last_answer: Mono,
    },
}

/// The time since a connection ended, in which no dial has had an answer.
#[derive(Debug)]
pub struct Break {
    pub last_answer: Mono,
    pub noticed: Mono,
    /// A standing connection timed out.
    pub is_abrupt: bool,
    misses: u8,
    last_miss: Mono,
    /// Too much of its zone has been missing with it. That stays so, as a switch's nodes come back one by one.
    pub in_crowd: bool,
    /// The same for any other abrupt loss, anywhere.
    pub has_company: bool,
    /// When a pod on the node last changed, other than by an eviction.
    pub pods_changed: Mono,
    pub profiles: OnDemand<Vec<Profile>>,
    /// A pod gets one try in each loss.
    evictions: BTreeMap<Uid, EarlyEviction>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum EarlyEviction {
    InFlight,
    Done,
    Refused(String),
}

impl Break {
    fn new(last_answer: Mono, noticed: Mono, is_abrupt: bool) -> Box<Self> {
        Box::new(Self {
            last_answer,
            noticed,
            is_abrupt,
            misses: 0,
            last_miss: Mono::LONG_AGO,
            in_crowd: false,
            has_company: false,
            pods_changed: Mono::LONG_AGO,
            profiles: OnDemand::default(),
            evictions: BTreeMap::new(),
        })
    }

    /// Whether it is more than a kubelet that restarts.
    pub fn is_a_sign(&self) -> bool {
        self.is_abrupt || self.misses > 0
    }

    fn is_loss(&self) -> bool {
        self.misses >= if self.is_abrupt { 1 } else { MISSES_AFTER_AN_ANSWER }
    }

    /// When the last dial that failed began, at the earliest.
    pub fn last_dialled(&self) -> Mono {
        self.last_miss - DIAL_TIMEOUT
    }

    /// Until when that dial may be acted on.
    pub fn expires(&self) -> Mono {
        self.last_miss + MISS_HOLDS_FOR
    }

    pub fn evictions(&self) -> &BTreeMap<Uid, EarlyEviction> {
        &self.evictions
    }

    pub fn begin_eviction(&mut self, pod: &Uid) {
        self.evictions.insert(pod.clone(), EarlyEviction::InFlight);
    }

    pub fn finish_eviction(&mut self, pod: &Uid, ending: &Ending) {
        match ending {
            Ending::Void => self.evictions.remove(pod),
            Ending::Done | Ending::Skipped => self.evictions.insert(pod.clone(), EarlyEviction::Done),
            Ending::Failed(failure) => {
                self.evictions.insert(pod.clone(), EarlyEviction::Refused(failure.message.clone()))
            }
        };
    }
}

impl Path {
    pub const NEW: Self = Self {
        address: Err(Uncovered::NotConnected),
        is_trusted: false,
        phase: Phase::Unknown,
        replaced_at: Mono::LONG_AGO,
    };

    /// A trusted connection, for an estimate, which dials nothing.
    pub fn estimated() -> Self {
        Self { address: Ok((Ipv4Addr::UNSPECIFIED, 0).into()), is_trusted: true, phase: Phase::Connected, ..Self::NEW }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.address.ok()
    }

    pub fn contact(&self) -> Contact {
        match &self.phase {
            _ if !self.is_trusted => Contact::Unknown(self.address.err().unwrap_or(Uncovered::NotConnected)),
            Phase::Broken(it) if it.is_loss() => Contact::Lost { last_answer: it.last_answer },
            Phase::Gone { last_answer } => Contact::Lost { last_answer: *last_answer },
            Phase::Unknown | Phase::Connected | Phase::Refused | Phase::Broken(_) => Contact::Answers,
        }
    }

    /// Whether its answer, or the lack of one, is evidence now.
    pub fn is_covered(&self) -> bool {
        self.is_trusted && !matches!(self.phase, Phase::Gone { .. })
    }

    /// Unlike `contact`, this is false while it is being dialled again.
    pub fn answers(&self) -> bool {
        self.is_trusted && matches!(self.phase, Phase::Connected | Phase::Refused)
    }

    pub fn is_silent(&self) -> bool {
        matches!(self.phase, Phase::Broken(_) | Phase::Gone { .. })
    }

    /// Trusted or not.
    pub fn broken(&self) -> Option<&Break> {
        if let Phase::Broken(it) = &self.phase { Some(it) } else { None }
    }

    pub fn broken_mut(&mut self) -> Option<&mut Break> {
        if let Phase::Broken(it) = &mut self.phase { Some(it) } else { None }
    }

    pub fn loss(&self) -> Option<&Break> {
        self.broken().filter(|it| self.is_trusted && it.is_loss())
    }

    pub fn replaced_at(&self) -> Mono {
        self.replaced_at
    }

    pub fn set_replaced_at(&mut self, now: Mono) {
        self.replaced_at = now;
    }

    /// Returns whether another address, or none, is to be dialled.
    pub fn set_address(&mut self, address: Result<SocketAddr, Uncovered>) -> bool {
        let changed = address.ok() != self.address.ok();
        if changed {
            (self.is_trusted, self.phase) = (false, Phase::Unknown);
        }
        self.address = address;
        changed
    }

    /// A heartbeat without a connection shows that something else than the machine decides what a dial gets.
    pub fn hear(&mut self) {
        self.is_trusted = matches!(self.phase, Phase::Connected);
        if !self.is_trusted {
            self.phase = Phase::Unknown;
        }
    }

    /// Returns whether this is more than one more dial with the same result.
    pub fn follow(&mut self, link: Link, at: Mono) -> bool {
        let state =
            |path: &Self| (std::mem::discriminant(&path.phase), path.contact(), path.broken().map(Break::is_a_sign));
        let before = state(self);
        // What answers after a loss may be another machine that has got the address.
        let was_lost = matches!(self.contact(), Contact::Lost { .. })
            || (link == Link::Refused && self.broken().is_some_and(|it| it.is_abrupt));
        self.is_trusted &= link == Link::NoReply || (link != Link::LocalError && !was_lost);
        self.phase = match (link, std::mem::replace(&mut self.phase, Phase::Unknown)) {
            (Link::Connected, _) => Phase::Connected,
            (Link::Refused, _) => Phase::Refused,
            (Link::LocalError, _) => Phase::Unknown,
            (Link::Closed, _) => Phase::Broken(Break::new(at, at, false)),
            (Link::TimedOut, _) => Phase::Broken(Break::new(at - TIMES_OUT_AFTER, at, true)),
            // A closed port is dialled seldom, and may have answered until just now.
            (Link::NoReply, Phase::Refused) => Phase::Broken(Break::new(at - DIAL_TIMEOUT, at, false)),
            (Link::NoReply, Phase::Broken(it)) if at >= it.noticed + LOSS_COUNTS_FOR => {
                Phase::Gone { last_answer: it.last_answer }
            }
            (Link::NoReply, phase) => phase,
        };
        if let Some(it) = self.broken_mut().filter(|_| link == Link::NoReply) {
            (it.misses, it.last_miss) = (it.misses.saturating_add(1), at);
        }
        state(self) != before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_the_machines_answer_after_a_close_and_not_after_a_time_out() {
        for (ending, answers) in [(Link::Closed, true), (Link::TimedOut, false)] {
            let mut path = Path::estimated();
            [ending, Link::Refused].into_iter().for_each(|link| _ = path.follow(link, Mono::START));
            assert_eq!(path.answers(), answers);
        }
    }
}
