//! Fencing through the chart: the second image's `fence_redfish`, and a BMC that really kills and boots the nodes.

use std::process::Command;

use serde_json::json;

use crate::process::{Process, repository};
use crate::site::*;

/// The bridge's own address.
const BMC: &str = "10.78.0.1";
const PASSWORD: &str = "correct-horse";

/// Starts the BMC, and stores the values that name it.
pub fn prepare(site: &Site, power_on: bool) -> Process {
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
    let group = json!({"name": "workers", "selector": "!node-role.kubernetes.io/control-plane", "powerOn": power_on, "maxPerHour": 9, "devices": [device]});
    let values = json!({"fencing": {"groups": [group], "secrets": ["bmc"]}});
    std::fs::write(site.shared.join(VALUES), values.to_string()).unwrap();
    let mut command = Command::new(repository().join("hack/cluster"));
    command.args(["run", "python3", "bmc.py", BMC, "8443", PASSWORD]);
    let bmc = Process::start(&mut command, site.shared.join("bmc.log"));
    bmc.await_log("listening");
    bmc
}

pub fn await_trusted(site: &Site, devices: usize) {
    until("every device is trusted", || {
        let ledger = site.kubectl(
            "-n kube-system get configmap nodepulse-fencing --ignore-not-found -o jsonpath={.data.ledger\\.json}",
        );
        serde_json::from_str::<serde_json::Value>(&ledger)
            .is_ok_and(|ledger| items(&ledger["trusted"]).len() == devices)
    });
}

pub fn is_on(node: &str) -> bool {
    cluster(&["power", node]).trim() == "on"
}

fn boot_id(site: &Site, node: &str) -> String {
    site.get(&format!("node {node}"))["status"]["nodeInfo"]["bootID"].to_string()
}

pub fn story(site: &Site) {
    site.step("beside stock, the machine of a database and of the leader is cut off");
    let _bmc = prepare(site, true);
    site.install("mode=fencing");
    await_trusted(site, 3);
    let lock = site.get("lease nodepulse-fencing -n kube-system");
    let leader = lock["spec"]["holderIdentity"].as_str().unwrap().split('_').next().unwrap().to_owned();
    let node = site.get(&format!("pod {leader} -n kube-system"))["spec"]["nodeName"].as_str().unwrap().to_owned();
    site.add_workload("StatefulSet", "db", &node, 300);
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
    let node = site.endpoints("db").remove(0);
    cluster(&["kill", &node]);
    site.await_failover("db", &node);
    site.await_back_in_service(&node);
    assert!(is_on(&node) && !site.nodepulse("status").contains("Warning"));
}
