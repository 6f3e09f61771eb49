//! All that the engine knows. Each part has one file, which alone can change its insides.

mod bucket;
pub mod controls;
pub mod mass_silence;
pub mod outbox;
pub mod pod_record;
pub mod pods;
pub mod queue;
pub mod replan;
pub mod retry;
pub mod uptime;
pub mod zones;
