//! The invariants of fencing (F2 to F8).

use std::collections::BTreeSet;

use crate::base::time::{Mono, Now, Wall};
use crate::model::*;
use crate::nodes::engine::protocol::{
    Action, ApiWrite, DeviceCall, DeviceRef, Eviction, FenceWrite, Order, PatchReason, Switch,
};
use crate::nodes::engine::tests::machines::{Machines, OWN_HOST};
use crate::nodes::engine::tests::server::Server;
use crate::nodes::engine::tests::world::{World, secs};

use super::Oracle;
use super::witness::was_silent_for;

/// No watch in these tests stalls for longer, and no outage lasts longer.
const NEWS_WITHIN: f64 = 90.0;

/// On a machine that has this label, a person has vouched for the wrong outlets.
pub const MISWIRED_LABEL: &str = "miswired";

impl Oracle {
    pub(super) fn is_vouched_for(&self, eviction: &Eviction) -> bool {
        let is_confirmed = |node: &Node| node.own_fence().is_some_and(|record| record.confirmed);
        eviction.forced && self.reads_of(&eviction.pod.node).next().is_some_and(|read| is_confirmed(&read.node))
    }

    pub(super) fn check_fence_write(&self, order: &Order, world: &World, now: Now) {
        let action = &order.action;
        let node = &world.server.node_history[&action.node().unwrap().version];
        let kind = if let Action::Write(ApiWrite::PatchNode { why: PatchReason::Fence(kind), .. }) = action {
            Some(kind)
        } else {
            None
        };
        match kind {
            Some(
                FenceWrite::Intent { .. }
                | FenceWrite::OnAgain
                | FenceWrite::Running
                | FenceWrite::Restore
                | FenceWrite::Forget,
            ) => {}
            Some(FenceWrite::Lift) => {
                let record = node.own_fence().unwrap_or_else(|| panic!("it lifts somebody else's taint: {action}"));
                assert!(node.is_ready() && node.boot_id != record.boot_id, "it lifts without a new boot: {action}");
                check_empty(node, world, action);
            }
            None | Some(FenceWrite::Taint { .. }) => {
                let mut readings = world.machines.read_off.get(&node.name).into_iter().flatten();
                let is_fresh = readings.any(|at| *at <= now.mono && now.mono < *at + secs(6.5));
                assert!(is_fresh, "no device has just read Off: {action}");
                self.check_consent(node, order, world, now);
            }
        }
    }

    /// The pause, the pool and the halt allow it, and a live read has just shown so.
    fn check_consent(&self, node: &Node, order: &Order, world: &World, now: Now) {
        let action = &order.action;
        let mut reads = self.reads_of(&node.name).filter(|read| read.pause.is_some());
        let is_read = reads.any(|read| read.trip.is_fresh(order.send_by, secs(2.0), secs(10.0)));
        assert!(is_read, "no live read came before it: {action}");
        self.check_steering(node, OUT_OF_SERVICE, world, now, action);
        assert!(self.pool(node).is_none_or(|pool| pool.evict), "its pool forbids it: {action}");
        assert!(world.server.halted_at.is_none_or(|at| now.mono < at + secs(NEWS_WITHIN)), "halted: {action}");
    }

    pub(super) fn check_switch(&self, device: &DeviceRef, switch: Switch, order: &Order, world: &World, now: Now) {
        let action = &order.action;
        let node = &world.server.node_history[&device.node.version];
        let file = world.machines.file.as_ref().unwrap();
        let group = &file.groups[file.group_for(&node.labels).unwrap()];
        let is_its_own = world.machines.wired_to(&device.outlet) == node.name || !is_mapped_rightly(node);
        assert!(is_its_own, "it switches another machine: {action}");
        if switch == Switch::On {
            let was_ours = power_offs(world).any(|(_, (name, _))| name == node.name);
            assert!(group.power_on.unwrap_or(was_ours), "it may not be powered on: {action}");
            // Without a fence, this restores a feed of a machine that runs.
            return if node.own_fence().is_some() { check_empty(node, world, action) } else { assert!(was_ours) };
        }
        let is_exempt = !group.power_off || node.unschedulable || *node.name == *OWN_HOST;
        assert!(!is_exempt, "it is exempt: {action}");
        check_benefit(node, group.after.is_some(), world, action);
        self.check_consent(node, order, world, now);
        self.check_steering(node, UNREACHABLE, world, now, action);
        self.check_silence_holds(node, world, action);
        let heard = world.server.heartbeats[&node.name].iter().rev().find(|at| **at + secs(2.1) <= now.mono).unwrap();
        let is_silent =
            node.is_unknown() && now.mono + secs(0.1) >= *heard + self.grace(node) + group.after.unwrap_or_default();
        assert!(is_silent, "it has not been silent for long enough: {action}");
        if self.settings.dry_run {
            return;
        }
        let has_intent = node.fence.as_ref().is_some_and(|record| record.state == FenceState::PoweringOff);
        assert!(has_intent, "no intent is stored: {action}");

        let own = outage_of(device, world);
        let earlier = || power_offs(world).filter(|(_, outage)| *outage != own);
        let is_running = |name: &Name| {
            world.server.nodes.get(name).is_some_and(|it| it.own_fence().is_none()) && world.machines.all[name].is_on
        };
        let overlaps =
            earlier().any(|(at, (name, _))| name != own.0 && now.mono < at + secs(15.0) && is_running(&name));
        assert!(!overlaps, "another power-off is under way: {action}");
        let is_in_group =
            |name: &Name| file.group_for(&world.server.nodes[name].labels) == file.group_for(&node.labels);
        let in_the_hour = earlier().filter(|(at, (name, _))| now.mono < *at + secs(3600.0) && is_in_group(name));
        let spent = in_the_hour.map(|(_, outage)| outage).collect::<BTreeSet<_>>().len();
        assert!(spent < group.max_per_hour as usize, "it is over the budget: {action}");
        let of_the_node = earlier().filter(|(at, (name, _))| *name == own.0 && Some(*at) > world.machines.reset_at);
        assert!(
            of_the_node.map(|(_, outage)| outage).collect::<BTreeSet<_>>().len() < 2,
            "it should be latched: {action}"
        );
    }
}

/// The machine is not booting, its pods have somewhere to go, and by default one of them waits for just this.
fn check_benefit(node: &Node, at_any_rate: bool, world: &World, action: &Action) {
    let server = &world.server;
    let is_booting = world.machines.announced.get(&node.name).is_some_and(|(at, boot)| {
        let was_shown = world.sent.iter().any(|(sent, action)| sent >= at && action.verb() == "store-ledger");
        *boot == node.boot_id && world.now < *at + secs(600.0) && was_shown
    });
    assert!(!is_booting, "it is left no time to boot: {action}");
    let was_well = |other: &&Node| {
        other.name != node.name && *server.heartbeats[&other.name].last().unwrap() + secs(NEWS_WITHIN) > world.now
    };
    let others: Vec<&Node> = server.nodes.values().filter(was_well).collect();
    assert!(!others.is_empty(), "its pods have nowhere to go: {action}");
    let has_quorum = others.iter().filter(|other| !other.is_worker()).count() >= 2;
    assert!(node.is_worker() || has_quorum, "the control plane needs it: {action}");
    let is_freed = |pod: &Pod| {
        let placement = server.placements.get(&pod.uid);
        let is_tied = placement
            .is_some_and(|it| it.has_host_path || !it.volume_affinities.is_empty() || !it.affinities.is_empty());
        let needs_proof = pod.stateful || placement.is_some_and(|it| it.has_single_writer);
        let has_default = server
            .profiles
            .get(&*pod.name)
            .is_some_and(|it| it.owner.as_ref().is_ok_and(|it| it.leaves_toleration_unset));
        let is_due = pod.terminating
            || (has_default && was_silent_for(world.settings.monitor_grace.as_secs_f64() * 0.6, &node.name, world));
        pod.node == node.name && is_due && needs_proof && !is_tied
    };
    assert!(at_any_rate || server.pods.values().any(is_freed), "it frees no pod: {action}");
}

/// A node and the time of its verdict. All tries after one verdict are one power-off.
type Outage = (Name, Option<Wall>);

fn outage_of(device: &DeviceRef, world: &World) -> Outage {
    (device.node.name.clone(), world.server.node_history[&device.node.version].ready.and_then(|ready| ready.transition))
}

fn power_offs(world: &World) -> impl Iterator<Item = (Mono, Outage)> {
    world.sent.iter().filter_map(|(at, action)| {
        let Action::Device(device, DeviceCall::Switch(Switch::Off { .. })) = action else { return None };
        Some((*at, outage_of(device, world)))
    })
}

fn check_empty(node: &Node, world: &World, action: &Action) {
    let server = &world.server;
    // An order about an older version of the Node is about a fence that is over.
    if server.nodes[&node.name].own_fence().map(|it| it.at) != node.own_fence().map(|it| it.at) {
        return;
    }
    let is_known = |pod: &&Pod| server.bindings[&pod.uid] + secs(NEWS_WITHIN) < world.now;
    let mut left = server.pods.values().filter(|pod| pod.node == node.name).filter(is_known);
    let stays = |pod: &Pod| pod.tolerations.iter().any(|it| it.key.is_empty() && it.seconds.is_none());
    let is_in_use = |attachment: &VolumeAttachment| {
        attachment.volume.as_ref().and_then(|volume| server.pods.get(volume)).is_some_and(stays)
    };
    let is_empty = left.all(|pod| stays(pod) || pod.mirror || pod.finished)
        && server.attachments.iter().all(|attachment| attachment.node != node.name || is_in_use(attachment));
    assert!(is_empty, "the node is not empty: {action}");
}

fn is_mapped_rightly(node: &Node) -> bool {
    node.labels.get(MISWIRED_LABEL).is_none()
}

pub fn check_taint_landed(before: &Node, after: &Node, machines: &Machines, action: &Action) {
    if before.out_of_service().is_none() && after.out_of_service().is_some() && is_mapped_rightly(after) {
        assert!(!machines.runs(&after.name, &after.boot_id), "it fenced a machine that runs its old boot: {action}");
    }
}

pub fn check_force_landed(pod: &Pod, server: &Server, machines: &Machines, action: &Action) {
    let Some(node) = server.nodes.get(&pod.node).filter(|node| is_mapped_rightly(node)) else { return };
    // The write may land after the node has come back, so the boot that counts is the one that was last fenced.
    let mut versions = server.node_history.values().rev().filter(|version| version.uid == node.uid);
    let fenced = versions.find(|version| version.out_of_service().is_some());
    let is_over =
        fenced.is_some_and(|fenced| fenced.own_fence().is_none_or(|it| !machines.runs(&node.name, &it.boot_id)));
    assert!(is_over, "it forced a pod off a machine that may run its old boot: {action}");
}
