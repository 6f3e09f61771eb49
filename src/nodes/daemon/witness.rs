//! The witness's sockets: one idle connection to each kubelet, on which no byte is ever sent (W1).
//!
//! The two kernels exchange the keepalives, so a busy kubelet or a starved replica loses nothing.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::model::Name;
use crate::nodes::engine::{DIAL_TIMEOUT, Input, KEEPALIVE_EVERY, KEEPALIVE_TRIES, Link, LinkNews, Redial};
use crate::runtime::clock::Clock;
use crate::runtime::open_files;

/// These are left to the API server's connections, the listener and the fence agents.
const OPEN_FILES_SPARED: u64 = 512;

pub struct Connections {
    tasks: BTreeMap<Name, AbortHandle>,
    shared: Arc<Shared>,
}

struct Shared {
    inputs: mpsc::Sender<Input>,
    clock: Clock,
    descriptors: Semaphore,
}

impl Connections {
    pub fn new(inputs: mpsc::Sender<Input>, clock: Clock) -> Self {
        let limit = open_files::raise();
        let descriptors = Semaphore::new((limit - OPEN_FILES_SPARED.min(limit / 2)) as usize);
        Self { tasks: BTreeMap::new(), shared: Arc::new(Shared { inputs, clock, descriptors }) }
    }

    pub fn follow(&mut self, dials: BTreeMap<Name, Option<SocketAddr>>) {
        for (node, address) in dials {
            self.tasks.remove(&node).inspect(AbortHandle::abort);
            if let Some(address) = address {
                let task = tokio::spawn(keep_connected(node.clone(), address, self.shared.clone()));
                self.tasks.insert(node, task.abort_handle());
            }
        }
    }
}

async fn keep_connected(node: Name, address: SocketAddr, shared: Arc<Shared>) {
    let Shared { inputs, clock, descriptors } = &*shared;
    // A node that gets no descriptor is simply not covered.
    let Ok(_descriptor) = descriptors.acquire().await else { return };
    let mut redial = Redial::NEW;
    let mut stream = None;
    loop {
        let link = match stream.take() {
            Some(stream) => await_end(stream).await,
            // Unboxed, a dial would take up room in the task of every node, for as long as it is connected.
            None => match Box::pin(dial(address, *clock)).await {
                Some(Ok(connected)) => {
                    stream = Some(connected);
                    Link::Connected
                }
                Some(Err(link)) => link,
                None => continue,
            },
        };
        let at = clock.mono();
        let Ok(permit) = inputs.reserve().await else { return };
        permit.send(Input::Link(LinkNews { node: node.clone(), address, link, at }));
        sleep(redial.after(link, at)).await;
    }
}

/// `None` if this process has stalled meanwhile, and so may have missed the reply.
async fn dial(address: SocketAddr, clock: Clock) -> Option<Result<TcpStream, Link>> {
    let began = clock.mono();
    let Ok(result) = timeout(DIAL_TIMEOUT, TcpStream::connect(address)).await else {
        return (clock.mono() < began + DIAL_TIMEOUT * 2).then_some(Err(Link::NoReply));
    };
    Some(result.and_then(with_keepalive).map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset => Link::Refused,
        ErrorKind::HostUnreachable => Link::NoReply,
        _ => {
            tracing::debug!("cannot dial the kubelet at {address}: {error}");
            Link::LocalError
        }
    }))
}

fn with_keepalive(stream: TcpStream) -> io::Result<TcpStream> {
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_EVERY).with_interval(KEEPALIVE_EVERY);
    SockRef::from(&stream).set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_TRIES))?;
    Ok(stream)
}

/// A kubelet never speaks first, so whatever does is hung up on.
async fn await_end(mut stream: TcpStream) -> Link {
    match stream.read(&mut [0]).await.map_err(|error| error.kind()) {
        Ok(_) | Err(ErrorKind::ConnectionReset) => Link::Closed,
        // The kernel reports a router's last complaint in place of the timeout.
        Err(ErrorKind::TimedOut | ErrorKind::HostUnreachable) => Link::TimedOut,
        Err(_) => Link::LocalError,
    }
}
