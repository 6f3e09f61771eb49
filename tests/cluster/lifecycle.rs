//! One cluster's life with nodepulse: the dry run, the swap, each way to lose machines, and the way back.

use serde_json::{Value, json};

use crate::process::repository;
use crate::site::*;

/// About the least with which a mass silence of real kubelets is recognised.
const GRACE: &str = "node-monitor-grace-period=25s";
const WORKERS: [&str; 3] = ["w1", "w2", "w3"];

pub fn story(site: &Site) {
    dry_run(site);
    swap_to_the_manifests(site);
    swap_to_the_chart(site);
    mass_silence(site);
    lose_workers(site);
    lose_the_leader(site);
    go_back(site);
}

fn dry_run(site: &Site) {
    site.step("a dry run sees a frozen kubelet, and writes nothing");
    site.install("flags.node-monitor-grace-period=15s");
    site.kubectl("-n kube-system rollout status deployment/nodepulse-dry-run --timeout=3m");
    let pods = site.get("pods -n kube-system -l app.kubernetes.io/name=nodepulse-dry-run");
    let victim = WORKERS.into_iter().find(|node| pods["items"][0]["spec"]["nodeName"] != *node).unwrap();
    cluster(&["freeze", victim]);
    let verdict = format!("would mark-unknown node/{victim}");
    until("it would act", || site.kubectl("-n kube-system logs deployment/nodepulse-dry-run").contains(&verdict));
    cluster(&["thaw", victim]);
    assert!(site.nodepulse("status").starts_with("View: api (no nodepulse report"));
    site.uninstall();
}

fn swap_to_the_manifests(site: &Site) {
    site.step("the swap, to the manifests");
    site.turn_stock(false);
    site.share(&repository().join("deploy"));
    let add_flag =
        json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": format!("--{GRACE}")}]);
    let quick = json!([{"op": "replace", "path": "/spec/minReadySeconds", "value": 0}]);
    let patches = [add_flag, quick]
        .map(|patch| json!({"target": {"kind": "Deployment", "name": "nodepulse"}, "patch": patch.to_string()}));
    let kustomization =
        json!({"resources": ["../deploy"], "images": [{"name": "nodepulse", "newTag": VERSION}], "patches": patches});
    std::fs::create_dir_all(site.shared.join("site")).unwrap();
    std::fs::write(site.shared.join("site/kustomization.yaml"), kustomization.to_string()).unwrap();
    site.kubectl("apply -k site");
    site.kubectl("-n kube-system rollout status deployment/nodepulse --timeout=3m");
    until("one of these replicas leads", || {
        let leader = format!("View: controller (leader {},", site.leader());
        site.replicas().len() == 2 && site.nodepulse("status").contains(&leader)
    });
}

fn swap_to_the_chart(site: &Site) {
    site.step("from the manifests to the packaged chart");
    site.kubectl("delete -k site");
    until("the replicas are gone", || site.replicas().is_empty());
    site.kubectl("-n kube-system delete configmap nodepulse-status");
    // No certificate names 127.0.0.1, so this works only if the Service's name is verified.
    site.install(&format!(
        "mode=controller,apiServer.host=127.0.0.1,listener.open=true,minReadySeconds=0,flags.{GRACE}"
    ));
    site.await_status("View: controller");
    site.kubectl("-n kube-system rollout status daemonset/nodepulse --timeout=3m");
    cluster(&["on", "cp1", "busybox", "wget", "-qO-", "http://[::1]:10290/readyz"]);
}

fn mass_silence(site: &Site) {
    site.step("every worker is cut off, and the Services keep their endpoints");
    WORKERS.iter().for_each(|node| site.add_workload("Deployment", &format!("on-{node}"), node, 5));
    let pods = || -> Vec<Value> {
        let summary = |pod: &Value| {
            json!([pod["metadata"]["uid"], pod["metadata"]["deletionTimestamp"], condition(pod, "Ready")])
        };
        items(&site.get("pods")["items"]).iter().map(summary).collect()
    };
    let before = pods();
    WORKERS.iter().for_each(|node| drop(cluster(&["cut", node])));
    until("all are Unknown", || WORKERS.iter().all(|node| site.taints(node) == ["unreachable:NoSchedule"]));
    site.await_status("Warning: mass silence");
    assert!(WORKERS.iter().all(|node| site.endpoints(&format!("on-{node}")) == [*node]));

    site.step("they return, and no pod was touched");
    WORKERS.iter().for_each(|node| drop(cluster(&["mend", node])));
    WORKERS.iter().for_each(|node| site.await_back_in_service(node));
    assert_eq!(pods(), before);
}

fn lose_workers(site: &Site) {
    site.step("one kubelet freezes, and one machine is cut off");
    cluster(&["freeze", "w1"]);
    cluster(&["cut", "w2"]);
    for node in ["w1", "w2"] {
        site.await_failover(&format!("on-{node}"), node);
        assert_eq!(site.ready(node)["reason"], "NodeStatusUnknown");
    }
    cluster(&["thaw", "w1"]);
    cluster(&["mend", "w2"]);
    ["w1", "w2"].iter().for_each(|node| site.await_back_in_service(node));
    until("the evicted pods are gone", || items(&site.get("pods")["items"]).len() == 3);
}

fn lose_the_leader(site: &Site) {
    // cp1 is the cluster's endpoint, and cannot be spared.
    until("the leader is on another machine", || {
        if site.leader() == "cp1" {
            site.kubectl(
                "-n kube-system delete pod -l app.kubernetes.io/name=nodepulse --field-selector=spec.nodeName=cp1",
            );
        }
        ["cp2", "cp3"].contains(&site.leader().as_str())
    });
    let leader = site.leader();
    site.step(&format!("the leader's machine {leader} and a worker lose power together"));
    cluster(&["kill", &leader]);
    cluster(&["kill", "w3"]);
    site.await_failover("on-w3", "w3");
    until("the leader's node is Unknown", || site.ready(&leader)["status"] == "Unknown");
    assert_ne!(site.leader(), leader);
    for node in [leader.as_str(), "w3"] {
        cluster(&["boot", node]);
    }
    [leader.as_str(), "w3"].iter().for_each(|node| site.await_back_in_service(node));
}

fn go_back(site: &Site) {
    site.step("the way back");
    site.uninstall();
    site.turn_stock(true);
    site.kubectl(
        "-n kube-system delete --ignore-not-found configmap/nodepulse-status configmap/nodepulse-pause lease/nodepulse",
    );
    site.kubectl("cordon w1");
    until("stock is in charge", || site.taints("w1") == ["unschedulable:NoSchedule"]);
    assert!(site.nodepulse("status").starts_with("View: api (no nodepulse report"));
}
