//! `etcd status` and `etcd defrag` on real etcd, with no Kubernetes anywhere.

use serde_json::{Value, json};

use crate::cluster::*;
use crate::support::etcd::{Etcd, FOR_TESTS, write_certificates};

const QUICK: [&str; 3] = ["--settle=200ms", "--defrag-min-size=1Mi", "--call-timeout=3s"];

fn nodepulse(command: &str, flags: Vec<String>, more: &[&str]) -> Output {
    output(binary().args(["etcd", command]).args(flags).args(more))
}

fn defrag(etcd: &Etcd, more: &[&str]) -> Output {
    nodepulse("defrag", etcd.flags_for(1), &[&QUICK, more].concat())
}

fn status(etcd: &Etcd, through: u8) -> (i32, Value) {
    let result = nodepulse("status", etcd.flags_for(through), &["-o", "json", "--call-timeout=2s"]);
    (result.code, serde_json::from_str(&result.out).unwrap_or_else(|_| panic!("{result:?}")))
}

/// Each step's action and its member's name. The two followers may come in either order.
fn steps(result: &Output) -> Vec<String> {
    let json: Value = serde_json::from_str(&result.out).unwrap_or_else(|_| panic!("{result:?}"));
    let word = |value: &Value| value.as_str().unwrap().split(' ').next().unwrap().to_owned();
    let steps = items(&json["steps"]).iter().map(|step| format!("{} {}", word(&step["action"]), word(&step["object"])));
    steps.map(|step| step.replace("etcd-2", "follower").replace("etcd-3", "follower")).collect()
}

const ROUND: [&str; 3] = ["defragment follower", "defragment follower", "defragment etcd-1"];

#[test]
fn a_round_over_mutual_tls_frees_the_space_with_the_leader_last_and_loses_no_write() {
    let etcd = Etcd::start(3, true, &FOR_TESTS);
    has(&nodepulse("defrag", etcd.flags_for(2), &[]).out, "No voter is due");
    etcd.fragment(110);
    let table = nodepulse("status", etcd.flags_for(2), &[]);
    assert_eq!((table.code, table.out.matches(" due ").count()), (0, 3), "{table:?}");
    let warned = ["can corrupt the member", "crash at its next write"].map(|words| table.out.contains(words));
    let is_old = ["3.4.16", "3.5.16"].contains(&etcd.status(1)["version"].as_str().unwrap());
    assert_eq!(warned, [is_old; 2], "{table:?}");
    assert_eq!(steps(&nodepulse("defrag", etcd.flags_for(2), &["--dry-run", "-o", "json"])), ROUND);
    assert!(etcd.leads(1) && (1..=3).all(|number| etcd.size(number) > 100 << 20));

    let writers = etcd.writers();
    let result = nodepulse("defrag", etcd.flags_for(2), &["--settle=300ms", "-o", "json"]);
    assert_eq!((result.code, steps(&result)), (0, ROUND.map(String::from).into()), "{result:?}");
    has(&result.err, "done in");
    for member in items(&serde_json::from_str::<Value>(&result.out).unwrap()["members"]) {
        assert!(member["beforeBytes"].as_u64() > Some(100 << 20) && member["afterBytes"].as_u64().unwrap() < 10 << 20);
    }
    assert!(etcd.leads(1) && (1..=3).all(|number| etcd.size(number) < 10 << 20));
    etcd.assert_nothing_lost(&writers, &[1, 2, 3]);
}

#[test]
fn with_move_leader_a_round_hands_leadership_on_and_loses_no_write() {
    let etcd = Etcd::of(3);
    etcd.fragment(8);
    let writers = etcd.writers();
    let result = defrag(&etcd, &["--move-leader", "-o", "json"]);
    assert_eq!(steps(&result), [ROUND[0], ROUND[1], "move-leader etcd-1", ROUND[2]]);
    assert!(result.code == 0 && !etcd.leads(1) && (1..=3).all(|number| etcd.size(number) < 4 << 20));
    etcd.assert_nothing_lost(&writers, &[1, 2, 3]);
}

#[test]
fn status_agrees_with_etcdctl_and_shows_learners_the_dead_and_a_lost_quorum() {
    let mut etcd = Etcd::of(3);
    etcd.fragment(4);
    let ((code, shown), theirs) = (status(&etcd, 3), etcd.status(1));
    let first = &shown["members"][0];
    assert_eq!((code, &first["leader"], &first["id"]), (0, &json!(true), &json!(format!("{:x}", etcd.id(1)))));
    assert_eq!(shown["clusterId"], format!("{:x}", theirs["header"]["cluster_id"].as_u64().unwrap()));
    assert_eq!([&first["version"], &first["dbSizeBytes"]], [&theirs["version"], &theirs["dbSize"]]);
    until("the size in use has settled, and is etcdctl's", || {
        status(&etcd, 3).1["members"][0]["dbInUseBytes"] == etcd.status(1)["dbSizeInUse"]
    });
    assert_eq!(first["clientUrls"], json!([etcd.members[&1].url]));

    etcd.add_unstarted_learner(4);
    let (code, shown) = status(&etcd, 1);
    assert_eq!((code, &shown["members"][0]["problem"]), (1, &json!("it has not started")));
    etcd.start_member(4);
    until("the learner is healthy", || status(&etcd, 1).0 == 0);
    assert_eq!(status(&etcd, 1).1["members"][3]["role"], "learner");
    has(&nodepulse("status", etcd.flags_for(4), &[]).err, "only a learner answers");

    // A dead learner does not hold a round back, and a dead voter does.
    etcd.kill(4);
    etcd.kill(3);
    let blocked = defrag(&etcd, &["--member-grace=2s"]);
    assert_eq!(blocked.code, 1);
    has(&blocked.err, "gave up after 2s: not every voter is healthy: etcd-3");
    assert!(etcd.leads(1) && etcd.size(2) > 4 << 20);
    etcd.start_member(3);
    assert_eq!(steps(&defrag(&etcd, &["-o", "json"])), ROUND);

    etcd.kill(2);
    etcd.kill(3);
    let lost = nodepulse("status", etcd.flags_for(1), &["--call-timeout=1s"]);
    assert_eq!((lost.code, lost.out.matches(" unhealthy ").count()), (1, 4), "{lost:?}");
    has(&lost.out, "no quorum");
}

#[test]
fn a_full_cluster_takes_writes_again_only_once_it_is_compacted() {
    let etcd = Etcd::start(3, false, &[&FOR_TESTS[..], &["--quota-backend-bytes=16777216"]].concat());
    etcd.fill();
    etcd.delete_under("filler");
    let (code, shown) = status(&etcd, 2);
    assert_eq!(
        (code, &shown["alarms"][0]["type"], &shown["members"][0]["healthy"]),
        (1, &json!("NOSPACE"), &json!(true))
    );

    let futile = defrag(&etcd, &["--quota=12Mi"]);
    assert_eq!(futile.code, 1);
    has(&futile.err, "NOSPACE stays");
    assert!(etcd.put("key", 1).is_err());

    let result = defrag(&etcd, &["--compact"]);
    assert_eq!(result.code, 0, "{result:?}");
    has(&result.out, "BEFORE");
    assert_eq!((etcd.put("key", 1), status(&etcd, 1).0), (Ok(()), 0));
}

#[test]
fn a_full_learner_is_named_with_the_command_after_which_no_space_can_end() {
    let mut etcd = Etcd::start(3, false, &[&FOR_TESTS[..], &["--quota-backend-bytes=16777216"]].concat());
    etcd.add_unstarted_learner(4);
    etcd.start_member(4);
    etcd.fill();
    etcd.delete_under("filler");
    until("the learner is full", || etcd.size(4) > 15 << 20);
    let result = defrag(&etcd, &["--compact"]);
    assert_eq!(result.code, 1, "{result:?}");
    has(&result.err, "NOSPACE stays: learner etcd-4");

    let command: Vec<&str> = result.err.split_once("etcdctl ").unwrap().1.split_whitespace().collect();
    etcd.try_ctl(1, &command).unwrap();
    let result = defrag(&etcd, &[]);
    assert_eq!((result.code, etcd.put("key", 1), status(&etcd, 1).0), (0, Ok(()), 0), "{result:?}");
}

#[test]
fn a_round_after_somebody_elses_compaction_of_a_quiet_cluster_takes_every_member_and_writes_no_key() {
    let etcd = Etcd::of(3);
    (0..8).for_each(|number| etcd.put(&format!("filler/{number}"), 1 << 20).unwrap());
    etcd.delete_under("filler");
    etcd.compact();
    let revision = etcd.status(1)["header"]["revision"].take();
    let result = defrag(&etcd, &["-o", "json"]);
    assert_eq!((result.code, steps(&result)), (0, ROUND.map(String::from).into()), "{result:?}");
    assert!((1..=3).all(|number| etcd.size(number) < 1 << 20));
    assert_eq!(etcd.status(1)["header"]["revision"], revision);
    has(&etcd.try_ctl(1, &["lease", "list"]).unwrap(), "found 0 leases");
}

#[test]
fn a_learner_that_is_stuck_is_a_warning_and_fails_no_round() {
    let mut etcd = Etcd::of(3);
    etcd.fragment(4);
    etcd.add_unstarted_learner(4);
    let result = defrag(&etcd, &["-o", "json", "--member-grace=400ms"]);
    assert_eq!((result.code, steps(&result)), (0, ROUND.map(String::from).into()), "{result:?}");
    has(&result.err, "keeps other members from joining");
    has(&defrag(&etcd, &["--dry-run", "--defrag-min-size=1"]).err, "a real round has the members count");
}

#[test]
fn a_round_ends_at_the_first_full_disk_and_the_cluster_still_takes_writes() {
    let etcd = Etcd::on_full_disks();
    let result = defrag(&etcd, &["-o", "json"]);
    assert_eq!((result.code, steps(&result)), (1, vec!["defragment follower".into()]), "{result:?}");
    let last = result.err.lines().last().unwrap();
    ["defragment etcd-", "no space left on device", "no other member is tried"]
        .iter()
        .for_each(|words| has(last, words));
    (0..20).for_each(|_| etcd.put("key", 1).unwrap());
}

#[test]
fn the_quota_comes_from_etcds_metrics_unless_it_is_given() {
    for tls in [false, true] {
        let etcd = Etcd::start(1, tls, &[&FOR_TESTS[..], &["--quota-backend-bytes=8589934592"]].concat());
        assert_eq!(status(&etcd, 1).1["members"][0]["quotaBytes"], 8u64 << 30);
        let given = nodepulse("status", etcd.flags_for(1), &["-o", "json", "--quota=3Gi"]);
        assert_eq!(serde_json::from_str::<Value>(&given.out).unwrap()["members"][0]["quotaBytes"], 3u64 << 30);
    }
}

#[test]
fn a_turn_that_times_out_ends_the_round() {
    let etcd = Etcd::of(3);
    (0..20).for_each(|number| etcd.put(&format!("kept/{number}"), 1 << 20).unwrap());
    etcd.fragment(24);
    let result = defrag(&etcd, &["--defrag-timeout=1ms", "-o", "json"]);
    assert_eq!((result.code, steps(&result)), (1, vec!["defragment follower".into()]));
    has(&result.err, "failed: no answer within 1ms; no other member is tried");
}

#[test]
fn a_voter_that_dies_while_a_frozen_learner_is_probed_is_not_taken_for_healthy() {
    let mut etcd = Etcd::of(3);
    etcd.add_unstarted_learner(4);
    etcd.start_member(4);
    until("the learner is healthy", || status(&etcd, 1).0 == 0);
    etcd.members[&4].process.as_ref().unwrap().signal(Signal::STOP);
    let mut command = binary();
    command.args(["etcd", "status", "--call-timeout=6s"]).args(etcd.flags_for(1));
    let mut reading = Process::start(&mut command, etcd.file("status.log"));
    sleep(2.0);
    etcd.kill(3);
    reading.wait();
    has(&reading.log(), "2 of 3 voters healthy");
}

#[test]
fn under_auth_a_user_without_the_root_role_is_told_so_and_with_it_a_round_works() {
    let etcd = Etcd::start(3, true, &FOR_TESTS);
    etcd.fragment(4);
    let as_root = |line: &str| {
        let words: Vec<&str> = line.split(' ').chain(["--user=root:secret"]).collect();
        etcd.try_ctl(1, &words).unwrap();
    };
    let expect_denial = |result: Output| {
        assert!(result.code == 1 && !result.out.contains("no quorum"), "{result:?}");
        has(&result.err, "permission denied: etcd's auth is on, and the user that --cert names needs the root role");
    };
    ["user add root:secret", "role add root", "user grant-role root root", "auth enable"].into_iter().for_each(as_root);
    for grants in [&[][..], &["user add healthcheck-client:unused"]] {
        grants.iter().copied().for_each(as_root);
        expect_denial(nodepulse("status", etcd.flags_for(1), &[]));
        expect_denial(defrag(&etcd, &["--member-grace=2s"]));
    }
    ["role add probe", "role grant-permission probe read health", "user grant-role healthcheck-client probe"]
        .into_iter()
        .for_each(as_root);
    expect_denial(defrag(&etcd, &["--member-grace=2s"]));

    as_root("user grant-role healthcheck-client root");
    let result = defrag(&etcd, &["-o", "json"]);
    assert_eq!((result.code, steps(&result)), (0, ROUND.map(String::from).into()), "{result:?}");
}

#[test]
fn a_corrupt_alarm_stops_everything() {
    let etcd = Etcd::of(3);
    etcd.fragment(4);
    etcd.runtime.block_on(etcd.kv(1).raise_corrupt(etcd.id(2)));
    let (code, shown) = status(&etcd, 1);
    assert_eq!((code, &shown["members"][1]["alarms"]), (1, &json!(["CORRUPT"])));
    let result = defrag(&etcd, &["--compact"]);
    assert_eq!(result.code, 1);
    has(&result.err, "CORRUPT");
    assert!((1..=3).all(|number| etcd.size(number) > 4 << 20));
}

#[test]
fn a_wrong_endpoint_certificate_or_mix_of_clusters_gets_one_clear_line_and_changes_nothing() {
    let (secure, plain, strangers) = (Etcd::start(1, true, &FOR_TESTS), Etcd::of(1), tempfile::tempdir().unwrap());
    [&secure, &plain].into_iter().for_each(|etcd| etcd.fragment(4));
    write_certificates(strangers.path());
    let foreign = |flag: &str, file: &str| format!("--{flag}={}", strangers.path().join(file).display());
    let [authority, cert, key, endpoint] = <[String; 4]>::try_from(secure.flags_for(1)).unwrap();
    let (their_cert, their_key) = (foreign("cert", "healthcheck-client.crt"), foreign("key", "healthcheck-client.key"));
    let (closed, other) = (format!("--endpoints=127.0.0.1:{}", free_port()), plain.flags_for(1).remove(0));
    let cases: [(&[&str], i32, &str); 11] = [
        (&[&closed], 1, "Connection refused"),
        (&[&endpoint, &foreign("cacert", "ca.crt"), &cert, &key], 1, "check --cacert"),
        (&[&endpoint, &authority, &their_cert, &their_key], 1, "--cert and --key?"),
        (&[&endpoint, &authority], 1, "--cert and --key?"),
        (&[&endpoint, &authority, &cert, &their_key], 1, "cannot be used"),
        (&[&endpoint, &foreign("cacert", "peer.key")], 1, "peer.key: it holds no certificate"),
        (&[&endpoint, &foreign("cacert", "absent")], 1, "absent: No such file"),
        (&[&endpoint], 2, "--cacert is needed"),
        (&[&endpoint.replace("https", "http")], 1, "without TLS?"),
        (&[&other.replace("http", "https"), &authority], 1, "plain http?"),
        (&[&endpoint, &other, &authority, &cert, &key], 1, "different clusters"),
    ];
    for ((flags, code, words), command) in cases.iter().flat_map(|case| [(case, "status"), (case, "defrag")]) {
        let result = nodepulse(command, vec!["--defrag-min-size=0".into()], flags);
        assert_eq!((result.code, result.err.lines().count(), &*result.out), (*code, 1, ""), "{flags:?}: {result:?}");
        has(&result.err, words);
    }
    assert!(secure.size(1) > 4 << 20 && plain.size(1) > 4 << 20);

    for file in ["ca.crt", "healthcheck-client.crt", "healthcheck-client.key"].map(|name| secure.file(name)) {
        let as_saved_on_windows =
            format!("\u{feff}{}\r\n", std::fs::read_to_string(&file).unwrap().replace('\n', "\r\n"));
        std::fs::write(&file, as_saved_on_windows).unwrap();
    }
    let alone = defrag(&secure, &[]);
    assert_eq!(alone.code, 0, "{alone:?}");
    has(&alone.out, "each turn blocks the whole cluster");
}
