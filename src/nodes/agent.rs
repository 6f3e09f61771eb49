//! Runs ClusterLabs' fence agents, which read and switch a machine's power.
//!
//! An agent gets no arguments and no shell. Its options go to its standard input, so no secret is on a command line.

mod options;
pub mod setup;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use crate::base::text::one_line;
use crate::base::time::brief;
use crate::runtime::child::Running;

use super::config::fencing::Outlet;
use super::engine::{Power, Switch};

use self::options::Options;

const READ_WITHIN: Duration = Duration::from_secs(20);
/// An agent waits for the switch to take effect, by default for 20 s.
const SWITCH_WITHIN: Duration = Duration::from_secs(60);
/// A process that the agent left behind may keep its pipes open for ever.
const PIPES_AFTER_EXIT: Duration = Duration::from_millis(200);
const LARGEST_OUTPUT: usize = 16 << 10;

/// The directory that holds the agents. Dropping a future of one of its methods kills the agent.
#[derive(Clone, Debug)]
pub struct Agents {
    directory: PathBuf,
}

/// No text here holds a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AgentError {
    #[error("not started: its evidence or the leader's term ran out first")]
    Unsent,
    #[error("{0}")]
    Failed(String),
}

struct Finished {
    status: ExitStatus,
    stdout: String,
    /// The end of the output, without secrets.
    last_words: String,
}

impl Agents {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub async fn read(&self, outlet: &Outlet) -> Result<Power, AgentError> {
        let finished = self.run(outlet, "status", READ_WITHIN, None).await?;
        let says = |line: &str| finished.stdout.lines().any(|said| said.trim() == line);
        // Python and shells exit 2 on errors of their own, so the code alone is no proof.
        match (finished.status.code(), says("Status: ON"), says("Status: OFF")) {
            (Some(0), _, false) => Ok(Power::On),
            (Some(2), false, true) => Ok(Power::Off),
            _ => Err(finished.failure()),
        }
    }

    /// Success says nothing of the machine's state, which only `read` tells.
    pub async fn switch(&self, outlet: &Outlet, switch: Switch, send_by: Instant) -> Result<(), AgentError> {
        let action = match switch {
            Switch::Off { .. } => "off",
            Switch::On => "on",
        };
        let finished = self.run(outlet, action, SWITCH_WITHIN, Some(send_by)).await?;
        if finished.status.success() { Ok(()) } else { Err(finished.failure()) }
    }

    fn program(&self, agent: &str) -> PathBuf {
        // The dot keeps an empty directory from turning into a search of PATH.
        PathBuf::from(".").join(&self.directory).join(agent)
    }

    async fn run(
        &self,
        outlet: &Outlet,
        action: &str,
        limit: Duration,
        send_by: Option<Instant>,
    ) -> Result<Finished, AgentError> {
        let run = async {
            let options = Options::load(outlet).await.map_err(AgentError::Failed)?;
            if send_by.is_some_and(|last| Instant::now() > last) {
                return Err(AgentError::Unsent);
            }
            let program = self.program(&outlet.agent);
            let cannot_run = |error| AgentError::Failed(format!("cannot run {}: {error}", program.display()));
            let mut command = Command::new(&program);
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let agent = Running(command.process_group(0).kill_on_drop(true).spawn().map_err(cannot_run)?);
            converse(agent, &options, action).await.map_err(cannot_run)
        };
        let too_slow = |_| AgentError::Failed(format!("no answer within {}, so it was killed", brief(limit)));
        timeout(limit, run).await.map_err(too_slow)?
    }
}

impl Finished {
    fn failure(&self) -> AgentError {
        let separator = if self.last_words.is_empty() { "" } else { ", " };
        AgentError::Failed(format!("{}{separator}{}", self.status, self.last_words))
    }
}

async fn converse(mut agent: Running, options: &Options, action: &str) -> io::Result<Finished> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let (input, output, errors) = (agent.0.stdin.take(), agent.0.stdout.take(), agent.0.stderr.take());
    let status = {
        let feed = async {
            if let Some(mut input) = input {
                // An agent that ends without reading is judged by its exit.
                let _ = input.write_all(options.lines(action).as_bytes()).await;
            }
        };
        let pipes = async { tokio::join!(feed, keep_start(output, &mut stdout), keep_start(errors, &mut stderr)) };
        let abandoned = async {
            let _ = agent.0.wait().await;
            sleep(PIPES_AFTER_EXIT).await;
        };
        tokio::select! {
            biased;
            _ = pipes => {}
            () = abandoned => {}
        }
        agent.0.wait().await?
    };
    let (stdout, stderr) = (whole_lines(&stdout), whole_lines(&stderr));
    let said = options.redact(if stderr.trim().is_empty() { &stdout } else { &stderr });
    Ok(Finished { status, last_words: last_words(&said), stdout })
}

/// Reads to the end, so that the agent never blocks on its pipe.
async fn keep_start(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) -> io::Result<u64> {
    let Some(mut pipe) = pipe else { return Ok(0) };
    (&mut pipe).take(LARGEST_OUTPUT as u64).read_to_end(kept).await?;
    io::copy(&mut pipe, &mut io::sink()).await
}

/// A line that was cut may end in half a secret, which `redact` would miss.
fn whole_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    if output.len() < LARGEST_OUTPUT { &text } else { text.rsplit_once('\n').map_or("", |(whole, _)| whole) }.to_owned()
}

fn last_words(output: &str) -> String {
    let lines = output.lines().filter(|line| !line.trim().is_empty() && !line.contains("Please use '-h' for usage"));
    // The agents put the time before a message, and the same failure must read the same each time.
    let messages: Vec<&str> = lines.map(without_time).collect();
    one_line(&messages[messages.len().saturating_sub(2)..].join(" "), 400)
}

fn without_time(line: &str) -> &str {
    let rest = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-:, ".contains(c));
    if rest.starts_with("ERROR") || rest.starts_with("WARNING") { rest } else { line }
}
