//! The Nodes and Machines that members run on, and which member runs on which.

use std::fmt;
use std::net::IpAddr;

use serde_json::Value;

use crate::base::time::Wall;
use crate::model::Uid;

use super::members::{Member, Snapshot, quorum_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// Machines have one, and Nodes do not.
    pub namespace: Option<String>,
    pub uid: Uid,
    pub version: String,
    /// Where it is patched.
    pub path: String,
    pub addresses: Vec<String>,
    /// A Machine's `status.nodeRef`.
    pub node: Option<String>,
    pub deleting: Option<Wall>,
    pub hooked: bool,
    /// The rest of the list that our hook belongs in. A patch replaces that list whole.
    pub other_hooks: Vec<Value>,
    /// What shows that another controller manages its member, in words that follow its name.
    pub other_owner: Option<String>,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", if self.namespace.is_some() { "machine" } else { "node" }, self.name)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub nodes: Vec<Host>,
    /// `None` if the Nodes are the hosts. Empty if the Machine API is absent, too.
    pub machines: Option<Vec<Host>>,
}

/// Everything that a member matches.
pub struct Place<'a> {
    pub nodes: Vec<&'a Host>,
    pub hosts: Vec<&'a Host>,
}

impl<'a> Place<'a> {
    pub fn is_ambiguous(&self) -> bool {
        self.nodes.len() > 1 || self.hosts.len() > 1
    }

    pub fn is_orphan(&self) -> bool {
        self.nodes.is_empty() && self.hosts.is_empty()
    }

    pub fn host(&self) -> Option<&'a Host> {
        self.hosts.first().copied().filter(|_| !self.is_ambiguous())
    }

    pub fn node(&self) -> Option<&'a Host> {
        self.nodes.first().copied().filter(|_| !self.is_ambiguous())
    }
}

impl Inventory {
    pub fn hosts(&self) -> &[Host] {
        self.machines.as_deref().unwrap_or(&self.nodes)
    }

    /// No replacement will come to a cluster that is being deleted.
    pub fn is_all_deleting(&self) -> bool {
        !self.hosts().is_empty() && self.hosts().iter().all(|host| host.deleting.is_some())
    }

    /// Addresses decide. Names count only where no address matches.
    pub fn place(&self, member: &Member) -> Place<'_> {
        let peers: Vec<Address> = member.peer_urls.iter().filter_map(|url| Address::in_url(url)).collect();
        let at_peer = |host: &Host| host.addresses.iter().any(|address| peers.contains(&Address::new(address)));
        let named = |host: &Host| host.name == member.name || host.node.as_ref() == Some(&member.name);
        let nodes = matching(&self.nodes, at_peer, named);
        let has_node = |machine: &Host| nodes.iter().any(|node| machine.node.as_ref() == Some(&node.name));
        let hosts = match &self.machines {
            Some(machines) => matching(machines, |machine| at_peer(machine) || has_node(machine), named),
            None => nodes.clone(),
        };
        Place { nodes, hosts }
    }

    /// An inventory that knows few of the voters may be another cluster's.
    pub fn is_usable(&self, snapshot: &Snapshot) -> bool {
        let hosted = snapshot.voters().filter(|voter| self.place(voter).host().is_some()).count();
        hosted >= quorum_of(snapshot.voters().count())
    }
}

fn matching(hosts: &[Host], first: impl Fn(&Host) -> bool, otherwise: impl Fn(&Host) -> bool) -> Vec<&Host> {
    let found: Vec<&Host> = hosts.iter().filter(|host| first(host)).collect();
    if found.is_empty() { hosts.iter().filter(|host| otherwise(host)).collect() } else { found }
}

#[derive(PartialEq, Eq)]
enum Address {
    Ip(IpAddr),
    Name(String),
}

impl Address {
    fn new(text: &str) -> Self {
        let without_zone = text.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
        match without_zone.parse::<IpAddr>() {
            Ok(ip) => Self::Ip(ip.to_canonical()),
            Err(_) => Self::Name(text.trim_end_matches('.').to_ascii_lowercase()),
        }
    }

    fn in_url(url: &str) -> Option<Self> {
        url.parse::<http::Uri>().ok()?.host().filter(|host| !host.is_empty()).map(Self::new)
    }
}
