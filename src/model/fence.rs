//! The record of a fence, which is an annotation on its Node (F8).

use serde::{Deserialize, Serialize};

use crate::base::time::Wall;

use super::names::API_VERSION;
use super::{Effect, Name, Taint};

pub const FENCE_ANNOTATION: &str = "nodepulse.io/fence";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// The value of our `out-of-service` taint.
pub const SHUTDOWN: &str = "nodeshutdown";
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
    pub(super) api_version: String,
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
    /// With a record that this release cannot read, the taint counts as somebody else's.
    pub fn parse(json: &str) -> Option<Self> {
        serde_json::from_str::<Self>(json).ok().filter(|record| record.api_version == API_VERSION)
    }

    pub fn in_state(&self, state: FenceState) -> Self {
        Self { state, ..self.clone() }
    }

    /// Without its words, which would fill the ledger.
    pub fn bare(&self) -> Self {
        Self { by: String::new(), reason: String::new(), ..self.clone() }
    }

    pub fn taint(&self) -> Taint {
        Taint { key: OUT_OF_SERVICE.into(), value: SHUTDOWN.into(), effect: Effect::NoExecute, added: Some(self.at) }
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
