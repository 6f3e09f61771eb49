//! What turns a group off: an agent whose "off" is no proof, or options that it would ignore or misread.
//!
//! No error shows an option's value.

use std::collections::BTreeMap;

use crate::nodes::config::yaml::{self, FileError};

use super::address::{NAME, OF_PROVIDER, UUID};
use super::agents::{self, Kind, Metadata, Refusal, switch};
use super::{Device, Group, Options, Setting, is_credential, usual_name};

fn at(line: u64, cause: String) -> Result<(), FileError> {
    Err(FileError { line: Some(line), cause })
}

/// `metadata` gives that of an agent, if it has any.
pub fn group<'a>(group: &Group, metadata: impl Fn(&str) -> Option<&'a Metadata>) -> Result<(), FileError> {
    let mut uses = OF_PROVIDER.iter().flat_map(|it| group.devices.iter().flat_map(move |device| device.using(it)));
    if let (None, Some(setting)) = (&group.provider_prefix, uses.next()) {
        return at(setting.line, "a part of the providerID needs the group's providerPrefix, such as aws:///".into());
    }
    group.devices.iter().try_for_each(|it| device(it, metadata(&it.agent)))
}

/// `name` is the agent's own, or that of the program that it links to.
pub fn agent(device: &Device, name: &str) -> Result<(), FileError> {
    let refusal = agents::refusal(name).filter(|_| device.installed.adapted_in.is_none());
    refusal.map_or(Ok(()), |refusal| at(device.line, format!("{name} is refused: {refusal}")))
}

fn device(device: &Device, metadata: Option<&Metadata>) -> Result<(), FileError> {
    agent(device, &device.agent)?;
    if metadata.is_some_and(|it| !it.switches_power) {
        return at(device.line, format!("{} is refused: {}", device.agent, Refusal::NoPower));
    }
    for (key, setting) in [&device.shared].into_iter().chain(device.nodes.values()).flatten() {
        name(device, key, metadata)
            .and_then(|()| value(key, setting, metadata))
            .or_else(|why| at(setting.line, why))?;
    }
    for (key, setting) in &device.param_files {
        name(device, key, metadata).and_then(|()| path(key, setting, metadata)).or_else(|why| at(setting.line, why))?;
    }
    once_each(device.shared.iter().chain(&device.param_files), metadata)?;
    device.nodes.values().try_for_each(|own| once_each(own.iter(), metadata))?;
    if device.nodes.is_empty() {
        return complete(device, &Options::new(), metadata).or_else(|why| at(device.line, why));
    }
    device.nodes.iter().try_for_each(|(node, own)| {
        let line = own.values().map(|setting| setting.line).min().unwrap_or(device.line);
        complete(device, own, metadata).or_else(|why| at(line, format!("{why} for {node}")))
    })
}

fn current_name<'a>(key: &'a str, metadata: Option<&'a Metadata>) -> &'a str {
    metadata.and_then(|it| it.parameters.get(key)).map_or(usual_name(key), |it| &it.current_name)
}

fn name(device: &Device, key: &str, metadata: Option<&Metadata>) -> Result<(), String> {
    let kind = agents::kind(&device.agent);
    let runs_a_tool = kind == Kind::Ipmi || metadata.is_some_and(|it| it.parameters.contains_key("snmpget_path"));
    let lower = key.to_ascii_lowercase();
    let why = match lower.as_str() {
        _ if key.contains('-') => return Err(format!("{key} is given twice")),
        // `option` is the old name of `action`.
        "action" | "option" => "nodepulse chooses the action",
        "missing_as_off" => "a machine that is not found is not proven off",
        "delay" => "a node that returns meanwhile would lose power; set the group's `after`",
        "sudo" | "use_sudo" if runs_a_tool => "the password would be on a command line",
        _ if lower.ends_with("_script") && (runs_a_tool || kind == Kind::Redfish) => "name a file in paramFiles",
        _ => {
            let Some(metadata) = metadata.filter(|it| !it.parameters.contains_key(key)) else { return Ok(()) };
            let hint = yaml::closest(key, metadata.parameters.keys().map(String::as_str));
            let hint = hint.map(|known| format!("; did you mean {known}?")).unwrap_or_default();
            return Err(format!("{} has no option {key}{hint}", device.agent));
        }
    };
    Err(format!("{key} is not allowed: {why}"))
}

fn is_switch(key: &str, metadata: Option<&Metadata>) -> bool {
    metadata.and_then(|it| it.parameters.get(key)).is_some_and(|it| it.is_switch)
}

fn value(key: &str, Setting { value, .. }: &Setting, metadata: Option<&Metadata>) -> Result<(), String> {
    match key {
        "method" if value.to_ascii_lowercase().contains("cycle") => {
            Err("method=cycle is not allowed: the machine must stay off".into())
        }
        "network_fencing" => Err(format!("{key} is not allowed: {}", Refusal::NoPower)),
        _ if is_switch(key, metadata) && switch(value).is_none() => Err(format!("{key} must be true or false")),
        _ if is_credential(key) && !key.contains("user") => Ok(()),
        _ if is_credential(key) => placeholders(key, value, &[NAME]),
        _ => placeholders(key, value, &[&[NAME, UUID][..], &OF_PROVIDER].concat()),
    }
}

fn path(key: &str, setting: &Setting, metadata: Option<&Metadata>) -> Result<(), String> {
    // Trust must lapse with a new address, and an edit of a secret's file does not end it.
    let is_address = ["ip", "ipport", "plug", "systems_uri", "target"].contains(&usual_name(key));
    if is_address || ["method", "network_fencing"].contains(&key) || is_switch(key, metadata) {
        return Err(format!("{key} is no secret, and must be in params"));
    }
    placeholders(key, &setting.value, &[NAME])
}

/// Another tool's placeholder would send every node to the same plug, or to none.
fn placeholders(key: &str, value: &str, known: &[&str]) -> Result<(), String> {
    let rest = known.iter().fold(value.to_owned(), |rest, placeholder| rest.replace(placeholder, ""));
    let mut braced = rest.split('{').skip(1).filter_map(|part| part.split_once('}'));
    if braced.any(|(inside, _)| inside.contains(char::is_alphabetic)) || value.contains("{{") {
        return Err(format!("the value of {key} has a placeholder other than {}", known.join(", ")));
    }
    Ok(())
}

fn once_each<'a>(
    options: impl Iterator<Item = (&'a String, &'a Setting)>,
    metadata: Option<&'a Metadata>,
) -> Result<(), FileError> {
    let mut seen = BTreeMap::new();
    for (key, setting) in options {
        if let Some(other) = seen.insert(current_name(key, metadata), key) {
            return at(setting.line, format!("{other} is given twice"));
        }
    }
    Ok(())
}

/// Whether one node's options name a machine.
fn complete(device: &Device, own: &Options, metadata: Option<&Metadata>) -> Result<(), String> {
    let keys = || device.shared.keys().chain(device.param_files.keys()).chain(own.keys());
    let has = |wanted: &str| keys().any(|key| current_name(key, metadata) == wanted);
    let kind = agents::kind(&device.agent);
    // The metadata calls the address optional wherever the plug can stand for it.
    let needs_address = matches!(kind, Kind::Redfish | Kind::Ipmi)
        || metadata.is_some_and(|it| it.parameters.contains_key("port_as_ip"));
    let address = if has("port_as_ip") && !has("ip") { "plug" } else { "ip" };
    // Without TLS, this agent sends its password in the clear.
    let is_on = |(key, it): (&String, &Setting)| key.starts_with("ssl") && switch(&it.value) == Some(true);
    if device.agent == "fence_vmware_rest" && !device.shared.iter().chain(own).any(is_on) {
        return Err(format!("{} needs ssl: true", device.agent));
    }
    let required = metadata.into_iter().flat_map(|it| it.parameters.values());
    let required = required.filter(|it| it.is_required && it.default.is_none() && it.current_name != "action");
    let mut needed = needs_address
        .then_some(address)
        .into_iter()
        // Without it, the agent takes the last system that the BMC lists.
        .chain((kind == Kind::Redfish).then_some("systems_uri"))
        .chain(required.map(|it| it.current_name.as_str()));
    needed.find(|key| !has(key)).map_or(Ok(()), |key| Err(format!("{} needs {key}", device.agent)))
}

/// The position of each group that lists a node on another listed node's plug, with the error.
pub fn sharing(groups: &[Group]) -> BTreeMap<usize, FileError> {
    let (mut owners, mut faults) = (BTreeMap::new(), BTreeMap::new());
    for (position, device) in groups.iter().enumerate().flat_map(|(at, it)| it.devices.iter().map(move |it| (at, it))) {
        for (node, own) in &device.nodes {
            let places = device.outlet(node.as_str().into()).into_iter().flatten().flat_map(|outlet| outlet.places());
            if let Some(other) = places.filter_map(|place| owners.insert(place, node)).find(|other| *other != node) {
                let line = own.values().map(|setting| setting.line).min().or(Some(device.line));
                let cause = format!("{node} has the same device and plug as {other}");
                faults.entry(position).or_insert(FileError { line, cause });
            }
        }
    }
    faults
}
