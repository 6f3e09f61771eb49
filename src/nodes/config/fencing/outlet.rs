//! One node's place on one device, and how two such places are told apart (F7).

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::Duration;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use crate::model::Uid;

use super::Installed;
use super::agents::{Kind, switch};

/// An agent's options with these words in their names say who logs in.
const CREDENTIAL_WORDS: [&str; 8] = ["pass", "user", "login", "secret", "token", "key", "community", "identity"];
/// And these how. Neither kind says which machine is meant.
const TUNING_WORDS: [&str; 9] = ["timeout", "wait", "delay", "retry", "verbose", "debug", "ssl", "lanplus", "method"];

/// Each of these talks to one machine's own controller, and so ignores `plug`.
const BMC_AGENTS: [&str; 8] =
    ["fence_redfish", "fence_ipmilan", "fence_idrac", "fence_ilo", "fence_imm", "fence_amt", "fence_rsa", "fence_rsb"];

/// The most that a device's own time-outs can add to our limits.
const LONGEST_EXTRA: Duration = Duration::from_secs(600);

/// What a reading costs while it waits for its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::VariantArray)]
pub enum Reader {
    Socket,
    /// A small program, such as `ipmitool`.
    Program,
    Python,
}

pub fn is_credential(key: &str) -> bool {
    CREDENTIAL_WORDS.iter().any(|word| key.contains(word))
}

/// An agent's options. A value may be a password, so `Debug` shows the keys alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Params(BTreeMap<String, String>);

impl Params {
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter()
    }

    /// `key` is the usual name, and the option may have an older one.
    pub fn get(&self, key: &str) -> Option<&String> {
        self.0.iter().find(|(own, _)| usual_name(own) == key).map(|(_, value)| value)
    }
}

impl FromIterator<(String, String)> for Params {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl fmt::Debug for Params {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outlet {
    pub agent: String,
    pub kind: Kind,
    pub params: Params,
    /// Each value is a path.
    pub param_files: Params,
    pub installed: Arc<Installed>,
    /// It is aimed by the node's UUID or instance, and so is the node's own.
    pub is_by_identity: bool,
}

/// It is stored, so the hash must never change. The text form keeps it exact in `jq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

impl Digest {
    pub fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = FnvHasher::default();
        for part in parts {
            hasher.write(part.as_ref());
            hasher.write(b"\n");
        }
        Self(hasher.finish())
    }

    pub fn bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        format!("{:016x}", digest.0)
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

impl Outlet {
    pub fn reader(&self) -> Reader {
        match self.kind {
            Kind::Redfish => Reader::Socket,
            Kind::Machine | Kind::Hibernating | Kind::Outlet if self.installed.is_python => Reader::Python,
            Kind::Ipmi | Kind::Machine | Kind::Hibernating | Kind::Outlet => Reader::Program,
        }
    }

    /// What the device's own time-outs and waits add up to. Our limits are that much longer.
    pub fn extra_time(&self) -> Duration {
        let waits = self.params.iter().filter(|(key, _)| key.ends_with("timeout") || key.ends_with("_wait"));
        let waits = waits.filter_map(|(_, value)| Duration::try_from_secs_f64(value.trim().parse().ok()?).ok());
        waits.fold(Duration::ZERO, Duration::saturating_add).min(LONGEST_EXTRA)
    }

    /// One for each of its plugs. Two outlets that have one in common reach the same machine.
    pub fn places(&self) -> Vec<Digest> {
        let option = |key| self.params.get(key).map(|value| value.trim());
        let host = option("ip").or(option("plug")).unwrap_or_default().to_lowercase();
        let bmc = |port, system: Option<&str>| {
            let address = if host.matches(':').count() == 1 { host.clone() } else { format!("{host}:{port}") };
            vec![Digest::of([&address, system.unwrap_or_default().trim_end_matches('/')])]
        };
        match self.kind {
            _ if option("port_as_ip").and_then(switch) == Some(true) => vec![self.digest("", None)],
            Kind::Redfish => bmc(option("ipport").unwrap_or("443"), option("systems_uri")),
            Kind::Ipmi => bmc(option("ipport").unwrap_or("623"), option("target")),
            Kind::Machine | Kind::Hibernating | Kind::Outlet => {
                let plugs = option("plug").unwrap_or_default().split(option("plug_separator").unwrap_or(","));
                plugs.map(|plug| self.digest("", Some(plug.trim()))).collect()
            }
        }
    }

    /// Trust belongs to one Node on one outlet. A new password keeps it, and a new address or Node does not.
    pub fn trust_key(&self, node: &Uid) -> Digest {
        self.digest(&node.to_string(), None)
    }

    /// `plug` takes the place of the outlet's own.
    fn digest(&self, salt: &str, plug: Option<&str>) -> Digest {
        let options = self.params.iter().chain(self.param_files.iter()).filter(|(key, _)| self.names_the_machine(key));
        let line = |(key, value): (&String, &String)| match usual_name(key) {
            "plug" => format!("plug={}", plug.unwrap_or(value)),
            key => format!("{key}={value}"),
        };
        let lines: BTreeSet<String> = options.map(line).collect();
        Digest::of([salt, &self.agent].into_iter().chain(lines.iter().map(String::as_str)))
    }

    pub(super) fn names_the_machine(&self, key: &str) -> bool {
        let has_one_machine =
            BMC_AGENTS.iter().any(|family| self.agent.starts_with(family)) && self.agent != "fence_ilo_moonshot";
        let is_ignored = usual_name(key) == "plug" && has_one_machine && self.params.get("port_as_ip").is_none();
        !is_ignored && !is_credential(key) && !TUNING_WORDS.iter().any(|word| key.contains(word))
    }
}

/// The agents still take these older names.
pub fn usual_name(key: &str) -> &str {
    match key {
        "ipaddr" => "ip",
        "port" => "plug",
        "login" => "username",
        "passwd" => "password",
        other => other,
    }
}
