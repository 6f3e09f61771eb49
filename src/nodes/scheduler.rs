//! How many requests may leave, and when.

pub mod throttle;
