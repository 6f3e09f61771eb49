//! What one run of an agent is told, secrets included.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::nodes::config::fencing::{Outlet, is_credential, switch, usual_name};
use crate::nodes::config::yaml;
use crate::nodes::engine::DeviceError;
use crate::runtime::file::read_past;

use super::AgentError;

const LARGEST_SECRET: usize = 16 << 10;
const HIDDEN: &str = "***";

#[derive(Clone)]
struct Entry {
    key: String,
    value: String,
    is_secret: bool,
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Options(Vec<Entry>);

impl Options {
    pub async fn load(outlet: &Outlet, secrets: &Secrets) -> Result<Self, AgentError> {
        // An agent looks only for a switch's key, so `ssl_insecure=false` would turn verification off.
        let is_told = |(key, value): &(&String, &String)| {
            !outlet.installed.switches.contains(*key) || switch(value) != Some(false)
        };
        let plain = |(key, value): (&String, &String)| Entry {
            key: key.clone(),
            value: value.clone(),
            is_secret: is_credential(key),
        };
        let mut entries: Vec<Entry> = outlet.params.iter().filter(is_told).map(plain).collect();
        for (key, path) in outlet.param_files.iter() {
            let value = secrets.read(path).await.map_err(|why| AgentError::new(DeviceError::Secret, why))?;
            entries.push(Entry { key: key.clone(), value, is_secret: true });
        }
        Ok(Self(entries))
    }

    /// `key` is the usual name. An agent strips a pair of quotes from a value, so we do too.
    pub fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.iter().find(|entry| usual_name(&entry.key) == key)?.value.trim_end();
        Some(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value))
    }

    pub fn is_on(&self, key: &str) -> Option<bool> {
        self.get(key).and_then(switch)
    }

    pub fn address(&self) -> &str {
        self.get("plug").filter(|_| self.is_on("port_as_ip") == Some(true)).or(self.get("ip")).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.retain(|entry| usual_name(&entry.key) != key);
        self.0.push(Entry { key: key.to_owned(), value: value.to_owned(), is_secret: false });
    }

    /// The action is last, because an agent takes a key's last value.
    pub fn lines(&self, action: &str) -> String {
        let lines = self.0.iter().map(|Entry { key, value, .. }| format!("{key}={value}\n"));
        lines.chain([format!("action={action}\n")]).collect()
    }

    /// For the terminal of `fence check`. An agent may quote a secret in its own way, so this is no guarantee.
    pub fn redact(&self, text: &str) -> String {
        let mut secrets: Vec<&str> = self.0.iter().filter(|it| it.is_secret).map(|it| it.value.trim()).collect();
        // One value may be a part of another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }
}

/// The files of `paramFiles`. Each is read once for each load of the fencing file, however many nodes use it.
#[derive(Default)]
pub struct Secrets(Mutex<BTreeMap<String, String>>);

impl Secrets {
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    /// The file's one line. An error names the file, and never shows what is in it.
    pub async fn read(&self, path: &str) -> Result<String, String> {
        if let Some(known) = self.0.lock().get(path) {
            return Ok(known.clone());
        }
        let owned = path.to_owned();
        let secret = spawn_blocking(move || read_secret(&owned)).await.map_err(|error| error.to_string())??;
        self.0.lock().insert(path.to_owned(), secret.clone());
        Ok(secret)
    }
}

fn read_secret(path: &str) -> Result<String, String> {
    let file = Path::new(".").join(path);
    // What leads to no directory may be the secret itself, written in the wrong place.
    let is_path = Path::new(path).parent().is_some_and(|it| it.file_name().is_some() && it.is_dir());
    let path = if is_path || file.exists() { path } else { "the file that paramFiles names" };
    // A pipe could be read only once, if it ever ended.
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("{path} is not a regular file"));
    }
    let bytes = read_past(&file, LARGEST_SECRET).map_err(|error| format!("cannot read {path}: {error}"))?;
    let text = yaml::decode(&bytes, LARGEST_SECRET).map_err(|error| format!("cannot use {path}: {}", error.cause))?;
    match text.trim_matches(['\r', '\n']) {
        line if line.trim().is_empty() => Err(format!("{path} is empty")),
        line if line.contains(char::is_control) => Err(format!("{path} has several lines, or a control character")),
        line => Ok(line.to_owned()),
    }
}
