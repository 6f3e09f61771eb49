//! The values that decisions depend on, after validation.

use std::time::Duration;

use crate::base::time::brief;

/// How often a kubelet renews its Lease by default.
pub const USUAL_RENEWAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub monitor_period: Duration,
    pub monitor_grace: Duration,
    pub startup_grace: Duration,
    /// Nodes tainted a second, in each zone.
    pub eviction_rate: f64,
    pub secondary_eviction_rate: f64,
    pub large_cluster_size: u32,
    pub unhealthy_zone_threshold: f64,
    pub mass_silence_threshold: Option<f64>,
    /// Verdicts, taints, labels and pod marking.
    pub lifecycle: bool,
    /// Deletion of pods that do not tolerate a NoExecute taint.
    pub eviction: bool,
    /// Emptying nodes that are proven off, and bringing them back.
    pub fencing: bool,
    /// Writes are skipped, and compared with those of the controller that is in charge.
    pub dry_run: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            monitor_period: Duration::from_secs(5),
            monitor_grace: Duration::from_secs(50),
            startup_grace: Duration::from_secs(60),
            eviction_rate: 0.1,
            secondary_eviction_rate: 0.01,
            large_cluster_size: 50,
            unhealthy_zone_threshold: 0.55,
            mass_silence_threshold: Some(0.75),
            lifecycle: true,
            eviction: true,
            fencing: true,
            dry_run: false,
        }
    }
}

impl Settings {
    /// Only fencing runs, and stock does all the rest.
    pub fn is_beside_stock(&self) -> bool {
        self.fencing && !self.lifecycle && !self.eviction
    }

    /// How long a probe of the API server may take.
    pub fn probe_timeout(&self) -> Duration {
        self.monitor_period.max(Duration::from_secs(2))
    }

    /// How long a live read justifies a verdict or a pod mark, and how long any other write may wait to leave.
    pub fn read_validity(&self) -> Duration {
        self.probe_timeout()
    }

    /// The silence after which a node can count as quiet.
    pub fn quiet_after(&self) -> Duration {
        self.monitor_grace / 2
    }

    /// With less, a node can expire before the last node of its wave has turned quiet (P3).
    pub fn shortest_grace_for_mass_silence(&self) -> Duration {
        USUAL_RENEWAL + self.quiet_after().max(USUAL_RENEWAL)
    }

    /// The warning for a grace that is shorter.
    pub fn too_short_for_mass_silence(&self, grace: Duration) -> Option<String> {
        let shortest = self.shortest_grace_for_mass_silence();
        (self.lifecycle && self.mass_silence_threshold.is_some() && grace < shortest).then(|| {
            format!(
                "a grace period of {} is too short to recognise a mass silence in time: \
                 with kubelets that renew every {}, that takes {}",
                brief(grace),
                brief(USUAL_RENEWAL),
                brief(shortest)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grace_must_cover_one_renewal_and_the_time_to_turn_quiet() {
        let warns =
            |settings: &Settings, grace| settings.too_short_for_mass_silence(Duration::from_secs(grace)).is_some();
        let usual = Settings::default();
        assert_eq!([34, 35].map(|grace| warns(&usual, grace)), [true, false]);
        let short = Settings { monitor_grace: Duration::from_secs(19), ..Settings::default() };
        assert_eq!([19, 20].map(|grace| warns(&short, grace)), [true, false]);
        assert!(!warns(&Settings { mass_silence_threshold: None, ..short }, 1));
    }
}
