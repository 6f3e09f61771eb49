//! The rules: read-only functions from a node's present state to its next steps. One file holds each.

pub mod evict;
pub mod fence;
pub mod holds;
pub mod mark;
pub mod no_execute;
pub mod replace;
mod step;
pub mod stranded;
pub mod suspect;
pub mod taints;
pub mod verdict;

use strum::VariantArray;

use crate::base::time::Mono;

use super::facts::NodeContext;
use super::protocol::{Gate, Hold, Power, Stage};
use super::state::{Access, Due, Job, Looks, Work, ZoneNeed};

use self::fence::look::Schedule;
use self::step::Attempt;

pub use self::step::Step;

pub struct Rule {
    pub next: fn(&NodeContext) -> Step,
    /// The gates that the rule's steps stand behind, from which the node's hold is shown.
    gates: fn(&NodeContext) -> Vec<Gate>,
}

pub fn rule(job: Job) -> Rule {
    let none = |_: &NodeContext| Vec::new();
    match job {
        Job::Verdict => Rule { next: verdict::next, gates: none },
        Job::Patch => Rule { next: taints::next, gates: none },
        Job::NoExecute => Rule { next: no_execute::next, gates: no_execute::gates },
        Job::MarkEndpoint => Rule { next: mark::next_endpoint, gates: none },
        Job::Mark => Rule { next: |context| mark::next(context, Attempt::First), gates: mark::gates },
        Job::Evict => Rule { next: |context| evict::next(context, Attempt::First), gates: evict::gates },
        Job::RetryMark => Rule { next: |context| mark::next(context, Attempt::Retry), gates: none },
        Job::RetryEvict => Rule { next: |context| evict::next(context, Attempt::Retry), gates: none },
        Job::ObstructedMark => Rule { next: |context| mark::next(context, Attempt::Obstructed), gates: none },
        Job::ObstructedEvict => Rule { next: |context| evict::next(context, Attempt::Obstructed), gates: none },
        Job::CheckDevice => Rule { next: fence::look::next_check, gates: none },
        Job::Fence => Rule { next: fence::next, gates: none },
        Job::PowerOff => Rule { next: |context| fence::next_switch(context, Power::Off), gates: none },
        Job::PowerOn => Rule { next: |context| fence::next_switch(context, Power::On), gates: none },
        Job::ReadVolumes => Rule { next: stranded::next, gates: none },
        Job::Suspect => Rule { next: suspect::next_taint, gates: none },
        Job::MarkSuspectPod => Rule { next: suspect::next_mark, gates: none },
        Job::ReplaceEarly => Rule { next: replace::next, gates: none },
    }
}

/// A device that hangs or fails shows in the node's fence, and not as a stall.
fn stage(job: Job) -> Option<Stage> {
    match job {
        Job::Verdict => Some(Stage::Verdict),
        Job::Patch | Job::NoExecute | Job::Suspect => Some(Stage::Taint),
        Job::MarkEndpoint | Job::Mark | Job::RetryMark | Job::ObstructedMark | Job::MarkSuspectPod => Some(Stage::Mark),
        Job::Evict | Job::RetryEvict | Job::ObstructedEvict | Job::ReplaceEarly => Some(Stage::Eviction),
        Job::Fence => Some(Stage::Fence),
        Job::CheckDevice | Job::PowerOff | Job::ReadVolumes | Job::PowerOn => None,
    }
}

/// What all the rules together say of one node.
#[derive(Debug)]
pub struct NodePlan {
    pub work: Work,
    pub looks: Looks,
    pub due: Due,
    pub zone_need: ZoneNeed,
    /// The hold of the highest precedence on any of its steps.
    pub hold: Option<Hold>,
    /// The first moment at which time alone can change the plan.
    pub wake: Mono,
}

impl NodePlan {
    pub fn of(context: &NodeContext) -> Self {
        let may_want_token =
            no_execute::missing(context).is_some() || context.record.seat.is_quiet() || context.loss().is_some();
        let zone_need = if may_want_token { ZoneNeed::Rate } else { ZoneNeed::Nothing };
        let Schedule { looks, wake, .. } = fence::looks(context);
        let mut plan = Self { work: Work::default(), looks, due: Due::default(), zone_need, hold: None, wake };
        let now = context.now.mono;
        plan.wake_at(context.quiet_at(), now);
        suspect::wakes(context).for_each(|at| plan.wake_at(at, now));
        for job in Job::VARIANTS {
            let rule = rule(*job);
            let step = (rule.next)(context);
            if let Some(stage) = stage(*job) {
                plan.due[stage as usize] |= step.is_due(context);
            }
            match step {
                Step::Idle => {}
                Step::Wait(at) | Step::Busy(at) => plan.wake_at(at, now),
                Step::Read(_) | Step::ReadPower(_) => plan.work[*job as usize] = Some(Access::Read),
                Step::Write(..) | Step::Switch(..) => plan.work[*job as usize] = Some(Access::Write),
                Step::NeedsZoneToken => plan.zone_need = ZoneNeed::Token,
            }
            for gate in (rule.gates)(context) {
                plan.hold = plan.hold.into_iter().chain(gate.hold).min();
                plan.wake_at(gate.hold_ends, now);
            }
        }
        // A standby keeps its timers, holds and zone queues current, so that it can take over at once (C1).
        if !context.state.controls.is_leading() {
            (plan.work, plan.looks) = Default::default();
        }
        plan.watch_due_steps(context);
        plan
    }

    /// Only a leader that writes can stall. Blindness shuts gates, but must not make an old step look new.
    fn watch_due_steps(&mut self, context: &NodeContext) {
        let NodeContext { state, record, now } = *context;
        let writes = state.controls.is_leading() && !context.settings().dry_run;
        let is_in_doubt = context.is_blind() && (record.seat.is_quiet() || !record.node().is_ready());
        for &stage in Stage::VARIANTS {
            let is_due = writes && (self.due[stage as usize] || (is_in_doubt && record.due_steps.includes(stage)));
            self.due[stage as usize] = is_due;
            if is_due {
                self.wake_at(record.due_steps.stalls_at(stage, now.mono), now.mono);
            }
        }
    }

    fn wake_at(&mut self, moment: Mono, now: Mono) {
        if moment > now {
            self.wake = self.wake.min(moment);
        }
    }
}
