//! Replaces a connection whose server fails while a new connection gets answers, as behind a balancer.
//! A slow server, a hanging webhook and a full outage treat both alike, so they cause no replacement.

use std::future::{pending, ready};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::base::backoff::Backoff;

use super::client::{Api, Call, Watchdog, optional};
use super::error::ApiError;
use super::kubeconfig::Target;
use super::login::Login;
use super::paths;

/// How long the old connection has to answer before a new one is tried.
const HEAD_START: Duration = Duration::from_secs(1);
const LONGEST_HEAD_START: Duration = Duration::from_secs(5);
const NEXT_PROBE: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(5) };
const NEXT_CANDIDATE: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(5) };
/// The balancer may hand out the sick server again, and that candidate must not hold up the next.
const MOST_CANDIDATES: usize = 4;
/// A server that fails at random must not lose to itself by chance.
const ROUNDS: usize = 4;
/// In a round, the old connection gets this and three times what the new one took.
const ALLOWANCE: Duration = Duration::from_millis(500);
const REST: Duration = Duration::from_secs(2);

impl Api {
    /// Sends nothing, so it succeeds while the server is down.
    pub async fn connect(target: &Target) -> anyhow::Result<Self> {
        Ok(Self::open(Arc::new(Box::pin(Login::start(target)).await?)).watched(None))
    }

    /// A second connection that shares this one's credentials, and the runs of its plugin.
    pub fn another(&self) -> Self {
        self.unwatched().watched(self.watchdog.as_deref())
    }

    /// A `sibling` may well be on the same server, so each checks its connection when the other replaces one.
    fn watched(self, sibling: Option<&Watchdog>) -> Self {
        let probe = watch::Sender::new(paths::probe());
        let replacements = sibling.map(|sibling| sibling.replacements.clone()).unwrap_or_default();
        let task = Task { api: self.clone(), probe: probe.subscribe(), replacements: replacements.clone() };
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(task.run()));
        Self { watchdog: Some(Arc::new(Watchdog { probe, replacements, _stop: stop.drop_guard() })), ..self }
    }
}

struct Task {
    api: Api,
    probe: watch::Receiver<String>,
    replacements: watch::Sender<()>,
}

struct Winner {
    api: Api,
    /// How the old connection failed its last round.
    cause: ApiError,
}

impl Task {
    async fn run(self) {
        let mut trouble = self.api.connection.trouble.subscribe();
        let mut replacements = self.replacements.subscribe();
        let mut head_start = HEAD_START;
        loop {
            tokio::select! {
                _ = trouble.changed() => {}
                _ = replacements.changed() => {}
            }
            tokio::select! {
                biased;
                // A server that is slow all the time is not worth a new connection at every check.
                took = self.recovery() => head_start = (took * 2).clamp(HEAD_START, LONGEST_HEAD_START),
                Winner { api, cause } = self.search(head_start) => {
                    tracing::warn!("replaced a connection to the API server, as a new one works and it does not: {cause}");
                    self.api.connection.replace_with(&api.connection);
                    self.replacements.send_replace(());
                    head_start = HEAD_START;
                }
            }
            // The check's own probes are no reason for another.
            trouble.mark_unchanged();
            replacements.mark_unchanged();
            sleep(REST).await;
        }
    }

    /// Waits until the old connection answers, and returns how long that answer took.
    async fn recovery(&self) -> Duration {
        let mut failures = 0;
        loop {
            let sent = Instant::now();
            let Some(error) = failure(&self.api, self.probe()).await else { return sent.elapsed() };
            sleep(NEXT_PROBE.after(failures).max(error.retry_after().unwrap_or_default())).await;
            failures = failures.saturating_add(1);
        }
    }

    async fn search(&self, head_start: Duration) -> Winner {
        let waits = std::iter::once(head_start).chain((0..u32::MAX).map(|tried| NEXT_CANDIDATE.after(tried)));
        let trials = stream::iter(waits).then(sleep).map(|()| self.trial()).buffer_unordered(MOST_CANDIDATES);
        match pin!(trials.filter_map(ready)).next().await {
            Some(winner) => winner,
            None => pending().await,
        }
    }

    /// The old connection is always asked after the new one, so the end of an outage favours neither.
    async fn trial(&self) -> Option<Winner> {
        let api = self.api.unwatched();
        let mut cause = None;
        for _ in 0..ROUNDS {
            let sent = Instant::now();
            // A 401 or 403 comes without a look at etcd, so only the object or its absence will do.
            optional(api.call(self.probe()).await).ok()?;
            cause = Some(failure(&self.api, self.probe().within(ALLOWANCE + sent.elapsed() * 3)).await?);
        }
        Some(Winner { api, cause: cause? })
    }

    fn probe(&self) -> Call {
        Call::get(self.probe.borrow().as_str())
    }
}

/// A server without etcd fills up with waiting requests and then answers 429, so that counts too.
async fn failure(api: &Api, probe: Call) -> Option<ApiError> {
    api.call(probe).await.err().filter(|error| error.is_server_fault() || error.code() == Some(429))
}
