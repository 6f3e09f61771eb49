//! The HTTP stack: HTTP/2 with pings, no hidden retries, and a last check before a write leaves.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use hyper::body::{Body, Frame, SizeHint};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(5);

/// The API server takes the part before the slash as the field manager of our writes.
const USER_AGENT: &str = concat!("nodepulse/", env!("CARGO_PKG_VERSION"));

/// A request extension: the request must not leave after this.
#[derive(Clone, Debug)]
pub struct SendBy {
    last: Instant,
    /// HTTP/2 reports a body's error only as a reset stream, so the cause is kept here.
    missed: Arc<AtomicBool>,
}

impl SendBy {
    pub fn new(last: Instant) -> Self {
        Self { last, missed: Arc::default() }
    }

    pub fn may_leave(&self) -> bool {
        self.missed.fetch_or(Instant::now() > self.last, Ordering::Relaxed);
        !self.was_missed()
    }

    pub fn was_missed(&self) -> bool {
        self.missed.load(Ordering::Relaxed)
    }
}

/// A body is read only once credentials and a connection are at hand. After that, only flow control can hold it up.
struct Guarded {
    body: kube::client::Body,
    send_by: Option<SendBy>,
}

impl Body for Guarded {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        // Only the first frame is checked: a body that has begun to leave cannot be called back.
        let send_by = self.send_by.take();
        if send_by.is_some_and(|send_by| !send_by.may_leave()) {
            return Poll::Ready(Some(Err("the request's time to leave has passed".into())));
        }
        Pin::new(&mut self.body).poll_frame(cx).map_err(BoxError::from)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn guard(request: Request<kube::client::Body>) -> Request<Guarded> {
    let send_by = request.extensions().get::<SendBy>().cloned();
    request.map(|body| Guarded { body, send_by })
}

/// One client is one connection. This reads files and may run a credential plugin, so it blocks.
pub fn build(mut config: Config) -> Result<Client> {
    // kube would send a token file's final newline along.
    if let Some(file) = config.auth_info.token_file.take() {
        let token = std::fs::read_to_string(&file).with_context(|| format!("token file {file}"))?;
        config.auth_info.token = Some(token.trim_start_matches('\u{feff}').trim().to_owned().into());
    }
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
    config.default_retry = false;
    if config.proxy_url.is_some() {
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        return Ok(Client::try_from(config)?);
    }

    // Plain HTTP must work on a machine that has no root certificates.
    if config.cluster_url.scheme_str() == Some("http") {
        config.root_cert.get_or_insert_default();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.try_into().context("tls-server-name")?));
    }
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_EVERY)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(tls.enable_http1().enable_http2().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_request(guard)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
