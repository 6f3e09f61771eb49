//! Reads a machine's power and its GUID with `ipmitool`, from the options of `fence_ipmilan` and its relatives.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use tokio::process::Command;

use crate::model::MachineId;
use crate::nodes::engine::{DeviceError, Power, PowerState};

use super::AgentError;
use super::options::Options;
use super::process::{self, Finished};

const LANPLUS_BY_DEFAULT: [&str; 4] = ["fence_ipmilanplus", "fence_ilo3", "fence_ilo4", "fence_ilo5"];
/// Each with the agent's default.
const FLAGS: [(&str, &str, Option<&str>); 7] = [
    ("-p", "ipport", None),
    ("-t", "target", None),
    ("-U", "username", None),
    ("-A", "auth", None),
    ("-C", "cipher", None),
    ("-L", "privlvl", Some("administrator")),
    ("-N", "ipmitool_timeout", Some("2")),
];
/// `mc guid` guesses at the byte order, and prints it differently from one version to the next.
const GET_SYSTEM_GUID: [&str; 3] = ["raw", "0x06", "0x37"];

pub async fn read(agent: &str, options: &Options) -> Result<PowerState, AgentError> {
    // Without -v, a wrong password and a dead BMC give the same words.
    let status = ipmitool(agent, options, &["-v", "chassis", "power", "status"]).await?;
    let power = match status.stdout.text().lines().find_map(|line| line.trim().strip_prefix("Chassis Power is ")) {
        Some("on") if status.status.success() => Power::On,
        Some("off") if status.status.success() => Power::Off,
        _ => return Err(AgentError::of_process(&status, options)),
    };
    let guid = ipmitool(agent, options, &GET_SYSTEM_GUID).await?;
    // "Invalid command" is the BMC's own word that it has none. Any other failure might hide a mismatch.
    if !guid.status.success() && !guid.stderr.text().contains("rsp=0xc1") {
        return Err(AgentError::of_process(&guid, options));
    }
    let digits: String = guid.stdout.text().split_whitespace().collect();
    Ok(PowerState { power, machine: MachineId::parse(&digits) })
}

async fn ipmitool(agent: &str, options: &Options, request: &[&str]) -> Result<Finished, AgentError> {
    let mut command = Command::new(options.get("ipmitool_path").unwrap_or("/usr/bin/ipmitool"));
    let lanplus = options.is_on("lanplus").unwrap_or(LANPLUS_BY_DEFAULT.contains(&agent));
    command.args(["-I", if lanplus { "lanplus" } else { "lan" }, "-H", options.address(), "-E"]);
    for (flag, key, default) in FLAGS {
        command.args(options.get(key).or(default).into_iter().flat_map(|value| [flag, value]));
    }
    command.args(options.get("hexadecimal_kg").map(|_| "-K"));
    hand_secrets(options, &mut command)?;
    command.args(request);
    process::run(command, String::new()).await
}

/// For `-E` and `-K`. Unlike a command line, only the same user can read a process's environment.
pub fn hand_secrets(options: &Options, command: &mut Command) -> Result<(), AgentError> {
    command.env_remove("IPMITOOL_PASSWORD").env("IPMI_PASSWORD", options.get("password").unwrap_or_default());
    let Some(digits) = options.get("hexadecimal_kg") else { return Ok(()) };
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let key: Option<Vec<u8>> = digits.trim_start_matches("0x").as_bytes().chunks(2).map(byte).collect();
    let key = key.map(|key| {
        key.iter().copied().take(key.iter().rposition(|it| *it != 0).map_or(0, |last| last + 1)).collect::<Vec<_>>()
    });
    let key = key.filter(|key| !key.contains(&0));
    let key = key
        .ok_or_else(|| AgentError::new(DeviceError::Secret, "hexadecimal_kg is not hex, or has a zero byte within"))?;
    command.env("IPMI_KGKEY", OsString::from_vec(key));
    Ok(())
}
