//! The two limits on requests: a window of concurrency, and a fixed rate.

use std::time::Duration;

use crate::base::backoff::Backoff;
use crate::base::time::{Mono, token_interval};
use crate::nodes::engine::{Failure, FailureKind};

const REST_AFTER_ERROR: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };
/// A refusal concerns one object, and must not slow the others to a crawl.
const REST_AFTER_REFUSAL: Duration = Duration::from_millis(50);

/// With this many in flight, a lane's requests are taken to be waiting for the server.
const QUEUEING: usize = 3;

/// What a reply says about the server's load.
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    /// A write went through.
    Good,
    /// The reply says nothing: a read that worked, a request that was never sent, or a device's answer.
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
            FailureKind::Unsent | FailureKind::Device(_) => Self::Neutral,
            FailureKind::Refusal if retry_after.is_none() => Self::Refusal,
            FailureKind::Refusal | FailureKind::Server => Self::Error { retry_after },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub sent: Mono,
    pub is_write: bool,
}

/// A limit on concurrency that halves on each error and creeps back up.
#[derive(Debug)]
pub struct Window {
    widest: f64,
    width: f64,
    /// A request that is this old no longer takes up room.
    hangs_after: Duration,
    /// Oldest first.
    in_flight: Vec<Request>,
    errors_in_a_row: u32,
    rests_until: Mono,
}

impl Window {
    pub fn new(widest: u32, hangs_after: Duration) -> Self {
        Self {
            widest: widest.into(),
            width: widest.into(),
            hangs_after,
            in_flight: Vec::new(),
            errors_in_a_row: 0,
            rests_until: Mono::LONG_AGO,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn is_reading(&self) -> bool {
        self.in_flight.iter().any(|request| !request.is_write)
    }

    /// Whether a request is in flight that is not taken to hang.
    pub fn is_busy(&self, now: Mono) -> bool {
        self.hang_times(now).next().is_some()
    }

    pub fn rests_until(&self) -> Mono {
        self.rests_until
    }

    /// When the next request comes to hang, and so makes room.
    pub fn next_hang(&self, now: Mono) -> Mono {
        self.hang_times(now).next().unwrap_or(Mono::NEVER)
    }

    pub fn has_room(&self, now: Mono) -> bool {
        self.hang_times(now).count() < self.width as usize && now >= self.rests_until
    }

    /// A busy server shares its time among all requests in flight. One always may go, so a lane never starves.
    pub fn gives_way_to(&self, more_urgent: &Self, now: Mono) -> bool {
        self.is_busy(now) && more_urgent.in_flight() >= QUEUEING
    }

    pub fn enter(&mut self, request: Request) {
        self.in_flight.push(request);
    }

    pub fn rest(&mut self, until: Mono) {
        self.rests_until = self.rests_until.max(until);
    }

    fn hang_times(&self, now: Mono) -> impl Iterator<Item = Mono> {
        self.in_flight.iter().map(|request| request.sent + self.hangs_after).filter(move |at| *at > now)
    }

    pub fn leave(&mut self, request: Request, signal: Signal, now: Mono) {
        if let Some(position) = self.in_flight.iter().position(|other| *other == request) {
            self.in_flight.remove(position);
        }
        match signal {
            Signal::Neutral => {}
            Signal::Refusal => self.rest(now + REST_AFTER_REFUSAL),
            Signal::Good => {
                self.width = (self.width + 0.5).min(self.widest);
                self.errors_in_a_row = 0;
            }
            Signal::Error { retry_after } => {
                let rest = REST_AFTER_ERROR.after(self.errors_in_a_row);
                self.rest(now + retry_after.unwrap_or_default().max(rest));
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

    /// From when a token can be spent with one left over. With a burst of one, that is never.
    pub fn spare_at(&self) -> Mono {
        if self.credit.is_zero() { Mono::NEVER } else { self.free_at() + self.interval }
    }

    pub fn full_at(&self) -> Mono {
        self.paid_until
    }

    pub fn spend(&mut self, now: Mono) {
        self.paid_until = self.paid_until.max(now) + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITE: Request = Request { sent: Mono::START, is_write: true };

    fn fill(window: &mut Window, now: Mono) -> usize {
        while window.has_room(now) {
            window.enter(WRITE);
        }
        window.in_flight()
    }

    #[test]
    fn errors_narrow_the_window_and_successes_widen_it_again() {
        let (mut window, later) = (Window::new(8, Duration::MAX), Mono::START + REST_AFTER_ERROR.longest);
        assert_eq!(fill(&mut window, Mono::START), 8);
        (0..8).for_each(|_| window.leave(WRITE, Signal::Error { retry_after: None }, Mono::START));
        assert_eq!(window.rests_until(), later);
        assert_eq!(fill(&mut window, later), 1);
        (0..14).for_each(|_| window.leave(WRITE, Signal::Good, later));
        assert_eq!(fill(&mut window, later), 8);
    }

    #[test]
    fn a_lane_gives_way_to_one_that_is_queueing_but_keeps_one_request() {
        let (mut pods, mut verdicts) = (Window::new(8, Duration::MAX), Window::new(3, Duration::MAX));
        fill(&mut verdicts, Mono::START);
        assert!(!pods.gives_way_to(&verdicts, Mono::START));
        pods.enter(WRITE);
        assert!(pods.gives_way_to(&verdicts, Mono::START));
        verdicts.leave(WRITE, Signal::Good, Mono::START);
        assert!(!pods.gives_way_to(&verdicts, Mono::START));
    }

    #[test]
    fn retry_after_is_waited_out() {
        let mut window = Window::new(8, Duration::MAX);
        window.leave(WRITE, Signal::Error { retry_after: Some(Duration::from_secs(3)) }, Mono::START);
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
