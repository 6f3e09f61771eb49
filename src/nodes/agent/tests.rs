use std::fs;
use std::path::Path;

use tempfile::TempDir;
use tokio::time::sleep;

use crate::base::time::Wall;

use super::*;

const OFF: Switch = Switch::Off { turn: Wall::UNIX_EPOCH };

/// A directory with one agent, and a fencing file that names it and a secret.
struct Rig {
    directory: TempDir,
    agents: Agents,
}

impl Rig {
    fn new(script: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let rig = Self { agents: Agents::new(directory.path().into()), directory };
        rig.install("fence_x", &format!("#!/bin/sh\ncd \"${{0%/*}}\"\ntold=$(cat)\n[ \"$told\" = action=metadata ] && exec cat metadata\n{script}\n"));
        fs::write(rig.path("secret"), "s3cret\n").unwrap();
        let file = format!(
            "apiVersion: nodepulse.io/v1\nkind: Fencing\ngroups:\n- name: g\n  selector: ''\n  devices:\n  \
             - agent: fence_x\n    params: {{plug: '{{name}}', ssl_insecure: false, retry: 0}}\n    \
             paramFiles: {{password: {}}}\n",
            rig.path("secret").display()
        );
        fs::write(rig.path("file"), file).unwrap();
        rig
    }

    /// A file that this process has open for writing may be busy in a child of another test's thread.
    fn install(&self, name: &str, script: &str) {
        fs::write(self.path("script"), script).unwrap();
        let mut install = std::process::Command::new("install");
        assert!(install.arg(self.path("script")).arg(self.path(name)).status().unwrap().success());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    async fn load(&self) -> Result<Outlet, String> {
        let loaded = setup::load(&self.path("file"), &self.agents).await;
        let file = loaded.map_err(|error| setup::in_file(&error, &self.path("file")))?.fencing;
        setup::faults(&file, &self.path("file"))
            .pop()
            .map_or_else(|| Ok(file.groups[0].outlets("db-1".into()).unwrap().remove(0)), Err)
    }

    async fn outlet(&self) -> Outlet {
        self.load().await.unwrap()
    }

    async fn read(&self) -> Result<Power, AgentError> {
        self.agents.read(&self.outlet().await, None).await.map(|state| state.power)
    }

    async fn await_end_of_child(&self) {
        let stat = Path::new("/proc").join(fs::read_to_string(self.path("child")).unwrap().trim()).join("stat");
        let ended = async {
            while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(30), ended).await.unwrap();
    }
}

#[tokio::test]
async fn off_needs_both_its_exit_code_and_its_line() {
    let cases = [
        ("echo 'Status: ON'", Some(Power::On)),
        ("printf 'Status: OFF\\r\\n'; exit 2", Some(Power::Off)),
        ("echo 'Status: OFF'; sleep 5 & exit 2", Some(Power::Off)),
        ("yes noise | head -c 3000000; echo; printf 'Status: OFF'; exit 2", Some(Power::Off)),
        ("echo 'Status: OFF'; yes noise | head -c 3000000; exit 2", Some(Power::Off)),
        ("echo 'Status: ON'; yes noise | head -c 3000000; echo; echo 'Status: OFF'; exit 2", None),
        ("head -c 300000 /dev/zero; echo 'Status: OFF'; exit 2", None),
        ("exit 2", None),
        ("if then", None),
        ("echo 'Status: OFF'", None),
        ("echo 'Status: OFF'; exit 1", None),
        ("echo 'Status: OFF' >&2; exit 2", None),
        ("echo 'Expected Status: OFF'; exit 2", None),
        ("echo 'Status: OFF'; echo 'Status: ON'; exit 2", None),
        ("echo 'Status: OFF'; kill -INT $$", None),
    ];
    for (script, expected) in cases {
        assert_eq!(Rig::new(script).read().await.ok(), expected, "{script}");
    }
}

#[tokio::test]
async fn an_agent_gets_no_argument_and_no_false_switch_but_its_action_last_and_a_secret_as_people_save_it() {
    let rig = Rig::new("echo $# >told; echo \"$told\" >>told");
    for secret in ["s3cret", "s3cret\n", "\u{feff}s3cret\r\n\r\n"] {
        fs::write(rig.path("secret"), secret).unwrap();
        rig.agents.switch(&rig.outlet().await, OFF, Instant::now() + SWITCH_WITHIN).await.unwrap();
        let told = fs::read_to_string(rig.path("told")).unwrap();
        assert_eq!(told, "0\nplug=db-1\nretry=0\npassword=s3cret\naction=off\n");
    }
}

#[tokio::test]
async fn a_switch_whose_evidence_has_run_out_is_not_started() {
    let rig = Rig::new("touch ran");
    let too_late = Instant::now() - Duration::from_millis(1);
    assert_eq!(rig.agents.switch(&rig.outlet().await, OFF, too_late).await, Err(AgentError::Unsent));
    assert!(!rig.path("ran").exists());
}

#[tokio::test]
async fn a_failure_gets_a_class_of_ours_and_its_text_loses_the_secrets_that_we_can_find() {
    let cases = [
        ("Unable to connect/login to fencing device", DeviceError::Login),
        ("SSL certificate problem: self-signed certificate", DeviceError::Certificate),
        ("Connection timed out", DeviceError::Unreachable),
        ("ModuleNotFoundError: No module named boto3", DeviceError::CannotRun),
        ("Unable to obtain correct plug status", DeviceError::NoSuchMachine),
        ("Oops", DeviceError::Other),
    ];
    for (text, class) in cases {
        let failure = Rig::new(&format!("echo '{text} s3cret' >&2; exit 1")).read().await.unwrap_err();
        assert_eq!(failure, AgentError::Failed { class, said: format!("exit status: 1, {text} ***") });
    }
}

#[tokio::test]
async fn an_agent_that_hangs_is_killed_with_its_children() {
    let rig = Rig::new("sleep 600 & echo $! >child; wait");
    let ending = rig.agents.read(&rig.outlet().await, Some(Duration::from_secs(2))).await;
    assert_eq!(ending, Err(AgentError::new(DeviceError::NoAnswer, "")));
    rig.await_end_of_child().await;
}

#[tokio::test]
async fn the_children_that_an_agent_leaves_are_killed() {
    let rig = Rig::new("sleep 600 >/dev/null 2>&1 & echo $! >child");
    assert_eq!(rig.read().await, Ok(Power::On));
    rig.await_end_of_child().await;
}

#[tokio::test]
async fn an_agent_is_refused_for_its_metadata_or_for_what_it_links_to() {
    let rig = Rig::new("");
    let fabric = r#"<resource-agent><actions><action name="on" automatic="1"/><action name="status"/></actions></resource-agent>"#;
    fs::write(rig.path("metadata"), fabric).unwrap();
    assert!(rig.load().await.unwrap_err().contains("fence_x is refused: it switches no power"));
    fs::rename(rig.path("fence_x"), rig.path("fence_virsh")).unwrap();
    std::os::unix::fs::symlink("fence_virsh", rig.path("fence_x")).unwrap();
    assert!(rig.load().await.unwrap_err().contains("fence_virsh is refused"));
}

#[tokio::test]
async fn an_agent_that_crashes_over_its_metadata_is_not_taken_to_have_none() {
    for crash in ["kill -KILL $$", "exit 1\nfrom fencing import *"] {
        let rig = Rig::new("");
        rig.install("fence_x", &format!("#!/bin/sh\n{crash}\n"));
        assert!(rig.load().await.unwrap_err().contains("it crashed when asked for its metadata"), "{crash}");
    }
}

#[tokio::test]
async fn only_a_bmc_that_lacks_the_command_has_no_guid() {
    for (code, has_none) in [("0xc1", true), ("0xc0", false), ("0xc3", false)] {
        let rig = Rig::new("");
        let script =
            format!("#!/bin/sh\ncase $* in *raw*) echo 'rsp={code}' >&2; exit 1; esac\necho Chassis Power is on\n");
        rig.install("fence_ipmilan", &script);
        let device =
            format!("fence_ipmilan\n    params: {{ip: bmc, ipmitool_path: {}, ", rig.path("fence_ipmilan").display());
        let file = fs::read_to_string(rig.path("file")).unwrap();
        fs::write(rig.path("file"), file.replace("fence_x\n    params: {", &device)).unwrap();
        assert_eq!(rig.read().await.is_ok(), has_none, "{code}");
    }
}

#[tokio::test]
async fn a_secret_is_read_once_for_each_load_and_a_fifo_is_not_waited_for() {
    let rig = Rig::new("true");
    let outlet = rig.outlet().await;
    for (name, cause) in [("secret", "is not a regular file"), ("file", "it is empty")] {
        fs::remove_file(rig.path(name)).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(rig.path(name)).status().unwrap().success());
        assert_eq!(rig.agents.read(&outlet, None).await.is_ok(), name == "secret");
        assert!(rig.load().await.unwrap_err().contains(cause));
    }
}

#[tokio::test]
async fn the_charts_values_are_checked_without_the_pods_agents_and_secrets() {
    let rig = Rig::new("");
    let values = "mode: fencing\nfencing:\n  secrets: [bmc]\n  groups:\n  - name: g\n    selector: ''\n    devices:\n    \
                  - {agent: fence_absent, paramFiles: {password: /etc/fence/bmc/password}}\n";
    fs::write(rig.path("file"), values).unwrap();
    assert_eq!(rig.outlet().await.agent, "fence_absent");
    fs::write(rig.path("file"), values.replace("[bmc]", "[pdu]")).unwrap();
    assert!(rig.load().await.unwrap_err().contains(":8: /etc/fence/bmc/password is not mounted: add bmc to"));
}

#[tokio::test]
async fn a_password_in_the_place_of_its_path_is_not_repeated() {
    let rig = Rig::new("");
    let file = fs::read_to_string(rig.path("file")).unwrap();
    for password in ["s3cret", "/s3cret", "s3cret/s3cret"] {
        fs::write(rig.path("file"), file.replace(rig.path("secret").to_str().unwrap(), password)).unwrap();
        let error = rig.load().await.unwrap_err();
        assert!(error.contains(":9: cannot read") && !error.contains("s3cret"), "{error}");
    }
}

#[tokio::test]
async fn a_missing_agent_or_a_bad_secret_gets_its_line_and_cause() {
    let cases = [
        ("fence_x", None, ":7: cannot run", "No such file"),
        ("secret", None, ":9: cannot read", "No such file"),
        ("secret", Some("\n".to_owned()), ":9: ", "is empty"),
        ("secret", Some("s3cret\naction=off".to_owned()), ":9: ", "several lines"),
        ("secret", Some("s3cret".repeat(9999)), ":9: ", "over the limit"),
        ("file", None, "file: cannot read it", "No such file"),
    ];
    for (name, content, place, cause) in cases {
        let rig = Rig::new("");
        fs::remove_file(rig.path(name)).unwrap();
        content.inspect(|content| fs::write(rig.path(name), content).unwrap());
        let error = rig.load().await.unwrap_err();
        assert!(error.contains(place) && error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
