//! Feeds the engine, and sends what it asks for whenever a lane has room.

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
use crate::nodes::engine::{Engine, Failure, FailureKind, Input, Order, Outcome};
use crate::nodes::scheduler::{RateLimit, Scheduler};

use super::execute::Executor;
use super::published::Published;
use super::recorder::Recorder;

/// Inputs taken in one turn, so that a long list cannot keep a deadline waiting.
const BATCH: usize = 256;

/// Waking costs more than a heartbeat does. So after a small batch, with nothing in flight and no deadline near,
/// the whole thread sleeps this long and lets the next heartbeats gather in the socket.
const NAP: Duration = Duration::from_millis(30);
const SMALL_BATCH: usize = 64;

const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const TURN_EVERY: Duration = Duration::from_secs(1);

/// How long writes in flight may take to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(2);

enum Finished {
    Order(Box<Order>, Result<Outcome, ApiError>),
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
    scheduler: Scheduler,
    executor: Arc<Executor>,
    published: Arc<Published>,
    recorder: Recorder,
    leading: bool,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    published_at: Mono,
    period_began: Mono,
    busy_in_period: Duration,
}

impl MainLoop {
    pub fn new(executor: Executor, published: Arc<Published>, rate_limit: Option<RateLimit>) -> Self {
        let now = published.clock.mono();
        Self {
            engine: Engine::new(published.settings.clone(), now),
            scheduler: Scheduler::new(rate_limit, published.settings.dry_run),
            executor: Arc::new(executor),
            recorder: Recorder::new(published.clone()),
            published,
            leading: false,
            in_flight: FuturesUnordered::new(),
            published_at: Mono::LONG_AGO,
            period_began: now,
            busy_in_period: Duration::ZERO,
        }
    }

    pub async fn run(mut self, mut sources: Sources, shutdown: CancellationToken) -> Recorder {
        let clock = self.published.clock;
        let mut alarm_at = Mono::START;
        let mut alarm = pin!(sleep_until(clock.instant(alarm_at)));
        let mut shutdown = pin!(shutdown.cancelled());
        let mut batch = Vec::with_capacity(BATCH);
        let mut woke = clock.mono();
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
                Some(LockWrite { sent, error }) = sources.lock_writes.recv() => batch.push(Input::LockWrite { sent, error }),
                Ok(()) = sources.term.changed() => {}
                1.. = sources.inputs.recv_many(&mut batch, BATCH) => {}
                () = &mut alarm => {}
            }
            let now = clock.now();
            woke = now.mono;
            trickling = (1..SMALL_BATCH).contains(&batch.len());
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
        let orders = self.scheduler.turn(&mut self.engine, term_ends, now);
        for order in orders.skipped {
            self.recorder.reply(&order, &Ok(Outcome::Skipped), now);
        }
        for order in orders.to_send {
            self.send(Box::new(order));
        }
        let policy = self.engine.policy();
        for observation in self.engine.take_observations() {
            self.recorder.observation(observation, &policy, self.leading, now);
        }
        for notice in self.engine.take_notices() {
            self.recorder.notice(notice, now);
        }
        let next_event = self.send_event(term_ends, now.mono);
        let next_publication = self.publish(now);
        self.time_turn(woke);

        let moments = [self.scheduler.next_wake(&self.engine, now.mono), term_ends, next_event, next_publication];
        moments.into_iter().filter(|at| *at > now.mono).min().unwrap_or(Mono::NEVER)
    }

    fn follow_term(&mut self, leading: bool, now: Now) {
        if self.leading == leading {
            return;
        }
        self.leading = leading;
        self.engine.handle(Input::Leading(leading), now);
        self.published.set_leading_since(leading.then_some(now.wall));
        if !leading {
            self.recorder.drop_events();
            tracing::warn!("no longer leading: standing by");
        } else if !self.published.settings.dry_run {
            tracing::info!("leading as {}", self.published.identity);
        }
    }

    fn send(&mut self, order: Box<Order>) {
        let executor = self.executor.clone();
        let send_by = self.published.clock.instant(order.send_by);
        let request = async move {
            let result = executor.execute(&order, send_by).await;
            Finished::Order(order, result)
        };
        self.in_flight.push(request.boxed_local());
    }

    /// Returns when an event may go next, if one is only waiting for its turn.
    fn send_event(&mut self, term_ends: Mono, now: Mono) -> Mono {
        if !self.leading || !self.recorder.has_events() {
            return Mono::NEVER;
        }
        let may_leave_at = self.scheduler.event_may_leave_at(now);
        if now < may_leave_at {
            return may_leave_at;
        }
        let Some(event) = self.recorder.next_event() else { return Mono::NEVER };
        self.scheduler.begin_event(now);
        let write = event.write(self.executor.bulk.clone(), self.published.clock.instant(term_ends));
        self.in_flight.push(write.map(Finished::Event).boxed_local());
        Mono::NEVER
    }

    fn finish(&mut self, finished: Finished) {
        let now = self.published.clock.now();
        match finished {
            Finished::Event(Ok(())) => self.scheduler.finish_event(None, now.mono),
            Finished::Event(Err(error)) => {
                self.scheduler.finish_event(Some(&failure(&error)), now.mono);
                self.recorder.event_failed(&error);
            }
            Finished::Order(order, result) => {
                self.recorder.reply(&order, &result, now);
                let outcome = result.unwrap_or_else(|error| Outcome::Failed(failure(&error)));
                self.scheduler.finish(&mut self.engine, *order, outcome, now);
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
        self.recorder.announce_rejected_fencing_file(self.leading, now);
        now.mono + TURN_EVERY
    }

    fn time_turn(&mut self, woke: Mono) {
        let metrics = &self.published.metrics;
        let now = self.published.clock.mono();
        metrics.node_health_duration.observe(now.since(woke).as_secs_f64());
        self.busy_in_period += now.since(woke);
        if now >= self.period_began + self.published.settings.monitor_period {
            metrics.all_nodes_health_duration.observe(std::mem::take(&mut self.busy_in_period).as_secs_f64());
            self.period_began = now;
        }
    }
}

fn failure(error: &ApiError) -> Failure {
    let kind = match error {
        ApiError::Unsent => FailureKind::Unsent,
        error if error.is_server_fault() && !error.is_webhook_failure() => FailureKind::Server,
        _ => FailureKind::Refusal,
    };
    Failure { kind, message: error.to_string(), retry_after: error.retry_after() }
}
