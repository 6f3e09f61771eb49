//! Which proxy leads to a server, by Go's rules, and how to connect through it.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use http::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

const SOCKS_PORT: u16 = 1080;
/// The URL is not shown, as it may hold a password.
const UNUSABLE: &str = "the proxy in proxy-url, HTTPS_PROXY or HTTP_PROXY is not usable: \
                        write it as http://, https:// or socks5://HOST:PORT, and percent-encode any password";

/// Opens a stream of bytes to the server. It is encrypted only if it leads through an `https://` proxy.
pub type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The cluster's `proxy-url` always holds. `NO_PROXY` and loopback limit only the environment's proxy.
pub fn choose(server: &Uri, proxy_url: Option<String>) -> Result<Option<Uri>> {
    let from_environment = || {
        let proxy = variable(if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" })?;
        (!is_exempt(server, &variable("NO_PROXY").unwrap_or_default())).then_some(proxy)
    };
    proxy_url.or_else(from_environment).map(|proxy| proxy.trim().parse().context(UNUSABLE)).transpose()
}

fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    spellings.iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// kube refuses a list with an odd entry, and hyper-util's knows neither ports nor `*.`. Go skips odd entries.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().to_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let own_port = format!(":{port}");
    let address = ip_address(&host);
    let covers = |entry: &str| {
        let name = entry.strip_suffix(&own_port).filter(|_| ip_address(entry).is_none()).unwrap_or(entry);
        match address {
            _ if entry == "*" => true,
            Some(address) => {
                ip_address(name) == Some(address) || entry.parse().is_ok_and(|range: IpNet| range.contains(&address))
            }
            None => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
                Some(parent) => host.ends_with(&format!(".{parent}")),
                None => host == name || host.ends_with(&format!(".{name}")),
            },
        }
    };
    let is_loopback = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    is_loopback || no_proxy.to_lowercase().split(',').map(str::trim).filter(|entry| !entry.is_empty()).any(covers)
}

fn ip_address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// HTTP/1.1 over TLS to a server that is not the API server, through the environment's proxy if that applies.
pub fn https_by_environment(server: &Uri, tls: ClientConfig) -> Result<HttpsConnector<Connector>> {
    let https = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let stream = match choose(server, None)? {
        Some(proxy) => through(&proxy, server, https().wrap_connector(tcp))?,
        None => direct(tcp),
    };
    Ok(https().wrap_connector(stream))
}

pub fn direct(tcp: HttpConnector) -> Connector {
    Connector::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from))
}

/// `to_proxy` reaches the proxy itself.
pub fn through(proxy: &Uri, server: &Uri, to_proxy: HttpsConnector<HttpConnector>) -> Result<Connector> {
    let proxy = Matcher::builder().all(proxy.to_string()).build().intercept(server).context(UNUSABLE)?;
    let url = proxy.uri();
    match url.scheme_str() {
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(url.clone(), to_proxy);
            if let Some(login) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(login.clone());
            }
            Ok(Connector::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            // The connector beneath takes only HTTP's schemes, and this one means plain TCP.
            let address = format!("http://{}:{}", url.host().context(UNUSABLE)?, url.port_u16().unwrap_or(SOCKS_PORT));
            let mut socks = SocksV5::new(address.parse().context(UNUSABLE)?, to_proxy);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            Ok(Connector::new(socks.map_err(|error| BoxError::from(error.to_string()))))
        }
        _ => bail!(UNUSABLE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, exempting, others) in [
            (
                "https://api.Example.com",
                &["*", ",, api.example.com ,", "a b,EXAMPLE.com", ".example.com", "*.example.com", "example.com:443"][..],
                &["", ",", " ", "ample.com", ".api.example.com", "example.com:6443", ":443", "10.0.0.0/8"][..],
            ),
            ("https://10.1.2.3:6443", &["x,*", "10.0.0.0/8", "10.1.2.3", "10.1.2.3:6443"], &["10.1.2.3:443", "2.3"]),
            ("https://[fd00::1:443]", &["fd00::/8", "fd00::1:443", "[fd00::1:443]:443"], &["fd00::1"]),
            ("https://localhost:6443", &[""], &[]),
            ("https://[::1]:6443", &[""], &[]),
        ] {
            let server: Uri = server.parse().unwrap();
            for list in exempting.iter().chain(others) {
                assert_eq!(is_exempt(&server, list), exempting.contains(list), "{server} with {list:?}");
            }
        }
    }
}
