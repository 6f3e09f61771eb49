//! Replicas of the real engine and scheduler, and the network between them and the server.

use std::time::Duration;

use chrono::TimeDelta;

use crate::base::time::{Mono, Now, Wall};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Engine;
use crate::nodes::engine::protocol::{
    Action, ApiRead, DeviceError, Event, Failure, FailureKind, FencingSetup, Input, Order, Outcome,
};
use crate::nodes::engine::tests::fresh_plan;
use crate::nodes::engine::tests::oracle::Oracle;
use crate::nodes::engine::tests::server::{ALL_KINDS, KINDS, Kind};
use crate::nodes::scheduler::Scheduler;

use super::{Sockets, World};

/// What the network does to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Fail(FailureKind),
    LoseReply,
    /// It never arrives, and times out.
    Hang,
    Delay(Duration),
    /// It waits this long for a webhook, and is then refused.
    FailAfter(Duration),
}

pub type Network = Box<dyn FnMut(&Action) -> Option<Mishap>>;

struct Flight {
    order: Order,
    at: Mono,
    /// `None` on the way out.
    outcome: Option<Outcome>,
    loses_reply: bool,
}

#[derive(Clone, Copy)]
pub struct Watch {
    /// `None` until the next list.
    pub cursor: Option<usize>,
    pub stalled_until: Mono,
    pub lag: Duration,
}

pub struct Replica {
    pub engine: Engine,
    pub scheduler: Scheduler,
    pub settings: Settings,
    pub leading: bool,
    pub frozen_until: Mono,
    pub skew: TimeDelta,
    pub watches: [Watch; 6],
    /// Events that wait to be written. They matter only for the room that they take.
    pub events: usize,
    /// What it has seen, if a test has asked the world for that.
    pub seen: Vec<(Wall, Event)>,
    pub sockets: Sockets,
    flights: Vec<Flight>,
    /// The fencing file, until the first turn has handed it over.
    setup: Option<FencingSetup>,
    pub(super) wake: Mono,
    pub oracle: Oracle,
}

impl Replica {
    /// Returns when the next may leave.
    fn send_events(&mut self, now: Mono) -> Mono {
        while self.events > 0 {
            let may_leave_at = self.scheduler.event_may_leave_at(now);
            if now < may_leave_at {
                return may_leave_at;
            }
            self.scheduler.begin_event(now);
            self.scheduler.finish_event(None, now);
            self.events -= 1;
        }
        Mono::NEVER
    }
}

const LATENCY: Duration = Duration::from_millis(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

fn failure(kind: FailureKind) -> Outcome {
    Outcome::Failed(Failure { kind, message: "injected".into(), retry_after: None })
}

impl World {
    pub fn replica(&self, settings: Settings, leading: bool) -> Replica {
        let setup =
            self.machines.setup(format!("replica-{}", self.machines.next_replica())).filter(|_| settings.fencing);
        Replica {
            engine: Engine::new(settings.clone(), self.now),
            scheduler: Scheduler::new(None, settings.dry_run),
            oracle: Oracle::new(settings.clone(), self.now),
            settings,
            leading,
            frozen_until: Mono::LONG_AGO,
            skew: TimeDelta::zero(),
            watches: [Watch { cursor: None, stalled_until: Mono::LONG_AGO, lag: Duration::ZERO }; 6],
            events: 0,
            seen: Vec::new(),
            sockets: Sockets::default(),
            flights: Vec::new(),
            setup,
            wake: self.now,
        }
    }

    fn next_delivery(&self, kind: Kind, watch: Watch) -> Mono {
        let next = match watch.cursor {
            None => self.back_at(),
            Some(cursor) => self.server.log[kind as usize].get(cursor).map_or(Mono::NEVER, |(at, _)| *at + watch.lag),
        };
        next.max(watch.stalled_until)
    }

    fn kinds(&self) -> &'static [Kind] {
        if self.machines.file.is_some() { &ALL_KINDS } else { &KINDS }
    }

    pub(super) fn next_event(&self, replica: &Replica) -> Mono {
        let deliveries = self.kinds().iter().map(|kind| self.next_delivery(*kind, replica.watches[*kind as usize]));
        let arrivals = replica.flights.iter().filter(|flight| flight.outcome.is_none()).map(|flight| flight.at);
        let replies = replica.flights.iter().filter(|flight| flight.outcome.is_some()).map(|flight| flight.at);
        let own = deliveries.chain(replies).fold(replica.wake.min(replica.sockets.next_event()), Mono::min);
        arrivals.fold(own.max(replica.frozen_until), Mono::min)
    }

    pub(super) fn turn(&mut self, replica: &mut Replica) {
        // What a frozen process has already sent still arrives.
        for flight in replica.flights.iter_mut().filter(|flight| flight.outcome.is_none()) {
            if flight.at <= self.now {
                self.arrive(flight, &mut replica.oracle);
            }
        }
        if replica.frozen_until > self.now
            || (self.next_event(replica) > self.now && replica.leading == replica.oracle.is_leading())
        {
            return;
        }
        let now = Now { mono: self.now, wall: self.wall() + replica.skew };
        let mut inputs = vec![Input::Leading(replica.leading)];
        inputs.extend(replica.setup.take().map(Input::Fencing));
        for (&kind, watch) in self.kinds().iter().zip(&mut replica.watches) {
            while self.next_delivery(kind, *watch) <= self.now {
                let log = &self.server.log[kind as usize];
                inputs
                    .extend(watch.cursor.map_or_else(|| self.server.list(kind), |cursor| vec![log[cursor].1.clone()]));
                watch.cursor = Some(watch.cursor.map_or(log.len(), |cursor| cursor + 1));
            }
        }
        inputs.extend(self.link_news(replica));
        for input in inputs {
            replica.oracle.told(&input, now.mono);
            replica.engine.handle(input, now);
        }
        for flight in replica.flights.extract_if(.., |flight| flight.at <= now.mono && flight.outcome.is_some()) {
            let outcome = flight.outcome.unwrap();
            replica.oracle.answered(&flight.order, &outcome, now.mono);
            replica.scheduler.finish(&mut replica.engine, flight.order, outcome, now);
        }
        for flight in replica.flights.iter_mut().filter(|flight| flight.outcome.is_none()) {
            if replica.engine.has_called_off(&flight.order, now) {
                (flight.at, flight.outcome) = (now.mono + LATENCY, Some(Outcome::Failed(DeviceError::Stopped.into())));
            }
        }
        let orders = replica.scheduler.turn(&mut replica.engine, Mono::NEVER, now);
        for order in orders.skipped.iter().chain(&orders.to_send) {
            replica.oracle.sending(order, self, now);
            if !matches!(order.action, Action::Read(ApiRead::Probe)) {
                self.sent.push((self.now, order.action.clone()));
            }
            if let Some(trace) = &mut self.trace {
                trace.order(order);
            }
        }
        replica.flights.extend(orders.to_send.into_iter().map(|order| self.depart(order)));
        replica.sockets.follow(replica.engine.take_dials(), now.mono);
        if self.checks_plans {
            fresh_plan::check(&replica.engine, now);
        }
        let events = replica.engine.take_events();
        let next_event = replica.send_events(now.mono);
        replica.wake = replica.scheduler.next_wake(&replica.engine, now.mono).min(next_event);
        if let Some(trace) = &mut self.trace {
            events.iter().for_each(|event| trace.event(now.mono, event, &replica.engine));
            trace.line(now.mono, &format!("wake at {:?}", replica.wake));
        }
        if let Some(all) = &mut self.seen {
            replica.seen.extend(events.iter().map(|it| (now.wall, it.clone())));
            all.extend(events.iter().map(|it| (now.wall, it.clone())));
        }
        self.events.extend(events.into_iter().filter(|event| !matches!(event, Event::Heartbeat { .. })));
    }

    fn depart(&mut self, order: Order) -> Flight {
        if let Some((delay, outcome)) = self.machines.take(&order) {
            return Flight { order, at: self.now + delay, outcome, loses_reply: false };
        }
        let mishap = (self.network)(&order.action);
        let (delay, outcome) = match mishap {
            Some(Mishap::Fail(kind)) => (LATENCY, Some(failure(kind))),
            Some(Mishap::Hang) => (REQUEST_TIMEOUT, Some(failure(FailureKind::Server))),
            Some(Mishap::FailAfter(delay)) => (delay, Some(failure(FailureKind::Refusal))),
            Some(Mishap::Delay(delay)) => (delay, None),
            Some(Mishap::LoseReply) | None => (LATENCY, None),
        };
        Flight { order, at: self.now + delay, outcome, loses_reply: mishap == Some(Mishap::LoseReply) }
    }

    fn arrive(&mut self, flight: &mut Flight, oracle: &mut Oracle) {
        if let Some((delay, outcome)) = self.machines.execute(&flight.order, self.now) {
            self.landed.extend(flight.order.action.is_write().then(|| (self.now, flight.order.action.clone())));
            (flight.at, flight.outcome) = (self.now + delay, Some(outcome));
            return;
        }
        let is_probe = matches!(flight.order.action, Action::Read(ApiRead::Probe));
        let gives_up = flight.order.sent + if is_probe { self.settings.probe_timeout() } else { REQUEST_TIMEOUT };
        if self.back_at() > self.now {
            flight.at = self.back_at().min(gives_up).max(self.now);
            flight.outcome = (gives_up < self.back_at()).then(|| failure(FailureKind::Server));
            return;
        }
        let outcome = oracle.execute(&flight.order, self);
        if flight.order.action.is_write() && matches!(outcome, Outcome::Done(_)) {
            self.landed.push((self.now, flight.order.action.clone()));
        }
        (flight.at, flight.outcome) = match flight.loses_reply {
            true => (gives_up.max(self.now), Some(failure(FailureKind::Server))),
            false => (self.now + LATENCY, Some(outcome)),
        };
    }
}
