//! Real servers for the e2e tests, the wire tests and the benchmarks, each of which uses a part.
#![allow(dead_code, clippy::unwrap_used, clippy::panic)]

pub mod control_plane;
pub mod etcd;
pub mod etcd_client;
pub mod process;
