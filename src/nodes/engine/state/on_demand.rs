//! A list that is read only while some step needs it, and is never watched.

use crate::base::time::Mono;

use super::requests::Slot;
use super::retry::Ending;

#[derive(Debug)]
pub struct OnDemand<T> {
    slot: Slot,
    found: T,
    /// When the list that `found` comes from was sent.
    sent: Mono,
    /// When the last try ended, well or not.
    tried: Mono,
    error: Option<String>,
}

impl<T: Default> Default for OnDemand<T> {
    fn default() -> Self {
        Self { slot: Slot::default(), found: T::default(), sent: Mono::LONG_AGO, tried: Mono::LONG_AGO, error: None }
    }
}

impl<T: Default> OnDemand<T> {
    pub fn found(&self) -> &T {
        &self.found
    }

    pub fn sent(&self) -> Mono {
        self.sent
    }

    pub fn tried(&self) -> Mono {
        self.tried
    }

    pub fn free_at(&self) -> Mono {
        self.slot.free_at()
    }

    pub fn error(&self) -> Option<&String> {
        self.error.as_ref()
    }

    pub fn begin(&mut self) {
        self.slot.begin();
    }

    pub fn store(&mut self, found: T, sent: Mono) {
        self.found = found;
        self.sent = sent;
    }

    pub fn finish(&mut self, ending: &Ending, now: Mono) {
        self.slot.finish(ending, now);
        self.error = ending.error();
        self.tried = now;
    }

    pub fn clear(&mut self) {
        self.store(T::default(), Mono::LONG_AGO);
    }
}
