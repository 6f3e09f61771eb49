//! What one run of an agent is told, secrets included.

use std::cmp::Reverse;
use std::path::Path;

use tokio::task::spawn_blocking;

use crate::nodes::config::fencing::{Outlet, is_credential};
use crate::nodes::config::yaml;
use crate::runtime::file::read_past;

const LARGEST_SECRET: usize = 16 << 10;
const HIDDEN: &str = "***";
/// These say which device an error is about.
const SHOWN_KEYS: [&str; 6] = ["ip", "ipaddr", "ipport", "plug", "port", "systems_uri"];
/// To hide a shorter value, such as `1`, wherever it occurs would garble the text.
const SHORTEST_HIDDEN: usize = 4;

struct Entry {
    key: String,
    value: String,
    is_secret: bool,
}

/// It has no `Debug`, so that it cannot reach a log.
pub struct Options(Vec<Entry>);

impl Options {
    /// The secrets are read for each run, so a new one needs no restart.
    pub async fn load(outlet: &Outlet) -> Result<Self, String> {
        let plain = |(key, value): (&String, &String)| Entry {
            key: key.clone(),
            value: value.clone(),
            is_secret: is_credential(key),
        };
        let mut entries: Vec<Entry> = outlet.params.iter().map(plain).collect();
        for (key, path) in outlet.param_files.iter() {
            let path = path.clone();
            let value = spawn_blocking(move || read_secret(&path)).await.map_err(|error| error.to_string())??;
            entries.push(Entry { key: key.clone(), value, is_secret: true });
        }
        Ok(Self(entries))
    }

    /// The action is last, because an agent takes a key's last value.
    pub fn lines(&self, action: &str) -> String {
        let lines = self.0.iter().map(|Entry { key, value, .. }| format!("{key}={value}\n"));
        lines.chain([format!("action={action}\n")]).collect()
    }

    /// An agent logs a misspelt key with its value, so any value may be a secret.
    pub fn redact(&self, text: &str) -> String {
        let hidden = self.0.iter().filter(|entry| entry.is_secret || !SHOWN_KEYS.contains(&entry.key.as_str()));
        let mut hidden: Vec<&Entry> = hidden.collect();
        // One value may be a part of another.
        hidden.sort_by_key(|entry| Reverse(entry.value.len()));
        hidden.into_iter().fold(text.to_owned(), |text, Entry { key, value, is_secret }| {
            let text = text.replace(&format!("{key}={value}"), &format!("{key}={HIDDEN}"));
            let bare = value.trim().trim_matches('"');
            let shortest = if *is_secret { 1 } else { SHORTEST_HIDDEN };
            if bare.len() >= shortest { text.replace(bare, HIDDEN) } else { text }
        })
    }
}

/// The file's one line. An error names the file, and never shows what is in it.
pub fn read_secret(path: &str) -> Result<String, String> {
    let bytes = read_past(&Path::new(".").join(path), LARGEST_SECRET);
    let bytes = bytes.map_err(|error| format!("cannot read {path}: {error}"))?;
    let text = yaml::decode(&bytes, LARGEST_SECRET).map_err(|error| format!("cannot use {path}: {}", error.cause))?;
    match text.trim_matches(['\r', '\n']) {
        line if line.trim().is_empty() => Err(format!("{path} is empty")),
        line if line.contains(char::is_control) => Err(format!("{path} has several lines, or a control character")),
        line => Ok(line.to_owned()),
    }
}
