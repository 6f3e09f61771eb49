//! Watches the engine, and sends what it asks for whenever a lane has room.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::error::ApiError;
use crate::base::time::{Mono, Now};
use crate::leader::driver::LockWrite;
use crate::nodes::engine::{Engine, Failure, FailureKind, Input, Lane, Order, Outcome};
use crate::nodes::scheduler::throttle::{RateLimit, Signal, Window};

use super::execute::Executor;
use super::published::Published;
use super::recorder::Recorder;

/// Inputs taken in one turn, so that a long list cannot keep a deadline waiting.
const BATCH: usize = 256;

/// Waking costs more than a heartbeat does. So after a small batch, with nothing in flight and no deadline near,
/// the whole thread sleeps this long and lets the next heartbeats gather in the socket.
const NAP: Duration = Duration::from_millis(15);
const SMALL_BATCH: usize = 64;

const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const TURN_EVERY: Duration = Duration::from_secs(1);

/// While other writes are under way, events trickle.
const EVENT_TRICKLE: Duration = Duration::from_millis(500);

/// How long writes in flight may take to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(2);

fn widest(lane: Lane) -> u32 {
    match lane {
        Lane::Probe => 1,
        Lane::Verdicts => 32,
        Lane::Taints | Lane::Pods => 8,
    }
}

enum Finished {
    Order(Lane, Box<Order>, Result<Outcome, ApiError>),
    Event(Result<(), ApiError>),
}

pub struct Sources {
    pub inputs: mpsc::Receiver<Input>,
    pub lock_writes: mpsc::Receiver<LockWrite>,
    /// The end of our term as leader.
    pub term: watch::Receiver<Mono>,
}

pub struct MainLoop {
    engine: Engine,
    executor: Arc<Executor>,
    published: Arc<Published>,
    recorder: Recorder,
    leading: bool,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    /// By lane.
    windows: [Window; 4],
    event_window: Window,
    last_event: Mono,
    rate_limit: Option<RateLimit>,
    published_at: Mono,
    period_began: Mono,
    busy_in_period: Duration,
}

impl MainLoop {
    pub fn new(executor: Executor, published: Arc<Published>, rate_limit: Option<RateLimit>) -> Self {
        let now = published.clock.mono();
        Self {
            engine: Engine::new(published.settings.clone(), now),
            executor: Arc::new(executor),
            recorder: Recorder::new(published.clone()),
            published,
            leading: false,
            in_flight: FuturesUnordered::new(),
            windows: Lane::BY_URGENCY.map(|lane| Window::new(widest(lane))),
            event_window: Window::new(1),
            last_event: Mono::LONG_AGO,
            rate_limit,
            published_at: Mono::LONG_AGO,
            period_began: now,
            busy_in_period: Duration::ZERO,
        }
    }

    pub async fn run(mut self, mut sources: Sources, shutdown: CancellationToken) -> Recorder {
        let clock = self.published.clock;
        let (mut alarm, mut alarm_at) = (pin!(sleep_until(clock.instant(Mono::START))), Mono::START);
        let (mut shutdown, mut batch, mut woke) = (pin!(shutdown.cancelled()), Vec::with_capacity(BATCH), clock.mono());
        let mut trickling = false;
        loop {
            let wake = self.turn(*sources.term.borrow_and_update(), woke);
            if wake < alarm_at || alarm.is_elapsed() {
                alarm_at = wake;
                alarm.as_mut().reset(clock.instant(wake));
            }
            if trickling && self.in_flight.is_empty() && sources.inputs.is_empty() {
                std::thread::sleep(NAP.min(wake.since(clock.mono())));
            }
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                Some(finished) = self.in_flight.next() => self.finish(finished),
                Some(LockWrite { sent, worked }) = sources.lock_writes.recv() => batch.push(Input::LockWrite { sent, worked }),
                Ok(()) = sources.term.changed() => {}
                1.. = sources.inputs.recv_many(&mut batch, BATCH) => {}
                () = &mut alarm => {}
            }
            let now = clock.now();
            (woke, trickling) = (now.mono, (1..SMALL_BATCH).contains(&batch.len()));
            for input in batch.drain(..) {
                self.engine.handle(input, now);
            }
        }
        let drained = async {
            while let Some(finished) = self.in_flight.next().await {
                self.finish(finished);
            }
        };
        // Whatever is still in flight is dropped; its precondition keeps it harmless.
        let _ = timeout(DRAIN, drained).await;
        self.recorder
    }

    /// Returns when to turn again at the latest.
    fn turn(&mut self, term_ends: Mono, woke: Mono) -> Mono {
        let now = self.published.clock.now();
        self.follow_term(now.mono < term_ends, now);
        self.engine.settle(now);
        for lane in Lane::BY_URGENCY {
            while self.has_room(lane, now.mono)
                && let Some(order) = self.engine.poll(lane, now)
            {
                self.send(lane, order, term_ends, now.mono);
            }
        }
        self.engine.settle(now);
        for notice in self.engine.take_notices() {
            self.recorder.notice(notice, now);
        }
        let next_event = self.send_event(term_ends, now.mono);
        let next_publication = self.publish(now);
        self.time_turn(woke);

        let rests = self.windows.iter().chain([&self.event_window]).map(Window::rests_until);
        let moments =
            [self.engine.next_wake(now.mono), term_ends, next_event, next_publication, self.rate_limit_frees_at()];
        rests.chain(moments).filter(|at| *at > now.mono).min().unwrap_or(Mono::NEVER)
    }

    fn follow_term(&mut self, leading: bool, now: Now) {
        if std::mem::replace(&mut self.leading, leading) == leading {
            return;
        }
        self.engine.handle(Input::Leading(leading), now);
        self.published.set_leading_since(leading.then_some(now.wall));
        if !leading {
            self.recorder.drop_events();
            tracing::warn!("no longer leading: standing by");
        } else if !self.published.settings.dry_run {
            tracing::info!("leading as {}", self.published.identity);
        }
    }

    fn rate_limit_frees_at(&self) -> Mono {
        self.rate_limit.as_ref().map_or(Mono::LONG_AGO, RateLimit::free_at)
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

    fn send(&mut self, lane: Lane, order: Order, term_ends: Mono, now: Mono) {
        let order = Box::new(order);
        self.windows[lane as usize].enter();
        if order.action.is_write() && self.published.settings.dry_run {
            return self.finish(Finished::Order(lane, order, Ok(Outcome::Skipped)));
        }
        if let Some(limit) = self.rate_limit.as_mut().filter(|_| order.action.is_write()) {
            limit.spend(now);
        }
        let (executor, send_by) = (self.executor.clone(), self.published.clock.instant(order.send_by.min(term_ends)));
        let request = async move {
            let result = executor.execute(&order, send_by).await;
            Finished::Order(lane, order, result)
        };
        self.in_flight.push(request.boxed_local());
    }

    /// Returns when an event may go next, if it is only waiting for its turn.
    fn send_event(&mut self, term_ends: Mono, now: Mono) -> Mono {
        if !self.leading
            || self.recorder.events.len() == 0
            || !self.event_window.has_room(now)
            || self.rate_limit_frees_at() > now
        {
            return Mono::NEVER;
        }
        let others_busy = self.windows[Lane::Verdicts as usize..]
            .iter()
            .any(|window| window.in_flight() > 0 || window.rests_until() > now);
        if others_busy && now < self.last_event + EVENT_TRICKLE {
            return self.last_event + EVENT_TRICKLE;
        }
        let Some((event, at)) = self.recorder.events.pop() else { return Mono::NEVER };
        self.event_window.enter();
        self.last_event = now;
        self.rate_limit.iter_mut().for_each(|limit| limit.spend(now));
        let (api, call) =
            (self.executor.bulk.clone(), event.create(at).send_by(self.published.clock.instant(term_ends)));
        self.in_flight.push(async move { Finished::Event(api.call(call).await) }.boxed_local());
        Mono::NEVER
    }

    fn finish(&mut self, finished: Finished) {
        let now = self.published.clock.now();
        match finished {
            Finished::Event(result) => {
                self.event_window.leave(signal(result.as_ref().map(|()| true)), now.mono);
                result.unwrap_or_else(|error| self.recorder.event_failed(&error));
            }
            Finished::Order(lane, order, result) => {
                self.windows[lane as usize].leave(signal(result.as_ref().map(|_| order.action.is_write())), now.mono);
                self.recorder.reply(&order, &result, now);
                let outcome = result.unwrap_or_else(|error| {
                    Outcome::Failed(Failure { kind: failure_kind(&error), message: error.to_string() })
                });
                self.engine.handle(Input::Reply(order, outcome), now);
            }
        }
    }

    /// Returns when to publish next.
    fn publish(&mut self, now: Now) -> Mono {
        if now.mono < self.published_at + PUBLISH_EVERY {
            return self.published_at + PUBLISH_EVERY;
        }
        self.published_at = now.mono;
        self.published.update_nodes(self.engine.take_changed(now));
        self.published.set_overview(self.engine.overview(), now.mono);
        self.recorder.announce_rejected_policy(self.leading, now);
        now.mono + TURN_EVERY
    }

    fn time_turn(&mut self, woke: Mono) {
        let (metrics, now) = (&self.published.metrics, self.published.clock.mono());
        metrics.node_health_duration.observe(now.since(woke).as_secs_f64());
        self.busy_in_period += now.since(woke);
        if now >= self.period_began + self.published.settings.monitor_period {
            metrics.all_nodes_health_duration.observe(std::mem::take(&mut self.busy_in_period).as_secs_f64());
            self.period_began = now;
        }
    }
}

/// `Ok` tells whether the request was a write.
fn signal(result: Result<bool, &ApiError>) -> Signal {
    match result {
        Ok(true) => Signal::Good,
        Ok(false) | Err(ApiError::Unsent) => Signal::Neutral,
        Err(error) if !error.is_server_fault() && error.retry_after().is_none() => Signal::Refusal,
        Err(error) => Signal::Error { retry_after: error.retry_after() },
    }
}

fn failure_kind(error: &ApiError) -> FailureKind {
    match error {
        ApiError::Unsent => FailureKind::Unsent,
        error if error.is_server_fault() => FailureKind::Server,
        _ => FailureKind::Refusal,
    }
}
