//! Leader election on a Lease, by client-go's rules. This file decides, and `driver` sends the requests.
//!
//! Another holder's term is timed on our own monotonic clock from the last change that we saw,
//! so the replicas' wall clocks need not agree.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::Mono;

/// Nobody leads during a handover, and there may be no standby to take it.
const HANDOVER_BACKOFF: Backoff = Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(1800) };

#[derive(Clone, Copy, Debug)]
pub struct Timings {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// The lock as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    /// Empty when the lock is free.
    pub holder: String,
    pub duration: Option<Duration>,
    pub version: String,
}

#[derive(Debug)]
pub struct Elector {
    identity: String,
    timings: Timings,
    seen_version: Option<String>,
    /// Until then, another replica may believe that it leads.
    taken_until: Mono,
    term_ends: Mono,
    /// Since when the lock has been seen to be free.
    free_since: Option<Mono>,
    /// How often we have handed it over in a row, and when we last did.
    handovers: (u32, Mono),
}

impl Elector {
    pub fn new(identity: String, timings: Timings) -> Self {
        Self {
            identity,
            timings,
            seen_version: None,
            taken_until: Mono::LONG_AGO,
            term_ends: Mono::LONG_AGO,
            free_since: None,
            handovers: (0, Mono::LONG_AGO),
        }
    }

    /// We lead until then, and not a moment longer.
    pub fn term_ends(&self) -> Mono {
        self.term_ends
    }

    /// Whether to free the lock now, for a replica that is `unfit` to lead. If so, the term has ended.
    pub fn hands_over(&mut self, unfit: bool, now: Mono) -> bool {
        let (count, last) = if unfit { self.handovers } else { (0, Mono::LONG_AGO) };
        let is_due = unfit && now < self.term_ends && now >= last + HANDOVER_BACKOFF.after(count.saturating_sub(1));
        self.handovers = if is_due { (count.saturating_add(1), now) } else { (count, last) };
        if is_due {
            self.term_ends = Mono::LONG_AGO;
        }
        is_due
    }

    /// For a replica that is unfit to lead: when the others have had their chance at a lock that is free.
    pub fn others_have_tried_at(&self) -> Mono {
        self.free_since.map_or(Mono::LONG_AGO, |since| since + self.timings.retry_period.saturating_mul(3))
    }

    /// Returns the moment from which we may write the lock.
    pub fn observe(&mut self, lock: Option<&Lock>, now: Mono) -> Mono {
        let is_free = lock.is_some_and(|lock| lock.holder.is_empty());
        self.free_since = is_free.then(|| self.free_since.unwrap_or(now));
        match lock {
            Some(lock) if lock.holder == self.identity => self.taken_until = Mono::LONG_AGO,
            Some(lock) if lock.holder.is_empty() => {
                self.taken_until = Mono::LONG_AGO;
                self.term_ends = Mono::LONG_AGO;
            }
            Some(lock) => {
                self.term_ends = Mono::LONG_AGO;
                if self.seen_version.as_ref() != Some(&lock.version) {
                    self.seen_version = Some(lock.version.clone());
                    self.taken_until = now + lock.duration.unwrap_or(self.timings.lease_duration);
                }
            }
            None => {
                // The holder of a deleted lock may have renewed just before, and does not know yet.
                if self.seen_version.is_some() && self.taken_until > now {
                    self.taken_until = now + self.timings.lease_duration;
                }
                self.seen_version = None;
            }
        }
        self.taken_until
    }

    /// The term counts from the sending: the others may have seen the write at any time since.
    pub fn wrote(&mut self, sent: Mono) {
        self.term_ends = sent + self.timings.renew_deadline;
        (self.seen_version, self.free_since) = (None, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Mono {
        Mono::START + Duration::from_secs(seconds)
    }

    fn elector() -> Elector {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        Elector::new("me".into(), Timings { lease_duration, renew_deadline, retry_period })
    }

    fn lock(holder: &str, version: &str) -> Lock {
        Lock { holder: holder.into(), duration: Some(Duration::from_secs(20)), version: version.into() }
    }

    #[test]
    fn an_absent_or_freed_lock_is_taken_at_once() {
        assert!(elector().observe(None, at(0)) <= at(0));
        let mut standby = elector();
        standby.observe(Some(&lock("other", "1")), at(0));
        assert!(standby.observe(Some(&lock("", "2")), at(1)) <= at(1));
    }

    #[test]
    fn a_held_lock_is_free_its_own_duration_after_the_last_change_seen() {
        let mut standby = elector();
        assert_eq!(standby.observe(Some(&lock("other", "1")), at(0)), at(20));
        assert_eq!(standby.observe(Some(&lock("other", "1")), at(5)), at(20));
        assert_eq!(standby.observe(Some(&lock("other", "2")), at(7)), at(27));
    }

    #[test]
    fn deleting_the_lock_does_not_make_two_leaders() {
        let mut standby = elector();
        standby.observe(Some(&lock("other", "1")), at(0));
        assert_eq!(standby.observe(None, at(2)), at(17));
        assert_eq!(standby.observe(None, at(4)), at(17));
    }

    #[test]
    fn an_unfit_leader_hands_over_lets_others_go_first_and_tries_ever_more_seldom() {
        let mut leader = elector();
        let mut handovers = Vec::new();
        for second in 0..500 {
            leader.wrote(at(second));
            assert!(!elector().hands_over(true, at(second)), "a standby has nothing to hand over");
            if leader.hands_over(second >= 10, at(second)) {
                handovers.push(second);
                assert!(leader.term_ends() < at(second));
                leader.observe(Some(&lock("", "1")), at(second));
                assert_eq!(leader.others_have_tried_at(), at(second + 6));
            }
        }
        assert_eq!(handovers, [10, 70, 190, 430]);
    }

    #[test]
    fn a_term_runs_from_the_sending_and_ends_when_another_holds_the_lock() {
        let mut leader = elector();
        leader.wrote(at(3));
        assert_eq!(leader.term_ends(), at(13));
        leader.observe(Some(&lock("other", "9")), at(4));
        assert!(leader.term_ends() < at(4));
    }
}
