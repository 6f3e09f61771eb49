//! The node controller: `nodepulse run`, and the commands that inspect it.

pub mod agent;
pub mod config;
pub mod daemon;
pub mod engine;
pub mod history;
pub mod report;
pub mod scheduler;
pub mod status;
pub mod words;
