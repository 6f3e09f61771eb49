//! Reads what `status` and `explain` need. It sends nothing but GETs.

mod pods;
mod stock;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use serde_json::Value;

use crate::api::client::{Api, Call, optional};
use crate::api::error::ApiError;
use crate::api::wire::messages::{ManagedFields, MetaManagers, NodeStatus, Object};
use crate::api::wire::{self, Resource, message};
use crate::api::{informer, paths};
use crate::base::text::one_line;
use crate::base::time::{Mono, Now, Wall, brief, elapsed, parse_rfc3339};
use crate::model::{ConfigMap, Lease, Name, Node, Placement, Pod, Version};
use crate::nodes::config::pause::Pause;
use crate::nodes::report::{self, Report};

pub use self::pods::*;
pub use self::stock::*;

const STOCK_MANAGER: &str = "kube-controller-manager";

/// Where the controller's view came from, or why there is none.
#[derive(Clone, Debug)]
pub enum Reported {
    Stored(Box<Report>, Version),
    Listener(Box<Report>),
    Missing,
    Forbidden,
    Unreadable(String),
    /// A leader runs, and this keeps it from storing its report.
    Unwritten(String),
}

impl Reported {
    /// The report to go by, or why there is none.
    pub fn current(&self, now: Wall) -> Result<&Report, String> {
        match self {
            Self::Stored(report, _) if report.is_stale(now) => {
                Err(format!("the nodepulse report is {} old", brief(elapsed(report.generated_at, now))))
            }
            Self::Stored(report, _) | Self::Listener(report) => Ok(report),
            Self::Missing => Err("no nodepulse report".to_owned()),
            Self::Forbidden => Err("reading the nodepulse report is forbidden".to_owned()),
            Self::Unreadable(why) => Err(format!("the nodepulse report cannot be read: {why}")),
            Self::Unwritten(why) => Err(format!("a nodepulse leads, and cannot store its report: {why}")),
        }
    }

    /// Whether it shows that no nodepulse leads, and not only that none can be heard from.
    pub fn shows_no_leader(&self, now: Wall) -> bool {
        matches!(self, Self::Missing | Self::Stored(..)) && self.current(now).is_err()
    }
}

#[derive(Clone, Debug)]
pub struct SurveyedNode {
    pub node: Node,
    /// When the list of taints was last written, by anybody.
    pub taints_written: Option<Wall>,
    pub stock_wrote_ready: Option<Wall>,
    pub stock_wrote_taints: Option<Wall>,
    /// Who turned Ready to Unknown, and when, while it is so.
    pub verdict_by: Option<(String, Wall)>,
    /// The types of its conditions that are True, but for Ready.
    pub true_conditions: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct SurveyedLease {
    pub lease: Lease,
    /// By the API server's clock, which a wrong clock on the node does not affect.
    pub written: Option<Wall>,
    pub created: Option<Wall>,
}

#[derive(Clone, Debug, Default)]
pub struct SurveyedCluster {
    pub nodes: Vec<SurveyedNode>,
    pub leases: BTreeMap<Name, SurveyedLease>,
    pub stored_pause: Option<Pause>,
    /// Empty where those pods cannot be seen.
    pub stock: Vec<StockFlags>,
    /// A process leads that only fences.
    pub has_fencing_leader: bool,
    /// Of the nodes whose pods have been read.
    pub pods: BTreeMap<Name, Vec<Pod>>,
    /// Of those that are Unknown, and have a pod with a volume.
    pub placements: BTreeMap<Name, Vec<Placement>>,
    pub leases_are_forbidden: bool,
}

fn managers(raw: Bytes) -> Result<Vec<ManagedFields>, String> {
    Ok(message::<MetaManagers>(message::<Object>(raw)?.metadata)?.managed_fields)
}

fn last_write(managers: &[ManagedFields], by: Option<&str>, field: &str) -> Option<Wall> {
    let owns =
        |entry: &&ManagedFields| entry.fields.as_ref().is_some_and(|fields| wire::text(&fields.raw).contains(field));
    let entries = managers.iter().filter(|entry| by.is_none_or(|manager| entry.manager == manager));
    entries.filter(owns).filter_map(|entry| wire::time(entry.time)).max()
}

fn owns_ready_status(entry: &ManagedFields) -> bool {
    let fields = entry.fields.as_ref().and_then(|fields| serde_json::from_slice::<Value>(&fields.raw).ok());
    fields.is_some_and(|fields| fields["f:status"]["f:conditions"][r#"k:{"type":"Ready"}"#]["f:status"].is_object())
}

impl Resource for SurveyedNode {
    const PLURAL: &'static str = Node::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let managers = managers(raw.clone())?;
        let conditions = message::<NodeStatus>(message::<Object>(raw.clone())?.status)?.conditions;
        let others = conditions.iter().filter(|condition| condition.status == "True" && condition.kind != "Ready");
        let node = Node::decode(raw)?;
        let verdict = managers.iter().find(|entry| node.is_unknown() && owns_ready_status(entry));
        Ok(Self {
            taints_written: last_write(&managers, None, "\"f:taints\""),
            stock_wrote_ready: last_write(&managers, Some(STOCK_MANAGER), r#"\"type\":\"Ready\""#),
            stock_wrote_taints: last_write(&managers, Some(STOCK_MANAGER), "\"f:taints\""),
            verdict_by: verdict
                .and_then(|entry| Some((one_line(&wire::text(&entry.manager), 80), wire::time(entry.time)?))),
            true_conditions: others.map(|condition| one_line(&wire::text(&condition.kind), 80)).collect(),
            node,
        })
    }
}

impl Resource for SurveyedLease {
    const PLURAL: &'static str = Lease::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        Ok(Self {
            written: last_write(&managers(raw.clone())?, None, "\"f:renewTime\""),
            created: wire::time(wire::parts(raw.clone())?.1.created),
            lease: Lease::decode(raw)?,
        })
    }
}

pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| error.code() == Some(403))
}

/// Nodes come from the server's cache, which answers from memory.
pub async fn cluster(api: &Api) -> Result<SurveyedCluster> {
    let nodes = paths::from_cache(paths::NODES);
    let pause = Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::PAUSE));
    let (nodes, leases, pause, stock, fencing_lock) = tokio::join!(
        informer::list(api, &nodes),
        informer::list::<SurveyedLease>(api, paths::NODE_LEASES),
        api.find::<ConfigMap>(pause),
        stock_flags(api),
        is_held(api, paths::FENCING_LOCK),
    );
    let leases_are_forbidden = leases.as_ref().is_err_and(|error| error.code() == Some(403));
    let leases = if leases_are_forbidden { Ok(Vec::new()) } else { leases };
    Ok(SurveyedCluster {
        nodes: nodes.context("cannot list nodes")?,
        leases: leases
            .context("cannot list node Leases")?
            .into_iter()
            .map(|lease| (lease.lease.name.clone(), lease))
            .collect(),
        // The stored pause only adds a warning, so a reader without the right to read it loses little.
        stored_pause: pause.ok().flatten().map(|map| Pause::from(&map)),
        stock,
        has_fencing_leader: fencing_lock == Some(true),
        pods: BTreeMap::new(),
        placements: BTreeMap::new(),
        leases_are_forbidden,
    })
}

/// A live read of one node. The result is empty if there is no such node.
pub async fn one_node(api: &Api, name: &str) -> Result<SurveyedCluster> {
    let node = api.find::<SurveyedNode>(Call::get(paths::node(name))).await.context("cannot get the node")?;
    let lease = api.find::<SurveyedLease>(Call::get(paths::node_lease(name))).await;
    let lease = lease.context("cannot get the node's Lease")?;
    Ok(SurveyedCluster {
        nodes: node.into_iter().collect(),
        leases: lease.into_iter().map(|lease| (lease.lease.name.clone(), lease)).collect(),
        stock: stock_flags(api).await,
        ..SurveyedCluster::default()
    })
}

pub async fn stored_report(api: &Api) -> Reported {
    let event = api.json(Call::get(paths::event(paths::SYSTEM_NAMESPACE, paths::REPORT_NOT_STORED)));
    let (reported, event) = tokio::join!(report_as_stored(api), event);
    let event = event.unwrap_or_default();
    let failed_at = event["lastTimestamp"].as_str().and_then(parse_rfc3339);
    let is_latest = |at: &Wall| !matches!(&reported, Reported::Stored(report, _) if report.generated_at >= *at);
    match failed_at.filter(is_latest) {
        Some(at) if elapsed(at, now(Some(api)).await.wall) < report::STALE_AFTER => {
            Reported::Unwritten(one_line(event["message"].as_str().unwrap_or_default(), 600))
        }
        _ => reported,
    }
}

/// `None` if the lock cannot be read.
pub async fn is_held(api: &Api, lock: &str) -> Option<bool> {
    let lease = optional(api.json(Call::get(paths::lease(paths::SYSTEM_NAMESPACE, lock))).await).ok()?;
    let spec = &lease.unwrap_or_default()["spec"];
    let renewed = spec["renewTime"].as_str().and_then(parse_rfc3339).filter(|_| spec["holderIdentity"] != "");
    let now = now(Some(api)).await.wall;
    Some(renewed.is_some_and(|renewed| elapsed(renewed, now) < report::STALE_AFTER))
}

async fn report_as_stored(api: &Api) -> Reported {
    match api.find::<ConfigMap>(Call::get(paths::config_map(paths::SYSTEM_NAMESPACE, paths::REPORT))).await {
        Ok(None) => Reported::Missing,
        Ok(Some(map)) => match Report::parse(map.data.get(report::KEY).map_or(&[], Vec::as_slice)) {
            Ok(report) => Reported::Stored(Box::new(report), map.version),
            Err(why) => Reported::Unreadable(why),
        },
        Err(ApiError::Status { code: 403, .. }) => Reported::Forbidden,
        Err(error) => Reported::Unreadable(error.to_string()),
    }
}

/// The listener has no login, so the cluster's credentials are not sent to it.
pub async fn from_listener<T>(url: &http::Uri, path: &str, parse: fn(&[u8]) -> Result<T, String>) -> Result<T> {
    let read = async {
        let json = Api::anonymous(url.clone())?.json(Call::get(path)).await?;
        parse(json.to_string().as_bytes()).map_err(|why| anyhow!(why))
    };
    read.await.with_context(|| format!("cannot read the listener at {url}"))
}

pub async fn listener_report(url: &http::Uri) -> Result<Reported> {
    Ok(Reported::Listener(Box::new(from_listener(url, "/status", Report::parse).await?)))
}

/// Ages are measured against the server's times, so a laptop whose clock is off goes by the server's too.
pub async fn now(api: Option<&Api>) -> Now {
    let server = match api {
        Some(api) => api.server_time().await,
        None => None,
    };
    let local = Utc::now();
    let server = server.map(|whole_seconds| whole_seconds + TimeDelta::milliseconds(500));
    Now {
        mono: Mono::START,
        wall: server.filter(|server| (*server - local).abs() > TimeDelta::seconds(3)).unwrap_or(local),
    }
}
