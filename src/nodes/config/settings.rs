//! The values that decisions depend on, after validation.

use std::time::Duration;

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
            dry_run: false,
        }
    }
}

impl Settings {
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
}
