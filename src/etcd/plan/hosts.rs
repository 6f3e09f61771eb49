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
    /// It is labelled as part of the control plane.
    pub control_plane: bool,
    pub deleting: Option<Wall>,
    pub hooked: bool,
    /// The rest of the list that our hook belongs in. A patch replaces that list whole.
    pub other_hooks: Vec<Value>,
    /// What shows that another controller manages its member, in words that follow its name.
    pub other_owner: Option<String>,
}

impl Host {
    fn has_name_of(&self, member: &Member) -> bool {
        self.name == member.name || self.node.as_ref() == Some(&member.name)
    }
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
    /// Its one Node has its name, but may be a worker that got that name with the address.
    pub is_doubtful: bool,
}

impl<'a> Place<'a> {
    pub fn is_ambiguous(&self) -> bool {
        self.nodes.len() > 1 || self.hosts.len() > 1 || self.is_doubtful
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

    /// Addresses decide, and names count where no address matches. A dead member's address may have gone to another
    /// machine, so the member's name or our hook wins a tie, and a stranger at that address does not count.
    pub fn place(&self, member: &Member, snapshot: &Snapshot) -> Place<'_> {
        let peers: Vec<Address> = member.peer_urls.iter().filter_map(|url| Address::in_url(url)).collect();
        let at_peer = |host: &Host| host.addresses.iter().any(|address| peers.contains(&Address::new(address)));
        let found = |host: &Host| at_peer(host) && !self.is_stranger(host, member, snapshot);
        let nodes = self.best_matches(&self.nodes, member, found);
        let has_node = |machine: &Host| nodes.iter().any(|node| machine.node.as_ref() == Some(&node.name));
        let hosts = match &self.machines {
            Some(machines) => self.best_matches(machines, member, |machine| found(machine) || has_node(machine)),
            None => nodes.clone(),
        };
        let is_doubtful = matches!(*nodes, [node] if node.deleting.is_none()
            && self.may_be_a_worker(node, member, snapshot)
            && self.healthy_voters_nodes(snapshot, |node, _| node.control_plane));
        Place { nodes, hosts, is_doubtful }
    }

    fn best_matches<'a>(&self, hosts: &'a [Host], member: &Member, found: impl Fn(&Host) -> bool) -> Vec<&'a Host> {
        let mut matches: Vec<&Host> = hosts.iter().filter(|host| found(host)).collect();
        if matches.is_empty() {
            matches.extend(hosts.iter().filter(|host| host.has_name_of(member)));
        }
        let claim = |host: &Host| (host.has_name_of(member), self.is_held(host));
        let best = matches.iter().map(|host| claim(host)).max();
        let winners: Vec<&Host> = matches.iter().copied().filter(|host| Some(claim(host)) == best).collect();
        // A live member's kubelet may have registered under a new name, so a host that is leaving cannot take it along.
        if member.is_healthy() && winners.iter().any(|host| host.deleting.is_some()) { matches } else { winners }
    }

    /// It has our hook, or is the Node of a Machine that has.
    fn is_held(&self, host: &Host) -> bool {
        host.hooked || self.machines.iter().flatten().any(|it| it.hooked && it.node.as_ref() == Some(&host.name))
    }

    /// The member is dead, and neither a hook nor a label says that the host was ever its own.
    fn may_be_a_worker(&self, host: &Host, member: &Member, snapshot: &Snapshot) -> bool {
        let is_dead = snapshot.quorum && !member.is_healthy() && member.is_started();
        is_dead && !host.control_plane && !self.is_held(host)
    }

    /// Whether each has this mark.
    fn healthy_voters_nodes(&self, snapshot: &Snapshot, mark: impl Fn(&Host, &Member) -> bool) -> bool {
        snapshot.healthy_voters().all(|voter| self.place(voter, snapshot).node().is_some_and(|it| mark(it, voter)))
    }

    /// A host that only the address ties to a dead member, while a name or a label ties each healthy voter to its own.
    fn is_stranger(&self, host: &Host, member: &Member, snapshot: &Snapshot) -> bool {
        self.may_be_a_worker(host, member, snapshot)
            && !host.has_name_of(member)
            && (self.healthy_voters_nodes(snapshot, Host::has_name_of)
                || self.healthy_voters_nodes(snapshot, |node, _| node.control_plane))
    }

    /// An inventory that knows few of the voters may be another cluster's.
    pub fn is_usable(&self, snapshot: &Snapshot) -> bool {
        let hosted = snapshot.voters().filter(|voter| self.place(voter, snapshot).host().is_some()).count();
        hosted >= quorum_of(snapshot.voters().count())
    }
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
