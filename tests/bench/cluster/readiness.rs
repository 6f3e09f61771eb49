//! `nodepulse readiness` over all the arena's pods, as Deployments of ten that span the nodes.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::arena::Arena;
use crate::{Options, progress};

const REPLICAS: usize = 10;
const APPS: &str = "/apis/apps/v1/namespaces/default";

fn owner(kind: &str, object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}

pub fn run(arena: &Arena, options: &Options) {
    let listed = arena.plane.kubectl(&["get", "pods", "--no-headers"]);
    let pods: Vec<&str> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
    progress(&format!("giving {} pods their owners", pods.len()));
    let replica_set = |number: usize| {
        let labels = json!({"app": format!("app-{number}")});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
        let spec = json!({"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template});
        let deployment = arena
            .plane
            .create(&format!("{APPS}/deployments"), json!({"metadata": {"name": labels["app"]}, "spec": spec}));
        let metadata = json!({"name": format!("app-{number}-1"), "ownerReferences": owner("Deployment", &deployment)});
        owner(
            "ReplicaSet",
            &arena.plane.create(&format!("{APPS}/replicasets"), json!({"metadata": metadata, "spec": spec})),
        )
    };
    let owners: Vec<Value> = (0..pods.len().div_ceil(REPLICAS)).map(replica_set).collect();
    arena.patch_all(pods.iter().zip(owners.iter().cycle()).map(|(pod, owner)| {
        let metadata = json!({"ownerReferences": owner, "labels": {"pod-template-hash": "1"}});
        (format!("/api/v1/namespaces/default/pods/{pod}"), json!({"metadata": metadata}))
    }));
    for _ in 0..3 {
        let (mut command, began) = (Command::new(&options.binary), Instant::now());
        let output = command.args(["readiness", "--kubeconfig"]).arg(arena.plane.kubeconfig()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        println!("{}readiness took {:.1?}", String::from_utf8_lossy(&output.stdout), began.elapsed());
    }
}
