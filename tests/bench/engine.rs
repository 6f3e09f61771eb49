//! `hack/bench engine`: the engine alone, on virtual time, at sizes beyond one machine's API server.
#![allow(clippy::unwrap_used)]

/// The engine is no part of the library's interface, so it is compiled in here.
#[allow(dead_code, unused_imports)]
#[path = "../../src"]
mod product {
    pub mod base;
    pub mod model;
    pub mod nodes {
        pub mod config;
        pub mod engine;
        pub mod words;
    }
}

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use product::base::time::{Mono, Now, Wall};
use product::model::*;
use product::nodes::config::settings::Settings;
use product::nodes::engine::{Engine, Input, Link, LinkNews, WillingServer};
use product::{base, model, nodes};

const PODS_A_NODE: usize = 30;
const KUBELET_PORT: u16 = 10250;
/// In each renewal interval, a lost machine is dialled this often.
const DIALS: usize = 5;
/// A pod on a live node changes with one in this many heartbeats.
const CHURN: usize = 10;
const RENEWAL: Duration = Duration::from_secs(10);

struct Bench {
    engine: Engine,
    now: Now,
    nodes: Vec<Node>,
    /// What the witness last learnt of each node.
    links: Vec<Option<Link>>,
    restless: Pod,
    version: Version,
    server: WillingServer,
}

fn resident_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse::<f64>().ok()).unwrap()
        / 1024.0
}

fn random_uid() -> Uid {
    Uid::Uuid(fastrand::u128(..).to_be_bytes())
}

fn node(index: usize) -> Node {
    let name = format!("worker-{index}");
    Node {
        labels: [("kubernetes.io/hostname", &name), ("topology.kubernetes.io/zone", &format!("zone-{}", index % 3))]
            .into_iter()
            .collect(),
        name: name.into(),
        uid: random_uid(),
        version: 1,
        created: None,
        ready: Some(Ready { status: ConditionStatus::True, heartbeat: None, transition: None }),
        memory_pressure: None,
        disk_pressure: None,
        pid_pressure: None,
        network_unavailable: None,
        unschedulable: false,
        shutting_down: false,
        powered_off: false,
        taints: Vec::new(),
        release: None,
        release_note: None,
        boot_id: "".into(),
        system_uuid: None,
        provider_id: None,
        internal_ips: [Ipv4Addr::from_bits(0x0a00_0001 + index as u32).into()].into(),
        kubelet_port: KUBELET_PORT,
        fence: None,
        has_annotations: false,
    }
}

fn pod(node: &Node) -> Pod {
    Pod {
        namespace: format!("team-{}", fastrand::u8(..)).into(),
        name: format!("service-{:010x}-{:05x}", fastrand::u32(..), fastrand::u16(..)).into(),
        node: (*node.name).into(),
        uid: random_uid(),
        version: 1,
        generation: 1,
        bound: None,
        tolerations: [NOT_READY, UNREACHABLE]
            .map(|key| Toleration { key: key.into(), operator: Operator::Exists, seconds: Some(60) })
            .into(),
        ready: true,
        disruption_target: false,
        disrupted_by_taint: false,
        terminating: false,
        force_deleted: false,
        finished: false,
        stateful: false,
        has_storage: false,
        has_data_on_host: false,
        mirror: false,
    }
}

impl Bench {
    fn new(nodes: Vec<Node>) -> Self {
        // The zone's rate would spread a mass eviction over days.
        let settings = Settings { eviction_rate: 1e6, ..Default::default() };
        let now = Now { mono: Mono::START, wall: Wall::default() + Duration::from_secs(1 << 30) };
        let mut engine = Engine::new(settings, now.mono);
        for node in &nodes {
            engine.handle(Input::Node(Change::Listed(node.clone(), now.mono)), now);
            (0..PODS_A_NODE).for_each(|_| engine.handle(Input::Pod(Change::Listed(pod(node), now.mono)), now));
        }
        let loaded = [
            Input::Node(Change::ListFinished(1, Unreadable::default())),
            Input::Lease(Change::ListFinished(1, Unreadable::default())),
            Input::Pod(Change::ListFinished(1, Unreadable::default())),
            Input::Policy(Default::default()),
            Input::Pause { pause: None, version: 1, listed: true },
            Input::Leading(true),
        ];
        loaded.into_iter().for_each(|input| engine.handle(input, now));
        Self {
            engine,
            now,
            links: vec![None; nodes.len()],
            restless: pod(&nodes[1]),
            nodes,
            version: 1,
            server: WillingServer::default(),
        }
    }

    fn tell(&mut self, index: usize, link: Link) {
        let node = &self.nodes[index];
        let address = SocketAddr::new(node.internal_ips[0], KUBELET_PORT);
        let news = LinkNews { node: node.name.clone(), address, link, at: self.now.mono };
        self.engine.handle(Input::Link(news), self.now);
        self.links[index] = Some(link);
    }

    /// What the connections show while the node's renewal is due.
    fn follow_links(&mut self, index: usize, is_lost: bool) {
        match self.links[index] {
            None if self.engine.take_dials().contains_key(&self.nodes[index].name) => self.tell(index, Link::Connected),
            Some(Link::Connected) if is_lost => self.tell(index, Link::TimedOut),
            None | Some(_) => {}
        }
        let size = self.nodes.len();
        for dialled in (1..=DIALS).map(|turn| (index + turn * size / DIALS) % size) {
            if matches!(self.links[dialled], Some(Link::TimedOut | Link::NoReply)) {
                self.tell(dialled, Link::NoReply);
            }
        }
    }

    /// Each heartbeat gets a whole turn of the loop, as at worst it does. Returns the seconds that it really took.
    fn renew(&mut self, rounds: u32, lost_zone: bool) -> f64 {
        let (began, step) = (Instant::now(), RENEWAL / self.nodes.len() as u32);
        for index in (0..rounds).flat_map(|_| 0..self.nodes.len()).collect::<Vec<_>>() {
            self.now = Now { mono: self.now.mono + step, wall: self.now.wall + step };
            let is_lost = lost_zone && index % 3 == 0;
            if !is_lost {
                self.version += 1;
                let lease = Lease {
                    name: (*self.nodes[index].name).into(),
                    version: self.version,
                    renew_time: Some(self.now.wall),
                };
                self.engine.handle(Input::Lease(Change::Updated(lease)), self.now);
            }
            if index % CHURN == 0 {
                self.restless.version += 1;
                self.engine.handle(Input::Pod(Change::Updated(self.restless.clone())), self.now);
            }
            self.follow_links(index, is_lost);
            self.server.answer_all(&mut self.engine, self.now);
            std::hint::black_box((self.engine.take_events(), self.engine.next_wake(self.now.mono)));
            std::hint::black_box(self.engine.take_changed(self.now).count());
        }
        began.elapsed().as_secs_f64()
    }
}

fn measure(size: usize) {
    let nodes: Vec<Node> = (0..size).map(node).collect();
    let (before, began) = (resident_mib(), Instant::now());
    let mut bench = Bench::new(nodes);
    let (load, pods) = (began.elapsed().as_secs_f64(), (size * PODS_A_NODE) as f64);
    bench.renew(3, false);
    let memory = resident_mib() - before;
    let heartbeat = bench.renew(6, false) / (6 * size) as f64;
    let marking = bench.renew(6, true);
    assert_eq!(bench.server.future.suspects.len(), size.div_ceil(3));
    let marks = bench.server.future.marks.len();
    bench.renew(3, true);
    let evicting = bench.renew(5, true);
    assert_eq!([marks, bench.server.future.evictions.len()], [size.div_ceil(3) * PODS_A_NODE; 2]);
    let each = |seconds: f64| format!("{seconds:.2} s; {:.1} µs a pod", seconds / marks as f64 * 1e6);
    let memory = format!("{memory:.0} MiB; {:.0} bytes a pod", memory * 1_048_576.0 / pods);
    println!(
        "| {size} | {pods} | {memory} | {load:.2} s | {:.1} µs | {} | {} |",
        heartbeat * 1e6,
        each(marking),
        each(evicting)
    );
}

fn main() {
    if let Some(size) = std::env::args().nth(1) {
        return measure(size.parse().unwrap());
    }
    println!(
        "| Nodes | Pods | Memory | First list | A heartbeat | A lost zone | Its eviction |\n|---|---|---|---|---|---|---|"
    );
    // A process for each size, so that neither inherits the other's heap.
    for size in ["5000", "50000"] {
        assert!(std::process::Command::new(std::env::current_exe().unwrap()).arg(size).status().unwrap().success());
    }
}
