//! What both daemons need to register and encode metrics.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

/// Registers the metric, and returns a handle to it.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// A gauge, because Prometheus' older text format has no type for information.
pub fn add_build_info(registry: &mut Registry, prefix: &str) {
    let family = Family::<[(&str, &str); 1], Gauge>::default();
    family.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
    registry.register(format!("{prefix}_info"), "Always 1, with the release in a label", family);
}

pub fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::EncodeLabelSet;

    use super::*;

    #[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
    struct Labels {
        member: String,
    }

    #[test]
    fn a_label_value_is_escaped_exactly_once() {
        let mut registry = Registry::default();
        let family = add(&mut registry, "up", "", Family::<Labels, Gauge>::default());
        family.get_or_create(&Labels { member: "a\"b\\c\nd".into() }).set(1);
        let text = encode(&registry);
        assert!(text.contains(r#"up{member="a\"b\\c\nd"} 1"#), "{text}");
    }
}
