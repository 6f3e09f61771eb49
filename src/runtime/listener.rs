//! A read-only HTTP listener on a thread of its own, so that no client can delay a verdict.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

/// Past this many, the oldest connection is closed: idle clients cannot lock out the kubelet's probes.
const MOST_CONNECTIONS: usize = 128;
const LARGEST_REQUEST: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

const TEXT: &str = "text/plain; charset=utf-8";

/// A page runs no script and loads nothing.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

pub struct Page {
    status: StatusCode,
    content_type: &'static str,
    body: String,
}

impl Page {
    pub fn new(content_type: &'static str, body: String) -> Self {
        Self { status: StatusCode::OK, content_type, body }
    }

    pub fn probe(result: Result<(), &str>) -> Self {
        result.map_or_else(|why| Self::error(StatusCode::SERVICE_UNAVAILABLE, why), |()| Self::new(TEXT, "ok\n".into()))
    }

    pub fn metrics(text: String) -> Self {
        Self::new("application/openmetrics-text; version=1.0.0; charset=utf-8", text)
    }

    pub fn json(value: &impl serde::Serialize) -> Self {
        match serde_json::to_string(value) {
            Ok(json) => Self::new("application/json", json),
            Err(error) => Self::error(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
        }
    }

    fn error(status: StatusCode, why: &str) -> Self {
        Self { status, content_type: TEXT, body: format!("{why}\n") }
    }

    fn into_response(self) -> Response<Full<Bytes>> {
        let mut response = Response::new(Full::from(self.body));
        *response.status_mut() = self.status;
        let headers = [
            (header::CONTENT_TYPE, self.content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
            (header::ALLOW, "GET, HEAD"),
        ];
        response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Bound first and served later, so that a port in use fails the start before anything else happens.
pub struct Listener(TcpListener);

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        // `[::]` takes IPv4 too. A kernel without IPv6 refuses it, and then gets the IPv4 form.
        let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
        let addresses: Vec<SocketAddr> = std::iter::once(address).chain(ipv4).collect();
        let socket = TcpListener::bind(&*addresses).with_context(|| format!("cannot listen on {address}"))?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// `router` is given the path.
    pub fn serve<F>(self, router: impl Fn(String) -> F + Send + Sync + 'static) -> Result<()>
    where
        F: Future<Output = Option<Page>> + Send + 'static,
    {
        let address = self.0.local_addr()?;
        tracing::info!("listening on http://{address}");
        if !address.ip().is_loopback() {
            tracing::warn!(
                "the listener has no login, and on {address} it shows node and pod names to whoever can reach it"
            );
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(self.0)?
        };
        std::thread::Builder::new()
            .name("listener".into())
            .spawn(move || runtime.block_on(accept(socket, Arc::new(router))))?;
        Ok(())
    }
}

async fn accept<F>(socket: tokio::net::TcpListener, router: Arc<impl Fn(String) -> F + Send + Sync + 'static>)
where
    F: Future<Output = Option<Page>> + Send + 'static,
{
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        let excess = (open.len() + 1).saturating_sub(MOST_CONNECTIONS);
        for oldest in open.drain(..excess) {
            oldest.abort();
        }
        let router = router.clone();
        let service = service_fn(move |request| {
            let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
            let answer = is_read.then(|| router(request.uri().path().to_owned()));
            async move {
                let page = match answer {
                    Some(answer) => answer.await.unwrap_or_else(|| Page::error(StatusCode::NOT_FOUND, "not found")),
                    None => Page::error(StatusCode::METHOD_NOT_ALLOWED, "the listener is read-only"),
                };
                Ok::<_, Infallible>(page.into_response())
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(LARGEST_REQUEST)
            .keep_alive(false);
        let connection = http.serve_connection(TokioIo::new(stream), service);
        // A client's failure is its own business.
        open.push_back(tokio::spawn(async move { drop(timeout(CONNECTION_TIMEOUT, connection).await) }));
        tokio::task::yield_now().await;
    }
}
