//! A daemon's part in the election, from its start to the freeing of the lock.

use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::api::client::Api;
use crate::base::time::Mono;
use crate::runtime::clock::Clock;
use crate::runtime::tasks::{TaskError, Tasks};

use super::driver::{Driver, Election, LockWrite};

const LOCK_WRITE_BACKLOG: usize = 8;

pub struct Leadership {
    term: watch::Receiver<Mono>,
    named_until: watch::Receiver<Mono>,
    hand_over: watch::Sender<bool>,
    /// Empty without a lock. It is kept apart from the daemon's other tasks because it must outlive them.
    election: Tasks,
    resign: CancellationToken,
}

impl Leadership {
    /// Competes for the lock in the background. Without an `election`, it leads for ever and sends nothing.
    ///
    /// The receiver tells what became of each write of the lock, and may be dropped.
    pub fn start(
        api: Api,
        election: Option<Election>,
        identity: String,
        clock: Clock,
    ) -> (Self, mpsc::Receiver<LockWrite>) {
        let (writes, lock_writes) = mpsc::channel(LOCK_WRITE_BACKLOG);
        let for_ever = watch::channel(Mono::NEVER).1;
        let mut leadership = Self {
            term: for_ever.clone(),
            named_until: for_ever,
            hand_over: watch::Sender::new(false),
            election: Tasks::default(),
            resign: CancellationToken::new(),
        };
        if let Some(election) = election {
            let driver = Driver::new(api, election, identity, clock, writes);
            leadership.term = driver.term();
            leadership.named_until = driver.named_until();
            leadership.hand_over = driver.hand_over();
            leadership.election.spawn("the election", driver.run(leadership.resign.clone()));
        }
        (leadership, lock_writes)
    }

    /// The end of this replica's term as leader. It lies in the past on a standby.
    pub fn term(&self) -> watch::Receiver<Mono> {
        self.term.clone()
    }

    /// Until when a recent read shows this replica's name in the lock. That gives no right to lead, but while
    /// etcd refuses all writes no other replica can take the lock either.
    pub fn named_until(&self) -> watch::Receiver<Mono> {
        self.named_until.clone()
    }

    /// While this is true, another replica is let lead, if there is one.
    pub fn hand_over(&self) -> watch::Sender<bool> {
        self.hand_over.clone()
    }

    /// Runs `work` to its end, stops `tasks`, and only then frees the lock, so that the next leader acts alone.
    ///
    /// If the election or one of `tasks` ends first, `work` is dropped with its writes in flight. The lock is then
    /// left to expire.
    pub async fn resign_after<T>(mut self, tasks: Tasks, work: impl Future<Output = T>) -> Result<T, TaskError> {
        let output = self.election.supervise(tasks.stop_after(work)).await??;
        self.resign.cancel();
        self.election.join().await?;
        Ok(output)
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::future::pending;
    use std::sync::Arc;
    use std::time::Duration;

    use http::{Method, Request, Response};
    use kube::client::Body;
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use crate::leader::elector::Timings;

    use super::*;

    type Log = Arc<Mutex<Vec<String>>>;

    /// An API server with one free Lease. It logs the holder of each write.
    fn server(log: &Log) -> Api {
        let stored = Arc::new(Mutex::new(json!({"spec": {}})));
        let log = log.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let stored = stored.clone();
            let log = log.clone();
            async move {
                if request.method() == Method::PUT {
                    let body = request.into_body().collect_bytes().await.unwrap();
                    let lease: Value = serde_json::from_slice(&body).unwrap();
                    log.lock().push(format!("holder {}", lease["spec"]["holderIdentity"]));
                    *stored.lock() = lease;
                }
                let reply = stored.lock().to_string().into_bytes();
                Ok::<_, Infallible>(Response::new(Body::from(reply)))
            }
        });
        kube::Client::new(service, "default").into()
    }

    async fn elected(log: &Log) -> Leadership {
        let [lease_duration, renew_deadline, retry_period] = [900, 600, 300].map(Duration::from_secs);
        let timings = Timings { lease_duration, renew_deadline, retry_period };
        let election = Election { namespace: "default".into(), name: "lock".into(), timings };
        let (leadership, mut writes) = Leadership::start(server(log), Some(election), "me".into(), Clock::start());
        assert!(writes.recv().await.unwrap().error.is_none());
        assert!(*leadership.term().borrow() > Mono::START);
        leadership
    }

    struct LogsItsEnd(Log);

    impl Drop for LogsItsEnd {
        fn drop(&mut self) {
            self.0.lock().push("task stopped".into());
        }
    }

    #[tokio::test]
    async fn the_lock_is_freed_only_after_the_work_and_the_tasks_have_stopped() {
        let log = Log::default();
        let leadership = elected(&log).await;
        let mut tasks = Tasks::default();
        let guard = LogsItsEnd(log.clone());
        tasks.spawn("the reporter", async move {
            let _guard = guard;
            pending().await
        });
        leadership.resign_after(tasks, async { log.lock().push("work done".into()) }).await.unwrap();
        assert_eq!(*log.lock(), [r#"holder "me""#, "work done", "task stopped", r#"holder """#]);
    }

    #[tokio::test]
    async fn a_task_that_ends_is_an_error_and_leaves_the_lock_to_expire() {
        let log = Log::default();
        let leadership = elected(&log).await;
        let mut tasks = Tasks::default();
        tasks.spawn("the reporter", async {});
        let result = leadership.resign_after(tasks, pending::<()>()).await;
        assert!(matches!(result, Err(TaskError::Ended("the reporter"))));
        assert_eq!(*log.lock(), [r#"holder "me""#]);
    }

    #[tokio::test]
    async fn an_election_that_ends_before_the_work_is_an_error() {
        let leadership = elected(&Log::default()).await;
        leadership.resign.cancel();
        let result = leadership.resign_after(Tasks::default(), pending::<()>()).await;
        assert!(matches!(result, Err(TaskError::Ended("the election"))));
    }

    #[tokio::test]
    async fn without_a_lock_it_leads_for_ever_and_writes_nothing() {
        let log = Log::default();
        let (leadership, _) = Leadership::start(server(&log), None, "me".into(), Clock::start());
        assert_eq!(*leadership.term().borrow(), Mono::NEVER);
        leadership.resign_after(Tasks::default(), tokio::task::yield_now()).await.unwrap();
        assert!(log.lock().is_empty());
    }
}
