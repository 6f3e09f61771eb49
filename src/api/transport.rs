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
use hyper_rustls::builderstates::WantsProtocols1;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::middleware::{BaseUriLayer, ExtraHeadersLayer};
use kube::config::AuthInfo;
use kube::{Client, Config};
use rustls::ClientConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::time::Instant;
use tower::{BoxError, ServiceBuilder};

use super::proxy::{self, Connector};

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

/// Opens connections to one server. They present its client certificate, but a token is each request's own affair.
pub struct Dialer {
    connector: HttpsConnector<Connector>,
    base_uri: BaseUriLayer,
    headers: ExtraHeadersLayer,
    default_namespace: String,
}

impl Dialer {
    /// This may read the machine's root certificates, so it blocks.
    pub fn new(mut config: Config, certificate: Option<Arc<CertifiedKey>>) -> Result<Self> {
        config.headers.push((header::USER_AGENT, HeaderValue::from_static(USER_AGENT)));
        let headers = config.extra_headers_layer()?;
        // Given a user, kube would run its plugin and refuse an X.509 v1 certificate.
        config.auth_info = AuthInfo::default();
        // What verifies no certificate must work on a machine that has no roots.
        let uses_tls =
            config.proxy_url.iter().chain([&config.cluster_url]).any(|url| url.scheme_str() == Some("https"));
        if !uses_tls || config.accept_invalid_certs {
            config.root_cert.get_or_insert_default();
        }
        let mut tls = config.rustls_client_config()?;
        if let Some(certificate) = certificate {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certificate));
        }

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let stream = match &config.proxy_url {
            Some(proxy) => {
                let to_proxy = https(&config, tls.clone())?.enable_http1().wrap_connector(tcp);
                proxy::through(proxy, &config.cluster_url, to_proxy)?
            }
            None => proxy::direct(tcp),
        };
        let connector = https(&config, tls)?.enable_http1().enable_http2().wrap_connector(stream);
        Ok(Self { connector, base_uri: config.base_uri_layer(), headers, default_namespace: config.default_namespace })
    }

    /// One client is one connection, which its first request opens.
    pub fn client(&self) -> Client {
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_EVERY)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .build(self.connector.clone());
        let service = ServiceBuilder::new()
            .layer(&self.base_uri)
            .layer(&self.headers)
            .map_request(guard)
            .map_err(BoxError::from)
            .service(http);
        Client::new(service, &self.default_namespace)
    }
}

fn https(config: &Config, tls: ClientConfig) -> Result<HttpsConnectorBuilder<WantsProtocols1>> {
    let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    let Some(name) = config.tls_server_name.clone() else { return Ok(builder) };
    Ok(builder.with_server_name_resolver(FixedServerNameResolver::new(name.try_into().context("tls-server-name")?)))
}
