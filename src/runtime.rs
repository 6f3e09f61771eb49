//! The process: its clock, logs, listener, metrics, tasks, files and children. It knows nothing of Kubernetes.

pub mod child;
pub mod clock;
pub mod file;
pub mod listener;
pub mod logging;
pub mod metrics;
pub mod nap;
pub mod open_files;
pub mod tasks;
