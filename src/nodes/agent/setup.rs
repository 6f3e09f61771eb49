//! Loads the fencing file, and checks that the agents and secrets that it names are there.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::text::printable;
use crate::nodes::config::fencing::{Device, Fencing, NAME, ParamFile, file};
use crate::nodes::config::yaml::{self, FileError};
use crate::runtime::file::read_past;

use super::Agents;
use super::options::read_secret;

/// It blocks. An error is one line that names the file, the line in it and the cause.
pub fn load(path: &Path, agents: &Agents) -> Result<Fencing, String> {
    let load = || {
        let bytes =
            read_past(path, yaml::LARGEST).map_err(|error| FileError::whole(format!("cannot read it: {error}")))?;
        let fencing = file::parse(&yaml::decode(&bytes, yaml::LARGEST)?)?;
        for device in fencing.groups.iter().flat_map(|group| &group.devices) {
            check_agent(device, agents)?;
            check_secrets(device)?;
        }
        Ok(fencing)
    };
    load().map_err(|error: FileError| printable(&error.in_file(&path.display().to_string())))
}

fn check_agent(device: &Device, agents: &Agents) -> Result<(), FileError> {
    let program = agents.program(&device.agent);
    let cause = match program.metadata() {
        Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => return Ok(()),
        Ok(_) => "it is not an executable file".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(FileError { line: Some(device.agent_line), cause: format!("cannot run {}: {cause}", program.display()) })
}

/// A path with the name of a node that the file does not list is checked when its device is read.
fn check_secrets(device: &Device) -> Result<(), FileError> {
    for (key, ParamFile { path, line }) in &device.param_files {
        let outlets = device.nodes.keys().filter_map(|node| device.outlet(node));
        let mut paths: BTreeSet<String> = outlets.filter_map(|outlet| outlet.param_files.get(key).cloned()).collect();
        paths.extend((!path.contains(NAME)).then(|| path.clone()));
        for path in paths {
            read_secret(&path).map_err(|cause| FileError { line: Some(*line), cause })?;
        }
    }
    Ok(())
}
