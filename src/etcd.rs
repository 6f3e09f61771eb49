//! etcd care: defragmentation and membership for the members on control-plane nodes.
//!
//! It shares no state with the node controller. Each step reads a situation, plans at most one action, and acts.

pub mod daemon;
pub mod io;
pub mod manual;
pub mod output;
pub mod plan;

#[cfg(test)]
mod tests;
