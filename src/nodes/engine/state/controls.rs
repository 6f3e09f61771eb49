//! What the engine is told from above: its flags, the policy, the pause, and whether it leads.

use std::sync::Arc;

use crate::base::time::{Mono, Now};
use crate::model::{Labels, Version};
use crate::nodes::config::pause::Pause;
use crate::nodes::config::policy::{Policy, Pool};
use crate::nodes::config::settings::Settings;

use super::Replan;

#[derive(Debug)]
pub struct Controls {
    settings: Settings,
    leading: bool,
    /// `None` until the policy is first loaded.
    policy: Option<Arc<Policy>>,
    /// `policy` is empty only because nobody knows what it should be.
    policy_is_unreadable: bool,
    /// `None` until the pause's ConfigMap is first seen, or found to be absent.
    pause: Option<LoadedPause>,
    /// How many scopes of the pause were in force at the last tick.
    scopes_in_force: usize,
}

#[derive(Debug)]
struct LoadedPause {
    pause: Option<Pause>,
    version: Version,
}

impl Controls {
    pub fn new(settings: Settings) -> Self {
        Self { settings, leading: false, policy: None, policy_is_unreadable: false, pause: None, scopes_in_force: 0 }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn is_leading(&self) -> bool {
        self.leading
    }

    pub fn policy(&self) -> Option<&Arc<Policy>> {
        self.policy.as_ref()
    }

    pub fn policy_is_unreadable(&self) -> bool {
        self.policy_is_unreadable
    }

    /// The position in the policy of the pool that these labels select.
    pub fn pool_for(&self, labels: &Labels) -> Option<usize> {
        self.policy.as_ref()?.pool_for(labels)
    }

    pub fn pool(&self, position: usize) -> Option<&Pool> {
        self.policy.as_ref()?.pools.get(position)
    }

    /// Whether both the policy and the pause have been loaded.
    pub fn is_loaded(&self) -> bool {
        self.policy.is_some() && self.pause.is_some()
    }

    /// The stored pause, which may have run out.
    pub fn pause(&self) -> Option<&Pause> {
        self.pause.as_ref()?.pause.as_ref()
    }

    pub fn is_pause_loaded(&self) -> bool {
        self.pause.is_some()
    }

    /// Until when the pause holds a node with these labels.
    pub fn paused_until(&self, labels: &Labels, now: Now) -> Mono {
        let scope = self.pause().and_then(|pause| pause.scope_for(labels));
        scope.map_or(Mono::LONG_AGO, |scope| scope.until.map_or(Mono::NEVER, |until| now.mono_at(until)))
    }

    pub fn set_settings(&mut self, settings: Settings) -> Replan {
        self.settings = settings;
        Replan::All
    }

    pub fn set_leading(&mut self, leading: bool) -> Replan {
        let changed = self.leading != leading;
        self.leading = leading;
        Replan::all_if(changed)
    }

    /// `None` is a policy that cannot be read.
    pub fn set_policy(&mut self, policy: Option<Arc<Policy>>) -> Replan {
        self.policy_is_unreadable = policy.is_none();
        self.policy = Some(policy.unwrap_or_default());
        Replan::All
    }

    /// Live reads race with the watch, so versions decide. A list overrules them: they go back when etcd is restored.
    pub fn set_pause(&mut self, pause: Option<Pause>, version: Version, listed: bool) -> Replan {
        let is_newer = self.pause.as_ref().is_some_and(|held| version > held.version);
        if !listed && !is_newer {
            return Replan::Nothing;
        }
        let changed = self.pause.as_ref().is_none_or(|held| held.pause != pause);
        self.pause = Some(LoadedPause { pause, version });
        Replan::all_if(changed)
    }

    /// A step of the wall clock can end a timed pause, or bring it back, with no input and no timer.
    pub fn tick(&mut self, now: Now) -> Replan {
        let in_force =
            self.pause().into_iter().flat_map(Pause::scopes).filter(|scope| scope.holds_at(now.wall)).count();
        let changed = std::mem::replace(&mut self.scopes_in_force, in_force) != in_force;
        Replan::all_if(changed)
    }
}
