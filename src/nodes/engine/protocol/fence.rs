//! What the engine asks of power devices, and how a fence stands.

use std::sync::Arc;

use crate::base::time::Wall;
use crate::model::{Name, Version};
use crate::nodes::config::fencing::{Digest, Fencing, Outlet};
use crate::nodes::config::ledger::Ledger;

use super::NodeRef;

/// The fencing file, and who acts on it.
#[derive(Clone, Debug)]
pub struct FencingSetup {
    pub file: Arc<Fencing>,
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

/// One device of one node.
#[derive(Clone, Debug)]
pub struct DeviceRef {
    pub node: NodeRef,
    pub outlet: Arc<Outlet>,
    pub key: Digest,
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

#[derive(Clone, Debug)]
pub struct LedgerWrite {
    pub ledger: Ledger,
    /// The version that it replaces. With `None`, an empty ConfigMap is made first.
    pub replaces: Option<Version>,
    /// The node that takes the turn to be powered off, if that is the write's purpose.
    pub turn_of: Option<Name>,
}

/// What a patch does to a node's fence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceWrite {
    Taint,
    Lift,
    /// The record alone changes.
    Record,
}

/// The names are part of the metrics and the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum FencePhase {
    /// None of the node's devices can be believed, or one reads another machine.
    Untrusted,
    /// A device errs, hangs or does not switch.
    Failing,
    /// The node is unheard, and its power is being read.
    Watching,
    /// A hold, a halt or a limit keeps back the next step.
    Held,
    PoweringOff,
    Emptying,
    Off,
    PoweringOn,
    /// The node has booted, and still has the taint.
    Returning,
    /// The node was fenced, and had not been off.
    Running,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FenceView {
    pub phase: FencePhase,
    pub detail: String,
}

/// How automatic fencing stands as a whole.
#[derive(Clone, Debug, Default)]
pub struct FencingView {
    pub groups: usize,
    /// Nodes in a group.
    pub nodes: usize,
    pub halted: bool,
    /// Why nothing is fenced.
    pub stopped: Option<String>,
    /// Why the last write of the ledger failed.
    pub ledger_error: Option<String>,
    pub latched: Vec<Name>,
}
