//! What the controller's listener answers. It asks the API server nothing, and gives out nobody's name or reason.

use crate::nodes::status::gather::Reported;
use crate::nodes::status::{ClusterStatus, page};
use crate::runtime::listener::Page;

use super::published::{Audience, Published};

pub fn answer(path: &str, published: &Published) -> Option<Page> {
    Some(match path {
        "/healthz" => Page::probe(published.liveness()),
        "/readyz" => Page::probe(published.readiness()),
        "/metrics" => Page::metrics(published.scrape()),
        "/status" => Page::json(&published.report(Audience::Listener)),
        "/history" => match published.historian.history() {
            Some(history) => Page::json(&history.without_notes()),
            None => Page::probe(Err("only the leader and a dry run keep a history")),
        },
        "/" => {
            let reported = Reported::Listener(Box::new(published.report(Audience::Listener)));
            let status = ClusterStatus::join(&reported, None, None, published.clock.now());
            Page::new("text/html; charset=utf-8", page::render(&status))
        }
        _ => return None,
    })
}
