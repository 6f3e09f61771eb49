//! The policy under GitOps: rendered streams, `--strict`, `--diff` and the schema.

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::chart::{helm, template};
use crate::cluster::*;

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn check(text: &str, flags: &[&str]) -> Output {
    output(binary().args(["policy", "check"]).args(flags).arg(file(text).path()))
}

#[test]
fn the_policy_is_found_in_a_rendered_stream_and_strict_fails_on_a_warning() {
    let pool = "policy.pools[0].name=edge,policy.pools[0].selector=edge,policy.pools[0].gracePeriod=11s";
    let stream = template(&["mode=controller,prometheusRule.enabled=true,dashboard.enabled=true", pool]).out;
    for form in [
        stream.clone(),
        format!("\u{feff}{}", stream.replace('\n', "\r\n")),
        stream.clone() + "\n---\n# nothing\n---\n",
    ] {
        let lenient = check(&form, &[]);
        assert!(
            lenient.code == 0 && lenient.out.contains("valid, 1 pool") && lenient.err.contains("grace of 11s"),
            "{lenient:?}"
        );
    }
    assert_eq!([check(&stream, &["--strict"]).code, check(&stream.replace("11s", "11m"), &["--strict"]).code], [1, 0]);
    let line = stream.lines().position(|line| line.contains("11s")).unwrap() + 1;
    has(&check(&stream.replace("11s", "11"), &[]).err, &format!(":{line}: bad gracePeriod"));
    has(&check(&template(&["mode=controller"]).out, &[]).err, "manifests is the ConfigMap kube-system/nodepulse");
    has(&check(&stream.repeat(2), &[]).err, "2 times");
}

#[test]
fn diff_names_the_nodes_that_would_change_pool() {
    let c = Cluster::with(kubelets(4).zones(2));
    let policy = |pools: &str| format!("apiVersion: nodepulse.io/v1\nkind: Policy\npools: {pools}");
    c.set_config_map("nodepulse", "policy.yaml", &policy("[{name: old, selector: topology.kubernetes.io/zone=sim-a}]"));
    let new = file(&policy(
        "[{name: new, selector: 'kubernetes.io/hostname in (sim-0,sim-1)'}, {name: old, selector: topology.kubernetes.io/zone=sim-a}, {name: none, selector: typo}]",
    ));
    let diff = c.cli(&["policy", "check", "--diff", new.path().to_str().unwrap()]);
    has(&diff.out, "2 of 4 nodes would change pool.\nNODE   FROM    TO\nsim-0  old     new\nsim-1  <none>  new\n");
    has(&diff.err, "pool none would have no nodes");
}

#[test]
fn the_schema_is_the_shipped_one_and_agrees_with_the_parser() {
    let read = |file: &str| serde_json::from_slice::<Value>(&std::fs::read(repository().join(file)).unwrap()).unwrap();
    let schema: Value = serde_json::from_str(&output(binary().args(["policy", "schema"])).out).unwrap();
    assert_eq!(schema, read("deploy/policy.schema.json"), "write it anew with `nodepulse policy schema`");
    assert_eq!(schema["definitions"]["pool"], read("deploy/chart/values.schema.json")["definitions"]["pool"]);

    let every_field = json!({"name": "a.b-C", "selector": "", "gracePeriod": "1h0.5m", "markPods": false, "evict": true, "maxTolerationSeconds": 0});
    let edits = [
        ("name", json!("z"), true),
        ("name", json!("-a"), false),
        ("name", json!("a".repeat(64)), false),
        ("name", Value::Null, false),
        ("selector", Value::Null, false),
        ("gracePeriod", Value::Null, true),
        ("gracePeriod", json!("15"), false),
        ("gracePeriod", json!("1d"), false),
        ("gracePeriod", json!("-1m"), false),
        ("evict", json!("maybe"), false),
        ("maxTolerationSeconds", json!(-1), false),
        ("maxTolerationSeconds", json!(1.5), false),
        ("maxTolerationSeconds", json!(1_u64 << 32), false),
        ("grace", json!("1m"), false),
    ];
    for (field, value, is_valid) in edits {
        let mut pool = every_field.clone();
        pool[field] = value;
        pool.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let values = file(&json!({"policy": {"pools": [pool]}}).to_string());
        let by_schema =
            helm(&["template", "deploy/chart", "--kube-version=1.34.0", "-f", values.path().to_str().unwrap()]);
        let by_parser =
            check(&json!({"apiVersion": "nodepulse.io/v1", "kind": "Policy", "pools": [pool]}).to_string(), &[]);
        assert_eq!([by_schema.code == 0, by_parser.code == 0], [is_valid; 2], "{pool}");
    }
}
