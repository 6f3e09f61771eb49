//! When a kubelet was last heard, as far as the stored Node and Lease tell.

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::Wall;
use crate::model::Node;

use super::gather::{SurveyedCluster, SurveyedLease, SurveyedNode};

/// Stored times have whole seconds, and the controller hears a renewal a moment after the server.
pub const SAME_MOMENT: TimeDelta = TimeDelta::seconds(2);

/// A kubelet's last signs of life, on the API server's clock.
#[derive(Default)]
pub struct Heartbeats {
    pub renewal: Option<Wall>,
    pub status_post: Option<Wall>,
    pub skew: Option<TimeDelta>,
}

impl Heartbeats {
    pub fn of(SurveyedNode { node, .. }: &SurveyedNode, cluster: &SurveyedCluster) -> Self {
        let lease = cluster.leases.get(&node.name);
        let claimed = lease.and_then(|lease| lease.lease.renew_time);
        let renewal = lease.filter(|lease| !is_copy(lease, node)).and_then(|lease| lease.written).or(claimed);
        let skew = claimed.zip(renewal).map(|(claimed, seen)| claimed.trunc_subsecs(0) - seen.trunc_subsecs(0));
        let skew = skew.map(|skew| if skew.abs() < SAME_MOMENT { TimeDelta::zero() } else { skew });
        let never_posted = |posted: &Wall| node.is_unknown() && node.created == Some(*posted) && renewal.is_none();
        let posted = node.ready.and_then(|ready| ready.heartbeat).filter(|posted| !never_posted(posted));
        // The post may be from before the clock stepped. Of the two readings, the earlier cannot invent a heartbeat.
        let status_post = posted.map(|posted| {
            posted.checked_sub_signed(skew.unwrap_or_default()).map_or(posted, |corrected| corrected.min(posted))
        });
        Self { renewal, status_post, skew }
    }

    pub fn latest(&self, now: Wall) -> Option<Wall> {
        self.renewal.max(self.status_post).map(|latest| latest.min(now))
    }
}

/// A restore from a backup writes a dead node's Lease anew, which is no heartbeat. Such a Lease has never been renewed,
/// or still has the renewal that led to a verdict long before.
fn is_copy(lease: &SurveyedLease, node: &Node) -> bool {
    let verdict = node.ready.filter(|_| node.is_unknown()).and_then(|ready| ready.transition);
    let (Some(verdict), Some(claimed), Some(written)) = (verdict, lease.lease.renew_time, lease.written) else {
        return false;
    };
    let led_to_verdict = verdict - claimed < TimeDelta::minutes(15) && written - verdict > TimeDelta::minutes(1);
    claimed <= verdict && claimed < written && (lease.created == Some(written) || led_to_verdict)
}
