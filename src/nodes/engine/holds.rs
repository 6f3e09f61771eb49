//! Every reason to keep back a step that takes pods out of service.

use crate::base::time::{Mono, Now, brief, rfc3339, token_interval};
use crate::model::LifecycleTaint;
use crate::nodes::config::settings::Settings;

use super::Engine;
use super::protocol::{Gate, Hold, Tally};
use super::state::NodeRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    MarkPods,
    Taint(LifecycleTaint),
    /// `None` is for somebody else's taint.
    Evict(Option<LifecycleTaint>),
}

impl Gate {
    fn shut_until(&mut self, until: Mono, hold: Option<Hold>, now: Mono) {
        self.opens = self.opens.max(until);
        if until > now && self.hold.is_none() && hold.is_some() {
            (self.hold, self.hold_ends) = (hold, until);
        }
    }
}

fn while_true(applies: bool) -> Mono {
    if applies { Mono::NEVER } else { Mono::LONG_AGO }
}

impl Engine {
    /// A new process needs half a grace period to learn who is quiet.
    pub(super) fn started_at(&self) -> Mono {
        self.state.cluster.filled_at().map_or(Mono::NEVER, |filled| {
            self.state.uptime.deadline(filled, self.state.controls.settings().quiet_after())
        })
    }

    /// While stock does the tainting, `release` says that it is not in force, so it must not be.
    pub(super) fn honours_release(&self, record: &NodeRecord) -> bool {
        self.state.controls.settings().lifecycle && record.node().is_released()
    }

    pub(super) fn gate(&self, record: &NodeRecord, harm: Harm, now: Now) -> Gate {
        let (marking, trouble) = match harm {
            Harm::MarkPods => (true, Some(LifecycleTaint::Unreachable)),
            Harm::Taint(trouble) => (false, Some(trouble)),
            Harm::Evict(trouble) => (false, trouble),
        };
        // A `not-ready` taint on an Unknown node is about to be swapped, and must not slip through first.
        let for_silence =
            trouble == Some(LifecycleTaint::Unreachable) || (trouble.is_some() && record.node().is_unknown());
        let pool = self.pool(record);
        let mut gate = Gate { hold: None, opens: Mono::LONG_AGO, hold_ends: Mono::NEVER };
        let mut shut = |until: Mono, hold: Option<Hold>| gate.shut_until(until, hold, now.mono);

        let loaded = self.state.controls.is_loaded() && self.state.cluster.filled_at().is_some();
        // A pool may forbid marks, so they wait for the policy too.
        shut(while_true(if marking { self.state.controls.policy().is_none() } else { !loaded }), Some(Hold::Starting));
        if for_silence {
            shut(self.started_at(), Some(Hold::Starting));
            shut(while_true(self.state.uptime.blind_since().is_some()), None);
        }
        if for_silence && matches!(harm, Harm::Evict(_)) {
            shut(self.state.uptime.recovered_at(), None);
        }
        if marking {
            shut(while_true(pool.is_some_and(|pool| !pool.mark_pods)), Some(Hold::Policy));
        } else {
            shut(self.state.controls.paused_until(now), Some(Hold::Paused));
            shut(while_true(trouble.is_some() && pool.is_some_and(|pool| !pool.evict)), Some(Hold::Policy));
        }
        if self.honours_release(record) {
            return gate;
        }
        if for_silence {
            shut(while_true(self.state.mass_silence.is_confirmed()), Some(Hold::MassSilence));
            shut(while_true(self.state.mass_silence.is_suspected()), None);
            let reprieve = self
                .state
                .mass_silence
                .reprieved_at(&record.node().name)
                .map(|from| self.state.uptime.deadline(from, self.grace(record)));
            shut(reprieve.unwrap_or(Mono::LONG_AGO), Some(Hold::MassSilence));
        }
        shut(
            while_true(!marking && trouble.is_some() && self.state.zones.in_full_disruption()),
            Some(Hold::FullDisruption),
        );
        if matches!(harm, Harm::Taint(_)) {
            let stopped = self.state.zones.get(record.seat.zone()).is_none_or(|zone| zone.rate() <= 0.0);
            shut(while_true(stopped), Some(Hold::ZoneBrake));
        }
        gate
    }

    pub(super) fn hold_detail(&self, record: &NodeRecord, hold: Hold) -> String {
        let zone = self.state.zones.get(record.seat.zone());
        match hold {
            Hold::Starting if self.state.controls.is_loaded() => "still learning which nodes are quiet".into(),
            Hold::Starting => "the policy and the pause are not loaded yet".into(),
            Hold::Paused => match self.state.controls.pause().and_then(|pause| pause.until) {
                Some(until) => format!("until {}", rfc3339(until)),
                None => "until resumed".into(),
            },
            Hold::Policy => format!("pool {}", self.pool(record).map_or("", |pool| &pool.name)),
            Hold::MassSilence if !self.state.mass_silence.is_confirmed() && !self.state.mass_silence.is_suspected() => {
                "just ended; one more grace period".into()
            }
            Hold::MassSilence => "most workers in every zone are quiet".into(),
            Hold::FullDisruption => "no node is Ready".into(),
            Hold::ZoneBrake => {
                brake_detail(zone.map(|zone| zone.tally()).unwrap_or_default(), self.state.controls.settings())
            }
            Hold::RateLimit => rate_detail(zone.map_or(0.0, |zone| zone.rate())),
        }
    }
}

pub fn brake_detail(tally: Tally, settings: &Settings) -> String {
    let limit = (settings.unhealthy_zone_threshold * 100.0).round();
    if settings.eviction_rate <= 0.0 {
        "the eviction rate is 0".into()
    } else if tally.unhealthy_or_quiet > tally.unhealthy {
        format!("{} of {} unhealthy or quiet, limit {limit}%", tally.unhealthy_or_quiet, tally.counted)
    } else {
        format!("{} of {} unhealthy, limit {limit}%", tally.unhealthy, tally.counted)
    }
}

pub fn rate_detail(rate: f64) -> String {
    format!("one node of the zone every {}", brief(token_interval(rate)))
}
