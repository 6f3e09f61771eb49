//! Reads pods and endpoints for the page, and only while somebody looks at it and a node is in trouble.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use crate::api::client::Api;
use crate::nodes::status::gather::{self, Surroundings};

/// A reading serves for at least this long, and for ten times as long as it took.
const KEPT_FOR: Duration = Duration::from_secs(2);
/// The page does not wait longer. The reading goes on, and serves the next refresh.
const PAGE_WAITS: Duration = Duration::from_secs(2);

struct Question {
    troubled: Vec<String>,
    answer: oneshot::Sender<Arc<Surroundings>>,
}

#[derive(Clone)]
pub struct Lookout(mpsc::Sender<Question>);

impl Lookout {
    /// The future must run on the runtime that `api` belongs to.
    pub fn new(api: Api) -> (Self, impl Future<Output = ()>) {
        let (sender, mut questions) = mpsc::channel::<Question>(8);
        let serve = async move {
            while let Some(first) = questions.recv().await {
                let began = Instant::now();
                let found = Arc::new(gather::surroundings(&api, &first.troubled).await);
                let stale_at = Instant::now() + KEPT_FOR.max(began.elapsed() * 10);
                let mut next = Some(first);
                while let Some(question) = next {
                    // The client may have gone.
                    let _ = question.answer.send(found.clone());
                    next = tokio::time::timeout_at(stale_at, questions.recv()).await.ok().flatten();
                }
            }
        };
        (Self(sender), serve)
    }

    pub async fn surroundings(&self, troubled: Vec<String>) -> Arc<Surroundings> {
        if troubled.is_empty() {
            return Arc::default();
        }
        let (answer, answered) = oneshot::channel();
        // With a full queue, the dropped question ends the wait below.
        let _ = self.0.try_send(Question { troubled, answer });
        let late = || Surroundings {
            omissions: vec!["Services and workloads, which are still being read".into()],
            ..Default::default()
        };
        timeout(PAGE_WAITS, answered).await.ok().and_then(Result::ok).unwrap_or_else(|| Arc::new(late()))
    }
}
