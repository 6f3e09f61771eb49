//! Writes the ConfigMaps that the daemons own.

use serde_json::{Value, json};

use super::client::{Call, Patch};
use super::paths;

pub fn apply_config_map(namespace: &str, name: &str, key: &str, value: &str) -> Call {
    apply(namespace, name, &json!({key: value}))
}

/// Makes the ConfigMap if it is absent, and leaves alone the data that patches have put in it.
pub fn ensure_config_map(namespace: &str, name: &str) -> Call {
    apply(namespace, name, &json!({}))
}

/// Makes the ConfigMap if it is absent. The annotation has a field manager of its own, so writes of the data keep it.
/// `None` removes it.
pub fn annotate_config_map(namespace: &str, name: &str, key: &str, value: Option<&str>) -> Call {
    let annotations = value.map_or(json!({}), |value| json!({key: value}));
    let metadata = json!({"namespace": namespace, "name": name, "annotations": annotations});
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let path = format!("{}?fieldManager=nodepulse-annotate&force=true", paths::config_map(namespace, name));
    Call::patch(Patch::Apply, path, &body)
}

/// Apply creates the object too, so RBAC can limit `create` by name.
fn apply(namespace: &str, name: &str, data: &Value) -> Call {
    let metadata =
        json!({"namespace": namespace, "name": name, "labels": {"app.kubernetes.io/managed-by": "nodepulse"}});
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    Call::patch(
        Patch::Apply,
        format!("{}?fieldManager=nodepulse&force=true", paths::config_map(namespace, name)),
        &body,
    )
}
