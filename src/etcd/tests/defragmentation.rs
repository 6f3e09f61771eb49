//! Rounds, urgency and NOSPACE.

use crate::etcd::plan::defrag::Need;
use crate::etcd::plan::members::{AlarmKind, Id, MemberStatus};
use crate::etcd::plan::planner::Authority;
use crate::etcd::plan::settings::{DefragPace, Settings, Thresholds};

use super::world::*;

const INTERVAL: u64 = 11 * MINUTE;
const ROUND: [&str; 4] = ["defragment 2", "defragment 3", "move 1>2", "defragment 1"];

fn paced(voters: u64, pace: DefragPace) -> World {
    World::with(voters, Hosts::Unmanaged, Settings { pace, move_leader: true, ..Settings::default() })
}

fn fragmented(voters: u64) -> World {
    let mut w = paced(voters, Settings::default().pace);
    w.fill_all(200, 86);
    w
}

#[test]
fn only_a_member_at_both_thresholds_is_due() {
    let mut w = World::of(4);
    [(1, 0, 0), (2, 99, 90), (3, 100, 45), (4, 100, 44)].into_iter().for_each(|(id, mib, part)| w.fill(id, mib, part));
    let snapshot = w.snapshot();
    let needs: Vec<_> = snapshot.all().map(|member| w.settings.thresholds.need(member, &snapshot)).collect();
    assert_eq!(needs, [None, None, Some(Need::Due), None]);
    w.expect(HOUR, &["defragment 3"]);
}

#[test]
fn under_churn_each_gets_one_turn_an_interval_with_the_leader_last_and_one_transfer() {
    let mut w = fragmented(3);
    w.refills = true;
    w.expect(4 * INTERVAL, &ROUND);
    assert_eq!(w.times(), [INTERVAL, 2 * INTERVAL, 3 * INTERVAL, 3 * INTERVAL + 10]);
    w.expect(3 * INTERVAL, &["defragment 1", "defragment 3", "move 2>1", "defragment 2"]);
}

#[test]
fn the_most_fragmented_follower_is_first_and_leadership_goes_to_one_that_is_done() {
    let mut w = fragmented(5);
    [(1, 99), (2, 0), (3, 50), (4, 70), (5, 50)].into_iter().for_each(|(id, part)| w.fill(id, 200, part));
    w.expect(HOUR, &["defragment 4", "defragment 3", "defragment 5", "move 1>3", "defragment 1"]);
}

#[test]
fn by_default_the_leader_goes_last_as_it_is_and_still_hands_on_before_its_removal() {
    let mut w = World::with(4, Hosts::Nodes, Settings::default());
    w.fill_all(200, 50);
    w.fill(1, 200, 90);
    w.expect(HOUR, &["defragment 2", "defragment 3", "defragment 4", "defragment 1"]);
    w.steer().desired_voters = Some(3);
    w.delete_host(1);
    w.expect(HOUR, &["move 1>2", "remove 1", "release cp-1"]);
}

#[test]
fn a_voter_that_dies_before_a_turn_stops_it_and_a_dead_learner_does_not() {
    let mut w = fragmented(3);
    w.join(4, true);
    w.server(4).up = false;
    w.now = w.now + std::time::Duration::from_secs(INTERVAL);
    assert!(w.look().is_some());
    w.server(3).up = false;
    w.expect(HOUR, &[]);
    w.expect_wait("not every voter is healthy: etcd-3 (3)");
    w.server(3).up = true;
    w.expect(HOUR, &ROUND);
}

#[test]
fn a_leader_that_keeps_leading_is_defragmented_only_if_urgent() {
    for (mib, turn) in [(200, "fail-turn 1 failed"), (1700, "defragment 1")] {
        let mut w = World::of(3);
        w.fill(1, mib, 50);
        w.refused.push("move".into());
        w.expect(INTERVAL + MINUTE, &["move 1>2 failed", turn]);
    }
}

#[test]
fn a_member_that_always_refuses_starves_nobody_and_degrades() {
    let mut w = fragmented(3);
    w.refills = true;
    w.refused.push("defragment 3".into());
    let turns = |w: &mut World, count: u64| {
        let steps = w.run_checked(count * (INTERVAL + 4), |w, _| assert_eq!(w.voters(), (3, 3)));
        let mut turns: Vec<String> = steps.into_iter().filter(|step| !step.starts_with("move")).collect();
        turns.sort();
        turns
    };
    for round in 1..=3 {
        assert_eq!(turns(&mut w, 3), ["defragment 1", "defragment 2", "defragment 3 failed"]);
        assert_eq!(w.planner.failing_turns().collect::<Vec<_>>(), if round == 3 { vec![Id(3)] } else { vec![] });
    }
    w.fill(3, 200, 0);
    w.run(HOUR);
    assert_eq!(w.planner.failing_turns().count(), 0);
}

#[test]
fn a_turn_that_does_not_finish_stops_even_urgent_ones_after_its_member_is_back() {
    let mut w = World::of(3);
    w.fill_all(1800, 50);
    w.slow.insert(2);
    w.expect(HOUR, &["defragment 2 failed"]);
    assert_eq!(w.voters(), (3, 3));
    w.expect_wait("stopped at etcd-2 (2): its turn did not finish: no answer; see that that member is well");
}

#[test]
fn a_full_disk_stops_even_urgent_turns_through_a_restart_until_a_person_says_so() {
    let mut w = World::of(3);
    w.fill_all(1800, 50);
    w.full_disks = [1, 2, 3].into();
    w.expect(HOUR, &["defragment 2 failed"]);
    w.expect_wait("stopped at etcd-2 (2): no space");
    w.raise(1, AlarmKind::NoSpace);
    w.expect(HOUR, &[]);
    w.expect_wait("end NOSPACE with nodepulse etcd defrag");
    w.alarms.clear();

    w.steer().defrag_stopped = w.planner.unstored_stop().map(Into::into);
    w.expect(HOUR, &[]);
    let survivor = w.planner.clone();
    w.restart();
    w.expect(HOUR, &[]);
    w.expect_wait("remove the annotation");

    w.planner = survivor;
    w.full_disks.clear();
    w.steer().defrag_stopped = None;
    w.expect(HOUR, &ROUND);
}

#[test]
fn a_queued_member_that_leaves_turns_learner_or_shrinks_is_dropped_without_a_failure() {
    let mut w = fragmented(6);
    w.expect(INTERVAL, &["defragment 2"]);
    w.servers.remove(&3);
    w.server(4).learner = true;
    w.fill(5, 200, 0);
    w.expect(HOUR, &["defragment 6", "move 1>2", "defragment 1"]);
}

#[test]
fn near_the_quota_a_round_starts_now_and_waits_only_to_settle() {
    let mut w = World::of(3);
    w.fill_all(1741, 20);
    w.expect(MINUTE, &ROUND);
    assert_eq!(w.times(), [0, 10, 20, 30]);
    w.fill_all(1741, 9);
    w.expect(HOUR, &[]);
}

#[test]
fn the_quota_is_that_of_the_status_then_the_flag_then_the_metrics() {
    let quota_of = |quota, flag, quota_metric| {
        let thresholds = Thresholds { quota: flag, ..Settings::default().thresholds };
        thresholds.quota_of(&MemberStatus { quota, quota_metric, ..MemberStatus::default() })
    };
    assert_eq!(quota_of(Some(1), Some(2), Some(3)), Some(1));
    assert_eq!(quota_of(None, Some(2), Some(3)), Some(2));
    assert_eq!(quota_of(None, None, Some(3)), Some(3));
    assert_eq!(quota_of(None, None, None), None);
}

#[test]
fn a_quota_that_is_not_known_makes_nothing_urgent_and_keeps_no_alarm() {
    let mut w = World::of(3);
    w.quota = None;
    w.fill_all(3000, 20);
    w.expect(HOUR, &[]);
    w.raise(1, AlarmKind::NoSpace);
    w.expect(MINUTE, &[&ROUND[..], &["disarm 1"]].concat());
}

#[test]
fn after_a_round_with_a_failure_urgency_waits_for_the_interval() {
    let mut w = World::of(3);
    w.fill(2, 1800, 50);
    w.refused.push("defragment".into());
    w.expect(INTERVAL - 1, &["defragment 2 failed"]);
    w.expect(1, &["defragment 2 failed"]);
}

#[test]
fn with_under_three_voters_only_urgent_and_manual_turns_are_taken() {
    let mut w = fragmented(2);
    w.expect(HOUR, &[]);
    w.fill(2, 1800, 50);
    w.expect(HOUR, &["defragment 2"]);

    let mut alone = paced(1, DefragPace::Manual { compact: false });
    alone.fill_all(200, 50);
    alone.expect(0, &["defragment 1"]);
}

#[test]
fn a_manual_round_happens_once_and_compacts_only_if_told_to() {
    let mut w = paced(3, DefragPace::Manual { compact: false });
    w.fill_all(1900, 50);
    w.refills = true;
    w.expect(HOUR, &ROUND);

    let mut idle = paced(3, DefragPace::Manual { compact: true });
    idle.fill_all(200, 0);
    idle.quiet = true;
    idle.expect(HOUR, &[&["compact"], &ROUND[..]].concat());
}

#[test]
fn on_a_quiet_cluster_the_free_space_that_one_member_shows_counts_for_all() {
    let mut w = paced(3, DefragPace::Manual { compact: false });
    w.fill_all(200, 0);
    w.fill(3, 200, 90);
    w.quiet = true;
    w.expect(HOUR, &ROUND);
}

#[test]
fn an_interval_of_zero_and_openshift_leave_even_no_space_alone() {
    for pace in [DefragPace::Off, DefragPace::LeftToOpenShift] {
        let mut w = paced(3, pace);
        w.fill_all(2048, 90);
        w.raise(1, AlarmKind::NoSpace);
        w.expect(HOUR, &[]);
    }
}

#[test]
fn the_replica_that_the_lock_still_names_recovers_from_no_space_and_does_nothing_else() {
    let mut w = World::of(3);
    w.fill_all(2048, 90);
    w.join(4, true);
    [2, 9].into_iter().for_each(|member| w.raise(member, AlarmKind::NoSpace));
    w.authority = Authority::StillNamed;
    w.expect(HOUR, &[&ROUND[..], &["disarm 2", "disarm 9"]].concat());
}

#[test]
fn no_space_in_the_middle_of_a_round_starts_one_of_every_voter_and_is_disarmed_despite_a_failure() {
    let mut w = World::of(3);
    w.fill_all(1700, 50);
    w.refused.push("defragment 2".into());
    w.expect(0, &["defragment 2 failed"]);
    w.raise(3, AlarmKind::NoSpace);
    w.expect(2 * MINUTE, &["defragment 2 failed", "defragment 3", "move 1>3", "defragment 1", "disarm 3"]);
}

#[test]
fn no_space_stays_until_every_voter_is_under_90_percent() {
    let mut w = World::of(3);
    w.fill_all(2048, 90);
    w.fill(3, 2048, 9);
    w.raise(1, AlarmKind::NoSpace);
    w.authority = Authority::StillNamed;
    w.expect(INTERVAL, &ROUND);
    w.expect_wait("NOSPACE stays: etcd-3 (3)");
    w.fill(3, 1800, 0);
    w.expect(0, &["disarm 1"]);
}

#[test]
fn a_full_learner_keeps_no_space_set_until_it_is_removed() {
    let mut w = paced(3, Settings::default().pace);
    w.join(4, true);
    w.fill_all(2048, 90);
    w.raise(1, AlarmKind::NoSpace);
    w.expect(MINUTE, &ROUND);
    w.expect_wait("NOSPACE stays: learner etcd-4 (4)");
    w.servers.remove(&4);
    w.expect(0, &["disarm 1"]);
}

#[test]
fn no_space_that_returns_at_once_waits_for_the_interval_and_after_a_refill_does_not() {
    let mut w = World::of(3);
    w.fill_all(500, 0);
    w.raise(1, AlarmKind::NoSpace);
    assert_eq!(w.run(MINUTE).len(), 5);
    w.raise(1, AlarmKind::NoSpace);
    w.expect(MINUTE, &[]);
    w.expect_wait("--quota");
    w.fill_all(2048, 50);
    assert_eq!(w.run(MINUTE).len(), 5);
}

#[test]
fn a_new_leader_settles_first_and_waits_a_whole_interval() {
    for (mib, wait) in [(200, INTERVAL), (1800, 10)] {
        let mut w = World::of(3);
        w.fill(2, mib, 50);
        w.authority = Authority::Standby;
        w.expect(HOUR, &[]);
        w.authority = Authority::Leader;
        w.expect(wait - 1, &[]);
        w.expect(1, &["defragment 2"]);
    }
}
