//! The readiness report and the remedies, against what the engine then does.

use crate::model::{Placement, ReadyPod, Service, Services};
use crate::nodes::engine::tests::fencing::{BMC, racks, started, unstarted};
use crate::nodes::engine::tests::witness::fleet;
use crate::nodes::report::ReportedWitness;
use crate::nodes::status::readiness::{Inventory, Member, Readiness, When, terminal as table};

use super::*;

/// The pod `APP-NODE` belongs to the workload `APP`.
fn readiness(w: &mut World, policy: Option<&str>, is_witnessed: bool) -> Readiness {
    let Reported::Stored(mut report, _) = stored(w, policy) else { unreachable!() };
    report.witness = is_witnessed.then(ReportedWitness::default);
    let app = |pod: &Pod| pod.name.split('-').next().unwrap().to_owned();
    let all = || w.server.pods.values();
    let siblings = |pod: &Pod| {
        all().filter(|it| app(it) == app(pod)).map(|it| (it.node.clone(), it.uid.clone())).collect::<Vec<_>>()
    };
    let member = |pod: &Pod| {
        let mut profile = w.server.profiles.get(&*pod.name)?.clone();
        profile.owner.iter_mut().flat_map(|it| &mut it.deployment).for_each(|it| it.ready_pods = siblings(pod).into());
        let plain = Placement::of(pod.uid.clone());
        let placement = w.server.placements.get(&pod.uid).cloned().unwrap_or(plain);
        Some(Member { pod: pod.clone(), workload: ("set".into(), app(pod)), profile, placement })
    };
    let endpoint = |(node, uid)| ReadyPod { node, uid, has_own_name: false };
    let services =
        all().map(|pod| Service { is_local: false, endpoints: siblings(pod).into_iter().map(endpoint).collect() });
    let inventory = Inventory {
        members: all().filter_map(member).collect(),
        services: Services::new(services.collect(), |_| true),
        ledger: None,
    };
    Readiness::new(&Reported::Stored(report, 1), &survey(w), &inventory, None, w.moment())
}

fn seconds(when: When) -> Option<f64> {
    if let When::After { time, .. } = when { Some(time.as_secs_f64()) } else { None }
}

#[test]
fn its_times_are_the_engines_to_within_a_heartbeat() {
    for pool in ["", "gracePeriod: 2m", "markPods: false", "maxTolerationSeconds: 30", "evict: false"] {
        let mut w = fleet(&[4]);
        let policy = format!("apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{{name: all, selector: '', {pool}}}]");
        w.tell(crate::nodes::engine::Input::Policy(crate::nodes::config::policy::file::parse(&policy).unwrap().into()));
        for (app, nodes) in
            [("three", &["a0", "a1", "a2"][..]), ("one", &["a0"]), ("brief", &["a0", "a1"]), ("stays", &["a0", "a1"])]
        {
            w.add_deployment(app, nodes);
        }
        for node in ["a0", "a1"] {
            w.server.edit_pod(&format!("brief-{node}"), |pod| pod.tolerations = for_seconds(10).into());
            w.server.edit_pod(&format!("stays-{node}"), |pod| pod.tolerations = [tolerates("", None)].into());
        }
        w.run(30.0);
        let report = readiness(&mut w, Some(&policy), true);
        w.unplug(&["a0"]);
        let mut seen = BTreeMap::<_, [Option<f64>; 2]>::new();
        for second in 1..500 {
            w.run(1.0);
            for workload in &report.workloads {
                let name = format!("{}-a0", workload.name);
                let is_gone = w.evicted(&name);
                let [left, replaced] = seen.entry(&workload.name).or_default();
                *left = left.or((is_gone || !w.server.pods[&*name].ready).then_some(f64::from(second)));
                *replaced = replaced.or(is_gone.then_some(f64::from(second)));
            }
        }
        for workload in report.workloads.iter() {
            let said = [workload.times.leaves_services.unwrap(), workload.times.replaced].map(seconds);
            let agree = |(said, seen): (Option<f64>, Option<f64>)| {
                said.zip(seen).map_or(said == seen, |(a, b)| (a - b).abs() <= 10.0)
            };
            assert!(said.into_iter().zip(seen[&workload.name]).all(agree), "{pool}: {workload:?}, but {seen:?}");
        }
        assert_eq!(seen.len(), 5, "with the fleet's own");
    }
}

#[test]
fn a_large_cluster_is_grouped_worst_first() {
    let mut w = fleet(&[3]);
    (0..50).for_each(|number| w.add_deployment(&format!("web{number}"), &["a0", "a1"]));
    w.add_database("log-0", "a0", 300);
    w.tie_down("log-0");
    w.run(1.0);
    let report = readiness(&mut w, None, true);
    let text = table::text(&report, false, false);
    let rows: Vec<&str> = text.lines().filter(|line| line.starts_with("set ")).collect();
    assert!(rows.len() == 2 && rows[0].ends_with("its volume is on a0") && rows[1].contains("and 50 more"), "{text}");
    assert_eq!(table::text(&report, true, false).matches("\nset ").count(), 52);
}

#[test]
fn a_stranded_pod_has_its_remedy_from_the_verdict_on() {
    let remedy = |mut w: World, upset: fn(&mut World)| {
        w.add_database("pg-0", "a0", 300);
        w.run(1.0);
        upset(&mut w);
        w.run(60.0);
        w.report().nodes.iter().flat_map(|node| &node.stranded).find(|it| it.pod == "pg-0").map(|it| it.remedy)
    };
    let unplug = |w: &mut World| _ = w.unplug(&["a0"]);
    let cut = |w: &mut World| _ = w.cut("a0");
    assert_eq!(remedy(fleet(&[3]), |_| {}), None);
    assert_eq!(remedy(fleet(&[3]), unplug), Some(Remedy::Confirm));
    assert_eq!(remedy(fleet(&[3]), |w| w.stall(&["a0"])), Some(Remedy::RestartKubelet));
    assert_eq!(remedy(racks(""), cut), Some(Remedy::AwaitFence));
    assert_eq!(remedy(started(unstarted("powerOff: false", &[BMC])), cut), Some(Remedy::Confirm));
    let local = |w: &mut World| {
        w.tie_down("pg-0");
        w.cut("a0");
    };
    assert_eq!(remedy(racks(""), local), Some(Remedy::BringBack));
    let edited = |edit: fn(&mut Pod)| {
        let mut w = fleet(&[3]);
        w.add_database("pg-0", "a0", 300);
        w.server.edit_pod("pg-0", edit);
        w.unplug(&["a0"]);
        w.run(60.0);
        w.report()
            .nodes
            .iter()
            .flat_map(|node| &node.stranded)
            .map(|it| (it.workload.clone(), it.remedy))
            .next()
            .unwrap()
    };
    assert_eq!(edited(|pod| pod.stateful = false), ("pod shop/pg-0".into(), Remedy::Confirm));
    assert_eq!(edited(|pod| pod.has_data_on_host = true), ("statefulset shop/pg".into(), Remedy::BringBack));
    assert_eq!(edited(|pod| pod.tolerations = [tolerates("", None)].into()).1, Remedy::DeletePod);
}

#[test]
fn nobody_is_told_to_force_a_pod_off_whose_volumes_are_not_read() {
    let mut w = fleet(&[3]);
    w.add_database("pg-0", "a0", 300);
    w.server.edit_pod("pg-0", |pod| pod.tolerations = [tolerates("", None)].into());
    let pod = &w.server.pods["pg-0"];
    for fence_is_on_course in [false, true] {
        let remedies = [None, Some(true), Some(false)].map(|tied| Remedy::of(pod, false, tied, fence_is_on_course));
        assert_eq!(remedies, [Remedy::CheckVolumes, Remedy::BringBack, Remedy::DeletePod]);
    }
}

#[test]
fn replicas_that_must_keep_apart_need_a_node_to_spare() {
    for (nodes, is_replaced) in [(&["a0", "a1", "a2"][..], false), (&["a0", "a1"], true)] {
        let mut w = fleet(&[3]);
        w.add_deployment("api", nodes);
        ["a0", "a1", "a2"].iter().for_each(|node| w.label(node, "host", node));
        for uid in nodes.iter().map(|node| w.server.pods[&*format!("api-{node}")].uid.clone()).collect::<Vec<_>>() {
            w.server.placements.insert(uid.clone(), Placement { apart_by: vec!["host".into()], ..Placement::of(uid) });
        }
        w.run(1.0);
        assert_eq!(readiness(&mut w, None, true).needs_attention(), !is_replaced);
    }
}

#[test]
fn nothing_acts_on_the_death_of_the_only_control_plane() {
    let mut w = fleet(&[3]);
    w.add_deployment("web", &["a0", "a1"]);
    for (node, is_lost) in [("a0", true), ("a2", false)] {
        w.label(node, "node-role.kubernetes.io/control-plane", "");
        w.run(1.0);
        assert_eq!(readiness(&mut w, None, true).needs_attention(), is_lost);
    }
}
