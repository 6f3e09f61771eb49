//! List, then watch, for ever. It keeps no objects: each goes straight to the consumer.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::base::backoff::Backoff;
use crate::base::text::printable;
use crate::base::time::Mono;
use crate::model::{Change, Unreadable, Version};
use crate::runtime::clock::Clock;
use crate::runtime::logging::LogLimiter;

use super::client::{Api, Call, within};
use super::error::ApiError;
use super::frames::{ListPart, ListReader};
use super::paths::with_query;
use super::wire::{self, Resource, messages};

const PAGE_SIZE: &str = "500";
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// The server sends a bookmark about once a minute, so a watch that is mute for longer has stalled.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

/// How long a watch may be mute once a reply has shown a version that it has yet to deliver. A watch that is only
/// slow must not be restarted for ever, so each restart doubles this.
const CATCH_UP: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// A list or watch that has been failing for this long is reported.
const FAILING_AFTER: Duration = Duration::from_secs(10);

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(3) };

/// What an informer shares with the rest of the process.
#[derive(Debug, Default)]
pub struct WatchProgress {
    expected: AtomicU64,
    expectation: Notify,
    doubt: Notify,
    pub unreadable: AtomicU64,
    pub restarts: AtomicU64,
    pub lists: AtomicU64,
    failure: Mutex<Option<WatchFailure>>,
}

#[derive(Clone, Debug)]
pub struct WatchFailure {
    pub since: Mono,
    pub cause: String,
}

impl WatchProgress {
    pub fn lasting_failure(&self, now: Mono) -> Option<WatchFailure> {
        self.failure.lock().clone().filter(|failure| now >= failure.since + FAILING_AFTER)
    }

    fn failed(&self, cause: String, now: Mono) {
        let mut failure = self.failure.lock();
        *failure = Some(WatchFailure { since: failure.as_ref().map_or(now, |earlier| earlier.since), cause });
    }

    /// A reply showed this version. A watch that does not get there is stalled, and is restarted.
    pub fn must_reach(&self, version: Version) {
        if self.expected.fetch_max(version, Ordering::Relaxed) < version {
            self.expectation.notify_one();
        }
    }

    /// A reply showed something that a watch cannot bring, as after a restore of etcd.
    pub fn list_again(&self) {
        self.doubt.notify_one();
    }

    fn skip(&self, plural: &str, raw: Bytes, why: &str, unreadable: &mut Unreadable) {
        self.unreadable.fetch_add(1, Ordering::Relaxed);
        let name = wire::identify(raw).name;
        tracing::warn!(
            "skipping {plural}/{}, which cannot be decoded: {why}",
            printable(name.as_deref().unwrap_or("?"))
        );
        match name {
            Some(name) => unreadable.names.push(name),
            None => unreadable.nameless = true,
        }
    }
}

/// A consistent list, read object by object and page by page.
pub struct Listing<'a, T> {
    api: &'a Api,
    path: String,
    progress: &'a WatchProgress,
    page: Option<ListPage>,
    /// The token of the next page: empty for the first, and `None` once the last has begun.
    next_page: Option<String>,
    version: Option<Version>,
    unreadable: Unreadable,
    resource: PhantomData<fn() -> T>,
}

struct ListPage {
    reader: ListReader,
    deadline: Instant,
}

impl<'a, T: Resource> Listing<'a, T> {
    pub fn new(api: &'a Api, path: &str, progress: &'a WatchProgress) -> Self {
        Self::in_pages_of(PAGE_SIZE, api, path, progress)
    }

    fn in_pages_of(size: &str, api: &'a Api, path: &str, progress: &'a WatchProgress) -> Self {
        let path = with_query(path, "limit", size);
        Self {
            api,
            path,
            progress,
            page: None,
            next_page: Some(String::new()),
            version: None,
            unreadable: Unreadable::default(),
            resource: PhantomData,
        }
    }

    pub async fn next(&mut self) -> Result<Option<T>, ApiError> {
        loop {
            let Some(page) = &mut self.page else {
                let Some(token) = self.next_page.take() else { return Ok(None) };
                let path =
                    if token.is_empty() { self.path.clone() } else { with_query(&self.path, "continue", &token) };
                let opened = async { self.api.stream(Call::get(path).within(PAGE_TIMEOUT)).await?.list().await };
                let reader = within(PAGE_TIMEOUT, opened).await?;
                self.page = Some(ListPage { reader, deadline: Instant::now() + PAGE_TIMEOUT });
                continue;
            };
            let part = timeout_at(page.deadline, page.reader.next()).await;
            match part.map_err(|_| ApiError::Timeout(PAGE_TIMEOUT))?? {
                None => self.page = None,
                Some(ListPart::Metadata(raw)) => {
                    let meta: messages::ListMeta = wire::message(raw).map_err(ApiError::Unreadable)?;
                    self.version = Some(wire::version(&meta.resource_version).map_err(ApiError::Unreadable)?);
                    self.next_page =
                        Some(wire::text(&meta.continue_token).into_owned()).filter(|token| !token.is_empty());
                }
                Some(ListPart::Item(raw)) => match T::decode(raw.clone()) {
                    Ok(object) => return Ok(Some(object)),
                    Err(why) => self.progress.skip(T::PLURAL, raw, &why, &mut self.unreadable),
                },
            }
        }
    }

    pub fn finish(self) -> Result<(Version, Unreadable), ApiError> {
        Ok((
            self.version.ok_or_else(|| ApiError::Unreadable("the list has no resourceVersion".into()))?,
            self.unreadable,
        ))
    }

    pub async fn collect(mut self) -> Result<(Vec<T>, Unreadable), ApiError> {
        let mut objects = Vec::new();
        while let Some(object) = self.next().await? {
            objects.push(object);
        }
        Ok((objects, self.finish()?.1))
    }
}

pub async fn list<T: Resource>(api: &Api, path: &str) -> Result<Vec<T>, ApiError> {
    Ok(Listing::new(api, path, &WatchProgress::default()).collect().await?.0)
}

pub struct Informer<T, M> {
    pub api: Api,
    /// A collection, with any selectors.
    pub path: String,
    /// It has only a few objects, so it is listed again whenever its watch ends.
    pub is_small: bool,
    pub progress: Arc<WatchProgress>,
    pub clock: Clock,
    pub output: mpsc::Sender<M>,
    /// `None` drops the change.
    pub wrap: fn(Change<T>) -> Option<M>,
}

/// What an informer does next. It prints as the verb that RBAC must allow for that.
#[derive(Clone, Copy, strum::Display)]
enum State {
    /// No version is known from which a watch could start.
    #[strum(to_string = "list")]
    Listing,
    /// The consumer has been told of everything up to this version.
    #[strum(to_string = "watch")]
    Watching(Version),
    /// The same, but the watch broke, and etcd may have been restored to an earlier version since.
    #[strum(to_string = "list")]
    Checking(Version),
}

/// How a watch ended, if not by an error.
enum WatchEnd {
    Closed,
    Stalled,
    Doubted,
}

impl<T: Resource, M: Send> Informer<T, M> {
    /// Ends only when the consumer has gone.
    pub async fn run(self) {
        let mut state = State::Listing;
        let mut retries = 0;
        let mut stalls = 0;
        let mut limiter = LogLimiter::default();
        while !self.output.is_closed() {
            let began = Instant::now();
            let result = match &mut state {
                State::Listing => self.list().await.map(State::Watching),
                State::Checking(version) => self.check(*version).await,
                State::Watching(version) => self.watch(version, CATCH_UP.after(stalls)).await.map(|end| {
                    let stalled_soon = matches!(end, WatchEnd::Stalled) && began.elapsed() < LONGEST_SILENCE;
                    stalls = if stalled_soon { stalls.saturating_add(1) } else { 0 };
                    if self.is_small || matches!(end, WatchEnd::Doubted) {
                        State::Listing
                    } else {
                        State::Watching(*version)
                    }
                }),
            };
            // A request that lasted shows that the server had recovered from any earlier failures.
            if began.elapsed() > RETRY.longest * 2 {
                retries = 0;
            }
            let mut wait = RETRY.after(retries);
            match (state, result) {
                (State::Listing | State::Checking(_), Ok(next)) => {
                    state = next;
                    continue;
                }
                (State::Watching(_), Ok(next)) => state = next,
                (_, Err(error)) => {
                    if limiter.allow(&error.to_string()) {
                        tracing::warn!("cannot {state} {}, and will keep trying: {error}", T::PLURAL);
                    }
                    self.progress.failed(format!("cannot {state} {}: {error}", T::PLURAL), self.clock.mono());
                    state = match state {
                        _ if cannot_resume(&error) => State::Listing,
                        State::Watching(version) if error.is_server_fault() && !self.is_small => {
                            State::Checking(version)
                        }
                        // The server is really away. A restored etcd may pass our version before it is back.
                        _ if error.is_server_fault() => State::Listing,
                        unchanged => unchanged,
                    };
                    wait = wait.max(error.retry_after().unwrap_or_default());
                }
            }
            sleep(wait.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            retries = retries.saturating_add(1);
        }
    }

    async fn emit(&self, change: Change<T>) {
        if let Some(message) = (self.wrap)(change) {
            // A closed channel ends `run`.
            let _ = self.output.send(message).await;
        }
    }

    async fn list(&self) -> Result<Version, ApiError> {
        self.emit(Change::ListStarted).await;
        let sent = self.clock.mono();
        let mut listing = Listing::new(&self.api, &self.path, &self.progress);
        while let Some(object) = listing.next().await? {
            self.emit(Change::Listed(object, sent)).await;
        }
        let (version, unreadable) = listing.finish()?;
        self.progress.expected.store(0, Ordering::Relaxed);
        self.progress.lists.fetch_add(1, Ordering::Relaxed);
        self.emit(Change::ListFinished(version, unreadable)).await;
        Ok(version)
    }

    /// A watch from a version that the server has yet to reach is accepted, and stays mute.
    async fn check(&self, version: Version) -> Result<State, ApiError> {
        let mut listing = Listing::<T>::in_pages_of("1", &self.api, &self.path, &self.progress);
        listing.next().await?;
        if listing.version.is_some_and(|current| current >= version) {
            return Ok(State::Watching(version));
        }
        tracing::warn!("listing {} again: their versions went back, as after a restore of etcd", T::PLURAL);
        Ok(State::Listing)
    }

    /// Returns when the watch should be opened again from `version`.
    async fn watch(&self, version: &mut Version, catch_up: Duration) -> Result<WatchEnd, ApiError> {
        let path = with_query(&self.path, "watch", "true");
        let lifetime = fastrand::u32(300..600);
        let path = format!("{path}&allowWatchBookmarks=true&resourceVersion={version}&timeoutSeconds={lifetime}");
        let mut stream = self.api.stream(Call::get(path).within(OPEN_TIMEOUT)).await?;
        *self.progress.failure.lock() = None;
        loop {
            let frame = tokio::select! {
                biased;
                () = self.progress.doubt.notified() => return Ok(WatchEnd::Doubted),
                frame = self.unless_stalled(*version, catch_up, stream.watch_frame()) => frame,
            };
            let Some(frame) = frame else { return Ok(WatchEnd::Stalled) };
            let Some(frame) = frame? else { return Ok(WatchEnd::Closed) };
            self.take_event(frame, version).await?;
        }
    }

    /// `None` if the watch, which has reached `version`, stays mute for too long.
    async fn unless_stalled<R>(
        &self,
        version: Version,
        catch_up: Duration,
        work: impl Future<Output = R>,
    ) -> Option<R> {
        let stalled = async {
            let mut deadline = Instant::now() + LONGEST_SILENCE;
            loop {
                if self.progress.expected.load(Ordering::Relaxed) > version {
                    deadline = deadline.min(Instant::now() + catch_up);
                }
                tokio::select! {
                    () = sleep_until(deadline) => break,
                    () = self.progress.expectation.notified() => {}
                }
            }
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            () = stalled => {
                self.progress.restarts.fetch_add(1, Ordering::Relaxed);
                // One restart for each sign of a stall, or a watch that stays mute would be reopened without end.
                let expected = self.progress.expected.swap(0, Ordering::Relaxed);
                if expected > version {
                    tracing::warn!("restarting the watch of {}: it missed a change that a live request showed", T::PLURAL);
                }
                None
            }
        }
    }

    async fn take_event(&self, frame: Bytes, version: &mut Version) -> Result<(), ApiError> {
        let event: messages::WatchEvent = wire::message(frame).map_err(ApiError::Unreadable)?;
        let body = event.object.unwrap_or_default().raw;
        let change: fn(T) -> Change<T> = match &*event.kind {
            b"ADDED" | b"MODIFIED" | b"BOOKMARK" => Change::Updated,
            b"DELETED" => Change::Deleted,
            b"ERROR" => return Err(ApiError::from_body(200, None, &body)),
            _ => return Err(ApiError::Unreadable("a watch event of no known type".into())),
        };
        let raw = wire::payload(body).unwrap_or_default();
        *version = wire::identify(raw.clone()).version.unwrap_or(*version);
        if event.kind == "BOOKMARK" {
            return Ok(());
        }
        match T::decode(raw.clone()) {
            Ok(object) => self.emit(change(object)).await,
            Err(why) => {
                self.progress.skip(T::PLURAL, raw, &why, &mut Unreadable::default());
                // Only a list can now tell which object went.
                if event.kind == "DELETED" {
                    return Err(ApiError::Unreadable(why));
                }
            }
        }
        Ok(())
    }
}

/// The version is too old or too new for the server, or what follows it cannot be read.
fn cannot_resume(error: &ApiError) -> bool {
    match error {
        ApiError::Status { code, message, .. } => *code == 410 || message.contains("Too large resource version"),
        other => matches!(other, ApiError::Unreadable(_)),
    }
}
