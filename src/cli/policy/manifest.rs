//! Finds the policy in a file: by itself, in its ConfigMap, or in a stream of rendered manifests.

use serde::Deserialize;
use serde_json::Value;

use crate::api::paths;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::policy::file::{self, KEY};
use crate::nodes::config::yaml::{self, FileError};

/// A rendered chart may carry large CustomResourceDefinitions.
pub const LARGEST_STREAM: usize = 16 << 20;

/// Any kind may have these fields, with any shape.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manifest {
    kind: Value,
    metadata: Value,
    data: Value,
    items: Option<Vec<Manifest>>,
}

impl Manifest {
    fn is_the_controllers(&self) -> bool {
        let is_in_place = self.metadata["namespace"].as_str().is_none_or(|it| it == paths::SYSTEM_NAMESPACE);
        self.kind == "ConfigMap" && self.metadata["name"] == paths::POLICY && is_in_place
    }

    fn flatten(mut self) -> Vec<Self> {
        self.items.take().unwrap_or_else(|| vec![self])
    }
}

fn as_policy(bytes: &[u8]) -> Result<Policy, FileError> {
    file::parse(&yaml::decode(bytes, yaml::LARGEST)?)
}

pub fn find_policy(bytes: &[u8], warnings: &mut Vec<String>) -> Result<Policy, FileError> {
    let text = yaml::decode(bytes, LARGEST_STREAM)?;
    let manifests: Vec<Manifest> = match yaml::stream::<Manifest>(&text) {
        Ok(documents) => documents.into_iter().flat_map(Manifest::flatten).collect(),
        // The policy's own parser has the better words, if that is what this was meant to be.
        Err(_) if !text.contains("ConfigMap") => return as_policy(bytes),
        Err(error) => return Err(error),
    };
    let place = format!("the ConfigMap {}/{}", paths::SYSTEM_NAMESPACE, paths::POLICY);
    let matching: Vec<&Manifest> = manifests.iter().filter(|manifest| manifest.is_the_controllers()).collect();
    let map = match (matching.as_slice(), manifests.as_slice()) {
        ([map], _) => *map,
        ([], [map]) if map.kind == "ConfigMap" => {
            warnings.push(format!("the controller reads only {place}"));
            map
        }
        ([], [] | [_]) => return as_policy(bytes),
        ([], all) if all.iter().any(|manifest| manifest.kind == "Policy") => return as_policy(bytes),
        ([], all) => return Err(FileError::whole(format!("none of its {} manifests is {place}", all.len()))),
        (several, _) => return Err(FileError::whole(format!("it has {place} {} times", several.len()))),
    };
    let inner = map.data.get(KEY).ok_or_else(|| FileError::whole(format!("the ConfigMap has no key {KEY}")))?;
    let inner = inner.as_str().unwrap_or_default();
    as_policy(inner.as_bytes()).map_err(|error| locate(error, inner, &text))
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
