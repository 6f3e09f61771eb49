//! Pools of nodes with their own timings.

pub mod file;

use std::time::Duration;

use crate::model::Labels;
use crate::model::selector::Selector;

use super::settings::Settings;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub pools: Vec<Pool>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    pub name: String,
    pub selector: Selector,
    pub grace_period: Option<Duration>,
    pub mark_pods: bool,
    pub evict: bool,
    /// Caps timed tolerations of `not-ready` and `unreachable`.
    pub max_toleration: Option<Duration>,
}

impl Pool {
    /// Its nodes are expected to be away now and then (W5).
    pub fn rules_out_suspects(&self, settings: &Settings) -> bool {
        !self.mark_pods || self.grace_period > Some(settings.monitor_grace)
    }
}

impl Policy {
    /// The position of the first pool that matches.
    pub fn pool_for(&self, labels: &Labels) -> Option<usize> {
        self.pools.iter().position(|pool| pool.selector.matches(labels))
    }
}
