//! What the engine has to tell, until its caller takes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use crate::model::Name;
use crate::nodes::engine::protocol::Event;

#[derive(Debug, Default)]
pub struct Outbox {
    events: Vec<Event>,
    /// Nodes whose view is out of date.
    changed: BTreeSet<Name>,
    dials: BTreeMap<Name, Option<SocketAddr>>,
}

impl Outbox {
    pub fn push(&mut self, event: Event) {
        self.events.push(event);
    }

    pub fn extend(&mut self, events: impl IntoIterator<Item = Event>) {
        self.events.extend(events);
    }

    pub fn view_changed(&mut self, node: &Name) {
        self.changed.insert(node.clone());
    }

    pub fn dial(&mut self, node: &Name, address: Option<SocketAddr>) {
        self.dials.insert(node.clone(), address);
    }

    pub fn take_dials(&mut self) -> BTreeMap<Name, Option<SocketAddr>> {
        std::mem::take(&mut self.dials)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    pub fn take_changed(&mut self) -> BTreeSet<Name> {
        std::mem::take(&mut self.changed)
    }
}
