//! The network between the replicas and the kubelets' ports, and a model of the witness's sockets.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::settings::KUBELET_PORT;
use crate::nodes::engine::protocol::*;

use super::{Replica, World};

/// The way to one kubelet's port. Heartbeats go another way, so each can fail alone.
#[derive(Clone, Debug, Default)]
pub struct Wire {
    pub drops: bool,
    /// Nothing listens, or a firewall rejects.
    pub refuses: bool,
    /// How often the kubelet has closed its connections.
    pub restarts: u32,
    /// The truth: when no packet came back, for whatever cause.
    pub silences: Vec<Range<Mono>>,
}

impl Wire {
    fn is_silent(&self) -> bool {
        self.silences.last().is_some_and(|last| last.end == Mono::NEVER)
    }
}

#[derive(Clone, Copy)]
enum Socket {
    Closed,
    /// Its one packet has had no reply.
    Dialling,
    Open {
        restarts: u32,
        unanswered: u32,
    },
}

pub struct Dialler {
    pub address: SocketAddr,
    socket: Socket,
    redial: Redial,
    next: Mono,
}

#[derive(Default)]
pub struct Sockets {
    pub diallers: BTreeMap<Name, Dialler>,
    pub has_no_descriptors: bool,
    /// Every dial that has left.
    pub dialled: Vec<(Mono, IpAddr)>,
}

impl Sockets {
    pub fn next_event(&self) -> Mono {
        self.diallers.values().map(|dialler| dialler.next).min().unwrap_or(Mono::NEVER)
    }

    pub fn follow(&mut self, dials: BTreeMap<Name, Option<SocketAddr>>, now: Mono) {
        for (node, address) in dials {
            self.diallers.remove(&node);
            let dialler = |address| (node, Dialler { address, socket: Socket::Closed, redial: Redial::NEW, next: now });
            self.diallers.extend(address.map(dialler));
        }
    }
}

impl World {
    /// Gives each node an address of its own, and a kubelet that listens there.
    pub fn wire_up(&mut self) {
        for (name, host) in self.server.nodes.keys().cloned().collect::<Vec<_>>().into_iter().zip(1u16..) {
            self.set_address(&name, &format!("10.0.{}.{}", host / 256, host % 256));
            self.wires.insert(name, Wire::default());
        }
    }

    pub fn set_address(&mut self, name: &str, ip: &str) {
        self.server.edit_node(name, |node| {
            (node.internal_ips, node.kubelet_port) = ([ip.parse().unwrap()].into(), KUBELET_PORT)
        });
    }

    pub fn wire(&mut self, name: &str) -> &mut Wire {
        self.wires.get_mut(name).unwrap()
    }

    pub(super) fn follow_machines(&mut self) {
        for (name, wire) in &mut self.wires {
            match (wire.is_silent(), wire.drops || !self.machines.is_reachable(name)) {
                (false, true) => wire.silences.push(self.now..Mono::NEVER),
                (true, false) => wire.silences.last_mut().unwrap().end = self.now,
                (false, false) | (true, true) => {}
            }
        }
    }

    pub(super) fn link_news(&self, replica: &mut Replica) -> Vec<Input> {
        let Sockets { diallers, has_no_descriptors, dialled } = &mut replica.sockets;
        let mut news = Vec::new();
        for (node, dialler) in diallers.iter_mut().filter(|(_, dialler)| dialler.next <= self.now) {
            let wire = &self.wires[node];
            if matches!(dialler.socket, Socket::Closed) && !*has_no_descriptors {
                dialled.push((self.now, dialler.address.ip()));
            }
            let open = |unanswered| Socket::Open { restarts: wire.restarts, unanswered };
            let (socket, link) = match dialler.socket {
                Socket::Closed if *has_no_descriptors => (Socket::Closed, Some(Link::LocalError)),
                Socket::Closed if wire.is_silent() => (Socket::Dialling, None),
                Socket::Closed if wire.refuses => (Socket::Closed, Some(Link::Refused)),
                Socket::Closed => (open(0), Some(Link::Connected)),
                Socket::Dialling => (Socket::Closed, Some(Link::NoReply)),
                Socket::Open { unanswered: KEEPALIVE_TRIES, .. } => (Socket::Closed, Some(Link::TimedOut)),
                Socket::Open { restarts, unanswered } if wire.is_silent() => {
                    (Socket::Open { restarts, unanswered: unanswered + 1 }, None)
                }
                Socket::Open { restarts, .. } if wire.refuses || restarts != wire.restarts => {
                    (Socket::Closed, Some(Link::Closed))
                }
                Socket::Open { .. } => (open(0), None),
            };
            let pause = link.map(|link| dialler.redial.after(link, self.now));
            dialler.socket = socket;
            dialler.next = self.now
                + match socket {
                    Socket::Closed => pause.unwrap(),
                    Socket::Dialling => DIAL_TIMEOUT,
                    Socket::Open { .. } => KEEPALIVE_EVERY,
                };
            let address = dialler.address;
            news.extend(link.map(|link| Input::Link(LinkNews { node: node.clone(), address, link, at: self.now })));
        }
        news
    }
}
