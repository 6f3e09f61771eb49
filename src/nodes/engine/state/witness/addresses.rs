//! Which address of a node may be dialled. A kubelet writes its own, so none is taken on trust (W2).

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use crate::model::{Name, Node, SIM_PORT_LABEL};
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::Uncovered;

/// The nodes that report each address.
#[derive(Debug, Default)]
pub struct Claims(BTreeMap<IpAddr, Vec<Name>>);

impl Claims {
    pub fn is_shared(&self, address: SocketAddr) -> bool {
        self.0.get(&address.ip()).is_some_and(|nodes| nodes.len() > 1)
    }

    /// Returns the nodes that have just come to share an address.
    pub fn change(&mut self, name: &Name, old: Option<&Node>, new: Option<&Node>) -> Vec<Name> {
        let [old, new] = [old, new].map(|node| node.map_or(&[][..], |node| &node.internal_ips));
        for ip in old.iter().filter(|ip| !new.contains(ip)) {
            self.0.entry(*ip).and_modify(|nodes| nodes.retain(|other| other != name));
            if self.0.get(ip).is_some_and(Vec::is_empty) {
                self.0.remove(ip);
            }
        }
        let mut sharing = Vec::new();
        for ip in new.iter().filter(|ip| !old.contains(ip)) {
            let nodes = self.0.entry(*ip).or_insert_with(|| vec![name.clone()]);
            if !nodes.contains(name) {
                nodes.push(name.clone());
                sharing.extend(nodes.iter().take(2).cloned());
            }
        }
        sharing
    }

    pub fn address_of(&self, node: &Node, settings: &Settings) -> Result<SocketAddr, Uncovered> {
        let has_port_played = node.labels.get(SIM_PORT_LABEL).is_some() && !settings.witness_cidrs.is_empty();
        let is_other_kind = node.labels.get("kubernetes.io/os") == Some("windows")
            || node.labels.get("type") == Some("virtual-kubelet");
        let allowed = node.internal_ips.iter().find(|ip| is_allowed(**ip, settings));
        match allowed.map(|ip| SocketAddr::new(*ip, settings.witness_port)) {
            _ if node.is_simulated() && !has_port_played => Err(Uncovered::Simulated),
            _ if is_other_kind => Err(Uncovered::OtherKind),
            _ if node.internal_ips.is_empty() => Err(Uncovered::NoAddress),
            _ if node.kubelet_port != settings.witness_port => Err(Uncovered::OtherPort),
            None => Err(Uncovered::ForbiddenAddress),
            Some(address) if self.is_shared(address) => Err(Uncovered::SharedAddress),
            Some(address) => Ok(address),
        }
    }
}

fn is_allowed(ip: IpAddr, settings: &Settings) -> bool {
    let (is_link_local, is_broadcast) = match ip {
        IpAddr::V4(ip) => (ip.is_link_local(), ip.is_broadcast()),
        IpAddr::V6(ip) => (ip.is_unicast_link_local(), false),
    };
    match &*settings.witness_cidrs {
        _ if ip.is_unspecified() || ip.is_multicast() || is_broadcast => false,
        [] => !ip.is_loopback() && !is_link_local,
        ranges => ranges.iter().any(|range| range.contains(&ip)),
    }
}
