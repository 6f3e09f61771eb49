//! The manual stays true: its links lead somewhere, and its commands run.

use std::fs;
use std::path::PathBuf;

use serde_json::json;

use crate::chart::rendered;
use crate::cluster::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.chain(["README.md", "CHANGELOG.md"].map(|name| repository().join(name)));
    let markdown = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    markdown.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The lines of code blocks that start with this program, without prompts and comments.
fn typed(program: &str) -> Vec<String> {
    let mut commands = Vec::new();
    for (_, text) in pages() {
        for line in text.split("```").skip(1).step_by(2).flat_map(str::lines) {
            let command = line.trim().trim_start_matches("$ ").split(" #").next().unwrap().trim_end_matches([' ', '&']);
            commands.extend(command.starts_with(&format!("{program} ")).then(|| command.to_owned()));
        }
    }
    commands
}

/// The commands in sentences and tables, which may leave out arguments.
fn mentioned(program: &str) -> Vec<String> {
    let prose: String = pages().iter().flat_map(|(_, text)| text.split("```").step_by(2)).collect();
    let spans = prose.split('`').skip(1).step_by(2);
    spans.filter(|span| span.starts_with(&format!("{program} "))).map(|span| span.replace('\n', " ")).collect()
}

fn anchor(heading: &str) -> String {
    let kept = heading.trim_start_matches('#').trim().chars().filter(|c| c.is_alphanumeric() || " -".contains(*c));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (page, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{link} in {page:?}");
            let target = fs::read_to_string(target).unwrap_or_default();
            let is_there = target.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(heading.is_empty() || is_there, "{link} in {page:?}");
        }
    }
}

#[test]
fn every_workload_and_port_that_kubectl_is_given_is_in_the_chart() {
    let objects = [rendered(&[]), rendered(&["mode=controller", "etcd.enabled=true"])].concat();
    for command in [typed("kubectl"), mentioned("kubectl")].concat() {
        let words: Vec<&str> = command.split(' ').collect();
        let is_workload = |word: &&str| word.starts_with("deployment/") || word.starts_with("daemonset/");
        let Some(at) = words.iter().position(is_workload) else { continue };
        let found = objects.iter().find(|it| {
            format!("{}/{}", it["kind"], it["metadata"]["name"]).replace('"', "").to_lowercase() == words[at]
        });
        let workload = found.unwrap_or_else(|| panic!("the chart has no workload for `{command}`"));
        has(&workload["spec"]["template"].to_string(), words.get(at + 1).unwrap_or(&""));
    }
}

#[test]
fn every_command_is_understood_and_those_for_a_healthy_cluster_work() {
    let c = Cluster::of(3);
    let _controller = c.controller(&[]);
    c.add_pod("web", "sim-0", 300);
    c.create(CONFIG_MAPS, json!({"metadata": {"name": "nodepulse-etcd-status"}}));
    let operating = fs::read_to_string(repository().join("docs/operating.md")).unwrap();
    let policy = operating.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    for (name, text) in [("policy.yaml", policy), ("password", "secret"), ("ca.crt", "")] {
        fs::write(c.file(name), text).unwrap();
    }
    let programs = [PathBuf::from(env!("CARGO_BIN_EXE_nodepulse")), program("kubectl")];
    let directories = programs.iter().map(|it| it.parent().unwrap().to_owned()).chain(["/usr/bin".into()]);
    let path = std::env::join_paths(directories).unwrap();
    let run = |command: &str| {
        let names = [("pod/NAME", "pod/web"), ("zone/NAME", "zone/sim-a"), ("db-1", "sim-0"), ("sim-3", "sim-2")];
        let names = names.into_iter().chain([
            ("-n shop", ""),
            ("SHELL", "bash"),
            ("--name NAME", "--name a"),
            ("NODE...", "a"),
            ("NODE", "a"),
            ("URL", "http://127.0.0.1:1"),
        ]);
        let command = names.fold(command.to_owned(), |command, (name, ours)| command.replace(name, ours));
        let mut shell = isolated("/bin/sh".as_ref());
        output(
            shell.current_dir(c.file("")).env("PATH", &path).env("KUBECONFIG", c.kubeconfig()).args(["-c", &command]),
        )
    };

    // These run for ever, or need a listener, a device, a dead node or etcd's certificates.
    let elsewhere = [" run ", " sim ", " etcd ", " fence ", " --from ", " logs ", " port-forward "];
    let is_here = |command: &String| !elsewhere.iter().any(|part| command.contains(part));
    let (here, others): (Vec<_>, Vec<_>) = typed("nodepulse").into_iter().partition(is_here);
    assert!(here.len() > 5 && others.len() > 5, "{here:?} {others:?}");
    for command in others.iter().chain(&mentioned("nodepulse")) {
        let result = run(&format!("{} --help", command.trim_end_matches(" --help")));
        assert_eq!(result.code, 0, "{command}: {result:?}");
    }
    for command in here.into_iter().chain(typed("kubectl").into_iter().filter(is_here)) {
        let result = run(&command);
        assert_eq!(result.code, 0, "{command}: {result:?}");
    }
}
