//! How a zone stands.

/// The stock controller's zone states, under its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
pub enum ZoneState {
    #[default]
    Initial,
    Normal,
    PartialDisruption,
    FullDisruption,
}

/// The numbers of a zone's nodes. Every field but `members` leaves out those labelled `exclude-disruption`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub members: u32,
    pub counted: u32,
    pub unhealthy: u32,
    pub quiet: u32,
    pub unhealthy_or_quiet: u32,
}
