//! Kubernetes objects, cut down to what decisions need. Plain data, with no I/O.

mod change;
mod fence;
mod labels;
mod machine_id;
pub mod names;
mod node;
mod note;
mod objects;
mod placement;
mod pod;
mod profile;
pub mod selector;
mod services;
mod taint;
mod uid;

pub use self::change::*;
pub use self::fence::*;
pub use self::labels::*;
pub use self::machine_id::*;
pub use self::node::*;
pub use self::note::*;
pub use self::objects::*;
pub use self::placement::*;
pub use self::pod::*;
pub use self::profile::*;
pub use self::services::*;
pub use self::taint::*;
pub use self::uid::*;

pub type Name = std::sync::Arc<str>;

/// A `resourceVersion`. The API server issues them as increasing integers.
pub type Version = u64;
