//! Kubernetes objects, cut down to what decisions need. Plain data, with no I/O.

mod change;
mod config_map;
mod endpoint_slice;
mod fence;
mod labels;
mod lease;
pub mod names;
mod node;
mod note;
mod pod;
pub mod selector;
mod taint;
mod uid;
mod volume_attachment;

pub use self::change::*;
pub use self::config_map::*;
pub use self::endpoint_slice::*;
pub use self::fence::*;
pub use self::labels::*;
pub use self::lease::*;
pub use self::node::*;
pub use self::note::*;
pub use self::pod::*;
pub use self::taint::*;
pub use self::uid::*;
pub use self::volume_attachment::*;

pub type Name = std::sync::Arc<str>;

/// A `resourceVersion`. The API server issues them as increasing integers.
pub type Version = u64;
