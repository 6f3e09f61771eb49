//! A node lifecycle health controller for Kubernetes.
//!
//! The controller is the `nodepulse` binary. This library offers [`sim`], simulated kubelets for e2e suites.
//! `docs/architecture.md` maps the rest of the code.

pub mod sim;

mod api;
mod cli;
mod clock;
mod controller;
mod duration;
mod engine;
mod etcd;
mod forecast;
mod leader;
mod listener;
mod logging;
mod model;
mod policy;
mod report;
mod selector;
mod settings;
mod status;
mod text;
mod time;

#[doc(hidden)]
pub use cli::main;
