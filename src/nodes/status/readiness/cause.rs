//! What keeps a workload from failing over sooner, and what to do about it.

use crate::nodes::engine::{Ineligible, StaysReady};
use crate::nodes::words;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    OnlyControlPlane,
    NoController,
    LocalVolume,
    NoOtherNode,
    PoolDoesNotEvict,
    ToleratesEverything,
    NoDevice,
    MayHibernate,
    DeviceTrouble(String),
    FencingStopped(String),
    NoWitness,
    Uncovered(String),
    PatientPool,
    Ineligible(Ineligible),
    StaysReady(StaysReady),
}

impl Cause {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ineligible(why) => why.into(),
            Self::StaysReady(why) => why.into(),
            other => other.into(),
        }
    }
}

pub fn advice(cause: &Cause, node: &str) -> String {
    match cause {
        Cause::OnlyControlPlane => format!("{node} is the only control plane, so nothing would act: run three"),
        Cause::NoController => "no controller would make another: run it in a Deployment".into(),
        Cause::LocalVolume => format!("its volume is on {node}"),
        Cause::NoOtherNode => format!(
            "its affinity, volumes or tolerations leave it no Ready node but {node}: add one, unless an autoscaler does"
        ),
        Cause::PoolDoesNotEvict => format!("the pool of {node} has evict: false"),
        Cause::ToleratesEverything => "it tolerates every taint, out-of-service too: narrow its tolerations".into(),
        Cause::NoDevice => format!("it moves only on proof that {node} is off: give that a power device"),
        Cause::MayHibernate => format!("the agent of {node} cannot tell a stopped machine from a hibernated one"),
        Cause::DeviceTrouble(detail) => format!("on {node}, {detail}"),
        Cause::FencingStopped(why) => why.clone(),
        Cause::NoWitness => "the witness is off".into(),
        Cause::Uncovered(why) => format!("the witness does not cover {node}: {}", words::uncovered(why)),
        Cause::PatientPool => format!("the pool of {node} has a longer grace period, or markPods: false"),
        Cause::Ineligible(Ineligible::NoDeployment) => {
            "only a Deployment is replaced early: shorten its toleration".into()
        }
        Cause::Ineligible(why) => why.to_string(),
        Cause::StaysReady(why) => why.to_string(),
    }
}
