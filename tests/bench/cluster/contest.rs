//! One contender's turn: start-up, a steady spell, churn, five lone failures and a lost zone.

use std::io::{Read, Write};
use std::process::Command;
use std::time::Instant;

use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::arena::{Arena, Since, is_endpoint, lost_zone};
use crate::support::control_plane::MERGE;
use crate::support::process::{Process, Signal, free_port, sleep, within};
use crate::{Contender, Options, progress};

const GRACE: TimeDelta = TimeDelta::seconds(50);
const STEADY_SECONDS: f64 = 40.0;
const CHURN_SECONDS: f64 = 20.0;
const CHURN_RATE: f64 = 50.0;

/// Seconds, each list in ascending order.
#[derive(Default)]
pub struct Outage {
    pub nodes: usize,
    pub pods: usize,
    /// Past each node's own deadline.
    pub verdicts_late: Vec<f64>,
    pub marks_late: Vec<f64>,
    pub endpoints_late: Vec<f64>,
    /// Since the first of the last heartbeats.
    pub verdicts_at: Vec<f64>,
    pub marks_at: Vec<f64>,
    pub requests: f64,
}

pub struct Figures {
    pub contender: Contender,
    pub start_cpu: f64,
    pub steady_millicores: f64,
    /// Of the whole machine, in soft interrupts.
    pub kernel_millicores: f64,
    pub churn_millicores: f64,
    /// Changes a second that the server took.
    pub churn_rate: f64,
    pub memory: f64,
    pub peak_memory: f64,
    pub relisted: bool,
    pub requests_a_minute: f64,
    pub lone: Outage,
    pub zone: Outage,
    /// Seconds of CPU from the zone's loss until its last pod is set not ready.
    pub zone_cpu: f64,
    pub false_verdicts: usize,
    pub lost_lock: bool,
    /// During start-up, and after it.
    pub late_renewals: [usize; 2],
    /// Seconds for `status`, `explain` and the page with the zone lost, and for the what-if before that.
    pub readers: Option<[f64; 4]>,
    /// In KiB, with the zone lost.
    pub history: usize,
}

/// In seconds. The scheduler's own count has nanoseconds, where `stat` has hundredths.
fn cpu(process: &Process) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).into_iter().flatten().flatten();
    let nanoseconds = threads.filter_map(|thread| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    });
    nanoseconds.sum::<f64>() / 1e9
}

/// The machine's seconds in soft interrupts, where the kernel handles keepalives, on loopback for both ends.
fn soft_interrupts() -> f64 {
    std::fs::read_to_string("/proc/stat").unwrap().split_whitespace().nth(7).unwrap().parse::<f64>().unwrap() / 100.0
}

/// In MiB.
fn memory(process: &Process, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok())
        .map_or(f64::NAN, |kib| kib / 1024.0)
}

fn millicores(process: &Process, during: impl FnOnce()) -> f64 {
    let (before, began) = (cpu(process), Instant::now());
    during();
    (cpu(process) - before) / began.elapsed().as_secs_f64() * 1000.0
}

fn fetch(port: u16, path: &str) -> String {
    let (mut stream, mut reply) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply)).unwrap();
    reply
}

fn start(arena: &Arena, contender: Contender, port: u16, options: &Options) -> Process {
    if contender.is_ours() {
        let mut command = Command::new(&options.binary);
        command
            .args(["run", &format!("--listen=127.0.0.1:{port}"), "--kubeconfig"])
            .arg(arena.kubeconfig_of("nodepulse"))
            .args([&format!("--witness-port={}", arena.kubelet_port), "--witness-cidrs=127.77.0.0/16,127.78.0.0/16"])
            .args((contender == Contender::Unwitnessed).then_some("--controllers=-witness-controller"));
        return Process::start(&mut command, arena.plane.file(&format!("nodepulse-{port}.log")));
    }
    // The log tells when the caches are full, so it must not hold an earlier turn.
    std::fs::write(arena.plane.file("stock.log"), "").unwrap();
    let kubeconfig = format!("--kubeconfig={}", arena.kubeconfig_of("stock").display());
    let tuning: &[&str] =
        if contender == Contender::Tuned { &["--kube-api-qps=1000", "--kube-api-burst=2000"] } else { &[] };
    arena.plane.stock(&[&[kubeconfig.as_str(), "--leader-elect=true"], tuning].concat())
}

fn pod_lists(port: u16) -> Option<u64> {
    let metrics = fetch(port, "/metrics");
    metrics.lines().find_map(|line| line.strip_prefix("nodepulse_lists_total{resource=\"pods\"} ")?.parse().ok())
}

/// Start-up ends when the caches are full and the first writes have died down. Returns its seconds.
fn await_start_up(arena: &Arena, process: &Process, listener: Option<u16>, account: &str) -> f64 {
    let began = Instant::now();
    within(900.0, "the caches are full", || {
        sleep(5.0);
        listener.map_or_else(|| process.log().contains("zone is now in new state"), |port| pod_lists(port) > Some(0))
    });
    let mut requests = arena.requests_of(account);
    within(900.0, "the first writes have died down", || {
        sleep(10.0);
        let before = std::mem::replace(&mut requests, arena.requests_of(account));
        requests - before < 30.0
    });
    began.elapsed().as_secs_f64()
}

fn churn(arena: &Arena, options: &Options) {
    let began = Instant::now();
    for change in 0..(CHURN_SECONDS * CHURN_RATE) as u32 {
        sleep((f64::from(change) / CHURN_RATE - began.elapsed().as_secs_f64()).max(0.0));
        let pod = format!("/api/v1/namespaces/default/pods/kept-{}-pod-0", change % (options.nodes / 2));
        arena.plane.patch(&pod, MERGE, json!({"metadata": {"annotations": {"changed": Utc::now()}}}));
    }
}

/// The victims have stopped renewing.
fn watch_outage(arena: &Arena, victims: &[String], account: &str, options: &Options) -> Outage {
    let (heartbeats, requests) = (arena.last_heartbeats(), arena.requests_of(account));
    let deadlines: Since = victims.iter().map(|node| (node.clone(), heartbeats[node] + GRACE)).collect();
    let (first, last) = (*deadlines.values().min().unwrap(), *deadlines.values().max().unwrap());
    let mut outage = Outage { nodes: victims.len(), pods: victims.len() * options.pods as usize, ..Outage::default() };
    let times = |seen: &Since| {
        let pairs = seen
            .iter()
            .filter_map(|(name, at)| Some((*at - *deadlines.get(name.split("-pod-").next()?)?, *at - first + GRACE)));
        let (mut late, mut at): (Vec<f64>, Vec<f64>) =
            pairs.map(|(late, at)| (late.as_seconds_f64(), at.as_seconds_f64())).unzip();
        [&mut late, &mut at].into_iter().for_each(|seconds| seconds.sort_by(f64::total_cmp));
        (late, at)
    };
    while (outage.verdicts_at.len(), outage.marks_at.len()) != (outage.nodes, outage.pods)
        && (Utc::now() - last).as_seconds_f64() < options.patience
    {
        sleep(1.0);
        (outage.verdicts_late, outage.verdicts_at) = times(&arena.unknown.lock().unwrap().ever);
        (outage.marks_late, outage.marks_at) = times(&arena.marked.lock().unwrap().ever);
    }
    let mut endpoints = arena.marked.lock().unwrap().ever.clone();
    endpoints.retain(|pod, _| is_endpoint(pod));
    outage.endpoints_late = times(&endpoints).0;
    arena.assert_watching();
    Outage { requests: arena.requests_of(account) - requests, ..outage }
}

fn median_seconds(work: impl Fn()) -> f64 {
    let mut seconds = [(); 3].map(|()| {
        let began = Instant::now();
        work();
        began.elapsed().as_secs_f64()
    });
    seconds.sort_by(f64::total_cmp);
    seconds[1]
}

fn time_command(arena: &Arena, arguments: &[&str], options: &Options) -> f64 {
    median_seconds(|| {
        let mut command = Command::new(&options.binary);
        let output = command.args(arguments).arg("--kubeconfig").arg(arena.plane.kubeconfig()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        std::fs::write(options.output.join(format!("{}.txt", arguments.join("-").replace('/', "-"))), output.stdout)
            .unwrap();
    })
}

fn time_page(port: u16, options: &Options) -> f64 {
    let page = || fetch(port, "/").split_once("\r\n\r\n").unwrap().1.to_owned();
    median_seconds(|| std::fs::write(options.output.join("page.html"), page()).unwrap())
}

/// A restarted API server makes every informer list again. Stock exits when it loses its lock, so it is spared this.
fn force_relist(arena: &mut Arena, port: u16) {
    let before = pod_lists(port);
    arena.kept.signal(Signal::STOP);
    arena.plane.api_server.kill();
    arena.plane.start_api_server();
    arena.kept.signal(Signal::CONT);
    within(900.0, "pods are listed again", || {
        sleep(2.0);
        pod_lists(port) > before
    });
}

/// Millicores and MiB.
pub fn steady_only(arena: &Arena, contender: Contender, options: &Options) -> (f64, f64) {
    let (port, ours) = (free_port(), contender.is_ours());
    let process = start(arena, contender, port, options);
    await_start_up(arena, &process, ours.then_some(port), if ours { "nodepulse" } else { "stock" });
    (millicores(&process, || sleep(STEADY_SECONDS)), memory(&process, "VmRSS:"))
}

pub fn run(arena: &mut Arena, contender: Contender, is_last: bool, options: &Options) -> Figures {
    let (port, ours, late_before) = (free_port(), contender.is_ours(), arena.late_renewals());
    let account = if ours { "nodepulse" } else { "stock" };
    progress(&format!("{contender:?}: starting"));
    let mut process = start(arena, contender, port, options);
    let start_seconds = await_start_up(arena, &process, ours.then_some(port), account);
    let late_at_start = arena.late_renewals() - late_before;
    if contender == Contender::Nodepulse {
        let covered = format!("nodepulse_witness_nodes{{state=\"answers\"}} {}\n", options.nodes);
        within(120.0, "the witness covers every node", || fetch(port, "/metrics").contains(&covered));
    }
    let (cpu_at_start, requests) = (cpu(&process), arena.requests_of(account));
    let interrupts = soft_interrupts();
    let steady_millicores = millicores(&process, || sleep(STEADY_SECONDS));
    let kernel_millicores = (soft_interrupts() - interrupts) / STEADY_SECONDS * 1000.0;
    let (resident, requests_a_minute) =
        (memory(&process, "VmRSS:"), (arena.requests_of(account) - requests) * 60.0 / STEADY_SECONDS);
    progress(&format!(
        "{contender:?}: {resident:.0} MiB and {steady_millicores:.1} millicores; now churn and five lone failures"
    ));

    // Their grace runs during the churn, and ends well after it.
    let lone: Vec<String> = (0..5).map(|index| format!("kept-{}", index * options.nodes / 8)).collect();
    for node in &lone {
        arena.plane.patch(
            &format!("/api/v1/nodes/{node}"),
            MERGE,
            json!({"metadata": {"annotations": {"nodepulse.io/fault": "stall"}}}),
        );
    }
    let churn_began = Instant::now();
    let churn_millicores = millicores(&process, || churn(arena, options));
    let churn_rate = CHURN_SECONDS * CHURN_RATE / churn_began.elapsed().as_secs_f64();
    let lone_outage = watch_outage(arena, &lone, account, options);

    let what_if = ours.then(|| time_command(arena, &["explain", "zone/lost-a"], options));
    // Renewals that the what-if has held up spread out again, so that the deadlines are not bunched.
    sleep(20.0);
    progress(&format!("{contender:?}: losing a zone"));
    let cpu_before = cpu(&process);
    arena.kill(&lost_zone(options));
    sleep(5.0);
    let zone = watch_outage(arena, &lost_zone(options), account, options);
    let zone_cpu = cpu(&process) - cpu_before;
    let false_verdicts = arena
        .unknown
        .lock()
        .unwrap()
        .ever
        .keys()
        .filter(|node| node.starts_with("kept-") && !lone.contains(node))
        .count();
    let (lost_lock, late_renewals) =
        (!process.is_running() || process.log().contains("no longer leading"), arena.late_renewals() - late_before);
    let readers = what_if.map(|what_if| {
        let [status, explain] =
            [&["status"][..], &["explain", "node/lost-0"]].map(|it| time_command(arena, it, options));
        [status, explain, time_page(port, options), what_if]
    });
    let history = arena.plane.find("/api/v1/namespaces/kube-system/configmaps/nodepulse-history").unwrap_or_default();
    if ours && is_last {
        progress(&format!("{contender:?}: restarting the API server, for a relist"));
        force_relist(arena, port);
    }
    std::fs::write(options.output.join(format!("{contender:?}.log").to_lowercase()), process.log()).unwrap();
    Figures {
        contender,
        start_cpu: cpu_at_start - steady_millicores / 1000.0 * start_seconds,
        steady_millicores,
        kernel_millicores,
        churn_millicores,
        churn_rate,
        memory: resident,
        peak_memory: memory(&process, "VmHWM:"),
        relisted: ours && is_last,
        requests_a_minute,
        lone: lone_outage,
        zone,
        zone_cpu,
        false_verdicts,
        lost_lock,
        late_renewals: [late_at_start, late_renewals - late_at_start],
        readers,
        history: history["data"]["history.json"].as_str().unwrap_or_default().len() >> 10,
    }
}
