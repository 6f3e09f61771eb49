//! From probes to a snapshot, and from the cache to conditions.

use std::sync::Arc;
use std::time::Duration;

use crate::api::events::Severity;
use crate::base::time::{Mono, Now, parse_rfc3339};
use crate::etcd::daemon::cache::MemberCache;
use crate::etcd::daemon::conditions::{Conditions, Troubles, Truth};
use crate::etcd::io::client::error::CallError;
use crate::etcd::io::client::messages::{self, Header, MemberList};
use crate::etcd::io::kubernetes::stop_in;
use crate::etcd::io::survey::{Answer, MembersAndAlarms, Probes, assemble};
use crate::etcd::output::{ClusterView, Form, Shown};
use crate::etcd::plan::action::{Action, Blockage, Blocked, TransferFor};
use crate::etcd::plan::defrag::Need;
use crate::etcd::plan::members::{Alarm, AlarmKind, Id, Member, Snapshot};

use super::world::{World, host};

fn url(id: u64) -> String {
    format!("http://10.0.0.{id}:2379")
}

fn three() -> (MembersAndAlarms, Probes) {
    let header = |member| Some(Header { cluster: 0xc1, member, revision: 7 });
    let listed = |id| messages::Member {
        id,
        name: format!("cp-{id}"),
        peer_urls: vec![format!("http://10.0.0.{id}:2380")],
        client_urls: vec![url(id)],
        learner: false,
    };
    let answer = |id| Answer {
        status: messages::StatusResponse { header: header(id), leader: 1, ..Default::default() },
        read: Ok(()),
    };
    let list = MemberList { header: header(1), members: (1..=3).map(listed).collect() };
    (MembersAndAlarms { list, alarms: Some(vec![]) }, (1..=3).map(|id| (url(id), Ok(answer(id)))).collect())
}

fn changed(change: impl Fn(&mut MembersAndAlarms, &mut Answer)) -> Result<Snapshot, String> {
    let (mut listing, mut probes) = three();
    change(&mut listing, probes.get_mut(&url(3)).unwrap().as_mut().unwrap());
    assemble(&listing, &probes, Mono::START)
}

type Change = fn(&mut MembersAndAlarms, &mut Answer);

#[test]
fn an_unhealthy_member_is_data() {
    let troubles: [(Change, &str); 4] = [
        (|_, third| third.read = Err(CallError::Failed("no answer".into())), "a read fails: no answer"),
        (|_, third| third.status.header.as_mut().unwrap().member = 2, "http://10.0.0.3:2379 answers as member 2"),
        (|_, third| third.status.learner = true, "it takes itself for a learner"),
        (|it, _| (it.list.members[2].name, it.list.members[2].client_urls) = Default::default(), "it has not started"),
    ];
    for (change, trouble) in troubles {
        let snapshot = changed(change).unwrap();
        assert_eq!(snapshot.unhealthy().map(|it| it.problem.as_deref().unwrap()).collect::<Vec<_>>(), [trouble]);
    }
}

#[test]
fn a_malformed_list_or_a_second_cluster_fails_the_whole_refresh() {
    let flaws: [(Change, &str); 6] = [
        (|it, _| it.list.members.clear(), "no voter"),
        (|it, _| it.list.members[0].id = 0, "no ID"),
        (|it, _| it.list.members[0].id = 2, "the same ID"),
        (|it, _| it.list.members[0].peer_urls.clear(), "no peer URL"),
        (|it, _| it.list.header = None, "another cluster"),
        (|_, third| third.status.header.as_mut().unwrap().cluster = 0xc2, "different clusters"),
    ];
    for (change, words) in flaws {
        assert!(changed(change).unwrap_err().contains(words), "{words}");
    }
}

#[test]
fn voters_that_name_different_leaders_have_none() {
    assert_eq!(changed(|_, _| {}).unwrap().health_gate(), Ok(Id(1)));
    assert!(changed(|_, third| third.status.leader = 3).unwrap().health_gate().is_err());
}

#[test]
fn a_quota_of_zero_is_unknown_and_a_negative_one_is_none() {
    for (said, quota) in [(0, None), (-1, Some(i64::MAX)), (8 << 30, Some(8 << 30))] {
        let snapshot = changed(|_, third| third.status.quota = said).unwrap();
        assert_eq!(snapshot.members[&Id(3)].status.as_ref().unwrap().quota, quota);
    }
}

#[test]
fn without_a_quorum_alarms_come_from_the_statuses() {
    let snapshot = changed(|listing, third| {
        listing.alarms = None;
        third.status.errors =
            ["etcdserver: no leader", "memberID:2 alarm:NOSPACE ", "alarm:CORRUPT"].map(Into::into).into();
    });
    let alarms = [(0, AlarmKind::Corrupt), (2, AlarmKind::NoSpace)].map(|(id, kind)| Alarm { member: Id(id), kind });
    assert_eq!(snapshot.map(|it| (it.quorum, it.alarms)), Ok((false, alarms.into())));
}

#[test]
fn a_members_name_stays_text_in_a_terminal() {
    let snapshot = changed(|listing, _| listing.list.members[0].name = "a\x1b[2J\nb".into()).unwrap();
    let table = ClusterView::new(&snapshot, &World::of(1).settings.thresholds).render(Form::Table, false);
    assert!(!table.contains('\x1b') && table.lines().count() == 6, "{table}");
    assert!(table.ends_with("cp-3 (3), so only NOSPACE makes a turn urgent; set --quota\n"), "{table}");
}

#[test]
fn only_five_failures_in_a_row_degrade_and_only_a_success_clears_that() {
    let (mut cache, snapshot) = (MemberCache::default(), Arc::new(World::of(3).snapshot()));
    let fail = |cache: &mut MemberCache, times| (0..times).for_each(|_| cache.failed("down".into()));
    fail(&mut cache, 4);
    cache.refreshed(snapshot.clone());
    fail(&mut cache, 4);
    assert_eq!(cache.degraded(), None);
    for _ in 0..3 {
        fail(&mut cache, 1);
        assert_eq!((cache.degraded(), cache.last()), (Some("down"), Some(&snapshot)));
    }
    cache.refreshed(snapshot);
    assert_eq!(cache.degraded(), None);
}

#[test]
fn a_snapshot_is_an_error_once_it_is_over_a_minute_and_two_refresh_intervals_old() {
    for (interval, oldest) in [(1, 60), (30, 60), (300, 600)] {
        let mut cache = MemberCache::new(Duration::from_secs(interval));
        assert!(cache.read(Mono::START).is_err());
        cache.refreshed(Arc::new(World::of(3).snapshot()));
        let is_shown = |age| cache.read(Mono::START + Duration::from_secs(age)).is_ok();
        assert_eq!([oldest, oldest + 1].map(is_shown), [true, false]);
    }
}

#[test]
fn a_held_snapshot_keeps_its_views_while_membership_changes_and_both_lists_are_logged() {
    let (mut w, mut cache) = (World::of(3), MemberCache::default());
    w.join(4, true);
    w.server(3).up = false;
    cache.refreshed(Arc::new(w.snapshot()));
    let held = cache.read(w.now).unwrap().clone();
    w.server(3).up = true;
    assert_eq!(cache.refreshed(Arc::new(w.snapshot())), None);
    w.servers.remove(&2);
    let [old, new] =
        ["voter etcd-2 (2), ", ""].map(|two| format!("[voter etcd-1 (1), {two}voter etcd-3 (3), learner etcd-4 (4)]"));
    assert_eq!(cache.refreshed(Arc::new(w.snapshot())), Some(format!("the members changed from {old} to {new}")));

    let ids = |view: &mut dyn Iterator<Item = &Member>| view.map(|member| member.id.to_string()).collect::<String>();
    assert_eq!([ids(&mut held.all()), ids(&mut held.voters()), ids(&mut held.learners())], ["1234", "123", "4"]);
    assert_eq!([ids(&mut held.healthy()), ids(&mut held.unhealthy())], ["124", "3"]);
    assert_eq!([ids(&mut held.healthy_voters()), ids(&mut held.unhealthy_voters())], ["12", "3"]);
}

#[test]
fn the_conditions_are_the_stored_sample_and_change_only_with_their_causes() {
    let sample: Conditions = serde_json::from_str(include_str!("../../../tests/samples/etcd-status-v1.json")).unwrap();
    let (mut w, mut cache, mut conditions) = (World::of(3), MemberCache::default(), Conditions::default());
    w.server(3).up = false;
    w.raise(1, AlarmKind::NoSpace);
    cache.refreshed(Arc::new(w.snapshot()));
    let mut after = |seconds: u64| {
        let passed = Duration::from_secs(seconds);
        let now = Now { mono: Mono::START + passed, wall: parse_rfc3339("2026-03-01T03:10:00Z").unwrap() + passed };
        let blockage = Blockage { reason: Blocked::NoDesiredCount, text: "desiredVoters is unset".into() };
        conditions.update(&cache, Troubles { failing: &[Id(2)], stop: None, blocked: Some(&blockage) }, now);
        conditions.clone()
    };
    assert_eq!([after(0), after(60)], [sample.clone(), sample]);
    assert_eq!(after(61).conditions[0].status, Truth::Unknown);
}

#[test]
fn the_stored_sample_of_a_stop_opens() {
    let sample = serde_saphyr::from_str(include_str!("../../../tests/samples/etcd-defrag-stopped-v1.yaml")).unwrap();
    assert_eq!(stop_in(&sample).unwrap(), "cp-2 (a1): no space left on device");
}

#[test]
fn the_names_that_logs_metrics_events_and_json_show_stay_as_they_are() {
    let [member, via] = [Id(1), Id(2)];
    let actions = [
        (Action::Hook(host(1, false).into()), "add-hook"),
        (Action::Release(host(1, false).into()), "release-hook"),
        (Action::Remove { member, via }, "remove"),
        (Action::Promote { member, via }, "promote"),
        (Action::MoveLeader { from: member, to: via, purpose: TransferFor::Turn }, "move-leader"),
        (Action::Defragment(member), "defragment"),
        (Action::FailTurn(member), "defragment"),
        (Action::Disarm { member, via }, "disarm"),
        (Action::Compact { revision: 7, via }, "compact"),
    ];
    for (action, name) in actions {
        assert_eq!(action.name(), name);
    }
    let alarms = [AlarmKind::NoSpace, AlarmKind::Corrupt, AlarmKind::Other];
    assert_eq!(alarms.map(AlarmKind::name), ["NOSPACE", "CORRUPT", "UNKNOWN"]);
    assert_eq!([Need::Due, Need::Urgent].map(<&str>::from), ["due", "urgent"]);
    assert_eq!([Severity::Normal, Severity::Warning].map(|it| it.to_string()), ["Normal", "Warning"]);
}
