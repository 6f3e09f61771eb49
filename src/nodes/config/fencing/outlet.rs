//! One node's place on one device, and how two such places are told apart (F7).

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};

use crate::model::Uid;

/// An agent's options with these words in their names say who logs in.
const CREDENTIAL_WORDS: [&str; 8] = ["pass", "user", "login", "secret", "token", "key", "community", "identity"];
/// And these how. Neither kind says which machine is meant.
const TUNING_WORDS: [&str; 9] = ["timeout", "wait", "delay", "retry", "verbose", "debug", "ssl", "lanplus", "method"];

/// Each of these talks to one machine's own controller, and so ignores `plug`.
const BMC_AGENTS: [&str; 8] =
    ["fence_redfish", "fence_ipmilan", "fence_idrac", "fence_ilo", "fence_imm", "fence_amt", "fence_rsa", "fence_rsb"];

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

    pub fn get(&self, key: &str) -> Option<&String> {
        self.0.get(key)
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
    pub params: Params,
    /// Each value is a path.
    pub param_files: Params,
}

/// It is stored, so the hash must never change. The text form keeps it exact in `jq`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u64);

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
    /// Equal for two outlets that reach the same machine, as far as their text tells.
    pub fn address(&self) -> Digest {
        self.digest("")
    }

    /// Trust belongs to one Node on one outlet. A new password keeps it, and a new address or Node does not.
    pub fn trust_key(&self, node: &Uid) -> Digest {
        self.digest(&node.to_string())
    }

    fn digest(&self, salt: &str) -> Digest {
        let options = self.params.iter().chain(self.param_files.iter()).filter(|(key, _)| self.names_the_machine(key));
        let lines: BTreeSet<String> = options.map(|(key, value)| format!("{}={value}\n", usual_name(key))).collect();
        let mut hasher = FnvHasher::default();
        hasher.write(format!("{salt}\n{}\n", self.agent).as_bytes());
        lines.iter().for_each(|line| hasher.write(line.as_bytes()));
        Digest(hasher.finish())
    }

    fn names_the_machine(&self, key: &str) -> bool {
        let has_one_machine =
            BMC_AGENTS.iter().any(|family| self.agent.starts_with(family)) && self.agent != "fence_ilo_moonshot";
        let is_ignored = usual_name(key) == "plug" && has_one_machine && self.params.get("port_as_ip").is_none();
        !is_ignored && !is_credential(key) && !TUNING_WORDS.iter().any(|word| key.contains(word))
    }
}

/// The agents still take these older names.
fn usual_name(key: &str) -> &str {
    match key {
        "ipaddr" => "ip",
        "port" => "plug",
        other => other,
    }
}
