//! A read-only HTTP listener on a thread of its own, so that no client can delay a verdict.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::uri::Authority;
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

/// All that a visitor from elsewhere gets, as the listener has no login.
const PUBLIC_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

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
    pub fn serve(self, router: impl Fn(&str) -> Option<Page> + Send + Sync + 'static) -> Result<()> {
        tracing::info!("listening on http://{}", self.0.local_addr()?);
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

/// A browser on this machine can be led here under a foreign name, by a page that then reads the answer.
fn is_local(peer: IpAddr, host: Option<&HeaderValue>) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let names_loopback = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(is_loopback)
    };
    is_loopback(peer) && host.is_none_or(|host| Authority::try_from(host.as_bytes()).is_ok_and(names_loopback))
}

async fn accept(socket: tokio::net::TcpListener, router: Arc<impl Fn(&str) -> Option<Page> + Send + Sync + 'static>) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, peer)) = socket.accept().await else {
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
            let path = request.uri().path();
            let page = if !matches!(*request.method(), Method::GET | Method::HEAD) {
                Page::error(StatusCode::METHOD_NOT_ALLOWED, "the listener is read-only")
            } else if PUBLIC_PATHS.contains(&path) || is_local(peer.ip(), request.headers().get(header::HOST)) {
                router(path).unwrap_or_else(|| Page::error(StatusCode::NOT_FOUND, "not found"))
            } else {
                Page::error(StatusCode::FORBIDDEN, "this is served only to localhost; use kubectl port-forward")
            };
            std::future::ready(Ok::<_, Infallible>(page.into_response()))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitor_is_local_only_from_loopback_and_under_a_name_of_loopback() {
        let local = |peer: &str, host| is_local(peer.parse().unwrap(), Some(&HeaderValue::from_static(host)));
        for host in ["localhost", "LocalHost:10290", "127.0.0.1:8080", "[::1]:10290"] {
            assert!(["127.0.0.1", "::1", "::ffff:127.0.0.1"].iter().all(|peer| local(peer, host)), "{host}");
            assert!(!local("10.0.0.7", host) && !local("::ffff:10.0.0.7", host), "{host}");
        }
        for host in ["example.com", "localhost.example.com:10290", "127.0.0.1.example.com", "10.0.0.7", ""] {
            assert!(!local("127.0.0.1", host), "{host}");
        }
    }
}
