//! Things that the engine concluded, for logs and events. Nothing depends on their delivery.

use std::time::Duration;

use crate::model::{Name, Pod};

use super::{FenceView, Hold, NodeRef, Tally, ZoneState};

#[derive(Clone, Debug)]
pub enum Notice {
    Registered(NodeRef),
    Removed(NodeRef),
    Held {
        node: NodeRef,
        hold: Hold,
        detail: String,
    },
    /// The node's fence has entered another phase.
    Fence(NodeRef, FenceView),
    EvictionStarted(Pod),
    EvictionCancelled(Pod),
    /// Given for the first refusal, and again whenever its cause changes.
    EvictionRefused {
        pod: Pod,
        cause: String,
    },
    Zone {
        key: Name,
        state: ZoneState,
        tally: Tally,
    },
    FullDisruption(bool),
    MassSilence(bool),
    Blind {
        cause: String,
    },
    /// In a dry run: stock went first with something that we were about to do.
    StockWasFirst {
        action: &'static str,
        object: String,
        reason: String,
    },
    Disagreement(Disagreement),
    ServedAgain {
        after: Duration,
    },
}

/// In a dry run: something that one of the two controllers did, and the other did not.
#[derive(Clone, Debug)]
pub struct Disagreement {
    pub action: &'static str,
    pub object: String,
    /// The controller that acted.
    pub only: Side,
    /// One of a few words, by which disagreements are summed up.
    pub cause: &'static str,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Nodepulse,
    Stock,
}
