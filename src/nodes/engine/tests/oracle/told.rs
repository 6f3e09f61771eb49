//! What one replica has been told. The oracle holds it to that, and to no news that it could not have had.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::time::Mono;
use crate::model::*;
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::settings::Settings;
use crate::nodes::engine::protocol::{Action, ApiRead, ApiWrite, Fact, Input, Order, Outcome};
use crate::nodes::engine::tests::world::secs;

/// Any news of a node's Lease or kubelet.
#[derive(Clone, Copy)]
struct News {
    last: Mono,
    longest_gap: Duration,
    renewal: Mono,
}

pub struct Told {
    settings: Settings,
    pub leading: bool,
    pub nodes_listed: Option<Mono>,
    leases_listed: bool,
    pub policy: Option<Arc<Policy>>,
    pub pause: Option<(Option<Pause>, Version)>,
    /// How far the watch of Nodes has got.
    pub node_version: Version,
    news: BTreeMap<Name, News>,
    leases: BTreeMap<Name, Version>,
    posts: BTreeMap<Name, (Uid, Option<Ready>)>,
    /// When the probe that is in flight was sent.
    probe: Option<Mono>,
    last_answer: Mono,
    /// When the first of the present run of bad probes was sent.
    bad_since: Option<Mono>,
    /// When the watch showed a Lease.
    renewals: Vec<Mono>,
    /// Until then, some sign of trouble may have stopped the clocks.
    troubled_until: Mono,
}

impl Told {
    pub fn new(settings: Settings, now: Mono) -> Self {
        Self {
            settings,
            leading: false,
            nodes_listed: None,
            leases_listed: false,
            policy: None,
            pause: None,
            node_version: 0,
            news: BTreeMap::new(),
            leases: BTreeMap::new(),
            posts: BTreeMap::new(),
            probe: None,
            last_answer: now,
            bad_since: None,
            renewals: Vec::new(),
            troubled_until: now,
        }
    }

    /// Its last probe failed or was late, or the present one is overdue, and no recent renewal came after that.
    pub fn is_blind(&self, now: Mono) -> bool {
        let overdue = self.probe.filter(|sent| now > *sent + self.settings.probe_timeout());
        let renewal = self.last_renewal_by(now);
        let is_recent = now < renewal + self.settings.monitor_grace.mul_f64(0.75);
        self.bad_since.or(overdue).is_some_and(|since| renewal < since || !is_recent)
    }

    pub fn last_renewal_by(&self, moment: Mono) -> Mono {
        self.renewals.iter().rev().copied().find(|at| *at <= moment).unwrap_or(Mono::LONG_AGO)
    }

    /// The node has gone without news for half the grace, and for longer than ever before, while all was well.
    pub fn is_surely_quiet(&self, node: &str, now: Mono) -> bool {
        self.news.get(node).is_some_and(|news| {
            now > news.last.max(self.troubled_until) + news.longest_gap.max(self.settings.monitor_grace / 2)
        })
    }

    /// When the node was last heard, if it was renewing until then. Otherwise its place in a wave is debatable.
    pub fn last_well(&self, node: &str) -> Option<Mono> {
        self.news.get(node).filter(|news| news.last <= news.renewal + secs(1.0)).map(|news| news.last)
    }

    pub fn sent(&mut self, order: &Order) {
        if matches!(order.action, Action::Read(ApiRead::Probe)) {
            self.probe = Some(order.sent);
        }
    }

    pub fn take(&mut self, input: &Input, now: Mono) {
        // A process that was frozen has missed its probes.
        if self.probe.is_none()
            && now > self.last_answer + self.settings.probe_timeout() + self.settings.monitor_period / 2
        {
            self.troubled_until = Mono::NEVER;
        }
        if let Input::Lease(Change::Updated(_)) = input {
            self.renewals.push(now);
        }
        match input {
            Input::Leading(leading) => self.leading = *leading,
            Input::Node(Change::ListFinished(version, _)) => {
                self.nodes_listed = self.nodes_listed.or(Some(now));
                self.node_version = *version;
            }
            Input::Node(Change::Updated(node) | Change::Deleted(node)) => {
                self.node_version = node.version;
                self.node(node, now);
            }
            Input::Node(Change::Listed(node, _)) => self.node(node, now),
            Input::Lease(Change::Updated(lease) | Change::Listed(lease, _)) => self.lease(lease, now),
            Input::Lease(Change::ListFinished(..)) => self.leases_listed = true,
            Input::Policy(policy) => self.policy = Some(policy.clone()),
            Input::UnreadablePolicy => self.policy = Some(Arc::default()),
            Input::Pause { pause, version, .. } => self.pause(pause.clone(), *version),
            Input::LockWrite { error: Some(_), .. } => self.write_failed(now),
            Input::LockWrite { .. } | Input::Node(_) | Input::Lease(_) | Input::Pod(_) | Input::Reply(..) => {}
            Input::Link(_) | Input::Settings(_) | Input::Fencing(_) | Input::Ledger { .. } => {}
        }
    }

    pub fn reply(&mut self, order: &Order, outcome: &Outcome, now: Mono) {
        if matches!(order.action, Action::Read(ApiRead::Probe)) {
            let was_bad = outcome.failure().is_some() || now > order.sent + self.settings.probe_timeout();
            self.bad_since = was_bad.then(|| self.bad_since.unwrap_or(order.sent));
            if was_bad {
                self.troubled_until = Mono::NEVER;
            } else if self.troubled_until == Mono::NEVER {
                self.troubled_until = now + secs(15.0);
            }
            self.probe = None;
            self.last_answer = now;
        }
        if matches!(order.action, Action::Write(ApiWrite::MarkUnknown(_)) | Action::Write(ApiWrite::ProbeWrite(_)))
            && outcome.failure().is_some()
        {
            self.write_failed(now);
        }
        let (Outcome::Done(facts) | Outcome::Stale(facts)) = outcome else { return };
        for fact in facts {
            match fact {
                Fact::Pause(pause, version) => self.pause(Some(pause.clone()), *version),
                Fact::Node(node) => self.node(node, now),
                Fact::Lease(lease) => self.lease(lease, now),
                Fact::AllLeases(leases, _) => leases.iter().for_each(|lease| self.lease(lease, now)),
                Fact::NodeGone { .. } | Fact::Pod(_) | Fact::PodGone { .. } => {}
                Fact::Power(_) | Fact::Ledger(_) | Fact::Found(_) => {}
            }
        }
    }

    /// A failed write may explain the silence of the next 15 s.
    fn write_failed(&mut self, now: Mono) {
        self.troubled_until = self.troubled_until.max(now + secs(15.0));
    }

    fn pause(&mut self, pause: Option<Pause>, version: Version) {
        if self.pause.as_ref().is_none_or(|(_, known)| version >= *known) {
            self.pause = Some((pause, version));
        }
    }

    fn node(&mut self, node: &Node, now: Mono) {
        let post = (node.uid.clone(), node.ready);
        let old = self.posts.insert(node.name.clone(), post);
        let heartbeat = |ready: Option<Ready>| ready.map(|ready| ready.heartbeat);
        match old.filter(|(uid, _)| *uid == node.uid) {
            None => self.news_of(&node.name, now).renewal = Mono::LONG_AGO,
            Some((_, ready)) if heartbeat(ready) != heartbeat(node.ready) => _ = self.news_of(&node.name, now),
            Some(_) => {}
        }
    }

    fn lease(&mut self, lease: &Lease, now: Mono) {
        let known = self.leases.get(&lease.name).copied();
        if known.is_some_and(|known| known >= lease.version) {
            return;
        }
        self.leases.insert(lease.name.clone(), lease.version);
        let is_renewal = known.is_some() && self.posts.contains_key(&lease.name) && self.leases_listed;
        let news = self.news_of(&lease.name, now);
        if is_renewal {
            news.renewal = now;
        }
    }

    fn news_of(&mut self, node: &Name, now: Mono) -> &mut News {
        let first = News { last: now, longest_gap: Duration::ZERO, renewal: Mono::LONG_AGO };
        let news = self.news.entry(node.clone()).or_insert(first);
        *news = News { last: now, longest_gap: news.longest_gap.max(now.since(news.last)), ..*news };
        news
    }
}
