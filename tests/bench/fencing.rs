//! `hack/bench fencing`: one machine's failover alone, and while the power devices of a hundred others hang.
#![allow(clippy::unwrap_used, clippy::panic)]

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use chrono::{DateTime, Utc};
use nodepulse::sim::{Fault, Options, Sim};
use serde_json::{Value, json};

use self::support::control_plane::{ControlPlane, LEASES, items};
use self::support::process::{Process, free_port, repository, sleep, within};

const NODES: u32 = 1000;
const DARK: u32 = 100;
/// The seconds from the loss of the hundred to each further death.
const LATER: [f64; 3] = [5.0, 25.0, 65.0];

struct Site {
    sim: Sim,
    plane: ControlPlane,
    binary: PathBuf,
}

fn name(index: u32) -> String {
    format!("sim-{index}")
}

impl Site {
    fn new() -> Self {
        let plane = ControlPlane::start(&[]);
        let sim = plane.runtime.block_on(Sim::start(plane.client.clone(), Options::default().nodes(NODES))).unwrap();
        fs::create_dir(plane.file("power")).unwrap();
        let site = Self { sim, plane, binary: std::env::var_os("NODEPULSE").unwrap().into() };
        for node in items(&site.plane.get("/api/v1/nodes")["items"]) {
            let power = site.power(node["metadata"]["name"].as_str().unwrap());
            fs::write(power.with_extension("uuid"), node["status"]["nodeInfo"]["systemUUID"].as_str().unwrap())
                .unwrap();
            fs::write(power, "on").unwrap();
        }
        site
    }

    fn power(&self, node: &str) -> PathBuf {
        self.plane.file("power").join(node)
    }

    fn nodepulse(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).arg("--kubeconfig").arg(self.plane.kubeconfig());
        command
    }

    fn start_controller(&self, device: &Value) -> Process {
        let group = json!({"name": "all", "selector": "", "devices": [device]});
        let file = self.plane.file("fencing.yaml");
        fs::write(&file, json!({"apiVersion": "nodepulse.io/v1", "kind": "Fencing", "groups": [group]}).to_string())
            .unwrap();
        let mut command = self.nodepulse(&["run", "--listen=127.0.0.1:0", "--fencing", file.to_str().unwrap()]);
        let controller = Process::start(&mut command, self.plane.file("nodepulse.log"));
        within(1800.0, "every device has been read", || {
            sleep(2.0);
            let map =
                self.plane.find("/api/v1/namespaces/kube-system/configmaps/nodepulse-fencing").unwrap_or_default();
            let ledger: Value = serde_json::from_str(map["data"]["ledger.json"].as_str().unwrap_or("{}")).unwrap();
            items(&ledger["trusted"]).len() == NODES as usize
        });
        controller
    }

    fn stall(&self, nodes: impl Iterator<Item = u32>) {
        let stalls = nodes.map(async |index| self.sim.fault(&name(index), Fault::Stall).await.unwrap());
        self.plane.runtime.block_on(futures::future::join_all(stalls));
    }

    /// The seconds from a machine's last heartbeat to its `out-of-service` taint.
    fn failover(&self, index: u32) -> f64 {
        let node = name(index);
        self.stall(index..index + 1);
        fs::write(self.power(&node), "off").unwrap();
        within(300.0, "the node is fenced", || {
            sleep(0.05);
            self.plane.get(&format!("/api/v1/nodes/{node}"))["spec"]["taints"].to_string().contains("out-of-service")
        });
        let (fenced, lease) = (Utc::now(), self.plane.get(&format!("{LEASES}/{node}")));
        (fenced - lease["spec"]["renewTime"].as_str().unwrap().parse::<DateTime<Utc>>().unwrap()).as_seconds_f64()
    }

    /// Whoever opens a FIFO waits for a writer.
    fn darken(&self) {
        self.stall(0..DARK);
        let files: Vec<PathBuf> = (0..DARK).map(|index| self.power(&name(index))).collect();
        files.iter().for_each(|file| fs::remove_file(file).unwrap());
        assert!(Command::new("mkfifo").args(files).status().unwrap().success());
    }
}

/// In KiB: the private memory of a process and all below it, and once each the programs' own pages.
fn memory(pid: &str) -> u64 {
    let field = |pid: &str, name: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().find_map(|line| line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok()).unwrap_or(0)
    };
    let below = descendants(pid);
    let agents_file = below.iter().map(|child| field(child, "RssFile:")).max().unwrap_or(0);
    field(pid, "VmRSS:") + agents_file + below.iter().map(|child| field(child, "RssAnon:")).sum::<u64>()
}

fn descendants(pid: &str) -> Vec<String> {
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().flat_map(|child| descendants(child).into_iter().chain([child.to_owned()])).collect()
}

fn watch_memory(pid: u32, peak: Weak<AtomicU64>) {
    while let Some(peak) = peak.upgrade() {
        peak.fetch_max(memory(&pid.to_string()), Ordering::Relaxed);
        sleep(0.1);
    }
}

fn measure(site: &Site, label: &str, device: &Value) {
    let controller = site.start_controller(device);
    let peak = Arc::new(AtomicU64::new(0));
    let (pid, watched) = (controller.id(), Arc::downgrade(&peak));
    std::thread::spawn(move || watch_memory(pid, watched));
    let mut trust = site.nodepulse(&["fence", "trust", "--reason=they are files"]);
    assert!(device["agent"] == "fence_redfish" || trust.args((0..NODES).map(name)).output().unwrap().status.success());
    // The controller learns each node's usual gap.
    sleep(30.0);
    let alone = [900, 901].map(|index| site.failover(index));
    site.darken();
    let crowded = std::thread::scope(|scope| {
        let death = |(index, later)| {
            scope.spawn(move || {
                sleep(later);
                site.failover(index)
            })
        };
        (910..).zip(LATER).map(death).collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect::<Vec<_>>()
    });
    let cell = |times: &[f64]| times.iter().map(|it| format!("{it:.1}")).collect::<Vec<_>>().join(", ");
    println!("| {label} | {} s | {} s | {} MiB |", cell(&alone), cell(&crowded), peak.load(Ordering::Relaxed) >> 10);
}

fn start_bmcs(site: &Site, port: u16) -> Process {
    let mut command = Command::new("python3");
    command.arg(repository().join("tests/bench/bmcs.py")).arg(port.to_string());
    command.args(["certs/apiserver.crt", "certs/apiserver.key", "power"].map(|file| site.plane.file(file)));
    let bmcs = Process::start(&mut command, site.plane.file("bmcs.log"));
    bmcs.await_log("listening");
    bmcs
}

fn main() {
    println!(
        "| From the last heartbeat to the taint | Alone | {LATER:?} s after {DARK} go dark | Peak memory |\n|---|---|---|---|"
    );
    {
        let (site, port) = (Site::new(), free_port());
        let _bmcs = start_bmcs(&site, port);
        let params = json!({"ip": "127.0.0.1", "ipport": port, "username": "a", "password": "b", "ssl_insecure": true, "systems_uri": "/{name}"});
        measure(&site, "Redfish", &json!({"agent": "fence_redfish", "params": params}));
    }
    let site = Site::new();
    measure(&site, "A Python agent", &json!({"agent": "fence_dummy", "params": {"status_file": site.power("{name}")}}));
}
