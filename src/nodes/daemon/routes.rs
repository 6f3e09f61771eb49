//! What the controller's listener answers.

use std::sync::Arc;

use crate::nodes::status::gather::Reported;
use crate::nodes::status::{ClusterStatus, page};
use crate::runtime::listener::Page;

use super::lookout::Lookout;
use super::published::{NodeFilter, Published};

pub async fn answer(path: String, published: Arc<Published>, lookout: Lookout) -> Option<Page> {
    Some(match path.as_str() {
        "/healthz" => Page::probe(published.liveness()),
        "/readyz" => Page::probe(published.readiness()),
        "/metrics" => Page::metrics(published.scrape()),
        "/status" => Page::json(&published.report(NodeFilter::All)),
        "/history" => match published.historian.history() {
            Some(history) => Page::json(&history),
            None => Page::probe(Err("only the leader and a dry run keep a history")),
        },
        "/" => {
            let reported = Reported::Listener(Box::new(published.report(NodeFilter::All)));
            let now = published.clock.now();
            let mut status = ClusterStatus::join(&reported, None, None, now);
            status.add_impact(&*lookout.surroundings(status.nodes_with_impact()).await, now);
            Page::new("text/html; charset=utf-8", page::render(&status))
        }
        _ => return None,
    })
}
