//! Waking a thread costs more than a heartbeat does. So a thread that has nothing to run may sleep on, and let the
//! next heartbeats gather in their socket. Tasks that can run go first.

use std::cell::Cell;
use std::io;

use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;

thread_local! {
    static UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// A runtime on the calling thread, which takes the naps that it is allowed.
pub fn runtime() -> io::Result<Runtime> {
    let nap = || {
        if let Some(until) = UNTIL.take() {
            std::thread::sleep(until.saturating_duration_since(Instant::now()));
        }
    };
    Builder::new_current_thread().enable_all().on_thread_park(nap).build()
}

/// For the next time that this thread is idle. `None` takes it back.
pub fn allow_until(until: Option<Instant>) {
    UNTIL.set(until);
}
