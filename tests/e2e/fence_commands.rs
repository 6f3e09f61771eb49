//! `nodepulse fence confirm` and `nodepulse fence check`.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::power::*;

fn confirm(c: &Cluster, more: &[&str]) -> Output {
    c.cli(&[&["fence", "confirm", "--reason=pulled \u{1b}its plug"], more].concat())
}

fn add_database(c: &Cluster) {
    c.add_pod_with("db", "sim-0", json!([{"key": "nodepulse.io/sim", "operator": "Exists"}]));
}

/// Runs the command on a terminal, and types the answer.
fn confirm_at_a_terminal(c: &Cluster, answer: &str) -> String {
    let script = "import os, pty, sys; pty.spawn(sys.argv[2:], stdin_read=lambda _, keys=[b'', sys.argv[1].encode()]: keys.pop())";
    let mut command = isolated("/usr/bin/python3".as_ref());
    command.env("KUBECONFIG", c.kubeconfig()).args(["-c", script, answer, env!("CARGO_BIN_EXE_nodepulse")]);
    output(command.args(["fence", "confirm", "sim-0", "--reason=unplugged"])).out
}

#[test]
fn confirm_refuses_a_node_that_lives_and_passes_a_pause_for_one_that_is_silent() {
    let c = Cluster::of(4);
    let _controller = c.controller(&[]);
    add_database(&c);
    c.fault("sim-1", Fault::NotReady);
    c.fault("sim-0", Fault::Stall);
    c.await_taints("sim-0", &UNREACHABLE_BOTH);
    has(&c.cli(&["pause"]).out, "confirmed by");
    for (other, words) in
        [("sim-1", "node sim-1 was heard"), ("sim-2", "node sim-2 is Ready"), ("typo", "node typo not found")]
    {
        let refused = confirm(&c, &["--yes", "sim-0", other]);
        assert!(refused.code == 1 && refused.err.contains(words), "{refused:?}");
    }
    has(&confirm(&c, &["sim-0"]).err, "--yes is needed");
    let declined = confirm_at_a_terminal(&c, "n\n");
    assert!(declined.contains("default/db") && declined.contains("nothing is fenced"), "{declined}");
    assert!(!c.is_fenced("sim-0") && c.fence_record("sim-0").is_null());

    has(&confirm_at_a_terminal(&c, "y\n"), "Fenced sim-0. Its pods go now");
    until("the pod is gone", || c.find(&pod_path("db")).is_none());
    assert_eq!(confirm(&c, &["--yes", "node/sim-0"]).code, 0, "a second time does no harm");
    c.await_status("confirmed by admin: pulled \\u{1b}its plug");
    c.fault("sim-0", Fault::Reboot(Duration::ZERO));
    c.await_taints("sim-0", &[]);
}

#[test]
fn confirm_works_where_only_stock_runs() {
    let c = Cluster::of(3);
    let _stock = c.stock(&[TIMINGS[0], TIMINGS[1], "--controllers=pod-garbage-collector-controller"]);
    add_database(&c);
    c.fault("sim-0", Fault::Stall);
    until("it is Unknown", || c.ready("sim-0") == "Unknown");
    has(&confirm(&c, &["-y", "sim-0"]).err, "must be silent for 25s");
    has(&confirm(&c, &["-y", "sim-0", TIMINGS[0]]).out, "kubectl taint node sim-0 node.kubernetes.io/out-of-service-");
    until("stock has removed the pod", || c.find(&pod_path("db")).is_none());
    has(&c.cli(&["explain", "node/sim-0"]).out, "remove its taint by hand");
}

#[test]
fn check_reads_each_device_and_shows_no_secret() {
    let c = Cluster::of(3);
    let bmc = Bmc::start(&c, 3);
    let check = |devices| {
        fencing_file(&c, json!({"devices": devices}));
        output(c.command(&["fence", "check", "--power"]).arg(c.file("fencing.yaml")).env_remove("HTTPS_PROXY"))
    };
    let good = check(json!([bmc.device()]));
    assert!(good.code == 0 && good.out.matches(" On\n").count() == 3, "{good:?}");

    let (mut misspelt, second) = (bmc.device(), dummy(&c, 3));
    misspelt["paramFiles"] = json!({});
    misspelt["params"]["pasword"] = json!(PASSWORD);
    misspelt["nodes"]["sim-9"] = json!({"systems_uri": "/nine"});
    set_power(&c, "sim-1", "off");
    let bad = check(json!([misspelt, second]));
    for words in ["fails: exit status: 1", "Off, but the node is Ready", "lists sim-9, which is not one of its nodes"] {
        has(&bad.out, words);
    }
    assert!(bad.code == 3 && !format!("{bad:?}").contains(PASSWORD), "{bad:?}");
    assert_eq!([power(&c, "sim-0"), power(&c, "sim-1"), bmc.power(0)], ["on", "off", "On"]);
}
