//! What the engine has to tell, until its caller takes it.

use std::collections::BTreeSet;

use crate::model::Name;
use crate::nodes::engine::protocol::Notice;

#[derive(Debug, Default)]
pub struct Outbox {
    notices: Vec<Notice>,
    /// Nodes whose view is out of date.
    changed: BTreeSet<Name>,
}

impl Outbox {
    pub fn push(&mut self, notice: Notice) {
        self.notices.push(notice);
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
