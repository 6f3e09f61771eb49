//! The placeholders in a device's options, and what a node fills them with.
//!
//! A kubelet chooses its UUID and its first `providerID`, so nothing but a plain identifier is passed on.

use crate::model::{MachineId, Node};

pub const NAME: &str = "{name}";
pub const UUID: &str = "{uuid}";
pub const INSTANCE: &str = "{instance}";
/// Each is a part of the `providerID`.
pub const OF_PROVIDER: [&str; 5] = [INSTANCE, "{project}", "{zone}", "{subscription}", "{resourceGroup}"];

const LONGEST_IDENTIFIER: usize = 128;

/// What one node puts in the placeholders.
#[derive(Clone, Copy, Debug)]
pub struct Address<'a> {
    pub name: &'a str,
    pub uuid: Option<MachineId>,
    pub provider_id: Option<&'a str>,
}

/// Why a placeholder stays empty, which leaves the node without any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAddress {
    #[error("it reports no systemUUID, or a firmware's placeholder")]
    NoUuid,
    #[error("it has no providerID")]
    NoProviderId,
    #[error("its providerID does not start with the group's providerPrefix")]
    OtherPrefix,
    #[error("its providerID has no plain identifier for {0}")]
    NotPlain(&'static str),
    #[error("its providerID is in a scale set, whose machines the agent cannot name")]
    ScaleSet,
}

impl<'a> From<&'a Node> for Address<'a> {
    fn from(node: &'a Node) -> Self {
        Self { name: &node.name, uuid: node.system_uuid, provider_id: node.provider_id.as_deref() }
    }
}

impl<'a> From<&'a str> for Address<'a> {
    fn from(name: &'a str) -> Self {
        Self { name, uuid: None, provider_id: None }
    }
}

impl Address<'_> {
    pub fn fill(&self, value: &str) -> Result<String, NoAddress> {
        let mut filled = value.replace(NAME, self.name);
        if filled.contains(UUID) {
            filled = filled.replace(UUID, &self.uuid.ok_or(NoAddress::NoUuid)?.to_string());
        }
        for placeholder in OF_PROVIDER.into_iter().filter(|it| value.contains(it)) {
            filled = filled.replace(placeholder, part(self.provider_id.ok_or(NoAddress::NoProviderId)?, placeholder)?);
        }
        Ok(filled)
    }
}

fn part<'a>(id: &'a str, placeholder: &'static str) -> Result<&'a str, NoAddress> {
    let not_plain = NoAddress::NotPlain(placeholder);
    let (provider, path) = id.split_once("://").ok_or(not_plain)?;
    let segments: Vec<&str> = path.split('/').collect();
    let is = |segment: &str, word: &str| segment.eq_ignore_ascii_case(word);
    let found = match (placeholder, provider, segments.as_slice()) {
        // Its last segment is a number, which the agent would take for another machine's name.
        _ if segments.iter().any(|it| is(it, "virtualMachineScaleSets")) => return Err(NoAddress::ScaleSet),
        (INSTANCE, _, [.., last]) => last,
        ("{project}", "gce", [project, _, _]) => project,
        ("{zone}", "gce", [_, zone, _]) => zone,
        ("{subscription}", "azure", ["", word, subscription, ..]) if is(word, "subscriptions") => subscription,
        ("{resourceGroup}", "azure", ["", _, _, word, group, ..]) if is(word, "resourceGroups") => group,
        _ => return Err(not_plain),
    };
    // An agent may split a value at commas, or hand it to a shell.
    let is_plain = found.len() <= LONGEST_IDENTIFIER
        && found.starts_with(|c: char| c.is_ascii_alphanumeric())
        && found.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_plain { Ok(found) } else { Err(not_plain) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(id: &str, value: &str) -> Result<String, NoAddress> {
        Address { provider_id: Some(id), .."db-1".into() }.fill(value)
    }

    #[test]
    fn each_cloud_gives_what_its_agent_needs() {
        let azure = "azure:///subscriptions/0-1/resourcegroups/MC_a/providers/Microsoft.Compute/virtualMachines/vm-1";
        assert_eq!(fill(azure, "{subscription} {resourceGroup} {instance}").unwrap(), "0-1 MC_a vm-1");
        assert_eq!(fill("gce://shop/eu-b/vm-1", "{project} {zone} {instance}").unwrap(), "shop eu-b vm-1");
        assert_eq!(fill("aws:///eu-1a/i-0abc", "{name} {instance}").unwrap(), "db-1 i-0abc");
        assert_eq!(fill("aws:///eu-1a/i-0abc", "{project}"), Err(NoAddress::NotPlain("{project}")));
        let scale_set = azure.replace("virtualMachines/vm-1", "virtualMachineScaleSets/pool/virtualMachines/0");
        assert_eq!(fill(&scale_set, "{instance}"), Err(NoAddress::ScaleSet));
    }

    #[test]
    fn nothing_but_a_plain_identifier_reaches_an_agent() {
        for last in
            ["", "i-1,i-2", "i-*", "-x", "a b", "a;b", "a\nplug=b", "a.example", "..", "{name}", "é", &"i".repeat(129)]
        {
            assert_eq!(fill(&format!("aws:///a/{last}"), "{instance}"), Err(NoAddress::NotPlain(INSTANCE)), "{last}");
        }
    }
}
