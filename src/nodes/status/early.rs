//! What the witness does with one pod if its machine dies, or has. The rules are the engine's own.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::time::{Wall, brief};
use crate::model::{Name, Pod, Profile, Services, Uid};
use crate::nodes::config::settings::{Settings, USUAL_RENEWAL};
use crate::nodes::engine::{early, late_after};
use crate::nodes::words;

use super::{ClusterStatus, NodeStatus, phrases};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Early {
    pub leaves_services: String,
    pub replaced: String,
}

impl ClusterStatus {
    /// `None` while the witness is off, and for a pod that is going or has no node. `self` must list every node.
    pub fn early(&self, pod: &Pod, profile: &Profile, services: &Services, settings: &Settings) -> Option<Early> {
        let node = self.nodes.iter().find(|node| *node.report.name == *pod.node).filter(|_| !pod.terminating)?;
        let never = |why: String| Early { leaves_services: format!("no: {why}"), replaced: format!("no: {why}") };
        if let Err(why) = self.witness.as_ref()?.covers(&pod.node) {
            return Some(never(format!("the witness does not cover its node: {}", words::uncovered(why))));
        }
        if node.pool_rules_out_suspects {
            return Some(never("its node's pool has a longer grace period, or markPods: false".to_owned()));
        }
        let heard: BTreeSet<&str> =
            self.nodes.iter().filter(|it| !it.report.is_silent()).map(|it| it.report.name.as_str()).collect();
        let serves = |other: &Name, _: &Uid| *other != pod.node && heard.contains(&**other);
        let is_suspect = node.report.machine.as_ref().is_some_and(|machine| machine.suspect);
        let leaves_services = match early::stays_ready(pod, services, &serves) {
            _ if is_suspect && !pod.ready => "it is not ready, so it gets no traffic".to_owned(),
            Some(why) => format!("no: {why}"),
            None if is_suspect => "now".to_owned(),
            None => format!("within {} of its machine's death", brief(late_after(USUAL_RENEWAL, settings))),
        };
        let replaced = match early::ineligible(pod, profile, services, &serves) {
            Some(why) => format!("no: {why}"),
            None => replaced(pod, node, settings, self.generated_at),
        };
        Some(Early { leaves_services, replaced })
    }
}

/// For a pod that is eligible.
fn replaced(pod: &Pod, node: &NodeStatus, settings: &Settings, now: Wall) -> String {
    let machine = node.report.machine.clone().unwrap_or_default();
    let refusal = machine.refusals.iter().find(|it| *it.namespace == *pod.namespace && *it.pod == *pod.name);
    match (refusal, machine.no_replacement, machine.replace_at) {
        (Some(refusal), _, _) => format!("no: it was refused: {}", refusal.cause),
        (None, Some(why), _) => format!("no: {why}"),
        (None, None, Some(at)) => format!("{}, if its disruption budget allows", phrases::clock(at, now)),
        (None, None, None) => {
            let after = brief(settings.stretched(early::REPLACE_AFTER));
            format!("{after} after its machine's death, if no other dies with it and its disruption budget allows")
        }
    }
}
