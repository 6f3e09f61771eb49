//! The pure core: inputs and `now` go in, orders with reasons come out.
//!
//! It has no I/O, clock or randomness, so equal inputs give equal orders. All work is derived from present
//! state, so any replica, started at any moment, finishes what another began.

mod dispatch;
mod eviction;
mod health;
mod holds;
mod observe;
mod plan;
mod pods;
mod protocol;
mod reconstruct;
mod record;
mod rehearsal;
mod replies;
mod schedule;
mod sight;
mod steps;
mod taints;
mod view;
mod zones;

#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Name, Version};

use super::config::pause::Pause;
use super::config::policy::{Policy, Pool};
use super::config::settings::Settings;

use self::holds::MassSilence;
use self::observe::LeaseRecord;
use self::plan::Queues;
use self::pods::Pods;
use self::record::{NodeRecord, Slot};
use self::rehearsal::Rehearsal;
use self::schedule::Timers;
use self::sight::Sight;
use self::steps::Job;
use self::zones::Zones;

pub use self::holds::brake_detail;
pub use self::protocol::*;
pub use self::reconstruct::Sighting;
pub use self::taints::no_schedule_causes;

#[derive(Debug)]
pub struct Engine {
    settings: Settings,
    leading: bool,
    policy: Arc<Policy>,
    policy_loaded: bool,
    pause: Option<Pause>,
    /// `None` until the pause is first loaded.
    pause_version: Option<Version>,
    /// Whether the pause was in force when the plans were made.
    planned_as_paused: bool,

    /// The health map.
    nodes: BTreeMap<Name, Box<NodeRecord>>,
    leases: BTreeMap<Name, LeaseRecord>,
    pods: Pods,
    nodes_listed: bool,
    leases_listed: bool,
    pods_listed: bool,
    /// When Nodes and Leases had both been listed.
    caches_filled: Option<Mono>,

    sight: Sight,
    announced_blind: Option<Mono>,
    zones: Zones,
    mass_silence: MassSilence,
    lease_list: Slot,
    /// When the newest live list of Leases was sent.
    leases_read_at: Mono,

    /// Nodes to plan again.
    dirty: BTreeSet<Name>,
    all_dirty: bool,
    timers: Timers,
    queues: Queues,
    retry_order: [Job; 2],
    /// Nodes that lack their NoExecute taint or are quiet, each with the zone whose rate matters to it.
    waiting_for_taint: BTreeMap<Name, Name>,

    /// Present in a dry run.
    rehearsal: Option<Rehearsal>,

    /// Nodes whose view is out of date.
    changed: BTreeSet<Name>,
    notices: Vec<Notice>,
}

impl Engine {
    /// It starts as a standby, which takes everything in and asks only for reads.
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self {
            leading: false,
            policy: Arc::default(),
            policy_loaded: false,
            pause: None,
            pause_version: None,
            planned_as_paused: false,
            nodes: BTreeMap::new(),
            leases: BTreeMap::new(),
            pods: Pods::default(),
            nodes_listed: false,
            leases_listed: false,
            pods_listed: false,
            caches_filled: None,
            sight: Sight::new(&settings, now),
            announced_blind: None,
            zones: Zones::default(),
            mass_silence: MassSilence::No,
            lease_list: Slot::default(),
            leases_read_at: Mono::LONG_AGO,
            dirty: BTreeSet::new(),
            all_dirty: false,
            timers: Timers::default(),
            queues: Queues::default(),
            retry_order: [Job::RetryMark, Job::RetryEvict],
            waiting_for_taint: BTreeMap::new(),
            rehearsal: settings.dry_run.then(Rehearsal::default),
            changed: BTreeSet::new(),
            notices: Vec::new(),
            settings,
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.sight.advance(now.mono);
        match input {
            Input::Node(change) => self.on_node(change, now),
            Input::Lease(change) => self.on_lease(change, now),
            Input::Pod(change) => self.on_pod(change, now),
            Input::Policy(policy) => self.store_policy(policy),
            Input::Pause { pause, version, listed } => self.store_pause(pause, version, listed),
            Input::Leading(leading) => self.all_dirty |= std::mem::replace(&mut self.leading, leading) != leading,
            Input::LockWrite { worked: true, .. } => self.sight.writes_work(now.mono),
            Input::LockWrite { worked: false, sent } => self.sight.write_failed(sent, now.mono),
            Input::Reply(order, outcome) => self.on_reply(&order, outcome, now),
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    fn pool(&self, record: &NodeRecord) -> Option<&Pool> {
        self.policy.pools.get(record.pool?)
    }

    fn store_policy(&mut self, policy: Arc<Policy>) {
        for record in self.nodes.values_mut() {
            record.pool = policy.pool_for(&record.node.labels);
        }
        self.policy = policy;
        self.policy_loaded = true;
        self.all_dirty = true;
    }

    fn store_pause(&mut self, pause: Option<Pause>, version: Version, listed: bool) {
        if listed || self.pause_version.is_some_and(|held| version > held) {
            self.all_dirty |= self.pause != pause || self.pause_version.is_none();
            (self.pause, self.pause_version) = (pause, Some(version));
        }
    }
}
