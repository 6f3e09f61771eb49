//! Time, text and other small things that everything uses. No I/O, and no Kubernetes objects.

pub mod backoff;
pub mod duration;
pub mod screen;
pub mod text;
pub mod time;

/// For serde, to leave out a field that says nothing.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
