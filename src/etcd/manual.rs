//! `nodepulse etcd defrag`: one round, with no Kubernetes. Each step is planned from a live read.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::sleep_until;

use crate::base::screen::{Screen, Tone};
use crate::base::time::{Mono, brief};
use crate::runtime::clock::Clock;

use super::io::client::Client;
use super::io::survey::survey;
use super::output::Shown;
use super::plan::action::{Action, Failure, Step};
use super::plan::defrag::VOTERS_TO_SPARE_ONE;
use super::plan::members::{AlarmKind, MemberStatus, Snapshot};
use super::plan::planner::{Plan, Planner, Situation, remedy};
use super::plan::settings::{Settings, Thresholds};
use super::plan::size::show;
use super::plan::warnings::warnings;

/// Somebody is watching, so a recovery should be noticed soon.
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DefragSummary {
    steps: Vec<Taken>,
    members: Vec<Sizes>,
    /// Empty if all went well.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
struct Taken {
    action: &'static str,
    object: String,
    seconds: f64,
    error: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Sizes {
    id: String,
    name: String,
    before_bytes: Option<i64>,
    after_bytes: Option<i64>,
}

impl Shown for DefragSummary {
    fn draw(&self, screen: &mut Screen) {
        let size = |bytes: Option<i64>| bytes.map_or_else(|| "-".to_owned(), show);
        let row = |it: &Sizes| vec![it.name.clone(), it.id.clone(), size(it.before_bytes), size(it.after_bytes)];
        screen.table(&["NAME", "ID", "BEFORE", "AFTER"], self.members.iter().map(|it| (Tone::Plain, row(it))));
    }
}

/// Runs one round, starting from the snapshot `first`. `tell` takes each line of progress.
pub async fn defragment(
    mut client: Client,
    settings: Settings,
    clock: Clock,
    first: Arc<Snapshot>,
    tell: &dyn Fn(&str),
) -> DefragSummary {
    let first = recounted(&mut client, &settings.thresholds, clock, first, tell).await;
    let mut planner = Planner::new(settings, clock.mono());
    let mut summary = DefragSummary::default();
    let mut snapshot = first.clone();
    let mut refresh_error: Option<String> = None;
    let mut stuck_since: Option<Mono> = None;
    let mut last_told = String::new();
    loop {
        let now = clock.mono();
        let plan = match refresh_error {
            None => planner.plan(&Situation::of(snapshot.clone()), now),
            Some(_) => Plan::default(),
        };
        let obstacle = refresh_error.take().or_else(|| snapshot.health_gate().err());
        stuck_since = obstacle.as_ref().map(|_| stuck_since.unwrap_or(now));
        if snapshot.has(AlarmKind::Corrupt) {
            summary.problems.push("nothing is done: etcd has a CORRUPT alarm".to_owned());
            break;
        } else if let Some(step) = plan.step {
            if summary.steps.is_empty() {
                warn(&snapshot, &settings.thresholds, tell);
            }
            let result = take(&client, clock, tell, &step, &snapshot, &mut summary).await;
            planner.record(&step, &result, &snapshot, clock.mono());
            if let Some(cause) = planner.unstored_stop() {
                summary.problems.push(format!("no other member is tried: {}, and run this again", remedy(cause)));
                break;
            } else if result.is_err() && matches!(step.action, Action::Compact { .. } | Action::Disarm { .. }) {
                break;
            }
        } else if let Some(obstacle) = obstacle {
            let grace = settings.member_grace;
            if stuck_since.is_some_and(|since| now >= since + grace) {
                summary.problems.push(format!("gave up after {}: {obstacle}", brief(grace)));
                break;
            } else if obstacle != last_told {
                tell(&format!("waiting up to {}: {obstacle}", brief(grace)));
                last_told = obstacle;
            }
            sleep_until(clock.instant(now + LOOK_EVERY.min(settings.refresh_interval))).await;
        } else if planner.is_settled(now) {
            for wait in plan.waits {
                match wait.blocked {
                    // Trouble with membership is no failure of the round.
                    Some(_) => tell(&format!("Warning: {}", wait.text)),
                    None => summary.problems.push(wait.text),
                }
            }
            break;
        } else {
            sleep_until(clock.instant(planner.next_wake(now))).await;
        }
        match survey(&mut client, Some(&snapshot), clock.mono()).await {
            Ok(fresh) => snapshot = Arc::new(fresh),
            Err(error) => refresh_error = Some(error),
        }
    }
    conclude(settings.thresholds, tell, summary, &first, &snapshot)
}

/// On a quiet cluster, a compaction's free space may show on no member. This finds one that is large but not due.
pub fn needs_recount<'a>(snapshot: &'a Snapshot, thresholds: &Thresholds) -> Option<&'a MemberStatus> {
    let not_due = snapshot.healthy_voters().filter(|voter| thresholds.need(voter, snapshot).is_none());
    let large = not_due.filter_map(|voter| voter.status.as_ref()).find(|status| status.size >= thresholds.min_size);
    large.filter(|_| snapshot.alarms.is_empty())
}

async fn recounted(
    client: &mut Client,
    thresholds: &Thresholds,
    clock: Clock,
    snapshot: Arc<Snapshot>,
    tell: &dyn Fn(&str),
) -> Arc<Snapshot> {
    let Some(status) = needs_recount(&snapshot, thresholds) else { return snapshot };
    let nudged = client.nudge(&status.url).await;
    if let Err(error) = nudged {
        tell(&format!("Warning: the sizes in use may be stale, as etcd took no lease: {error}"));
    }
    survey(client, Some(&snapshot), clock.mono()).await.map_or(snapshot, Arc::new)
}

fn warn(snapshot: &Snapshot, thresholds: &Thresholds, tell: &dyn Fn(&str)) {
    for warning in warnings(snapshot, thresholds) {
        tell(&format!("Warning: {warning}"));
    }
    if snapshot.voters().count() < VOTERS_TO_SPARE_ONE {
        tell("Warning: with under three voters, each turn blocks the whole cluster");
    }
}

async fn take(
    client: &Client,
    clock: Clock,
    tell: &dyn Fn(&str),
    step: &Step,
    snapshot: &Snapshot,
    summary: &mut DefragSummary,
) -> Result<(), Failure> {
    let what = format!("{} {}", step.action.name(), step.object);
    let began = clock.mono();
    tell(&format!("{what}: {}", step.reason));
    let result = client.perform(&step.action, snapshot).await;
    let error = result.as_ref().err().map(Failure::to_string);
    let took = clock.mono().since(began);
    let ending =
        error.as_ref().map_or_else(|| format!("done in {:.2}s", took.as_secs_f64()), |it| format!("failed: {it}"));
    tell(&format!("{what}: {ending}"));
    // Whether a failed transfer matters shows in the turn that follows it.
    if error.is_some() && !matches!(step.action, Action::MoveLeader { .. }) {
        summary.problems.push(format!("{what} {ending}"));
    }
    let action = step.action.name();
    let object = step.object.clone();
    summary.steps.push(Taken { action, object, seconds: took.as_secs_f64(), error });
    result
}

fn conclude(
    thresholds: Thresholds,
    tell: &dyn Fn(&str),
    mut summary: DefragSummary,
    first: &Snapshot,
    last: &Snapshot,
) -> DefragSummary {
    if summary.problems.is_empty() && last.has(AlarmKind::NoSpace) {
        summary.problems.push("NOSPACE was raised during the round; run another".to_owned());
    }
    if summary.problems.is_empty() && summary.steps.iter().all(|step| step.action == "compact") {
        let percent = thresholds.percent;
        let size = show(thresholds.min_size);
        tell(&format!("No voter is due. That takes {percent}% fragmentation and {size}."));
    }
    let size = |snapshot: &Snapshot, id| Some(snapshot.members.get(id)?.status.as_ref()?.size);
    let sizes = last.voters().map(|voter| Sizes {
        id: voter.id.to_string(),
        name: voter.name.clone(),
        before_bytes: size(first, &voter.id),
        after_bytes: size(last, &voter.id),
    });
    summary.members = sizes.collect();
    summary.members.sort_by(|one, other| one.name.cmp(&other.name));
    summary
}
