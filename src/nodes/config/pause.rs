//! The pause, as its ConfigMap stores it.

use crate::base::time::{Wall, parse_rfc3339};
use crate::model::ConfigMap;

/// An operator's order to stop NoExecute taints and deletions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// `None` lasts until the pause is deleted.
    pub until: Option<Wall>,
}

impl Pause {
    pub fn holds_at(self, now: Wall) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

/// A pause without a valid time lasts until it is deleted.
impl From<&ConfigMap> for Pause {
    fn from(map: &ConfigMap) -> Self {
        Self { until: map.text("until").and_then(|until| parse_rfc3339(&until)) }
    }
}
