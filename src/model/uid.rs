//! The UID, which tells an object from a later one of the same name.

use std::fmt;

use super::Name;

/// The API server issues UUIDs, which fit in 16 bytes. Any other text is kept as it is.
#[derive(Clone, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uid {
    Uuid([u8; 16]),
    Text(Name),
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let canonical = text.len() == 36
            && text.bytes().enumerate().all(|(at, byte)| match at {
                8 | 13 | 18 | 23 => byte == b'-',
                _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
            });
        if !canonical {
            return Self::Text(text.into());
        }
        let number =
            text.chars().filter_map(|c| c.to_digit(16)).fold(0, |sum: u128, digit| sum << 4 | u128::from(digit));
        Self::Uuid(number.to_be_bytes())
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Uuid(bytes) => {
                let hex = format!("{:032x}", u128::from_be_bytes(*bytes));
                write!(f, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn every_uid_reads_back(text in "[0-9a-f]{8}(-[0-9a-fA]{4}){3}-[0-9a-f]{12}|.{0,40}") {
            assert_eq!(Uid::from(text.as_str()).to_string(), text);
        }
    }
}
