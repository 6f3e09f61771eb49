//! A member's quota, from its metrics. etcd tells it nowhere else before 3.6.

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

use super::tls::Credentials;

/// A page is about 200 KiB.
const LARGEST_PAGE: usize = 8 << 20;

/// It speaks HTTP/1, because without TLS etcd takes all of HTTP/2 for gRPC.
pub async fn fetch(url: &str, credentials: &Credentials) -> Result<Option<i64>> {
    let connector = HttpsConnectorBuilder::new().with_tls_config(credentials.for_http()?).https_or_http();
    let client = Client::builder(TokioExecutor::new()).build::<_, Empty<Bytes>>(connector.enable_http1().build());
    let reply = client.get(format!("{}/metrics", url.trim_end_matches('/')).parse()?).await?;
    let page = Limited::new(reply.into_body(), LARGEST_PAGE).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(quota_in(&String::from_utf8_lossy(&page.to_bytes())))
}

fn quota_in(page: &str) -> Option<i64> {
    let value = page.lines().find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "))?;
    limit(value.trim().parse::<f64>().ok()? as i64)
}

/// As etcd has it, 0 is unknown and a negative quota is none.
pub fn limit(quota: i64) -> Option<i64> {
    (quota != 0).then_some(if quota < 0 { i64::MAX } else { quota })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_quotas_own_sample_counts() {
        let page =
            |value| format!("# TYPE etcd_server_quota_backend_bytes gauge\netcd_server_quota_backend_bytes {value}\n");
        let quotas = ["8.589934592e+09", "-1", "0", "NaN", "much"].map(|value| quota_in(&page(value)));
        assert_eq!(quotas, [Some(8 << 30), Some(i64::MAX), None, None, None]);
        assert_eq!(quota_in("404 page not found"), None);
    }
}
