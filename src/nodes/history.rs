//! What happened to the nodes, for `nodepulse history`. It has no I/O, and its size is bounded.

mod format;
pub mod grace;
mod keeper;
mod record;
pub mod tell;

#[cfg(test)]
mod tests;

pub use self::format::*;
pub use self::keeper::Keeper;
pub use self::record::is_worth_recording;
