//! The plain data that goes into the engine and comes out of it.

mod action;
mod bucket;
mod fence;
mod hold;
mod input;
mod notice;
mod observation;
mod stall;
mod taint;
mod view;
mod zone;

pub use self::action::*;
pub use self::bucket::*;
pub use self::fence::*;
pub use self::hold::*;
pub use self::input::*;
pub use self::notice::*;
pub use self::observation::*;
pub use self::stall::*;
pub use self::taint::*;
pub use self::view::*;
pub use self::zone::*;
