//! What is known of one node's steps: since when each has been due (C7), and what has been told of them.

use std::time::Duration;

use strum::{EnumCount, VariantArray};

use crate::base::time::Mono;
use crate::nodes::engine::protocol::{FencePhase, Hold, Stage, Stall, Suspicion};

/// A step that has been due for this long is stalled.
const STALLED_AFTER: Duration = Duration::from_secs(10);

/// For each stage, whether a step of it is due.
pub type Due = [bool; Stage::COUNT];

#[derive(Debug, Default)]
pub struct DueSteps(Vec<Stall>);

impl DueSteps {
    pub fn includes(&self, stage: Stage) -> bool {
        self.get(stage).is_some()
    }

    pub fn since(&self, stage: Stage) -> Option<Mono> {
        self.get(stage).map(|step| step.since)
    }

    /// When a step that is due now comes to be stalled.
    pub fn stalls_at(&self, stage: Stage, now: Mono) -> Mono {
        self.get(stage).map_or(now, |step| step.since) + STALLED_AFTER
    }

    pub fn stalled(&self, now: Mono) -> impl Iterator<Item = &Stall> {
        self.0.iter().filter(move |step| now >= step.since + STALLED_AFTER)
    }

    pub fn set(&mut self, due: Due, now: Mono) {
        self.0.retain(|step| due[step.stage as usize]);
        for &stage in Stage::VARIANTS {
            if due[stage as usize] && !self.includes(stage) {
                self.0.push(Stall { stage, since: now, error: None });
            }
        }
        self.0.shrink_to_fit();
    }

    pub fn failed(&mut self, stage: Stage, error: String) {
        if let Some(step) = self.0.iter_mut().find(|step| step.stage == stage) {
            step.error = Some(error);
        }
    }

    fn get(&self, stage: Stage) -> Option<&Stall> {
        self.0.iter().find(|step| step.stage == stage)
    }
}

/// So that each thing is told once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Announced {
    /// This replica has planned the node as the leader.
    registered: bool,
    hold: Option<Hold>,
    has_timed_pods: bool,
    fence: Option<FencePhase>,
    suspicion: Option<Suspicion>,
}

impl Announced {
    pub fn is_registered(self) -> bool {
        self.registered
    }

    /// The node's hold at its last plan.
    pub fn hold(self) -> Option<Hold> {
        self.hold
    }

    /// A new leader tells of every hold, as nobody knows how far the last one got.
    pub fn needs_announcing(self, hold: Hold) -> bool {
        self.hold != Some(hold) || !self.registered
    }

    /// One of the node's pods had an eviction deadline at its last plan.
    pub fn has_timed_pods(self) -> bool {
        self.has_timed_pods
    }

    /// Returns whether the phase is news.
    pub fn set_fence(&mut self, phase: Option<FencePhase>) -> bool {
        std::mem::replace(&mut self.fence, phase) != phase
    }

    /// Returns whether it is news.
    pub fn set_suspicion(&mut self, suspicion: Option<Suspicion>) -> bool {
        std::mem::replace(&mut self.suspicion, suspicion) != suspicion
    }

    pub fn planned(&mut self, hold: Option<Hold>, leading: bool) {
        self.hold = hold;
        self.registered |= leading;
    }

    pub fn set_has_timed_pods(&mut self, any: bool) {
        self.has_timed_pods = any;
    }
}
