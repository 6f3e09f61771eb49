//! What is known of one node's power device: its readings, its switches, and whether it reads the right machine (F7).

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{MachineId, Uid};
use crate::nodes::config::fencing::agents::Kind;
use crate::nodes::config::fencing::{Digest, Outlet};
use crate::nodes::engine::protocol::{DeviceError, Power, PowerState};
use crate::nodes::engine::state::{Ending, LiveRead};

/// A reading that fails only after this long has waited for a dead device.
const HANGS_AFTER: Duration = Duration::from_secs(3);

/// A heartbeat this soon after a reading of On shows that the node was up at the time.
const WITNESS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct PowerReading {
    pub read: LiveRead,
    pub power: Result<Power, DeviceError>,
}

/// The last order to switch. It is forgotten when the node is heard.
#[derive(Clone, Debug)]
pub struct Switched {
    pub to: Power,
    /// `NEVER` while the agent runs.
    pub ended: Mono,
    pub error: Option<DeviceError>,
    pub tries: u32,
    /// A dry run told of it. There is no effect to wait for, and no second try.
    pub skipped: bool,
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

/// How a reading ended.
#[derive(Clone, Copy, Debug)]
pub enum Answer {
    Given(PowerState),
    Failed(DeviceError),
    /// It was hurried, and its short time ran out. That says only that the device is slow.
    GaveWay,
    Unsent,
}

#[derive(Debug)]
pub struct DeviceState {
    outlet: Arc<Outlet>,
    places: Vec<Digest>,
    key: Digest,
    is_being_read: bool,
    /// When the last reading was sent, whatever came of it.
    tried_at: Mono,
    last: Option<PowerReading>,
    /// The last reading that did not fail.
    last_answer: Option<(LiveRead, PowerState)>,
    failures: u32,
    hangs: u32,
    off_run: Option<OffRun>,
    /// When the node was heard after a reading of Off. It may only have booted, which the next reading will show.
    doubted_at: Option<Mono>,
    finding: Option<Finding>,
    switched: Option<Switched>,
    /// Unlike `switched`, this outlasts a heartbeat.
    last_switch_ended: Mono,
}

impl DeviceState {
    /// `earlier` is the node's state for the same machine and outlet, whose options may have changed.
    pub fn new(outlet: Outlet, node: &Uid, earlier: &mut Vec<Self>) -> Self {
        let (key, places) = (outlet.trust_key(node), outlet.places());
        match earlier.iter().position(|old| old.key == key).map(|at| earlier.remove(at)) {
            Some(old) if *old.outlet == outlet => old,
            // A new password is worth a try at once.
            Some(old) => Self {
                outlet: Arc::new(outlet),
                places,
                tried_at: Mono::LONG_AGO,
                last: None,
                failures: 0,
                hangs: 0,
                ..old
            },
            None => Self {
                outlet: Arc::new(outlet),
                places,
                key,
                is_being_read: false,
                tried_at: Mono::LONG_AGO,
                last: None,
                last_answer: None,
                failures: 0,
                hangs: 0,
                off_run: None,
                doubted_at: None,
                finding: None,
                switched: None,
                last_switch_ended: Mono::LONG_AGO,
            },
        }
    }

    /// It is one of what may be several feeds, and does not speak for the whole machine.
    pub fn is_feed(&self) -> bool {
        self.outlet.kind == Kind::Outlet
    }

    pub fn outlet(&self) -> &Arc<Outlet> {
        &self.outlet
    }

    pub fn places(&self) -> &[Digest] {
        &self.places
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

    /// Readings in a row that ran out of time.
    pub fn hangs(&self) -> u32 {
        self.hangs
    }

    pub fn tried_at(&self) -> Mono {
        self.tried_at
    }

    /// The machine that it named in its last answer.
    pub fn named(&self) -> Option<MachineId> {
        self.last_answer?.1.machine
    }

    /// Whether its last answer was On, and was asked for at that moment or later. A failure does not take it back.
    pub fn said_on_since(&self, moment: Mono) -> bool {
        self.last_answer.is_some_and(|(read, state)| state.power == Power::On && read.sent >= moment)
    }

    /// How long its last answer took.
    pub fn usual_time(&self) -> Duration {
        self.last_answer.map_or(Duration::ZERO, |(read, _)| read.answered.since(read.sent))
    }

    pub fn doubted_at(&self) -> Option<Mono> {
        self.doubted_at
    }

    pub fn last_switch_ended(&self) -> Mono {
        self.last_switch_ended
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

    /// `was_heard` says that the node missed no renewal meanwhile.
    pub fn finish_read(&mut self, read: LiveRead, answer: Answer, was_heard: bool) {
        self.is_being_read = false;
        let power = match answer {
            Answer::Unsent => return,
            Answer::GaveWay => None,
            Answer::Failed(error) => Some(Err(error)),
            Answer::Given(state) => {
                self.take_answer(read, state, was_heard);
                Some(Ok(state.power))
            }
        };
        self.tried_at = read.sent;
        let has_hung = power.is_none_or(|power| power.is_err() && read.answered >= read.sent + HANGS_AFTER);
        self.hangs = if has_hung { self.hangs.saturating_add(1) } else { 0 };
        let Some(power) = power else { return };
        self.failures = if power.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.last = Some(PowerReading { read, power });
    }

    fn take_answer(&mut self, read: LiveRead, state: PowerState, was_heard: bool) {
        // What another machine did says nothing of this one.
        if state.machine != self.named() {
            self.off_run = None;
        }
        self.last_answer = Some((read, state));
        if state.power == Power::Off {
            self.off_run.get_or_insert(OffRun { since: read.answered, checked: false });
            return;
        }
        (self.off_run, self.doubted_at) = (None, None);
        if was_heard {
            self.finding.get_or_insert(Finding::Trusted);
        }
    }

    pub fn begin_switch(&mut self, to: Power) {
        let tries = self.switched(to).map_or(0, |earlier| earlier.tries).saturating_add(1);
        self.switched = Some(Switched { to, ended: Mono::NEVER, error: None, tries, skipped: false });
    }

    pub fn finish_switch(&mut self, ending: &Ending, now: Mono) {
        self.last_switch_ended = now;
        let Some(switched) = &mut self.switched else { return };
        switched.ended = now;
        switched.error = ending.device_error();
        switched.skipped = matches!(ending, Ending::Skipped);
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

    /// `may_be_off` says that another feed can explain the heartbeat.
    pub fn node_was_heard(&mut self, may_be_off: bool, now: Mono) {
        self.switched.take_if(|switched| switched.ended != Mono::NEVER);
        if may_be_off {
            self.doubted_at = None;
        }
        if self.off_run.take_if(|run| run.checked).is_some() && !may_be_off {
            if self.doubted_at.replace(now).is_some() {
                self.finding = Some(Finding::Wrong);
            }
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
        (self.last, self.off_run, self.doubted_at) = (None, None, None);
        self.tried_at = Mono::LONG_AGO;
    }
}
