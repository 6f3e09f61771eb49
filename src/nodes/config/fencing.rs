//! Groups of nodes, and the devices that read and switch their power.

pub mod address;
pub mod agents;
pub mod check;
pub mod file;
mod outlet;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::Labels;
use crate::model::selector::Selector;

use super::yaml::FileError;

use self::address::{Address, INSTANCE, NoAddress, UUID};

pub use self::agents::switch;
pub use self::outlet::{Digest, Outlet, Reader, is_credential, usual_name};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fencing {
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub selector: Selector,
    /// What the `providerID` of each of its nodes must start with.
    pub provider_prefix: Option<String>,
    pub power_off: bool,
    /// The wait between the verdict and a power-off. Without one, a pod must need the power-off.
    pub after: Option<Duration>,
    /// Without it, only a machine that we switched off is switched on.
    pub power_on: Option<bool>,
    pub max_per_hour: u32,
    pub devices: Vec<Device>,
    /// Why the group is off. It keeps its nodes, so that they do not fall to another group's devices.
    pub fault: Option<FileError>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub agent: String,
    pub line: u64,
    pub shared: Options,
    /// Each value is a path.
    pub param_files: Options,
    pub nodes: BTreeMap<String, Options>,
    pub installed: Arc<Installed>,
}

/// Options as the file has them.
pub type Options = BTreeMap<String, Setting>;

/// A value may be a password, so `Debug` shows the line alone.
#[derive(Clone, PartialEq, Eq)]
pub struct Setting {
    pub value: String,
    pub line: u64,
}

impl std::fmt::Debug for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}", self.line)
    }
}

/// What a look at the agent's program has shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Installed {
    pub is_python: bool,
    /// The switches that are off unless they are given. An agent only looks for their keys.
    pub switches: BTreeSet<String>,
    /// The options that name a tool which would be given a secret, each with its default.
    pub tools: BTreeMap<String, String>,
    /// The Python that runs it, if our adapter makes its readings strict.
    pub adapted_in: Option<Vec<String>>,
}

impl Fencing {
    /// The position of the first group that matches.
    pub fn group_for(&self, labels: &Labels) -> Option<usize> {
        self.groups.iter().position(|group| group.selector.matches(labels))
    }
}

impl Group {
    /// One device that cannot be aimed leaves none, as the others may not be all of the machine's feeds.
    pub fn outlets(&self, node: Address) -> Result<Vec<Outlet>, NoAddress> {
        if let Some(prefix) = &self.provider_prefix
            && !node.provider_id.ok_or(NoAddress::NoProviderId)?.starts_with(prefix)
        {
            return Err(NoAddress::OtherPrefix);
        }
        self.devices.iter().filter_map(|device| device.outlet(node).transpose()).collect()
    }

    pub fn uses(&self, placeholder: &str) -> bool {
        self.devices.iter().any(|device| device.using(placeholder).next().is_some())
    }
}

impl Device {
    /// The options that have this placeholder. A password may have anything.
    pub fn using(&self, placeholder: &str) -> impl Iterator<Item = &Setting> {
        let all = self.shared.iter().chain(self.nodes.values().flatten());
        all.filter(move |(key, it)| !is_credential(key) && it.value.contains(placeholder)).map(|(_, setting)| setting)
    }

    /// A device with `nodes` serves those alone. It must not be aimed at a machine on a guess.
    pub fn outlet(&self, node: Address) -> Result<Option<Outlet>, NoAddress> {
        let own = self.nodes.get(node.name);
        if own.is_none() && !self.nodes.is_empty() {
            return Ok(None);
        }
        let own: Vec<_> = own.into_iter().flatten().collect();
        let is_shared = |(key, _): &(&String, _)| own.iter().all(|(own, _)| usual_name(own) != usual_name(key));
        let params = || self.shared.iter().filter(is_shared).chain(own.iter().copied());
        let named =
            |(key, setting): (&String, &Setting)| (key.clone(), setting.value.replace(address::NAME, node.name));
        let filled = |option: (&String, &Setting)| match option {
            (key, _) if is_credential(key) => Ok(named(option)),
            (key, setting) => Ok((key.clone(), node.fill(&setting.value)?)),
        };
        let mut outlet = Outlet {
            agent: self.agent.clone(),
            kind: if self.installed.adapted_in.is_some() { agents::Kind::Machine } else { agents::kind(&self.agent) },
            params: params().map(filled).collect::<Result<_, _>>()?,
            param_files: self.param_files.iter().filter(is_shared).map(named).collect(),
            installed: self.installed.clone(),
            is_by_identity: false,
        };
        let has_identity = |setting: &Setting| setting.value.contains(UUID) || setting.value.contains(INSTANCE);
        outlet.is_by_identity = params().any(|(key, setting)| has_identity(setting) && outlet.names_the_machine(key));
        Ok(Some(outlet))
    }
}
