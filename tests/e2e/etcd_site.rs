//! A real etcd cluster beside a real API server that holds its members' hosts.

use std::path::Path;

use serde_json::{Value, json};

use crate::cluster::*;
use crate::support::etcd::Etcd;

pub const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inventory {
    Nodes,
    ClusterApi,
    Openshift,
}

impl Inventory {
    pub fn flag(self) -> &'static str {
        ["--inventory=nodes", "--inventory=cluster-api", "--inventory=openshift"][self as usize]
    }

    fn group(self) -> &'static str {
        if self == Self::ClusterApi { "cluster.x-k8s.io" } else { "machine.openshift.io" }
    }

    pub fn machines(self, namespace: &str) -> String {
        format!("/apis/{}/v1beta1/namespaces/{namespace}/machines", self.group())
    }

    pub fn host(self, number: u8) -> String {
        match self {
            Self::Nodes => node_path(&format!("cp-{number}")),
            _ => format!("{}/machine-{number}", self.machines("default")),
        }
    }
}

pub struct Site {
    pub etcd: Etcd,
    pub c: Cluster,
    pub inventory: Inventory,
}

impl Site {
    /// Each member has its host.
    pub fn new(etcd: Etcd, inventory: Inventory) -> Self {
        let site = Self { etcd, c: Cluster::of(1), inventory };
        if inventory != Inventory::Nodes {
            site.install_machines(inventory);
        }
        site.etcd.members.keys().for_each(|number| site.add_host(*number));
        site
    }

    pub fn install_machines(&self, inventory: Inventory) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": inventory.group(), "scope": "Namespaced", "names": {"plural": "machines", "kind": "Machine"},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        });
        let definition = json!({"metadata": {"name": format!("machines.{}", inventory.group())}, "spec": spec});
        self.c.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
        until("Machines are served", || self.c.call("GET", &inventory.machines("default"), "", &Value::Null).0 == 200);
    }

    pub fn add_node(&self, number: u8) {
        let metadata = json!({"name": format!("cp-{number}"), "finalizers": ["example.com/other"]});
        let addresses = json!([{"type": "InternalIP", "address": format!("127.0.0.{number}")}]);
        self.c.create("/api/v1/nodes", json!({"metadata": metadata, "status": {"addresses": addresses}}));
    }

    /// Each has somebody else's hook too. Odd Machines are found by their address, and even ones by their Node.
    pub fn machine(&self, number: u8) -> Value {
        let labels =
            json!({"cluster.x-k8s.io/control-plane": "", "machine.openshift.io/cluster-api-machine-role": "master"});
        let by_address = json!({"addresses": [{"type": "InternalIP", "address": format!("127.0.0.{number}")}]});
        json!({
            "apiVersion": format!("{}/v1beta1", self.inventory.group()), "kind": "Machine",
            "metadata": {
                "name": format!("machine-{number}"), "labels": labels, "finalizers": ["example.com/other"],
                "annotations": {format!("{PRE_TERMINATE}/other"): "other"},
            },
            "spec": {"lifecycleHooks": {"preDrain": [{"name": "Other", "owner": "other"}]}},
            "status": if number % 2 == 1 { by_address } else { json!({"nodeRef": {"name": format!("cp-{number}")}}) },
        })
    }

    pub fn add_host(&self, number: u8) {
        self.add_node(number);
        if self.inventory != Inventory::Nodes {
            self.c.create(&self.inventory.machines("default"), self.machine(number));
        }
    }

    pub fn delete_host(&self, number: u8) {
        self.c.delete(&self.inventory.host(number));
    }

    /// It also checks that the other hooks are still there.
    pub fn hooked(&self, number: u8) -> bool {
        let host = self.c.get(&self.inventory.host(number));
        let (hooks, theirs, ours) = match self.inventory {
            Inventory::Nodes => {
                (host["metadata"]["finalizers"].clone(), json!("example.com/other"), json!("nodepulse.io/etcd-member"))
            }
            Inventory::ClusterApi => (
                host["metadata"]["annotations"].as_object().unwrap().keys().map(String::as_str).collect(),
                json!(format!("{PRE_TERMINATE}/other")),
                json!(format!("{PRE_TERMINATE}/nodepulse")),
            ),
            Inventory::Openshift => (
                host["spec"]["lifecycleHooks"]["preDrain"].clone(),
                json!({"name": "Other", "owner": "other"}),
                json!({"name": "NodepulseEtcd", "owner": "nodepulse"}),
            ),
        };
        assert!(items(&hooks).contains(&theirs), "{host}");
        items(&hooks).contains(&ours)
    }

    pub fn await_hooks(&self, members: impl IntoIterator<Item = u8>, wanted: bool) {
        members
            .into_iter()
            .for_each(|number| until(&format!("host {number} has a hook: {wanted}"), || self.hooked(number) == wanted));
    }

    pub fn steer(&self, data: Value) {
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "nodepulse-etcd"}, "data": data});
        self.c.patch(
            &format!("{CONFIG_MAPS}/nodepulse-etcd?fieldManager=test&force=true"),
            "application/apply-patch+yaml",
            map,
        );
    }

    pub fn care(&self, flags: &[&str]) -> Controller {
        self.care_as(&self.c.kubeconfig(), flags)
    }

    /// Without leader election unless the flags say otherwise. Its first contact is member 2.
    pub fn care_as(&self, kubeconfig: &Path, flags: &[&str]) -> Controller {
        let (port, mut command) = (free_port(), binary());
        command.args([
            "etcd",
            "run",
            "--leader-elect=false",
            &format!("--listen=127.0.0.1:{port}"),
            self.inventory.flag(),
        ]);
        command.args(["--refresh-interval=500ms", "--settle=500ms", "--member-grace=2s", "--call-timeout=3s"]);
        command.args(["--defrag-interval=1s", "--defrag-min-size=4Mi"]).args(self.etcd.flags_for(2)).args(flags);
        let log = self.c.file(&format!("care-{port}.log"));
        Controller { process: Process::start(command.arg("--kubeconfig").arg(kubeconfig), log), port }
    }

    /// A reason belongs to one status.
    #[track_caller]
    pub fn await_condition(&self, kind: &str, reason: &str) {
        until(&format!("{kind} has the reason {reason}"), || {
            let stored = self.c.find(&format!("{CONFIG_MAPS}/nodepulse-etcd-status")).unwrap_or_default();
            let json: Value = serde_json::from_str(stored["data"]["status.json"].as_str().unwrap_or("{}")).unwrap();
            items(&json["conditions"]).iter().any(|it| it["type"] == kind && it["reason"] == reason)
        });
    }
}

/// The actions that it logged, each with the name of its member or host.
pub fn actions(controller: &Controller) -> Vec<String> {
    let known = ["add-hook", "release-hook", "remove", "promote", "move-leader", "defragment", "disarm"];
    let action = |line: &str| {
        let mut words = line.split_once("INFO ")?.1.split([' ', ':']);
        Some(format!("{} {}", words.next().filter(|word| known.contains(word))?, words.next()?))
    };
    controller.log().lines().filter_map(action).collect()
}
