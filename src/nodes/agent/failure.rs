//! Sorts what a device or an agent says into our own classes of error.

use crate::nodes::engine::DeviceError;

/// In lower case. The first that fits decides.
const SIGNS: [(&[&str], DeviceError); 5] = [
    (&["certificate"], DeviceError::Certificate),
    (
        &["modulenotfounderror", "importerror", "no such file", "not accessible", "not executable"],
        DeviceError::CannotRun,
    ),
    (
        &["login", "authenticat", "unauthorized", "privileges", "rakp", "invalid user", "activate session"],
        DeviceError::Login,
    ),
    (&["plug", "find port", "find vm"], DeviceError::NoSuchMachine),
    (&["connect", "timed out", "timeout", "unable to establish", "no route", "resolve"], DeviceError::Unreachable),
];

#[derive(Debug, PartialEq, Eq)]
pub enum AgentError {
    /// It was not started: its evidence or the leader's term ran out first.
    Unsent,
    Failed {
        class: DeviceError,
        /// It may hold a secret in a form that nobody foresaw. Only the person who asks for it is shown it.
        said: String,
    },
}

impl AgentError {
    pub(super) fn new(class: DeviceError, said: impl ToString) -> Self {
        Self::Failed { class, said: said.to_string() }
    }

    pub(super) fn of_text(said: String) -> Self {
        let lower = said.to_lowercase();
        let fits = SIGNS.iter().find(|(signs, _)| signs.iter().any(|sign| lower.contains(sign)));
        Self::Failed { class: fits.map_or(DeviceError::Other, |(_, class)| *class), said }
    }
}
