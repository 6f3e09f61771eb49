//! `nodepulse run`: starts the informers, the election and the listener around the main loop.

mod execute;
mod fencing;
mod historian;
mod main_loop;
mod metrics;
mod others;
mod published;
mod recorder;
mod reporter;
pub mod requests;
mod routes;
mod sources;
pub mod steering;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api::client::Api;
use crate::api::informer::{Informer, WatchProgress};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::api::wire::Resource;
use crate::leader::driver::{self, Election};
use crate::leader::leadership::Leadership;
use crate::model::{Change, Pod};
use crate::runtime::clock::Clock;
use crate::runtime::listener::Listener;
use crate::runtime::tasks::Tasks;

use super::agent::Agents;
use super::config::settings::{LifecycleFlags, Settings};
use super::engine::Input;
use super::scheduler::RateLimit;

use self::execute::Executor;
use self::main_loop::{MainLoop, Sources};
use self::others::Terms;
use self::published::Published;
use self::witness::Connections;

pub use self::fencing::FencingOptions;

/// How long the history's last write may delay a shutdown.
const LAST_WRITE: Duration = Duration::from_secs(2);
const INPUT_BACKLOG: usize = 512;
const SMALL_BACKLOG: usize = 4;

pub struct Options {
    pub target: Target,
    pub settings: Settings,
    /// Those of the settings that were given.
    pub flags: LifecycleFlags,
    /// `None` leads without a lock.
    pub election: Option<Election>,
    pub rate_limit: Option<RateLimit>,
    pub listener: Listener,
    pub agents: Agents,
    pub fencing: Option<FencingOptions>,
}

pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    let Options { target, settings, flags, election, rate_limit, listener, agents, fencing } = options;
    // A credential plugin may take minutes, and a signal must not wait for it.
    let Some(urgent) = shutdown.run_until_cancelled(Api::connect(&target)).await.transpose()? else { return Ok(()) };
    // Two connections, so that a long list of pods never holds up a verdict or the lock.
    let bulk = urgent.another();
    let published = Arc::new(Published::new(Clock::start(), driver::identity(), settings.clone()));
    let mode = if settings.dry_run { ", as a dry run that writes nothing" } else { "" };
    tracing::info!("nodepulse {} is starting with {}{mode}", env!("CARGO_PKG_VERSION"), target.describe());
    if let Some(warning) = settings.too_short_for_mass_silence(settings.monitor_grace) {
        tracing::warn!("{warning}");
    }
    let mut tasks = Tasks::default();
    let shown = published.clone();
    listener.serve(move |path| routes::answer(path, &shown))?;

    let (sender, inputs) = mpsc::channel(INPUT_BACKLOG);
    start_informers(&mut tasks, &urgent, &bulk, &published, sender.clone());
    start_steering(&mut tasks, &urgent, flags, &published, sender.clone());
    let connections = Connections::new(sender.clone(), published.clock);
    if let Some(options) = fencing {
        start_fencing(&mut tasks, &urgent, options, &agents, &published, sender);
    }
    let (leadership, lock_writes) =
        Leadership::start(urgent.clone(), election, published.identity.clone(), published.clock);
    let terms = if settings.dry_run || settings.is_beside_stock() {
        let path = paths::only_config_map(paths::REPORT);
        let (reports, changes) = small_informer(&urgent, published.clock, &path, &published.watches.report);
        tasks.spawn("the informer of the report", reports.run());
        let (terms, reader) = others::give_way(changes, leadership.term(), published.clone());
        tasks.spawn("the reader of the report", reader);
        terms
    } else {
        Terms { to_act: leadership.term(), to_report: leadership.term() }
    };
    let historian = published.historian.clone();
    if settings.dry_run {
        tasks.spawn("the historian", historian.keep_in_memory(published.clock));
    } else {
        tasks.spawn("the historian", historian.keep_stored(bulk.clone(), published.clock, terms.to_report.clone()));
        tasks.spawn("the reporter", reporter::keep_reporting(bulk.clone(), published.clone(), terms.to_report));
    }

    let executor = Executor {
        urgent,
        bulk,
        agents,
        watches: published.watches.clone(),
        policy: published.policy.clone(),
        last_slow_node_write: Default::default(),
    };
    let sources = Sources { inputs, lock_writes, term: terms.to_act, hand_over: leadership.hand_over() };
    let work = async {
        let recorder = MainLoop::new(executor, connections, published.clone(), rate_limit).run(sources, shutdown).await;
        // A standby adds what a server that does not answer has kept out.
        let _ = timeout(LAST_WRITE, published.historian.flush()).await;
        recorder
    };
    let recorder = leadership.resign_after(tasks, work).await?;
    if settings.dry_run {
        tracing::info!("{}", recorder.dry_run_totals());
    }
    Ok(())
}

fn start_informers(tasks: &mut Tasks, urgent: &Api, bulk: &Api, published: &Published, inputs: mpsc::Sender<Input>) {
    let watches = &published.watches;
    let clock = published.clock;

    let nodes = informer(urgent, clock, paths::NODES, &watches.nodes, inputs.clone(), |it| Some(Input::Node(it)));
    tasks.spawn("the informer of nodes", nodes.run());
    let leases =
        informer(urgent, clock, paths::NODE_LEASES, &watches.leases, inputs.clone(), |it| Some(Input::Lease(it)));
    tasks.spawn("the informer of leases", leases.run());
    let pods = informer(bulk, clock, paths::PODS, &watches.pods, inputs.clone(), bound_pod);
    tasks.spawn("the informer of pods", pods.run());
}

fn start_steering(
    tasks: &mut Tasks,
    api: &Api,
    flags: LifecycleFlags,
    published: &Arc<Published>,
    inputs: mpsc::Sender<Input>,
) {
    let (watches, clock) = (&published.watches, published.clock);
    let stock_is_listed = CancellationToken::new();
    let (stock, changes) = small_informer(api, clock, &paths::stock_pods(), &Arc::default());
    tasks.spawn("the informer of kube-controller-manager's pods", stock.run());
    let reader = others::follow_flags(changes, flags, inputs.clone(), published.clone(), stock_is_listed.clone());
    tasks.spawn("the reader of kube-controller-manager's flags", reader);

    let (policy, changes) = small_informer(api, clock, &paths::only_config_map(paths::POLICY), &watches.policy);
    tasks.spawn("the informer of the policy", policy.run());
    let reader = steering::follow_policy(changes, inputs.clone(), api.clone(), published.clone(), stock_is_listed);
    tasks.spawn("the reader of the policy", reader);

    let (pause, changes) = small_informer(api, clock, &paths::only_config_map(paths::PAUSE), &watches.pause);
    tasks.spawn("the informer of the pause", pause.run());
    tasks.spawn("the reader of the pause", steering::follow_pause(changes, inputs));
}

fn start_fencing(
    tasks: &mut Tasks,
    api: &Api,
    options: FencingOptions,
    agents: &Agents,
    published: &Published,
    inputs: mpsc::Sender<Input>,
) {
    let (identity, status) = (published.identity.clone(), published.fencing_file.clone());
    let reader = fencing::follow_file(options, agents.clone(), identity, status, inputs.clone());
    tasks.spawn("the reader of the fencing file", reader);

    let path = paths::only_config_map(paths::LEDGER);
    let (ledger, changes) = small_informer(api, published.clock, &path, &published.watches.ledger);
    tasks.spawn("the informer of the ledger", ledger.run());
    tasks.spawn("the reader of the ledger", fencing::follow_ledger(changes, inputs));
}

fn informer<T: Resource, M>(
    api: &Api,
    clock: Clock,
    path: &str,
    progress: &Arc<WatchProgress>,
    output: mpsc::Sender<M>,
    wrap: fn(Change<T>) -> Option<M>,
) -> Informer<T, M> {
    Informer {
        api: api.clone(),
        path: path.to_owned(),
        is_small: false,
        progress: progress.clone(),
        clock,
        output,
        wrap,
    }
}

fn small_informer<T: Resource>(
    api: &Api,
    clock: Clock,
    path: &str,
    progress: &Arc<WatchProgress>,
) -> (Informer<T, Change<T>>, mpsc::Receiver<Change<T>>) {
    let (output, changes) = mpsc::channel(SMALL_BACKLOG);
    (Informer { is_small: true, ..informer(api, clock, path, progress, output, Some) }, changes)
}

fn bound_pod(change: Change<Pod>) -> Option<Input> {
    match &change {
        Change::Listed(pod, _) | Change::Updated(pod) | Change::Deleted(pod) if pod.node.is_empty() => None,
        _ => Some(Input::Pod(change)),
    }
}
