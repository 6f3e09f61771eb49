//! Back-pressure: how many of the engine's orders may be in flight in each lane, and when events get a turn (C2, C3).
//!
//! It is pure, like the engine, so the simulation drives the same code as the main loop.

mod throttle;

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::base::time::{Mono, Now};

use super::engine::{Engine, Failure, Input, Lane, Order, Outcome};

use self::throttle::{Signal, Window};

pub use self::throttle::RateLimit;

/// While other requests are under way, events go no more often than this.
const EVENT_TRICKLE: Duration = Duration::from_millis(500);

fn widest(lane: Lane) -> u32 {
    match lane {
        Lane::Probe => 1,
        Lane::Verdicts => 32,
        Lane::Taints | Lane::Pods => 8,
    }
}

/// The orders of one turn.
#[derive(Debug, Default)]
pub struct Orders {
    /// Each of these must come back through [`Scheduler::finish`].
    pub to_send: Vec<Order>,
    /// A dry run's writes, which the engine has already been told are skipped.
    pub skipped: Vec<Order>,
}

#[derive(Debug)]
pub struct Scheduler {
    /// By lane.
    windows: [Window; Lane::BY_URGENCY.len()],
    events: Window,
    last_event: Mono,
    rate_limit: Option<RateLimit>,
    dry_run: bool,
}

impl Scheduler {
    pub fn new(rate_limit: Option<RateLimit>, dry_run: bool) -> Self {
        Self {
            windows: Lane::BY_URGENCY.map(|lane| Window::new(widest(lane))),
            events: Window::new(1),
            last_event: Mono::LONG_AGO,
            rate_limit,
            dry_run,
        }
    }

    /// Fills every lane that has room, and leaves the engine settled. No order may leave after `term_ends` (C1).
    pub fn turn(&mut self, engine: &mut Engine, term_ends: Mono, now: Now) -> Orders {
        let mut orders = Orders::default();
        for lane in Lane::BY_URGENCY {
            while self.has_room(lane, now.mono)
                && let Some(order) = engine.poll(lane, now)
            {
                self.windows[lane as usize].enter();
                if order.action.is_write() && self.dry_run {
                    self.finish(engine, order.clone(), Outcome::Skipped, now);
                    orders.skipped.push(order);
                    continue;
                }
                if order.action.is_write() && lane != Lane::Probe {
                    self.spend(now.mono);
                }
                orders.to_send.push(Order { send_by: order.send_by.min(term_ends), ..order });
            }
        }
        engine.settle(now);
        orders
    }

    /// Frees the order's place in its lane, and gives the engine its reply.
    pub fn finish(&mut self, engine: &mut Engine, order: Order, outcome: Outcome, now: Now) {
        self.windows[order.lane as usize].leave(Signal::of(outcome.failure(), order.action.is_write()), now.mono);
        engine.handle(Input::Reply(Box::new(order), outcome), now);
    }

    /// From when an event may leave. `NEVER` means that this takes a reply.
    pub fn event_may_leave_at(&self, now: Mono) -> Mono {
        if self.events.in_flight() > 0 {
            return Mono::NEVER;
        }
        let others = &self.windows[Lane::Verdicts as usize..];
        let others_busy = others.iter().any(|window| window.in_flight() > 0 || window.rests_until() > now);
        let its_turn = if others_busy { self.last_event + EVENT_TRICKLE } else { Mono::LONG_AGO };
        its_turn.max(self.events.rests_until()).max(self.rate_limit_frees_at())
    }

    pub fn begin_event(&mut self, now: Mono) {
        self.events.enter();
        self.last_event = now;
        self.spend(now);
    }

    pub fn finish_event(&mut self, failure: Option<&Failure>, now: Mono) {
        self.events.leave(Signal::of(failure, true), now);
    }

    /// The next moment after `now` at which the engine may have work, or a lane room, without a new input.
    pub fn next_wake(&self, engine: &Engine, now: Mono) -> Mono {
        let rests = self.windows.iter().map(Window::rests_until);
        let moments = rests.chain([self.rate_limit_frees_at(), engine.next_wake(now)]);
        moments.filter(|at| *at > now).min().unwrap_or(Mono::NEVER)
    }

    fn has_room(&self, lane: Lane, now: Mono) -> bool {
        // The engine paces probes itself, and a late one would count as blind time.
        if lane == Lane::Probe {
            return true;
        }
        let window = &self.windows[lane as usize];
        let gives_way = lane != Lane::Verdicts && window.gives_way_to(&self.windows[Lane::Verdicts as usize]);
        window.has_room(now) && !gives_way && self.rate_limit_frees_at() <= now
    }

    fn rate_limit_frees_at(&self) -> Mono {
        self.rate_limit.as_ref().map_or(Mono::LONG_AGO, RateLimit::free_at)
    }

    fn spend(&mut self, now: Mono) {
        if let Some(limit) = &mut self.rate_limit {
            limit.spend(now);
        }
    }
}
