//! `nodepulse run`: starts the informers, the election and the listener around the main loop.

mod execute;
mod main_loop;
mod metrics;
mod published;
mod recorder;
mod reporter;
pub mod requests;
mod routes;
mod steering;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::api::client::Api;
use crate::api::informer::{Informer, WatchProgress};
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::api::wire::Resource;
use crate::base::time::Mono;
use crate::leader::driver::{self, Driver, Election};
use crate::model::{Change, Pod};
use crate::runtime::clock::Clock;
use crate::runtime::listener::Listener;

use super::config::settings::Settings;
use super::engine::Input;
use super::scheduler::throttle::RateLimit;

use self::execute::Executor;
use self::main_loop::{MainLoop, Sources};
use self::published::Published;

const INPUT_BACKLOG: usize = 512;

pub struct Options {
    pub target: Target,
    pub settings: Settings,
    /// `None` leads without a lock.
    pub election: Option<Election>,
    pub rate_limit: Option<RateLimit>,
    pub listener: Listener,
}

pub async fn run(options: Options, shutdown: CancellationToken) -> Result<()> {
    let Options { target, settings, election, rate_limit, listener } = options;
    let (urgent, bulk) = (Api::connect(&target).await?, Api::connect(&target).await?);
    let published = Arc::new(Published::new(Clock::start(), driver::identity(), settings.clone()));
    let mode = if settings.dry_run { ", as a dry run that writes nothing" } else { "" };
    tracing::info!("nodepulse {} is starting with {}{mode}", env!("CARGO_PKG_VERSION"), target.describe());
    listener.serve(routes::router(published.clone()))?;

    let (mut background, resign) = (JoinSet::new(), CancellationToken::new());
    let inputs = start_informers(&mut background, &urgent, &bulk, &published);
    let (elections, term, lock_writes) = match election {
        Some(election) => {
            let (driver, term, lock_writes) =
                Driver::new(urgent.clone(), election, published.identity.clone(), published.clock);
            (Some(tokio::spawn(driver.run(resign.clone()))), term, lock_writes)
        }
        None => (None, watch::channel(Mono::NEVER).1, mpsc::channel(1).1),
    };
    if !settings.dry_run {
        background.spawn(reporter::keep_reporting(bulk.clone(), published.clone(), term.clone()));
    }

    let executor =
        Executor { urgent, bulk, watches: published.watches.clone(), probe_timeout: settings.probe_timeout() };
    let main_loop = MainLoop::new(executor, published, rate_limit).run(Sources { inputs, lock_writes, term }, shutdown);
    let recorder = tokio::select! {
        recorder = main_loop => recorder,
        // Without one of its informers the controller would look healthy and be wrong.
        Some(ended) = background.join_next() => anyhow::bail!("a background task ended: {ended:?}"),
    };
    background.shutdown().await;
    resign.cancel();
    if let Some(elections) = elections {
        elections.await?;
    }
    if settings.dry_run {
        tracing::info!("{}", recorder.dry_run_totals());
    }
    Ok(())
}

fn start_informers(
    tasks: &mut JoinSet<()>,
    urgent: &Api,
    bulk: &Api,
    published: &Arc<Published>,
) -> mpsc::Receiver<Input> {
    fn informer<T: Resource, M>(
        (api, published): (&Api, &Published),
        path: &str,
        progress: &Arc<WatchProgress>,
        output: mpsc::Sender<M>,
        wrap: fn(Change<T>) -> Option<M>,
    ) -> Informer<T, M> {
        Informer {
            api: api.clone(),
            path: path.to_owned(),
            progress: progress.clone(),
            clock: published.clock,
            output,
            wrap,
        }
    }
    let (inputs, received) = mpsc::channel(INPUT_BACKLOG);
    let ((policy, policy_changes), (pause, pause_changes)) = (mpsc::channel(4), mpsc::channel(4));
    let (watches, quick) = (&published.watches, (urgent, &**published));
    tasks
        .spawn(informer(quick, paths::NODES, &watches.nodes, inputs.clone(), |change| Some(Input::Node(change))).run());
    tasks.spawn(
        informer(quick, paths::NODE_LEASES, &watches.leases, inputs.clone(), |change| Some(Input::Lease(change))).run(),
    );
    tasks.spawn(informer((bulk, published), paths::PODS, &watches.pods, inputs.clone(), bound_pod).run());
    tasks.spawn(informer(quick, &paths::only_config_map(paths::POLICY), &watches.policy, policy, Some).run());
    tasks.spawn(informer(quick, &paths::only_config_map(paths::PAUSE), &watches.pause, pause, Some).run());
    tasks.spawn(steering::follow_policy(policy_changes, inputs.clone(), urgent.clone(), published.policy.clone()));
    tasks.spawn(steering::follow_pause(pause_changes, inputs));
    received
}

fn bound_pod(change: Change<Pod>) -> Option<Input> {
    match &change {
        Change::Listed(pod, _) | Change::Updated(pod) | Change::Deleted(pod) if pod.node.is_empty() => None,
        _ => Some(Input::Pod(change)),
    }
}
