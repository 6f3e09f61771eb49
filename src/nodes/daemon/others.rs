//! Follows the other controllers: kube-controller-manager, whose flags stand in for those of ours that are not set, and
//! a nodepulse that is in charge while this one is a dry run or only fences.
//!
//! There is one report and one history, which are that nodepulse's. So is fencing, if it has power devices.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use crate::base::time::{Mono, Now};
use crate::model::{Change, ConfigMap};
use crate::nodes::config::settings::{LifecycleFlags, Settings};
use crate::nodes::engine::Input;
use crate::nodes::report::{self, Report};
use crate::nodes::status::gather::StockFlags;

use super::published::Published;
use super::steering::{ConfigMapState, next_state};

struct Controller {
    settings: Settings,
    has_devices: bool,
    /// When its last report is stale.
    until: Mono,
}

impl Controller {
    fn of(ConfigMapState { map, listed, .. }: ConfigMapState, now: Now) -> Option<Self> {
        let report = Report::parse(map?.data.get(report::KEY)?).ok()?;
        let settings = Settings::from(&report.settings);
        let written = if listed { now.restore(report.generated_at) } else { now.mono };
        let has_devices = report.fencing.is_some_and(|fencing| fencing.groups > 0);
        (!settings.is_beside_stock()).then_some(Self { settings, has_devices, until: written + report::STALE_AFTER })
    }
}

/// The ends of this replica's terms.
pub struct Terms {
    pub to_act: watch::Receiver<Mono>,
    pub to_report: watch::Receiver<Mono>,
}

/// Returns what is left of the lock's `term` beside a controller, and the task that keeps that current.
pub fn give_way(
    mut changes: mpsc::Receiver<Change<ConfigMap>>,
    mut term: watch::Receiver<Mono>,
    published: Arc<Published>,
) -> (Terms, impl Future<Output = ()>) {
    let (to_act, to_report) = (watch::Sender::new(Mono::LONG_AGO), watch::Sender::new(Mono::LONG_AGO));
    let terms = Terms { to_act: to_act.subscribe(), to_report: to_report.subscribe() };
    let clock = published.clock;
    let (states, mut state) = mpsc::channel(1);
    let read = async move {
        while let Some(state) = next_state(&mut changes).await {
            let Ok(()) = states.send(state).await else { return };
        }
    };
    let follow = async move {
        let Some(first) = state.recv().await else { return };
        let (mut controller, mut was_there) = (Controller::of(first, clock.now()), false);
        loop {
            controller.take_if(|it| clock.mono() >= it.until);
            published.set_controller(controller.as_ref().map(|it| it.settings.clone()));
            let (is_there, has_devices) = (controller.is_some(), controller.as_ref().is_some_and(|it| it.has_devices));
            if !std::mem::replace(&mut was_there, is_there) && is_there && !published.dry_run {
                let what = if has_devices { "fences and reports" } else { "reports, and has no power devices" };
                tracing::warn!(
                    "another nodepulse is in charge, which {what}: give it the fencing file, and remove this one"
                );
            }
            let own = *term.borrow_and_update();
            to_act.send_replace(if has_devices && !published.dry_run { Mono::LONG_AGO } else { own });
            to_report.send_replace(if is_there { Mono::LONG_AGO } else { own });
            let stale_at = controller.as_ref().map_or(Mono::NEVER, |it| it.until);
            tokio::select! {
                Some(state) = state.recv() => controller = Controller::of(state, clock.now()).or(controller),
                Ok(()) = term.changed() => {}
                () = sleep_until(clock.instant(stale_at)) => {}
            }
        }
    };
    (terms, async move { tokio::join!(read, follow).0 })
}

/// `is_listed` is cancelled once the engine has been told of the first list.
pub async fn follow_flags(
    mut changes: mpsc::Receiver<Change<StockFlags>>,
    own: LifecycleFlags,
    inputs: mpsc::Sender<Input>,
    published: Arc<Published>,
    is_listed: CancellationToken,
) {
    let without_stock = published.settings();
    let mut pods: Vec<StockFlags> = Vec::new();
    while let Some(change) = changes.recv().await {
        match change {
            Change::ListStarted => {
                pods.clear();
                continue;
            }
            Change::Listed(pod, _) => {
                pods.push(pod);
                continue;
            }
            Change::Updated(pod) => {
                pods.retain(|other| other.pod != pod.pod);
                pods.push(pod);
            }
            Change::Deleted(pod) => pods.retain(|other| other.pod != pod.pod),
            Change::ListFinished(..) => {}
        }
        // A mirror pod is missing for a while at each change of its manifest, so the last flags stay.
        if !pods.is_empty() {
            let settings = own.settings(StockFlags::lifecycle_flags(&pods), &without_stock);
            if published.set_stock(pods.clone(), settings.clone()) {
                tracing::info!("taking these flags from kube-controller-manager: [{}]", settings.inherited.join(" "));
                settings.too_short_for_mass_silence(settings.monitor_grace).inspect(|it| tracing::warn!("{it}"));
                let Ok(()) = inputs.send(Input::Settings(Box::new(settings))).await else { return };
            }
        }
        is_listed.cancel();
    }
}
