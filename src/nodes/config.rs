//! What operators set: flags, the policy, the pause and the fencing file, and the ledger that they reset.

pub mod fencing;
pub mod ledger;
pub mod pause;
pub mod policy;
pub mod settings;
pub mod yaml;
