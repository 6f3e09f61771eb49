//! All that the engine knows. Each part has one file, which alone can change its insides.
//!
//! `State`'s own methods take in inputs and replies, which reach across parts. Each says what must be planned again.

mod agenda;
mod brakes;
mod controls;
mod fence;
mod node;
mod outbox;
mod pods;
mod requests;
mod tracker;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{Lease, Name, Node, Pod, Services, Uid, Unreadable, VolumeAttachment};
use crate::nodes::config::ledger::{PowerOff, StoredLedger};
use crate::nodes::config::policy::Policy;
use crate::nodes::config::settings::Settings;

use super::protocol::{
    Action, ApiWrite, DeviceError, DeviceRef, Event, FencingSetup, Found, NodeEvent, Order, PatchReason, Stage, Verdict,
};

use self::tracker::Tracker;

pub use self::agenda::*;
pub use self::brakes::*;
pub use self::controls::*;
pub use self::fence::*;
pub use self::node::*;
pub use self::outbox::*;
pub use self::pods::*;
pub use self::requests::*;
pub use self::witness::*;

/// How long a list of endpoints is used. No other is tried meanwhile.
pub const ENDPOINTS_KEPT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct State {
    pub controls: Controls,
    pub cluster: Cluster,
    pub pods: Pods,
    pub uptime: ApiUptime,
    pub zones: Zones,
    pub mass_silence: MassSilence,
    pub lease_list: LeaseList,
    pub obstructions: Obstructions,
    pub handover: Handover,
    pub fencing: Fencing,
    pub witness: Witness,
    pub attachments: OnDemand<Vec<VolumeAttachment>>,
    pub endpoints: OnDemand<Endpoints>,
    /// A node has changed, or turned quiet, which a power-off of another node may wait for.
    neighbours_changed: bool,
}

/// A node, with when the API server last recorded a heartbeat of its kubelet.
pub struct HeardNode {
    pub node: Node,
    pub heard: Option<Wall>,
    /// It is taken never to miss a heartbeat, which spares a run ahead from playing each one.
    pub lives_on: bool,
    /// The witness covers it. Unless it lives on, a run ahead takes its machine to be dead.
    pub is_covered: bool,
}

impl State {
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self {
            uptime: ApiUptime::new(&settings, now),
            controls: Controls::new(settings),
            cluster: Cluster::default(),
            pods: Pods::default(),
            zones: Zones::default(),
            mass_silence: MassSilence::default(),
            lease_list: LeaseList::new(Mono::LONG_AGO),
            obstructions: Obstructions::default(),
            handover: Handover::default(),
            fencing: Fencing::default(),
            witness: Witness::default(),
            attachments: OnDemand::default(),
            endpoints: OnDemand::default(),
            neighbours_changed: false,
        }
    }

    /// The state that a controller would have if it had long been running, and had just read all this live.
    pub fn estimated(settings: Settings, heard_nodes: Vec<HeardNode>, now: Now) -> Self {
        let mut state = Self::new(settings, now.mono);
        state.cluster = Cluster::long_filled();
        state.lease_list = LeaseList::new(now.mono);
        for HeardNode { node, heard, lives_on, is_covered } in heard_nodes {
            let name = node.name.clone();
            let health = Health::estimated(&node, heard, lives_on, now);
            // Loading the policy has every node planned.
            let _ = state.add_node(node, health, Arrival::Estimated, now);
            if let Some(record) = state.cluster.get_mut(&name).filter(|_| is_covered) {
                record.path = Path::estimated();
            }
        }
        state
    }

    pub fn set_leading(&mut self, leading: bool, now: Mono) -> Replan {
        if leading && !self.controls.is_leading() {
            self.handover.begin();
            self.zones.doubt_tokens_until(now);
        }
        self.controls.set_leading(leading)
    }

    pub fn review_handover(&mut self) {
        if self.handover.review() {
            self.zones.doubt_tokens_until(Mono::LONG_AGO);
        }
    }

    pub fn set_settings(&mut self, settings: Settings) -> Replan {
        self.uptime.follow(&settings);
        self.zones.judge_again();
        self.mass_silence.count_again();
        self.controls.set_settings(settings)
    }

    pub fn set_policy(&mut self, policy: Option<Arc<Policy>>) -> Replan {
        let replan = self.controls.set_policy(policy);
        for record in self.cluster.nodes_mut() {
            record.choose_pool(&self.controls);
        }
        replan
    }

    pub fn set_fencing(&mut self, setup: FencingSetup, now: Now) -> Replan {
        self.fencing.configure(setup, self.cluster.nodes().map(NodeRecord::node), now);
        Replan::All
    }

    pub fn store_ledger(&mut self, stored: StoredLedger) -> Replan {
        self.fencing.store_ledger(stored);
        self.replan_fencing()
    }

    /// Whether a machine may lose power depends on the other nodes and their pods.
    pub fn review_neighbours(&mut self) -> Replan {
        let changed = std::mem::take(&mut self.neighbours_changed) | self.pods.take_peers_changed();
        if !changed || self.fencing.members() == 0 {
            return Replan::Nothing;
        }
        self.replan_if(|record| record.lifecycle_taint_start().is_some() && record.node().own_fence().is_none())
    }

    /// The device may just have cut some machine's power. If it has only a person's word, that may be another's.
    fn await_bystanders(&mut self, device: &DeviceRef, now: Now) {
        let name = &device.node.name;
        let Some(node) = self.cluster.get(name).map(NodeRecord::node).filter(|node| node.own_fence().is_none()) else {
            return;
        };
        let is_it = |entry: &&PowerOff| entry.vouched && entry.devices.contains(&device.key) && entry.has_ended(node);
        let Some(entry) = self.fencing.ledger().and_then(|ledger| ledger.power_offs.iter().rfind(is_it)) else {
            return;
        };
        let cut = now.mono_at(entry.at);
        let was_well = |record: &&NodeRecord| {
            let (node, grace) = (record.node(), record.grace(&self.controls));
            // An agent may return, or a replica take over, only after the verdict on the node that was hit.
            let last_heard = record.health.heard_at().unwrap_or(record.health.lost_at(node) - grace);
            let went_with_it =
                last_heard + grace / 3 >= cut && now.wall_at(last_heard).is_some_and(|at| entry.may_explain(at));
            !record.was_expected_to_go_at(cut)
                && if node.is_unknown() { went_with_it } else { self.missed_at(record) >= cut }
        };
        let well: Vec<&Node> = self.cluster.nodes().filter(was_well).map(NodeRecord::node).collect();
        self.fencing.await_bystanders(name, &well, now);
    }

    /// The nodes that the ledger, the turn or the list of VolumeAttachments can matter to.
    fn replan_fencing(&self) -> Replan {
        self.replan_if(|record| {
            record.node().fence.is_some()
                || record.node().out_of_service().is_some()
                || self.fencing.member(record.name()).is_some()
        })
    }

    fn replan_if(&self, is_affected: impl Fn(&NodeRecord) -> bool) -> Replan {
        Replan::Nodes(self.cluster.nodes().filter(|record| is_affected(record)).map(|it| it.name().clone()).collect())
    }

    pub fn review_witness(&mut self, now: Mono) -> Replan {
        self.witness.review(&mut self.cluster, &self.controls, &self.uptime, now)
    }

    /// Any earlier node of the same name must have been removed.
    pub fn store_node(&mut self, node: Node, source: Source, now: Now, outbox: &mut Outbox) -> Replan {
        self.cluster.saw_node(&node.name);
        if source == Source::Watch {
            self.handover.watched(node.version);
        }
        let Some(record) = self.cluster.get_mut(&node.name) else {
            let at_startup = !self.cluster.nodes_are_listed();
            let health = Health::new(&node, self.cluster.renew_time(&node.name), at_startup, now);
            return self.add_node(node, health, if at_startup { Arrival::AtStartup } else { Arrival::AfterGap }, now);
        };
        if !record.is_superseded_by(&node, source) {
            return Replan::Nothing;
        }
        if node.is_ready() && !record.node().is_ready() {
            record.requests.node_recovered();
            self.mass_silence.node_recovered(&node.name);
        }
        let relabelled = node.labels != record.node().labels;
        if relabelled {
            self.mass_silence.count_again();
        }
        let was_tainted = record.lifecycle_taint_start().is_some();
        self.zones.reseat(&mut record.seat, &node, relabelled);
        let listening = Listening::to(record, &self.controls, &self.uptime, &self.mass_silence, now);
        let silent_since = record.health.silent_since();
        let may_regroup = relabelled || node.provider_id != record.node().provider_id;
        let was_fenced = record.node().own_fence().is_some();
        record.update(node, source, &self.controls, listening, now);
        self.neighbours_changed = true;
        // A fence ends its node's turn.
        let mut affects_others =
            self.fencing.follow(record.node(), may_regroup, now) || record.node().own_fence().is_some() != was_fenced;
        self.witness.neighbour_changed(record);
        if record.health.silent_since() != silent_since {
            self.witness.hear(record, &self.controls, outbox);
            affects_others |= self.fencing.node_was_heard(record.name(), now);
        }
        let may_be_anothers = !self.controls.is_leading() || !self.handover.is_over();
        if let Some(start) = record.lifecycle_taint_start().filter(|_| !was_tainted && may_be_anothers) {
            self.zones.count_foreign_taint(record.seat.zone(), start);
        }
        if affects_others { Replan::All } else { Replan::Node(record.name().clone()) }
    }

    fn add_node(&mut self, node: Node, health: Health, arrival: Arrival, now: Now) -> Replan {
        self.mass_silence.node_added(&node.name);
        let seat = self.zones.seat(&node);
        let record = NodeRecord::new(node, health, seat, arrival, &self.controls, now);
        if let Some(start) = record.lifecycle_taint_start().filter(|_| arrival != Arrival::AfterGap) {
            self.zones.count_foreign_taint(record.seat.zone(), start);
        }
        let affects_others = self.fencing.follow(record.node(), true, now);
        self.neighbours_changed = true;
        let replan = self.cluster.insert_node(record);
        if affects_others { Replan::All } else { replan }
    }

    /// The node leaves the agenda. What its going means to others shows when the zones are next judged.
    pub fn remove_node(&mut self, name: &Name, agenda: &mut Agenda, outbox: &mut Outbox) {
        agenda.invalidate(self.witness.claim(name, None, &mut self.cluster, outbox));
        let Some(record) = self.cluster.remove_node(name) else { return };
        outbox.push(record.event(NodeEvent::Deleted));
        outbox.view_changed(name);
        agenda.forget(name, record.timer);
        self.zones.unseat(name, record.seat);
        self.mass_silence.unseat(name, record.wave);
        self.pods.on_mut(name).iter_mut().for_each(PodRecord::forget_eviction);
        self.fencing.forget(name);
        if self.fencing.setup().is_some() {
            agenda.invalidate(self.replan_fencing());
        }
    }

    pub fn store_lease(&mut self, lease: &Lease, source: Source, now: Now, outbox: &mut Outbox) -> Replan {
        let at_startup = !self.cluster.leases_are_listed();
        let knows_all_addresses = self.cluster.nodes_are_listed();
        let is_newest = self.cluster.store_lease(lease, source, now.mono);
        let Some(record) = self.cluster.get_mut(&lease.name).filter(|_| is_newest) else { return Replan::Nothing };
        let listening = Listening::to(record, &self.controls, &self.uptime, &self.mass_silence, now);
        let gap = record.health.gap_ended_by(lease.renew_time, &self.uptime, now.mono);
        let missed_a_renewal = gap.is_some_and(|gap| record.health.is_unusual(gap));
        let heard = record.observe_renewal(lease.renew_time, at_startup, listening);
        if heard {
            outbox.extend(gap.map(|gap| Event::Heartbeat {
                node: record.name().clone(),
                pool: record.pool(),
                gap,
                missed_a_renewal,
            }));
        }
        if heard && knows_all_addresses {
            self.witness.hear(record, &self.controls, outbox);
        }
        let was_awaited = heard && self.fencing.node_was_heard(&lease.name, now);
        if heard && source == Source::Watch {
            self.uptime.saw_renewal(record.health.median_gap(), now.mono);
        }
        if was_awaited { Replan::All } else { Replan::Node(record.name().clone()) }
    }

    /// A live list is a read of every node's Lease, but for those that it could not decode.
    pub fn leases_were_listed(&mut self, read: LiveRead, unreadable: &Unreadable, agenda: &Agenda) -> Replan {
        let mut waiting: Vec<Name> = agenda.queue(Job::Verdict, Access::Read).iter().cloned().collect();
        for record in self.cluster.nodes_mut().filter(|record| !unreadable.may_include(record.name())) {
            record.requests.lease_was_read(read);
            // The list may be all that a mark still lacked.
            if record.due_steps.includes(Stage::Mark) {
                waiting.push(record.name().clone());
            }
        }
        Replan::Nodes(waiting)
    }

    pub fn store_pod(&mut self, pod: Pod, listed: bool, now: Now) -> Replan {
        let node = pod.node.clone();
        let (ready, is_leaving) = (pod.ready, pod.terminating || pod.disruption_target);
        let was_evicted = self.pods.get(&node, &pod.uid).is_some_and(|old| is_early_eviction(old.pod(), &pod));
        let changed = self.pods.store(pod, listed, now);
        let Some(record) = self.cluster.get_mut(&node).filter(|_| changed) else { return Replan::Nothing };
        if ready {
            record.requests.saw_ready_pod(now.mono);
        }
        if let Some(loss) = record.path.broken_mut().filter(|_| !is_leaving) {
            loss.pods_changed = now.mono;
        }
        if was_evicted {
            self.witness.note_replacement(record, now.mono);
        }
        self.witness.neighbour_changed(record);
        if record.threatens_pods() { Replan::Node(node) } else { Replan::Nothing }
    }

    pub fn remove_pod(&mut self, node: &Name, uid: &Uid) -> Replan {
        self.cluster.get(node).into_iter().for_each(|record| self.witness.neighbour_changed(record));
        self.pods.remove(node, uid)
    }

    /// The nodes that wait for it are planned when its order is finished.
    pub fn store_found(&mut self, found: Found, sent: Mono) {
        match found {
            Found::Endpoints(slices) => self.endpoints.store(Endpoints::of(&slices, &self.cluster), sent),
            Found::Attachments(attachments) => self.attachments.store(attachments, sent),
            Found::Placements(node, placements) => self.fencing.placements_mut(&node).store(placements, sent),
            Found::Services(all) => {
                let services = Services::new(all, |endpoint| self.witness.is_broken(&endpoint.node));
                self.witness.services.store(services, sent);
            }
            Found::Profiles(node, profiles) => self.edit_break(&node, |it| it.profiles.store(profiles, sent)),
        }
    }

    /// A reply that comes after the machine has answered again is of no use.
    fn edit_break(&mut self, node: &str, edit: impl FnOnce(&mut Break)) {
        self.cluster.get_mut(node).and_then(|record| record.path.broken_mut()).map(edit);
    }

    /// Counts the node as quiet in its zone and its wave, or no longer. It is for a node that is about to be planned.
    pub fn recount(&mut self, name: &str, now: Mono) {
        let Some(record) = self.cluster.get_mut(name) else { return };
        let quiet_at = record.health.quiet_at(record.node(), self.controls.settings().quiet_after(), &self.uptime);
        if record.seat.is_quiet() != (now >= quiet_at) {
            self.neighbours_changed = true;
            self.witness.neighbour_changed(record);
        }
        self.zones.set_quiet(&mut record.seat, now >= quiet_at);
        let lapse = record.health.lapse(now >= quiet_at, record.grace(&self.controls));
        let seat = WaveSeat::of(record.node(), record.role(), lapse);
        self.mass_silence.reseat(&mut record.wave, seat);
    }

    /// Brings zone states and rates up to date with the tallies.
    pub fn judge_zones(&mut self, now: Mono, outbox: &mut Outbox) -> Replan {
        if !self.zones.needs_judging() {
            return Replan::Nothing;
        }
        let before = self.zones.full_disruptions();
        let replan = self.zones.judge(self.controls.settings(), now, outbox);
        // As in stock, every node gets a new grace period when full disruption ends.
        if before.into_iter().zip(self.zones.full_disruptions()).any(|(was, is)| was && !is) {
            self.cluster.nodes_mut().for_each(|record| record.health.restart_grace(now));
        }
        replan
    }

    pub fn judge_mass_silence(&mut self, now: Mono, outbox: &mut Outbox) -> Replan {
        self.mass_silence.judge(&self.cluster, self.controls.settings(), self.lease_list.last_sent(), now, outbox)
    }

    pub fn review_obstructions(&mut self, now: Mono) -> Replan {
        if self.obstructions.review(now) { self.replan_if(NodeRecord::threatens_pods) } else { Replan::Nothing }
    }

    pub fn review_endpoints(&mut self, now: Mono) -> Replan {
        if self.endpoints.found().is_empty()
            || now < self.endpoints.tried() + ENDPOINTS_KEPT
            || self.endpoints.free_at() > now
        {
            return Replan::Nothing;
        }
        self.endpoints.clear();
        self.replan_if(NodeRecord::threatens_pods)
    }

    /// Notes that an order is in flight.
    pub fn begin(&mut self, order: &Order, outbox: &mut Outbox) -> Replan {
        if let Action::Write(ApiWrite::PatchNode { why: PatchReason::ZoneQueue(zone), .. }) = &order.action {
            self.zones.spend_token(zone, order.sent);
        }
        match Tracker::of(&order.action) {
            Tracker::Probe => self.uptime.start_probe(order.sent),
            Tracker::ProbeWrite => self.uptime.start_probe_write(order.sent),
            Tracker::LeaseList => self.lease_list.begin(),
            Tracker::Endpoints => self.endpoints.begin(),
            Tracker::Attachments => self.attachments.begin(),
            Tracker::Ledger(_) => self.fencing.keeper.begin_write(),
            Tracker::Placements(node) => self.fencing.placements_mut(&node.name).begin(),
            Tracker::Services => self.witness.services.begin(),
            Tracker::Profiles(node) => self.edit_break(&node.name, |it| it.profiles.begin()),
            Tracker::EarlyEviction(pod) => {
                self.edit_break(&pod.node, |it| it.begin_eviction(&pod.uid));
                if let Some(record) = self.cluster.get_mut(&pod.node) {
                    self.witness.note_replacement(record, order.sent);
                }
            }
            Tracker::PowerRead(device) => self.fencing.begin_read(device),
            Tracker::Switch(device, switch) => self.fencing.begin_switch(device, switch),
            Tracker::Node(node, request) => {
                if let Some(record) = self.cluster.get_exactly(&node.name, &node.uid) {
                    record.requests.begin(request);
                }
            }
            Tracker::Pod(pod, write) => {
                self.obstructions.begin(pod, write, order.sent);
                if let Some(record) = self.pods.get_mut(&pod.node, &pod.uid) {
                    record.begin(write, outbox);
                }
            }
        }
        self.replan_for(&order.action)
    }

    /// Notes how an order ended. The objects in its reply must have been stored first.
    pub fn finish(
        &mut self,
        order: &Order,
        ending: &Ending,
        reading: Reading,
        moment: Now,
        outbox: &mut Outbox,
    ) -> Replan {
        let now = moment.mono;
        if let Action::Write(ApiWrite::PatchNode { why: PatchReason::ZoneQueue(zone), .. }) = &order.action
            && !ending.may_have_landed()
        {
            self.zones.refund_token(zone, order.sent);
        }
        // A verdict is a write like a kubelet's, so its fate tells whether kubelets are served (V4).
        if let Action::Write(ApiWrite::MarkUnknown(Verdict { node, .. }) | ApiWrite::ProbeWrite(node)) = &order.action
            && ending.tells_of_the_server()
        {
            self.uptime.saw_status_write(node, order.sent, ending.error(), now);
        }
        if let Some(error) = ending.error()
            && let Some((node, stage)) = Tracker::of(&order.action).stage()
            && let Some(record) = self.cluster.get_mut(node)
        {
            record.due_steps.failed(stage, error);
        }
        match Tracker::of(&order.action) {
            Tracker::Probe => self.uptime.finish_probe(order.sent, ending.error(), now),
            Tracker::ProbeWrite if ending.tells_of_the_server() => {}
            Tracker::ProbeWrite => self.uptime.drop_probe_write(now),
            Tracker::LeaseList => self.lease_list.finish(order.sent, ending, now),
            Tracker::Endpoints => self.endpoints.finish(ending, now),
            Tracker::Attachments => self.attachments.finish(ending, now),
            Tracker::Ledger(_) => self.fencing.keeper.finish_write(ending, now),
            Tracker::Placements(node) => self.fencing.placements_mut(&node.name).finish(ending, now),
            Tracker::Services => self.witness.services.finish(ending, now),
            Tracker::Profiles(node) => self.edit_break(&node.name, |it| it.profiles.finish(ending, now)),
            Tracker::EarlyEviction(pod) => self.edit_break(&pod.node, |it| it.finish_eviction(&pod.uid, ending)),
            Tracker::PowerRead(device) => {
                let was_heard = self
                    .cluster
                    .get(&device.node.name)
                    .is_some_and(|record| record.health.heard_at().is_some() && now < self.missed_at(record));
                let answer = match (reading.power, ending.device_error()) {
                    (Some(state), _) => Answer::Given(state),
                    (None, Some(DeviceError::NoAnswer)) if device.hurry.is_some() => Answer::GaveWay,
                    (None, Some(error)) => Answer::Failed(error),
                    (None, None) => Answer::Unsent,
                };
                if self.fencing.finish_read(
                    device,
                    LiveRead { sent: order.sent, answered: now },
                    answer,
                    was_heard,
                    moment,
                ) {
                    self.await_bystanders(device, moment);
                    self.neighbours_changed = true;
                }
            }
            Tracker::Switch(device, switch) => {
                if self.fencing.finish_switch(device, switch, ending, now) {
                    self.await_bystanders(device, moment);
                }
            }
            Tracker::Node(node, request) => {
                if ending.is_done() && matches!(request, NodeRequest::ConfirmSilence | NodeRequest::ConfirmTaints) {
                    self.fencing.node_was_read(&node.name, order.sent);
                }
                if let Some(record) = self.cluster.get_exactly(&node.name, &node.uid) {
                    let held = record.node().version;
                    record.requests.finish(request, order.sent, ending, reading.against(held), now);
                    if order.action.is_write() && ending.is_done() {
                        self.handover.wrote(held);
                    }
                }
            }
            Tracker::Pod(pod, write) => {
                self.obstructions.finish(pod, order.sent, ending, now);
                if let Some(record) = self.pods.get_mut(&pod.node, &pod.uid) {
                    record.finish(write, ending, now, outbox);
                }
            }
        }
        self.replan_for(&order.action)
    }

    /// From when the node has missed a renewal, unless it is heard first. A machine that is lost needs less proof (W8).
    pub fn missed_at(&self, record: &NodeRecord) -> Mono {
        let missed_at = record.health.missed_at(record.node(), record.grace(&self.controls), &self.uptime);
        missed_at.min(record.two_signs_at(&self.controls, &self.uptime))
    }

    fn replan_for(&self, action: &Action) -> Replan {
        match Tracker::of(action) {
            Tracker::Probe | Tracker::ProbeWrite | Tracker::LeaseList => Replan::Nothing,
            Tracker::Node(node, _)
            | Tracker::Placements(node)
            | Tracker::Profiles(node)
            | Tracker::PowerRead(DeviceRef { node, .. }) => Replan::Node(node.name.clone()),
            Tracker::Pod(pod, _) | Tracker::EarlyEviction(pod) => Replan::Node(pod.node.clone()),
            Tracker::Services => self.witness.replan_broken(),
            Tracker::Endpoints => self.replan_if(NodeRecord::threatens_pods),
            Tracker::Attachments => self.replan_if(|record| record.node().fence.is_some()),
            Tracker::Ledger(_) | Tracker::Switch(..) => self.replan_fencing(),
        }
    }
}

impl<'a> Listening<'a> {
    fn to(record: &NodeRecord, controls: &Controls, uptime: &'a ApiUptime, silence: &MassSilence, now: Now) -> Self {
        Self { uptime, grace: record.grace(controls), in_mass_silence: silence.includes(record.name()), now }
    }
}
