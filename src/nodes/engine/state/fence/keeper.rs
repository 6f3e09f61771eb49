//! The ledger as it is stored, what this replica has to add, and its write.
//!
//! A ledger that is deleted lives on here, and is written again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::{Mono, Now};
use crate::model::{Name, Version};
use crate::nodes::config::fencing::Digest;
use crate::nodes::config::ledger::{Halt, Ledger, StoredLedger};
use crate::nodes::engine::protocol::{FencingStop, LedgerWrite, Power};
use crate::nodes::engine::state::{Cluster, Ending, NodeRecord, Slot};

use super::device::Finding;
use super::{Fencing, standing};

/// A survey finds thousands of devices one by one, so its findings are stored together.
const FINDINGS_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Condition {
    #[default]
    NotLoaded,
    Good,
    Missing,
    Unreadable(String),
}

/// Whether this replica may know something that the ledger lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    #[default]
    None,
    Routine,
    Urgent,
}

#[derive(Debug, Default)]
pub struct Keeper {
    condition: Condition,
    last_good: Ledger,
    vouched: BTreeSet<Digest>,
    exists: bool,
    version: Version,
    write: Slot,
    write_error: Option<String>,
    compared_at: Option<Mono>,
    news: News,
}

impl Keeper {
    pub fn ledger(&self) -> Option<&Ledger> {
        matches!(self.condition, Condition::Good | Condition::Missing).then_some(&self.last_good)
    }

    /// Even while the stored one cannot be read.
    pub fn last_good(&self) -> &Ledger {
        &self.last_good
    }

    pub fn trouble(&self) -> Option<FencingStop> {
        match &self.condition {
            Condition::NotLoaded => Some(FencingStop::LedgerNotLoaded),
            Condition::Unreadable(why) => Some(FencingStop::LedgerUnreadable(why.clone())),
            Condition::Good | Condition::Missing => None,
        }
    }

    pub fn is_vouched(&self, wiring: Digest) -> bool {
        self.vouched.contains(&wiring)
    }

    pub fn free_at(&self) -> Mono {
        self.write.free_at()
    }

    pub fn write_error(&self) -> Option<&String> {
        self.write_error.as_ref()
    }

    /// Live reads race with the watch, so versions decide. A list overrules them.
    pub fn is_superseded_by(&self, stored: &StoredLedger, listed: bool) -> bool {
        listed || (self.condition != Condition::NotLoaded && stored.version > self.version)
    }

    pub fn store(&mut self, stored: StoredLedger) {
        (self.exists, self.version) = (stored.exists, stored.version);
        self.condition = match stored.ledger {
            Err(why) => Condition::Unreadable(why),
            Ok(None) => Condition::Missing,
            Ok(Some(ledger)) => {
                self.vouched = ledger.vouched();
                self.last_good = ledger;
                Condition::Good
            }
        };
        self.note(if self.condition == Condition::Missing { News::Urgent } else { News::Routine });
    }

    pub fn note(&mut self, news: News) {
        self.news = self.news.max(news);
    }

    /// When to compare what this replica knows with the ledger.
    pub fn comparison_due(&self) -> Mono {
        match self.news {
            _ if self.ledger().is_none() => Mono::NEVER,
            News::None => Mono::NEVER,
            News::Routine => self.free_at().max(self.compared_at.map_or(Mono::LONG_AGO, |at| at + FINDINGS_EVERY)),
            News::Urgent => self.free_at(),
        }
    }

    /// `None` if the stored ledger is that one already.
    pub fn compare(&mut self, wanted: Ledger, now: Mono) -> Option<LedgerWrite> {
        self.compared_at = Some(now);
        let is_lost = self.condition == Condition::Missing && wanted != Ledger::default();
        if wanted == self.last_good && !is_lost {
            (self.news, self.write_error) = (News::None, None);
            return None;
        }
        Some(self.write_of(wanted, None))
    }

    pub fn write_of(&self, ledger: Ledger, turn_of: Option<Name>) -> LedgerWrite {
        LedgerWrite { ledger, replaces: self.exists.then_some(self.version), turn_of }
    }

    pub fn begin_write(&mut self) {
        self.write.begin();
    }

    pub fn finish_write(&mut self, ending: &Ending, now: Mono) {
        self.write.finish(ending, now);
        self.write_error = ending.error();
        if ending.is_done() {
            self.news = self.news.min(News::Routine);
        }
    }
}

impl Fencing {
    /// `None` if there is nothing to store.
    pub fn take_findings(&mut self, cluster: &Cluster, now: Now) -> Option<LedgerWrite> {
        let mut next = self.with_findings(self.keeper.ledger()?, cluster);
        self.let_go_of_live_devices(&mut next, cluster, now);
        next.halt = next.halt.or(self.halt().map(|halt| Halt { at: now.wall, ..halt }));
        self.keeper.compare(next, now.mono)
    }

    fn with_findings(&self, ledger: &Ledger, cluster: &Cluster) -> Ledger {
        let mut next = ledger.clone();
        let exists = |name: &str| cluster.get(name).is_some();
        // Without a file, nobody knows which devices there are.
        if self.setup.as_ref().is_some_and(|setup| setup.file.is_some()) {
            self.add_devices(ledger, &mut next);
        }
        let mut machines = BTreeMap::clone(&ledger.machines);
        for (name, member) in &self.members {
            machines.insert(name.clone(), member.entry(ledger));
            match member.down(ledger) {
                Some(down) => next.down.insert(name.clone(), down),
                None => next.down.remove(name),
            };
        }
        machines.retain(|name, _| exists(name));
        next.machines = Arc::new(machines);
        next.down.retain(|name, _| exists(name));
        next.distrusted.retain(|name, _| exists(name));
        // A mismatch is known only to a replica that has read it, so the word that it overrules must go.
        next.keep_vouches(|name| exists(name) && !self.has_mismatch(name));
        let latched = ledger.latched.iter().filter_map(|name| cluster.get(name)).map(NodeRecord::node);
        let latched = latched.filter(|node| ledger.is_latched(node));
        next.latched_uids = latched.map(|node| (node.name.clone(), node.uid.to_string())).collect();
        next.latched = next.latched_uids.keys().cloned().collect();
        next.fences = self.records.copies(cluster.nodes().map(NodeRecord::node), ledger);
        // The word that was given for both has been proven wrong: their devices may be swapped.
        if let Some(Halt { node, bystander, .. }) = &self.hit {
            next.keep_vouches(|name| *name != **node && Some(name) != bystander.as_deref());
            next.power_offs.iter_mut().filter(|entry| entry.node == *node).for_each(|entry| entry.vouched = false);
        }
        next
    }

    /// Once a device that we switched feeds a Ready node again, its next Off is somebody else's work.
    fn let_go_of_live_devices(&self, next: &mut Ledger, cluster: &Cluster, now: Now) {
        for entry in
            next.power_offs.iter_mut().filter(|it| cluster.get(&it.node).is_some_and(|it| it.node().is_ready()))
        {
            let since = now.mono_at(entry.at);
            for device in self.members.get(&entry.node).into_iter().flat_map(|member| &member.devices) {
                if !device.is_busy() && device.reads(Power::On, since.max(device.last_switch_ended())) {
                    entry.devices.remove(&device.key());
                }
            }
        }
    }

    /// Devices that are gone drop out.
    fn add_devices(&self, ledger: &Ledger, next: &mut Ledger) {
        let mut trusted = BTreeSet::new();
        for (node, member) in &self.members {
            for device in &member.devices {
                if device.finding() == Some(Finding::Wrong) {
                    next.distrusted.entry(node.clone()).or_default().insert(device.key());
                } else if device.finding().is_some() || standing(ledger, node, device).has_read_on {
                    trusted.insert(device.key());
                }
            }
        }
        next.trusted = Arc::new(trusted);
    }
}
