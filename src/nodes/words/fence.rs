//! The sentence for each of fencing's reasons.

use std::fmt::{Display, Formatter, Result};

use crate::base::text::{count, one_line};
use crate::base::time::brief;
use crate::model::OUT_OF_SERVICE;
use crate::nodes::config::ledger::Halt;
use crate::nodes::engine::{
    DeviceError, DeviceView, Exemption, FenceOrigin, FenceReason, FenceView, FenceWrite, FencingStop, IgnoredOrder,
    KnownBy, Remains, Trust,
};

impl Display for FenceView {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let mut parts: Vec<String> = self.devices.iter().map(|it| device(it, &self.node)).collect();
        // Two feeds mostly say the same.
        parts.dedup();
        parts.extend(reason(&self.reason, &self.node));
        f.write_str(&parts.join("; "))?;
        match &self.origin {
            Some(FenceOrigin { confirmed_by: Some(by), reason }) if !by.is_empty() => {
                write!(f, " (confirmed by {}: {})", one_line(by, 80), one_line(reason, 200))
            }
            Some(FenceOrigin { reason, .. }) if !reason.is_empty() => write!(f, " ({})", one_line(reason, 200)),
            _ => Ok(()),
        }
    }
}

fn device(DeviceView { agent, reading, ignored_order, trust }: &DeviceView, node: &str) -> String {
    let state = match (reading, ignored_order) {
        (None, _) => "is not read yet".to_owned(),
        (Some(Err(error)), _) => format!("fails ({error})"),
        (Some(Ok(power)), Some(IgnoredOrder { error })) => {
            let error = error.map(|error| format!(" ({error})")).unwrap_or_default();
            format!("still reads {power} after the order to switch{error}")
        }
        (Some(Ok(power)), None) => format!("reads {power}"),
    };
    let doubt = match trust {
        Trust::Known(by) => return format!("{agent}, {by}, {state}"),
        // A device that has never answered may yet name its machine.
        Trust::Unknown if !matches!(reading, Some(Ok(_))) => return format!("{agent} {state}"),
        Trust::Unknown => format!("it is not known to be this node's; {}", how_to_vouch(node)),
        Trust::Mismatch(other) => format!("it names another machine, {other}; mend the fencing file"),
        Trust::NewUuid => {
            format!("the node has booted with another UUID; if that is right, run `nodepulse fence reset {node}`")
        }
        Trust::Shared => "another node has the same device and plug".to_owned(),
        Trust::NeverOn => "it has yet to read On while the node sends heartbeats".to_owned(),
        Trust::Doubted => "the node sent a heartbeat after it read Off".to_owned(),
        Trust::Wrong => {
            format!(
                "it reads Off while the node sends heartbeats; mend the file, or run `nodepulse fence reset {node}`"
            )
        }
    };
    format!("{agent} {state}, and is not trusted: {doubt}")
}

pub fn how_to_vouch(node: &str) -> String {
    format!("test it, then run `nodepulse fence trust {node} --reason TEXT`")
}

fn reason(reason: &FenceReason, node: &str) -> Option<String> {
    use FenceReason::*;
    let untaint = format!("run `kubectl taint node {node} {OUT_OF_SERVICE}-`");
    Some(match reason {
        DeviceTrouble => return None,
        GroupIsOff(group) => format!("its group {group} is off, for an error in the fencing file"),
        NotListed { group } => format!("no device of group {group} lists it"),
        NoAddress(why) => format!("it has no power device, as {why}"),
        RestoringFeed => "it runs on, so the outlet that was switched off is switched on again".into(),
        Stopped(why) => why.to_string(),
        Held(held) => format!("held: {held}"),
        ProvenOff => "it is to be taken out of service".into(),
        AwaitsVeto => "its other devices are being read".into(),
        AwaitsBystanders { of, example } => {
            format!("{example} has sent no heartbeat since the power-off of {of}, which may have hit it")
        }
        MayBeHibernated => "that is no proof, as that agent says the same of a hibernated machine".into(),
        NoKnownDevice => "the ordinary rules apply".into(),
        Exempt(Exemption::GroupSaysSo) => "it is never powered off, as its group has powerOff: false".into(),
        Exempt(Exemption::OwnHost) => "the controller runs on it, so only another replica can power it off".into(),
        Exempt(Exemption::Cordoned) => "it is never powered off, as it is cordoned".into(),
        BeforeVerdict => "it is not powered off before it turns Unknown".into(),
        NotSilentLongEnough { after } if after.is_zero() => "it is not powered off within its grace period".into(),
        NotSilentLongEnough { after } => format!("it is powered off {} after it has turned Unknown", brief(*after)),
        Booting => "it was shut down or off and may be booting, so it is left on for ten minutes".into(),
        NotTainted => "it is not powered off before its zone's rate has let it be tainted".into(),
        NoPodNeedsIt => "it is left on, as no pod needs proof that it is off".into(),
        Tolerated { pod } => format!("it is left on until the toleration of {pod} runs out"),
        NotEvicted { pod } => format!("it is left on until {pod} is evicted"),
        ReadingVolumes => "the volumes of its pods are being read".into(),
        VolumesUnreadable(error) => format!("it is left on, as the volumes of its pods cannot be read: {error}"),
        PodCannotMove { pod } => format!("it is left on, as volumes, affinity or taints leave {pod} no other node"),
        NoOtherNode => "it is left on, as no other node that takes pods is Ready".into(),
        ControlPlaneIsNeeded => {
            "it is left on, as it takes two other control planes, and all must be Ready with their etcd".into()
        }
        ControlPlaneHasNoWorkload => "it is left on, as it is a control plane without workloads".into(),
        AwaitsReplica { pod } => format!(
            "it is left on until {pod} of the same StatefulSet is Ready elsewhere; \
             if that needs its peers, run `nodepulse release {node}`"
        ),
        Latched => format!("it is left on, as it was powered off twice in a day; run `nodepulse fence reset {node}`"),
        BudgetSpent { group, max_per_hour } => format!("group {group} has used its maxPerHour of {max_per_hour}"),
        AwaitsTurn { of } => format!("it waits for the power-off of {of}"),
        NothingToSwitch => "no device can switch the whole machine now".into(),
        AwaitsOff => "only a reading of Off fails it over early".into(),
        PoweringOff { agent } => format!("it is being powered off through {agent}"),
        NoController { has_booted: true } => format!("it has booted, and no fencing-controller reports, so {untaint}"),
        NoController { has_booted: false } => {
            format!("no fencing-controller reports, so after its next boot {untaint}")
        }
        RestoringRecord => FenceWrite::Restore.to_string(),
        WasRunning => "it was fenced, and has posted from the same boot, so it had not been off; \
                       reboot it, or remove its taint by hand"
            .into(),
        NoBootId => "it reports no bootID, so remove its taint by hand once it has been rebooted".into(),
        Emptying(left) | BeforePowerOn(Some(left)) | BeforeLift(Some(left)) => left.to_string(),
        LeftOff => {
            "its pods are gone, and it is left off; power it on, and it returns to service when it is Ready".into()
        }
        BeforePowerOn(None) => "it is empty, and is to be powered on".into(),
        AwaitsBoot => "it is on again, and has yet to post a new bootID".into(),
        AwaitsReady => "it has booted, and is not Ready yet".into(),
        BeforeLift(None) => FenceWrite::Lift.to_string(),
        AnothersTaint { is_ready, remains } => {
            let state = remains.as_ref().map_or("it is empty".to_owned(), ToString::to_string);
            let state = if *is_ready { "it is Ready" } else { &state };
            format!("{state}; somebody else set its out-of-service taint, and must remove it")
        }
    })
}

impl Display for Remains {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::PodsNotListed => f.write_str("the pods are not listed yet"),
            Self::Pods { count: pods, example } => write!(f, "{} left, such as {example}", count(*pods, "pod")),
            Self::Attachments(left) => write!(f, "{} left", count(*left, "VolumeAttachment")),
            Self::AttachmentsNotListed(None) => f.write_str("its volumes are being listed"),
            Self::AttachmentsNotListed(Some(error)) => write!(f, "its volumes cannot be listed: {error}"),
        }
    }
}

impl Display for KnownBy {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Uuid => "known by its UUID",
            Self::Identity => "addressed by its identity",
            Self::Vouch => "vouched for",
        })
    }
}

impl Display for FenceWrite {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Taint { agents, after_power_off } => {
                write!(
                    f,
                    "{} read Off{}",
                    agents.join(" and "),
                    if *after_power_off { " after a power-off" } else { "" }
                )
            }
            Self::Lift => f.write_str("it is Ready after a new boot, and empty"),
            Self::Intent { agent } => write!(f, "it is silent, and is to be powered off through {agent}"),
            Self::OnAgain => f.write_str("it reads On again"),
            Self::Running => f.write_str("it has posted from its old boot"),
            Self::Restore => f.write_str("the record of its fence was deleted, and is restored"),
            Self::Forget => f.write_str("it is Ready, and has no fence"),
        }
    }
}

impl Display for FencingStop {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let reset = "run `nodepulse fence reset`";
        match self {
            Self::LedgerNotLoaded => f.write_str("the fencing ledger is not loaded yet"),
            Self::LedgerUnreadable(why) => write!(f, "the fencing ledger cannot be read: {why}; to mend it, {reset}"),
            Self::LedgerUnwritten(why) => {
                write!(f, "the fencing ledger cannot be stored, so nothing is powered off: {why}")
            }
            Self::Halted(Halt { node, bystander: None, .. }) => {
                write!(f, "fencing is halted, as {node} was fenced and had not been off; mend the cause, then {reset}")
            }
            Self::Halted(Halt { node, bystander: Some(other), .. }) => write!(
                f,
                "fencing is halted, as {other} fell silent at the power-off of {node}, whose device may be {other}'s; \
                 check the wiring, power it on, then {reset}"
            ),
        }
    }
}

impl Display for DeviceError {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::NoAnswer => "no answer",
            Self::Unreachable => "cannot connect",
            Self::Login => "refused login",
            Self::Certificate => "untrusted certificate",
            Self::NoSuchMachine => "no such plug or system, or no power state for it",
            Self::Secret => "a file in paramFiles cannot be used",
            Self::CannotRun => "the agent or its tool cannot run",
            Self::Stopped => "the agent was stopped, as the power-off was called off",
            Self::Other => "an error that `nodepulse fence check --power` shows",
        })
    }
}
