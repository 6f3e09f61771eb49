//! Requests with deadlines, over a connection whose credentials stay current.

use std::error::Error;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::DropGuard;

use crate::base::text::causes;
use crate::base::time::Wall;

use super::connection::Connection;
use super::error::ApiError;
use super::frames::{LARGEST_OBJECT, Reader};
use super::login::{Access, Login};
use super::transport::{Dialer, SendBy};
use super::wire::{self, Resource};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
const LARGEST_ERROR: usize = 64 << 10;
/// A connection that turns requests away has answered another, so a few more connections answer all.
const MOST_RESENDS: usize = 10;

pub const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

#[derive(Clone, Copy, Debug)]
pub enum Patch {
    Json,
    Merge,
    Strategic,
    Apply,
}

#[derive(Clone, Debug)]
pub struct Call {
    method: Method,
    path: String,
    body: Option<CallBody>,
    timeout: Duration,
    send_by: Option<SendBy>,
}

#[derive(Clone, Debug)]
struct CallBody {
    content_type: &'static str,
    text: String,
}

impl Call {
    pub fn get(path: impl Into<String>) -> Self {
        Self { method: Method::GET, path: path.into(), body: None, timeout: DEFAULT_TIMEOUT, send_by: None }
    }

    pub fn write(method: Method, path: impl Into<String>, body: &Value) -> Self {
        Self { method, body: Some(CallBody { content_type: JSON, text: body.to_string() }), ..Self::get(path) }
    }

    pub fn patch(kind: Patch, path: impl Into<String>, body: &Value) -> Self {
        let content_type = match kind {
            Patch::Json => "application/json-patch+json",
            Patch::Merge => "application/merge-patch+json",
            Patch::Strategic => "application/strategic-merge-patch+json",
            Patch::Apply => "application/apply-patch+yaml",
        };
        Self { method: Method::PATCH, body: Some(CallBody { content_type, text: body.to_string() }), ..Self::get(path) }
    }

    pub fn within(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    pub fn send_by(self, last: Instant) -> Self {
        Self { send_by: Some(SendBy::new(last)), ..self }
    }

    fn request(&self, accept: &'static str) -> Result<Request<Body>, ApiError> {
        let mut request = Request::builder().method(&self.method).uri(&self.path).header(header::ACCEPT, accept);
        if let Some(send_by) = &self.send_by {
            if !send_by.may_leave() {
                return Err(ApiError::Unsent);
            }
            request = request.extension(send_by.clone());
        }
        let request = match self.body.clone() {
            Some(CallBody { content_type, text }) => {
                request.header(header::CONTENT_TYPE, content_type).body(text.into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        request.map_err(|error| transport_error(&error))
    }
}

/// One connection to the API server.
#[derive(Clone)]
pub struct Api {
    pub(super) connection: Arc<Connection>,
    /// `None` if the client brings its own credentials, or has none.
    pub(super) login: Option<Arc<Login>>,
    pub(super) watchdog: Option<Arc<Watchdog>>,
}

/// The handle of the task that watches a connection. Dropping it ends the task.
pub(super) struct Watchdog {
    pub probe: watch::Sender<String>,
    pub replacements: watch::Sender<()>,
    pub _stop: DropGuard,
}

impl From<Client> for Api {
    fn from(client: Client) -> Self {
        Self { connection: Arc::new(Connection::new(client, None)), login: None, watchdog: None }
    }
}

impl Api {
    /// Names an object by which to judge connections, for a caller that may not read the node Leases.
    pub fn probe_with(&self, path: String) {
        if let Some(watchdog) = &self.watchdog {
            watchdog.probe.send_replace(path);
        }
    }

    /// Another connection, which is never replaced. A client that we did not make cannot open one.
    pub(super) fn unwatched(&self) -> Self {
        self.login.clone().map_or_else(|| self.clone(), Self::open)
    }

    pub(super) fn open(login: Arc<Login>) -> Self {
        let dialer = login.latest().dialer.clone();
        Self {
            connection: Arc::new(Connection::new(dialer.client(), Some(dialer))),
            login: Some(login),
            watchdog: None,
        }
    }

    /// For a server that is not a cluster's, and gets no credentials.
    pub fn anonymous(url: http::Uri) -> anyhow::Result<Self> {
        Ok(Dialer::new(Config::new(url), None)?.client().into())
    }

    /// The `Date` of a reply, in whole seconds.
    pub async fn server_time(&self) -> Option<Wall> {
        let reply = within(Duration::from_secs(2), self.authenticated(&Call::get("/version"), JSON)).await.ok()?;
        Some(chrono::DateTime::parse_from_rfc2822(reply.headers().get(header::DATE)?.to_str().ok()?).ok()?.to_utc())
    }

    pub fn default_namespace(&self) -> String {
        self.connection.default_namespace()
    }

    /// The deadline covers the reply's head. The caller times the body.
    pub async fn stream(&self, call: Call) -> Result<Reader, ApiError> {
        within(call.timeout, self.send(call, PROTOBUF)).await
    }

    pub async fn object<T: Resource>(&self, call: Call) -> Result<T, ApiError> {
        let body = self.whole(call, PROTOBUF).await?;
        let raw = wire::payload(body.clone()).map_err(|_| ApiError::from_body(200, None, &body))?;
        T::decode(raw).map_err(ApiError::Unreadable)
    }

    pub async fn find<T: Resource>(&self, call: Call) -> Result<Option<T>, ApiError> {
        optional(self.object(call).await)
    }

    pub async fn json(&self, call: Call) -> Result<Value, ApiError> {
        let body = self.whole(call, JSON).await?;
        serde_json::from_slice(&body).map_err(|_| ApiError::from_body(200, None, &body))
    }

    /// For a write whose reply is of no interest, beyond its being the API server's.
    pub async fn call(&self, call: Call) -> Result<(), ApiError> {
        let body = self.whole(call, PROTOBUF).await?;
        wire::payload(body.clone()).map(drop).map_err(|_| ApiError::from_body(200, None, &body))
    }

    async fn whole(&self, call: Call, accept: &'static str) -> Result<Bytes, ApiError> {
        within(call.timeout, async { self.send(call, accept).await?.rest(LARGEST_OBJECT).await }).await
    }

    /// A request that gets a 401 has done nothing, so it goes once more if there are new credentials.
    async fn authenticated(&self, call: &Call, accept: &'static str) -> Result<Response<Body>, ApiError> {
        let Some(login) = &self.login else { return self.exchange(call, accept, None).await };
        let access = login.current().await;
        let reply = self.exchange(call, accept, Some(&access)).await?;
        if reply.status() != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        match login.replace(&access).await {
            Ok(true) => self.exchange(call, accept, Some(&login.latest())).await,
            Ok(false) => Ok(reply),
            Err(failure) => Ok(reply.map(|_| unauthorized(&failure))),
        }
    }

    async fn exchange(
        &self,
        call: &Call,
        accept: &'static str,
        access: Option<&Access>,
    ) -> Result<Response<Body>, ApiError> {
        let mut resends = 0;
        loop {
            let mut request = call.request(accept)?;
            if let Some(authorization) = access.and_then(|access| access.credential.authorization.clone()) {
                request.headers_mut().insert(header::AUTHORIZATION, authorization);
            }
            if let Some(login) = &self.login {
                self.connection.follow(&login.latest().dialer);
            }
            match self.connection.send(request).await {
                Err(_) if call.send_by.as_ref().is_some_and(SendBy::was_missed) => return Err(ApiError::Unsent),
                Err(error) if resends < MOST_RESENDS && was_turned_away(&error) => resends += 1,
                reply => return reply.map_err(|error| transport_error(&error)),
            }
        }
    }

    async fn send(&self, call: Call, accept: &'static str) -> Result<Reader, ApiError> {
        let replaced = self.connection.replaced();
        // Each layer of deadlines above copies the future, which would fill the stack if it were not boxed.
        let (head, body) = replaced.ends(Box::pin(self.authenticated(&call, accept))).await?.into_parts();
        let body = body.into_data_stream().map_err(|error| transport_error(&error));
        let mut body = Reader::new(replaced.ends_body(body));
        if head.status.is_success() {
            return Ok(body);
        }
        let retry_after =
            head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
        Err(ApiError::from_body(
            head.status.as_u16(),
            retry_after.map(Duration::from_secs),
            &body.up_to(LARGEST_ERROR).await,
        ))
    }
}

pub fn optional<T>(result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    timeout(limit, work).await.unwrap_or(Err(ApiError::Timeout(limit)))
}

/// The server's `Status` for a 401, with the reason why there are no better credentials.
fn unauthorized(failure: &str) -> Body {
    let status = json!({"kind": "Status", "reason": "Unauthorized", "message": format!("Unauthorized; {failure}")});
    status.to_string().into_bytes().into()
}

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The server has not looked at the request. It says so when it winds a connection down: at shutdown, by its
/// `--goaway-chance`, and after refusing credentials.
fn was_turned_away(error: &kube::Error) -> bool {
    chain(error).filter_map(<dyn Error>::downcast_ref::<h2::Error>).any(|error| match error.reason() {
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote() && error.is_reset(),
        _ => false,
    })
}

fn transport_error(error: &(dyn Error + 'static)) -> ApiError {
    let mut io_errors =
        chain(error).filter_map(|error| error.downcast_ref().or_else(|| error.downcast_ref::<h2::Error>()?.get_io()));
    if io_errors.any(|error| matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)) {
        return ApiError::Transport("the server closed the connection".into());
    }
    // The outer layers of the stack say only "ServiceError: client error".
    let telling =
        chain(error).find(|error| !error.is::<kube::Error>() && !error.is::<hyper_util::client::legacy::Error>());
    let cause = causes(telling.unwrap_or(error));
    let way_out = "; the server shows an authority's own certificate: issue it one with CA:FALSE";
    ApiError::Transport(if cause.contains("CaUsedAsEndEntity") { cause + way_out } else { cause })
}
