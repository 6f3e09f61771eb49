//! Where each lane takes its next action from, most urgent first (C2).

use crate::base::time::Mono;
use crate::nodes::config::settings::Settings;
use crate::nodes::safeguard::Safeguard;

use super::protocol::{Action, Lane};
use super::rules::{NodeContext, Step};
use super::state::{Access, Job};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Probe,
    ProbeWrite,
    LeaseList,
    EndpointList,
    /// A halt, and what surveys have found, for the ledger.
    Findings,
    /// The queues of the zones that have a token.
    ZoneQueues,
    Queue(Job, Access),
    /// Two jobs that alternate, as do the nodes of each. These are writes that may never go through.
    InTurn([Job; 2], Access),
}

const RETRIES: [Job; 2] = [Job::RetryMark, Job::RetryEvict];
const OBSTRUCTED: [Job; 2] = [Job::ObstructedMark, Job::ObstructedEvict];

/// Writes go before reads, while their evidence is fresh. First tries go before retries.
pub fn supplies(lane: Lane) -> &'static [Supply] {
    use Access::{Read, Write};
    match lane {
        Lane::Probe => &[Supply::Probe, Supply::ProbeWrite],
        Lane::Switches => &[Supply::Queue(Job::Switch, Write)],
        Lane::Looks => &[Supply::Queue(Job::Look, Read)],
        Lane::Surveys => &[Supply::Queue(Job::Survey, Read)],
        Lane::Verdicts => &[Supply::Queue(Job::Verdict, Write), Supply::LeaseList, Supply::Queue(Job::Verdict, Read)],
        Lane::Taints => &[
            Supply::Queue(Job::Fence, Write),
            Supply::ZoneQueues,
            Supply::Queue(Job::Patch, Write),
            Supply::Queue(Job::Fence, Read),
            Supply::Findings,
        ],
        Lane::Pods => &[
            Supply::Queue(Job::Evict, Write),
            Supply::EndpointList,
            Supply::Queue(Job::MarkEndpoint, Write),
            Supply::Queue(Job::MarkEndpoint, Read),
            Supply::Queue(Job::Mark, Write),
            Supply::Queue(Job::Mark, Read),
            Supply::Queue(Job::Evict, Read),
            Supply::InTurn(RETRIES, Write),
            Supply::InTurn(RETRIES, Read),
        ],
        Lane::ObstructedPods => &[Supply::InTurn(OBSTRUCTED, Write), Supply::InTurn(OBSTRUCTED, Read)],
    }
}

/// An action that may leave now.
pub struct Sendable {
    pub action: Action,
    pub send_by: Mono,
}

impl Sendable {
    /// A read does no harm however late it leaves.
    pub fn read(action: Action) -> Self {
        Self { action, send_by: Mono::NEVER }
    }

    /// A write that rests on no read must still leave soon.
    pub fn unproved(action: Action, settings: &Settings, now: Mono) -> Self {
        Self { action, send_by: now + settings.read_validity() }
    }

    pub fn step(context: &NodeContext, step: Step) -> Option<Self> {
        match step {
            Step::Idle | Step::Wait(_) | Step::Busy(_) | Step::NeedsZoneToken => None,
            Step::Read(action) => Some(Self::read(action)),
            Step::Write { action, proof: None } => Some(Self::unproved(action, context.settings(), context.now.mono)),
            Step::Write { action, proof: Some(proof) } => {
                let in_doubt = context.state.uptime.has_older_probe_pending(proof.read.sent);
                let send_by = if Safeguard::SendBy.is_on() { proof.expires() } else { Mono::NEVER };
                (!in_doubt).then_some(Self { action, send_by })
            }
        }
    }
}
