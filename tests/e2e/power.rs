//! Power devices on loopback, for ClusterLabs' real agents.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::*;

pub const PASSWORD: &str = "correct-horse";

/// Writes the fencing file, and returns the flag that names it.
pub fn fencing_file(c: &Cluster, mut group: Value) -> String {
    (group["name"], group["selector"]) = (json!("all"), json!(""));
    let file = json!({"apiVersion": "nodepulse.io/v1", "kind": "Fencing", "groups": [group]});
    fs::write(c.file("fencing.new"), serde_saphyr::to_string(&file).unwrap()).unwrap();
    fs::rename(c.file("fencing.new"), c.file("fencing.yaml")).unwrap();
    format!("--fencing={}", c.file("fencing.yaml").display())
}

/// `fence_dummy` keeps each machine's power in a file.
pub fn dummy(c: &Cluster, nodes: u32) -> Value {
    (0..nodes).for_each(|index| set_power(c, &format!("sim-{index}"), "on"));
    json!({"agent": "fence_dummy", "params": {"status_file": c.file("{name}.power")}})
}

pub fn set_power(c: &Cluster, node: &str, state: &str) {
    fs::write(c.file("power.new"), state).unwrap();
    fs::rename(c.file("power.new"), c.file(&format!("{node}.power"))).unwrap();
}

pub fn power(c: &Cluster, node: &str) -> String {
    fs::read_to_string(c.file(&format!("{node}.power"))).unwrap()
}

/// `sushy-emulator`, with one system for each node.
pub struct Bmc {
    _process: Process,
    pub port: u16,
    /// The nodes' own.
    uuids: Vec<String>,
    password: PathBuf,
}

impl Bmc {
    pub fn start(c: &Cluster, nodes: u32) -> Self {
        let (port, emulator) = (free_port(), tool("sushy-emulator"));
        let hash = format!("import bcrypt; print('admin:' + bcrypt.hashpw(b'{PASSWORD}', bcrypt.gensalt(4)).decode())");
        fs::write(c.file("htpasswd"), output(Command::new(emulator.with_file_name("python3")).args(["-c", &hash])).out)
            .unwrap();
        fs::write(c.file("password"), format!("{PASSWORD}\n")).unwrap();
        let uuids: Vec<String> = (0..nodes).map(|index| c.uuid_of(&format!("sim-{index}"))).collect();
        let system = |(index, uuid)| json!({"uuid": uuid, "name": format!("sim-{index}"), "power_state": "On"});
        let systems: Value = uuids.iter().enumerate().map(system).collect();
        let config = format!(
            "SUSHY_EMULATOR_FAKE_SYSTEMS = {systems}\nSUSHY_EMULATOR_STATE_DIR = {:?}\nSUSHY_EMULATOR_AUTH_FILE = {:?}\n",
            c.file("sushy"),
            c.file("htpasswd")
        );
        fs::write(c.file("sushy.conf"), config).unwrap();
        let mut command = isolated(&emulator);
        command.args(["--fake", "--interface=127.0.0.1", &format!("--port={port}")]);
        for (flag, file) in [
            ("--config", "sushy.conf"),
            ("--ssl-certificate", "certs/apiserver.crt"),
            ("--ssl-key", "certs/apiserver.key"),
        ] {
            command.arg(flag).arg(c.file(file));
        }
        let process = Process::start(&mut command, c.file("sushy.log"));
        process.await_log("Running on");
        Self { _process: process, port, uuids, password: c.file("password") }
    }

    pub fn system(&self, index: usize) -> String {
        format!("/redfish/v1/Systems/{}", self.uuids[index])
    }

    pub fn device(&self) -> Value {
        let nodes: Value =
            (0..self.uuids.len()).map(|it| (format!("sim-{it}"), json!({"systems_uri": self.system(it)}))).collect();
        let params = json!({"ip": "127.0.0.1", "ipport": self.port, "username": "admin", "ssl_insecure": 1});
        json!({"agent": "fence_redfish", "params": params, "paramFiles": {"password": self.password}, "nodes": nodes})
    }

    pub fn power(&self, index: usize) -> String {
        let url = format!("https://127.0.0.1:{}{}", self.port, self.system(index));
        let reply = output(isolated("curl".as_ref()).args(["-sk", "-u", &format!("admin:{PASSWORD}"), &url]));
        serde_json::from_str::<Value>(&reply.out).unwrap()["PowerState"].as_str().unwrap().to_owned()
    }

    pub fn switch_off(&self, index: usize) {
        let url = format!("https://127.0.0.1:{}{}/Actions/ComputerSystem.Reset", self.port, self.system(index));
        let login = format!("admin:{PASSWORD}");
        let curl = ["-skf", "-u", &login, "--json", r#"{"ResetType": "ForceOff"}"#, &url];
        assert_eq!(output(isolated("curl".as_ref()).args(curl)).code, 0);
    }
}

impl Cluster {
    pub fn ledger(&self) -> Value {
        let map = self.find(&format!("{CONFIG_MAPS}/nodepulse-fencing")).unwrap_or_default();
        serde_json::from_str(map["data"]["ledger.json"].as_str().unwrap_or("{}")).unwrap()
    }

    pub fn await_trusted(&self, devices: usize) {
        until("the devices are trusted", || items(&self.ledger()["trusted"]).len() == devices);
    }

    pub fn uuid_of(&self, node: &str) -> String {
        self.node(node)["status"]["nodeInfo"]["systemUUID"].as_str().unwrap().parse::<uuid::Uuid>().unwrap().to_string()
    }

    /// For the first so many nodes, each with one device.
    pub fn vouch(&self, nodes: usize) {
        self.await_trusted(nodes);
        let names: Vec<String> = (0..nodes).map(|index| format!("sim-{index}")).collect();
        has(&output(self.command(&["fence", "trust", "--reason=tested"]).args(names)).out, "Vouched for");
    }

    pub fn is_fenced(&self, node: &str) -> bool {
        self.taints(node).contains(&"out-of-service:NoExecute".to_owned())
    }

    pub fn fence_record(&self, node: &str) -> Value {
        serde_json::from_str(
            self.node(node)["metadata"]["annotations"]["nodepulse.io/fence"].as_str().unwrap_or("null"),
        )
        .unwrap()
    }
}
