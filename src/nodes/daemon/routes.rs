//! What the controller's listener answers.

use std::sync::Arc;

use crate::nodes::status::gather::Reported;
use crate::nodes::status::{ClusterStatus, page};
use crate::runtime::listener::Page;

use super::published::{NodeFilter, Published};

pub fn router(published: Arc<Published>) -> impl Fn(&str) -> Option<Page> + Send + Sync {
    move |path| {
        Some(match path {
            "/healthz" => Page::probe(published.liveness()),
            "/readyz" => Page::probe(published.readiness()),
            "/metrics" => Page::metrics(published.scrape()),
            "/status" => Page::json(&published.report(NodeFilter::All)),
            "/" => {
                let reported = Reported::Listener(Box::new(published.report(NodeFilter::All)));
                let status = ClusterStatus::join(&reported, None, None, published.clock.now());
                Page::new("text/html; charset=utf-8", page::render(&status))
            }
            _ => return None,
        })
    }
}
