use crate::model::names::API_VERSION;
use crate::nodes::config::yaml::{LARGEST, decode};

use super::*;

const SAMPLE: &str = include_str!("../../../../../tests/samples/policy-v1.yaml");

fn read(bytes: &[u8]) -> Result<Policy, FileError> {
    parse(&decode(bytes, LARGEST)?)
}

fn error(text: &str) -> String {
    read(text.as_bytes()).unwrap_err().in_file(KEY)
}

#[test]
fn the_stored_sample_of_v1_opens_whole() {
    let pool = |name: &str, selector: &str, grace, acts, cap: Option<u64>| Pool {
        name: name.into(),
        selector: selector.parse().unwrap(),
        grace_period: Some(Duration::from_secs(grace)),
        mark_pods: acts,
        evict: acts,
        max_toleration: cap.map(Duration::from_secs),
    };
    let expected = [
        pool("shops", "site in (shop, kiosk),!gpu", 900, false, None),
        pool("cache", "tier=cache", 45, true, Some(10)),
    ];
    assert_eq!(parse(SAMPLE).unwrap().pools, expected);
}

#[test]
fn a_policy_as_people_save_it_means_the_same() {
    let quoted = SAMPLE.replace("false", "\"false\"").replace(": 10", ": '10'").replace("15m", "\"15m\"");
    let forms = [
        format!("\u{feff}{SAMPLE}"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "  # why\n\n"),
        format!("\u{feff}# ours\r\n---\r\n{SAMPLE}...\n"),
        format!("---\n{SAMPLE}---\n"),
        SAMPLE.trim_end().to_owned(),
        SAMPLE.replace("false", "No"),
        quoted,
    ];
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    for form in forms.iter().map(String::as_bytes).chain([&utf16[..], &big_endian[..]]) {
        assert_eq!(read(form), parse(SAMPLE), "{}", String::from_utf8_lossy(form));
    }
}

#[test]
fn a_policy_may_have_no_pools() {
    for pools in ["", "pools:", "pools: []"] {
        assert_eq!(parse(&format!("apiVersion: {API_VERSION}\nkind: Policy\n{pools}")), Ok(Policy::default()));
    }
}

#[test]
fn each_error_gets_its_line_and_cause() {
    let cases = [
        ("gracePeriod: 15m", "grace: 15m", "policy.yaml:6: unknown field \"grace\"; did you mean \"gracePeriod\"?"),
        ("pools:", "pool:", "policy.yaml:3: unknown field \"pool\"; did you mean \"pools\"?"),
        ("io/v1", "io/v2\nnew: field", "policy.yaml:1: unknown apiVersion \"nodepulse.io/v2\""),
        ("kind: Policy\n", "", "policy.yaml:1: missing \"kind: Policy\""),
        ("15m", "900", "policy.yaml:6: bad gracePeriod \"900\": expected a duration with a unit"),
        ("15m", "-15m", "policy.yaml:6: bad gracePeriod \"-15m\": the duration must not be negative"),
        ("evict: false", "evict: never", "policy.yaml:8: bad evict \"never\": expected true or false"),
        ("evict: false", "evict:", "policy.yaml:8: evict has no value"),
        (": 10", ": 1.5", "policy.yaml:12: bad maxTolerationSeconds \"1.5\""),
        ("tier=cache", "tier cache", "policy.yaml:10: bad selector"),
        ("tier=cache", "{tier: cache}", "policy.yaml:10: expected a single value here"),
        ("kind: ", "kind:\u{a0}", "policy.yaml:2: it has a no-break space"),
        ("  selector: tier=cache\n", "", "policy.yaml:9: the pool has no selector"),
        ("name: cache", "name: shops", "policy.yaml:9: there are two pools named \"shops\""),
        ("markPods: false", "evict: true", "policy.yaml:8: duplicate"),
        ("  evict", "\tevict", "policy.yaml:8: "),
    ];
    for (good, bad, expected) in cases {
        let error = error(&SAMPLE.replace(good, bad));
        assert!(error.starts_with(expected), "{bad:?} gave {error}");
    }
    assert_eq!(error("# nothing\n"), "policy.yaml: it is empty");
    assert_eq!(error(&format!("{SAMPLE}---\n{SAMPLE}")), "policy.yaml: it holds 2 YAML documents; expected one");
}

#[test]
fn bytes_that_are_not_text_are_refused() {
    let cases: [(&[u8], &str); 5] = [
        (b"a\nb\xe9", "policy.yaml:2: it is not UTF-8 text"),
        (b"\xef\xbb\xbfa\n\xe9", "policy.yaml:2: it is not UTF-8 text"),
        (b"# a real U+FFFD: \xef\xbf\xbd\n\n\xe9", "policy.yaml:3: it is not UTF-8 text"),
        (b"\xff\xfea\0b", "policy.yaml: it is not valid UTF-16"),
        (b"\xfe\xff\xd8\0\0a", "policy.yaml: it is not valid UTF-16"),
    ];
    for (bytes, expected) in cases {
        assert_eq!(read(bytes).unwrap_err().in_file(KEY), expected);
    }
}

#[test]
fn a_file_past_a_limit_is_refused() {
    assert_eq!(error(&format!("{SAMPLE}#{}", "x".repeat(LARGEST))), "policy.yaml: it is over the limit of 64 KiB");
    let levels =
        (1..12).map(|level| format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 9].join(",")));
    let bomb = error(&format!("{SAMPLE}l0: &l0 [x]\n{}", levels.collect::<String>()));
    assert!(bomb.contains("aliases"), "{bomb}");
    let deep = error(&format!("{SAMPLE}deep: {}{}", "[".repeat(100), "]".repeat(100)));
    assert!(deep.contains("nested"), "{deep}");
}
