//! Stores the history, on a task of its own so that it never delays a verdict.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::api::client::{Api, Call};
use crate::api::config_map::apply_config_map;
use crate::api::paths;
use crate::base::backoff::Backoff;
use crate::base::text::one_line;
use crate::base::time::{Mono, Wall};
use crate::model::{ConfigMap, Name};
use crate::nodes::engine::Event;
use crate::nodes::history::{self, History, Keeper};
use crate::runtime::clock::Clock;

/// What happens within this is written together.
const GATHER_FOR: Duration = Duration::from_secs(1);
/// A history is written at most this fast, so that a large one does not fill etcd.
const BYTES_A_SECOND: f64 = 20_000.0;
const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(15) };

#[derive(Default)]
pub struct Historian {
    keeper: Mutex<Keeper>,
    error: Mutex<Option<String>>,
    has_news: Notify,
    /// The process is stopping, so nothing waits any more.
    hurry: CancellationToken,
    /// Nothing is left that this process could store.
    is_through: CancellationToken,
}

impl Historian {
    pub fn record(&self, event: Event, seen: Wall) {
        let mut keeper = self.keeper.lock();
        keeper.record(event, seen);
        if keeper.has_news() {
            self.has_news.notify_one();
        }
    }

    pub fn history(&self) -> Option<History> {
        self.keeper.lock().history().cloned()
    }

    pub fn flapping(&self, now: Wall) -> Vec<Name> {
        self.keeper.lock().history().iter().flat_map(|history| history.flapping(now)).cloned().collect()
    }

    pub fn error(&self) -> Option<String> {
        self.error.lock().clone()
    }

    fn set_error(&self, error: Option<String>) {
        let error = error.map(|error| one_line(&error, 300));
        let before = std::mem::replace(&mut *self.error.lock(), error.clone());
        if let Some(error) = error.filter(|error| before.as_ref() != Some(error)) {
            tracing::warn!(
                "the history is not stored in configmaps/{}, and will be tried again: {error}",
                paths::HISTORY
            );
        }
    }

    /// Returns when all that was recorded has had its one more try.
    pub async fn flush(&self) {
        self.hurry.cancel();
        self.is_through.cancelled().await;
    }

    /// For a dry run, which writes nothing.
    pub async fn keep_in_memory(self: Arc<Self>, clock: Clock) {
        self.is_through.cancel();
        self.keeper.lock().begin_term(clock.now().wall);
        loop {
            self.has_news.notified().await;
            sleep(10 * GATHER_FOR).await;
            let mut keeper = self.keeper.lock();
            keeper.begin_write();
            keeper.finish_write(true, clock.now().wall);
        }
    }

    pub async fn keep_stored(self: Arc<Self>, api: Api, clock: Clock, term: watch::Receiver<Mono>) {
        let mut terms = term.clone();
        while !self.hurry.is_cancelled() {
            tokio::select! {
                biased;
                Ok(_) = terms.wait_for(|ends| clock.mono() < *ends) => {}
                () = self.hurry.cancelled() => break,
            }
            let term_is_over = async {
                while clock.mono() < *term.borrow() {
                    sleep(GATHER_FOR).await;
                }
            };
            tokio::select! {
                () = self.lead(&api, clock, &term) => {}
                () = term_is_over => {}
            }
            self.keeper.lock().end_term();
            self.set_error(None);
        }
        self.is_through.cancel();
        std::future::pending().await
    }

    /// Returns after the last try of a process that is stopping.
    async fn lead(&self, api: &Api, clock: Clock, term: &watch::Receiver<Mono>) {
        self.keeper.lock().begin_term(clock.now().wall);
        let (mut is_loaded, mut failures) = (false, 0);
        loop {
            let is_last = self.hurry.is_cancelled();
            let send_by = *term.borrow();
            let written = async {
                if !is_loaded {
                    self.load(api).await.inspect_err(|_| self.keeper.lock().cut_to_size())?;
                    is_loaded = true;
                }
                self.write(api, clock, send_by).await
            };
            let written = written.await;
            self.set_error(written.as_ref().err().cloned());
            if is_last {
                return;
            }
            failures = if written.is_ok() { 0 } else { failures + 1 };
            let rest = async {
                let Ok(bytes) = written else { return sleep(RETRY.after(failures)).await };
                sleep(Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND)).await;
                self.has_news.notified().await;
                sleep(GATHER_FOR).await;
            };
            self.hurry.run_until_cancelled(rest).await;
        }
    }

    /// What cannot be read must not be overwritten.
    async fn load(&self, api: &Api) -> Result<(), String> {
        let read = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY));
        let map = api.find::<ConfigMap>(read).await.map_err(|error| error.to_string())?;
        if let Some(json) = map.as_ref().and_then(|map| map.data.get(history::KEY)) {
            let unreadable = |why| format!("configmap/{} cannot be read, so delete it: {why}", paths::HISTORY);
            self.keeper.lock().load(History::parse(json).map_err(unreadable)?);
        }
        Ok(())
    }

    /// Returns how many bytes it wrote.
    async fn write(&self, api: &Api, clock: Clock, send_by: Mono) -> Result<usize, String> {
        let began = clock.now().wall;
        let json = self.keeper.lock().begin_write();
        let result = match &json {
            Some(json) => {
                let call = apply_config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY, history::KEY, json);
                api.call(call.send_by(clock.instant(send_by))).await
            }
            None => Ok(()),
        };
        self.keeper.lock().finish_write(result.is_ok(), began);
        result.map(|()| json.map_or(0, |json| json.len())).map_err(|error| error.to_string())
    }
}
