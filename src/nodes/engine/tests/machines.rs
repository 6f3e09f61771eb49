//! A model of the machines under the nodes, and of their power devices.
//!
//! A device's `plug` names its machine. Its `ip` is `a` or `b` for the outlet of that feed, and otherwise it reaches
//! the machine's own switch.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{MachineId, Name};
use crate::nodes::config::fencing::{Fencing, Outlet};
use crate::nodes::engine::protocol::*;

use super::world::secs;

/// From power-on to the kubelet's first heartbeat.
pub const BOOT: f64 = 25.0;
pub const OWN_HOST: &str = "own";
/// How long an agent takes to reach its device.
const AGENT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub struct Machine {
    pub is_on: bool,
    /// It runs, and cannot reach the API server.
    pub is_cut: bool,
    /// It is silent, and will go on from where it stopped.
    pub is_suspended: bool,
    /// The feeds `a` and `b`. Either is enough.
    pub feeds: [bool; 2],
    own_switch: bool,
    boots: u32,
    /// When its kubelet starts, if it is booting.
    up_at: Option<Mono>,
}

/// What is wrong with a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Quirk {
    Hangs,
    Errs,
    /// It says that it has switched, and has not.
    Lies,
    /// A switch lands, and a reading is answered, this much later.
    Slow(Duration),
    /// Its agent waits this long before it sends a switch.
    Waits(Duration),
    /// It is wired to this machine.
    Miswired(Name),
}

#[derive(Default)]
pub struct Machines {
    pub file: Option<Arc<Fencing>>,
    pub all: BTreeMap<Name, Machine>,
    /// By `ip` and `plug`.
    pub quirks: BTreeMap<(String, String), Quirk>,
    /// When a device's answer about each node was Off.
    pub read_off: BTreeMap<Name, Vec<Mono>>,
    /// When an operator last ended the latches.
    pub reset_at: Option<Mono>,
    /// When each machine last announced its shutdown, and from which boot.
    pub announced: BTreeMap<Name, (Mono, Name)>,
    /// The plugs that have led to another machine.
    pub ever_miswired: BTreeSet<Name>,
    pending: Vec<(Mono, Name, Option<usize>, Power)>,
    replicas: Cell<u32>,
}

fn failure(error: DeviceError) -> Option<Outcome> {
    Some(Outcome::Failed(error.into()))
}

pub fn uuid_of(machine: &str) -> Option<MachineId> {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(machine.as_bytes());
    MachineId::from_bytes((u128::from(hasher.finish()) << 32 | 1).to_be_bytes())
}

fn option<'a>(outlet: &'a Outlet, key: &str) -> &'a str {
    outlet.params.get(key).unwrap()
}

fn feed_of(outlet: &Outlet) -> Option<usize> {
    ["a", "b"].iter().position(|feed| *feed == option(outlet, "ip"))
}

impl Machines {
    pub fn add(&mut self, name: &str) {
        let machine = Machine {
            is_on: true,
            is_cut: false,
            is_suspended: false,
            feeds: [true; 2],
            own_switch: true,
            boots: 1,
            up_at: None,
        };
        self.all.insert(name.into(), machine);
    }

    pub fn next_replica(&self) -> u32 {
        self.replicas.replace(self.replicas.get() + 1)
    }

    pub fn setup(&self, identity: String) -> Option<FencingSetup> {
        Some(FencingSetup { file: Some(self.file.clone()?), identity, own_hosts: vec![format!("{OWN_HOST}.example")] })
    }

    pub fn get(&mut self, name: &str) -> &mut Machine {
        self.all.get_mut(name).unwrap()
    }

    pub fn set_quirk(&mut self, ip: &str, plug: &str, quirk: Quirk) {
        self.ever_miswired.extend(matches!(quirk, Quirk::Miswired(_)).then(|| plug.into()));
        self.quirks.insert((ip.into(), plug.into()), quirk);
    }

    /// Switches one feed, or with `None` the machine itself.
    pub fn switch(&mut self, name: &str, feed: Option<usize>, to: Power, now: Mono) {
        let machine = self.get(name);
        *feed.map_or(&mut machine.own_switch, |feed| &mut machine.feeds[feed]) = to == Power::On;
        if machine.is_on != (machine.own_switch && machine.feeds.contains(&true)) {
            machine.is_on ^= true;
            machine.is_suspended = false;
            machine.boots += u32::from(machine.is_on);
            machine.up_at = machine.is_on.then_some(now + secs(BOOT));
        }
    }

    /// A warm reboot, during which every device reads On.
    pub fn reboot(&mut self, name: &str, up_at: Mono) {
        let machine = self.get(name);
        machine.boots += 1;
        machine.up_at = Some(up_at);
    }

    pub fn is_reachable(&self, name: &str) -> bool {
        self.all.get(name).is_none_or(|it| it.is_on && !it.is_cut && !it.is_suspended && it.up_at.is_none())
    }

    pub fn boot_id(&self, name: &str) -> Name {
        self.all.get(name).map_or("".into(), |machine| format!("boot-{}", machine.boots).into())
    }

    /// Whether what was started under that boot can still write.
    pub fn runs(&self, name: &str, boot_id: &str) -> bool {
        self.all[name].is_on && *self.boot_id(name) == *boot_id
    }

    pub fn next_change(&self) -> Mono {
        let boots = self.all.values().filter_map(|machine| machine.up_at);
        self.pending.iter().map(|(at, ..)| *at).chain(boots).min().unwrap_or(Mono::NEVER)
    }

    /// Returns the machines whose kubelets start now.
    pub fn advance(&mut self, now: Mono) -> Vec<Name> {
        for (_, name, feed, to) in self.pending.extract_if(.., |(at, ..)| *at <= now).collect::<Vec<_>>() {
            self.switch(&name, feed, to, now);
        }
        let booted =
            self.all.iter_mut().filter_map(|(name, it)| it.up_at.take_if(|at| *at <= now).map(|_| name.clone()));
        booted.collect()
    }

    fn quirk(&self, outlet: &Outlet) -> Option<&Quirk> {
        self.quirks.get(&(option(outlet, "ip").into(), option(outlet, "plug").into()))
    }

    /// The machine that the device really reaches.
    pub fn wired_to(&self, outlet: &Outlet) -> Name {
        if let Some(Quirk::Miswired(other)) = self.quirk(outlet) {
            other.clone()
        } else {
            option(outlet, "plug").into()
        }
    }

    /// For an order to a device: when it gets there, or when and how it fails on the way.
    pub fn take(&self, order: &Order) -> Option<(Duration, Option<Outcome>)> {
        let Action::Device(device, _) = &order.action else { return None };
        let limit = device.hurry.unwrap_or(secs(if order.action.is_write() { 60.0 } else { 20.0 }));
        let is_dark = feed_of(&device.outlet).is_none() && self.all[&self.wired_to(&device.outlet)].feeds == [false; 2];
        Some(match self.quirk(&device.outlet) {
            _ if is_dark => (limit, failure(DeviceError::NoAnswer)),
            Some(Quirk::Hangs) => (limit, failure(DeviceError::NoAnswer)),
            Some(Quirk::Slow(delay)) if *delay > limit => (limit, failure(DeviceError::NoAnswer)),
            Some(Quirk::Errs) => (AGENT, failure(DeviceError::Login)),
            Some(Quirk::Waits(delay)) if order.action.is_write() => (*delay, None),
            Some(Quirk::Lies | Quirk::Slow(_) | Quirk::Waits(_) | Quirk::Miswired(_)) | None => (AGENT, None),
        })
    }

    /// For an order that has reached its device: how long the answer takes, and the answer.
    pub fn execute(&mut self, order: &Order, now: Mono) -> Option<(Duration, Outcome)> {
        let Action::Device(device, _) = &order.action else { return None };
        let (quirk, feed) = (self.quirk(&device.outlet).cloned(), feed_of(&device.outlet));
        let name = self.wired_to(&device.outlet);
        let delay = if let Some(Quirk::Slow(delay)) = quirk { delay } else { secs(0.001) };
        if let Action::Device(_, DeviceCall::Switch(switch)) = order.action {
            let to = if switch == Switch::On { Power::On } else { Power::Off };
            self.pending.extend((quirk != Some(Quirk::Lies)).then_some((now + delay, name, feed, to)));
            return Some((secs(0.001), Outcome::Done(Vec::new())));
        }
        let (machine, agent) = (&self.all[&name], device.outlet.agent.as_str());
        let seems_off = machine.is_suspended && agent == "fence_virsh";
        let is_on = feed.map_or(machine.is_on && !seems_off, |feed| machine.feeds[feed]);
        self.read_off.entry(device.node.name.clone()).or_default().extend((!is_on).then_some(now + delay));
        let power = if is_on { Power::On } else { Power::Off };
        let machine = uuid_of(&name).filter(|_| agent == "fence_redfish");
        Some((delay, Outcome::Done(vec![Fact::Power(PowerState { power, machine })])))
    }
}
