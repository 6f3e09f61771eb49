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
    /// Each with the time until it, were the steps before it to take none.
    pub steps: Vec<(Duration, Step)>,
    /// What would still be waiting after them.
    pub waits: Vec<Wait>,
}

pub fn forecast(mut planner: Planner, mut situation: Situation, start: Mono) -> Forecast {
    let (mut forecast, mut now) = (Forecast::default(), start);
    for _ in 0..MOST_LOOKS {
        let plan = planner.plan(&situation, now);
        let Some(step) = plan.step else {
            (forecast.waits, now) = (plan.waits, planner.next_wake(now));
            if now == Mono::NEVER {
                break;
            }
            continue;
        };
        // A second round would only repeat the first.
        if matches!(step.action, Action::Defragment(_)) && forecast.steps.iter().any(|(_, it)| it.action == step.action)
        {
            break;
        }
        planner.record(&step, true, &situation.snapshot, now);
        assume(&step.action, &mut situation);
        forecast.steps.push((now.since(start), step));
    }
    forecast
}

fn assume(action: &Action, situation: &mut Situation) {
    let snapshot = Arc::make_mut(&mut situation.snapshot);
    let member = action.member().and_then(|id| snapshot.members.get_mut(&id));
    match action {
        Action::Hook(changed) | Action::Release(changed) => {
            let Some(Ok(inventory)) = &mut situation.inventory else { return };
            let hosts = inventory.machines.as_mut().unwrap_or(&mut inventory.nodes);
            hosts.iter_mut().filter(|host| host.path == changed.path).for_each(|host| host.hooked = !changed.hooked);
        }
        Action::Remove { member, .. } => drop(snapshot.members.remove(member)),
        Action::Promote { .. } => member.into_iter().for_each(|member| member.learner = false),
        Action::MoveLeader { to, .. } => {
            snapshot.members.values_mut().filter_map(|it| it.status.as_mut()).for_each(|status| status.leader = *to);
        }
        Action::Defragment(_) => {
            member.and_then(|it| it.status.as_mut()).into_iter().for_each(|it| it.size = it.in_use)
        }
        Action::Disarm { member, .. } => {
            snapshot.alarms.retain(|alarm| (alarm.member, alarm.kind) != (*member, AlarmKind::NoSpace));
        }
        Action::FailTurn(_) | Action::Compact { .. } => {}
    }
}
