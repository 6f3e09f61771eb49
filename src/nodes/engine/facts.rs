//! Questions that several rules ask about a node. They only read the state, and know no rule.

pub mod deadlines;
mod devices;
pub mod early;
pub mod neighbours;
pub mod proof;

use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::Node;
use crate::nodes::config::policy::Pool;
use crate::nodes::config::settings::Settings;

use super::state::{Break, NodeRecord, PodRecord, State, Zone};

pub use self::devices::Devices;

/// All that a rule may see of one node. Nothing in it can be changed.
#[derive(Clone, Copy)]
pub struct NodeContext<'a> {
    pub state: &'a State,
    pub record: &'a NodeRecord,
    pub now: Now,
}

impl<'a> NodeContext<'a> {
    /// `None` if there is no such node.
    pub fn of(state: &'a State, name: &str, now: Now) -> Option<Self> {
        state.cluster.get(name).map(|record| Self { state, record, now })
    }

    pub fn node(&self) -> &'a Node {
        self.record.node()
    }

    pub fn pods(&self) -> &'a [PodRecord] {
        self.state.pods.on(self.record.name())
    }

    pub fn zone(&self) -> Option<&'a Zone> {
        self.state.zones.get(self.record.seat.zone())
    }

    pub fn settings(&self) -> &'a Settings {
        self.state.controls.settings()
    }

    pub fn pool(&self) -> Option<&'a Pool> {
        self.state.controls.pool(self.record.pool()?)
    }

    /// G, the grace period that applies to the node.
    pub fn grace(&self) -> Duration {
        self.record.grace(&self.state.controls)
    }

    /// From when the node is quiet, unless it is heard first.
    pub fn quiet_at(&self) -> Mono {
        self.record.health.quiet_at(self.node(), self.settings().quiet_after(), &self.state.uptime)
    }

    /// The loss of its machine, while the last dial that failed is recent enough to act on.
    pub fn loss(&self) -> Option<&'a Break> {
        self.record.path.loss().filter(|loss| self.now.mono < loss.expires())
    }

    /// Whether its pods can leave only by hand: no kubelet ends them, and no fence forces them off.
    pub fn strands_pods(&self) -> bool {
        self.node().is_unknown() && self.record.seat.is_quiet() && self.node().out_of_service().is_none()
    }

    pub fn two_signs_at(&self) -> Mono {
        self.record.two_signs_at(&self.state.controls, &self.state.uptime)
    }

    pub fn late_at(&self) -> Mono {
        self.record.late_at(&self.state.controls, &self.state.uptime)
    }

    pub fn is_blind(&self) -> bool {
        self.state.uptime.blind().since().is_some()
    }
}
