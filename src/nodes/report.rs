//! The leader's report, which it stores in a ConfigMap and serves as `/status`.

mod build;
mod format;
#[cfg(test)]
mod tests;

pub use self::format::*;
