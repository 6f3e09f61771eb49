//! Writes the ConfigMaps in which the daemons report.

use serde_json::json;

use super::client::{Call, Patch};
use super::paths;

/// Apply creates the object too, so RBAC can limit `create` by name.
pub fn apply_config_map(namespace: &str, name: &str, key: &str, value: &str) -> Call {
    let metadata =
        json!({"namespace": namespace, "name": name, "labels": {"app.kubernetes.io/managed-by": "nodepulse"}});
    let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: value}});
    Call::patch(
        Patch::Apply,
        format!("{}?fieldManager=nodepulse&force=true", paths::config_map(namespace, name)),
        &body,
    )
}
