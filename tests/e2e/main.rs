//! The `nodepulse` binary against real servers on loopback.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod proxy;

mod command_line;
mod credentials;
mod deploy;
mod eviction;
mod listener;
mod operating;
mod process;
mod scripts;
mod sim;
mod verdicts;
