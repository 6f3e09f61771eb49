//! The directions in which modules may depend on each other. `docs/architecture.md` draws them.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

const SHARED: &str = "base model runtime api leader";
const PURE: &str = "base model nodes::config nodes::safeguard";

/// Each module, with what it may import beside itself. The first row that covers a file applies.
const ALLOWED: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("model", &["base"]),
    ("runtime", &["base"]),
    ("api", &["base model runtime"]),
    ("leader", &["base model runtime api"]),
    ("nodes::config", &["base model"]),
    ("nodes::safeguard", &[]),
    ("nodes::engine::protocol", &[PURE]),
    ("nodes::engine::state", &[PURE, "nodes::engine::protocol"]),
    ("nodes::engine::rules", &[PURE, "nodes::engine::protocol nodes::engine::state"]),
    ("nodes::engine", &[PURE]),
    ("nodes::scheduler", &[PURE, "nodes::engine"]),
    ("nodes::report", &[PURE, "nodes::engine"]),
    ("nodes::history", &[PURE, "nodes::engine nodes::report"]),
    ("nodes::status", &[SHARED, "nodes::config nodes::engine nodes::report"]),
    ("nodes", &[SHARED]),
    ("etcd::plan", &["base model"]),
    ("etcd::io", &[SHARED, "etcd::plan"]),
    ("etcd", &[SHARED]),
    ("sim", &[SHARED]),
    ("cli", &[SHARED, "nodes etcd sim"]),
];

fn is_within(path: &str, module: &str) -> bool {
    path == module || path.starts_with(&format!("{module}::"))
}

/// The paths that start with `crate::` or `super::`, made absolute. Tests may import anything.
fn imports(module: &str, source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let words = code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    let paths = words.filter(|word| word.starts_with("crate::") || word.starts_with("super::"));
    let absolute = |path: &str| {
        let mut parts: Vec<&str> = module.split("::").collect();
        for part in path.split_terminator("::") {
            match part {
                "crate" => parts.clear(),
                "super" => parts.truncate(parts.len() - 1),
                _ => parts.push(part),
            }
        }
        parts.join("::")
    };
    paths.map(absolute).collect()
}

fn forbidden_imports(module: &str, source: &str) -> Vec<String> {
    let row = ALLOWED.iter().find(|(layer, _)| is_within(module, layer));
    let Some((layer, others)) = row else { return vec![format!("{module} has no row in ALLOWED")] };
    let is_allowed = |path: &str| others.iter().flat_map(|list| list.split(' ')).any(|other| is_within(path, other));
    let forbidden = imports(module, source).into_iter().filter(|path| !is_within(path, layer) && !is_allowed(path));
    forbidden.map(|path| format!("{module} imports {path}")).collect()
}

fn source_files(directory: &Path) -> Vec<PathBuf> {
    let entries = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let product = entries.filter(|path| path.file_stem().is_some_and(|stem| stem != "tests"));
    let files = product.flat_map(|path| if path.is_dir() { source_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn every_import_points_the_allowed_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for file in source_files(&root) {
        let module = file.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        if module != "lib" && module != "main" {
            faults.extend(forbidden_imports(&module, &std::fs::read_to_string(file).unwrap()));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_import_of_another_product_is_found_however_it_is_written() {
    for source in
        ["use crate::nodes::report;", "use super::super::nodes;", "use crate::{base, sim};", "crate::sim::f()"]
    {
        assert_eq!(forbidden_imports("etcd::manual", source).len(), 1, "{source}");
    }
    assert!(forbidden_imports("etcd::manual", "use crate::base::{text, time}; use super::plan;").is_empty());
}
