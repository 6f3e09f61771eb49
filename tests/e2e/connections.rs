//! C4 of `docs/guarantees.md`: when a connection is replaced, and when it is not.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use chrono::{TimeDelta, Utc};
use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::proxy::{Act, Proxy, Seen};

const REPLACED: &str = "replaced a connection to the API server";

/// A TCP relay, which serves as a balancer and as a link that can be cut.
struct Relay {
    port: u16,
    /// Where the next connections go. The last port stays.
    targets: Mutex<VecDeque<u16>>,
    opened: AtomicUsize,
    frozen: AtomicBool,
}

impl Relay {
    fn to(target: u16) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let relay =
            Arc::new(Self { port, targets: Mutex::new([target].into()), opened: 0.into(), frozen: false.into() });
        let shared = relay.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| shared.serve(client)));
        relay
    }

    fn send_next_to(&self, targets: &[u16]) {
        *self.targets.lock().unwrap() = targets.iter().copied().collect();
    }

    fn opened(&self) -> usize {
        self.opened.load(Ordering::Relaxed)
    }

    fn serve(self: &Arc<Self>, client: TcpStream) {
        self.opened.fetch_add(1, Ordering::Relaxed);
        let mut targets = self.targets.lock().unwrap();
        let target = if targets.len() > 1 { targets.pop_front().unwrap() } else { targets[0] };
        let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
        for (from, to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
            let relay = self.clone();
            std::thread::spawn(move || relay.pump(from, to));
        }
    }

    fn pump(&self, mut from: TcpStream, mut to: TcpStream) {
        let _ = to.set_nodelay(true);
        let mut bytes = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            if !self.frozen.load(Ordering::Relaxed) && to.write_all(&bytes[..length]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }

    fn kubeconfig(&self, c: &Cluster, scheme: &str, token: &str) -> PathBuf {
        c.write_kubeconfig(json!({"server": format!("{scheme}://127.0.0.1:{}", self.port)}), json!({"token": token}))
    }
}

fn admin_token(c: &Cluster) -> String {
    std::fs::read_to_string(c.file("tokens")).unwrap().split(',').next().unwrap().to_owned()
}

/// Another API server with the same certificate, and its own way to etcd.
struct SecondServer {
    port: u16,
    link_to_etcd: Arc<Relay>,
    _process: Process,
}

impl SecondServer {
    fn start(c: &Cluster) -> Self {
        let ports = std::fs::read_to_string(c.file("ports")).unwrap();
        let link_to_etcd = Relay::to(ports.split(' ').nth(1).unwrap().parse().unwrap());
        let (dir, port) = (c.file("second"), free_port());
        std::fs::create_dir(&dir).unwrap();
        std::fs::write(dir.join("ports"), format!("{port} {} 0\n", link_to_etcd.port)).unwrap();
        for shared in ["certs", "tokens"] {
            std::os::unix::fs::symlink(c.file(shared), dir.join(shared)).unwrap();
        }
        let mut command = Command::new(repository().join("hack/server"));
        let process = Process::start(command.arg("kube-apiserver").arg(&dir), dir.join("kube-apiserver.log"));
        let cluster = json!({"server": format!("https://127.0.0.1:{port}")});
        let client = connect(&c.runtime, &c.write_kubeconfig(cluster, json!({"token": admin_token(c)}))).unwrap();
        within(120.0, "the second server is ready", || {
            c.runtime.block_on(client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap())).is_ok()
        });
        Self { port, link_to_etcd, _process: process }
    }
}

/// `etcd run`, with rights that do not reach the node Leases. It holds its lock though it finds no etcd.
fn etcd_care(c: &Cluster, balancer: &Relay) -> Process {
    for arguments in [
        "create serviceaccount care",
        "create role care --verb=get,create,update,patch --resource=leases,configmaps",
        "create rolebinding care --role=care --serviceaccount=kube-system:care",
    ] {
        c.kubectl(&arguments.split(' ').chain(["-n", "kube-system"]).collect::<Vec<_>>());
    }
    let mut command = binary();
    command.args(["etcd", "run"]).args(QUICK_ELECTION);
    command.args(["--endpoints", "--listen"].map(|flag| format!("{flag}=127.0.0.1:{}", free_port())));
    command.env("KUBECONFIG", balancer.kubeconfig(c, "https", &c.token_of("care")));
    Process::start(&mut command, c.file("care.log"))
}

#[test]
fn c4_a_server_that_lost_etcd_is_left_though_the_balancer_offers_it_again() {
    let c = Cluster::of(3);
    let sick = SecondServer::start(&c);
    let (balancer, balancer_of_care) = (Relay::to(sick.port), Relay::to(sick.port));
    let controller = c.launch(&balancer.kubeconfig(&c, "https", &admin_token(&c)), &QUICK_ELECTION).ready();
    let care = etcd_care(&c, &balancer_of_care);
    let renewal_of_care = || c.find(&format!("{LOCK}-etcd")).map(|lock| time(&lock["spec"]["renewTime"]));
    until("both lead", || controller.leads() && renewal_of_care().is_some());

    balancer.send_next_to(&[sick.port, sick.port, c.port]);
    balancer_of_care.send_next_to(&[c.port]);
    sick.link_to_etcd.frozen.store(true, Ordering::Relaxed);
    // Only a pod watch that has moved to the well server can show this pod.
    c.add_pod("web", "sim-0", 3600);
    c.fault("sim-0", Fault::Stall);
    until("the pod is marked", || !c.pod_ready("web"));
    assert_eq!(condemned(&controller), ["sim-0"]);
    assert_eq!(controller.log().matches(REPLACED).count(), 2);

    care.await_log(REPLACED);
    let replaced = Utc::now();
    until("etcd care renews its lock", || renewal_of_care() > Some(replaced));
}

#[test]
fn c4_a_server_that_answers_only_503_is_left() {
    let c = Cluster::of(3);
    let (sick, well) = (Proxy::start(&c), Proxy::start(&c));
    let balancer = Relay::to(sick.port);
    let controller = c.launch(&balancer.kubeconfig(&c, "http", ""), &[]).ready();
    sick.rule(|_| Some(Act::Refuse(503)));
    until("it is refused", || sick.count(is_probe) > 2);
    balancer.send_next_to(&[well.port]);
    controller.await_log(&format!("{REPLACED}, as a new one works and it does not: refused by the test (HTTP 503)"));
    until("the watches have moved", || well.count(|seen| seen.watches("nodes") || seen.watches("pods")) >= 2);
    assert_eq!(well.count(|seen| seen.path.contains("?limit=500")), 0);
}

#[test]
fn c4_a_full_outage_replaces_nothing() {
    let c = Cluster::of(3);
    let balancer = Relay::to(c.port);
    let controller = c.launch(&balancer.kubeconfig(&c, "https", &admin_token(&c)), &QUICK_ELECTION).ready();
    let before = balancer.opened();
    c.etcd.signal(Signal::STOP);
    until("new connections have been tried", || balancer.opened() >= before + 3);
    c.etcd.signal(Signal::CONT);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    assert!(!controller.log().contains(REPLACED));
}

fn is_probe(seen: &Seen) -> bool {
    seen.is("GET", "/nodepulse-probe")
}

/// The kubelets of `sim` send no probes of their own, and their log shows a replacement.
#[test]
fn c4_a_healthy_server_is_not_probed_and_a_slow_one_is_kept() {
    let c = Cluster::of(1);
    let proxy = Proxy::start(&c);
    let mut command = binary();
    command.args(["sim", "--name=other", "--nodes=1", "--renew-interval=500ms"]).env("KUBECONFIG", &proxy.kubeconfig);
    let kubelets = Process::start(&mut command, c.file("sim.log"));
    until("a Lease has been renewed often", || {
        proxy.count(|seen| seen.is_write() && seen.path.contains("/leases")) > 8
    });
    assert_eq!(proxy.count(is_probe), 0);

    proxy.rule(|seen| (Utc::now() < seen.at + TimeDelta::milliseconds(3500)).then_some(Act::Delay));
    until("several checks have been made", || proxy.count(is_probe) >= 4);
    assert!(!kubelets.log().contains(REPLACED));
}
