//! One replica's copy of the history, across its terms as leader.
//!
//! Every replica remembers what it saw lately. A new leader adds to the stored history whatever of that it lacks.

use std::collections::VecDeque;

use chrono::{SubsecRound, TimeDelta};

use crate::base::time::Wall;
use crate::nodes::engine::{Event, NodeEvent};

use super::format::{Entry, History, Kind};
use super::record::CLOCKS_DIFFER_BY;

/// Longer than a leader can be gone, and its last write be old, before a standby takes over.
const REMEMBERED_FOR: TimeDelta = TimeDelta::minutes(3);
const MOST_REMEMBERED: usize = 12_000;

#[derive(Default)]
pub struct Keeper {
    /// `None` on a standby. Until the stored one is loaded, it has only what this replica saw.
    history: Option<History>,
    remembered: VecDeque<(Wall, Event)>,
    /// Nothing that was seen from then on is forgotten, as it may not be stored.
    unstored_since: Option<Wall>,
    has_news: bool,
}

impl Keeper {
    pub fn history(&self) -> Option<&History> {
        self.history.as_ref()
    }

    pub fn has_news(&self) -> bool {
        self.has_news
    }

    pub fn record(&mut self, event: Event, seen: Wall) {
        if self.history.as_mut().is_some_and(|history| history.record(&event, seen)) {
            self.has_news = true;
            self.unstored_since.get_or_insert(seen);
        }
        let kept_from = self.unstored_since.unwrap_or(seen).min(seen - REMEMBERED_FOR);
        self.remembered.drain(..self.remembered.partition_point(|(at, _)| *at < kept_from));
        self.remembered.push_back((seen, event));
        if self.remembered.len() > MOST_REMEMBERED {
            self.forget_a_quarter();
        }
    }

    /// Details go before the outages that they belong to, and of each kind the oldest first.
    fn forget_a_quarter(&mut self) {
        let mut excess = MOST_REMEMBERED / 4;
        for least in 0..=2 {
            self.remembered.retain(|(_, event)| {
                let goes = excess > 0 && worth(event) == least;
                excess -= usize::from(goes);
                !goes
            });
        }
    }

    /// For a history that cannot be written yet.
    pub fn cut_to_size(&mut self) {
        self.history.as_mut().map(History::cut_to_size);
    }

    pub fn begin_term(&mut self, now: Wall) {
        let since = self.remembered.front().map_or(now, |(seen, _)| *seen);
        self.unstored_since = Some(since);
        self.load(History::new(since.trunc_subsecs(0)));
    }

    pub fn load(&mut self, stored: History) {
        let mut history = stored.clone();
        let lacking = self.remembered.iter().filter(|(seen, event)| !has(&stored, event, *seen));
        self.has_news = lacking.filter(|(seen, event)| history.record(event, *seen)).count() > 0;
        self.history = Some(history);
    }

    pub fn end_term(&mut self) {
        (self.history, self.has_news) = (None, false);
    }

    /// The JSON to store, if there is anything new. The caller tells how that went.
    pub fn begin_write(&mut self) -> Option<String> {
        self.history.as_mut().filter(|_| std::mem::take(&mut self.has_news)).map(History::cut_to_size)
    }

    pub fn finish_write(&mut self, is_stored: bool, began: Wall) {
        match (is_stored, self.has_news) {
            (false, _) => self.has_news = true,
            (true, true) => self.unstored_since = Some(began),
            (true, false) => self.unstored_since = None,
        }
    }
}

fn worth(event: &Event) -> u8 {
    match event {
        Event::Heartbeat { .. } | Event::Node { what: NodeEvent::PodMarked(_), .. } => 0,
        Event::Node { what: NodeEvent::PodEvicted { stateful: false, .. }, .. } => 1,
        _ => 2,
    }
}

/// Whether a leader has recorded what this replica saw at `seen`. Near the end of its history, time does not tell.
fn has(stored: &History, event: &Event, seen: Wall) -> bool {
    if (seen - stored.through).abs() > CLOCKS_DIFFER_BY {
        return seen < stored.through;
    }
    let near = stored.entries.iter().filter(|entry| entry.last() + CLOCKS_DIFFER_BY >= seen);
    let Event::Node { node, what, .. } = event else {
        return match event {
            Event::Heartbeat { .. } => seen <= stored.through,
            _ => has_alike(near, event, seen),
        };
    };
    let mut own = near.filter(|entry| entry.nodes.contains(&node.name));
    match what {
        NodeEvent::Ready { version, .. } => match stored.nodes.get(&node.name) {
            Some(record) => *version <= record.version || (record.version == 0 && seen <= stored.through),
            None => own.any(|entry| entry.kind == Kind::Deleted),
        },
        NodeEvent::PodMarked(version) => *version <= stored.marked_through,
        NodeEvent::PodEvicted { pod, .. } => own.filter(|entry| entry.kind == Kind::Evicted).any(|entry| {
            let is_unnamed = entry.named_pods() < entry.pod_count && seen <= stored.through;
            is_unnamed || entry.pods.get(&node.name).is_some_and(|pods| pods.contains(pod))
        }),
        _ => has_alike(own, event, seen),
    }
}

/// Whether one of the entries says what the event would.
fn has_alike<'a>(mut entries: impl Iterator<Item = &'a Entry>, event: &Event, seen: Wall) -> bool {
    let mut alone = History::default();
    alone.record(event, seen);
    let Some(new) = alone.entries.front() else { return false };
    entries.any(|old| (old.kind, &old.detail) == (new.kind, &new.detail) && old.nodes.is_superset(&new.nodes))
}
