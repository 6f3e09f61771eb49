//! The data and decisions of etcd care. None of them has I/O or a clock.

pub mod action;
pub mod defrag;
pub mod forecast;
pub mod hosts;
pub mod members;
pub mod membership;
pub mod planner;
pub mod settings;
pub mod size;
pub mod timers;
pub mod warnings;
