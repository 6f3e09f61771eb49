//! Runs an agent or a tool to its end, keeps a bounded part of what it prints, and leaves no child behind.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::sleep;

use crate::base::text::one_line;
use crate::nodes::engine::DeviceError;
use crate::runtime::child::Running;

use super::AgentError;
use super::options::Options;

/// A process that has left the agent's group may keep its pipes open for ever.
const PIPES_AFTER_EXIT: Duration = Duration::from_millis(200);
/// Enough for any agent's metadata.
const KEPT: usize = 64 << 10;

pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Output,
    pub stderr: Output,
}

#[derive(Default)]
pub struct Output {
    /// The last part.
    end: Vec<u8>,
    /// Where the line begins that has not ended yet. `None` if its beginning has been dropped.
    line: Option<usize>,
    pub says_on: bool,
    pub says_off: bool,
}

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.end).into_owned()
    }

    /// Reads to the end, so that the process never blocks on its pipe.
    async fn fill(&mut self, pipe: Option<impl AsyncRead + Unpin>) {
        let (Some(mut pipe), mut chunk) = (pipe, [0; 1024]) else { return };
        self.line = Some(0);
        while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
            for part in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
                self.end.extend(part);
                if part.ends_with(b"\n") {
                    self.end_line();
                }
            }
            if self.end.len() > 2 * KEPT {
                self.end.drain(..KEPT);
                self.line = self.line.and_then(|start| start.checked_sub(KEPT));
            }
        }
    }

    fn end_line(&mut self) {
        let line = self.line.replace(self.end.len()).map(|start| self.end[start..].trim_ascii());
        self.says_on |= line == Some(b"Status: ON");
        self.says_off |= line == Some(b"Status: OFF");
    }
}

pub async fn run(mut command: Command, input: String) -> Result<Finished, AgentError> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let cannot_run = |error| AgentError::new(DeviceError::CannotRun, format!("cannot run {program}: {error}"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = Running(command.process_group(0).kill_on_drop(true).spawn().map_err(cannot_run)?);
    let group = child.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let (mut stdout, mut stderr) = (Output::default(), Output::default());
    let (stdin, output, errors) = (child.0.stdin.take(), child.0.stdout.take(), child.0.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // A process that ends without reading is judged by its exit.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let status = {
        let mut pipes = std::pin::pin!(futures::future::maybe_done(async {
            tokio::join!(feed, stdout.fill(output), stderr.fill(errors));
        }));
        let status = tokio::select! {
            status = child.0.wait() => status,
            () = &mut pipes => child.0.wait().await,
        };
        // It fails if no child is left.
        let _ = group.map(|group| kill_process_group(group, Signal::KILL));
        tokio::select! {
            biased;
            () = pipes => {}
            () = sleep(PIPES_AFTER_EXIT) => {}
        }
        status.map_err(cannot_run)?
    };
    stdout.end_line();
    Ok(Finished { status, stdout, stderr })
}

impl AgentError {
    pub(super) fn of_process(finished: &Finished, options: &Options) -> Self {
        let (stdout, stderr) = (finished.stdout.text(), finished.stderr.text());
        let output = options.redact(if stderr.trim().is_empty() { &stdout } else { &stderr });
        let lines =
            output.lines().filter(|line| !line.trim().is_empty() && !line.contains("Please use '-h' for usage"));
        let lines: Vec<&str> = lines.collect();
        let last_words = one_line(&lines[lines.len().saturating_sub(3)..].join(" "), 400);
        let separator = if last_words.is_empty() { "" } else { ", " };
        Self::of_text(format!("{}{separator}{last_words}", finished.status))
    }
}
