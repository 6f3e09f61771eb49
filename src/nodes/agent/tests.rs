use std::fs;
use std::path::Path;

use tempfile::TempDir;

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
        fs::write(rig.path("script"), format!("#!/bin/sh\ncd \"${{0%/*}}\"\n{script}\n")).unwrap();
        // A file that this process has open for writing may be busy in a child of another test's thread.
        let mut install = std::process::Command::new("install");
        assert!(install.arg(rig.path("script")).arg(rig.path("fence_x")).status().unwrap().success());
        fs::write(rig.path("secret"), "s3cret\n").unwrap();
        let file = format!(
            "apiVersion: nodepulse.io/v1\nkind: Fencing\ngroups:\n- name: g\n  selector: ''\n  devices:\n  \
             - agent: fence_x\n    params: {{plug: '{{name}}', pasword: hunter2, retry: 1}}\n    \
             paramFiles: {{password: {}}}\n",
            rig.path("secret").display()
        );
        fs::write(rig.path("file"), file).unwrap();
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn outlet(&self) -> Outlet {
        setup::load(&self.path("file"), &self.agents).unwrap().groups[0].outlets("db-1").next().unwrap()
    }

    async fn read(&self) -> Result<Power, String> {
        self.agents.read(&self.outlet()).await.map_err(|error| error.to_string())
    }
}

#[tokio::test]
async fn off_needs_both_its_exit_code_and_its_line() {
    let cases = [
        ("echo 'Status: ON'", Some(Power::On)),
        ("printf 'Status: OFF\\r\\n'; exit 2", Some(Power::Off)),
        ("echo 'Status: OFF'; sleep 5 & exit 2", Some(Power::Off)),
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
async fn an_agent_gets_no_argument_and_its_action_last_and_a_secret_as_people_save_it() {
    let rig = Rig::new("echo $# >told; cat >>told");
    for secret in ["s3cret", "s3cret\n", "\u{feff}s3cret\r\n\r\n"] {
        fs::write(rig.path("secret"), secret).unwrap();
        rig.agents.switch(&rig.outlet(), OFF, Instant::now() + SWITCH_WITHIN).await.unwrap();
        let told = fs::read_to_string(rig.path("told")).unwrap();
        assert_eq!(told, "0\npasword=hunter2\nplug=db-1\nretry=1\npassword=s3cret\naction=off\n");
    }
}

#[tokio::test]
async fn a_switch_whose_evidence_has_run_out_is_not_started() {
    let rig = Rig::new("touch ran");
    let too_late = Instant::now() - Duration::from_millis(1);
    assert_eq!(rig.agents.switch(&rig.outlet(), OFF, too_late).await, Err(AgentError::Unsent));
    assert!(!rig.path("ran").exists());
}

#[tokio::test]
async fn a_failure_has_the_agents_words_and_no_value_that_may_be_a_secret() {
    let rig = Rig::new("echo \"2026-03-01 03:00:00,123 ERROR: $(xargs) hunter2 s3cret 1\" >&2; exit 1");
    assert_eq!(
        rig.read().await.unwrap_err(),
        "exit status: 1, ERROR: pasword=*** plug=db-1 retry=*** password=*** action=status *** *** 1"
    );
}

#[tokio::test]
async fn a_flood_of_output_is_cut_at_a_line_and_does_not_block_the_agent() {
    let rig = Rig::new("head -c 16379 /dev/zero | tr '\\0' '\\n'; yes s3cret | head -c 5000000; exit 1");
    assert_eq!(rig.read().await.unwrap_err(), "exit status: 1");
}

#[tokio::test]
async fn an_agent_that_hangs_is_killed_with_its_children() {
    let rig = Rig::new("sleep 600 & echo $! >child; wait");
    let ending = rig.agents.run(&rig.outlet(), "status", Duration::from_secs(2), None).await;
    assert_eq!(ending.err().unwrap().to_string(), "no answer within 2s, so it was killed");
    let stat = Path::new("/proc").join(fs::read_to_string(rig.path("child")).unwrap().trim()).join("stat");
    let ended = async {
        while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(30), ended).await.unwrap();
}

#[test]
fn a_missing_agent_or_a_bad_secret_gets_its_line_and_cause() {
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
        let error = setup::load(&rig.path("file"), &rig.agents).unwrap_err();
        assert!(error.contains(place) && error.contains(cause) && !error.contains("s3cret"), "{error}");
    }
}
