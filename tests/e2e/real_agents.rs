//! The manual's devices, each with its real agent against an emulator on loopback, and every command line traced.
//!
//! `hack/test-image` runs the same from the release's image.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::power::*;

const SECRET: &str = r#"it's-a-"horse"#;

mod platforms;

/// The recipe that has this agent.
fn recipe(agent: &str) -> Value {
    let manual = fs::read_to_string(repository().join("docs/devices.md")).unwrap();
    let examples = manual.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut recipes = examples.map(|text| serde_saphyr::from_str::<Value>(text).unwrap());
    recipes.find(|it| it["fencing"]["groups"][0]["devices"][0]["agent"] == agent).unwrap()
}

fn nodepulse() -> PathBuf {
    std::env::var_os("NODEPULSE_IN_IMAGE").map_or(env!("CARGO_BIN_EXE_nodepulse").into(), PathBuf::from)
}

/// The recipe's devices, aimed at loopback. Their node `db-1` becomes `sim-0`.
fn from_manual(c: &Cluster, agent: &str, port: u16, secret: &str) -> Vec<Value> {
    let mut devices = items(&recipe(agent)["fencing"]["groups"][0]["devices"]).to_vec();
    fs::write(c.file("secret"), secret).unwrap();
    for device in &mut devices {
        device["paramFiles"].as_object_mut().unwrap().values_mut().for_each(|path| *path = json!(c.file("secret")));
        let mut own = device["nodes"]["db-1"].take();
        (own["ip"], own["ipport"]) = (json!("127.0.0.1"), json!(port));
        device["nodes"] = json!({"sim-0": own});
    }
    devices
}

/// It writes down the command line of everything that is run.
fn strace(c: &Cluster) -> Command {
    let mut command = isolated("strace".as_ref());
    command.args(["-Dfqq", "--seccomp-bpf", "-s4096", "-etrace=execve", "-o"]).arg(c.file("commands")).arg(nodepulse());
    command
}

fn traced(c: &Cluster, devices: &[Value]) -> Controller {
    let mut command = strace(c);
    command.env("REQUESTS_CA_BUNDLE", c.file("bundle"));
    let fencing = fencing_file(c, json!({"after": "0s", "devices": devices}));
    c.launch_as(&mut command, &c.kubeconfig(), &[&fencing]).ready()
}

/// The node is cut off, powered off, fenced and powered on. Returns the command lines.
fn fence_and_power_on(c: &Cluster, controller: &Controller) -> String {
    c.fault("sim-0", Fault::Stall);
    until("the machine is on again", || c.fence_record("sim-0")["state"] == "On");
    has(c.fence_record("sim-0")["reason"].as_str().unwrap(), "read Off after a power-off");
    let commands = fs::read_to_string(c.file("commands")).unwrap();
    assert!(!commands.contains("horse") && !controller.log().contains("horse"), "{commands}");
    commands
}

fn free_udp_port() -> u16 {
    std::net::UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn redfish_is_read_without_an_agent_and_switched_by_the_real_one() {
    let c = Cluster::of(3);
    let bmc = Bmc::start(&c, 3);
    let mut devices = from_manual(&c, "fence_redfish", bmc.port, PASSWORD);
    // The emulator has many systems, and sends one's name on to its UUID.
    devices[0]["params"]["systems_uri"] = json!("/redfish/v1/Systems/{name}");
    let controller = traced(&c, &devices);
    c.await_status("fence_redfish fails (untrusted certificate)");
    fs::copy(c.file("certs/apiserver.crt"), c.file("bundle")).unwrap();
    c.await_status("Power device known by its UUID: sim-0.");
    let commands = fence_and_power_on(&c, &controller);
    assert_eq!(commands.matches("execve(\"/usr/sbin/fence_redfish").count(), 3, "its metadata, off and on");
}

/// OpenIPMI's simulator, whose power is the file `power`. It gives its GUID in IPMI's byte order.
fn ipmi_sim(c: &Cluster, port: u16, uuid: &str) -> Process {
    let guid = uuid.parse::<uuid::Uuid>().unwrap().as_u128().swap_bytes();
    let (control, power) = (c.file("control"), c.file("power"));
    fs::write(&power, "1\n").unwrap();
    fs::write(&control, format!("[ $1 = get ] && echo power:$(cat {power:?}) || echo $3 >{power:?}\n")).unwrap();
    let lan = format!(
        "name \"bmc\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\nallowed_auths_admin md5\n\
         guid {guid:032x}\nendlan\nchassis_control \"sh {}\"\nuser 2 true \"admin\" \"it's-a-horse\" admin 10 md5\n",
        control.display()
    );
    fs::write(c.file("lan.conf"), lan).unwrap();
    let board = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n";
    fs::write(c.file("board"), board).unwrap();
    let mut command = isolated("ipmi_sim".as_ref());
    command.arg("-c").arg(c.file("lan.conf")).arg("-f").arg(c.file("board")).arg("-ns").arg(c.file(""));
    Process::start(&mut command, c.file("ipmi.log"))
}

#[test]
fn ipmi_names_its_machine_and_its_password_is_on_no_command_line() {
    let (c, port) = (Cluster::of(3), free_udp_port());
    let _bmc = ipmi_sim(&c, port, &c.uuid_of("sim-0"));
    let controller = traced(&c, &from_manual(&c, "fence_ipmilan", port, "wrong"));
    c.await_status("fence_ipmilan fails (refused login)");
    fs::write(c.file("secret"), "it's-a-horse").unwrap();
    c.await_status("Power device known by its UUID: sim-0.");
    let commands = fence_and_power_on(&c, &controller);
    for words in ["/usr/sbin/fence_ipmilan", r#""power", "off""#, r#""power", "on""#] {
        has(&commands, words);
    }
    assert_eq!(fs::read_to_string(c.file("power")).unwrap(), "1\n");
}

/// net-snmp's server, with the objects of an Eaton ePDU.
fn pdu(c: &Cluster, port: u16) -> Process {
    let quoted = SECRET.replace('"', "\\\"");
    let outlets: String =
        (0..8).map(|it| format!("override -rw .1.3.6.1.4.1.534.6.6.6.1.2.2.1.3.{it} integer 1\n")).collect();
    let config = format!(
        "sysObjectID .1.3.6.1.4.1.534.6.6.6\ncreateUser admin SHA \"{quoted}\" AES \"{quoted}\"\nrwuser admin priv\n\
         rwcommunity a-horse 127.0.0.1\n{outlets}"
    );
    fs::write(c.file("snmpd.conf"), config).unwrap();
    let mut command = Command::new("/usr/sbin/snmpd");
    command
        .env_clear()
        .env("SNMP_PERSISTENT_DIR", c.file("snmp"))
        .args(["-f", "-Lo", "-m", "", "-I", "-smux", "-C", "-c"]);
    let server =
        Process::start(command.arg(c.file("snmpd.conf")).arg(format!("udp:127.0.0.1:{port}")), c.file("snmpd.log"));
    server.await_log("NET-SNMP version");
    server
}

#[test]
fn both_outlets_of_an_snmp_pdu_are_switched_and_no_secret_is_on_a_command_line() {
    let (c, port) = (Cluster::of(3), free_udp_port());
    let _pdu = pdu(&c, port);
    let mut devices = from_manual(&c, "fence_eaton_snmp", port, SECRET);
    fs::write(c.file("community"), "a-horse").unwrap();
    devices[1]["paramFiles"]["community"] = json!(c.file("community"));
    let controller = traced(&c, &devices);
    c.await_trusted(2);
    has(&c.cli(&["fence", "trust", "sim-0", "--reason=tested"]).out, "Vouched for");
    let commands = fence_and_power_on(&c, &controller);
    assert_eq!(commands.matches("execve(\"/usr/bin/snmpset").count(), 4, "each outlet off and on");
}
