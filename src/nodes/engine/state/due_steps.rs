//! Since when each of a node's steps has been due, and how it last failed (C7).

use std::time::Duration;

use strum::{EnumCount, VariantArray};

use crate::base::time::Mono;
use crate::nodes::engine::protocol::{Stage, Stall};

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
