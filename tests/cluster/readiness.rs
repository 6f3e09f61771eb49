//! `nodepulse readiness`, held against what then happens when each worker is killed.

use serde_json::{Value, json};

use crate::client::now;
use crate::fencing::prepare;
use crate::process::sleep;
use crate::site::*;

const APPS: [&str; 4] = ["one", "three", "db", "local"];
/// The single pod's own, so that the story need not wait five minutes.
const TOLERATION: u32 = 20;
const POD_START: f64 = 5.0;
/// What has not happened by then is taken never to.
const WATCHED_FOR: f64 = 100.0;

fn add_workloads(site: &Site, node: &str) {
    site.add_spread("three");
    site.add_workload("Deployment", "one", node, TOLERATION);
    site.add_workload("StatefulSet", "db", node, TOLERATION);
    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let volume = json!({"accessModes": modes, "capacity": size, "local": {"path": "/var/log"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}});
    let claim =
        json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": node, "storageClassName": ""});
    site.apply(&[
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": node}, "spec": volume}),
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": node}, "spec": claim}),
    ]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": node}}]);
    site.add_workload_with("StatefulSet", "local", node, json!({"volumes": volumes}));
}

/// For each app, the seconds until it has left its Service on that node, and until it serves in full elsewhere.
fn kill_and_watch(site: &Site, node: &str) -> [[Option<f64>; 2]; 4] {
    let (killed_at, mut seen) = (now(), [[None; 2]; 4]);
    cluster(&["kill", node]);
    while now() < killed_at + WATCHED_FOR {
        let slices = site.get("endpointslices");
        for (app, [left, replaced]) in APPS.into_iter().zip(&mut seen) {
            let own = items(&slices["items"])
                .iter()
                .filter(|it| it["metadata"]["labels"]["kubernetes.io/service-name"] == app);
            let ready: Vec<&Value> =
                own.flat_map(|it| items(&it["endpoints"])).filter(|it| it["conditions"]["ready"] == true).collect();
            if ready.iter().all(|it| it["nodeName"] != node) {
                left.get_or_insert(now() - killed_at);
                if ready.len() == if app == "three" { 3 } else { 1 } {
                    replaced.get_or_insert(now() - killed_at);
                }
            }
        }
        sleep(0.3);
    }
    seen
}

pub fn story(site: &Site) {
    let _bmc = prepare(site, json!({}));
    // The first worker has no device.
    let values = std::fs::read_to_string(site.shared.join(VALUES)).unwrap();
    std::fs::write(site.shared.join(VALUES), values.replace("!node-role", "kubernetes.io/hostname!=w1,!node-role"))
        .unwrap();
    site.install("mode=assist,nodeSelector.kubernetes\\.io/hostname=cp1,tolerations[0].operator=Exists");
    site.kubectl("rollout status deployment/nodepulse-assist -n kube-system");
    sleep(25.0);
    for node in ["w1", "w2", "w3"] {
        add_workloads(site, node);
        site.await_coverage();
        site.await_status("Power device known by its UUID: w2, w3.");
        site.step(&format!("{node} is killed\n{}", site.nodepulse("readiness -n default")));
        let report: Value = serde_json::from_str(&site.nodepulse("readiness -n default -o json")).unwrap();
        let seen = kill_and_watch(site, node);
        site.step(&format!("{APPS:?} left and were replaced after {seen:.1?}\n{}", site.nodepulse("status")));
        for (app, seen) in APPS.into_iter().zip(seen) {
            let said = items(&report["workloads"]).iter().find(|it| it["name"] == app).unwrap();
            for (field, seen) in ["leavesServices", "replaced"].into_iter().zip(seen) {
                let is_right = match (said[field]["seconds"].as_f64(), seen) {
                    (Some(said), Some(seen)) => (said - RENEWAL..=said + RENEWAL + POD_START).contains(&seen),
                    (said, seen) => said == seen,
                };
                assert!(is_right, "{field} after {seen:?}: {said}");
            }
        }
        if node == "w1" {
            site.step("what was to be done by hand works");
            site.nodepulse("fence confirm w1 --yes --reason killed");
            site.await_failover("db", node);
        }
        cluster(&["boot", node]);
        site.await_back_in_service(node);
        site.kubectl("delete deployments,statefulsets --all");
        until("the pods are gone", || items(&site.get("pods")["items"]).is_empty());
    }
}
