//! What the controller's listener answers.

use std::sync::Arc;

use crate::nodes::status::gather::Reported;
use crate::nodes::status::{Status, page};
use crate::runtime::listener::Page;

use super::board::{Board, Nodes};

pub fn router(board: Arc<Board>) -> impl Fn(&str) -> Option<Page> + Send + Sync {
    move |path| {
        Some(match path {
            "/healthz" => Page::probe(board.liveness()),
            "/readyz" => Page::probe(board.readiness()),
            "/metrics" => Page::metrics(board.metrics.scrape(&board)),
            "/status" => Page::json(&board.report(Nodes::All)),
            "/" => {
                let status = Status::join(
                    &Reported::Listener(Box::new(board.report(Nodes::All))),
                    None,
                    None,
                    board.clock.now(),
                );
                Page::new("text/html; charset=utf-8", page::render(&status))
            }
            _ => return None,
        })
    }
}
