//! What the "off" of each fence agent means, from the source of ClusterLabs' fence-agents 4.12, and what an agent says of
//! itself when it is asked for its `metadata`.

use std::collections::{BTreeMap, BTreeSet};

use roxmltree::{Document, Node, ParsingOptions};

use crate::nodes::config::yaml;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A BMC that we read ourselves, with its machine's UUID.
    Redfish,
    Ipmi,
    /// It speaks for the whole machine.
    Machine,
    /// The same, but it also reads Off for a machine that is hibernated.
    Hibernating,
    /// It is one of what may be several feeds.
    Outlet,
}

/// Why an agent is never used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it switches no power, so the machine can go on writing")]
    NoPower,
    #[error("it also reads Off for a machine that is suspended, which can resume with its old pods")]
    Suspended,
    #[error("it also reads Off for a state that is in between or unknown")]
    UnknownState,
}

const IPMI: &str = "ipmilan ipmilanplus idrac ilo3 ilo4 ilo5 imm";
const MACHINE: &str = "alom bladecenter docker drac drac5 ecloud gce hds_cb hpblade ibm_powervs ibm_vpc ilo ilo2 \
                       ilo_moonshot ironic kubevirt ldom openstack rsa rsb xenapi zvmip";
const HIBERNATING: &str = "aliyun aws azure_arm pve";

/// `agent/adapter.py` has a strict reading for each of these.
const ADAPTED: &str = "aws pve virsh vmware_rest";

const NO_POWER: &str = "ack_manual aws_vpc_net brocade cisco_mds compute crosslink evacuate heuristics_ping ifmib \
                        kdump mpath sanbox2 sbd scsi";
const SUSPENDED: &str = "amt amt_ws skalar vbox virsh vmware vmware_rest vmware_soap vmware_vcloud";
const UNKNOWN_STATE: &str = "apc_snmp cisco_ucs emerson ibmblade ibmz ilo_mp ilo_ssh ilo3_ssh ilo4_ssh ilo5_ssh \
                             intelmodular ipdu lpar rhevm tripplite_snmp";

fn is_among(agent: &str, names: &str) -> bool {
    let name = agent.trim_end_matches(".py").strip_prefix("fence_");
    names.split(' ').any(|known| Some(known) == name)
}

pub fn kind(agent: &str) -> Kind {
    let kinds =
        [("redfish", Kind::Redfish), (IPMI, Kind::Ipmi), (MACHINE, Kind::Machine), (HIBERNATING, Kind::Hibernating)];
    kinds.into_iter().find(|(names, _)| is_among(agent, names)).map_or(Kind::Outlet, |(_, kind)| kind)
}

pub fn has_adapter(agent: &str) -> bool {
    is_among(agent, ADAPTED)
}

pub fn refusal(agent: &str) -> Option<Refusal> {
    let refusals =
        [(NO_POWER, Refusal::NoPower), (SUSPENDED, Refusal::Suspended), (UNKNOWN_STATE, Refusal::UnknownState)];
    refusals.into_iter().find(|(names, _)| is_among(agent, names)).map(|(_, refusal)| refusal)
}

/// The switches of ClusterLabs' library, for an agent that has no metadata.
const USUAL_SWITCHES: [&str; 8] =
    ["ssl", "ssl_insecure", "ssl_secure", "notls", "ssh", "secure", "port_as_ip", "verbose"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// By name, old names included.
    pub parameters: BTreeMap<String, Parameter>,
    /// It can be read, and does not merely cut a machine off from its network or disks.
    pub switches_power: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameter {
    /// The name that has replaced this one, or else this one.
    pub current_name: String,
    pub is_switch: bool,
    pub is_required: bool,
    pub default: Option<String>,
}

impl Metadata {
    /// `None` for an agent that has none.
    pub fn parse(output: &str) -> Option<Self> {
        let xml = &output[output.find("<resource-agent")?..];
        let document = Document::parse_with_options(xml, ParsingOptions::default()).ok()?;
        let all = |tag: &'static str| document.descendants().filter(move |node| node.has_tag_name(tag));
        let name = |node: Node, attribute| node.attribute(attribute).map(|name| name.replace('-', "_"));
        let parameters = all("parameter").filter_map(|parameter| {
            let own = name(parameter, "name")?;
            let successor = all("parameter").find(|other| name(*other, "obsoletes").as_ref() == Some(&own));
            let content = parameter.children().find(|child| child.has_tag_name("content"));
            let described = Parameter {
                current_name: name(successor.unwrap_or(parameter), "name")?,
                is_switch: content.and_then(|it| it.attribute("type")) == Some("boolean"),
                is_required: parameter.attribute("required") == Some("1"),
                default: content.and_then(|it| it.attribute("default")).map(str::to_owned),
            };
            Some((own, described))
        });
        let action = |wanted| all("action").find(|action| action.attribute("name") == Some(wanted));
        // A fabric agent must let a machine in again at each boot, and says so.
        let is_fabric = action("on").is_some_and(|on| on.attribute("automatic") == Some("1"));
        let lacks_status = all("action").next().is_some() && action("status").is_none();
        Some(Self { parameters: parameters.collect(), switches_power: !is_fabric && !lacks_status })
    }
}

/// The switches that are left out when they are false. One that is on by default must be told.
pub fn switches(metadata: Option<&Metadata>) -> BTreeSet<String> {
    let Some(metadata) = metadata else { return USUAL_SWITCHES.map(str::to_owned).into() };
    let is_off_by_default = |it: &Parameter| it.is_switch && it.default.as_deref().and_then(switch) != Some(true);
    metadata.parameters.iter().filter(|(_, it)| is_off_by_default(it)).map(|(name, _)| name.clone()).collect()
}

/// The agents' words for true and false.
pub fn switch(value: &str) -> Option<bool> {
    match value.trim() {
        "1" => Some(true),
        "0" => Some(false),
        word => yaml::boolean(word).ok(),
    }
}
