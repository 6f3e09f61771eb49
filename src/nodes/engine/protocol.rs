//! The plain data that goes into the engine and comes out of it. `words` has the sentence for each reason.

mod action;
mod device;
mod event;
mod fence_reason;
mod input;
mod reason;
mod taint;
mod view;
mod witness;
mod zone;

pub use self::action::*;
pub use self::device::*;
pub use self::event::*;
pub use self::fence_reason::*;
pub use self::input::*;
pub use self::reason::*;
pub use self::taint::*;
pub use self::view::*;
pub use self::witness::*;
pub use self::zone::*;
