//! `nodepulse readiness` and the remedy in `status`, under the real workload controllers.

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::power::*;
use crate::proxy::{Proxy, Seen};
use crate::witness::Fleet;

impl Cluster {
    /// A StatefulSet of one pod with a volume of one writer. It starts on that node, and a local volume keeps it there.
    pub fn add_database(&self, name: &str, node: &str, is_local: bool) {
        let on_node =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
        let mut volume =
            json!({"accessModes": modes, "capacity": size, "nfs": {"server": "disks.example", "path": "/"}});
        if is_local {
            volume["nodeAffinity"] = json!({"required": {"nodeSelectorTerms": [on_node]}});
        }
        self.create("/api/v1/persistentvolumes", json!({"metadata": {"name": name}, "spec": volume}));
        let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": name});
        self.create(
            "/api/v1/namespaces/default/persistentvolumeclaims",
            json!({"metadata": {"name": name}, "spec": claim}),
        );
        let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node}]});
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        self.add_workload("statefulsets", name, 1, json!({"affinity": {"nodeAffinity": wish}, "volumes": volumes}));
        self.add_service(name);
        until("the database serves", || self.endpoints(name) == [node]);
    }
}

/// With one space between cells.
fn table(c: &Cluster) -> String {
    let result = c.cli(&["readiness"]);
    assert_eq!(result.code, 0, "{result:?}");
    result.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[test]
fn it_only_reads_works_with_stock_alone_and_follows_what_is_installed() {
    let fleet = Fleet::of(3);
    let c = &fleet.c;
    c.kubectl(&["taint", "nodes", "--all", "node.kubernetes.io/not-ready-"]);
    fleet.spread("deployments", "web", 3);
    fleet.spread("deployments", "cart", 1);
    c.add_database("log", "sim-0", true);
    c.add_database("mq", "sim-1", false);
    c.add_database("pg", "sim-2", false);
    has(
        &table(c),
        "WORKLOAD LEAVES SERVICES REPLACED WITH NODEPULSE TO DO BETTER
statefulset default/log 50s never the same its volume is on sim-0
statefulset default/mq 50s by hand the same it moves only on proof that sim-1 is off: give that a power device
statefulset default/pg 50s by hand the same it moves only on proof that sim-2 is off: give that a power device
deployment default/cart 50s 5m50s the same one replica: add one, or annotate its pods nodepulse.io/replace-early=true
deployment default/web 50s 5m50s ~8s, ~20s
",
    );
    let with_host_path = |path: &str| json!({"volumes": [{"name": "host", "hostPath": {"path": path}}]});
    c.add_workload("statefulsets", "homely", 1, with_host_path("/data/pg"));
    c.add_workload("statefulsets", "curious", 1, with_host_path("/var/log/pods"));
    let apart_from = |app: &str| {
        let selector = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]});
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
    };
    c.add_workload("statefulsets", "aloof", 3, apart_from("aloof"));
    c.add_workload("statefulsets", "wary", 3, apart_from("another"));
    c.kubectl(&["label", "node", "sim-2", "topology.example/zone=alone"]);
    let zone = json!({"matchExpressions": [{"key": "topology.example/zone", "operator": "In", "values": ["alone"]}]});
    let zonal = json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [zone]}}}});
    c.add_database("zonal", "sim-2", false);
    c.patch("/api/v1/persistentvolumes/zonal", MERGE, zonal);
    for row in [
        "homely - never the same its volume is on",
        "curious - by hand",
        "zonal 50s never the same its affinity",
        "aloof - never the same its affinity",
        "wary - by hand",
    ] {
        until(row, || table(c).contains(row));
    }
    c.kubectl(&["delete", "statefulsets", "homely", "curious", "zonal", "aloof", "wary"]);
    let proxy = Proxy::start(c);
    let checked = output(binary().args(["readiness", "--check", "--kubeconfig"]).arg(&proxy.kubeconfig));
    assert_eq!((checked.code, proxy.count(|seen: &Seen| seen.is_write())), (3, 0));
    assert_eq!(c.cli(&["readiness", "--check", "-n", "kube-system"]).code, 0);
    let limited = c.user_with(
        "limited",
        "",
        json!([{"apiGroups": ["", "apps", "discovery.k8s.io"], "verbs": ["list"],
        "resources": ["nodes", "pods", "services", "endpointslices", "deployments", "replicasets", "statefulsets"]}]),
    );
    let refused = output(binary().args(["readiness", "--kubeconfig"]).arg(limited));
    assert!(
        refused.code == 1 && refused.err.contains("cannot list claims and volumes") && refused.out.is_empty(),
        "{refused:?}"
    );

    let _controller = fleet.witness(&c.kubeconfig(), &[&fencing_file(c, json!({"devices": [dummy(c, 3)]}))]);
    c.await_trusted(3);
    has(&c.cli(&["fence", "trust", "sim-2", "--reason=tested"]).out, "Vouched for");
    c.await_output(&["readiness"], "Of 3 nodes, the witness covers 3, and fencing 1.");
    until("it names the device", || table(c).contains("nodepulse fence trust sim-1"));
    ["statefulset default/pg ~15s ~15s\n", "deployment default/web ~8s ~20s\n"]
        .iter()
        .for_each(|row| has(&table(c), row));
    let report = c.cli_json(&["readiness", "-n", "default"]);
    let first = &report["workloads"][0];
    assert_eq!(
        [&first["name"], &first["cause"], &first["replaced"], &first["leavesServices"]],
        [&json!("log"), &json!("local-volume"), &json!({"how": "never"}), &json!({"how": "automatic", "seconds": 50})]
    );
}

#[test]
fn under_stock_alone_status_gives_the_remedy_from_the_verdict_on_and_no_fence_for_a_local_volume() {
    let c = Cluster::with(kubelets(3).run_all_pods(true));
    let (_others, _stock) = (c.workload_controllers(), c.stock(&["--node-monitor-grace-period=6s"]));
    c.add_database("log", "sim-0", true);
    c.add_database("pg", "sim-1", false);
    c.fault_all(0..2, Fault::Stall);
    let look =
        |arguments: &[&str], words| c.await_output(&[arguments, &["--node-monitor-grace-period=6s"]].concat(), words);
    look(
        &["status"],
        "statefulset default/pg will not heal by itself: if the machine is off, run `nodepulse fence confirm sim-1",
    );
    for (arguments, words) in [
        (&["status"][..], "its volume is on sim-0"),
        (&["explain", "node/sim-0"], "its volume is on sim-0"),
        (&["explain", "pod/log-0"], "its volume is on sim-0"),
        (&["explain", "statefulset/log"], "its volume is on sim-0"),
    ] {
        let text = look(arguments, words);
        assert!(!text.contains("confirm sim-0"), "{text}");
    }
}
