//! Keeps the history, on a task of its own so that it never delays a verdict.
//!
//! A standby only remembers the last few minutes. When it takes over, it loads the stored history and adds those.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::api::client::{Api, Call};
use crate::api::config_map::apply_config_map;
use crate::api::error::ApiError;
use crate::api::paths;
use crate::base::backoff::Backoff;
use crate::base::text::one_line;
use crate::base::time::{Mono, Wall};
use crate::model::{ConfigMap, Name};
use crate::nodes::history::{self, Happening, History};
use crate::runtime::clock::Clock;

/// What happens within this is written together.
const GATHER_FOR: Duration = Duration::from_secs(1);
/// A history is written at most this fast, so that a large one does not fill etcd.
const BYTES_A_SECOND: f64 = 20_000.0;
const RETRY: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(600) };

/// Longer than a leader can be gone, and its last write be old, before a standby takes over.
const REMEMBERED_FOR: TimeDelta = TimeDelta::minutes(3);
const MOST_REMEMBERED: usize = 12_000;

#[derive(Default)]
pub struct Historian {
    kept: Mutex<Kept>,
    has_news: Notify,
}

#[derive(Default)]
struct Kept {
    /// `None` on a standby, and until a new leader has loaded it.
    history: Option<History>,
    /// What was seen while there was no history to put it in.
    remembered: VecDeque<(Wall, Happening)>,
    error: Option<String>,
}

impl Historian {
    pub fn record(&self, happening: Happening, seen: Wall) {
        let mut kept = self.kept.lock();
        match &mut kept.history {
            Some(history) => {
                if history.record(&happening, seen) {
                    self.has_news.notify_one();
                }
            }
            None => {
                let remembered = &mut kept.remembered;
                let is_full = remembered.len() == MOST_REMEMBERED;
                remembered
                    .drain(..remembered.partition_point(|(at, _)| seen - *at > REMEMBERED_FOR).max(is_full.into()));
                remembered.push_back((seen, happening));
            }
        }
    }

    pub fn history(&self) -> Option<History> {
        self.kept.lock().history.clone()
    }

    pub fn flapping(&self, now: Wall) -> Vec<Name> {
        self.kept.lock().history.iter().flat_map(|history| history.flapping(now)).cloned().collect()
    }

    pub fn error(&self) -> Option<String> {
        self.kept.lock().error.clone()
    }

    fn set_error(&self, error: Option<String>) {
        let error = error.map(|error| one_line(&error, 300));
        if let Some(error) = error.as_ref().filter(|_| self.error() != error) {
            tracing::warn!("the history is not stored in configmaps/{}: {error}", paths::HISTORY);
        }
        self.kept.lock().error = error;
    }

    fn take_over(&self, mut history: History) {
        let mut kept = self.kept.lock();
        let through = history.through;
        if history.entries.is_empty() {
            history.since = kept.remembered.front().map_or(history.since, |(seen, _)| history.since.min(*seen));
        }
        for (seen, happening) in std::mem::take(&mut kept.remembered).iter().filter(|(seen, _)| *seen > through) {
            if history.record(happening, *seen) {
                self.has_news.notify_one();
            }
        }
        kept.history = Some(history);
    }

    fn cut_to_size(&self) -> String {
        self.kept.lock().history.as_mut().map(History::cut_to_size).unwrap_or_default()
    }

    /// For a dry run, which writes nothing.
    pub async fn keep_in_memory(self: Arc<Self>, clock: Clock) {
        self.take_over(History::new(clock.now().wall.trunc_subsecs(0)));
        self.only_bound_it().await;
    }

    async fn only_bound_it(&self) {
        loop {
            self.has_news.notified().await;
            self.cut_to_size();
            sleep(10 * GATHER_FOR).await;
        }
    }

    pub async fn keep_stored(self: Arc<Self>, api: Api, clock: Clock, mut term: watch::Receiver<Mono>) {
        while term.wait_for(|ends| clock.mono() < *ends).await.is_ok() {
            let term_is_over = async {
                while clock.mono() < *term.borrow() {
                    sleep(GATHER_FOR).await;
                }
            };
            tokio::select! {
                () = self.lead(&api, clock, &term) => {}
                () = term_is_over => {}
            }
            *self.kept.lock() = Kept::default();
        }
    }

    async fn lead(&self, api: &Api, clock: Clock, term: &watch::Receiver<Mono>) {
        let fresh = History::new(clock.now().wall.trunc_subsecs(0));
        match self.load(api).await {
            Ok(stored) => self.take_over(stored.unwrap_or(fresh)),
            // What cannot be read must not be overwritten.
            Err(why) => {
                self.set_error(Some(why));
                self.take_over(fresh);
                return self.only_bound_it().await;
            }
        }
        let mut failures = 0;
        loop {
            self.has_news.notified().await;
            sleep(GATHER_FOR).await;
            let json = self.cut_to_size();
            let call = apply_config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY, history::KEY, &json);
            let send_by = clock.instant(*term.borrow());
            let error = api.call(call.send_by(send_by)).await.err();
            self.set_error(error.as_ref().map(ToString::to_string));
            if error.is_some() {
                self.has_news.notify_one();
                sleep(RETRY.after(failures)).await;
                failures += 1;
            } else {
                failures = 0;
                sleep(Duration::from_secs_f64(json.len() as f64 / BYTES_A_SECOND)).await;
            }
        }
    }

    /// Tries until the server has given an answer that will stand.
    async fn load(&self, api: &Api) -> Result<Option<History>, String> {
        loop {
            match api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::HISTORY))).await {
                Ok(map) => return map.and_then(|map| Some(History::parse(map.data.get(history::KEY)?))).transpose(),
                Err(error @ ApiError::Status { code: 403, .. }) => return Err(error.to_string()),
                Err(_) => sleep(RETRY.first).await,
            }
        }
    }
}
