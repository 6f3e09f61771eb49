//! Fencing, rule by rule, with the default timings. `simulation` mixes the faults.

mod abrupt_loss;
mod dead_devices;
mod identity;
mod ledger;
mod ownership;
mod power_off;
mod proof;
mod recovery;
mod simulation;
mod site;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, FailureKind, Power};

use super::machines::{BOOT, OWN_HOST, Quirk, uuid_of};
use super::steering::pools;
use super::world::*;

pub use self::site::*;

/// A group that powers a silent machine off whatever its pods.
const AT_VERDICT: &str = "after: 0s";
