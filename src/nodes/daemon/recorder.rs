//! Tells what happened: one log line for each decision, and the events and metrics that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::api::error::ApiError;
use crate::api::events::{EVICTION_CONTROLLER, Event, EventQueue, NODE_CONTROLLER, QueuedEvent, Severity, Subject};
use crate::api::paths;
use crate::base::text::printable;
use crate::base::time::{Now, brief};
use crate::model::{ConditionStatus, zone_name};
use crate::nodes::config::policy::Policy;
use crate::nodes::engine::{
    Action, DeviceRef, Disagreement, FencePhase, FenceView, FenceWrite, NodeHappening, NodeRef, Notice, Observation,
    Order, Outcome, PatchReason, Switch,
};
use crate::nodes::history::Happening;
use crate::nodes::report::{FENCING_CONTROLLER, ReportedDisagreement, ReportedZoneState};
use crate::runtime::logging::{self, LogLimiter};

use super::metrics::{ActionLabels, CauseLabels, RequestLabels, ZoneLabels};
use super::published::Published;
use super::steering::Rejection;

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

/// Whether the action's success gets a line in the log of decisions.
fn completes_decision(action: &Action) -> bool {
    match action {
        Action::MarkUnknown(_)
        | Action::PatchNode { .. }
        | Action::MarkPodNotReady(_)
        | Action::DeletePod(_)
        | Action::SwitchPower(..) => true,
        // An eviction is one decision, told when its DELETE is through.
        Action::MarkDisruptionTarget(_) => false,
        Action::Probe
        | Action::ProbeWrite(_)
        | Action::ReadLease(_)
        | Action::ListLeases
        | Action::ConfirmSilence(_)
        | Action::ConfirmTaints(_)
        | Action::ListEndpoints
        | Action::ReadPower(_)
        | Action::StoreLedger(_)
        | Action::ListAttachments => false,
    }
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
        self.published.metrics.requests.get_or_create(&RequestLabels { action: verb, result: ending.into() }).inc();
        match (ending, result) {
            (RequestResult::Skipped, _) if !matches!(action, Action::StoreLedger(_)) => {
                self.would(action.decision(), &action.object(), &action.reason())
            }
            (RequestResult::Done, _) if completes_decision(action) => {
                logging::decision(verb, &action.object(), &action.reason());
                self.written(action, now);
            }
            (RequestResult::Failed, Err(error)) => {
                let kind = error.code().map_or_else(|| error.to_string(), |code| code.to_string());
                self.request_failed(action, &kind, &error.to_string());
            }
            (_, Ok(Outcome::Failed(failure))) => self.request_failed(action, &failure.message, &failure.message),
            (RequestResult::Done | RequestResult::Skipped | RequestResult::Stale | RequestResult::Failed, _) => {
                tracing::debug!("{verb} {}: {ending}", printable(&action.object()));
            }
        }
        if let (Action::MarkPodNotReady(pod), RequestResult::Done | RequestResult::Failed) = (action, ending) {
            self.event(pod.into(), Severity::Warning, "NodeNotReady", "Node is not ready".into(), NODE_CONTROLLER, now);
        }
    }

    fn request_failed(&mut self, action: &Action, kind: &str, error: &str) {
        let verb = action.verb();
        let should_log = self.failures.entry(verb).or_default().allow(kind);
        if should_log && matches!(action, Action::ListEndpoints) {
            tracing::info!("pods are marked in their usual order, as EndpointSlices cannot be listed: {error}");
        } else if should_log {
            tracing::warn!("{verb} {} failed, and will be tried again: {error}", printable(&action.object()));
        }
    }

    /// Records this write's event or metric. Where the stock controller has one, it is the same.
    fn written(&mut self, action: &Action, now: Now) {
        let metrics = &self.published.metrics;
        match action {
            Action::MarkUnknown(verdict) if verdict.was == Some(ConditionStatus::True) => {
                let message = format!("Node {} status is now: NodeNotReady", verdict.node.name);
                self.event((&verdict.node).into(), Severity::Normal, "NodeNotReady", message, NODE_CONTROLLER, now);
            }
            Action::PatchNode { why: PatchReason::ZoneQueue(zone), .. } => {
                metrics.evictions.get_or_create(&ZoneLabels { zone: zone.clone() }).inc();
            }
            Action::PatchNode { node, why: PatchReason::Fence(FenceWrite::Taint, why), .. } => {
                let message = format!("Node {} is out of service: {why}", node.name);
                self.event(node.into(), Severity::Warning, "NodeFenced", message, FENCING_CONTROLLER, now);
            }
            Action::PatchNode { node, why: PatchReason::Fence(FenceWrite::Lift, why), .. } => {
                let message = format!("Node {} is back in service: {why}", node.name);
                self.event(node.into(), Severity::Normal, "FenceLifted", message, FENCING_CONTROLLER, now);
            }
            Action::SwitchPower(DeviceRef { node, outlet, .. }, switch) => {
                let (reason, state) =
                    if *switch == Switch::On { ("PowerOnSent", "on") } else { ("PowerOffSent", "off") };
                let message = format!("Told {} to power node {} {state}", outlet.agent, node.name);
                self.event(node.into(), Severity::Normal, reason, message, FENCING_CONTROLLER, now);
            }
            Action::DeletePod(eviction) => {
                metrics.pod_deletions.inc();
                metrics.pod_deletion_duration.observe(now.mono.since(eviction.deadline).as_secs_f64());
            }
            Action::Probe
            | Action::ProbeWrite(_)
            | Action::ReadLease(_)
            | Action::ListLeases
            | Action::ConfirmSilence(_)
            | Action::ConfirmTaints(_)
            | Action::MarkUnknown(_)
            | Action::PatchNode { .. }
            | Action::MarkPodNotReady(_)
            | Action::MarkDisruptionTarget(_)
            | Action::ListEndpoints
            | Action::ReadPower(_)
            | Action::StoreLedger(_)
            | Action::ListAttachments => {}
        }
    }

    pub fn notice(&mut self, notice: Notice, now: Now) {
        use Severity::{Normal, Warning};
        // A dry run's history is of what the controller in charge did, which our holds do not bind.
        let happening = Happening::of_notice(&notice, |node| self.published.zone_of(node));
        if let Some(happening) = happening.filter(|_| !self.published.settings.dry_run) {
            self.published.historian.record(happening, now.wall);
        }
        match notice {
            Notice::Registered(node) => {
                let message = format!("Node {0} event: Registered Node {0} in Controller", node.name);
                self.event((&node).into(), Normal, "RegisteredNode", message, NODE_CONTROLLER, now);
            }
            Notice::Removed(node) => {
                logging::decision("forget", &format!("node/{}", node.name), "it was deleted");
                let message = format!("Node {0} event: Removing Node {0} from Controller", node.name);
                self.event((&node).into(), Normal, "RemovingNode", message, NODE_CONTROLLER, now);
            }
            Notice::Held { node, hold, detail } => {
                logging::decision("hold", &format!("node/{}", node.name), &format!("{hold} ({detail})"));
                let message = format!("Eviction is held: {hold} ({detail})");
                self.event((&node).into(), Warning, "EvictionHeld", message, NODE_CONTROLLER, now);
            }
            Notice::Fence(node, FenceView { phase, detail }) => {
                logging::decision("fence-state", &format!("node/{}", node.name), &format!("{phase} ({detail})"));
                if let Some(reason) = warning_for(phase) {
                    self.event((&node).into(), Warning, reason, detail, FENCING_CONTROLLER, now);
                }
            }
            Notice::EvictionStarted(pod) => {
                let message = format!("Marking for deletion Pod {}/{}", pod.namespace, pod.name);
                self.event((&pod).into(), Normal, "TaintManagerEviction", message, EVICTION_CONTROLLER, now);
            }
            Notice::EvictionCancelled(pod) => {
                let id = format!("{}/{}", pod.namespace, pod.name);
                let reason = "no NoExecute taint gives it a deadline now";
                logging::decision("cancel-eviction", &format!("pod/{id}"), reason);
                let message = format!("Cancelling deletion of Pod {id}");
                self.event((&pod).into(), Normal, "TaintManagerEviction", message, EVICTION_CONTROLLER, now);
            }
            Notice::EvictionRefused { pod, cause } => {
                let message = format!("Cannot evict Pod {}/{}, and will keep trying: {cause}", pod.namespace, pod.name);
                self.event((&pod).into(), Warning, "EvictionRefused", message, EVICTION_CONTROLLER, now);
            }
            Notice::Zone { key, state, tally } => {
                let zone = zone_name(&key);
                let state = ReportedZoneState::from(state);
                tracing::info!("zone {zone:?} is {state}: {} of {} nodes unhealthy", tally.unhealthy, tally.counted);
            }
            Notice::FullDisruption(true) => {
                tracing::warn!("full disruption: no node is Ready, so NoExecute taints are lifted")
            }
            Notice::FullDisruption(false) => {
                tracing::info!("full disruption is over: every node gets a new grace period")
            }
            Notice::MassSilence(true) => {
                tracing::warn!("mass silence: most workers went quiet together, so their pods are left alone")
            }
            Notice::MassSilence(false) => {
                tracing::info!("mass silence is over: the nodes that it held get one more grace period")
            }
            Notice::Blind { cause } => {
                tracing::warn!(
                    "blind: the API server is not serving, so grace periods stand still: {}",
                    printable(&cause)
                )
            }
            Notice::ServedAgain { after } => {
                tracing::info!("the API server serves again: {} is added to every deadline", brief(after))
            }
            Notice::StockWasFirst { action, object, reason } => {
                self.would(action, &object, &format!("{reason}; stock was first"))
            }
            Notice::Disagreement(disagreement) => self.disagreement(disagreement, now),
        }
    }

    pub fn observation(&mut self, observation: Observation, policy: &Policy, leading: bool, now: Now) {
        let pause = || Subject::config_map(paths::SYSTEM_NAMESPACE, paths::PAUSE, "".into());
        let event = match &observation {
            Observation::Heartbeat { pool, gap, .. } => {
                self.published.note_gap(pool.and_then(|at| policy.pools.get(at)).map_or("", |pool| &pool.name), *gap);
                None
            }
            Observation::Paused { scope, found: false } => {
                Some((pause(), "Paused", format!("Paused {} {}{}", scope.nodes(), scope.end(), scope.note)))
            }
            Observation::Resumed(scope) => Some((pause(), "Resumed", format!("Resumed {}", scope.nodes()))),
            Observation::Node { node, what: NodeHappening::Released(note), .. } => {
                Some((node.into(), "Released", format!("Node {} was released{note}", node.name)))
            }
            Observation::Paused { found: true, .. } | Observation::Node { .. } => None,
        };
        if let Some((subject, reason, message)) = event.filter(|_| leading) {
            self.event(subject, Severity::Normal, reason, message, NODE_CONTROLLER, now);
        }
        if let Some(happening) = Happening::of_observation(observation) {
            self.published.historian.record(happening, now.wall);
        }
    }

    fn would(&mut self, action: &'static str, object: &str, reason: &str) {
        *self.skipped.entry(action).or_default() += 1;
        logging::decision(&format!("would {action}"), object, reason);
    }

    fn disagreement(&mut self, Disagreement { action, object, only, cause, detail }: Disagreement, now: Now) {
        let only: &str = only.into();
        tracing::warn!("disagree {action} {}: only {only}; {}", printable(&object), printable(&detail));
        self.published.metrics.disagreement_causes.get_or_create(&CauseLabels { cause }).inc();
        self.published.metrics.disagreements.get_or_create(&ActionLabels { action }).inc();
        self.published.note_disagreement(
            [action, only, cause],
            ReportedDisagreement { at: now.wall, action: action.into(), object, only: only.into(), detail },
        );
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
            let message = format!("The fencing file is rejected, and the last good one stays: {error}");
            self.event(subject, Severity::Warning, "FencingFileRejected", message, FENCING_CONTROLLER, now);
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
            .map(|it| (it.count, format!("{} only {}: {}", it.action, it.only, it.cause)));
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
        if self.published.settings.dry_run {
            return;
        }
        let queued = self.events.push(Event { subject, severity, reason, message, source }, now.wall);
        if !queued {
            self.published.metrics.events_dropped.inc();
        }
    }
}
