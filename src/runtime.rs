//! The process: its clock, logs, listener and metrics. It knows nothing of Kubernetes.

pub mod clock;
pub mod listener;
pub mod logging;
pub mod metrics;
