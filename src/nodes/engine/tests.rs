//! The engine on virtual time, against a model of the API server and its kubelets.

mod bad_server;
mod deadlines;
mod dry_run;
pub mod fencing;
mod fresh_plan;
mod golden;
mod guarantees;
mod holds;
mod lasting;
mod machines;
mod oracle;
mod returns;
mod scenarios;
pub mod seeds;
pub mod server;
mod services_first;
mod simulation;
pub mod steering;
mod waves;
pub mod witness;
pub mod world;
