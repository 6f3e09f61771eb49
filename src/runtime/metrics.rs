//! What both daemons need to register and encode metrics.

use prometheus_client::registry::{Metric, Registry};

/// Registers the metric, and returns a handle to it.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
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
    use prometheus_client::metrics::family::Family;
    use prometheus_client::metrics::gauge::Gauge;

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
