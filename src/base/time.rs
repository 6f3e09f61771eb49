//! Monotonic and wall time as distinct types. Deadlines are monotonic; only stored times are wall time.

use std::ops::{Add, Sub};
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

pub type Wall = DateTime<Utc>;

/// Microseconds since this process's clock started. Earlier moments are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mono(i64);

impl Mono {
    pub const START: Self = Self(0);
    pub const LONG_AGO: Self = Self(i64::MIN / 2);
    pub const NEVER: Self = Self(i64::MAX);

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Mono {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        match micros(span) {
            i64::MAX => Self::NEVER,
            span => Self(self.0.saturating_add(span)),
        }
    }
}

impl Sub<Duration> for Mono {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span))).max(Self::LONG_AGO)
    }
}

/// One moment on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Mono,
    pub wall: Wall,
}

impl Now {
    pub fn mono_at(self, wall: Wall) -> Mono {
        let ahead = wall.signed_duration_since(self.wall);
        let span = ahead.abs().to_std().unwrap_or_default();
        if ahead < TimeDelta::zero() { self.mono - span } else { self.mono + span }
    }

    /// `None` for a moment that no calendar holds, such as [`Mono::NEVER`].
    pub fn wall_at(self, mono: Mono) -> Option<Wall> {
        let wall = self.wall.checked_add_signed(TimeDelta::microseconds(mono.0.checked_sub(self.mono.0)?))?;
        (0..=LAST_RFC3339_SECOND).contains(&wall.timestamp()).then_some(wall)
    }

    /// The latest moment that a stored time can stand for. The API server drops fractions of a second,
    /// and nothing that is stored lies in the future.
    pub fn restore(self, stored: Wall) -> Mono {
        (self.mono_at(stored) + Duration::from_secs(1)).min(self.mono)
    }
}

const LAST_RFC3339_SECOND: i64 = 253_402_300_799;

/// Zero if `to` is in fact earlier.
pub fn elapsed(from: Wall, to: Wall) -> Duration {
    (to - from).to_std().unwrap_or_default()
}

/// The time that one token takes. A rate of 0 takes for ever.
pub fn token_interval(rate: f64) -> Duration {
    Duration::try_from_secs_f64(1.0 / rate).unwrap_or(Duration::MAX)
}

pub fn rfc3339(wall: Wall) -> String {
    wall.to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn rfc3339_micros(wall: Wall) -> String {
    wall.to_rfc3339_opts(SecondsFormat::Micros, true)
}

pub fn parse_rfc3339(text: &str) -> Option<Wall> {
    DateTime::parse_from_rfc3339(text.trim()).ok().map(|time| time.to_utc())
}

/// A span for people, in its two largest units: `450ms`, `50s`, `4m10s`, `3h`.
/// For text that must be read back, use `duration::exact`.
pub fn brief(span: Duration) -> String {
    let seconds = span.as_secs();
    let two_units = |large: u64, large_unit: &str, small: u64, small_unit: &str| match seconds % large / small {
        0 => format!("{}{large_unit}", seconds / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", seconds / large),
    };
    match seconds {
        0 if span.as_millis() > 0 => format!("{}ms", span.as_millis()),
        0..60 => format!("{seconds}s"),
        60..3600 => two_units(60, "m", 1, "s"),
        3600..86_400 => two_units(3600, "h", 60, "m"),
        _ => two_units(86_400, "d", 3600, "h"),
    }
}

/// A clock's offset, to the nearest second: `+5s`, `-1h`.
pub fn signed(offset: TimeDelta) -> String {
    let seconds = (offset.num_milliseconds().unsigned_abs() + 500) / 1000;
    format!("{}{}", if offset < TimeDelta::zero() { '-' } else { '+' }, brief(Duration::from_secs(seconds)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noon() -> Now {
        Now { mono: Mono::START, wall: parse_rfc3339("2026-01-01T12:00:00.250Z").unwrap() }
    }

    #[test]
    fn a_restored_time_is_never_early_and_never_in_the_future() {
        let restore = |text| noon().restore(parse_rfc3339(text).unwrap());
        assert_eq!(restore("2026-01-01T11:59:50Z"), Mono::START - Duration::from_millis(9250));
        assert_eq!(restore("2026-01-01T12:00:00Z"), Mono::START);
        assert_eq!(restore("2031-01-01T00:00:00Z"), Mono::START);
    }

    #[test]
    fn extreme_spans_saturate() {
        assert_eq!(Mono::LONG_AGO + Duration::MAX, Mono::NEVER);
        assert_eq!(Mono::NEVER + Duration::from_secs(1), Mono::NEVER);
        assert_eq!(Mono::START - Duration::MAX, Mono::LONG_AGO);
        assert_eq!(noon().wall_at(Mono::NEVER), None);
        assert_eq!(noon().wall_at(Mono::LONG_AGO), None);
    }

    #[test]
    fn spans_show_their_two_largest_units() {
        let shown =
            [0, 450, 50_900, 60_000, 250_000, 10_800_000, 93_600_000].map(|ms| brief(Duration::from_millis(ms)));
        assert_eq!(shown, ["0s", "450ms", "50s", "1m", "4m10s", "3h", "1d2h"]);
    }
}
