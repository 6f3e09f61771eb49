//! Flags and value syntax that several commands share.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, ValueHint};
use tracing_appender::non_blocking::WorkerGuard;
use tracing_subscriber::filter::LevelFilter;

use ipnet::IpNet;

use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::leader::driver::Election;
use crate::leader::elector::Timings;
use crate::model::names::{is_dns_label, is_dns_name};
use crate::nodes::agent::Agents;
use crate::runtime::logging;

use super::BadUsage;

#[derive(Args, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
}

impl From<ClusterFlags> for Target {
    fn from(flags: ClusterFlags) -> Self {
        Self { kubeconfig: flags.kubeconfig, context: flags.context }
    }
}

#[derive(Args, Debug)]
pub struct AgentFlags {
    /// Where the fence agents are
    #[arg(long, value_name = "DIR", default_value = "/usr/sbin", value_hint = ValueHint::DirPath)]
    fence_agent_dir: PathBuf,
}

impl AgentFlags {
    pub fn agents(self) -> Agents {
        Agents::new(self.fence_agent_dir)
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// How log lines are written to standard error
    #[arg(long, visible_alias = "logging-format", value_enum, value_name = "FORMAT", default_value_t)]
    log_format: logging::Format,
    /// The least important lines to write
    #[arg(long, value_name = "LEVEL", default_value = "info", value_parser = ["error", "warn", "info", "debug"])]
    log_level: String,
}

impl LogFlags {
    pub fn start(&self) -> WorkerGuard {
        logging::start(self.log_format, self.log_level.parse().unwrap_or(LevelFilter::INFO))
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Leader election")]
pub struct ElectionFlags {
    /// Write only while holding the lock
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_parser = boolean)]
    leader_elect: bool,
    /// How long a standby waits for a leader that has stopped renewing
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse_positive)]
    leader_elect_lease_duration: Duration,
    /// How long a leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse_positive)]
    leader_elect_renew_deadline: Duration,
    /// How often the lock is renewed or checked
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse_positive)]
    leader_elect_retry_period: Duration,
    /// The namespace of the lock [default: kube-system; for etcd, --namespace]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    leader_elect_resource_namespace: Option<String>,
    /// The name of the Lease that is the lock [default: nodepulse; beside kube-controller-manager, nodepulse-fencing; for etcd, nodepulse-etcd]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    leader_elect_resource_name: Option<String>,
}

impl ElectionFlags {
    pub fn election(self, default_namespace: &str, default_name: &str) -> Result<Option<Election>> {
        let timings = Timings {
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        };
        let namespace = self.leader_elect_resource_namespace.unwrap_or_else(|| default_namespace.to_owned());
        let name = self.leader_elect_resource_name.unwrap_or_else(|| default_name.to_owned());
        if !self.leader_elect {
            return Ok(None);
        }
        ensure!(
            timings.renew_deadline < timings.lease_duration,
            BadUsage("--leader-elect-renew-deadline must be shorter than --leader-elect-lease-duration".into())
        );
        ensure!(
            timings.retry_period < timings.renew_deadline,
            BadUsage("--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline".into())
        );
        let known = [
            "kube-controller-manager",
            "cloud-controller-manager",
            "kube-scheduler",
            "nodepulse",
            "nodepulse-etcd",
            "nodepulse-fencing",
        ];
        ensure!(
            namespace != paths::SYSTEM_NAMESPACE || name == default_name || !known.contains(&name.as_str()),
            BadUsage(format!("--leader-elect-resource-name={name} would take the lock of {name} and stop it"))
        );
        ensure!(
            namespace != "kube-node-lease",
            BadUsage("--leader-elect-resource-namespace must not be the namespace of the nodes' Leases".into())
        );
        Ok(Some(Election { namespace, name, timings }))
    }
}

/// As Go's flags read them.
pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    }
}

pub fn cidr(text: &str) -> Result<IpNet, String> {
    text.trim().parse().map_err(|_| "expected a range of addresses, such as 10.0.0.0/16".to_owned())
}

pub fn namespace(text: &str) -> Result<String, String> {
    if is_dns_label(text) { Ok(text.to_owned()) } else { Err("expected lower-case letters, digits and '-'".to_owned()) }
}

pub fn object_name(text: &str) -> Result<String, String> {
    if is_dns_name(text) {
        Ok(text.to_owned())
    } else {
        Err("expected lower-case letters, digits, '-' and '.'".to_owned())
    }
}

pub fn node_name(text: &str) -> Result<String, String> {
    object_name(text.strip_prefix("node/").unwrap_or(text))
}

/// Why a person does something. It is stored, so it is short.
pub fn reason(text: &str) -> Result<String, String> {
    match text.trim().chars().count() {
        1..=200 => Ok(text.trim().to_owned()),
        _ => Err("expected 1 to 200 characters".to_owned()),
    }
}

/// `HOST:PORT` with an IP address or `localhost`, or `:PORT` for every interface.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let parsed = match text.split_once(':') {
        Some(("", port)) => port.parse().ok().map(|port| (Ipv6Addr::UNSPECIFIED, port).into()),
        Some(("localhost", port)) => port.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse().ok(),
    };
    parsed.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:10290".to_owned())
}
