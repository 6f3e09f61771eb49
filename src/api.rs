//! The edge: the only code that speaks to the API server.

pub mod client;
pub mod config_map;
mod connection;
mod credential;
pub mod error;
pub mod events;
pub mod frames;
pub mod informer;
pub mod kubeconfig;
mod kuberc;
mod login;
pub mod paths;
pub mod placement;
mod plugin;
pub mod profile;
pub mod proxy;
pub mod services;
mod transport;
mod watchdog;
pub mod whoami;
pub mod wire;

#[cfg(test)]
mod tests;
