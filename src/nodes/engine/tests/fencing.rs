//! Fencing, rule by rule, with the default timings. `simulation` mixes the faults.

pub mod simulation;

use std::sync::Arc;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::fencing::file;
use crate::nodes::config::ledger::Ledger;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::settings::Settings;
use crate::nodes::daemon::requests::patch_node;
use crate::nodes::engine::protocol::{Action, FailureKind, NodePatch, PlacedTaint, Power};

use super::machines::{BOOT, OWN_HOST, Quirk};
use super::steering::pools;
use super::world::*;

const BMC: &str = "{agent: bmc, params: {plug: '{name}'}}";
const PDU: &str = "{agent: pdu, params: {plug: '{name}'}}";

type Change = fn(&mut World);

impl World {
    pub fn set_fencing(&mut self, groups: &str) {
        let text = format!("apiVersion: nodepulse.io/v1\nkind: Fencing\ngroups: {groups}");
        self.machines.file = Some(Arc::new(file::parse(&text).unwrap()));
    }

    pub fn add_machine(&mut self, name: &str) {
        self.machines.add(name);
        self.add_node(name);
    }

    pub fn power(&mut self, name: &str, to: Power) {
        self.machines.switch(name, to, self.now);
    }

    pub fn is_fenced(&self, name: &str) -> bool {
        self.server.nodes[name].out_of_service().is_some()
    }

    /// Just after a heartbeat. Returns the time.
    fn kill(&mut self, name: &str) -> Mono {
        self.resume(name, true);
        self.power(name, Power::Off);
        self.now
    }

    fn cut(&mut self, name: &str) -> Mono {
        self.resume(name, true);
        self.machines.get(name).is_cut = true;
        self.now
    }

    fn when(&self, since: Mono, verb: &str) -> Vec<f64> {
        self.times(since, |action| action.verb() == verb)
    }

    fn fence(&mut self, name: &str) -> String {
        let entry = self.report().nodes.into_iter().find(|entry| entry.name == name).unwrap();
        entry.fence.map(|fence| format!("{}: {}", fence.state, fence.detail)).unwrap_or_default()
    }

    #[track_caller]
    fn assert_fence(&mut self, name: &str, state: &str, words: &str) {
        let shown = self.fence(name);
        assert!(shown.starts_with(state) && shown.contains(words), "{shown}");
    }

    fn confirm(&mut self, name: &str) {
        let node = &self.server.nodes[name];
        let mut record = FenceRecord::new(FenceState::Off, node, self.stamp().unwrap(), "admin", "unplugged".into());
        record.confirmed = true;
        let earlier =
            node.out_of_service().map(|position| PlacedTaint { position, taint: node.taints[position].clone() });
        let write = patch_node(
            &node.into(),
            &NodePatch { remove: earlier.into_iter().collect(), ..NodePatch::fence(node, record) },
        );
        assert!(self.server.apply(&write));
    }
}

/// Eight workers, of which `a0` has a database and a DaemonSet's pod. Nothing runs yet.
fn unstarted(options: &str, devices: &[&str]) -> World {
    let mut w = World::new(Settings::default());
    w.set_fencing(&format!("[{{name: all, selector: '', devices: [{}], {options}}}]", devices.join(", ")));
    (0..8).for_each(|index| w.add_machine(&format!("a{index}")));
    w.add_pod("db", "a0", &for_seconds(300));
    w.add_pod("agent", "a0", &[tolerates("", None)]);
    w
}

fn started(mut w: World) -> World {
    w.start();
    w.run(100.5);
    w
}

fn racks(options: &str) -> World {
    started(unstarted(options, &[BMC]))
}

#[test]
fn a_machine_that_is_off_is_emptied_at_its_first_missed_renewal() {
    let mut w = racks("");
    let died = w.kill("a0");
    w.run(16.0);
    assert_eq!([w.when(died, "mark-unknown"), w.when(died, "fence"), w.when(died, "evict")], [[15.2]; 3]);
    assert!(!w.server.pods.contains_key("db") && !w.evicted("agent") && !w.pod_ready("agent"));
    w.run(3600.0);
    w.assert_fence("a0", "off", "it is empty");
    assert!(w.when(died, "power-off").is_empty() && w.when(died, "power-on").is_empty());
}

#[test]
fn a_healthy_cluster_has_each_device_read_hourly_and_its_ledger_left_alone() {
    let mut w = racks("");
    let settled = w.now;
    w.run(7200.0);
    let since: Vec<_> = w.sent.iter().filter(|(at, _)| *at >= settled).map(|(_, action)| action.verb()).collect();
    assert_eq!(since, ["read-power"; 16]);
}

#[test]
fn a_machine_that_is_cut_off_is_powered_off_after_its_verdict_and_the_wait() {
    for (options, off) in [("", 50.2), ("after: 20s", 70.2)] {
        let mut w = racks(options);
        let cut = w.cut("a0");
        w.run(80.0);
        assert_eq!((w.when(cut, "mark-unknown"), w.when(cut, "power-off")), (vec![50.0], vec![off]));
        assert!(w.when(cut, "evict")[0] < off + 1.0 && !w.server.pods.contains_key("db"));
    }
}

#[test]
fn some_nodes_are_never_powered_off_but_are_fenced_once_they_are_off() {
    let cases: [(&str, &str, Change, &str); 4] = [
        ("powerOff: false", "a0", |_| {}, "powerOff: false"),
        ("", "a0", |w| w.label("a0", "node-role.kubernetes.io/control-plane", ""), "control plane"),
        ("", "a0", |w| w.server.edit_node("a0", |node| node.unschedulable = true), "cordoned"),
        ("", OWN_HOST, |w| w.add_machine(OWN_HOST), "the controller runs on it"),
    ];
    for (options, name, prepare, words) in cases {
        let mut w = racks(options);
        prepare(&mut w);
        w.run(30.0);
        let cut = w.cut(name);
        w.run(200.0);
        w.assert_fence(name, "watching", words);
        assert!(w.when(cut, "power-off").is_empty() && !w.is_fenced(name));
        w.power(name, Power::Off);
        w.run(3.0);
        assert!(w.is_fenced(name), "{words}");
    }
}

#[test]
fn a_device_that_hangs_errs_or_lies_leaves_the_node_to_the_ordinary_rules() {
    for (quirk, words) in [(Quirk::Hangs, "no answer"), (Quirk::Errs, "cannot log in"), (Quirk::Lies, "still reads On")]
    {
        let mut w = racks("");
        w.machines.set_quirk("bmc", "a0", quirk);
        let cut = w.cut("a0");
        w.run(400.0);
        assert_eq!((w.when(cut, "mark-unknown"), w.when(cut, "evict")), (vec![50.0], vec![350.0]));
        assert!(!w.is_fenced("a0") && w.server.pods["db"].terminating);
        w.assert_fence("a0", "failing", words);
        w.machines.quirks.clear();
        w.run(700.0);
        assert!(!w.server.pods.contains_key("db"), "{words}");
    }
}

#[test]
fn the_next_device_serves_when_the_first_fails() {
    for (quirk, is_cut, within) in [(Quirk::Hangs, false, 16.0), (Quirk::Hangs, true, 52.0), (Quirk::Lies, true, 67.0)]
    {
        let mut w = started(unstarted("", &[BMC, PDU]));
        w.machines.set_quirk("bmc", "a0", quirk.clone());
        _ = if is_cut { w.cut("a0") } else { w.kill("a0") };
        w.run(within);
        assert!(!w.server.pods.contains_key("db"), "{quirk:?} {is_cut}: {}", w.fence("a0"));
    }
}

#[test]
fn proof_passes_a_mass_silence_and_silence_powers_nothing_off() {
    let mut w = racks("");
    let began = w.kill("a0");
    (1..8).for_each(|index| _ = w.cut(&format!("a{index}")));
    w.run(600.0);
    w.assert_fence("a1", "held", "mass-silence");
    w.add_pod("late", "a2", &for_seconds(300));
    w.power("a2", Power::Off);
    w.run(3.0);
    assert!(w.when(began, "power-off").is_empty() && w.evicted("db") && w.evicted("late"));
}

#[test]
fn a_pause_and_a_pool_that_keeps_its_pods_hold_even_proof() {
    let holds: [(Change, &str); 2] = [
        (|w| w.server.set_pause(Some(Pause::of_all_nodes(None))), "paused"),
        (|w| w.server.set_policy(pools("[{name: kept, selector: '', evict: false}]")), "policy"),
    ];
    for (hold, words) in holds {
        let mut w = racks("");
        hold(&mut w);
        let began = w.kill("a0");
        w.cut("a1");
        w.run(400.0);
        assert!(!w.is_fenced("a0") && !w.evicted("db") && w.when(began, "power-off").is_empty());
        w.assert_fence("a0", "held", words);
        w.server.set_pause(None);
        w.server.set_policy(Default::default());
        w.run(30.0);
        assert!(w.is_fenced("a0") && w.is_fenced("a1") && w.evicted("db"));
    }
}

#[test]
fn a_node_comes_back_only_when_it_is_empty_and_has_booted() {
    let mut w = racks("powerOn: true");
    w.server.attachments.push(VolumeAttachment { node: "a0".into() });
    let died = w.kill("a0");
    w.run(200.0);
    w.assert_fence("a0", "powering-on", "1 VolumeAttachment left");
    assert!(w.when(died, "power-on").is_empty());
    w.server.attachments.clear();
    w.run(BOOT - 1.0);
    assert!(w.machines.all["a0"].is_on && w.is_fenced("a0"));
    w.run(10.0);
    assert_eq!((w.taints("a0"), w.fence("a0")), (vec![], String::new()));
    assert!(w.server.nodes["a0"].fence.is_none() && w.server.ledger().distrusted.is_empty());
    w.run(60.0);
    w.kill("a0");
    w.run(16.0);
    assert!(w.is_fenced("a0"), "its device is still trusted");
}

#[test]
fn a_lift_that_is_stuck_is_shown_and_not_forced() {
    let mut w = racks("");
    w.server.attachments.push(VolumeAttachment { node: "a0".into() });
    w.kill("a0");
    w.run(30.0);
    w.power("a0", Power::On);
    w.run(3600.0);
    w.assert_fence("a0", "returning", "1 VolumeAttachment left");
    w.server.attachments.clear();
    w.run(4.0);
    assert!(!w.is_fenced("a0"));
}

#[test]
fn the_budget_and_the_latch_outlast_a_restart() {
    let mut w = racks("maxPerHour: 2");
    let began = w.cut("a0");
    w.cut("a1");
    w.cut("a2");
    w.run(100.0);
    w.start();
    w.run(3400.0);
    w.assert_fence("a2", "held", "maxPerHour of 2");
    assert_eq!(w.when(began, "power-off").len(), 2);
    w.run(300.0);
    assert!(w.is_fenced("a2"));

    let mut w = racks("powerOn: true, maxPerHour: 9");
    for _ in 0..3 {
        w.cut("a0");
        w.run(100.0);
        w.machines.get("a0").is_cut = !w.is_fenced("a0");
        w.start();
        w.run(100.0);
    }
    w.assert_fence("a0", "held", "latched");
    w.machines.reset_at = Some(w.now);
    w.server.set_ledger(Ledger { latched: Default::default(), ..w.server.ledger() });
    w.run(3.0);
    assert_eq!(w.when(Mono::START, "power-off").len(), 3);
}

#[test]
fn a_device_that_reads_off_for_a_node_that_is_heard_is_never_believed() {
    let mut w = unstarted("", &[BMC]);
    w.machines.add("spare");
    w.power("spare", Power::Off);
    w.machines.set_quirk("bmc", "a0", Quirk::Miswired("spare".into()));
    let mut w = started(w);
    w.assert_fence("a0", "untrusted", "reads Off");
    let cut = w.cut("a0");
    w.run(200.0);
    assert!(!w.is_fenced("a0") && w.when(cut, "mark-unknown") == [50.0]);
}

#[test]
fn a_fenced_node_that_posts_from_its_old_boot_halts_all_fencing_until_a_reset() {
    let mut w = unstarted("", &[BMC]);
    w.machines.add("spare");
    w.machines.set_quirk("bmc", "a0", Quirk::Miswired("spare".into()));
    w.label("a0", super::oracle::MISWIRED_LABEL, "");
    let mut w = started(w);
    w.cut("a0");
    w.run(60.0);
    w.machines.get("a0").is_cut = false;
    w.run(15.0);
    w.start();
    w.kill("a1");
    w.run(200.0);
    w.assert_fence("a0", "running", "had not been off");
    w.assert_fence("a1", "held", "halted");
    w.server.set_ledger(Ledger { halt: None, ..w.server.ledger() });
    w.run(30.0);
    assert!(w.is_fenced("a0") && w.is_fenced("a1") && w.server.ledger().halt.is_none());
}

#[test]
fn a_successor_finishes_from_any_step() {
    let steps = ["store-ledger", "record-fence", "power-off", "fence", "mark-disrupted", "evict", "power-on"];
    for step in steps {
        let mut w = racks("powerOn: true");
        let cut = w.cut("a0");
        w.run(49.9);
        while w.when(cut, step).is_empty() {
            w.step();
        }
        w.start();
        w.run(200.0);
        w.machines.get("a0").is_cut = false;
        w.run(60.0);
        assert!(w.evicted("db") && !w.is_fenced("a0") && *w.machines.boot_id("a0") == *"boot-2", "after {step}");
    }
}

#[test]
fn a_record_that_a_kubelet_wrote_proves_nothing() {
    let mut w = racks("powerOff: false");
    let mut record = FenceRecord::new(FenceState::Off, &w.server.nodes["a0"], w.stamp().unwrap(), "me", String::new());
    record.confirmed = true;
    w.cut("a0");
    w.run(51.0);
    w.server.edit_node("a0", |node| (node.has_annotations, node.fence) = (true, Some(record.into())));
    w.start();
    w.run(200.0);
    assert!(!w.is_fenced("a0") && !w.evicted("db"));
}

fn without_a_file() -> World {
    let mut w = unstarted("", &[BMC]);
    w.machines.file = None;
    let mut w = started(w);
    w.kill("a0");
    w.run(60.0);
    w.server.set_pause(Some(Pause::of_all_nodes(None)));
    w
}

#[test]
fn a_persons_word_needs_no_device_and_passes_a_pause() {
    let mut w = without_a_file();
    assert!(!w.is_fenced("a0"));
    w.confirm("a0");
    w.run(0.1);
    assert!(!w.server.pods.contains_key("db"));
    w.assert_fence("a0", "off", "confirmed by admin: unplugged");
    w.power("a0", Power::On);
    w.run(BOOT + 1.0);
    assert!(!w.is_fenced("a0"));
}

#[test]
fn somebody_elses_taint_is_finished_unless_paused_and_never_lifted() {
    let mut w = without_a_file();
    w.taint("a0", OUT_OF_SERVICE);
    w.run(60.0);
    assert!(!w.evicted("db"));
    w.server.set_pause(None);
    w.run(0.1);
    assert!(!w.server.pods.contains_key("db"));
    w.power("a0", Power::On);
    w.run(600.0);
    w.assert_fence("a0", "returning", "somebody else");
}

#[test]
fn beside_stock_it_writes_only_to_a_node_that_is_off_and_marks_its_pods() {
    let mut w = unstarted("powerOff: false", &[BMC]);
    w.settings = Settings { lifecycle: false, eviction: false, ..Settings::default() };
    w.add_pod("web", "a1", &[]);
    let mut w = started(w);
    let began = w.kill("a0");
    w.cut("a1");
    w.taint("a1", "maintenance");
    w.run(400.0);
    let writes = w.landed.iter().filter(|(at, _)| *at >= began).map(|(_, it)| format!("{} {}", it.verb(), it.object()));
    let mut writes: Vec<String> = writes.filter(|write| write != "mark-not-ready pod/shop/db").collect();
    writes.sort();
    let expected = [
        "evict pod/shop/db",
        "fence node/a0",
        "mark-disrupted pod/shop/db",
        "mark-not-ready pod/shop/agent",
        "mark-unknown node/a0",
    ];
    assert_eq!(writes, expected);
    assert_eq!(w.taints("a0"), ["out-of-service=nodeshutdown:NoExecute"]);
}

#[test]
fn a_dry_run_reads_devices_and_switches_none() {
    let mut w = unstarted("powerOn: true", &[BMC]);
    let settings =
        [Settings { fencing: false, ..Settings::default() }, Settings { dry_run: true, ..Settings::default() }];
    w.replicas = settings.map(|settings| w.replica(settings, true)).into();
    w.run(100.5);
    w.kill("a0");
    w.cut("a1");
    w.run(600.0);
    let told = |verb: &str| w.sent.iter().filter(|(_, action)| action.verb() == verb).count();
    assert_eq!([told("fence"), told("power-off"), told("power-on")], [1, 1, 0]);
    let is_fencing =
        |action: &Action| action.is_fence_write() || matches!(action, Action::SwitchPower(..) | Action::StoreLedger(_));
    assert!(w.times(Mono::START, is_fencing).is_empty() && w.machines.all["a1"].is_on);
}

#[test]
fn a_failed_reading_does_not_cancel_a_power_on() {
    let mut w = started(unstarted("powerOn: true", &[BMC, PDU]));
    w.machines.add("socket");
    w.machines.set_quirk("pdu", "a0", Quirk::Miswired("socket".into()));
    w.server.attachments.push(VolumeAttachment { node: "a0".into() });
    w.kill("a0");
    w.run(20.0);
    w.machines.set_quirk("bmc", "a0", Quirk::Errs);
    w.run(10.0);
    w.machines.quirks.retain(|(agent, _), _| agent == "pdu");
    w.server.attachments.clear();
    w.run(40.0);
    assert!(w.machines.all["a0"].is_on);
}

#[test]
fn a_second_confirmation_counts_as_the_first_did() {
    let mut w = without_a_file();
    w.confirm("a0");
    w.add_pod("held", "a0", &[tolerates("", Some(90))]);
    w.power("a0", Power::On);
    w.run(BOOT + 1.0);
    w.kill("a0");
    w.add_pod("late", "a0", &[]);
    w.run(60.0);
    w.confirm("a0");
    w.run(0.1);
    assert!(!w.server.pods.contains_key("late"));
}

#[test]
fn a_machine_that_was_off_gets_time_to_boot() {
    for restarts in [false, true] {
        let mut w = racks("");
        let died = w.kill("a0");
        w.run(200.0);
        w.machines.get("a0").is_cut = true;
        w.power("a0", Power::On);
        w.untaint("a0", OUT_OF_SERVICE);
        if restarts {
            w.start();
        }
        w.run(590.0);
        w.assert_fence("a0", "watching", "booting");
        assert!(w.when(died, "power-off").is_empty());
        w.run(20.0);
        assert!(w.is_fenced("a0"));
    }
}

fn beside_a_stock_that_does_nothing() -> World {
    let mut w = unstarted("", &[BMC]);
    w.settings = Settings { lifecycle: false, eviction: false, ..Settings::default() };
    started(w)
}

#[test]
fn beside_stock_a_power_off_waits_for_stocks_taint() {
    let mut w = beside_a_stock_that_does_nothing();
    w.cut("a0");
    w.run(50.0);
    w.server.edit_node("a0", |node| node.ready.as_mut().unwrap().status = ConditionStatus::Unknown);
    w.run(100.0);
    assert!(w.machines.all["a0"].is_on);
    w.taint("a0", UNREACHABLE);
    w.run(1.0);
    assert!(w.is_fenced("a0"));
}

#[test]
fn beside_stock_our_verdict_is_followed_by_marks_though_the_taint_is_refused() {
    let mut w = beside_a_stock_that_does_nothing();
    w.network = Box::new(|action| (action.verb() == "fence").then_some(Mishap::Fail(FailureKind::Refusal)));
    w.kill("a0");
    w.run(26.0);
    assert!(!w.is_fenced("a0") && !w.pod_ready("db"));
}
