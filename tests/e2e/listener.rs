//! The listener, with a real browser, a real Prometheus and clients that misbehave.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use nodepulse::sim::Fault;
use serde_json::{Value, json};

use crate::cluster::*;
use crate::proxy::Proxy;

fn in_chromium(c: &Cluster, port: u16) -> String {
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--no-proxy-server", "--dump-dom"]);
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    output(
        chromium
            .arg(format!("--user-data-dir={}", c.file("chromium").display()))
            .arg(format!("http://127.0.0.1:{port}/")),
    )
    .out
}

#[test]
fn the_page_puts_holds_and_evictions_first_and_keeps_text_as_text() {
    let c = Cluster::with(kubelets(12).zones(3).pods(1));
    c.set_config_map("nodepulse", "policy.yaml", "apiVersion: nodepulse.io/v1\nkind: Policy\npools: []");
    let controller = c.controller(&[]);
    c.set_config_map("nodepulse", "policy.yaml", "apiVersion: \"<img src=x><script>document.title='run'</script>\"");
    c.fault_all([0, 3, 6, 1], Fault::Stall);
    until("the board has a hold and a deadline", || {
        ["zone-brake", "nextEvictionAt"].iter().all(|part| controller.get("/status").1.contains(part))
    });
    c.await_event("sim-6", "EvictionHeld", "zone-brake (3 of 4 unhealthy");
    until("the board has every verdict", || controller.get("/").1.matches("aria-label='Unknown'").count() == 4);
    let page = in_chromium(&c, controller.port);
    let at = |part: &str| page.find(part).unwrap_or_else(|| panic!("{part:?} is not in {page}"));
    assert!(
        at("<h1>4 of 12 nodes late or not Ready") < at("<h2>Holds")
            && at("zone-brake") < at("evict 1 pod in")
            && at("evict 1 pod in") < at("<h2>Zones")
    );
    assert!(at("&lt;img src=x&gt;&lt;script&gt;") > 0 && !page.contains("<script") && !page.contains("<img"));
    assert!(page.contains("http-equiv=\"refresh\"") && !page.contains("://"));
    assert_eq!(page.matches("aria-label=\"Unknown\"").count(), 4);
    let report: Value = serde_json::from_str(&controller.get("/status").1).unwrap();
    assert_eq!(items(&report["nodes"]).len(), 12);
    assert!(
        ["probeTimestamp", "leaseRenewTime", "readyTransitionTime"]
            .iter()
            .all(|field| report["nodes"][11][field].is_string())
    );
}

#[test]
fn a_visit_learns_nobodys_name_or_reason_and_asks_the_api_server_nothing() {
    let c = Cluster::of(5);
    let proxy = Proxy::start(&c);
    let controller = c.launch(&proxy.kubeconfig, &[]).ready();
    c.add_pod("web", "sim-0", 0);
    assert_eq!(c.cli(&["pause", "--reason=private"]).code, 0);
    c.fault_all(0..2, Fault::Stall);
    ["sim-0", "sim-1"].iter().for_each(|node| c.await_taints(node, &["unreachable:NoSchedule"]));
    assert_eq!(c.cli(&["release", "sim-0", "--reason=private"]).code, 0);
    assert_eq!(c.cli(&["fence", "confirm", "sim-1", "--yes", "--reason=private"]).code, 0);
    c.await_output(&["history"], "confirmed off by admin: private");
    c.await_status("confirmed by admin: private");

    let before = proxy.count(|seen| seen.path.contains("/pods?") || seen.path.contains("endpointslices"));
    for path in ["/", "/status", "/history", "/metrics"] {
        let (code, text) = controller.get(path);
        assert!(code == 200 && !text.contains("private") && !text.contains("admin"), "{path}: {text}");
    }
    assert_eq!(proxy.count(|seen| seen.path.contains("/pods?") || seen.path.contains("endpointslices")), before);

    let foreign = |path| http(controller.port, &format!("GET {path} HTTP/1.0\r\nHost: example.com\r\nRest:")).0;
    assert_eq!(["/", "/status", "/history", "/metrics", "/readyz"].map(foreign), [403, 403, 403, 200, 200]);
}

#[test]
fn slow_and_oversized_requests_delay_neither_a_verdict_nor_a_probe() {
    let c = Cluster::of(3);
    let controller = c.controller(&[]);
    assert_eq!(
        [http(controller.port, "POST /status").0, controller.get("/elsewhere").0, controller.get("/status?x=1").0],
        [405, 404, 200]
    );
    assert_ne!(controller.get(&format!("/status?{}", "x".repeat(1 << 20))).0, 200);
    c.fault("sim-0", Fault::Stall);
    let mut slow = Vec::new();
    until("the node turns Unknown", || {
        slow.extend((0..5).map(|_| TcpStream::connect(("127.0.0.1", controller.port)).unwrap()));
        slow.iter_mut().for_each(|stream| drop(stream.write(b"G")));
        assert_eq!(controller.get("/healthz").0, 200);
        c.ready("sim-0") == "Unknown"
    });
}

/// With the shipped rules.
fn prometheus(c: &Cluster, program: &Path, controller: &Controller) -> (u16, Process) {
    let scrape =
        json!({"job_name": "nodepulse", "static_configs": [{"targets": [format!("127.0.0.1:{}", controller.port)]}]});
    let (global, rules) =
        (json!({"scrape_interval": "1s", "evaluation_interval": "1s"}), repository().join("deploy/alerts/rules.yaml"));
    let config = json!({"global": global, "scrape_configs": [scrape], "rule_files": [rules]});
    std::fs::write(c.file("prometheus.json"), config.to_string()).unwrap();
    let (port, mut command) = (free_port(), Command::new(program));
    command.arg("--config.file").arg(c.file("prometheus.json")).arg("--storage.tsdb.path").arg(c.file("tsdb"));
    (port, Process::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")), c.file("prometheus.log")))
}

#[test]
fn a_dead_database_pages_through_prometheus_3_with_its_node_and_remedy_long_before_its_eviction() {
    let c = Cluster::with(kubelets(3).run_all_pods(true));
    let (_others, controller) = (c.workload_controllers(), c.controller(&[]));
    let (port, _prometheus) = prometheus(&c, &tool("prometheus3"), &controller);
    c.add_database("pg", "sim-0", false);
    c.add_database("log", "sim-1", true);
    c.fault_all(0..2, Fault::Stall);
    let alerts = || http(port, "GET /api/v1/alerts").1;
    for words in [
        "default/pg has lost its node sim-0, and will not heal by itself. If the machine is off, run: nodepulse fence confirm sim-0",
        "default/log has lost its node sim-1, and will not heal by itself. Its volume is on that machine",
    ] {
        until(words, || alerts().contains(words));
    }
    let status = c.await_status("statefulset default/pg will not heal by itself: if the machine is off");
    has(&status, "Stuck: statefulset default/log cannot replace 1 pod on sim-1; its volume is on sim-1");
    assert!(!status.contains("confirm sim-1") && !c.evicted("pg-0"), "{status}");
}

#[test]
fn prometheus_scrapes_every_metric_that_the_alerts_use_and_answers_each_query_of_the_dashboard() {
    let c = Cluster::of(3);
    c.set_config_map(
        "nodepulse",
        "policy.yaml",
        "apiVersion: nodepulse.io/v1\nkind: Policy\npools: [{name: edge, selector: edge}]",
    );
    let controller = c.controller(&[]);
    let (port, _prometheus) = prometheus(&c, "prometheus".as_ref(), &controller);
    let value = |metric: &str| {
        let reply: Value =
            serde_json::from_str(&http(port, &format!("GET /api/v1/query?query=sum({metric})")).1).unwrap_or_default();
        reply["data"]["result"][0]["value"][1].clone()
    };
    until("Prometheus has scraped", || value("node_collector_zone_size") == "3");
    let metrics =
        ["leader", "policy_valid", "held_nodes", "paused", "overdue_pods", "zone_quiet_nodes", "events_dropped_total"];
    assert_eq!(metrics.map(|metric| value(&format!("nodepulse_{metric}"))), ["1", "1", "0", "0", "0", "0", "0"]);

    let answers = |query: &str| {
        let query = query.replace("$job", "nodepulse").replace("$__rate_interval", "1m");
        let encoded = percent_encoding::utf8_percent_encode(&query, percent_encoding::NON_ALPHANUMERIC);
        let reply: Value = serde_json::from_str(&http(port, &format!("GET /api/v1/query?query={encoded}")).1).unwrap();
        assert_eq!(reply["status"], "success", "{query}");
        items(&reply["data"]["result"]).iter().any(|series| series["value"][1] != "NaN")
    };
    c.fault("sim-0", Fault::Stall);
    let read = |file: &str| std::fs::read_to_string(repository().join(file)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("deploy/dashboard.json")).unwrap();
    let queries: Vec<&Value> = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).collect();
    assert!(queries.len() > 15);
    queries.iter().map(|it| it["expr"].as_str().unwrap()).for_each(|query| until(query, || answers(query)));
    let rules = read("deploy/alerts/rules.yaml");
    let used = rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.starts_with("nodepulse_"));
    // These have a series only while a person is needed, which other tests show.
    used.filter(|metric| !["nodepulse_fence_attention", "nodepulse_stranded_workload"].contains(metric))
        .for_each(|metric| assert!(answers(metric), "{metric}"));
    assert!(
        answers("nodepulse_pool_nodes{pool=\"edge\"} == 0") && answers("nodepulse_zone_nodes{zone=\"sim-a\"} == 3")
    );

    let moved = json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "elsewhere"}}});
    (0..3).for_each(|index| drop(c.patch(&node_path(&format!("sim-{index}")), MERGE, moved.clone())));
    c.delete(&format!("{CONFIG_MAPS}/nodepulse"));
    until("the series of the zone and the pool are dropped", || {
        ["sim-a", "\"edge\""].iter().all(|gone| !controller.get("/metrics").1.contains(gone))
    });
}
