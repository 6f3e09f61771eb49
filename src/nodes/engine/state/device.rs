//! What is known of one node's power device: its readings, its switches, and whether it reads the right machine (F7).

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::Uid;
use crate::nodes::config::fencing::{Digest, Outlet};
use crate::nodes::engine::protocol::Power;

use super::requests::LiveRead;
use super::retry::Ending;

/// A heartbeat this soon after a reading of On shows that the node was up at the time.
const WITNESS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct PowerReading {
    pub read: LiveRead,
    pub power: Result<Power, String>,
}

/// The last order to switch. It is forgotten when the node is heard.
#[derive(Clone, Debug)]
pub struct Switched {
    pub to: Power,
    /// `NEVER` while the agent runs.
    pub ended: Mono,
    pub error: Option<String>,
    pub tries: u32,
}

/// A conclusion that the ledger does not hold yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Trusted,
    Wrong,
}

/// Readings of Off, with none of On between them.
#[derive(Clone, Copy, Debug)]
pub struct OffRun {
    /// When the first was answered.
    pub since: Mono,
    /// The node was read live after that. So a later heartbeat is really later, and no echo from a slow watch.
    pub checked: bool,
}

#[derive(Debug)]
pub struct DeviceState {
    outlet: Arc<Outlet>,
    address: Digest,
    key: Digest,
    is_being_read: bool,
    last: Option<PowerReading>,
    failures: u32,
    off_run: Option<OffRun>,
    /// When it read On after Off. It is forgotten when the node is heard.
    came_on: Option<Mono>,
    /// The node was heard after a reading of Off. It may only have booted, which the next reading will show.
    doubted: bool,
    finding: Option<Finding>,
    switched: Option<Switched>,
}

impl DeviceState {
    /// `earlier` is the node's state for the same machine and outlet, whose options may have changed.
    pub fn new(outlet: Outlet, node: &Uid, earlier: &mut Vec<Self>) -> Self {
        let key = outlet.trust_key(node);
        match earlier.iter().position(|old| old.key == key).map(|at| earlier.remove(at)) {
            Some(old) if *old.outlet == outlet => old,
            // A new password is worth a try at once.
            Some(old) => Self { outlet: Arc::new(outlet), last: None, failures: 0, ..old },
            None => Self {
                address: outlet.address(),
                outlet: Arc::new(outlet),
                key,
                is_being_read: false,
                last: None,
                failures: 0,
                off_run: None,
                came_on: None,
                doubted: false,
                finding: None,
                switched: None,
            },
        }
    }

    pub fn outlet(&self) -> &Arc<Outlet> {
        &self.outlet
    }

    pub fn address(&self) -> Digest {
        self.address
    }

    /// What the ledger knows it by.
    pub fn key(&self) -> Digest {
        self.key
    }

    /// Whether an agent runs for it.
    pub fn is_busy(&self) -> bool {
        self.is_being_read || self.switched.as_ref().is_some_and(|switched| switched.ended == Mono::NEVER)
    }

    pub fn last(&self) -> Option<&PowerReading> {
        self.last.as_ref()
    }

    /// The last reading, if it was asked for at that moment or later.
    pub fn read_since(&self, moment: Mono) -> Option<&PowerReading> {
        self.last.as_ref().filter(|last| last.read.sent >= moment)
    }

    pub fn reads(&self, power: Power, since: Mono) -> bool {
        self.read_since(since).is_some_and(|last| last.power == Ok(power))
    }

    /// Readings in a row that failed.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn off_run(&self) -> Option<OffRun> {
        self.off_run
    }

    pub fn came_on(&self) -> Option<Mono> {
        self.came_on
    }

    pub fn is_doubted(&self) -> bool {
        self.doubted
    }

    pub fn finding(&self) -> Option<Finding> {
        self.finding
    }

    pub fn switched(&self, to: Power) -> Option<&Switched> {
        self.switched.as_ref().filter(|switched| switched.to == to)
    }

    pub fn begin_read(&mut self) {
        self.is_being_read = true;
    }

    /// `power` is `None` if the order never left. `was_heard` says that the node missed no renewal meanwhile.
    pub fn finish_read(&mut self, read: LiveRead, power: Option<Result<Power, String>>, was_heard: bool) {
        self.is_being_read = false;
        let Some(power) = power else { return };
        self.failures = if power.is_ok() { 0 } else { self.failures.saturating_add(1) };
        match power {
            Ok(Power::On) => {
                if self.off_run.take().is_some() && !was_heard {
                    self.came_on = Some(read.answered);
                }
                self.doubted = false;
                if was_heard {
                    self.finding.get_or_insert(Finding::Trusted);
                }
            }
            Ok(Power::Off) => _ = self.off_run.get_or_insert(OffRun { since: read.answered, checked: false }),
            Err(_) => {}
        }
        self.last = Some(PowerReading { read, power });
    }

    pub fn begin_switch(&mut self, to: Power) {
        let tries = self.switched(to).map_or(0, |earlier| earlier.tries).saturating_add(1);
        self.switched = Some(Switched { to, ended: Mono::NEVER, error: None, tries });
    }

    pub fn finish_switch(&mut self, ending: &Ending, now: Mono) {
        let Some(switched) = &mut self.switched else { return };
        switched.ended = now;
        switched.error = ending.error();
        if matches!(ending, Ending::Void) {
            switched.tries -= 1;
            self.switched.take_if(|switched| switched.tries == 0);
        }
    }

    /// The Node and its Lease were read live.
    pub fn node_was_read(&mut self, sent: Mono) {
        if let Some(run) = &mut self.off_run {
            run.checked |= sent >= run.since;
        }
    }

    pub fn node_was_heard(&mut self, now: Mono) {
        self.came_on = None;
        self.switched.take_if(|switched| switched.ended != Mono::NEVER);
        if self.off_run.take_if(|run| run.checked).is_some() {
            if self.doubted {
                self.finding = Some(Finding::Wrong);
            }
            self.doubted = true;
        } else if self.reads(Power::On, now - WITNESS_WITHIN) {
            self.finding.get_or_insert(Finding::Trusted);
        }
    }

    /// Drops a finding that the ledger has, or overrules.
    pub fn compare_with_ledger(&mut self, trusted: bool, distrusted: bool) {
        self.finding.take_if(|finding| distrusted || (trusted && *finding == Finding::Trusted));
    }

    /// An operator has ended the distrust.
    pub fn start_afresh(&mut self) {
        self.last = None;
        self.off_run = None;
        self.doubted = false;
    }
}
