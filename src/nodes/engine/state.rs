//! All that the engine knows. Each part has one file, which alone can change its insides.

pub mod controls;
pub mod outbox;
pub mod replan;
pub mod uptime;
