//! What needs no cluster: usage, errors, help and `policy check`.

use tempfile::TempDir;

use crate::cluster::*;

#[track_caller]
fn fails(arguments: &[&str], code: i32, words: &str) {
    let result = output(binary().args(arguments));
    assert!(
        result.code == code && result.err.lines().count() == 1 && result.err.contains(words),
        "{arguments:?}: {result:?}"
    );
}

#[test]
fn a_bad_flag_gets_one_line_that_names_it() {
    for flag in [
        "--node-monitor-period=5",
        "--node-monitor-grace-period=-1s",
        "--node-startup-grace-period=0s",
        "--node-eviction-rate=NaN",
        "--secondary-node-eviction-rate=-1",
        "--large-cluster-size-threshold=-1",
        "--unhealthy-zone-threshold=55",
        "--mass-silence-threshold=0",
        "--kube-api-qps=0",
        "--controllers=garbage-collector",
        "--controllers=",
        "--listen=10290",
        "--leader-elect=maybe",
        "--leader-elect-renew-deadline=20s",
        "--leader-elect-resource-name=kube-controller-manager",
        "--log-format=xml",
        "--node-monitor-periods=1s",
    ] {
        fails(&["run", flag], 2, flag.split('=').next().unwrap());
    }
    fails(&["explain", "web"], 2, "expected node/NAME or pod/NAME");
    fails(&["explain", "node/a?b"], 2, "expected lower-case letters");
    fails(&["status", "-l", "a b"], 2, "has no operator");
    fails(&["pause", "--for", "-1h"], 2, "must not be negative");
    fails(&["sim", "--nodes=2", "--zones=3"], 2, "no more zones than nodes");
}

#[test]
fn a_bad_kubeconfig_or_a_port_in_use_gets_one_line_that_names_it() {
    let dir = TempDir::new().unwrap();
    let (file, listen) =
        (dir.path().join("config").display().to_string(), format!("--listen=127.0.0.1:{}", free_port()));
    fails(&["run", &listen], 1, "no cluster is configured");
    fails(&["run", &listen, "--kubeconfig", &file], 1, &format!("kubeconfig {file}: No such file"));
    for content in ["", "users:\n- user: {token: secret\n", "current-context: absent\n"] {
        std::fs::write(&file, content).unwrap();
        fails(&["run", &listen, "--kubeconfig", &file], 1, &format!("kubeconfig {file}: "));
        assert!(!output(binary().args(["status", "--kubeconfig", &file])).err.contains("secret"));
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    fails(&["run", "--listen", &address], 1, &format!("cannot listen on {address}: Address already in use"));
}

#[test]
fn every_command_has_an_example_and_the_plugin_calls_itself_by_its_name() {
    let dir = TempDir::new().unwrap();
    let plugin = dir.path().join("kubectl-nodepulse");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_nodepulse"), &plugin).unwrap();
    for command in
        ["status", "explain", "pause", "resume", "release", "policy check", "run", "sim", "sim clean", "completions"]
    {
        has(&output(binary().args(command.split(' ')).arg("--help")).out, &format!("\n  nodepulse {command}"));
        let mut kubectl = isolated(&program("kubectl"));
        let help = output(kubectl.env("PATH", dir.path()).arg("nodepulse").args(command.split(' ')).arg("--help")).out;
        has(&help, &format!("Usage: kubectl nodepulse {command}"));
        has(&help, &format!("\n  kubectl nodepulse {command}"));
    }
    assert_eq!(output(binary().arg("--version")).out, format!("nodepulse {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        has(&output(binary().args(["completions", shell])).out, "mass-silence-threshold");
    }
}

#[test]
fn policy_check_takes_a_policy_or_its_config_map() {
    let dir = TempDir::new().unwrap();
    let check = |text: &str| {
        std::fs::write(dir.path().join("policy.yaml"), text).unwrap();
        let result = output(binary().current_dir(dir.path()).args(["policy", "check", "policy.yaml"]));
        (result.code, result.err + &result.out)
    };
    let policy = include_str!("../samples/policy-v1.yaml");
    let wrapped = |policy: &str| {
        format!(
            "kind: ConfigMap\nmetadata: {{name: nodepulse}}\ndata:\n  policy.yaml: |\n    {}",
            policy.replace('\n', "\n    ")
        )
    };
    assert_eq!(check(policy), (0, "policy.yaml: valid, 2 pools\n".into()));
    assert_eq!(check(&wrapped(policy).replace('\n', "\r\n")), check(policy));
    let typo = policy.replacen("gracePeriod", "grace", 1);
    assert_eq!(check(&typo), (1, "policy.yaml:6: unknown field \"grace\"; did you mean \"gracePeriod\"?\n".into()));
    has(&check(&wrapped(&typo)).1, "policy.yaml:10: unknown field");
    has(&check(&policy.replace("45s", "34s")).1, "warning: pool cache has a grace of 34s; under 35s");
    assert_eq!(check(&policy.replace("45s", "35s")), check(policy));
    has(&check(&policy.replace("site in (shop, kiosk),!gpu", "''")).1, "so pool cache after it gets none");
    has(&check(&format!("{policy}#{}", " ".repeat(64 << 10))).1, "over the limit of 64 KiB");
    fails(&["policy", "check", "/dev/zero"], 1, "over the limit of 16384 KiB");
    fails(&["policy", "check", "absent.yaml"], 1, "cannot read absent.yaml");
}
