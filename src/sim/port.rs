//! A simulated kubelet's port, which accepts connections and says nothing.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{SockFilter, SockRef};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Fault;

/// Filters of one instruction, which returns how much of a packet to keep.
const DROP_ALL: SockFilter = SockFilter::new(0x06, 0, 0, 0);
const KEEP_ALL: SockFilter = SockFilter::new(0x06, 0, 0, u32::MAX);

pub struct Port {
    address: SocketAddr,
    /// `None` while it is closed.
    sockets: Option<Arc<Sockets>>,
    acceptor: JoinSet<()>,
}

struct Sockets {
    listener: TcpListener,
    accepted: Mutex<Vec<TcpStream>>,
}

impl Port {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, sockets: None, acceptor: JoinSet::new() }
    }

    pub async fn behave(&mut self, fault: Fault) -> io::Result<()> {
        if fault == Fault::DeadKubelet {
            self.acceptor.shutdown().await;
            self.sockets = None;
            return Ok(());
        }
        let sockets = match &self.sockets {
            Some(sockets) => sockets,
            None => {
                let listener = TcpListener::bind(self.address).await?;
                let sockets = self.sockets.insert(Arc::new(Sockets { listener, accepted: Mutex::default() }));
                self.acceptor.spawn(keep_accepting(sockets.clone()));
                sockets
            }
        };
        // A machine without power sends nothing, not even a reset.
        let filter = [if fault == Fault::DeadMachine { DROP_ALL } else { KEEP_ALL }];
        SockRef::from(&sockets.listener).attach_filter(&filter)?;
        sockets.accepted.lock().iter().try_for_each(|stream| SockRef::from(stream).attach_filter(&filter))
    }
}

async fn keep_accepting(sockets: Arc<Sockets>) {
    loop {
        let Ok((stream, _)) = sockets.listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let mut accepted = sockets.accepted.lock();
        accepted.retain(|old| old.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock));
        accepted.push(stream);
    }
}
