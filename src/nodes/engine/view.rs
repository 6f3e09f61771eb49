//! What the engine shows of itself, for metrics and the report.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{ConditionStatus, LifecycleTaint, Name};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;

use super::Engine;
use super::eviction::RunningTaint;
use super::holds::{Gate, Harm, Hold, MassSilence};
use super::record::NodeRecord;
use super::zones::{Tally, ZoneState};

#[derive(Clone, Debug)]
pub struct NodeView {
    pub zone: Name,
    pub ready: Option<ConditionStatus>,
    pub probe_timestamp: Mono,
    pub lease_renew_time: Option<Wall>,
    pub ready_transition_time: Mono,
    pub heard: Option<Mono>,
    pub quiet: bool,
    pub grace: Duration,
    /// A position in the policy.
    pub pool: Option<usize>,
    /// `NEVER` for a node that is Unknown, and while the controller is blind.
    pub unknown_at: Mono,
    /// Absent for a node that is Ready, not quiet and free of NoExecute taints.
    pub detail: Option<Box<NodeDetail>>,
}

#[derive(Clone, Debug)]
pub struct NodeDetail {
    pub hold: Option<(Hold, String)>,
    /// Whatever its first hold is: a pause must not silence the alert.
    pub in_mass_silence: bool,
    pub released: bool,
    /// From when only the zone's rate keeps back its NoExecute taint. A quiet node is taken to stay silent.
    pub taint_from: Option<Mono>,
    /// Its place in the zone's queue; lower goes first.
    pub ticket: Option<u64>,
    /// Each with what keeps pods from being deleted for it.
    pub taints: Vec<(RunningTaint, Gate)>,
    /// The deadlines of the pods that have one and are not yet evicted, each with the moment at which it may go.
    pub pods: Vec<(Mono, Mono)>,
    /// Namespace, name and cause.
    pub refusals: Vec<(Name, Box<str>, String)>,
}

#[derive(Clone, Debug)]
pub struct ZoneView {
    pub key: Name,
    pub tally: Tally,
    pub state: ZoneState,
    pub rate: f64,
    pub token_at: Mono,
}

#[derive(Clone, Debug, Default)]
pub struct Overview {
    pub leading: bool,
    pub caches_full: bool,
    pub probes_succeed: bool,
    pub blind_since: Option<Mono>,
    pub mass_silence: bool,
    pub full_disruption: bool,
    pub pause: Option<Pause>,
    pub policy: Arc<Policy>,
    pub zones: Vec<ZoneView>,
}

impl Engine {
    pub fn overview(&self) -> Overview {
        let zones = self.zones.by_key.iter().map(|(key, zone)| ZoneView {
            key: key.clone(),
            tally: zone.tally,
            state: zone.state,
            rate: zone.rate(),
            token_at: zone.token_at(),
        });
        Overview {
            leading: self.leading,
            caches_full: self.caches_filled.is_some()
                && self.pods_listed
                && self.policy_loaded
                && self.pause_version.is_some(),
            probes_succeed: self.sight.probes_succeed(),
            blind_since: self.sight.blind_since(),
            mass_silence: matches!(self.mass_silence, MassSilence::Confirmed { .. }),
            full_disruption: self.zones.full_disruption,
            pause: self.pause,
            policy: self.policy.clone(),
            zones: zones.collect(),
        }
    }

    /// The nodes whose view may differ since the last call. A deleted one has none.
    pub fn take_changed(&mut self, now: Now) -> impl Iterator<Item = (Name, Option<NodeView>)> {
        let changed = std::mem::take(&mut self.changed);
        let engine = &*self;
        changed.into_iter().map(move |name| {
            let view = engine.nodes.get(&name).map(|record| engine.view(record, now));
            (name, view)
        })
    }

    fn view(&self, record: &NodeRecord, now: Now) -> NodeView {
        let NodeRecord { node, health, .. } = record;
        let of_concern = !node.is_ready() || record.standing.quiet || !record.taints.is_empty();
        NodeView {
            zone: record.zone.clone(),
            ready: node.status(),
            probe_timestamp: health.probe_timestamp,
            lease_renew_time: health.lease_renew_time,
            ready_transition_time: health.ready_transition_time,
            heard: health.ever_heard.then_some(health.silent_since),
            quiet: record.standing.quiet,
            grace: self.grace(record),
            pool: record.pool,
            unknown_at: if node.is_unknown() { Mono::NEVER } else { self.unknown_at(record) },
            detail: of_concern.then(|| Box::new(self.detail(record, now))),
        }
    }

    fn detail(&self, record: &NodeRecord, now: Now) -> NodeDetail {
        let name = &record.node.name;
        let with_gate = |taint: &RunningTaint| (taint.clone(), self.gate(record, Harm::Evict(taint.lifecycle()), now));
        let taints: Vec<_> = self.evicting_taints(record).map(with_gate).collect();
        let timed = || self.pods.on(name).iter().filter(|pod| pod.timed);
        let pods = timed().map(|pod| (self.pod_deadline(record, pod), self.pod_goes_at(record, pod, now)));
        let refusals = timed().filter_map(|pod| {
            Some((pod.pod.namespace.clone(), pod.pod.name.clone(), pod.attempt.as_ref()?.refusal.clone()?))
        });
        // A mass silence shows from its confirmation, before the first verdict, so that its alert is not late.
        let in_mass_silence = record.standing.quiet
            && !self.honours_release(record)
            && matches!(self.mass_silence, MassSilence::Confirmed { .. });
        let hold = record.hold.or(in_mass_silence.then_some(Hold::MassSilence));
        let after_verdict = || {
            let expected = self.settings.lifecycle && record.standing.quiet && record.node.lifecycle_taint().is_none();
            expected.then(|| {
                self.gate(record, Harm::Taint(LifecycleTaint::Unreachable), now).opens.max(self.unknown_at(record))
            })
        };
        NodeDetail {
            hold: hold.map(|hold| (hold, self.hold_detail(record, hold))),
            in_mass_silence,
            released: record.node.is_released(),
            taint_from: self.taint_gate(record, now).map(|gate| gate.opens).or_else(after_verdict),
            ticket: self.zones.by_key.get(&record.zone).and_then(|zone| zone.queue.ticket(name)),
            pods: pods.collect(),
            refusals: refusals.collect(),
            taints,
        }
    }
}
