//! `nodepulse fence check`. It needs a cluster only for `--power`, and switches nothing.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use futures::{StreamExt, stream};

use crate::api::client::Api;
use crate::api::kubeconfig::Target;
use crate::api::{informer, paths};
use crate::base::screen::{Screen, Tone};
use crate::base::text::count;
use crate::cli::flags::AgentFlags;
use crate::cli::{FAILED, NEEDS_ATTENTION, done, on_termination, print};
use crate::model::Node;
use crate::nodes::agent::{Agents, setup};
use crate::nodes::config::fencing::{Fencing, Group, Outlet};
use crate::nodes::engine::Power;
use crate::runtime::logging::wants_colour;

const AGENTS_AT_ONCE: usize = 8;

#[derive(Args, Debug)]
pub struct Flags {
    /// The file, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Also read the power of each of the cluster's nodes, and exit 3 if a device is not fit for use
    #[arg(long)]
    power: bool,
    #[command(flatten)]
    agents: AgentFlags,
}

/// One device of one node.
struct Seat<'a> {
    node: &'a Node,
    group: &'a Group,
    outlet: Outlet,
}

pub async fn run(flags: Flags, target: Target) -> Result<ExitCode> {
    let agents = flags.agents.agents();
    let fencing = match setup::load(&flags.file, &agents) {
        Ok(fencing) => fencing,
        Err(error) => {
            writeln!(std::io::stderr(), "{error}")?;
            return Ok(ExitCode::from(FAILED));
        }
    };
    let valid = done(&format!("{}: valid, {}", flags.file.display(), count(fencing.groups.len(), "group")))?;
    if !flags.power {
        return Ok(valid);
    }
    let api = Api::connect(&target).await?;
    let nodes = informer::list::<Node>(&api, paths::NODES).await.context("cannot list nodes")?;
    // The agents have process groups of their own, so a terminal's interrupt does not reach them.
    let interrupt = on_termination()?;
    let rows = interrupt.run_until_cancelled(read_all(&fencing, &nodes, &agents)).await.context("interrupted")?;
    let gaps = gaps(&fencing, &nodes);
    let is_fit = gaps.is_empty() && rows.iter().all(|(tone, _)| *tone == Tone::Plain);
    let mut screen = Screen::new(wants_colour(&std::io::stdout()));
    screen.table(&["NODE", "GROUP", "AGENT", "POWER"], rows.into_iter());
    gaps.iter().for_each(|gap| screen.line(Tone::Alarm, &format!("Warning: {gap}")));
    print(&screen.finish())?;
    Ok(if is_fit { valid } else { ExitCode::from(NEEDS_ATTENTION) })
}

fn group_of<'a>(fencing: &'a Fencing, node: &Node) -> Option<&'a Group> {
    fencing.groups.get(fencing.group_for(&node.labels)?)
}

async fn read_all(fencing: &Fencing, nodes: &[Node], agents: &Agents) -> Vec<(Tone, Vec<String>)> {
    let members = nodes.iter().filter_map(|node| Some((node, group_of(fencing, node)?)));
    let seats: Vec<Seat> = members
        .flat_map(|(node, group)| group.outlets(&node.name).map(move |outlet| Seat { node, group, outlet }))
        .collect();
    let mut users = BTreeMap::<_, Vec<&str>>::new();
    for seat in &seats {
        users.entry(seat.outlet.address()).or_default().push(&seat.node.name);
    }
    let row = async |Seat { node, group, outlet }: &Seat<'_>| {
        let other = users.get(&outlet.address()).into_iter().flatten().find(|user| ***user != *node.name);
        let (tone, power) = match (agents.read(outlet).await, other) {
            (Err(error), _) => (Tone::Alarm, format!("fails: {error}")),
            (Ok(power), Some(other)) => (Tone::Alarm, format!("{power}, but {other} has the same device and plug")),
            (Ok(Power::Off), None) if node.is_ready() => (Tone::Alarm, "Off, but the node is Ready".to_owned()),
            (Ok(power), None) => (Tone::Plain, power.to_string()),
        };
        (tone, vec![node.name.to_string(), group.name.clone(), outlet.agent.clone(), power])
    };
    stream::iter(&seats).map(row).buffered(AGENTS_AT_ONCE).collect().await
}

/// Where the file and the cluster do not meet.
fn gaps(fencing: &Fencing, nodes: &[Node]) -> Vec<String> {
    let mut gaps = Vec::new();
    for group in &fencing.groups {
        let is_member = |node: &&Node| group_of(fencing, node).is_some_and(|own| own.name == group.name);
        let members: Vec<&Node> = nodes.iter().filter(is_member).collect();
        if members.is_empty() {
            gaps.push(format!("group {} has no nodes", group.name));
        }
        for node in members.iter().filter(|node| group.outlets(&node.name).next().is_none()) {
            gaps.push(format!("no device of group {} lists {}", group.name, node.name));
        }
        let listed = group.devices.iter().flat_map(|device| device.nodes.keys());
        for name in listed.filter(|name| members.iter().all(|node| *node.name != ***name)) {
            gaps.push(format!("group {} lists {name}, which is not one of its nodes", group.name));
        }
    }
    gaps
}
