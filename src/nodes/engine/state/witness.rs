//! The witness as a whole: what is dialled, which paths are broken, and what the other nodes say of those (W2, W5).

mod addresses;
mod census;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::{Name, Node, Services};
use crate::nodes::engine::protocol::{LinkNews, Suspicion, Uncovered};

use super::{ApiUptime, Cluster, Controls, NodeRecord, OnDemand, Outbox, Replan};

use self::addresses::Claims;
use self::census::Census;

/// A fault that hits many paths reaches us within this, and so does its end.
const SETTLES_WITHIN: Duration = Duration::from_secs(2);
/// A blackout that lasts this long is taken for more than that.
const BLACKOUT_ENDS_WITHIN: Duration = Duration::from_secs(20);
/// A node that keeps dropping out would otherwise lose each new set of pods.
const REPLACED_ONCE_IN: Duration = Duration::from_secs(3600);
/// While no path changes, only the passing of time calls for a new census.
const CENSUS_EVERY: Duration = Duration::from_millis(500);
/// A census, or a plan of every lost node, costs more as more paths break. For each `BATCH` of those it waits a step
/// longer after the last, so that a lost zone does not starve its own verdicts. A step is planned anew before it is sent.
const BATCH: usize = 16;
const CENSUS_STEP: Duration = Duration::from_millis(1);
const REPLAN_STEP: Duration = Duration::from_millis(16);
/// This stays far below `SETTLES_WITHIN`.
const LONGEST_CENSUS_WAIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Witness {
    claims: Claims,
    broken: BTreeSet<Name>,
    /// A path has changed since the last census.
    must_count: bool,
    /// A dial has failed again since then.
    may_count: bool,
    counted_at: Mono,
    /// Something has changed on one node that the steps of another may depend on.
    neighbours_changed: bool,
    replanned_at: Mono,
    /// For real and simulated nodes, and by suspicion: from when a dial that fails is believed.
    believed_from: [[Mono; 2]; 2],
    /// When early replacement last began on a node of each zone.
    replaced_at: BTreeMap<Name, Mono>,
    pub services: OnDemand<Services>,
}

impl Default for Witness {
    fn default() -> Self {
        Self {
            claims: Claims::default(),
            broken: BTreeSet::new(),
            must_count: false,
            may_count: false,
            counted_at: Mono::LONG_AGO,
            neighbours_changed: false,
            replanned_at: Mono::LONG_AGO,
            believed_from: [[Mono::LONG_AGO; 2]; 2],
            replaced_at: BTreeMap::new(),
            services: OnDemand::default(),
        }
    }
}

impl NodeRecord {
    /// From when it is both lost and late, and a wider fault would have shown.
    pub fn two_signs_at(&self, controls: &Controls, uptime: &ApiUptime) -> Mono {
        let Some(loss) = self.path.loss() else { return Mono::NEVER };
        // Its missing heartbeat then has another cause, and says nothing of this loss.
        let lasts = if self.was_late_before_loss(controls, uptime) { BLACKOUT_ENDS_WITHIN } else { Duration::ZERO };
        self.late_at(controls, uptime).max(loss.noticed + SETTLES_WITHIN).max(loss.last_answer + lasts)
    }

    pub fn was_late_before_loss(&self, controls: &Controls, uptime: &ApiUptime) -> bool {
        self.path.loss().is_some_and(|loss| self.late_at(controls, uptime) <= loss.last_answer)
    }

    /// Whether its pods were replaced early in another loss, too shortly before this one.
    pub fn was_emptied_lately(&self) -> bool {
        let last = self.path.replaced_at();
        self.path.loss().is_some_and(|loss| last < loss.noticed && loss.noticed < last + REPLACED_ONCE_IN)
    }
}

impl Witness {
    pub fn is_broken(&self, node: &str) -> bool {
        self.broken.contains(node)
    }

    pub fn believed_from(&self, node: &Node, suspicion: Suspicion) -> Mono {
        self.believed_from[usize::from(node.is_simulated())][suspicion as usize]
    }

    pub fn replaced_at(&self, zone: &str) -> Mono {
        self.replaced_at.get(zone).copied().unwrap_or(Mono::LONG_AGO)
    }

    pub fn replan_broken(&self) -> Replan {
        Replan::Nodes(self.broken.iter().cloned().collect())
    }

    /// Nobody counts on a machine that is silent, so a lost zone's own writes do not plan all its nodes again.
    pub fn neighbour_changed(&mut self, neighbour: &NodeRecord) {
        self.neighbours_changed |= !neighbour.path.is_silent();
    }

    /// Follows the addresses that a node reports, or with `None` its deletion. One that turns out shared is hung up on.
    pub fn claim(&mut self, name: &Name, new: Option<&Node>, cluster: &mut Cluster, outbox: &mut Outbox) -> Replan {
        let old = cluster.get(name).map(NodeRecord::node);
        let mut sharing = self.claims.change(name, old, new);
        sharing.retain(|other| {
            let is_shared =
                |record: &&mut NodeRecord| record.path.address().is_some_and(|it| self.claims.is_shared(it));
            let Some(record) = cluster.get_mut(other).filter(is_shared) else { return false };
            record.path.set_address(Err(Uncovered::SharedAddress));
            outbox.dial(other, None);
            self.path_changed(record);
            true
        });
        if new.is_none() {
            outbox.dial(name, None);
            self.broken.remove(name);
            (self.must_count, self.neighbours_changed) = (true, true);
        }
        Replan::Nodes(sharing)
    }

    /// Only a heartbeat sets the address, so no later edit turns a dead node into a live one, or the reverse.
    pub fn hear(&mut self, record: &mut NodeRecord, controls: &Controls, outbox: &mut Outbox) {
        if !controls.settings().witness {
            return;
        }
        let before = (record.path.contact(), record.path.is_silent());
        if record.path.set_address(self.claims.address_of(record.node(), controls.settings())) {
            outbox.dial(record.name(), record.path.address());
        }
        record.path.hear();
        if (record.path.contact(), record.path.is_silent()) != before {
            self.path_changed(record);
        }
    }

    pub fn follow(&mut self, news: &LinkNews, cluster: &mut Cluster) -> Replan {
        let record = cluster.get_mut(&news.node).filter(|record| record.path.address() == Some(news.address));
        let Some(record) = record else { return Replan::Nothing };
        if record.path.follow(news.link, news.at) {
            self.path_changed(record);
        }
        self.may_count = true;
        Replan::Node(record.name().clone())
    }

    /// Any replica notes this of any eviction from a lost machine, so that a new leader keeps the pace.
    pub fn note_replacement(&mut self, record: &mut NodeRecord, now: Mono) {
        if record.path.loss().is_some_and(|loss| record.path.replaced_at() < loss.noticed)
            && !record.was_emptied_lately()
        {
            record.path.set_replaced_at(now);
            self.replaced_at.insert(record.seat.zone().clone(), now);
            self.neighbours_changed = true;
        }
    }

    /// When `review` has work that it has put off.
    pub fn review_due(&self) -> [Mono; 2] {
        let batches = u32::try_from(self.broken.len() / BATCH).unwrap_or(u32::MAX);
        let census = self.counted_at + (CENSUS_STEP * batches).min(LONGEST_CENSUS_WAIT);
        let replan = self.replanned_at + REPLAN_STEP * batches;
        [(self.must_count, census), (self.neighbours_changed, replan)]
            .map(|(is_wanted, at)| if is_wanted { at } else { Mono::NEVER })
    }

    /// Takes a census if one is due. It costs nothing while no path is broken.
    pub fn review(&mut self, cluster: &mut Cluster, controls: &Controls, uptime: &ApiUptime, now: Mono) -> Replan {
        if self.broken.is_empty() {
            self.believed_from = [[Mono::LONG_AGO; 2]; 2];
            self.neighbours_changed = false;
            self.services.clear();
            return Replan::Nothing;
        }
        let [census_at, replan_at] = self.review_due();
        let is_due = now >= census_at || (self.may_count && now >= self.counted_at + CENSUS_EVERY);
        let mut affected = if is_due { self.count(cluster, controls, uptime, now) } else { Vec::new() };
        if now >= replan_at {
            (self.neighbours_changed, self.replanned_at) = (false, now);
            let has_steps = |name: &&Name| cluster.get(name).is_some_and(|it| now >= it.two_signs_at(controls, uptime));
            affected.extend(self.broken.iter().filter(has_steps).cloned());
        }
        Replan::Nodes(affected)
    }

    /// Returns the nodes for which a conclusion has changed.
    fn count(&mut self, cluster: &mut Cluster, controls: &Controls, uptime: &ApiUptime, now: Mono) -> Vec<Name> {
        (self.must_count, self.may_count, self.counted_at) = (false, false, now);
        let census = Census::take(cluster, controls, uptime, now);
        let before = self.believed_from;
        for (simulated, moments) in [false, true].into_iter().zip(&mut self.believed_from) {
            for (suspicion, from) in [Suspicion::Suspect, Suspicion::InMassSilence].into_iter().zip(moments) {
                *from = match *from {
                    _ if !census.allows(suspicion, simulated) => Mono::NEVER,
                    // A cut-off is ending, and the last paths to come back must not look like lone losses.
                    Mono::NEVER => now + SETTLES_WITHIN,
                    from => from,
                };
            }
        }
        let mut affected = Vec::new();
        for name in &self.broken {
            let Some(record) = cluster.get_mut(name) else { continue };
            let (in_crowd, has_company) = (census.is_in_crowd(record, controls.settings()), census.has_company(record));
            let Some(it) = record.path.broken_mut() else { continue };
            if self.believed_from != before || (in_crowd && !it.in_crowd) || (has_company && !it.has_company) {
                affected.push(name.clone());
            }
            it.in_crowd |= in_crowd;
            it.has_company |= has_company;
        }
        affected
    }

    fn path_changed(&mut self, record: &NodeRecord) {
        if record.path.broken().is_some() {
            self.broken.insert(record.name().clone());
        } else {
            self.broken.remove(record.name());
        }
        (self.must_count, self.neighbours_changed) = (true, true);
    }
}
