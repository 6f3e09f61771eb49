//! A fenced node: its power-on once it is empty, and the lift of its taint after a new boot (F5).

use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{FenceRecord, FenceState, Name};
use crate::nodes::engine::facts::{Devices, NodeContext, deadlines, proof};
use crate::nodes::engine::protocol::{ApiRead, FenceReason, FenceWrite, NodePatch, PlacedTaint, RecordChange, Remains};
use crate::nodes::engine::rules::Step;
use crate::nodes::engine::state::PodRecord;

use super::outlook::{Check, Outlook, outcome, patch, placements, stop};
use super::power_on;

/// How often the VolumeAttachments are listed while a node waits for them to go, and how long a list holds.
const LIST_EVERY: Duration = Duration::from_secs(3);

pub fn outlook(context: &NodeContext, record: &FenceRecord) -> Outlook {
    let node = context.node();
    if !context.settings().fencing {
        return Outlook::idle(FenceReason::NoController { has_booted: node.has_booted_since(record) });
    }
    if node.has_booted_since(record) {
        return outcome(lift(context, record));
    }
    if record.state == FenceState::Running {
        return Outlook::idle(FenceReason::WasRunning);
    }
    if node.contradicts(record) {
        let change = NodePatch::with_record(node, record.in_state(FenceState::Running));
        return Outlook::new(patch(context, change, FenceWrite::Running, None), FenceReason::WasRunning);
    }
    if node.is_ready() {
        return Outlook::idle(FenceReason::NoBootId);
    }
    if let Some(left) = pods_left(context) {
        return Outlook::idle(FenceReason::Emptying(left));
    }
    match Devices::of(context).filter(|devices| power_on::is_wanted(context, devices, record)) {
        Some(devices) => power_on::outlook(context, &devices, record, || detached(context, FenceReason::BeforePowerOn)),
        None if record.state == FenceState::On => Outlook::idle(FenceReason::AwaitsBoot),
        None => Outlook::idle(FenceReason::LeftOff),
    }
}

/// Without its annotation, the taint would pass for somebody else's, and never be lifted.
pub fn restore(context: &NodeContext, record: &FenceRecord) -> Outlook {
    let change = NodePatch::with_record(context.node(), record.clone());
    Outlook::new(patch(context, change, FenceWrite::Restore, None), FenceReason::RestoringRecord)
}

pub fn of_anothers_taint(context: &NodeContext) -> Outlook {
    Outlook::idle(FenceReason::AnothersTaint { is_ready: context.node().is_ready(), remains: pods_left(context) })
}

fn pods_left(context: &NodeContext) -> Option<Remains> {
    if !context.state.pods.are_listed() {
        return Some(Remains::PodsNotListed);
    }
    let mut left = deadlines::must_leave(context);
    let example = left.next()?.pod().full_name();
    Some(Remains::Pods { count: 1 + left.count(), example })
}

/// A fresh list shows no VolumeAttachment on the node, but those of pods that stay. Returns until when that holds.
fn detached(context: &NodeContext, reason: fn(Option<Remains>) -> FenceReason) -> Check<Mono> {
    let (list, now) = (&context.state.attachments, context.now.mono);
    let is_known = list.sent() >= proof::tainted_at(context) && list.error().is_none();
    let stale_at = if is_known { list.tried() + LIST_EVERY } else { Mono::LONG_AGO };
    let again_at = stale_at.max(list.free_at());
    let again = if now < again_at { Step::Wait(again_at) } else { Step::Read(ApiRead::ListAttachments) };
    let mut left: Vec<_> = list.found().iter().filter(|it| is_known && it.node == *context.record.name()).collect();
    if !left.is_empty() && staying(context).next().is_some() && matches!(again, Step::Wait(_)) {
        let kept = volumes_that_stay(context, |error| reason(Some(Remains::AttachmentsNotListed(error))))?;
        left.retain(|attachment| !kept.contains(&&attachment.volume));
    }
    match left.len() {
        0 if now < stale_at && list.free_at() <= now => Ok(stale_at),
        0 => stop(again, reason(Some(Remains::AttachmentsNotListed(list.error().cloned())))),
        count => stop(again, reason(Some(Remains::Attachments(count)))),
    }
}

/// The pods with storage that tolerate the taint. Kubernetes keeps their volumes attached.
fn staying<'a>(context: &NodeContext<'a>) -> impl Iterator<Item = &'a PodRecord> {
    context.pods().iter().filter(|record| record.pod().has_storage && !record.pod().finished)
}

fn volumes_that_stay<'a>(
    context: &NodeContext<'a>,
    waiting: impl FnOnce(Option<String>) -> FenceReason,
) -> Check<Vec<&'a Option<Name>>> {
    let (found, _) = placements(context, waiting)?;
    let stays = found.iter().filter(|placement| staying(context).any(|record| record.pod().uid == placement.pod));
    Ok(stays.flat_map(|placement| &placement.volumes).collect())
}

fn lift(context: &NodeContext, record: &FenceRecord) -> Check<Outlook> {
    let node = context.node();
    if let Some(left) = pods_left(context) {
        return stop(Step::Idle, FenceReason::BeforeLift(Some(left)));
    }
    let Some(position) = node.taint_of(record).filter(|_| node.is_ready()) else {
        return stop(Step::Idle, FenceReason::AwaitsReady);
    };
    let free_at = context.record.requests.fence().free_at();
    if context.now.mono < free_at {
        return stop(Step::Busy(free_at), FenceReason::BeforeLift(None));
    }
    let detached_until = detached(context, FenceReason::BeforeLift)?;
    let remove = vec![PlacedTaint::of(node, position)];
    let change = NodePatch { remove, record: Some(RecordChange::Remove), ..NodePatch::default() };
    Ok(Outlook::new(patch(context, change, FenceWrite::Lift, None), FenceReason::BeforeLift(None))
        .until(detached_until))
}
