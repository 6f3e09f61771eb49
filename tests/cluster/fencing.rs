//! Fencing through the chart: the second image's `fence_redfish`, and a BMC that really kills and boots the nodes.

use std::process::Command;
use std::time::Instant;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::process::{Process, repository};
use crate::site::*;

/// The bridge's own address.
const BMC: &str = "10.78.0.1";
const PASSWORD: &str = "correct-horse";
const FROZEN_TOLERATION: u32 = 45;

/// Starts the BMC, and stores the values that name it. `group` has the settings that are not the defaults.
pub fn prepare(site: &Site, mut group: Value) -> Process {
    site.load("fence-agents.image.tar");
    site.share(&repository().join("tests/cluster/bmc.py"));
    for node in items(&site.get("nodes")["items"]) {
        let address = node["status"]["addresses"][0]["address"].as_str().unwrap();
        let pods = format!("10.244.{}.0/24", address.rsplit('.').next().unwrap());
        cluster(&["run", "ip", "route", "add", &pods, "via", address]);
    }
    site.kubectl(&format!("-n kube-system create secret generic bmc --from-literal=password={PASSWORD}"));
    let params = json!({"ip": BMC, "ipport": "8443", "username": "admin", "ssl_insecure": "1", "systems_uri": "/redfish/v1/Systems/{name}"});
    let device =
        json!({"agent": "fence_redfish", "params": params, "paramFiles": {"password": "/etc/fence/bmc/password"}});
    (group["name"], group["selector"]) = (json!("workers"), json!("!node-role.kubernetes.io/control-plane"));
    group["devices"] = json!([device]);
    let values = json!({"fencing": {"groups": [group], "secrets": ["bmc"]}});
    std::fs::write(site.shared.join(VALUES), values.to_string()).unwrap();
    let mut command = Command::new(repository().join("hack/cluster"));
    command.args(["run", "python3", "bmc.py", BMC, "8443", PASSWORD]);
    let bmc = Process::start(&mut command, site.shared.join("bmc.log"));
    bmc.await_log("listening");
    bmc
}

pub fn await_known(site: &Site) {
    site.await_status("Power device known by its UUID: w1, w2, w3.");
}

pub fn is_on(node: &str) -> bool {
    cluster(&["power", node]).trim() == "on"
}

fn boot_id(site: &Site, node: &str) -> String {
    site.get(&format!("node {node}"))["status"]["nodeInfo"]["bootID"].to_string()
}

pub fn story(site: &Site) {
    site.step("beside stock, the machine of a database and of the leader is cut off");
    let bmc = prepare(site, json!({}));
    site.install("mode=fencing");
    await_known(site);
    let lock = site.get("lease nodepulse-fencing -n kube-system");
    let leader = lock["spec"]["holderIdentity"].as_str().unwrap().split('_').next().unwrap().to_owned();
    let node = site.get(&format!("pod {leader} -n kube-system"))["spec"]["nodeName"].as_str().unwrap().to_owned();
    site.add_workload("StatefulSet", "db", &node, 10);
    let before = boot_id(site, &node);
    cluster(&["cut", &node]);
    site.await_failover("db", &node);
    site.step("the standby has powered it off, and powers it on again");
    site.await_back_in_service(&node);
    assert_ne!(boot_id(site, &node), before);

    site.step("after the swap, the database's new machine loses power");
    site.turn_stock(false);
    site.install("mode=controller,minReadySeconds=0");
    site.await_status("View: controller (leader cp1");
    await_known(site);
    let node = site.endpoints("db").remove(0);
    site.step(&format!("its pod serves elsewhere after {:.0} s", lose_power(site, &node)));
    site.await_status("its pods are gone, and it is left off");
    cluster(&["boot", &node]);
    site.await_back_in_service(&node);

    site.step("one machine reboots for longer than the grace period, and another's kubelet freezes");
    site.kubectl("delete statefulset db");
    site.add_workload("StatefulSet", "rebooted", "w1", 300);
    site.add_workload("StatefulSet", "frozen", "w2", FROZEN_TOLERATION);
    let before = bmc.log().len();
    let switched = || bmc.log()[before..].lines().filter(|line| line.starts_with("ForceOff")).collect::<String>();
    std::fs::write(site.shared.join("w1.rebooting"), "").unwrap();
    cluster(&["kill", "w1"]);
    cluster(&["freeze", "w2"]);
    until("w2 is tainted", || site.taints("w2").contains(&"unreachable:NoExecute".into()));
    let taints = site.get("node w2")["spec"]["taints"].clone();
    let taint = items(&taints).iter().find(|taint| taint["effect"] == "NoExecute").unwrap();
    let tainted: DateTime<Utc> = taint["timeAdded"].as_str().unwrap().parse().unwrap();
    until("a machine loses power", || !switched().is_empty());
    assert!((Utc::now() - tainted).num_seconds() >= FROZEN_TOLERATION.into(), "its pod's toleration had not run out");
    site.await_failover("frozen", "w2");
    cluster(&["boot", "w1"]);
    ["w1", "w2"].into_iter().for_each(|node| site.await_back_in_service(node));
    assert_eq!(switched(), "ForceOff w2");
    until("the rebooted machine has its pod again", || site.endpoints("rebooted") == ["w1"]);
    until("nothing is left to warn of", || !site.nodepulse("status").contains("Warning"));
}

/// Returns the seconds until the database serves elsewhere.
fn lose_power(site: &Site, node: &str) -> f64 {
    let began = Instant::now();
    cluster(&["kill", node]);
    site.await_failover("db", node);
    began.elapsed().as_secs_f64()
}
