//! Groups of nodes, and the devices that read and switch their power.

pub mod file;
mod outlet;

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::Labels;
use crate::model::selector::Selector;

pub use self::outlet::{Digest, Outlet, Params, is_credential};

/// Stands for the node's name in a value.
pub const NAME: &str = "{name}";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fencing {
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub selector: Selector,
    pub power_off: bool,
    /// The wait between the verdict and a power-off.
    pub after: Duration,
    pub power_on: bool,
    pub max_per_hour: u32,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub agent: String,
    pub agent_line: u64,
    pub params: Params,
    pub param_files: BTreeMap<String, ParamFile>,
    pub nodes: BTreeMap<String, Params>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParamFile {
    pub path: String,
    pub line: u64,
}

impl Fencing {
    /// The position of the first group that matches.
    pub fn group_for(&self, labels: &Labels) -> Option<usize> {
        self.groups.iter().position(|group| group.selector.matches(labels))
    }
}

impl Group {
    pub fn outlets(&self, node: &str) -> impl Iterator<Item = Outlet> {
        self.devices.iter().filter_map(move |device| device.outlet(node))
    }
}

impl Device {
    /// A device with `nodes` serves those alone. It must not be aimed at a machine on a guess.
    pub fn outlet(&self, node: &str) -> Option<Outlet> {
        let own = self.nodes.get(node);
        if own.is_none() && !self.nodes.is_empty() {
            return None;
        }
        let named = |key: &String, value: &str| (key.clone(), value.replace(NAME, node));
        let params = self.params.iter().chain(own.into_iter().flat_map(Params::iter));
        let files = self.param_files.iter().filter(|(key, _)| own.is_none_or(|own| own.get(key).is_none()));
        Some(Outlet {
            agent: self.agent.clone(),
            params: params.map(|(key, value)| named(key, value)).collect(),
            param_files: files.map(|(key, file)| named(key, &file.path)).collect(),
        })
    }
}
