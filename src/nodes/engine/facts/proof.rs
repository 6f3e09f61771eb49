//! Whether a node's machine is proven off, how, and until when (F2).
//!
//! Eviction, holds and recovery ask only this, and know no device.

use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{FenceState, OUT_OF_SERVICE};
use crate::nodes::config::fencing::agents::Kind;
use crate::nodes::engine::protocol::{KnownBy, Power, RunningTaint, Trust};
use crate::nodes::engine::state::DeviceState;

use super::NodeContext;
use super::devices::Devices;

/// No machine boots and starts pods, and no cable is moved, within this of a reading.
const READING_HOLDS_FOR: Duration = Duration::from_secs(6);
/// A mains failure kills the BMC too, so its veto is not awaited for longer.
const VETO_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// We fenced it on a reading. That holds until anything comes from the node.
    Fenced,
    /// The same, on a person's word.
    Confirmed,
    /// Somebody else has set the taint. That holds until the node is Ready.
    AnothersTaint,
}

/// What the devices of a node without the taint prove.
pub enum Reading<'a> {
    /// These devices have all read Off `since` then. Each counts until its reading `expires`.
    Off {
        devices: Vec<&'a DeviceState>,
        since: Mono,
    },
    /// Another device has until then to say On.
    AwaitsVeto(Mono),
    MayBeHibernated,
    /// The machine may run.
    Nothing,
}

pub fn of(context: &NodeContext) -> Option<Proof> {
    let node = context.node();
    if !context.settings().fencing || node.is_ready() {
        return None;
    }
    let Some(record) = node.own_fence() else { return node.out_of_service().map(|_| Proof::AnothersTaint) };
    let was_heard = context.record.health.heard_at() >= Some(tainted_at(context));
    let has_posted = node.ready.and_then(|ready| ready.heartbeat) != record.heartbeat;
    let holds = !was_heard && !has_posted && record.state != FenceState::Running;
    holds.then_some(if record.confirmed { Proof::Confirmed } else { Proof::Fenced })
}

/// Whether we have fenced the node, and nothing has come from it since.
pub fn is_fenced(context: &NodeContext) -> bool {
    context.node().own_fence().is_some() && of(context).is_some()
}

/// Whether pods go for this taint without waiting for their kubelet (F4).
pub fn forces(context: &NodeContext, taint: &RunningTaint) -> bool {
    *taint.key == *OUT_OF_SERVICE
        && match of(context) {
            None => false,
            Some(Proof::Fenced) => context.state.fencing.halt().is_none(),
            Some(Proof::Confirmed | Proof::AnothersTaint) => true,
        }
}

/// When the `out-of-service` taint began.
pub fn tainted_at(context: &NodeContext) -> Mono {
    let taint = context.record.taints().iter().find(|taint| *taint.key == *OUT_OF_SERVICE);
    taint.map_or(Mono::LONG_AGO, |taint| taint.start)
}

/// Until when the device's last reading, with the UUID in it, may be acted on.
pub fn expires(device: &DeviceState) -> Mono {
    device.last().map_or(Mono::LONG_AGO, |last| last.read.answered + READING_HOLDS_FOR)
}

/// Off from a device that speaks for the whole machine, or from all its outlets, and no On that gainsays it.
pub fn by_reading<'a>(devices: &Devices<'a>, now: Mono) -> Reading<'a> {
    let wholes = devices.known().into_iter().filter(|device| !device.is_feed()).map(|device| vec![device]);
    let readings = wholes.chain([devices.feeds()]).map(|off| weigh(devices, off, now));
    let strength = |reading: &Reading| match reading {
        Reading::Off { devices, .. } => (3, devices.iter().map(|device| expires(device)).min()),
        Reading::AwaitsVeto(_) => (2, None),
        Reading::MayBeHibernated => (1, None),
        Reading::Nothing => (0, None),
    };
    readings.max_by_key(strength).unwrap_or(Reading::Nothing)
}

fn weigh<'a>(devices: &Devices<'a>, off: Vec<&'a DeviceState>, now: Mono) -> Reading<'a> {
    let off_since = |device: &&DeviceState| {
        device.off_run().filter(|_| device.reads(Power::Off, devices.missed_at)).map(|run| run.since)
    };
    let Some(runs) = off.iter().map(off_since).collect::<Option<Vec<Mono>>>() else { return Reading::Nothing };
    let (Some(first), Some(last_began)) = (off.first(), runs.iter().copied().max()) else {
        return Reading::Nothing;
    };
    // Outlets that were off one after the other need never have been off together.
    let overlaps = |(device, began): (&&DeviceState, Mono)| began == last_began || device.reads(Power::Off, last_began);
    if !off.iter().zip(runs).all(overlaps) {
        return Reading::AwaitsVeto(Mono::NEVER);
    }
    let since = last_began.max(devices.missed_at);
    // A BMC that names the machine is itself fed by the outlets, so their On is as it should be.
    let is_named = devices.trust(first) == Trust::Known(KnownBy::Uuid);
    let is_other = |other: &&DeviceState| off.iter().all(|it| it.key() != other.key());
    let others = || devices.all.iter().filter(is_other).filter(|other| !(is_named && other.is_feed()));
    if others().any(|other| other.said_on_since(since)) {
        return Reading::Nothing;
    }
    if now < since + VETO_WITHIN && others().any(|other| other.read_since(since).is_none()) {
        return Reading::AwaitsVeto(since + VETO_WITHIN);
    }
    let has_obeyed = first.switched(Power::Off).is_some_and(|order| order.error.is_none());
    if first.outlet().kind == Kind::Hibernating && !(has_obeyed && devices.power_off().is_some()) {
        return Reading::MayBeHibernated;
    }
    Reading::Off { devices: off, since }
}
