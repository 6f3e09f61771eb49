//! A ConfigMap, in which operators steer and the controllers report.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Uid, Version};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigMap {
    pub uid: Uid,
    pub version: Version,
    /// `binaryData` too: kubectl puts a file there when it is not UTF-8.
    pub data: BTreeMap<String, Vec<u8>>,
}

impl ConfigMap {
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        self.data.get(key).map(|bytes| String::from_utf8_lossy(bytes))
    }
}
