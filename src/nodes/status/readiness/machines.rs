//! What stands ready for each node's death: its grace period and pool, the witness, and a power device.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::Node;
use crate::nodes::config::ledger::Ledger;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::FencePhase;
use crate::nodes::report::ReportedFencing;
use crate::nodes::status::gather::{Reported, SurveyedCluster};
use crate::nodes::status::known::KnownConfig;
use crate::nodes::status::{ClusterStatus, NodeStatus};

use super::cause::Cause;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Witness {
    AsItIs,
    Everywhere,
}

pub struct Machine<'a> {
    pub node: &'a Node,
    pub grace: Duration,
    pub toleration_cap: Option<Duration>,
    pub marks_pods: bool,
    pub evicts: bool,
    pub is_well: bool,
    /// Why the witness would make no suspect of it.
    pub unwitnessed: Option<Cause>,
    /// Why no device would prove it off.
    pub unfenced: Option<Cause>,
}

pub struct Machines<'a> {
    pub settings: Settings,
    pub by_name: BTreeMap<&'a str, Machine<'a>>,
}

impl<'a> Machines<'a> {
    pub fn new(
        status: &ClusterStatus,
        reported: &Reported,
        cluster: &'a SurveyedCluster,
        ledger: Option<&Ledger>,
        grace: Option<Duration>,
    ) -> Self {
        let report = reported.current(status.generated_at).ok();
        let config = KnownConfig::in_force(report, grace, Some(cluster));
        let nodes: BTreeMap<&str, &Node> = cluster.nodes.iter().map(|it| (&*it.node.name, &it.node)).collect();
        let known = status.fencing.iter().flat_map(|it| known_nodes(it, ledger)).collect();
        let machine = |seen: &NodeStatus| {
            let (node, pool) = (*nodes.get(seen.report.name.as_str())?, config.pool(&seen.report));
            let unwitnessed = match status.witness.as_ref().map(|it| it.covers(&node.name)) {
                None => Some(Cause::NoWitness),
                Some(Err(why)) => Some(Cause::Uncovered(why.to_owned())),
                Some(Ok(())) => seen.pool_rules_out_suspects.then_some(Cause::PatientPool),
            };
            let machine = Machine {
                node,
                grace: Duration::try_from_secs_f64(seen.report.grace_seconds).unwrap_or(config.settings.monitor_grace),
                toleration_cap: seen.toleration_cap,
                marks_pods: !config.settings.lifecycle || pool.is_none_or(|pool| pool.mark_pods),
                evicts: pool.is_none_or(|pool| pool.evict) || config.settings.is_beside_stock(),
                is_well: !seen.report.is_troubled(),
                unwitnessed,
                unfenced: unfenced(seen, status.fencing.as_ref(), &known)
                    .or(pool.filter(|pool| !pool.evict).map(|_| Cause::PoolDoesNotEvict)),
            };
            Some((&*node.name, machine))
        };
        Self { by_name: status.nodes.iter().filter_map(machine).collect(), settings: config.settings }
    }

    pub fn with_device(&self) -> usize {
        self.by_name.values().filter(|it| it.unfenced.is_none()).count()
    }

    pub fn others(&self, than: &str) -> impl Iterator<Item = &Machine<'a>> {
        self.by_name.values().filter(move |it| *it.node.name != *than)
    }
}

/// The ledger has every node in a group. The report tells of those whose devices are in trouble.
fn known_nodes<'a>(fencing: &'a ReportedFencing, ledger: Option<&'a Ledger>) -> impl Iterator<Item = &'a str> {
    let named = fencing.known().into_iter().flat_map(|nodes| &nodes.names).map(String::as_str);
    named.chain(ledger.into_iter().flat_map(|ledger| ledger.machines.keys()).map(|name| &**name))
}

fn unfenced(node: &NodeStatus, fencing: Option<&ReportedFencing>, known: &BTreeSet<&str>) -> Option<Cause> {
    let trouble =
        node.report.fence.as_ref().filter(|fence| fence.is(FencePhase::Untrusted) || fence.is(FencePhase::Failing));
    match (fencing.and_then(|it| it.stopped.as_ref()), trouble) {
        (Some(why), _) => Some(Cause::FencingStopped(why.clone())),
        (None, Some(fence)) => Some(Cause::DeviceTrouble(fence.detail.clone())),
        (None, None) if fencing.is_some_and(|it| it.may_hibernate.may_have(&node.report.name)) => {
            Some(Cause::MayHibernate)
        }
        (None, None) => (!known.contains(node.report.name.as_str())).then_some(Cause::NoDevice),
    }
}
