//! Keeps secrets off the command lines of `ipmitool` and the SNMP tools, where the agents would put them.
//!
//! The agent is told a marker in place of each secret, and a link to this program in place of each tool. Called by such
//! a link, this program drops the markers and becomes the tool, which finds the secrets by itself.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;

use tempfile::TempDir;
use tokio::process::Command;

use crate::nodes::engine::DeviceError;

use super::options::Options;
use super::{AgentError, ipmi};

const MARKER: &str = "kept-by-nodepulse";
/// Before the name of a link. Its value is the tool that the link stands for.
const VARIABLE: &str = "NODEPULSE_SHIM_";

/// The options that name a tool.
pub const TOOLS: [&str; 4] = ["ipmitool_path", "snmpget_path", "snmpset_path", "snmpwalk_path"];
const IPMI_SECRETS: [&str; 2] = ["password", "hexadecimal_kg"];
/// Each with its name in `snmp.conf`.
const SNMP_SECRETS: [(&str, &str); 3] =
    [("community", "defCommunity"), ("password", "defAuthPassphrase"), ("snmp_priv_passwd", "defPrivPassphrase")];

/// It must outlive the agent.
pub(super) struct Shims {
    _directory: TempDir,
    options: Options,
}

impl Shims {
    /// `tools` has the agent's default for each option that names one. `None` if there is none.
    pub fn install(
        tools: &BTreeMap<String, String>,
        real: &Options,
        agent: &mut Command,
    ) -> Result<Option<Self>, AgentError> {
        if tools.is_empty() {
            return Ok(None);
        }
        let cannot =
            |error: io::Error| AgentError::new(DeviceError::CannotRun, format!("no temporary directory: {error}"));
        let private = std::fs::Permissions::from_mode(0o700);
        let directory = tempfile::Builder::new().prefix("nodepulse-").permissions(private).tempdir().map_err(cannot)?;
        let mut options = real.clone();
        for (key, default) in tools {
            let link = directory.path().join(key);
            // This leads to the program even after an upgrade has replaced its file.
            symlink(format!("/proc/{}/exe", std::process::id()), &link).map_err(cannot)?;
            agent.env(format!("{VARIABLE}{key}"), real.get(key).unwrap_or(default));
            options.set(key, &link.to_string_lossy());
        }
        let secrets = if tools.contains_key("ipmitool_path") {
            ipmi::hand_secrets(real, agent)?;
            IPMI_SECRETS.to_vec()
        } else {
            std::fs::write(directory.path().join("snmp.conf"), snmp_conf(real)).map_err(cannot)?;
            agent.env("SNMPCONFPATH", directory.path()).env("SNMP_PERSISTENT_DIR", directory.path());
            SNMP_SECRETS.map(|(key, _)| key).to_vec()
        };
        secrets.into_iter().filter(|key| real.get(key).is_some()).for_each(|key| options.set(key, MARKER));
        Ok(Some(Self { _directory: directory, options }))
    }

    pub fn options(&self) -> &Options {
        &self.options
    }
}

fn snmp_conf(options: &Options) -> String {
    let line =
        |(key, name)| Some(format!("{name} \"{}\"\n", options.get(key)?.replace('\\', "\\\\").replace('"', "\\\"")));
    SNMP_SECRETS.into_iter().filter_map(line).collect()
}

/// If this program was called by a shim's link, it becomes the tool, and returns only why it could not.
pub fn become_tool(arguments: &[OsString]) -> Option<io::Error> {
    let (program, arguments) = arguments.split_first()?;
    let name = Path::new(program).file_name()?.to_str().filter(|name| TOOLS.contains(name))?;
    let tool = std::env::var_os(format!("{VARIABLE}{name}"))?;
    let mut kept: Vec<OsString> = Vec::new();
    for argument in arguments {
        if argument != MARKER {
            kept.push(argument.clone());
            continue;
        }
        // The marker goes with the flag before it. ipmitool has flags that read the environment.
        match kept.pop().as_ref().and_then(|flag| flag.to_str()) {
            Some("-P") => kept.push("-E".into()),
            Some("-y") => kept.push("-K".into()),
            _ => {}
        }
    }
    Some(std::process::Command::new(tool).args(kept).exec())
}
