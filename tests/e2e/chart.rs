//! The Helm chart: what it renders, that it agrees with the kustomizations, and that a real server takes it.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::on_call::{STOCK_OFF, add_stocks_pod};

pub fn helm(arguments: &[&str]) -> Output {
    helm_of("helm", arguments)
}

fn helm_of(release: &str, arguments: &[&str]) -> Output {
    output(isolated(&tool(release)).current_dir(repository()).env("KUBECONFIG", "/nonexistent").args(arguments))
}

pub fn template(values: &[&str]) -> Output {
    let set = values.iter().flat_map(|value| ["--set", value]);
    let fixed = ["template", "nodepulse", "deploy/chart", "--namespace=kube-system", "--kube-version=1.34.0"];
    helm(&fixed.into_iter().chain(set).collect::<Vec<_>>())
}

fn objects(rendered: Output) -> Vec<Value> {
    assert_eq!(rendered.code, 0, "{rendered:?}");
    serde_saphyr::from_multiple(&rendered.out).unwrap()
}

pub fn rendered(values: &[&str]) -> Vec<Value> {
    objects(template(values))
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("there is no {kind}"))
}

pub fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

/// All that decides what a ServiceAccount may do, and how its requests queue.
fn permissions(objects: Vec<Value>) -> BTreeMap<String, Value> {
    let is_wanted = |object: &Value| {
        ["Role", "FlowSchema"].iter().any(|kind| object["kind"].to_string().contains(kind)) && !is_hook(object)
    };
    let entry = |it: Value| {
        let name = format!("{} {}/{}", it["kind"], it["metadata"]["namespace"], it["metadata"]["name"]);
        (name, json!([it["rules"], it["roleRef"], it["subjects"], it["spec"]]))
    };
    objects.into_iter().filter(is_wanted).map(entry).collect()
}

#[test]
fn each_mode_has_the_permissions_of_its_kustomization() {
    for (values, directory) in [
        ("mode=dry-run", "deploy/overlays/dry-run"),
        ("mode=controller", "deploy"),
        ("mode=none,etcd.enabled=true", "deploy/overlays/etcd"),
        ("mode=none,etcd.enabled=true,etcd.inventory=nodes", "deploy/overlays/etcd-nodes"),
        ("mode=none,etcd.enabled=true,etcd.inventory=cluster-api", "deploy/overlays/etcd-cluster-api"),
    ] {
        let built = output(Command::new(program("kubectl")).arg("kustomize").arg(repository().join(directory)));
        let expected = permissions(objects(built));
        assert!(expected.len() >= 2);
        assert_eq!(permissions(rendered(&[values])), expected, "{values}");
    }
}

#[test]
fn the_chart_has_the_crates_version_and_the_shipped_alerts_and_its_policy_passes_the_check() {
    let pool =
        "policy.pools[0].name=shops,policy.pools[0].selector=site=shop,policy.pools[0].maxTolerationSeconds=2000000";
    let objects = rendered(&[
        "mode=controller,podMonitor.enabled=true,prometheusRule.enabled=true",
        pool,
        "flags.kube-api-burst=2000000",
    ]);
    let alerts = std::fs::read_to_string(repository().join("deploy/alerts/rules.yaml")).unwrap();
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], serde_saphyr::from_str::<Value>(&alerts).unwrap());
    let pod = &of_kind(&objects, "DaemonSet")["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], concat!("nodepulse:", env!("CARGO_PKG_VERSION")));
    assert!(
        ["--listen=:10290", "--kube-api-burst=2000000"]
            .iter()
            .all(|flag| items(&container["args"]).contains(&json!(flag)))
    );
    let monitor = &of_kind(&objects, "PodMonitor")["spec"];
    assert_eq!(monitor["podMetricsEndpoints"][0]["port"], container["ports"][0]["name"]);
    let instance = "app.kubernetes.io/instance";
    assert_eq!(monitor["selector"]["matchLabels"][instance], pod["metadata"]["labels"][instance]);

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, of_kind(&objects, "ConfigMap").to_string()).unwrap();
    has(&output(binary().args(["policy", "check"]).arg(file.path())).out, "1 pool");
    assert_eq!(helm(&["lint", "--strict", "--kube-version=1.34.0", "deploy/chart"]).code, 0);
}

#[test]
fn a_wrong_value_is_refused_by_its_name() {
    for (value, named) in [
        ("mode=controler", "mode"),
        ("podmonitor.enabled=true", "podmonitor"),
        ("flags.dry-run=false", "dry-run"),
        ("policy.pools[0].name=a,policy.pools[0].selector=a,policy.pools[0].grace=1m", "grace"),
    ] {
        let refused = template(&[value]);
        assert!(refused.code != 0 && refused.err.contains(named), "{refused:?}");
    }
}

fn release(helm: &str, c: &Cluster, verb: &str, more: &[&str]) -> Output {
    let kubeconfig = format!("--kubeconfig={}", c.kubeconfig().display());
    helm_of(helm, &[&[verb, "nodepulse", "deploy/chart", "--namespace=kube-system", &kubeconfig], more].concat())
}

#[track_caller]
fn refused(result: Output, words: &str) {
    assert!(result.code != 0 && result.err.contains(words), "{result:?}");
}

#[test]
fn an_upgrade_that_would_lose_a_value_is_refused_until_it_is_kept_or_dropped() {
    upgrades_lose_no_value("helm");
}

#[test]
fn helm_4_lints_installs_and_upgrades_as_helm_3_does() {
    assert_eq!(helm_of("helm4", &["lint", "--strict", "--kube-version=1.34.0", "deploy/chart"]).code, 0);
    upgrades_lose_no_value("helm4");
}

fn upgrades_lose_no_value(helm: &str) {
    let c = Cluster::of(1);
    for values in ["--set=mode=controller", "--set=etcd.enabled=true"] {
        refused(release(helm, &c, "install", &[values]), "no node has the label node-role.kubernetes.io/control-plane");
    }
    c.kubectl(&["label", "node", "sim-0", "node-role.kubernetes.io/control-plane="]);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": {"kind": "PrometheusRule", "plural": "prometheusrules"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    let definition = json!({"metadata": {"name": "prometheusrules.monitoring.coreos.com"}, "spec": spec});
    c.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    c.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    let values = [
        ("mode", r#""controller""#, r#""dry-run""#),
        ("controllers", r#"["taint-eviction-controller","fencing-controller"]"#, r#"["node-lifecycle-controller""#),
        ("flags", r#"{"node-eviction-rate":0}"#, "{}"),
        ("policy", r#"{"pools":[{"name":"all","selector":"","evict":false}]}"#, "{}"),
        ("fencing.groups", r#"[{"name":"all","selector":"","devices":[{"agent":"fence_dummy"}]}]"#, "[]"),
        ("fencing.secrets", r#"["bmc"]"#, "[]"),
        ("extraEnv", r#"[{"name":"REQUESTS_CA_BUNDLE","value":"/ca"}]"#, "[]"),
        ("apiServer.host", r#""api.example""#, r#""""#),
        ("apiServer.port", "8443", "6443"),
        ("prometheusRule.enabled", "true", "false"),
        ("etcd.flags", r#"{"defrag-interval":"0s"}"#, "{}"),
        ("etcd.enabled", "true", "false"),
        ("etcd.inventory", r#""nodes""#, r#""none""#),
    ];
    let with_all_but = |verb, left_out: &str| {
        let kept = values.iter().filter(|(name, ..)| *name != left_out);
        let flags: Vec<String> = kept.map(|(name, value, _)| format!("--set-json={name}={value}")).collect();
        release(helm, &c, verb, &flags.iter().map(String::as_str).collect::<Vec<_>>())
    };
    let installed = with_all_but("install", "");
    assert_eq!(installed.code, 0, "{installed:?}");
    for (name, _, default) in values {
        refused(with_all_but("upgrade", name), &format!("say --set-json '{name}={default}"));
    }
    refused(release(helm, &c, "upgrade", &["--set=image.tag=next"]), "--reuse-values");
    assert_eq!(release(helm, &c, "upgrade", &["--reuse-values", "--set=image.tag=next"]).code, 0);

    let defaults = values.iter().filter(|(name, ..)| *name != "controllers");
    let defaults: Vec<String> = defaults.map(|(name, _, default)| format!("{name}={default}")).collect();
    let defaults = format!("--set-json={}", defaults.join(","));
    let drop = [&defaults, "--no-hooks", "--set=controllers={fencing-controller}"];
    add_stocks_pod(&c, &[STOCK_OFF]);
    refused(release(helm, &c, "upgrade", &drop), "nobody would watch the nodes");
    add_stocks_pod(&c, &["--controllers=*"]);
    let plan = release(helm, &c, "upgrade", &[drop[0], drop[2], "--dry-run=server"]).out;
    ["nodepulse-etcd-post-upgrade", "--inventory=nodes"].iter().for_each(|part| has(&plan, part));
    assert_eq!(release(helm, &c, "upgrade", &drop).code, 0);
    assert!(c.find(&format!("{CONFIG_MAPS}/nodepulse")).is_none());
    assert_eq!(release(helm, &c, "upgrade", &["--set=image.tag=next"]).code, 0, "a dry run has nothing to lose");
}

/// The nodes of the controller's pods that are neither Pending nor being deleted.
fn replicas(c: &Cluster) -> Vec<String> {
    let pods = c.get("/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=nodepulse");
    let is_live = |pod: &&Value| pod["metadata"]["deletionTimestamp"].is_null() && pod["status"]["phase"] == "Running";
    let mut nodes: Vec<String> = items(&pods["items"])
        .iter()
        .filter(is_live)
        .map(|pod| pod["spec"]["nodeName"].as_str().unwrap().into())
        .collect();
    nodes.sort();
    nodes
}

#[test]
fn replicas_start_on_nodes_without_a_cni_and_no_dead_node_keeps_one_or_stops_a_rollout() {
    let c = Cluster::with(kubelets(3).run_all_pods(true).label("node-role.kubernetes.io/control-plane", ""));
    let _others = c.workload_controllers();
    c.fault_all(0..3, Fault::NotReady);
    let kubeconfig = format!("--kubeconfig={}", c.kubeconfig().display());
    let release = |verb: &str, more: &[&str]| {
        let done = helm(&[&[verb, "nodepulse", "--namespace=kube-system", &kubeconfig], more].concat());
        assert_eq!(done.code, 0, "{done:?}");
    };
    release("install", &["deploy/chart", "--set=mode=controller,minReadySeconds=0,etcd.enabled=true"]);
    until("the DaemonSet runs", || replicas(&c).len() == 3);

    let policy =
        "apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: all, selector: '', maxTolerationSeconds: 1}]";
    c.set_config_map("nodepulse", "policy.yaml", policy);
    let _controller = c.controller(&[]);
    c.fault("sim-0", Fault::Stall);
    c.fault_all(1..3, Fault::Resume);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    release("upgrade", &["deploy/chart", "--reuse-values", "--set=podLabels.round=second"]);
    until("both live nodes have the new pod", || {
        let new =
            c.get("/api/v1/namespaces/kube-system/pods?labelSelector=round=second,app.kubernetes.io/name=nodepulse");
        items(&new["items"]).iter().filter(|pod| pod["status"]["phase"] == "Running").count() == 2
    });
    release("uninstall", &["--no-hooks"]);
    until("the DaemonSet's pods are gone", || replicas(&c).is_empty());

    c.fault("sim-1", Fault::NotReady);
    c.await_taints("sim-1", &["not-ready:NoExecute", "not-ready:NoSchedule"]);
    c.kubectl(&["apply", "-k", "deploy"]);
    until("the Deployment avoids the dead node", || replicas(&c) == ["sim-1", "sim-2"]);
    c.fault("sim-0", Fault::Resume);
    c.fault("sim-1", Fault::Stall);
    until("a replica whose node died is replaced", || replicas(&c) == ["sim-0", "sim-2"]);
}

#[test]
fn with_devices_the_pod_gets_the_second_image_its_secrets_and_a_file_that_passes_the_check() {
    let group = "fencing.groups[0].name=racks,fencing.groups[0].selector=a=b,fencing.groups[0].maxPerHour=2000000,\
                 fencing.groups[0].devices[0].agent=fence_dummy,fencing.groups[0].devices[0].params.status_file=007,fencing.secrets={bmc}";
    for (mode, kind) in [("fencing", "Deployment"), ("controller", "DaemonSet"), ("dry-run", "Deployment")] {
        let objects = rendered(&[&format!("mode={mode}"), group]);
        let pod = &of_kind(&objects, kind)["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(container["image"], concat!("nodepulse:", env!("CARGO_PKG_VERSION"), "-fence-agents"));
        assert_eq!(container["volumeMounts"][2]["mountPath"], "/etc/fence/bmc");
        let secret = of_kind(&objects, "Secret");
        assert_eq!(pod["volumes"][1]["secret"]["secretName"], secret["metadata"]["name"]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, BASE64_STANDARD.decode(secret["data"]["fencing.yaml"].as_str().unwrap()).unwrap())
            .unwrap();
        has(&output(binary().args(["fence", "check"]).arg(file.path())).out, "valid, 1 group");
    }
    has(&template(&[group, "controllers={node-lifecycle-controller}"]).err, "needs fencing-controller");
    let beside = rendered(&["mode=fencing,prometheusRule.enabled=true"]);
    let alerts = of_kind(&beside, "PrometheusRule").to_string();
    assert!(alerts.contains("so no node is fenced,") && !alerts.contains("NodepulseMassSilence"), "{alerts}");
}

#[test]
fn a_dry_run_has_its_own_alerts_whose_links_go_to_the_users_copy_of_the_docs() {
    let objects = rendered(&[
        "prometheusRule.enabled=true,prometheusRule.docsUrl=https://docs.example/np/,dashboard.enabled=true",
    ]);
    let first = &of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"][0];
    assert_eq!(first["annotations"]["runbook_url"], "https://docs.example/np/runbook.md#nodepulsedryrunnotworking");
    let dashboard = std::fs::read_to_string(repository().join("deploy/dashboard.json")).unwrap();
    assert_eq!(of_kind(&objects, "ConfigMap")["data"]["nodepulse.json"], dashboard);
}

#[test]
fn etcd_care_brings_its_alerts_and_is_open_to_the_pod_monitor() {
    let objects = rendered(&["mode=none,etcd.enabled=true,podMonitor.enabled=true,prometheusRule.enabled=true"]);
    let alerts = std::fs::read_to_string(repository().join("deploy/alerts/etcd.yaml")).unwrap();
    assert_eq!(of_kind(&objects, "PrometheusRule")["spec"], serde_saphyr::from_str::<Value>(&alerts).unwrap());
    let container = &of_kind(&objects, "DaemonSet")["spec"]["template"]["spec"]["containers"][0];
    assert!(items(&container["args"]).contains(&json!("--listen=:10292")));
    assert_eq!(
        of_kind(&objects, "PodMonitor")["spec"]["podMetricsEndpoints"][0]["port"],
        container["ports"][0]["name"]
    );
}

#[test]
fn the_memory_request_has_room_for_the_agents() {
    for (agent, memory) in [("fence_redfish", "320Mi"), ("fence_aws", "640Mi")] {
        let group =
            format!("fencing.groups[0].name=a,fencing.groups[0].selector=a,fencing.groups[0].devices[0].agent={agent}");
        let objects = rendered(&["mode=assist", &group]);
        let container = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["resources"]["requests"]["memory"], memory);
    }
}
