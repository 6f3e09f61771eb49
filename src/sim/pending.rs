//! Says once why a pod stays Pending, where the simulator is the cause.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::Utc;
use tokio::task::JoinSet;

use crate::api::events::{Event as ClusterEvent, Severity};
use crate::model::Uid;

use super::seen::SeenPod;
use super::{Event, LABEL, Shared};

/// A DaemonSet can leave a pod Pending on each of thousands of nodes. Beyond this many, events are left out.
const MOST_EVENTS_IN_FLIGHT: usize = 8;

pub struct PendingPods {
    shared: Arc<Shared>,
    /// With other nodes around, a pod that finds none is not the simulator's business.
    is_alone: bool,
    told: BTreeSet<Uid>,
    events: JoinSet<()>,
}

impl PendingPods {
    pub fn new(shared: Arc<Shared>, is_alone: bool) -> Self {
        Self { shared, is_alone, told: BTreeSet::new(), events: JoinSet::new() }
    }

    pub fn forget(&mut self, seen: &SeenPod) {
        self.told.remove(&seen.pod.uid);
    }

    pub fn see(&mut self, seen: &SeenPod, is_on_our_node: bool) {
        let Some(message) = self.cause(seen, is_on_our_node).filter(|_| self.told.insert(seen.pod.uid.clone())) else {
            return;
        };
        let pod = &seen.pod;
        (self.shared.tell)(Event::Pending { pod: format!("{}/{}", pod.namespace, pod.name), message: message.clone() });
        while self.events.try_join_next().is_some() {}
        if self.events.len() < MOST_EVENTS_IN_FLIGHT {
            let event = ClusterEvent {
                subject: pod.into(),
                severity: Severity::Warning,
                reason: "NotSimulated",
                message,
                source: "nodepulse-sim",
            };
            let api = self.shared.api.clone();
            // The output has the same words, so a failure loses nothing.
            self.events.spawn(async move { drop(api.call(event.create(Utc::now())).await) });
        }
    }

    fn cause(&self, seen: &SeenPod, is_on_our_node: bool) -> Option<String> {
        let options = &self.shared.options;
        let finds_no_node = self.is_alone && seen.pod.node.is_empty() && seen.is_unschedulable;
        if !seen.is_pending || seen.pod.terminating || options.run_all_pods {
            None
        } else if !seen.invited && (is_on_our_node || finds_no_node) {
            Some(format!("it does not tolerate {LABEL} by name; add that toleration, or use --run-all-pods"))
        } else if finds_no_node && !options.schedulable {
            Some("simulated nodes offer no pod slots; use --schedulable or --run-all-pods".to_owned())
        } else {
            None
        }
    }
}
