//! The edge: the only code that speaks to the API server.

pub mod client;
pub mod config_map;
pub mod error;
pub mod events;
pub mod frames;
pub mod informer;
pub mod kubeconfig;
pub mod paths;
mod transport;
pub mod wire;

#[cfg(test)]
mod tests;
