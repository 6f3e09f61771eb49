//! Reads the fencing file. Any error rejects the whole text, names its line, and shows no option's value.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::base::duration;
use crate::model::names::is_dns_name;
use crate::nodes::config::yaml::{self, FileError, Scalar, boolean, field, present};

use super::{Device, Fencing, Group, ParamFile, Params};

const MOST_GROUPS: usize = 100;
const MOST_DEVICES: usize = 8;

type Options = Option<BTreeMap<String, Scalar>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FencingText {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    groups: Option<Vec<Spanned<GroupText>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupText {
    #[serde(default, deserialize_with = "present")]
    name: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    selector: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    power_off: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    after: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    power_on: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    max_per_hour: Option<Scalar>,
    devices: Option<Vec<Spanned<DeviceText>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct DeviceText {
    #[serde(default, deserialize_with = "present")]
    agent: Option<Scalar>,
    params: Options,
    param_files: Options,
    nodes: Option<BTreeMap<String, Spanned<Options>>>,
}

pub fn parse(text: &str) -> Result<Fencing, FileError> {
    yaml::parse(text, "Fencing", fencing)
}

fn fencing(text: &str) -> Result<Fencing, FileError> {
    let mut groups: Vec<Group> = Vec::new();
    // Each listed node and its line, by the machine that its outlet reaches.
    let mut owners = BTreeMap::new();
    for text in yaml::document::<FencingText>(text)?.groups.unwrap_or_default() {
        let group = group(&text)?;
        if groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(FileError::at(&text, &format!("there are two groups named {:?}", group.name)));
        }
        if groups.len() == MOST_GROUPS {
            return Err(FileError::at(&text, &format!("there are more than {MOST_GROUPS} groups")));
        }
        for (device, text) in group.devices.iter().zip(text.value.devices.iter().flatten()) {
            for (node, options) in text.value.nodes.iter().flatten() {
                let Some(outlet) = device.outlet(node) else { continue };
                if let Some(other) = owners.insert(outlet.address(), node.clone()).filter(|other| other != node) {
                    return Err(FileError::at(options, &format!("{node} has the same device and plug as {other}")));
                }
            }
        }
        groups.push(group);
    }
    Ok(Fencing { groups })
}

fn group(text: &Spanned<GroupText>) -> Result<Group, FileError> {
    let missing = |field: &str| FileError::at(text, &format!("the group has no {field}"));
    let fields = &text.value;
    let devices = fields.devices.as_deref().filter(|devices| !devices.is_empty()).ok_or_else(|| missing("devices"))?;
    if let Some(extra) = devices.get(MOST_DEVICES) {
        return Err(FileError::at(extra, &format!("the group has more than {MOST_DEVICES} devices")));
    }
    Ok(Group {
        name: field("name", &fields.name, yaml::name)?.ok_or_else(|| missing("name"))?,
        selector: field("selector", &fields.selector, str::parse)?.ok_or_else(|| missing("selector"))?,
        power_off: field("powerOff", &fields.power_off, boolean)?.unwrap_or(true),
        after: field("after", &fields.after, duration::parse)?.unwrap_or_default(),
        power_on: field("powerOn", &fields.power_on, boolean)?.unwrap_or(false),
        max_per_hour: field("maxPerHour", &fields.max_per_hour, whole_number)?.unwrap_or(3),
        devices: devices.iter().map(device).collect::<Result<_, _>>()?,
    })
}

fn device(text: &Spanned<DeviceText>) -> Result<Device, FileError> {
    let fields = &text.value;
    let agent = field("agent", &fields.agent, agent)?.ok_or_else(|| FileError::at(text, "the device has no agent"))?;
    let mut device = Device {
        agent,
        agent_line: fields.agent.as_ref().map_or(0, |agent| agent.referenced.line()),
        params: params(&fields.params)?,
        param_files: BTreeMap::new(),
        nodes: BTreeMap::new(),
    };
    for (key, scalar) in fields.param_files.iter().flatten() {
        let (key, path) = option(key, scalar)?;
        if key == "method" || device.params.get(&key).is_some() {
            return Err(FileError::at(scalar, &format!("{key} must be in params alone, or not there at all")));
        }
        device.param_files.insert(key, ParamFile { path, line: scalar.referenced.line() });
    }
    for (node, options) in fields.nodes.iter().flatten() {
        if !is_dns_name(node) {
            return Err(FileError::at(options, "the key is not a node's name"));
        }
        device.nodes.insert(node.clone(), params(&options.value)?);
    }
    // Without it, the agent takes the last system that the BMC lists.
    if device.agent == "fence_redfish" && device.params.get("systems_uri").is_none() {
        let mut nodes = fields.nodes.iter().flatten().peekable();
        nodes.peek().ok_or_else(|| FileError::at(text, "fence_redfish needs systems_uri"))?;
        if let Some((node, options)) = nodes.find(|(node, _)| device.nodes[*node].get("systems_uri").is_none()) {
            return Err(FileError::at(options, &format!("fence_redfish needs systems_uri for {node}")));
        }
    }
    Ok(device)
}

fn params(options: &Options) -> Result<Params, FileError> {
    options.iter().flatten().map(|(key, value)| option(key, value)).collect()
}

/// The agents read a dash in a key as an underscore, and strip quotes and space from a value.
fn option(key: &str, scalar: &Scalar) -> Result<(String, String), FileError> {
    let refuse = |cause: &str| Err(FileError::at(scalar, cause));
    if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return refuse("an option's name has only letters, digits, '-' and '_', and is written as \"name: value\"");
    }
    let key = key.replace('-', "_");
    let Some(value) = scalar.value.as_ref().filter(|value| !value.trim().is_empty()) else {
        // The key may be the rest of a password that has a comma.
        return refuse("an option has no value; put quotes around a value that has a comma");
    };
    match key.to_ascii_lowercase().as_str() {
        _ if value.contains(char::is_control) => {
            refuse(&format!("the value of {key} has a newline or control character"))
        }
        // `option` is the old name of `action`.
        "action" | "option" => refuse(&format!("{key} is not allowed: nodepulse chooses the action")),
        "missing_as_off" => refuse("missing_as_off is not allowed: a machine that is not found is not proven off"),
        "method" if value.to_ascii_lowercase().contains("cycle") => {
            refuse("method=cycle is not allowed: the machine must stay off")
        }
        _ => Ok((key, value.clone())),
    }
}

fn agent(text: &str) -> Result<String, String> {
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_bare { Ok(text.to_owned()) } else { Err("expected a file's name in --fence-agent-dir, with no path".into()) }
}

fn whole_number(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "expected a whole number, 0 or more".to_owned())
}

#[cfg(test)]
mod tests;
