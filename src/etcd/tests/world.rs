//! A model of an etcd cluster and its hosts. Like etcd, it does what it is told, however unwise.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Wall};
use crate::etcd::plan::action::{Action, Blocked, Failure, Step};
use crate::etcd::plan::hosts::{Host, Inventory};
use crate::etcd::plan::members::{Alarm, AlarmKind, Id, Member, MemberStatus, Snapshot};
use crate::etcd::plan::planner::{Authority, Plan, Planner, Situation};
use crate::etcd::plan::settings::{Settings, Steering};
use crate::etcd::plan::size::MIB;

pub const MINUTE: u64 = 60;
pub const HOUR: u64 = 3600;

#[derive(Clone, Debug)]
pub struct Server {
    pub learner: bool,
    pub up: bool,
    /// From its peers, and not from clients.
    pub cut_off: bool,
    pub blocked_until: Mono,
    pub size: i64,
    pub in_use: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    Unmanaged,
    Nodes,
    Machines,
    Unlistable,
}

pub struct World {
    pub now: Mono,
    pub settings: Settings,
    pub planner: Planner,
    pub servers: BTreeMap<u64, Server>,
    pub leader: u64,
    pub alarms: Vec<Alarm>,
    pub kind: Hosts,
    pub nodes: Vec<Host>,
    pub machines: Vec<Host>,
    pub steering: Result<Steering, String>,
    pub authority: Authority,
    /// Actions that fail, as `describe` words them. A prefix is enough.
    pub refused: Vec<String>,
    /// The call gives up, and the member stays blocked for ten minutes.
    pub slow: BTreeSet<u64>,
    pub full_disks: BTreeSet<u64>,
    pub refills: bool,
    /// What the members' metrics say.
    pub quota: Option<i64>,
    /// Nothing is written, so all members are seen at one revision.
    pub quiet: bool,
    pub log: Vec<(Mono, String)>,
    pub plan: Plan,
}

pub fn host(number: u64, is_machine: bool) -> Host {
    let name = format!("{}-{number}", if is_machine { "machine" } else { "cp" });
    Host {
        namespace: is_machine.then(|| "default".into()),
        uid: name.as_str().into(),
        version: "1".into(),
        path: name.clone(),
        addresses: if is_machine { vec![] } else { vec![format!("10.0.0.{number}")] },
        node: is_machine.then(|| format!("cp-{number}")),
        control_plane: true,
        deleting: None,
        hooked: false,
        other_hooks: vec![],
        other_owner: None,
        name,
    }
}

pub fn describe(action: &Action) -> String {
    match action {
        Action::Hook(host) => format!("hook {}", host.name),
        Action::Release(host) => format!("release {}", host.name),
        Action::MoveLeader { from, to, .. } => format!("move {}>{}", from.0, to.0),
        Action::FailTurn(member) => format!("fail-turn {}", member.0),
        Action::Compact { .. } => "compact".into(),
        other => format!("{} {}", other.name(), other.member().unwrap().0),
    }
}

impl World {
    /// Voters 1 and up, led by 1, on hooked Nodes. That many are desired, and leadership is moved before a turn.
    pub fn of(voters: u64) -> Self {
        Self::with(voters, Hosts::Nodes, Settings { move_leader: true, ..Settings::default() })
    }

    pub fn with(voters: u64, kind: Hosts, settings: Settings) -> Self {
        let mut world = Self {
            now: Mono::START,
            settings,
            planner: Planner::new(settings, Mono::START),
            servers: BTreeMap::new(),
            leader: 1,
            alarms: vec![],
            kind,
            nodes: vec![],
            machines: vec![],
            steering: Ok(Steering { desired_voters: Some(voters as usize), ..Steering::default() }),
            authority: Authority::Leader,
            refused: vec![],
            slow: BTreeSet::new(),
            full_disks: BTreeSet::new(),
            refills: false,
            quota: Some(2048 * MIB),
            quiet: false,
            log: vec![],
            plan: Plan::default(),
        };
        (1..=voters).for_each(|number| world.join(number, false));
        world.hosts().iter_mut().for_each(|host| host.hooked = true);
        world
    }

    pub fn join(&mut self, number: u64, learner: bool) {
        self.servers.insert(
            number,
            Server { learner, up: true, cut_off: false, blocked_until: Mono::START, size: MIB, in_use: MIB },
        );
        self.nodes.push(host(number, false));
        self.machines.push(host(number, true));
    }

    pub fn server(&mut self, number: u64) -> &mut Server {
        self.servers.get_mut(&number).unwrap()
    }

    pub fn steer(&mut self) -> &mut Steering {
        self.steering.as_mut().unwrap()
    }

    pub fn hosts(&mut self) -> &mut Vec<Host> {
        if self.kind == Hosts::Machines { &mut self.machines } else { &mut self.nodes }
    }

    pub fn delete_host(&mut self, number: u64) {
        let at = Wall::default() + self.now.since(Mono::START);
        let suffix = format!("-{number}");
        self.hosts().iter_mut().filter(|host| host.name.ends_with(&suffix)).for_each(|host| host.deleting = Some(at));
        self.collect_garbage();
    }

    fn collect_garbage(&mut self) {
        self.hosts().retain(|host| host.deleting.is_none() || host.hooked);
    }

    /// As if somebody had taken the hook off by hand.
    pub fn lose_host(&mut self, number: u64) {
        let suffix = format!("-{number}");
        [&mut self.nodes, &mut self.machines].into_iter().for_each(|all| all.retain(|it| !it.name.ends_with(&suffix)));
    }

    pub fn fill(&mut self, number: u64, mib: i64, fragmented_percent: i64) {
        let server = self.server(number);
        (server.size, server.in_use) = (mib * MIB, mib * MIB * (100 - fragmented_percent) / 100);
    }

    pub fn fill_all(&mut self, mib: i64, fragmented_percent: i64) {
        self.servers.clone().into_keys().for_each(|number| self.fill(number, mib, fragmented_percent));
    }

    pub fn raise(&mut self, number: u64, kind: AlarmKind) {
        self.alarms.push(Alarm { member: Id(number), kind });
    }

    pub fn restart(&mut self) {
        self.planner = Planner::new(self.settings, self.now);
    }

    pub fn serves(&self, server: &Server) -> bool {
        server.up && self.now >= server.blocked_until
    }

    /// All voters, and those that serve.
    pub fn voters(&self) -> (usize, usize) {
        let voters = || self.servers.values().filter(|server| !server.learner);
        (voters().count(), voters().filter(|server| self.serves(server)).count())
    }

    pub fn snapshot(&mut self) -> Snapshot {
        let (voters, serving) = self.voters();
        let quorum = serving * 2 > voters;
        if !self.servers.get(&self.leader).is_some_and(|leader| leader.up) {
            self.leader = self.servers.iter().find(|(_, it)| it.up && !it.learner).map_or(0, |(number, _)| *number);
        }
        let members = self.servers.iter().map(|(number, server)| {
            let status = MemberStatus {
                size: server.size,
                in_use: server.in_use,
                quota_metric: self.quota,
                leader: Id(self.leader),
                revision: if self.quiet { 0 } else { *number as i64 },
                raft_index: if server.cut_off { 0 } else { self.now.since(Mono::START).as_secs() },
                ..MemberStatus::default()
            };
            let member = Member {
                id: Id(*number),
                name: format!("etcd-{number}"),
                peer_urls: vec![format!("https://10.0.0.{number}:2380")],
                client_urls: vec![],
                learner: server.learner,
                problem: (!self.serves(server) || !quorum && !server.learner).then(|| "no answer".into()),
                status: self.serves(server).then_some(status),
            };
            (member.id, member)
        });
        Snapshot { cluster: Id(1), taken: self.now, quorum, members: members.collect(), alarms: self.alarms.clone() }
    }

    pub fn situation(&mut self) -> Situation {
        let inventory = match self.kind {
            Hosts::Unmanaged => None,
            Hosts::Unlistable => Some(Err("forbidden".into())),
            kind => {
                let machines = (kind == Hosts::Machines).then(|| self.machines.clone());
                Some(Ok(Inventory { nodes: self.nodes.clone(), machines }))
            }
        };
        let (steering, authority) = (self.steering.clone(), self.authority);
        Situation { snapshot: Arc::new(self.snapshot()), inventory, steering, authority }
    }

    pub fn look(&mut self) -> Option<Step> {
        let situation = self.situation();
        self.plan = self.planner.plan(&situation, self.now);
        self.plan.step.clone()
    }

    pub fn take(&mut self, step: &Step) {
        let (snapshot, text) = (self.snapshot(), describe(&step.action));
        let result = match step.action {
            Action::Defragment(member) if self.full_disks.contains(&member.0) => Err(Failure::Disk("no space".into())),
            _ if !self.refused.iter().any(|refused| text.starts_with(refused)) && self.apply(&step.action) => Ok(()),
            Action::Defragment(member) if !self.serves(&self.servers[&member.0]) => {
                Err(Failure::Unfinished("no answer".into()))
            }
            _ => Err(Failure::Other("refused".into())),
        };
        self.log.push((self.now, if result.is_ok() { text } else { format!("{text} failed") }));
        self.planner.record(step, &result, &snapshot, self.now);
    }

    fn apply(&mut self, action: &Action) -> bool {
        match *action {
            Action::Hook(ref changed) | Action::Release(ref changed) => {
                let wanted = matches!(action, Action::Hook(_));
                self.hosts().iter_mut().filter(|host| host.name == changed.name).for_each(|host| host.hooked = wanted);
                self.collect_garbage();
            }
            Action::Remove { member, .. } => drop(self.servers.remove(&member.0)),
            Action::Promote { member, .. } => self.server(member.0).learner = false,
            Action::MoveLeader { to, .. } => self.leader = to.0,
            Action::Defragment(member) if self.slow.contains(&member.0) => {
                self.server(member.0).blocked_until = self.now + Duration::from_secs(10 * MINUTE);
                return false;
            }
            Action::Defragment(_) if self.refills => {}
            Action::Defragment(member) => self.server(member.0).size = self.server(member.0).in_use,
            Action::FailTurn(_) => return false,
            Action::Disarm { member, .. } => self.alarms.retain(|alarm| alarm.member != member),
            Action::Compact { .. } => {}
        }
        true
    }

    /// Runs as the controller does, shows each step to `check` before it is taken, and returns them in words.
    pub fn run_checked(&mut self, seconds: u64, mut check: impl FnMut(&Self, &Step)) -> Vec<String> {
        let (end, logged) = (self.now + Duration::from_secs(seconds), self.log.len());
        loop {
            for at_once in 0.. {
                let Some(step) = self.look() else { break };
                assert!(at_once < 30, "it never rests: {step:?}");
                check(self, &step);
                self.take(&step);
            }
            if self.now >= end {
                return self.log[logged..].iter().map(|(_, text)| text.clone()).collect();
            }
            self.now = self.planner.next_wake(self.now).min(self.now + self.settings.refresh_interval).min(end);
        }
    }

    pub fn run(&mut self, seconds: u64) -> Vec<String> {
        self.run_checked(seconds, |_, _| {})
    }

    #[track_caller]
    pub fn expect(&mut self, seconds: u64, steps: &[&str]) {
        assert_eq!(self.run(seconds), steps);
    }

    /// The second at which each step so far was taken.
    pub fn times(&self) -> Vec<u64> {
        self.log.iter().map(|(at, _)| at.since(Mono::START).as_secs()).collect()
    }

    pub fn blocked(&self) -> Option<Blocked> {
        self.plan.blocked().map(|blockage| blockage.reason)
    }

    #[track_caller]
    pub fn expect_wait(&self, words: &str) {
        assert!(self.plan.waits.iter().any(|wait| wait.text.contains(words)), "{:?}", self.plan.waits);
    }
}
