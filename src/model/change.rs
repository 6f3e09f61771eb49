//! What an informer tells its consumer.

use crate::base::time::Mono;

use super::{Name, Version};

/// One step of a list-and-watch.
#[derive(Clone, Debug)]
pub enum Change<T> {
    ListStarted,
    /// An object of the list, with the moment at which the list was asked for.
    Listed(T, Mono),
    ListFinished(Version, Unreadable),
    Updated(T),
    Deleted(T),
}

/// The objects of a list that could not be decoded. They exist, so their absence proves nothing.
#[derive(Clone, Debug, Default)]
pub struct Unreadable {
    pub names: Vec<Name>,
    /// One object's name could not be read either, so it may be any object.
    pub nameless: bool,
}

impl Unreadable {
    pub fn may_include(&self, name: &str) -> bool {
        self.nameless || self.names.iter().any(|unreadable| **unreadable == *name)
    }
}
