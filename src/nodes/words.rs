//! The sentence for each of the engine's reasons, and each hold's remedy. No rule words anything, or names a command.

mod action;
mod event;
mod fence;
mod hold;
mod witness;

pub use self::fence::how_to_vouch;
pub use self::witness::{suspicion, uncovered};

// A report names these as JSON and metrics do. One from a later release may have a name that is new.

/// What is going on in a fence's state.
pub fn fence_state(name: &str) -> &str {
    match name {
        "untrusted" => "its power device is not trusted",
        "failing" => "its power device fails",
        "watching" => "checking its power",
        "held" => "fencing waits",
        "powering-off" => "powering it off",
        "emptying" => "out of service, removing its pods",
        "off" => "its machine is off",
        "powering-on" => "powering it on",
        "returning" => "returning to service",
        "running" => "fenced while it ran",
        other => other,
    }
}

/// A step that can stall.
pub fn step(name: &str) -> &str {
    match name {
        "verdict" => "setting Unknown",
        "taint" => "tainting",
        "mark" => "setting pods not ready",
        "fence" => "fencing",
        other => other,
    }
}

/// The side that acted alone in a dry run.
pub fn side(name: &str) -> &str {
    if name == "stock" { "kube-controller-manager" } else { name }
}
