//! Why a call to etcd failed, and what a person should check.

use std::error::Error;

use crate::base::text::one_line;
use crate::etcd::plan::action::Action;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("{1}")]
    Refused(Refusal, String),
    #[error("permission denied: etcd's auth is on, and the user that --cert names needs the root role")]
    Denied,
    #[error("{0}")]
    Disk(String),
    /// Any other failure. Its text is only shown.
    #[error("{0}")]
    Failed(String),
}

/// The refusals of etcd that can mean that an action has been done already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    MemberNotFound,
    NotALearner,
    Compacted,
}

/// What etcd's auth says of a user without the right, of an unknown one, and of a call without a certificate.
const DENIALS: [&str; 4] =
    ["etcdserver: permission denied", "auth: permission denied", "user name not found", "user name is empty"];

/// How the kernel words a write that a disk cannot take. etcd passes that on.
const DISK_ERRORS: [&str; 5] =
    ["no space left", "disk quota exceeded", "file too large", "read-only file system", "input/output error"];

impl CallError {
    /// etcd's codes vary by version and its texts do not, so the text decides.
    pub fn from_etcd(message: &str) -> Self {
        let text = one_line(message, 300);
        if DENIALS.iter().any(|words| message.contains(words)) {
            Self::Denied
        } else if DISK_ERRORS.iter().any(|words| message.contains(words)) {
            Self::Disk(text)
        } else if text.contains("member not found") {
            Self::Refused(Refusal::MemberNotFound, text)
        } else if text.ends_with("can only promote a learner member") {
            Self::Refused(Refusal::NotALearner, text)
        } else if text.contains("been compacted") {
            Self::Refused(Refusal::Compacted, text)
        } else {
            Self::Failed(text)
        }
    }
}

pub fn shows_it_is_done(refusal: Refusal, action: &Action) -> bool {
    match refusal {
        Refusal::MemberNotFound => matches!(action, Action::Remove { .. }),
        // kubeadm promotes its own learner, and may have been first.
        Refusal::NotALearner => matches!(action, Action::Promote { .. }),
        Refusal::Compacted => matches!(action, Action::Compact { .. }),
    }
}

/// The innermost cause, as the layers above it say only "transport error", and what to check.
pub fn describe(error: &(dyn Error + 'static), url: &str) -> String {
    let innermost = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let cause = innermost.to_string();
    let mentions = |words: &[&str]| words.iter().any(|word| cause.to_lowercase().contains(word));
    let hint = match url.starts_with("https") {
        _ if mentions(&["refused", "unreachable", "no route", "lookup"]) => "",
        true if mentions(&["invalid peer certificate"]) => "; check --cacert, and the names in etcd's certificate",
        true if mentions(&["corrupt message", "handshake eof"]) => "; does it speak plain http?",
        // Both faults end in a reset when etcd closes before it has read what we sent.
        true if mentions(&["reset", "broken pipe"]) => {
            "; does it speak plain http? If not, does etcd accept --cert and --key?"
        }
        true => "; does etcd accept --cert and --key?",
        false => "; is it etcd's client port, without TLS?",
    };
    format!("{}{hint}", one_line(&cause, 300))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::plan::members::Id;

    #[test]
    fn a_refusal_counts_as_done_only_for_the_action_that_it_makes_needless() {
        let actions = [
            Action::Remove { member: Id(1), via: Id(2) },
            Action::Promote { member: Id(1), via: Id(2) },
            Action::Compact { revision: 7, via: Id(2) },
        ];
        let done = |message: &str| {
            let error = CallError::from_etcd(message);
            assert_eq!(error.to_string(), message);
            actions.each_ref().map(|action| matches!(error, CallError::Refused(it, _) if shows_it_is_done(it, action)))
        };
        assert_eq!(done("etcdserver: member not found"), [true, false, false]);
        assert_eq!(done("etcdserver: can only promote a learner member"), [false, true, false]);
        assert_eq!(done("etcdserver: mvcc: required revision has been compacted"), [false, false, true]);
        assert_eq!(done("etcdserver: can only promote a learner member which is in sync with leader"), [false; 3]);
    }

    #[test]
    fn a_reset_names_both_of_its_causes() {
        let line = describe(&std::io::Error::from(std::io::ErrorKind::ConnectionReset), "https://127.0.0.1:2379");
        assert!(line.contains("plain http?") && line.contains("--cert and --key?"), "{line}");
    }
}
