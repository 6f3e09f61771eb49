//! A child process that does not outlive the task that waits for it.

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Child;

/// Dropping this kills the process group that the child leads.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so what it left behind on purpose lives on.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            // A child that leads no group relies on `kill_on_drop`.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}
