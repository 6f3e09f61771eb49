//! Reads the flags of kube-controller-manager from its pods.

use bytes::Bytes;

use crate::api::client::Api;
use crate::api::wire::messages::PodContainers;
use crate::api::wire::{self, Resource, message};
use crate::api::{informer, paths};
use crate::model::Pod;
use crate::nodes::config::settings::{LifecycleFlags, Settings};
use crate::nodes::report::{EVICTION_CONTROLLER, LIFECYCLE_CONTROLLER};

/// One kube-controller-manager, and which of the two controllers it runs.
#[derive(Clone, Debug)]
pub struct StockFlags {
    pub pod: String,
    pub lifecycle: bool,
    pub eviction: bool,
    words: Vec<String>,
}

impl Resource for StockFlags {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let (object, meta) = wire::parts(raw)?;
        let containers = message::<PodContainers>(object.spec)?.containers;
        let words = containers.iter().take(1).flat_map(|it| it.command.iter().chain(&it.args));
        let line = words.map(|word| wire::text(word)).collect::<Vec<_>>().join(" ");
        Ok(Self::of(wire::text(&meta.name).into(), &line))
    }
}

impl StockFlags {
    /// A warning, if it runs a controller that a nodepulse with these settings runs too.
    pub fn doubles(&self, ours: &Settings) -> Option<String> {
        let both = [
            (ours.lifecycle && self.lifecycle, LIFECYCLE_CONTROLLER),
            (ours.eviction && self.eviction, EVICTION_CONTROLLER),
        ];
        let names: Vec<&str> = both.into_iter().filter(|(is_doubled, _)| *is_doubled).map(|(_, name)| name).collect();
        let advice = format!("turn off its {}, or it will act where nodepulse holds back", names.join(" and "));
        (!names.is_empty())
            .then(|| format!("kube-controller-manager is still on, by the flags of pod {}: {advice}", self.pod))
    }

    /// The flag adds up when it is repeated, and the first entry that names a controller decides.
    pub fn of(pod: String, command_line: &str) -> Self {
        let words: Vec<&str> =
            command_line.split([' ', '=', '\n', '"', '\'']).filter(|word| !word.is_empty()).collect();
        let values = words.array_windows().filter(|[flag, _]| *flag == "--controllers");
        let entries: Vec<&str> = values.flat_map(|[_, value]| value.split(',')).collect();
        let runs = |names: &[&str]| {
            let named = entries.iter().find(|entry| names.contains(&entry.trim_start_matches('-')));
            named.map_or(entries.is_empty() || entries.contains(&"*"), |entry| !entry.starts_with('-'))
        };
        let (lifecycle, eviction) = (runs(&[LIFECYCLE_CONTROLLER, "nodelifecycle"]), runs(&[EVICTION_CONTROLLER]));
        Self { pod, lifecycle, eviction, words: words.into_iter().map(str::to_owned).collect() }
    }

    pub fn lifecycle_flags(pods: &[Self]) -> LifecycleFlags {
        LifecycleFlags::most_cautious(|flag| pods.iter().map(|pod| pod.last_value(flag)).collect())
    }

    fn last_value(&self, flag: &str) -> Option<&str> {
        self.words.array_windows().rfind(|[name, _]| name == flag).map(|[_, value]| value.as_str())
    }
}

/// Managed clusters and k3s have no such pods, so a failure is not worth a word.
pub async fn stock_flags(api: &Api) -> Vec<StockFlags> {
    informer::list(api, &paths::from_cache(&paths::stock_pods())).await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn stocks_flag_is_read_as_stock_reads_it() {
        for (flags, expected) in [
            ("--v=2", (true, true)),
            ("--controllers=*,bootstrapsigner", (true, true)),
            ("--controllers=*,-node-lifecycle-controller,-taint-eviction-controller", (false, false)),
            ("--controllers '*' --controllers=-nodelifecycle", (false, true)),
            ("--controllers=taint-eviction-controller,-taint-eviction-controller", (false, true)),
        ] {
            let read = StockFlags::of(String::new(), &format!("kube-controller-manager {flags}"));
            assert_eq!((read.lifecycle, read.eviction), expected, "{flags}");
        }
    }

    #[test]
    fn our_unset_flags_take_the_most_cautious_of_stocks_values() {
        let pods = [
            "--node-eviction-rate=5 --node-eviction-rate 0.5 --node-monitor-grace-period=40s --node-monitor-period=3s",
            "--node-eviction-rate=2 --node-monitor-grace-period '10m' --large-cluster-size-threshold=9",
            "--node-eviction-rate=1 --unhealthy-zone-threshold=NaN --node-startup-grace-period=$(GRACE) \
             --secondary-node-eviction-rate",
        ];
        let stock = StockFlags::lifecycle_flags(&pods.map(|line| StockFlags::of(String::new(), line)));
        let own = LifecycleFlags { monitor_period: Some(Duration::from_secs(1)), ..LifecycleFlags::default() };
        let inherited =
            ["--node-monitor-grace-period=10m", "--node-eviction-rate=0.5", "--large-cluster-size-threshold=50"];
        let expected = Settings {
            monitor_period: Duration::from_secs(1),
            monitor_grace: Duration::from_secs(600),
            eviction_rate: 0.5,
            inherited: inherited.map(String::from).into(),
            ..Settings::default()
        };
        assert_eq!(own.settings(stock, &Settings::default()), expected);
    }
}
