use std::time::Duration;

use crate::nodes::config::fencing::Outlet;
use crate::nodes::config::yaml::{LARGEST, decode};

use super::*;

const SAMPLE: &str = include_str!("../../../../../tests/samples/fencing-v1.yaml");

fn outlets(text: &str, node: &str) -> Vec<Outlet> {
    parse(&decode(text.as_bytes(), LARGEST).unwrap()).unwrap().groups[0].outlets(node).collect()
}

#[test]
fn the_stored_sample_of_v1_opens_whole_with_its_defaults() {
    let groups = parse(SAMPLE).unwrap().groups;
    let settings = |it: &Group| (it.power_off, it.after, it.power_on, it.max_per_hour);
    assert_eq!(settings(&groups[0]), (true, Duration::from_secs(5), true, 2));
    assert_eq!(settings(&groups[1]), (false, Duration::ZERO, false, 3));
    let lines = |outlet: &Outlet| {
        let options = outlet.params.iter().chain(outlet.param_files.iter());
        options.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        outlets(SAMPLE, "db-2").iter().map(lines).collect::<Vec<_>>(),
        [
            "ip=bmc-2.example ssl_insecure=1 systems_uri=/redfish/v1/Systems/1 username=admin password=/etc/fence/bmc",
            "ip=pdu.example password=hunter2 plug=db-2"
        ]
    );
    assert_eq!(outlets(SAMPLE, "db-3").len(), 1, "a device with a list of nodes serves no other");
    assert!(!format!("{groups:?}").contains("hunter2"));
}

#[test]
fn the_file_as_people_save_it_means_the_same() {
    let forms = [format!("\u{feff}{SAMPLE}"), SAMPLE.replace('\n', "\r\n"), SAMPLE.replace('\n', "  # why\n\n")];
    for form in forms {
        assert_eq!(outlets(&form, "db-1"), outlets(SAMPLE, "db-1"));
    }
}

#[test]
fn a_value_that_looks_like_a_number_keeps_its_spelling() {
    for value in ["007", "1e3", "0x1F", "1.10", "on"] {
        let outlets = outlets(&SAMPLE.replace("hunter2", value), "db-3");
        assert_eq!(outlets[0].params.get("password").unwrap(), value);
    }
}

#[test]
fn trust_outlasts_a_new_password_but_not_a_new_plug_or_node() {
    let key = |text: &str, uid: &str| outlets(text, "db-3")[0].trust_key(&uid.into());
    assert_eq!(key(SAMPLE, "1"), key(&SAMPLE.replace("password: hunter2", "password: x, power_timeout: 9"), "1"));
    assert_ne!(key(SAMPLE, "1"), key(&SAMPLE.replace("\"{name}\"", "\"x{name}\""), "1"));
    assert_ne!(key(SAMPLE, "1"), key(SAMPLE, "2"));
    assert_eq!(String::from(key(SAMPLE, "1")), "3774e47b3abf0cf2", "stored ledgers hold these");
}

#[test]
fn each_error_gets_its_line_and_cause_and_shows_no_secret() {
    let cases = [
        ("after: 5s", "after: 5", "6: bad after"),
        ("powerOn:", "poweron:", "7: unknown field \"poweron\"; did you mean \"powerOn\"?"),
        ("maxPerHour: 2", "maxPerHour: -1", "8: bad maxPerHour"),
        ("fence_apc", "../bin/sh", "16: bad agent"),
        ("fence_apc", "/usr/sbin/fence_apc", "16: bad agent"),
        ("ip: pdu.example", "action: reboot", "17: action is not allowed"),
        ("ip: pdu.example", "option: reboot", "17: option is not allowed"),
        ("ip: pdu.example", "missing-as-off: 1", "17: missing_as_off is not allowed"),
        ("ip: pdu.example", "method: Cycle", "17: method=cycle is not allowed"),
        ("hunter2", "\"hunter2\\naction=off\"", "17: the value of password has a newline"),
        ("hunter2", "\"hunter2\\raction=off\"", "17: the value of password has a newline"),
        ("password: hunter2", "password=hunter2", "17: an option's name has only"),
        ("hunter2", "abc,hunter2", "17: an option has no value"),
        ("{password: /etc", "{action: /etc", "12: action is not allowed"),
        ("{password: /etc", "{method: /etc", "12: method must be in params"),
        ("ip: bmc-2.example,", "action: reboot,", "15: action is not allowed"),
        (
            "bmc-2.example, systems_uri: /redfish/v1/Systems/1",
            "bmc-2.example",
            "15: fence_redfish needs systems_uri for db-2",
        ),
        ("fence_virsh", "fence_redfish", "22: fence_redfish needs systems_uri"),
        ("ip: bmc-2.example", "ipaddr: bmc-1.example, plug: 2", "15: db-2 has the same device and plug as db-1"),
        ("name: rest", "name: racks", "18: there are two groups"),
        ("kind: Fencing", "kind: Policy", "2: unknown kind"),
    ];
    for (old, new, expected) in cases {
        let error = parse(&SAMPLE.replace(old, new)).unwrap_err().in_file("f");
        assert!(error.starts_with(&format!("f:{expected}")) && !error.contains("hunter2"), "{new}: {error}");
    }
}

#[test]
fn a_plug_that_the_agent_ignores_does_not_tell_two_machines_apart() {
    let shared = SAMPLE.replace("ip: bmc-2.example", "ip: bmc-1.example, plug: 2").replace("redfish\n", "ipmilan\n");
    assert!(parse(&shared).unwrap_err().cause.contains("the same device and plug"));
    assert!(parse(&shared.replace("plug: 2", "plug: 2, port_as_ip: 1")).is_ok());
}
