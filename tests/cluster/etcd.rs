//! etcd care through the chart, on kubeadm's own members and certificates, while the API server takes writes.

use std::sync::mpsc::{Receiver, TryRecvError, channel};

use serde_json::Value;

use crate::site::*;

const NODES: [&str; 3] = ["cp1", "cp2", "cp3"];
const FILLER_MEGABYTES: u64 = 40;
const CERTIFICATES: &str = "--cacert=ca.crt --cert=healthcheck-client.crt --key=healthcheck-client.key";
const VALUES: &str = "mode=none,etcd.enabled=true,etcd.inventory=nodes,etcd.flags.defrag-min-size=20Mi,\
                      etcd.flags.defrag-interval=15s,etcd.flags.member-grace=20s";

pub fn story(site: &Site) {
    fragment();
    let (writing, stopped) = channel::<()>();
    let writer = std::thread::spawn(move || write_until(&stopped));
    site.install(VALUES);
    round(site);
    let survivors = removal(site);
    site.uninstall();
    assert!(!site.get("nodes").to_string().contains("nodepulse.io/etcd-member"));
    site.step("the uninstall has removed the finalizers");
    drop(writing);

    let (acknowledged, failed) = writer.join().unwrap();
    assert!(acknowledged.len() > 20, "only {acknowledged:?} were acknowledged");
    for node in survivors {
        let keys = etcdctl(node, "get --prefix --keys-only /registry/configmaps/default/");
        let has = |name: &str| keys.lines().any(|key| key.rsplit('/').next() == Some(name));
        let lost: Vec<&String> = acknowledged.iter().filter(|name| !has(name)).collect();
        assert!(lost.is_empty(), "{node} has lost {lost:?}");
    }
    site.step(&format!("none of {} acknowledged writes is lost; {failed} others failed", acknowledged.len()));
}

/// The command goes to that node's own member.
fn etcdctl(node: &str, command: &str) -> String {
    let script = format!("cd /etc/kubernetes/pki/etcd && etcdctl --endpoints=127.0.0.1:2379 {CERTIFICATES} {command}");
    cluster(&["on", node, "sh", "-c", &script])
}

fn status(node: &str) -> Value {
    serde_json::from_str::<Value>(&etcdctl(node, "endpoint status -w json")).unwrap()[0]["Status"].take()
}

fn megabytes(node: &str) -> u64 {
    status(node)["dbSize"].as_u64().unwrap() / 1_000_000
}

fn fragment() {
    cluster(&["on", "cp1", "sh", "-c", "head -c 1000000 /dev/urandom >/etc/filler"]);
    for number in 0..FILLER_MEGABYTES {
        etcdctl("cp1", &format!("put filler/{number} </etc/filler"));
    }
    etcdctl("cp1", "del --prefix filler/");
    etcdctl("cp1", &format!("compact --physical {}", status("cp1")["header"]["revision"]));
    assert!(NODES.iter().all(|node| megabytes(node) >= FILLER_MEGABYTES));
}

/// Returns the ConfigMaps whose creation was acknowledged, and how many were not.
fn write_until(stopped: &Receiver<()>) -> (Vec<String>, usize) {
    let names = (0..).map(|number| format!("write-{number}"));
    let create = |name: &String| attempt(&["kubectl", "--request-timeout=10s", "create", "configmap", name]).is_ok();
    let (acknowledged, failed): (Vec<String>, Vec<String>) =
        names.take_while(|_| stopped.try_recv() == Err(TryRecvError::Empty)).partition(create);
    (acknowledged, failed.len())
}

/// The nodes that have such an event, in order of their names.
fn with_event(site: &Site, reason: &str) -> Vec<String> {
    let events = site.get(&format!("events -A --field-selector=reason={reason}"));
    let subjects = items(&events["items"]).iter().map(|it| it["involvedObject"]["name"].as_str().unwrap().to_owned());
    let mut nodes: Vec<String> = subjects.collect();
    nodes.sort();
    nodes
}

fn round(site: &Site) {
    until("every member has had its turn", || with_event(site, "EtcdDefragSucceeded") == NODES);
    assert!(NODES.iter().all(|node| megabytes(node) < FILLER_MEGABYTES / 4));
    assert!(with_event(site, "EtcdLeaderMoved").is_empty());
    site.step("a round has freed the space, with no transfer of leadership");
}

/// Kills the machine of the replica that leads, unless it is the cluster's endpoint. Returns the other two.
fn removal(site: &Site) -> [&'static str; 2] {
    let lock = site.get("lease nodepulse-etcd -n kube-system");
    let leads_on_cp2 = lock["spec"]["holderIdentity"].as_str().unwrap().starts_with("cp2_");
    let (dead, other) = if leads_on_cp2 { ("cp2", "cp3") } else { ("cp3", "cp2") };
    assert_eq!(site.get(&format!("node {dead}"))["metadata"]["finalizers"][0], "nodepulse.io/etcd-member");
    let members = || etcdctl("cp1", "member list");

    cluster(&["kill", dead]);
    until("it is Unknown", || site.ready(dead)["status"] == "Unknown");
    assert!(members().contains(dead), "ill health alone has removed a member");
    site.kubectl(&format!("delete node {dead} --wait=false"));
    until("its Node is released", || items(&site.get("nodes")["items"]).len() == 2);
    assert!(members().lines().count() == 2 && !members().contains(dead), "{}", members());
    until("the removal is told", || with_event(site, "EtcdMemberRemoved") == [dead]);
    site.step(&format!("the member of {dead} is removed, and its Node is gone"));
    ["cp1", other]
}
