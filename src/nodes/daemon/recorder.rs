//! Tells what happened: one log line for each decision, and the events and metrics that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::error::ApiError;
use crate::api::events::{self, EVICTION_CONTROLLER, EventQueue, NODE_CONTROLLER, QueuedEvent, Severity, Subject};
use crate::api::paths;
use crate::base::text::printable;
use crate::base::time::{Now, brief};
use crate::model::{ConditionStatus, zone_name};
use crate::nodes::engine::{
    Action, ApiRead, ApiWrite, DeviceCall, DeviceRef, Disagreement, Engine, Event, FencePhase, FenceWrite, HoldCause,
    NodeEvent, NodeRef, Order, Outcome, PatchReason, Switch, Target,
};
use crate::nodes::report::{FENCING_CONTROLLER, ReportedDisagreement, WITNESS_CONTROLLER};
use crate::nodes::{history, words};
use crate::runtime::logging::{self, LogLimiter};

use super::published::Published;
use super::sources::Rejection;

impl From<&NodeRef> for Subject {
    fn from(node: &NodeRef) -> Self {
        Self { kind: "Node", namespace: None, name: node.name.clone(), uid: node.uid.clone() }
    }
}

/// How a request ended, as the log and the `result` label name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum RequestResult {
    Done,
    Skipped,
    Stale,
    Failed,
}

impl RequestResult {
    fn of(result: &Result<Outcome, ApiError>) -> Self {
        match result {
            Ok(Outcome::Done(_)) => Self::Done,
            Ok(Outcome::Skipped) => Self::Skipped,
            Ok(Outcome::Stale(_)) | Err(ApiError::Unsent) => Self::Stale,
            Ok(Outcome::Failed(_)) | Err(_) => Self::Failed,
        }
    }
}

/// Whether the action's success gets a line in the log. An eviction is one decision, told when its DELETE is through.
fn completes_decision(action: &Action) -> bool {
    use ApiWrite::{MarkDisruptionTarget, ProbeWrite, StoreLedger};
    action.is_write() && !matches!(action, Action::Write(MarkDisruptionTarget(_) | ProbeWrite(_) | StoreLedger(_)))
}

/// The reason of the event for a fence that is not going on. The other phases are told by their writes.
fn warning_for(phase: FencePhase) -> Option<&'static str> {
    match phase {
        FencePhase::Untrusted => Some("FenceDeviceUntrusted"),
        FencePhase::Failing => Some("FenceFailed"),
        FencePhase::Held => Some("FenceHeld"),
        FencePhase::Running => Some("FencedNodeRunning"),
        FencePhase::Watching
        | FencePhase::PoweringOff
        | FencePhase::Emptying
        | FencePhase::Off
        | FencePhase::PoweringOn
        | FencePhase::Returning => None,
    }
}

pub struct Recorder {
    published: Arc<Published>,
    events: EventQueue,
    /// One limiter for each verb, because an outage fails a thousand requests in the same way.
    failures: BTreeMap<&'static str, LogLimiter>,
    announced_rejection: Option<Rejection>,
    announced_file_error: Option<String>,
    /// A dry run's totals, by action.
    skipped: BTreeMap<&'static str, u64>,
}

impl Recorder {
    pub fn new(published: Arc<Published>) -> Self {
        Self {
            published,
            events: EventQueue::default(),
            failures: BTreeMap::new(),
            announced_rejection: None,
            announced_file_error: None,
            skipped: BTreeMap::new(),
        }
    }

    pub fn reply(&mut self, order: &Order, result: &Result<Outcome, ApiError>, now: Now) {
        let action = &order.action;
        let verb = action.verb();
        let ending = RequestResult::of(result);
        self.published.metrics.requests.get_or_create(&[("action", verb), ("result", ending.into())]).inc();
        match (ending, result) {
            (RequestResult::Skipped, _) if !matches!(action, Action::Write(ApiWrite::StoreLedger(_))) => {
                self.would(action.decision(), &action.target().to_string(), &action.reason())
            }
            (RequestResult::Done, _) if completes_decision(action) => {
                logging::decision(verb, &action.target().to_string(), &action.reason());
                self.written(action, now);
            }
            (RequestResult::Failed, Err(error)) => {
                let kind = error.code().map_or_else(|| error.to_string(), |code| code.to_string());
                self.request_failed(action, &kind, &error.to_string());
            }
            (_, Ok(Outcome::Failed(failure))) => self.request_failed(action, &failure.message, &failure.message),
            (RequestResult::Done | RequestResult::Skipped | RequestResult::Stale | RequestResult::Failed, _) => {
                tracing::debug!("{verb} {}: {ending}", printable(&action.target().to_string()));
            }
        }
        if let (Action::Write(ApiWrite::MarkPodNotReady(pod)), RequestResult::Done | RequestResult::Failed) =
            (action, ending)
        {
            self.event(pod.into(), Severity::Warning, "NodeNotReady", "Node is not ready".into(), NODE_CONTROLLER, now);
        }
    }

    fn request_failed(&mut self, action: &Action, kind: &str, error: &str) {
        let verb = action.verb();
        let should_log = self.failures.entry(verb).or_default().allow(kind);
        if matches!(action, Action::Write(ApiWrite::ReplaceEarly(_))) {
            let reason = format!("it keeps its ordinary time: {error}");
            logging::decision("replace-early-refused", &action.target().to_string(), &reason);
        } else if should_log && matches!(action, Action::Read(ApiRead::ListEndpoints)) {
            tracing::info!(
                "pods are set not ready without regard to Services, as EndpointSlices cannot be listed: {error}"
            );
        } else if should_log {
            tracing::warn!(
                "{verb} {} failed, and will be tried again: {error}",
                printable(&action.target().to_string())
            );
        }
    }

    /// Records this write's event or metric. Where the stock controller has one, it is the same.
    fn written(&mut self, action: &Action, now: Now) {
        let metrics = &self.published.metrics;
        match action {
            Action::Write(ApiWrite::MarkUnknown(verdict)) if verdict.was == Some(ConditionStatus::True) => {
                let message = format!("Node {} status is now: NodeNotReady", verdict.node.name);
                self.event((&verdict.node).into(), Severity::Normal, "NodeNotReady", message, NODE_CONTROLLER, now);
            }
            Action::Write(ApiWrite::PatchNode { why: PatchReason::ZoneQueue(zone), .. }) => {
                *metrics.evictions.lock().entry(zone.clone()).or_default() += 1;
            }
            Action::Write(ApiWrite::PatchNode {
                node,
                why: PatchReason::Fence(why @ FenceWrite::Taint { .. }),
                ..
            }) => {
                let message = format!("Node {} is out of service: {why}", node.name);
                self.event(node.into(), Severity::Warning, "NodeFenced", message, FENCING_CONTROLLER, now);
            }
            Action::Write(ApiWrite::PatchNode { node, why: PatchReason::Fence(why @ FenceWrite::Lift), .. }) => {
                let message = format!("Node {} is back in service: {why}", node.name);
                self.event(node.into(), Severity::Normal, "FenceLifted", message, FENCING_CONTROLLER, now);
            }
            Action::Device(DeviceRef { node, outlet, .. }, DeviceCall::Switch(switch)) => {
                let (severity, reason, state) = match switch {
                    Switch::On => (Severity::Normal, "PowerOnSent", "on"),
                    Switch::Off { .. } => (Severity::Warning, "PowerOffSent", "off"),
                };
                let message = format!("Told {} to power node {} {state}", outlet.agent, node.name);
                self.event(node.into(), severity, reason, message, FENCING_CONTROLLER, now);
            }
            Action::Write(write @ ApiWrite::MarkEndpointNotReady(pod)) => {
                let message = format!("Pod is set not ready: {write}");
                self.event(pod.into(), Severity::Warning, "NodeSuspect", message, WITNESS_CONTROLLER, now);
            }
            Action::Write(write @ ApiWrite::ReplaceEarly(pod)) => {
                let message = format!("Pod is evicted early: {write}");
                self.event(pod.into(), Severity::Normal, "ReplacedEarly", message, WITNESS_CONTROLLER, now);
            }
            Action::Write(ApiWrite::DeletePod(eviction)) => {
                metrics.pod_deletions.inc();
                metrics.pod_deletion_duration.observe(now.mono.since(eviction.deadline).as_secs_f64());
            }
            Action::Read(_) | Action::Write(_) | Action::Device(..) => {}
        }
    }

    pub fn record(&mut self, event: Event, engine: &Engine, now: Now) {
        use Severity::{Normal, Warning};
        let pause = || Subject::config_map(paths::SYSTEM_NAMESPACE, paths::PAUSE, "".into());
        match &event {
            Event::Node { node, what, .. } => self.node_event(node, what, engine, now),
            Event::Heartbeat { pool, gap, .. } => {
                let policy = engine.policy();
                self.published.note_gap(pool.and_then(|at| policy.pools.get(at)).map_or("", |pool| &pool.name), *gap);
            }
            Event::Paused { scope, found: false } if engine.is_leading() => {
                let message = format!("Paused {} {}{}", scope.nodes(), scope.end(), scope.note);
                self.event(pause(), Normal, "Paused", message, NODE_CONTROLLER, now);
            }
            Event::Resumed { scope, note } if engine.is_leading() => {
                self.event(
                    pause(),
                    Normal,
                    "Resumed",
                    format!("Resumed {}{note}", scope.nodes()),
                    NODE_CONTROLLER,
                    now,
                );
            }
            Event::Paused { .. } | Event::Resumed { .. } => {}
            Event::EvictionStarted(pod) => {
                let message = format!("Marking for deletion Pod {}", pod.full_name());
                self.event(pod.into(), Normal, "TaintManagerEviction", message, EVICTION_CONTROLLER, now);
            }
            Event::EvictionCancelled(pod) => {
                let reason = "no NoExecute taint gives it a deadline now";
                logging::decision("cancel-eviction", &Target::Pod(pod).to_string(), reason);
                let message = format!("Cancelling deletion of Pod {}", pod.full_name());
                self.event(pod.into(), Normal, "TaintManagerEviction", message, EVICTION_CONTROLLER, now);
            }
            Event::EvictionRefused { pod, cause } => {
                let message = format!("Cannot evict Pod {}, and will keep trying: {cause}", pod.full_name());
                self.event(pod.into(), Warning, "EvictionRefused", message, EVICTION_CONTROLLER, now);
            }
            Event::Zone { key, state, tally } => {
                tracing::info!(
                    "zone {:?} is {state}: {} of {} nodes unhealthy",
                    zone_name(key),
                    tally.unhealthy,
                    tally.counted
                );
            }
            Event::FullDisruption(true) => {
                tracing::warn!("full disruption: no node is Ready, so NoExecute taints are lifted")
            }
            Event::FullDisruption(false) => {
                tracing::info!("full disruption is over: every node gets a new grace period")
            }
            Event::MassSilence(true) => {
                tracing::warn!(
                    "mass silence: most workers lost their heartbeats together, so their pods are left alone"
                )
            }
            Event::MassSilence(false) => {
                tracing::info!("mass silence is over: the nodes that it held get one more grace period")
            }
            Event::Blind(trouble) => {
                let cause = HoldCause::Blind(trouble.clone()).to_string();
                tracing::warn!(
                    "API outage: kubelets are not being served, so grace periods stand still: {}",
                    printable(&cause)
                )
            }
            Event::ServedAgain { after } => {
                tracing::info!("the API server serves again: {} is added to every deadline", brief(*after))
            }
            Event::StockWasFirst { action, object, why } => {
                self.would(action, object, &format!("{why}; kube-controller-manager was first"))
            }
            Event::Disagreement(disagreement) => self.disagreement(disagreement, now),
        }
        if history::is_worth_recording(&event, !self.published.dry_run) {
            self.published.historian.record(event, now.wall);
        }
    }

    fn node_event(&mut self, node: &NodeRef, what: &NodeEvent, engine: &Engine, now: Now) {
        use Severity::{Normal, Warning};
        let (name, object) = (&node.name, Target::Node(node).to_string());
        let mut event =
            |severity, reason, message, source| self.event(node.into(), severity, reason, message, source, now);
        match what {
            NodeEvent::Registered => {
                let message = format!("Node {name} event: Registered Node {name} in Controller");
                event(Normal, "RegisteredNode", message, NODE_CONTROLLER);
            }
            NodeEvent::Deleted if engine.is_leading() && engine.settings().lifecycle => {
                logging::decision("forget", &object, "it was deleted");
                let message = format!("Node {name} event: Removing Node {name} from Controller");
                event(Normal, "RemovingNode", message, NODE_CONTROLLER);
            }
            NodeEvent::Held(held) => {
                logging::decision("hold", &object, &held.to_string());
                event(Warning, "EvictionHeld", format!("Eviction is held: {held}"), NODE_CONTROLLER);
            }
            NodeEvent::FencePhase(view) => {
                logging::decision("fence-state", &object, &format!("{} ({view})", view.phase));
                if let Some(reason) = warning_for(view.phase) {
                    event(Warning, reason, view.to_string(), FENCING_CONTROLLER);
                }
            }
            NodeEvent::Suspicion(suspicion) => {
                let words = words::suspicion(*suspicion);
                logging::decision("witness", &object, words);
                let (severity, reason) =
                    if suspicion.is_some() { (Warning, "NodeSuspect") } else { (Normal, "NodeAnswers") };
                event(severity, reason, format!("Node {name}: {words}"), WITNESS_CONTROLLER);
            }
            NodeEvent::Released(note) if engine.is_leading() => {
                event(Normal, "Released", format!("Node {name} was released{note}"), NODE_CONTROLLER)
            }
            _ => {}
        }
    }

    fn would(&mut self, action: &'static str, object: &str, reason: &str) {
        *self.skipped.entry(action).or_default() += 1;
        logging::decision(&format!("would {action}"), object, reason);
    }

    fn disagreement(&mut self, disagreement: &Disagreement, now: Now) {
        let Disagreement { action, object, why, .. } = disagreement;
        let (only, cause, detail) = (why.only(), why.cause(), disagreement.to_string());
        tracing::warn!("disagree {action} {}: only {}; {}", printable(object), words::side(only), printable(&detail));
        let (action_name, object) = ((*action).to_owned(), object.clone());
        let reported = ReportedDisagreement { at: now.wall, action: action_name, object, only: only.into(), detail };
        self.published.note_disagreement([action, only, cause], reported);
    }

    /// Each leader creates one event for a rejected policy.
    pub fn announce_rejected_policy(&mut self, leading: bool, now: Now) {
        let rejection = self.published.policy.rejection().filter(|_| leading);
        if rejection == self.announced_rejection {
            return;
        }
        if let Some(Rejection { error, consequence, uid }) = &rejection {
            let subject = Subject::config_map(paths::SYSTEM_NAMESPACE, paths::POLICY, uid.clone());
            let message = format!("The policy is rejected, and {consequence}: {error}");
            self.event(subject, Severity::Warning, "PolicyRejected", message, NODE_CONTROLLER, now);
        }
        self.announced_rejection = rejection;
    }

    /// The file is no object, so its event goes to the ledger's ConfigMap.
    pub fn announce_rejected_fencing_file(&mut self, leading: bool, now: Now) {
        let error = self.published.fencing_file.error().filter(|_| leading);
        if let Some(error) = error.as_ref().filter(|_| error != self.announced_file_error) {
            let subject = Subject::config_map(paths::SYSTEM_NAMESPACE, paths::LEDGER, "".into());
            self.event(subject, Severity::Warning, "FencingFileRejected", error.clone(), FENCING_CONTROLLER, now);
        }
        self.announced_file_error = error;
    }

    pub fn has_events(&self) -> bool {
        self.events.len() > 0
    }

    pub fn next_event(&mut self) -> Option<QueuedEvent> {
        self.events.pop()
    }

    pub fn event_failed(&mut self, error: &ApiError) {
        self.published.metrics.events_dropped.inc();
        let kind = error.code().map(|code| code.to_string()).unwrap_or_else(|| "no reply".to_owned());
        let should_log = self.failures.entry("event").or_default().allow(&kind);
        if should_log {
            tracing::warn!("cannot create events: {error}");
        }
    }

    pub fn drop_events(&mut self) {
        let dropped = std::mem::take(&mut self.events);
        self.published.metrics.events_dropped.inc_by(dropped.len() as u64);
    }

    pub fn dry_run_totals(&self) -> String {
        let list = |counts: Vec<(u64, String)>| {
            let each: Vec<String> = counts.iter().map(|(count, what)| format!("{count} {what}")).collect();
            let sum: u64 = counts.iter().map(|(count, _)| count).sum();
            if each.is_empty() { "0".to_owned() } else { format!("{sum} ({})", each.join(", ")) }
        };
        let actions = self.skipped.iter().map(|(action, count)| (*count, (*action).to_owned()));
        let causes = self
            .published
            .causes()
            .into_iter()
            .map(|it| (it.count, format!("{} only {}: {}", it.action, words::side(&it.only), it.cause)));
        format!("dry run totals: actions {}; disagreements {}", list(actions.collect()), list(causes.collect()))
    }

    fn event(
        &mut self,
        subject: Subject,
        severity: Severity,
        reason: &'static str,
        message: String,
        source: &'static str,
        now: Now,
    ) {
        if self.published.dry_run {
            return;
        }
        let queued = self.events.push(events::Event { subject, severity, reason, message, source }, now.wall);
        if !queued {
            self.published.metrics.events_dropped.inc();
        }
    }
}
