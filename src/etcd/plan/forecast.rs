//! The plan that a dry run prints: the planner itself, run ahead on a copy in which every step works.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;

use super::action::{Action, Step, Wait};
use super::members::AlarmKind;
use super::planner::{Planner, Situation};

const MOST_LOOKS: usize = 500;

#[derive(Debug, Default)]
pub struct Forecast {
    pub steps: Vec<FutureStep>,
    /// What would still be waiting after them.
    pub waits: Vec<Wait>,
}

#[derive(Debug)]
pub struct FutureStep {
    /// The time until the step, if the steps before it take none.
    pub after: Duration,
    pub step: Step,
}

pub fn forecast(mut planner: Planner, mut situation: Situation, start: Mono) -> Forecast {
    let mut forecast = Forecast::default();
    let mut now = start;
    for _ in 0..MOST_LOOKS {
        let plan = planner.plan(&situation, now);
        let Some(step) = plan.step else {
            forecast.waits = plan.waits;
            now = planner.next_wake(now);
            if now == Mono::NEVER {
                break;
            }
            continue;
        };
        // A second round would only repeat the first.
        let is_repeat = forecast.steps.iter().any(|earlier| earlier.step.action == step.action);
        if is_repeat && matches!(step.action, Action::Defragment(_)) {
            break;
        }
        planner.record(&step, &Ok(()), &situation.snapshot, now);
        assume(&step.action, &mut situation);
        forecast.steps.push(FutureStep { after: now.since(start), step });
    }
    forecast
}

/// Changes the situation as `action` would if it worked.
fn assume(action: &Action, situation: &mut Situation) {
    let snapshot = Arc::make_mut(&mut situation.snapshot);
    let member = action.member().and_then(|id| snapshot.members.get_mut(&id));
    match action {
        Action::Hook(changed) | Action::Release(changed) => {
            let Some(Ok(inventory)) = &mut situation.inventory else { return };
            let hosts = inventory.machines.as_mut().unwrap_or(&mut inventory.nodes);
            for host in hosts.iter_mut().filter(|host| host.path == changed.path) {
                host.hooked = !changed.hooked;
            }
        }
        Action::Remove { member, .. } => drop(snapshot.members.remove(member)),
        Action::Promote { .. } => {
            if let Some(member) = member {
                member.learner = false;
            }
        }
        Action::MoveLeader { to, .. } => {
            for status in snapshot.members.values_mut().filter_map(|it| it.status.as_mut()) {
                status.leader = *to;
            }
        }
        Action::Defragment(_) => {
            if let Some(status) = member.and_then(|it| it.status.as_mut()) {
                status.size = status.in_use;
            }
        }
        Action::Disarm { member, .. } => {
            snapshot.alarms.retain(|alarm| (alarm.member, alarm.kind) != (*member, AlarmKind::NoSpace));
        }
        Action::FailTurn(_) | Action::Compact { .. } => {}
    }
}
