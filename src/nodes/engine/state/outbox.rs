//! What the engine has to tell, until its caller takes it.

use std::collections::BTreeSet;

use crate::model::Name;
use crate::nodes::engine::protocol::{Notice, Observation};

#[derive(Debug, Default)]
pub struct Outbox {
    notices: Vec<Notice>,
    observations: Vec<Observation>,
    /// Nodes whose view is out of date.
    changed: BTreeSet<Name>,
}

impl Outbox {
    pub fn push(&mut self, notice: Notice) {
        self.notices.push(notice);
    }

    pub fn observe(&mut self, observations: impl IntoIterator<Item = Observation>) {
        self.observations.extend(observations);
    }

    pub fn take_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.observations)
    }

    pub fn view_changed(&mut self, node: &Name) {
        self.changed.insert(node.clone());
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub fn take_changed(&mut self) -> BTreeSet<Name> {
        std::mem::take(&mut self.changed)
    }
}
