//! Takes Nodes, Leases and Pods into the engine's records.

use crate::base::time::{Mono, Now, Wall};
use crate::model::{Change, Lease, Name, Node, Pod, Uid, Version};

use super::Engine;
use super::eviction::{Arrival, running_taints};
use super::health::Health;
use super::protocol::Notice;
use super::record::{Evidence, NodeRecord, Requests};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Watch,
    /// A list, a read or a write's reply, with the moment at which it was asked for.
    Request(Mono),
}

impl Source {
    /// Replies and watch events race, so versions decide. But a request that was sent after our copy arrived
    /// is newer whatever its version says: versions go back when etcd is restored.
    fn supersedes(self, version: Version, held: Version, received: Mono) -> bool {
        version > held || (version < held && matches!(self, Self::Request(sent) if sent > received))
    }
}

/// Leases are kept apart from nodes, as either may arrive first.
#[derive(Debug)]
pub struct LeaseRecord {
    renew_time: Option<Wall>,
    version: Version,
    received: Mono,
    unlisted: bool,
}

impl Engine {
    pub(super) fn on_node(&mut self, change: Change<Node>, now: Now) {
        match change {
            Change::ListStarted => self.nodes.values_mut().for_each(|record| record.unlisted = true),
            Change::Listed(node, sent) => self.store_node(node, Source::Request(sent), now),
            Change::Updated(node) => self.store_node(node, Source::Watch, now),
            Change::Deleted(node) => self.remove_node(&node.name, &node.uid),
            Change::ListFinished(_, unreadable) => {
                let missing =
                    self.nodes.values().filter(|record| record.unlisted && !unreadable.may_include(&record.node.name));
                for (name, uid) in
                    missing.map(|record| (record.node.name.clone(), record.node.uid.clone())).collect::<Vec<_>>()
                {
                    self.remove_node(&name, &uid);
                }
                self.nodes_listed = true;
                self.note_cache_filled(now.mono);
            }
        }
    }

    pub(super) fn on_lease(&mut self, change: Change<Lease>, now: Now) {
        match change {
            Change::ListStarted => self.leases.values_mut().for_each(|record| record.unlisted = true),
            Change::Listed(lease, sent) => self.store_lease(lease, Source::Request(sent), now.mono),
            Change::Updated(lease) => self.store_lease(lease, Source::Watch, now.mono),
            Change::Deleted(lease) => {
                if self.leases.get(&lease.name).is_some_and(|record| record.version <= lease.version) {
                    self.leases.remove(&lease.name);
                }
            }
            Change::ListFinished(_, unreadable) => {
                self.leases.retain(|name, record| !record.unlisted || unreadable.may_include(name));
                self.leases_listed = true;
                self.note_cache_filled(now.mono);
            }
        }
    }

    pub(super) fn on_pod(&mut self, change: Change<Pod>, now: Now) {
        match change {
            Change::ListStarted => self.pods.start_list(),
            Change::Listed(pod, _) => self.store_pod(pod, true, now),
            Change::Updated(pod) => self.store_pod(pod, false, now),
            Change::Deleted(pod) => self.remove_pod(&pod.node, &pod.uid),
            Change::ListFinished(_, unreadable) => {
                let replan = self.pods.finish_list(&unreadable);
                self.invalidate(replan);
            }
        }
    }

    fn note_cache_filled(&mut self, now: Mono) {
        if self.nodes_listed && self.leases_listed && self.caches_filled.is_none() {
            self.caches_filled = Some(now);
            self.all_dirty = true;
        }
    }

    pub(super) fn store_node(&mut self, node: Node, source: Source, now: Now) {
        self.compare_node(&node, now);
        let Some(record) = self.nodes.get_mut(&node.name) else { return self.add_node(node, now) };
        record.unlisted = false;
        if !source.supersedes(node.version, record.node.version, record.received) {
            return;
        }
        if record.node.uid != node.uid {
            let old_uid = record.node.uid.clone();
            self.remove_node(&node.name, &old_uid);
            return self.add_node(node, now);
        }
        record.health.observe_status(&record.node, &node, &self.uptime, now.mono);
        let arrival = if source == Source::Watch { Arrival::InOrder } else { Arrival::AfterGap };
        let was_tainted = record.taints.iter().any(|taint| taint.lifecycle().is_some());
        record.taints = running_taints(&node, &record.taints, arrival, now);
        record.evidence.taints = Mono::LONG_AGO;
        record.requests.verdict.retry.object_changed();
        record.requests.patch.retry.object_changed();
        if node.is_ready() && !record.node.is_ready() {
            self.mass_silence.forget(&node.name);
            record.tainted_in_rehearsal = false;
        }
        self.zones.reseat(&mut record.seat, &node, node.labels != record.node.labels);
        record.pool = self.controls.pool_for(&node.labels);
        let name = record.node.name.clone();
        record.node = Node { name: name.clone(), ..node };
        record.received = now.mono;
        if !was_tainted && !self.controls.is_leading() {
            self.note_foreign_taint(&name);
        }
        self.dirty.insert(name);
    }

    fn add_node(&mut self, node: Node, now: Now) {
        let name = node.name.clone();
        let at_startup = !self.nodes_listed;
        let renew_time = self.leases.get(&name).and_then(|lease| lease.renew_time);
        let record = NodeRecord {
            received: now.mono,
            unlisted: false,
            health: Health::new(&node, renew_time, at_startup, now),
            seat: self.zones.seat(&node),
            pool: self.controls.pool_for(&node.labels),
            taints: running_taints(&node, &[], if at_startup { Arrival::AtStartup } else { Arrival::AfterGap }, now),
            evidence: Evidence::default(),
            requests: Requests::default(),
            timer: Mono::NEVER,
            registered: false,
            hold: None,
            has_timed_pods: false,
            tainted_in_rehearsal: false,
            node,
        };
        self.nodes.insert(name.clone(), Box::new(record));
        if at_startup {
            self.note_foreign_taint(&name);
        }
        self.dirty.insert(name);
    }

    fn note_foreign_taint(&mut self, name: &str) {
        let Some(record) = self.nodes.get(name) else { return };
        let taint = record.taints.iter().find(|taint| taint.lifecycle().is_some());
        if let Some(taint) = taint {
            self.zones.count_foreign_taint(record.seat.zone(), taint.start);
        }
    }

    pub(super) fn remove_node(&mut self, name: &Name, uid: &Uid) {
        if self.nodes.get(name).is_none_or(|record| record.node.uid != *uid) {
            return;
        }
        let Some(mut record) = self.nodes.remove(name) else { return };
        self.timers.set(name, &mut record.timer, Mono::NEVER);
        self.queues.forget(name);
        self.zones.unseat(name, record.seat);
        self.mass_silence.forget(name);
        for pod in self.pods.on_mut(name) {
            pod.forget_eviction();
        }
        self.outbox.view_changed(name);
        if self.controls.is_leading() && self.controls.settings().lifecycle {
            self.outbox.push(Notice::Removed((&record.node).into()));
        }
    }

    pub(super) fn store_lease(&mut self, lease: Lease, source: Source, now: Mono) {
        let fresh =
            LeaseRecord { renew_time: lease.renew_time, version: lease.version, received: now, unlisted: false };
        match self.leases.get_mut(&lease.name) {
            Some(held) if source.supersedes(lease.version, held.version, held.received) => *held = fresh,
            Some(held) => return held.unlisted = false,
            None => drop(self.leases.insert(lease.name.clone(), fresh)),
        }
        let Some(record) = self.nodes.get_mut(&lease.name) else { return };
        if record.health.observe_renewal(lease.renew_time, !self.leases_listed, &self.uptime, now) {
            record.requests.verdict.retry = Default::default();
            self.uptime.writes_work(now);
        }
        self.dirty.insert(record.node.name.clone());
    }

    pub(super) fn store_pod(&mut self, pod: Pod, listed: bool, now: Now) {
        self.compare_pod(&pod, now);
        let (node, ready) = (pod.node.clone(), pod.ready);
        if !self.pods.store(pod, listed, now) {
            return;
        }
        let Some(record) = self.nodes.get_mut(&node) else { return };
        if ready {
            record.evidence.ready_pod_seen = now.mono;
        }
        if record.node.is_unknown() || !record.taints.is_empty() {
            self.dirty.insert(node);
        }
    }

    pub(super) fn remove_pod(&mut self, node: &Name, uid: &Uid) {
        let replan = self.pods.remove(node, uid);
        self.invalidate(replan);
    }
}
