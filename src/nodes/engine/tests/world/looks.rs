//! What a test looks at.

use crate::base::time::{Mono, Now};
use crate::model::*;
use crate::nodes::engine::protocol::{Action, ApiWrite, Event, Hold, NodeRef, Target};
use crate::nodes::report::Report;

use super::{Replica, World};

impl World {
    pub fn status(&self, node: &str) -> Option<ConditionStatus> {
        self.server.nodes[node].status()
    }

    /// Sorted, and without the prefix `node.kubernetes.io/`.
    pub fn taints(&self, node: &str) -> Vec<String> {
        let mut taints: Vec<_> = self.server.nodes[node]
            .taints
            .iter()
            .map(|taint| taint.to_string().replace("node.kubernetes.io/", ""))
            .collect();
        taints.sort();
        taints
    }

    pub fn no_execute_nodes(&self) -> usize {
        self.server.nodes.values().filter(|node| node.lifecycle_no_execute().is_some()).count()
    }

    pub fn pod_ready(&self, pod: &str) -> bool {
        self.server.pods[pod].ready
    }

    pub fn evicted(&self, pod: &str) -> bool {
        assert!(self.server.pod_names.contains(pod), "there never was a pod {pod}");
        self.server.pods.get(pod).is_none_or(|pod| pod.terminating)
    }

    /// Seconds from `since` at which such writes landed, to the nearest tenth.
    pub fn times(&self, since: Mono, is_it: impl Fn(&Action) -> bool) -> Vec<f64> {
        let matching = self.landed.iter().filter(|(at, action)| *at >= since && is_it(action));
        matching.map(|(at, _)| (at.since(since).as_secs_f64() * 10.0).round() / 10.0).collect()
    }

    pub fn noticed(&self, is_it: impl Fn(&Event) -> bool) -> usize {
        self.events.iter().filter(|event| is_it(event)).count()
    }

    pub fn moment(&self) -> Now {
        Now { mono: self.now, wall: self.wall() }
    }

    pub fn report(&mut self) -> Report {
        let now = self.moment();
        let Replica { engine, settings, .. } = &mut self.replicas[0];
        let views = engine.views(now);
        Report::build(settings, &engine.overview(), &views, now)
    }

    pub fn hold(&mut self, node: &str) -> Option<Hold> {
        let entry = self.report().nodes.into_iter().find(|entry| entry.name == node).unwrap();
        entry.hold
    }
}

pub fn is_no_execute(action: &Action) -> bool {
    matches!(action, Action::Write(ApiWrite::PatchNode { patch, .. }) if patch.add.iter().any(|taint| taint.effect == Effect::NoExecute))
        && !action.is_fence_write()
}

pub fn is_delete(action: &Action) -> bool {
    matches!(action, Action::Write(ApiWrite::DeletePod(_)))
}

pub fn is_verdict(action: &Action) -> bool {
    matches!(action, Action::Write(ApiWrite::MarkUnknown(_)))
}

pub fn is_mark(action: &Action) -> bool {
    matches!(action, Action::Write(ApiWrite::MarkPodNotReady(_)))
}

impl Action {
    pub fn node(&self) -> Option<&NodeRef> {
        if let Target::Node(node) = self.target() { Some(node) } else { None }
    }
}
