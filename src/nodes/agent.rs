//! Reads and switches machines' power, mostly through ClusterLabs' fence agents.
//!
//! An agent gets no arguments and no shell. Its options go to its standard input, and `shim` keeps its secrets off the
//! command lines of the tools that it runs. Redfish and IPMI are read here, as no agent reports a machine's UUID.

mod failure;
mod ipmi;
mod options;
mod process;
mod redfish;
pub mod setup;
pub mod shim;

#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{Instant, timeout};

use super::config::fencing::Outlet;
use super::config::fencing::agents::Kind;
use super::engine::{DeviceError, Power, PowerState, Switch};

use self::options::{Options, Secrets};
use self::process::Finished;
use self::redfish::Redfish;
use self::setup::Programs;
use self::shim::Shims;

pub use self::failure::AgentError;

const ADAPTER: &str = include_str!("agent/adapter.py");

const READ_WITHIN: Duration = Duration::from_secs(20);
/// An agent waits for the switch to take effect, by default for 20 s.
const SWITCH_WITHIN: Duration = Duration::from_secs(60);

/// The agents in one directory. Dropping a future of one of its methods kills the agent.
#[derive(Clone)]
pub struct Agents {
    directory: PathBuf,
    secrets: Arc<Secrets>,
    programs: Arc<Programs>,
    redfish: Arc<Redfish>,
}

impl Agents {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, secrets: Arc::default(), programs: Arc::default(), redfish: Arc::default() }
    }

    /// `hurry` takes the place of the usual limit.
    pub async fn read(&self, outlet: &Outlet, hurry: Option<Duration>) -> Result<PowerState, AgentError> {
        within(hurry.unwrap_or(READ_WITHIN + outlet.extra_time()), async {
            let options = Options::load(outlet, &self.secrets).await?;
            match outlet.kind {
                Kind::Redfish => self.redfish.read(&options).await,
                Kind::Ipmi => ipmi::read(&outlet.agent, &options).await,
                Kind::Machine | Kind::Hibernating | Kind::Outlet => self.status(outlet, &options).await,
            }
        })
        .await
    }

    /// Success says nothing of the machine's state, which only `read` tells.
    pub async fn switch(&self, outlet: &Outlet, switch: Switch, send_by: Instant) -> Result<(), AgentError> {
        within(SWITCH_WITHIN + outlet.extra_time(), async {
            let options = Options::load(outlet, &self.secrets).await?;
            if Instant::now() > send_by {
                return Err(AgentError::Unsent);
            }
            let finished = self.run(outlet, &options, if switch == Switch::On { "on" } else { "off" }).await?;
            if finished.status.success() { Ok(()) } else { Err(AgentError::of_process(&finished, &options)) }
        })
        .await
    }

    async fn status(&self, outlet: &Outlet, options: &Options) -> Result<PowerState, AgentError> {
        let finished = self.run(outlet, options, "status").await?;
        // Python and shells exit 2 on errors of their own, so the code alone is no proof.
        let power = match (finished.status.code(), finished.stdout.says_on, finished.stdout.says_off) {
            (Some(0), _, false) => Power::On,
            (Some(2), false, true) => Power::Off,
            _ => return Err(AgentError::of_process(&finished, options)),
        };
        Ok(PowerState { power, machine: None })
    }

    fn program(&self, agent: &str) -> PathBuf {
        // The dot keeps an empty directory from turning into a search of PATH.
        PathBuf::from(".").join(&self.directory).join(agent)
    }

    async fn run(&self, outlet: &Outlet, options: &Options, action: &str) -> Result<Finished, AgentError> {
        let (program, python) = (self.program(&outlet.agent), outlet.installed.adapted_in.as_deref());
        let mut command = Command::new(&program);
        if let Some([python, flags @ ..]) = python {
            command = Command::new(python);
            command.args(flags).args(["-c", ADAPTER]).arg(program);
        }
        let shims = Shims::install(&outlet.installed.tools, options, &mut command)?;
        process::run(command, shims.as_ref().map_or(options, Shims::options).lines(action)).await
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, AgentError>>) -> Result<T, AgentError> {
    timeout(limit, work).await.unwrap_or_else(|_| Err(AgentError::new(DeviceError::NoAnswer, "")))
}
