//! What both daemons need to register and encode metrics.

use prometheus_client::metrics::family::Family;
use prometheus_client::registry::{Metric, Registry};

pub type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

/// The encoder writes label values as they are.
pub fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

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
