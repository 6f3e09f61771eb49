//! `nodepulse sim`: simulated kubelets that print one JSON line for each event.

use std::net::SocketAddrV4;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;
use tracing_subscriber::filter::LevelFilter;

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::base::duration;
use crate::runtime::logging;
use crate::sim::{self, Cleaned, Event, Options, Sim};

use super::{BadUsage, NEEDS_ATTENTION, flags, print};

pub const HELP: &str = "\
Set a fault with the node annotation nodepulse.io/fault, and wait for it in nodepulse.io/fault-applied:
stall, dead-kubelet, dead-machine, lease-only, status-only, not-ready, skew=-1h, flap=60s, reboot,
reboot=60s, slow-return=30s, condition=DiskPressure or resume.

Examples:
  nodepulse sim --nodes 12 --zones 3 --pods 5 --renew-interval 500ms &
  kubectl annotate node sim-3 --overwrite nodepulse.io/fault=stall";

#[derive(Args, Debug)]
#[command(allow_negative_numbers = true)]
pub struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    /// The prefix of nodes and zones, so that runs can share a cluster
    #[arg(long, global = true, default_value = "sim", value_parser = flags::namespace)]
    name: String,
    /// How many nodes
    #[arg(long, value_name = "COUNT", default_value = "3")]
    nodes: u32,
    /// How many zones the nodes are dealt to
    #[arg(long, value_name = "COUNT", default_value = "1")]
    zones: u32,
    /// How many pods on each node
    #[arg(long, value_name = "COUNT", default_value = "0")]
    pods: u32,
    /// How often a kubelet renews its Lease and checks its status
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse_positive)]
    renew_interval: Duration,
    /// A label for every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Where the pods go [default: the context's namespace]
    #[arg(short, long, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Offer pod slots to the scheduler
    #[arg(long)]
    schedulable: bool,
    /// Run any pod, as it is: no taint, and pod slots. The cluster must have no real node
    #[arg(long)]
    run_all_pods: bool,
    /// A resource of every node, such as cpu=4 or nvidia.com/gpu=8; may be repeated
    #[arg(long, value_name = "NAME=QUANTITY", value_parser = pair)]
    capacity: Vec<(String, String)>,
    /// Make nodes and pods as large as real ones, with images, environment and probes
    #[arg(long)]
    full_size: bool,
    /// Play the kubelets' ports for the witness, on this address and the next ones, such as 127.77.0.1:10250
    #[arg(long, value_name = "ADDRESS")]
    kubelet_address: Option<SocketAddrV4>,
}

#[derive(Subcommand, Debug)]
enum Command {
    /// Delete the nodes, Leases and pods that a killed run left
    #[command(after_help = "Example:\n  nodepulse sim clean --name sim")]
    Clean,
}

fn pair(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .ok_or_else(|| "expected KEY=VALUE".to_owned())
}

impl Flags {
    fn options(self) -> Options {
        let mut options = Options::default()
            .name(self.name)
            .nodes(self.nodes)
            .zones(self.zones)
            .pods(self.pods)
            .renew_interval(self.renew_interval)
            .schedulable(self.schedulable)
            .run_all_pods(self.run_all_pods)
            .full_size(self.full_size);
        for (resource, quantity) in self.capacity {
            options = options.capacity(resource, quantity);
        }
        for (key, value) in self.label {
            options = options.label(key, value);
        }
        if let Some(first) = self.kubelet_address {
            options = options.kubelet_address(first);
        }
        if let Some(namespace) = self.namespace {
            options = options.namespace(namespace);
        }
        options
    }
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    if let Some(Command::Clean) = flags.command {
        let Cleaned { nodes, leases, pods } = sim::clean(&Api::connect(&target).await?, &flags.name).await?;
        print(&format!("{}\n", json!({"event": "cleaned", "nodes": nodes, "leases": leases, "pods": pods})))?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = flags.options();
    options.check().map_err(BadUsage)?;
    let _logs = logging::start(logging::Format::Text, LevelFilter::WARN);
    let api = Api::connect(&target).await?;
    let stop = super::on_termination()?;
    // A suite that reads only the first line must not stall the kubelets once the pipe is full.
    let (output, _flush) = tracing_appender::non_blocking::NonBlockingBuilder::default()
        .buffered_lines_limit(16_384)
        .finish(std::io::stdout());
    let tell = move |event: Event| {
        let line = serde_json::to_string(&event).unwrap_or_default() + "\n";
        let _ = std::io::Write::write_all(&mut output.clone(), line.as_bytes());
    };
    let sim = Sim::launch(api, options, Box::new(tell), &stop).await?;
    stop.cancelled().await;
    let late = sim.late_renewals();
    sim.stop().await?;
    Ok(if late > 0 { ExitCode::from(NEEDS_ATTENTION) } else { ExitCode::SUCCESS })
}
