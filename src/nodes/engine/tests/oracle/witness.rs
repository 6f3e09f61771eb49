//! The invariants of the witness (W5 to W8, R1).

use crate::base::time::{Mono, Now};
use crate::model::*;
use crate::nodes::engine::protocol::{Action, ApiWrite, Order};
use crate::nodes::engine::tests::world::{World, secs};

use super::{Oracle, is_paused};

/// Whether no packet has come from the node for that long, but for the moments since the last dial.
pub fn was_silent_for(seconds: f64, node: &str, world: &World) -> bool {
    let mut silences = world.wires.get(node).into_iter().flat_map(|wire| &wire.silences);
    // Single packets cannot tell a silence that is broken only for a moment from one that is not.
    let recent = silences.clone().rev().take_while(|it| it.end + secs(seconds + 4.0) > world.now);
    let has_lasted = recent.map(|it| it.start).min().is_some_and(|start| start + secs(seconds) <= world.now);
    has_lasted && silences.any(|it| it.end + secs(4.0) > world.now)
}

impl Oracle {
    pub(super) fn check_suspect(&self, name: &Name, order: &Order, world: &World, now: Now) {
        let action = &order.action;
        assert!(self.settings.witness, "the witness is off: {action}");
        assert!(was_silent_for(4.0, name, world), "its machine answers: {action}");
        let read = self.reads_of(name).next().filter(|read| self.is_fresh_for_silence(read.trip, order.send_by));
        let node = &read.unwrap_or_else(|| panic!("no live read came before it: {action}")).node;
        let heard = world.server.heartbeats[name].iter().rev().find(|at| **at + secs(5.1) <= now.mono).unwrap();
        assert!(now.mono >= *heard + world.kubelets[name].interval.mul_f64(1.19), "it is not late: {action}");
        assert!(now.mono >= self.started + self.settings.monitor_grace / 2, "still starting: {action}");
        assert!(!self.told.is_blind(now.mono), "blind: {action}");
        assert!(!is_paused(self.told.pause.as_ref().unwrap().0.as_ref(), node, now), "paused: {action}");
        assert!(self.pool(node).is_none_or(|pool| pool.mark_pods), "its pool forbids it: {action}");
        let is_well = |other: &Name| {
            !was_silent_for(12.0, other, world)
                && *world.server.heartbeats[other].last().unwrap() + secs(60.0) > now.mono
        };
        assert!(world.wires.keys().any(|other| other != name && is_well(other)), "no other node is well: {action}");
    }

    pub(super) fn check_early_mark(&self, pod: &Pod, order: &Order, world: &World, now: Now) {
        self.check_suspect(&pod.node, order, world, now);
        let (action, server) = (&order.action, &world.server);
        let own: Vec<&Name> =
            server.endpoints.iter().filter(|(_, it)| **it == *pod.name).map(|(name, _)| name).collect();
        assert!(!own.is_empty() && !server.named.contains(&*pod.name), "no Service can do without it: {action}");
        let has_just_gone = |other: &Name| {
            let recent = world.landed.iter().rev().take_while(|(at, _)| *at + secs(2.0) > now.mono);
            recent.filter_map(|(_, action)| action.pod()).any(|it| *it.name == **other)
        };
        let serves = |other: &Name| {
            has_just_gone(other) || server.pods.get(other).is_some_and(|it| it.ready && it.node != pod.node)
        };
        for service in own {
            assert!(!server.local_services.contains(service), "its Service is Local: {action}");
            let is_served = server.endpoints.iter().any(|(of, other)| of == service && serves(other));
            assert!(is_served, "it is its Service's last: {action}");
        }
    }

    pub(super) fn check_replacement(&self, pod: &Pod, order: &Order, world: &World, now: Now) {
        self.check_suspect(&pod.node, order, world, now);
        let (action, node) = (&order.action, &self.reads_of(&pod.node).next().unwrap().node);
        self.check_steering(node, UNREACHABLE, world, now, action);
        assert!(was_silent_for(18.9, &pod.node, world), "it is too early: {action}");
        let is_tainted = [SUSPECT_TAINT, UNREACHABLE].iter().any(|key| node.taint_position(key).is_some());
        assert!(is_tainted || self.settings.dry_run, "its replacement could land on the same node: {action}");
        let profile = &world.server.profiles[&*pod.name];
        let is_stateless =
            profile.owner.as_ref().is_ok_and(|it| it.deployment.is_some()) && profile.data_volume.is_none();
        assert!(is_stateless && !pod.stateful, "it may hold data: {action}");
        let is_last_hours = |at: Mono| {
            (self.started + secs(30.0)..now.mono - secs(600.0)).contains(&at) && at + secs(3600.0) > now.mono
        };
        let mut earlier = world.landed.iter().filter(|(at, _)| is_last_hours(*at));
        let is_again =
            earlier.any(|(_, it)| matches!(it, Action::Write(ApiWrite::ReplaceEarly(it)) if it.node == pod.node));
        assert!(!is_again, "it is the second time within the hour: {action}");
    }
}
