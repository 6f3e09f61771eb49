//! The process's clock, which gives `Mono` its origin. The engine and the planners read no clock: they are handed
//! its readings. Code that only times its own I/O may use `Instant` directly.

use std::time::Duration;

use chrono::Utc;
use tokio::time::Instant;

use crate::base::time::{Mono, Now};

/// Nothing sleeps longer than this at a stretch, which keeps `NEVER` within what an `Instant` can hold.
const HORIZON: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    pub fn mono(self) -> Mono {
        Mono::START + self.origin.elapsed()
    }

    pub fn now(self) -> Now {
        Now { mono: self.mono(), wall: Utc::now() }
    }

    pub fn instant(self, mono: Mono) -> Instant {
        self.origin + mono.since(Mono::START).min(HORIZON)
    }
}
