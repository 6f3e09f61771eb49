//! Leader election on a Lease, by client-go's rules. This file decides, and `driver` sends the requests.
//!
//! Another holder's term is timed on our own monotonic clock from the last change that we saw,
//! so the replicas' wall clocks need not agree.

use std::time::Duration;

use crate::base::time::Mono;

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
}

impl Elector {
    pub fn new(identity: String, timings: Timings) -> Self {
        Self { identity, timings, seen_version: None, taken_until: Mono::LONG_AGO, term_ends: Mono::LONG_AGO }
    }

    /// We lead until then, and not a moment longer.
    pub fn term_ends(&self) -> Mono {
        self.term_ends
    }

    /// Returns the moment from which we may write the lock.
    pub fn observe(&mut self, lock: Option<&Lock>, now: Mono) -> Mono {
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
        self.seen_version = None;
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
    fn a_term_runs_from_the_sending_and_ends_when_another_holds_the_lock() {
        let mut leader = elector();
        leader.wrote(at(3));
        assert_eq!(leader.term_ends(), at(13));
        leader.observe(Some(&lock("other", "9")), at(4));
        assert!(leader.term_ends() < at(4));
    }
}
