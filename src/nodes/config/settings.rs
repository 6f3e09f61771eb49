//! The values that decisions depend on, after validation.

use std::time::Duration;

use ipnet::IpNet;

use crate::base::duration;
use crate::base::time::brief;

/// How often a kubelet renews its Lease by default.
pub const USUAL_RENEWAL: Duration = Duration::from_secs(10);

const USUAL_GRACE: Duration = Duration::from_secs(50);
pub const KUBELET_PORT: u16 = 10250;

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
    /// A connection to each kubelet, and what is done early for a machine that stops answering.
    pub witness: bool,
    pub witness_port: u16,
    /// Empty allows all but the addresses that no machine can have.
    pub witness_cidrs: Vec<IpNet>,
    /// Writes are skipped, and compared with those of the controller that is in charge.
    pub dry_run: bool,
    /// The flags whose values are kube-controller-manager's, as it has them.
    pub inherited: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            monitor_period: Duration::from_secs(5),
            monitor_grace: USUAL_GRACE,
            startup_grace: Duration::from_secs(60),
            eviction_rate: 0.1,
            secondary_eviction_rate: 0.01,
            large_cluster_size: 50,
            unhealthy_zone_threshold: 0.55,
            mass_silence_threshold: Some(0.75),
            lifecycle: true,
            eviction: true,
            fencing: true,
            witness: true,
            witness_port: KUBELET_PORT,
            witness_cidrs: Vec::new(),
            dry_run: false,
            inherited: Vec::new(),
        }
    }
}

impl Settings {
    /// Only fencing or the witness runs, and stock does all the rest.
    pub fn is_beside_stock(&self) -> bool {
        (self.fencing || self.witness) && !self.lifecycle && !self.eviction
    }

    /// One of the witness's times. Whoever has set a longer grace period wants more patience here too (W5).
    pub fn stretched(&self, span: Duration) -> Duration {
        let factor = self.monitor_grace.div_duration_f64(USUAL_GRACE).max(1.0);
        Duration::try_from_secs_f64(span.as_secs_f64() * factor).unwrap_or(Duration::MAX)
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

/// The periods, rates and thresholds that kube-controller-manager and nodepulse share. `None` is a flag that is not set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LifecycleFlags {
    pub monitor_period: Option<Duration>,
    pub monitor_grace: Option<Duration>,
    pub startup_grace: Option<Duration>,
    pub eviction_rate: Option<f64>,
    pub secondary_eviction_rate: Option<f64>,
    pub large_cluster_size: Option<u32>,
    pub unhealthy_zone_threshold: Option<f64>,
}

const MONITOR_PERIOD: &str = "--node-monitor-period";
const MONITOR_GRACE: &str = "--node-monitor-grace-period";
const STARTUP_GRACE: &str = "--node-startup-grace-period";
const EVICTION_RATE: &str = "--node-eviction-rate";
const SECONDARY_RATE: &str = "--secondary-node-eviction-rate";
const LARGE_CLUSTER_SIZE: &str = "--large-cluster-size-threshold";
const UNHEALTHY_THRESHOLD: &str = "--unhealthy-zone-threshold";

impl LifecycleFlags {
    /// `values` gives each replica's value of a flag. They may differ, as during a change, and the most cautious counts.
    pub fn most_cautious<'a>(values: impl Fn(&str) -> Vec<Option<&'a str>>) -> Self {
        /// A replica that lacks a flag which another has goes by the default.
        fn all<T: Copy>(
            values: Vec<Option<&str>>,
            parse: fn(&str) -> Option<T>,
            default: T,
        ) -> impl Iterator<Item = T> {
            let values: Vec<Option<T>> = values.into_iter().map(|text| parse(text?)).collect();
            let is_set = values.iter().any(Option::is_some);
            values.into_iter().filter(move |_| is_set).map(move |value| value.unwrap_or(default))
        }
        let number = |text: &str| text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it.max(0.0));
        let longest = |flag, default| all(values(flag), |text| duration::parse_positive(text).ok(), default).max();
        let lowest = |flag, default| all(values(flag), number, default).min_by(f64::total_cmp);
        let usual = Settings::default();
        Self {
            monitor_period: longest(MONITOR_PERIOD, usual.monitor_period),
            monitor_grace: longest(MONITOR_GRACE, usual.monitor_grace),
            startup_grace: longest(STARTUP_GRACE, usual.startup_grace),
            eviction_rate: lowest(EVICTION_RATE, usual.eviction_rate),
            secondary_eviction_rate: lowest(SECONDARY_RATE, usual.secondary_eviction_rate),
            large_cluster_size: all(values(LARGE_CLUSTER_SIZE), |text| text.parse().ok(), usual.large_cluster_size)
                .max(),
            unhealthy_zone_threshold: lowest(UNHEALTHY_THRESHOLD, usual.unhealthy_zone_threshold),
        }
    }

    /// Our own flags come first, then stock's, and then what `rest` has.
    pub fn settings(self, stock: Self, rest: &Settings) -> Settings {
        fn pick<T: Copy>(own: Option<T>, stock: Option<T>, rest: T, name: impl FnOnce(T)) -> T {
            own.or_else(|| stock.inspect(|value| name(*value))).unwrap_or(rest)
        }
        let mut inherited = Vec::new();
        let mut note = |flag: &str, value: String| inherited.push(format!("{flag}={value}"));
        let mut span = |flag, own, stock, rest| pick(own, stock, rest, |it| note(flag, duration::exact(it)));
        let monitor_period = span(MONITOR_PERIOD, self.monitor_period, stock.monitor_period, rest.monitor_period);
        let monitor_grace = span(MONITOR_GRACE, self.monitor_grace, stock.monitor_grace, rest.monitor_grace);
        let startup_grace = span(STARTUP_GRACE, self.startup_grace, stock.startup_grace, rest.startup_grace);
        let mut number = |flag, own, stock, rest: f64| pick(own, stock, rest, |it| note(flag, it.to_string()));
        Settings {
            monitor_period,
            monitor_grace,
            startup_grace,
            eviction_rate: number(EVICTION_RATE, self.eviction_rate, stock.eviction_rate, rest.eviction_rate),
            secondary_eviction_rate: number(
                SECONDARY_RATE,
                self.secondary_eviction_rate,
                stock.secondary_eviction_rate,
                rest.secondary_eviction_rate,
            ),
            unhealthy_zone_threshold: number(
                UNHEALTHY_THRESHOLD,
                self.unhealthy_zone_threshold,
                stock.unhealthy_zone_threshold,
                rest.unhealthy_zone_threshold,
            ),
            large_cluster_size: pick(
                self.large_cluster_size,
                stock.large_cluster_size,
                rest.large_cluster_size,
                |it| note(LARGE_CLUSTER_SIZE, it.to_string()),
            ),
            inherited,
            ..rest.clone()
        }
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
