//! The client that requests go through at present.

use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;

use super::transport::Dialer;

pub struct Connection {
    current: Mutex<Current>,
}

struct Current {
    client: Client,
    /// What made `client`, if we did.
    dialer: Option<Arc<Dialer>>,
}

impl From<Client> for Connection {
    fn from(client: Client) -> Self {
        Self { current: Mutex::new(Current { client, dialer: None }) }
    }
}

impl Connection {
    pub fn new(dialer: &Arc<Dialer>) -> Self {
        Self { current: Mutex::new(Current { client: dialer.client(), dialer: Some(dialer.clone()) }) }
    }

    /// Another dialer, as for a new certificate, makes a new client. Watches stay on the old one until they end.
    pub fn client(&self, dialer: Option<Arc<Dialer>>) -> Client {
        let mut current = self.current.lock();
        if let Some(dialer) = dialer.filter(|new| !current.dialer.as_ref().is_some_and(|old| Arc::ptr_eq(old, new))) {
            current.client = dialer.client();
            current.dialer = Some(dialer);
        }
        current.client.clone()
    }
}
