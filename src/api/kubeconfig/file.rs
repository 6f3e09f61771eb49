//! Reads one kubeconfig file as Go does: a field that is empty or null is unset.

use std::path::{MAIN_SEPARATOR, Path};

use anyhow::{Result, anyhow, ensure};
use encoding_rs::UTF_8;
use kube::config::Kubeconfig;
use serde_json::Value;

use crate::base::text::one_line;

const LARGEST_FILE: u64 = 16 << 20;

pub fn read(file: &Path) -> Result<Kubeconfig> {
    ensure!(std::fs::metadata(file)?.len() <= LARGEST_FILE, "it is over {} MiB", LARGEST_FILE >> 20);
    let bytes = std::fs::read(file)?;
    // A byte order mark overrides UTF-8.
    let (text, ..) = UTF_8.decode(&bytes);
    // kube's own parser takes a bare number for a name, and says on which line a fault is.
    let parsed = parse_tidied(&text).map_or_else(|| Kubeconfig::from_yaml(&text), Ok);
    // The parser's further lines quote the file, which holds secrets.
    let mut kubeconfig =
        parsed.map_err(|error| anyhow!(one_line(error.to_string().lines().next().unwrap_or_default(), 300)))?;
    resolve_paths(&mut kubeconfig, file.parent().unwrap_or(file));
    Ok(kubeconfig)
}

fn parse_tidied(text: &str) -> Option<Kubeconfig> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(text).ok()?;
    let mut merged = Kubeconfig::default();
    for mut document in documents.into_iter().filter(|document| !document.is_null()) {
        tidy(&mut document);
        merged = merged.merge(serde_json::from_value(document).ok()?).ok()?;
    }
    Some(merged)
}

fn tidy(value: &mut Value) {
    if let Value::Array(items) = value {
        items.iter_mut().for_each(tidy);
    }
    let Value::Object(fields) = value else { return };
    fields.retain(|key, value| key == "name" || !(value.is_null() || *value == ""));
    for (key, value) in fields {
        match (key.as_str(), value) {
            // Extensions belong to other programs.
            ("extensions", _) => {}
            // Go's base64 decoder skips line breaks.
            (key, Value::String(base64)) if key.ends_with("-data") => base64.retain(|c| !c.is_ascii_whitespace()),
            ("context", context @ Value::Object(_)) => {
                tidy(context);
                // kube demands a cluster even of a context that is not in use.
                if context["cluster"].is_null() {
                    context["cluster"] = "".into();
                }
            }
            (_, value) => tidy(value),
        }
    }
}

/// A relative path starts at the file that names it. A bare command is left for `PATH`.
fn resolve_paths(kubeconfig: &mut Kubeconfig, directory: &Path) {
    let clusters = kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut());
    let mut paths: Vec<_> = clusters.map(|cluster| cluster.certificate_authority.as_mut()).collect();
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        let command = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        paths.push(command.filter(|command| command.contains(MAIN_SEPARATOR)));
        paths.extend([user.client_certificate.as_mut(), user.client_key.as_mut(), user.token_file.as_mut()]);
    }
    for path in paths.into_iter().flatten() {
        *path = directory.join(&path).to_string_lossy().into_owned();
    }
}
