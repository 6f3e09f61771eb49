//! Logs, written on their own thread so that a full pipe never delays a verdict.

use std::fmt;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use tracing::field::Field;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::base::text::printable;

/// Lines beyond this many are dropped while the reader is stuck.
const BUFFERED_LINES: usize = 8192;

const REPEAT_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Logs go to standard error. Dropping the guard flushes them.
pub fn start(format: Format, level: LevelFilter) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES).finish(std::io::stderr());
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    let lines = match format {
        Format::Text => lines.with_ansi(wants_colour(&std::io::stderr())).fmt_fields(debug_fn(message_only)).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries log each failed request, which we report ourselves with its cause.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // It fails only if a subscriber is set already, and then that one serves.
    let _ = tracing_subscriber::registry().with(lines.with_filter(ours)).try_init();
    guard
}

/// Text logs show only the message. The other fields repeat parts of the message, for those who query JSON logs.
fn message_only(line: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() == "message" { line.write_str(&printable(&format!("{value:?}"))) } else { Ok(()) }
}

pub fn decision(action: &str, object: &str, reason: &str) {
    tracing::info!(action, object, reason, "{action} {object}: {reason}");
}

/// Keeps a failure that goes on from filling the log.
#[derive(Debug, Default)]
pub struct LogLimiter {
    last: Option<Logged>,
}

#[derive(Debug)]
struct Logged {
    message: String,
    at: Instant,
}

impl LogLimiter {
    /// Whether to log `message` now. If so, it counts as logged.
    pub fn allow(&mut self, message: &str) -> bool {
        let repeated =
            self.last.as_ref().is_some_and(|last| last.message == message && last.at.elapsed() < REPEAT_AFTER);
        if !repeated {
            self.last = Some(Logged { message: message.to_owned(), at: Instant::now() });
        }
        !repeated
    }
}
