//! `nodepulse policy check`, which needs no cluster.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Subcommand, ValueHint};
use serde::Deserialize;

use crate::api::paths;
use crate::base::duration;
use crate::base::text::{count, printable};
use crate::model::selector::Selector;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::policy::file::{self, KEY};
use crate::nodes::config::settings::Settings;
use crate::nodes::config::yaml::{self, FileError};
use crate::runtime::file::read_past;

use super::{FAILED, print};

/// A ConfigMap's manifest indents the policy, and may repeat it in an annotation.
const LARGEST_FILE: usize = 4 * yaml::LARGEST;

#[derive(Subcommand, Debug)]
pub enum Command {
    /// Check a policy, or the ConfigMap that holds it
    #[command(after_help = "Example:\n  nodepulse policy check policy.yaml")]
    Check {
        /// The file, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
        /// The controller's grace period, which decides how short a pool's may safely be
        #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration::parse_positive)]
        node_monitor_grace_period: Duration,
    },
}

#[derive(Deserialize)]
struct Kind {
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Manifest {
    metadata: Option<Metadata>,
    data: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
}

pub fn run(Command::Check { file, node_monitor_grace_period }: Command) -> Result<ExitCode> {
    let name = file.display().to_string();
    let bytes = read_past(&file, LARGEST_FILE).with_context(|| format!("cannot read {name}"))?;
    let mut warnings = Vec::new();
    let policy = match check(&bytes, &mut warnings) {
        Ok(policy) => policy,
        Err(error) => {
            writeln!(std::io::stderr(), "{}", printable(&error.in_file(&name)))?;
            return Ok(ExitCode::from(FAILED));
        }
    };
    let shortest =
        Settings { monitor_grace: node_monitor_grace_period, ..Settings::default() }.shortest_grace_for_mass_silence();
    for pool in &policy.pools {
        let Some(grace) = pool.grace_period.filter(|grace| *grace < shortest) else { continue };
        let grace = duration::exact(grace);
        let shortest = duration::exact(shortest);
        warnings.push(format!(
            "pool {} has a grace of {grace}; under {shortest} it runs out before mass silence can be recognised",
            pool.name
        ));
    }
    if let Some([all, hidden]) = policy.pools.array_windows().find(|[pool, _]| pool.selector == Selector::default()) {
        warnings.push(format!("pool {} takes every node, so pool {} after it gets none", all.name, hidden.name));
    }
    for warning in warnings {
        writeln!(std::io::stderr(), "{}", printable(&format!("{name}: warning: {warning}")))?;
    }
    print(&format!("{}: valid, {}\n", printable(&name), count(policy.pools.len(), "pool")))?;
    Ok(ExitCode::SUCCESS)
}

fn check(bytes: &[u8], warnings: &mut Vec<String>) -> Result<Policy, FileError> {
    let as_policy = |bytes: &[u8]| file::parse(&yaml::decode(bytes, yaml::LARGEST)?);
    if bytes.len() > LARGEST_FILE {
        return as_policy(bytes);
    }
    let text = yaml::decode(bytes, LARGEST_FILE)?;
    if !yaml::document::<Kind>(&text).is_ok_and(|header| header.kind.as_deref() == Some("ConfigMap")) {
        return as_policy(bytes);
    }
    let manifest: Manifest = yaml::document(&text)?;
    let Metadata { name, namespace } = manifest.metadata.unwrap_or_default();
    if name.as_deref() != Some(paths::POLICY) || namespace.is_some_and(|namespace| namespace != paths::SYSTEM_NAMESPACE)
    {
        warnings.push(format!("the controller reads only the ConfigMap {}/{}", paths::SYSTEM_NAMESPACE, paths::POLICY));
    }
    let inner = manifest
        .data
        .and_then(|mut data| data.remove(KEY))
        .ok_or_else(|| FileError::whole(format!("the ConfigMap has no key {KEY}")))?;
    let inner = inner.unwrap_or_default();
    as_policy(inner.as_bytes()).map_err(|error| locate(error, &inner, &text))
}

/// Moves an error to its line in the manifest, if the policy stands there line by line.
fn locate(error: FileError, inner: &str, manifest: &str) -> FileError {
    let inner: Vec<&str> = inner.lines().map(str::trim).collect();
    let outer: Vec<&str> = manifest.lines().map(str::trim).collect();
    match (error.line, outer.windows(inner.len().max(1)).position(|lines| lines == inner)) {
        (Some(line), Some(offset)) => FileError { line: Some(line + offset as u64), ..error },
        _ => FileError::whole(error.in_file(KEY)),
    }
}
