//! The client that requests go through at present, and the signs that its server is in trouble.

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use http::{Request, Response};
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::error::ApiError;
use super::transport::Dialer;

const LONG_WAIT: Duration = Duration::from_secs(3);

pub struct Connection {
    current: Mutex<Current>,
    /// Changes when a request waits long, is given up, or gets a 5xx.
    pub trouble: watch::Sender<()>,
}

#[derive(Clone)]
struct Current {
    client: Client,
    /// What made `client`, if we did.
    dialer: Option<Arc<Dialer>>,
    replaced: Replaced,
}

/// Ends the requests and watches of a connection that has been replaced.
#[derive(Clone, Default)]
pub struct Replaced(CancellationToken);

impl Connection {
    pub fn new(client: Client, dialer: Option<Arc<Dialer>>) -> Self {
        let current = Current { client, dialer, replaced: Replaced::default() };
        Self { current: Mutex::new(current), trouble: watch::Sender::default() }
    }

    pub fn default_namespace(&self) -> String {
        self.current.lock().client.default_namespace().to_owned()
    }

    /// Another dialer, as for a new certificate, makes a new client. Watches stay on the old one until they end.
    pub fn follow(&self, dialer: &Arc<Dialer>) {
        let mut current = self.current.lock();
        if !current.dialer.as_ref().is_some_and(|old| Arc::ptr_eq(old, dialer)) {
            current.client = dialer.client();
            current.dialer = Some(dialer.clone());
        }
    }

    pub fn replace_with(&self, better: &Self) {
        let better = better.current.lock().clone();
        let old = std::mem::replace(&mut *self.current.lock(), better);
        old.replaced.0.cancel();
    }

    pub fn replaced(&self) -> Replaced {
        self.current.lock().replaced.clone()
    }

    pub async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let client = self.current.lock().client.clone();
        let mut unanswered = Unanswered(Some(&self.trouble));
        let mut reply = pin!(client.send(request));
        let reply = match timeout(LONG_WAIT, &mut reply).await {
            Ok(reply) => reply,
            Err(_) => {
                self.trouble.send_replace(());
                reply.await
            }
        };
        // A broken connection is no trouble of this kind: the next request opens another anyway.
        if !reply.as_ref().is_ok_and(|reply| reply.status().is_server_error()) {
            unanswered.0 = None;
        }
        reply
    }
}

/// Reports trouble when dropped, since a caller's deadline ends a request by dropping it.
struct Unanswered<'a>(Option<&'a watch::Sender<()>>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(trouble) = self.0 {
            trouble.send_replace(());
        }
    }
}

impl Replaced {
    pub async fn ends<T>(&self, request: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        self.0.run_until_cancelled(request).await.unwrap_or_else(|| Err(Self::error()))
    }

    pub fn ends_body(
        self,
        body: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static,
    ) -> BoxStream<'static, Result<Bytes, ApiError>> {
        let until_replaced = body.take_until(self.0.clone().cancelled_owned());
        let error = stream::once(ready(Err(Self::error()))).filter(move |_| ready(self.0.is_cancelled()));
        until_replaced.chain(error).boxed()
    }

    fn error() -> ApiError {
        ApiError::Transport("the connection was replaced".into())
    }
}
