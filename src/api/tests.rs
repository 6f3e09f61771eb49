//! The client and its decoders: on bad input, and against a real server.

mod bad_input;
mod connections;
mod real_server;

#[path = "../../tests/support/mod.rs"]
mod support;
