//! Kubelets, and what can be done to them.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::Mono;
use crate::model::*;

use super::World;

#[derive(Clone, Copy, Debug)]
pub struct Kubelet {
    pub renews: bool,
    pub posts: bool,
    /// It posts at every tick, not only on a difference.
    pub chatty: bool,
    pub ready: bool,
    pub skew: TimeDelta,
    pub interval: Duration,
    pub next_tick: Mono,
}

impl World {
    pub fn add_kubelet(&mut self, name: &str) {
        let interval = self.renew_interval;
        let kubelet = Kubelet {
            renews: true,
            posts: true,
            chatty: false,
            ready: true,
            skew: TimeDelta::zero(),
            interval,
            next_tick: self.now,
        };
        self.kubelets.insert(name.into(), kubelet);
    }

    pub fn kubelet(&mut self, name: &str) -> &mut Kubelet {
        self.kubelets.get_mut(name).unwrap()
    }

    /// Each sends a last heartbeat now, so that its deadline is one grace period away.
    pub fn stall(&mut self, names: &[&str]) {
        for name in names {
            self.tick(&(*name).into());
            (self.kubelet(name).renews, self.kubelet(name).posts) = (false, false);
        }
    }

    pub fn stall_first(&mut self, zone: char, how_many: usize) {
        (0..how_many).for_each(|index| self.stall(&[&format!("{zone}{index}")]));
    }

    pub fn resume(&mut self, name: &str, ready: bool) {
        let kubelet = self.kubelet(name);
        (kubelet.renews, kubelet.posts, kubelet.ready) = (true, true, ready);
        self.tick(&name.into());
    }

    pub(super) fn tick(&mut self, name: &Name) {
        let kubelet = self.kubelets[name];
        let gets_through = self.is_served() && !self.writes_frozen && self.machines.is_reachable(name);
        let retry = self.kubelet_retry.filter(|_| !gets_through && kubelet.renews);
        self.kubelet(name).next_tick = self.now + retry.unwrap_or(kubelet.interval);
        let clock = self.wall() + kubelet.skew;
        let Some(node) = self.server.nodes.get(name).filter(|_| gets_through) else { return };
        let (status, stamp) =
            (if kubelet.ready { ConditionStatus::True } else { ConditionStatus::False }, Some(clock.trunc_subsecs(0)));
        let unchanged = node.ready.filter(|ready| ready.status == status);
        let boot_id = self.machines.boot_id(name);
        let has_booted = node.boot_id != boot_id;
        if kubelet.renews {
            self.server.put_lease(name, Some(clock));
        }
        if !kubelet.posts {
            return;
        }
        if unchanged.is_none() || kubelet.chatty || has_booted {
            self.server.edit_node(name, |node| {
                node.boot_id = boot_id;
                node.powered_off = false;
                node.shutting_down &= !has_booted;
                node.ready = Some(Ready {
                    status,
                    heartbeat: stamp,
                    transition: unchanged.map_or(stamp, |ready| ready.transition),
                });
                [node.memory_pressure, node.disk_pressure, node.pid_pressure] = [Some(ConditionStatus::False); 3];
            });
        }
        let chores = self.server.pods.iter().filter(|(_, pod)| pod.node == *name && (pod.terminating || !pod.ready));
        for (pod, terminating) in chores.map(|(name, pod)| (name.clone(), pod.terminating)).collect::<Vec<_>>() {
            if terminating { self.server.remove_pod(&pod) } else { self.server.edit_pod(&pod, |pod| pod.ready = true) }
        }
    }
}
