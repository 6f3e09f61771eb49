//! Nodes and pods as a kubelet needs to see them: the controller's records and a little more.

use bytes::Bytes;
use prost::Message;

use crate::api::wire::messages::{MetaMaps, Object, PodSpec, PodStatus};
use crate::api::wire::{Resource, lookup, message, text};
use crate::model::{Node, Pod};

use super::{FAULT_ANNOTATION, LABEL};

#[derive(Clone, Debug)]
pub struct SeenNode {
    pub node: Node,
    pub fault: Option<String>,
}

impl Resource for SeenNode {
    const PLURAL: &'static str = Node::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let maps: MetaMaps = message(message::<Object>(raw.clone())?.metadata)?;
        Ok(Self { node: Node::decode(raw)?, fault: lookup(&maps.annotations, FAULT_ANNOTATION).map(Into::into) })
    }
}

#[derive(Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
}

#[derive(Clone, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub image: String,
}

/// What its kubelet has to do about a pod.
#[derive(Clone, Debug)]
pub enum Chore {
    Start(Vec<Container>),
    RestoreReadiness,
    FinishDeletion,
}

#[derive(Clone, Debug)]
pub struct SeenPod {
    pub pod: Pod,
    /// It tolerates the simulator's taint by name, so a simulated kubelet runs it.
    pub invited: bool,
    pub chore: Option<Chore>,
}

impl Resource for SeenPod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let pod = Pod::decode(raw.clone())?;
        let object = message::<Object>(raw)?;
        // A real workload that lands here by tolerating everything must not look as if it ran.
        let invited =
            message::<PodSpec>(object.spec.clone())?.tolerations.iter().any(|toleration| toleration.key == LABEL);
        let chore = match &*text(&message::<PodStatus>(object.status)?.phase) {
            _ if pod.terminating => Some(Chore::FinishDeletion),
            "" | "Pending" if invited => Some(Chore::Start(message::<Containers>(object.spec)?.containers)),
            "Running" if invited && !pod.ready => Some(Chore::RestoreReadiness),
            _ => None,
        };
        Ok(Self { pod, invited, chore })
    }
}
