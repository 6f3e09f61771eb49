//! What the controller's listener answers.

use std::sync::Arc;

use crate::listener::Page;

use super::board::{Board, Nodes};

pub fn router(board: Arc<Board>) -> impl Fn(&str) -> Option<Page> + Send + Sync {
    move |path| {
        Some(match path {
            "/healthz" => Page::probe(board.liveness()),
            "/readyz" => Page::probe(board.readiness()),
            "/metrics" => Page::metrics(board.metrics.scrape(&board)),
            "/status" => Page::json(&board.report(Nodes::All)),
            _ => return None,
        })
    }
}
