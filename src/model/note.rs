//! Who asked for a pause or a release, and why.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::one_line;

/// Beside a release. It is only ever shown.
pub const RELEASE_NOTE_ANNOTATION: &str = "nodepulse.io/release-note";

/// Either may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Note {
    /// Anybody who can edit the object can write a note of any length.
    pub fn cut(&self) -> Self {
        Self { by: one_line(&self.by, 100), reason: one_line(&self.reason, 250) }
    }
}

/// It follows other words, as in `paused by ann: new switch`.
impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |lead: &str, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
        write!(f, "{}{}", part(" by ", &self.by), part(": ", &self.reason))
    }
}
