use strum::VariantArray;

use crate::model::{ConditionStatus, Effect, Taint};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::Hold;
use crate::nodes::engine::tests::world::{World, for_seconds};

use super::*;

const SAMPLE: &str = include_str!("../../../tests/samples/report-v1.json");

#[test]
fn the_stored_sample_of_v1_opens_whole() {
    let report = Report::parse(SAMPLE.as_bytes()).unwrap();
    assert_eq!(serde_json::to_value(&report).unwrap(), serde_json::from_str::<serde_json::Value>(SAMPLE).unwrap());
    assert_eq!(
        (report.host(), Settings::from(&report.settings)),
        ("cp-1", Settings { fencing: false, witness: false, ..Settings::default() })
    );
}

#[test]
fn a_later_release_may_add_fields_and_values_but_another_version_is_refused() {
    let mut later: serde_json::Value = serde_json::from_str(SAMPLE).unwrap();
    later["added"] = 1.into();
    later["zones"][0]["state"] = "Evacuating".into();
    let node = &mut later["nodes"][0];
    node["added"] = 1.into();
    node["ready"] = "Maybe".into();
    node["hold"] = "fencing".into();
    node["taints"][0]["hold"] = "fencing".into();

    let report = Report::parse(later.to_string().as_bytes()).unwrap();
    assert_eq!(report.zones[0].state, ReportedZoneState::Other);
    assert_eq!(report.nodes[0].ready, Some(ConditionStatus::Other));
    assert_eq!(report.nodes[0].hold, None);
    assert_eq!(report.nodes[0].taints[0].hold, None);
    assert_eq!(report.policy, Report::parse(SAMPLE.as_bytes()).unwrap().policy, "a restart falls back on this copy");

    assert!(Report::parse(SAMPLE.replacen("io/v1", "io/v2", 1).as_bytes()).is_err());
}

#[test]
fn a_hold_has_one_name_in_the_log_the_report_and_the_terminal() {
    for &hold in Hold::VARIANTS {
        assert_eq!(serde_json::to_value(hold).unwrap(), hold.to_string());
    }
}

#[test]
fn a_stored_report_with_the_field_wait_opens_whole() {
    let stored = SAMPLE.replace("\"hold", "\"wait");
    assert_ne!(stored, SAMPLE);
    assert_eq!(Report::parse(stored.as_bytes()), Report::parse(SAMPLE.as_bytes()));
}

#[test]
fn it_fits_a_config_map_with_5000_troubled_nodes_and_says_what_it_left_out() {
    for (name_length, taints, all_500_fit) in [(20, 0, true), (253, 12, false)] {
        let mut w = World::new(Settings::default());
        w.checks_plans = false;
        for number in 0..5000 {
            let name = format!("{number:a>name_length$}");
            w.add_node(&name);
            w.label(&name, "topology.kubernetes.io/zone", &format!("{number:z>63}"));
            w.add_pod(&name, &name, &for_seconds(300));
            w.stall(&[&name]);
            let taint = |at| Taint {
                key: format!("{at:k>316}").into(),
                value: "".into(),
                effect: Effect::NoExecute,
                added: None,
            };
            w.server.edit_node(&name, |node| node.taints.extend((0..taints).map(taint)));
        }
        w.server.set_pause(Some(crate::nodes::config::pause::Pause::of_all_nodes(None)));
        w.release_last();
        w.start();
        w.run(26.0);
        let mut report = w.report();
        report.policy.text = Some("\u{1}".repeat(crate::nodes::config::yaml::LARGEST));
        let json = report.cut_to_size();
        assert!(json.len() < 1 << 20);
        let stored = Report::parse(json.as_bytes()).unwrap();
        assert_eq!(
            (stored.nodes.len() + stored.nodes_omitted, stored.zones.len() + stored.zones_omitted),
            (5000, 5000)
        );
        assert_eq!(stored.nodes.len() == 500, all_500_fit);
        assert!(stored.nodes[0].released, "a release must be confirmable");
    }
}

impl World {
    fn release_last(&mut self) {
        let name = self.server.nodes.keys().last().unwrap().clone();
        self.resume(&name, false);
        self.release(&name);
    }
}
