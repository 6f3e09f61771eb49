//! A model of the machines under the nodes, and of their power devices. A device's `plug` names its machine.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::fencing::{Fencing, Outlet};
use crate::nodes::engine::protocol::{Action, Fact, Failure, FailureKind, FencingSetup, Order, Outcome, Power, Switch};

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
    /// It is wired to this machine.
    Miswired(Name),
}

#[derive(Default)]
pub struct Machines {
    pub file: Option<Arc<Fencing>>,
    pub all: BTreeMap<Name, Machine>,
    /// By agent and plug.
    pub quirks: BTreeMap<(String, String), Quirk>,
    /// When a device's answer about each node was Off.
    pub read_off: BTreeMap<Name, Vec<Mono>>,
    /// When an operator last ended the latches.
    pub reset_at: Option<Mono>,
    pending: Vec<(Mono, Name, Power)>,
    replicas: Cell<u32>,
}

fn failure(message: &str) -> Option<Outcome> {
    Some(Outcome::Failed(Failure { kind: FailureKind::Refusal, message: message.into(), retry_after: None }))
}

impl Machines {
    pub fn add(&mut self, name: &str) {
        self.all.insert(name.into(), Machine { is_on: true, is_cut: false, boots: 1, up_at: None });
    }

    pub fn next_replica(&self) -> u32 {
        self.replicas.replace(self.replicas.get() + 1)
    }

    pub fn setup(&self, identity: String) -> Option<FencingSetup> {
        Some(FencingSetup { file: self.file.clone()?, identity, own_hosts: vec![format!("{OWN_HOST}.example")] })
    }

    pub fn get(&mut self, name: &str) -> &mut Machine {
        self.all.get_mut(name).unwrap()
    }

    pub fn set_quirk(&mut self, agent: &str, plug: &str, quirk: Quirk) {
        self.quirks.insert((agent.into(), plug.into()), quirk);
    }

    pub fn switch(&mut self, name: &str, to: Power, now: Mono) {
        let machine = self.get(name);
        if machine.is_on != (to == Power::On) {
            machine.is_on ^= true;
            machine.boots += u32::from(machine.is_on);
            machine.up_at = machine.is_on.then_some(now + secs(BOOT));
        }
    }

    pub fn is_reachable(&self, name: &str) -> bool {
        self.all.get(name).is_none_or(|machine| machine.is_on && !machine.is_cut && machine.up_at.is_none())
    }

    pub fn boot_id(&self, name: &str) -> Name {
        self.all.get(name).map_or("".into(), |machine| format!("boot-{}", machine.boots).into())
    }

    pub fn runs(&self, name: &str, boot_id: &str) -> bool {
        self.all[name].is_on && *self.boot_id(name) == *boot_id
    }

    pub fn next_change(&self) -> Mono {
        let boots = self.all.values().filter_map(|machine| machine.up_at);
        self.pending.iter().map(|(at, ..)| *at).chain(boots).min().unwrap_or(Mono::NEVER)
    }

    /// Returns the machines whose kubelets start now.
    pub fn advance(&mut self, now: Mono) -> Vec<Name> {
        for (_, name, to) in self.pending.extract_if(.., |(at, ..)| *at <= now).collect::<Vec<_>>() {
            self.switch(&name, to, now);
        }
        let booted =
            self.all.iter_mut().filter_map(|(name, it)| it.up_at.take_if(|at| *at <= now).map(|_| name.clone()));
        booted.collect()
    }

    fn quirk(&self, outlet: &Outlet) -> Option<&Quirk> {
        self.quirks.get(&(outlet.agent.clone(), outlet.params.get("plug")?.clone()))
    }

    /// For an order to a device: when it gets there, or when and how it fails on the way.
    pub fn take(&self, order: &Order) -> Option<(Duration, Option<Outcome>)> {
        let (Action::ReadPower(device) | Action::SwitchPower(device, _)) = &order.action else { return None };
        Some(match self.quirk(&device.outlet) {
            Some(Quirk::Hangs) => (secs(if order.action.is_write() { 60.0 } else { 20.0 }), failure("no answer")),
            Some(Quirk::Errs) => (AGENT, failure("cannot log in")),
            Some(Quirk::Lies | Quirk::Slow(_) | Quirk::Miswired(_)) | None => (AGENT, None),
        })
    }

    /// For an order that has reached its device: how long the answer takes, and the answer.
    pub fn execute(&mut self, order: &Order, now: Mono) -> Option<(Duration, Outcome)> {
        let (Action::ReadPower(device) | Action::SwitchPower(device, _)) = &order.action else { return None };
        let quirk = self.quirk(&device.outlet).cloned();
        let plug = device.outlet.params.get("plug")?.as_str().into();
        let machine: Name = if let Some(Quirk::Miswired(other)) = &quirk { other.clone() } else { plug };
        let delay = if let Some(Quirk::Slow(delay)) = quirk { delay } else { secs(0.001) };
        if let Action::SwitchPower(_, switch) = order.action {
            let to = if switch == Switch::On { Power::On } else { Power::Off };
            self.pending.extend((quirk != Some(Quirk::Lies)).then_some((now + delay, machine, to)));
            return Some((secs(0.001), Outcome::Done(Vec::new())));
        }
        let power = if self.all[&machine].is_on { Power::On } else { Power::Off };
        self.read_off.entry(device.node.name.clone()).or_default().extend((power == Power::Off).then_some(now + delay));
        Some((delay, Outcome::Done(vec![Fact::Power(power)])))
    }
}
