//! Feeds the engine, and sends what it asks for whenever a lane has room.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::error::ApiError;
use crate::base::time::{Mono, Now};
use crate::leader::driver::LockWrite;
use crate::nodes::engine::{Action, DeviceCall, DeviceError, Engine, Failure, FailureKind, Input, Order, Outcome};
use crate::nodes::scheduler::{RateLimit, Scheduler};
use crate::runtime::nap;

use super::execute::Executor;
use super::published::Published;
use super::recorder::Recorder;
use super::witness::Connections;

/// Inputs taken in one turn, so that a long list cannot keep a deadline waiting.
const BATCH: usize = 256;

/// After a small batch, with nothing in flight and no deadline near, the idle thread sleeps this long.
const NAP: Duration = Duration::from_millis(100);
const SMALL_BATCH: usize = 64;

const PUBLISH_EVERY: Duration = Duration::from_millis(100);
const TURN_EVERY: Duration = Duration::from_secs(1);

/// How long writes in flight may take to finish at shutdown.
const DRAIN: Duration = Duration::from_secs(2);
const LAST_AT_ONCE: usize = 32;

enum Finished {
    Order(Box<Order>, Result<Outcome, ApiError>),
    Event(Result<(), ApiError>),
}

pub struct Sources {
    pub inputs: mpsc::Receiver<Input>,
    pub lock_writes: mpsc::Receiver<LockWrite>,
    /// The end of our term as leader.
    pub term: watch::Receiver<Mono>,
    /// Tells the election that another replica should lead.
    pub hand_over: watch::Sender<bool>,
}

pub struct MainLoop {
    engine: Engine,
    scheduler: Scheduler,
    executor: Arc<Executor>,
    connections: Connections,
    published: Arc<Published>,
    recorder: Recorder,
    in_flight: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    /// The switches in flight, each with the means to stop its agent.
    switches: Vec<(Order, CancellationToken)>,
    published_at: Mono,
    period_began: Mono,
    busy_in_period: Duration,
}

impl MainLoop {
    pub fn new(
        executor: Executor,
        connections: Connections,
        published: Arc<Published>,
        rate_limit: Option<RateLimit>,
    ) -> Self {
        let now = published.clock.mono();
        Self {
            engine: Engine::new(published.settings(), now),
            scheduler: Scheduler::new(rate_limit, published.dry_run),
            executor: Arc::new(executor),
            connections,
            recorder: Recorder::new(published.clone()),
            published,
            in_flight: FuturesUnordered::new(),
            switches: Vec::new(),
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
            let should_hand_over = self.engine.should_hand_over();
            sources.hand_over.send_if_modified(|told| std::mem::replace(told, should_hand_over) != should_hand_over);
            if wake < alarm_at || alarm.is_elapsed() {
                alarm_at = wake;
                alarm.as_mut().reset(clock.instant(wake));
            }
            let may_nap = trickling && self.in_flight.is_empty();
            nap::allow_until(may_nap.then(|| clock.instant(wake.min(clock.mono() + NAP))));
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
        // Nobody would be left to call a power-off off.
        self.switches.iter().for_each(|(_, stop)| stop.cancel());
        let drained = async {
            while let Some(finished) = self.in_flight.next().await {
                self.finish(finished);
            }
        };
        // Whatever is still in flight is dropped; its precondition keeps it harmless.
        let _ = timeout(DRAIN, drained).await;
        let term_ends = *sources.term.borrow();
        let _ = timeout(DRAIN, self.send_last_orders(term_ends)).await;
        self.record_news(clock.now());
        self.recorder
    }

    async fn send_last_orders(&mut self, term_ends: Mono) {
        let (executor, clock) = (&self.executor, self.published.clock);
        let send = |order: Order| async move {
            let result = executor.execute(&order, clock.instant(order.send_by.min(term_ends)), DRAIN).await;
            (order, result)
        };
        let mut replies = stream::iter(self.engine.last_orders(clock.now())).map(send).buffer_unordered(LAST_AT_ONCE);
        while let Some((order, result)) = replies.next().await {
            self.recorder.reply(&order, &result, clock.now());
        }
    }

    /// Returns when to turn again at the latest.
    fn turn(&mut self, term_ends: Mono, woke: Mono) -> Mono {
        let now = self.published.clock.now();
        self.follow_term(now.mono < term_ends, now);
        self.stop_called_off(now);
        self.connections.follow(self.engine.take_dials());
        let orders = self.scheduler.turn(&mut self.engine, term_ends, now);
        for order in orders.skipped {
            self.recorder.reply(&order, &Ok(Outcome::Skipped), now);
        }
        for order in orders.to_send {
            self.send(Box::new(order));
        }
        self.record_news(now);
        let next_event = self.send_event(term_ends, now.mono);
        let next_publication = self.publish(now);
        self.time_turn(woke);

        let moments = [self.scheduler.next_wake(&self.engine, now.mono), term_ends, next_event, next_publication];
        moments.into_iter().filter(|at| *at > now.mono).min().unwrap_or(Mono::NEVER)
    }

    fn record_news(&mut self, now: Now) {
        for event in self.engine.take_events() {
            self.recorder.record(event, &self.engine, now);
        }
    }

    fn follow_term(&mut self, leading: bool, now: Now) {
        if self.engine.is_leading() == leading {
            return;
        }
        self.engine.handle(Input::Leading(leading), now);
        self.published.set_leading_since(leading.then_some(now.wall));
        if !leading {
            self.recorder.drop_events();
            tracing::warn!("no longer leading: standing by");
        } else if !self.published.dry_run {
            tracing::info!("leading as {}", self.published.identity);
        }
    }

    fn send(&mut self, order: Box<Order>) {
        let executor = self.executor.clone();
        let send_by = self.published.clock.instant(order.send_by);
        let probe_timeout = self.engine.settings().probe_timeout();
        let stop = CancellationToken::new();
        if matches!(order.action, Action::Device(_, DeviceCall::Switch(_))) {
            self.switches.push((Order::clone(&order), stop.clone()));
        }
        let request = async move {
            let result = stop.run_until_cancelled(executor.execute(&order, send_by, probe_timeout)).await;
            let result = result.unwrap_or_else(|| Ok(Outcome::Failed(DeviceError::Stopped.into())));
            stop.cancel();
            Finished::Order(order, result)
        };
        self.in_flight.push(request.boxed_local());
    }

    fn stop_called_off(&mut self, now: Now) {
        self.switches.retain(|(order, stop)| {
            if self.engine.has_called_off(order, now) {
                stop.cancel();
            }
            !stop.is_cancelled()
        });
    }

    /// Returns when an event may go next, if one is only waiting for its turn.
    fn send_event(&mut self, term_ends: Mono, now: Mono) -> Mono {
        if !self.engine.is_leading() || !self.recorder.has_events() {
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
        self.recorder.announce_rejected_policy(self.engine.is_leading(), now);
        self.recorder.announce_rejected_fencing_file(self.engine.is_leading(), now);
        now.mono + TURN_EVERY
    }

    fn time_turn(&mut self, woke: Mono) {
        let metrics = &self.published.metrics;
        let now = self.published.clock.mono();
        metrics.node_health_duration.observe(now.since(woke).as_secs_f64());
        self.busy_in_period += now.since(woke);
        if now >= self.period_began + self.engine.settings().monitor_period {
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
