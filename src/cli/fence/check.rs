//! `nodepulse fence check`. It needs a cluster only for `--power`, and switches nothing.

use std::collections::{BTreeMap, BTreeSet};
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
use crate::model::{MachineId, Node};
use crate::nodes::agent::setup::{self, Loaded};
use crate::nodes::agent::{AgentError, Agents};
use crate::nodes::config::fencing::{Digest, Fencing, Group, Outlet};
use crate::nodes::config::ledger::{self, Ownership};
use crate::nodes::engine::{DeviceError, KnownBy, Power, PowerState};
use crate::nodes::words::how_to_vouch;
use crate::runtime::logging::wants_colour;

const AGENTS_AT_ONCE: usize = 8;

#[derive(Args, Debug)]
pub struct Flags {
    /// The fencing file, the chart's values, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    /// Also read the power of each of the cluster's nodes, say how its device is known, and exit 3 if one is not fit for use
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
    let loaded = setup::load(&flags.file, &agents).await;
    let errors = match &loaded {
        Ok(loaded) => setup::faults(&loaded.fencing, &flags.file),
        Err(error) => vec![setup::in_file(error, &flags.file)],
    };
    errors.iter().try_for_each(|error| writeln!(std::io::stderr(), "{error}"))?;
    let (Ok(Loaded { fencing, absent_agents }), []) = (loaded, &*errors) else { return Ok(ExitCode::from(FAILED)) };
    let valid = done(&format!("{}: valid, {}", flags.file.display(), count(fencing.groups.len(), "group")))?;
    for agent in absent_agents {
        done(&format!("Not checked: the options of {agent}, which is not installed here."))?;
    }
    if !flags.power {
        return Ok(valid);
    }
    let api = Api::connect(&target).await?;
    let nodes = informer::list::<Node>(&api, paths::NODES).await.context("cannot list nodes")?;
    let vouched =
        super::ledger::read(&api).await.ok().and_then(|stored| stored.ledger.ok()?).unwrap_or_default().vouched();
    // The agents have process groups of their own, so a terminal's interrupt does not reach them.
    let interrupt = on_termination()?;
    let rows =
        interrupt.run_until_cancelled(read_all(&fencing, &nodes, &vouched, &agents)).await.context("interrupted")?;
    let gaps = gaps(&fencing, &nodes);
    let is_fit = gaps.is_empty() && rows.iter().all(|(tone, _)| *tone != Tone::Alarm);
    let mut screen = Screen::new(wants_colour(&std::io::stdout()));
    screen.table(&["NODE", "GROUP", "AGENT", "POWER", "DEVICE"], rows.into_iter());
    gaps.iter().for_each(|gap| screen.line(Tone::Alarm, &format!("Warning: {gap}")));
    print(&screen.finish())?;
    Ok(if is_fit { valid } else { ExitCode::from(NEEDS_ATTENTION) })
}

fn group_of<'a>(fencing: &'a Fencing, node: &Node) -> Option<&'a Group> {
    fencing.groups.get(fencing.group_for(&node.labels)?)
}

fn outlets(group: &Group, node: &Node) -> impl Iterator<Item = Outlet> + use<> {
    group.outlets(node.into()).into_iter().flatten()
}

async fn read_all(
    fencing: &Fencing,
    nodes: &[Node],
    vouched: &BTreeSet<Digest>,
    agents: &Agents,
) -> Vec<(Tone, Vec<String>)> {
    let members = nodes.iter().filter_map(|node| Some((node, group_of(fencing, node)?)));
    let seats: Vec<Seat> = members
        .flat_map(|(node, group)| outlets(group, node).map(move |outlet| Seat { node, group, outlet }))
        .collect();
    let mut claims = Claims { places: BTreeMap::new(), uuids: BTreeMap::new(), vouched };
    for seat in &seats {
        seat.outlet.places().into_iter().for_each(|place| claims.places.entry(place).or_default().push(seat.node));
    }
    for node in nodes {
        node.system_uuid.into_iter().for_each(|uuid| claims.uuids.entry(uuid).or_default().push(node));
    }
    let row = async |seat: &Seat<'_>| {
        let (power, (tone, device)) = match agents.read(&seat.outlet, None).await {
            Ok(state) => (state.power.to_string(), claims.judge(seat, state)),
            Err(AgentError::Failed { class, said }) => ("fails".to_owned(), (Tone::Alarm, failure(class, &said))),
            Err(AgentError::Unsent) => ("fails".to_owned(), (Tone::Alarm, String::new())),
        };
        (tone, vec![seat.node.name.to_string(), seat.group.name.clone(), seat.outlet.agent.clone(), power, device])
    };
    stream::iter(&seats).map(row).buffered(AGENTS_AT_ONCE).collect().await
}

fn failure(class: DeviceError, said: &str) -> String {
    match class {
        DeviceError::Other => said.to_owned(),
        _ if said.is_empty() => class.to_string(),
        _ => format!("{class}: {said}"),
    }
}

/// The nodes on each plug and with each UUID, and the wirings that have a person's word.
struct Claims<'a> {
    places: BTreeMap<Digest, Vec<&'a Node>>,
    uuids: BTreeMap<MachineId, Vec<&'a Node>>,
    vouched: &'a BTreeSet<Digest>,
}

impl Claims<'_> {
    fn judge(&self, Seat { node, group, outlet }: &Seat, state: PowerState) -> (Tone, String) {
        let another =
            |users: Option<&Vec<&Node>>| users?.iter().find(|it| it.name != node.name).map(|it| it.name.clone());
        if let Some(other) = outlet.places().iter().find_map(|place| another(self.places.get(place))) {
            return (Tone::Alarm, format!("{other} has the same device and plug"));
        }
        let twin = node.system_uuid.and_then(|uuid| another(self.uuids.get(&uuid)));
        let owner = state
            .machine
            .filter(|named| Some(*named) != node.system_uuid)
            .and_then(|named| another(self.uuids.get(&named)));
        let wiring = ledger::wiring(node.system_uuid, outlets(group, node).map(|it| it.trust_key(&node.uid)));
        let identity = node.system_uuid.filter(|_| twin.is_none());
        let otherwise = Ownership::without_name(outlet, || self.vouched.contains(&wiring));
        match Ownership::of(state.machine, identity, owner.is_some(), otherwise) {
            Ownership::Mismatch(named) => {
                let whose = owner.map(|owner| format!(", which is {owner}")).unwrap_or_default();
                (Tone::Alarm, format!("mismatch: it names the machine {named}{whose}; mend the file"))
            }
            _ if state.power == Power::Off && node.is_ready() => {
                (Tone::Alarm, "it reads Off, but the node is Ready".to_owned())
            }
            Ownership::Named => (Tone::Plain, KnownBy::Uuid.to_string()),
            Ownership::Addressed => (Tone::Plain, KnownBy::Identity.to_string()),
            Ownership::Vouched => (Tone::Plain, KnownBy::Vouch.to_string()),
            Ownership::Unknown => {
                let why = twin.map(|twin| format!(", as {twin} has the same UUID")).unwrap_or_default();
                (Tone::Caution, format!("not known{why}: {}", how_to_vouch(&node.name)))
            }
        }
    }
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
        for &node in &members {
            match group.outlets(node.into()).as_deref() {
                Err(why) => gaps.push(format!("{} has no power device, as {why}", node.name)),
                Ok([]) => gaps.push(format!("no device of group {} lists {}", group.name, node.name)),
                Ok(_) => {}
            }
        }
        let listed = group.devices.iter().flat_map(|device| device.nodes.keys());
        for name in listed.filter(|name| members.iter().all(|node| *node.name != ***name)) {
            gaps.push(format!("group {} lists {name}, which is not one of its nodes", group.name));
        }
    }
    gaps
}
