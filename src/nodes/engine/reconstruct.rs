//! An engine rebuilt from one look at a cluster, so that the command line predicts with the code that decides.

use std::sync::Arc;

use crate::base::time::{Mono, Now, Wall};
use crate::model::{Change, Node, Unreadable};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::Policy;
use crate::nodes::config::settings::Settings;

use super::Engine;
use super::protocol::Input;

/// A node, with when the API server last recorded a heartbeat of its kubelet.
pub struct Sighting {
    pub node: Node,
    pub heard: Option<Wall>,
}

impl Engine {
    /// As a leader would stand if it had been running all along.
    pub fn reconstruct(
        settings: Settings,
        policy: Policy,
        pause: Option<Pause>,
        sightings: Vec<Sighting>,
        now: Now,
    ) -> Self {
        let mut engine = Self::new(settings, now.mono);
        engine.handle(Input::Policy(Arc::new(policy)), now);
        engine.handle(Input::Pause { pause, version: 0, listed: true }, now);
        for Sighting { node, heard } in sightings {
            let (name, transition, created) =
                (node.name.clone(), node.ready.and_then(|ready| ready.transition), node.created);
            engine.handle(Input::Node(Change::Listed(node, now.mono)), now);
            let Some(record) = engine.nodes.get_mut(&name) else { continue };
            let since = heard.or(created).map_or(now.mono, |since| now.restore(since));
            (record.health.probe_timestamp, record.health.silent_since) = (since, since);
            record.health.ever_heard = heard.is_some();
            record.health.heard_since_unknown = heard > transition;
            for taint in &mut record.taints {
                taint.start = taint.added.map_or(now.mono, |added| now.restore(added));
            }
        }
        engine.handle(Input::Node(Change::ListFinished(0, Unreadable::default())), now);
        engine.handle(Input::Lease(Change::ListFinished(0, Unreadable::default())), now);
        engine.handle(Input::Pod(Change::ListFinished(0, Unreadable::default())), now);
        engine.caches_filled = Some(Mono::LONG_AGO);
        engine.leases_read_at = now.mono;
        // The first pass suspects a mass silence, and the second confirms it.
        engine.settle(now);
        engine.settle(now);
        engine
    }
}
