//! A rolling upgrade of the chart and its rollback, with a pause, a policy and a fenced node in place.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::site::*;

const VALUES: &str = "mode=controller,minReadySeconds=5,flags.node-monitor-grace-period=25s,\
                      policy.pools[0].name=kept,policy.pools[0].selector=kubernetes.io/hostname=w3";

fn file_in(dist: &Path, ending: &str) -> PathBuf {
    let mut files = dist.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.find(|file| file.to_str().unwrap().ends_with(ending)).unwrap()
}

pub fn story(site: &Site) {
    site.step("the earlier chart is in charge; one node is fenced, and a pause holds another's pod");
    let earlier = given("EARLIER_DIST");
    cluster(&["load", file_in(&earlier, "amd64.image.tar").to_str().unwrap()]);
    let chart = file_in(&earlier, ".tgz");
    site.share(&chart);
    site.turn_stock(false);
    site.helm(&format!("install nodepulse {} --set {VALUES}", chart.file_name().unwrap().display()));
    await_rollout(site);
    site.add_workload("StatefulSet", "db", "w1", 300);
    site.add_workload("Deployment", "held", "w2", 0);
    assert!(site.nodepulse("pause -l kubernetes.io/hostname=w2 --for=1h --reason=kept").contains("confirmed by"));
    cluster(&["kill", "w1"]);
    cluster(&["freeze", "w2"]);
    until("both are Unknown", || ["w1", "w2"].iter().all(|node| site.ready(node)["status"] == "Unknown"));
    assert!(site.nodepulse("fence confirm w1 --yes --reason=unplugged").starts_with("Fenced w1"));
    site.await_failover("db", "w1");
    until("the history has it", || site.nodepulse("history").contains("default/db-0"));
    let before = stored(site);

    site.step("an upgrade that only sets a label is refused");
    let upgrade = format!("upgrade nodepulse nodepulse-{VERSION}.tgz --set podLabels.round=second");
    let command: Vec<&str> = ["run", "./helm", "-n", "kube-system"].into_iter().chain(upgrade.split(' ')).collect();
    assert!(attempt(&command).unwrap_err().contains("--reuse-values"));
    for (step, command) in
        [("the upgrade", format!("{upgrade} --reuse-values")), ("the rollback", "rollback nodepulse".into())]
    {
        site.helm(&command);
        await_rollout(site);
        site.await_status("held: paused");
        assert_eq!(stored(site), before);
        site.step(&format!("{step} to {} has lost nothing", site.replicas()[0]["spec"]["containers"][0]["image"]));
    }

    site.step("the fence and the pause end as usual");
    cluster(&["boot", "w1"]);
    site.await_back_in_service("w1");
    assert!(site.nodepulse("resume").starts_with("Resumed"));
    site.await_failover("held", "w2");
}

fn await_rollout(site: &Site) {
    site.kubectl("-n kube-system rollout status daemonset/nodepulse --timeout=3m");
    site.await_status("View: controller");
    until("a new replica leads", || {
        let holder = site.get("lease nodepulse -n kube-system")["spec"]["holderIdentity"].take();
        let report = site.get("configmap nodepulse-status -n kube-system");
        holder.as_str().is_some_and(|it| !it.is_empty() && report["data"]["report.json"].to_string().contains(it))
    });
}

/// What people have stored, what it holds, and what the history has told of it.
fn stored(site: &Site) -> Value {
    let data = |name: &str| site.get(&format!("configmap {name} -n kube-system"))["data"].take();
    let fenced = site.get("node w1");
    let held = site.get("pods -l app=held");
    let history = site.nodepulse("history");
    let told: Vec<&str> = history
        .lines()
        .filter(|line| ["Unknown", "evicted", "unplugged", "  paused"].iter().any(|it| line.contains(it)))
        .collect();
    json!({
        "pause": data("nodepulse-pause"),
        "policy": data("nodepulse"),
        "fence": [fenced["metadata"]["annotations"]["nodepulse.io/fence"], site.taints("w1").contains(&"out-of-service:NoExecute".into())],
        "held": items(&held["items"]).iter().map(|pod| &pod["metadata"]["deletionTimestamp"]).collect::<Vec<_>>(),
        "history": told,
    })
}
