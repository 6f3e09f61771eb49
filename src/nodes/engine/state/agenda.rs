//! The plans that have been made: which nodes wait in which queue, and when each must be looked at again.
//!
//! The agenda is a cache of the rules' answers. It holds at most one entry for a node in each place (C2).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use strum::{EnumCount, VariantArray};

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::fencing::Reader;

/// The kinds of work that a node can have. Each has one rule, and its own queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray)]
pub enum Job {
    Verdict,
    Patch,
    NoExecute,
    /// The first tries at marks of pods that a Service sends traffic to.
    MarkEndpoint,
    Mark,
    Evict,
    RetryMark,
    RetryEvict,
    ObstructedMark,
    ObstructedEvict,
    /// The live read that tells whether a node was heard after a device read Off.
    CheckDevice,
    /// A fence's requests to the API server.
    Fence,
    PowerOff,
    PowerOn,
    /// Adding and lifting the suspect's taint.
    Suspect,
    MarkSuspectPod,
    ReplaceEarly,
    /// For the remedy of pods that are stranded.
    ReadVolumes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray)]
pub enum Access {
    Read,
    Write,
}

/// For each job, whether a node's next step is a read, a write or neither.
pub type Work = [Option<Access>; Job::COUNT];

/// Which reading of a device goes first. The order is that of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A fence's next step waits for it. The newest silence goes first, so that a dead zone delays no later death.
    Needed(Reverse<Mono>),
    /// Of a node that is unheard, by when it fell due.
    Repeat(Mono),
    Survey(Mono),
    /// Of a device whose last readings ran out of time, by how many did.
    Hanging(u32, Mono),
}

/// For each kind of reader, the most urgent of a node's readings that are due.
pub type Looks = [Option<Urgency>; Reader::COUNT];

/// A node's own copy of its entry among the timers.
#[derive(Debug, Default)]
pub struct Timer(Option<Mono>);

impl Timer {
    #[cfg(test)]
    pub fn at(&self) -> Mono {
        self.0.unwrap_or(Mono::NEVER)
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    /// Nodes whose plan is out of date.
    stale: BTreeSet<Name>,
    all_stale: bool,
    timers: BTreeSet<(Mono, Name)>,
    queues: [[Queue; Access::COUNT]; Job::COUNT],
    /// By reader.
    readings: [BTreeSet<(Urgency, Name)>; Reader::COUNT],
    /// The same, by node.
    looks: BTreeMap<Name, Looks>,
    /// The job that was served last from a queue that takes turns.
    had_its_turn: Option<Job>,
}

impl Agenda {
    pub fn queue(&self, job: Job, access: Access) -> &Queue {
        &self.queues[job as usize][access as usize]
    }

    pub fn next_reading(&self, reader: Reader) -> Option<&(Urgency, Name)> {
        self.readings[reader as usize].first()
    }

    pub fn looks(&self, name: &str) -> Looks {
        self.looks.get(name).copied().unwrap_or_default()
    }

    pub fn set_looks(&mut self, name: &Name, new: Looks) {
        let old = self.looks(name);
        if old == new {
            return;
        }
        for (readings, (old, new)) in self.readings.iter_mut().zip(old.into_iter().zip(new)) {
            if let Some(old) = old {
                readings.remove(&(old, name.clone()));
            }
            readings.extend(new.map(|new| (new, name.clone())));
        }
        self.looks.remove(name);
        self.looks.extend((new != Looks::default()).then(|| (name.clone(), new)));
    }

    pub fn next_timer(&self) -> Mono {
        self.timers.first().map_or(Mono::NEVER, |(at, _)| *at)
    }

    /// The one that was not served last comes first.
    pub fn in_turn(&self, [first, second]: [Job; 2]) -> [Job; 2] {
        if self.had_its_turn == Some(first) { [second, first] } else { [first, second] }
    }

    pub fn invalidate(&mut self, replan: Replan) {
        match replan {
            Replan::Nothing => {}
            Replan::Node(name) => drop(self.stale.insert(name)),
            Replan::Nodes(names) => self.stale.extend(names),
            Replan::All => self.all_stale = true,
        }
    }

    /// The nodes whose plan is out of date or whose timer has run out. The caller must plan each of them.
    pub fn take_stale<'a>(&mut self, all: impl Iterator<Item = &'a Name>, now: Mono) -> BTreeSet<Name> {
        let mut stale = std::mem::take(&mut self.stale);
        while self.next_timer() <= now {
            stale.extend(self.timers.pop_first().map(|(_, name)| name));
        }
        if std::mem::take(&mut self.all_stale) {
            stale.extend(all.cloned());
        }
        stale
    }

    /// A node that stays in a queue keeps its place.
    pub fn set(&mut self, name: &Name, timer: &mut Timer, work: Work, wake: Mono) {
        for (queues, wanted) in self.queues.iter_mut().zip(work) {
            for (queue, access) in queues.iter_mut().zip(Access::VARIANTS) {
                queue.set(name, wanted == Some(*access));
            }
        }
        if let Some(old) = timer.0.take() {
            self.timers.remove(&(old, name.clone()));
        }
        if wake != Mono::NEVER {
            self.timers.insert((wake, name.clone()));
            timer.0 = Some(wake);
        }
    }

    pub fn forget(&mut self, name: &Name, mut timer: Timer) {
        self.set(name, &mut timer, Work::default(), Mono::NEVER);
        self.set_looks(name, Looks::default());
    }

    /// Jobs take turns, and so do nodes: the node whose pod was just served goes to the back.
    pub fn took_turn(&mut self, job: Job, access: Access, node: Option<&Name>) {
        self.had_its_turn = Some(job);
        if let Some(node) = node {
            self.queues[job as usize][access as usize].set(node, false);
        }
    }
}

/// A change that can alter a rule's answer returns one of these, and the compiler objects if it is dropped.
#[must_use = "give it to `Agenda::invalidate`"]
#[derive(Debug)]
pub enum Replan {
    Nothing,
    Node(Name),
    Nodes(Vec<Name>),
    All,
}

impl Replan {
    pub fn all_if(changed: bool) -> Self {
        if changed { Self::All } else { Self::Nothing }
    }
}

/// Nodes in order of arrival, each at most once.
#[derive(Debug, Default)]
pub struct Queue {
    by_ticket: BTreeMap<u64, Name>,
    by_name: BTreeMap<Name, u64>,
    next_ticket: u64,
}

impl Queue {
    /// A node that is already queued keeps its place.
    pub fn set(&mut self, name: &Name, queued: bool) {
        if !queued {
            if let Some(ticket) = self.by_name.remove(name) {
                self.by_ticket.remove(&ticket);
            }
        } else if !self.by_name.contains_key(name) {
            self.by_name.insert(name.clone(), self.next_ticket);
            self.by_ticket.insert(self.next_ticket, name.clone());
            self.next_ticket += 1;
        }
    }

    pub fn front(&self) -> Option<&Name> {
        self.by_ticket.values().next()
    }

    /// Lower tickets are served first.
    pub fn ticket(&self, name: &str) -> Option<u64> {
        self.by_name.get(name).copied()
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Name> {
        self.by_ticket.values()
    }
}
