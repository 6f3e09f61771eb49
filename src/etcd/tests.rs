//! The planner on virtual time, against a model of etcd and its hosts.

mod defragmentation;
mod membership;
mod properties;
mod snapshots;
mod world;
