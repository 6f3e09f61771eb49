//! What can go wrong with a request, in words that an operator can act on.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;

use crate::base::text::one_line;
use crate::base::time::brief;

use super::wire::{self, StatusBody};

/// A longer `Retry-After` is taken for a mistake.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// `reason` is empty unless the body was a Kubernetes `Status`.
    #[error("{message} (HTTP {code})")]
    Status { code: u16, reason: String, message: String, retry_after: Option<Duration> },
    #[error("{0}")]
    Transport(String),
    #[error("no answer within {}", brief(*.0))]
    Timeout(Duration),
    #[error("unreadable reply: {0}")]
    Unreadable(String),
    #[error("not sent: its evidence or the leader's term ran out first")]
    Unsent,
}

#[derive(Deserialize)]
struct JsonStatus {
    kind: String,
    #[serde(default)]
    code: u16,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    message: String,
}

impl ApiError {
    /// Reads an error from a protobuf `Status`, a JSON one, or whatever page a proxy sent.
    pub fn from_body(http_code: u16, retry_after: Option<Duration>, body: &Bytes) -> Self {
        let json = || serde_json::from_slice::<JsonStatus>(body).ok().filter(|status| status.kind == "Status");
        let StatusBody { code, reason, message } = wire::status(body.clone())
            .or_else(|| json().map(|JsonStatus { code, reason, message, .. }| StatusBody { code, reason, message }))
            .unwrap_or_else(|| StatusBody {
                code: http_code,
                reason: String::new(),
                message: without_tags(&String::from_utf8_lossy(body)),
            });
        // Inside a stream that began with 200, only the body tells the code.
        let code = if http_code == 200 { code } else { http_code };
        let message = match one_line(&message, if reason.is_empty() { 200 } else { 600 }) {
            message if !message.is_empty() => message,
            _ => {
                http::StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or("error").into()
            }
        };
        Self::Status { code, reason, message, retry_after: retry_after.map(|wait| wait.min(LONGEST_RETRY_AFTER)) }
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Status { code, .. } = self { Some(*code) } else { None }
    }

    /// Only the API server's own word counts. A proxy's 404 says nothing about the object.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Status { code: 404, reason, .. } if reason == "NotFound")
    }

    /// A failed precondition gives 409. A JSON patch that no longer fits, or a changed UID, gives 422.
    pub fn may_be_stale(&self) -> bool {
        matches!(self.code(), Some(409 | 422))
    }

    /// The server or the way to it failed, so a write may or may not have landed.
    pub fn is_server_fault(&self) -> bool {
        !matches!(self, Self::Unsent) && self.code().is_none_or(|code| !(400..500).contains(&code))
    }

    /// The server is well, and could not get an answer from an admission webhook. It stored nothing.
    pub fn is_webhook_failure(&self) -> bool {
        matches!(self, Self::Status { code: 500, message, .. } if message.contains("failed calling webhook"))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { code: 429, retry_after, .. } => retry_after.or(Some(Duration::from_secs(1))),
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}

fn without_tags(page: &str) -> String {
    if !page.trim_start().starts_with('<') {
        return page.to_owned();
    }
    page.split('<').filter_map(|piece| Some(piece.split_once('>')?.1)).collect::<Vec<_>>().join(" ")
}
