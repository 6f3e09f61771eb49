//! `nodepulse etcd run`: refresh, plan, confirm with a live read, take one step, and look again.

pub mod cache;
pub mod conditions;
mod published;
mod reporter;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::api::events::{Severity, Subject};
use crate::api::paths;
use crate::base::time::{Mono, rfc3339};
use crate::leader::driver::{self, Election};
use crate::leader::leadership::Leadership;
use crate::runtime::clock::Clock;
use crate::runtime::listener::Listener;
use crate::runtime::logging::{self, LogLimiter};
use crate::runtime::tasks::Tasks;

use super::io::client::Client;
use super::io::kubernetes::{Freshness, Kubernetes};
use super::io::survey::survey;
use super::output::PlanView;
use super::plan::action::{Action, Blockage, Failure, Step};
use super::plan::forecast::forecast;
use super::plan::members::{AlarmKind, Id, Snapshot};
use super::plan::planner::{Authority, Plan, Planner, Situation, UNFINISHED};
use super::plan::settings::{NAME, Settings};
use super::plan::size::show;
use super::plan::warnings;

use self::conditions::Troubles;
use self::published::Published;
use self::reporter::{Note, Reporter};

/// More than all the reads of one step can take before their deadlines end them.
const READING_TIME: Duration = Duration::from_secs(15 * 60);
/// The member whose disk is full may take our API server down, and another replica then leads within seconds.
const STORE_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A turn that a signal cuts short stops the next ones, so it gets most of a pod's usual 30 s to finish.
const FINISH_TURN_WITHIN: Duration = Duration::from_secs(25);

pub type PlanPrinter = Box<dyn Fn(&PlanView)>;

pub struct Options {
    pub client: Client,
    pub kubernetes: Kubernetes,
    pub settings: Settings,
    /// `None` leads without a lock.
    pub election: Option<Election>,
    pub listener: Listener,
    /// With a printer, nothing is written: each new plan is printed.
    pub dry_run: Option<PlanPrinter>,
}

pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    let Options { client, kubernetes, settings, election, listener, dry_run } = options;
    // The rights of etcd care do not reach the node Leases, and a 403 says nothing about a server's etcd.
    kubernetes.api.probe_with(paths::config_map(&kubernetes.namespace, NAME));
    let clock = Clock::start();
    let has_lock = election.is_some();
    let (leadership, _) = Leadership::start(kubernetes.api.clone(), election, driver::identity(), clock);
    let published = Arc::new(Published::new(clock, settings, leadership.term()));
    let routes = published.clone();
    listener.serve(move |path| routes.route(path))?;
    let (notes, backlog) = mpsc::channel(reporter::BACKLOG);
    let mut tasks = Tasks::default();
    if dry_run.is_none() {
        let reporter = Reporter::new(kubernetes.api.clone(), kubernetes.namespace.clone(), published.clone(), backlog);
        tasks.spawn("the reporter", reporter.run());
    }

    let mut planner = Planner::new(settings, clock.mono());
    if has_lock {
        planner.stand_by();
    }
    let mut care = MainLoop {
        client,
        kubernetes,
        settings,
        planner,
        published,
        named_until: leadership.named_until(),
        notes,
        dry_run,
        turn: watch::Sender::new(None),
        logged: LastLogged::default(),
        failures: LogLimiter::default(),
    };
    let mut turn = care.turn.subscribe();
    let between_turns = async {
        shutdown.cancelled().await;
        let _ = timeout(FINISH_TURN_WITHIN, turn.wait_for(Option::is_none)).await;
    };
    let work = async {
        tokio::select! {
            biased;
            () = between_turns => {}
            () = care.keep_stepping() => {}
        }
    };
    leadership.resign_after(tasks, work).await?;
    Ok(())
}

struct MainLoop {
    client: Client,
    kubernetes: Kubernetes,
    settings: Settings,
    planner: Planner,
    published: Arc<Published>,
    named_until: watch::Receiver<Mono>,
    notes: mpsc::Sender<Note>,
    dry_run: Option<PlanPrinter>,
    /// The stop that this process has stored for its own turn, in case it cannot say how that ended.
    turn: watch::Sender<Option<String>>,
    logged: LastLogged,
    failures: LogLimiter,
}

/// What the last step found. A finding is logged again only after it has ended and come back.
#[derive(Default)]
struct LastLogged {
    warnings: Vec<String>,
    waits: Vec<String>,
    blocked: Option<Blockage>,
    stop: Option<String>,
    authority: Option<Authority>,
    plan: Option<Vec<String>>,
}

impl MainLoop {
    async fn keep_stepping(&mut self) {
        let clock = self.published.clock;
        loop {
            let began = clock.mono();
            let authority = self.authority();
            let busy = READING_TIME + self.client.connection.defrag_timeout;
            self.published.expect_a_step_by(began + self.settings.refresh_interval + busy);
            let acted = self.step().await;
            let is_stored = self.store_stop().await;
            if acted {
                continue;
            }
            let interval = self.settings.refresh_interval;
            let pause = if is_stored { interval } else { interval.min(STORE_AGAIN_AFTER) };
            let wake = self.planner.next_wake(began).min(began + pause);
            let mut term = self.published.term.clone();
            tokio::select! {
                () = sleep_until(clock.instant(wake)) => {}
                Ok(_) = term.wait_for(|ends| *ends > clock.mono()), if authority != Authority::Leader => {}
            }
        }
    }

    /// Stores how the last turn ended. Returns false if the other replicas could not be told.
    async fn store_stop(&mut self) -> bool {
        let cause = self.planner.unstored_stop().map(str::to_owned);
        if cause.is_none() && self.turn.borrow().is_none() {
            return true;
        }
        let is_stored = self.annotate(cause.as_deref()).await;
        if is_stored {
            self.turn.send_replace(None);
        }
        is_stored
    }

    /// Returns whether the turn may begin.
    async fn announce_turn(&mut self, step: &Step) -> bool {
        let began = rfc3339(self.published.clock.now().wall);
        let cause = format!("{}: {UNFINISHED}, or is still under way since {began}", step.object);
        self.turn.send_replace(Some(cause.clone()));
        self.annotate(Some(&cause)).await
    }

    async fn annotate(&mut self, cause: Option<&str>) -> bool {
        let Err(error) = self.kubernetes.store_stop(cause).await else { return true };
        if self.failures.allow(&error.to_string()) {
            tracing::warn!("cannot store how defragmentation stands, and will keep trying: {error}");
        }
        false
    }

    /// Returns whether it acted.
    async fn step(&mut self) -> bool {
        let Some((situation, suggestion)) = self.look(Freshness::Routine).await else { return false };
        if let Some(print) = &self.dry_run {
            let plan = PlanView::from(forecast(self.planner.clone(), situation, self.published.clock.mono()));
            let fingerprint = Some(plan.fingerprint());
            if fingerprint != self.logged.plan {
                self.logged.plan = fingerprint;
                print(&plan);
            }
            return false;
        }
        let Some(suggested) = suggestion.step else { return false };
        if needs_announcing(&suggested, &situation.snapshot) && !self.announce_turn(&suggested).await {
            return false;
        }
        let Some((live, Plan { step: Some(step), .. })) = self.look(Freshness::Live).await else { return false };
        let is_announced = step.action == suggested.action && self.turn.borrow().is_some();
        if needs_announcing(&step, &live.snapshot) && !is_announced {
            return false;
        }
        self.take(&step, &live).await;
        true
    }

    fn authority(&self) -> Authority {
        match self.published.clock.mono() {
            now if now < *self.published.term.borrow() => Authority::Leader,
            now if now < *self.named_until.borrow() => Authority::StillNamed,
            _ => Authority::Standby,
        }
    }

    /// Members are read after hosts: one that joins in between must keep its host's hook.
    /// The lock is looked at last, so nothing is awaited between that and the action.
    async fn look(&mut self, freshness: Freshness) -> Option<(Situation, Plan)> {
        let (inventory, mut steering) = tokio::join!(self.kubernetes.inventory(freshness), self.kubernetes.steering());
        if let Ok(steering) = &mut steering {
            steering.defrag_stopped.take_if(|cause| Some(&*cause) == self.turn.borrow().as_ref());
        }
        let seen = self.refresh().await.map(|snapshot| {
            let situation = Situation { snapshot, inventory, steering, authority: self.authority() };
            let plan = self.planner.plan(&situation, self.published.clock.mono());
            self.log(&situation, &plan);
            (situation, plan)
        });
        let failing = self.planner.failing_turns().collect::<Vec<Id>>();
        let LastLogged { stop, blocked, .. } = &self.logged;
        self.published.update_conditions(Troubles {
            failing: &failing,
            stop: stop.as_deref(),
            blocked: blocked.as_ref(),
        });
        seen
    }

    async fn refresh(&mut self) -> Option<Arc<Snapshot>> {
        let last = self.published.last_snapshot();
        match survey(&mut self.client, last.as_deref(), self.published.clock.mono()).await.map(Arc::new) {
            Ok(snapshot) => {
                let change = self.published.refreshed(snapshot.clone());
                if let Some(change) = change {
                    tracing::info!("{change}");
                }
                Some(snapshot)
            }
            Err(error) => {
                if self.failures.allow(&error) {
                    tracing::warn!("cannot refresh the members: {error}");
                }
                self.published.refresh_failed(error);
                self.planner.refresh_failed();
                None
            }
        }
    }

    fn log(&mut self, situation: &Situation, plan: &Plan) {
        let Situation { snapshot, authority, .. } = situation;
        match (self.logged.authority, authority) {
            (before, _) if before == Some(*authority) || self.dry_run.is_some() => {}
            (_, Authority::Leader) => tracing::info!("leading"),
            (Some(_), Authority::StillNamed) => {
                tracing::warn!("the lock cannot be renewed: only NOSPACE is attended to")
            }
            (Some(_), Authority::Standby) => tracing::warn!("no longer leading: standing by"),
            (None, _) => {}
        }
        self.logged.authority = Some(*authority);
        let mut warnings = match &situation.steering {
            Ok(steering) => steering.complaints.iter().map(|it| format!("in configmaps/{NAME}, {it}")).collect(),
            Err(error) => vec![error.clone()],
        };
        warnings.extend(warnings::warnings(snapshot, &self.settings.thresholds));
        warnings.extend(snapshot.all().filter_map(|it| Some(format!("{it} is unhealthy: {}", it.problem.as_ref()?))));
        warnings.extend(
            snapshot.alarms.iter().map(|it| format!("{} raised {}", snapshot.name_of(it.member), it.kind.name())),
        );
        for warning in warnings.iter().filter(|it| !self.logged.warnings.contains(it)) {
            tracing::warn!("{warning}");
        }
        self.logged.warnings = warnings;

        let voters = snapshot.voters().count();
        let healthy = snapshot.healthy_voters().count();
        let desired = situation.steering.as_ref().ok().and_then(|steering| steering.desired_voters);
        let shown = desired.map_or_else(|| "unset".to_owned(), |desired| desired.to_string());
        let ours = plan.waits.iter().filter(|_| *authority != Authority::Standby);
        let waits: Vec<String> = ours.map(|wait| wait.text.clone()).collect();
        for wait in waits.iter().filter(|wait| !self.logged.waits.contains(wait)) {
            tracing::info!(voters, healthy, desired, "{wait} (voters {voters}, healthy {healthy}, desired {shown})");
        }
        self.logged.waits = waits;
        self.logged.blocked = plan.blocked();
        // While the steering cannot be read, a stored stop is not known to have ended.
        let unconfirmed = self.logged.stop.take().filter(|_| situation.steering.is_err());
        self.logged.stop = unconfirmed.or_else(|| self.planner.stop(situation));
    }

    async fn take(&mut self, step: &Step, live: &Situation) {
        let Step { action, object, reason } = step;
        let clock = self.published.clock;
        let node = node_of(action, live);
        let notes = self.notes.clone();
        let note = |severity: Severity, reason: &'static str, message: String| {
            // A full backlog means that the API server has long been down, and the log has the same.
            let _ = notes.try_send(Note { node: node.clone(), severity, reason, message, at: clock.now().wall });
        };
        logging::decision(action.name(), object, reason);
        if matches!(action, Action::Defragment(_)) {
            note(Severity::Normal, "EtcdDefragStarted", format!("Defragmenting {object}: {reason}"));
        }
        let began = clock.mono();
        let term_ends = clock.instant(*self.published.term.borrow());
        let result = match action {
            Action::Hook(host) => self.kubernetes.set_hook(host, true, term_ends).await.map_err(Failure::Other),
            Action::Release(host) => self.kubernetes.set_hook(host, false, term_ends).await.map_err(Failure::Other),
            _ => self.client.perform(action, &live.snapshot).await,
        };
        let took = clock.mono().since(began);
        self.planner.record(step, &result, &live.snapshot, clock.mono());
        if self.turn.borrow().is_some() {
            self.store_stop().await;
        }
        self.published.count(action, result.is_ok(), took);
        let (event, message) = match (result, action) {
            (Err(error), _) => {
                let message = format!("{} {object} failed: {error}", action.name());
                tracing::warn!("{message}");
                return note(Severity::Warning, "EtcdActionFailed", message);
            }
            (_, Action::Defragment(member)) => {
                let size = |it: &Snapshot| Some(show(it.members.get(member)?.status.as_ref()?.size));
                let sizes = size(&live.snapshot).zip(self.refresh().await.as_deref().and_then(size));
                let sizes = sizes.map(|(before, after)| format!(", from {before} to {after}")).unwrap_or_default();
                let message = format!("Defragmented {object} in {:.2}s{sizes}", took.as_secs_f64());
                tracing::info!("{message}");
                ("EtcdDefragSucceeded", message)
            }
            (_, Action::Remove { .. }) => ("EtcdMemberRemoved", format!("Removed {object}: {reason}")),
            (_, Action::Promote { .. }) => ("EtcdLearnerPromoted", format!("Promoted {object}: {reason}")),
            (_, Action::Release(_)) => ("EtcdHookReleased", format!("Released {object}: {reason}")),
            (_, Action::MoveLeader { .. }) => ("EtcdLeaderMoved", format!("Moved leadership from {object} {reason}")),
            (_, Action::Disarm { .. }) => ("EtcdAlarmDisarmed", format!("For {object}, disarmed {reason}")),
            (_, Action::Hook(_) | Action::FailTurn(_) | Action::Compact { .. }) => return,
        };
        note(Severity::Normal, event, message);
    }
}

/// Under NOSPACE nothing can be stored, and no other process may act.
fn needs_announcing(step: &Step, snapshot: &Snapshot) -> bool {
    matches!(step.action, Action::Defragment(_)) && !snapshot.has(AlarmKind::NoSpace)
}

fn node_of(action: &Action, situation: &Situation) -> Option<Subject> {
    let inventory = situation.listed()?;
    let node = match action {
        Action::Hook(host) | Action::Release(host) if host.namespace.is_none() => host,
        Action::Hook(host) | Action::Release(host) => {
            inventory.nodes.iter().find(|node| host.node.as_ref() == Some(&node.name))?
        }
        _ => inventory.place(situation.snapshot.members.get(&action.member()?)?, &situation.snapshot).node()?,
    };
    Some(Subject { kind: "Node", namespace: None, name: node.name.as_str().into(), uid: node.uid.clone() })
}
