//! Prometheus' text format, for both daemons.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

pub type Labels = Vec<(&'static str, String)>;

pub fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, value.to_owned())).into()
}

/// One answer to `/metrics`. It is made anew each time, so the series of what has gone end with it.
#[derive(Default)]
pub struct Scrape(Registry);

impl Scrape {
    pub fn with_prefix(prefix: &str) -> Self {
        Self(Registry::with_prefix(prefix))
    }

    /// For a metric that counts between scrapes.
    pub fn add(&mut self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.0.register(name, help, metric.clone());
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(value.try_into().unwrap_or(i64::MAX));
        self.add(name, help, &gauge);
    }

    pub fn gauges<V: TryInto<i64>>(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, V)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        }
        self.add(name, help, &family);
    }

    pub fn float_gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.add(name, help, &family);
    }

    pub fn counters(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        for (labels, total) in series {
            family.get_or_create(&labels).inc_by(total);
        }
        self.add(name, help, &family);
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.0);
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_their_order_and_a_value_is_escaped_exactly_once() {
        let mut scrape = Scrape::default();
        scrape.gauges("up", "", [(labels([("member", "a\"b\\c\nd"), ("id", "1")]), true)]);
        assert!(scrape.text().contains(r#"up{member="a\"b\\c\nd",id="1"} 1"#), "{}", scrape.text());
    }
}
