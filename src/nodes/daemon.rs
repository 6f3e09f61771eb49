//! `nodepulse run`: starts the informers, the election and the listener around the main loop.

mod execute;
mod fencing;
mod historian;
mod lookout;
mod main_loop;
mod metrics;
mod published;
mod recorder;
mod reporter;
pub mod requests;
mod routes;
pub mod steering;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::mpsc;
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
use super::config::settings::Settings;
use super::engine::Input;
use super::scheduler::RateLimit;

use self::execute::Executor;
use self::lookout::Lookout;
use self::main_loop::{MainLoop, Sources};
use self::published::Published;

pub use self::fencing::FencingOptions;

const INPUT_BACKLOG: usize = 512;
const CONFIG_MAP_BACKLOG: usize = 4;

pub struct Options {
    pub target: Target,
    pub settings: Settings,
    /// `None` leads without a lock.
    pub election: Option<Election>,
    pub rate_limit: Option<RateLimit>,
    pub listener: Listener,
    pub agents: Agents,
    pub fencing: Option<FencingOptions>,
}

pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    let Options { target, settings, election, rate_limit, listener, agents, fencing } = options;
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
    let (lookout, reader) = Lookout::new(bulk.another());
    tasks.spawn("the page's reader", reader);
    let shown = published.clone();
    listener.serve(move |path| routes::answer(path, shown.clone(), lookout.clone()))?;

    let (sender, inputs) = mpsc::channel(INPUT_BACKLOG);
    start_informers(&mut tasks, &urgent, &bulk, &published, sender.clone());
    if let Some(options) = fencing {
        start_fencing(&mut tasks, &urgent, options, &agents, &published, sender);
    }
    let (leadership, lock_writes) =
        Leadership::start(urgent.clone(), election, published.identity.clone(), published.clock);
    let historian = published.historian.clone();
    if settings.dry_run {
        tasks.spawn("the historian", historian.keep_in_memory(published.clock));
    } else {
        tasks.spawn("the historian", historian.keep_stored(bulk.clone(), published.clock, leadership.term()));
        tasks.spawn("the reporter", reporter::keep_reporting(bulk.clone(), published.clone(), leadership.term()));
    }

    let executor = Executor {
        urgent,
        bulk,
        agents,
        watches: published.watches.clone(),
        probe_timeout: settings.probe_timeout(),
        last_slow_node_write: Default::default(),
    };
    let sources = Sources { inputs, lock_writes, term: leadership.term() };
    let main_loop = MainLoop::new(executor, published, rate_limit).run(sources, shutdown);
    let recorder = leadership.resign_after(tasks, main_loop).await?;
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

    let (output, changes) = mpsc::channel(CONFIG_MAP_BACKLOG);
    let policy = informer(urgent, clock, &paths::only_config_map(paths::POLICY), &watches.policy, output, Some);
    tasks.spawn("the informer of the policy", policy.run());
    let reader = steering::follow_policy(
        changes,
        inputs.clone(),
        urgent.clone(),
        published.policy.clone(),
        published.settings.clone(),
    );
    tasks.spawn("the reader of the policy", reader);

    let (output, changes) = mpsc::channel(CONFIG_MAP_BACKLOG);
    let pause = informer(urgent, clock, &paths::only_config_map(paths::PAUSE), &watches.pause, output, Some);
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

    let (output, changes) = mpsc::channel(CONFIG_MAP_BACKLOG);
    let path = paths::only_config_map(paths::LEDGER);
    let ledger = informer(api, published.clock, &path, &published.watches.ledger, output, Some);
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
    Informer { api: api.clone(), path: path.to_owned(), progress: progress.clone(), clock, output, wrap }
}

fn bound_pod(change: Change<Pod>) -> Option<Input> {
    match &change {
        Change::Listed(pod, _) | Change::Updated(pod) | Change::Deleted(pod) if pod.node.is_empty() => None,
        _ => Some(Input::Pod(change)),
    }
}
