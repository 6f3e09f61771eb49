//! `nodepulse readiness`. It sends nothing but GETs.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::base::duration;
use crate::nodes::status::gather;
use crate::nodes::status::readiness::{self, Readiness, terminal};
use crate::runtime::logging::wants_colour;

use super::output::{Output, show};
use super::{NEEDS_ATTENTION, flags};

#[derive(Args, Debug)]
pub struct Flags {
    /// Only this namespace's workloads [default: those of all]
    #[arg(short, long, value_parser = flags::namespace)]
    namespace: Option<String>,
    /// The output's form
    #[arg(short, long, value_enum, value_name = "FORM")]
    output: Option<Output>,
    /// List every workload on its own line
    #[arg(long)]
    all: bool,
    /// Exit 3 if a workload would be replaced never, or only by hand
    #[arg(long)]
    check: bool,
    /// kube-controller-manager's grace period, for when nodepulse does not report [default: as its pod shows, or 50s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Option<Duration>,
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let mut inventory = readiness::gather::inventory(&api, flags.namespace.as_deref()).await?;
    // These age, so they are read last.
    let (reported, cluster) = tokio::join!(gather::stored_report(&api), gather::cluster(&api));
    let now = gather::now(Some(&api)).await;
    let fencing = reported.current(now.wall).ok().and_then(|report| report.fencing.as_ref());
    if fencing.into_iter().flat_map(|it| it.known()).any(|nodes| nodes.is_cut()) {
        inventory.ledger = readiness::gather::ledger(&api).await?;
    }
    let report = Readiness::new(&reported, &cluster?, &inventory, flags.node_monitor_grace_period, now);
    let done = show(&report, &terminal::text(&report, flags.all, wants_colour(&std::io::stdout())), flags.output)?;
    Ok(if flags.check && report.needs_attention() { ExitCode::from(NEEDS_ATTENTION) } else { done })
}
