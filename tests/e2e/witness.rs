//! The witness's sockets against simulated kubelets' ports on loopback, under the real workload controllers.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::json;

use crate::chart::helm;
use crate::cluster::*;
use crate::proxy::{Proxy, Seen};

const SUSPECT: &str = "status-taint.cluster-autoscaler.kubernetes.io/nodepulse-suspect:NoSchedule";

pub struct Fleet {
    pub c: Cluster,
    pub port: u16,
    _others: [Process; 2],
}

impl Fleet {
    pub fn of(nodes: u32) -> Self {
        let port = free_port();
        let first = SocketAddrV4::new(Ipv4Addr::new(127, 77, 0, 1), port);
        let c = Cluster::with(
            kubelets(nodes).renew_interval(Duration::from_secs(2)).run_all_pods(true).kubelet_address(first),
        );
        Self { _others: c.workload_controllers(), c, port }
    }

    /// Its grace period outlasts all that the witness does.
    pub fn witness(&self, kubeconfig: &Path, flags: &[&str]) -> Controller {
        let port = format!("--witness-port={}", self.port);
        let own = [&port, "--witness-cidrs=127.77.0.0/24", "--node-monitor-grace-period=50s"];
        self.c.launch(kubeconfig, &[&own, flags].concat()).ready()
    }

    /// With a Service, and one pod on each node.
    pub fn spread(&self, resource: &str, name: &str, replicas: u32) {
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": name}}});
        let apart =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": term}]});
        self.c.add_workload(resource, name, replicas, json!({"affinity": {"podAntiAffinity": apart}}));
        self.c.add_service(name);
        until("it serves", || self.c.endpoints(name).len() == replicas as usize);
    }

    fn pod_on(&self, app: &str, node: &str) -> String {
        let pod = self.c.pods_of(app).into_iter().find(|pod| pod["spec"]["nodeName"] == node).unwrap();
        pod["metadata"]["name"].as_str().unwrap().to_owned()
    }

    /// With the rights that the chart gives in that mode.
    fn install_assist(&self) -> PathBuf {
        let kubeconfig = format!("--kubeconfig={}", self.c.kubeconfig().display());
        let values = "--set=mode=assist,nodeSelector.no=where";
        let done = helm(&["install", "nodepulse", "deploy/chart", "--namespace=kube-system", &kubeconfig, values]);
        assert_eq!(done.code, 0, "{done:?}");
        self.c.write_kubeconfig(json!({}), json!({"token": self.c.token_of("nodepulse-assist")}))
    }
}

#[test]
fn in_assist_a_dead_machine_leaves_its_services_and_its_stateless_pod_is_replaced_within_budgets() {
    let fleet = Fleet::of(3);
    let c = &fleet.c;
    let mut assist = fleet
        .witness(&fleet.install_assist(), &["--controllers=fencing-controller,witness-controller", "--leader-elect"]);
    // No kube-controller-manager runs here to lift the taint that each Node is made with.
    c.kubectl(&["taint", "nodes", "--all", "node.kubernetes.io/not-ready-"]);
    for (resource, name) in [("deployments", "web"), ("deployments", "guarded"), ("statefulsets", "db")] {
        fleet.spread(resource, name, 3);
    }
    c.kubectl(&["create", "poddisruptionbudget", "guarded", "--selector=app=guarded", "--min-available=3"]);
    let [web, guarded, db] = ["web", "guarded", "db"].map(|app| fleet.pod_on(app, "sim-0"));
    has(&c.await_status("The witness covers 3 of 3 nodes."), "nodepulse assists");
    has(&c.cli(&["explain", &format!("pod/{web}")]).out, "replaced: 20s after its machine's death");
    has(&c.cli(&["explain", &format!("pod/{db}")]).out, "replaced: no: only a Deployment's pods");
    has(&c.cli(&["explain", "zone/sim-a"]).out, "Suspect:  no node");

    // A new process makes no suspect for half a grace period.
    assist.await_work(20.0);
    c.fault("sim-0", Fault::DeadMachine);
    c.await_taints("sim-0", &[SUSPECT]);
    until("its pods leave their Services", || ["guarded", "db"].iter().all(|it| c.endpoints(it) == ["sim-1", "sim-2"]));
    assert_eq!((c.ready("sim-0"), assist.metric("nodepulse_suspect_nodes")), ("True".into(), Some(1.0)));
    c.await_status("its machine is gone, or cut off");
    until("a replacement serves", || c.evicted(&web) && c.endpoints("web").len() == 3);
    c.await_output(&["explain", &format!("pod/{guarded}")], "replaced: no: it was refused: Cannot evict pod");
    assert!(!c.evicted(&guarded) && !c.evicted(&db));
    c.await_event(&web, "ReplacedEarly", "accepts another copy");
    let history = c.await_output(&["history", "node/sim-0"], "early, as its machine does not answer");
    has(&history, "its heartbeat is late; 3 pods set not ready");

    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    until("the kubelet restores its pods", || c.endpoints("db").len() == 3);
    assert_eq!(assist.terminate(), Some(0));
    assert!(!assist.log().contains("forbidden"), "{}", assist.log());
}

#[test]
fn a_dead_kubelet_loses_nothing_early_and_a_leader_that_stops_leaves_no_taint() {
    let fleet = Fleet::of(5);
    let (c, proxy) = (&fleet.c, Proxy::start(&fleet.c));
    let (mut leader, dry_run) = (fleet.witness(&proxy.kubeconfig, &[]), fleet.witness(&c.kubeconfig(), &["--dry-run"]));
    fleet.spread("deployments", "web", 5);
    c.await_status("The witness covers 5 of 5 nodes.");
    leader.await_work(15.0);
    c.fault("sim-1", Fault::DeadKubelet);
    c.fault("sim-2", Fault::Stall);
    c.fault("sim-0", Fault::DeadMachine);
    c.await_taints("sim-0", &[SUSPECT]);
    let status = c.await_status("only its kubelet is silent, and its pods probably serve");
    until("only the dead machine's pod has left", || c.endpoints("web").iter().all(|node| node != "sim-0"));
    assert!(["sim-1", "sim-2"].iter().all(|node| c.endpoints("web").contains(&(*node).into())), "{status}");
    assert_eq!(
        proxy.count(|seen: &Seen| seen.is_write()
            && ["sim-1", "sim-2"].iter().any(|it| seen.body.contains("suspect") && seen.path.ends_with(it))),
        0
    );
    dry_run.await_log("witness node/sim-0: suspect");

    assert_eq!(leader.terminate(), Some(0));
    assert_eq!(c.taints("sim-0"), [""; 0]);
    c.kubectl(&["taint", "nodes", "sim-0", "sim-3", SUSPECT]);
    has(&c.cli(&["untaint"]).out, "from 2 nodes");
    assert_eq!([c.taints("sim-0"), c.taints("sim-3")], [[""; 0]; 2]);
}

#[test]
fn few_descriptors_or_a_frozen_process_only_cost_coverage_and_loopback_is_not_dialled_by_default() {
    let port = free_port();
    let c = Cluster::with(
        kubelets(40)
            .renew_interval(Duration::from_secs(2))
            .kubelet_address(SocketAddrV4::new([127, 77, 0, 1].into(), port)),
    );
    let port = format!("--witness-port={port}");
    let by_default = c.controller(&[&port, "--dry-run"]);
    let launch = |limit: &str| {
        let mut shell = isolated("/bin/sh".as_ref());
        shell.args(["-c", &format!("ulimit {limit} 48 && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_nodepulse")]);
        c.launch_as(&mut shell, &c.kubeconfig(), &[&port, "--witness-cidrs=127.77.0.0/24"]).ready()
    };
    let (limited, raised) = (launch("-n"), launch("-Sn"));
    let nodes = |it: &Controller, state: &str| it.metric(&format!("nodepulse_witness_nodes{{state=\"{state}\"}}"));
    until("each covers what it can", || [&limited, &raised].map(|it| nodes(it, "answers")) == [Some(24.0), Some(40.0)]);
    assert_eq!((nodes(&by_default, "simulated"), limited.get("/readyz").0), (Some(40.0), 200));

    raised.signal(Signal::STOP);
    sleep(8.0);
    raised.signal(Signal::CONT);
    raised.await_work(4.0);
    assert_eq!((nodes(&raised, "answers"), raised.log().contains("suspect")), (Some(40.0), false));
}

#[test]
fn the_chart_removes_the_taints_after_an_uninstall_wherever_a_witness_writes() {
    for (values, has_job) in [
        ("mode=assist", true),
        ("mode=controller", true),
        ("mode=controller,controllers={node-lifecycle-controller}", false),
        ("mode=fencing", false),
        ("mode=dry-run", false),
    ] {
        let objects = crate::chart::rendered(&[values]);
        let job = objects
            .iter()
            .find(|it| it["kind"] == "Job")
            .map(|it| it["spec"]["template"]["spec"]["containers"][0]["args"].clone());
        assert_eq!(job, has_job.then(|| json!(["untaint"])), "{values}");
        assert_eq!(objects.iter().any(|it| it.to_string().contains("pods/eviction")), has_job, "{values}");
    }
}
