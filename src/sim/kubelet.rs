//! One simulated kubelet: a Lease loop, a status loop, and a loop that applies faults between their writes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use chrono::Utc;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::api::client::{Call, Patch, optional};
use crate::api::error::ApiError;
use crate::api::paths;
use crate::base::backoff::Backoff;
use crate::base::time::{Wall, elapsed, rfc3339_micros};
use crate::model::{Name, Uid, Version};
use crate::runtime::logging::LogLimiter;

use super::pod_workers::PodWorkers;
use super::port::Port;
use super::seen::SeenNode;
use super::{APPLIED_ANNOTATION, ConditionType, Error, Event, Fault, Shared, manifests};

const RENEWAL_TRIES: u32 = 5;
const RENEWAL_JITTER: f64 = 0.04;
const RETRY: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(7) };
const STATUS_REPORT: Duration = Duration::from_secs(300);

pub struct Kubelet {
    pub name: Name,
    pub uid: Uid,
    shared: Arc<Shared>,
    /// Each write holds this for reading, so a change of fault waits for the writes in flight.
    behaviour: RwLock<Fault>,
    node: watch::Sender<SeenNode>,
    applied: watch::Sender<Applied>,
    /// `None` until the first renewal has been tried.
    first_renewal: watch::Sender<Option<Result<(), ApiError>>>,
    pub pods: PodWorkers,
    port: Option<tokio::sync::Mutex<Port>>,
    memory: Mutex<Memory>,
    retired: CancellationToken,
}

#[derive(Default)]
struct Applied {
    /// The newest version of the node whose annotation was dealt with.
    version: Version,
    /// The annotation of the fault in force.
    fault: Option<String>,
}

/// The next change of a fault that runs its course.
#[derive(Clone, Copy)]
struct Turn {
    at: Instant,
    to: Fault,
    of: Fault,
}

impl Turn {
    /// How a kubelet behaves when it is given this fault, and what follows.
    fn first(fault: Fault) -> (Fault, Option<Self>) {
        let resumes_after = |span| Some(Self { at: Instant::now() + span, to: Fault::Resume, of: fault });
        match fault {
            Fault::Flap(span) => (Fault::Stall, resumes_after(span)),
            Fault::Reboot(span) => (Fault::DeadMachine, resumes_after(span)),
            Fault::SlowReturn(span) => (fault, resumes_after(span)),
            _ => (fault, None),
        }
    }

    fn next(self) -> Option<Self> {
        let Fault::Flap(span) = self.of else { return None };
        Some(Self {
            at: self.at + span,
            to: if self.to == Fault::Stall { Fault::Resume } else { Fault::Stall },
            ..self
        })
    }
}

struct Memory {
    lease: Option<Value>,
    last_heartbeat: Wall,
    next_status_report: Instant,
    /// The condition that the last post raised.
    raised: Option<ConditionType>,
    /// The ID of a boot that has yet to be posted.
    new_boot: Option<String>,
    errors: LogLimiter,
}

impl Kubelet {
    pub fn new(shared: Arc<Shared>, node: SeenNode, address: Ipv4Addr, port: Option<Port>) -> Self {
        let memory = Memory {
            lease: None,
            last_heartbeat: Utc::now(),
            next_status_report: after_change(),
            raised: None,
            new_boot: None,
            errors: LogLimiter::default(),
        };
        Self {
            name: node.node.name.clone(),
            uid: node.node.uid.clone(),
            pods: PodWorkers::new(shared.clone(), address),
            shared,
            behaviour: RwLock::default(),
            node: watch::Sender::new(node),
            applied: watch::Sender::default(),
            first_renewal: watch::Sender::default(),
            port: port.map(Into::into),
            memory: Mutex::new(memory),
            retired: CancellationToken::new(),
        }
    }

    /// `phase`, from 0 to 1, spreads the kubelets over the interval.
    pub async fn run(self: Arc<Self>, phase: f64) {
        let first = Instant::now() + self.shared.options.renew_interval.mul_f64(phase);
        let loops = async { tokio::join!(self.keep_renewing(first), self.keep_status(first), self.follow_faults()) };
        self.retired.run_until_cancelled(loops).await;
    }

    /// Its node is gone, so the name is no longer ours to write to.
    pub fn retire(&self) {
        self.retired.cancel();
    }

    pub async fn silence(&self) {
        let _no_writes = self.behaviour.write().await;
        self.retire();
    }

    pub fn see_node(&self, seen: SeenNode) {
        if seen.node.uid != self.uid {
            return self.retire();
        }
        self.node.send_if_modified(|held| {
            let is_newer = seen.node.version > held.node.version;
            if is_newer {
                *held = seen;
            }
            is_newer
        });
    }

    pub async fn first_renewal(&self) -> Result<(), Error> {
        let mut results = self.first_renewal.subscribe();
        let result = results.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or(Ok(())).map_err(Error::doing(format!("create the Lease of {}", self.name)))
    }

    pub async fn fault_applied_after(&self, version: Version) -> Option<String> {
        self.applied.subscribe().wait_for(|applied| applied.version >= version).await.ok()?.fault.clone()
    }

    async fn keep_renewing(&self, mut due: Instant) {
        let interval = self.shared.options.renew_interval;
        self.first_renewal.send_replace(Some(self.renew(*self.behaviour.read().await).await));
        due = due.max(Instant::now());
        loop {
            sleep_until(due).await;
            let mut failures = 0;
            loop {
                let behaviour = self.behaviour.read().await;
                let renews = behaviour.renews();
                let result = self.renew(*behaviour).await;
                drop(behaviour);
                let late = due.elapsed();
                if renews && late > interval / 2 {
                    self.shared.late_renewals.fetch_add(1, Ordering::Relaxed);
                    (self.shared.tell)(Event::Late {
                        node: self.name.clone(),
                        late_seconds: late.as_millis() as f64 / 1000.0,
                    });
                }
                if self.succeeded("renew the Lease", result) {
                    break;
                }
                sleep(RETRY.after(failures)).await;
                failures = failures.saturating_add(1);
            }
            due = next_turn(due, interval.mul_f64(1.0 + RENEWAL_JITTER * fastrand::f64()), Instant::now());
        }
    }

    async fn renew(&self, behaviour: Fault) -> Result<(), ApiError> {
        let mut result = Ok(());
        for _ in (0..RENEWAL_TRIES).filter(|_| behaviour.renews()) {
            result = self.put_lease(behaviour).await;
            if !result.as_ref().is_err_and(|error| error.may_be_stale() || error.is_not_found()) {
                break;
            }
        }
        result
    }

    /// After any failure the last copy is forgotten, so the next try reads the Lease first.
    async fn put_lease(&self, behaviour: Fault) -> Result<(), ApiError> {
        let api = &self.shared.api;
        let path = paths::node_lease(&self.name);
        let last_copy = self.memory.lock().lease.take();
        let mut lease = match last_copy {
            Some(lease) => lease,
            None => {
                let mut lease = manifests::lease(&self.shared.options, &self.name, &self.uid);
                if let Some(stored) = optional(api.json(Call::get(&path)).await)? {
                    // Before the first renewal, a Lease of another owner is a leftover. Later it means that our
                    // node was replaced.
                    let owner = stored["metadata"]["ownerReferences"][0]["uid"].as_str();
                    if self.first_renewal.borrow().is_some() && owner.is_some_and(|owner| Uid::from(owner) != self.uid)
                    {
                        self.retire();
                        return Ok(());
                    }

                    lease["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                }
                lease
            }
        };
        lease["spec"]["renewTime"] = rfc3339_micros(behaviour.clock()).into();
        let written: crate::model::Lease = api.object(Call::write(Method::PUT, path, &lease)).await?;
        lease["metadata"]["resourceVersion"] = written.version.to_string().into();
        let mut memory = self.memory.lock();
        memory.lease = Some(lease);
        memory.last_heartbeat = Utc::now();
        Ok(())
    }

    async fn keep_status(&self, mut due: Instant) {
        let mut next_exit = None;
        loop {
            let _ = timeout_at(next_exit.map_or(due, |exit| due.min(exit)), self.pods.urgent.notified()).await;
            if Instant::now() >= due {
                due = next_turn(due, self.shared.options.renew_interval, Instant::now());
                self.succeeded("post the node's status", self.sync_status(*self.behaviour.read().await).await);
            }
            let began = self.behaviour.read().await.clock();
            next_exit = self.pods.next_exit(began).and_then(|exit| Instant::now().checked_add(elapsed(began, exit)));
            for uid in self.pods.with_chores() {
                let behaviour = self.behaviour.read().await;
                if behaviour.posts_pods() {
                    self.succeeded("update a pod", self.pods.do_chore(&uid, behaviour.clock()).await);
                }
            }
        }
    }

    async fn sync_status(&self, behaviour: Fault) -> Result<(), ApiError> {
        let node = self.node.borrow().node.clone();
        let (raised, new_boot, next_report) = {
            let memory = self.memory.lock();
            (memory.raised, memory.new_boot.clone(), memory.next_status_report)
        };
        let differs = manifests::status_differs(&node, behaviour, raised) || new_boot.is_some();
        let due = behaviour == Fault::StatusOnly || Instant::now() >= next_report;
        if !behaviour.posts_node() || !(differs || due) {
            return Ok(());
        }
        let conditions = manifests::node_conditions(Some(&node), behaviour, raised, behaviour.clock());
        let mut patch = json!({"metadata": {"uid": self.uid.to_string()}, "status": {"conditions": conditions}});
        if let Some(boot) = &new_boot {
            patch["status"]["nodeInfo"] = json!({"bootID": boot});
        }
        let call = Call::patch(Patch::Strategic, format!("{}/status", paths::node(&self.name)), &patch);
        self.see_node(self.shared.api.object(call).await?);
        let mut memory = self.memory.lock();
        memory.last_heartbeat = Utc::now();
        memory.next_status_report = if differs { after_change() } else { Instant::now() + STATUS_REPORT };
        memory.raised = behaviour.raised_condition();
        memory.new_boot = None;
        Ok(())
    }

    async fn follow_faults(&self) {
        let mut nodes = self.node.subscribe();
        let mut annotation = None;
        let mut in_force = None;
        let mut turn: Option<Turn> = None;
        loop {
            let SeenNode { node, fault: wanted } = nodes.borrow_and_update().clone();
            if wanted != annotation {
                match wanted.as_deref().unwrap_or_default().parse() {
                    Ok(fault) => {
                        turn = self.begin(fault).await;
                        self.acknowledge(wanted.as_deref()).await;
                        in_force.clone_from(&wanted);
                    }
                    Err(Error(message)) => (self.shared.tell)(Event::Error { node: self.name.clone(), message }),
                }
                annotation = wanted;
            }
            self.applied.send_replace(Applied { version: node.version, fault: in_force.clone() });
            let turn_at = turn.map_or_else(|| Instant::now() + STATUS_REPORT, |turn| turn.at);
            let timed_out = timeout_at(turn_at, nodes.changed()).await.is_err();
            if let Some(due) = turn.filter(|_| timed_out) {
                self.behave(due.to).await;
                turn = due.next();
            }
        }
    }

    /// Whatever ends a reboot's time off, the machine comes back under its new boot ID.
    async fn begin(&self, fault: Fault) -> Option<Turn> {
        let (behaviour, turn) = Turn::first(fault);
        self.behave(behaviour).await;
        let Fault::Reboot(off_for) = fault else { return turn };
        self.memory.lock().new_boot = Some(manifests::new_boot_id());
        if off_for.is_zero() {
            self.behave(Fault::Resume).await;
        }
        turn.filter(|_| !off_for.is_zero())
    }

    /// Acts on the new behaviour at once, so that it shows in the API by the time it is acknowledged.
    async fn behave(&self, fault: Fault) {
        let mut behaviour = self.behaviour.write().await;
        let boots = self.memory.lock().new_boot.is_some() && fault.posts_pods() && !behaviour.posts_pods();
        *behaviour = fault;
        if let Some(port) = &self.port
            && let Err(error) = port.lock().await.behave(fault).await
        {
            (self.shared.tell)(Event::Error {
                node: self.name.clone(),
                message: format!("cannot set its port: {error}"),
            });
        }
        self.succeeded("renew the Lease", self.renew(fault).await);
        self.succeeded("post the node's status", self.sync_status(fault).await);
        if boots {
            self.succeeded("restart the pods", self.pods.restart_all(&self.name, fault.clock()).await);
        }
        self.pods.urgent.notify_one();
    }

    async fn acknowledge(&self, value: Option<&str>) {
        let patch = json!({"metadata": {"uid": self.uid.to_string(), "annotations": {APPLIED_ANNOTATION: value}}});
        loop {
            let result = self.shared.api.call(Call::patch(Patch::Merge, paths::node(&self.name), &patch)).await;
            if self.succeeded("acknowledge the fault", result) {
                break;
            }
            sleep(RETRY.first).await;
        }
        let last_heartbeat = rfc3339_micros(self.memory.lock().last_heartbeat);
        (self.shared.tell)(Event::Fault {
            node: self.name.clone(),
            fault: value.unwrap_or("resume").to_owned(),
            last_heartbeat,
        });
    }

    /// Reports a failure, unless it has just been reported.
    fn succeeded(&self, doing: &str, result: Result<(), ApiError>) -> bool {
        let Err(error) = result else { return true };
        let message = format!("cannot {doing}: {error}");
        if self.memory.lock().errors.allow(&message) {
            (self.shared.tell)(Event::Error { node: self.name.clone(), message });
        }
        false
    }
}

/// The first wait after a change varies by half, which keeps kubelets from reporting in step.
fn after_change() -> Instant {
    Instant::now() + STATUS_REPORT.mul_f64(0.5 + fastrand::f64())
}

/// Missed turns are skipped whole, so kubelets that were held up together are spread out again afterwards.
fn next_turn(due: Instant, interval: Duration, now: Instant) -> Instant {
    let missed = now.duration_since(due).div_duration_f64(interval).floor();
    due + interval.mul_f64(missed + 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kubelet_keeps_its_place_in_the_interval_after_a_freeze() {
        let start = Instant::now();
        let seconds = Duration::from_secs;
        for (due, now, next) in [(3, 3, 13), (3, 12, 13), (3, 95, 103), (7, 95, 97)] {
            assert_eq!(next_turn(start + seconds(due), seconds(10), start + seconds(now)), start + seconds(next));
        }
    }
}
