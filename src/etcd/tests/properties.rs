//! Seeded runs of faults, with every step checked against the model's truth.

use std::collections::BTreeSet;

use crate::etcd::plan::action::{Action, Step};
use crate::etcd::plan::members::{AlarmKind, Id};
use crate::etcd::plan::planner::Authority;
use crate::etcd::plan::settings::{DefragPace, Settings};
use crate::etcd::plan::size::MIB;

use super::world::*;

const SEEDS: u64 = 2000;

fn disturb(w: &mut World, rng: &mut fastrand::Rng, fresh: u64) {
    let any = rng.choice(w.servers.keys().copied().collect::<Vec<_>>()).unwrap();
    match rng.u8(..22) {
        0..=1 => w.server(any).up = false,
        2..=4 => w.servers.values_mut().for_each(|server| server.up = true),
        5..=7 => w.delete_host(any),
        8 => w.lose_host(any),
        9..=10 => w.join(fresh, true),
        11 => w.steering.iter_mut().for_each(|it| it.desired_voters = Some(rng.usize(..6)).filter(|it| *it > 0)),
        12..=13 => w.fill_all(rng.i64(0..2100), rng.i64(0..95)),
        14 if !w.alarms.is_empty() => w.alarms.clear(),
        14 => w.raise(any, if rng.u8(..4) == 0 { AlarmKind::Corrupt } else { AlarmKind::NoSpace }),
        15 => {
            w.refused =
                rng.choose_multiple(["move", "remove", "promote", "hook", "defragment", "x", "y"].map(String::from), 1)
        }
        16 => w.slow = rng.bool().then_some(any).into_iter().collect(),
        17 => w.restart(),
        18 if matches!(w.settings.pace, DefragPace::Every(_)) => {
            w.authority = [Authority::Standby, Authority::StillNamed, Authority::Leader][rng.usize(..6).min(2)]
        }
        19 if w.servers[&any].up && !w.servers[&any].learner => w.leader = any,
        20 if rng.u8(..4) == 0 => w.machines.clear(),
        _ => w.steer().paused = rng.u8(..4) == 0,
    }
}

fn check(w: &World, step: &Step) {
    let ((voters, serving), quorum) = (w.voters(), |voters: usize| voters / 2 + 1);
    let is_serving_voter = |id: Id| w.servers.get(&id.0).is_some_and(|it| !it.learner && w.serves(it));
    let no_space = w.alarms.iter().any(|alarm| alarm.kind == AlarmKind::NoSpace);
    let hosts = if w.kind == Hosts::Machines { &w.machines } else { &w.nodes };
    let host_of = |id: u64| hosts.iter().find(|host| host.name.ends_with(&format!("-{id}")));
    if matches!(step.action, Action::Release(_)) && hosts.iter().all(|host| host.deleting.is_some()) {
        return assert!(w.authority == Authority::Leader && !w.steering.as_ref().unwrap().paused);
    }
    assert!(serving >= quorum(voters), "no quorum");
    assert!(!w.steering.as_ref().unwrap().paused && w.alarms.iter().all(|alarm| alarm.kind != AlarmKind::Corrupt));
    let recovers = no_space && ["defragment", "move-leader", "disarm"].contains(&step.action.name());
    assert!(w.authority == Authority::Leader || w.authority == Authority::StillNamed && recovers);

    match step.action {
        Action::Remove { member, via } => {
            let server = &w.servers[&member.0];
            assert!(member != via && is_serving_voter(via) && member.0 != w.leader);
            if !server.learner {
                assert!(serving - usize::from(w.serves(server)) >= quorum(voters - 1), "it leaves no quorum");
            }
            let hosted = w.servers.iter().filter(|(id, it)| !it.learner && host_of(**id).is_some()).count();
            assert!(hosted >= quorum(voters), "the inventory is unusable");
            match host_of(member.0) {
                Some(host) => assert!(host.deleting.is_some(), "its host stays"),
                None => assert!(!w.serves(server), "a healthy orphan"),
            }
            if !server.learner && w.serves(server) {
                assert!(serving == voters && voters > w.steering.as_ref().unwrap().desired_voters.unwrap());
            }
        }
        Action::Promote { member, .. } => {
            assert!(w.serves(&w.servers[&member.0]) && serving == voters && serving + 1 >= quorum(voters + 1));
            assert!(host_of(member.0).is_none_or(|host| host.hooked && host.deleting.is_none()));
        }
        Action::Defragment(member) => {
            let server = &w.servers[&member.0];
            let urgent = no_space || server.size * 10 >= 2048 * MIB * 8;
            assert!(is_serving_voter(member) && serving == voters, "another voter is down or being defragmented");
            let blocks_quorum = serving - 1 < quorum(voters);
            assert!(!blocks_quorum || voters < 3 && (urgent || matches!(w.settings.pace, DefragPace::Manual { .. })));
            assert!(member.0 != w.leader || urgent || voters == 1 || !w.settings.move_leader, "it leads");
        }
        Action::MoveLeader { from, to, .. } => assert!(from.0 == w.leader && from != to && is_serving_voter(to)),
        Action::Release(ref host) => assert!(w.servers.keys().all(|id| host_of(*id) != Some(host)), "it has a member"),
        Action::Disarm { .. } => assert!(w.servers.values().all(|it| !w.serves(it) || it.size * 10 < 2048 * MIB * 9)),
        Action::Hook(ref host) => assert!(host.deleting.is_none()),
        Action::FailTurn(_) | Action::Compact { .. } => {}
    }
}

fn simulate(seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let pace = if rng.u8(..8) == 0 { DefragPace::Manual { compact: rng.bool() } } else { Settings::default().pace };
    let kind = if rng.bool() { Hosts::Nodes } else { Hosts::Machines };
    let mut w = World::with(rng.u64(1..=6), kind, Settings { pace, move_leader: rng.bool(), ..Settings::default() });
    w.refills = rng.u8(..4) == 0;
    for fresh in 10..40 {
        disturb(&mut w, &mut rng, fresh);
        // A restart forgets the settle time, so it is judged between two disturbances.
        let mut last_change = crate::base::time::Mono::LONG_AGO;
        w.run_checked([0, 5, 40, 320, 700][rng.usize(..5)], |w, step| {
            check(w, step);
            assert!(w.now >= last_change + w.settings.settle, "two changes at once");
            if matches!(step.action, Action::Remove { .. } | Action::Promote { .. } | Action::Defragment(_)) {
                last_change = w.now;
            }
        });
    }
    w.log.into_iter().map(|(_, text)| text).collect()
}

#[test]
fn no_step_touches_two_members_at_once_or_costs_the_quorum() {
    let mut kinds = BTreeSet::new();
    for seed in 0..SEEDS {
        let steps = std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("seed {seed} fails"));
        kinds.extend(steps.iter().map(|step| step.split(' ').next().unwrap().to_owned()));
    }
    let all = ["compact", "defragment", "disarm", "fail-turn", "hook", "move", "promote", "release", "remove"];
    assert_eq!(kinds.into_iter().collect::<Vec<_>>(), all);
}
