//! Power devices: what they are told, and what they answer.

use std::sync::Arc;

use crate::base::time::Wall;
use crate::model::MachineId;
use crate::nodes::config::fencing::Fencing;

/// The fencing file, and who acts on it.
#[derive(Clone, Debug)]
pub struct FencingSetup {
    /// `None` until a version of it could be read.
    pub file: Option<Arc<Fencing>>,
    /// This replica, as the lock names it.
    pub identity: String,
    /// The names under which this replica's machine may be a node.
    pub own_hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Power {
    On,
    Off,
}

/// A device's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PowerState {
    pub power: Power,
    /// The machine that it says this of, if it names one.
    pub machine: Option<MachineId>,
}

/// Why a device gave no answer. An agent's own text may hold a secret, so only these classes are published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceError {
    NoAnswer,
    Unreachable,
    Login,
    Certificate,
    /// It has no such plug or system, or gives it no power state.
    NoSuchMachine,
    Secret,
    CannotRun,
    /// The agent was stopped, as its order was called off.
    Stopped,
    Other,
}

/// There is no way to ask for a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// `turn` is the time of its entry in the ledger.
    Off {
        turn: Wall,
    },
    On,
}

impl Switch {
    pub fn to(self) -> Power {
        if self == Self::On { Power::On } else { Power::Off }
    }
}
