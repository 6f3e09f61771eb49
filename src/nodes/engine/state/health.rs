//! One node's entry in the health map: when it was heard, and when its grace period began.

use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{ConditionStatus, Node};
use crate::nodes::config::settings::USUAL_RENEWAL;
use crate::nodes::safeguard::Safeguard;

use super::lapse::{Lapse, LastWell};
use super::uptime::ApiUptime;

const GAPS_KEPT: usize = 5;
const SHORTEST_MISS: Duration = Duration::from_secs(1);

/// Kubelets that are all slow look like a mass silence in every gap. After this many, their gaps are learnt.
const GAPS_DOUBTED: u8 = 3;

/// The silence after which a node has missed a renewal.
fn missed_after(usual_gap: Duration) -> Duration {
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
    /// The same for renewals alone, by the node's own clock.
    renewal_gaps: [Option<Duration>; 3],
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
            renewal_gaps: [None; 3],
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
        uptime.deadline(self.silent_since, missed_after(self.usual_gap(grace)))
    }

    /// Posts come between renewals, so the median can be far below the gap that is to be expected.
    fn usual_gap(&self, grace: Duration) -> Duration {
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
        let claimed = self.claimed_gap(renew_time);
        let observed = uptime.blind().served(self.heard_at()?, now);
        Some(claimed.map_or(observed, |claimed| claimed.min(observed)))
    }

    /// Whether a gap is longer than this node's renewals usually leave.
    pub fn is_unusual(&self, gap: Duration) -> bool {
        let mut gaps = self.renewal_gaps;
        gaps.sort_unstable();
        let known = gaps.iter().flatten().count();
        gap > missed_after(gaps.into_iter().flatten().nth(known / 2).unwrap_or(USUAL_RENEWAL))
    }

    fn claimed_gap(&self, renew_time: Option<Wall>) -> Option<Duration> {
        (renew_time? - self.lease_renew_time?).to_std().ok()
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
        self.renewal_gaps.rotate_right(1);
        self.renewal_gaps[0] = self.claimed_gap(renew_time);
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
        if follows_verdict && self.lease_renew_time.is_some() && Safeguard::RoundAfterRound.is_on() {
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
