//! What is read off the state and the rules, and changes neither: views, events, a dry run's comparison and forecasts.

pub mod describe;
pub mod dry_run;
pub mod observe;
pub mod run_ahead;
