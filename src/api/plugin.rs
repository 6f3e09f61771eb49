//! Runs an exec credential plugin once. kube's own runner blocks, has no deadline, and cannot be stopped.

use std::io::{ErrorKind, IsTerminal};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::time::timeout;

use crate::base::time::{Wall, brief};
use crate::runtime::child::Running;

use super::kuberc;

/// Long enough for a person to log in.
const ATTENDED_TIMEOUT: Duration = Duration::from_secs(300);
const UNATTENDED_TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_OUTPUT: usize = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

/// Any of these may also be empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Wall>,
}

/// Dropping the future kills the plugin.
pub async fn run(exec: &ExecConfig) -> Result<Status> {
    run_within(exec, if is_attended() { ATTENDED_TIMEOUT } else { UNATTENDED_TIMEOUT }).await
}

fn is_attended() -> bool {
    std::io::stdin().is_terminal() || std::io::stderr().is_terminal()
}

async fn run_within(exec: &ExecConfig, limit: Duration) -> Result<Status> {
    let program = exec.command.as_deref().context("its credential plugin has no command")?;
    // Arguments and output may hold secrets, so errors name only the program.
    let name = format!("its credential plugin {program}");
    let allowed = kuberc::allowed(program).map_err(|why| anyhow!("{name} {why:#}"))?;
    let child = command(&allowed, exec).spawn().map_err(|error| match &exec.install_hint {
        Some(hint) if error.kind() == ErrorKind::NotFound => anyhow!("{name} was not found: {hint}"),
        _ => anyhow!("{name} cannot be started: {error}"),
    })?;
    let output = timeout(limit, output(Running(child))).await;
    let output = output.map_err(|_| anyhow!("{name} gave no answer within {}, and was killed", brief(limit)))?;
    let output = output.with_context(|| format!("{name} failed"))?;
    let credential: Option<ExecCredential> =
        serde_json::from_slice(&output).ok().or_else(|| serde_saphyr::from_slice(&output).ok());
    Ok(credential.with_context(|| format!("{name} did not print an ExecCredential with a valid status"))?.status)
}

fn command(program: &Path, exec: &ExecConfig) -> Command {
    let interactive = match exec.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) => true,
        Some(ExecInteractiveMode::IfAvailable) | None => std::io::stdin().is_terminal(),
    };
    let mut info =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &exec.cluster {
        info["spec"]["cluster"] = serde_json::to_value(cluster).unwrap_or_default();
    }
    let variables = exec.env.iter().flatten();
    let mut command = Command::new(program);
    command
        .args(exec.args.iter().flatten())
        .envs(variables.filter_map(|it| Some((it.get("name")?, it.get("value").map_or("", String::as_str)))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    // A group of its own lets a script be killed with its children, but would cut it off from a terminal.
    if !is_attended() {
        command.process_group(0);
    }
    command
}

async fn output(mut plugin: Running) -> Result<Vec<u8>> {
    let mut output = Vec::new();
    let stdout = plugin.0.stdout.take().context("it has no output")?;
    stdout.take(LARGEST_OUTPUT as u64).read_to_end(&mut output).await?;
    ensure!(output.len() < LARGEST_OUTPUT, "it printed over {} MiB", LARGEST_OUTPUT >> 20);
    let status = plugin.0.wait().await?;
    ensure!(status.success(), "{status}");
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn failure(script: &str, limit: Duration) -> String {
        let exec = serde_json::from_value(json!({"command": "sh", "args": ["-c", script]})).unwrap();
        format!("{:#}", run_within(&exec, limit).await.err().unwrap())
    }

    #[tokio::test]
    async fn a_plugin_that_hangs_is_given_up() {
        let error = failure("exec sleep 600", Duration::from_millis(100)).await;
        assert_eq!(error, "its credential plugin sh gave no answer within 100ms, and was killed");
    }

    #[tokio::test]
    async fn a_plugin_that_fails_is_named_without_its_output() {
        for (script, words) in [
            ("echo secret; exit 3", "failed: exit status: 3"),
            ("echo secret", "did not print an ExecCredential with a valid status"),
            ("exec yes secret 2>&-", "failed: it printed over 1 MiB"),
        ] {
            assert_eq!(failure(script, UNATTENDED_TIMEOUT).await, format!("its credential plugin sh {words}"));
        }
    }
}
