//! Removal, promotion and hooks.

use crate::etcd::plan::action::{Action, Blocked};
use crate::etcd::plan::forecast::forecast;
use crate::etcd::plan::hosts::{Host, Inventory};
use crate::etcd::plan::members::{AlarmKind, Id};
use crate::etcd::plan::planner::Authority;
use crate::etcd::plan::settings::Settings;

use super::world::*;

fn on_machines(voters: u64) -> World {
    World::with(voters, Hosts::Machines, Settings::default())
}

#[test]
fn a_member_that_is_merely_down_stays_for_a_day() {
    let mut w = World::of(3);
    w.server(2).up = false;
    w.steer().desired_voters = Some(1);
    w.expect(24 * HOUR, &[]);
}

#[test]
fn a_voter_goes_only_after_its_replacement_is_promoted() {
    for (mut w, host) in [(World::of(3), "cp"), (on_machines(3), "machine")] {
        w.delete_host(2);
        w.expect(HOUR, &[]);
        assert_eq!(w.blocked(), Some(Blocked::AwaitingReplacement));
        w.join(4, true);
        w.expect(5 * MINUTE - 1, &[&format!("hook {host}-4")]);
        w.expect(HOUR, &["promote 4", "remove 2", &format!("release {host}-2")]);
        assert_eq!((w.times(), w.blocked()), (vec![3600, 3900, 3910, 3920], None));
    }
}

#[test]
fn a_learner_on_a_deleting_host_is_removed_and_never_promoted() {
    let mut w = World::of(3);
    w.steer().desired_voters = None;
    w.join(4, true);
    w.expect(5 * MINUTE - 1, &["hook cp-4"]);
    w.delete_host(4);
    w.expect(HOUR, &["remove 4", "release cp-4"]);
}

#[test]
fn a_smaller_desired_count_removes_voters_one_by_one_and_moves_leadership_first() {
    let mut w = World::of(5);
    w.delete_host(1);
    w.expect(1, &[]);
    w.delete_host(2);
    w.expect(HOUR, &[]);
    w.steer().desired_voters = Some(3);
    w.expect(HOUR, &["move 1>3", "remove 1", "release cp-1", "remove 2", "release cp-2"]);
}

#[test]
fn the_oldest_deletion_goes_first_and_no_more_than_are_spare() {
    let mut w = World::of(5);
    w.delete_host(4);
    w.expect(1, &[]);
    w.delete_host(2);
    w.steer().desired_voters = Some(4);
    w.expect(HOUR, &["remove 4", "release cp-4"]);
}

#[test]
fn without_a_desired_count_a_healthy_voter_stays() {
    let mut w = World::of(4);
    w.steer().desired_voters = None;
    w.delete_host(2);
    w.expect(HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::NoDesiredCount));
}

#[test]
fn a_dead_voter_on_a_deleting_host_goes_after_the_grace() {
    let mut w = World::of(3);
    w.server(3).up = false;
    w.delete_host(3);
    w.expect(5 * MINUTE - 1, &[]);
    w.expect(MINUTE, &["remove 3", "release cp-3"]);
}

#[test]
fn the_grace_starts_again_after_a_recovery_a_lost_quorum_a_failed_refresh_and_a_restart() {
    let flap = |w: &mut World, number: u64| {
        for _ in 0..2 {
            w.server(number).up ^= true;
            w.look();
        }
    };
    let interruptions: [&dyn Fn(&mut World); 4] =
        [&|w| flap(w, 3), &|w| flap(w, 2), &|w| w.planner.refresh_failed(), &World::restart];
    for interrupt in interruptions {
        let mut w = World::of(3);
        w.server(3).up = false;
        w.delete_host(3);
        w.expect(4 * MINUTE, &[]);
        interrupt(&mut w);
        w.expect(5 * MINUTE - 1, &[]);
        w.expect(1, &["remove 3"]);
    }
}

#[test]
fn a_dead_voter_blocks_the_removal_of_a_healthy_one_and_any_promotion() {
    let mut w = World::of(4);
    w.steer().desired_voters = Some(3);
    w.server(4).up = false;
    w.delete_host(2);
    w.join(5, true);
    w.expect(24 * HOUR, &["hook cp-5"]);
    assert_eq!(w.blocked(), Some(Blocked::UnhealthyVoter));
}

#[test]
fn a_learner_that_has_died_is_not_promoted() {
    let mut w = World::of(3);
    w.join(4, true);
    w.expect(5 * MINUTE - 1, &["hook cp-4"]);
    w.server(4).up = false;
    w.expect(HOUR, &[]);
}

#[test]
fn a_learner_that_is_cut_off_from_its_peers_is_not_promoted() {
    let mut w = World::of(1);
    w.join(2, true);
    w.server(2).cut_off = true;
    w.expect(HOUR, &["hook cp-2"]);
    w.expect_wait("not keeping up");
    w.server(2).cut_off = false;
    w.expect(MINUTE, &["promote 2"]);
}

#[test]
fn a_learner_that_is_down_or_behind_for_the_grace_is_reported_with_its_removal_and_stays() {
    for (kind, cut_off) in [(Hosts::Nodes, false), (Hosts::Nodes, true), (Hosts::Unmanaged, false)] {
        let mut w = World::with(3, kind, Settings::default());
        w.run(MINUTE);
        w.join(4, true);
        (w.server(4).up, w.server(4).cut_off) = (cut_off, cut_off);
        w.run(5 * MINUTE - 1);
        assert_eq!(w.blocked(), None);
        w.expect(1, &[]);
        assert_eq!(w.blocked(), Some(Blocked::StuckLearner));
        w.expect_wait("etcdctl member remove 4");
        w.expect(HOUR, &[]);
        (w.server(4).up, w.server(4).cut_off) = (true, false);
        w.run(MINUTE);
        assert_eq!(w.blocked(), None);
    }
}

#[test]
fn a_promotion_that_keeps_failing_does_not_hold_back_a_removal() {
    let mut w = World::of(4);
    w.join(5, true);
    w.refused.push("promote".into());
    w.delete_host(2);
    w.run(HOUR);
    w.steer().desired_voters = Some(3);
    assert!(w.run(MINUTE).contains(&"remove 2".into()));
}

#[test]
fn defragmentation_goes_on_beside_another_owner() {
    let mut w = on_machines(3);
    w.machines[0].other_owner = Some("has the hook kcp-cleanup".into());
    w.fill(2, 200, 50);
    assert!(w.run(HOUR).contains(&"defragment 2".into()));
}

#[test]
fn without_machines_nothing_is_removed_and_a_learner_needs_only_a_node() {
    let mut w = on_machines(3);
    w.join(4, true);
    w.machines.clear();
    w.server(3).up = false;
    w.lose_host(3);
    w.expect(24 * HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::NoInventory));
    w.server(3).up = true;
    w.kind = Hosts::Unlistable;
    w.expect(HOUR, &[]);
    w.kind = Hosts::Machines;
    w.expect(HOUR, &["promote 4"]);
}

#[test]
fn an_inventory_of_few_voters_removes_nothing_and_releases_nothing() {
    let mut w = World::of(5);
    w.server(5).up = false;
    w.delete_host(5);
    [2, 3, 4].into_iter().for_each(|number| w.lose_host(number));
    w.nodes.push(Host { hooked: true, ..host(9, false) });
    w.expect(HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::NoInventory));
}

#[test]
fn of_two_orphans_only_the_dead_one_goes() {
    let mut w = World::of(5);
    w.server(4).up = false;
    w.expect(HOUR, &[]);
    w.lose_host(4);
    w.lose_host(5);
    w.expect(5 * MINUTE - 1, &[]);
    w.expect(24 * HOUR, &["remove 4"]);
    assert_eq!(w.blocked(), Some(Blocked::HealthyOrphan));
}

#[test]
fn a_member_with_a_node_and_no_machine_is_no_orphan() {
    let mut w = on_machines(3);
    w.server(3).up = false;
    w.machines.pop();
    w.expect(HOUR, &[]);
}

#[test]
fn after_a_crash_that_follows_a_removal_the_hook_is_released_and_nothing_else_removed() {
    let mut w = World::of(4);
    w.steer().desired_voters = Some(3);
    w.delete_host(2);
    w.delete_host(3);
    w.expect(0, &["remove 2"]);
    w.restart();
    w.expect(HOUR, &["release cp-2"]);
}

#[test]
fn another_owners_hook_ends_ours_and_all_membership_changes() {
    let mut w = on_machines(4);
    w.steer().desired_voters = Some(3);
    w.join(5, true);
    w.machines[0].other_owner = Some("has the hook kcp-cleanup".into());
    w.delete_host(2);
    w.expect(HOUR, &["release machine-1", "release machine-2", "release machine-3", "release machine-4"]);
    assert_eq!(w.blocked(), Some(Blocked::OtherOwner));
}

#[test]
fn once_every_machine_is_deleting_all_are_let_go_even_without_a_quorum_but_not_in_a_pause() {
    let mut w = on_machines(3);
    [1, 2].into_iter().for_each(|number| w.delete_host(number));
    w.expect(HOUR, &[]);
    [1, 2].into_iter().for_each(|number| w.server(number).up = false);
    w.steer().paused = true;
    w.delete_host(3);
    w.expect(HOUR, &[]);
    w.steer().paused = false;
    w.expect(0, &["release machine-1", "release machine-2", "release machine-3"]);
}

#[test]
fn release_hooks_drops_them_and_removes_nobody() {
    let mut w = World::of(3);
    w.server(3).up = false;
    w.delete_host(3);
    w.steer().release_hooks = true;
    w.expect(HOUR, &["release cp-1", "release cp-2", "release cp-3"]);
}

#[test]
fn a_pause_an_unknown_pause_corruption_a_lost_quorum_and_standing_by_each_stop_everything() {
    let halts: [fn(&mut World); 6] = [
        |w| w.steer().paused = true,
        |w| w.steering = Err("forbidden".into()),
        |w| w.raise(1, AlarmKind::Corrupt),
        |w| [1, 2].into_iter().for_each(|number| w.server(number).up = false),
        |w| w.authority = Authority::Standby,
        |w| w.authority = Authority::StillNamed,
    ];
    for halt in halts {
        let mut w = World::of(3);
        w.join(4, true);
        w.fill_all(2000, 50);
        halt(&mut w);
        w.expect(HOUR, &[]);
    }
}

#[test]
fn a_member_on_two_hooked_nodes_is_left_alone_and_keeps_its_hooks() {
    let mut w = World::of(3);
    w.nodes.push(Host { name: "twin".into(), hooked: true, ..host(3, false) });
    w.server(3).up = false;
    w.delete_host(3);
    w.expect(HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::Ambiguous));
}

fn worker_at_the_address_of(number: u64) -> Host {
    Host { name: "worker".into(), control_plane: false, ..host(number, false) }
}

#[test]
fn our_hook_wins_over_a_worker_that_has_taken_a_dead_members_address() {
    for (mut w, release) in [(World::of(3), "release cp-3"), (on_machines(3), "release machine-3")] {
        w.nodes.iter_mut().for_each(|node| node.control_plane = false);
        w.server(3).up = false;
        w.delete_host(3);
        w.nodes.push(worker_at_the_address_of(3));
        w.expect(HOUR, &["remove 3", release]);
    }
}

#[test]
fn the_members_name_wins_a_tie_and_takes_the_hook_from_the_other() {
    let mut w = World::of(3);
    w.nodes.push(Host { name: "etcd-3".into(), ..host(3, false) });
    w.expect(HOUR, &["hook etcd-3", "release cp-3"]);
}

#[test]
fn a_stranger_at_a_dead_members_address_gets_no_hook_and_does_not_keep_the_member() {
    let tell_by_name = |w: &mut World| {
        for node in &mut w.nodes {
            (node.name, node.control_plane) = (node.name.replace("cp", "etcd"), false);
        }
    };
    for (mut w, by_name) in [(World::of(3), false), (World::of(3), true), (on_machines(3), false)] {
        if by_name {
            tell_by_name(&mut w);
        }
        w.server(3).up = false;
        w.lose_host(3);
        w.nodes.push(worker_at_the_address_of(3));
        w.expect(5 * MINUTE - 1, &[]);
        w.expect(HOUR, &["remove 3"]);
    }
}

#[test]
fn a_dead_members_host_that_is_like_the_others_is_no_stranger() {
    for labelled in [false, true] {
        let mut w = World::of(3);
        w.nodes.iter_mut().for_each(|node| node.control_plane = labelled);
        (w.server(3).up, w.nodes[2].hooked) = (false, false);
        w.expect(HOUR, &["hook cp-3"]);
    }
}

#[test]
fn a_control_plane_is_no_stranger_although_only_its_member_has_another_name() {
    let mut w = World::of(3);
    w.nodes[..2].iter_mut().for_each(|node| node.name = node.name.replace("cp", "etcd"));
    (w.server(3).up, w.nodes[2].hooked) = (false, false);
    w.expect(HOUR, &["hook cp-3"]);
}

#[test]
fn a_worker_that_has_a_dead_members_name_with_its_address_is_reported_and_gets_no_hook() {
    let mut w = World::of(3);
    w.server(3).up = false;
    w.lose_host(3);
    w.nodes.push(Host { name: "etcd-3".into(), ..worker_at_the_address_of(3) });
    w.expect(HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::Ambiguous));
    w.expect_wait("etcdctl member remove 3");
}

#[test]
fn a_live_member_stays_when_its_node_is_deleted_for_one_of_a_new_name() {
    let mut w = World::of(4);
    w.steer().desired_voters = Some(3);
    w.nodes.push(Host { name: "cp-3.example".into(), ..host(3, false) });
    w.delete_host(3);
    w.expect(HOUR, &[]);
    assert_eq!(w.blocked(), Some(Blocked::Ambiguous));
}

#[test]
fn a_leader_that_only_we_cannot_reach_stays() {
    let mut w = World::of(3);
    w.server(1).blocked_until = crate::base::time::Mono::NEVER;
    w.delete_host(1);
    w.expect(HOUR, &[]);
    w.expect_wait("it does not answer, but it leads");
}

#[test]
fn a_failed_transfer_is_tried_with_another_voter_and_the_leader_is_never_removed() {
    let mut w = World::of(4);
    w.steer().desired_voters = Some(3);
    w.refused.push("move 1>2".into());
    w.delete_host(1);
    w.expect(HOUR, &["move 1>2 failed", "move 1>3", "remove 1", "release cp-1"]);
}

#[test]
fn the_removal_goes_to_a_voter_that_stays() {
    let mut w = World::of(4);
    (w.steer().desired_voters, w.leader) = (Some(3), 3);
    w.delete_host(1);
    assert_eq!(w.look().unwrap().action, Action::Remove { member: Id(1), via: Id(3) });
}

#[test]
fn a_step_that_keeps_failing_is_retried_and_starves_no_other() {
    let mut w = World::of(3);
    w.nodes[0].hooked = false;
    w.refused.extend(["hook cp-1".into(), "promote".into()]);
    w.join(4, true);
    w.fill(2, 200, 50);
    let steps = w.run(HOUR);
    assert!(steps.contains(&"hook cp-4".into()) && steps.contains(&"defragment 2".into()), "{steps:?}");
    assert!((100..=121).contains(&steps.iter().filter(|step| *step == "hook cp-1 failed").count()));
}

#[test]
fn addresses_are_compared_as_addresses_and_outrank_names() {
    let snapshot = World::of(1).snapshot();
    let member = &snapshot.members[&Id(1)];
    let found = |url: &str, address: &str| {
        let by_address = Host { addresses: vec![address.into()], ..host(7, false) };
        let by_name = Host { name: member.name.clone(), ..host(8, false) };
        let inventory = Inventory { nodes: vec![by_address, by_name], machines: None };
        let member = crate::etcd::plan::members::Member { peer_urls: vec![url.into()], ..member.clone() };
        inventory.place(&member, &snapshot).host().unwrap().name.clone()
    };
    assert_eq!(found("https://[fd00:0:0::1]:2380", "FD00::0001"), "cp-7");
    assert_eq!(found("https://[::ffff:10.0.0.1]:2380", "10.0.0.1"), "cp-7");
    assert_eq!(found("https://CP.example.:2380", "cp.example"), "cp-7");
    assert_eq!(found("https://10.0.0.11:2380", "10.0.0.1"), "etcd-1");
    assert_eq!(found("not a url", ""), "etcd-1");
}

#[test]
fn the_forecast_is_what_then_happens() {
    let mut w = World::of(3);
    w.join(4, true);
    w.delete_host(1);
    w.fill_all(200, 60);
    let foreseen = forecast(w.planner.clone(), w.situation(), w.now).steps;
    let (times, steps): (Vec<u64>, Vec<String>) =
        foreseen.iter().map(|it| (it.after.as_secs(), describe(&it.step.action))).unzip();
    assert_eq!(steps.len(), 9, "{steps:?}");
    assert_eq!((w.run(HOUR), w.times()), (steps, times));
}
