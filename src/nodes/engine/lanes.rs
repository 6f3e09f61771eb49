//! Where each lane takes its next action from, most urgent first (C2).

use crate::base::time::Mono;
use crate::nodes::config::fencing::Reader;
use crate::nodes::config::settings::Settings;

use super::facts::NodeContext;
use super::protocol::{Action, DeviceCall, Lane, Patience};
use super::rules::Step;
use super::state::{Access, Job};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Probe,
    ProbeWrite,
    LeaseList,
    EndpointList,
    /// What the ledger lacks.
    Findings,
    Readings(Reader, Patience),
    /// The queues of the zones that have a token.
    ZoneQueues,
    Queue(Job, Access),
    /// Two jobs that alternate, as do the nodes of each. These are writes that may never go through.
    InTurn([Job; 2], Access),
}

const RETRIES: [Job; 2] = [Job::RetryMark, Job::RetryEvict];
const OBSTRUCTED: [Job; 2] = [Job::ObstructedMark, Job::ObstructedEvict];

/// Writes go before reads, while their evidence is fresh. First tries go before retries.
pub fn supplies(lane: Lane) -> impl Iterator<Item = Supply> {
    use Access::{Read, Write};
    let mut readings = None;
    let fixed: &[Supply] = match lane {
        Lane::Probe => &[Supply::Probe, Supply::ProbeWrite],
        Lane::PowerOffs => &[Supply::Queue(Job::PowerOff, Write)],
        Lane::PowerOns => &[Supply::Queue(Job::PowerOn, Write)],
        Lane::Readings(reader, patience) => {
            readings = Some(Supply::Readings(reader, patience));
            &[]
        }
        Lane::Verdicts => &[Supply::Queue(Job::Verdict, Write), Supply::LeaseList, Supply::Queue(Job::Verdict, Read)],
        Lane::Taints => &[
            Supply::Queue(Job::Fence, Write),
            Supply::ZoneQueues,
            Supply::Queue(Job::Patch, Write),
            Supply::Queue(Job::Fence, Read),
            Supply::Queue(Job::Suspect, Write),
            Supply::Queue(Job::Suspect, Read),
            Supply::Findings,
            Supply::Queue(Job::CheckDevice, Read),
        ],
        Lane::Pods => &[
            Supply::Queue(Job::Evict, Write),
            Supply::EndpointList,
            Supply::Queue(Job::MarkEndpoint, Write),
            Supply::Queue(Job::MarkEndpoint, Read),
            Supply::Queue(Job::MarkSuspectPod, Write),
            Supply::Queue(Job::MarkSuspectPod, Read),
            Supply::Queue(Job::ReplaceEarly, Write),
            Supply::Queue(Job::ReplaceEarly, Read),
            Supply::Queue(Job::Mark, Write),
            Supply::Queue(Job::Mark, Read),
            Supply::Queue(Job::Evict, Read),
            Supply::InTurn(RETRIES, Write),
            Supply::InTurn(RETRIES, Read),
        ],
        Lane::ObstructedPods => &[
            Supply::InTurn(OBSTRUCTED, Write),
            Supply::InTurn(OBSTRUCTED, Read),
            Supply::Queue(Job::ReadVolumes, Read),
        ],
    };
    fixed.iter().copied().chain(readings)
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
        let (action, fresh) = match step {
            Step::Idle | Step::Wait(_) | Step::Busy(_) | Step::NeedsZoneToken => return None,
            Step::Read(read) => return Some(Self::read(Action::Read(read))),
            Step::ReadPower(device) => return Some(Self::read(Action::Device(device, DeviceCall::ReadPower))),
            Step::Write(write, fresh) => (Action::Write(write), fresh),
            Step::Switch(device, switch, fresh) => (Action::Device(device, DeviceCall::Switch(switch)), fresh),
        };
        let Some(fresh) = fresh else { return Some(Self::unproved(action, context.settings(), context.now.mono)) };
        let in_doubt = context.state.uptime.has_older_probe_pending(fresh.read.sent);
        (!in_doubt).then_some(Self { action, send_by: fresh.expires() })
    }
}
