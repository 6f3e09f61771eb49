//! etcd care: defragmentation and membership for the members on control-plane nodes.
//!
//! It shares no state with the node controller. Each step reads a situation, plans at most one action, and acts.

// Data and decisions. None of these has I/O or a clock.
pub mod action;
pub mod cache;
pub mod conditions;
pub mod defrag;
pub mod forecast;
pub mod hosts;
pub mod members;
pub mod membership;
pub mod planner;
pub mod settings;
pub mod size;

// The edge.
pub mod board;
pub mod client;
pub mod controller;
pub mod inventory;
pub mod manual;
pub mod output;
pub mod reporter;
pub mod survey;

#[cfg(test)]
mod tests;
