//! What operators set: flags, the policy and the pause.

pub mod pause;
pub mod policy;
pub mod settings;
pub mod yaml;
