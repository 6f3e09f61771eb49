//! Where objects live.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Home of the ConfigMaps.
pub const SYSTEM_NAMESPACE: &str = "kube-system";
pub const POLICY: &str = "nodepulse";
pub const PAUSE: &str = "nodepulse-pause";
pub const REPORT: &str = "nodepulse-status";
/// The Event with which a leader says why it cannot store that.
pub const REPORT_NOT_STORED: &str = "nodepulse-status.not-stored";
pub const HISTORY: &str = "nodepulse-history";
pub const LEDGER: &str = "nodepulse-fencing";
/// The Leases that replicas lead by, unless they are told otherwise.
pub const LOCK: &str = "nodepulse";
pub const FENCING_LOCK: &str = "nodepulse-fencing";

pub const CORE: &str = "/api/v1";
pub const APPS: &str = "/apis/apps/v1";
pub const DISCOVERY: &str = "/apis/discovery.k8s.io/v1";

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/pods";
pub const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const PERSISTENT_VOLUMES: &str = "/api/v1/persistentvolumes";
pub const VOLUME_ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
pub const ENDPOINT_SLICES: &str = "/apis/discovery.k8s.io/v1/endpointslices";

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// One path segment or query value.
pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn node(name: &str) -> String {
    format!("{NODES}/{}", escape(name))
}

/// Reading an absent object reaches etcd, and costs the server least.
pub fn probe() -> String {
    node_lease("nodepulse-probe")
}

pub fn node_lease(name: &str) -> String {
    format!("{NODE_LEASES}/{}", escape(name))
}

pub fn lease(namespace: &str, name: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", escape(namespace), escape(name))
}

/// Of one namespace, or of all.
pub fn collection(group: &str, namespace: Option<&str>, resource: &str) -> String {
    let within = namespace.map(|namespace| format!("/namespaces/{}", escape(namespace))).unwrap_or_default();
    format!("{group}{within}/{resource}")
}

/// A collection of the core group.
pub fn namespaced(namespace: &str, resource: &str) -> String {
    collection(CORE, Some(namespace), resource)
}

/// A collection of the group `apps`.
pub fn apps(namespace: &str, resource: &str) -> String {
    collection(APPS, Some(namespace), resource)
}

/// The server's cache has an index of pods by node, without which it would go through every pod of the cluster.
pub fn pods_on(node: &str) -> String {
    from_cache(&with_query(PODS, "fieldSelector", &format!("spec.nodeName={node}")))
}

pub fn endpoint_slices(namespace: &str) -> String {
    collection(DISCOVERY, Some(namespace), "endpointslices")
}

pub fn pod(namespace: &str, name: &str) -> String {
    format!("{}/{}", namespaced(namespace, "pods"), escape(name))
}

pub fn config_map(namespace: &str, name: &str) -> String {
    format!("{}/{}", namespaced(namespace, "configmaps"), escape(name))
}

pub fn event(namespace: &str, name: &str) -> String {
    format!("{}/{}", namespaced(namespace, "events"), escape(name))
}

pub fn with_query(path: &str, key: &str, value: &str) -> String {
    format!("{path}{}{key}={}", if path.contains('?') { '&' } else { '?' }, escape(value))
}

/// A list that the API server may answer from its cache.
pub fn from_cache(path: &str) -> String {
    with_query(path, "resourceVersion", "0")
}

/// The pods of kube-controller-manager, where it runs as pods.
pub fn stock_pods() -> String {
    with_query(&namespaced(SYSTEM_NAMESPACE, "pods"), "labelSelector", "component=kube-controller-manager")
}

/// RBAC rules that list `resourceNames` allow a list or watch only in this form.
pub fn only_config_map(name: &str) -> String {
    with_query(&namespaced(SYSTEM_NAMESPACE, "configmaps"), "fieldSelector", &format!("metadata.name={name}"))
}
