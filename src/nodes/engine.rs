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
mod protocol;
mod reconstruct;
mod record;
mod rehearsal;
mod replies;
mod schedule;
mod state;
mod steps;
mod taints;
mod view;

#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Name, Version};

use super::config::pause::Pause;
use super::config::policy::{Policy, Pool};
use super::config::settings::Settings;

use self::observe::LeaseRecord;
use self::plan::Queues;
use self::record::{NodeRecord, Slot};
use self::rehearsal::Rehearsal;
use self::schedule::Timers;
use self::state::controls::Controls;
use self::state::mass_silence::MassSilence;
use self::state::outbox::Outbox;
use self::state::pods::Pods;
use self::state::replan::Replan;
use self::state::uptime::ApiUptime;
use self::state::zones::Zones;
use self::steps::Job;

pub use self::holds::brake_detail;
pub use self::protocol::*;
pub use self::reconstruct::Sighting;
pub use self::taints::no_schedule_causes;

#[derive(Debug)]
pub struct Engine {
    controls: Controls,

    /// The health map.
    nodes: BTreeMap<Name, Box<NodeRecord>>,
    leases: BTreeMap<Name, LeaseRecord>,
    pods: Pods,
    nodes_listed: bool,
    leases_listed: bool,
    /// When Nodes and Leases had both been listed.
    caches_filled: Option<Mono>,

    uptime: ApiUptime,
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

    /// Present in a dry run.
    rehearsal: Option<Rehearsal>,

    outbox: Outbox,
}

impl Engine {
    /// It starts as a standby, which takes everything in and asks only for reads.
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self {
            nodes: BTreeMap::new(),
            leases: BTreeMap::new(),
            pods: Pods::default(),
            nodes_listed: false,
            leases_listed: false,
            caches_filled: None,
            uptime: ApiUptime::new(&settings, now),
            zones: Zones::default(),
            mass_silence: MassSilence::default(),
            lease_list: Slot::default(),
            leases_read_at: Mono::LONG_AGO,
            dirty: BTreeSet::new(),
            all_dirty: false,
            timers: Timers::default(),
            queues: Queues::default(),
            retry_order: [Job::RetryMark, Job::RetryEvict],
            rehearsal: settings.dry_run.then(Rehearsal::default),
            outbox: Outbox::default(),
            controls: Controls::new(settings),
        }
    }

    pub fn handle(&mut self, input: Input, now: Now) {
        self.uptime.advance(now.mono);
        match input {
            Input::Node(change) => self.on_node(change, now),
            Input::Lease(change) => self.on_lease(change, now),
            Input::Pod(change) => self.on_pod(change, now),
            Input::Policy(policy) => self.store_policy(policy),
            Input::Pause { pause, version, listed } => self.store_pause(pause, version, listed),
            Input::Leading(leading) => {
                let replan = self.controls.set_leading(leading);
                self.invalidate(replan);
            }
            Input::LockWrite { sent, worked } => self.uptime.saw_write(sent, worked, now.mono),
            Input::Reply(order, outcome) => self.on_reply(&order, outcome, now),
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        self.outbox.take_notices()
    }

    fn pool(&self, record: &NodeRecord) -> Option<&Pool> {
        self.controls.pool(record.pool?)
    }

    fn invalidate(&mut self, replan: Replan) {
        match replan {
            Replan::Nothing => {}
            Replan::Node(name) => drop(self.dirty.insert(name)),
            Replan::Nodes(names) => self.dirty.extend(names),
            Replan::All => self.all_dirty = true,
        }
    }

    fn store_policy(&mut self, policy: Arc<Policy>) {
        let replan = self.controls.set_policy(policy);
        self.invalidate(replan);
        for record in self.nodes.values_mut() {
            record.pool = self.controls.pool_for(&record.node.labels);
        }
    }

    fn store_pause(&mut self, pause: Option<Pause>, version: Version, listed: bool) {
        let replan = self.controls.set_pause(pause, version, listed);
        self.invalidate(replan);
    }
}
