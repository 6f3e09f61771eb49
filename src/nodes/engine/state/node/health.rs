//! One node's entry in the health map: when it was heard, when its grace period began, and when it was last well.

use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{ConditionStatus, Node};
use crate::nodes::config::settings::USUAL_RENEWAL;
use crate::nodes::engine::state::ApiUptime;

const GAPS_KEPT: usize = 5;
const SHORTEST_MISS: Duration = Duration::from_secs(1);

/// Kubelets that are all slow look like a mass silence in every gap. After this many, their gaps are learnt.
const GAPS_DOUBTED: u8 = 3;

/// The silence after which a node has missed a renewal.
pub fn missed_after(usual_gap: Duration) -> Duration {
    usual_gap.mul_f64(1.5).max(SHORTEST_MISS)
}

/// What a heartbeat is judged against.
#[derive(Clone, Copy)]
pub struct Listening<'a> {
    pub uptime: &'a ApiUptime,
    /// The node's grace period.
    pub grace: Duration,
    pub in_mass_silence: bool,
    pub now: Now,
}

#[derive(Clone, Debug)]
pub struct Health {
    probe_timestamp: Mono,
    lease_renew_time: Option<Wall>,
    /// When the Lease was last seen to be renewed.
    renewed_at: Option<Mono>,
    ready_transition_time: Mono,
    silent_since: Mono,
    ever_heard: bool,
    heard_since_unknown: bool,
    /// Like `ready_transition_time`, but the end of a full disruption does not move it.
    ready_since: Mono,
    /// When the node, while Unknown, began to be heard again.
    returning_since: Option<Mono>,
    /// That return came within the wait for an earlier one.
    returns_again: bool,
    last_well: LastWell,
    /// When it last turned Unknown.
    last_verdict: Mono,
    /// Since it was last well, it has only answered verdicts with posts, as a kubelet does that cannot renew.
    flapping: bool,
    /// How many gaps in a row fell in a mass silence, and ended without a verdict.
    gaps_doubted: u8,
    /// The newest gaps between heartbeats, newest first.
    gaps: [Option<Duration>; GAPS_KEPT],
}

impl Health {
    /// A node that exists at start-up without a Ready condition or a Lease has been silent since its creation.
    pub fn new(node: &Node, lease_renew_time: Option<Wall>, at_startup: bool, now: Now) -> Self {
        let never_reported = at_startup && node.ready.is_none() && lease_renew_time.is_none();
        let start = node.created.filter(|_| never_reported).map_or(now.mono, |created| now.restore(created));
        let verdict = node.ready.filter(|_| node.is_unknown()).and_then(|ready| ready.transition);
        Self {
            probe_timestamp: start,
            lease_renew_time,
            renewed_at: None,
            ready_transition_time: start,
            silent_since: now.mono,
            ever_heard: false,
            heard_since_unknown: false,
            ready_since: now.mono,
            returning_since: None,
            returns_again: false,
            last_well: LastWell::found(node, lease_renew_time, now),
            last_verdict: verdict.map_or(Mono::LONG_AGO, |stored| now.restore(stored)),
            flapping: false,
            gaps_doubted: 0,
            gaps: [None; GAPS_KEPT],
        }
    }

    /// The health that a controller would have if it had been running, and had last heard the node at `heard`.
    pub fn estimated(node: &Node, heard: Option<Wall>, lives_on: bool, now: Now) -> Self {
        let last = heard.or(node.created).map_or(now.mono, |since| now.restore(since));
        let since = if lives_on { Mono::NEVER } else { last };
        let heard_since_unknown = heard > node.ready.and_then(|ready| ready.transition);
        Self {
            probe_timestamp: since,
            silent_since: since,
            ever_heard: heard.is_some(),
            last_well: LastWell::Heard(since),
            heard_since_unknown,
            ..Self::new(node, None, true, now)
        }
    }

    /// The start of the running grace period, under the stock controller's name.
    pub fn probe_timestamp(&self) -> Mono {
        self.probe_timestamp
    }

    /// The Lease's last `renewTime`, on the node's clock. It is compared for equality, never with a deadline.
    pub fn lease_renew_time(&self) -> Option<Wall> {
        self.lease_renew_time
    }

    /// When Ready was last seen to change.
    pub fn ready_transition_time(&self) -> Mono {
        self.ready_transition_time
    }

    /// When a heartbeat was last seen, or else when the node was first seen.
    pub fn silent_since(&self) -> Mono {
        self.silent_since
    }

    /// Like `silent_since`, but a node that was found Unknown counts from its verdict.
    pub fn lost_at(&self, node: &Node) -> Mono {
        if !self.ever_heard && node.is_unknown() { self.last_verdict } else { self.silent_since }
    }

    /// When a heartbeat was last seen, if one ever was.
    pub fn heard_at(&self) -> Option<Mono> {
        self.ever_heard.then_some(self.silent_since)
    }

    /// Meaningful while Ready is Unknown.
    pub fn heard_since_unknown(&self) -> bool {
        self.heard_since_unknown
    }

    /// Since when Ready has been seen as it is now.
    pub fn ready_since(&self) -> Mono {
        self.ready_since
    }

    /// Two grace periods after an Unknown node began to be heard again.
    pub fn returning_until(&self, grace: Duration, uptime: &ApiUptime) -> Mono {
        self.returning_since.map_or(Mono::LONG_AGO, |since| uptime.deadline(since, grace.saturating_mul(2)))
    }

    /// The moment from which the node counts as quiet, unless it is heard first.
    pub fn quiet_at(&self, node: &Node, quiet_after: Duration, uptime: &ApiUptime) -> Mono {
        if node.is_unknown() && !self.heard_since_unknown {
            return Mono::LONG_AGO;
        }
        // A node that is always slow is not quiet in each of its ordinary gaps.
        let usual = self.median_gap().map_or(Duration::ZERO, |gap| gap + Duration::from_micros(1));
        uptime.deadline(self.silent_since, quiet_after.max(usual))
    }

    /// From when the node has missed a renewal, unless it is heard first (F1).
    pub fn missed_at(&self, node: &Node, grace: Duration, uptime: &ApiUptime) -> Mono {
        if node.is_unknown() && !self.heard_since_unknown {
            return self.silent_since;
        }
        uptime.deadline(self.silent_since, missed_after(self.expected_gap(grace)))
    }

    /// Posts come between renewals, so the median can be far below the gap that is to be expected.
    pub fn expected_gap(&self, grace: Duration) -> Duration {
        let longest = self.gaps.iter().flatten().copied().filter(|gap| *gap < grace / 2).max();
        self.median_gap().max(longest).unwrap_or(USUAL_RENEWAL.min(grace / 4))
    }

    /// When the node was last well, unless it is well now.
    pub fn lapse(&self, is_quiet: bool, grace: Duration) -> Option<Lapse> {
        (is_quiet || self.flapping).then(|| self.last_well.lapse(grace))
    }

    /// Whether its kubelet is known to have run.
    pub fn ever_ran(&self, node: &Node) -> bool {
        self.ever_heard || self.lease_renew_time.is_some() || !node.never_posted()
    }

    /// The gap that a renewal would end, if the node has been heard before. A watch that lags makes a gap look longer
    /// than the node's own clock says, and a controller's live read would see through that.
    pub fn gap_ended_by(&self, renew_time: Option<Wall>, uptime: &ApiUptime, now: Mono) -> Option<Duration> {
        let claimed = renew_time.zip(self.lease_renew_time).and_then(|(new, old)| (new - old).to_std().ok());
        let observed = uptime.blind().served(self.heard_at()?, now);
        Some(claimed.map_or(observed, |claimed| claimed.min(observed)))
    }

    /// Whether a gap is longer than this node's heartbeats usually leave.
    pub fn is_unusual(&self, gap: Duration) -> bool {
        // A new node's first post and renewal come together, so its first gaps say nothing.
        let usual = self.median_gap().filter(|_| self.gaps.iter().all(Option::is_some));
        gap > missed_after(usual.unwrap_or(USUAL_RENEWAL))
    }

    /// Returns whether it was a heartbeat. Any change is, backwards too: a node's clock is not its health (V5).
    pub fn observe_renewal(
        &mut self,
        node: &Node,
        renew_time: Option<Wall>,
        at_startup: bool,
        listening: Listening,
    ) -> bool {
        let now = listening.now.mono;
        if renew_time == self.lease_renew_time {
            return false;
        }
        let is_first_lease = at_startup && self.lease_renew_time.is_none();
        self.lease_renew_time = renew_time;
        if is_first_lease {
            self.probe_timestamp = now;
            self.last_well.found_lease(renew_time, listening.now);
        } else {
            self.hear(node, listening);
            self.be_well(now);
            self.renewed_at = Some(now);
        }
        !is_first_lease
    }

    pub fn observe_status(&mut self, old: &Node, new: &Node, listening: Listening) {
        let now = listening.now.mono;
        let transition = |node: &Node| node.ready.map(|ready| (ready.status, ready.transition));
        if transition(old) != transition(new) {
            self.ready_transition_time = now;
            self.ready_since = now;
        }
        match (old.ready, new.ready) {
            (Some(before), Some(after)) if before.heartbeat != after.heartbeat => self.hear_post(old, listening),
            // A Ready condition that appears as Unknown is a verdict, not a post.
            (None, Some(new)) if new.status != ConditionStatus::Unknown => self.hear_post(old, listening),
            (Some(_), None) => self.probe_timestamp = now,
            _ => {}
        }
        if new.is_unknown() && !old.is_unknown() {
            self.heard_since_unknown = false;
            self.last_verdict = now;
        }
        if new.is_unknown() != old.is_unknown() {
            self.returning_since = None;
        }
    }

    pub fn restart_grace(&mut self, now: Mono) {
        self.probe_timestamp = now;
        self.ready_transition_time = now;
    }

    /// The node's usual gap between heartbeats, once it has had one.
    pub fn median_gap(&self) -> Option<Duration> {
        let mut gaps = self.gaps;
        gaps.sort_unstable();
        let known = gaps.iter().flatten().count();
        gaps.into_iter().flatten().nth(known.checked_sub(1)? / 2)
    }

    fn be_well(&mut self, now: Mono) {
        self.last_well = LastWell::Heard(now);
        self.flapping = false;
    }

    fn hear_post(&mut self, node: &Node, listening: Listening) {
        let now = listening.now.mono;
        self.hear(node, listening);
        let follows_verdict = now < listening.uptime.deadline(self.last_verdict, listening.grace.saturating_mul(2));
        if follows_verdict && self.lease_renew_time.is_some() {
            // A post that comes just after a renewal is no flap.
            self.flapping = self.renewed_at.is_none_or(|renewed| renewed < self.last_verdict);
        } else {
            self.be_well(now);
        }
    }

    /// `node` is the node as it was before the heartbeat.
    fn hear(&mut self, node: &Node, Listening { uptime, grace, in_mass_silence, now }: Listening) {
        let now = now.mono;
        let gap = uptime.blind().served(self.silent_since, now);
        // A return after a new silence starts the wait again. Doing so only once within it keeps the wait bounded.
        let is_awaited = now < self.returning_until(grace, uptime);
        let returns_anew = gap >= grace && !(is_awaited && self.returns_again);
        if node.is_unknown() && (self.returning_since.is_none() || returns_anew) {
            self.returns_again = is_awaited;
            self.returning_since = Some(now);
        }
        // An outage's gap says nothing of the node's habits, and would make it slow to turn quiet in the next.
        let ended_in_verdict = node.is_unknown() && !self.heard_since_unknown;
        let is_doubted = in_mass_silence && !ended_in_verdict;
        self.gaps_doubted = if is_doubted { self.gaps_doubted.saturating_add(1) } else { 0 };
        if self.ever_heard && !ended_in_verdict && !(1..=GAPS_DOUBTED).contains(&self.gaps_doubted) {
            self.gaps.rotate_right(1);
            self.gaps[0] = Some(gap);
        }
        self.ever_heard = true;
        self.heard_since_unknown = true;
        self.silent_since = now;
        self.probe_timestamp = now;
    }
}

/// A stored renewal of this age is taken for old, and not for the work of a wrong clock.
const LONGEST_SKEW: Duration = Duration::from_secs(24 * 3600);

/// The last moment at which a node that is now quiet was well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lapse {
    /// By what controllers saw and wrote. It is too late if none was running then.
    pub observed: Mono,
    /// By the node's stored Lease, which its own clock stamped. It is the same once the node has been heard.
    pub claimed: Mono,
}

#[derive(Clone, Copy, Debug)]
pub enum LastWell {
    Heard(Mono),
    /// This process has yet to hear the node well.
    Found {
        seen: Mono,
        /// The stored time of its verdict, if it was Unknown.
        verdict: Option<Mono>,
        renewal: Option<Mono>,
    },
}

impl LastWell {
    pub fn found(node: &Node, renew_time: Option<Wall>, now: Now) -> Self {
        let verdict = node.ready.filter(|_| node.is_unknown()).and_then(|ready| ready.transition);
        let restore = |stored| now.restore(stored);
        Self::Found { seen: now.mono, verdict: verdict.map(restore), renewal: renew_time.map(restore) }
    }

    /// The first list of Leases came after the node.
    pub fn found_lease(&mut self, renew_time: Option<Wall>, now: Now) {
        if let Self::Found { renewal, .. } = self {
            *renewal = renew_time.map(|stored| now.restore(stored));
        }
    }

    pub fn lapse(self, grace: Duration) -> Lapse {
        let (observed, renewal) = match self {
            Self::Heard(at) => (at, None),
            Self::Found { seen, verdict, renewal } => (verdict.map_or(seen, |verdict| verdict - grace), renewal),
        };
        let claimed = renewal.map_or(observed, |renewal| renewal.min(observed));
        Lapse { observed: if claimed + LONGEST_SKEW < observed { claimed } else { observed }, claimed }
    }
}
