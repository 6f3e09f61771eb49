//! kubectl's policy on credential plugins, from the user's `kuberc`. One that cannot be understood lets no plugin run.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs::UTF_8;
use serde::Deserialize;

use crate::base::text::one_line;
use crate::runtime::file::read_past;

const LARGEST: usize = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    /// The older spelling of `command`.
    name: Option<String>,
    command: Option<String>,
}

/// What to run for this plugin's command, if the user allows it.
pub fn allowed(command: &str) -> Result<PathBuf> {
    let named = std::env::var_os("KUBERC").filter(|path| !path.is_empty());
    let is_off =
        named == Some(OsString::from("off")) || std::env::var_os("KUBECTL_KUBERC").is_some_and(|it| it == "false");
    let usual = || Some(std::env::home_dir()?.join(".kube/kuberc"));
    let Some(file) = named.clone().map(PathBuf::from).or_else(usual).filter(|_| !is_off) else {
        return Ok(command.into());
    };
    let judged = match read_past(&file, LARGEST) {
        Err(error) if error.kind() == ErrorKind::NotFound && named.is_none() => Ok(command.into()),
        read => read.context("it cannot be read").and_then(|bytes| judge(&bytes, command)),
    };
    judged.with_context(|| format!("is not run, because of {}", file.display()))
}

fn judge(bytes: &[u8], command: &str) -> Result<PathBuf> {
    ensure!(bytes.len() <= LARGEST, "it is over {} MiB", LARGEST >> 20);
    let documents: Vec<Preference> = serde_saphyr::from_multiple(&UTF_8.decode(bytes).0)
        .map_err(|error| anyhow!(one_line(error.to_string().lines().next().unwrap_or_default(), 300)))?;
    // kubectl takes the first document that its release knows, so any of them may be the one in force.
    documents.iter().try_fold(PathBuf::from(command), |program, preference| preference.check(program))
}

impl Preference {
    fn check(&self, program: PathBuf) -> Result<PathBuf> {
        let policy = self.credential_plugin_policy.as_deref().unwrap_or_default();
        match (policy, self.credential_plugin_allowlist.as_deref()) {
            ("" | "AllowAll", None) => Ok(program),
            ("DenyAll", _) => bail!("its credentialPluginPolicy is DenyAll"),
            ("" | "AllowAll", Some(_)) => bail!("it has a credentialPluginAllowlist, and its policy is not Allowlist"),
            ("Allowlist", entries) => {
                let names = entries.into_iter().flatten().filter_map(|it| it.command.as_ref().or(it.name.as_ref()));
                // Links are not followed: one program may be many, by the name that it is called with.
                let found = which::which(&program).unwrap_or_else(|_| program.clone());
                let is_it =
                    |name: &String| Path::new(name) == program || which::which(name).is_ok_and(|it| it == found);
                ensure!(names.into_iter().any(is_it), "its credentialPluginAllowlist does not name it");
                Ok(found)
            }
            (other, _) => bail!("its credentialPluginPolicy {other:?} is not AllowAll, DenyAll or Allowlist"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_kubectl_would_run_is_run() {
        let sh = which::which("sh").unwrap().display().to_string();
        let list = |entry: &str| format!("credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: [{entry}]");
        for (text, command, refusal) in [
            ("".to_owned(), "sh", None),
            ("kind: Preference\naliases: []".into(), "sh", None),
            ("\u{feff}credentialPluginPolicy: DenyAll\r\n\r\n".into(), "sh", Some("is DenyAll")),
            ("kind: Preference\n---\ncredentialPluginPolicy: DenyAll".into(), "sh", Some("is DenyAll")),
            (list("{name: sh}"), &sh, None),
            (list(&format!("{{command: {sh}}}")), "sh", None),
            (list("{name: sh}"), "/elsewhere/sh", Some("does not name")),
            (list(""), "sh", Some("does not name")),
            ("credentialPluginAllowlist: [{name: aws}]".into(), "sh", Some("is not Allowlist")),
            ("credentialPluginPolicy: allowlist".into(), "sh", Some("is not AllowAll")),
            ("credentialPluginPolicy: [".into(), "sh", Some("line 1")),
        ] {
            match (judge(text.as_bytes(), command), refusal) {
                (Ok(_), None) => {}
                (Err(error), Some(words)) if error.to_string().contains(words) => {}
                (result, _) => panic!("{text}: {result:?}"),
            }
        }
    }
}
