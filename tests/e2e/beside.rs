//! nodepulse beside kube-controller-manager's flags, and beside another nodepulse.

use nodepulse::sim::Fault;
use serde_json::json;

use crate::cluster::*;
use crate::on_call::{STOCK_OFF, add_stocks_pod};
use crate::power::*;
use crate::proxy::{Proxy, Seen};

#[test]
fn flags_that_are_not_set_follow_those_of_stocks_pod() {
    let c = Cluster::of(4);
    add_stocks_pod(&c, &[STOCK_OFF, "--node-eviction-rate=0", "--node-monitor-grace-period=10m"]);
    has(&c.cli(&["explain", "node/sim-0"]).out, "Grace:    10m");
    let mut command = c.command(&["run", "--leader-elect=false", "--listen=127.0.0.1:0", TIMINGS[0], TIMINGS[1]]);
    let _controller = Process::start(&mut command, c.file("nodepulse.log"));
    c.add_pod("web", "sim-0", 0);
    c.fault("sim-0", Fault::Stall);
    let status = c.await_status("held: zone-brake (the eviction rate is 0)");
    has(&status, "; with kube-controller-manager's --node-eviction-rate=0)");
    until("the pod is marked", || !c.pod_ready("web"));
    assert!(!c.evicted("web"));

    add_stocks_pod(&c, &[STOCK_OFF]);
    until("the pod is evicted", || c.evicted("web"));
}

#[test]
fn a_process_that_is_not_in_charge_says_when_nobody_is() {
    let c = Cluster::of(3);
    let others = [c.controller(&["--dry-run"]), c.controller(&["--controllers=fencing-controller"])];
    let await_all = |expected: f64| {
        for (other, name) in others.iter().flat_map(|it| [(it, "node-lifecycle"), (it, "taint-eviction")]) {
            let series = format!("nodepulse_unattended{{controller=\"{name}-controller\"}}");
            until(&format!("{series} is {expected}"), || other.metric(&series) == Some(expected));
        }
    };
    await_all(0.0);
    add_stocks_pod(&c, &[STOCK_OFF]);
    await_all(1.0);
    let _controller = c.controller(&[]);
    await_all(0.0);
}

#[test]
fn beside_a_controller_with_devices_a_fencing_process_writes_nothing() {
    let c = Cluster::of(3);
    let file = fencing_file(&c, json!({"devices": [dummy(&c, 3)]}));
    let proxy = Proxy::start(&c);
    let fencer = c.launch(&proxy.kubeconfig, &["--controllers=fencing-controller", "--leader-elect", &file]).ready();
    until("it leads", || fencer.leads());
    let _controller = c.controller(&[&file]);
    until("it stands by", || !fencer.leads());
    let is_not_of_its_lock = |seen: &Seen| seen.is_write() && !seen.path.contains("/leases");
    let writes = proxy.count(is_not_of_its_lock);
    assert_eq!(c.cli(&["fence", "trust", "sim-0", "--reason=it is a file"]).code, 0);
    c.await_status("vouched for: sim-0");
    c.fault("sim-0", Fault::Stall);
    set_power(&c, "sim-0", "off");
    until("the node is fenced", || c.is_fenced("sim-0"));
    assert_eq!(proxy.count(is_not_of_its_lock), writes);
    assert!(!c.await_status("a second nodepulse runs beside the one in charge").contains("nodepulse only fences"));
}
