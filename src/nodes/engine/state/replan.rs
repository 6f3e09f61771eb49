//! What a change of state says must be planned again.

use crate::model::Name;

/// A change that can alter a rule's answer returns one of these, and the compiler objects if it is dropped.
#[must_use = "give it to `Agenda::invalidate`"]
#[derive(Debug)]
pub enum Replan {
    Nothing,
    Node(Name),
    Nodes(Vec<Name>),
    All,
}

impl Replan {
    pub fn all_if(changed: bool) -> Self {
        if changed { Self::All } else { Self::Nothing }
    }
}
