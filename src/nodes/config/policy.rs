//! Pools of nodes with their own timings.

pub mod file;

use std::time::Duration;

use crate::model::Labels;
use crate::model::selector::Selector;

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

impl Policy {
    /// The position of the first pool that matches.
    pub fn pool_for(&self, labels: &Labels) -> Option<usize> {
        self.pools.iter().position(|pool| pool.selector.matches(labels))
    }
}
