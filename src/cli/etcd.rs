//! `nodepulse etcd status`, `defrag`, `run` and `unhook`.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{ArgAction, Args, Subcommand, ValueHint};
use tokio::time::Instant;

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::api::paths;
use crate::base::duration;
use crate::base::text::printable;
use crate::etcd::daemon::{self, PlanPrinter};
use crate::etcd::io::client::tls::{KeyPair, TlsFiles};
use crate::etcd::io::client::{Client, Connection};
use crate::etcd::io::kubernetes::{Freshness, InventoryKind, Kubernetes};
use crate::etcd::io::survey::survey;
use crate::etcd::manual;
use crate::etcd::output::{ClusterView, Form, PlanView, Shown};
use crate::etcd::plan::forecast::forecast;
use crate::etcd::plan::hosts::Host;
use crate::etcd::plan::members::Snapshot;
use crate::etcd::plan::planner::{Planner, Situation};
use crate::etcd::plan::settings::{DefragPace, NAME, Settings, Thresholds};
use crate::etcd::plan::size;
use crate::model::selector::Selector;
use crate::runtime::clock::Clock;
use crate::runtime::listener::Listener;
use crate::runtime::logging::wants_colour;

use super::flags::{self, ElectionFlags, LogFlags};
use super::{BadUsage, FAILED, TRIES, done, give_way, print};

#[derive(Subcommand, Debug)]
pub enum Command {
    /// List each member's role, health, version, sizes and alarms; exit 1 on ill health or an alarm
    #[command(after_help = "Example, on a kubeadm control-plane node:\n  cd /etc/kubernetes/pki/etcd\n  \
        nodepulse etcd status --endpoints=127.0.0.1:2379 --cacert=ca.crt --cert=healthcheck-client.crt \
        --key=healthcheck-client.key")]
    Status(Common),
    /// Defragment the members that are due, one at a time and the leader last
    #[command(after_help = "Examples:\n  nodepulse etcd defrag --endpoints=127.0.0.1:2379 --dry-run\n  \
        nodepulse etcd defrag --endpoints=127.0.0.1:2379 --compact")]
    Defrag(DefragFlags),
    /// Run the controller that defragments members and, with an inventory, replaces them
    #[command(after_help = "Example:\n  nodepulse etcd run --endpoints=127.0.0.1:2379 --inventory=nodes --dry-run")]
    Run(Box<RunFlags>),
    /// Remove our deletion hooks from all hosts, once the controller is uninstalled
    #[command(after_help = "Example:\n  nodepulse etcd unhook --inventory=nodes")]
    Unhook(HostFlags),
}

#[derive(Args, Debug)]
#[command(args_override_self = true)]
pub struct Common {
    /// Client URLs for first contact; the members' own are used too
    #[arg(long, required = true, value_name = "URLS", value_delimiter = ',')]
    endpoints: Vec<String>,
    /// The authority that signed etcd's certificates
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    cacert: Option<PathBuf>,
    /// The client certificate
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires_all = ["key", "cacert"])]
    cert: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "cert")]
    key: Option<PathBuf>,
    /// How long a member may take to answer
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration::parse_positive)]
    call_timeout: Duration,
    /// The fragmentation from which a member is due
    #[arg(long, value_name = "PERCENT", default_value = "45", value_parser = clap::value_parser!(u32).range(0..=100))]
    defrag_percent: u32,
    /// The size from which a member can be due
    #[arg(long, value_name = "SIZE", default_value = "100Mi", value_parser = size::parse)]
    defrag_min_size: i64,
    /// etcd's --quota-backend-bytes, before etcd 3.6 [default: from its metrics]
    #[arg(long, value_name = "SIZE", value_parser = quota)]
    quota: Option<i64>,
    /// The output's form
    #[arg(short, long, value_enum, value_name = "FORM", default_value_t)]
    output: Form,
}

#[derive(Args, Debug)]
struct Acting {
    #[command(flatten)]
    common: Common,
    /// Change nothing, and print the plan
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1, require_equals = true,
          action = ArgAction::Set, value_parser = flags::boolean, hide_default_value = true)]
    dry_run: bool,
    /// Move leadership off the leader before its turn, for clients that keep etcd leases alive; Kubernetes does not
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true", num_args = 0..=1, require_equals = true,
          action = ArgAction::Set, value_parser = flags::boolean)]
    move_leader: bool,
    /// How long one member's defragmentation may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse_positive)]
    defrag_timeout: Duration,
    /// How often the members are read; defrag reads them at least each second
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse_positive)]
    refresh_interval: Duration,
    /// How long etcd is left alone after each change
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    settle: Duration,
    /// How long ill health or good health must last before it counts
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse_positive)]
    member_grace: Duration,
}

#[derive(Args, Debug)]
pub struct DefragFlags {
    #[command(flatten)]
    acting: Acting,
    /// First drop all history before the current revision
    #[arg(long)]
    compact: bool,
}

#[derive(Args, Debug)]
pub struct RunFlags {
    #[command(flatten)]
    acting: Acting,
    /// The time between two turns that are not urgent; 0 turns defragmentation off
    #[arg(long, value_name = "DURATION", default_value = "11m", value_parser = duration::parse)]
    defrag_interval: Duration,
    #[command(flatten)]
    hosts: HostFlags,
    /// Where to serve /status, /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:10292", value_parser = flags::address)]
    listen: SocketAddr,
    #[command(flatten)]
    election: ElectionFlags,
    #[command(flatten)]
    logs: LogFlags,
}

#[derive(Args, Debug)]
pub struct HostFlags {
    /// What the members run on
    #[arg(long, value_enum, value_name = "KIND", default_value = "none")]
    inventory: InventoryKind,
    /// The namespace of the lock and the two ConfigMaps
    #[arg(long, default_value = paths::SYSTEM_NAMESPACE, value_parser = flags::namespace)]
    namespace: String,
    /// The cluster that holds the Machines [default: this one]
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    machine_kubeconfig: Option<PathBuf>,
    /// The namespace of this cluster's Machines [default: all]
    #[arg(long, value_name = "NAMESPACE", value_parser = flags::namespace)]
    machine_namespace: Option<String>,
    /// The labels of this cluster's Machines
    #[arg(long, value_name = "SELECTOR")]
    machine_selector: Option<Selector>,
}

fn quota(text: &str) -> Result<i64, String> {
    Some(size::parse(text)?).filter(|bytes| *bytes >= size::MIB).ok_or_else(|| "expected at least 1Mi".to_owned())
}

/// As with etcdctl, an endpoint without a scheme speaks TLS if there are certificates.
fn endpoint(text: &str, has_tls: bool) -> Result<String> {
    let text = text.trim().trim_end_matches('/');
    let url =
        if text.contains("://") { text.to_owned() } else { format!("http{}://{text}", if has_tls { "s" } else { "" }) };
    let parsed = url
        .parse::<http::Uri>()
        .ok()
        .filter(|url| url.path() == "/" && url.port_u16().is_some() && url.host().is_some_and(|host| !host.is_empty()));
    match parsed.as_ref().filter(|_| !text.contains(['@', '?'])).and_then(http::Uri::scheme_str) {
        Some("https") if !has_tls => bail!(BadUsage(format!("--endpoints has {url}, so --cacert is needed"))),
        Some("http" | "https") => Ok(url),
        _ => bail!(BadUsage(format!("--endpoints has {text:?}; expected a URL such as https://127.0.0.1:2379"))),
    }
}

impl Common {
    fn thresholds(&self) -> Thresholds {
        Thresholds { percent: self.defrag_percent, min_size: self.defrag_min_size, quota: self.quota }
    }

    fn client(&self, defrag_timeout: Duration) -> Result<Client> {
        let endpoints =
            self.endpoints.iter().map(|text| endpoint(text, self.cacert.is_some())).collect::<Result<_>>()?;
        let identity = self.cert.clone().zip(self.key.clone()).map(|(cert, key)| KeyPair { cert, key });
        let tls = TlsFiles { authority: self.cacert.clone(), identity };
        Client::new(Connection { endpoints, tls, call_timeout: self.call_timeout, defrag_timeout })
    }
}

impl Acting {
    fn settings(&self, pace: DefragPace) -> Settings {
        let Self { refresh_interval, settle, member_grace, move_leader, .. } = *self;
        Settings { refresh_interval, settle, member_grace, pace, move_leader, thresholds: self.common.thresholds() }
    }
}

impl RunFlags {
    fn settings(&self) -> Settings {
        self.acting.settings(match self.defrag_interval {
            _ if self.hosts.inventory == InventoryKind::Openshift => DefragPace::LeftToOpenShift,
            Duration::ZERO => DefragPace::Off,
            interval => DefragPace::Every(interval),
        })
    }
}

impl HostFlags {
    fn check(&self) -> Result<()> {
        let names_machines =
            self.machine_kubeconfig.is_some() || self.machine_namespace.is_some() || self.machine_selector.is_some();
        ensure!(
            !names_machines || matches!(self.inventory, InventoryKind::ClusterApi | InventoryKind::Openshift),
            BadUsage("the --machine flags need --inventory=cluster-api or --inventory=openshift".into())
        );
        Ok(())
    }

    async fn connect(self, target: &Target) -> Result<Kubernetes> {
        let api = Api::connect(target).await?;
        let machines = match self.machine_kubeconfig {
            Some(file) => Api::connect(&Target { kubeconfig: Some(file), context: None }).await?,
            None => api.clone(),
        };
        Ok(Kubernetes {
            api,
            namespace: self.namespace,
            kind: self.inventory,
            machines,
            machine_namespace: self.machine_namespace,
            machine_selector: self.machine_selector.map(|selector| selector.to_string()),
        })
    }
}

fn show(view: &impl Shown, form: Form) -> std::io::Result<()> {
    print(&view.render(form, wants_colour(&std::io::stdout())))
}

async fn first_look(client: &mut Client, clock: Clock) -> Result<Arc<Snapshot>> {
    survey(client, None, clock.mono()).await.map(Arc::new).map_err(|error| anyhow!(error))
}

pub async fn run(command: Command, target: Target) -> Result<ExitCode> {
    match command {
        Command::Status(flags) => status(flags).await,
        Command::Defrag(flags) => defrag(flags).await,
        Command::Run(flags) => control(*flags, target).await,
        Command::Unhook(flags) => unhook(flags, target).await,
    }
}

async fn unhook(flags: HostFlags, target: Target) -> Result<ExitCode> {
    flags.check()?;
    let kubernetes = flags.connect(&target).await?;
    let mut failure = "the hooks come back, so `nodepulse etcd run` must still be running".to_owned();
    for conflicts in 0..TRIES {
        let listed = kubernetes.inventory(Freshness::Live).await;
        let inventory =
            listed.ok_or(BadUsage("--inventory must name the kind of host".into()))?.map_err(|why| anyhow!(why))?;
        let hooked: Vec<&Host> = inventory.hosts().iter().filter(|host| host.hooked).collect();
        if hooked.is_empty() {
            return done("No host has our hook.");
        }
        for host in hooked {
            match kubernetes.set_hook(host, false, Instant::now() + Duration::from_secs(15)).await {
                Ok(()) => print(&format!("Removed the hook from {}.\n", printable(&host.name)))?,
                Err(why) => failure = format!("cannot remove the hook from {}: {why}", host.name),
            }
        }
        give_way(conflicts).await;
    }
    bail!(failure)
}

async fn status(flags: Common) -> Result<ExitCode> {
    let snapshot = first_look(&mut flags.client(flags.call_timeout)?, Clock::start()).await?;
    let view = ClusterView::new(&snapshot, &flags.thresholds());
    show(&view, flags.output)?;
    Ok(if view.is_well() { ExitCode::SUCCESS } else { FAILED.into() })
}

async fn defrag(DefragFlags { acting, compact }: DefragFlags) -> Result<ExitCode> {
    let settings = acting.settings(DefragPace::Manual { compact });
    let form = acting.common.output;
    let clock = Clock::start();
    let mut client = acting.common.client(acting.defrag_timeout)?;
    let snapshot = first_look(&mut client, clock).await?;
    if acting.dry_run {
        let now = clock.mono();
        if manual::needs_recount(&snapshot, &settings.thresholds).is_some() {
            let note = "Note: a real round has the members count their free space again, and may then find more due\n";
            let _ = std::io::stderr().write_all(note.as_bytes());
        }
        show(&PlanView::from(forecast(Planner::new(settings, now), Situation::of(snapshot), now)), form)?;
        return Ok(ExitCode::SUCCESS);
    }
    // A reader that has gone is no reason to leave a round half done.
    let tell = |line: &str| {
        let line = printable(line) + "\n";
        let _ = if form == Form::Json { std::io::stderr().write_all(line.as_bytes()) } else { print(&line) };
    };
    let summary = manual::defragment(client, settings, clock, snapshot, &tell).await;
    let shown = show(&summary, form);
    ensure!(summary.problems.is_empty(), "{}", summary.problems.join("; "));
    Ok(shown.map(|()| ExitCode::SUCCESS)?)
}

async fn control(flags: RunFlags, target: Target) -> Result<ExitCode> {
    let settings = flags.settings();
    let Acting { common, dry_run, defrag_timeout, .. } = &flags.acting;
    flags.hosts.check()?;
    let election = flags.election.election(&flags.hosts.namespace, NAME)?.filter(|_| !dry_run);
    let client = common.client(*defrag_timeout)?;
    let listener = Listener::bind(flags.listen)?;
    let shutdown = super::on_termination()?;
    // A credential plugin may hang.
    let connected = shutdown.run_until_cancelled(Box::pin(flags.hosts.connect(&target))).await;
    let Some(kubernetes) = connected.transpose()? else { return Ok(ExitCode::SUCCESS) };
    let _logs = flags.logs.start();
    let mode = if *dry_run { ", as a dry run that writes nothing" } else { "" };
    tracing::info!("nodepulse {} is starting etcd care with {}{mode}", env!("CARGO_PKG_VERSION"), target.describe());
    let form = common.output;
    let dry_run = dry_run.then(|| -> PlanPrinter { Box::new(move |plan| drop(show(plan, form))) });
    let options = daemon::Options { client, kubernetes, settings, election, listener, dry_run };
    daemon::run(options, shutdown).await.map(|()| ExitCode::SUCCESS)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        flags: RunFlags,
    }

    #[test]
    fn the_flags_default_to_the_settings_that_the_rules_are_tested_with() {
        assert_eq!(Run::parse_from(["run", "--endpoints=127.0.0.1:1"]).flags.settings(), Settings::default());
    }

    #[test]
    fn an_endpoint_is_a_url_or_a_host_and_port() {
        assert_eq!(endpoint(" [::1]:2379", true).unwrap(), "https://[::1]:2379");
        assert_eq!(endpoint("cp-1:2379/", false).unwrap(), "http://cp-1:2379");
        for text in ["", "cp-1", "https://cp-1:2379", "unix://etcd:0", "http://cp-1:2379/v3", "u:p@cp-1:2379", ":2379"]
        {
            assert!(endpoint(text, false).is_err(), "{text:?}");
        }
    }
}
