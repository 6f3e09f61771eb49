//! `etcd run` changes the members of a real etcd, and hooks their hosts on a real API server.

use serde_json::json;

use crate::chart::{is_hook, of_kind, rendered};
use crate::cluster::*;
use crate::etcd_site::{Inventory, PRE_TERMINATE, Site, actions};
use crate::support::etcd::{Etcd, FOR_TESTS};

fn join(site: &mut Site, number: u8) {
    site.add_host(number);
    site.etcd.add_unstarted_learner(number);
    site.etcd.start_member(number);
}

fn replace_the_leader(inventory: Inventory, tls: bool, overlay: Option<&str>) {
    let mut site = Site::new(Etcd::start(3, tls, &FOR_TESTS), inventory);
    let kubeconfig = overlay.map_or(site.c.kubeconfig(), |it| crate::deploy::apply(&site.c, it, "nodepulse-etcd"));
    if overlay.is_some() {
        let flags = crate::deploy::deployed_flags(&site.c, "nodepulse-etcd", &["etcd", "run"]);
        assert_eq!(flags.last().unwrap(), inventory.flag());
    }
    let (care, writers, id) = (site.care_as(&kubeconfig, &QUICK_ELECTION), site.etcd.writers(), site.etcd.id(1));
    site.await_hooks(1..=3, true);
    site.delete_host(1);
    site.await_condition("MembershipBlocked", "NoDesiredCount");
    site.steer(json!({"desiredVoters": "3"}));
    site.await_condition("MembershipBlocked", "AwaitingReplacement");
    assert!(site.hooked(1));

    join(&mut site, 4);
    site.await_hooks([1], false);
    assert_eq!(site.etcd.roster(2), ["etcd-2", "etcd-3", "etcd-4"]);
    assert!((2..=4).all(|number| site.hooked(number)));
    let mut changes: Vec<String> = actions(&care).into_iter().filter(|action| !action.contains("-hook")).collect();
    changes.dedup();
    assert_eq!(changes, ["promote etcd-4", "move-leader etcd-1", "remove etcd-1"]);
    site.etcd.assert_nothing_lost(&writers, &[2, 3, 4]);
    site.c.await_event("cp-4", "EtcdLearnerPromoted", "etcd-4");
    site.c.await_event("cp-1", "EtcdLeaderMoved", "etcd-1");
    site.c.await_event("cp-1", "EtcdMemberRemoved", &format!("etcd-1 ({id:x})"));
    site.await_condition("MembershipBlocked", "AsExpected");
    assert!(!care.get("/metrics").1.contains("etcd-1") && !care.log().contains("forbidden"));
    assert_eq!(care.log().matches("until a replacement is a voter (voters 3, healthy 3, desired 3)").count(), 1);

    site.steer(json!({"releaseHooks": "true"}));
    site.await_hooks(2..=4, false);
}

#[test]
fn the_charts_job_removes_the_hooks_that_an_uninstall_leaves() {
    for (inventory, value) in [(Inventory::Nodes, "nodes"), (Inventory::ClusterApi, "cluster-api")] {
        let site = Site::new(Etcd::of(3), inventory);
        let mut care = site.care(&[]);
        site.await_hooks(1..=3, true);
        assert_eq!(care.terminate(), Some(0));

        let mut hooks = rendered(&[&format!("mode=none,etcd.enabled=true,etcd.inventory={value}")]);
        hooks.retain(|object| is_hook(object) && object["metadata"]["annotations"]["helm.sh/hook"] == "post-delete");
        let file = site.c.file("hooks.json");
        std::fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": hooks}).to_string()).unwrap();
        site.c.kubectl(&["apply", "--validate=strict", "-f", file.to_str().unwrap()]);
        let pod = &of_kind(&hooks, "Job")["spec"]["template"]["spec"];
        let token = site.c.token_of(pod["serviceAccountName"].as_str().unwrap());
        let mut job = binary();
        job.env("KUBECONFIG", site.c.write_kubeconfig(json!({}), json!({"token": token})));
        job.args(items(&pod["containers"][0]["args"]).iter().map(|word| word.as_str().unwrap()));
        until("the job succeeds", || output(&mut job).code == 0);
        assert!((1..=3).all(|number| !site.hooked(number)));
    }
}

#[test]
fn a_node_is_held_until_its_member_is_replaced_with_the_overlays_rights_over_mutual_tls() {
    replace_the_leader(Inventory::Nodes, true, Some("deploy/overlays/etcd-nodes"));
}

#[test]
fn a_cluster_api_machine_is_held_until_its_member_is_replaced_with_the_overlays_rights() {
    replace_the_leader(Inventory::ClusterApi, false, Some("deploy/overlays/etcd-cluster-api"));
}

#[test]
fn an_openshift_machine_is_held_until_its_member_is_replaced() {
    replace_the_leader(Inventory::Openshift, false, None);
}

#[test]
fn killed_after_every_step_it_still_replaces_and_defragments_and_loses_no_write() {
    let mut site = Site::new(Etcd::of(3), Inventory::Nodes);
    site.steer(json!({"desiredVoters": "3"}));
    let first = site.care(&[]);
    site.await_hooks(1..=3, true);
    drop(first);
    join(&mut site, 4);
    site.etcd.fragment(8);
    site.delete_host(1);
    let (writers, mut taken) = (site.etcd.writers(), Vec::new());
    let mut killed_until = |flag: &str, done: &dyn Fn() -> bool| {
        while !done() {
            let mut care = site.care(&["--settle=1m", flag]);
            until("it takes a step", || !actions(&care).is_empty());
            sleep(0.5);
            care.kill();
            taken.extend(actions(&care));
            assert!(taken.len() < 40, "{taken:?}");
        }
    };
    killed_until("--defrag-interval=0", &|| !site.hooked(1));
    killed_until("--defrag-interval=1s", &|| (2..=4).all(|number| site.etcd.size(number) < 4 << 20));
    taken.dedup();
    let kinds: Vec<&str> = taken.iter().map(|action| action.split(' ').next().unwrap()).collect();
    let round = ["defragment"; 3];
    assert_eq!(kinds, [&["add-hook", "promote", "move-leader", "remove", "release-hook"], &round[..]].concat());
    assert_eq!(site.etcd.roster(2), ["etcd-2", "etcd-3", "etcd-4"]);
    site.etcd.assert_nothing_lost(&writers, &[2, 3, 4]);
}

#[test]
fn five_members_shrink_to_three_and_then_a_dead_one_goes_only_with_its_host() {
    let mut site = Site::new(Etcd::of(5), Inventory::Nodes);
    site.steer(json!({"desiredVoters": "5"}));
    let (care, writers) = (site.care(&[]), site.etcd.writers());
    site.await_hooks(1..=5, true);
    [1, 2].into_iter().for_each(|number| site.delete_host(number));
    site.await_condition("MembershipBlocked", "AwaitingReplacement");
    // Its only endpoint is among those that go.
    site.steer(json!({"desiredVoters": "3"}));
    site.await_hooks(1..=2, false);
    assert_eq!(site.etcd.roster(3), ["etcd-3", "etcd-4", "etcd-5"]);

    site.etcd.kill(5);
    site.c.patch(
        &format!("{}/status", node_path("cp-5")),
        MERGE,
        json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
    );
    site.await_condition("MembersHealthy", "Unhealthy");
    care.await_refreshes(10);
    assert_eq!(site.etcd.roster(3).len(), 3);
    site.delete_host(5);
    site.await_hooks([5], false);
    assert_eq!(site.etcd.roster(3), ["etcd-3", "etcd-4"]);
    site.c.await_event("cp-5", "EtcdHookReleased", "it hosts no member");
    has(&care.log(), "the members changed from [");
    site.etcd.assert_nothing_lost(&writers, &[3, 4]);
}

#[test]
fn a_worker_that_takes_a_dead_members_address_neither_keeps_the_member_nor_gets_a_finalizer() {
    let mut site = Site::new(Etcd::of(5), Inventory::Nodes);
    let label = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    (1..=5).for_each(|number| drop(site.c.patch(&site.inventory.host(number), MERGE, label.clone())));
    let care = site.care(&[]);
    site.await_hooks(1..=5, true);
    for (number, old_node_is_gone) in [(5, false), (4, true)] {
        site.etcd.kill(number);
        care.await_log(&format!("127.0.0.{number}:"));
        let addresses = json!([{"type": "InternalIP", "address": format!("127.0.0.{number}")}]);
        let worker = json!({"metadata": {"name": format!("worker-{number}")}, "status": {"addresses": addresses}});
        site.c.create("/api/v1/nodes", worker);
        site.delete_host(number);
        if old_node_is_gone {
            site.c.patch(&site.inventory.host(number), MERGE, json!({"metadata": {"finalizers": null}}));
        }
        until("the dead member is removed", || site.etcd.roster(2).len() == usize::from(number) - 1);
    }
    assert!(!care.log().contains("node/worker"), "{}", care.log());
}

#[test]
fn a_learner_that_never_starts_is_reported_with_a_command_that_frees_its_place() {
    let mut site = Site::new(Etcd::of(3), Inventory::Nodes);
    site.add_host(4);
    site.etcd.add_unstarted_learner(4);
    let care = site.care(&[]);
    site.await_condition("MembershipBlocked", "StuckLearner");
    care.await_log("or run: etcdctl");
    let log = care.log();
    let command: Vec<&str> = log.split_once("or run: etcdctl ").unwrap().1.split(' ').take(3).collect();
    site.etcd.try_ctl(1, &command).unwrap();
    site.await_condition("MembershipBlocked", "AsExpected");
    assert_eq!(site.etcd.roster(1), ["etcd-1", "etcd-2", "etcd-3"]);
}

#[test]
fn machines_that_are_absent_foreign_or_another_owners_remove_nothing() {
    let mut site = Site::new(Etcd::of(3), Inventory::Nodes);
    site.inventory = Inventory::ClusterApi;
    site.add_node(4);
    site.etcd.add_unstarted_learner(4);
    site.etcd.start_member(4);
    let care = site.care(&[]);
    site.await_condition("MembershipBlocked", "NoInventory");
    until("the learner is promoted", || site.etcd.roster(2)[3] == "etcd-4");
    site.etcd.kill(4);
    site.c.patch(&node_path("cp-4"), MERGE, json!({"metadata": {"finalizers": null}}));
    site.c.delete(&node_path("cp-4"));
    care.await_refreshes(8);
    site.install_machines(Inventory::ClusterApi);
    care.await_refreshes(8);

    let mut foreign = site.machine(9);
    foreign["metadata"]["annotations"][format!("{PRE_TERMINATE}/nodepulse")] = "nodepulse".into();
    site.c.create(&site.inventory.machines("kube-public"), foreign.clone());
    drop(care);
    for number in 1..=3 {
        site.c.create(&site.inventory.machines("default"), site.machine(number));
    }
    let care = site.care(&[]);
    care.await_log("the Machines are of several clusters");
    care.await_refreshes(6);
    assert_eq!((actions(&care), site.etcd.roster(2).len()), (vec![], 4));
    drop(care);

    let rival = |value| json!({"metadata": {"annotations": {format!("{PRE_TERMINATE}/kcp-cleanup"): value}}});
    site.c.patch(&site.inventory.host(3), MERGE, rival(json!("")));
    let elsewhere = format!("--machine-kubeconfig={}", site.c.kubeconfig().display());
    let care = site.care(&["--machine-namespace=default", "--machine-selector=tier notin (edge)", &elsewhere]);
    site.await_condition("MembershipBlocked", "OtherOwner");
    care.await_refreshes(6);
    assert_eq!((actions(&care), site.etcd.roster(2).len()), (vec![], 4));

    site.c.patch(&site.inventory.host(3), MERGE, rival(json!(null)));
    until("the dead orphan is removed", || site.etcd.roster(2).len() == 3);
    site.c.await_event("nodepulse-etcd-status", "EtcdMemberRemoved", "etcd-4");
    let untouched = site.c.get(&format!("{}/machine-9", site.inventory.machines("kube-public")));
    assert_eq!(untouched["metadata"]["annotations"], foreign["metadata"]["annotations"]);
}

#[test]
fn machines_of_any_control_plane_provider_are_let_go_and_so_are_those_of_a_cluster_that_is_deleted() {
    let site = Site::new(Etcd::of(3), Inventory::ClusterApi);
    let care = site.care(&[]);
    let owned_by = |version: &str, kind: &str| json!([{"apiVersion": version, "kind": kind, "name": "cp", "uid": "1"}]);
    let (hook, label) = (format!("{PRE_TERMINATE}/rke2-cleanup"), "cluster.x-k8s.io/control-plane-name");
    let signs = [
        (json!({"annotations": {&hook: ""}}), "has the hook rke2-cleanup"),
        (json!({"ownerReferences": owned_by("controlplane.cluster.x-k8s.io/v1beta2", "K3s")}), "belongs to a K3s"),
        (json!({"ownerReferences": owned_by("rke.cattle.io/v1", "RKEControlPlane")}), "belongs to a RKEControlPlane"),
        (json!({"labels": {label: "cp"}}), "has the label"),
    ];
    let no_sign = json!({
        "annotations": {&hook: null}, "labels": {label: null},
        "ownerReferences": owned_by("cluster.x-k8s.io/v1beta1", "Cluster"),
    });
    site.await_hooks(1..=3, true);
    site.delete_host(1);
    site.await_condition("MembershipBlocked", "NoDesiredCount");
    for (sign, words) in signs {
        site.c.patch(&site.inventory.host(2), MERGE, json!({"metadata": sign}));
        care.await_log(&format!("another controller owns membership: machine/machine-2 {words}"));
        site.await_hooks(1..=3, false);
        site.c.patch(&site.inventory.host(2), MERGE, json!({"metadata": no_sign}));
        site.await_hooks(2..=3, true);
    }

    [2, 3].into_iter().for_each(|number| site.delete_host(number));
    site.await_hooks(1..=3, false);
    assert_eq!(site.etcd.roster(2).len(), 3);
}

#[test]
fn a_hook_that_the_schema_drops_is_a_failure_and_starves_nothing() {
    let site = Site::new(Etcd::of(3), Inventory::Openshift);
    let without_hooks = json!({"type": "object"});
    let closed = json!([{"op": "add", "path": "/spec/versions/0/schema/openAPIV3Schema/properties", "value": {"spec": without_hooks}}]);
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/machines.machine.openshift.io";
    site.c.patch(definition, "application/json-patch+json", closed);
    until("the schema applies", || site.c.get(&site.inventory.host(1))["spec"] == json!({}));
    let care = site.care(&[]);
    for number in 1..=3 {
        care.await_log(&format!("machine/machine-{number} failed: the API server took the patch and dropped it"));
    }
}

#[test]
fn under_openshifts_inventory_nothing_is_defragmented_even_without_machines() {
    let mut site = Site::new(Etcd::of(3), Inventory::Nodes);
    site.inventory = Inventory::Openshift;
    site.etcd.fragment(8);
    let care = site.care(&["--quota=9Mi"]);
    site.await_condition("MembershipBlocked", "NoInventory");
    care.await_log("defragmentation is left to OpenShift's etcd operator");
    assert!(actions(&care).is_empty() && (1..=3).all(|number| site.etcd.size(number) > 8 << 20));
}

#[test]
fn a_voter_that_dies_after_a_removal_is_suggested_stops_it() {
    use crate::proxy::{Act, Proxy, Seen};

    let mut site = Site::new(Etcd::of(4), Inventory::Nodes);
    let proxy = Proxy::start(&site.c);
    let care = site.care_as(&proxy.kubeconfig, &[]);
    site.await_hooks(1..=4, true);
    site.delete_host(3);
    site.await_condition("MembershipBlocked", "NoDesiredCount");
    let is_live_read = |seen: &Seen| seen.is("GET", "/api/v1/nodes?") && !seen.path.contains("resourceVersion=0");
    let reads = proxy.count(is_live_read);
    proxy.rule(move |seen| is_live_read(seen).then_some(Act::Delay));
    site.steer(json!({"desiredVoters": "3"}));
    until("the live read has begun", || proxy.count(is_live_read) > reads);
    site.etcd.kill(4);
    proxy.heal();
    site.await_condition("MembershipBlocked", "UnhealthyVoter");
    assert!(actions(&care).iter().all(|action| action.starts_with("add-hook")) && site.hooked(3));
}
