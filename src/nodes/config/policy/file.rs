//! Reads `policy.yaml`. Any error rejects the whole text, and names its line.

use std::time::Duration;

use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::base::duration;
use crate::nodes::config::yaml::{self, FileError, Scalar, boolean, field, present};

use super::{Policy, Pool};

pub const KEY: &str = "policy.yaml";

const MOST_POOLS: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyText {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    pools: Option<Vec<Spanned<PoolText>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct PoolText {
    #[serde(default, deserialize_with = "present")]
    name: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    selector: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    grace_period: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    mark_pods: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    evict: Option<Scalar>,
    #[serde(default, deserialize_with = "present")]
    max_toleration_seconds: Option<Scalar>,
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
