//! Loads the fencing file, and checks each group against the agents and the secrets that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::base::text::printable;
use crate::nodes::config::fencing::address::NAME;
use crate::nodes::config::fencing::agents::{self, Metadata};
use crate::nodes::config::fencing::{Device, Fencing, Group, Installed, Setting, check, file, usual_name};
use crate::nodes::config::yaml::{self, FileError};
use crate::runtime::file::read_past;

use super::{Agents, process, shim};

const METADATA_WITHIN: Duration = Duration::from_secs(10);
/// Where the chart mounts each of `fencing.secrets`.
const MOUNTS: &str = "/etc/fence/";

/// What each agent has said of itself, for as long as its file stays the same.
#[derive(Default)]
pub struct Programs(Mutex<BTreeMap<PathBuf, Arc<Program>>>);

#[derive(Default)]
struct Program {
    modified: Option<SystemTime>,
    metadata: Option<Metadata>,
    installed: Arc<Installed>,
}

pub struct Loaded {
    /// A group that cannot be used has its `fault`.
    pub fencing: Fencing,
    /// In the chart's values: the agents that are not on this machine, whose options are therefore unchecked.
    pub absent_agents: BTreeSet<String>,
}

pub async fn load(path: &Path, agents: &Agents) -> Result<Loaded, FileError> {
    let owned = path.to_owned();
    let bytes =
        spawn_blocking(move || read_past(&owned, yaml::LARGEST)).await.unwrap_or_else(|error| Err(error.into()));
    let text =
        yaml::decode(&bytes.map_err(|error| FileError::whole(format!("cannot read it: {error}")))?, yaml::LARGEST)?;
    let (mut fencing, mounted) = match file::parse(&text) {
        Ok(fencing) => (fencing, None),
        Err(error) => file::parse_values(&text)?.map(|(fencing, secrets)| (fencing, Some(secrets))).ok_or(error)?,
    };
    agents.secrets.forget();
    agents.redfish.tls.forget_certificates();
    let mut checker = Checker { agents, mounted, absent_agents: BTreeSet::new() };
    let mut sharing = check::sharing(&fencing.groups);
    for (position, group) in fencing.groups.iter_mut().enumerate() {
        group.fault = checker.group(group).await.err().or(sharing.remove(&position));
    }
    Ok(Loaded { fencing, absent_agents: checker.absent_agents })
}

struct Checker<'a> {
    agents: &'a Agents,
    /// For the chart's values, the Secrets that it mounts. Those and the agents may be only in the pod.
    mounted: Option<Vec<String>>,
    absent_agents: BTreeSet<String>,
}

impl Checker<'_> {
    async fn group(&mut self, group: &mut Group) -> Result<(), FileError> {
        let mut programs = BTreeMap::new();
        for device in &mut group.devices {
            // An agent that is refused is never run, not even for its metadata.
            if !agents::has_adapter(&device.agent) {
                check::agent(device, &device.agent)?;
            }
            let program = self.program(device).await?;
            device.installed = program.installed.clone();
            programs.insert(device.agent.clone(), program);
        }
        check::group(group, |agent| programs.get(agent)?.metadata.as_ref())?;
        for device in &group.devices {
            self.secrets(device).await?;
        }
        Ok(())
    }

    async fn program(&mut self, device: &Device) -> Result<Arc<Program>, FileError> {
        let (path, has_adapter) = (self.agents.program(&device.agent), agents::has_adapter(&device.agent));
        let cannot_run =
            |why: String| FileError { line: Some(device.line), cause: format!("cannot run {}: {why}", path.display()) };
        let found = match tokio::fs::metadata(&path).await {
            Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => found,
            Ok(_) => return Err(cannot_run("it is not an executable file".to_owned())),
            Err(_) if self.mounted.is_some() => {
                self.absent_agents.insert(device.agent.clone());
                let installed = Installed { adapted_in: has_adapter.then(Vec::new), ..Installed::default() };
                return Ok(Arc::new(Program { installed: Arc::new(installed), ..Program::default() }));
            }
            Err(error) => return Err(cannot_run(error.to_string())),
        };
        let target = tokio::fs::canonicalize(&path).await.unwrap_or_default();
        let target = target.file_name().unwrap_or_default().to_string_lossy();
        if target != device.agent {
            check::agent(device, &target)?;
        }
        let (known, modified) = (self.agents.programs.0.lock().get(&path).cloned(), found.modified().ok());
        if let Some(program) = known.filter(|program| program.modified == modified) {
            return Ok(program);
        }
        // Without its metadata an agent would be told its false switches and its secrets, so silence is not "none".
        let silent = || cannot_run(format!("it gave no metadata within {}s", METADATA_WITHIN.as_secs()));
        let program = Arc::new(
            timeout(METADATA_WITHIN, inspect(&path, modified, has_adapter))
                .await
                .map_err(|_| silent())?
                .map_err(cannot_run)?,
        );
        self.agents.programs.0.lock().insert(path, program.clone());
        Ok(program)
    }

    /// A path with the name of a node that the file does not list is checked when its device is read.
    async fn secrets(&self, device: &Device) -> Result<(), FileError> {
        for (key, Setting { value: path, line }) in &device.param_files {
            let paths: BTreeSet<String> = if path.contains(NAME) {
                let outlets = device.nodes.keys().filter_map(|node| device.outlet(node.as_str().into()).ok()?);
                outlets.filter_map(|outlet| outlet.param_files.get(usual_name(key)).cloned()).collect()
            } else {
                [path.clone()].into()
            };
            for path in paths {
                self.secret(&path).await.map_err(|cause| FileError { line: Some(*line), cause })?;
            }
        }
        Ok(())
    }

    async fn secret(&self, path: &str) -> Result<(), String> {
        let secret = path.strip_prefix(MOUNTS).and_then(|rest| rest.split_once('/')).map(|(secret, _)| secret);
        match (&self.mounted, secret) {
            (Some(mounted), Some(secret)) if mounted.iter().any(|it| it == secret) => Ok(()),
            (Some(_), Some(secret)) => Err(format!("{path} is not mounted: add {secret} to fencing.secrets")),
            _ => self.agents.secrets.read(path).await.map(drop),
        }
    }
}

async fn inspect(path: &Path, modified: Option<SystemTime>, has_adapter: bool) -> Result<Program, String> {
    let mut start = Vec::new();
    if let Ok(file) = tokio::fs::File::open(path).await {
        // A program that may be run and not read counts as small.
        let _ = file.take(8192).read_to_end(&mut start).await;
    }
    let start = String::from_utf8_lossy(&start);
    let finished = process::run(Command::new(path), "action=metadata\n".to_owned()).await;
    let finished = finished.map_err(|_| "it does not start".to_owned())?;
    let metadata = Metadata::parse(&finished.stdout.text());
    // Every agent that is built on ClusterLabs' library has metadata.
    let uses_library = start.contains("from fencing");
    if metadata.is_none() && (finished.status.code().is_none() || uses_library) {
        return Err("it crashed when asked for its metadata".to_owned());
    }
    let tool = |key: &str| Some((key.to_owned(), metadata.as_ref()?.parameters.get(key)?.default.clone()?));
    let interpreter =
        start.lines().next().and_then(|line| line.strip_prefix("#!")).filter(|_| has_adapter && uses_library);
    let installed = Installed {
        adapted_in: interpreter.map(|line| line.split_whitespace().map(str::to_owned).collect()),
        is_python: start.contains("python"),
        switches: agents::switches(metadata.as_ref()),
        tools: shim::TOOLS.into_iter().filter_map(tool).collect(),
    };
    Ok(Program { modified, metadata, installed: Arc::new(installed) })
}

/// One line for each group that is off, with the file's name and the line in it.
pub fn faults(fencing: &Fencing, path: &Path) -> Vec<String> {
    let line = |group: &Group| Some(format!("{}; group {} is off", in_file(group.fault.as_ref()?, path), group.name));
    fencing.groups.iter().filter_map(line).collect()
}

pub fn in_file(error: &FileError, path: &Path) -> String {
    printable(&error.in_file(&path.display().to_string()))
}
