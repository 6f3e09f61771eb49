//! `etcd run` as a process: its lock, rights, reports and dry run, and defragmentation on real etcd.

use std::time::Duration;

use nodepulse::sim::Sim;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::deploy::{apply, deployed_flags};
use crate::etcd_site::{Inventory, Site, actions};
use crate::proxy::{Act, Proxy, Seen};
use crate::support::etcd::{Etcd, FOR_TESTS, write_certificates};

const STATUS: &str = "nodepulse-etcd-status";

fn holds_lock(care: &Controller) -> bool {
    care.metric("nodepulse_etcd_lock_held") == Some(1.0)
}

#[test]
fn the_overlays_token_alone_defragments_through_a_pause_and_a_failover() {
    let site = Site::new(Etcd::start(3, true, &FOR_TESTS), Inventory::Nodes);
    let kubeconfig = apply(&site.c, "deploy/overlays/etcd", "nodepulse-etcd");
    let deployed = deployed_flags(&site.c, "nodepulse-etcd", &["etcd", "run"]);
    let refusal = output(
        binary()
            .args(["etcd", "run"])
            .args(&deployed[..1])
            .args(deployed[1..].iter().map(|it| it.replace("=/", "=/nonexistent/"))),
    );
    has(&refusal.err, "--cacert /nonexistent/");
    let pod = site.c.get("/apis/apps/v1/namespaces/kube-system/deployments/nodepulse-etcd")["spec"]["template"]["spec"]
        .take();
    site.c
        .create("/api/v1/namespaces/kube-system/pods?dryRun=All", json!({"metadata": {"name": "valid"}, "spec": pod}));

    site.etcd.fragment(8);
    site.steer(json!({"paused": "true"}));
    let flags = [&QUICK_ELECTION[..], &["--inventory=none", "--defrag-interval=3s"]].concat();
    let mut leader = site.care_as(&kubeconfig, &flags).ready();
    leader.await_log("nothing is done: paused is set");
    let standby = site.care_as(&kubeconfig, &flags).ready();
    leader.await_refreshes(8);
    assert!(actions(&leader).is_empty() && holds_lock(&leader) && !holds_lock(&standby));

    let writers = site.etcd.writers();
    site.steer(json!({}));
    leader.await_log("Defragmented");
    assert!(actions(&standby).is_empty());
    leader.kill();
    site.c.await_event(STATUS, "EtcdDefragSucceeded", "etcd-1");
    assert_eq!(actions(&standby)[1..], ["defragment etcd-1"]);
    assert!((1..=3).all(|number| site.etcd.size(number) < 4 << 20));
    site.etcd.assert_nothing_lost(&writers, &[1, 2, 3]);

    let labels = format!("{{member=\"etcd-1\",id=\"{:x}\"}}", site.etcd.id(1));
    for (series, value) in [
        ("actions_total{action=\"defragment\",result=\"success\"}", 2.0),
        ("defrag_duration_seconds_count", 2.0),
        ("condition{type=\"Available\"}", 1.0),
        ("quota_bytes", f64::from(1 << 30) * 2.0),
        (&format!("member_healthy{labels}"), 1.0),
    ] {
        assert_eq!(standby.metric(&format!("nodepulse_etcd_{series}")), Some(value), "{series}");
    }
    for series in [format!("db_size_bytes{labels}"), format!("db_in_use_bytes{labels}"), "snapshot_age_seconds".into()]
    {
        assert!(standby.metric(&format!("nodepulse_etcd_{series}")) > Some(0.0), "{series}");
    }
    assert_eq!(serde_json::from_str::<Value>(&standby.get("/status").1).unwrap()["members"][2]["name"], "etcd-3");
    assert!(!(leader.log() + &standby.log()).contains("forbidden"));
    let account = "--as=system:serviceaccount:kube-system:nodepulse-etcd";
    let rights = site.c.kubectl(&["auth", "can-i", "--list", "-n", "kube-system", account]);
    assert!(["secrets", "nodes", "pods", "[*]"].iter().all(|word| !rights.contains(word)), "{rights}");
    site.care_as(&kubeconfig, &[]).await_log("cannot list resource \"nodes\"");
}

#[test]
fn the_replica_that_the_lock_names_frees_a_full_etcd_in_which_nobody_can_renew() {
    let etcd = Etcd::start(3, false, &[&FOR_TESTS[..], &["--quota-backend-bytes=16777216"]].concat());
    let stored_there =
        ["coordination.k8s.io/leases", "/configmaps", "/events"].map(|it| format!("{it}#{}", etcd.members[&3].url));
    let plane = ControlPlane::start(&[&format!("--etcd-servers-overrides={}", stored_there.join(","))]);
    let idle = kubelets(1).renew_interval(Duration::from_secs(3600));
    let sim = plane.runtime.block_on(Sim::start(plane.client.clone(), idle)).unwrap();
    let site = Site { etcd, c: Cluster { sim, plane }, inventory: Inventory::Nodes };
    site.steer(json!({"paused": "false"}));
    let flags =
        [&QUICK_ELECTION[..], &["--inventory=none", "--quota=12Mi", "--defrag-interval=8s", "--defrag-min-size=1Gi"]]
            .concat();
    let leader = site.care(&flags);
    until("the first leads", || holds_lock(&leader));
    let standby = site.care(&flags).ready();

    site.etcd.fill();
    leader.await_log("NOSPACE stays");
    until("its term has ended", || !holds_lock(&leader));
    site.etcd.delete_under("filler");
    site.etcd.compact();
    until("etcd takes writes again", || site.etcd.put("key", 1).is_ok());
    assert!(actions(&leader).last().unwrap().starts_with("disarm") && actions(&standby).is_empty());
    site.c.await_event(STATUS, "EtcdAlarmDisarmed", "NOSPACE");
    site.c.await_event(STATUS, "EtcdDefragStarted", "NOSPACE is set");
    site.await_condition("NoSpace", "AsExpected");
}

#[test]
fn a_full_disk_stops_every_replica_until_a_person_removes_the_annotation() {
    let site = Site::new(Etcd::on_full_disks(), Inventory::Nodes);
    let kubeconfig = apply(&site.c, "deploy/overlays/etcd", "nodepulse-etcd");
    let mut first = site.care_as(&kubeconfig, &["--inventory=none"]);
    first.await_log("remove the annotation nodepulse.io/defrag-stopped");
    site.await_condition("DefragDegraded", "DiskError");
    first.kill();
    let [turn] = <[String; 1]>::try_from(actions(&first)).unwrap();
    let second = site.care_as(&kubeconfig, &["--inventory=none"]);
    second.await_log(&format!("defragmentation has stopped at {}", turn.strip_prefix("defragment ").unwrap()));
    assert!(actions(&second).is_empty());

    (1..=3).for_each(|number| std::fs::remove_file(site.etcd.ballast(number)).unwrap());
    site.c.kubectl(&["-n", "kube-system", "annotate", "configmap", STATUS, "nodepulse.io/defrag-stopped-"]);
    site.await_condition("DefragDegraded", "AsExpected");
    // Before 3.5.17 the member that failed needs a restart, which its disk here would not survive.
    until("a turn is tried again", || !actions(&second).is_empty());
}

#[test]
fn a_turn_whose_end_could_not_be_stored_stops_the_next_process_and_so_does_a_stop_that_cannot_be_read() {
    let site = Site::new(Etcd::on_full_disks(), Inventory::Nodes);
    let proxy = Proxy::start(&site.c);
    proxy.rule(|seen| (seen.is_write() && seen.body.contains("no space left")).then_some(Act::Refuse(503)));
    let mut first = site.care_as(&proxy.kubeconfig, &["--inventory=none"]);
    first.await_log("no space left on device");
    first.kill();

    proxy.rule(|seen| seen.is("GET", STATUS).then_some(Act::Refuse(403)));
    let second = site.care_as(&proxy.kubeconfig, &["--inventory=none"]);
    second.await_log("nothing is done");
    proxy.heal();
    second.await_log("its turn did not finish");
    site.await_condition("DefragDegraded", "TurnUnfinished");
    assert_eq!((actions(&first).len(), actions(&second).len()), (1, 0));
}

#[test]
fn a_dry_run_prints_the_whole_plan_and_writes_nothing() {
    let site = Site::new(Etcd::of(3), Inventory::Nodes);
    site.etcd.fragment(8);
    let proxy = Proxy::start(&site.c);
    let mut care = site.care_as(&proxy.kubeconfig, &["--dry-run", "--leader-elect"]);
    care.await_log("the plan has 6 steps");
    care.await_refreshes(8);
    assert_eq!(care.terminate(), Some(0));
    let log = care.log();
    assert_eq!(
        ["Dry run:", " add-hook ", " defragment ", " move-leader "].map(|it| log.matches(it).count()),
        [1, 3, 3, 0]
    );
    assert!(proxy.seen(Seen::is_write).is_empty() && site.etcd.leads(1) && site.etcd.size(2) > 8 << 20);
}

#[test]
fn a_wrong_certificate_degrades_and_changes_nothing_until_the_right_one_is_in_its_place() {
    let site = Site::new(Etcd::start(3, true, &FOR_TESTS), Inventory::Nodes);
    let mine = tempfile::tempdir().unwrap();
    write_certificates(mine.path());
    let files = [("cert", "healthcheck-client.crt"), ("key", "healthcheck-client.key")];
    let flags = files.map(|(flag, file)| format!("--{flag}={}", mine.path().join(file).display()));
    let care = site.care(&[&flags[0], &flags[1]]);
    site.await_condition("MembersDegraded", "RefreshesFail");
    has(&care.log(), "--cert and --key?");
    assert_eq!((care.get("/healthz").0, care.get("/readyz").0, actions(&care)), (200, 503, vec![]));

    files.iter().for_each(|(_, file)| assert!(std::fs::copy(site.etcd.file(file), mine.path().join(file)).is_ok()));
    site.await_condition("MembersDegraded", "AsExpected");
    site.await_hooks(1..=3, true);
    care.ready();
}
