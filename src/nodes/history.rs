//! What happened to the nodes, for `nodepulse history`. It has no I/O, and its size is bounded.

mod format;
pub mod grace;
mod record;
pub mod tell;

#[cfg(test)]
mod tests;

pub use self::format::*;
pub use self::record::Happening;
