//! Waits that double with each failure.

use std::time::Duration;

/// The bounds of a doubling wait. The caller counts the failures.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after this many earlier failures: `first` for none, then twice as long for each, up to `longest`.
    pub fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(failures)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_the_longest_and_never_overflows() {
        let backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(1) };
        let waits = [0, 1, 2, 3, 32, u32::MAX].map(|failures| backoff.after(failures).as_millis());
        assert_eq!(waits, [200, 400, 800, 1000, 1000, 1000]);
        assert_eq!(Backoff { first: Duration::MAX, longest: Duration::MAX }.after(1), Duration::MAX);
    }
}
