//! Go duration syntax, as flags and the policy use it.

use std::time::Duration;

/// Far above any useful setting, and far below what overflows a clock.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signed {
    Positive(Duration),
    Negative(Duration),
}

pub fn parse_signed(text: &str) -> Result<Signed, String> {
    let malformed = || "expected a duration with a unit of ms, s, m or h, such as 40s or 1h30m".to_owned();
    if !text.contains(|c: char| c.is_ascii_digit()) {
        return Err(malformed());
    }
    let parsed: kube::core::Duration = text.parse().map_err(|_| malformed())?;
    match Duration::from(parsed) {
        span if span > LONGEST => Err("the duration is over ten years".to_owned()),
        span if parsed.is_negative() => Ok(Signed::Negative(span)),
        span => Ok(Signed::Positive(span)),
    }
}

pub fn parse(text: &str) -> Result<Duration, String> {
    match parse_signed(text)? {
        Signed::Negative(span) if !span.is_zero() => Err("the duration must not be negative".to_owned()),
        Signed::Negative(span) | Signed::Positive(span) => Ok(span),
    }
}

pub fn parse_positive(text: &str) -> Result<Duration, String> {
    match parse(text)? {
        span if span < Duration::from_millis(1) => Err("the duration must be at least 1ms".to_owned()),
        span => Ok(span),
    }
}

/// The exact value, in a form that [`parse`] reads back. For people, use `time::brief`.
pub fn exact(span: Duration) -> String {
    let hours = span.as_secs() / 3600;
    let minutes = span.as_secs() % 3600 / 60;
    let seconds = span - Duration::from_secs(hours * 3600 + minutes * 60);
    let mut text = String::new();
    if hours > 0 {
        text += &format!("{hours}h");
    }
    if minutes > 0 {
        text += &format!("{minutes}m");
    }
    if !seconds.is_zero() || text.is_empty() {
        text += &format!("{}s", seconds.as_secs_f64());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_syntax_is_read() {
        for (text, millis) in [("1m0s", 60_000), ("1m30s", 90_000), ("500ms", 500), ("1.5h", 5_400_000), ("0", 0)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse_signed("-1h"), Ok(Signed::Negative(Duration::from_secs(3600))));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "5", "-5s", "s", "five", "1d", "1e400s", "99999999999999999999999h", "NaNs", "5 s", "-", "5é"]
        {
            assert!(parse(text).is_err(), "{text:?} gave {:?}", parse(text));
        }
        assert!(parse_positive("0s").is_err());
    }

    proptest::proptest! {
        #[test]
        fn exact_text_reads_back(millis in 0u64..1_000_000_000) {
            let span = Duration::from_millis(millis);
            assert!(parse(&exact(span)).unwrap().abs_diff(span) < Duration::from_micros(1));
        }

        #[test]
        fn no_text_panics(text in "[-+0-9.a-zµ ]{0,30}") {
            assert!(parse(&text).map_or(true, |span| span <= LONGEST));
        }
    }
}
