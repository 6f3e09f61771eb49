//! Leader election on a Lease, for both daemons.

pub mod driver;
pub mod elector;
pub mod leadership;
