//! The record of a fence, which is an annotation on its Node (F8).

use serde::{Deserialize, Serialize};

use crate::base::time::Wall;

use super::names::API_VERSION;
use super::{Effect, Name, Node, Taint};

pub const FENCE_ANNOTATION: &str = "nodepulse.io/fence";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const POWERED_OFF_REASON: &str = "NodePoweredOff";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum FenceState {
    /// The intent. The node has no taint yet.
    PoweringOff,
    Off,
    /// The machine has read On again, after it was emptied.
    On,
    /// The node posted under its old boot ID, so it had not been off.
    Running,
}

/// A kubelet can write its own Node's annotations, but not its taints. So a record proves nothing by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FenceRecord {
    api_version: String,
    pub state: FenceState,
    #[serde(rename = "bootID")]
    pub boot_id: Name,
    /// Ready's `lastHeartbeatTime` when the node was fenced.
    pub heartbeat: Option<Wall>,
    /// Also the `timeAdded` of the taint, which tells our taint from somebody else's.
    pub at: Wall,
    pub by: String,
    pub reason: String,
    /// A person vouched for it.
    pub confirmed: bool,
}

impl FenceRecord {
    /// `at` must be whole seconds, as the taint's time is.
    pub fn new(state: FenceState, node: &Node, at: Wall, by: &str, reason: String) -> Self {
        Self {
            api_version: API_VERSION.to_owned(),
            state,
            boot_id: node.boot_id.clone(),
            heartbeat: node.ready.and_then(|ready| ready.heartbeat),
            at,
            by: by.to_owned(),
            reason,
            confirmed: false,
        }
    }

    /// With a record that this release cannot read, the taint counts as somebody else's.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str::<Self>(json).ok().filter(|record| record.api_version == API_VERSION)
    }

    pub fn in_state(&self, state: FenceState) -> Self {
        Self { state, ..self.clone() }
    }

    pub fn taint(&self) -> Taint {
        Taint {
            key: OUT_OF_SERVICE.into(),
            value: "nodeshutdown".into(),
            effect: Effect::NoExecute,
            added: Some(self.at),
        }
    }
}

impl Node {
    /// The place of the `out-of-service` NoExecute taint, whoever set it.
    pub fn out_of_service(&self) -> Option<usize> {
        self.taints.iter().position(|taint| *taint.key == *OUT_OF_SERVICE && taint.effect == Effect::NoExecute)
    }

    /// The record, if the node has the taint that was written with it.
    pub fn own_fence(&self) -> Option<&FenceRecord> {
        let record = self.fence.as_deref().filter(|record| record.state != FenceState::PoweringOff)?;
        (self.taints[self.out_of_service()?].added == Some(record.at)).then_some(record)
    }

    pub fn has_booted_since(&self, record: &FenceRecord) -> bool {
        !self.boot_id.is_empty() && self.boot_id != record.boot_id
    }

    /// The kubelet has posted since the fence, from the very boot that was taken to be over (F7).
    pub fn contradicts(&self, record: &FenceRecord) -> bool {
        let has_posted = self.ready.and_then(|ready| ready.heartbeat) != record.heartbeat;
        has_posted && !self.boot_id.is_empty() && self.boot_id == record.boot_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../tests/samples/fence-record-v1.json");

    #[test]
    fn the_stored_sample_of_v1_opens_whole_and_another_version_does_not() {
        assert_eq!(serde_json::to_string(&FenceRecord::parse(SAMPLE).unwrap()).unwrap(), SAMPLE.trim());
        assert_eq!(FenceRecord::parse(&SAMPLE.replace("io/v1", "io/v2")), None);
    }
}
