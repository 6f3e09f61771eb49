//! Each test breaks one of the product's safeguards, and passes only if the oracle then objects in some seeded run.

use crate::nodes::safeguard::Safeguard;

use super::simulation::{Run, outcome};
use super::{fencing, lasting};

const SEEDS: u64 = 1000;

fn objects(prepare: impl Fn(&mut Run), objection: &str) {
    let failure = |seed| {
        let mut run = Run::seeded(seed);
        prepare(&mut run);
        outcome(&mut run)
    };
    let first = (0..SEEDS).find(|seed| failure(*seed).is_some_and(|failure| failure.contains(objection)));
    println!("first caught by seed {:?}", first.unwrap_or_else(|| panic!("no seed says: {objection}")));
}

fn without(safeguard: Safeguard, objection: &str) {
    safeguard.switch_off();
    objects(|_| {}, objection);
}

#[test]
fn without_the_read_before_a_verdict() {
    without(Safeguard::ReadBeforeVerdict, "no live read showed a grace period of silence");
}

#[test]
fn without_the_read_before_a_deletion() {
    without(Safeguard::ReadBeforeDeletion, "no live read showed the taint");
}

#[test]
fn without_a_time_to_leave_by() {
    without(Safeguard::SendBy, "it may leave too late");
}

#[test]
fn without_blind_time() {
    without(Safeguard::BlindTime, "no live read showed a grace period of silence");
}

#[test]
fn without_the_hold_while_blind() {
    without(Safeguard::HoldWhileBlind, "blind: ");
}

#[test]
fn without_the_mass_silence_hold() {
    without(Safeguard::MassSilence, "mass silence: ");
}

/// Full disruption also stops the zones and lifts the taints, so its hold matters only while a lift is failing.
/// Seeds hardly ever reach that.
#[test]
#[should_panic(expected = "full disruption: mark-disrupted")]
fn without_the_full_disruption_hold() {
    Safeguard::FullDisruption.switch_off();
    super::guarantees::full_disruption_with_a_failing_lift();
}

#[test]
fn without_doubt_at_a_handover() {
    Safeguard::DoubtTokensAtHandover.switch_off();
    let times = super::guarantees::taints_across_a_handover(4.0);
    assert!(times[1] - times[0] < 10.0, "{times:?}");
}

#[test]
fn without_the_precondition_on_nodes() {
    without(Safeguard::NodePrecondition, "it changed a version of the node that it had not seen");
}

#[test]
fn without_the_preconditions_on_pods() {
    without(Safeguard::PodPreconditions, "it hit another pod of the same name");
}

#[test]
fn with_a_verdict_that_says_true() {
    objects(
        |run| run.world.server.tamper = Some(|body| body.replace("\"Unknown\"", "\"True\"")),
        "it wrote Ready=True",
    );
}

#[test]
fn with_a_mark_that_says_true() {
    objects(|run| run.world.server.tamper = Some(|body| body.replace("\"False\"", "\"True\"")), "it wrote Ready=True");
}

fn lasting_without(safeguard: Safeguard, objection: &str) {
    safeguard.switch_off();
    let first = (0..SEEDS * 3).find(|seed| lasting::play(*seed).1.is_some_and(|failure| failure.contains(objection)));
    println!("first caught by seed {:?}", first.unwrap_or_else(|| panic!("no seed says: {objection}")));
}

#[test]
fn without_counting_only_the_wave() {
    lasting_without(Safeguard::OnlyTheWave, "not failed over");
}

#[test]
fn without_leaving_out_expected_silence() {
    lasting_without(Safeguard::ExpectedSilence, "not failed over");
}

#[test]
fn without_the_rule_of_nine_tenths() {
    lasting_without(Safeguard::NearlyAll, "a node under mass-silence");
}

#[test]
fn without_counting_control_planes_that_are_alone() {
    lasting_without(Safeguard::ControlPlanesAlone, "a node under mass-silence");
}

#[test]
fn without_holding_round_after_round() {
    lasting_without(Safeguard::RoundAfterRound, "a kubelet that only posts");
}

#[test]
fn without_a_lane_for_obstructed_pods() {
    lasting_without(Safeguard::ObstructedLane, "in time, under Webhook");
}

#[test]
fn without_blindness_by_refusals() {
    lasting_without(Safeguard::RefusalsBlind, "condemned a live node");
}

#[test]
fn without_renewals_as_proof() {
    lasting_without(Safeguard::RenewalsVouch, "no verdict in time");
}

#[test]
fn without_a_bound_on_waits() {
    lasting_without(Safeguard::BoundedWaits, "not evicted in time, under OnAndOff");
}

#[test]
fn without_slow_reads() {
    lasting_without(Safeguard::SlowReads, "under Slow");
}

#[test]
fn without_events_going_last() {
    lasting_without(Safeguard::EventsGoLast, "under FewWrites");
}

#[test]
fn without_sparing_healed_nodes() {
    lasting_without(Safeguard::SpareHealedNodes, "a node that had healed");
}

#[test]
fn without_sparing_returning_nodes() {
    lasting_without(Safeguard::SpareReturningNodes, "a node that was coming back");
}

#[test]
fn without_our_own_clock_for_bindings() {
    lasting_without(Safeguard::OwnClockForBindings, "a deadline that had passed");
}

#[test]
fn without_each_guard_of_fencing() {
    let guards = [
        (Safeguard::FreshPowerProof, "no device has just read Off"),
        (Safeguard::ReadBeforeFence, "no live read came before it"),
        (Safeguard::ReadBack, "no device has just read Off"),
        (Safeguard::HoldPowerOff, "mass silence: power-off"),
        (Safeguard::Exemptions, "it is exempt"),
        (Safeguard::SilenceBeforePowerOff, "it has not been silent for long enough"),
        (Safeguard::IntentFirst, "no intent is stored"),
        (Safeguard::OneAtATime, "another power-off is under way"),
        (Safeguard::Budget, "it is over the budget"),
        (Safeguard::Latch, "it should be latched"),
        (Safeguard::ForceOnlyWhenOff, "it forced a pod off a machine"),
        (Safeguard::NewBootBeforeLift, "it lifts without a new boot"),
        (Safeguard::EmptyBeforeReturn, "the node is not empty"),
        (Safeguard::TrustedDevices, "it fenced a machine that runs its old boot"),
        (Safeguard::OneNodeAnOutlet, "it fenced a machine that runs its old boot"),
        (Safeguard::Halt, "halted: "),
    ];
    let goes_unnoticed = |(safeguard, objection): &(Safeguard, &str)| {
        safeguard.switch_off();
        let first = (0..SEEDS).find(|seed| fencing::simulation::play(*seed).1.is_some_and(|it| it.contains(objection)));
        println!("{safeguard:?}: first caught by seed {first:?}");
        first.is_none()
    };
    assert_eq!(guards.into_iter().filter(goes_unnoticed).collect::<Vec<_>>(), []);
}
