//! A client on the control plane that polls a Service through kube-proxy.

use std::process::Command;

use chrono::Utc;

use crate::process::{Process, repository};
use crate::site::*;

pub struct Client(Process);

pub fn now() -> f64 {
    Utc::now().timestamp_micros() as f64 / 1e6
}

impl Client {
    /// It ends with the cluster.
    pub fn start(site: &Site, service: &str) -> Self {
        let address = site.get(&format!("service {service}"))["spec"]["clusterIP"].as_str().unwrap().to_owned();
        let mut command = Command::new(repository().join("hack/cluster"));
        command.args(["on", "cp1", "python3", "-c"]).arg(include_str!("client.py")).arg(address);
        Self(Process::start(&mut command, site.shared.join(format!("client-{service}.log"))))
    }

    /// The seconds from `since` to each request that failed.
    pub fn errors(&self, since: f64) -> Vec<f64> {
        let log = self.0.log();
        let sent = log.lines().map(|line| line.parse::<f64>().unwrap_or_else(|_| panic!("the client failed: {log}")));
        sent.filter(|at| *at >= since).map(|at| at - since).collect()
    }

    pub fn outage(&self, since: f64) -> f64 {
        self.errors(since).into_iter().fold(0.0, f64::max)
    }
}
