//! A node lifecycle health controller for Kubernetes.
//!
//! The controller is the `nodepulse` binary. This library offers [`sim`], simulated kubelets for e2e suites.
//! `docs/architecture.md` maps the rest of the code.

pub mod sim;

mod api;
mod base;
mod cli;
mod etcd;
mod leader;
mod model;
mod nodes;
mod runtime;

#[doc(hidden)]
pub use cli::main;
