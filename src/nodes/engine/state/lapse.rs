//! When a node was last well, which places it in a wave. A new process works that out from stored times.

use std::time::Duration;

use crate::base::time::{Mono, Now, Wall};
use crate::model::Node;

/// A stored renewal of this age is taken for old, and not for the work of a wrong clock.
const LONGEST_SKEW: Duration = Duration::from_secs(24 * 3600);

/// The last moment at which a node that is now quiet was well.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lapse {
    /// By what controllers saw and wrote. It is too late if none was running then.
    pub observed: Mono,
    /// By the node's stored Lease, which its own clock stamped. It is the same once the node has been heard.
    pub claimed: Mono,
}

#[derive(Clone, Copy, Debug)]
pub enum LastWell {
    Heard(Mono),
    /// This process has yet to hear the node well.
    Found {
        seen: Mono,
        /// The stored time of its verdict, if it was Unknown.
        verdict: Option<Mono>,
        renewal: Option<Mono>,
    },
}

impl LastWell {
    pub fn found(node: &Node, renew_time: Option<Wall>, now: Now) -> Self {
        let verdict = node.ready.filter(|_| node.is_unknown()).and_then(|ready| ready.transition);
        let restore = |stored| now.restore(stored);
        Self::Found { seen: now.mono, verdict: verdict.map(restore), renewal: renew_time.map(restore) }
    }

    /// The first list of Leases came after the node.
    pub fn found_lease(&mut self, renew_time: Option<Wall>, now: Now) {
        if let Self::Found { renewal, .. } = self {
            *renewal = renew_time.map(|stored| now.restore(stored));
        }
    }

    pub fn lapse(self, grace: Duration) -> Lapse {
        let (observed, renewal) = match self {
            Self::Heard(at) => (at, None),
            Self::Found { seen, verdict, renewal } => (verdict.map_or(seen, |verdict| verdict - grace), renewal),
        };
        let claimed = renewal.map_or(observed, |renewal| renewal.min(observed));
        Lapse { observed: if claimed + LONGEST_SKEW < observed { claimed } else { observed }, claimed }
    }
}
