//! Reads the fencing file. An error here rejects the whole text, names its line, and shows no option's value.
//!
//! What is wrong with one device is for `check`, and turns off only its group.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::base::duration;
use crate::model::names::is_dns_name;
use crate::nodes::config::yaml::{self, FileError, Scalar, boolean, field, present};

use super::address::{INSTANCE, UUID};
use super::{Device, Fencing, Group, Options, Setting};

const MOST_GROUPS: usize = 100;
const MOST_DEVICES: usize = 8;

type OptionsText = Option<BTreeMap<String, Scalar>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FencingText {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    groups: Option<Vec<Spanned<GroupText>>>,
}

/// The chart's values, of which only this part matters here.
#[derive(Deserialize)]
struct ValuesText {
    fencing: Option<FencingValues>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FencingValues {
    groups: Option<Vec<Spanned<GroupText>>>,
    secrets: Option<Vec<String>>,
    #[serde(rename = "image")]
    _image: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GroupText {
    #[serde(default, deserialize_with = "present")]
    name: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    selector: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    provider_prefix: Option<Scalar>,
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
    params: OptionsText,
    param_files: OptionsText,
    nodes: Option<BTreeMap<String, Spanned<OptionsText>>>,
}

pub fn parse(text: &str) -> Result<Fencing, FileError> {
    yaml::parse(text, "Fencing", |text| fencing(yaml::document::<FencingText>(text)?.groups))
}

/// The groups in the chart's values, and the Secrets that it mounts. `None` if the text has no key `fencing`.
pub fn parse_values(text: &str) -> Result<Option<(Fencing, Vec<String>)>, FileError> {
    let Some(values) = yaml::document::<ValuesText>(text)?.fencing else { return Ok(None) };
    Ok(Some((fencing(values.groups)?, values.secrets.unwrap_or_default())))
}

fn fencing(texts: Option<Vec<Spanned<GroupText>>>) -> Result<Fencing, FileError> {
    let mut groups: Vec<Group> = Vec::new();
    for text in texts.unwrap_or_default() {
        let group = group(&text)?;
        if groups.iter().any(|earlier| earlier.name == group.name) {
            return Err(FileError::at(&text, &format!("there are two groups named {:?}", group.name)));
        }
        if groups.len() == MOST_GROUPS {
            return Err(FileError::at(&text, &format!("there are more than {MOST_GROUPS} groups")));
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
    let mut group = Group {
        name: field("name", &fields.name, yaml::name)?.ok_or_else(|| missing("name"))?,
        selector: field("selector", &fields.selector, str::parse)?.ok_or_else(|| missing("selector"))?,
        provider_prefix: field("providerPrefix", &fields.provider_prefix, provider_prefix)?,
        power_off: false,
        after: field("after", &fields.after, duration::parse)?,
        power_on: field("powerOn", &fields.power_on, boolean)?,
        max_per_hour: field("maxPerHour", &fields.max_per_hour, whole_number)?.unwrap_or(3),
        devices: devices.iter().map(device).collect::<Result<_, _>>()?,
        fault: None,
    };
    // A kubelet chooses its first identity, and stopping an instance can erase its local disks.
    let is_by_identity = group.uses(UUID) || group.uses(INSTANCE);
    group.power_off = field("powerOff", &fields.power_off, boolean)?.unwrap_or(!is_by_identity);
    Ok(group)
}

fn provider_prefix(text: &str) -> Result<String, String> {
    let is_start = text.contains("://") && !text.contains(|c: char| c.is_whitespace() || "*{".contains(c));
    if is_start { Ok(text.to_owned()) } else { Err("expected the start of a providerID, such as aws:///".into()) }
}

fn device(text: &Spanned<DeviceText>) -> Result<Device, FileError> {
    let fields = &text.value;
    let agent = field("agent", &fields.agent, agent)?.ok_or_else(|| FileError::at(text, "the device has no agent"))?;
    let mut nodes = BTreeMap::new();
    for (node, own) in fields.nodes.iter().flatten() {
        if !is_dns_name(node) {
            return Err(FileError::at(own, "the key is not a node's name"));
        }
        nodes.insert(node.clone(), options(&own.value)?);
    }
    Ok(Device {
        agent,
        line: fields.agent.as_ref().map_or(0, |agent| agent.referenced.line()),
        shared: options(&fields.params)?,
        param_files: options(&fields.param_files)?,
        nodes,
        installed: Default::default(),
    })
}

/// The agents read a dash in a key as an underscore. Leading dashes are how their flags are written.
fn options(text: &OptionsText) -> Result<Options, FileError> {
    let mut options = Options::new();
    // Keys with leading dashes sort first.
    for (key, scalar) in text.iter().flatten().rev() {
        let refuse = |cause: &str| Err(FileError::at(scalar, cause));
        let name = key.trim_start_matches('-').replace('-', "_");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return refuse("an option's name has only letters, digits, '-' and '_', and is written as \"name: value\"");
        }
        let Some(value) = scalar.value.as_ref().filter(|value| !value.trim().is_empty()) else {
            // The key may be the rest of a password that has a comma, so it is not shown.
            return refuse("an option has no value; a secret belongs in paramFiles, and a list of plugs in quotes");
        };
        if value.contains(char::is_control) {
            return refuse(&format!("the value of {name} has a newline or control character"));
        }
        // A key that is there twice keeps its dashes, for `check` to find.
        let name = if options.contains_key(&name) { key.clone() } else { name };
        options.insert(name, Setting { value: value.clone(), line: scalar.referenced.line() });
    }
    Ok(options)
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
