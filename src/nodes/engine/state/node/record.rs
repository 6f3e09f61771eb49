//! What the engine keeps for each node, and when each of its NoExecute taints began (E3).

use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{Effect, LifecycleTaint, Name, Node, OUT_OF_SERVICE, Taint, Version};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Event, NodeEvent, RunningTaint};
use crate::nodes::engine::state::{
    Announced, ApiUptime, Controls, DueSteps, Health, Listening, Path, Requests, Role, Timer, WaveSeat, ZoneSeat,
};

/// The silence that is a sign, for a kubelet that renews so often. Its jitter is a twenty-fifth of that (W5).
pub fn late_after(usual_gap: Duration, settings: &Settings) -> Duration {
    settings.stretched(usual_gap.mul_f64(1.2))
}

/// Where a version of an object came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Watch,
    /// A list, a read or a write's reply, with the moment at which it was asked for.
    Request(Mono),
}

impl Source {
    /// Replies and watch events race, so versions decide. But a request that was sent after our copy arrived
    /// is newer whatever its version says: versions go back when etcd is restored.
    pub fn supersedes(self, version: Version, held: Version, received: Mono) -> bool {
        version > held || (version < held && matches!(self, Self::Request(sent) if sent > received))
    }
}

/// One allocation for all of a node's state, so that a heartbeat costs one lookup. It is dropped whole when the
/// node's UID changes (V6). Each public part belongs to the file that defines it, and is opaque elsewhere.
#[derive(Debug)]
pub struct NodeRecord {
    node: Node,
    /// When this version arrived.
    received: Mono,
    /// A position in the policy.
    pool: Option<usize>,
    taints: Vec<RunningTaint>,
    /// Since when its kubelet's posts say so. A verdict overwrites that on the Node.
    shutting_down: Option<Mono>,
    /// The boot ID under which it was last Ready.
    ready_boot: Name,
    /// Kept, as it is asked for at every heartbeat.
    role: Role,
    pub health: Health,
    pub path: Path,
    pub seat: ZoneSeat,
    pub wave: WaveSeat,
    pub requests: Requests,
    pub due_steps: DueSteps,
    pub timer: Timer,
    pub announced: Announced,
}

impl NodeRecord {
    pub fn new(node: Node, health: Health, seat: ZoneSeat, arrival: Arrival, controls: &Controls, now: Now) -> Self {
        let mut record = Self {
            received: now.mono,
            pool: None,
            shutting_down: node
                .ready
                .filter(|_| node.shutting_down)
                .map(|it| it.transition.map_or(now.mono, |at| now.restore(at))),
            ready_boot: node.boot_id.clone(),
            role: Role::Absent,
            wave: WaveSeat::EMPTY,
            taints: running_taints(&node, &[], arrival, now),
            node,
            health,
            seat,
            path: Path::NEW,
            requests: Requests::default(),
            due_steps: DueSteps::default(),
            timer: Timer::default(),
            announced: Announced::default(),
        };
        record.choose_pool(controls);
        record
    }

    pub fn name(&self) -> &Name {
        &self.node.name
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    pub fn event(&self, what: NodeEvent) -> Event {
        Event::Node { node: (&self.node).into(), zone: self.seat.zone().clone(), what }
    }

    pub fn pool(&self) -> Option<usize> {
        self.pool
    }

    /// G, the grace period that applies to the node.
    pub fn grace(&self, controls: &Controls) -> Duration {
        let of_pool = || controls.pool(self.pool?)?.grace_period;
        match self.node.ready {
            None => controls.settings().startup_grace,
            Some(_) => of_pool().unwrap_or(controls.settings().monitor_grace),
        }
    }

    /// The node's NoExecute taints.
    pub fn taints(&self) -> &[RunningTaint] {
        &self.taints
    }

    /// When its `not-ready` or `unreachable` NoExecute taint began.
    pub fn lifecycle_taint_start(&self) -> Option<Mono> {
        self.taints.iter().find(|taint| taint.lifecycle().is_some()).map(|taint| taint.start)
    }

    /// No rule looks at the pods of any other node.
    pub fn threatens_pods(&self) -> bool {
        self.node.is_unknown() || !self.taints.is_empty() || self.path.broken().is_some()
    }

    /// From when its heartbeat is late enough to be the witness's second sign.
    pub fn late_at(&self, controls: &Controls, uptime: &ApiUptime) -> Mono {
        let gap = self.health.expected_gap(self.grace(controls));
        uptime.deadline(self.health.silent_since(), late_after(gap, controls.settings()))
    }

    /// A kubelet posts its new boot ID before it is Ready, so the last version does not tell.
    pub fn has_rebooted_since_ready(&self, new: &Node) -> bool {
        !self.ready_boot.is_empty() && self.ready_boot != new.boot_id
    }

    pub fn is_superseded_by(&self, node: &Node, source: Source) -> bool {
        source.supersedes(node.version, self.node.version, self.received)
    }

    /// Takes a newer version of the same node.
    pub fn update(&mut self, node: Node, source: Source, controls: &Controls, listening: Listening, now: Now) {
        debug_assert_eq!(node.uid, self.node.uid);
        let arrival = if source == Source::Watch { Arrival::InOrder } else { Arrival::AfterGap };
        self.taints = running_taints(&node, &self.taints, arrival, now);
        self.health.observe_status(&self.node, &node, listening);
        self.requests.node_changed();
        if node.labels != self.node.labels {
            self.pool = controls.pool_for(&node.labels);
        }
        // Every map and queue shares the first copy of the name.
        self.node = Node { name: self.node.name.clone(), ..node };
        self.received = now.mono;
        if self.node.is_ready() {
            self.ready_boot = self.node.boot_id.clone();
        }
        if !self.node.is_unknown() {
            self.shutting_down = self.node.shutting_down.then(|| self.shutting_down.unwrap_or(now.mono));
        }
        self.choose_role(controls);
    }

    /// Returns whether it was a heartbeat.
    pub fn observe_renewal(&mut self, renew_time: Option<Wall>, at_startup: bool, listening: Listening) -> bool {
        let heard = self.health.observe_renewal(&self.node, renew_time, at_startup, listening);
        if heard {
            self.requests.node_heard();
        }
        heard
    }

    pub fn choose_pool(&mut self, controls: &Controls) {
        self.pool = controls.pool_for(&self.node.labels);
        self.choose_role(controls);
    }

    /// What the node's silence would say about the path to the API server.
    pub fn role(&self) -> Role {
        if self.health.ever_ran(&self.node) { self.role } else { Role::Absent }
    }

    /// Whether its silence was foreseeable by then. A shutdown that is announced later may be the effect of our order.
    pub fn was_expected_to_go_at(&self, moment: Mono) -> bool {
        let is_leaving = self.node.is_leaving() && self.node.own_fence().is_none();
        !self.health.ever_ran(&self.node) || is_leaving || self.shutting_down.is_some_and(|since| since < moment)
    }

    fn choose_role(&mut self, controls: &Controls) {
        let expects_outages = self.pool.and_then(|at| controls.pool(at)).is_some_and(|pool| !pool.mark_pods);
        self.role = if self.shutting_down.is_some() || self.node.is_leaving() {
            Role::Absent
        } else if expects_outages {
            Role::Bystander
        } else if self.node.is_worker() {
            Role::Worker
        } else {
            Role::ControlPlane
        };
    }
}

/// How a version of a node reached the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// In the first list.
    AtStartup,
    /// Straight after the version before it.
    InOrder,
    /// Versions in between may have been missed.
    AfterGap,
    /// In one look at the cluster, from which an estimate is made. Stored times are all that there is.
    Estimated,
}

pub fn running_taints(node: &Node, before: &[RunningTaint], arrival: Arrival, now: Now) -> Vec<RunningTaint> {
    let no_execute = node.taints.iter().filter(|taint| taint.effect == Effect::NoExecute);
    let running = no_execute.map(|taint| {
        let stored = taint.added.filter(|_| trusts_time_added(taint, arrival));
        let start = match continued(taint, before, arrival) {
            Some(old) => old.start,
            None => stored.map_or(now.mono, |added| now.restore(added)),
        };
        RunningTaint { key: taint.key.clone(), value: taint.value.clone(), added: taint.added, start }
    });
    running.collect()
}

/// Anybody can write any `timeAdded`, and a copied manifest carries an old one.
fn trusts_time_added(taint: &Taint, arrival: Arrival) -> bool {
    match arrival {
        Arrival::AtStartup => LifecycleTaint::of_key(&taint.key).is_some(),
        Arrival::InOrder | Arrival::AfterGap => false,
        Arrival::Estimated => true,
    }
}

/// The earlier taint whose clock runs on: the same one, or the other of `not-ready` and `unreachable`.
fn continued<'a>(taint: &Taint, before: &'a [RunningTaint], arrival: Arrival) -> Option<&'a RunningTaint> {
    let is_lifecycle = LifecycleTaint::of_key(&taint.key).is_some();
    let same = before.iter().find(|old| old.key == taint.key && old.value == taint.value);
    let swapped = || before.iter().find(|old| is_lifecycle && old.lifecycle().is_some());
    // After a gap, a different `timeAdded` can mean that the taint went and came back unseen.
    // On `out-of-service` it always marks a new fence.
    let may_be_restamped = arrival == Arrival::InOrder && *taint.key != *OUT_OF_SERVICE;
    same.or_else(swapped).filter(|old| old.added == taint.added || may_be_restamped)
}
