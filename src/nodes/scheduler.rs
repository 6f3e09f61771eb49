//! Back-pressure: how many of the engine's orders may be in flight in each lane, and when events get a turn (C2, C3).
//!
//! It is pure, like the engine, so the simulation drives the same code as the main loop.

mod throttle;

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::base::time::{Mono, Now};

use super::config::fencing::Reader;
use super::engine::{Engine, Failure, HANGS_AFTER, Input, Lane, Order, Outcome, Patience};

use self::throttle::{Request, Signal, Window};

pub use self::throttle::RateLimit;

/// While other requests are under way, events go no more often than this.
const EVENT_TRICKLE: Duration = Duration::from_millis(500);

/// Requests about pods that may be in flight, those that hang included. A server allows 100 on one connection.
const MOST_POD_REQUESTS: usize = 96;
/// Obstructed pods get no room beyond this many, which leaves the rest to the others.
const MOST_WHILE_OBSTRUCTED: usize = 56;

const POD_LANES: [Lane; 2] = [Lane::Pods, Lane::ObstructedPods];

fn window(lane: Lane) -> Window {
    match lane {
        Lane::Probe => Window::new(1, Duration::MAX),
        Lane::PowerOffs | Lane::PowerOns => Window::new(1, Duration::MAX),
        Lane::Readings(reader, patience) => Window::new(readings_at_once(reader, patience), Duration::MAX),
        Lane::Verdicts => Window::new(32, Duration::MAX),
        Lane::Taints => Window::new(8, Duration::MAX),
        Lane::Pods | Lane::ObstructedPods => Window::new(8, HANGS_AFTER),
    }
}

/// These bound the memory of agents, and the chart's request follows from them.
fn readings_at_once(reader: Reader, patience: Patience) -> u32 {
    match (reader, patience) {
        (Reader::Socket, Patience::Patient) => 64,
        (Reader::Socket, Patience::Hurried) => 128,
        (Reader::Program, Patience::Patient) => 16,
        (Reader::Program, Patience::Hurried) => 32,
        (Reader::Python, _) => 4,
    }
}

fn request(order: &Order) -> Request {
    Request { sent: order.sent, is_write: order.action.is_write() }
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
            windows: Lane::BY_URGENCY.map(window),
            events: Window::new(1, Duration::MAX),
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
                self.windows[lane.position()].enter(request(&order));
                if order.action.is_write() && self.dry_run {
                    self.finish(engine, order.clone(), Outcome::Skipped, now);
                    orders.skipped.push(order);
                    continue;
                }
                if order.action.is_write() && lane.is_rate_limited() {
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
        let signal = Signal::of(outcome.failure(), order.action.is_write());
        self.windows[order.lane.position()].leave(request(&order), signal, now.mono);
        // The server throttles the requests of both lanes as one flow.
        if let Some(wait) = outcome.failure().and_then(|it| it.retry_after).filter(|_| POD_LANES.contains(&order.lane))
        {
            POD_LANES.into_iter().for_each(|lane| self.windows[lane.position()].rest(now.mono + wait));
        }
        engine.handle(Input::Reply(Box::new(order), outcome), now);
    }

    /// From when an event may leave. `NEVER` means that this takes a reply.
    pub fn event_may_leave_at(&self, now: Mono) -> Mono {
        if self.events.in_flight() > 0 {
            return Mono::NEVER;
        }
        let others = &self.windows[Lane::Verdicts.position()..];
        let others_busy = others.iter().any(|window| window.in_flight() > 0 || window.rests_until() > now);
        let its_turn = if others_busy { self.last_event + EVENT_TRICKLE } else { Mono::LONG_AGO };
        // Under a fixed limit, a read is in vain if no token is left for its write. So events get only what overflows.
        let overflows = match &self.rate_limit {
            None => Mono::LONG_AGO,
            Some(_) if others.iter().any(Window::is_reading) => Mono::NEVER,
            Some(limit) => limit.full_at(),
        };
        its_turn.max(self.events.rests_until()).max(overflows)
    }

    pub fn begin_event(&mut self, now: Mono) {
        self.events.enter(Request { sent: now, is_write: true });
        self.last_event = now;
        self.spend(now);
    }

    pub fn finish_event(&mut self, failure: Option<&Failure>, now: Mono) {
        self.events.leave(Request { sent: self.last_event, is_write: true }, Signal::of(failure, true), now);
    }

    /// The next moment after `now` at which the engine may have work, or a lane room, without a new input.
    pub fn next_wake(&self, engine: &Engine, now: Mono) -> Mono {
        let windows = self.windows.iter().flat_map(|window| [window.rests_until(), window.next_hang(now)]);
        let tokens = self.rate_limit.iter().flat_map(|limit| [limit.free_at(), limit.spare_at()]);
        let moments = windows.chain(tokens).chain([engine.next_wake(now)]);
        moments.filter(|at| *at > now).min().unwrap_or(Mono::NEVER)
    }

    fn has_room(&self, lane: Lane, now: Mono) -> bool {
        let window = |lane: Lane| &self.windows[lane.position()];
        let own = window(lane);
        let gives_way = || own.gives_way_to(window(Lane::Verdicts), now);
        let pod_requests = || POD_LANES.into_iter().map(|lane| window(lane).in_flight()).sum::<usize>();
        let may_go = match lane {
            // The engine paces probes itself, and a late one would count as blind time.
            Lane::Probe => return true,
            Lane::PowerOffs | Lane::PowerOns | Lane::Readings(..) => return own.has_room(now),
            Lane::Verdicts => true,
            Lane::Taints => !gives_way(),
            Lane::Pods => !gives_way() && pod_requests() < MOST_POD_REQUESTS,
            Lane::ObstructedPods => {
                let others_go_first = own.in_flight() > 0 && window(Lane::Pods).is_busy(now);
                !gives_way() && !others_go_first && pod_requests() < MOST_WHILE_OBSTRUCTED
            }
        };
        may_go && own.has_room(now) && self.token_at(lane) <= now
    }

    /// A lane leaves a token for the write that a more urgent lane's read is about to justify.
    fn token_at(&self, lane: Lane) -> Mono {
        let Some(limit) = &self.rate_limit else { return Mono::LONG_AGO };
        let more_urgent = &self.windows[Lane::Verdicts.position()..lane.position()];
        if more_urgent.iter().any(Window::is_reading) { limit.spare_at() } else { limit.free_at() }
    }

    fn spend(&mut self, now: Mono) {
        if let Some(limit) = &mut self.rate_limit {
            limit.spend(now);
        }
    }
}
