//! The recipes for clouds and hypervisors, against `platforms.py`.

use std::time::Instant;

use super::*;

/// An emulator with one machine, which is that of `sim-0`.
struct Platform {
    c: Cluster,
    group: Value,
    /// The variables that the recipe sets, and those that keep its agent on loopback.
    env: Vec<(String, String)>,
    _server: Process,
}

impl Platform {
    fn start(agent: &str, state: &str) -> Self {
        let (c, port, mut recipe) = (Cluster::of(3), free_port(), recipe(agent));
        let path = |name: &str| c.file(name).display().to_string();
        fs::write(c.file("state"), state).unwrap();
        fs::write(c.file("secret"), PASSWORD).unwrap();
        let server = if agent == "fence_virsh" { sshd(&c, port) } else { serve(&c, port) };
        let mut group = recipe["fencing"]["groups"][0].take();
        let device = &mut group["devices"][0];
        device["nodes"] = json!({"sim-0": {}});
        device["paramFiles"].as_object_mut().into_iter().flatten().for_each(|(_, file)| *file = json!(path("secret")));
        device.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        if agent != "fence_aws" {
            (device["params"]["ip"], device["params"]["ipport"]) = (json!("127.0.0.1"), json!(port));
        }
        if agent == "fence_virsh" {
            let user = output(Command::new("id").arg("-un")).out;
            (device["params"]["username"], device["params"]["identity_file"]) = (json!(user.trim()), json!(path("id")));
        }
        if let Some(prefix) = group["providerPrefix"].as_str() {
            c.patch(&node_path("sim-0"), MERGE, json!({"spec": {"providerID": format!("{prefix}a/100")}}));
        }
        let own = |it: &Value| match it["name"].as_str().unwrap() {
            name @ "SSH_KNOWN_HOSTS" => (name.to_owned(), path("known_hosts")),
            name => (name.to_owned(), path("certs/apiserver.crt")),
        };
        let mut env: Vec<_> = items(&recipe["extraEnv"]).iter().map(own).collect();
        if agent == "fence_aws" {
            env.extend(aws_on_loopback(&c, port));
        }
        Self { c, group, env, _server: server }
    }

    /// What `fence check --power` says of the machine in this state.
    fn reading(&self, state: &str, env: &[(String, String)]) -> String {
        fs::write(self.c.file("state"), state).unwrap();
        fencing_file(&self.c, self.group.clone());
        let mut check = isolated(&nodepulse());
        check
            .args(["fence", "check", "--power", "--kubeconfig"])
            .arg(self.c.kubeconfig())
            .arg(self.c.file("fencing.yaml"));
        let result = output(check.envs(env.iter().cloned()));
        let row = result.out.lines().find(|line| line.starts_with("sim-0 ")).unwrap_or_else(|| panic!("{result:?}"));
        row.split_whitespace().skip(3).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn assert_reads(&self, table: &[(&str, &str)]) {
        for (state, expected) in table {
            let reading = self.reading(state, &self.env);
            assert!(reading.starts_with(expected), "{state}: {reading}");
        }
    }

    /// It ends with the machine in that state.
    fn assert_needs_its_trust_file(&self, state: &str) {
        assert!(self.reading(state, &[]).starts_with("fails"));
    }

    fn controller(&self, command: &mut Command) -> Controller {
        let fencing = fencing_file(&self.c, self.group.clone());
        let controller =
            self.c.launch_as(command.envs(self.env.iter().cloned()), &self.c.kubeconfig(), &[&fencing]).ready();
        self.c.await_trusted(1);
        if self.group["devices"][0]["params"]["plug"] == "{name}" {
            self.c.vouch(1);
        }
        controller
    }

    fn assert_switches(mut self, on: &str) {
        (self.group["powerOff"], self.group["after"]) = (json!(true), json!("0s"));
        let controller = self.controller(&mut strace(&self.c));
        fence_and_power_on(&self.c, &controller);
        assert_eq!(fs::read_to_string(self.c.file("state")).unwrap(), on);
    }
}

fn script() -> PathBuf {
    repository().join("tests/e2e/platforms.py")
}

fn serve(c: &Cluster, port: u16) -> Process {
    let mut command = isolated("/usr/bin/python3".as_ref());
    command.arg(script()).arg("serve").arg(c.file("state")).arg(port.to_string());
    command.arg(c.file("certs/apiserver.crt")).arg(c.file("certs/apiserver.key"));
    let server = Process::start(&mut command, c.file("platform.log"));
    server.await_log("listening");
    server
}

/// A real SSH server, behind which `virsh` is the emulator.
fn sshd(c: &Cluster, port: u16) -> Process {
    let (dir, script) = (c.file("").display().to_string(), script().display().to_string());
    let setup = format!(
        r#"for key in host id; do ssh-keygen -q -t ed25519 -N '' -f $key; done
        echo "[127.0.0.1]:{port} $(cat host.pub)" >known_hosts
        echo 'exec /usr/bin/python3 {script} virsh {dir}state "$@"' >virsh; chmod +x virsh
        [ $(id -u) != 0 ] || mkdir -p /run/sshd"#
    );
    assert_eq!(output(Command::new("sh").current_dir(&dir).args(["-ec", &setup])).code, 0);
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {dir}host\nAuthorizedKeysFile {dir}id.pub\nStrictModes no\nPidFile none\n\
         PasswordAuthentication no\nKbdInteractiveAuthentication no\nForceCommand PATH={dir}:/usr/bin; eval \"$SSH_ORIGINAL_COMMAND\"\n"
    );
    fs::write(c.file("sshd.conf"), config).unwrap();
    let mut command = isolated("/usr/sbin/sshd".as_ref());
    let server = Process::start(command.arg("-Def").arg(c.file("sshd.conf")), c.file("sshd.log"));
    server.await_log("Server listening");
    server
}

/// An older boto3 reads no variable for its endpoint, so its rules are replaced too. The proxy is a port where nothing listens.
fn aws_on_loopback(c: &Cluster, port: u16) -> Vec<(String, String)> {
    let (url, rules) = (format!("https://127.0.0.1:{port}"), c.file("aws/ec2/2016-11-15"));
    fs::create_dir_all(&rules).unwrap();
    let rule = json!({"type": "endpoint", "conditions": [], "endpoint": {"url": url}});
    let text = json!({"version": "1.0", "parameters": {}, "rules": [rule]}).to_string();
    fs::write(rules.join("endpoint-rule-set-1.json"), text).unwrap();
    let own = json!({"hostname": format!("127.0.0.1:{port}"), "protocols": ["https"], "signatureVersions": ["v4"]});
    let partition = json!({"partition": "aws", "dnsSuffix": "invalid", "regionRegex": ".*", "regions": {}, "defaults": own,
        "services": {"ec2": {"endpoints": {}}}});
    fs::write(c.file("aws/endpoints.json"), json!({"version": 3, "partitions": [partition]}).to_string()).unwrap();
    let env = [
        ("AWS_ENDPOINT_URL", url),
        ("AWS_DATA_PATH", c.file("aws").display().to_string()),
        ("AWS_CA_BUNDLE", c.file("certs/apiserver.crt").display().to_string()),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ("https_proxy", format!("http://127.0.0.1:{}", free_port())),
        ("no_proxy", "127.0.0.1".into()),
    ];
    env.map(|(name, value)| (name.to_owned(), value)).into()
}

#[test]
fn an_ec2_instance_is_off_when_it_is_stopped_or_terminated_and_not_when_it_is_hibernated_or_missing() {
    let aws = Platform::start("fence_aws", "running");
    aws.assert_reads(&[
        ("stopping", "On"),
        ("shutting-down", "On"),
        ("stopped Client.InstanceInitiatedShutdown", "Off"),
        ("stopped Client.UserInitiatedShutdown can-hibernate", "Off"),
        ("stopped Client.UserInitiatedHibernate can-hibernate", "On"),
        ("stopped Server.SpotInstanceShutdown can-hibernate", "On"),
        ("terminated", "Off"),
        ("missing", "fails no such plug"),
        ("running", "On addressed by its identity"),
    ]);
    aws.assert_switches("running");
}

#[test]
fn by_default_an_instance_is_only_read_and_its_node_is_emptied_once_it_has_stopped() {
    let mut aws = Platform::start("fence_aws", "running");
    aws.group["after"] = json!("0s");
    let (c, _controller) = (&aws.c, aws.controller(&mut isolated(&nodepulse())));
    c.add_pod_with(
        "db",
        "sim-0",
        ["nodepulse.io/sim", "node.kubernetes.io/unreachable"]
            .map(|key| json!({"key": key, "operator": "Exists"}))
            .into(),
    );
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    c.await_status("it is never powered off");
    assert_eq!(fs::read_to_string(c.file("state")).unwrap(), "running");
    fs::write(c.file("state"), "stopped Client.InstanceInitiatedShutdown").unwrap();
    let stopped = Instant::now();
    until("the node is empty", || c.find(&pod_path("db")).is_none());
    println!("emptied {:.1?} after the instance stopped", stopped.elapsed());
}

#[test]
fn a_proxmox_machine_is_off_only_when_its_own_host_says_stopped_with_no_lock() {
    let proxmox = Platform::start("fence_pve", "running");
    proxmox.assert_reads(&[
        ("running", "On addressed by its identity"),
        ("stopped", "Off"),
        ("stopped suspended", "On"),
        ("stopped migrate", "On"),
        ("host-is-dead", "fails cannot connect"),
        ("missing", "fails no such plug"),
    ]);
    proxmox.assert_needs_its_trust_file("running");
    proxmox.assert_switches("running");
}

#[test]
fn a_vsphere_machine_that_is_suspended_or_shares_its_name_is_not_off() {
    let vsphere = Platform::start("fence_vmware_rest", "POWERED_ON");
    vsphere.assert_reads(&[
        ("POWERED_ON", "On not known"),
        ("POWERED_OFF", "Off"),
        ("SUSPENDED", "On"),
        ("POWERED_OFF POWERED_ON", "fails no such plug"),
        ("missing", "fails no such plug"),
    ]);
    vsphere.assert_needs_its_trust_file("POWERED_ON");
    vsphere.assert_switches("POWERED_ON");
}

#[test]
fn a_libvirt_domain_that_is_saved_or_has_migrated_is_not_off_and_an_unknown_host_is_not_believed() {
    let libvirt = Platform::start("fence_virsh", "running (booted)");
    libvirt.assert_reads(&[
        ("running (booted)", "On addressed by its identity"),
        ("shut off (shutdown)", "Off"),
        ("in shutdown (user)", "On"),
        ("pmsuspended (unknown)", "On"),
        ("shut off (saved)", "On"),
        ("shut off (migrated)", "On"),
        ("missing", "fails no such plug"),
    ]);
    libvirt.assert_needs_its_trust_file("running (booted)");
    libvirt.assert_switches("running (booted)");
}

#[test]
fn every_agent_that_the_manual_accepts_starts() {
    let manual = fs::read_to_string(repository().join("docs/fencing.md")).unwrap();
    let table = manual.split_once("| Agents, without `fence_` |").unwrap().1.split_once("**Refused:**").unwrap().0;
    let cells = table.rsplit_once('\n').unwrap().0.lines().filter_map(|row| row.split('|').nth(1));
    let agents: Vec<&str> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(agents.len() > 30);
    let group = |agent: &&str| json!({"name": agent.replace('_', "-"), "selector": "", "devices": [{"agent": format!("fence_{agent}"), "params": {"nonsense": "1"}}]});
    let file = json!({"apiVersion": "nodepulse.io/v1", "kind": "Fencing", "groups": agents.iter().map(group).collect::<Value>()});
    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, file.to_string()).unwrap();
    // Only an agent that has given its metadata can be known to lack an option.
    let errors = output(isolated(&nodepulse()).args(["fence", "check"]).arg(path.path())).err;
    agents.iter().for_each(|agent| has(&errors, &format!("fence_{agent} has no option nonsense")));
}
