//! Nodes and pods as a kubelet needs to see them: the controller's records and a little more.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use crate::api::wire::messages::{Meta, MetaMaps, Object, PodSpec, PodStatus, Time};
use crate::api::wire::{Resource, lookup, message, text, time};
use crate::base::duration;
use crate::base::time::Wall;
use crate::model::{Node, Pod};

use super::{FAULT_ANNOTATION, LABEL, Options};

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

const RUN_FOR_ANNOTATION: &str = "nodepulse.io/run-for";
const EXIT_CODE_ANNOTATION: &str = "nodepulse.io/exit-code";

/// A second reading of a pod's spec.
#[derive(Clone, Message)]
pub struct RunSpec {
    #[prost(message, repeated, tag = "2")]
    pub containers: Vec<Container>,
    #[prost(string, tag = "3")]
    restart_policy: String,
    #[prost(bool, tag = "11")]
    pub host_network: bool,
    #[prost(message, repeated, tag = "20")]
    pub init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "28")]
    readiness_gates: Vec<ReadinessGate>,
}

#[derive(Clone, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub image: String,
    /// `Always` makes an init container a sidecar.
    #[prost(string, tag = "24")]
    pub restart_policy: String,
}

#[derive(Clone, Message)]
struct ReadinessGate {
    #[prost(string, tag = "1")]
    condition_type: String,
}

/// A second reading of a pod's status.
#[derive(Message)]
struct RunStatus {
    #[prost(string, tag = "6")]
    pod_ip: String,
    #[prost(message, optional, tag = "7")]
    start_time: Option<Time>,
    #[prost(message, repeated, tag = "8")]
    containers: Vec<ContainerStatus>,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(int32, tag = "5")]
    restart_count: i32,
}

/// What its kubelet has to do about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Start,
    /// Ready is not what its containers and readiness gates call for.
    SetReadiness,
    Exit {
        at: Wall,
        code: i32,
    },
    FinishDeletion,
}

#[derive(Clone, Debug)]
pub struct SeenPod {
    pub pod: Pod,
    /// It tolerates the simulator's taint by name.
    pub invited: bool,
    pub spec: RunSpec,
    pub is_pending: bool,
    pub is_running: bool,
    /// The scheduler has found no node for it.
    pub is_unschedulable: bool,
    pub gates_are_open: bool,
    pub ip: Option<String>,
    pub started: Option<Wall>,
    pub restarts: i32,
    containers_are_ready: bool,
    /// How long it runs, and its exit code. `None` runs for ever.
    lifetime: Option<(Duration, i32)>,
}

impl SeenPod {
    /// A real workload that lands here by tolerating everything must not look as if it ran.
    pub fn is_run(&self, options: &Options) -> bool {
        self.invited || options.run_all_pods
    }

    pub fn has_gates(&self) -> bool {
        !self.spec.readiness_gates.is_empty()
    }

    pub fn may_exit(&self) -> bool {
        self.lifetime.is_some()
    }

    pub fn chore(&self, options: &Options) -> Option<Chore> {
        if self.pod.terminating {
            return Some(Chore::FinishDeletion);
        }
        if !self.is_run(options) || !(self.is_pending || self.is_running) {
            return None;
        }
        if self.is_pending || !self.containers_are_ready {
            return Some(Chore::Start);
        }
        if self.pod.ready != self.gates_are_open {
            return Some(Chore::SetReadiness);
        }
        let (span, code) = self.lifetime?;
        Some(Chore::Exit { at: self.started?.checked_add_signed(chrono::TimeDelta::from_std(span).ok()?)?, code })
    }
}

/// A Job's pod ends at once, and any other that may end only if it is told when.
fn lifetime(metadata: &Bytes, spec: &RunSpec) -> Result<Option<(Duration, i32)>, String> {
    if !matches!(spec.restart_policy.as_str(), "Never" | "OnFailure") {
        return Ok(None);
    }
    let annotations = message::<MetaMaps>(metadata.clone())?.annotations;
    let is_of_job = message::<Meta>(metadata.clone())?.owners.iter().any(|owner| owner.kind == "Job");
    let span = match lookup(&annotations, RUN_FOR_ANNOTATION) {
        Some(span) => duration::parse_positive(&span).ok(),
        None => is_of_job.then_some(Duration::ZERO),
    };
    let code = lookup(&annotations, EXIT_CODE_ANNOTATION).and_then(|code| code.parse().ok()).unwrap_or(0);
    // Under OnFailure, a container that fails is started again without end.
    Ok(span.filter(|_| code == 0 || spec.restart_policy == "Never").map(|span| (span, code)))
}

impl Resource for SeenPod {
    const PLURAL: &'static str = Pod::PLURAL;

    fn decode(raw: Bytes) -> Result<Self, String> {
        let pod = Pod::decode(raw.clone())?;
        let object = message::<Object>(raw)?;
        let spec: RunSpec = message(object.spec.clone())?;
        let PodStatus { phase, conditions } = message(object.status.clone())?;
        let status: RunStatus = message(object.status)?;
        let has = |kind: &str, status: &str| conditions.iter().any(|it| it.kind == kind && it.status == status);
        Ok(Self {
            pod,
            invited: message::<PodSpec>(object.spec)?.tolerations.iter().any(|toleration| toleration.key == LABEL),
            is_pending: matches!(&*text(&phase), "" | "Pending"),
            is_running: phase == "Running",
            is_unschedulable: has("PodScheduled", "False"),
            gates_are_open: spec.readiness_gates.iter().all(|gate| has(&gate.condition_type, "True")),
            ip: Some(status.pod_ip).filter(|ip| !ip.is_empty()),
            started: time(status.start_time),
            restarts: status.containers.first().map_or(0, |container| container.restart_count),
            containers_are_ready: !has("ContainersReady", "False"),
            lifetime: lifetime(&object.metadata, &spec)?,
            spec,
        })
    }
}
