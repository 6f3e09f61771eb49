//! The process: its clock, logs, listener, metrics and tasks. It knows nothing of Kubernetes.

pub mod clock;
pub mod listener;
pub mod logging;
pub mod metrics;
pub mod tasks;
