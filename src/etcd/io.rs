//! Reads and writes of etcd, and of the Nodes and Machines that its members run on.

pub mod client;
pub mod kubernetes;
pub mod survey;
