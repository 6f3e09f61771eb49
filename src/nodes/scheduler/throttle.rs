//! The two limits on requests: a window of concurrency, and a fixed rate.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::{Mono, token_interval};
use crate::nodes::engine::{Failure, FailureKind};

const REST_AFTER_ERROR: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };
/// A refusal concerns one object, and must not slow the others to a crawl.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(50);

/// With this many in flight, a lane's requests are taken to be waiting for the server.
const QUEUEING: u32 = 3;

/// What a reply says about the server's load.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// A write went through.
    Good,
    /// The reply says nothing: a read that worked, or a request that was never sent.
    Neutral,
    /// The server is well, and said no.
    Refusal,
    Error {
        retry_after: Option<Duration>,
    },
}

impl Signal {
    pub fn of(failure: Option<&Failure>, is_write: bool) -> Self {
        let Some(&Failure { kind, retry_after, .. }) = failure else {
            return if is_write { Self::Good } else { Self::Neutral };
        };
        match kind {
            FailureKind::Unsent => Self::Neutral,
            FailureKind::Refusal if retry_after.is_none() => Self::Refusal,
            FailureKind::Refusal | FailureKind::Server => Self::Error { retry_after },
        }
    }
}

/// A limit on concurrency that halves on each error and creeps back up.
#[derive(Debug)]
pub struct Window {
    widest: f64,
    width: f64,
    in_flight: u32,
    errors_in_a_row: u32,
    rests_until: Mono,
}

impl Window {
    pub fn new(widest: u32) -> Self {
        Self {
            widest: widest.into(),
            width: widest.into(),
            in_flight: 0,
            errors_in_a_row: 0,
            rests_until: Mono::LONG_AGO,
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.in_flight
    }

    pub fn rests_until(&self) -> Mono {
        self.rests_until
    }

    pub fn has_room(&self, now: Mono) -> bool {
        f64::from(self.in_flight + 1) <= self.width && now >= self.rests_until
    }

    /// A busy server shares its time among all requests in flight. One always may go, so a lane never starves.
    pub fn gives_way_to(&self, more_urgent: &Self) -> bool {
        self.in_flight > 0 && more_urgent.in_flight >= QUEUEING
    }

    pub fn enter(&mut self) {
        self.in_flight += 1;
    }

    pub fn leave(&mut self, signal: Signal, now: Mono) {
        self.in_flight = self.in_flight.saturating_sub(1);
        match signal {
            Signal::Neutral => {}
            Signal::Refusal => self.rests_until = self.rests_until.max(now + REST_AFTER_REFUSAL),
            Signal::Good => {
                self.width = (self.width + 0.5).min(self.widest);
                self.errors_in_a_row = 0;
            }
            Signal::Error { retry_after } => {
                let rest = REST_AFTER_ERROR.after(self.errors_in_a_row);
                self.rests_until = self.rests_until.max(now + retry_after.unwrap_or_default().max(rest));
                self.width = (self.width / 2.0).max(1.0);
                self.errors_in_a_row = self.errors_in_a_row.saturating_add(1);
            }
        }
    }
}

/// `--kube-api-qps` and `--kube-api-burst`.
#[derive(Debug)]
pub struct RateLimit {
    interval: Duration,
    /// How far `paid_until` may run ahead of the clock.
    credit: Duration,
    paid_until: Mono,
}

impl RateLimit {
    pub fn new(per_second: f64, burst: u32) -> Self {
        let interval = token_interval(per_second);
        Self { interval, credit: interval.saturating_mul(burst.saturating_sub(1)), paid_until: Mono::LONG_AGO }
    }

    pub fn free_at(&self) -> Mono {
        self.paid_until - self.credit
    }

    pub fn spend(&mut self, now: Mono) {
        self.paid_until = self.paid_until.max(now) + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(window: &mut Window, now: Mono) -> u32 {
        while window.has_room(now) {
            window.enter();
        }
        window.in_flight()
    }

    #[test]
    fn errors_narrow_the_window_and_successes_widen_it_again() {
        let (mut window, later) = (Window::new(8), Mono::START + REST_AFTER_ERROR.longest);
        assert_eq!(fill(&mut window, Mono::START), 8);
        (0..8).for_each(|_| window.leave(Signal::Error { retry_after: None }, Mono::START));
        assert_eq!(window.rests_until(), later);
        assert_eq!(fill(&mut window, later), 1);
        (0..14).for_each(|_| window.leave(Signal::Good, later));
        assert_eq!(fill(&mut window, later), 8);
    }

    #[test]
    fn a_lane_gives_way_to_one_that_is_queueing_but_keeps_one_request() {
        let (mut pods, mut verdicts) = (Window::new(8), Window::new(QUEUEING));
        fill(&mut verdicts, Mono::START);
        assert!(!pods.gives_way_to(&verdicts));
        pods.enter();
        assert!(pods.gives_way_to(&verdicts));
        verdicts.leave(Signal::Good, Mono::START);
        assert!(!pods.gives_way_to(&verdicts));
    }

    #[test]
    fn retry_after_is_waited_out() {
        let mut window = Window::new(8);
        window.leave(Signal::Error { retry_after: Some(Duration::from_secs(3)) }, Mono::START);
        assert!(!window.has_room(Mono::START + Duration::from_millis(2999)));
        assert!(window.has_room(Mono::START + Duration::from_secs(3)));
    }

    #[test]
    fn a_fixed_limit_allows_its_burst_and_then_its_rate() {
        let mut limit = RateLimit::new(10.0, 3);
        for _ in 0..3 {
            assert!(limit.free_at() <= Mono::START);
            limit.spend(Mono::START);
        }
        assert_eq!(limit.free_at(), Mono::START + Duration::from_millis(100));
    }
}
