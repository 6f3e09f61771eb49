//! `nodepulse run`: the stock controllers' flags, checked and turned into settings.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, ValueHint};

use ipnet::IpNet;

use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::nodes::config::settings::{KUBELET_PORT, LifecycleFlags, Settings};
use crate::nodes::daemon::{self, FencingOptions, Options};
use crate::nodes::report::{EVICTION_CONTROLLER, FENCING_CONTROLLER, LIFECYCLE_CONTROLLER, WITNESS_CONTROLLER};
use crate::nodes::scheduler::RateLimit;
use crate::runtime::listener::Listener;

use super::BadUsage;
use super::flags::{self, AgentFlags, ElectionFlags, LogFlags};

/// What the stock controller takes when only one of the two flags is given.
const STOCK_QPS: f64 = 20.0;
const STOCK_BURST: u32 = 30;

const CONTROLLERS: [&str; 4] = [LIFECYCLE_CONTROLLER, EVICTION_CONTROLLER, FENCING_CONTROLLER, WITNESS_CONTROLLER];

#[derive(Clone, Copy, Debug)]
struct Threshold(Option<f64>);

#[derive(Args, Debug)]
#[command(allow_negative_numbers = true, args_override_self = true)]
pub struct Flags {
    /// Any of node-lifecycle-controller and taint-eviction-controller, which replace kube-controller-manager's, and
    /// fencing-controller and witness-controller, which can run beside them. * is all, and -NAME leaves one out
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "*", allow_hyphen_values = true, value_parser = controller)]
    controllers: Vec<String>,
    /// Write nothing: log each action, and where the controller in charge does otherwise
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1, require_equals = true,
          action = ArgAction::Set, value_parser = flags::boolean, hide_default_value = true)]
    dry_run: bool,
    /// Where to serve /metrics, /healthz and /readyz, and to localhost the status page
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10290", value_parser = flags::address)]
    listen: SocketAddr,
    /// How often the API server is probed [default: kube-controller-manager's, or 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_period: Option<Duration>,
    /// How long a node may be silent before it turns Unknown [default: kube-controller-manager's, or 50s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Option<Duration>,
    /// The same, for a node that has never posted its status [default: kube-controller-manager's, or 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_startup_grace_period: Option<Duration>,
    /// Nodes tainted NoExecute a second, in each zone [default: kube-controller-manager's, or 0.1]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    node_eviction_rate: Option<f64>,
    /// The same, in a large zone that is partly disrupted [default: kube-controller-manager's, or 0.01]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    secondary_node_eviction_rate: Option<f64>,
    /// A partly disrupted zone of at most this many nodes stops tainting [default: kube-controller-manager's, or 50]
    #[arg(long, value_name = "NODES")]
    large_cluster_size_threshold: Option<u32>,
    /// The share of unhealthy nodes, at least 3, that makes a zone partly disrupted [default: kube-controller-manager's, or 0.55]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    unhealthy_zone_threshold: Option<f64>,
    /// The share of each zone's workers that must lose their heartbeats together for their pods to be left alone, or "off"
    #[arg(long, value_name = "SHARE", default_value = "0.75", value_parser = threshold)]
    mass_silence_threshold: Threshold,
    /// A fixed limit on writes a second [default: none; writes are limited by concurrency]
    #[arg(long, value_name = "RATE", value_parser = positive_rate)]
    kube_api_qps: Option<f64>,
    /// The burst that the fixed limit allows [default: 30]
    #[arg(long, value_name = "WRITES", value_parser = clap::value_parser!(u32).range(1..))]
    kube_api_burst: Option<u32>,
    /// The file that names each node's power devices [default: none; nothing is powered off]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    fencing: Option<PathBuf>,
    /// The kubelets' port, to which the witness connects. A node that reports another is not dialled
    #[arg(long, value_name = "PORT", default_value_t = KUBELET_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    witness_port: u16,
    /// The only ranges in which the witness dials [default: all but loopback and link-local]
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', value_parser = flags::cidr)]
    witness_cidrs: Vec<IpNet>,
    #[command(flatten)]
    agents: AgentFlags,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    logs: LogFlags,
}

fn controller(text: &str) -> Result<String, String> {
    let is_known = text == "*" || CONTROLLERS.contains(&text.strip_prefix('-').unwrap_or(text));
    is_known.then(|| text.to_owned()).ok_or_else(|| format!("expected *, or one of {}", CONTROLLERS.join(", ")))
}

fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse::<f64>().ok().filter(|rate| rate.is_finite() && *rate >= 0.0);
    rate.map(f64::abs).ok_or_else(|| "expected a number, 0 or more".to_owned())
}

fn positive_rate(text: &str) -> Result<f64, String> {
    rate(text).ok().filter(|rate| *rate > 0.0).ok_or_else(|| "expected a number above 0".to_owned())
}

fn share(text: &str) -> Result<f64, String> {
    rate(text).ok().filter(|share| *share <= 1.0).ok_or_else(|| "expected a share from 0 to 1, such as 0.55".to_owned())
}

fn threshold(text: &str) -> Result<Threshold, String> {
    match share(text) {
        Ok(share) if share > 0.0 => Ok(Threshold(Some(share))),
        _ if text == "off" => Ok(Threshold(None)),
        _ => Err("expected a share above 0 and at most 1, or \"off\"".to_owned()),
    }
}

impl Flags {
    fn lifecycle(&self) -> LifecycleFlags {
        LifecycleFlags {
            monitor_period: self.node_monitor_period,
            monitor_grace: self.node_monitor_grace_period,
            startup_grace: self.node_startup_grace_period,
            eviction_rate: self.node_eviction_rate,
            secondary_eviction_rate: self.secondary_node_eviction_rate,
            large_cluster_size: self.large_cluster_size_threshold,
            unhealthy_zone_threshold: self.unhealthy_zone_threshold,
        }
    }

    /// A list that only leaves some out starts from all.
    fn runs(&self, controller: &str) -> bool {
        let has = |entry: &str| self.controllers.iter().any(|own| own == entry);
        let starts_from_all = has("*") || self.controllers.iter().all(|entry| entry.starts_with('-'));
        (starts_from_all || has(controller)) && !has(&format!("-{controller}"))
    }

    fn settings(&self) -> Settings {
        let rest = Settings {
            mass_silence_threshold: self.mass_silence_threshold.0,
            lifecycle: self.runs(LIFECYCLE_CONTROLLER),
            eviction: self.runs(EVICTION_CONTROLLER),
            fencing: self.runs(FENCING_CONTROLLER),
            witness: self.runs(WITNESS_CONTROLLER),
            witness_port: self.witness_port,
            witness_cidrs: self.witness_cidrs.clone(),
            dry_run: self.dry_run,
            ..Settings::default()
        };
        self.lifecycle().settings(LifecycleFlags::default(), &rest)
    }
}

fn fencing_options(path: PathBuf, settings: &Settings) -> Result<FencingOptions> {
    ensure!(settings.fencing, BadUsage("--fencing needs fencing-controller in --controllers".into()));
    ensure!(path != Path::new("-"), BadUsage("--fencing needs a file that can be read again".into()));
    let names = std::env::var_os("NODE_NAME").into_iter().chain([gethostname::gethostname()]);
    Ok(FencingOptions { path, own_hosts: names.map(|name| name.to_string_lossy().to_lowercase()).collect() })
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let (settings, lifecycle) = (flags.settings(), flags.lifecycle());
    ensure!(CONTROLLERS.iter().any(|it| flags.runs(it)), BadUsage("--controllers leaves out every controller".into()));
    let lock = if settings.is_beside_stock() { paths::FENCING_LOCK } else { paths::LOCK };
    let election = flags.election.election(paths::SYSTEM_NAMESPACE, lock)?.filter(|_| !settings.dry_run);
    let agents = flags.agents.agents();
    let fencing = flags.fencing.map(|path| fencing_options(path, &settings)).transpose()?;
    let limited = flags.kube_api_qps.is_some() || flags.kube_api_burst.is_some();
    let rate_limit = limited
        .then(|| RateLimit::new(flags.kube_api_qps.unwrap_or(STOCK_QPS), flags.kube_api_burst.unwrap_or(STOCK_BURST)));
    let listener = Listener::bind(flags.listen)?;
    let _logs = flags.logs.start();
    daemon::run(
        Options { target, settings, flags: lifecycle, election, rate_limit, listener, agents, fencing },
        super::on_termination()?,
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: Flags,
    }

    #[test]
    fn the_flags_default_to_the_settings_that_the_rules_are_tested_with() {
        assert_eq!(Command::parse_from(["run"]).flags.settings(), Settings::default());
    }

    #[test]
    fn controllers_are_named_or_left_out() {
        for (list, expected) in [
            ("-witness-controller", [true, true, true, false]),
            ("*,-witness-controller,-fencing-controller", [true, true, false, false]),
            ("fencing-controller,witness-controller", [false, false, true, true]),
            ("fencing-controller,-witness-controller", [false, false, true, false]),
        ] {
            let flags = Command::parse_from(["run", "--controllers", list]).flags;
            assert_eq!(CONTROLLERS.map(|name| flags.runs(name)), expected, "{list}");
        }
    }

    #[test]
    fn a_repeated_flag_takes_its_last_value() {
        let flags = Command::parse_from(["run", "--node-monitor-period=1s", "--node-monitor-period", "1m30s"]).flags;
        assert_eq!(flags.settings().monitor_period, Duration::from_secs(90));
    }
}
