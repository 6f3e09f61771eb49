//! Early replacement (R1 to R5).

use crate::nodes::engine::protocol::FailureKind;

use super::*;

/// Whether `web-a0` is replaced early after its machine's death.
fn is_replaced(upset: impl FnOnce(&mut World)) -> bool {
    let mut w = fleet(&[3]);
    upset(&mut w);
    w.unplug(&["a0"]);
    w.run(45.0);
    w.evicted("web-a0")
}

fn profile(w: &mut World) -> &mut Profile {
    w.server.profiles.get_mut("web-a0").unwrap()
}

fn owner(w: &mut World) -> &mut Owner {
    profile(w).owner.as_mut().unwrap()
}

fn deployment(w: &mut World) -> &mut Deployment {
    owner(w).deployment.as_mut().unwrap()
}

#[test]
fn a_stateless_pod_goes_twenty_seconds_after_the_last_answer_and_a_database_does_not() {
    for settings in [Settings::default(), assist()] {
        let mut w = unstarted(settings, &[3]);
        w.add_database("db", "a0", 300);
        let mut w = started(w);
        let died = w.unplug(&["a0"]);
        w.run(300.0);
        assert_eq!((w.when(died, "replace-early"), w.evicted("web-a0"), w.evicted("db")), (vec![19.5], true, false));
        assert!(!w.is_fenced("a0") && !w.server.pods["web-a0"].force_deleted);
    }
}

#[test]
fn each_rule_excludes_a_pod_and_the_annotation_overrides_only_some() {
    type Rule = fn(&mut World);
    let rules: [(Rule, bool); 13] = [
        (|w| deployment(w).replicas = 1, true),
        (|w| deployment(w).rollout = Rollout::WithoutSurge, true),
        (|w| profile(w).empty_dir_on_disk = Some("cache".into()), true),
        (|w| w.server.endpoints.extend([("alone".into(), "web-a0".into())]), true),
        (
            |w| {
                w.server.endpoints.clear();
                ["web-a1", "web-a2"].iter().for_each(|pod| w.server.remove_pod(pod))
            },
            true,
        ),
        (|w| deployment(w).rollout = Rollout::Recreate, false),
        (|w| owner(w).deployment = None, false),
        (|w| owner(w).leaves_toleration_unset = false, false),
        (|w| w.server.edit_pod("web-a0", |pod| pod.tolerations = for_seconds(301).into()), false),
        (|w| profile(w).owner = Err("forbidden".into()), false),
        (|w| profile(w).tolerates_suspect_taint = true, false),
        (|w| profile(w).protected_by = Some("do-not-disrupt"), false),
        (|w| profile(w).data_volume = Some("data".into()), false),
    ];
    for (position, (rule, is_overridden)) in rules.into_iter().enumerate() {
        let annotated = |w: &mut World| {
            rule(w);
            profile(w).replace_early = Some(true);
        };
        assert_eq!([is_replaced(rule), is_replaced(annotated)], [false, is_overridden], "rule {position}");
    }
    assert_eq!([is_replaced(|_| {}), is_replaced(|w| profile(w).replace_early = Some(false))], [true, false]);
}

#[test]
fn a_read_that_fails_or_a_hold_on_eviction_means_the_ordinary_time() {
    for verb in ["read-owners", "list-services", "suspect"] {
        let mut w = started(unstarted(assist(), &[3]));
        w.network = Box::new(move |action| (action.verb() == verb).then_some(Mishap::Fail(FailureKind::Refusal)));
        w.unplug(&["a0"]);
        w.run(200.0);
        assert!(!w.evicted("web-a0"), "{verb}");
    }
    assert!(!is_replaced(|w| w.server.set_policy(pools("[{name: p, selector: '', evict: false}]"))));
    assert!(!is_replaced(|w| *w = started(unstarted(Settings { eviction_rate: 0.0, ..Settings::default() }, &[3]))));
}

#[test]
fn a_pause_that_only_a_live_read_shows_stops_it() {
    let mut w = fleet(&[3]);
    w.unplug(&["a0"]);
    w.run(15.0);
    w.watch(crate::nodes::engine::tests::server::Kind::Pause).stalled_until = Mono::NEVER;
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w.run(100.0);
    assert_eq!(w.early_writes(), [1, 1, 0]);
}

#[test]
fn a_budget_is_asked_once_and_then_the_ordinary_time_applies() {
    let mut w = fleet(&[3]);
    w.server.budgeted.insert("web-a0".into());
    let died = w.unplug(&["a0"]);
    w.run(30.0);
    let entry = w.report().nodes.remove(0);
    assert_eq!((entry.refusals.len(), &*entry.machine.unwrap().refusals[0].cause), (0, "its budget"));
    w.run(400.0);
    assert_eq!((w.early_writes()[2], w.times(died, is_delete)), (1, vec![349.5]));
}

#[test]
fn a_node_is_emptied_early_once_an_hour_whoever_leads() {
    let mut w = unstarted(Settings::default(), &[3]);
    w.replicas = [true, false].map(|leading| w.replica(w.settings.clone(), leading)).into();
    w.run(100.5);
    for (wait, total) in [(700.0, 1), (3000.0, 1), (0.0, 2)] {
        w.unplug(&["a0"]);
        w.run(30.0);
        assert_eq!(w.early_writes()[2], total);
        w.plug_in(&["a0"]);
        w.run(30.0 + wait);
        w.add_deployment("web", &["a0", "a1"]);
        w.replicas.drain(..w.replicas.len() - 1);
        w.replicas[0].leading = true;
    }
}

#[test]
fn a_tenth_of_a_large_zone_is_replaced_at_the_zones_rate() {
    for (dead, times) in [(6, vec![19.5, 29.5, 39.5]), (7, vec![])] {
        let mut w = unstarted(Settings::default(), &[60]);
        w.checks_plans = false;
        let mut w = started(w);
        let died = w.unplug(&names('a', 0..dead));
        w.run(45.0);
        assert_eq!(w.when(died, "replace-early"), times);
    }
}

#[test]
fn the_last_node_of_a_switch_that_reboots_is_no_lone_loss() {
    let mut w = fleet(&[6]);
    w.unplug(&["a0", "a1"]);
    w.run(9.0);
    w.plug_in(&["a1"]);
    w.run(100.0);
    assert_eq!(w.early_writes(), [1, 1, 0]);
}

#[test]
fn a_node_that_is_not_covered_counts_against_a_lone_loss_and_another_zones_does_not() {
    for (other, replaced) in [("a1", false), ("b0", true)] {
        let mut w = unstarted(Settings::default(), &[3, 3]);
        w.wire(other).drops = true;
        let mut w = started(w);
        w.unplug(&["a0", other]);
        w.run(45.0);
        assert_eq!(w.evicted("web-a0"), replaced);
    }
}

#[test]
fn somebody_elses_eviction_does_not_end_the_hour() {
    let mut w = fleet(&[3]);
    w.unplug(&["a0"]);
    w.run(30.0);
    w.plug_in(&["a0"]);
    w.run(600.0);
    ["api", "drained"].iter().for_each(|app| w.add_deployment(app, &["a0", "a1"]));
    w.unplug(&["a0"]);
    w.run(15.0);
    w.server.edit_pod("drained-a0", |pod| (pod.terminating, pod.disruption_target) = (true, true));
    w.run(25.0);
    assert_eq!(w.early_writes()[2], 1);
}

#[test]
fn a_budget_is_given_time_to_count_a_pod_that_was_just_set_not_ready() {
    let mut w = fleet(&[3]);
    w.server.set_pause(Some(Pause::of_all_nodes(Some(w.wall() + secs(30.0)))));
    let died = w.unplug(&["a0"]);
    w.run(45.0);
    assert_eq!(w.when(died, "replace-early")[0] - w.when(died, "mark-endpoint")[0], 5.0);
}

#[test]
fn half_of_the_workers_are_no_lone_losses_in_whichever_zones() {
    for (zones, evictions) in [(&[2, 2], 0), (&[3, 2], 2)] {
        let mut w = fleet(zones);
        w.unplug(&["a0", "b0"]);
        w.run(45.0);
        assert_eq!(w.early_writes(), [2, 2, evictions]);
    }
}

#[test]
fn the_last_zone_to_come_back_after_a_cut_off_is_no_lone_loss() {
    let mut w = fleet(&[1, 1, 1]);
    w.unplug(&["a0", "b0", "c0"]);
    w.run(15.0);
    w.plug_in(&["b0", "c0"]);
    w.run(30.0);
    assert!(!w.evicted("web-a0"));
}
