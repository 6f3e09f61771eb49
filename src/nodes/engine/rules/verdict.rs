//! The verdict: a node that is not heard for its grace period turns Unknown (V2 to V4).

use crate::base::time::Mono;
use crate::model::ConditionStatus;
use crate::nodes::engine::facts::NodeContext;
use crate::nodes::engine::protocol::{ApiRead, ApiWrite, StaleCondition, Verdict};
use crate::nodes::engine::state::State;

use super::step::{FreshRead, Step, Validity};

/// One list costs the server about as much as reading this many Leases, plus one in every `LIST_SHARE`.
const LIST_FLOOR: usize = 32;
const LIST_SHARE: usize = 16;

/// When the node's grace period runs out.
pub fn deadline(context: &NodeContext) -> Mono {
    context.state.uptime.deadline(context.record.health.probe_timestamp(), context.grace())
}

pub fn next(context: &NodeContext) -> Step {
    let NodeContext { state, record, now } = *context;
    let can_judge = context.settings().lifecycle && state.cluster.filled_at().is_some() && !context.is_blind();
    if !can_judge || record.node().is_unknown() {
        return Step::Idle;
    }
    let deadline = deadline(context);
    let due = deadline.max(record.requests.verdict().free_at());
    if now.mono < due {
        // A verdict that fails is a moment of blind time, which moves its own deadline.
        let has_failed = record.requests.verdict().retry().has_failed();
        return if has_failed { Step::Busy(due) } else { Step::not_before(deadline, due, now.mono) };
    }
    // A stalled watch looks like a dead node, so the Lease is read live (V3).
    let fresh =
        FreshRead { read: record.requests.evidence().lease, validity: Validity::of_silence(context.settings()) };
    if !fresh.confirms(deadline, now.mono) {
        return Step::Read(ApiRead::ReadLease(record.node().into()));
    }
    Step::Write(ApiWrite::MarkUnknown(of(context)), Some(fresh))
}

/// Whether the Leases that `expired` nodes wait to have read are cheaper as one list.
pub fn prefers_a_list(state: &State, expired: usize) -> bool {
    expired > LIST_FLOOR + state.cluster.nodes().len() / LIST_SHARE
}

/// The verdict that the node would get now.
pub fn of(context: &NodeContext) -> Verdict {
    let node = context.node();
    // The conditions are in the kubelet's order, which a patch would otherwise change.
    let conditions = [
        ("MemoryPressure", node.memory_pressure),
        ("DiskPressure", node.disk_pressure),
        ("PIDPressure", node.pid_pressure),
        ("Ready", node.status()),
    ];
    let changing = conditions.into_iter().filter(|(_, status)| *status != Some(ConditionStatus::Unknown));
    Verdict {
        node: node.into(),
        was: node.status(),
        created: node.created,
        conditions: changing.map(|(kind, status)| StaleCondition { kind, ever_posted: status.is_some() }).collect(),
        silent_for: context.now.mono.since(context.record.health.silent_since()),
        grace: context.grace(),
        powered_off: false,
    }
}
