//! `hack/bench failover`: from a machine's failure until its clients are served again, with default timings.

use serde_json::{Value, json};

use crate::client::{Client, now};
use crate::fencing::{await_known, is_on, prepare};
use crate::process::sleep;
use crate::site::*;
use crate::witness::assist;

const ROUNDS: usize = 5;
/// Stock's Deployment takes about 350 s, and its StatefulSet never moves.
const PATIENCE: f64 = 380.0;

/// Seconds, by round. `None` did not end in time.
type Times = Vec<Option<f64>>;

#[derive(Default)]
struct Figures {
    errors_end: Times,
    replaced: Times,
    database_killed: Times,
    database_cut: Times,
}

struct Bench<'a> {
    site: &'a Site,
    client: Client,
}

/// The middles of equal parts of a heartbeat.
fn phase(round: usize, rounds: usize) -> f64 {
    RENEWAL * (round as f64 + 0.5) / rounds as f64
}

/// The seconds until that many of the app's pods are Ready on other nodes than `w1`.
fn await_elsewhere(site: &Site, app: &str, wanted: usize, failed_at: f64) -> Option<f64> {
    loop {
        let pods = site.get(&format!("pods -l app={app} --field-selector spec.nodeName!=w1"));
        assert!(app != "db" || items(&pods["items"]).is_empty() || !is_on("w1"), "there are two copies of a database");
        let is_ready = |pod: &&Value| condition(pod, "Ready")["status"] == "True";
        if items(&pods["items"]).iter().filter(is_ready).count() >= wanted {
            return Some(now() - failed_at);
        }
        if now() > failed_at + PATIENCE {
            return None;
        }
        sleep(0.3);
    }
}

impl Bench<'_> {
    /// Returns when it failed.
    fn fail(&self, fault: &str, phase: f64) -> f64 {
        self.site.await_phase("w1", phase);
        let failed_at = now();
        cluster(&[fault, "w1"]);
        failed_at
    }

    fn restore(&self) {
        cluster(&[if is_on("w1") { "mend" } else { "boot" }, "w1"]);
        self.site.await_back_in_service("w1");
        self.site.nodepulse("fence reset w1");
        self.site.kubectl("delete deployments,statefulsets --all");
        until("the pods are gone", || items(&self.site.get("pods")["items"]).is_empty());
    }

    fn stock(&self) -> Figures {
        let (site, mut figures) = (self.site, Figures::default());
        for round in 0..ROUNDS {
            site.add_spread("web");
            site.add_workload_with("StatefulSet", "db", "w1", json!({}));
            let failed_at = self.fail("cut", phase(round, ROUNDS));
            until("its pod has left the Service", || site.endpoints("web") == ["w2", "w3"]);
            sleep(3.0);
            figures.errors_end.push(Some(self.client.outage(failed_at)));
            // These two take six minutes, whatever the phase.
            if round == 0 {
                figures.replaced.push(await_elsewhere(site, "web", 3, failed_at));
                figures.database_cut.push(await_elsewhere(site, "db", 1, failed_at));
            }
            self.restore();
        }
        figures
    }

    /// A node's pods are replaced early once an hour, which only running replicas remember.
    fn without_a_device(&self, figures: &mut Figures) {
        let site = self.site;
        for round in 0..ROUNDS {
            site.kubectl("delete pods -n kube-system -l app.kubernetes.io/instance=nodepulse");
            site.add_spread("web");
            sleep(30.0);
            site.await_coverage();
            let failed_at = self.fail("cut", phase(round, ROUNDS));
            figures.replaced.push(await_elsewhere(site, "web", 3, failed_at));
            figures.errors_end.push(Some(self.client.outage(failed_at)));
            site.step(&format!(
                "errors end, replaced: {:.1?}",
                [&figures.errors_end, &figures.replaced].map(|it| it[round])
            ));
            self.restore();
        }
    }

    fn with_a_device(&self, figures: &mut Figures) {
        let site = self.site;
        for (fault, times) in [("cut", &mut figures.database_cut), ("kill", &mut figures.database_killed)] {
            let rounds = if fault == "cut" { ROUNDS } else { 2 };
            for round in 0..rounds {
                site.add_workload_with("StatefulSet", "db", "w1", json!({}));
                await_known(site);
                site.await_coverage();
                times.push(await_elsewhere(site, "db", 1, self.fail(fault, phase(round, rounds))));
                site.step(&format!("{fault}: {:.1?}", times[round]));
                self.restore();
            }
        }
    }

    /// Returns how many requests failed before the node turned Unknown.
    fn frozen_kubelet(&self) -> usize {
        self.site.add_spread("web");
        self.site.await_coverage();
        sleep(2.0);
        let failed_at = self.fail("freeze", 5.0);
        until("w1 is Unknown", || self.site.ready("w1")["status"] == "Unknown");
        let errors = self.client.errors(failed_at).len();
        cluster(&["thaw", "w1"]);
        self.restore();
        errors
    }
}

/// The mean, and the range if there are several rounds.
fn cell(times: &Times) -> String {
    let Some(mut all) = times.iter().copied().collect::<Option<Vec<f64>>>() else {
        return format!("not in {PATIENCE} s");
    };
    all.sort_by(f64::total_cmp);
    match all[..] {
        [] => "not run".to_owned(),
        [only] => format!("{only:.0} s"),
        [least, .., most] => format!("{:.1} s ({least:.1} to {most:.1})", all.iter().sum::<f64>() / all.len() as f64),
    }
}

pub fn story(site: &Site) {
    site.add_spread("web");
    let bench = Bench { site, client: Client::start(site, "web") };
    let _bmc = prepare(site, json!({"powerOn": false, "maxPerHour": 99}));
    let devices = std::fs::read(site.shared.join(VALUES)).unwrap();
    let set_devices = |values: &[u8]| std::fs::write(site.shared.join(VALUES), values).unwrap();
    let measure = |install: &dyn Fn()| {
        let mut figures = Figures::default();
        set_devices(br#"{"fencing": {"groups": [], "secrets": []}}"#);
        install();
        bench.without_a_device(&mut figures);
        site.step(&format!("a frozen kubelet costs {} requests", bench.frozen_kubelet()));
        set_devices(&devices);
        install();
        bench.with_a_device(&mut figures);
        figures
    };
    site.step("kube-controller-manager");
    let stock = bench.stock();
    site.step("nodepulse in assist");
    let beside = measure(&|| assist(site));
    site.step("nodepulse in charge");
    site.turn_stock(false);
    let in_charge = measure(&|| {
        site.install("mode=controller,minReadySeconds=0");
        site.kubectl("rollout status daemonset/nodepulse -n kube-system");
        sleep(30.0);
    });
    println!("| | kube-controller-manager | nodepulse | nodepulse in `assist` |\n|---|---|---|---|");
    let row = |title: &str, times: fn(&Figures) -> &Times| {
        println!("| {title} | {} |", [&stock, &in_charge, &beside].map(|it| cell(times(it))).join(" | "));
    };
    row("A client's errors end", |it| &it.errors_end);
    row("A Deployment's pod is Ready elsewhere", |it| &it.replaced);
    row("With a device, a StatefulSet's, if the machine is cut off", |it| &it.database_cut);
    row("The same, if it loses power", |it| &it.database_killed);
}
