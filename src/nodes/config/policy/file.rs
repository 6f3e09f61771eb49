//! Reads `policy.yaml`. Any error rejects the whole text, and names its line.

use std::time::Duration;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::base::duration;
use crate::model::names::API_VERSION;
use crate::nodes::config::yaml::{self, FileError, Scalar, boolean, field, present};

use super::{Policy, Pool};

pub const KEY: &str = "policy.yaml";

const MOST_POOLS: usize = 100;

/// The forms of a name and of a duration, for the schema.
const NAME: &str = "^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";
const DURATION: &str = r"^(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h))+$";

/// Pools of nodes with their own rules. The first pool that matches a node wins.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "nodepulse policy")]
struct PolicyText {
    #[serde(rename = "apiVersion")]
    #[schemars(extend("const" = API_VERSION))]
    _api_version: String,
    #[serde(rename = "kind")]
    #[schemars(extend("const" = "Policy"))]
    _kind: String,
    #[schemars(with = "Option<Vec<PoolText>>", length(max = MOST_POOLS))]
    pools: Option<Vec<Spanned<PoolText>>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "pool", extend("required" = ["name", "selector"]))]
struct PoolText {
    /// Unique, in the form of a label value.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "String", pattern(NAME))]
    name: Option<Scalar>,
    /// As for `kubectl -l`. An empty one matches every node.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "String")]
    selector: Option<Scalar>,
    /// How long a node may be silent before it turns Unknown, such as 15m.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "String", pattern(DURATION))]
    grace_period: Option<Scalar>,
    /// false leaves pods Ready on an Unknown node.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "bool")]
    mark_pods: Option<Scalar>,
    /// false stops the NoExecute taint and the deletions.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "bool")]
    evict: Option<Scalar>,
    /// Shortens timed tolerations of not-ready and unreachable.
    #[serde(default, deserialize_with = "present")]
    #[schemars(with = "u32", range(max = u32::MAX))]
    max_toleration_seconds: Option<Scalar>,
}

/// It asks for each value's own type, though the parser also takes a quoted one. It cannot check a selector.
pub fn schema() -> Value {
    // A field that is left out has no value that a schema could name as its default.
    let without_defaults = RecursiveTransform(|schema: &mut Schema| drop(schema.remove("default")));
    SchemaSettings::draft07()
        .with_transform(without_defaults)
        .into_generator()
        .into_root_schema_for::<PolicyText>()
        .into()
}

pub fn parse(text: &str) -> Result<Policy, FileError> {
    yaml::parse(text, "Policy", policy)
}

fn policy(text: &str) -> Result<Policy, FileError> {
    let mut pools: Vec<Pool> = Vec::new();
    for text in yaml::document::<PolicyText>(text)?.pools.unwrap_or_default() {
        let pool = pool(&text)?;
        if pools.iter().any(|earlier| earlier.name == pool.name) {
            return Err(FileError::at(&text, &format!("there are two pools named {:?}", pool.name)));
        }
        if pools.len() == MOST_POOLS {
            return Err(FileError::at(&text, &format!("there are more than {MOST_POOLS} pools")));
        }
        pools.push(pool);
    }
    Ok(Policy { pools })
}

fn pool(text: &Spanned<PoolText>) -> Result<Pool, FileError> {
    let missing = |field: &str| FileError::at(text, &format!("the pool has no {field}"));
    let fields = &text.value;
    Ok(Pool {
        name: field("name", &fields.name, yaml::name)?.ok_or_else(|| missing("name"))?,
        selector: field("selector", &fields.selector, str::parse)?.ok_or_else(|| missing("selector"))?,
        grace_period: field("gracePeriod", &fields.grace_period, duration::parse_positive)?,
        mark_pods: field("markPods", &fields.mark_pods, boolean)?.unwrap_or(true),
        evict: field("evict", &fields.evict, boolean)?.unwrap_or(true),
        max_toleration: field("maxTolerationSeconds", &fields.max_toleration_seconds, seconds)?,
    })
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse::<u32>().map_err(|_| "expected a whole number of seconds, 0 or more".to_owned())?;
    Ok(Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests;
