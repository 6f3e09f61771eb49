//! The next step for one node, worked out from present state alone. Nothing here changes anything.

use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::{ConditionStatus, Node};

use super::Engine;
use super::holds::Harm;
use super::protocol::{Action, Eviction, Gate, NodePatch, PatchReason, RunningTaint, Tolerance, Verdict};
use super::state::Job;
use super::state::NodeRecord;
use super::state::PodRecord;
use super::taints::{self, NoExecute};

/// How long a read of the Node and the pause justifies a deletion.
pub const DELETION_EVIDENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Step {
    /// Look again then. `NEVER` means that only an input can change the answer.
    Wait(Mono),
    Read(Action),
    /// With the sending of the live read that justifies it, and how long that lasts.
    Write(Action, Option<(Mono, Duration)>),
}

const NOTHING: Step = Step::Wait(Mono::NEVER);

impl Step {
    pub fn wake(&self) -> Mono {
        if let Self::Wait(at) = self { *at } else { Mono::NEVER }
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read(_))
    }

    pub fn is_write(&self) -> bool {
        matches!(self, Self::Write(..))
    }
}

fn is_fresh(read: Mono, not_before: Mono, lasts: Duration, now: Now) -> bool {
    read >= not_before && now.mono < read + lasts
}

impl Engine {
    pub(super) fn step(&self, job: Job, record: &NodeRecord, now: Now) -> Step {
        match job {
            Job::Verdict => self.verdict_step(record, now),
            Job::Patch => self.patch_step(record, now),
            Job::Mark | Job::RetryMark => self.mark_step(record, job == Job::RetryMark, now),
            Job::Evict | Job::RetryEvict => self.eviction_step(record, job == Job::RetryEvict, now),
        }
    }

    pub(super) fn grace(&self, record: &NodeRecord) -> Duration {
        match record.node().ready {
            None => self.state.controls.settings().startup_grace,
            Some(_) => self
                .pool(record)
                .and_then(|pool| pool.grace_period)
                .unwrap_or(self.state.controls.settings().monitor_grace),
        }
    }

    pub(super) fn unknown_at(&self, record: &NodeRecord) -> Mono {
        self.state.uptime.deadline(record.health.probe_timestamp(), self.grace(record))
    }

    fn verdict_step(&self, record: &NodeRecord, now: Now) -> Step {
        let node = record.node();
        if !self.state.controls.settings().lifecycle
            || node.is_unknown()
            || self.state.cluster.filled_at().is_none()
            || self.state.uptime.blind_since().is_some()
        {
            return NOTHING;
        }
        let deadline = self.unknown_at(record);
        let due = deadline.max(record.requests.verdict().free_at());
        if now.mono < due {
            return Step::Wait(due);
        }
        let (read, lasts) = (record.requests.evidence().lease, self.state.controls.settings().read_validity());
        if !is_fresh(read, deadline, lasts, now) {
            return Step::Read(Action::ReadLease(node.into()));
        }
        // In the kubelet's order, which a patch would otherwise change.
        let conditions = [
            ("MemoryPressure", node.memory_pressure),
            ("DiskPressure", node.disk_pressure),
            ("PIDPressure", node.pid_pressure),
            ("Ready", node.status()),
        ];
        let changing = conditions.into_iter().filter(|(_, status)| *status != Some(ConditionStatus::Unknown));
        let verdict = Verdict {
            node: node.into(),
            was: node.status(),
            created: node.created,
            conditions: changing.map(|(kind, status)| (kind, status.is_some())).collect(),
            silent_for: now.mono.since(record.health.silent_since()),
            grace: self.grace(record),
        };
        Step::Write(Action::MarkUnknown(verdict), Some((read, lasts)))
    }

    /// `None` unless the node lacks a NoExecute taint that its Ready condition calls for.
    pub(super) fn taint_gate(&self, record: &NodeRecord, now: Now) -> Option<Gate> {
        let trouble = record
            .node()
            .lifecycle_taint()
            .filter(|_| self.state.controls.settings().lifecycle && !record.requests.no_execute_skipped())?;
        record.node().lifecycle_no_execute().is_none().then(|| self.gate(record, Harm::Taint(trouble), now))
    }

    /// The patch that needs no token.
    pub(super) fn wanted_patch(&self, node: &Node, released_past_holds: bool, now: Now) -> (NodePatch, PatchReason) {
        let (no_execute, why) = if released_past_holds {
            (NoExecute::Add, PatchReason::Released)
        } else if self.state.zones.in_full_disruption() && !node.is_released() && node.lifecycle_no_execute().is_some()
        {
            (NoExecute::Lift, PatchReason::FullDisruption)
        } else {
            (NoExecute::Maintain, PatchReason::Conditions(node.status()))
        };
        (taints::patch_for(node, no_execute, now.wall), why)
    }

    fn patch_step(&self, record: &NodeRecord, now: Now) -> Step {
        let node = record.node();
        if !self.state.controls.settings().lifecycle || !self.state.cluster.nodes_are_listed() {
            return NOTHING;
        }
        let released = node.is_released() && self.taint_gate(record, now).is_some_and(|gate| gate.opens <= now.mono);
        let (patch, why) = self.wanted_patch(node, released, now);
        match record.requests.patch().free_at() {
            _ if patch.is_empty() => NOTHING,
            free_at if now.mono < free_at => Step::Wait(free_at),
            _ => Step::Write(Action::PatchNode { node: node.into(), patch, why }, None),
        }
    }

    /// From when an Unknown node is silent. One that was heard after its verdict gets a whole grace period again.
    /// Otherwise half of one is enough, and guards against a wrong verdict of somebody else's.
    pub(super) fn silent_at(&self, record: &NodeRecord) -> Mono {
        let grace = self.grace(record);
        let span = if record.health.heard_since_unknown() {
            grace
        } else {
            grace.min(self.state.controls.settings().quiet_after())
        };
        self.state.uptime.deadline(record.health.silent_since(), span)
    }

    /// `None` unless the node is Unknown and has a Ready pod.
    pub(super) fn mark_gate(&self, record: &NodeRecord, now: Now) -> Option<Gate> {
        let node = record.node();
        let wanted = self.state.controls.settings().lifecycle
            && node.is_unknown()
            && self.state.pods.on(&node.name).iter().any(|pod| pod.pod().ready);
        wanted.then(|| self.gate(record, Harm::MarkPods, now))
    }

    fn mark_step(&self, record: &NodeRecord, retry: bool, now: Now) -> Step {
        let Some(gate) = self.mark_gate(record, now) else { return NOTHING };
        let allowed = gate.opens.max(self.silent_at(record));
        let ready_pods = self
            .state
            .pods
            .on(&record.node().name)
            .iter()
            .filter(|pod| pod.pod().ready && pod.mark_retry().has_failed() == retry);
        let next = ready_pods.map(|pod| (pod.free_at(pod.mark_retry()), pod)).min_by_key(|(free_at, _)| *free_at);
        let Some((free_at, pod)) = next else { return NOTHING };
        if now.mono < allowed.max(free_at) {
            return Step::Wait(allowed.max(free_at));
        }
        let (read, lasts) = (
            record.requests.evidence().lease.min(record.requests.evidence().node),
            self.state.controls.settings().read_validity(),
        );
        if is_fresh(read, allowed.max(record.requests.evidence().ready_pod_seen), lasts, now) {
            Step::Write(Action::MarkPodNotReady(pod.pod().clone()), Some((read, lasts)))
        } else {
            confirm(record, Action::ConfirmSilence(record.node().into()), now)
        }
    }

    /// The taints that pods are evicted for. One that we are about to remove from a Ready node is not among them.
    pub(super) fn evicting_taints<'a>(
        &self,
        record: &'a NodeRecord,
    ) -> impl Iterator<Item = &'a RunningTaint> + use<'a> {
        let (enabled, recovered) = (
            self.state.controls.settings().eviction,
            self.state.controls.settings().lifecycle && record.node().is_ready(),
        );
        record.taints().iter().filter(move |taint| enabled && !(recovered && taint.lifecycle().is_some()))
    }

    pub(super) fn tolerance(&self, record: &NodeRecord, pod: &PodRecord, taint: &RunningTaint) -> Tolerance {
        Tolerance::of(&pod.pod().tolerations, taint, self.pool(record).and_then(|pool| pool.max_toleration))
    }

    /// A pod's deadline, whatever holds it.
    pub(super) fn pod_deadline(&self, record: &NodeRecord, pod: &PodRecord) -> Mono {
        let deadlines =
            self.evicting_taints(record).map(|taint| self.tolerance(record, pod, taint).deadline(taint, pod.bound()));
        deadlines.min().unwrap_or(Mono::NEVER)
    }

    /// When a pod may go, once holds are counted.
    pub(super) fn pod_goes_at(&self, record: &NodeRecord, pod: &PodRecord, now: Now) -> Mono {
        let moments = self.evicting_taints(record).map(|taint| {
            let opens = self.gate(record, Harm::Evict(taint.lifecycle()), now).opens;
            self.tolerance(record, pod, taint).deadline(taint, pod.bound()).max(opens)
        });
        moments.min().unwrap_or(Mono::NEVER)
    }

    fn eviction_step(&self, record: &NodeRecord, retry: bool, now: Now) -> Step {
        let candidates = self.evicting_taints(record).flat_map(|taint| {
            let opens = self.gate(record, Harm::Evict(taint.lifecycle()), now).opens;
            let pods = self.state.pods.on(&record.node().name).iter();
            pods.filter(move |pod| !pod.is_evicted() && pod.eviction_retry().has_failed() == retry).map(move |pod| {
                let allowed = self.tolerance(record, pod, taint).deadline(taint, pod.bound()).max(opens);
                (allowed.max(pod.free_at(pod.eviction_retry())), allowed, pod, taint)
            })
        });
        let Some((due, allowed, pod, taint)) = candidates.min_by_key(|(due, ..)| *due) else { return NOTHING };
        if now.mono < due {
            return Step::Wait(due);
        }
        if !is_fresh(record.requests.evidence().taints, allowed, DELETION_EVIDENCE, now) {
            return confirm(record, Action::ConfirmTaints(record.node().into()), now);
        }
        let tolerance = self.tolerance(record, pod, taint);
        let eviction = Eviction {
            pod: pod.pod().clone(),
            taint: taint.key.clone(),
            tolerance,
            deadline: tolerance.deadline(taint, pod.bound()),
        };
        let half = if pod.pod().disruption_target { Action::DeletePod } else { Action::MarkDisruptionTarget };
        Step::Write(half(eviction), Some((record.requests.evidence().taints, DELETION_EVIDENCE)))
    }

    /// The gates of the taints that some pod has a deadline for.
    pub(super) fn eviction_gates(&self, record: &NodeRecord, now: Now) -> Vec<Gate> {
        let pods = self.state.pods.on(&record.node().name);
        let threatens = |taint: &&RunningTaint| {
            pods.iter().any(|pod| !pod.is_evicted() && self.tolerance(record, pod, taint) != Tolerance::Endless)
        };
        self.evicting_taints(record)
            .filter(threatens)
            .map(|taint| self.gate(record, Harm::Evict(taint.lifecycle()), now))
            .collect()
    }
}

fn confirm(record: &NodeRecord, read: Action, now: Now) -> Step {
    match record.requests.confirmation().free_at() {
        free_at if now.mono < free_at => Step::Wait(free_at),
        _ => Step::Read(read),
    }
}
