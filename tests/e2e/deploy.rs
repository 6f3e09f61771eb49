//! The manifests, applied to a real API server, and the controller with their permissions alone.

use std::path::PathBuf;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

pub fn apply(c: &Cluster, directory: &str, service_account: &str) -> PathBuf {
    c.kubectl(&["apply", "--validate=strict", "--warnings-as-errors", "-k", directory]);
    c.write_kubeconfig(json!({}), json!({"token": c.token_of(service_account)}))
}

/// The arguments that the Deployment gives after its subcommands, which must be `command`. A test's listener is its own.
pub fn deployed_flags(c: &Cluster, deployment: &str, command: &[&str]) -> Vec<String> {
    let pod = &c.get(&format!("{DEPLOYMENTS}/{deployment}"))["spec"]["template"]["spec"];
    assert_eq!(pod["serviceAccountName"], deployment);
    let arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    assert_eq!(arguments[..command.len()], *command);
    arguments.into_iter().skip(command.len()).filter(|flag| !flag.starts_with("--listen")).collect()
}

fn flow_schema(c: &Cluster, kubeconfig: &std::path::Path, method: &str, path: &str) -> Value {
    let request = http::Request::builder().method(method).uri(path).body(Vec::new().into()).unwrap();
    let client = connect(&c.runtime, kubeconfig).unwrap();
    let reply = c.runtime.block_on(client.send(request)).unwrap();
    let uid = reply.headers()["x-kubernetes-pf-flowschema-uid"].to_str().unwrap();
    let schemas = c.get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas");
    items(&schemas["items"]).iter().find(|schema| schema["metadata"]["uid"] == uid).unwrap()["spec"]["priorityLevelConfiguration"]["name"].clone()
}

#[test]
fn the_service_accounts_token_alone_runs_the_whole_story_with_a_failover() {
    let c = Cluster::of(4);
    let kubeconfig = apply(&c, "deploy", "nodepulse");
    assert!(deployed_flags(&c, "nodepulse", &["run"]).is_empty());
    let mut leader = c.launch(&kubeconfig, &QUICK_ELECTION).ready();
    until("the first leads", || leader.leads());
    let mut standby = c.launch(&kubeconfig, &QUICK_ELECTION).ready();
    c.add_pod("web", "sim-0", 3);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    leader.kill();
    until("the standby evicts", || c.evicted("web") && !c.pod_ready("web"));
    c.await_event("web", "TaintManagerEviction", "Marking for deletion");
    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
    has(&c.cli(&["pause", "--for=1m"]).out, "confirmed by");
    assert_eq!(standby.terminate(), Some(0));
    assert!(!(leader.log() + &standby.log()).contains("forbidden"));

    for (method, path, level) in [
        ("GET", LOCK, "leader-election"),
        ("GET", &format!("{LEASES}/sim-0"), "workload-high"),
        ("PATCH", "/api/v1/nodes/sim-0/status", "workload-high"),
        ("PATCH", &pod_path("absent/status"), "workload-low"),
    ] {
        assert_eq!(flow_schema(&c, &kubeconfig, method, path), level, "{method} {path}");
    }
    let rights = c.kubectl(&[
        "auth",
        "can-i",
        "--list",
        "-n",
        "kube-system",
        "--as=system:serviceaccount:kube-system:nodepulse",
    ]);
    assert!(!rights.contains("secrets") && !rights.contains("[*]"), "{rights}");
}

#[test]
fn a_missing_permission_is_named_with_its_verb_and_resource() {
    let c = Cluster::of(3);
    let kubeconfig = apply(&c, "deploy", "nodepulse");
    c.kubectl(&["delete", "clusterrolebinding", "nodepulse-lifecycle", "nodepulse-witness"]);
    c.kubectl(&["delete", "rolebinding", "nodepulse-reader", "-n", "kube-node-lease"]);
    let controller = c.launch(&kubeconfig, &[]);
    controller.await_log("cannot list resource \"leases\"");
    controller.await_log("cannot patch resource \"nodes\"");
    assert_eq!(controller.get("/readyz").0, 503);
    c.kubectl(&["apply", "-k", "deploy"]);
    c.await_taints("sim-0", &[]);
    controller.ready();
}

#[test]
fn the_overlays_apply_and_the_dry_run_stands_apart_with_the_read_only_role() {
    let c = Cluster::of(3);
    apply(&c, "deploy/overlays/single-replica", "nodepulse");
    assert_eq!(c.get(&format!("{DEPLOYMENTS}/nodepulse"))["spec"]["replicas"], 1);
    let real = apply(&c, "deploy/overlays/metrics", "nodepulse");
    let template = c.get(&format!("{DEPLOYMENTS}/nodepulse"))["spec"]["template"].clone();
    assert_eq!(template["spec"]["containers"][0]["args"], json!(["run", "--listen=:10290"]));
    c.create(
        "/api/v1/namespaces/kube-system/pods?dryRun=All",
        json!({"metadata": {"name": "valid"}, "spec": template["spec"]}),
    );

    let read_only = apply(&c, "deploy/overlays/dry-run", "nodepulse-dry-run");
    let flags = deployed_flags(&c, "nodepulse-dry-run", &["run"]);
    let dry_run = c.launch(&read_only, &[&flags[0], "--leader-elect=true"]).ready();
    until("its reads queue apart from the locks", || {
        flow_schema(&c, &read_only, "GET", &format!("{LEASES}/sim-0")) == "workload-low"
    });
    let _real = c.launch(&real, &QUICK_ELECTION).ready();
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    dry_run.await_work(2.0);
    assert!(!dry_run.log().contains("forbidden") && !dry_run.leads());
    for namespace in ["kube-system", "kube-node-lease"] {
        let rights = c.kubectl(&[
            "auth",
            "can-i",
            "--list",
            "-n",
            namespace,
            "--as=system:serviceaccount:kube-system:nodepulse-dry-run",
        ]);
        assert!(
            rights.lines().skip(1).all(|line| line.starts_with("selfsubject")
                || line.ends_with("[get]")
                || line.ends_with("[list]")
                || line.ends_with("[get list]")
                || line.ends_with("[get list watch]")),
            "{rights}"
        );
    }

    c.kubectl(&["delete", "-k", "deploy/overlays/dry-run"]);
    c.fault("sim-0", Fault::Resume);
    c.await_taints("sim-0", &[]);
}

#[test]
fn the_alert_rules_pass_their_tests_and_each_has_a_runbook_entry() {
    let read = |file: &str| std::fs::read_to_string(repository().join(file)).unwrap();
    for name in ["rules", "dry-run", "etcd"] {
        let tests = repository().join(format!("deploy/alerts/{name}-test.yaml"));
        let result = output(std::process::Command::new("promtool").args(["test", "rules"]).arg(tests));
        assert_eq!(result.code, 0, "{result:?}");
        let rules = read(&format!("deploy/alerts/{name}.yaml"));
        for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
            has(&read("docs/runbook.md"), &format!("## {alert}\n"));
            has(&rules, &format!("runbook_url: docs/runbook.md#{}\n", alert.to_lowercase()));
        }
    }
}
