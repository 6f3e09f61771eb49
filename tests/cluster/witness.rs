//! The witness on real kubelets, and an hour of bad weather in which it must stay quiet.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use crate::client::{Client, now};
use crate::process::sleep;
use crate::site::*;

const SOAK_SECONDS: u64 = 3600;
const WORKERS: [&str; 3] = ["w1", "w2", "w3"];

fn is_suspect(site: &Site, node: &str) -> bool {
    site.get(&format!("node {node}"))["spec"]["taints"].to_string().contains("nodepulse-suspect")
}

fn restart_kubelet(node: &str, signal: &str) {
    cluster(&["on", node, "sh", "-c", &format!("kill -{signal} $(cat /run/kubelet.pid)")]);
}

fn handshake_errors(node: &str) -> usize {
    cluster(&["on", node, "cat", "/var/log/kubelet.log"]).matches("TLS handshake error").count()
}

fn logs(site: &Site) -> String {
    site.kubectl("logs -n kube-system -l app.kubernetes.io/instance=nodepulse --tail=-1")
}

/// Both replicas run on `w3`, which no story breaks for long.
pub fn assist(site: &Site) {
    site.install("mode=assist,nodeSelector.kubernetes\\.io/hostname=w3");
    site.kubectl("rollout status deployment/nodepulse-assist -n kube-system");
    sleep(25.0);
    site.await_coverage();
}

pub fn story(site: &Site) {
    site.add_spread("web");
    assist(site);
    let client = Client::start(site, "web");

    site.step("one kubelet freezes, and another restarts");
    site.await_phase("w1", 0.5);
    let began = now();
    cluster(&["freeze", "w1"]);
    restart_kubelet("w2", "KILL");
    site.await_status("only its kubelet is silent");
    until("w1 is Unknown", || site.ready("w1")["status"] == "Unknown");
    assert_eq!((client.errors(began), logs(site).contains("suspect")), (vec![], false));
    cluster(&["thaw", "w1"]);
    site.await_back_in_service("w1");
    until("its pod serves again", || site.endpoints("web") == WORKERS);
    assert_eq!(WORKERS.map(handshake_errors), [0; 3], "an idle connection fills a kubelet's log");

    site.step("a blackout of 15 s sets a pod not ready, and the kubelet undoes that on a node that never left Ready");
    site.await_coverage();
    let was_ready = site.ready("w2")["lastTransitionTime"].clone();
    site.await_phase("w2", 8.0);
    cluster(&["cut", "w2"]);
    sleep(15.0);
    assert_eq!((site.endpoints("web"), is_suspect(site, "w2")), (vec!["w1".into(), "w3".into()], true));
    cluster(&["mend", "w2"]);
    until("the taint is lifted", || !is_suspect(site, "w2"));
    let heard = Instant::now();
    until("its pod serves again", || site.endpoints("web") == WORKERS);
    site.step(&format!("that took {:.1} s from its heartbeat", heard.elapsed().as_secs_f64()));
    assert_eq!(site.ready("w2")["lastTransitionTime"], was_ready);

    site.step("a machine dies, and the chart is uninstalled while it is a suspect");
    site.await_coverage();
    cluster(&["kill", "w1"]);
    until("it is a suspect", || is_suspect(site, "w1"));
    site.helm("uninstall nodepulse --wait");
    assert!(!is_suspect(site, "w1"));
}

pub fn soak(site: &Site) {
    site.add_spread("web");
    assist(site);
    let drop_some = "add table inet loss; add chain inet loss in { type filter hook prerouting priority -400; }; \
                     add rule inet loss in iifname eth0 numgen random mod 100 == 0 counter drop";
    let nft = |node: &str, command: &str| {
        let libraries = "LD_LIBRARY_PATH=/opt/programs/debian/usr/lib/x86_64-linux-gnu";
        cluster(&["on", node, "env", libraries, "/opt/programs/debian/usr/sbin/nft", command])
    };
    ["cp1", "w1", "w2", "w3"].iter().for_each(|node| drop(nft(node, drop_some)));
    let (began, is_over, mut restarts) = (Instant::now(), AtomicBool::new(false), 0);
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while !is_over.load(Relaxed) && began.elapsed().as_secs() < SOAK_SECONDS {
                    std::hint::spin_loop();
                }
            });
        }
        while began.elapsed().as_secs() < SOAK_SECONDS && !is_over.load(Relaxed) {
            sleep(20.0 + fastrand::f64() * 20.0);
            restart_kubelet(WORKERS[restarts % 3], if fastrand::bool() { "KILL" } else { "TERM" });
            restarts += 1;
            is_over.store(logs(site).contains("suspect"), Relaxed);
        }
    });
    site.step(&format!("{restarts} kubelet restarts; on w1: {}", nft("w1", "list table inet loss")));
    let logs = logs(site);
    assert!(!logs.contains("suspect"), "{logs}");
    site.step("it still finds a machine that dies");
    site.await_coverage();
    cluster(&["kill", "w1"]);
    until("it is a suspect", || is_suspect(site, "w1"));
}
