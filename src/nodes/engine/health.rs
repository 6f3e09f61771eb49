//! One node's record in the health map: when it was heard, and when its grace began.

use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{ConditionStatus, Node};

use super::state::uptime::ApiUptime;

const GAPS_KEPT: usize = 5;

#[derive(Clone, Debug)]
pub struct Health {
    /// The start of the running grace period.
    pub probe_timestamp: Mono,
    /// The Lease's last `renewTime`, on the node's clock. It is compared for equality, never with a deadline.
    pub lease_renew_time: Option<Wall>,
    /// When Ready was last seen to change.
    pub ready_transition_time: Mono,
    /// When a heartbeat was last seen, or else when the node was.
    pub silent_since: Mono,
    pub ever_heard: bool,
    /// Meaningful while Ready is Unknown.
    pub heard_since_unknown: bool,
    /// The newest gaps between heartbeats, newest first.
    gaps: [Option<Duration>; GAPS_KEPT],
}

impl Health {
    /// A node that exists at start-up without a Ready condition or a Lease has been silent since its creation.
    pub fn new(node: &Node, lease_renew_time: Option<Wall>, at_startup: bool, now: Now) -> Self {
        let never_reported = at_startup && node.ready.is_none() && lease_renew_time.is_none();
        let start = node.created.filter(|_| never_reported).map_or(now.mono, |created| now.restore(created));
        Self {
            probe_timestamp: start,
            lease_renew_time,
            ready_transition_time: start,
            silent_since: now.mono,
            ever_heard: false,
            heard_since_unknown: false,
            gaps: [None; GAPS_KEPT],
        }
    }

    /// Any change counts, backwards too: a node's clock says nothing about its health.
    pub fn observe_renewal(
        &mut self,
        renew_time: Option<Wall>,
        at_startup: bool,
        uptime: &ApiUptime,
        now: Mono,
    ) -> bool {
        if renew_time == self.lease_renew_time {
            return false;
        }
        let first_sight = at_startup && self.lease_renew_time.is_none();
        self.lease_renew_time = renew_time;
        if first_sight {
            self.probe_timestamp = now;
        } else {
            self.hear(uptime, now);
        }
        !first_sight
    }

    pub fn observe_status(&mut self, old: &Node, new: &Node, uptime: &ApiUptime, now: Mono) {
        if old.ready.map(|ready| (ready.status, ready.transition))
            != new.ready.map(|ready| (ready.status, ready.transition))
        {
            self.ready_transition_time = now;
        }
        match (old.ready, new.ready) {
            (Some(old), Some(new)) if old.heartbeat != new.heartbeat => self.hear(uptime, now),
            // A Ready condition that appears as Unknown is a verdict, not a post.
            (None, Some(new)) if new.status != ConditionStatus::Unknown => self.hear(uptime, now),
            (Some(_), None) => self.probe_timestamp = now,
            _ => {}
        }
        if new.is_unknown() && !old.is_unknown() {
            self.heard_since_unknown = false;
        }
    }

    pub fn restart_grace(&mut self, now: Mono) {
        self.probe_timestamp = now;
        self.ready_transition_time = now;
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

    fn median_gap(&self) -> Option<Duration> {
        let mut gaps = self.gaps;
        gaps.sort_unstable();
        let known = gaps.iter().flatten().count();
        gaps.into_iter().flatten().nth(known.checked_sub(1)? / 2)
    }

    fn hear(&mut self, uptime: &ApiUptime, now: Mono) {
        if self.ever_heard {
            self.gaps.rotate_right(1);
            self.gaps[0] = Some(uptime.served(self.silent_since, now));
        }
        self.ever_heard = true;
        self.heard_since_unknown = true;
        self.silent_since = now;
        self.probe_timestamp = now;
    }
}
