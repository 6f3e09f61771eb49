use std::time::Duration;

use crate::nodes::config::fencing::agents::Metadata;
use crate::nodes::config::fencing::{Outlet, check};
use crate::nodes::config::yaml::{LARGEST, decode};

use super::*;

const SAMPLE: &str = include_str!("../../../../../tests/samples/fencing-v1.yaml");

fn outlets(text: &str, node: &str) -> Vec<Outlet> {
    parse(&decode(text.as_bytes(), LARGEST).unwrap()).unwrap().groups[0].outlets(node.into()).unwrap()
}

/// The first error of the first group, whose second agent has this metadata.
fn error(text: &str) -> Option<String> {
    let metadata = Metadata::parse(
        r#"noise <?xml version="1.0" ?><resource-agent><parameters>
        <parameter name="action" required="1"><content type="string" default="reboot"/></parameter>
        <parameter name="ip" required="1" obsoletes="ipaddr"/><parameter name="ipaddr" required="1" deprecated="1"/>
        <parameter name="plug" required="1"/><parameter name="username"/><parameter name="password"/>
        <parameter name="method"/><parameter name="ssh"><content type="boolean"/></parameter>
        </parameters></resource-agent>"#,
    );
    let checked = parse(text).and_then(|file| {
        check::group(&file.groups[0], |agent| metadata.as_ref().filter(|_| agent == "fence_apc"))?;
        check::sharing(&file.groups).pop_first().map_or(Ok(()), |(_, error)| Err(error))
    });
    checked.err().map(|error| error.in_file("f"))
}

#[test]
fn the_stored_sample_of_v1_opens_whole_with_its_defaults() {
    let groups = parse(SAMPLE).unwrap().groups;
    let settings = |it: &Group| (it.power_off, it.after, it.power_on, it.max_per_hour);
    assert_eq!(settings(&groups[0]), (true, Some(Duration::from_secs(5)), Some(true), 2));
    assert_eq!(settings(&groups[1]), (false, None, None, 3));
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
        ("hunter2", "abc,hunter2", "17: an option has no value; a secret belongs in paramFiles"),
        ("{password: /etc", "{action: /etc", "12: action is not allowed"),
        ("{password: /etc", "{method: /etc", "12: method is no secret"),
        ("{password: /etc", "{ipport: /etc", "12: ipport is no secret"),
        ("ip: bmc-2.example,", "action: reboot,", "15: action is not allowed"),
        (
            "bmc-2.example, systems_uri: /redfish/v1/Systems/1",
            "bmc-2.example",
            "15: fence_redfish needs systems_uri for db-2",
        ),
        ("ip: bmc-2.example,", "", "15: fence_redfish needs ip for db-2"),
        ("ip: pdu.example,", "", "16: fence_apc needs ip"),
        ("ip: pdu.example", "ip: a, usrname: me", "17: fence_apc has no option usrname; did you mean username?"),
        ("ip: pdu.example", "ip: a, pcmk_host_list: db-1", "17: fence_apc has no option pcmk_host_list"),
        ("ip: pdu.example", "ip: a, ipaddr: b", "17: ip is given twice"),
        ("ip: pdu.example", "ip: a, --ip: b", "17: --ip is given twice"),
        ("ip: pdu.example", "ip: a, ssh: maybe", "17: ssh must be true or false"),
        (
            "ip: pdu.example",
            "ip: a, delay: 5",
            "17: delay is not allowed: a node that returns meanwhile would lose power; set the group's `after`",
        ),
        ("{name}", "{node}", "17: the value of plug has a placeholder"),
        ("{name}", "{{.NodeName}}", "17: the value of plug has a placeholder"),
        ("ssl-insecure: 1", "password_script: /bin/x", "11: password_script is not allowed: name a file in paramFiles"),
        (
            "apc\n    params: {",
            "azure_arm\n    params: {network-fencing: 1, ",
            "17: network_fencing is not allowed: it switches no power",
        ),
        ("ip: bmc-2.example", "ipaddr: bmc-1.example, plug: 2", "15: db-2 has the same device and plug as db-1"),
        ("name: rest", "name: racks", "18: there are two groups"),
        ("kind: Fencing", "kind: Policy", "2: unknown kind"),
    ];
    assert_eq!(error(&SAMPLE.replace("hunter2", "'{hunter2}'")), None);
    for (old, new, expected) in cases {
        let error = error(&SAMPLE.replace(old, new)).unwrap_or_default();
        assert!(error.starts_with(&format!("f:{expected}")) && !error.contains("hunter2"), "{new}: {error}");
    }
}

#[test]
fn an_option_that_the_agent_ignores_or_a_default_does_not_tell_two_machines_apart() {
    for extra in ["plug: 2", "ipport: 443", "redfish_uri: /other"] {
        let shared = SAMPLE.replace("ip: bmc-2.example", &format!("ip: BMC-1.example, {extra}"));
        assert!(error(&shared).unwrap().contains("the same device and plug"), "{extra}");
    }
    assert_eq!(error(&SAMPLE.replace("ip: bmc-2.example", "ip: bmc-1.example, plug: 2, port_as_ip: 1")), None);
}

#[test]
fn lists_of_plugs_must_not_overlap() {
    let with = |second: &str| {
        let nodes = format!("hunter2}}\n    nodes: {{db-1: {{plug: '1,2'}}, db-2: {{plug: '{second}'}}}}");
        error(&SAMPLE.replace("hunter2}", &nodes))
    };
    assert_eq!(
        (with("3,4"), with("3, 2").unwrap().as_str()),
        (None, "f:18: db-2 has the same device and plug as db-1")
    );
}

#[test]
fn leading_dashes_and_older_names_mean_the_same_key() {
    assert_eq!(
        outlets(&SAMPLE.replace("{ip:", "{--ip:").replace("systems_uri", "--systems-uri"), "db-1"),
        outlets(SAMPLE, "db-1")
    );
    let overridden = outlets(&SAMPLE.replace("{username: admin", "{ipaddr: shared, username: admin"), "db-1");
    assert_eq!(overridden, outlets(SAMPLE, "db-1"));
}

#[test]
fn an_agent_whose_off_can_mean_something_else_is_refused_by_name() {
    let cases = [
        ("vmware_rest vmware_soap vmware_vcloud vmware virsh vbox amt", "suspended"),
        ("lpar rhevm apc_snmp tripplite_snmp ilo4_ssh", "unknown"),
        ("ifmib brocade mpath scsi kdump sbd", "switches no power"),
    ];
    for (agent, why) in cases.into_iter().flat_map(|(agents, why)| agents.split(' ').map(move |agent| (agent, why))) {
        let error = error(&SAMPLE.replace("fence_apc", &format!("fence_{agent}"))).unwrap();
        assert!(error.starts_with(&format!("f:16: fence_{agent} is refused")) && error.contains(why), "{error}");
    }
}

#[test]
fn a_devices_own_time_outs_lengthen_our_limits() {
    let slow = SAMPLE.replace("ip: pdu.example", "ip: a, login_timeout: 40, shell_timeout: 7, power_wait: 3");
    assert_eq!(outlets(&slow, "db-3")[0].extra_time(), Duration::from_secs(50));
}
