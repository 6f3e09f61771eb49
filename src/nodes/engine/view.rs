//! What the engine shows of itself, for metrics and the report.

use crate::base::time::{Mono, Now};
use crate::model::{LifecycleTaint, Name};

use super::Engine;
use super::holds::Harm;
use super::protocol::{Hold, NodeDetail, NodeView, Overview, RunningTaint, ZoneView};
use super::state::NodeRecord;

impl Engine {
    pub fn overview(&self) -> Overview {
        let zones = self.state.zones.iter().map(|(key, zone)| ZoneView {
            key: key.clone(),
            tally: zone.tally(),
            state: zone.state(),
            rate: zone.rate(),
            token_at: zone.token_at(),
        });
        Overview {
            leading: self.state.controls.is_leading(),
            caches_full: self.state.cluster.filled_at().is_some()
                && self.state.pods.are_listed()
                && self.state.controls.is_loaded(),
            probes_succeed: self.state.uptime.probes_succeed(),
            blind_since: self.state.uptime.blind_since(),
            mass_silence: self.state.mass_silence.is_confirmed(),
            full_disruption: self.state.zones.in_full_disruption(),
            pause: self.state.controls.pause(),
            policy: self.state.controls.policy().cloned().unwrap_or_default(),
            zones: zones.collect(),
        }
    }

    /// The nodes whose view may differ since the last call. A deleted one has none.
    pub fn take_changed(&mut self, now: Now) -> impl Iterator<Item = (Name, Option<NodeView>)> {
        let changed = self.outbox.take_changed();
        let engine = &*self;
        changed.into_iter().map(move |name| {
            let view = engine.state.cluster.get(&name).map(|record| engine.view(record, now));
            (name, view)
        })
    }

    pub fn views(&self, now: Now) -> Vec<(Name, NodeView)> {
        self.state.cluster.nodes().map(|record| (record.name().clone(), self.view(record, now))).collect()
    }

    fn view(&self, record: &NodeRecord, now: Now) -> NodeView {
        let node = record.node();
        let health = &record.health;
        let of_concern = !node.is_ready() || record.seat.is_quiet() || !record.taints().is_empty();
        NodeView {
            zone: record.seat.zone().clone(),
            ready: node.status(),
            probe_timestamp: health.probe_timestamp(),
            lease_renew_time: health.lease_renew_time(),
            ready_transition_time: health.ready_transition_time(),
            heard: health.heard_at(),
            quiet: record.seat.is_quiet(),
            grace: self.grace(record),
            pool: record.pool(),
            unknown_at: if node.is_unknown() { Mono::NEVER } else { self.unknown_at(record) },
            detail: of_concern.then(|| Box::new(self.detail(record, now))),
        }
    }

    fn detail(&self, record: &NodeRecord, now: Now) -> NodeDetail {
        let name = &record.node().name;
        let with_gate = |taint: &RunningTaint| (taint.clone(), self.gate(record, Harm::Evict(taint.lifecycle()), now));
        let taints: Vec<_> = self.evicting_taints(record).map(with_gate).collect();
        let timed = || self.state.pods.on(name).iter().filter(|pod| pod.is_timed());
        let pods = timed().map(|pod| (self.pod_deadline(record, pod), self.pod_goes_at(record, pod, now)));
        let refusals = timed()
            .filter_map(|pod| Some((pod.pod().namespace.clone(), pod.pod().name.clone(), pod.refusal()?.to_owned())));
        // A mass silence shows from its confirmation, before the first verdict, so that its alert is not late.
        let in_mass_silence =
            record.seat.is_quiet() && !self.honours_release(record) && self.state.mass_silence.is_confirmed();
        let hold = record.announced.hold().or(in_mass_silence.then_some(Hold::MassSilence));
        let after_verdict = || {
            let expected = self.state.controls.settings().lifecycle
                && record.seat.is_quiet()
                && record.node().lifecycle_taint().is_none();
            expected.then(|| {
                self.gate(record, Harm::Taint(LifecycleTaint::Unreachable), now).opens.max(self.unknown_at(record))
            })
        };
        NodeDetail {
            hold: hold.map(|hold| (hold, self.hold_detail(record, hold))),
            in_mass_silence,
            released: record.node().is_released(),
            taint_from: self.taint_gate(record, now).map(|gate| gate.opens).or_else(after_verdict),
            ticket: self.state.zones.get(record.seat.zone()).and_then(|zone| zone.queue().ticket(name)),
            pods: pods.collect(),
            refusals: refusals.collect(),
            taints,
        }
    }
}
