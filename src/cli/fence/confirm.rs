//! `nodepulse fence confirm`. It writes the taint and the record itself, so it needs no controller.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use chrono::SubsecRound;
use clap::Args;
use futures::future::try_join_all;

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::api::whoami;
use crate::base::duration;
use crate::base::screen::{Screen, Tone};
use crate::base::text::count;
use crate::base::time::{Wall, brief, elapsed};
use crate::cli::{BadUsage, done, flags, give_way};
use crate::model::{FenceRecord, FenceState, Node, OUT_OF_SERVICE};
use crate::nodes::config::settings::Settings;
use crate::nodes::daemon::requests::patch_node;
use crate::nodes::engine::NodePatch;
use crate::nodes::status::ClusterStatus;
use crate::nodes::status::gather::{self, Reported};
use crate::nodes::status::phrases::age;

use super::TRIES;

#[derive(Args, Debug)]
pub struct Flags {
    /// The nodes' names
    #[arg(required = true, num_args = 1..=100, value_name = "NODE", value_parser = flags::node_name)]
    nodes: Vec<String>,
    /// How you know that they are off
    #[arg(long, value_name = "TEXT", value_parser = flags::reason)]
    reason: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// kube-controller-manager's grace period, for when nodepulse does not report [default: as its pod shows, or 50s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_positive)]
    node_monitor_grace_period: Option<Duration>,
}

struct Confirmation {
    api: Api,
    reported: Reported,
    flags: Flags,
}

/// A node that a live read has just found silent.
struct Silent {
    node: Node,
    now: Wall,
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let api = Api::connect(&target).await?;
    let confirmation = Confirmation { reported: gather::stored_report(&api).await, api, flags };
    let names = &confirmation.flags.nodes;
    let check_all = || try_join_all(names.iter().map(|name| confirmation.silent(name)));
    // Every node is checked before any is tainted, so that one wrong name fences nothing.
    let checked = check_all().await?;
    if !confirmation.flags.yes {
        confirmation.ask().await?;
        check_all().await?;
    }
    let by = whoami::user_name(&confirmation.api).await;
    for Silent { node, .. } in checked {
        done(&confirmation.fence(&node, &by).await?)?;
    }
    Ok(ExitCode::SUCCESS)
}

impl Confirmation {
    async fn silent(&self, name: &str) -> Result<Silent> {
        let cluster = gather::one_node(&self.api, name).await?;
        let now = gather::now(Some(&self.api)).await;
        let status = ClusterStatus::join(&self.reported, Some(&cluster), self.flags.node_monitor_grace_period, now);
        let found = cluster.nodes.into_iter().map(|surveyed| surveyed.node).zip(&status.nodes).next();
        let (node, seen) = found.with_context(|| format!("node {name} not found"))?;
        ensure!(
            !node.is_ready(),
            "node {name} is Ready, so it is not fenced; if it has just died, wait until it is Unknown"
        );
        let half_grace = Duration::try_from_secs_f64(seen.report.grace_seconds / 2.0).unwrap_or(Duration::MAX);
        let heard = seen.last_renewal.max(seen.last_status_post).max(seen.report.heard_at);
        if let Some(heard) = heard.filter(|heard| elapsed(*heard, now.wall) < half_grace) {
            bail!(
                "node {name} sent a heartbeat {} ago, so it is not fenced: it must be silent for {}, half its grace period",
                age(heard, now.wall),
                brief(half_grace)
            );
        }
        Ok(Silent { node, now: now.wall })
    }

    async fn ask(&self) -> Result<()> {
        ensure!(std::io::stdin().is_terminal(), BadUsage("there is no terminal to ask on, so --yes is needed".into()));
        let mut screen = Screen::new(false);
        for name in &self.flags.nodes {
            let pods = gather::pods_on(&self.api, name).await?;
            screen.line(Tone::Plain, &format!("{name} has {}:", count(pods.len(), "pod")));
            pods.iter()
                .map(|it| &it.pod)
                .for_each(|pod| screen.line(Tone::Plain, &format!("  {}/{}", pod.namespace, pod.name)));
        }
        screen.line(
            Tone::Plain,
            "Those that do not tolerate out-of-service are deleted at once, and their volumes detached.",
        );
        screen.line(Tone::Plain, "A machine that still runs will corrupt their data.");
        write!(std::io::stderr(), "{}Is the power off, and will it stay off? [y/N] ", screen.finish())?;
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "not confirmed, so nothing is fenced");
        Ok(())
    }

    /// Returns what to tell the user.
    async fn fence(&self, checked: &Node, by: &str) -> Result<String> {
        let name = &checked.name;
        for conflicts in 0..TRIES {
            let Silent { node, now } = self.silent(name).await?;
            let is_same_boot = node.uid == checked.uid && node.boot_id == checked.boot_id;
            ensure!(is_same_boot, "node {name} has booted since it was checked, so it is not fenced");
            if node.is_being_emptied() && node.own_fence().is_none() {
                return Ok(format!("Node {name} has somebody else's out-of-service taint, which is left as it is."));
            }
            let mut record =
                FenceRecord::new(FenceState::Off, &node, now.trunc_subsecs(0), by, self.flags.reason.clone());
            record.confirmed = true;
            let patch = NodePatch::fence(&node, record);
            match self.api.call(patch_node(&(&node).into(), &patch).into()).await {
                Err(error) if error.may_be_stale() => give_way(conflicts).await,
                Err(error) => return Err(error).with_context(|| format!("cannot taint node {name}")),
                Ok(()) => return Ok(format!("Fenced {name}. {}", self.outlook(name, now))),
            }
        }
        bail!("cannot taint node {name}: it keeps changing")
    }

    fn outlook(&self, name: &str, now: Wall) -> String {
        let untaint = format!("kubectl taint node {name} {OUT_OF_SERVICE}-");
        match self.reported.current(now) {
            Ok(report) if Settings::from(&report.settings).fencing => {
                "Its pods go now, and it returns to service after its next boot.".to_owned()
            }
            Err(why) if !self.reported.shows_no_leader(now) => {
                format!("Its pods go within about 20s; {why}. If its taint outlasts its next boot, run: {untaint}")
            }
            _ => format!(
                "kube-controller-manager removes its pods within about 20s. No fencing-controller reports, so after its next boot run: {untaint}"
            ),
        }
    }
}
