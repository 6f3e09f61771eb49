//! The directions in which modules may depend on each other, which `docs/architecture.md` draws, and no circle of files.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const SHARED: &str = "base model runtime api leader";
const PURE: &str = "base model nodes::config";

/// Each module, with what it may import beside itself. The first row that covers a file applies.
const ALLOWED: &[(&str, &[&str])] = &[
    ("base", &[]),
    ("model", &["base"]),
    ("runtime", &["base"]),
    ("api", &["base model runtime"]),
    ("leader", &["base model runtime api"]),
    ("nodes::config", &["base model"]),
    ("nodes::engine::protocol", &[PURE]),
    ("nodes::engine::state", &[PURE, "nodes::engine::protocol"]),
    ("nodes::engine::facts", &[PURE, "nodes::engine::protocol nodes::engine::state"]),
    ("nodes::engine::rules", &[PURE, "nodes::engine::protocol nodes::engine::state nodes::engine::facts"]),
    // The views, and the lanes, read all of the above.
    ("nodes::engine", &[PURE]),
    ("nodes::words", &[PURE, "nodes::engine"]),
    ("nodes::scheduler", &[PURE, "nodes::engine"]),
    ("nodes::report", &[PURE, "nodes::engine"]),
    ("nodes::history", &[PURE, "nodes::engine nodes::words nodes::report"]),
    ("nodes::status", &[SHARED, "nodes::config nodes::engine nodes::words nodes::report"]),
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
    let is_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let starts = ["crate::", "super::"].into_iter().flat_map(|root| code.match_indices(root));
    let absolute = |path: String| {
        let mut parts: Vec<&str> = module.split("::").collect();
        for part in path.split("::") {
            match part {
                "crate" => parts.clear(),
                "super" => parts.truncate(parts.len() - 1),
                "self" | "" => {}
                _ => parts.push(part),
            }
        }
        parts.join("::")
    };
    let paths = starts.filter(|(at, _)| !code[..*at].ends_with(is_path)).flat_map(|(at, _)| {
        let (path, rest) = code[at..].split_at(code[at..].find(|c| !is_path(c)).unwrap());
        let list =
            rest.strip_prefix('{').filter(|_| path.ends_with("::")).map_or("", |it| it.split('}').next().unwrap());
        list.split(',').map(move |item| format!("{path}{}", item.split_whitespace().next().unwrap_or_default()))
    });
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

/// The source of each module.
type Files = BTreeMap<String, String>;

fn product() -> Files {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let module =
        |file: &Path| file.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
    let files = source_files(&root).into_iter().map(|file| (module(&file), std::fs::read_to_string(file).unwrap()));
    files.filter(|(module, _)| module != "lib" && module != "main").collect()
}

/// The module that defines what the path names, which a parent may only export again.
fn home<'a>(path: &str, files: &'a Files) -> Option<&'a String> {
    let module = files.keys().rfind(|module| is_within(path, module))?;
    let item = path[module.len()..].split("::").nth(1).unwrap_or_default();
    let defines = |source: &String| {
        let lines = source.lines().filter(|line| line.starts_with("pub") && !line.starts_with("pub use"));
        lines
            .map(|line| line.split([' ', '(', '<', ':', ';']).skip(1).take(3))
            .any(|mut words| words.any(|it| it == item))
    };
    let mut below = files.iter().filter(|(other, _)| is_within(other, module));
    Some(below.find(|(_, source)| !item.is_empty() && defines(source)).map_or(module, |(other, _)| other))
}

/// The files that are in a circle, or between two. A file and its own submodules may use each other.
fn entangled(files: &Files) -> Vec<&String> {
    let needs = |(module, source): (&'_ String, &'_ String)| -> BTreeSet<&String> {
        let homes = imports(module, source).into_iter().filter_map(|path| home(&path, files));
        homes.filter(|other| !is_within(other, module) && !is_within(module, other)).collect()
    };
    let mut left: BTreeMap<_, _> = files.iter().map(|file| (file.0, needs(file))).collect();
    let is_at_an_end = |module: &String, left: &BTreeMap<&String, BTreeSet<&String>>| {
        left[module].iter().all(|other| !left.contains_key(other)) || left.values().all(|needs| !needs.contains(module))
    };
    while let Some(module) = left.keys().copied().find(|module| is_at_an_end(module, &left)) {
        left.remove(module);
    }
    left.into_keys().collect()
}

#[test]
fn every_import_points_the_allowed_way() {
    let faults: Vec<_> = product().iter().flat_map(|(module, source)| forbidden_imports(module, source)).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn no_files_import_each_other() {
    assert_eq!(entangled(&product()), [""; 0]);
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

#[test]
fn a_circle_is_found_behind_a_parent_that_exports_it() {
    let files = [
        ("a", "pub use self::b::*;"),
        ("a::b", "use super::{C, D};\npub struct B;"),
        ("a::c", "use crate::a::B;\npub struct C;"),
        ("a::d", "pub struct D;"),
    ];
    let files = files.map(|(module, source)| (module.to_owned(), source.to_owned())).into();
    assert_eq!(entangled(&files), ["a::b", "a::c"]);
}
