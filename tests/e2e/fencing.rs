//! Automatic fencing, with real agents: F1 to F8 of `docs/fencing.md`.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::chart::helm;
use crate::cluster::*;
use crate::deploy::apply;
use crate::power::*;
use crate::proxy::{Proxy, Seen};

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const REBOOT: Fault = Fault::Reboot(Duration::ZERO);

/// A StatefulSet whose one pod has a CSI volume, and prefers `sim-0`.
fn add_database(c: &Cluster) {
    let managed =
        json!({"metadata": {"annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}}});
    (0..3).for_each(|index| drop(c.patch(&node_path(&format!("sim-{index}")), MERGE, managed.clone())));
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume =
        json!({"capacity": size, "accessModes": modes, "csi": {"driver": "disks.example.com", "volumeHandle": "one"}});
    c.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "data"}, "spec": volume}));
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": "data"});
    c.create("/api/v1/namespaces/default/persistentvolumeclaims", json!({"metadata": {"name": "data"}, "spec": claim}));
    let first = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["sim-0"]}]});
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": first}]}});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let unreachable = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3});
    c.add_workload(
        "statefulsets",
        "db",
        1,
        json!({"affinity": affinity, "volumes": volumes, "tolerations": [unreachable]}),
    );
    c.add_service("db");
}

/// Plays the CSI driver: it attaches what is asked for, and detaches only when the test takes its finalizer off.
fn attach(c: &Cluster, node: &str) -> String {
    let find = || items(&c.get(ATTACHMENTS)["items"]).iter().find(|it| it["spec"]["nodeName"] == node).cloned();
    until(&format!("the volume is wanted on {node}"), || find().is_some());
    let path = format!("{ATTACHMENTS}/{}", find().unwrap()["metadata"]["name"].as_str().unwrap());
    c.patch(&path, MERGE, json!({"metadata": {"finalizers": ["example.com/attacher"]}}));
    c.patch(&format!("{path}/status"), MERGE, json!({"status": {"attached": true}}));
    until("the node has the volume", || c.node(node)["status"]["volumesAttached"].is_array());
    let volume = c.node(node)["status"]["volumesAttached"][0]["name"].clone();
    c.patch(&node_path(&format!("{node}/status")), MERGE, json!({"status": {"volumesInUse": [volume]}}));
    path
}

#[test]
fn a_database_and_its_volume_leave_a_node_that_redfish_powers_off_and_the_node_comes_back() {
    let c = Cluster::with(kubelets(3).run_all_pods(true));
    let (_others, bmc) = (c.workload_controllers(), Bmc::start(&c, 3));
    let fencing = fencing_file(&c, json!({"devices": [bmc.device()]}));
    let controller = c.launch(&apply(&c, "deploy", "nodepulse"), &[&fencing]).ready();
    (0..3).for_each(|index| c.await_taints(&format!("sim-{index}"), &[]));
    add_database(&c);
    let attachment = attach(&c, "sim-0");
    until("the database serves", || c.endpoints("db") == ["sim-0"]);
    c.await_status("Power device known by its UUID: sim-0, sim-1, sim-2.");

    let uid = c.get(&pod_path("db-0"))["metadata"]["uid"].clone();
    c.fault_all(0..2, Fault::Stall);
    c.await_status("no pod needs proof");
    c.fault("sim-1", Fault::Resume);
    until("its pod is deleted", || c.find(&pod_path("db-0")).is_none_or(|pod| pod["metadata"]["uid"] != uid));
    assert_eq!([bmc.power(0), bmc.power(1), bmc.power(2)], ["Off", "On", "On"]);
    assert_eq!(c.fence_record("sim-0")["reason"], "fence_redfish read Off after a power-off");
    assert_eq!(c.await_event("sim-0", "PowerOffSent", "off")["type"], "Warning");
    c.await_event("sim-0", "NodeFenced", "read Off");
    until("the volume, still in use, is detached by force", || {
        c.get(&attachment)["metadata"]["deletionTimestamp"].is_string()
    });
    c.await_status("1 VolumeAttachment left");
    has(&controller.get("/").1, "1 VolumeAttachment left");
    assert_eq!(
        (bmc.power(0), controller.metric("nodepulse_fence_nodes{state=\"powering-on\"}")),
        ("Off".into(), Some(1.0))
    );

    c.patch(&attachment, MERGE, json!({"metadata": {"finalizers": null}}));
    attach(&c, c.get(&pod_path("db-0"))["spec"]["nodeName"].as_str().unwrap());
    until("the database serves elsewhere", || matches!(&*c.endpoints("db"), [node] if node != "sim-0"));
    until("the machine is on", || bmc.power(0) == "On");
    c.fault("sim-0", REBOOT);
    c.await_taints("sim-0", &[]);
    c.await_event("sim-0", "FenceLifted", "new boot");
    assert_eq!(c.fence_record("sim-0"), Value::Null);
    assert!(!controller.log().contains("forbidden") && !controller.log().contains(PASSWORD));
}

#[test]
fn beside_stock_the_charts_rights_suffice_and_a_machine_that_is_off_needs_no_grace_period() {
    let c = Cluster::of(3);
    let admin = format!("--kubeconfig={}", c.kubeconfig().display());
    assert_eq!(
        helm(&["install", "nodepulse", "deploy/chart", "-n", "kube-system", &admin, "--set=mode=fencing"]).code,
        0
    );
    let kubeconfig = c.write_kubeconfig(json!({}), json!({"token": c.token_of("nodepulse-fencing")}));
    let _stock = c.stock(&["--node-monitor-grace-period=1h"]);
    let fencing = fencing_file(&c, json!({"devices": [dummy(&c, 3)]}));
    let flags = ["--controllers=fencing-controller", "--node-monitor-grace-period=1h", "--leader-elect", &fencing];
    let controller = c.launch(&kubeconfig, &flags).ready();
    c.add_pod("db", "sim-0", 3600);
    let forever = json!({"nodeName": "sim-0", "tolerations": [{"operator": "Exists"}], "containers": [{"name": "a", "image": "a"}]});
    c.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "agent"}, "spec": forever}));
    c.patch(&pod_path("db"), MERGE, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    c.add_pod_with("web", "sim-0", json!([{"key": "nodepulse.io/sim", "operator": "Exists"}]));
    c.patch(&pod_path("web"), MERGE, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    c.vouch(3);
    c.await_status("nodepulse only fences");
    assert!(c.find(LOCK).is_none() && c.find(&format!("{LOCK}-fencing")).is_some());

    c.fault("sim-0", Fault::Stall);
    set_power(&c, "sim-0", "off");
    until("the pods are marked", || !c.pod_ready("agent") && !c.pod_ready("db"));
    until("web is forced off", || c.get(&pod_path("web"))["metadata"]["deletionGracePeriodSeconds"] == 0);
    let web = c.get(&pod_path("web"));
    assert_eq!(web["status"]["phase"], "Failed");
    assert_eq!(condition(&web, "DisruptionTarget")["status"], "True");
    assert_eq!(condition(&c.node("sim-0"), "Ready")["reason"], "NodePoweredOff");
    assert!(!c.evicted("agent") && !c.evicted("db"), "they tolerate the taint");
    has(&c.cli(&["pause"]).out, "It cannot hold kube-controller-manager");

    has(&c.cli(&["release", "sim-0"]).out, "for fencing only");

    set_power(&c, "sim-0", "on");
    c.fault("sim-0", REBOOT);
    c.await_status("returning to service (1 pod left, such as default/db");
    c.patch(&pod_path("db"), MERGE, json!({"metadata": {"finalizers": null}}));
    c.delete(&pod_path("db"));
    c.await_taints("sim-0", &[]);
    assert!(c.find(&pod_path("web")).is_some(), "a Failed pod that a finalizer keeps is not waited for");
    assert!(!controller.log().contains("forbidden"));
}

#[test]
fn a_wrong_fence_halts_fencing_across_a_lost_ledger_and_a_restart_until_a_reset() {
    let c = Cluster::of(4);
    let fencing = fencing_file(&c, json!({"after": "0s", "powerOn": false, "devices": [dummy(&c, 4)]}));
    let mut first = c.controller(&[&fencing]);
    c.vouch(4);
    c.await_output(&["history"], "its power devices were vouched for by admin: tested");
    c.fault("sim-0", Fault::Stall);
    until("it is fenced", || c.is_fenced("sim-0"));
    let left_off = "nodepulse_fence_attention{cause=\"left-off\",node=\"sim-0\"}";
    until("a metric names it", || first.metric(left_off) == Some(1.0));
    first.await_work(1.0);
    c.fault("sim-0", Fault::Resume);
    c.await_event("sim-0", "FencedNodeRunning", "had not been off");
    until("the halt is stored", || c.ledger()["halt"]["node"] == "sim-0");
    c.delete(&format!("{CONFIG_MAPS}/nodepulse-fencing"));
    until("the ledger is restored", || c.ledger()["halt"]["node"] == "sim-0");
    c.patch(&format!("{CONFIG_MAPS}/nodepulse-fencing"), MERGE, json!({"data": {"ledger.json": "{"}}));
    c.await_status("the fencing ledger cannot be read");
    has(&c.cli(&["fence", "reset"]).out, "Mended the ledger");
    until("the ledger is restored again", || c.ledger()["halt"]["node"] == "sim-0");
    first.kill();

    let second = c.controller(&[&fencing]);
    c.fault("sim-1", Fault::Stall);
    c.await_event("sim-1", "FenceHeld", "halted");
    c.await_status("Warning: fencing is halted, as sim-0 was fenced");
    assert_eq!((power(&c, "sim-1"), second.metric("nodepulse_fencing_stopped")), ("on".into(), Some(1.0)));
    has(&c.cli(&["fence", "reset"]).out, "Ended the halt that sim-0 caused");
    until("the next is fenced", || c.is_fenced("sim-1"));
    assert!(c.is_fenced("sim-0") && power(&c, "sim-1") == "off");
}

#[test]
fn no_bad_file_agent_or_secret_stops_node_lifecycle() {
    let c = Cluster::of(5);
    std::fs::write(c.file("empty"), "").unwrap();
    let pdu = json!({"agent": "fence_apc", "params": {"ip": "127.0.0.1", "plug": "{name}", "username": "a"}, "paramFiles": {"password": c.file("empty")}});
    let cases = [
        (json!({"devices": "many"}), "the fencing file is rejected, and no device is used"),
        (json!({"devices": [{"agent": "fence_absent"}]}), "cannot run /usr/sbin/fence_absent"),
        (json!({"devices": [pdu]}), "empty is empty; group all is off"),
    ];
    for (index, (group, words)) in cases.into_iter().enumerate() {
        let (controller, node) = (c.controller(&[&fencing_file(&c, group)]), format!("sim-{index}"));
        c.fault(&node, Fault::Stall);
        c.await_status(words);
        c.await_event("nodepulse-fencing", "FencingFileRejected", words);
        assert_eq!(controller.metric("nodepulse_fencing_file_valid"), Some(0.0));
        c.await_taints(&node, &UNREACHABLE_BOTH);
        c.fault(&node, Fault::Resume);
    }
    assert_eq!(c.cli(&["run", "--controllers=node-lifecycle-controller", "--fencing=file"]).code, 2);
}

#[test]
fn a_leader_whose_own_node_is_unknown_hands_over_to_a_standby_that_fences_it() {
    let c = Cluster::of(3);
    let fencing = fencing_file(&c, json!({"after": "0s", "devices": [dummy(&c, 3)]}));
    let on = |node: &str| {
        let flags = [&QUICK_ELECTION[..], &[fencing.as_str()]].concat();
        c.launch_as(binary().env("NODE_NAME", node), &c.kubeconfig(), &flags).ready()
    };
    let first = on("sim-0");
    c.vouch(3);
    let second = on("sim-1");
    assert!(first.leads());
    c.fault("sim-0", Fault::Stall);
    until("it is fenced", || c.is_fenced("sim-0"));
    assert!(second.leads() && !first.leads() && second.log().contains("power-off node/sim-0"));
}

#[test]
fn an_agent_that_waits_is_killed_when_its_node_is_heard() {
    let c = Cluster::of(3);
    let agent = "#!/bin/sh\ngrep -q action=off || exit 0\necho $$ >\"$0.pid\"\nexec sleep 50\n";
    std::fs::write(c.file("script"), agent).unwrap();
    assert_eq!(output(isolated("install".as_ref()).args([c.file("script"), c.file("fence_slow")])).code, 0);
    let fencing =
        fencing_file(&c, json!({"after": "0s", "devices": [{"agent": "fence_slow", "params": {"plug": "{name}"}}]}));
    let controller = c.controller(&[&fencing, &format!("--fence-agent-dir={}", c.file("").display())]);
    c.vouch(3);
    c.fault("sim-0", Fault::Stall);
    let pid = || std::fs::read_to_string(c.file("fence_slow.pid")).unwrap_or_default();
    until("the agent waits", || pid().ends_with('\n'));
    c.fault("sim-0", Fault::Resume);
    controller.await_log("the power-off was called off");
    until("it is gone", || std::fs::read(format!("/proc/{}/cmdline", pid().trim())).unwrap_or_default().is_empty());
}

#[test]
fn a_bad_edit_leaves_the_last_good_file_and_a_wrong_device_fences_nothing() {
    let c = Cluster::of(3);
    let good = dummy(&c, 3);
    set_power(&c, "sim-0", "off");
    let controller = c.controller(&[&fencing_file(&c, json!({"after": "0s", "powerOn": false, "devices": [good]}))]);
    c.await_status("not known to be this node's; test it, then run `nodepulse fence trust sim-");
    has(&c.cli(&["fence", "trust", "sim-0", "typo", "--reason=tested"]).err, "node typo not found");
    has(&c.cli(&["fence", "trust", "sim-0", "sim-1", "sim-2", "--reason=tested"]).out, "Vouched for");
    c.await_status("Warning: a fence device is not trusted on 1 node; on sim-0");
    fencing_file(&c, json!({"devices": [good], "after": "soon"}));
    c.await_status("the fencing file is rejected, and the last good one stays");
    c.await_event("nodepulse-fencing", "FencingFileRejected", "bad after");
    assert_eq!(controller.metric("nodepulse_fencing_file_valid"), Some(0.0));
    c.fault_all(0..2, Fault::Stall);
    until("the last good file is in force", || c.is_fenced("sim-1"));
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    fencing_file(&c, json!({"devices": [good]}));
    until("the file is good", || controller.metric("nodepulse_fencing_file_valid") == Some(1.0));
}

#[test]
fn a_dry_run_switches_nothing_and_without_a_file_nothing_new_is_asked_for() {
    let c = Cluster::of(3);
    let proxy = Proxy::start(&c);
    let _in_charge = c.launch(&proxy.kubeconfig, &[]).ready();
    let bmc = Bmc::start(&c, 3);
    let fencing = fencing_file(&c, json!({"after": "0s", "devices": [bmc.device()]}));
    let dry_run =
        c.launch(&apply(&c, "deploy/overlays/dry-run", "nodepulse-dry-run"), &["--dry-run", &fencing]).ready();
    until("the devices are read", || {
        dry_run.metric("nodepulse_actions_total{action=\"read-power\",result=\"done\"}") >= Some(3.0)
    });
    dry_run.await_work(1.0);
    c.fault("sim-0", Fault::Stall);
    dry_run.await_log("would power-off node/sim-0");
    assert_eq!(bmc.power(0), "On");
    bmc.switch_off(0);
    dry_run.await_log("would fence node/sim-0");
    assert!(!c.is_fenced("sim-0") && c.ledger() == json!({}) && !dry_run.log().contains("forbidden"));
    let is_new =
        |seen: &Seen| ["fencing", "volumeattachments", "endpointslices"].iter().any(|it| seen.path.contains(it));
    assert_eq!(proxy.count(is_new), 0);
}

#[test]
fn when_marks_queue_the_endpoints_of_services_go_first() {
    let c = Cluster::with(kubelets(3).pods(24));
    let endpoint = |index: u32| {
        let (name, address) = (format!("sim-0-pod-{index}"), format!("10.0.0.{index}"));
        let target = json!({"kind": "Pod", "namespace": "default", "name": name, "uid": c.get(&pod_path(&name))["metadata"]["uid"]});
        json!({"addresses": [address], "conditions": {"ready": index != 9}, "targetRef": target})
    };
    let slice = json!({"metadata": {"name": "web"}, "addressType": "IPv4", "endpoints": Value::from_iter([7, 9, 16, 23].map(endpoint))});
    c.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice);
    let controller = c.launch(&apply(&c, "deploy", "nodepulse"), &["--kube-api-qps=3", "--kube-api-burst=1"]).ready();
    c.fault("sim-0", Fault::Stall);
    let marks = || -> Vec<u32> {
        let number =
            |line: &str| line.split_once("mark-not-ready pod/default/sim-0-pod-")?.1.split_once(':')?.0.parse().ok();
        controller.log().lines().filter_map(number).collect()
    };
    until("all are marked", || marks().len() == 24);
    let place = |pod: u32| marks().iter().position(|it| *it == pod).unwrap();
    assert!([7, 16, 23].map(place).iter().all(|place| *place < 9), "{:?}", marks());
}
