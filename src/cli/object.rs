//! Objects as kubectl names them, such as `node/b2` or `pod web`.

use super::{BadUsage, flags};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Pod,
    Deployment,
    StatefulSet,
    Service,
    Zone,
}

pub struct Object {
    pub kind: Kind,
    /// It is known if the name came with one, as it does in our logs.
    pub namespace: Option<String>,
    pub name: String,
}

/// `forms` lists what the command takes, for the error.
pub fn parse(words: &[String], kinds: &[Kind], forms: &str) -> Result<Object, BadUsage> {
    let text = words.join("/");
    let parse = || {
        if words.len() > 1 && words[0].contains('/') {
            return Err("it takes one at a time".to_owned());
        }
        let (kind, rest) = text.split_once('/').unwrap_or((&text, ""));
        let kind = match kind.to_lowercase().trim_end_matches(".apps") {
            "node" | "nodes" | "no" => Some(Kind::Node),
            "pod" | "pods" | "po" => Some(Kind::Pod),
            "deployment" | "deployments" | "deploy" => Some(Kind::Deployment),
            "statefulset" | "statefulsets" | "sts" => Some(Kind::StatefulSet),
            "service" | "services" | "svc" => Some(Kind::Service),
            "zone" | "zones" => Some(Kind::Zone),
            _ => None,
        };
        let kind = kind.filter(|kind| kinds.contains(kind) && !rest.is_empty()).ok_or(format!("expected {forms}"))?;
        let (namespace, name) = match (kind, rest.split_once('/')) {
            (Kind::Zone, _) => (None, rest.to_owned()),
            (Kind::Node, _) | (_, None) => (None, flags::object_name(rest)?),
            (_, Some((namespace, name))) => (Some(flags::namespace(namespace)?), flags::object_name(name)?),
        };
        Ok(Object { kind, namespace, name })
    };
    parse().map_err(|why: String| BadUsage(format!("cannot use {text:?}: {why}")))
}
