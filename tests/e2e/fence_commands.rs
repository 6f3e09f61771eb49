//! `nodepulse fence confirm` and `nodepulse fence check`.

use std::time::Duration;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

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
        [("sim-1", "node sim-1 sent a heartbeat"), ("sim-2", "node sim-2 is Ready"), ("typo", "node typo not found")]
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
    has(&c.cli(&["explain", "node/sim-0"]).out, "after its next boot run `kubectl taint node sim-0");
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
    assert!(good.code == 0 && good.out.matches("known by its UUID").count() == 3, "{good:?}");
    let outlets = check(json!([dummy(&c, 3)]));
    assert!(
        outlets.code == 0 && outlets.out.contains("not known: test it, then run `nodepulse fence trust sim-2"),
        "{outlets:?}"
    );

    let changed = |key: &str, value: Value| {
        let mut device = bmc.device();
        device["params"][key] = value;
        check(json!([device]))
    };
    let misspelt = changed("pasword", json!(PASSWORD));
    assert!(misspelt.code == 1 && misspelt.err.contains("no option pasword; did you mean password?"), "{misspelt:?}");
    assert!(!misspelt.err.contains(PASSWORD));
    has(&changed("ssl_insecure", json!(false)).out, "untrusted certificate");
    has(&changed("username", json!("nobody")).out, "refused login");
    has(&changed("ipport", json!(free_port())).out, "cannot connect");
    for (agent, words) in [("fence_ipmilan", "needs ip"), ("fence_apc", "needs ip"), ("fence_ovh", "switches no power")]
    {
        has(&check(json!([{"agent": agent}])).err, words);
    }

    let (mut swapped, second) = (bmc.device(), dummy(&c, 3));
    swapped["nodes"]["sim-0"]["systems_uri"] = json!(bmc.system(2));
    swapped["nodes"]["sim-2"]["systems_uri"] = json!(bmc.system(0));
    assert_eq!(check(json!([swapped])).code, 3);
    swapped["nodes"]["sim-9"] = json!({"systems_uri": "/nine"});
    set_power(&c, "sim-1", "off");
    let bad = check(json!([swapped, second]));
    let mismatch = format!("mismatch: it names the machine {}, which is sim-2", c.uuid_of("sim-2"));
    for words in [&mismatch, "Off, but the node is Ready", "lists sim-9, which is not one of its nodes"] {
        has(&bad.out, words);
    }
    assert!(bad.code == 3 && !format!("{bad:?}").contains(PASSWORD), "{bad:?}");
    assert_eq!([power(&c, "sim-0"), power(&c, "sim-1"), bmc.power(0)], ["on", "off", "On"]);
}

#[test]
fn an_agents_own_text_is_shown_only_by_check() {
    let c = Cluster::of(3);
    // It quotes its secret for a shell, which no redaction foresees.
    let agent = "#!/bin/sh\nsed -n \"s/^community=//p\" | sed \"s/'/'-'/\" >&2\nexit 1\n";
    std::fs::write(c.file("script"), agent).unwrap();
    std::fs::write(c.file("community"), "it's-hunter2").unwrap();
    assert_eq!(output(isolated("install".as_ref()).args([c.file("script"), c.file("fence_loud")])).code, 0);
    let device =
        json!({"agent": "fence_loud", "params": {"plug": "{name}"}, "paramFiles": {"community": c.file("community")}});
    let directory = format!("--fence-agent-dir={}", c.file("").display());
    let controller = c.controller(&[&fencing_file(&c, json!({"devices": [device]})), &directory]);
    c.await_event("sim-0", "FenceFailed", "fence check --power");
    let status = c.await_status("a fence device fails");
    let published = [
        status,
        controller.log(),
        controller.get("/").1,
        c.get(CONFIG_MAPS).to_string(),
        c.get("/api/v1/events").to_string(),
    ];
    assert!(!published.concat().contains("hunter2"));
    has(
        &output(c.command(&["fence", "check", "--power", &directory]).arg(c.file("fencing.yaml"))).out,
        "it'-'s-hunter2",
    );
}
