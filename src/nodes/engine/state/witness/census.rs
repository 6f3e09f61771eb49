//! One look at all paths, which tells a dead machine from a fault of the network (W5, W8, W9, R1).

use std::collections::{BTreeMap, BTreeSet};

use crate::base::time::Mono;
use crate::model::Name;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{LOSS_COUNTS_FOR, Suspicion};
use crate::nodes::engine::state::{ApiUptime, Break, Cluster, Controls, NodeRecord, Role};

#[derive(Clone, Copy, Default)]
struct Count {
    nodes: u32,
    covered: u32,
    /// Of the covered ones, those that are lost or being dialled again.
    broken: u32,
    /// Of those, the ones that are more than a kubelet that restarts.
    missing: u32,
    /// Those that answer, and whose heartbeat is on time.
    well: u32,
}

#[derive(Default)]
struct Zone {
    nodes: u32,
    missing: BTreeSet<Name>,
}

#[derive(Default)]
pub struct Census {
    /// Of the real nodes, and of the simulated ones.
    workers: [Count; 2],
    control_planes: [Count; 2],
    zones: BTreeMap<Name, Zone>,
    abrupt: BTreeSet<Name>,
}

impl Census {
    pub fn take(cluster: &Cluster, controls: &Controls, uptime: &ApiUptime, now: Mono) -> Self {
        let mut census = Self::default();
        // A machine that is known to be off, or going, says nothing of the network.
        for record in cluster.nodes().filter(|record| record.role() != Role::Absent) {
            let (node, path) = (record.node(), &record.path);
            let is_late = now >= record.late_at(controls, uptime);
            let counts = if node.is_worker() { &mut census.workers } else { &mut census.control_planes };
            let count = &mut counts[usize::from(node.is_simulated())];
            count.nodes += 1;
            count.covered += u32::from(path.is_covered());
            count.broken += u32::from(path.is_covered() && !path.answers());
            count.missing += u32::from(path.is_covered() && path.broken().is_some_and(Break::is_a_sign));
            count.well += u32::from(path.answers() && !is_late);

            // A node that the witness does not cover may have gone with the others too.
            let may_be_lost = is_late && !path.is_covered() && now < record.health.lost_at(node) + LOSS_COUNTS_FOR;
            let zone = census.zones.entry(record.seat.zone().clone()).or_default();
            zone.nodes += 1;
            zone.missing
                .extend((may_be_lost || path.broken().is_some_and(Break::is_a_sign)).then(|| node.name.clone()));
            census.abrupt.extend(path.broken().filter(|it| it.is_abrupt).map(|_| node.name.clone()));
        }
        census
    }

    fn voters(&self, simulated: bool) -> Count {
        let [workers, control_planes] = [self.workers, self.control_planes].map(|it| it[usize::from(simulated)]);
        // A control plane may have its own way to us, so it speaks only in a cluster without workers.
        if workers.nodes > 0 { workers } else { control_planes }
    }

    pub fn allows(&self, suspicion: Suspicion, simulated: bool) -> bool {
        let count = self.voters(simulated);
        match suspicion {
            Suspicion::Suspect => count.well >= 1 && count.broken * 2 <= count.covered,
            Suspicion::InMassSilence => count.well >= 2,
        }
    }

    /// More than one node of its zone is missing, or than a tenth of a large one. Or half of all workers are.
    pub fn is_in_crowd(&self, record: &NodeRecord, settings: &Settings) -> bool {
        let Count { missing, covered, .. } = self.voters(record.node().is_simulated());
        let is_widespread = missing > 1 && missing * 2 >= covered;
        is_widespread
            || self.zones.get(record.seat.zone()).is_some_and(|zone| {
                let most = if zone.nodes > settings.large_cluster_size { (zone.nodes / 10).max(1) } else { 1 };
                others(&zone.missing, record) >= most as usize
            })
    }

    pub fn has_company(&self, record: &NodeRecord) -> bool {
        others(&self.abrupt, record) > 0
    }
}

fn others(nodes: &BTreeSet<Name>, record: &NodeRecord) -> usize {
    nodes.len() - usize::from(nodes.contains(record.name()))
}
