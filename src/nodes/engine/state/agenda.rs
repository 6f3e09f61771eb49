//! The plans that have been made: which nodes wait in which queue, and when each must be looked at again.
//!
//! The agenda is a cache of the rules' answers. It holds at most one entry for a node in each place (C2).

use std::collections::BTreeSet;

use strum::{EnumCount, VariantArray};

use crate::base::time::Mono;
use crate::model::Name;

use super::queue::Queue;
use super::replan::Replan;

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
    Look,
    Survey,
    /// A fence's requests to the API server.
    Fence,
    Switch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray)]
pub enum Access {
    Read,
    Write,
}

/// For each job, whether a node's next step is a read, a write or neither.
pub type Work = [Option<Access>; Job::COUNT];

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
    /// The job that was served last from a queue that takes turns.
    had_its_turn: Option<Job>,
}

impl Agenda {
    pub fn queue(&self, job: Job, access: Access) -> &Queue {
        &self.queues[job as usize][access as usize]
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
    }

    /// Jobs take turns, and so do nodes: the node whose pod was just served goes to the back.
    pub fn took_turn(&mut self, job: Job, access: Access, node: Option<&Name>) {
        self.had_its_turn = Some(job);
        if let Some(node) = node {
            self.queues[job as usize][access as usize].set(node, false);
        }
    }
}
